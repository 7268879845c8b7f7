//! How full every node is, in the form that [estimates](super::estimate) are made from.

use std::borrow::Borrow;

use super::kernel::{Batch, Word, evenness};
use super::lanes::lanes_in;
use crate::state::{Account, Ledger, Nodes, Slot, WORD, bits, vectorised};

pub(super) type Lanes = [f32; WORD];

/// How full 64 nodes are. Each pair is for CPU and then memory.
#[derive(Clone)]
#[repr(align(64))]
pub(super) struct WordLoad {
    /// The percentage of the node that one unit of the resource is.
    pub per_unit: [Lanes; 2],
    /// The percentage in use, as the Fit score counts it.
    pub scored: [Lanes; 2],
    /// The percentage in use, as BalancedAllocation counts it.
    pub requested: [Lanes; 2],
    /// BalancedAllocation's exact score without the pod.
    pub evenness: Lanes,
    /// The least that any of the nodes has free of each of [`tracked_accounts`].
    pub least_free: [i64; 3],
    /// Some node lists no CPU or no memory. Its scores follow other rules, so the word has no estimate.
    pub is_irregular: bool,
}

pub(super) fn tracked_accounts(ledger: &Ledger) -> [&Account; 3] {
    [&ledger.cpu, &ledger.memory, &ledger.pods]
}

impl WordLoad {
    /// `live` has a bit for each lane of the batch that holds a node.
    #[inline(always)]
    fn of(ledger: &Ledger, batch: impl Batch, live: u64) -> Self {
        let mut load = Self {
            per_unit: [[0.0; WORD]; 2],
            scored: [[0.0; WORD]; 2],
            requested: [[0.0; WORD]; 2],
            evenness: [0.0; WORD],
            least_free: [i64::MAX; 3],
            is_irregular: false,
        };
        let mut shares = [[0.0; WORD]; 2];
        for (at, account) in tracked_accounts(ledger).into_iter().enumerate() {
            let (allocatable, requested) = (batch.read(&account.allocatable), batch.read(&account.requested));
            let (allocatable, requested) = (allocatable.borrow(), requested.borrow());
            let free = |lane: usize| allocatable[lane].wrapping_sub(requested[lane]);
            let least = if live == u64::MAX { (0..WORD).map(free).min() } else { bits(live).map(free).min() };
            load.least_free[at] = least.unwrap_or(i64::MAX);
            let Some(scored) = ledger.scored.get(at).map(|column| batch.read(column)) else { continue };
            let scored = scored.borrow();
            let mut lacking = 0;
            for lane in 0..WORD {
                let whole = allocatable[lane].max(1);
                let per_unit = 100.0 / whole as f64;
                lacking |= u64::from(allocatable[lane] <= 0) << lane;
                shares[at][lane] = requested[lane].min(whole) as f64 / whole as f64;
                load.per_unit[at][lane] = per_unit as f32;
                load.scored[at][lane] = (scored[lane].min(whole) as f64 * per_unit) as f32;
                load.requested[at][lane] = (shares[at][lane] * 100.0) as f32;
            }
            load.is_irregular |= lacking & live != 0;
        }
        for (lane, score) in load.evenness.iter_mut().enumerate() {
            *score = evenness(shares[0][lane] - shares[1][lane]) as f32;
        }
        load
    }
}

/// How full every node is. One table serves all sizes and profiles, and is brought up to date only when it is needed.
#[derive(Default)]
pub(super) struct Loads {
    /// How far into the log of changed nodes it is up to date.
    position: Option<u64>,
    words: Vec<WordLoad>,
    /// The end of the log of changed nodes, oldest first.
    trail: Vec<Slot>,
    /// A load for each 64 nodes of the trail, so that a column can be repaired without visiting them. One that is
    /// out of date does no harm, as the node then comes again later in the trail.
    trail_loads: Vec<WordLoad>,
}

impl Loads {
    #[inline(always)]
    pub fn word(&self, word: usize) -> &WordLoad {
        &self.words[word]
    }

    /// Batches of nodes that cover at least so many of the latest changes, if the trail is that long.
    pub fn latest(&self, changes: usize) -> Option<impl Iterator<Item = (&[Slot], &WordLoad)>> {
        let first = self.trail.len().checked_sub(changes)? / WORD;
        Some(self.trail.chunks(WORD).zip(&self.trail_loads).skip(first))
    }

    pub fn refresh(&mut self, nodes: &Nodes) {
        let changed = self.position.and_then(|position| nodes.log().since(position));
        if changed.is_none() {
            *self = Self::default();
        }
        let changed: Vec<Slot> = changed.into_iter().flatten().collect();
        self.refresh_words(nodes, &changed);
        self.extend_trail(nodes, &changed);
        self.position = Some(nodes.log().position());
    }

    fn refresh_words(&mut self, nodes: &Nodes, changed: &[Slot]) {
        let length = nodes.live().words().len();
        self.words.truncate(length);
        let mut stale: Vec<usize> =
            changed.iter().map(|slot| slot / WORD).filter(|word| *word < self.words.len()).collect();
        stale.sort_unstable();
        stale.dedup();
        stale.extend(self.words.len()..length);
        vectorised(
            #[inline(always)]
            || {
                for &word in &stale {
                    let load = WordLoad::of(nodes.ledger(), Word(word), nodes.live().word(word));
                    match self.words.get_mut(word) {
                        Some(old) => *old = load,
                        None => self.words.push(load),
                    }
                }
            },
        );
    }

    fn extend_trail(&mut self, nodes: &Nodes, changed: &[Slot]) {
        self.trail_loads.truncate(self.trail.len() / WORD);
        self.trail.extend(changed);
        // The log itself reaches back over an eighth of the cluster.
        let kept = self.words.len().div_ceil(8) + 1;
        if self.trail.len() > 2 * kept * WORD {
            let dropped = self.trail.len() / WORD - kept;
            self.trail.drain(..dropped * WORD);
            self.trail_loads.drain(..dropped.min(self.trail_loads.len()));
        }
        vectorised(
            #[inline(always)]
            || {
                for slots in self.trail.chunks(WORD).skip(self.trail_loads.len()) {
                    self.trail_loads.push(WordLoad::of(nodes.ledger(), slots, lanes_in(nodes.live(), slots)));
                }
            },
        );
    }
}
