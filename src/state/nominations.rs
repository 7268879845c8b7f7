//! Pending pods that hold room on a node. They never enter columns, trackers or scores.

use std::sync::Arc;

use super::collections::CowMap;
use crate::model::{Key, Pod, Str};

#[derive(Clone, Default)]
pub struct Nominations {
    node_of: CowMap<Key, Str>,
    by_node: CowMap<Str, Vec<Arc<Pod>>>,
}

impl Nominations {
    pub fn is_empty(&self) -> bool {
        self.node_of.is_empty()
    }

    pub fn node_of(&self, pod: &Key) -> Option<&Str> {
        self.node_of.get(pod)
    }

    pub fn on(&self, node: &str) -> &[Arc<Pod>] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Str, &Vec<Arc<Pod>>)> {
        self.by_node.iter()
    }

    /// Returns the node that the pod was nominated for before.
    pub fn set(&mut self, pod: &Arc<Pod>, node: Option<&Str>) -> Option<Str> {
        if node.is_none() && self.is_empty() {
            return None;
        }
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
}
