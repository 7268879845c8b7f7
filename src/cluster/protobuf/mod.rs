//! Reads pods and nodes in Kubernetes' protobuf encoding.
//!
//! They are nearly all that a scheduler is sent, and most of each is of no use to it. In protobuf the API server
//! encodes them several times faster, and a field can be skipped without being read. What is left is written out as
//! the JSON that the server would have sent for those fields, so that one decoder serves both encodings.

mod json;
mod probe;
mod schema;
mod wire;

use http::header;

use super::Reply;
use crate::model::Kind;
pub(super) use schema::Message;
use schema::{LIST_METADATA, NODE, POD, STATUS};
use wire::{Fields, Malformed, Payload, bytes_of};

pub(super) const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";
/// A server or proxy that cannot send protobuf may send JSON.
pub(super) const ACCEPTED: &str = "application/vnd.kubernetes.protobuf, application/json";
/// Every object starts with this, and goes on with an envelope whose second field is the object proper.
const PREFIX: &[u8] = b"k8s\0";

/// The fields to read, for the kinds that are asked for in protobuf.
pub(super) fn schema_of(kind: Kind) -> Option<Message> {
    match kind {
        Kind::Pod | Kind::FinishedPod => Some(POD),
        Kind::Node => Some(NODE),
        _ => None,
    }
}

pub(super) fn is_used_by(reply: &Reply) -> bool {
    reply
        .headers()
        .get(header::CONTENT_TYPE)
        .is_some_and(|name| name.as_bytes().starts_with(MEDIA_TYPE.as_bytes()))
}

fn unwrap(enveloped: &[u8]) -> Result<&[u8], Malformed> {
    bytes_of(2, enveloped.strip_prefix(PREFIX).ok_or(Malformed)?)
}

/// The JSON of a Status, which is the body of a refusal.
pub(super) fn status_as_json(body: &[u8]) -> Result<Vec<u8>, Malformed> {
    let mut json = Vec::new();
    json::write_object(STATUS, unwrap(body)?, &mut json)?;
    Ok(json)
}

/// The JSON of a page of a list.
pub(super) fn list_as_json(item: Message, body: &[u8]) -> Result<Vec<u8>, Malformed> {
    let list = unwrap(body)?;
    let mut json = br#"{"metadata":"#.to_vec();
    json::write_object(LIST_METADATA, bytes_of(1, list)?, &mut json)?;
    json.extend(br#","items":["#);
    for field in Fields(list) {
        if let (2, Payload::Bytes(object)) = field? {
            json::separate(&mut json);
            json::write_object(item, object, &mut json)?;
        }
    }
    json.extend(b"]}");
    Ok(json)
}

/// The first event of a watch's stream and what follows it, if all of the event has arrived.
pub(super) fn split_event(stream: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = stream.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes(*length) as usize)
}

/// Appends the JSON of a watch's event.
pub(super) fn write_event(item: Message, event: &[u8], json: &mut Vec<u8>) -> Result<(), Malformed> {
    let (kind, object) = (bytes_of(1, event)?, unwrap(bytes_of(1, bytes_of(2, event)?)?)?);
    json.extend(br#"{"type":"#);
    json::write_text(kind, json);
    json.extend(br#","object":"#);
    json::write_object(if kind == b"ERROR" { STATUS } else { item }, object, json)?;
    json.push(b'}');
    Ok(())
}

#[cfg(test)]
mod tests;
