//! Keeps a lost member's room for its replacement.
//!
//! A controller takes a moment to replace a pod. If another job took the room meanwhile, the rest of the gang would
//! sit idle for as long as that job ran. So a stand-in is nominated for the node. It exists only in the engine.

use std::sync::Arc;
use std::time::Duration;

use super::timers::Purpose;
use crate::engine::Engine;
use crate::model::{GangId, Pod, Str};

/// How long the room is kept. A Job waits 10 seconds before it replaces a failed pod, and then 20 and 40.
const LONGEST_VACANCY: Duration = Duration::from_secs(60);

pub(super) struct Vacancy {
    /// A copy of the member, under a name that no pod can have.
    pub stand_in: Arc<Pod>,
    until: Duration,
}

impl Engine {
    /// The member has left this node. Its room is kept if its gang runs on and cannot spare it.
    pub(super) fn keep_vacancy(&mut self, member: &Pod, node: &Str, now: Duration) {
        let Some(id) = member.gang_id() else { return };
        let placed = self.state.gangs.headcount(id).placed;
        let has_roles = self.state.gangs.group(id).is_some_and(|group| !group.spec.role_minimums.is_empty());
        let may_be_needed =
            self.stated_minimum(id, member).is_some_and(|minimum| placed < minimum || has_roles);
        if placed == 0
            || !may_be_needed
            || !self.judge.options.paces_gangs
            || self.profile_of(member).is_none()
        {
            return;
        }
        let key = member.key.sibling(&format!("{} (lost)", member.key.name).into());
        let stand_in = Arc::new(Pod { key, node_name: None, is_terminating: false, ..member.clone() });
        self.nominate(&stand_in, Some(node), now);
        let vacancies = &mut self.gangs.tracker(id).vacancies;
        vacancies.retain(|other| other.stand_in.key != stand_in.key);
        vacancies.push(Vacancy { stand_in, until: now + LONGEST_VACANCY });
        self.gangs.timers.set_by(id, Purpose::ExpireHolds, now + LONGEST_VACANCY);
    }

    /// Gives up all the room that is kept for the gang's lost members.
    pub(super) fn fill_vacancies(&mut self, id: &GangId, now: Duration) {
        for vacancy in std::mem::take(&mut self.gangs.tracker(id).vacancies) {
            self.nominate(&vacancy.stand_in, None, now);
        }
    }

    /// The room is not needed if the gang has ended, or if the members that left it turn out to have succeeded.
    pub(super) fn review_vacancies(&mut self, id: &GangId, now: Duration) {
        if self.gangs.tracker(id).vacancies.is_empty() {
            return;
        }
        let gang = self.state.gang(id);
        if gang.placed.is_empty() || gang.missing().is_none_or(|missing| missing.total == 0) {
            self.fill_vacancies(id, now);
        }
    }

    pub(super) fn expire_vacancies(&mut self, id: &GangId, now: Duration) {
        let vacancies = &mut self.gangs.tracker(id).vacancies;
        let expired: Vec<_> = vacancies.extract_if(.., |vacancy| vacancy.until <= now).collect();
        if let Some(next) = vacancies.iter().map(|vacancy| vacancy.until).min() {
            self.gangs.timers.set_by(id, Purpose::ExpireHolds, next);
        }
        for vacancy in expired {
            self.nominate(&vacancy.stand_in, None, now);
        }
    }
}
