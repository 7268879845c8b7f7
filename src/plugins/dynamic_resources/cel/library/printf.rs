//! `format` and `strings.quote`, from CEL's string extension.

use std::fmt::Write;

use super::super::Outcome;
use super::super::meter::Meter;
use super::super::value::{Error, Value};
use super::standard::{to_text, with_go_exponent};

const MAX_PRECISION: usize = 100;

pub fn format(template: &str, values: &[Value], meter: &mut Meter<'_>) -> Outcome<String> {
    let (mut result, mut values) = (String::new(), values.iter());
    let mut rest = template;
    while let Some((before, clause)) = rest.split_once('%') {
        result += before;
        let verb_at = clause.find(|c: char| c != '.' && !c.is_ascii_digit()).unwrap_or(clause.len());
        let (precision, after) = clause.split_at(verb_at);
        let verb = after.chars().next().ok_or_else(|| Error::new("unexpected end of string"))?;
        rest = &after[verb.len_utf8()..];
        if verb == '%' {
            result.push('%');
            continue;
        }
        let precision = precision.trim_start_matches('.').parse().unwrap_or(6).min(MAX_PRECISION);
        let value = values.next().ok_or_else(|| Error::new("the format has more clauses than values"))?;
        meter.charge(16 + precision + 8 * value.bulk())?;
        result += &clause_for(verb, precision, value, meter)?;
    }
    Ok(result + rest)
}

fn clause_for(verb: char, precision: usize, value: &Value, meter: &mut Meter<'_>) -> Outcome<String> {
    let integer = match value {
        Value::Int(number) => Some(i128::from(*number)),
        Value::Uint(number) => Some(i128::from(*number)),
        _ => None,
    };
    let sign = if integer.is_some_and(i128::is_negative) { "-" } else { "" };
    Ok(match (verb, value, integer.map(i128::unsigned_abs)) {
        ('s', Value::List(_) | Value::Map(_) | Value::Null | Value::Type(_), _) => as_literal(value, meter)?,
        ('s', ..) | ('d', _, Some(_)) => to_text(value)?,
        ('f', Value::Double(number), _) => format!("{number:.precision$}"),
        ('e', Value::Double(number), _) => with_go_exponent(&format!("{number:.precision$e}")),
        ('b', Value::Bool(flag), _) => u8::from(*flag).to_string(),
        ('b', _, Some(magnitude)) => format!("{sign}{magnitude:b}"),
        ('o', _, Some(magnitude)) => format!("{sign}{magnitude:o}"),
        ('x', _, Some(magnitude)) => format!("{sign}{magnitude:x}"),
        ('x', Value::Text(text), _) => hexadecimal(text.as_bytes()),
        ('x', Value::Bytes(bytes), _) => hexadecimal(bytes),
        ('X', ..) => clause_for('x', precision, value, meter)?.to_uppercase(),
        _ => return Err(Error::new(format!("the clause %{verb} cannot format a {}", value.type_name()))),
    })
}

fn hexadecimal(bytes: &[u8]) -> String {
    let mut digits = String::new();
    for byte in bytes {
        _ = write!(digits, "{byte:02x}");
    }
    digits
}

/// A value as it is shown inside a list or a map.
fn as_literal(value: &Value, meter: &mut Meter<'_>) -> Outcome<String> {
    let mut parts = Vec::new();
    let text = match value {
        Value::Null => "null".into(),
        Value::Type(name) => (*name).into(),
        Value::Text(text) => quoted(text),
        Value::Double(number) => format!("{number:.6}"),
        Value::List(items) => {
            for item in items.iter() {
                parts.push(as_literal(item, meter)?);
            }
            format!("[{}]", parts.join(", "))
        }
        Value::Map(entries) => {
            for (key, value) in entries.iter() {
                parts.push(format!("{}:{}", as_literal(key, meter)?, as_literal(value, meter)?));
            }
            parts.sort_unstable();
            format!("{{{}}}", parts.join(", "))
        }
        other => to_text(other)?,
    };
    meter.charge(8 + text.len() / 4)?;
    Ok(text)
}

pub fn quoted(text: &str) -> String {
    let mut result = String::from('"');
    for next in text.chars() {
        match "\x07\x08\x0c\n\r\t\x0b\\\"".find(next) {
            Some(at) => result.extend(['\\', char::from(b"abfnrtv\\\""[at])]),
            None => result.push(next),
        }
    }
    result + "\""
}
