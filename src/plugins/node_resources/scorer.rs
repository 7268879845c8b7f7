//! The two resource scores for one node, in upstream's exact arithmetic.

use smallvec::SmallVec;

use crate::config::{FitArgs, Profile, Strategy};
use crate::model::{CPU, Demand, EPHEMERAL_STORAGE, MEMORY, Resources};
use crate::state::{CowVec, Ledger, Slot};

/// One scored resource.
pub struct Term<'a> {
    pub allocatable: &'a CowVec<i64>,
    pub used: &'a CowVec<i64>,
    pub request: i64,
    pub weight: i64,
}

impl Term<'_> {
    /// What the node offers and what would be in use, unless it offers none.
    #[inline]
    fn load(&self, slot: Slot) -> Option<(i64, i64)> {
        let allocatable = self.allocatable[slot];
        (allocatable > 0)
            .then(|| (allocatable, self.used[slot].saturating_add(self.request).min(allocatable)))
    }
}

pub struct Scorer<'a> {
    pub args: &'a FitArgs,
    pub fit: SmallVec<[Term<'a>; 3]>,
    /// Empty if the pod requests none of the balanced resources.
    pub balanced: SmallVec<[Term<'a>; 3]>,
}

fn percent(part: i64, whole: i64) -> i64 {
    part.checked_mul(100)
        .map_or_else(|| (i128::from(part) * 100 / i128::from(whole)) as i64, |scaled| scaled / whole)
}

fn on_shape(shape: &[(i64, i64)], utilization: i64) -> i64 {
    match shape.iter().position(|(at, _)| utilization <= *at) {
        Some(0) => shape[0].1,
        Some(next) => {
            let ((u0, s0), (u1, s1)) = (shape[next - 1], shape[next]);
            s0 + (s1 - s0) * (utilization - u0) / (u1 - u0)
        }
        None => shape.last().map_or(0, |(_, score)| *score),
    }
}

impl<'a> Scorer<'a> {
    pub fn new(ledger: &'a Ledger, profile: &'a Profile, demand: &Demand) -> Self {
        let term = |name: &str, weight: i64, requests: &Resources, with_stand_ins: bool| {
            let (account, request) = (ledger.account(name), requests.get(name));
            let used = match name {
                CPU if with_stand_ins => &ledger.scored[0],
                MEMORY if with_stand_ins => &ledger.scored[1],
                _ => &account.requested,
            };
            let counts = request > 0 || matches!(name, CPU | MEMORY | EPHEMERAL_STORAGE);
            counts.then_some(Term { allocatable: &account.allocatable, used, request, weight })
        };
        let args = &profile.args;
        let fit = args
            .fit
            .resources
            .iter()
            .filter_map(|(name, weight)| term(name, *weight, &demand.scored_incoming, true));
        let balanced =
            args.balanced_resources.iter().filter_map(|name| term(name, 1, &demand.requests, false));
        let mut balanced: SmallVec<[Term<'a>; 3]> = balanced.collect();
        if balanced.iter().all(|term| term.request == 0) {
            balanced.clear();
        }
        Self { args: &args.fit, fit: fit.collect(), balanced }
    }

    pub fn fit(&self, slot: Slot) -> i64 {
        let is_shaped = self.args.strategy == Strategy::RequestedToCapacityRatio;
        let (mut sum, mut weights) = (0, 0);
        for term in &self.fit {
            let Some((allocatable, used)) = term.load(slot) else { continue };
            let score = match self.args.strategy {
                Strategy::LeastAllocated => percent(allocatable - used, allocatable),
                Strategy::MostAllocated => percent(used, allocatable),
                Strategy::RequestedToCapacityRatio => on_shape(&self.args.shape, percent(used, allocatable)),
            };
            sum += score * term.weight;
            weights += if is_shaped && score == 0 { 0 } else { term.weight };
        }
        match weights {
            0 => 0,
            _ if is_shaped => (sum as f64 / weights as f64).round() as i64,
            _ => sum / weights,
        }
    }

    pub fn balanced(&self, slot: Slot) -> i64 {
        let loads = self.balanced.iter().filter_map(|term| term.load(slot));
        let shares: SmallVec<[f64; 4]> =
            loads.map(|(allocatable, used)| used as f64 / allocatable as f64).collect();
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
