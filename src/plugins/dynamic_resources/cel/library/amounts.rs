//! Kubernetes' libraries for quantities and semantic versions.

use std::cmp::Ordering;
use std::rc::Rc;

use super::super::Outcome;
use super::super::meter::Meter;
use super::super::value::{Error, Value};
use crate::model;

pub fn call(name: &str, arguments: &[Value], _: &mut Meter<'_>) -> Outcome {
    use Value::*;
    let part = |number: u64| Int(number as i64);
    Ok(match (name, arguments) {
        ("compareTo", [left, right]) => Int(compare(left, right)? as i64),
        ("isGreaterThan", [left, right]) => Bool(compare(left, right)?.is_gt()),
        ("isLessThan", [left, right]) => Bool(compare(left, right)?.is_lt()),

        ("quantity", [Text(text)]) => Quantity(text.parse().map_err(Error::Other)?),
        ("isQuantity", [Text(text)]) => Bool(text.parse::<model::Quantity>().is_ok()),
        ("sign", [Quantity(amount)]) => Int(amount.cmp(&model::Quantity::ZERO) as i64),
        ("isInteger", [Quantity(amount)]) => Bool(amount.is_whole()),
        ("asInteger", [Quantity(amount)]) if amount.is_whole() => Int(amount.whole()),
        ("asInteger", [Quantity(_)]) => return Err(Error::new("cannot convert value to integer")),
        ("asApproximateFloat", [Quantity(amount)]) => Double(amount.approximate()),
        ("add", [Quantity(left), right]) => Quantity(left.plus(amount(right)?)),
        ("sub", [Quantity(left), right]) => Quantity(left.minus(amount(right)?)),

        ("semver", [Text(text)] | [Text(text), Bool(false)]) => version(text)?,
        ("semver", [Text(text), Bool(true)]) => version(&normalised(text))?,
        ("isSemver", [Text(text)] | [Text(text), Bool(false)]) => Bool(version(text).is_ok()),
        ("isSemver", [Text(text), Bool(true)]) => Bool(version(&normalised(text)).is_ok()),
        ("major", [Semver(version)]) => part(version.major),
        ("minor", [Semver(version)]) => part(version.minor),
        ("patch", [Semver(version)]) => part(version.patch),
        _ => return Err(Error::NoOverload),
    })
}

fn amount(value: &Value) -> Outcome<model::Quantity> {
    match value {
        Value::Quantity(amount) => Ok(*amount),
        Value::Int(whole) => Ok(model::Quantity::from_whole(*whole)),
        _ => Err(Error::NoOverload),
    }
}

fn compare(left: &Value, right: &Value) -> Outcome<Ordering> {
    match (left, right) {
        (Value::Quantity(a), Value::Quantity(b)) => Ok(a.cmp(b)),
        (Value::Semver(a), Value::Semver(b)) => Ok(a.cmp(b)),
        _ => Err(Error::NoOverload),
    }
}

pub fn version(text: &str) -> Outcome {
    let parsed = semver::Version::parse(text).map_err(Error::new)?;
    // Build metadata takes no part in comparisons.
    Ok(Value::Semver(Rc::new(semver::Version { build: semver::BuildMetadata::EMPTY, ..parsed })))
}

/// Drops a leading `v` and leading zeros, and supplies a missing minor or patch number.
fn normalised(text: &str) -> String {
    let mut parts = Vec::new();
    for part in text.strip_prefix('v').unwrap_or(text).splitn(3, '.') {
        let trimmed = part.trim_start_matches('0');
        let needs_zero = trimmed.len() < part.len() && !trimmed.starts_with(|c: char| c.is_ascii_digit());
        parts.push(if needs_zero { format!("0{trimmed}") } else { trimmed.to_owned() });
    }
    parts.resize(3, "0".into());
    parts.join(".")
}
