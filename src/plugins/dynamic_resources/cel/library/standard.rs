//! CEL's unary operators, conversions and optionals.

use super::super::Outcome;
use super::super::meter::Meter;
use super::super::value::{Error, Value};

pub fn call(name: &str, arguments: &[Value], _: &mut Meter<'_>) -> Outcome {
    use Value::*;
    let unconvertible = |from: &str| Error::new(format!("type conversion error from '{from}' to '{name}'"));
    Ok(match (name, arguments) {
        ("!", [Bool(flag)]) => Bool(!flag),
        ("-", [Int(number)]) => Int(number.checked_neg().ok_or_else(Error::overflow)?),
        ("-", [Double(number)]) => Double(-number),
        ("-", [Duration(span)]) => Duration(span.checked_neg().ok_or_else(Error::overflow)?),
        ("size", [Text(text)]) => Value::count(text.chars().count()),
        ("size", [Bytes(bytes)]) => Value::count(bytes.len()),
        ("type", [value]) => Type(value.type_name()),
        ("dyn", [value]) => value.clone(),
        ("bool" | "bytes" | "double" | "int" | "uint", [value]) if value.type_name() == name => value.clone(),

        ("int", [Uint(number)]) => Int((*number).try_into().map_err(|_| Error::overflow())?),
        ("int", [Double(number)]) if number.abs() < i64::MAX as f64 => Int(*number as i64),
        ("int", [Text(text)]) => Int(text.parse().map_err(|_| unconvertible("string"))?),
        ("int", [Timestamp(time)]) => Int(time.as_second()),
        ("uint", [Int(number)]) => Uint((*number).try_into().map_err(|_| Error::overflow())?),
        ("uint", [Double(number)]) if (0.0..u64::MAX as f64).contains(number) => Uint(*number as u64),
        ("uint", [Text(text)]) => Uint(text.parse().map_err(|_| unconvertible("string"))?),
        ("int" | "uint", [Double(_)]) => return Err(Error::overflow()),
        ("double", [Int(number)]) => Double(*number as f64),
        ("double", [Uint(number)]) => Double(*number as f64),
        ("double", [Text(text)]) => Double(text.parse().map_err(|_| unconvertible("string"))?),
        ("bytes", [Text(text)]) => Bytes(text.as_bytes().into()),
        ("string", [value]) => Value::text(to_text(value)?),
        ("bool", [Text(text)]) => match text.as_str() {
            "1" | "t" | "T" | "true" | "TRUE" | "True" => Bool(true),
            "0" | "f" | "F" | "false" | "FALSE" | "False" => Bool(false),
            _ => return Err(unconvertible("string")),
        },

        ("optional.none", []) => Optional(None),
        ("optional.of", [value]) => Value::optional(Some(value.clone())),
        ("optional.ofNonZeroValue", [value]) => Value::optional((!is_zero(value)).then(|| value.clone())),
        ("hasValue", [Optional(inner)]) => Bool(inner.is_some()),
        ("value", [Optional(Some(inner))]) => Value::clone(inner),
        ("value", [Optional(None)]) => return Err(Error::new("optional.none() dereference")),
        _ => return Err(Error::NoOverload),
    })
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) | Value::Int(0) | Value::Uint(0) => true,
        Value::Double(number) => *number == 0.0,
        Value::Text(text) => text.is_empty(),
        Value::Bytes(bytes) => bytes.is_empty(),
        Value::List(items) => items.is_empty(),
        Value::Map(entries) => entries.is_empty(),
        Value::Duration(span) => span.is_zero(),
        _ => false,
    }
}

/// What `string()` gives.
pub fn to_text(value: &Value) -> Outcome<String> {
    Ok(match value {
        Value::Bool(flag) => flag.to_string(),
        Value::Int(number) => number.to_string(),
        Value::Uint(number) => number.to_string(),
        Value::Double(number) => shortest(*number),
        Value::Text(text) => text.to_string(),
        Value::Bytes(bytes) => {
            str::from_utf8(bytes).map_err(|_| Error::new("invalid UTF-8 in bytes"))?.into()
        }
        Value::Timestamp(time) => time.to_string(),
        Value::Duration(span) => format!("{}s", span.as_secs_f64()),
        Value::Ip(address) => address.to_string(),
        Value::Cidr(network) => network.to_string(),
        _ => return Err(Error::NoOverload),
    })
}

/// Go's `%g`.
fn shortest(number: f64) -> String {
    if number == 0.0 || !number.is_finite() || (1e-4..1e21).contains(&number.abs()) {
        return number.to_string();
    }
    with_go_exponent(&format!("{number:e}"))
}

/// Go gives an exponent a sign and at least two digits.
pub(super) fn with_go_exponent(scientific: &str) -> String {
    match scientific.split_once('e') {
        Some((digits, exponent)) => format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0)),
        None => scientific.into(),
    }
}
