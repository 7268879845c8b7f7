//! The filters prepared for one pod, run over every node at once or over one node under an overlay.

use std::cell::Cell;

use smallvec::{SmallVec, smallvec};

use super::{Cycle, Reason, Reasons, Sieve};
use crate::config::{Plugin, Point};
use crate::model::Pod;
use crate::state::{NodeSet, Nodes, Slot};

/// A PreFilter's verdict against every node.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub plugin: Plugin,
    pub reason: String,
}

/// Pods imagined onto one node and off it.
#[derive(Clone, Copy, Default)]
pub struct Overlay<'a> {
    pub added: &'a [&'a Pod],
    pub removed: &'a [&'a Pod],
    /// What `Filter::weigh` made of those pods.
    sums: &'a [i64],
}

impl Overlay<'_> {
    pub fn sum(&self, at: usize) -> i64 {
        self.sums.get(at).copied().unwrap_or(0)
    }
}

/// How many pods on a node pass a filter's test. A preemption trial judges one node again for
/// every pod that it puts back, so the last answer is kept.
#[derive(Default)]
pub(crate) struct ResidentCount(Cell<Option<(Slot, i64)>>);

impl ResidentCount {
    /// `test` must be the same at every call.
    pub fn get(&self, nodes: &Nodes, slot: Slot, test: impl Fn(&Pod) -> bool) -> i64 {
        if let Some((last, count)) = self.0.get()
            && last == slot
        {
            return count;
        }
        let count = nodes.residents(slot).iter().filter(|resident| test(&resident.pod)).count() as i64;
        self.0.set(Some((slot, count)));
        count
    }
}

pub trait Filter {
    /// Removes the nodes that `judge` would refuse with an empty overlay.
    fn sift(&self, sieve: &mut Sieve);

    /// Empty if the node passes.
    fn judge(&self, slot: Slot, overlay: Overlay<'_>) -> Reasons;

    /// How many running sums it keeps over an overlay's pods, or `None` if no pod can sway it.
    fn sums(&self) -> Option<usize> {
        None
    }

    /// Reports what another pod on the node contributes to each sum.
    fn weigh(&self, _slot: Slot, _other: &Pod, _add: &mut dyn FnMut(usize, i64)) {}

    /// Every way in which the node fails, with the numbers. Empty if the reasons say it all.
    fn details(&self, _slot: Slot) -> Vec<String> {
        Vec::new()
    }
}

/// `None` if the filter would pass every node.
pub type Prepared<'a> = Option<Box<dyn Filter + 'a>>;

type Entry<'a> = (Plugin, Box<dyn Filter + 'a>);

pub struct Filters<'a> {
    pub cycle: &'a Cycle<'a>,
    entries: Vec<Entry<'a>>,
    /// The only nodes to consider, when the pod's affinity lists them by name.
    named: Option<NodeSet>,
}

impl<'a> Filters<'a> {
    pub(in crate::plugins) fn new(
        cycle: &'a Cycle<'a>,
        entries: Vec<Entry<'a>>,
        named: Option<NodeSet>,
    ) -> Self {
        Self { cycle, entries, named }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Plugin, &dyn Filter)> {
        self.entries.iter().map(|(plugin, filter)| (*plugin, &**filter))
    }

    /// Leaves the feasible nodes alive. The first filter to fail on a node supplies its reasons.
    pub fn sift(&self, sieve: &mut Sieve) {
        if let Some(named) = &self.named {
            sieve.plugin = Some(Plugin::NodeAffinity);
            sieve.keep(named, Reason::NotNamed);
        }
        // Upstream gives the reasons that a node has with its nominees on it, so to record reasons those nodes are
        // tried first. Otherwise they are tried last, when the filters have usually left few of them.
        if sieve.is_recording() {
            self.sift_nominated_nodes(sieve);
        }
        for (plugin, filter) in self.iter() {
            sieve.plugin = Some(plugin);
            self.cycle.timed(Point::Filter, plugin, || filter.sift(sieve));
        }
        if !sieve.is_recording() {
            self.sift_nominated_nodes(sieve);
        }
    }

