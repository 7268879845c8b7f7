//! Evictions that have been ordered, and that the watches may not show yet.

use std::time::Duration;

use crate::model::{Budget, Interned, Key, Map, Pod, PodQuery, Str};
use crate::state::{Counts, State};

/// A budget's status may never change for a victim that was unhealthy already, so charges lapse.
const CHARGE_LIFETIME: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Evictions {
    /// The UID of each victim that has not yet gone.
    doomed: Map<Key, Str>,
    /// Evictions since each budget's status last changed, and when the latest was.
    charges: Map<Key, (i64, Duration)>,
}

impl Evictions {
    pub fn is_doomed(&self, pod: &Pod) -> bool {
        self.doomed.get(&pod.key) == Some(&pod.uid)
    }

    pub fn doom(&mut self, state: &State, victim: &Pod, now: Duration) {
        if self.doomed.insert(victim.key.clone(), victim.uid.clone()).is_none() && !victim.is_terminating {
            for budget in state.groupings.budgets_of(victim) {
                let charge = self.charges.entry(budget.key.clone()).or_default();
                *charge = (charge.0 + 1, now);
            }
        }
    }

    /// The deletion failed, so the budgets get their charge back.
    pub fn spare(&mut self, state: &State, victim: &Pod) {
        if self.forget(victim) {
            for budget in state.groupings.budgets_of(victim) {
                self.charges.entry(budget.key.clone()).and_modify(|(count, _)| *count = (*count - 1).max(0));
            }
        }
    }

    pub fn forget(&mut self, pod: &Pod) -> bool {
        self.is_doomed(pod) && self.doomed.remove(&pod.key).is_some()
    }

    pub fn budget_changed(&mut self, budget: &Key) {
        self.charges.remove(budget);
    }

    /// Returns whether any lapsed.
    pub fn expire_charges(&mut self, now: Duration) -> bool {
        self.charges.extract_if(|_, (_, at)| *at + CHARGE_LIFETIME <= now).count() > 0
    }

    /// The budget's allowance, less what its status has yet to notice. Counting the healthy pods
    /// ourselves holds across a restart, and across a status that changed for some other reason.
    pub fn allowance(&self, state: &State, budget: &Budget) -> i64 {
        let query =
            Interned::new(PodQuery::in_namespace(&budget.key.namespace, budget.selector.clone(), true));
        let is_healthy =
            |pod: &Pod| pod.is_ready && !pod.is_terminating && !self.is_doomed(pod) && budget.covers(pod);
        let nodes = Counts::holders([&state.matches.counts(&query)]);
        let healthy = nodes
            .iter()
            .flat_map(|slot| state.nodes.residents(slot))
            .filter(|other| is_healthy(&other.pod))
            .count();
        let charged = self.charges.get(&budget.key).map_or(0, |(count, _)| *count);
        budget.disruptions_allowed - charged.max(budget.current_healthy - healthy as i64)
    }
}
