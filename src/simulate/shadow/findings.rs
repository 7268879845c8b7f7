//! The disagreements that are kept for the report. All are counted, but a run of weeks can keep only some.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::{Replay, Shadow};
use crate::model::{Pod, Str, clipped};

/// Serious and minor findings of each topic have a shelf each, so that no flood of one sort pushes out another.
const SHELF_LENGTH: usize = 100;
const SHELF_BYTES: usize = 8 << 20;
const MAX_DETAIL_BYTES: usize = 2048;

/// What a disagreement is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Topic {
    /// A binding to a node that we refuse.
    Refused,
    /// A preemption that we would not have made.
    Eviction,
    /// A pod that we would have placed.
    Pending,
    /// A binding to a node that we allow, and would not have chosen.
    Lower,
}

/// One decision of the other scheduler's that we would have made otherwise. Its JSON form is a stable interface.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Disagreement {
    #[serde(rename = "kind")]
    pub topic: Topic,
    /// It stands in the way of a swap.
    #[serde(rename = "serious")]
    pub is_serious: bool,
    pub time: Option<jiff::Timestamp>,
    pub namespace: Str,
    /// The pod that was bound, left Pending, or made room for.
    pub name: Str,
    /// Its controller, as `Kind/name`.
    pub owner: Option<String>,
    pub scheduler: Str,
    /// The other scheduler's choice.
    pub node: Option<Str>,
    pub our_node: Option<Str>,
    /// The plugin that refuses the node, or that makes up most of the points.
    pub rule: Option<&'static str>,
    pub points: Option<i64>,
    pub victims: Vec<String>,
    pub our_victims: Vec<String>,
    /// What happened, as the rest of a sentence that starts with the pod's name.
    pub detail: String,
    #[serde(flatten)]
    pub replay: Option<Replay>,
    /// Replays it from the file that its snapshot was saved to, if any.
    pub command: Option<String>,
    #[serde(skip)]
    pub(super) uid: Str,
}

impl Disagreement {
    pub fn sentence(&self) -> String {
        format!("{}/{} {}", self.namespace, self.name, self.detail)
    }

    fn bytes(&self) -> usize {
        self.replay.as_ref().map_or(0, Replay::bytes)
    }

    fn has_same_cause(&self, other: &Self) -> bool {
        (self.rule, &self.namespace, &self.owner) == (other.rule, &other.namespace, &other.owner)
    }
}

pub(super) fn names(pods: &[Arc<Pod>]) -> Vec<String> {
    let mut names: Vec<_> = pods.iter().map(|pod| pod.key.to_string()).collect();
    names.sort();
    names
}

impl Shadow {
    /// A minor disagreement about the pod, with nothing said yet.
    pub(super) fn disagreement(&self, topic: Topic, pod: &Pod) -> Disagreement {
        Disagreement {
            topic,
            is_serious: false,
            time: self.options.wall_clock.map(|read| read()),
            namespace: pod.key.namespace.clone(),
            name: pod.key.name.clone(),
            owner: pod.controller.as_ref().map(|owner| format!("{}/{}", owner.kind, owner.name)),
            scheduler: pod.scheduler_name.clone(),
            node: None,
            our_node: None,
            rule: None,
            points: None,
            victims: Vec::new(),
            our_victims: Vec::new(),
            detail: String::new(),
            replay: None,
            command: None,
            uid: pod.uid.clone(),
        }
    }
}

#[derive(Default)]
pub(super) struct Findings {
    /// The key is whether they are minor, and their topic, which is the order of the report.
    shelves: BTreeMap<(bool, Topic), Vec<Disagreement>>,
    /// How many there have been, kept or not.
    pub total: u64,
    pub news: Vec<String>,
}

fn is_filled(shelf: &[Disagreement], length: usize, bytes: usize) -> bool {
    shelf.len() >= length || shelf.iter().map(Disagreement::bytes).sum::<usize>() >= bytes
}

impl Findings {
    pub fn all(&self) -> impl Iterator<Item = &Disagreement> {
        self.shelves.values().flatten()
    }

    /// Whether the finding would be kept, and so is worth a replay.
    pub fn wants(&self, finding: &Disagreement) -> bool {
        let Some(shelf) = self.shelves.get(&(!finding.is_serious, finding.topic)) else { return true };
        let is_full = is_filled(shelf, SHELF_LENGTH, SHELF_BYTES);
        if finding.topic == Topic::Lower {
            return !is_full || shelf.last().is_some_and(|least| least.points < finding.points);
        }
        // The second half of a shelf is for new causes, so that one large workload cannot hide the others.
        !is_filled(shelf, SHELF_LENGTH / 2, SHELF_BYTES / 2)
            || (!is_full && !shelf.iter().any(|kept| kept.has_same_cause(finding)))
    }

    pub fn add(&mut self, finding: Disagreement) {
        self.total += 1;
        self.shelve(finding);
    }

    fn shelve(&mut self, mut finding: Disagreement) {
        if !self.wants(&finding) {
            return;
        }
        finding.detail = clipped(finding.detail, MAX_DETAIL_BYTES);
        if finding.is_serious {
            self.news.push(finding.sentence());
        }
        let shelf = self.shelves.entry((!finding.is_serious, finding.topic)).or_default();
        // Only lower bindings are wanted on a full shelf, where the widest gaps stay.
        while is_filled(shelf, SHELF_LENGTH, SHELF_BYTES) {
            shelf.pop();
        }
        shelf.insert(shelf.partition_point(|kept| kept.points >= finding.points), finding);
    }

    /// Makes the finding about a Pending pod a minor one.
    pub fn note_placed_later(&mut self, pod: &Pod, node: &Str) {
        let Some(shelf) = self.shelves.get_mut(&(false, Topic::Pending)) else { return };
        let Some(position) = shelf.iter().position(|kept| kept.uid == pod.uid) else { return };
        let finding = shelf.remove(position);
        let detail =
            format!("was left Pending for a while, and then went to {node}, where it had fitted all along");
        self.shelve(Disagreement { is_serious: false, node: Some(node.clone()), detail, ..finding });
    }
}
