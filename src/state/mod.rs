//! Everything that the scheduler knows about the cluster. A clone is a snapshot: it shares all
//! that neither side has changed since.

mod collections;
mod devices;
mod evictions;
mod free_volumes;
mod gangs;
mod groupings;
mod ledger;
mod matches;
mod nodes;
mod nominations;
mod objects;
mod pod_index;
mod pods;
mod ports;
mod queues;
mod set_sum;
mod storage;
mod taints;
mod topology;
mod undo;

use std::sync::Arc;

pub use collections::*;
pub use devices::Devices;
pub(crate) use devices::{DeviceUse, VisiblePool, WideChange};
pub(crate) use evictions::EvictionUndo;
pub use evictions::Evictions;
pub use free_volumes::{FreeVolumes, VolumeAffinity, VolumeSearch};
pub(crate) use gangs::Units;
pub use gangs::{Gang, Gangs, Headcount, Quorum};
pub use groupings::Groupings;
pub use ledger::{Account, Ledger};
pub use matches::Matches;
pub use nodes::{Nodes, Resident};
pub use nominations::Nominations;
pub(crate) use pod_index::{GroupSet, PodIndex};
pub use pods::{PodRecord, Pods};
pub use ports::Ports;
pub use queues::Queues;
pub(crate) use set_sum::SetSum;
pub use storage::Storage;
pub use taints::TaintIndex;
pub use topology::{DomainCounts, Topology, layers};
pub(crate) use undo::{Lifted, LogCheckpoints};

use crate::model::{Features, Key, Node, Pod, Str};

/// The cluster as the scheduler believes it to be: what the watches have shown, plus the pods that it has assumed
/// onto nodes and the volumes and devices that it has reserved.
///
/// A pod enters or leaves a node only through [`set_pod`](Self::set_pod) and [`remove_pod`](Self::remove_pod), which
/// keep every index in step. Plugins only read it.
#[derive(Clone, Default)]
pub struct State {
    pub features: Features,
    pub nodes: Nodes,
    pub matches: Matches,
    pub ports: Ports,
    pub groupings: Groupings,
    pub nominations: Nominations,
    pub evictions: Evictions,
    pub storage: Storage,
    pub devices: Devices,
    pub gangs: Gangs,
    pub queues: Queues,
    pods: Pods,
    placed: usize,
    /// How many placed pods have each priority.
    priorities: std::collections::BTreeMap<i32, i32>,
    supply_log: ChangeLog,
}

impl State {
    /// Leaves `gap` slots empty after each node, so that a small test cluster spans many chunks.
    pub(crate) fn with_gap(gap: usize) -> Self {
        Self { nodes: Nodes::with_gap(gap), ..Self::default() }
    }

    pub fn pods(&self) -> &Pods {
        &self.pods
    }

    /// The number of pods on nodes, assumed ones included.
    pub fn placed(&self) -> usize {
        self.placed
    }

    pub(crate) fn lowest_priority(&self) -> Option<i32> {
        self.priorities.keys().next().copied()
    }

    /// Nodes whose free volumes or devices may have changed.
    pub(crate) fn supply_log(&self) -> &ChangeLog {
        &self.supply_log
    }

    pub(crate) fn set_node(&mut self, name: &Str, node: Option<Arc<Node>>) -> Slot {
        let exists = node.is_some();
        let slot = self.nodes.set(name, node);
        self.nominations.reindex(slot, name, exists);
        self.supply_log.touch(slot, self.nodes.len());
        slot
    }

    /// Records a pod as pending, or as occupying `node`. Returns its previous record.
    pub(crate) fn set_pod(&mut self, pod: &Arc<Pod>, node: Option<&Str>) -> Option<PodRecord> {
        let slot = node.map(|name| self.nodes.claim_slot(name));
        let old = self.pods.insert(PodRecord { pod: Arc::clone(pod), slot });
        if pod.gang.is_some() || old.as_ref().is_some_and(|old| old.pod.gang.is_some()) {
            self.gangs.follow(old.as_ref(), Some(&PodRecord { pod: Arc::clone(pod), slot }));
        }
        match (slot, &old) {
            (Some(slot), Some(old)) if old.slot == Some(slot) && old.pod.schedules_like(pod) => {
                self.nodes.refresh_resident(slot, &old.pod, pod);
            }
            _ => {
                // Adding first keeps the slot of a node that only this pod names.
                if let Some(slot) = slot {
                    self.shift(slot, pod, 1);
                }
                if let Some(old) = &old {
                    self.vacate(old);
                }
            }
        }
        old
    }

    pub(crate) fn remove_pod(&mut self, key: &Key) -> Option<PodRecord> {
        let old = self.pods.remove(key)?;
        self.gangs.follow(Some(&old), None);
        self.vacate(&old);
        Some(old)
    }

    fn vacate(&mut self, record: &PodRecord) {
        if let Some(slot) = record.slot {
            self.shift(slot, &record.pod, -1);
        }
    }

    /// Counts the pod on the node in every index if `by` is 1, and stops counting it if `by` is -1.
    fn shift(&mut self, slot: Slot, pod: &Arc<Pod>, by: i32) {
        if by > 0 {
            self.nodes.add_resident(slot, pod)
        } else {
            self.nodes.remove_resident(slot, pod)
        }
        self.placed = self.placed.saturating_add_signed(by as isize);
        let peers = self.priorities.entry(pod.priority).or_default();
        *peers += by;
        if *peers == 0 {
            self.priorities.remove(&pod.priority);
        }
        self.matches.shift(slot, pod, by);
        self.ports.shift(slot, &pod.ports, by);
        self.storage.shift(slot, pod, by);
    }
}
