//! For each size of pod, where it fits and how every node scores. Between two pods of one size few
//! nodes change, so a column is repaired from the change log instead of being recomputed.

use smallvec::SmallVec;

use super::Needs;
use super::kernel::{Batch, Gathered, Weights, Word, score_batch};
use super::scorer::{BalanceRule, Scorer};

use crate::model::{Demand, Interned, Map, Str};
use crate::plugins::dynamic_resources::backing_class;
use crate::plugins::{Plugin, Profile, Tuning};
use crate::state::{Ledger, NodeSet, Nodes, Slot, State, WORD, bits, vectorised};

/// Words under one entry of the top level of maxima.
const BLOCK: usize = 64;
/// Fewer changed nodes than this are scored one at a time.
const WORTH_A_BATCH: usize = 8;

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

/// Where pods of one size fit, and each node's two resource scores added together.
///
/// The maxima of each word of 64 nodes, and of each block of 64 words, let a search skip most of the cluster.
#[derive(Default)]
pub(crate) struct Column {
    /// How far into the log of changed nodes it is up to date. `None` if it must be rebuilt.
    position: Option<u64>,
    /// The cluster's release decides this, and may change while the column is kept.
    balance_rule: BalanceRule,
    /// The pod's resources that a DeviceClass backs. Classes come and go while the column is kept.
    backed: Vec<Str>,
    /// What one point in the column adds to a node's total. 0 if the scores are not stored.
    pub unit: i64,
    fitting: NodeSet,
    /// One more than the weighted score, or 0 where the pod does not fit.
    scores: Vec<[i16; WORD]>,
    word_max: Vec<i16>,
    block_max: Vec<i16>,
}

/// What a column is computed from.
struct Source<'a> {
    live: &'a NodeSet,
    ledger: &'a Ledger,
    needs: Needs<'a>,
    scorer: Scorer<'a>,
    weights: Weights,
}

impl Source<'_> {
    fn score(&self, slot: Slot) -> i16 {
        1 + self.weights.fit * self.scorer.fit(slot) as i16
            + self.weights.balanced * self.scorer.balanced(slot) as i16
    }

    /// Scores a batch, of which `live` exist and `slot_of` names each. Returns those where the pod fits.
    #[inline(always)]
    fn score_all(
        &self,
        batch: impl Batch,
        live: u64,
        slot_of: impl Fn(usize) -> Slot,
        scores: &mut [i16; WORD],
    ) -> u64 {
        let mut fitting = live;
        for need in &self.needs.0 {
            fitting &= !need.unmet(batch);
        }
        if fitting != 0 && !score_batch(&self.scorer, self.weights, batch, scores) {
            bits(fitting).for_each(|bit| scores[bit] = self.score(slot_of(bit)));
        }
        for (eight, byte) in scores.as_chunks_mut::<8>().0.iter_mut().zip(fitting.to_le_bytes()) {
            let mask = &LANE_MASKS[usize::from(byte)];
            *eight = std::array::from_fn(|lane| eight[lane] & mask[lane]);
        }
        fitting
    }
}

#[inline(always)]
fn highest(scores: &[i16]) -> i16 {
    scores.iter().fold(0, |best, score| best.max(*score))
}

#[inline(always)]
fn highest_among(scores: &[i16; WORD], nodes: u64) -> i16 {
    let mut best = [0; 8];
    for (eight, byte) in scores.as_chunks::<8>().0.iter().zip(nodes.to_le_bytes()) {
        let mask = &LANE_MASKS[usize::from(byte)];
        best = std::array::from_fn(|lane| best[lane].max(eight[lane] & mask[lane]));
    }
    highest(&best)
}

