//! Reads manifests as people save them, one object at a time, so that a dump need not fit in memory.

mod documents;
mod json;
mod json_pods;
mod locate;
mod scalars;
mod tree;
mod workers;
mod yaml;

use std::fmt;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use serde_json::Value;

use super::facts::PodFacts;
use crate::model::Pod;

/// The most text for one object. etcd refuses an object long before this.
const MAX_OBJECT_BYTES: usize = 8 << 20;
const TOO_LARGE: &str = "an object is larger than 8 MiB";
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    pub file: Arc<str>,
    /// 0 for an object from a live cluster.
    pub line: usize,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.line == 0 { f.write_str(&self.file) } else { write!(f, "{}:{}", self.file, self.line) }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{origin}: {cause}")]
pub struct InputError {
    pub origin: Origin,
    pub cause: String,
    /// The document is well formed, and is plainly something other than a Kubernetes object.
    pub is_foreign: bool,
}

impl Origin {
    pub(super) fn cluster() -> Self {
        Self { file: "the cluster".into(), line: 0 }
    }

    pub fn error(&self, cause: impl ToString) -> InputError {
        InputError { origin: self.clone(), cause: cause.to_string(), is_foreign: false }
    }

    fn below(&self, lines: usize) -> Self {
        Self { file: Arc::clone(&self.file), line: self.line + lines }
    }
}

/// The text that an object came from, kept only while the object is checked.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub origin: &'a Origin,
    pub text: &'a str,
    /// The object's path within the text, such as `items[3].`.
    pub prefix: &'a str,
}

impl Source<'_> {
    /// Where a field such as `spec.tolerations[0].effect` is, or the nearest parent that is there.
    pub(crate) fn locate(&self, path: &str) -> Origin {
        self.origin.below(locate::line_offset(self.text, &format!("{}{path}", self.prefix)))
    }
}

/// Whether a pod is one that a cluster has placed, and so needs no checks.
fn is_stored_and_placed(pod: &Pod) -> bool {
    pod.node_name.is_some() && !pod.uid.is_empty() && !pod.key.namespace.is_empty()
}

/// Takes the objects as they are read.
pub trait Sink {
    /// Whether a dump's running pods may skip `object`. Most of a dump is these, and they need no checks.
    fn takes_stored_pods(&self) -> bool {
        false
    }

    fn stored_pod(&mut self, _pod: Arc<Pod>, _facts: PodFacts) {}

    /// `value` has an `apiVersion` and a `kind`, and is not a list.
    fn object(&mut self, value: Value, source: Source<'_>) -> Result<(), InputError>;
}

pub fn read(file: &str, reader: impl Read, sink: &mut impl Sink) -> Result<(), InputError> {
    let origin = Origin { file: file.into(), line: 1 };
    let mut reader = BufReader::with_capacity(1 << 16, reader);
    let mut head = Vec::new();
    reader.by_ref().take(4096).read_to_end(&mut head).map_err(|error| origin.error(error))?;
    let head = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&head);
    if head.starts_with(b"\xff\xfe") || head.starts_with(b"\xfe\xff") {
        return Err(origin.error("the file is UTF-16; save it as UTF-8"));
    }
    let mut marks = head.iter().filter(|byte| !byte.is_ascii_whitespace() && **byte != b'[');
    let is_json = (marks.next(), marks.next()) == (Some(&b'{'), Some(&b'"'));
    let whole: &mut dyn BufRead = &mut head.chain(reader);
    if is_json { json::read(origin, whole, sink) } else { yaml::read(origin, whole, sink) }
}
