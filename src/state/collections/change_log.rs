//! Which nodes changed lately, so that a cache repairs those instead of starting again.

use std::collections::VecDeque;

use super::Slot;

#[derive(Clone, Default)]
pub struct ChangeLog {
    recent: VecDeque<u32>,
    position: u64,
}

impl ChangeLog {
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Keeps at most `capacity` entries: past that, recomputing is cheaper than repairing.
    pub fn touch(&mut self, slot: Slot, capacity: usize) {
        self.recent.push_back(slot as u32);
        self.position += 1;
        while self.recent.len() > capacity {
            self.recent.pop_front();
        }
    }

    pub fn touch_all(&mut self) {
        self.recent.clear();
        self.position += 1;
    }

    /// The nodes changed since `position`, or `None` if the log no longer reaches that far.
    pub fn since(&self, position: u64) -> Option<impl Iterator<Item = Slot>> {
        let behind = usize::try_from(self.position.checked_sub(position)?).ok()?;
        Some(self.recent.range(self.recent.len().checked_sub(behind)?..).map(|slot| *slot as Slot))
    }
}
