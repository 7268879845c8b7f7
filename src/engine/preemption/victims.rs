//! The victims on one node, found by trials through the ordinary filters.

use std::sync::Arc;

use super::budgets::Budgets;
use super::{Candidate, Miss, Preemptor};
use crate::engine::VictimAdvice;
use crate::model::Pod;
use crate::plugins::Plugin;
use crate::plugins::default_preemption::{NO_VICTIMS, would_violate};
use crate::state::Slot;

impl<'a> Preemptor<'a> {
    /// Removes every pod that may be evicted, and then puts back as many as the preemptor can bear.
    pub(super) fn try_node(&self, slot: Slot, budgets: &mut Budgets<'a>) -> Result<Candidate, Miss> {
        let evictable = self.evictable(slot);
        let mut trial = self.filters.trial(slot);
        for resident in evictable.iter() {
            trial.remove(&resident.pod);
        }
        if let Some(miss) = trial.verdict() {
            return Err(miss);
        }
        let overdrafts = budgets.overdrafts(evictable.iter().map(|resident| &*resident.pod));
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
        self.candidate(slot, victims, violations, budgets)
    }

    /// An extender's choice counts only if the policy allows its victims and, as things now stand, they are enough.
    pub(super) fn verify(&self, advice: &VictimAdvice, budgets: &mut Budgets<'a>) -> Option<Candidate> {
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
        self.candidate(slot, victims, advice.violations, budgets).ok()
    }

    /// Adds the pods that must go with the victims, and weighs the harm.
    fn candidate(
        &self,
        slot: Slot,
        mut victims: Vec<Arc<Pod>>,
        mut violations: usize,
        budgets: &mut Budgets<'a>,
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
            violations = budgets.overdrafts(victims.iter().map(|victim| &**victim)).iter().flatten().count();
        }
        if budgets.is_strict {
            let overdrafts = budgets.overdrafts(victims.iter().map(|victim| &**victim));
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
