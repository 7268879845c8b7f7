//! Bounds the work of allocation. The engine reads no clock, so work is counted in steps of some tens of nanoseconds.

use std::cell::Cell;

use super::allocator::Failure;

/// How long one pod may search before other pods get a turn.
const STEPS_PER_SLICE: usize = 250_000;
/// How long the search on one node may take. It stands in for upstream's timeout.
const STEPS_PER_NODE: usize = 1_000_000;

/// The steps that have been taken for one pod.
pub struct Budget {
    slice_limit: usize,
    in_slice: Cell<usize>,
    /// This count decides a node's verdict, so it never depends on what was cached.
    on_node: Cell<usize>,
}

impl Budget {
    /// For a search of many nodes, which pauses when its slice is used up.
    pub(crate) fn one_slice() -> Self {
        Self { slice_limit: STEPS_PER_SLICE, ..Self::unsliced() }
    }

    /// For a caller that needs an answer about one node now.
    pub(crate) fn unsliced() -> Self {
        Self { slice_limit: usize::MAX, in_slice: Cell::new(0), on_node: Cell::new(0) }
    }

    pub(crate) fn is_slice_over(&self) -> bool {
        self.in_slice.get() > self.slice_limit
    }

    pub(crate) fn begin_node(&self) {
        self.on_node.set(0);
    }

    /// Counts steps of the search on the current node.
    #[inline]
    pub fn spend(&self, steps: usize) -> Result<(), Failure> {
        self.spend_in_slice(steps);
        self.spend_on_node(steps)
    }

    /// Counts steps towards the node's limit alone.
    #[inline]
    pub(crate) fn spend_on_node(&self, steps: usize) -> Result<(), Failure> {
        self.on_node.set(self.on_node.get() + steps);
        if self.on_node.get() > STEPS_PER_NODE { Err(Failure::TooLong) } else { Ok(()) }
    }

    /// Counts work that must have no bearing on the node's verdict.
    pub(crate) fn spend_in_slice(&self, steps: usize) {
        self.in_slice.set(self.in_slice.get() + steps);
    }

    /// Counts work whose result has just been cached. The search may pause here, even in the middle of a node,
    /// because it will get further when it starts that node again.
    pub(crate) fn spend_on_cache(&self, steps: usize) -> Result<(), Failure> {
        self.spend_in_slice(steps);
        if self.is_slice_over() { Err(Failure::Paused) } else { Ok(()) }
    }
}
