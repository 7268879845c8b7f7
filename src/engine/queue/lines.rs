//! The ready pods of each team's queue.
//!
//! Which team is next changes with every placement, so such pods cannot wait in a lane, whose order is fixed. Each
//! team has a line, and when the lanes have nothing to try, the head of one line is called forward into its lane.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use super::lanes::Overtaking;
use super::{ATTEMPT_FAILED, Entry, Queue, Rank, Stage};
use crate::model::Key;
use crate::plugins::eviction_policy::WithinQueues;

/// Which line a pod waits in when it is ready.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) struct Ticket {
    pub line: usize,
    /// When its job was created, in Unix seconds.
    pub created: i64,
}

/// A pod's place in its line. The least goes first. Every part comes from the API, so a new leader has the same order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::engine) struct Place {
    pub priority: Reverse<i32>,
    /// Its gang has its minimum without it.
    pub is_surplus: bool,
    pub created: i64,
    pub pod: Key,
}

/// An index over the entries that are active or woken, and [in line](Entry::is_in_line).
#[derive(Default)]
pub(super) struct Lines {
    lines: Vec<BTreeSet<Place>>,
    /// How many pods are in them all.
    len: usize,
    /// The lines that may have gained their first pod or lost their last.
    changed: BTreeSet<usize>,
}

impl Entry {
    /// Whether it waits for its team's turn when it is ready. A pod that holds room already has had that turn.
    pub(super) fn is_in_line(&self) -> bool {
        self.ticket.is_some() && !self.is_called && !self.is_nominated && self.rank != Rank::Begun
    }

    fn place(&self, ticket: Ticket) -> Place {
        Place {
            priority: Reverse(self.pod.priority),
            is_surplus: self.rank == Rank::Surplus,
            created: ticket.created,
            pod: self.pod.key.clone(),
        }
    }
}

impl Lines {
    pub fn insert(&mut self, entry: &Entry) {
        let Some(ticket) = entry.ticket else { return };
        if self.lines.len() <= ticket.line {
            self.lines.resize_with(ticket.line + 1, BTreeSet::new);
        }
        let line = &mut self.lines[ticket.line];
        if line.is_empty() {
            self.changed.insert(ticket.line);
        }
        self.len += usize::from(line.insert(entry.place(ticket)));
    }

    pub fn remove(&mut self, entry: &Entry) {
        let Some(ticket) = entry.ticket else { return };
        let Some(line) = self.lines.get_mut(ticket.line) else { return };
        self.len -= usize::from(line.remove(&entry.place(ticket)));
        if line.is_empty() {
            self.changed.insert(ticket.line);
        }
    }
}

impl Queue {
    pub(in crate::engine) fn set_ticket(&mut self, key: &Key, ticket: Option<Ticket>) {
        if self.get(key).is_some_and(|entry| entry.ticket != ticket) {
            self.reorder(key, |entry| entry.ticket = ticket);
        }
    }

    /// A line that may have changed between empty and not, and whether it has a pod now.
    pub(in crate::engine) fn take_changed_line(&mut self) -> Option<(usize, bool)> {
        let line = self.lines.changed.pop_first()?;
        Some((line, !self.lines.lines[line].is_empty()))
    }

    pub(in crate::engine) fn has_lines(&self) -> bool {
        self.lines.len > 0
    }

    /// Whether a pod should be called from a line. Pods outside the queues go first, unless they are expendable.
    pub(in crate::engine) fn wants_pod_from_line(&self) -> bool {
        if !self.has_lines() {
            return false;
        }
        match self.lanes.next(self.ration.overtaking()).and_then(|key| self.get(key)) {
            Some(next) => WithinQueues::is_expendable(&next.pod),
            None => !self.lanes.are_held_up(),
        }
    }

    /// Moves the first pod of the line to its lane. Returns whether some pod may now be tried.
    ///
    /// A backlog that every change wakes in vain could keep its team's turn for ever. So if time passes, and the
    /// [`Ration`](super::ration::Ration) is spent, a woken pod waits out its backoff while other teams have ready pods.
    pub(in crate::engine) fn call_from_line(&mut self, line: usize, is_paced: bool, now: Duration) -> bool {
        self.ration.update(now);
        let Some(first) = self.lines.lines[line].first().map(|place| place.pod.clone()) else { return true };
        let must_give_way = is_paced
            && self.ration.overtaking() == Overtaking::Suspended
            && self.lines.len > self.lines.lines[line].len()
            && self.get(&first).is_some_and(|entry| entry.stage == Stage::Woken);
        if must_give_way {
            self.move_to(&first, Stage::Backoff, ATTEMPT_FAILED);
            return false;
        }
        self.reorder(&first, |entry| entry.is_called = true);
        self.next().is_some()
    }

    /// A pod from a line has been through the filters again, and still fits nowhere.
    pub(in crate::engine) fn charge_fruitless_call(&mut self, now: Duration) {
        if self.has_lines() {
            self.ration.note_fruitless(now);
        }
    }

    /// Counts the changes that could have helped some pod.
    pub(in crate::engine) fn changes(&self) -> u64 {
        self.changes
    }
}
