//! Drains nodes as `kubectl drain --ignore-daemonsets --force` does.
//!
//! kubectl asks to evict every pod, and asks again for those that a disruption budget refuses. Here that
//! takes rounds: evict all that the budgets allow, place the replacements, and give each budget one
//! disruption back for each replacement that found a node. The drain ends when a round evicts nobody.

use std::collections::VecDeque;
use std::sync::Arc;

use super::disruption::belongs_to_its_node;
use super::{Blocked, Cause, Cluster, Progress};
use crate::model::{Key, Map, Pod, Str};
use crate::state::State;

/// A disruption budget during a drain. Pods are named by their positions in the drain's list.
struct Allowance {
    /// How many more of its ready pods may be missing at once.
    disruptions_left: i64,
    /// Its ready pods that are still to be evicted, in order.
    queue: VecDeque<usize>,
}

/// Decides which pods each round evicts. A round visits only the budgets that have something to give,
/// so a budget that lets thousands of pods go one at a time does not make the drain quadratic.
#[derive(Default)]
struct Rounds {
    /// Every pod that the drain wants to evict.
    pods: Vec<Arc<Pod>>,
    /// The pods that need no disruption from any budget. They go in the first round.
    unhindered: Vec<usize>,
    allowances: Vec<Allowance>,
    /// The positions in `allowances` of those that may let a pod go in the next round.
    replenished: Vec<usize>,
    /// For each evicted pod whose replacement has no node yet, the allowance that it drew on.
    missing: Map<Key, usize>,
}

/// A pod can be preempted by another's replacement before its own turn comes.
fn is_still_running(state: &State, pod: &Arc<Pod>) -> bool {
    state.pods().get(&pod.key).is_some_and(|record| record.pod == *pod)
}

impl Rounds {
    fn new(state: &State, pods: Vec<Arc<Pod>>) -> Self {
        let mut rounds = Self::default();
        let mut allowance_of: Map<&Key, usize> = Map::default();
        for (position, pod) in pods.iter().enumerate() {
            let budgets: Vec<_> = state.groupings.budgets_of(pod).collect();
            match budgets[..] {
                [] => rounds.unhindered.push(position),
                [budget] if pod.is_ready => {
                    let at = *allowance_of.entry(&budget.key).or_insert(rounds.allowances.len());
                    if at == rounds.allowances.len() {
                        let disruptions_left = budget.disruptions_allowed;
                        rounds.allowances.push(Allowance { disruptions_left, queue: VecDeque::new() });
                    }
                    rounds.allowances[at].queue.push_back(position);
                }
                // A pod that is not ready costs its budget nothing, and may go if enough others are healthy.
                [budget] if budget.current_healthy >= budget.desired_healthy => {
                    rounds.unhindered.push(position)
                }
                // The Eviction API refuses any other unready pod, and a pod that two budgets cover.
                _ => {}
            }
        }
        rounds.replenished = (0..rounds.allowances.len()).collect();
        Self { pods, ..rounds }
    }

    /// The pods to evict now, in the order of the drain's list.
    fn next(&mut self, state: &State) -> Vec<Arc<Pod>> {
        let mut due = std::mem::take(&mut self.unhindered);
        for at in self.replenished.drain(..) {
            let allowance = &mut self.allowances[at];
            while allowance.disruptions_left > 0
                && let Some(position) = allowance.queue.pop_front()
            {
                let pod = &self.pods[position];
                if is_still_running(state, pod) {
                    allowance.disruptions_left -= 1;
                    self.missing.insert(pod.key.clone(), at);
                    due.push(position);
                }
            }
        }
        due.sort_unstable();
        due.into_iter().map(|position| Arc::clone(&self.pods[position])).collect()
    }

    /// Gives a disruption back, if the pod that has been placed replaces one that took one.
    fn note_placed(&mut self, pod: &Key) {
        if let Some(at) = self.missing.remove(pod) {
            self.allowances[at].disruptions_left += 1;
            self.replenished.push(at);
        }
    }
}

impl Cluster {
    /// Evicts what it can from the nodes, which are cordoned already, and reports the pods that stay.
    pub(super) fn drain<'a>(&mut self, nodes: impl Iterator<Item = &'a Str>, progress: Progress<'_>) {
        let pods = nodes.flat_map(|node| self.running_on(node)).filter(|pod| !belongs_to_its_node(pod));
        let mut rounds = Rounds::new(self.engine.state(), pods.collect());
        loop {
            let due = rounds.next(self.engine.state());
            if due.is_empty() {
                break;
            }
            for pod in due {
                self.evict(&pod, Cause::Drain, 0);
            }
            let mut placed = Vec::new();
            self.schedule_all_noting(progress, |pod| placed.push(pod.key.clone()));
            // A replacement may have been preempted again since it was placed.
            let pods = self.engine.state().pods();
            for key in placed.iter().filter(|key| pods.get(key).is_some_and(|record| record.slot.is_some())) {
                rounds.note_placed(key);
            }
        }
        let state = self.engine.state();
        for pod in rounds.pods.iter().filter(|pod| is_still_running(state, pod)) {
            self.report.blocked.push(Blocked {
                namespace: pod.key.namespace.clone(),
                name: pod.key.name.clone(),
                node: pod.node_name.clone().unwrap_or_default(),
                budgets: state.groupings.budgets_of(pod).map(|budget| budget.key.to_string()).collect(),
            });
        }
    }
}
