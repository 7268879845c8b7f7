//! The resource scores for 64 nodes at a time, written so that the compiler vectorises them.
//!
//! Everything is in `f64`, since CPUs cannot divide vectors of integers. Below 2^45, a hundred times
//! a value is exact, and a quotient that is not whole is too far from a whole number to round to one.

use std::borrow::Borrow;

use super::scorer::{Scorer, Term};
use crate::config::Strategy;
use crate::state::{CowVec, Slot, WORD};

const EXACT_BITS: u32 = 45;
/// In a float of this size the low bits of the mantissa are an integer, which makes conversion cheap.
const MAGIC: f64 = (1u64 << 52) as f64;

type Lanes = [f64; WORD];

#[inline(always)]
fn float(value: i64) -> f64 {
    f64::from_bits(value as u64 | MAGIC.to_bits()) - MAGIC
}

#[inline(always)]
fn lesser(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

/// The nodes that one pass of the kernel covers.
pub trait Batch: Copy {
    fn read(self, column: &CowVec<i64>) -> impl Borrow<[i64; WORD]>;
}

/// The nodes of one word of a node set.
#[derive(Clone, Copy)]
pub struct Word(pub usize);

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
        values.iter_mut().zip(self).for_each(|(value, slot)| *value = column[*slot]);
        values
    }
}

/// Calls `each(lane, allocatable, used)`. Returns false if a value was too large to be exact.
#[inline(always)]
fn for_each_load(term: &Term<'_>, batch: impl Batch, mut each: impl FnMut(usize, f64, f64)) -> bool {
    let (allocatable, used) = (batch.read(term.allocatable), batch.read(term.used));
    let (allocatable, used) = (allocatable.borrow(), used.borrow());
    let request = term.request as f64;
    let mut all_bits = term.request;
    for lane in 0..WORD {
        all_bits |= allocatable[lane] | used[lane];
        let offered = float(allocatable[lane]);
        each(lane, offered, lesser(float(used[lane]) + request, offered));
    }
    all_bits >> EXACT_BITS == 0
}

/// Writes `1 + weights[0] × fit + weights[1] × balanced`. Returns false if only the scalar form will do.
#[inline(always)]
pub fn score_batch(scorer: &Scorer<'_>, weights: [i16; 2], batch: impl Batch, out: &mut [i16; WORD]) -> bool {
    if scorer.args.strategy == Strategy::RequestedToCapacityRatio || scorer.balanced.len() > 2 {
        return false;
    }
    let prefers_free = scorer.args.strategy == Strategy::LeastAllocated;
    let mut is_exact = true;
    let (mut sums, mut divisors): (Lanes, Lanes) = ([0.0; WORD], [0.0; WORD]);
    for term in &scorer.fit {
        let weight = term.weight as f64;
        is_exact &= for_each_load(
            term,
            batch,
            #[inline(always)]
            |lane, offered, used| {
                let score = (if prefers_free { offered - used } else { used } * 100.0 / offered).floor();
                sums[lane] += if offered > 0.0 { score * weight } else { 0.0 };
                divisors[lane] += if offered > 0.0 { weight } else { 0.0 };
            },
        );
    }
    // A resource that the node lacks gives 0/0, and the NaN carries through to "no deviation".
    let mut gaps: Lanes = [0.0; WORD];
    if let [first, second] = &scorer.balanced[..] {
        is_exact &= for_each_load(
            first,
            batch,
            #[inline(always)]
            |lane, offered, used| gaps[lane] = used / offered,
        );
        is_exact &= for_each_load(
            second,
            batch,
            #[inline(always)]
            |lane, offered, used| gaps[lane] -= used / offered,
        );
    }
    let [fit_weight, balanced_weight] = weights.map(f64::from);
    for lane in 0..WORD {
        // These are small whole numbers, and single precision divides several times faster.
        let fit = f64::from((sums[lane] as f32 / divisors[lane] as f32).floor());
        let fit = if divisors[lane] > 0.0 { fit } else { 0.0 };
        let deviation = (gaps[lane] * 0.5).abs();
        let balanced = ((1.0 - if deviation > 0.0 { deviation } else { 0.0 }) * 100.0).floor();
        out[lane] = (fit_weight * fit + balanced_weight * balanced + 1.0 + MAGIC).to_bits() as i16;
    }
    is_exact && scorer.fit.len() <= 64
}
