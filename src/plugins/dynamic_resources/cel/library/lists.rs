//! Functions on lists: Kubernetes' own, and CEL's list and set extensions.

use std::cmp::Ordering;

use super::super::Outcome;
use super::super::meter::Meter;
use super::super::operators::{Operator, compare, order, position};
use super::super::value::{Error, Value};

pub fn call(name: &str, arguments: &[Value], meter: &mut Meter<'_>) -> Outcome {
    use Value::*;
    let [List(items), rest @ ..] = arguments else {
        return match (name, arguments) {
            ("lists.range", [Int(end)]) => {
                meter.charge((*end).try_into().unwrap_or(0))?;
                Ok(List((0..*end).map(Int).collect()))
            }
            // It lets one selector serve whether a driver publishes one value or a list of them.
            ("includes", [only, wanted]) => Ok(Bool(position([only].into_iter(), wanted, meter)?.is_some())),
            _ => Err(Error::NoOverload),
        };
    };
    Ok(match (name, rest) {
        ("includes", [wanted]) => Bool(position(items.iter(), wanted, meter)?.is_some()),
        ("indexOf", [wanted]) => position(items.iter(), wanted, meter)?.map_or(Int(-1), Value::count),
        ("lastIndexOf", [wanted]) => position(items.iter().rev(), wanted, meter)?
            .map_or(Int(-1), |at| Value::count(items.len() - 1 - at)),
        ("min", []) => extreme(name, items, Ordering::Less, meter)?,
        ("max", []) => extreme(name, items, Ordering::Greater, meter)?,
        ("sum", []) => sum(items, meter)?,
        ("isSorted", []) => Bool(is_sorted(items, meter)?),
        ("first", []) => Value::optional(items.first().cloned()),
        ("last", []) => Value::optional(items.last().cloned()),
        ("optional.unwrap" | "unwrapOpt", []) => {
            List(items.iter().filter_map(|item| item.as_optional().transpose()).collect::<Outcome<_>>()?)
        }

        ("reverse", []) => List(items.iter().rev().cloned().collect()),
        ("sort", []) => {
            sorted_by_key(items.iter().map(|item| (item.clone(), item.clone())).collect(), meter)?
        }
        ("distinct", []) => distinct(items, meter)?,
        ("slice", [Int(start), Int(end)]) => {
            let range = usize::try_from(*start).ok().zip(usize::try_from(*end).ok());
            let part = range.and_then(|(start, end)| items.get(start..end));
            List(part.ok_or_else(|| Error::new(format!("cannot slice({start}, {end})")))?.into())
        }
        ("flatten", []) => flatten(items, 1, meter)?,
        ("flatten", [Int(depth @ 0..)]) => flatten(items, *depth, meter)?,

        ("sets.contains", [List(others)]) => Bool(count_among(others, items, meter)? == others.len()),
        ("sets.intersects", [List(others)]) => Bool(count_among(others, items, meter)? > 0),
        ("sets.equivalent", [List(others)]) => Bool(
            count_among(others, items, meter)? == others.len()
                && count_among(items, others, meter)? == items.len(),
        ),
        _ => return Err(Error::NoOverload),
    })
}

fn extreme(name: &str, items: &[Value], beats: Ordering, meter: &mut Meter<'_>) -> Outcome {
    let mut best = items.first().ok_or_else(|| Error::new(format!("{name} called on empty list")))?;
    for item in items {
        if compare(item, best, meter)? == beats {
            best = item;
        }
    }
    Ok(best.clone())
}

fn sum(items: &[Value], meter: &mut Meter<'_>) -> Outcome {
    let Some((first, rest)) = items.split_first() else { return Ok(Value::Int(0)) };
    rest.iter().try_fold(first.clone(), |total, item| Operator::Add.apply(&total, item, meter))
}

fn is_sorted(items: &[Value], meter: &mut Meter<'_>) -> Outcome<bool> {
    for pair in items.windows(2) {
        if compare(&pair[0], &pair[1], meter)?.is_gt() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Takes pairs of an element and its key.
pub fn sorted_by_key(mut pairs: Vec<(Value, Value)>, meter: &mut Meter<'_>) -> Outcome {
    let rounds = pairs.len().checked_ilog2().unwrap_or(0) as usize + 1;
    for (_, key) in &pairs {
        meter.charge(rounds * (1 + key.bulk()))?;
        // Sorting needs a total order, which keys of mixed types and NaN would break.
        if key.type_name() != pairs[0].1.type_name() || order(key, key).is_none() {
            return Err(Error::new("list elements must have the same type, and it must be comparable"));
        }
    }
    pairs.sort_by(|(_, a), (_, b)| order(a, b).unwrap_or(Ordering::Equal));
    Ok(Value::List(pairs.into_iter().map(|(element, _)| element).collect()))
}

fn distinct(items: &[Value], meter: &mut Meter<'_>) -> Outcome {
    let mut kept = Vec::new();
    for item in items {
        if position(kept.iter(), item, meter)?.is_none() {
            kept.push(item.clone());
        }
    }
    Ok(Value::List(kept.into()))
}

fn flatten(items: &[Value], depth: i64, meter: &mut Meter<'_>) -> Outcome {
    let mut flat = items.to_vec();
    for _ in 0..depth {
        if !flat.iter().any(|item| matches!(item, Value::List(_))) {
            break;
        }
        for item in std::mem::take(&mut flat) {
            meter.charge(1 + item.bulk())?;
            match item {
                Value::List(inner) => flat.extend_from_slice(&inner),
                other => flat.push(other),
            }
        }
    }
    Ok(Value::List(flat.into()))
}

/// How many of `wanted` are in `items`.
fn count_among(wanted: &[Value], items: &[Value], meter: &mut Meter<'_>) -> Outcome<usize> {
    let mut count = 0;
    for value in wanted {
        count += usize::from(position(items.iter(), value, meter)?.is_some());
    }
    Ok(count)
}
