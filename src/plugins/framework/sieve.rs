//! Filtering every node at once.

use super::{Reason, Reasons};
use crate::config::Plugin;
use crate::state::{NodeSet, Slot, SlotSet};

#[derive(Clone, Debug)]
pub struct Rejection {
    /// `None` for an extender.
    pub plugin: Option<Plugin>,
    pub reason: Reason,
    pub nodes: NodeSet,
}

/// The nodes still in the running. Most pods fit somewhere, so reasons are recorded only on request.
pub struct Sieve {
    pub alive: NodeSet,
    pub plugin: Option<Plugin>,
    /// A failure on one node fails the whole attempt.
    pub error: Option<String>,
    rejections: Option<Vec<Rejection>>,
    is_unfinished: bool,
}

impl Sieve {
    pub fn new(nodes: NodeSet, is_recording: bool) -> Self {
        let rejections = is_recording.then(Vec::new);
        Self { alive: nodes, plugin: None, error: None, rejections, is_unfinished: false }
    }

    /// Whether a filter used up its slice of work before it had judged every node.
    ///
    /// The nodes that it did not reach are rejected, so `alive` may lack the best node. The caller should
    /// serve other pods, then prepare this pod's filters afresh and sift again. Each round continues where
    /// the last one stopped.
    pub fn is_unfinished(&self) -> bool {
        self.is_unfinished
    }

    pub(in crate::plugins) fn mark_unfinished(&mut self) {
        self.is_unfinished = true;
    }

    pub fn is_recording(&self) -> bool {
        self.rejections.is_some()
    }

    pub fn into_rejections(self) -> Vec<Rejection> {
        self.rejections.unwrap_or_default()
    }

    /// Gives a reason for nodes without removing them, for filters that can give several.
    pub fn note(&mut self, refused: &NodeSet, reason: Reason) {
        let Some(rejections) = &mut self.rejections else { return };
        let nodes = self.alive.and(refused);
        if !nodes.is_empty() {
            rejections.push(Rejection { plugin: self.plugin, reason, nodes });
        }
    }

    pub fn reject(&mut self, refused: &NodeSet, reason: Reason) {
        self.note(refused, reason);
        self.alive.subtract(refused);
    }

    pub fn reject_stored(&mut self, refused: &SlotSet, reason: Reason) {
        if self.is_recording() {
            self.note(&refused.to_set(), reason);
        }
        refused.remove_from(&mut self.alive);
    }

    pub fn keep(&mut self, allowed: &NodeSet, reason: Reason) {
        if self.is_recording() {
            self.note(&self.alive.minus(allowed), reason);
        }
        self.alive.intersect(allowed);
    }

    /// Rejects one node, if there is any reason to.
    pub fn reject_node(&mut self, slot: Slot, reasons: Reasons) {
        if !reasons.is_empty() {
            self.alive.remove(slot);
        }
        let Some(rejections) = &mut self.rejections else { return };
        for reason in reasons {
            match rejections.iter_mut().find(|known| known.plugin == self.plugin && known.reason == reason) {
                Some(known) => known.nodes.insert(slot),
                None => rejections.push(Rejection {
                    plugin: self.plugin,
                    reason,
                    nodes: [slot].into_iter().collect(),
                }),
            }
        }
    }

    /// Judges each of the suspects that is still alive.
    pub fn judge_each(&mut self, suspects: &NodeSet, judge: impl Fn(Slot) -> Reasons) {
        for slot in self.alive.and(suspects).iter() {
            self.reject_node(slot, judge(slot));
        }
    }
}
