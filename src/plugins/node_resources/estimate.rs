//! A quick upper bound on the resource scores, for a size of pod that may not be seen again soon.
//!
//! The exact scores take five divisions a node. Here the divisions are made once for all sizes, and the rest is a few
//! multiplications in single precision. Each rounding is nudged upwards by more than its error, so an estimate is
//! never too low and is nearly always exact. A search then needs exact scores only for the words that might win.

use std::ptr;

use super::fit::Need;
use super::kernel::Weights;
use super::lanes::WordScores;
use super::loads::{Lanes, Loads, WordLoad, tracked_accounts};
use super::scorer::{BalanceRule, Scorer, Term};
use crate::plugins::Strategy;
use crate::state::{Account, Ledger, Nodes, WORD};

/// The values here are percentages, and their error in single precision stays under a third of this.
const NUDGE: f32 = 1e-4;
/// In a float of this size the low bits of the mantissa are an integer, which makes conversion cheap.
const MAGIC: f32 = (1 << 23) as f32;

impl Loads {
    /// `None` unless the scores weigh just CPU and memory, by LeastAllocated or MostAllocated.
    pub fn estimator<'a>(
        &'a mut self,
        nodes: &'a Nodes,
        scorer: &Scorer<'_>,
        weights: Weights,
    ) -> Option<Estimator<'a>> {
        let ledger = nodes.ledger();
        let fit = cpu_and_memory(ledger, &scorer.fit)?;
        let balanced = match &scorer.balanced[..] {
            [] => [0.0; 2],
            terms => cpu_and_memory(ledger, terms)?.map(|term| term.request as f32),
        };
        let [base, slope] = match scorer.args.strategy {
            Strategy::LeastAllocated => [100.0, -1.0],
            Strategy::MostAllocated => [0.0, 1.0],
            Strategy::RequestedToCapacityRatio => return None,
        };
        let total_weight = (fit[0].weight + fit[1].weight) as f32;
        self.refresh(nodes);
        Some(Estimator {
            ledger,
            loads: self,
            fit_requests: fit.map(|term| term.request as f32),
            fit_weights: fit.map(|term| term.weight as f32 / total_weight),
            base,
            slope,
            balanced_requests: balanced,
            balance_rule: scorer.balance_rule,
            weights,
        })
    }
}

/// The terms for CPU and for memory, if there are no others.
fn cpu_and_memory<'t, 'a>(ledger: &Ledger, terms: &'t [Term<'a>]) -> Option<[&'t Term<'a>; 2]> {
    let of = |account: &Account| {
        let term = terms.iter().find(|term| ptr::eq(term.allocatable, &account.allocatable))?;
        (terms.len() == 2 && term.request >= 0 && (1..=100).contains(&term.weight)).then_some(term)
    };
    Some([of(&ledger.cpu)?, of(&ledger.memory)?])
}

/// Estimates the scores for one size of pod.
pub(super) struct Estimator<'a> {
    ledger: &'a Ledger,
    pub loads: &'a Loads,
    fit_requests: [f32; 2],
    /// They add up to 1.
    fit_weights: [f32; 2],
    /// A resource's Fit score is `base + slope × percentage in use`.
    base: f32,
    slope: f32,
    balanced_requests: [f32; 2],
    balance_rule: BalanceRule,
    weights: Weights,
}

#[inline(always)]
fn round_down(value: f32) -> f32 {
    (value + NUDGE).floor()
}

