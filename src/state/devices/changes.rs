//! Which nodes a change to devices concerns, so that only their verdicts are worked out again.
//!
//! A change to devices on one node goes in the state's log of nodes. One that reaches further goes in the
//! [`WideLog`], with enough detail for a reader to see that most such changes do not concern its claims.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use smallvec::SmallVec;

use crate::model::{Device, DeviceSlice, DeviceTraits, Interned, Reach, Str};

/// A reader that is further behind than this starts afresh.
const MAX_WIDE_CHANGES: usize = 1024;
/// Listing the nodes of a larger pool at each change to it would cost more than the verdicts that it saves.
const MAX_LISTED_SLICES: usize = 64;

/// A change that concerns more nodes than one.
#[derive(Clone, PartialEq)]
pub enum WideChange {
    /// A device was taken or freed. That matters only to claims whose selectors it passes.
    Use { reach: Reach, traits: Interned<DeviceTraits> },
    /// Anything may have changed for these nodes.
    Supply(Reach),
    /// A pool that has counters became incomplete or invalid, or ceased to be. Every node can see that.
    Health,
}

/// What one update of the devices has touched.
#[derive(Default)]
pub(in crate::state) struct Affected {
    pub nodes: SmallVec<[Str; 2]>,
    pub(super) wide: Vec<WideChange>,
}

impl Affected {
    pub(super) fn add_reach(&mut self, reach: &Reach) {
        match reach {
            Reach::Node(name) if self.nodes.last() == Some(name) => {}
            Reach::Node(name) => self.nodes.push(name.clone()),
            _ => self.add_wide(WideChange::Supply(reach.clone())),
        }
    }

    pub(super) fn add_device(&mut self, device: &Device) {
        match &device.reach {
            Reach::Node(_) => self.add_reach(&device.reach),
            reach => self.add_wide(WideChange::Use { reach: reach.clone(), traits: device.traits.clone() }),
        }
    }

    pub(super) fn add_slices<'a>(&mut self, mut slices: impl Iterator<Item = &'a Arc<DeviceSlice>>) {
        for slice in slices.by_ref().take(MAX_LISTED_SLICES) {
            slice.reaches().for_each(|reach| self.add_reach(reach));
        }
        if slices.next().is_some() {
            self.add_reach(&Reach::AllNodes);
        }
    }

    pub(super) fn add_wide(&mut self, change: WideChange) {
        if self.wide.last() != Some(&change) {
            self.wide.push(change);
        }
    }
}

/// The latest wide changes.
///
/// Each has a stamp that no other change has, in this state or any copy of it. So a reader that was brought up to
/// date against another copy finds its stamp here only if it dates from before the two went their own ways.
#[derive(Clone, Default)]
pub struct WideLog {
    /// The stamp of the last change before those that are kept.
    start: u64,
    changes: VecDeque<(u64, WideChange)>,
}

impl WideLog {
    pub(crate) fn stamp(&self) -> u64 {
        self.changes.back().map_or(self.start, |(stamp, _)| *stamp)
    }

    /// The changes after the one with this stamp, or `None` if the log does not reach back to it.
    pub fn since(&self, stamp: u64) -> Option<impl Iterator<Item = &WideChange>> {
        let first = match stamp == self.start {
            true => 0,
            false => self.changes.binary_search_by_key(&stamp, |(stamp, _)| *stamp).ok()? + 1,
        };
        Some(self.changes.range(first..).map(|(_, change)| change))
    }

    pub(super) fn push(&mut self, change: WideChange) {
        static NEXT_STAMP: AtomicU64 = AtomicU64::new(1);
        self.changes.push_back((NEXT_STAMP.fetch_add(1, Relaxed), change));
        if self.changes.len() > MAX_WIDE_CHANGES
            && let Some((stamp, _)) = self.changes.pop_front()
        {
            self.start = stamp;
        }
    }
}