/// The two plugins' weights in lowest terms, and their common factor, which is 0 if a sum might not fit in an `i16`.
fn reduced_weights(profile: &Profile) -> (Weights, i64) {
    let weights =
        [Plugin::NodeResourcesFit, Plugin::NodeResourcesBalancedAllocation].map(|p| profile.weight(p));
    // Euclid's algorithm.
    let [mut unit, mut rest] = weights.map(i64::abs);
    while rest != 0 {
        (unit, rest) = (rest, unit % rest);
    }
    let [fit, balanced] = weights.map(|weight| weight / unit.max(1));
    if fit < 0 || balanced < 0 || (fit + balanced) * 100 >= i16::MAX.into() {
        return (Weights::default(), 0);
    }
    (Weights { fit: fit as i16, balanced: balanced as i16 }, unit)
}

impl Column {
    pub fn fitting(&self) -> &NodeSet {
        &self.fitting
    }

    /// No node scores more.
    pub fn ceiling(&self) -> i64 {
        highest(&self.block_max).into()
    }

    /// The best of `nodes`, if it scores above `floor`. The search starts at a random place,
    /// so that ties do not herd on low slots.
    pub fn best(&self, nodes: &NodeSet, floor: i64, random: &mut fastrand::Rng) -> Option<(Slot, i64)> {
        let (mut best, mut best_word) = (floor.clamp(0, i16::MAX.into()) as i16, None);
        let start = random.usize(..self.word_max.len().max(1));
        let (first_block, blocks) = (start / BLOCK, self.block_max.len());
        for block in (first_block..blocks).chain(0..first_block) {
            let (low, high) = (block * BLOCK, self.word_max.len().min((block + 1) * BLOCK));
            let pivot = low + start % BLOCK % (high - low);
            for word in (pivot..high).chain(low..pivot) {
                if self.block_max[block] <= best {
                    break;
                }
                if self.word_max[word] > best && nodes.word(word) != 0 {
                    let score = highest_among(&self.scores[word], nodes.word(word));
                    if score > best {
                        (best, best_word) = (score, Some(word));
                    }
                }
            }
        }
        // Several nodes of the word may share the best score. Any one of them will do.
        let word = best_word?;
        let equal = self.scores[word]
            .iter()
            .enumerate()
            .fold(0, |mask, (bit, score)| mask | u64::from(*score == best) << bit);
        let tied = equal & nodes.word(word);
        Some((word * WORD + bits(tied).nth(random.usize(..tied.count_ones() as usize))?, best.into()))
    }

    fn rebuild(&mut self, source: &Source<'_>) {
        let words = source.live.words().len();
        self.scores.resize(words, [0; WORD]);
        self.word_max.resize(words, 0);
        self.fitting.clone_from(source.live);
        vectorised(
            #[inline(always)]
            || {
                for (word, scores) in self.scores.iter_mut().enumerate() {
                    let fitting = self.fitting.word_mut(word);
                    *fitting = source.score_all(Word(word), *fitting, |bit| word * WORD + bit, scores);
                    self.word_max[word] = highest(scores);
                }
            },
        );
        self.block_max = self.word_max.chunks(BLOCK).map(highest).collect();
    }

    /// Takes up to 64 nodes. Each pass is free of branches on what it reads, so its cache misses overlap.
    fn repair(&mut self, source: &Source<'_>, slots: &[Slot]) {
        vectorised(
            #[inline(always)]
            || {
                let (mut live, mut scores) = (0, [0; WORD]);
                for (bit, slot) in slots.iter().enumerate() {
                    live |= u64::from(source.live.contains(*slot)) << bit;
                }
                if slots.len() >= WORTH_A_BATCH {
                    let mut batch = Gathered::new(source.ledger, slots);
                    batch.fill();
                    source.score_all(&batch, live, |bit| slots[bit], &mut scores);
                } else {
                    let fitting = bits(live).filter(|bit| source.needs.are_met(slots[*bit]));
                    fitting.for_each(|bit| scores[bit] = source.score(slots[bit]));
                }
                for (slot, score) in slots.iter().zip(scores) {
                    self.scores[slot / WORD][slot % WORD] = score;
                    let fitting = self.fitting.word_mut(slot / WORD);
                    *fitting = *fitting & !(1 << (slot % WORD)) | u64::from(score != 0) << (slot % WORD);
                }
                for word in slots.iter().map(|slot| slot / WORD) {
                    self.word_max[word] = highest(&self.scores[word]);
                }
                // Each block is recomputed once. Those past the 64th have no bit here, and may be done again.
                let mut done = 0u64;
                for block in slots.iter().map(|slot| slot / WORD / BLOCK) {
                    let mark = 1u64.unbounded_shl(block as u32);
                    if done & mark == 0 {
                        self.block_max[block] =
                            highest(self.word_max.chunks(BLOCK).nth(block).unwrap_or_default());
                        done |= mark;
                    }
                }
            },
        );
    }
}

