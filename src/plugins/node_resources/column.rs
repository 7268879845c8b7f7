//! For one size of pod, where it fits and how every node scores. Between two pods of one size few nodes change, so a
//! column is repaired from the change log instead of being recomputed.

use super::estimate::Estimator;
use super::lanes::{WordScores, highest, highest_among, nodes_above};
use super::source::Source;
use crate::state::{NodeSet, Slot, WORD, bits, vectorised};

/// Words under one entry of the top level of maxima.
const BLOCK: usize = 64;
/// In [`Column::rows`], a word whose exact scores are not known.
const UNSETTLED: u32 = u32::MAX;

/// Each node's two resource scores added together.
///
/// A ceiling for each word of 64 nodes, and for each block of 64 words, lets a search skip most of the cluster. A word
/// is *settled* when its exact scores are stored, which a search does only if the word might hold the winner.
#[derive(Default)]
pub(super) struct Column {
    /// For each word, where its scores are in `scores`.
    rows: Vec<u32>,
    scores: Vec<WordScores>,
    /// The words that are settled.
    settled: Vec<usize>,
    word_ceilings: Vec<i16>,
    block_ceilings: Vec<i16>,
}

impl Column {
    pub fn words(&self) -> usize {
        self.rows.len()
    }

    /// Forgets the exact scores. The ceilings still hold.
    fn unsettle(&mut self) {
        self.settled.drain(..).for_each(|word| self.rows[word] = UNSETTLED);
        self.scores.clear();
    }

    /// Stores a word's exact scores.
    fn settle(&mut self, source: &Source<'_>, word: usize, fitting: u64) {
        let mut scores = [0; WORD];
        vectorised(
            #[inline(always)]
            || {
                source.score_word(word, fitting, &mut scores);
                self.word_ceilings[word] = highest(&scores);
            },
        );
        self.rows[word] = self.scores.len() as u32;
        self.scores.push(scores);
        self.settled.push(word);
    }

    #[inline(always)]
    fn sum_up(&mut self, block: usize) {
        self.block_ceilings[block] = highest(self.word_ceilings.chunks(BLOCK).nth(block).unwrap_or_default());
    }

    /// Starts afresh, and writes which nodes lack room for the pod.
    pub fn rebuild(&mut self, source: &Source<'_>, lacking: &mut NodeSet) {
        let words = source.live.words().len();
        self.unsettle();
        self.rows.resize(words, UNSETTLED);
        self.word_ceilings.resize(words, 0);
        lacking.clear();
        vectorised(
            #[inline(always)]
            || {
                for word in 0..words {
                    let nodes = source.fitting_in(word);
                    if nodes != source.live.word(word) {
                        *lacking.word_mut(word) = !nodes;
                    }
                    match &source.estimator {
                        Some(estimator) => {
                            self.word_ceilings[word] = highest_among(&estimator.estimate_word(word), nodes)
                        }
                        None => self.settle(source, word, nodes),
                    }
                }
            },
        );
        self.block_ceilings.clear();
        self.block_ceilings.extend(self.word_ceilings.chunks(BLOCK).map(highest));
    }

    /// Notes which nodes now lack room, and raises the ceilings. One that is too high is left for a search to find.
    #[inline(always)]
    fn raise(&mut self, lacking: &mut NodeSet, slots: &[Slot], scores: &WordScores) {
        // In a large cluster nearly every step misses the cache. Short loops that never branch on what they read
        // let the processor wait for many misses at once.
        let changes = slots.iter().zip(scores).filter(|(slot, _)| *slot / WORD < self.rows.len());
        // While every node has room, the set has no words, and so takes no memory that could miss.
        if !lacking.words().is_empty() || scores[..slots.len()].contains(&0) {
            for (slot, score) in changes.clone() {
                let (nodes, bit) = (lacking.word_mut(slot / WORD), slot % WORD);
                *nodes = *nodes & !(1 << bit) | u64::from(*score == 0) << bit;
            }
        }
        for (slot, score) in changes {
            let word = slot / WORD;
            self.word_ceilings[word] = self.word_ceilings[word].max(*score);
            self.block_ceilings[word / BLOCK] = self.block_ceilings[word / BLOCK].max(*score);
        }
    }

    /// Takes up to 64 changed nodes.
    pub fn repair(&mut self, source: &Source<'_>, lacking: &mut NodeSet, slots: &[Slot]) {
        vectorised(
            #[inline(always)]
            || {
                let scores = source.score_scattered(slots);
                self.raise(lacking, slots, &scores);
                for (slot, score) in slots.iter().zip(scores) {
                    if let Some(row) = self.scores.get_mut(self.rows[slot / WORD] as usize) {
                        row[slot % WORD] = score;
                    }
                }
            },
        );
    }

