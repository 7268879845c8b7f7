//! The victims on one node, found by trials through the ordinary filters.

use std::sync::Arc;

use super::{Candidate, Costs, Miss, Preemptor};
use crate::engine::VictimAdvice;
use crate::model::{GangId, Pod};
use crate::plugins::Plugin;
use crate::plugins::default_preemption::{NO_VICTIMS, would_violate};
use crate::state::Slot;

impl<'a> Preemptor<'a> {
    /// Removes every pod that may be evicted, and then puts back as many as the preemptor can bear.
    pub(super) fn try_node(&self, slot: Slot, costs: &mut Costs<'a>) -> Result<Candidate, Miss> {
        let evictable = self.evictable(slot);
        let mut trial = self.filters.trial(slot);
        for resident in evictable.iter() {
            trial.remove(&resident.pod);
        }
        if let Some(miss) = trial.verdict() {
            return Err(miss);
        }
        if evictable.iter().any(|resident| resident.pod.gang.is_some()) {
            let pods = evictable.iter().map(|resident| Arc::clone(&resident.pod)).collect();
            return self.candidate(slot, self.victims_among_gangs(slot, pods, costs), 0, costs);
        }
        let overdrafts = costs.budgets.overdrafts(evictable.iter().map(|resident| &*resident.pod));
        let (mut victims, mut violations) = (Vec::new(), 0);
        // The pods that a budget protects get the first chance to stay.
        for is_protected in [true, false] {
            for (resident, overdraft) in evictable.iter().zip(&overdrafts) {
                if overdraft.is_some() != is_protected {
                    continue;
                }
                trial.put_back(&resident.pod);
                if !trial.still_fits() {
                    trial.remove(&resident.pod);
                    victims.push(Arc::clone(&resident.pod));
                    violations += usize::from(is_protected);
                }
            }
        }
        self.candidate(slot, victims, violations, costs)
    }

    /// The same, where a pod can cost a whole gang. Once a gang falls, all of its room on the node is free, so the
    /// other pods get a second chance to stay.
    fn victims_among_gangs(
        &self,
        slot: Slot,
        mut pods: Vec<Arc<Pod>>,
        costs: &mut Costs<'a>,
    ) -> Vec<Arc<Pod>> {
        costs.sort_dearest_first(&mut pods, |_| false);
        let victims_if = |fallen: &[GangId]| {
            let mut trial = self.filters.trial(slot);
            pods.iter().for_each(|pod| trial.remove(pod));
            let mut victims = Vec::new();
            for pod in &pods {
                trial.put_back(pod);
                if pod.gang_id().is_some_and(|id| fallen.contains(id)) || !trial.still_fits() {
                    trial.remove(pod);
                    victims.push(Arc::clone(pod));
                }
            }
            victims
        };
        let victims = victims_if(&[]);
        let fallen = costs.units.brought_down_by(&victims);
        if fallen.is_empty() { victims } else { victims_if(&fallen) }
    }

    /// An extender's choice counts only if the policy allows its victims and, as things now stand, they are enough.
    pub(super) fn verify(&self, advice: &VictimAdvice, costs: &mut Costs<'a>) -> Option<Candidate> {
        let slot = self.filters.cycle.state.nodes.slot(&advice.node)?;
        let evictable = self.evictable(slot);
        let mut trial = self.filters.trial(slot);
        let mut victims = Vec::new();
        for resident in evictable.iter().filter(|resident| advice.uids.contains(&resident.pod.uid)) {
            trial.remove(&resident.pod);
            victims.push(Arc::clone(&resident.pod));
        }
        if trial.verdict().is_some() {
            return None;
        }
        self.candidate(slot, victims, advice.violations, costs).ok()
    }

    /// Adds the pods that must go with the victims, and weighs the harm.
    fn candidate(
        &self,
        slot: Slot,
        mut victims: Vec<Arc<Pod>>,
        mut violations: usize,
        costs: &mut Costs<'a>,
    ) -> Result<Candidate, Miss> {
        let cycle = self.filters.cycle;
        if victims.is_empty() {
            return Err((Plugin::DefaultPreemption, NO_VICTIMS.into()));
        }
        let units: Vec<_> =
            victims.iter().flat_map(|victim| cycle.policy.unit_of(cycle.state, victim)).collect();
        if !units.is_empty() {
            victims.extend(units);
            victims.sort_by(|a, b| a.key.cmp(&b.key));
            victims.dedup_by(|a, b| a.key == b.key);
            violations =
                costs.budgets.overdrafts(victims.iter().map(|victim| &**victim)).iter().flatten().count();
        }
        if self.evictable(slot).iter().any(|resident| resident.pod.gang.is_some()) {
            let bill = costs.bill(&victims);
            if let Some(budget) = bill.overdrawn.filter(|_| costs.budgets.is_strict) {
                return Err((Plugin::DefaultPreemption, would_violate(&budget.key).into()));
            }
            victims.sort_by_key(|victim| victim.importance());
            return Ok(Candidate { node: cycle.state.nodes.name(slot).clone(), victims, harm: bill.total() });
        }
        if costs.budgets.is_strict {
            let overdrafts = costs.budgets.overdrafts(victims.iter().map(|victim| &**victim));
            if let Some(budget) = overdrafts.into_iter().flatten().next() {
                return Err((Plugin::DefaultPreemption, would_violate(&budget.key).into()));
            }
            violations = 0;
        }
        victims.sort_by_key(|victim| victim.importance());
        let harm = cycle.policy.harm(&victims, violations);
        Ok(Candidate { node: cycle.state.nodes.name(slot).clone(), victims, harm })
    }
}
