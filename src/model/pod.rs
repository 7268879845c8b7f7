//! A pod, as far as scheduling reads it.

use std::cmp::Reverse;

use serde::Deserialize;

use super::pod_wire::PodWire;
use super::{
    Demand, Disk, Interned, Key, Labels, NodeAffinity, Owner, PodAffinity, PodVolume, Resources,
    SpreadConstraint, Str, Toleration, internable,
};

pub const DEFAULT_SCHEDULER: &str = "default-scheduler";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "PodWire")]
pub struct Pod {
    pub key: Key,
    pub uid: Str,
    pub labels: Interned<Labels>,
    pub controller: Option<Interned<Owner>>,
    pub scheduler_name: Str,
    pub node_name: Option<Str>,
    pub priority: i32,
    /// Unix seconds. A pod that has not started counts as the newest.
    pub start_time: i64,
    pub never_preempts: bool,
    pub is_terminating: bool,
    pub is_finished: bool,
    pub is_ready: bool,
    /// A scheduler has marked it as the victim of a preemption.
    pub is_preempted: bool,
    pub demand: Interned<Demand>,
    pub limits: Interned<Resources>,
    pub tolerations: Interned<Vec<Toleration>>,
    pub node_affinity: Interned<NodeAffinity>,
    pub pod_affinity: Interned<PodAffinity>,
    pub spread: Interned<Vec<SpreadConstraint>>,
    pub ports: Interned<Vec<HostPort>>,
    /// One for each container, with its tag.
    pub images: Interned<Vec<Str>>,
    pub volumes: Box<[PodVolume]>,
    pub device_claims: Box<[PodDeviceClaim]>,
    /// Absent once the pod has a node, so that most status updates compare equal.
    pub pending: Option<Box<PendingStatus>>,
}
internable!(Owner, Vec<HostPort>, Vec<Str>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PendingStatus {
    pub resource_version: Str,
    pub generation: i64,
    pub gates: Vec<Str>,
    pub nominated_node: Option<Str>,
    pub condition: Option<Condition>,
    /// The resources that a container names with an amount of zero. They still call in the extenders that manage them.
    pub zero_resources: Vec<Str>,
    /// Why this scheduler cannot judge the pod at all.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: Str,
    pub status: Str,
    pub reason: Str,
    pub message: String,
    pub observed_generation: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    pub protocol: Str,
    pub port: i32,
    /// `None` stands for every address.
    pub ip: Option<Str>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodDeviceClaim {
    Named(Str),
    /// Made from a template, so the pod must own it.
    Generated(Str),
    /// The controller has yet to make the claim for this entry of `resourceClaims`.
    NotCreated(Str),
}

impl Pod {
    pub fn nominated_node(&self) -> Option<&Str> {
        self.pending.as_ref()?.nominated_node.as_ref()
    }

    /// Empty if it has no controller.
    pub fn owner_kind(&self) -> &str {
        self.controller.as_ref().map_or("", |owner| &owner.kind)
    }

    pub fn gates(&self) -> &[Str] {
        self.pending.as_ref().map_or(&[], |pending| &pending.gates)
    }

    pub fn problem(&self) -> Option<&str> {
        self.pending.as_ref()?.problem.as_deref()
    }

    /// Sorts the pods that preemption most wants to keep first.
    pub fn importance(&self) -> (Reverse<i32>, i64) {
        (Reverse(self.priority), self.start_time)
    }

    /// Each volume claim, and whether it is ephemeral.
    pub fn volume_claims(&self) -> impl Iterator<Item = (Key, bool)> {
        self.volumes.iter().filter_map(|volume| match volume {
            PodVolume::Claim { name, is_ephemeral } => Some((self.key.sibling(name), *is_ephemeral)),
            PodVolume::Disk(_) => None,
        })
    }

    pub fn disks(&self) -> impl Iterator<Item = &Disk> {
        self.volumes.iter().filter_map(|volume| match volume {
            PodVolume::Disk(disk) => Some(disk),
            PodVolume::Claim { .. } => None,
        })
    }

    /// Whether every rule treats the two alike.
    pub fn schedules_like(&self, other: &Self) -> bool {
        self.labels == other.labels
            && self.demand == other.demand
            && self.tolerations == other.tolerations
            && self.node_affinity == other.node_affinity
            && self.pod_affinity == other.pod_affinity
            && self.spread == other.spread
            && self.ports == other.ports
            && self.volumes == other.volumes
            && self.device_claims == other.device_claims
            && self.controller == other.controller
            && (self.priority, self.is_terminating) == (other.priority, other.is_terminating)
    }

    /// The pod as the API server will show it once bound.
    pub fn placed_on(&self, node: &Str) -> Self {
        Self { node_name: Some(node.clone()), pending: None, ..self.clone() }
    }
}