/// The columns that are kept, by the index of the profile and the size of the pod.
#[derive(Default)]
pub(crate) struct Columns(Map<(usize, Interned<Demand>), Column>);

impl Columns {
    /// Makes room for another column, and returns one whose memory it can reuse.
    fn evict(&mut self) -> Option<Column> {
        // Of a few, take the stalest. Strict LRU would miss every time on a rotation longer than the cache.
        let (stalest, _) = self.0.iter().take(4).min_by_key(|(_, column)| column.position)?;
        let column = self.0.remove(&stalest.clone())?;
        Some(Column { position: None, ..column })
    }

    /// The column for pods of this size, brought up to date. `index` is the profile's.
    pub fn refresh(
        &mut self,
        state: &State,
        index: usize,
        profile: &Profile,
        demand: &Interned<Demand>,
        tuning: &Tuning,
    ) -> &Column {
        let nodes = &state.nodes;
        let key = (index, demand.clone());
        let words = nodes.live().words().len();
        let is_full = self.0.len() >= tuning.max_columns && !self.0.contains_key(&key);
        let spare = if is_full { self.evict() } else { None };
        let column = self.0.entry(key).or_insert_with(|| spare.unwrap_or_default());
        let balance_rule = BalanceRule::of(&state.features);
        if column.balance_rule != balance_rule {
            (column.balance_rule, column.position) = (balance_rule, None);
        }
        let scorer = Scorer::new(nodes.ledger(), profile, demand, balance_rule);
        let names = demand.requests.others.iter().map(|(name, _)| name);
        let backed = names.filter(|name| backing_class(state, profile, name).is_some());
        if !backed.clone().eq(&column.backed) {
            (column.backed, column.position) = (backed.cloned().collect(), None);
        }
        // A score that counts devices changes when the log of nodes does not, so it cannot be stored.
        let counts_devices = column.backed.iter().any(|name| scorer.weighs(name));
        let (mut weights, unit) =
            if counts_devices { (Weights::default(), 0) } else { reduced_weights(profile) };
        if scorer.balanced.is_empty() {
            weights.balanced = 0;
        }
        let source = Source {
            live: nodes.live(),
            ledger: nodes.ledger(),
            needs: Needs::new(state, profile, demand),
            scorer,
            weights,
        };
        let changed = match column.position {
            Some(position) if column.scores.len() == words => nodes.log().since(position),
            _ => None,
        };
        match changed {
            Some(slots) => {
                let slots: SmallVec<[Slot; WORD]> = slots.filter(|slot| slot / WORD < words).collect();
                slots.chunks(WORD).for_each(|slots| column.repair(&source, slots));
            }
            None => column.rebuild(&source),
        }
        (column.position, column.unit) = (Some(nodes.log().position()), unit);
        column
    }

    /// Frees the columns that have fallen too far behind to repair.
    pub fn drop_stale(&mut self, nodes: &Nodes) {
        self.0.retain(|_, column| column.position.is_some_and(|at| nodes.log().since(at).is_some()));
    }
}
