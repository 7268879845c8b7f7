//! Answers the commonest tests, such as `device.attributes['gpu.example.com'].model == 'a100'`, without building
//! any value. Whatever it does not recognise, errors included, is left to the evaluator.

use super::expression::{Expression, Lookup};
use super::operators::Operator;
use super::value::Value;
use crate::model::{Attribute, DeviceTraits, Scalar};

/// What one test is charged.
pub const STEPS: usize = 3;

/// A literal or a field of the device, borrowed from where it lies.
#[derive(Clone, Copy)]
enum Plain<'a> {
    Int(i64),
    Bool(bool),
    Text(&'a str),
}

/// The result of comparing two literals or fields. The caller must know that no variable hides `device`.
#[inline]
pub fn test(expression: &Expression, device: &DeviceTraits) -> Option<bool> {
    let Expression::Binary(operator, operands) = expression else { return None };
    let order = match (read(&operands[0], device)?, read(&operands[1], device)?) {
        (Plain::Int(left), Plain::Int(right)) => left.cmp(&right),
        (Plain::Bool(left), Plain::Bool(right)) => left.cmp(&right),
        // Long texts are charged by their length.
        (Plain::Text(left), Plain::Text(right)) if left.len() <= 64 => left.cmp(right),
        _ => return None,
    };
    match operator {
        Operator::Equal => Some(order.is_eq()),
        Operator::NotEqual => Some(order.is_ne()),
        Operator::Less => Some(order.is_lt()),
        Operator::AtMost => Some(order.is_le()),
        Operator::Greater => Some(order.is_gt()),
        Operator::AtLeast => Some(order.is_ge()),
        _ => None,
    }
}

fn read<'a>(expression: &'a Expression, device: &'a DeviceTraits) -> Option<Plain<'a>> {
    if let Some(text) = read_text(expression, device) {
        return Some(Plain::Text(text));
    }
    match expression {
        Expression::Literal(Value::Int(number)) => Some(Plain::Int(*number)),
        Expression::Literal(Value::Bool(flag)) => Some(Plain::Bool(*flag)),
        _ => read_attribute(expression, device),
    }
}

/// A string literal, or `device.driver`.
fn read_text<'a>(expression: &'a Expression, device: &'a DeviceTraits) -> Option<&'a str> {
    match expression {
        Expression::Literal(Value::Text(text)) => Some(text),
        _ => is_device_field(expression, "driver").then_some(&device.driver),
    }
}

fn read_attribute<'a>(expression: &'a Expression, device: &'a DeviceTraits) -> Option<Plain<'a>> {
    let [in_domain, name] = lookup(expression)?;
    let [section, domain] = lookup(in_domain)?;
    if !is_device_field(section, "attributes") {
        return None;
    }
    match device.attribute(read_text(domain, device)?, read_text(name, device)?)? {
        Attribute::One(Scalar::Int(number)) => Some(Plain::Int(*number)),
        Attribute::One(Scalar::Bool(flag)) => Some(Plain::Bool(*flag)),
        Attribute::One(Scalar::String(text)) => Some(Plain::Text(text)),
        Attribute::One(Scalar::Version(_)) | Attribute::List(_) => None,
    }
}

fn lookup(expression: &Expression) -> Option<&[Expression; 2]> {
    if let Expression::Lookup(parts, Lookup::Required) = expression { Some(parts) } else { None }
}

#[inline]
fn is_device_field(expression: &Expression, wanted: &str) -> bool {
    let Some([Expression::Variable(name), Expression::Literal(Value::Text(field))]) = lookup(expression)
    else {
        return false;
    };
    field.as_str() == wanted && name.as_str() == "device"
}
