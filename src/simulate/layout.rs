//! Where every pod is at one moment, for drawing a map of the cluster.

use std::collections::BTreeMap;

use super::cluster::has_failed;
use super::usage::pool_of;
use super::{Cluster, Share};
use crate::model::{Key, Str, ZONE_LABEL};
use crate::state::State;

/// The nodes of a cluster and the pods on each. Every list is in order of name.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub nodes: Vec<NodeLayout>,
    /// The pods that have no node.
    pub pending: Vec<Key>,
}

/// One node of a [`Layout`].
#[derive(Clone, Debug)]
pub struct NodeLayout {
    pub name: Str,
    pub zone: Option<Str>,
    pub pool: Option<Str>,
    pub is_down: bool,
    pub is_cordoned: bool,
    /// Each resource that it offers.
    pub resources: BTreeMap<Str, Share>,
    pub pods: Vec<Key>,
    /// The pods that have been told to stop, and still hold their room.
    pub terminating: Vec<Key>,
}

/// A cluster before and after something was done to it.
#[derive(Clone, Debug, Default)]
pub struct Comparison {
    /// `None` if nothing was done.
    pub before: Option<Layout>,
    pub after: Layout,
    /// What `after` shows, if that is not obvious.
    pub caption: Option<String>,
}

impl Comparison {
    pub fn between(before: Layout, after: Layout) -> Self {
        Self { before: Some(before), after, caption: None }
    }
}

impl Layout {
    pub fn of(state: &State) -> Self {
        let mut nodes = Vec::new();
        for (slot, node) in state.nodes.iter() {
            let mut resources = BTreeMap::new();
            for (name, allocatable) in node.allocatable.iter() {
                let requested = state.nodes.ledger().account(name).requested[slot];
                resources.insert(name.into(), Share { requested, allocatable });
            }
            let (mut pods, mut terminating) = (Vec::new(), Vec::new());
            for pod in state.nodes.residents(slot).iter().map(|resident| &resident.pod) {
                let list = if pod.is_terminating { &mut terminating } else { &mut pods };
                list.push(pod.key.clone());
            }
            pods.sort();
            terminating.sort();
            nodes.push(NodeLayout {
                name: node.name.clone(),
                zone: node.labels.get(ZONE_LABEL).cloned(),
                pool: pool_of(node),
                is_down: has_failed(node),
                is_cordoned: node.unschedulable,
                resources,
                pods,
                terminating,
            });
        }
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        let unplaced = state.pods().values().filter(|record| record.slot.is_none());
        let mut pending: Vec<_> = unplaced.map(|record| record.pod.key.clone()).collect();
        pending.sort();
        Self { nodes, pending }
    }
}

impl Cluster {
    pub(crate) fn layout(&self) -> Layout {
        // The books also know the Pending pods that the engine has not been given yet.
        let unplaced = self.books.pods.values().filter(|member| member.is_pending());
        let mut pending: Vec<_> = unplaced.map(|member| member.pod.key.clone()).collect();
        pending.sort();
        Layout { pending, ..Layout::of(self.engine.state()) }
    }
}
