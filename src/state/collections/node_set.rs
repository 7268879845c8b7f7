//! A set of nodes as a bitset, so that a filter is a few word operations.

use super::{Slot, vectorised};

pub const WORD: usize = 64;
/// The words that a search tests at once, between chances to stop.
const RUN: usize = 128;

macro_rules! vectorised {
    ($body:expr) => {
        vectorised(
            #[inline(always)]
            || $body,
        )
    };
}

/// Words past the end read as empty, so sets of different lengths combine.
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
    pub fn from_words(words: Vec<u64>) -> Self {
        Self(words)
    }

    pub fn with_words(count: usize) -> Self {
        Self(vec![0; count])
    }

    pub fn words(&self) -> &[u64] {
        &self.0
    }

    #[inline]
    pub fn word(&self, at: usize) -> u64 {
        self.0.get(at).copied().unwrap_or(0)
    }

    #[inline]
    pub fn word_mut(&mut self, at: usize) -> &mut u64 {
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

    pub fn set(&mut self, slot: Slot, is_member: bool) {
        if is_member { self.insert(slot) } else { self.remove(slot) }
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

    pub fn intersects(&self, other: &Self) -> bool {
        self.word(0) & other.word(0) != 0 || self.any_pair(other, |a, b| a & b)
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        !self.any_pair(other, |a, b| a & !b) && self.0.iter().skip(other.0.len()).all(|word| *word == 0)
    }

    /// How many of its nodes are in `other`.
    pub fn count_in(&self, other: &Self) -> usize {
        vectorised!(self.0.iter().zip(&other.0).map(|(a, b)| (a & b).count_ones() as usize).sum())
    }

    /// Removes the nodes that are in `other`, and returns them.
    pub fn split_off(&mut self, other: &Self) -> Self {
        let both = self.and(other);
        self.subtract(other);
        both
    }

    pub fn intersect(&mut self, other: &Self) {
        self.0.truncate(other.0.len());
        vectorised!(self.0.iter_mut().zip(&other.0).for_each(|(a, b)| *a &= b));
    }

    pub fn subtract(&mut self, other: &Self) {
        vectorised!(self.0.iter_mut().zip(&other.0).for_each(|(a, b)| *a &= !b));
    }

    pub fn unite(&mut self, other: &Self) {
        vectorised!(self.0.iter_mut().zip(&other.0).for_each(|(a, b)| *a |= b));
        self.0.extend_from_slice(other.0.get(self.0.len()..).unwrap_or_default());
    }

    #[inline(always)]
    fn combined(&self, other: &Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        let mut words = Vec::with_capacity(self.0.len());
        vectorised!(words.extend(self.0.iter().zip(&other.0).map(|(a, b)| combine(*a, *b))));
        Self(words)
    }

    pub fn and(&self, other: &Self) -> Self {
        self.combined(other, |a, b| a & b)
    }

    pub fn minus(&self, other: &Self) -> Self {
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
