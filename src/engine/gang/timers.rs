//! Things to do for a gang at a later time.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::engine::Engine;
use crate::model::{GangId, Map};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Purpose {
    /// Give it another attempt.
    Retry,
    /// Tell its members what it is waiting for, if it still cannot be planned.
    ReportWait,
    /// Give up room that has been kept for too long.
    ExpireHolds,
}

/// At most one timer for each gang and purpose.
#[derive(Default)]
pub(super) struct Timers {
    by_time: BTreeSet<(Duration, GangId, Purpose)>,
    times: Map<(GangId, Purpose), Duration>,
}

impl Timers {
    /// Replaces any earlier or later time for the same purpose.
    pub fn set(&mut self, id: &GangId, purpose: Purpose, at: Duration) {
        self.cancel(id, purpose);
        self.times.insert((id.clone(), purpose), at);
        self.by_time.insert((at, id.clone(), purpose));
    }

    /// Sees that the timer fires no later than `at`.
    pub fn set_by(&mut self, id: &GangId, purpose: Purpose, at: Duration) {
        if self.times.get(&(id.clone(), purpose)).is_none_or(|other| at < *other) {
            self.set(id, purpose, at);
        }
    }

    pub fn cancel(&mut self, id: &GangId, purpose: Purpose) {
        if let Some(at) = self.times.remove(&(id.clone(), purpose)) {
            self.by_time.remove(&(at, id.clone(), purpose));
        }
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.by_time.first().map(|(at, ..)| *at)
    }

    fn pop_due(&mut self, now: Duration) -> Option<(GangId, Purpose)> {
        if self.next_deadline()? > now {
            return None;
        }
        let (_, id, purpose) = self.by_time.pop_first()?;
        self.times.remove(&(id.clone(), purpose));
        Some((id, purpose))
    }
}

impl Engine {
    pub(in crate::engine) fn fire_gang_timers(&mut self, now: Duration) {
        self.review_gangs(now);
        while let Some((id, purpose)) = self.gangs.timers.pop_due(now) {
            if !self.gangs.trackers.contains_key(&id) {
                continue;
            }
            match purpose {
                Purpose::Retry => self.gangs.call_for_attempt(&id),
                Purpose::ReportWait => self.report_wait(&id, now),
                Purpose::ExpireHolds => {
                    self.expire_vacancies(&id, now);
                    self.review_promise(&id, now);
                }
            }
        }
        self.review_gangs(now);
    }
}
