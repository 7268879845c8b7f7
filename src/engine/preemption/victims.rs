//! The victims on one node, found by trials through the ordinary filters.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::{Candidate, Miss, Preemptor};
use crate::config::Plugin;
use crate::engine::VictimAdvice;
use crate::model::{Budget, Key, Map, Pod};
use crate::plugins::Reason;
use crate::state::Slot;

/// What each budget can still afford, worked out once for an attempt.
#[derive(Default)]
pub struct Allowances(Map<Key, i64>);

impl<'a> Preemptor<'a> {
    /// Charges each pod in turn to its budgets, and gives for each the budget that it overdraws, if any.
    fn overdrafts<'p>(
        &self,
        pods: impl Iterator<Item = &'p Arc<Pod>>,
        allowances: &mut Allowances,
    ) -> SmallVec<[Option<&'p Budget>; 32]>
    where
        'a: 'p,
    {
        let (state, is_strict) = (self.filters.cycle.state, self.options.respects_budgets);
        let mut spent: SmallVec<[(&Budget, i64); 4]> = SmallVec::new();
        let overdraft = |pod: &'p Arc<Pod>| {
            let is_exempt = if is_strict {
                pod.is_terminating || self.evictions.is_doomed(pod)
            } else {
                pod.labels.is_empty()
            };
            if is_exempt || state.groupings.budgets().is_empty() {
                return None;
            }
            let mut overdrawn = None;
            for budget in state.groupings.budgets_of(pod) {
                // Upstream takes an empty selector to cover nothing, although the Eviction API has it cover all.
                let is_ignored =
                    !is_strict && budget.selector.as_ref().is_some_and(|selector| selector.is_empty());
                if is_ignored || budget.disrupted_pods.binary_search(&pod.key.name).is_ok() {
                    continue;
                }
                let at = spent.iter().position(|(known, _)| std::ptr::eq(*known, &**budget)).unwrap_or_else(
                    || {
                        let strict = || self.evictions.allowance(state, budget);
                        let allowed = if is_strict {
                            *allowances.0.entry(budget.key.clone()).or_insert_with(strict)
                        } else {
                            budget.disruptions_allowed
                        };
                        spent.push((budget, allowed));
                        spent.len() - 1
                    },
                );
                spent[at].1 -= 1;
                overdrawn = overdrawn.or((spent[at].1 < 0).then_some(&**budget));
            }
            overdrawn
        };
        pods.map(overdraft).collect()
    }

    fn candidate(
        &self,
        slot: Slot,
        victims: Vec<Arc<Pod>>,
        mut violations: usize,
        allowances: &mut Allowances,
    ) -> Result<Candidate, Miss> {
        if self.options.respects_budgets {
            if let Some(budget) = self.overdrafts(victims.iter(), allowances).into_iter().flatten().next() {
                return Err((
                    Plugin::DefaultPreemption,
                    smallvec![Reason::Budget(budget.key.to_string().into())],
                ));
            }
            violations = 0;
        }
        let node = self.filters.cycle.state.nodes.name(slot).clone();
        Candidate::new(node, victims, violations)
            .ok_or((Plugin::DefaultPreemption, smallvec![Reason::NoVictims]))
    }

    /// Removes every outranked pod, then puts back as many as the preemptor can bear.
    pub(super) fn try_node(&self, slot: Slot, allowances: &mut Allowances) -> Result<Candidate, Miss> {
        let pods = || self.outranked(slot).iter().map(|resident| &resident.pod);
        let mut trial = self.filters.trial(slot);
        pods().for_each(|pod| trial.remove(pod));
        trial.verdict().map_or(Ok(()), Err)?;
        let overdrafts = self.overdrafts(pods(), allowances);
        let (mut victims, mut violations) = (Vec::new(), 0);
        for is_protected in [true, false] {
            for (pod, _) in
                pods().zip(&overdrafts).filter(|(_, overdraft)| overdraft.is_some() == is_protected)
            {
                trial.put_back(pod);
                if !trial.still_fits() {
                    trial.remove(pod);
                    victims.push(Arc::clone(pod));
                    violations += usize::from(is_protected);
                }
            }
        }
        self.candidate(slot, victims, violations, allowances)
    }

    /// An extender's choice counts only if its victims are outranked and, as things now stand, enough.
    pub(super) fn verify(&self, advice: &VictimAdvice, allowances: &mut Allowances) -> Option<Candidate> {
        let slot = self.filters.cycle.state.nodes.slot(&advice.node)?;
        let named = self
            .outranked(slot)
            .iter()
            .map(|resident| &resident.pod)
            .filter(|pod| advice.uids.contains(&pod.uid));
        let mut trial = self.filters.trial(slot);
        named.clone().for_each(|pod| trial.remove(pod));
        trial
            .verdict()
            .is_none()
            .then(|| self.candidate(slot, named.cloned().collect(), advice.violations, allowances).ok())?
    }
}
