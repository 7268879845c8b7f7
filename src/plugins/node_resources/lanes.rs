//! The scores of one word of 64 nodes, and the vector operations on them.
//!
//! These are plain loops on purpose. With tables of masks, or arrays of them, the compiler moves lanes one by one.

use crate::state::{NodeSet, Slot, WORD};

/// For each node, one more than its weighted score, or 0 where the pod does not fit.
pub(super) type WordScores = [i16; WORD];

/// All ones if the lane is one of `nodes`, and otherwise 0.
#[inline(always)]
fn mask(nodes: u64, lane: usize) -> i16 {
    -i16::from(nodes & 1 << lane != 0)
}

/// Sets the scores of all but `nodes` to 0.
#[inline(always)]
pub(super) fn keep_only(scores: &mut WordScores, nodes: u64) {
    for (lane, score) in scores.iter_mut().enumerate() {
        *score &= mask(nodes, lane);
    }
}

#[inline(always)]
pub(super) fn highest(scores: &[i16]) -> i16 {
    let mut best = 0;
    for score in scores {
        best = best.max(*score);
    }
    best
}

#[inline(always)]
pub(super) fn highest_among(scores: &WordScores, nodes: u64) -> i16 {
    let mut best = 0;
    for (lane, score) in scores.iter().enumerate() {
        best = best.max(score & mask(nodes, lane));
    }
    best
}

/// The nodes that score more than `floor`.
#[inline(always)]
pub(super) fn nodes_above(scores: &WordScores, floor: i16) -> u64 {
    let mut nodes = 0;
    for (lane, score) in scores.iter().enumerate() {
        nodes |= u64::from(*score > floor) << lane;
    }
    nodes
}

/// A bit for each of up to 64 nodes that is in the set.
#[inline(always)]
pub(super) fn lanes_in(set: &NodeSet, slots: &[Slot]) -> u64 {
    let mut lanes = 0;
    for (lane, slot) in slots.iter().enumerate() {
        lanes |= u64::from(set.contains(*slot)) << lane;
    }
    lanes
}
