//! The resource scores for 64 nodes at a time, written so that the compiler vectorises them. Each node of a
//! batch is one lane.
//!
//! Everything is in `f64`, since CPUs cannot divide vectors of integers. Below 2^45, a hundred times
//! a value is exact, and a quotient that is not whole is too far from a whole number to round to one.

use std::borrow::{Borrow, Cow};

use super::scorer::{BalanceRule, Moment, Scorer, Term};
use crate::plugins::Strategy;
use crate::state::{CowVec, Ledger, Slot, WORD};

const EXACT_BITS: u32 = 45;
/// With at most this many resources, the sums of the Fit score are exact in single precision.
const MAX_FIT_TERMS: usize = 64;
/// In a float of this size the low bits of the mantissa are an integer, which makes conversion cheap.
const MAGIC: f64 = (1u64 << 52) as f64;

type Lanes = [f64; WORD];

/// What each of the two scores is multiplied by in a column.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Weights {
    pub fit: i16,
    pub balanced: i16,
}

/// Converts a whole number from 0 to 2^52.
#[inline(always)]
fn float(value: i64) -> f64 {
    f64::from_bits(value as u64 | MAGIC.to_bits()) - MAGIC
}

/// One vector instruction, which `f64::min` is not, because of its care for NaN.
#[inline(always)]
fn lesser(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

/// The nodes that one pass of the kernel covers.
pub(super) trait Batch: Copy {
    fn read(self, column: &CowVec<i64>) -> impl Borrow<[i64; WORD]>;

    /// How many lanes are worth working out. The rest hold no node.
    #[inline(always)]
    fn lanes(self) -> usize {
        WORD
    }
}

/// The nodes of one word of a node set.
#[derive(Clone, Copy)]
pub(super) struct Word(pub usize);

impl Batch for Word {
    #[inline(always)]
    fn read(self, column: &CowVec<i64>) -> impl Borrow<[i64; WORD]> {
        column.word(self.0)
    }
}

/// Up to 64 nodes from anywhere.
impl Batch for &[Slot] {
    #[inline(always)]
    fn read(self, column: &CowVec<i64>) -> impl Borrow<[i64; WORD]> {
        let mut values = [0; WORD];
        for (value, slot) in values.iter_mut().zip(self) {
            *value = column[*slot];
        }
        values
    }
}

/// Up to 64 nodes from anywhere, with the ledger's common columns read beforehand from their rows.
pub(super) struct Gathered<'a> {
    ledger: &'a Ledger,
    slots: &'a [Slot],
    common: [[i64; WORD]; 8],
}

impl<'a> Gathered<'a> {
    #[inline(always)]
    pub fn new(ledger: &'a Ledger, slots: &'a [Slot]) -> Self {
        Self { ledger, slots, common: [[0; WORD]; 8] }
    }

    /// It is apart from `new` so that the four kilobytes are filled where they lie, and not copied afterwards.
    #[inline(always)]
    pub fn fill(&mut self) {
        for (lane, slot) in (0..WORD).zip(self.slots) {
            for (column, entry) in self.common.iter_mut().zip(self.ledger.row(*slot).0) {
                column[lane] = entry;
            }
        }
    }
}

impl Batch for &Gathered<'_> {
    /// Whole groups of vectors leave the compiler no remainder to work out singly.
    #[inline(always)]
    fn lanes(self) -> usize {
        self.slots.len().div_ceil(16).min(WORD / 16) * 16
    }

    #[inline(always)]
    fn read(self, column: &CowVec<i64>) -> impl Borrow<[i64; WORD]> {
        match self.ledger.common_columns().iter().position(|common| std::ptr::eq(*common, column)) {
            Some(index) => Cow::Borrowed(&self.common[index]),
            None => Cow::Owned(*self.slots.read(column).borrow()),
        }
    }
}

