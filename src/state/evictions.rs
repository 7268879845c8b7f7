//! Evictions that have been ordered, and that the watches may not show yet.

use std::sync::Arc;
use std::time::Duration;

use super::collections::CowMap;
use super::{Counts, State};
use crate::model::{Budget, DeviceClaim, Interned, Key, Pod, PodDeviceClaim, PodQuery, Str};

/// A budget's status may never change for a victim that was unhealthy already, so charges lapse.
const CHARGE_LIFETIME: Duration = Duration::from_secs(120);

/// The victims whose eviction has been ordered, and what that has cost each disruption budget.
#[derive(Clone, Default)]
pub struct Evictions {
    /// The victims that have not yet gone.
    ordered: CowMap<Key, Order>,
    /// By budget.
    charges: CowMap<Key, Charge>,
}

#[derive(Clone)]
struct Order {
    uid: Str,
    /// The API server has answered the request to delete the victim.
    is_confirmed: bool,
}

/// The evictions since a budget's status last changed.
#[derive(Clone, Copy, Default)]
struct Charge {
    count: i64,
    latest: Duration,
}

/// What ordering one eviction overwrote, so that a transaction can put it back.
pub(crate) struct EvictionUndo {
    victim: Key,
    ordered: Option<Order>,
    charges: Vec<(Key, Option<Charge>)>,
}

impl Evictions {
    /// Whether this very pod, and not a successor with its name, is to be evicted.
    pub fn is_ordered(&self, pod: &Pod) -> bool {
        self.ordered.get(&pod.key).is_some_and(|order| order.uid == pod.uid)
    }

    /// The API server has accepted the victim's deletion.
    pub(crate) fn confirm(&mut self, victim: &Pod) {
        if self.is_ordered(victim) {
            self.ordered.insert(victim.key.clone(), Order { uid: victim.uid.clone(), is_confirmed: true });
        }
    }

    /// The victims whose deletion has been accepted, and that the watch has not shown gone.
    pub(crate) fn confirmed(&self) -> impl Iterator<Item = &Key> {
        self.ordered.iter().filter(|(_, order)| order.is_confirmed).map(|(victim, _)| victim)
    }

    /// The pod has gone, so there is nothing left to wait for.
    pub(crate) fn forget(&mut self, pod: &Pod) {
        if self.is_ordered(pod) {
            self.ordered.remove(&pod.key);
        }
    }

    /// The budget has a new status, which is taken to include the evictions so far.
    pub(crate) fn budget_changed(&mut self, budget: &Key) {
        self.charges.remove(budget);
    }

    /// Returns whether any charge lapsed.
    pub(crate) fn expire_charges(&mut self, now: Duration) -> bool {
        let lapsed = self.charges.iter().filter(|(_, charge)| charge.latest + CHARGE_LIFETIME <= now);
        let lapsed: Vec<_> = lapsed.map(|(budget, _)| budget.clone()).collect();
        for budget in &lapsed {
            self.charges.remove(budget);
        }
        !lapsed.is_empty()
    }

    pub(crate) fn undo(&mut self, undo: EvictionUndo) {
        self.ordered.set(undo.victim, undo.ordered);
        for (budget, charge) in undo.charges {
            self.charges.set(budget, charge);
        }
    }
}

impl State {
    /// Whether the pod is on its way out because of a preemption, by this scheduler or by another.
    pub(crate) fn is_being_evicted(&self, pod: &Pod) -> bool {
        self.evictions.is_ordered(pod) || (pod.is_terminating && pod.is_preempted)
    }

    /// The ResourceClaims that are reserved for the pod, and that its departure would release.
    pub(crate) fn claims_held_by(&self, pod: &Pod) -> Vec<Arc<DeviceClaim>> {
        let mut held: Vec<Arc<DeviceClaim>> = Vec::new();
        for reference in &pod.device_claims {
            let (PodDeviceClaim::Named(name) | PodDeviceClaim::Generated(name)) = reference else { continue };
            if let Some(claim) = self.devices.claims().get(&pod.key.sibling(name))
                && claim.reserved_for.contains(&pod.uid)
            {
                held.push(Arc::clone(claim));
            }
        }
        if pod.extended_requests.is_some() {
            held.extend(self.devices.extended_claims_of(pod).cloned());
        }
        held
    }

    /// Records that the victim is to be evicted, and charges its budgets unless it was leaving already.
    pub(crate) fn order_eviction(&mut self, victim: &Pod, now: Duration) -> EvictionUndo {
        let order = Order { uid: victim.uid.clone(), is_confirmed: false };
        let ordered = self.evictions.ordered.insert(victim.key.clone(), order);
        let mut charges = Vec::new();
        if ordered.is_none() && !victim.is_terminating {
            for budget in self.groupings.budgets_of(victim) {
                let old = self.evictions.charges.get(&budget.key).copied();
                let count = old.unwrap_or_default().count + 1;
                self.evictions.charges.insert(budget.key.clone(), Charge { count, latest: now });
                charges.push((budget.key.clone(), old));
            }
        }
        EvictionUndo { victim: victim.key.clone(), ordered, charges }
    }

    /// The victim was not deleted after all, so its budgets get their charge back.
    pub(crate) fn cancel_eviction(&mut self, victim: &Pod) {
        if !self.evictions.is_ordered(victim) {
            return;
        }
        self.evictions.forget(victim);
        for budget in self.groupings.budgets_of(victim) {
            if let Some(charge) = self.evictions.charges.get_mut(&budget.key) {
                charge.count = (charge.count - 1).max(0);
            }
        }
    }

    /// How many more pods the budget lets go, less the evictions that its status has yet to notice. The healthy
    /// pods are also counted afresh, because charges are lost in a restart and when the status changes for some
    /// other reason.
    pub(crate) fn allowance(&self, budget: &Budget) -> i64 {
        let query = PodQuery::in_namespace(&budget.key.namespace, budget.selector.clone(), true);
        let is_healthy = |pod: &Pod| {
            pod.is_ready && !pod.is_terminating && !self.evictions.is_ordered(pod) && budget.covers(pod)
        };
        let nodes = Counts::holders([&self.matches.counts(&Interned::new(query))]);
        let residents = nodes.iter().flat_map(|slot| self.nodes.residents(slot));
        let healthy = residents.filter(|resident| is_healthy(&resident.pod)).count() as i64;
        let charged = self.evictions.charges.get(&budget.key).map_or(0, |charge| charge.count);
        budget.disruptions_allowed - charged.max(budget.current_healthy - healthy)
    }
}
