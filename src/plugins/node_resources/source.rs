//! What a column is computed from: one size of pod, and the nodes as they are now.

use super::Needs;
use super::estimate::Estimator;
use super::kernel::{Batch, Gathered, Weights, Word, score_batch};
use super::lanes::{WordScores, keep_only, lanes_in};
use super::loads::WordLoad;
use super::scorer::Scorer;
use crate::state::{Ledger, NodeSet, Slot, WORD, bits};

/// Fewer changed nodes than this are scored one at a time.
const WORTH_A_BATCH: usize = 8;

/// Works out where a pod fits, and what each node scores.
pub(super) struct Source<'a> {
    pub live: &'a NodeSet,
    pub ledger: &'a Ledger,
    pub needs: Needs<'a>,
    pub scorer: Scorer<'a>,
    pub weights: Weights,
    /// Present when exact scores would not be used often enough to repay their cost.
    pub estimator: Option<Estimator<'a>>,
}

impl Source<'_> {
    fn score(&self, slot: Slot) -> i16 {
        1 + self.weights.fit * self.scorer.fit(slot) as i16
            + self.weights.balanced * self.scorer.balanced(slot) as i16
    }

    /// The nodes of one word where the pod fits.
    #[inline(always)]
    pub fn fitting_in(&self, word: usize) -> u64 {
        let mut fitting = self.live.word(word);
        for need in &self.needs.0 {
            if !self
                .estimator
                .as_ref()
                .is_some_and(|estimator| estimator.has_room_throughout(estimator.loads.word(word), need))
            {
                fitting &= !need.unmet(Word(word));
            }
        }
        fitting
    }

    /// Scores a batch, in which the pod fits on `fitting` and `slot_of` names each lane.
    #[inline(always)]
    fn score_all(
        &self,
        batch: impl Batch,
        fitting: u64,
        slot_of: impl Fn(usize) -> Slot,
        out: &mut WordScores,
    ) {
        if fitting != 0 && !score_batch(&self.scorer, self.weights, batch, out) {
            bits(fitting).for_each(|bit| out[bit] = self.score(slot_of(bit)));
        }
        keep_only(out, fitting);
    }

    #[inline(always)]
    pub fn score_word(&self, word: usize, fitting: u64, out: &mut WordScores) {
        self.score_all(Word(word), fitting, |bit| word * WORD + bit, out);
    }

    /// Like [`Self::score_scattered`], but a score may be too high.
    #[inline(always)]
    pub fn estimate_scattered(
        &self,
        estimator: &Estimator<'_>,
        slots: &[Slot],
        load: &WordLoad,
    ) -> WordScores {
        let (mut fitting, mut scores) = (lanes_in(self.live, slots), estimator.estimate(load));
        for need in &self.needs.0 {
            if !estimator.has_room_throughout(load, need) {
                fitting &= !need.unmet(slots);
            }
        }
        keep_only(&mut scores, fitting);
        scores
    }

    /// Scores up to 64 nodes from anywhere.
    #[inline(always)]
    pub fn score_scattered(&self, slots: &[Slot]) -> WordScores {
        let (mut fitting, mut scores) = (lanes_in(self.live, slots), [0; WORD]);
        if slots.len() < WORTH_A_BATCH {
            let fitting = bits(fitting).filter(|bit| self.needs.are_met(slots[*bit]));
            fitting.for_each(|bit| scores[bit] = self.score(slots[bit]));
            return scores;
        }
        let mut batch = Gathered::new(self.ledger, slots);
        batch.fill();
        for need in &self.needs.0 {
            fitting &= !need.unmet(&batch);
        }
        self.score_all(&batch, fitting, |bit| slots[bit], &mut scores);
        scores
    }
}
