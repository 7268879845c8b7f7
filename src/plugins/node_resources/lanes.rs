//! The scores of one word of 64 nodes, and the vector operations on them.

use crate::state::{NodeSet, Slot, WORD};

/// For each node, one more than its weighted score, or 0 where the pod does not fit.
pub(super) type WordScores = [i16; WORD];

/// Expands a byte of a node set into a mask over eight scores.
static LANE_MASKS: [[i16; 8]; 256] = {
    let mut masks = [[0; 8]; 256];
    let mut at = 0;
    while at < 256 * 8 {
        masks[at / 8][at % 8] = -(((at / 8) >> (at % 8)) as i16 & 1);
        at += 1;
    }
    masks
};

/// Sets the scores of all but `nodes` to 0.
#[inline(always)]
pub(super) fn keep_only(scores: &mut WordScores, nodes: u64) {
    for (eight, byte) in scores.as_chunks_mut::<8>().0.iter_mut().zip(nodes.to_le_bytes()) {
        let mask = &LANE_MASKS[usize::from(byte)];
        *eight = std::array::from_fn(|lane| eight[lane] & mask[lane]);
    }
}

#[inline(always)]
pub(super) fn highest(scores: &[i16]) -> i16 {
    scores.iter().fold(0, |best, score| best.max(*score))
}

#[inline(always)]
pub(super) fn highest_among(scores: &WordScores, nodes: u64) -> i16 {
    let mut best = [0; 8];
    for (eight, byte) in scores.as_chunks::<8>().0.iter().zip(nodes.to_le_bytes()) {
        let mask = &LANE_MASKS[usize::from(byte)];
        best = std::array::from_fn(|lane| best[lane].max(eight[lane] & mask[lane]));
    }
    highest(&best)
}

/// The nodes that have exactly this score.
#[inline(always)]
pub(super) fn nodes_scoring(scores: &WordScores, wanted: i16) -> u64 {
    scores.iter().enumerate().fold(0, |nodes, (bit, score)| nodes | u64::from(*score == wanted) << bit)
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
