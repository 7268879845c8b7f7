//! Reads a run of pods in a JSON list, which is most of any dump.
//!
//! A pod is decoded twice, once for the scheduler and once for its facts. Neither needs the other, so two threads
//! go through the same text side by side.

use std::sync::Arc;
use std::thread::{Builder, scope};

use serde::de::{DeserializeOwned, IgnoredAny};

use super::is_stored_and_placed;
use crate::model::Pod;
use crate::simulate::facts::PodFacts;

/// One pod's place in the text.
pub(super) struct Entry {
    /// From the end of the one before, so it includes the comma.
    pub length: usize,
    /// `None` if the pod needs the checks that other objects get.
    pub stored: Option<(Arc<Pod>, PodFacts)>,
}

/// Whether the next object opens as kubectl prints a pod. Any other takes the slower way to the same result.
fn opens_as_pod(text: &[u8]) -> bool {
    const OPENING: &[u8] = br#"{"apiVersion":"v1","kind":"Pod""#;
    text.iter().filter(|byte| !byte.is_ascii_whitespace()).take(OPENING.len()).eq(OPENING)
}

/// The first value in the text, and its length.
fn first<T: DeserializeOwned>(text: &[u8]) -> Option<(T, usize)> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter();
    Some((values.next()?.ok()?, values.byte_offset()))
}

/// What follows the comma that comes next, if that is a pod.
fn next_pod(text: &[u8]) -> Option<&[u8]> {
    text.trim_ascii_start().strip_prefix(b",").filter(|item| opens_as_pod(item))
}

/// Decodes each pod as a `T` if it can, and gives its length, until something comes that is not a whole pod.
fn decode_all<T: DeserializeOwned>(mut text: &[u8]) -> Vec<(Option<T>, usize)> {
    let mut decoded = Vec::new();
    while let Some(item) = next_pod(text) {
        let skip = || first::<IgnoredAny>(item).map(|(_, length)| (None, length));
        let Some((value, length)) = first(item).map(|(value, length)| (Some(value), length)).or_else(skip)
        else {
            break;
        };
        decoded.push((value, text.len() - item.len() + length));
        text = &item[length..];
    }
    decoded
}

/// The pods that come next in a list. The text starts just after an item, and may end anywhere.
pub(super) fn read(text: &[u8]) -> std::io::Result<Vec<Entry>> {
    if next_pod(text).is_none() {
        return Ok(Vec::new());
    }
    scope(|scope| {
        let facts = Builder::new().spawn_scoped(scope, || decode_all::<PodFacts>(text))?;
        let pods = decode_all::<Pod>(text);
        let facts = facts.join().map_err(|_| std::io::Error::other("the parser failed"))?;
        let entry = |((pod, length), (facts, _)): ((Option<Pod>, _), _)| Entry {
            length,
            stored: pod.filter(is_stored_and_placed).map(Arc::new).zip(facts),
        };
        Ok(pods.into_iter().zip(facts).map(entry).collect())
    })
}
