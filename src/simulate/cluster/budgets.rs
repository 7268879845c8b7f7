//! Disruption budgets, worked out from the pods as their controller does.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Cluster, Member, RosterId};
use crate::model::{Budget, Key, Map, Object};
use crate::simulate::admission::Fault;
use crate::simulate::inventory::Manifest;
use crate::simulate::items;
use crate::simulate::workloads::Amount;

#[derive(Clone)]
pub(super) struct BudgetRule {
    min_available: Option<Amount>,
    max_unavailable: Option<Amount>,
    always_allows_unhealthy: bool,
    status: Status,
}

/// What is known of a budget beyond its spec.
#[derive(Clone, Copy)]
enum Status {
    /// It has no status, so the engine's copy of it must be given one.
    Absent,
    /// Its status has not been compared with its pods yet. `spare` is how many healthy pods it could lose, and
    /// `expected` how many pods its controller saw.
    Stated { spare: i64, expected: i64 },
    /// The input shows all of its pods.
    Confirmed,
    /// The input shows only some of its pods, of which so many must stay healthy.
    Partial { desired: i64 },
    /// Its controller cannot work it out.
    Failed,
}

/// What a budget demands of the pods that the input shows.
#[derive(Clone, Copy)]
pub struct Need {
    /// How many must stay healthy. `None` means that its controller cannot tell, and so allows nothing.
    pub desired: Option<i64>,
    pub always_allows_unhealthy: bool,
}

/// The pods under one budget.
#[derive(Default)]
struct Covered {
    pods: usize,
    rosters: BTreeSet<RosterId>,
}

impl Cluster {
    /// Adds or replaces the rule of a budget. Call [`count_budgets`](Self::count_budgets) once its pods are in.
    pub(super) fn set_budget(&mut self, manifest: &Manifest) -> Result<(), Fault> {
        let (spec, status) = (&manifest.value["spec"], &manifest.value["status"]);
        let number = |name: &str| status[name].as_i64().map(|number| number.clamp(0, i32::MAX.into()));
        let status = match (number("disruptionsAllowed"), number("expectedPods")) {
            _ if items(&status["conditions"]).any(|c| c["reason"] == "SyncFailed") => Status::Failed,
            (None, _) => Status::Absent,
            // Someone wrote down just the allowance, and means it.
            (Some(spare), None) => Status::Stated { spare, expected: i64::MAX },
            (Some(_), Some(expected)) => {
                let spare = number("currentHealthy").unwrap_or(0) - number("desiredHealthy").unwrap_or(0);
                Status::Stated { spare, expected }
            }
        };
        let rule = BudgetRule {
            min_available: Amount::read(spec, "spec", "minAvailable")?,
            max_unavailable: Amount::read(spec, "spec", "maxUnavailable")?,
            always_allows_unhealthy: spec["unhealthyPodEvictionPolicy"] == "AlwaysAllow",
            status,
        };
        Arc::make_mut(&mut self.rules).budgets.insert(manifest.key.clone(), rule);
        Ok(())
    }

    pub(crate) fn healthy(&self, budget: &Key) -> i64 {
        self.books.healthy.get(budget).copied().unwrap_or(0)
    }

    pub(super) fn count_health(&mut self, member: &Member, by: i64) {
        if self.rules.budgets.is_empty() || !member.is_ready() {
            return;
        }
        for budget in self.engine.state().groupings.budgets_of(&member.pod) {
            *self.books.healthy.get_or_insert_with(budget.key.clone(), || 0) += by;
            if by > 0 {
                self.agenda.recovered.insert(budget.key.clone());
            }
        }
    }

    fn covered(&self) -> Map<Key, Covered> {
        let mut covered: Map<Key, Covered> = Map::default();
        for member in self.books.pods.values() {
            for budget in self.engine.state().groupings.budgets_of(&member.pod) {
                let entry = covered.entry(budget.key.clone()).or_default();
                entry.pods += 1;
                entry.rosters.insert(member.roster);
            }
        }
        covered
    }

    /// How many pods the budget expects. A percentage or a `maxUnavailable` is of what the pods' controllers
    /// want, so it is `None` if one of them has no such number.
    fn expected(&self, rule: &BudgetRule, covered: &Covered) -> Option<usize> {
        if let Some(Amount::Pods(_)) = rule.min_available {
            return Some(covered.pods);
        }
        let mut expected = 0;
        for roster in covered.rosters.iter().map(|id| self.books.roster(*id)) {
            match roster.workload.name.kind.as_str() {
                "Pod" => {}
                "DaemonSet" | "Job" | "CronJob" | "Node" => return None,
                _ => expected += roster.wanted,
            }
        }
        Some(expected)
    }

    /// Counts every budget's healthy pods afresh, and decides how far to believe each status.
    pub(super) fn count_budgets(&mut self) {
        self.books.healthy = Default::default();
        for member in self.books.pods.clone().values() {
            self.count_health(member, 1);
        }
        let (mut covered, mut budgets) = (self.covered(), self.rules.budgets.clone());
        for (key, rule) in &mut budgets {
            if let Status::Stated { spare, expected } = rule.status {
                let seen = self.expected(rule, &covered.remove(key).unwrap_or_default()).unwrap_or(0);
                let partial = Status::Partial { desired: self.healthy(key) - spare };
                rule.status = if expected > seen as i64 { partial } else { Status::Confirmed };
            }
        }
        Arc::make_mut(&mut self.rules).budgets = budgets;
    }

    /// What each budget demands now. It holds for as long as no workload is scaled.
    pub(crate) fn budget_needs(&self) -> Map<Key, Need> {
        let mut needs = Map::default();
        if self.rules.budgets.is_empty() {
            return needs;
        }
        let mut covered = self.covered();
        for (key, rule) in &self.rules.budgets {
            let expected = self.expected(rule, &covered.remove(key).unwrap_or_default());
            let desired = match (rule.status, expected, rule.min_available, rule.max_unavailable) {
                (Status::Partial { desired }, ..) => Some(desired),
                (Status::Failed, ..) | (_, None | Some(0), ..) | (_, _, None, None) => None,
                (_, Some(all), Some(least), _) => Some(least.rounded_up(all) as i64),
                (_, Some(all), None, Some(most)) => Some(all.saturating_sub(most.rounded_up(all)) as i64),
            };
            needs
                .insert(key.clone(), Need { desired, always_allows_unhealthy: rule.always_allows_unhealthy });
        }
        needs
    }

    /// Gives each hand-written budget the status that its controller would, which preemption reads.
    pub(crate) fn publish_budgets(&mut self) {
        let rules = Arc::clone(&self.rules);
        let mut absent =
            rules.budgets.iter().filter(|(_, rule)| matches!(rule.status, Status::Absent)).peekable();
        if absent.peek().is_none() {
            return;
        }
        let needs = self.budget_needs();
        for (key, _) in absent {
            let Some(budget) = self.engine.state().groupings.budgets().get(key) else { continue };
            let current_healthy = self.healthy(key);
            let desired_healthy = needs.get(key).and_then(|need| need.desired).unwrap_or(current_healthy);
            let disruptions_allowed = (current_healthy - desired_healthy).max(0);
            let budget =
                Budget { current_healthy, desired_healthy, disruptions_allowed, ..Budget::clone(budget) };
            self.add(Object::Budget(Arc::new(budget)));
        }
    }
}
