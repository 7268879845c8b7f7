//! Which victims a disruption budget protects.

use smallvec::SmallVec;

use crate::engine::Options;
use crate::model::{Budget, Key, Map, Pod, Release};
use crate::state::State;

/// For each of some pods in turn, the budget that evicting it would overdraw, if any.
pub(in crate::engine) type Overdrafts<'a> = SmallVec<[Option<&'a Budget>; 32]>;

/// The disruption budgets, as one attempt sees them.
pub(in crate::engine) struct Budgets<'a> {
    state: &'a State,
    /// Budgets are never violated, and are read as the Eviction API reads them. Otherwise they only steer the
    /// choice, and are read as kube-scheduler reads them.
    pub is_strict: bool,
    /// A strict allowance takes a count of pods, so it is worked out once for the attempt.
    allowances: Map<&'a Key, i64>,
}

impl<'a> Budgets<'a> {
    pub fn new(state: &'a State, options: &Options) -> Self {
        Self { state, is_strict: options.respects_budgets, allowances: Map::default() }
    }

    /// Charges each pod in turn to its budgets, as if all of them were evicted.
    pub fn overdrafts<'p>(&mut self, pods: impl Iterator<Item = &'p Pod>) -> Overdrafts<'a> {
        let mut balances: SmallVec<[(&'a Budget, i64); 4]> = SmallVec::new();
        let mut overdrafts = Overdrafts::new();
        // From 1.37 upstream charges a pod to no budget after the first that it violates.
        let stops_at_first = !self.is_strict && self.state.features.release >= Release::v1(37);
        for pod in pods {
            let mut overdrawn = None;
            for budget in self.charged_for(pod) {
                let known = balances.iter().position(|(other, _)| std::ptr::eq(*other, budget));
                let index = known.unwrap_or(balances.len());
                if known.is_none() {
                    balances.push((budget, self.allowance(budget)));
                }
                balances[index].1 -= 1;
                if balances[index].1 < 0 {
                    overdrawn.get_or_insert(budget);
                    if stops_at_first {
                        break;
                    }
                }
            }
            overdrafts.push(overdrawn);
        }
        overdrafts
    }

    /// Whether evicting the pod would draw on any budget.
    pub fn cover(&self, pod: &Pod) -> bool {
        !self.charged_for(pod).is_empty()
    }

    /// Charges the pod to its budgets for the rest of the attempt. Returns whether it has any.
    pub fn spend(&mut self, pod: &Pod) -> bool {
        let budgets = self.charged_for(pod);
        for budget in &budgets {
            let left = self.allowance(budget) - 1;
            self.allowances.insert(&budget.key, left);
        }
        !budgets.is_empty()
    }

    /// The budgets that evicting the pod would draw on.
    fn charged_for(&self, pod: &Pod) -> SmallVec<[&'a Budget; 2]> {
        let is_exempt = if self.is_strict {
            pod.is_terminating || self.state.evictions.is_ordered(pod)
        } else {
            pod.labels.is_empty()
        };
        let mut budgets = SmallVec::new();
        if is_exempt || self.state.groupings.budgets().is_empty() {
            return budgets;
        }
        for budget in self.state.groupings.budgets_of(pod) {
            // Upstream takes an empty selector to cover nothing, although the Eviction API has it cover everything.
            let is_ignored =
                !self.is_strict && budget.selector.as_ref().is_some_and(|selector| selector.is_empty());
            let is_charged_already = budget.disrupted_pods.binary_search(&pod.key.name).is_ok();
            if !is_ignored && !is_charged_already {
                budgets.push(&**budget);
            }
        }
        budgets
    }

    fn allowance(&mut self, budget: &'a Budget) -> i64 {
        let count = || if self.is_strict { self.state.allowance(budget) } else { budget.disruptions_allowed };
        *self.allowances.entry(&budget.key).or_insert_with(count)
    }
}
