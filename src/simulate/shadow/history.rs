//! What has lately happened in the cluster, kept for as long as it could explain a disagreement.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::{LAG, LONGEST_BINDING};
use crate::model::{Key, Map, Pod, Str};

/// Each keeps a pod in memory. A window that reaches further back than these is taken to have had a race.
const MAX_MOVES: usize = 20_000;
const PRUNING_INTERVAL: Duration = Duration::from_secs(60);

/// A point in the stream of changes. Many changes can arrive at one time, so `step` gives their order.
#[derive(Clone, Copy, Default)]
pub(super) struct Moment {
    pub step: u64,
    pub at: Duration,
}

/// The span within which the other scheduler made a decision.
#[derive(Clone, Copy)]
pub(super) struct Window {
    since: Moment,
    /// When we heard of the decision.
    pub until: Moment,
}

impl Window {
    /// From the pod's arrival, or from `longest` before the end if that is later.
    pub fn new(arrival: Moment, until: Moment, longest: Duration) -> Self {
        Self { since: Moment { at: arrival.at.max(until.at.saturating_sub(longest)), ..arrival }, until }
    }

    fn starts_before(&self, moment: Moment) -> bool {
        self.since.step < moment.step && self.since.at <= moment.at
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Motion {
    /// Its scheduler bound or nominated it, at some time after its arrival at this step.
    Scheduled { arrival: u64 },
    /// It was created on its node, or was resized or relabelled there. No scheduler had a say.
    Changed,
    /// It has gone, or has been told to.
    Left,
}

/// Something that happened to a pod, and that changes what other pods may do.
pub(super) struct Move {
    moment: Moment,
    pub pod: Arc<Pod>,
    /// `None` for a pod that was deleted while pending. Its scheduler may have been counting it on any node.
    pub node: Option<Str>,
    pub motion: Motion,
}

impl Move {
    pub fn may_be_on(&self, node: &Str) -> bool {
        self.node.as_ref().is_none_or(|name| name == node)
    }
}

/// Something other than a pod that can change under a decision. A name is that of a node unless stated.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    /// Its arrival, its departure, or any change to it.
    Node(Str),
    Taints(Str),
    Labels(Str),
    Cordon(Str),
    /// Its resources and its declared features.
    Offer(Str),
    /// The volumes that are attached to it, or its limits on them.
    Attachments(Str),
    /// Which nodes there are, or the labels or taints of any.
    Domains,
    /// The labels of any namespace.
    Namespaces,
    /// The Services and controllers of this namespace.
    Groupings(Str),
    /// The disruption budgets of this namespace.
    Budgets(Str),
    /// A PersistentVolumeClaim, or the volume that names it.
    Claim(Key),
    /// The deletion of a claim of either sort.
    ClaimGone(Key),
    DeviceClaims,
    /// Any ResourceSlice, DeviceClass or DeviceTaintRule.
    Devices,
}

#[derive(Default)]
pub(super) struct History {
    steps: u64,
    /// Oldest first.
    moves: VecDeque<Move>,
    /// The newest of the moves that were dropped for want of room.
    overflow: Option<Moment>,
    /// When each last changed.
    changes: Map<Subject, Moment>,
    next_pruning: Duration,
}

impl History {
    pub fn len(&self) -> usize {
        self.moves.len() + self.changes.len()
    }

    /// A moment that is later than all before it.
    pub fn moment(&mut self, now: Duration) -> Moment {
        self.steps += 1;
        Moment { step: self.steps, at: now }
    }

    pub fn note_move(&mut self, pod: &Arc<Pod>, node: Option<&Str>, motion: Motion, now: Duration) {
        if self.moves.len() >= MAX_MOVES {
            self.overflow = self.moves.pop_front().map(|dropped| dropped.moment);
        }
        let moment = self.moment(now);
        self.moves.push_back(Move { moment, pod: Arc::clone(pod), node: node.cloned(), motion });
    }

    pub fn note_change(&mut self, subject: Subject, now: Duration) {
        let moment = self.moment(now);
        self.changes.insert(subject, moment);
    }

    pub fn forget_old(&mut self, now: Duration) {
        if now >= self.next_pruning {
            self.next_pruning = now + PRUNING_INTERVAL;
            let horizon = now.saturating_sub(LONGEST_BINDING + PRUNING_INTERVAL);
            self.moves.drain(..self.moves.partition_point(|old| old.moment.at < horizon));
            self.changes.retain(|_, moment| moment.at >= horizon);
        }
    }

    /// Whether some move that passes the test may have come on either side of the decision.
    ///
    /// Pods come in one ordered watch, so the other scheduler knew all that happened before the pod arrived. A
    /// binding that lands after the window counts too if its pod was waiting then, as it may have been decided first.
    pub fn has_racer(&self, window: Window, test: impl Fn(&Move) -> bool) -> bool {
        let could_be_earlier = |other: &&Move| match other.motion {
            Motion::Scheduled { arrival } => arrival < window.until.step,
            Motion::Changed | Motion::Left => other.moment.step < window.until.step,
        };
        let recent = self.moves.iter().rev().take_while(|other| window.starts_before(other.moment));
        self.overflow.is_some_and(|dropped| window.starts_before(dropped))
            || recent.filter(could_be_earlier).any(test)
    }

    /// Whether the other scheduler may have seen the subject otherwise than we did. Either watch may have lagged.
    pub fn changed_around(&self, window: Window, subject: Subject) -> bool {
        self.changes.get(&subject).is_some_and(|moment| moment.at + LAG >= window.since.at)
    }

    /// Whether our own watch brought news of the subject only after the decision. This is the test for claims,
    /// which the scheduler itself writes just before it binds.
    pub fn changed_after(&self, window: Window, subject: Subject) -> bool {
        self.changes.get(&subject).is_some_and(|moment| moment.step > window.until.step)
    }
}
