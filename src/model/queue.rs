//! Volcano's Queue, and what a pod says that only queues read.

use serde::Deserialize;
use serde_json::Value;

use super::nulls::NullAsEmpty;
use super::{Envelope, Interned, Meta, QuantityMap, Str, clipped, internable};

/// The queue that stands for the whole cluster. It exists even if nobody creates it, and so does the next.
pub const ROOT_QUEUE: &str = "root";
pub const DEFAULT_QUEUE: &str = "default";
/// The value of the PriorityClass `system-cluster-critical`. No user's class can be as high.
const SYSTEM_CRITICAL: i32 = 2_000_000_000;
const MAX_PROBLEM_BYTES: usize = 512;

/// A Queue object: one team's share of the cluster. It has nothing to do with the scheduling queue.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Envelope<Value, Value>")]
pub struct TeamQueue {
    pub name: Str,
    pub uid: Str,
    pub resource_version: Str,
    pub spec: QueueSpec,
    pub status: QueueStatus,
}

/// What a queue is entitled to.
#[derive(Clone, Debug, PartialEq)]
pub struct QueueSpec {
    pub parent: Str,
    /// Its part of what is left once every sibling has what it deserves. It is at least 1.
    pub weight: i64,
    /// Kept for it even while it is idle.
    pub guarantee: QuantityMap,
    /// Owed to it whenever it asks, and lent to others otherwise.
    pub deserved: QuantityMap,
    /// The most that it may use of each resource that is listed.
    pub capability: QuantityMap,
    /// What it uses beyond its share may be taken back.
    pub is_reclaimable: bool,
    pub priority: i32,
    /// Why the spec cannot be read. The queue's pods then wait, and say so.
    pub problem: Option<String>,
}

impl Default for QueueSpec {
    fn default() -> Self {
        Self {
            parent: Str::new_static(ROOT_QUEUE),
            weight: 1,
            guarantee: QuantityMap::new(),
            deserved: QuantityMap::new(),
            capability: QuantityMap::new(),
            is_reclaimable: true,
            priority: 0,
            problem: None,
        }
    }
}

/// What a queue's status says, or should say.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct QueueStatus {
    /// `Open`, `Closing`, `Closed` or `Unknown`. It is empty until somebody writes it.
    pub state: Str,
    pub allocated: QuantityMap,
}

impl QueueStatus {
    /// Whether the queue starts no more pods.
    pub(crate) fn is_closed(&self) -> bool {
        matches!(self.state.as_str(), "Closing" | "Closed")
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SpecWire {
    parent: Str,
    weight: Option<u32>,
    guarantee: GuaranteeWire,
    deserved: QuantityMap,
    capability: QuantityMap,
    reclaimable: Option<bool>,
    priority: i32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GuaranteeWire {
    resource: QuantityMap,
}

/// A CRD may have been installed with any schema, or none. So a spec that cannot be read does not fail the object.
fn read_spec(spec: &Value) -> QueueSpec {
    let defaults = QueueSpec::default();
    if spec.is_null() {
        return defaults;
    }
    match serde_path_to_error::deserialize::<_, SpecWire>(NullAsEmpty(spec)) {
        Ok(wire) => QueueSpec {
            parent: if wire.parent.is_empty() { defaults.parent } else { wire.parent },
            weight: wire.weight.unwrap_or(1).max(1).into(),
            guarantee: wire.guarantee.resource,
            deserved: wire.deserved,
            capability: wire.capability,
            is_reclaimable: wire.reclaimable.unwrap_or(true),
            priority: wire.priority,
            problem: None,
        },
        Err(error) => {
            QueueSpec { problem: Some(clipped(format!("spec.{error}"), MAX_PROBLEM_BYTES)), ..defaults }
        }
    }
}

impl From<Envelope<Value, Value>> for TeamQueue {
    fn from(Envelope { metadata, spec, status }: Envelope<Value, Value>) -> Self {
        let status = QueueStatus {
            state: status["state"].as_str().unwrap_or_default().into(),
            allocated: QuantityMap::deserialize(&status["allocated"]).unwrap_or_default(),
        };
        let Meta { name, uid, resource_version, .. } = metadata;
        Self { name, uid, resource_version, spec: read_spec(&spec), status }
    }
}

/// The parts of a pod that only queues read. Most pods have none of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct BatchTerms {
    /// The queue that its annotation names.
    pub queue: Option<Str>,
    /// Its `activeDeadlineSeconds`. For a hold's stand-in, the longest deadline that cannot delay the held job.
    pub deadline_seconds: Option<u32>,
    /// It is no real pod, but stands for a starving job on a node that is held for that job.
    pub is_hold: bool,
}
internable!(BatchTerms, Str);

impl BatchTerms {
    pub(super) fn read(metadata: &Meta, deadline_seconds: Option<i64>) -> Option<Interned<Self>> {
        let queue = metadata.annotations.queue();
        let deadline_seconds = deadline_seconds.and_then(|seconds| seconds.try_into().ok());
        (queue.is_some() || deadline_seconds.is_some())
            .then(|| Interned::new(Self { queue, deadline_seconds, is_hold: false }))
    }
}

impl super::Pod {
    pub(crate) fn deadline_seconds(&self) -> Option<u32> {
        self.batch.as_ref()?.deadline_seconds
    }

    pub(crate) fn is_hold(&self) -> bool {
        self.batch.as_ref().is_some_and(|terms| terms.is_hold)
    }

    /// Whether nodes or the cluster depend on it, so that no queue's affairs may keep it waiting.
    pub(crate) fn is_infrastructure(&self) -> bool {
        self.priority >= SYSTEM_CRITICAL || self.owner_kind() == "DaemonSet"
    }

    /// Whether its controller keeps it running for good, as a Deployment does.
    pub(crate) fn is_service(&self) -> bool {
        matches!(
            self.owner_kind(),
            "ReplicaSet" | "ReplicationController" | "StatefulSet" | "DaemonSet" | "Node"
        )
    }
}
