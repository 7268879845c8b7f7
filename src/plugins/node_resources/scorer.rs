//! The two resource scores for one node, in upstream's exact arithmetic.

use std::rc::Rc;

use smallvec::SmallVec;

use crate::model::{CPU, Demand, EPHEMERAL_STORAGE, Features, MEMORY, Release};
use crate::plugins::dynamic_resources::{DeviceCount, backing_class, count_devices};
use crate::plugins::{Cycle, FitArgs, Profile, ScoredResource, Strategy};
use crate::state::{CowVec, Ledger, NodeSet, Slot};

/// One resource that a score weighs: what each node has of it, and what the pod asks.
pub(super) struct Term<'a> {
    pub name: &'a str,
    /// By slot, for the nodes that serve the resource from the devices of a class. The kernel does not read it.
    pub devices: Option<Rc<Vec<DeviceCount>>>,
    pub allocatable: &'a CowVec<i64>,
    pub used: &'a CowVec<i64>,
    pub request: i64,
    pub weight: i64,
}

/// Whether the pod being placed counts towards a node's use of a resource.
#[derive(Clone, Copy)]
pub(super) enum Moment {
    BeforePod,
    WithPod,
}

/// One resource on one node. `used` never exceeds `allocatable`, which is above zero.
struct Load {
    allocatable: i64,
    used: i64,
}

impl Term<'_> {
    #[inline(always)]
    pub fn request_at(&self, moment: Moment) -> i64 {
        match moment {
            Moment::BeforePod => 0,
            Moment::WithPod => self.request,
        }
    }

    /// `None` if the node offers none of the resource, which then plays no part in its score.
    #[inline]
    fn load(&self, slot: Slot, moment: Moment) -> Option<Load> {
        let (mut allocatable, mut used) = (self.allocatable[slot], self.used[slot]);
        if allocatable <= 0
            && let Some(count) = self.devices.as_ref().and_then(|counts| counts.get(slot))
        {
            (allocatable, used) = (count.total, count.in_use);
        }
        if allocatable <= 0 {
            return None;
        }
        let used = used.saturating_add(self.request_at(moment));
        Some(Load { allocatable, used: used.min(allocatable) })
    }
}

/// What NodeResourcesBalancedAllocation rewards.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum BalanceRule {
    /// Up to 1.35: how evenly the node's resources would be used with the pod on it.
    #[default]
    Outcome,
    /// From 1.36: how much more evenly than without the pod. No change scores 75.
    Improvement,
}

impl BalanceRule {
    pub fn of(features: &Features) -> Self {
        if features.release >= Release::v1(36) { Self::Improvement } else { Self::Outcome }
    }
}

