//! Equality, order and arithmetic.

use std::cmp::Ordering;

use super::Outcome;
use super::meter::Meter;
use super::value::{Error, Value};

/// An operator that takes two values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
    In,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Operator {
    pub fn parse(symbol: &str) -> Option<Self> {
        Some(match symbol {
            "==" => Self::Equal,
            "!=" => Self::NotEqual,
            "<" => Self::Less,
            "<=" => Self::AtMost,
            ">" => Self::Greater,
            ">=" => Self::AtLeast,
            "in" => Self::In,
            "+" => Self::Add,
            "-" => Self::Subtract,
            "*" => Self::Multiply,
            "/" => Self::Divide,
            "%" => Self::Remainder,
            _ => return None,
        })
    }

    pub fn precedence(self) -> u8 {
        match self {
            Self::Multiply | Self::Divide | Self::Remainder => 2,
            Self::Add | Self::Subtract => 1,
            _ => 0,
        }
    }

    pub fn apply(self, left: &Value, right: &Value, meter: &mut Meter<'_>) -> Outcome {
        let holds = match (self, right) {
            (Self::Equal, _) => are_equal(left, right, meter)?,
            (Self::NotEqual, _) => !are_equal(left, right, meter)?,
            (Self::Less, _) => compare(left, right, meter)?.is_lt(),
            (Self::AtMost, _) => compare(left, right, meter)?.is_le(),
            (Self::Greater, _) => compare(left, right, meter)?.is_gt(),
            (Self::AtLeast, _) => compare(left, right, meter)?.is_ge(),
            (Self::In, Value::List(items)) => position(items.iter(), left, meter)?.is_some(),
            (Self::In, Value::Map(entries)) => find_entry(entries, left, meter)?.is_some(),
            _ => return self.calculate(left, right, meter),
        };
        Ok(Value::Bool(holds))
    }

    fn calculate(self, left: &Value, right: &Value, meter: &mut Meter<'_>) -> Outcome {
        use Value::*;
        meter.charge(2 + left.bulk() + right.bulk())?;
        let result = match (self, left, right) {
            (_, Int(a), Int(b)) => self.on_integers((*a).into(), (*b).into())?.try_into().ok().map(Int),
            (_, Uint(a), Uint(b)) => self.on_integers((*a).into(), (*b).into())?.try_into().ok().map(Uint),
            (Self::Add, Double(a), Double(b)) => Some(Double(a + b)),
            (Self::Subtract, Double(a), Double(b)) => Some(Double(a - b)),
            (Self::Multiply, Double(a), Double(b)) => Some(Double(a * b)),
            (Self::Divide, Double(a), Double(b)) => Some(Double(a / b)),
            (Self::Add, Text(a), Text(b)) => Some(Value::text([a.as_str(), b].concat())),
            (Self::Add, Bytes(a), Bytes(b)) => Some(Bytes([&a[..], b].concat().into())),
            (Self::Add, List(a), List(b)) => Some(List(a.iter().chain(b.iter()).cloned().collect())),
            (Self::Add, Duration(a), Duration(b)) => a.checked_add(*b).map(Duration),
            (Self::Subtract, Duration(a), Duration(b)) => a.checked_sub(*b).map(Duration),
            (Self::Add, Timestamp(time), Duration(span)) | (Self::Add, Duration(span), Timestamp(time)) => {
                time.checked_add(*span).ok().map(Timestamp)
            }
            (Self::Subtract, Timestamp(time), Duration(span)) => time.checked_sub(*span).ok().map(Timestamp),
            (Self::Subtract, Timestamp(a), Timestamp(b)) => Some(Duration(a.duration_since(*b))),
            _ => return Err(Error::NoOverload),
        };
        result.ok_or_else(Error::overflow)
    }

    /// Works in a type that holds both `int` and `uint`, and leaves it to the caller to check the range.
    fn on_integers(self, a: i128, b: i128) -> Outcome<i128> {
        match self {
            Self::Add => Ok(a + b),
            Self::Subtract => Ok(a - b),
            Self::Multiply => a.checked_mul(b).ok_or_else(Error::overflow),
            Self::Divide => a.checked_div(b).ok_or_else(|| Error::new("division by zero")),
            Self::Remainder => a.checked_rem(b).ok_or_else(|| Error::new("modulus by zero")),
            _ => Err(Error::NoOverload),
        }
    }
}

