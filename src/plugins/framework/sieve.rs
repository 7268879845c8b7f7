//! Filtering every node at once.

use super::{Reason, Reasons};
use crate::plugins::Plugin;
use crate::state::{NodeSet, Slot, SlotSet};

/// The nodes that one plugin refused for one reason.
#[derive(Clone, Debug)]
pub struct Rejection {
    pub plugin: Plugin,
    pub reason: Reason,
    pub nodes: NodeSet,
}

/// The nodes that are still in the running, as one filter after another takes some away.
///
/// Most pods fit somewhere, and then nobody asks why the other nodes were refused. So an attempt sifts without
/// recording reasons, and sifts again to record them only if no node is left.
pub struct Sieve {
    pub alive: NodeSet,
    /// An error on one node fails the whole attempt.
    pub error: Option<String>,
    /// The plugin whose turn it is.
    plugin: Plugin,
    /// `None` unless reasons are recorded.
    rejections: Option<Vec<Rejection>>,
    is_unfinished: bool,
}

impl Sieve {
    /// A sieve that keeps no reasons.
    pub fn new(nodes: NodeSet) -> Self {
        Self { alive: nodes, error: None, plugin: Plugin::ALL[0], rejections: None, is_unfinished: false }
    }

    /// A sieve that keeps the reasons for each node that is refused.
    pub fn recording(nodes: NodeSet) -> Self {
        Self { rejections: Some(Vec::new()), ..Self::new(nodes) }
    }

    /// From now on, reasons are recorded as this plugin's.
    pub(crate) fn hand_to(&mut self, plugin: Plugin) {
        self.plugin = plugin;
    }

    /// Whether a filter used up its slice of work before it had judged every node.
    ///
    /// The nodes that it did not reach are rejected, so `alive` may lack the best node. The caller should
    /// serve other pods, then prepare this pod's filters afresh and sift again. Each round continues where
    /// the last one stopped.
    pub(crate) fn is_unfinished(&self) -> bool {
        self.is_unfinished
    }

    pub(in crate::plugins) fn mark_unfinished(&mut self) {
        self.is_unfinished = true;
    }

    pub(crate) fn is_recording(&self) -> bool {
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

    /// Removes these nodes.
    pub(crate) fn reject(&mut self, refused: &NodeSet, reason: Reason) {
        self.note(refused, reason);
        self.alive.subtract(refused);
    }

    /// As [`reject`](Self::reject), for a set in the form in which the state keeps it.
    pub(crate) fn reject_stored(&mut self, refused: &SlotSet, reason: Reason) {
        if self.is_recording() {
            self.note(&refused.to_set(), reason);
        }
        refused.remove_from(&mut self.alive);
    }

    /// Removes every node but these.
    pub fn keep(&mut self, allowed: &NodeSet, reason: Reason) {
        if self.is_recording() {
            self.note(&self.alive.minus(allowed), reason);
        }
        self.alive.intersect(allowed);
    }

    /// Rejects one node, if there is any reason to.
    pub(crate) fn reject_node(&mut self, slot: Slot, reasons: Reasons) {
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
    pub(crate) fn judge_each(&mut self, suspects: &NodeSet, judge: impl Fn(Slot) -> Reasons) {
        for slot in self.alive.and(suspects).iter() {
            self.reject_node(slot, judge(slot));
        }
    }
}
