//! The words that every answer shares: which workload, what is wrong with it, and what the answer cannot vouch for.

use std::fmt;

use serde::Serialize;

use crate::model::{Key, Str};

/// A workload as its owner knows it: the Deployment, and not its ReplicaSet. A pod with no controller is its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct WorkloadName {
    pub namespace: Str,
    pub name: Str,
    pub kind: Str,
    /// Which of the object's pod templates is meant, if it has several, as `worker` is of a PyTorchJob.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Str>,
}

impl WorkloadName {
    pub(super) fn new(kind: &str, key: &Key) -> Self {
        Self { namespace: key.namespace.clone(), name: key.name.clone(), kind: kind.into(), role: None }
    }

    pub(super) fn key(&self) -> Key {
        Key::new(self.namespace.clone(), self.name.clone())
    }
}

impl fmt::Display for WorkloadName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key())?;
        match &self.role {
            Some(role) => write!(f, " ({role})"),
            None => Ok(()),
        }
    }
}

macro_rules! codes {
    ($($code:ident $name:literal $heading:literal,)+) => {
        /// Why a workload lacks pods, or a drain does not end. Scripts depend on these names, so they never change.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        pub enum Code { $(#[serde(rename = $name)] $code),+ }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$code),+];

            pub fn name(self) -> &'static str {
                match self { $(Self::$code => $name),+ }
            }

            /// A few words to put above all the workloads that have this trouble.
            pub fn heading(self) -> &'static str {
                match self { $(Self::$code => $heading),+ }
            }
        }
    };
}

codes! {
    Lost "lost" "Nothing replaces the pods",
    NodeFailed "node-failed" "Held on a node that has failed",
    NodeMissing "node-missing" "The node does not exist",
    NodeRefuses "node-refuses" "Refused by the node that the pod names",
    JobFailed "job-failed" "The Job fails",
    RolloutStalled "rollout-stalled" "The rollout stalls",
    Quota "quota" "Refused by a quota",
    Queue "queue" "Held back by a queue",
    CannotCreate "cannot-create" "The pods cannot be created",
    NotReady "not-ready" "Waiting for another pod",
    NoNodes "no-nodes" "There are no nodes",
    Cordoned "cordoned" "The nodes are cordoned",
    Taint "taint" "A taint is not tolerated",
    NodeAffinity "node-affinity" "No usable node has the labels",
    Resources "resources" "Not enough room",
    Ports "ports" "A host port is taken",
    Spread "spread" "Held back by topology spread",
    PodAffinity "pod-affinity" "Held back by pod affinity or anti-affinity",
    Storage "storage" "A claim has no usable volume",
    VolumeInUse "volume-in-use" "A volume is attached to another node",
    Devices "devices" "No devices can be allocated",
    Gated "gated" "Held by a gate",
    UnknownScheduler "unknown-scheduler" "No scheduler has that name",
    NotScheduled "not-scheduled" "There is room, but no scheduler has used it",
    Unschedulable "unschedulable" "No node can take the pods",
    Budget "budget" "A disruption budget holds the drain",
    SeveralBudgets "several-budgets" "Several disruption budgets cover one pod",
    ComesBack "comes-back" "The pod comes back to the drained node",
}

/// What is wrong, and what to do about it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trouble {
    pub reason: Code,
    /// For a rollout that stalls, what stops its new pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub underlying_reason: Option<Code>,
    pub cause: String,
    pub fix: Option<String>,
}

impl Trouble {
    pub(super) fn new(reason: Code, cause: impl Into<String>) -> Self {
        Self { reason, underlying_reason: None, cause: cause.into(), fix: None }
    }

    pub(super) fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }
}

/// The kinds of [`Warning`]. Like [`Code`], they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Doubt {
    /// The input lacks objects that could change the answer.
    Incomplete,
    /// An object from a cluster could not be read, wholly or in part.
    Unreadable,
    /// The real cluster does something here that the simulation does not.
    NotSimulated,
    UnknownScheduler,
    /// A quota has no room for the next pod, although none is lacking yet.
    OverQuota,
    /// Every replica of a workload would go in the same moment.
    AllAtOnce,
    DataLoss,
}

/// Something that the reader should know before trusting an answer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Warning {
    pub reason: Doubt,
    pub text: String,
}

impl Doubt {
    pub(super) fn about(self, text: impl Into<String>) -> Warning {
        Warning { reason: self, text: text.into() }
    }
}