    /// Takes in so many of the latest changes by estimates alone, or rebuilds if they go too far back.
    pub fn catch_up(
        &mut self,
        source: &Source<'_>,
        estimator: &Estimator<'_>,
        lacking: &mut NodeSet,
        changes: usize,
    ) {
        let Some(mut batches) = estimator.loads.latest(changes) else { return self.rebuild(source, lacking) };
        self.unsettle();
        vectorised(
            #[inline(always)]
            || {
                // A cache line holds 32 ceilings, so these changes will touch most lines. Reading them all in order
                // first is several times faster than fetching each when its turn comes.
                if changes * 32 > self.words() {
                    (0..self.block_ceilings.len()).for_each(|block| self.sum_up(block));
                }
                for (slots, load) in &mut batches {
                    self.raise(lacking, slots, &source.estimate_scattered(estimator, slots, load));
                }
            },
        );
    }
}

/// A [`Column`] that is up to date, lent for one attempt.
pub(crate) struct Leaderboard<'a> {
    pub(super) column: &'a mut Column,
    pub(super) source: Source<'a>,
    /// The nodes that lack room for the pod. It may also hold slots that have no node.
    pub lacking: &'a NodeSet,
    /// What one point in the column adds to a node's total. 0 if the scores cannot be stored.
    pub unit: i64,
}

impl Leaderboard<'_> {
    /// No node scores more.
    pub fn ceiling(&self) -> i64 {
        highest(&self.column.block_ceilings).into()
    }

    /// Settles a word, unless an estimate shows that none of these nodes scores above `floor`. Returns whether it did.
    #[inline(never)]
    fn settle_if_promising(&mut self, word: usize, nodes: u64, floor: i16) -> bool {
        let (column, fitting) = (&mut *self.column, self.source.live.word(word) & !self.lacking.word(word));
        let is_promising = vectorised(
            #[inline(always)]
            || {
                let Some(estimator) = &self.source.estimator else { return true };
                let estimates = estimator.estimate_word(word);
                column.word_ceilings[word] =
                    column.word_ceilings[word].min(highest_among(&estimates, fitting));
                highest_among(&estimates, nodes & fitting) > floor
            },
        );
        if is_promising {
            column.settle(&self.source, word, fitting);
        }
        is_promising
    }

    /// The best score among the `nodes` of one word. It is exact if it is above `floor`.
    #[inline(always)]
    fn best_in(&mut self, word: usize, nodes: u64, floor: i16) -> i16 {
        if self.column.rows[word] == UNSETTLED && !self.settle_if_promising(word, nodes, floor) {
            return 0;
        }
        let scores = &self.column.scores[self.column.rows[word] as usize];
        let better = nodes_above(scores, floor);
        // This is the usual case for a pod that may use few of the nodes.
        if better != 0 && better & nodes == 0 {
            return 0;
        }
        // A repair may have left the ceiling too high.
        self.column.word_ceilings[word] = highest(scores);
        highest_among(scores, nodes)
    }

    /// The best of `nodes`, if it scores above `floor`. `draw` is a random number. It says where the search
    /// starts and which of a word's equals wins, so that ties do not herd on low slots.
    pub fn best(&mut self, nodes: &NodeSet, floor: i64, draw: u64) -> Option<(Slot, i64)> {
        vectorised(
            #[inline(always)]
            || self.search(nodes, floor, draw),
        )
    }

    #[inline(always)]
    fn search(&mut self, nodes: &NodeSet, floor: i64, draw: u64) -> Option<(Slot, i64)> {
        let (mut best, mut best_word) = (floor.clamp(0, i16::MAX.into()) as i16, None);
        let (words, blocks) = (self.column.words(), self.column.block_ceilings.len());
        let (start, pick) = ((draw >> 32) as usize % words.max(1), draw as u32);
        for block in (start / BLOCK..blocks).chain(0..start / BLOCK) {
            if self.column.block_ceilings[block] <= best {
                continue;
            }
            let (low, high) = (block * BLOCK, words.min((block + 1) * BLOCK));
            let pivot = low + start % BLOCK % (high - low);
            for word in (pivot..high).chain(low..pivot) {
                if self.column.word_ceilings[word] > best && nodes.word(word) != 0 {
                    let score = self.best_in(word, nodes.word(word), best);
                    (best, best_word) = if score > best { (score, Some(word)) } else { (best, best_word) };
                    if best >= self.column.block_ceilings[block] {
                        break;
                    }
                }
            }
            self.column.sum_up(block);
        }
        // Several nodes of the word may share the best score. Any one of them will do.
        let word = best_word?;
        let tied =
            nodes_above(&self.column.scores[self.column.rows[word] as usize], best - 1) & nodes.word(word);
        Some((word * WORD + bits(tied).nth((pick % tied.count_ones()) as usize)?, best.into()))
    }
}