/// Calls `each(lane, allocatable, used)`. Returns false if a value was too large to be exact.
#[inline(always)]
fn for_each_load(
    term: &Term<'_>,
    moment: Moment,
    batch: impl Batch,
    mut each: impl FnMut(usize, f64, f64),
) -> bool {
    let (allocatable, used) = (batch.read(term.allocatable), batch.read(term.used));
    let (allocatable, used) = (allocatable.borrow(), used.borrow());
    let request = term.request_at(moment) as f64;
    let mut all_bits = term.request;
    for lane in 0..batch.lanes() {
        all_bits |= allocatable[lane] | used[lane];
        let offered = float(allocatable[lane]);
        each(lane, offered, lesser(float(used[lane]) + request, offered));
    }
    all_bits >> EXACT_BITS == 0
}

/// Writes the share in use of the first balanced resource, less that of the second. Returns false if inexact.
///
/// A resource that the node lacks gives 0/0, and [`evenness`] takes that NaN to mean no deviation.
#[inline(always)]
fn write_gaps(scorer: &Scorer<'_>, moment: Moment, batch: impl Batch, gaps: &mut Lanes) -> bool {
    let [first, second] = &scorer.balanced[..] else { return true };
    let is_first_exact = for_each_load(
        first,
        moment,
        batch,
        #[inline(always)]
        |lane, offered, used| gaps[lane] = used / offered,
    );
    let is_second_exact = for_each_load(
        second,
        moment,
        batch,
        #[inline(always)]
        |lane, offered, used| gaps[lane] -= used / offered,
    );
    is_first_exact && is_second_exact
}

#[inline(always)]
pub(super) fn evenness(gap: f64) -> f64 {
    let deviation = (gap * 0.5).abs();
    let deviation = if deviation > 0.0 { deviation } else { 0.0 };
    ((1.0 - deviation) * 100.0).floor()
}

/// Writes `1 + weights.fit × fit + weights.balanced × balanced` for each lane. Returns false if only the
/// scalar form will do, and `out` is then meaningless.
#[inline(always)]
pub(super) fn score_batch(
    scorer: &Scorer<'_>,
    weights: Weights,
    batch: impl Batch,
    out: &mut [i16; WORD],
) -> bool {
    if scorer.args.strategy == Strategy::RequestedToCapacityRatio
        || scorer.balanced.len() > 2
        || scorer.fit.len() > MAX_FIT_TERMS
    {
        return false;
    }
    let prefers_free = scorer.args.strategy == Strategy::LeastAllocated;
    let mut is_exact = true;
    let (mut sums, mut divisors): (Lanes, Lanes) = ([0.0; WORD], [0.0; WORD]);
    for term in &scorer.fit {
        let weight = term.weight as f64;
        is_exact &= for_each_load(
            term,
            Moment::WithPod,
            batch,
            #[inline(always)]
            |lane, offered, used| {
                let rewarded = if prefers_free { offered - used } else { used };
                let score = (rewarded * 100.0 / offered).floor();
                sums[lane] += if offered > 0.0 { score * weight } else { 0.0 };
                divisors[lane] += if offered > 0.0 { weight } else { 0.0 };
            },
        );
    }
    let mut gaps: Lanes = [0.0; WORD];
    is_exact &= write_gaps(scorer, Moment::WithPod, batch, &mut gaps);
    match scorer.balance_rule {
        BalanceRule::Outcome => {
            for lane in 0..batch.lanes() {
                out[lane] = total(weights, sums[lane], divisors[lane], evenness(gaps[lane]));
            }
        }
        BalanceRule::Improvement => {
            let mut gaps_before: Lanes = [0.0; WORD];
            is_exact &= write_gaps(scorer, Moment::BeforePod, batch, &mut gaps_before);
            for lane in 0..batch.lanes() {
                let gain = evenness(gaps[lane]) - evenness(gaps_before[lane]);
                let balanced = 50.0 + ((50.0 + gain) * 0.5).floor();
                out[lane] = total(weights, sums[lane], divisors[lane], balanced);
            }
        }
    }
    is_exact
}

