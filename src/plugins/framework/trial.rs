//! Judges one node again and again, as pods are taken off it and put back.

use smallvec::{SmallVec, smallvec};

use super::{Filters, Overlay, Reasons};
use crate::model::Pod;
use crate::plugins::Plugin;
use crate::state::Slot;

/// Every filter's running sums, one filter after another.
type Sums = SmallVec<[i64; 8]>;

/// An experiment on one node. It changes nothing in the state: each filter keeps running sums over the pods that
/// have been moved, so moving one more costs the same however many there are.
pub struct Trial<'a> {
    filters: &'a Filters<'a>,
    slot: Slot,
    /// See [`Filters::rivals`]. They are imagined onto the node for the whole trial.
    rivals: SmallVec<[&'a Pod; 2]>,
    removed: Vec<&'a Pod>,
    with_rivals: Sums,
    without_rivals: Sums,
}

/// Which filters to run.
#[derive(Clone, Copy, PartialEq)]
enum Which {
    All,
    /// Those whose verdict another pod can change.
    SwayedByPods,
}

/// Calls `add` with the position and amount of everything that the pod contributes to the filters' sums.
fn weigh(filters: &Filters<'_>, slot: Slot, pod: &Pod, mut add: impl FnMut(usize, i64)) {
    let mut offset = 0;
    for (_, filter) in filters.iter() {
        if let Some(width) = filter.sums() {
            filter.weigh(slot, pod, &mut |at, amount| add(offset + at, amount));
            offset += width;
        }
    }
}

impl<'a> Trial<'a> {
    pub(super) fn new(filters: &'a Filters<'a>, slot: Slot) -> Self {
        let width = filters.iter().filter_map(|(_, filter)| filter.sums()).sum();
        let rivals: SmallVec<[&Pod; 2]> = filters.rivals(slot).collect();
        let mut with_rivals: Sums = smallvec![0; width];
        for rival in &rivals {
            weigh(filters, slot, rival, |at, amount| with_rivals[at] = with_rivals[at].wrapping_add(amount));
        }
        Self { filters, slot, rivals, removed: Vec::new(), with_rivals, without_rivals: smallvec![0; width] }
    }

    pub fn remove(&mut self, pod: &'a Pod) {
        self.removed.push(pod);
        self.count(pod, i64::wrapping_sub);
    }

    pub(crate) fn put_back(&mut self, pod: &'a Pod) {
        self.removed.retain(|other| !std::ptr::eq(*other, pod));
        self.count(pod, i64::wrapping_add);
    }

    /// The arithmetic wraps, so that putting a pod back undoes its removal whatever its quantities.
    fn count(&mut self, pod: &Pod, apply: impl Fn(i64, i64) -> i64) {
        weigh(self.filters, self.slot, pod, |at, amount| {
            self.with_rivals[at] = apply(self.with_rivals[at], amount);
            self.without_rivals[at] = apply(self.without_rivals[at], amount);
        });
    }

    /// The first filter that fails, if any does.
    pub fn verdict(&self) -> Option<(Plugin, Reasons)> {
        self.first_failure(Which::All)
    }

    /// Skips the filters that no pod can sway, so it is valid only after `verdict` has passed.
    pub(crate) fn still_fits(&self) -> bool {
        self.first_failure(Which::SwayedByPods).is_none()
    }

    fn first_failure(&self, which: Which) -> Option<(Plugin, Reasons)> {
        let failure = self.run(which, &self.rivals, &self.with_rivals);
        if failure.is_some() || self.rivals.is_empty() {
            return failure;
        }
        // A rival may never arrive, so the pod must also fit without it. Its affinity cannot count on one.
        self.run(Which::SwayedByPods, &[], &self.without_rivals)
    }

    fn run(&self, which: Which, added: &[&Pod], mut sums: &[i64]) -> Option<(Plugin, Reasons)> {
        for (plugin, filter) in self.filters.iter() {
            let width = match filter.sums() {
                Some(width) => width,
                None if which == Which::All => 0,
                None => continue,
            };
            let (own, rest) = sums.split_at(width);
            sums = rest;
            let reasons = filter.judge(self.slot, Overlay { added, removed: &self.removed, sums: own });
            if !reasons.is_empty() {
                return Some((plugin, reasons));
            }
        }
        None
    }
}
