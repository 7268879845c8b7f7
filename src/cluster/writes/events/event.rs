//! What an Event says, in kube-scheduler's words, and its form on the wire.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use crate::cluster::paths;
use crate::model::{Key, Pod, Str};

const API_VERSION: &str = "events.k8s.io/v1";
/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;
/// Leaves room for the time within the 253 bytes that a name may have.
const MAX_NAME_PREFIX_BYTES: usize = 230;
/// The API server refuses a longer `reportingInstance`.
const MAX_INSTANCE_BYTES: usize = 128;

/// What happened to a pod.
#[derive(Clone, Debug)]
pub enum Note {
    /// It was bound to this node.
    Scheduled(Str),
    /// An attempt to schedule it failed, with this message.
    Failed(String),
    /// It will be bound to this node once its devices have met their binding conditions.
    AwaitingDevices(Str),
    /// It was deleted to make room for another pod.
    Preempted { by: Arc<Pod>, node: Str },
    /// It lost its node to another pod before it was bound, and waits for another.
    Displaced { by: Arc<Pod>, node: Str },
    /// Its node has been given more than it has.
    Overcommitted(String),
    /// It names a PodGroup of a kind that the cluster does not have.
    Ungrouped(String),
}

/// One Event about a pod. It copies the pod's identity, so that a long backlog does not keep whole pods alive.
#[derive(Clone, Debug)]
pub struct Event {
    pub regarding: Subject,
    pub profile: usize,
    pub note: Note,
    /// When it first happened. This is part of the Event's name.
    pub at: Timestamp,
}

/// The pod that an Event refers to.
#[derive(Clone, Debug)]
pub struct Subject {
    pub key: Key,
    pub uid: Str,
    resource_version: Option<Str>,
}

/// How often an Event has happened, once that is more than once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Series {
    pub count: i32,
    pub last_at: Timestamp,
}

/// Who an Event says that it is from. Each profile has one.
pub struct Reporter {
    controller: Str,
    instance: String,
}

/// The longest start of `text` that has at most so many bytes.
fn prefix(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

fn shortened(text: String) -> String {
    const MORE: &str = " ...";
    if text.len() <= MAX_NOTE_BYTES {
        return text;
    }
    format!("{}{MORE}", prefix(&text, MAX_NOTE_BYTES - MORE.len()))
}

impl Reporter {
    pub fn new(profile: &Str, hostname: &str) -> Self {
        let instance = format!("{profile}-{hostname}");
        Self { controller: profile.clone(), instance: prefix(&instance, MAX_INSTANCE_BYTES).into() }
    }
}

impl Subject {
    fn of(pod: &Pod) -> Self {
        let resource_version = pod.pending.as_ref().map(|pending| pending.resource_version.clone());
        Self { key: pod.key.clone(), uid: pod.uid.clone(), resource_version }
    }

    fn reference(&self) -> Reference {
        Reference {
            api_version: "v1",
            kind: "Pod",
            namespace: self.key.namespace.clone(),
            name: self.key.name.clone(),
            uid: self.uid.clone(),
            resource_version: self.resource_version.clone(),
        }
    }
}

impl Event {
    /// A long message is cut here, before it takes up room in the backlog.
    pub fn new(pod: &Pod, profile: usize, note: Note, at: Timestamp) -> Self {
        let note = match note {
            Note::Failed(message) => Note::Failed(shortened(message)),
            Note::Overcommitted(message) => Note::Overcommitted(shortened(message)),
            Note::Scheduled(_)
            | Note::AwaitingDevices(_)
            | Note::Preempted { .. }
            | Note::Displaced { .. } => note,
            Note::Ungrouped(message) => Note::Ungrouped(shortened(message)),
        };
        Self { regarding: Subject::of(pod), profile, note, at }
    }

    fn name(&self) -> String {
        let pod = prefix(&self.regarding.key.name, MAX_NAME_PREFIX_BYTES).trim_end_matches(['-', '.']);
        format!("{pod}.{:x}", self.at.as_nanosecond())
    }

    /// Where the Event is created.
    pub fn collection_path(&self) -> String {
        paths::collection(API_VERSION, &self.regarding.key.namespace, "events")
    }

    /// Where the Event is patched.
    pub fn path(&self) -> String {
        format!("{}/{}", self.collection_path(), paths::escape(&self.name()))
    }

    pub fn body<'a>(&self, reporter: &'a Reporter, series: Option<Series>) -> impl Serialize + Sync + 'a {
        let (r#type, reason, action) = match &self.note {
            Note::Scheduled(_) => ("Normal", "Scheduled", "Binding"),
            Note::Failed(_) => ("Warning", "FailedScheduling", "Scheduling"),
            Note::AwaitingDevices(_) => ("Normal", "BindingConditionsPending", "Scheduling"),
            Note::Preempted { .. } | Note::Displaced { .. } => ("Normal", "Preempted", "Preempting"),
            Note::Overcommitted(_) => ("Warning", "NodeOvercommitted", "Binding"),
            Note::Ungrouped(_) => ("Warning", "PodGroupIgnored", "Scheduling"),
        };
        let note = match &self.note {
            Note::Scheduled(node) => format!("Successfully assigned {} to {node}", self.regarding.key),
            Note::AwaitingDevices(node) => {
                format!("waiting for binding conditions for device on node {node}")
            }
            Note::Preempted { by, node } => format!("Preempted by pod {} on node {node}", by.uid),
            Note::Displaced { by, node } => {
                format!("Preempted by pod {} on node {node} (in kube-scheduler memory).", by.uid)
            }
            Note::Failed(message) | Note::Overcommitted(message) | Note::Ungrouped(message) => {
                message.clone()
            }
        };
        let related = match &self.note {
            Note::Preempted { by, .. } | Note::Displaced { by, .. } => Some(Subject::of(by).reference()),
            _ => None,
        };
        Body {
            api_version: API_VERSION,
            kind: "Event",
            metadata: Metadata { name: self.name() },
            event_time: micro_time(self.at),
            reporting_controller: &reporter.controller,
            reporting_instance: &reporter.instance,
            r#type,
            reason,
            action,
            note,
            regarding: self.regarding.reference(),
            related,
            series: series.map(Series::body),
        }
    }
}

impl Series {
    pub fn body(self) -> serde_json::Value {
        serde_json::json!({"count": self.count, "lastObservedTime": micro_time(self.last_at)})
    }
}

/// The API's MicroTime, which needs exactly six decimals.
fn micro_time(at: Timestamp) -> String {
    format!("{at:.6}")
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Body<'a> {
    api_version: &'static str,
    kind: &'static str,
    metadata: Metadata,
    event_time: String,
    reporting_controller: &'a str,
    reporting_instance: &'a str,
    r#type: &'static str,
    reason: &'static str,
    action: &'static str,
    note: String,
    regarding: Reference,
    related: Option<Reference>,
    series: Option<serde_json::Value>,
}

#[derive(Serialize)]
struct Metadata {
    name: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    api_version: &'static str,
    kind: &'static str,
    namespace: Str,
    name: Str,
    uid: Str,
    resource_version: Option<Str>,
}
