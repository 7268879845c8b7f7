//! A set of nodes as a bitset, so that a filter is a few word operations.

use super::{Slot, vectorised};

/// The number of nodes in one word of a set.
pub const WORD: usize = 64;
/// How many words a search tests at once. It can stop early only between such runs, which lets them be
/// vectorised.
const RUN: usize = 128;

macro_rules! vectorised {
    ($body:expr) => {
        vectorised(
            #[inline(always)]
            || $body,
        )
    };
}

/// A set of nodes, with one bit for each [`Slot`]. Words past the end read as empty, so sets of different
/// lengths can be combined.
#[derive(Clone, Debug, Default)]
pub struct NodeSet(Vec<u64>);

/// The positions of a word's set bits, lowest first.
pub fn bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        lowest
    })
}

impl NodeSet {
    pub(crate) fn from_words(words: Vec<u64>) -> Self {
        Self(words)
    }

    pub(crate) fn words(&self) -> &[u64] {
        &self.0
    }

    #[inline]
    pub(crate) fn word(&self, at: usize) -> u64 {
        self.0.get(at).copied().unwrap_or(0)
    }

    #[inline]
    pub(crate) fn word_mut(&mut self, at: usize) -> &mut u64 {
        if self.0.len() <= at {
            self.grow(at + 1);
        }
        &mut self.0[at]
    }

    #[cold]
    fn grow(&mut self, words: usize) {
        self.0.resize(words, 0);
    }

    #[inline]
    pub fn contains(&self, slot: Slot) -> bool {
        self.word(slot / WORD) >> (slot % WORD) & 1 == 1
    }

    #[inline]
    pub fn insert(&mut self, slot: Slot) {
        *self.word_mut(slot / WORD) |= 1 << (slot % WORD);
    }

    #[inline]
    pub fn remove(&mut self, slot: Slot) {
        if let Some(word) = self.0.get_mut(slot / WORD) {
            *word &= !(1 << (slot % WORD));
        }
    }

    pub(crate) fn set(&mut self, slot: Slot, is_member: bool) {
        if is_member { self.insert(slot) } else { self.remove(slot) }
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }

    pub fn is_empty(&self) -> bool {
        !self.intersects(self)
    }

    pub fn len(&self) -> usize {
        vectorised!(self.0.iter().map(|word| word.count_ones() as usize).sum())
    }

    pub fn iter(&self) -> impl Iterator<Item = Slot> {
        self.0.iter().enumerate().flat_map(|(at, word)| bits(*word).map(move |bit| at * WORD + bit))
    }

    /// The node with the lowest slot.
    pub fn first(&self) -> Option<Slot> {
        let at = self.0.iter().position(|word| *word != 0)?;
        Some(at * WORD + self.0[at].trailing_zeros() as usize)
    }

    /// Whether `combine` gives a set bit for any pair of words that both sets have.
    #[inline(always)]
    fn any_pair(&self, other: &Self, combine: impl Fn(u64, u64) -> u64) -> bool {
        vectorised!({
            for (ours, theirs) in self.0.chunks(RUN).zip(other.0.chunks(RUN)) {
                if ours.iter().zip(theirs).fold(0, |any, (a, b)| any | combine(*a, *b)) != 0 {
                    return true;
                }
            }
            false
        })
    }

    pub(crate) fn intersects(&self, other: &Self) -> bool {
        // Large sets nearly always meet in their first word, which saves starting the vector loop.
        self.word(0) & other.word(0) != 0 || self.any_pair(other, |a, b| a & b)
    }

    pub(crate) fn is_subset(&self, other: &Self) -> bool {
        !self.any_pair(other, |a, b| a & !b) && self.0.iter().skip(other.0.len()).all(|word| *word == 0)
    }

    /// How many of its nodes are in `other`.
    pub(crate) fn count_in(&self, other: &Self) -> usize {
        vectorised!(self.0.iter().zip(&other.0).map(|(a, b)| (a & b).count_ones() as usize).sum())
    }

    /// Removes the nodes that are in `other`, and returns them.
    pub(crate) fn split_off(&mut self, other: &Self) -> Self {
        let mut both = Vec::with_capacity(self.0.len());
        let take = |(ours, theirs): (&mut u64, &u64)| std::mem::replace(ours, *ours & !theirs) & theirs;
        vectorised!(both.extend(self.0.iter_mut().zip(&other.0).map(take)));
        Self(both)
    }

    /// Keeps only the nodes that are also in `other`.
    pub(crate) fn intersect(&mut self, other: &Self) {
        self.0.truncate(other.0.len());
        vectorised!(self.0.iter_mut().zip(&other.0).for_each(|(a, b)| *a &= b));
    }

    pub(crate) fn subtract(&mut self, other: &Self) {
        vectorised!(self.0.iter_mut().zip(&other.0).for_each(|(a, b)| *a &= !b));
    }

    /// Adds the nodes of `other`.
    pub(crate) fn unite(&mut self, other: &Self) {
        vectorised!(self.0.iter_mut().zip(&other.0).for_each(|(a, b)| *a |= b));
        self.0.extend_from_slice(other.0.get(self.0.len()..).unwrap_or_default());
    }

    #[inline(always)]
    fn combined(&self, other: &Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        let mut words = Vec::with_capacity(self.0.len());
        vectorised!(words.extend(self.0.iter().zip(&other.0).map(|(a, b)| combine(*a, *b))));
        Self(words)
    }

    /// A new set of the nodes that are in both.
    pub fn and(&self, other: &Self) -> Self {
        self.combined(other, |a, b| a & b)
    }

    /// A new set of its nodes that are not in `other`.
    pub(crate) fn minus(&self, other: &Self) -> Self {
        let mut rest = self.combined(other, |a, b| a & !b);
        rest.0.extend_from_slice(&self.0[rest.0.len()..]);
        rest
    }
}

impl Extend<Slot> for NodeSet {
    fn extend<I: IntoIterator<Item = Slot>>(&mut self, slots: I) {
        for slot in slots {
            self.insert(slot);
        }
    }
}

impl FromIterator<Slot> for NodeSet {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Self {
        let mut set = Self::default();
        set.extend(slots);
        set
    }
}