/// Scores nodes one at a time for one size of pod. It is the reference that the vector kernel must equal.
pub(super) struct Scorer<'a> {
    pub args: &'a FitArgs,
    pub fit: SmallVec<[Term<'a>; 3]>,
    /// Empty if the pod requests none of the balanced resources, in which case upstream skips that score.
    pub balanced: SmallVec<[Term<'a>; 3]>,
    pub balance_rule: BalanceRule,
}

/// `100 × part / whole`, rounded down, for any quantities.
pub(in crate::plugins) fn percent(part: i64, whole: i64) -> i64 {
    match part.checked_mul(100) {
        Some(scaled) => scaled / whole,
        None => (i128::from(part) * 100 / i128::from(whole)) as i64,
    }
}

/// An extended resource is scored only for pods that ask for it.
fn is_scored(resource: &str, request: i64) -> bool {
    request > 0 || matches!(resource, CPU | MEMORY | EPHEMERAL_STORAGE)
}

impl<'a> Scorer<'a> {
    pub fn new(ledger: &'a Ledger, profile: &'a Profile, demand: &Demand, balance_rule: BalanceRule) -> Self {
        let mut fit = SmallVec::new();
        for ScoredResource { name, weight } in &profile.args.fit.resources {
            let (account, request) = (ledger.account(name), demand.scored_incoming.get(name));
            // This score assumes a small request of CPU and memory for each container that states none.
            let used = match name.as_str() {
                CPU => &ledger.scored[0],
                MEMORY => &ledger.scored[1],
                _ => &account.requested,
            };
            if is_scored(name, request) {
                fit.push(Term {
                    name,
                    devices: None,
                    allocatable: &account.allocatable,
                    used,
                    request,
                    weight: *weight,
                });
            }
        }
        let mut balanced: SmallVec<[Term<'a>; 3]> = SmallVec::new();
        for name in &profile.args.balanced_resources {
            let (account, request) = (ledger.account(name), demand.requests.get(name));
            if is_scored(name, request) {
                let (allocatable, used) = (&account.allocatable, &account.requested);
                balanced.push(Term { name, devices: None, allocatable, used, request, weight: 1 });
            }
        }
        if balanced.iter().all(|term| term.request == 0) {
            balanced.clear();
        }
        Self { args: &profile.args.fit, fit, balanced, balance_rule }
    }

    pub fn weighs(&self, resource: &str) -> bool {
        self.fit.iter().chain(&self.balanced).any(|term| term.name == resource)
    }

    /// Has the scores of these nodes count devices, for each resource that a DeviceClass backs.
    pub fn count_devices(&mut self, cycle: &Cycle<'_>, nodes: &NodeSet) {
        for term in self.fit.iter_mut().chain(&mut self.balanced) {
            let class = backing_class(cycle.state, cycle.profile, term.name);
            term.devices = class.map(|class| count_devices(cycle, class, nodes));
        }
    }

    /// NodeResourcesFit: the weighted mean of each resource's score under the profile's strategy.
    pub fn fit(&self, slot: Slot) -> i64 {
        let is_shaped = self.args.strategy == Strategy::RequestedToCapacityRatio;
        let (mut sum, mut weights) = (0, 0);
        for term in &self.fit {
            let Some(Load { allocatable, used }) = term.load(slot, Moment::WithPod) else { continue };
            let score = match self.args.strategy {
                Strategy::LeastAllocated => percent(allocatable - used, allocatable),
                Strategy::MostAllocated => percent(used, allocatable),
                Strategy::RequestedToCapacityRatio => self.args.shape.score(percent(used, allocatable)),
            };
            sum += score * term.weight;
            // Under a shape, upstream leaves a resource that scores 0 out of the mean, and rounds to nearest.
            weights += if is_shaped && score == 0 { 0 } else { term.weight };
        }
        match weights {
            0 => 0,
            _ if is_shaped => (sum as f64 / weights as f64).round() as i64,
            _ => sum / weights,
        }
    }

    /// NodeResourcesBalancedAllocation.
    pub fn balanced(&self, slot: Slot) -> i64 {
        let with_pod = self.evenness(slot, Moment::WithPod);
        match self.balance_rule {
            BalanceRule::Outcome => with_pod,
            BalanceRule::Improvement => 50 + (50 + with_pod - self.evenness(slot, Moment::BeforePod)) / 2,
        }
    }

    /// 100, less the standard deviation of the percentages in use. It is never below 50.
    fn evenness(&self, slot: Slot, moment: Moment) -> i64 {
        let loads = self.balanced.iter().filter_map(|term| term.load(slot, moment));
        let shares: SmallVec<[f64; 4]> =
            loads.map(|load| load.used as f64 / load.allocatable as f64).collect();
        let deviation = match shares[..] {
            [] | [_] => 0.0,
            [first, second] => ((first - second) / 2.0).abs(),
            _ => {
                let count = shares.len() as f64;
                let mean = shares.iter().sum::<f64>() / count;
                (shares.iter().map(|share| (share - mean) * (share - mean)).sum::<f64>() / count).sqrt()
            }
        };
        ((1.0 - deviation) * 100.0) as i64
    }
}
