//! What the queue remembers about one pod.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use super::lanes::{Order, Precedence};
use super::{Stage, Ticket};
use crate::engine::Advice;
use crate::engine::status::Reported;
use crate::model::Pod;
use crate::plugins::PluginSet;

/// Where a pod's gang puts it among the pods of its priority.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum Rank {
    /// Its gang has begun, and is below its minimum.
    Begun,
    Ordinary,
    /// Its gang has its minimum without it.
    Surplus,
}

/// One of our pods, from its arrival until the watch shows it bound or gone.
pub(in crate::engine) struct Entry {
    pub pod: Arc<Pod>,
    pub profile: usize,
    /// Only [`Queue::move_to`](super::Queue::move_to) changes it, because the queue's indexes must follow.
    pub stage: Stage,
    /// Only [`Queue::set_rank`](super::Queue::set_rank) changes it.
    pub rank: Rank,
    pub attempts: u32,
    pub first_attempt_at: Duration,
    /// The plugins that rejected it last time. Only a change that concerns one of them wakes it.
    pub rejected_by: PluginSet,
    pub reported: Option<Box<Reported>>,
    /// What the extenders have said during this attempt.
    pub advice: Option<Box<Advice>>,
    /// How many slices of searching this attempt has had.
    pub slices: u32,
    /// The [`Placement::id`](crate::engine::Placement::id) of its latest placement.
    pub placement: u64,
    /// Since that placement, its node has changed or has taken a pod that we did not send there.
    pub is_node_disturbed: bool,
    /// The queue's count of changes when this attempt began. If the count has moved by the time that the attempt
    /// ends, a change that would have woken the pod may have come while it was not parked.
    pub(super) changes_seen: u64,
    /// When this attempt began, if it overtook an active pod before its own backoff had ended.
    pub(super) overtook_at: Option<Duration>,
    /// It held a nomination when it last failed.
    pub(super) is_nominated: bool,
    /// Its latest attempt came about only because it had been parked for too long.
    pub(super) was_swept: bool,
    pub(super) lane: usize,
    /// It is in a team's queue. Only [`Queue::set_ticket`](super::Queue::set_ticket) changes it.
    pub(super) ticket: Option<Ticket>,
    /// Its team's turn has come, so it has left its line for its lane.
    pub(super) is_called: bool,
    /// When it arrived or last failed, as a count so that no two are equal.
    pub(super) turn: u64,
    pub(super) failed_at: Duration,
    pub(super) backoff_end: Duration,
    pub(super) rejections: u32,
    /// Consecutive errors.
    pub errors: u32,
}

impl Entry {
    pub(super) fn new(pod: Arc<Pod>, profile: usize, lane: usize, turn: u64) -> Self {
        Self {
            pod,
            profile,
            stage: Stage::Trying,
            rank: Rank::Ordinary,
            attempts: 0,
            first_attempt_at: Duration::ZERO,
            rejected_by: PluginSet::default(),
            reported: None,
            advice: None,
            slices: 0,
            placement: 0,
            is_node_disturbed: false,
            changes_seen: 0,
            overtook_at: None,
            is_nominated: false,
            was_swept: false,
            lane,
            ticket: None,
            is_called: false,
            turn,
            failed_at: Duration::ZERO,
            backoff_end: Duration::ZERO,
            rejections: 0,
            errors: 0,
        }
    }

    /// Whether nothing has been decided about it yet, or begun to be.
    pub fn is_untried(&self) -> bool {
        self.rejections == 0 && self.errors == 0 && self.slices == 0 && self.advice.is_none()
    }

    /// Its place in line. What decides that changes only while it is out of line.
    pub(super) fn order(&self) -> Order {
        let precedence = match self.stage {
            Stage::Cleared => Precedence::Cleared,
            _ if self.rank == Rank::Begun => Precedence::Begun,
            _ if self.is_nominated => Precedence::Nominated,
            _ if self.rank == Rank::Surplus => Precedence::Surplus,
            Stage::Woken => Precedence::Woken,
            _ => Precedence::Active,
        };
        Order { priority: Reverse(self.pod.priority), precedence, turn: self.turn }
    }
}
