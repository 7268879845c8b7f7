//! Writes the fields that a schema names as JSON. It goes only as deep as the schema does, whatever the input.

use std::io::Write;
use std::sync::LazyLock;

use super::probe::fields_read;
use super::schema::{Field, Message, Shape};
use super::wire::{Fields, Malformed, Payload, bytes_of};
use crate::model::Kind;

/// An annotation can hold a copy of the whole object, so only those that the model reads are written.
static READ_ANNOTATIONS: LazyLock<&[&str]> =
    LazyLock::new(|| fields_read(Kind::Pod, &["metadata", "annotations"]));

/// Writes a comma, unless a list or an object has just begun.
pub fn separate(json: &mut Vec<u8>) {
    if !matches!(json.last(), Some(b'[' | b'{')) {
        json.push(b',');
    }
}

/// Bytes that are not UTF-8 are replaced, as the API server replaces them in JSON.
pub fn write_text(text: &[u8], json: &mut Vec<u8>) {
    // Writing to a vector cannot fail.
    let _ = serde_json::to_writer(json, &String::from_utf8_lossy(text));
}

pub fn write_object(schema: Message, message: &[u8], json: &mut Vec<u8>) -> Result<(), Malformed> {
    json.push(b'{');
    write_fields(schema, message, json)?;
    json.push(b'}');
    Ok(())
}

fn write_fields(schema: Message, message: &[u8], json: &mut Vec<u8>) -> Result<(), Malformed> {
    // The entries of a list or a map come one after another, each as a field of its own.
    let (mut previous, mut known): (u64, Option<&Field>) = (0, None);
    for field in Fields(message) {
        let (number, payload) = field?;
        let is_first = number != std::mem::replace(&mut previous, number);
        if is_first {
            known = schema.iter().find(|field| field.0 == number);
        }
        let Some(Field(_, name, shape)) = known else { continue };
        let brackets = match (shape, payload) {
            (Shape::Inline(inner), Payload::Bytes(bytes)) => {
                write_fields(inner, bytes, json)?;
                continue;
            }
            (Shape::List(_), _) => Some(*b"[]"),
            (Shape::Map(_) | Shape::Annotations, _) => Some(*b"{}"),
            _ => None,
        };
        if is_first || brackets.is_none() {
            separate(json);
            json.push(b'"');
            json.extend(name.as_bytes());
            json.extend(b"\":");
            json.extend(brackets.iter().flatten());
        }
        let Some([_, closing]) = brackets else {
            write_value(shape, payload, json)?;
            continue;
        };
        json.pop();
        write_value(shape, payload, json)?;
        json.push(closing);
    }
    Ok(())
}

/// Writes one value, or one entry of a list or a map.
fn write_value(shape: &Shape, payload: Payload<'_>, json: &mut Vec<u8>) -> Result<(), Malformed> {
    match (shape, payload) {
        (Shape::Text, Payload::Bytes(text)) => write_text(text, json),
        (Shape::Quantity, Payload::Bytes(quantity)) => write_text(bytes_of(1, quantity)?, json),
        (Shape::Flag, Payload::Number(flag)) => {
            json.extend(if flag == 0 { "false" } else { "true" }.as_bytes())
        }
        // A negative number of any width is sent as 64 bits.
        (Shape::Number, Payload::Number(number)) => {
            write!(json, "{}", number as i64).map_err(|_| Malformed)?
        }
        (Shape::Time, Payload::Bytes(time)) => write_time(time, json)?,
        (Shape::Object(schema), Payload::Bytes(message)) => write_object(schema, message, json)?,
        (Shape::List(item), _) => {
            separate(json);
            write_value(item, payload, json)?;
        }
        (Shape::Map(value), Payload::Bytes(entry)) => {
            separate(json);
            write_text(bytes_of(1, entry)?, json);
            json.push(b':');
            write_value(value, Payload::Bytes(bytes_of(2, entry)?), json)?;
        }
        (Shape::Annotations, Payload::Bytes(entry)) => {
            let key = bytes_of(1, entry)?;
            if READ_ANNOTATIONS.iter().any(|read| read.as_bytes() == key) {
                write_value(&Shape::Map(&Shape::Text), payload, json)?;
            }
        }
        _ => return Err(Malformed),
    }
    Ok(())
}

/// A time that is not set has no fields. One beyond the year 9999 is held to that, so that it spoils no whole list.
fn write_time(time: &[u8], json: &mut Vec<u8>) -> Result<(), Malformed> {
    use jiff::Timestamp;
    let Some((1, Payload::Number(seconds))) = Fields(time).next().transpose()? else {
        json.extend(b"null");
        return Ok(());
    };
    let time = Timestamp::from_second(seconds as i64).unwrap_or(Timestamp::MAX);
    write!(json, "\"{time}\"").map_err(|_| Malformed)
}