/// One lane's entry in a column.
#[inline(always)]
fn total(weights: Weights, fit_sum: f64, fit_divisor: f64, balanced: f64) -> i16 {
    // These are small whole numbers, and single precision divides several times faster.
    let fit = f64::from((fit_sum as f32 / fit_divisor as f32).floor());
    let fit = if fit_divisor > 0.0 { fit } else { 0.0 };
    let total = 1.0 + f64::from(weights.fit) * fit + f64::from(weights.balanced) * balanced;
    (total + MAGIC).to_bits() as i16
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plugins::FitArgs;
    use crate::state::vectorised;

    const NODES: usize = 2 * WORD;

    /// One resource on every node.
    #[derive(Default)]
    struct Amounts {
        allocatable: CowVec<i64>,
        used: CowVec<i64>,
        request: i64,
        weight: i64,
    }

    impl Amounts {
        /// Rounding would show near a power of two, and near a whole percentage.
        fn random(random: &mut fastrand::Rng, bits: u32) -> Self {
            let scale = 1i64 << bits;
            let request = [0, 1, scale / 100 * random.i64(0..30)][random.usize(..3)];
            let mut amounts = Self { request, weight: random.i64(1..=100), ..Self::default() };
            for slot in 0..NODES {
                let whole = if random.u8(..12) == 0 { 0 } else { scale - random.i64(1..=scale.min(200)) };
                let share = (i128::from(whole) * random.i128(0..=110) / 100) as i64;
                *amounts.allocatable.get_mut(slot) = whole;
                *amounts.used.get_mut(slot) = (share + random.i64(-1..=1)).max(0);
            }
            amounts
        }

        fn term(&self) -> Term<'_> {
            Term {
                name: "",
                devices: None,
                allocatable: &self.allocatable,
                used: &self.used,
                request: self.request,
                weight: self.weight,
            }
        }
    }

    /// Returns whether the kernel took the batch on.
    fn compare(scorer: &Scorer<'_>, weights: Weights, batch: impl Batch, slots: &[Slot]) -> bool {
        let mut lanes = [0; WORD];
        let is_exact = vectorised(
            #[inline(always)]
            || score_batch(scorer, weights, batch, &mut lanes),
        );
        if is_exact {
            for (slot, lane) in slots.iter().zip(lanes) {
                let fit = i64::from(weights.fit) * scorer.fit(*slot);
                let balanced = i64::from(weights.balanced) * scorer.balanced(*slot);
                assert_eq!(i64::from(lane), 1 + fit + balanced, "slot {slot}, {:?}", scorer.balance_rule);
            }
        }
        is_exact
    }

    #[test]
    fn every_lane_equals_the_scalar_form() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1500 {
            let bits = [3, 7, 20, 36, 44, 45, 46, 53, 62][random.usize(..9)];
            let resources: Vec<_> = (0..4).map(|_| Amounts::random(&mut random, bits)).collect();
            let strategy = if random.bool() { Strategy::LeastAllocated } else { Strategy::MostAllocated };
            let args = FitArgs { strategy, ..FitArgs::default() };
            let scorer = Scorer {
                args: &args,
                fit: resources[..random.usize(..=4)].iter().map(Amounts::term).collect(),
                balanced: resources[..[0, 1, 2, 2, 2][random.usize(..5)]].iter().map(Amounts::term).collect(),
                balance_rule: if random.bool() { BalanceRule::Outcome } else { BalanceRule::Improvement },
            };
            let weights = Weights { fit: random.i16(0..=160), balanced: random.i16(0..=160) };
            let second_word: Vec<_> = (WORD..NODES).collect();
            let scattered: Vec<_> = (0..random.usize(1..=WORD)).map(|_| random.usize(..NODES)).collect();
            let is_taken_on = compare(&scorer, weights, Word(1), &second_word)
                & compare(&scorer, weights, &scattered[..], &scattered);
            assert!(is_taken_on || bits >= EXACT_BITS, "amounts of {bits} bits were left to the scalar form");
        }
    }
}
