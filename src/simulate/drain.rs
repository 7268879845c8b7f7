//! Drains nodes as `kubectl drain --ignore-daemonsets --force --delete-emptydir-data` does.
//!
//! kubectl asks to evict every pod, and asks again for those that a disruption budget refuses. Here that takes
//! rounds: evict all that the budgets allow, and let the cluster come to rest. A round visits only the budgets
//! that have regained a healthy pod, so one that lets thousands go singly does not make the drain quadratic.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::Serialize;

use super::cluster::{Member, Need};
use super::{Cause, Cluster, Code, Doubt, Progress, Trouble, WorkloadName};
use crate::model::{Key, Map, Set, Str, counted};

/// A pod that a drain leaves on its node.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Blocked {
    pub namespace: Str,
    pub name: Str,
    pub owner: WorkloadName,
    pub node: Str,
    pub budgets: Vec<String>,
    #[serde(flatten)]
    pub trouble: Trouble,
}

/// Whether the Eviction API lets a pod go, when its budget has so many healthy ones.
fn allows(need: Need, healthy: i64, member: &Member) -> bool {
    match need.desired {
        _ if !member.is_ready() && need.always_allows_unhealthy => true,
        None => false,
        Some(desired) if !member.is_ready() && desired > 0 => healthy >= desired,
        Some(desired) => healthy > desired,
    }
}

impl Cluster {
    pub(super) fn budget_keys(&self, member: &Member) -> Vec<Key> {
        let mut keys: Vec<_> =
            self.engine.state().groupings.budgets_of(&member.pod).map(|budget| budget.key.clone()).collect();
        keys.sort();
        keys
    }

    /// The pod as it is now, unless it has been preempted or deleted since it was listed.
    pub(super) fn still_there(&self, listed: &Member) -> Option<Arc<Member>> {
        let member = self.books.pods.get(&listed.pod.key)?;
        (member.pod.uid == listed.pod.uid && !member.pod.is_terminating).then(|| Arc::clone(member))
    }

    pub(super) fn drainable(&self, nodes: &BTreeSet<Str>) -> Vec<Arc<Member>> {
        let members = nodes.iter().flat_map(|node| self.members_on(node));
        members.filter(|member| !self.books.workload_of(member).belongs_to_nodes()).collect()
    }

    /// Evicts what it can from the nodes, which are cordoned already, and reports the pods that stay.
    pub(super) fn drain(&mut self, nodes: &BTreeSet<Str>, progress: Progress<'_>) {
        let listed = self.drainable(nodes);
        if !listed.is_empty() {
            let needs = self.budget_needs();
            self.evict_as_budgets_allow(listed.clone(), &needs, progress);
            self.report_leftovers(nodes, &listed, &needs);
        }
    }

    /// Asks the Eviction API for each pod again and again, until the cluster comes to rest.
    pub(super) fn evict_as_budgets_allow(
        &mut self,
        mut listed: Vec<Arc<Member>>,
        needs: &Map<Key, Need>,
        progress: Progress<'_>,
    ) {
        self.warn(self.rules.coverage.lacks("PodDisruptionBudget", "they may hold up the drain"));
        self.shuffle(&mut listed);
        let mut queues: BTreeMap<Key, VecDeque<Arc<Member>>> = BTreeMap::new();
        for member in listed.iter().filter(|member| !member.pod.is_terminating) {
            match &self.budget_keys(member)[..] {
                // The API asks no budget about a pod that has not started.
                _ if member.facts.is_starting || member.awaited_claim.is_some() => {
                    self.evict(member, Cause::Drain, 0)
                }
                [] => self.evict(member, Cause::Drain, 0),
                // If a budget refuses a pod that is not ready, it refuses every other too.
                [budget] if !member.is_ready() => {
                    queues.entry(budget.clone()).or_default().push_front(Arc::clone(member))
                }
                [budget] => queues.entry(budget.clone()).or_default().push_back(Arc::clone(member)),
                _ => {}
            }
        }
        self.agenda.recovered = queues.keys().cloned().collect();
        loop {
            for budget in std::mem::take(&mut self.agenda.recovered) {
                if let (Some(queue), Some(need)) = (queues.get_mut(&budget), needs.get(&budget)) {
                    self.evict_within(&budget, *need, queue);
                }
            }
            self.settle(progress);
            if self.agenda.recovered.is_empty() {
                break;
            }
        }
    }

