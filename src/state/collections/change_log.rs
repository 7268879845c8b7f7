//! Which nodes changed lately, so that a cache repairs those instead of starting again.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Slot;

/// The low bits of a position count changes, and the rest name the lineage.
const COUNTER_BITS: u32 = 40;

/// The most recent changes to nodes. A cache remembers the [`position`](Self::position) at which it was last
/// right, and later asks for the nodes that have changed [`since`](Self::since).
///
/// A position names one moment in one history, and is never given out twice. So a cache that was filled from a
/// copy of the state, or inside a transaction that was rolled back, cannot pass for current. It is rebuilt.
#[derive(Default)]
pub struct ChangeLog {
    /// Oldest first, so the positions rise.
    recent: VecDeque<Entry>,
    position: u64,
    /// The highest position given out. It is ahead of `position` after a rewind.
    latest: u64,
}

#[derive(Clone, Copy)]
struct Entry {
    position_before: u64,
    slot: u32,
}

/// A log as it once stood, kept by a transaction that may return the state to that moment.
pub struct Checkpoint {
    recent: VecDeque<Entry>,
    position: u64,
}

impl Clone for ChangeLog {
    /// A copy goes its own way, so it starts a lineage of its own, in which no earlier position is valid.
    fn clone(&self) -> Self {
        static LINEAGES: AtomicU64 = AtomicU64::new(1);
        let position = LINEAGES.fetch_add(1, Relaxed) << COUNTER_BITS;
        Self { recent: VecDeque::new(), position, latest: position }
    }
}

impl ChangeLog {
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Notes that a node has changed. It keeps at most `capacity` entries, because past that a cache is
    /// cheaper to recompute than to repair.
    pub fn touch(&mut self, slot: Slot, capacity: usize) {
        self.recent.push_back(Entry { position_before: self.position, slot: slot as u32 });
        self.advance();
        while self.recent.len() > capacity {
            self.recent.pop_front();
        }
    }

    /// Notes a change that may concern any node.
    pub(crate) fn touch_all(&mut self) {
        self.recent.clear();
        self.advance();
    }

    fn advance(&mut self) {
        self.latest = self.latest.wrapping_add(1);
        self.position = self.latest;
    }

    /// The nodes changed since `position`, or `None` if the log does not reach back to it.
    pub fn since(&self, position: u64) -> Option<impl ExactSizeIterator<Item = Slot>> {
        let first = if position == self.position { self.recent.len() } else { self.index_of(position)? };
        Some(self.recent.range(first..).map(|entry| entry.slot as Slot))
    }

    fn index_of(&self, position: u64) -> Option<usize> {
        // Unless a rewind has left a gap, positions are consecutive and the entry can be counted off from the end.
        let behind = usize::try_from(self.position.checked_sub(position)?).ok()?;
        match self.recent.len().checked_sub(behind) {
            Some(index) if self.recent[index].position_before == position => Some(index),
            _ => self.recent.binary_search_by_key(&position, |entry| entry.position_before).ok(),
        }
    }

    pub(in crate::state) fn checkpoint(&self) -> Checkpoint {
        Checkpoint { recent: self.recent.clone(), position: self.position }
    }

    /// Forgets all that has happened since the checkpoint. The caller must have undone all of it.
    pub(in crate::state) fn rewind(&mut self, checkpoint: Checkpoint) {
        self.recent = checkpoint.recent;
        self.position = checkpoint.position;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn since(log: &ChangeLog, position: u64) -> Option<Vec<Slot>> {
        log.since(position).map(Iterator::collect)
    }

    #[test]
    fn a_position_is_valid_only_in_the_history_that_gave_it() {
        let mut original = ChangeLog::default();
        original.touch(1, 8);
        let mut copy = original.clone();
        original.touch(2, 8);
        copy.touch(3, 8);
        assert_eq!(since(&copy, original.position()), None);
        assert_eq!(since(&original, copy.position()), None);
    }

    #[test]
    fn a_rewind_keeps_older_positions_and_voids_newer_ones() {
        let mut log = ChangeLog::default();
        let start = log.position();
        log.touch(1, 4);
        let checkpoint = log.checkpoint();
        log.touch(2, 4);
        let inside = log.position();
        (0..10).for_each(|slot| log.touch(slot, 4));
        assert_eq!(since(&log, start), None);
        log.rewind(checkpoint);
        log.touch(3, 4);
        assert_eq!(since(&log, start), Some(vec![1, 3]));
        assert_eq!(since(&log, inside), None);
        assert_eq!(since(&log, log.position()), Some(vec![]));
    }
}
