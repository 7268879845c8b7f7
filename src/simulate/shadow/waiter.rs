//! What is known of each pod that has no node.

use std::sync::Arc;
use std::time::Duration;

use super::appraisal::Intent;
use super::history::Moment;
use super::{LAG, LONGEST_BINDING};
use crate::model::Pod;
use crate::state::NodeSet;

/// How long a pod that has had no answer at all must have had room. It may only be at the end of a queue.
const PATIENCE_WITH_QUEUES: Duration = Duration::from_secs(60);
/// By then the scheduler has tried the pod again, since kube-scheduler does so after five minutes at the latest.
const LONGEST_RETRY: Duration = Duration::from_secs(360);
/// A look this soon after a pod's arrival sees about what its scheduler saw.
const PROMPT_LOOK: Duration = Duration::from_secs(5);

/// A pod that has no node.
pub(super) struct Waiter {
    pub pod: Arc<Pod>,
    /// When we first saw it, or last regained sight of the cluster.
    pub arrival: Moment,
    pub nominated_at: Option<Duration>,
    origin: Origin,
    pub room: Room,
    pub reported: Reported,
}

/// How we came to know of a pod.
#[derive(PartialEq)]
enum Origin {
    /// We saw it arrive, so no scheduler can have decided about it any earlier.
    Watch,
    /// It was there when we began to watch, and had been turned away.
    TurnedAway,
    /// It was there when we began to watch, and may have been in its scheduler's hands.
    InHand,
}

/// What the sweeps have found for a pod.
pub(super) enum Room {
    NotLookedFor,
    Lacking,
    /// `is_from_start` means that no look has ever found it lacking.
    Found {
        since: Duration,
        is_from_start: bool,
    },
}

pub(super) enum Reported {
    No,
    /// A report was due, but the room may be held for a pod whose volume is being made.
    Postponed,
    Minor,
    /// With the nodes on which it then fitted.
    Serious(NodeSet),
}

/// The scheduler's message, if it has found no node for the pod.
pub(super) fn refusal_of(pod: &Pod) -> Option<&str> {
    let condition = pod.pending.as_ref()?.condition.as_ref()?;
    (condition.reason == "Unschedulable").then_some(condition.message.as_str())
}

/// Between its scheduler's decision and its binding, such a pod may wait minutes for a volume or a device.
pub(super) fn has_claims(pod: &Pod) -> bool {
    pod.volume_claims().next().is_some() || !pod.device_claims.is_empty()
}

impl Waiter {
    pub fn new(pod: &Arc<Pod>, arrival: Moment) -> Self {
        Self {
            pod: Arc::clone(pod),
            arrival,
            nominated_at: None,
            origin: Origin::Watch,
            room: Room::NotLookedFor,
            reported: Reported::No,
        }
    }

    /// The cluster has just come into sight, and what happened until now is not known.
    pub fn start_over(&mut self, moment: Moment) {
        self.origin = if refusal_of(&self.pod).is_some() { Origin::TurnedAway } else { Origin::InHand };
        (self.arrival, self.room) = (moment, Room::NotLookedFor);
    }

    /// Whether a binding that lands now may have been decided before we were watching.
    pub fn was_seen_late(&self, now: Duration) -> bool {
        let longest = if has_claims(&self.pod) { LONGEST_BINDING } else { LAG };
        self.origin == Origin::InHand && now < self.arrival.at + longest
    }

    /// It was turned away and has room, and only time will tell whether its scheduler is slow or has another rule.
    pub fn is_open_question(&self) -> bool {
        matches!(self.reported, Reported::Minor | Reported::Postponed)
            && refusal_of(&self.pod).is_some()
            && matches!(self.room, Room::Found { .. })
    }

    /// Takes what one look has found. If a report is due, it returns whether that is a serious one.
    pub fn take_look(&mut self, intent: &Intent, patience: Duration, now: Duration) -> Option<bool> {
        if matches!(intent, Intent::Wait(_)) {
            self.room = Room::Lacking;
            return None;
        }
        let Room::Found { since, is_from_start } = self.room else {
            self.room = Room::Found { since: now, is_from_start: matches!(self.room, Room::NotLookedFor) };
            return None;
        };
        let is_turned_away = refusal_of(&self.pod).is_some();
        let had_room_at_once =
            is_from_start && self.origin == Origin::Watch && since < self.arrival.at + PROMPT_LOOK;
        let is_serious = is_turned_away && (had_room_at_once || now >= since + LONGEST_RETRY);
        let is_due = now >= since + if is_turned_away { patience } else { PATIENCE_WITH_QUEUES };
        let is_news = is_serious || matches!(self.reported, Reported::No | Reported::Postponed);
        (is_due && is_news).then_some(is_serious)
    }

    pub fn postpone_report(&mut self) {
        if matches!(self.reported, Reported::No) {
            self.reported = Reported::Postponed;
        }
    }

    /// Whether its scheduler may be counting it on a node that we cannot know yet.
    pub fn may_be_in_hand(&self, now: Duration) -> bool {
        let pod = &self.pod;
        refusal_of(pod).is_none() && pod.gates().is_empty() && now < self.arrival.at + LONGEST_BINDING
    }
}
