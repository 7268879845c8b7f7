//! Functions on strings: CEL's own, its string extension, and Kubernetes' regular expressions.
//!
//! Positions count characters, not bytes.

use super::super::Outcome;
use super::super::meter::Meter;
use super::super::value::{Error, Value};
use super::printf;

pub fn call(name: &str, arguments: &[Value], meter: &mut Meter<'_>) -> Outcome {
    use Value::*;
    let [Text(text), rest @ ..] = arguments else {
        return match (name, arguments) {
            ("join", [List(items)]) => join(items, "", meter),
            ("join", [List(items), Text(separator)]) => join(items, separator, meter),
            _ => Err(Error::NoOverload),
        };
    };
    Ok(match (name, rest) {
        ("contains", [Text(part)]) => Bool(text.contains(part.as_str())),
        ("startsWith", [Text(part)]) => Bool(text.starts_with(part.as_str())),
        ("endsWith", [Text(part)]) => Bool(text.ends_with(part.as_str())),
        ("lowerAscii", []) => Value::text(text.to_ascii_lowercase()),
        ("upperAscii", []) => Value::text(text.to_ascii_uppercase()),
        ("trim", []) => Value::text(text.trim()),
        ("reverse", []) => Text(text.chars().rev().collect()),
        ("strings.quote", []) => Value::text(printf::quoted(text)),
        ("format", [List(values)]) => Value::text(printf::format(text, values, meter)?),

        ("charAt", [Int(at)]) => Text(text[offset(text, *at)?..].chars().take(1).collect()),
        ("substring", [Int(start)]) => Value::text(&text[offset(text, *start)?..]),
        ("substring", [Int(start), Int(end)]) => {
            let invalid = || Error::new(format!("invalid substring range. start: {start}, end: {end}"));
            Value::text(text.get(offset(text, *start)?..offset(text, *end)?).ok_or_else(invalid)?)
        }
        ("indexOf", [Text(part)]) => position(text, text.find(part.as_str())),
        ("indexOf", [Text(part), Int(start)]) => {
            let start = offset(text, *start)?;
            position(text, text[start..].find(part.as_str()).map(|found| start + found))
        }
        ("lastIndexOf", [Text(part)]) => position(text, text.rfind(part.as_str())),
        ("lastIndexOf", [Text(part), Int(last)]) => {
            let end = text.floor_char_boundary(offset(text, *last)? + part.len());
            position(text, text[..end].rfind(part.as_str()))
        }
        ("replace", [Text(old), Text(new)]) => replace(text, old, new, usize::MAX, meter)?,
        ("replace", [Text(old), Text(new), Int(most)]) => replace(text, old, new, limit(*most), meter)?,
        ("split", [Text(separator)]) => split(text, separator, usize::MAX, meter)?,
        ("split", [Text(separator), Int(most)]) => split(text, separator, limit(*most), meter)?,

        ("matches", [Text(pattern)]) => Bool(meter.pattern_for(pattern, text)?.regex()?.is_match(text)),
        ("find", [Text(pattern)]) => Value::text(
            meter.pattern_for(pattern, text)?.regex()?.find(text).map_or("", |found| found.as_str()),
        ),
        ("findAll", [Text(pattern)]) => find_all(text, pattern, usize::MAX, meter)?,
        ("findAll", [Text(pattern), Int(most)]) => find_all(text, pattern, limit(*most), meter)?,
        _ => return Err(Error::NoOverload),
    })
}

/// A negative limit means none.
fn limit(most: i64) -> usize {
    most.try_into().unwrap_or(usize::MAX)
}

/// The byte at which a character starts. The end of the text is a position too.
fn offset(text: &str, at: i64) -> Outcome<usize> {
    let mut starts = text.char_indices().map(|(start, _)| start).chain([text.len()]);
    starts.nth(limit(at)).ok_or_else(|| Error::new(format!("index out of range: {at}")))
}

fn position(text: &str, offset: Option<usize>) -> Value {
    offset.map_or(Value::Int(-1), |offset| Value::count(text[..offset].chars().count()))
}

fn join(items: &[Value], separator: &str, meter: &mut Meter<'_>) -> Outcome {
    let parts = items.iter().map(Value::as_text).collect::<Outcome<Vec<_>>>()?;
    meter.charge(parts.iter().map(|part| part.len() + separator.len()).sum::<usize>() / 8)?;
    Ok(Value::text(parts.join(separator)))
}

fn replace(text: &str, old: &str, new: &str, most: usize, meter: &mut Meter<'_>) -> Outcome {
    let places = text.matches(old).take(most).count();
    meter.charge(places.saturating_mul(1 + new.len() / 8))?;
    Ok(Value::text(text.replacen(old, new, most)))
}

fn split(text: &str, separator: &str, most: usize, meter: &mut Meter<'_>) -> Outcome {
    meter.charge(2 * text.matches(separator).take(most).count())?;
    if !separator.is_empty() {
        return Ok(Value::List(text.splitn(most, separator).map(Value::text).collect()));
    }
    // Go cuts between characters, with no empty part at either end.
    let starts: Vec<_> = text.char_indices().map(|(start, _)| start).take(most).chain([text.len()]).collect();
    Ok(Value::List(starts.windows(2).map(|ends| Value::text(&text[ends[0]..ends[1]])).collect()))
}

fn find_all(text: &str, source: &str, most: usize, meter: &mut Meter<'_>) -> Outcome {
    let pattern = meter.pattern_for(source, text)?;
    let mut found = Vec::new();
    for part in pattern.regex()?.find_iter(text).take(most) {
        // Each search may read to the end of the text before it settles on a short match.
        meter.charge(4 + (text.len() - part.end()) / 8)?;
        found.push(Value::text(part.as_str()));
    }
    Ok(Value::List(found.into()))
}