/// Numbers compare by value, whatever their types.
fn compare_numbers(left: &Value, right: &Value) -> Option<Ordering> {
    let integer = |value: &Value| match value {
        Value::Int(number) => Some(i128::from(*number)),
        Value::Uint(number) => Some(i128::from(*number)),
        _ => None,
    };
    let real = |value: &Value| match value {
        Value::Double(number) => Some(*number),
        _ => integer(value).map(|number| number as f64),
    };
    match integer(left).zip(integer(right)) {
        Some((a, b)) => Some(a.cmp(&b)),
        None => real(left)?.partial_cmp(&real(right)?),
    }
}

pub fn order(left: &Value, right: &Value) -> Option<Ordering> {
    use Value::*;
    match (left, right) {
        (Bool(a), Bool(b)) => Some(a.cmp(b)),
        (Text(a), Text(b)) => Some(a.cmp(b)),
        (Bytes(a), Bytes(b)) => Some(a.cmp(b)),
        (Timestamp(a), Timestamp(b)) => Some(a.cmp(b)),
        (Duration(a), Duration(b)) => Some(a.cmp(b)),
        _ => compare_numbers(left, right),
    }
}

pub fn compare(left: &Value, right: &Value, meter: &mut Meter<'_>) -> Outcome<Ordering> {
    meter.charge(1 + left.bulk())?;
    order(left, right).ok_or(Error::NoOverload)
}

pub fn are_equal(left: &Value, right: &Value, meter: &mut Meter<'_>) -> Outcome<bool> {
    use Value::*;
    meter.charge(1 + left.bulk())?;
    Ok(match (left, right) {
        (Text(a), Text(b)) => a == b,
        (List(a), List(b)) if a.len() == b.len() => {
            for (a, b) in a.iter().zip(b.iter()) {
                if !are_equal(a, b, meter)? {
                    return Ok(false);
                }
            }
            true
        }
        (Map(a), Map(b)) if a.len() == b.len() => {
            for (key, value) in a.iter() {
                let Some(other) = find_entry(b, key, meter)? else { return Ok(false) };
                if !are_equal(value, other, meter)? {
                    return Ok(false);
                }
            }
            true
        }
        (Optional(Some(a)), Optional(Some(b))) => are_equal(a, b, meter)?,
        (Null, Null) | (Optional(None), Optional(None)) => true,
        (Type(a), Type(b)) => a == b,
        (Quantity(a), Quantity(b)) => a == b,
        (Semver(a), Semver(b)) => a == b,
        (Url(a), Url(b)) => a == b,
        (Ip(a), Ip(b)) => a == b,
        (Cidr(a), Cidr(b)) => a == b,
        (Format(a), Format(b)) => a.name == b.name,
        // Kubernetes' own types refuse to be compared with anything else.
        (Quantity(_) | Semver(_) | Url(_) | Ip(_) | Cidr(_), _) if !matches!(right, Null) => {
            return Err(Error::NoOverload);
        }
        _ => order(left, right) == Some(Ordering::Equal),
    })
}

pub fn position<'a>(
    items: impl Iterator<Item = &'a Value>,
    wanted: &Value,
    meter: &mut Meter<'_>,
) -> Outcome<Option<usize>> {
    for (at, item) in items.enumerate() {
        match are_equal(wanted, item, meter) {
            Ok(true) => return Ok(Some(at)),
            Ok(false) | Err(Error::NoOverload) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}

pub fn find_entry<'a>(
    entries: &'a [(Value, Value)],
    key: &Value,
    meter: &mut Meter<'_>,
) -> Outcome<Option<&'a Value>> {
    Ok(position(entries.iter().map(|(key, _)| key), key, meter)?.map(|at| &entries[at].1))
}