    /// Removes the nodes on which the pod does not fit beside the nominees that it must leave room for.
    fn sift_nominated_nodes(&self, sieve: &mut Sieve) {
        let nominations = &self.cycle.state.nominations;
        if nominations.is_empty() {
            return;
        }
        for slot in nominations.nodes().and(&sieve.alive).iter() {
            if self.rivals(slot).next().is_some()
                && let Some((plugin, reasons)) = self.trial(slot).verdict()
            {
                sieve.plugin = Some(plugin);
                sieve.reject_node(slot, reasons);
            }
        }
    }

    /// The pods nominated for the node that this one must leave room for.
    pub fn rivals(&self, slot: Slot) -> impl Iterator<Item = &'a Pod> {
        let Cycle { state, pod, policy, .. } = *self.cycle;
        let nominated =
            if state.nominations.is_empty() { &[] } else { state.nominations.on(state.nodes.name(slot)) };
        nominated
            .iter()
            .filter(move |other| !policy.may_evict(pod, other) && other.key != pod.key)
            .map(|other| &**other)
    }

    pub fn trial(&self, slot: Slot) -> Trial<'_> {
        let width = self.iter().filter_map(|(_, filter)| filter.sums()).sum();
        let rivals: SmallVec<_> = self.rivals(slot).collect();
        let sums = [smallvec![0; width], smallvec![0; width]];
        let mut trial = Trial { filters: self, slot, rivals: rivals.clone(), removed: Vec::new(), sums };
        rivals.into_iter().for_each(|rival| trial.shift(rival, 1, true));
        trial
    }
}

/// One node, with pods taken off it and put back.
pub struct Trial<'a> {
    filters: &'a Filters<'a>,
    slot: Slot,
    rivals: SmallVec<[&'a Pod; 2]>,
    removed: Vec<&'a Pod>,
    /// With the rivals, and without.
    sums: [SmallVec<[i64; 8]>; 2],
}

impl<'a> Trial<'a> {
    fn shift(&mut self, pod: &Pod, sign: i64, is_rival: bool) {
        let mut offset = 0;
        for (_, filter) in self.filters.iter() {
            let Some(width) = filter.sums() else { continue };
            filter.weigh(self.slot, pod, &mut |at, amount| {
                for sums in &mut self.sums[..if is_rival { 1 } else { 2 }] {
                    // Wrapping keeps a removal undoable whatever the quantities.
                    sums[offset + at] = sums[offset + at].wrapping_add(sign * amount);
                }
            });
            offset += width;
        }
    }

    pub fn remove(&mut self, pod: &'a Pod) {
        self.removed.push(pod);
        self.shift(pod, -1, false);
    }

    pub fn put_back(&mut self, pod: &'a Pod) {
        self.removed.retain(|other| !std::ptr::eq(*other, pod));
        self.shift(pod, 1, false);
    }

    /// The first filter that fails, if any does.
    pub fn verdict(&self) -> Option<(Plugin, Reasons)> {
        self.first_failure(true)
    }

    /// Skips the filters that no pod can sway, so it is valid only after `verdict` has passed.
    pub fn still_fits(&self) -> bool {
        self.first_failure(false).is_none()
    }

    fn first_failure(&self, includes_fixed: bool) -> Option<(Plugin, Reasons)> {
        let pass = |added: &[&Pod], mut sums: &[i64], includes_fixed: bool| {
            self.filters.iter().find_map(|(plugin, filter)| {
                let own = sums.split_off(..filter.sums().or(includes_fixed.then_some(0))?)?;
                let reasons = filter.judge(self.slot, Overlay { added, removed: &self.removed, sums: own });
                (!reasons.is_empty()).then_some((plugin, reasons))
            })
        };
        // A rival may never arrive, so the pod must also fit without it: affinity cannot lean on one.
        let alone = || if self.rivals.is_empty() { None } else { pass(&[], &self.sums[1], false) };
        pass(&self.rivals, &self.sums[0], includes_fixed).or_else(alone)
    }
}