impl Estimator<'_> {
    /// Whether every node of the word is known to meet the need.
    #[inline(always)]
    pub fn has_room_throughout(&self, load: &WordLoad, need: &Need<'_>) -> bool {
        let at = tracked_accounts(self.ledger).iter().position(|account| ptr::eq(*account, need.account));
        at.is_some_and(|at| need.amount <= load.least_free[at])
    }

    #[inline(always)]
    pub fn estimate_word(&self, word: usize) -> WordScores {
        self.estimate(self.loads.word(word))
    }

    /// For each node of the load, a score that is at least its true one if the pod fits there.
    #[inline(always)]
    pub fn estimate(&self, load: &WordLoad) -> WordScores {
        if load.is_irregular {
            return [1 + 100 * (self.weights.fit + self.weights.balanced); WORD];
        }
        let is_improvement = self.balance_rule == BalanceRule::Improvement;
        let (fit_weight, balanced_weight) = (f32::from(self.weights.fit), f32::from(self.weights.balanced));
        let mut scores = [0; WORD];
        for (lane, score) in scores.iter_mut().enumerate() {
            let in_use = |before: &[Lanes; 2], requests: [f32; 2], at: usize| {
                let percentage = before[at][lane] + requests[at] * load.per_unit[at][lane];
                if percentage < 100.0 { percentage } else { 100.0 }
            };
            let part = |at: usize| {
                let score = self.base + self.slope * in_use(&load.scored, self.fit_requests, at);
                round_down(score) * self.fit_weights[at]
            };
            let fit = round_down(part(0) + part(1));
            let gap = in_use(&load.requested, self.balanced_requests, 0)
                - in_use(&load.requested, self.balanced_requests, 1);
            let mut balanced = round_down(100.0 - gap.abs() * 0.5);
            if is_improvement {
                balanced = 50.0 + ((50.0 + balanced - load.evenness[lane]) * 0.5).floor();
            }
            *score = (1.0 + fit_weight * fit + balanced_weight * balanced + MAGIC).to_bits() as i16;
        }
        scores
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::model::{Node, Pod};
    use crate::plugins::FitArgs;
    use crate::state::State;

    /// Rounding would show near a whole percentage, so most amounts are round ones or next to them.
    fn amount(random: &mut fastrand::Rng, whole: i64, most: i64) -> i64 {
        let near_round = whole / 200 * random.i64(0..=2 * most) + random.i64(-1..=1);
        if random.bool() { near_round.max(0) } else { random.i64(0..=whole / 100 * most) }
    }

    fn cluster(random: &mut fastrand::Rng, [cpu, memory]: [i64; 2]) -> State {
        let mut state = State::default();
        for index in 0..WORD {
            let (name, times) = (format!("node-{index}").into(), random.i64(1..4));
            let allocatable =
                json!({"cpu": format!("{}m", cpu * times), "memory": memory * times, "pods": 9});
            let node: Node = serde_json::from_value(json!({"status": {"allocatable": allocatable}})).unwrap();
            state.set_node(&name, Some(Arc::new(node)));
            let requests = json!({"cpu": format!("{}m", amount(random, cpu * times, 110)), "memory": amount(random, memory * times, 110)});
            let pod = json!({"metadata": {"name": name}, "spec": {"containers": [{"resources": {"requests": requests}}]}});
            if random.u8(..5) > 0 {
                state.set_pod(&Arc::new(serde_json::from_value::<Pod>(pod).unwrap()), Some(&name));
            }
        }
        state
    }

    #[test]
    fn an_estimate_is_never_too_low_and_is_usually_exact() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut exact, mut all) = (0, 0);
        for _ in 0..40 {
            let sizes = [[4000, 16 << 30], [63_910, 999_999_999_989], [200, 1 << 60], [1000, 1000]]
                [random.usize(..4)];
            let (state, mut loads) = (cluster(&mut random, sizes), Loads::default());
            let ledger = state.nodes.ledger();
            for _ in 0..100 {
                let requests = sizes.map(|whole| amount(&mut random, whole, 20));
                let mut term = |at: usize, used| Term {
                    name: "",
                    devices: None,
                    allocatable: &tracked_accounts(ledger)[at].allocatable,
                    used,
                    request: requests[at],
                    weight: [1, 1, 3, 100][random.usize(..4)],
                };
                let fit = [term(0, &ledger.scored[0]), term(1, &ledger.scored[1])].into_iter().collect();
                let balanced =
                    [term(0, &ledger.cpu.requested), term(1, &ledger.memory.requested)].into_iter().collect();
                let strategy = if random.bool() { Strategy::LeastAllocated } else { Strategy::MostAllocated };
                let balance_rule =
                    if random.bool() { BalanceRule::Outcome } else { BalanceRule::Improvement };
                let scorer =
                    Scorer { args: &FitArgs { strategy, ..FitArgs::default() }, fit, balanced, balance_rule };
                let weights = Weights { fit: random.i16(0..=160), balanced: random.i16(0..=160) };
                let estimator = loads.estimator(&state.nodes, &scorer, weights).unwrap();
                let estimates = estimator.estimate_word(0);
                for (slot, estimate) in estimates.into_iter().enumerate() {
                    let score = 1
                        + weights.fit * scorer.fit(slot) as i16
                        + weights.balanced * scorer.balanced(slot) as i16;
                    assert!(
                        estimate >= score,
                        "{estimate} < {score} for {requests:?} on slot {slot} of {sizes:?}"
                    );
                    (exact, all) = (exact + usize::from(estimate == score), all + 1);
                }
            }
        }
        assert!(exact * 10 > all * 8, "{exact} of {all}");
    }
}
