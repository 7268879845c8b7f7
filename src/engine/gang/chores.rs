//! Things to do for a gang at a later time.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::engine::Engine;
use crate::model::{GangId, Map};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Chore {
    /// Give it another attempt.
    Retry,
    /// Tell its members what it is waiting for, if it still cannot be planned.
    ReportWait,
    /// Give up room that has been kept for too long.
    ExpireHolds,
}

/// At most one timer for each gang and chore.
#[derive(Default)]
pub(super) struct Chores {
    by_time: BTreeSet<(Duration, GangId, Chore)>,
    times: Map<(GangId, Chore), Duration>,
}

impl Chores {
    /// Replaces any earlier or later time for the same chore.
    pub fn set(&mut self, id: &GangId, chore: Chore, at: Duration) {
        self.cancel(id, chore);
        self.times.insert((id.clone(), chore), at);
        self.by_time.insert((at, id.clone(), chore));
    }

    /// Sees that the chore is done no later than `at`.
    pub fn set_by(&mut self, id: &GangId, chore: Chore, at: Duration) {
        if self.times.get(&(id.clone(), chore)).is_none_or(|other| at < *other) {
            self.set(id, chore, at);
        }
    }

    pub fn cancel(&mut self, id: &GangId, chore: Chore) {
        if let Some(at) = self.times.remove(&(id.clone(), chore)) {
            self.by_time.remove(&(at, id.clone(), chore));
        }
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.by_time.first().map(|(at, ..)| *at)
    }

    fn pop_due(&mut self, now: Duration) -> Option<(GangId, Chore)> {
        if self.next_deadline()? > now {
            return None;
        }
        let (_, id, chore) = self.by_time.pop_first()?;
        self.times.remove(&(id.clone(), chore));
        Some((id, chore))
    }
}

impl Engine {
    pub(in crate::engine) fn do_gang_chores(&mut self, now: Duration) {
        self.review_gangs(now);
        while let Some((id, chore)) = self.gangs.chores.pop_due(now) {
            if !self.gangs.trackers.contains_key(&id) {
                continue;
            }
            match chore {
                Chore::Retry => self.gangs.call_for_attempt(&id),
                Chore::ReportWait => self.report_wait(&id, now),
                Chore::ExpireHolds => {
                    self.expire_vacancies(&id, now);
                    self.review_promise(&id, now);
                }
            }
        }
        self.review_gangs(now);
    }
}
