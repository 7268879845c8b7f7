//! Who may evict whom. Preemption, nominations and wake-ups all ask an [`EvictionPolicy`], and never compare
//! priorities themselves.

mod by_priority;
mod within_queues;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::Arc;

pub use by_priority::ByPriority;
pub(crate) use within_queues::WithinQueues;

use crate::model::Pod;
use crate::plugins::node_resources::Needs;
use crate::state::{Resident, Slot, State};

/// What a preemption costs. The fields are upstream's criteria in order, so the least harm is the best choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Harm {
    /// How many victims a disruption budget protects.
    pub violations: usize,
    pub top_priority: i32,
    pub priority_sum: i64,
    pub victims: usize,
    /// The earliest start among the victims of top priority. The later it is, the less work is lost.
    pub start: Reverse<i64>,
}

impl Harm {
    /// No preemption does less.
    pub const LEAST: Self =
        Self { violations: 0, top_priority: i32::MIN, priority_sum: 0, victims: 0, start: Reverse(i64::MAX) };

    /// Upstream's measure of the harm of evicting these pods.
    pub fn of(victims: &[Arc<Pod>], violations: usize) -> Self {
        let Some(top) = victims.iter().min_by_key(|victim| victim.importance()) else { return Self::LEAST };
        Self {
            violations,
            top_priority: top.priority,
            priority_sum: victims.iter().map(|victim| Self::weight(victim.priority)).sum(),
            victims: victims.len(),
            start: Reverse(top.start_time),
        }
    }

    /// The harm of two sets of victims together.
    pub(crate) fn plus(self, other: Self) -> Self {
        let (top_priority, start) = (self.top_priority, self.start).max((other.top_priority, other.start));
        Self {
            violations: self.violations + other.violations,
            top_priority,
            priority_sum: self.priority_sum.saturating_add(other.priority_sum),
            victims: self.victims + other.victims,
            start,
        }
    }

    /// A priority, shifted so that no victim lessens a sum.
    pub(crate) fn weight(priority: i32) -> i64 {
        i64::from(priority) - i64::from(i32::MIN)
    }
}

/// Limits what the victims of one plan may add up to. It starts full for each draft of the plan.
pub trait Allowance {
    /// Whether these further victims are within it. The pods of each slice go together or not at all.
    fn covers(&self, units: &[&[Arc<Pod>]]) -> bool;

    /// The draft has taken this victim.
    fn spend(&mut self, victim: &Pod);
}

/// Says which pods may be evicted for a pod, which must go together, and what that costs.
///
/// A policy need only state [`may_evict`](Self::may_evict). The methods after [`harm`](Self::harm) are shortcuts
/// whose defaults are right for any policy, and [`ByPriority`] shows how to make them fast.
pub trait EvictionPolicy: std::fmt::Debug + Send + Sync {
    /// Whether `other` may lose its room to the preemptor, be it running on a node or only nominated for one.
    fn may_evict(&self, preemptor: &Pod, other: &Pod) -> bool;

    /// The pods, on any node, that must be evicted if the victim is. The answer may include the victim.
    /// Gangs go together under every policy, so they need not be named here.
    fn unit_of(&self, _state: &State, _victim: &Pod) -> Vec<Arc<Pod>> {
        Vec::new()
    }

    /// The limit on one plan's victims as a whole, if there is one. Only the planner of gangs keeps to it.
    fn allowance(&self) -> Option<Box<dyn Allowance + '_>> {
        None
    }

    /// What evicting these pods costs. The node with the least is chosen.
    fn harm(&self, victims: &[Arc<Pod>], violations: usize) -> Harm {
        Harm::of(victims, violations)
    }

    /// The residents of one node that the preemptor may evict, most important first as they are given.
    fn evictable<'a>(&self, preemptor: &Pod, residents: &'a [Resident]) -> Cow<'a, [Resident]> {
        residents.iter().filter(|resident| self.may_evict(preemptor, &resident.pod)).cloned().collect()
    }

    /// Whether the preemptor may evict any of one node's residents.
    fn may_evict_among(&self, preemptor: &Pod, residents: &[Resident]) -> bool {
        residents.iter().any(|resident| self.may_evict(preemptor, &resident.pod))
    }

    /// False only if the preemptor may evict no pod in the whole cluster.
    fn may_evict_anywhere(&self, _preemptor: &Pod, _state: &State) -> bool {
        true
    }

    /// A harm that no preemption on this node can undercut, so that most nodes need no trial. `None` means that
    /// no evictions there can meet the preemptor's needs.
    fn least_harm(
        &self,
        _preemptor: &Pod,
        _needs: &Needs<'_>,
        _slot: Slot,
        _residents: &[Resident],
    ) -> Option<Harm> {
        Some(Harm::LEAST)
    }

    /// Whether the answers for a node depend only on its own pods and on the preemptor's priority. They can then
    /// be remembered until that node changes.
    fn is_local(&self) -> bool {
        false
    }
}
