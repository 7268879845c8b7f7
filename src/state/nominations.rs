//! Pending pods that hold room on a node, usually while their victims terminate.

use std::sync::Arc;

use super::State;
use super::collections::{CowMap, NodeSet, Slot};
use crate::model::{Key, Pod, Str};

/// Which pod is nominated for which node. A nominee is not a resident: it never enters the ledger, a tracker or
/// a score, and filters see it only as a pod imagined onto its node.
#[derive(Clone, Default)]
pub struct Nominations {
    node_of: CowMap<Key, Str>,
    by_node: CowMap<Str, Vec<Arc<Pod>>>,
    /// The nodes of `by_node` that exist.
    nodes: Arc<NodeSet>,
}

impl Nominations {
    pub fn is_empty(&self) -> bool {
        self.node_of.is_empty()
    }

    pub fn node_of(&self, pod: &Key) -> Option<&Str> {
        self.node_of.get(pod)
    }

    /// The pods nominated for the node.
    pub fn on(&self, node: &str) -> &[Arc<Pod>] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    /// The nodes for which some pod is nominated.
    pub fn nodes(&self) -> &NodeSet {
        &self.nodes
    }

    fn set(&mut self, pod: &Arc<Pod>, node: Option<&Str>) -> Option<Str> {
        let old = self.node_of.set(pod.key.clone(), node.cloned());
        if let Some(old) = &old
            && let Some(pods) = self.by_node.get_mut(old)
        {
            pods.retain(|other| other.key != pod.key);
            if pods.is_empty() {
                self.by_node.remove(old);
            }
        }
        if let Some(node) = node {
            self.by_node.get_or_insert_with(node.clone(), Vec::new).push(Arc::clone(pod));
        }
        old
    }

    /// Keeps `nodes` true for the slot of a node that has come or gone, or has gained or lost a nominee.
    pub(super) fn reindex(&mut self, slot: Slot, name: &str, node_exists: bool) {
        let is_member = node_exists && !self.on(name).is_empty();
        if self.nodes.contains(slot) != is_member {
            Arc::make_mut(&mut self.nodes).set(slot, is_member);
        }
    }
}

impl State {
    /// Nominates the pod for a node, or for none. Returns the node that it was nominated for before.
    pub(crate) fn nominate(&mut self, pod: &Arc<Pod>, node: Option<&Str>) -> Option<Str> {
        if node.is_none() && self.nominations.is_empty() {
            return None;
        }
        let old = self.nominations.set(pod, node);
        for name in old.iter().chain(node) {
            if let Some(slot) = self.nodes.slot(name) {
                self.nominations.reindex(slot, name, true);
                self.nodes.touch(slot);
            }
        }
        old
    }
}