    /// Why the Eviction API would refuse the pod now, if it would.
    pub(super) fn eviction_refusal(&self, member: &Member, needs: &Map<Key, Need>) -> Option<Trouble> {
        match &self.budget_keys(member)[..] {
            _ if member.facts.is_starting || member.awaited_claim.is_some() => None,
            [] => None,
            [budget] => {
                let need = *needs.get(budget)?;
                (!allows(need, self.healthy(budget), member))
                    .then(|| self.held_by(budget, need.desired, member))
            }
            _ => Some(several_budgets()),
        }
    }

    fn evict_within(&mut self, budget: &Key, need: Need, queue: &mut VecDeque<Arc<Member>>) {
        while let Some(next) = queue.front() {
            if let Some(member) = self.still_there(next) {
                if !allows(need, self.healthy(budget), &member) {
                    return;
                }
                self.evict(&member, Cause::Drain, 0);
            }
            queue.pop_front();
        }
    }

    fn report_leftovers(&mut self, nodes: &BTreeSet<Str>, listed: &[Arc<Member>], needs: &Map<Key, Need>) {
        let listed: Set<_> = listed.iter().map(|member| &member.pod.uid).collect();
        for member in self.drainable(nodes) {
            let (budgets, is_new) = (self.budget_keys(&member), !listed.contains(&member.pod.uid));
            let node = member.pod.node_name.clone().unwrap_or_default();
            let trouble = match &budgets[..] {
                _ if member.pod.is_terminating && !member.is_stranded => continue,
                _ if member.pod.is_terminating => Trouble::new(
                    Code::NodeFailed,
                    format!("{node} does not answer, so its pods never finish terminating"),
                )
                .with_fix("delete the node, or give it the taint node.kubernetes.io/out-of-service"),
                _ if is_new => comes_back(&member, &node),
                [budget] => self.held_by(budget, needs.get(budget).and_then(|need| need.desired), &member),
                _ => several_budgets(),
            };
            let blocked = Blocked {
                namespace: member.pod.key.namespace.clone(),
                name: member.pod.key.name.clone(),
                owner: self.books.workload_of(&member).name.clone(),
                node,
                budgets: budgets.iter().map(Key::to_string).collect(),
                trouble,
            };
            match blocked.trouble.reason {
                Code::ComesBack => self.report.returned.push(blocked),
                _ => self.report.blocked.push(blocked),
            }
        }
        let mut with_data: BTreeMap<&WorkloadName, usize> = BTreeMap::new();
        for eviction in self.report.evictions.iter().filter(|e| e.cause == Cause::Drain && e.loses_empty_dir)
        {
            *with_data.entry(&eviction.owner).or_default() += 1;
        }
        self.warnings.extend(with_data.into_iter().map(|(owner, pods)| {
            let pods = counted(pods, "pod");
            Doubt::DataLoss.about(format!(
                "{owner} loses the emptyDir of {pods}, so kubectl drain needs --delete-emptydir-data."
            ))
        }));
    }

    fn held_by(&self, budget: &Key, desired: Option<i64>, member: &Member) -> Trouble {
        let Some(desired) = desired else {
            let cause =
                format!("budget {budget} allows nothing, as it cannot tell how many pods are expected");
            return Trouble::new(Code::Budget, cause).with_fix("state its minAvailable as a number");
        };
        let roster = self.books.roster(member.roster);
        let cause = format!("budget {budget} needs {desired} healthy and has {}", self.healthy(budget));
        let fix = match roster.wanted.saturating_sub(roster.running()) {
            _ if !member.is_ready() => {
                "set unhealthyPodEvictionPolicy: AlwaysAllow on the budget, or mend the pod"
            }
            0 => "add a healthy replica, or loosen the budget",
            _ => "make room for the missing replicas, or loosen the budget",
        };
        Trouble::new(Code::Budget, cause).with_fix(fix)
    }
}

fn several_budgets() -> Trouble {
    Trouble::new(Code::SeveralBudgets, "the Eviction API refuses a pod that more than one budget covers")
        .with_fix("narrow the budgets' selectors until only one covers it")
}

pub(super) fn comes_back(member: &Member, node: &str) -> Trouble {
    if member.facts.is_pinned {
        let cause = format!("its pod is created with nodeName {node}, so it comes back to that node");
        return Trouble::new(Code::ComesBack, cause).with_fix("remove nodeName, or scale it to 0 first");
    }
    let cause = format!("its pod tolerates the cordon, and comes back to {node}");
    Trouble::new(Code::ComesBack, cause).with_fix("narrow its tolerations")
}
