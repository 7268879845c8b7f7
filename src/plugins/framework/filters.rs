//! The filters prepared for one pod, and how they are run over every node at once.

use std::cell::Cell;

use super::{Cycle, Eviction, Point, Reason, Reasons, Shortlist, Sieve, Trial};
use crate::model::Pod;
use crate::plugins::Plugin;
use crate::state::{Nodes, Slot};

const DEVICES_HELD: Reason =
    Reason::Fixed("node(s) had their devices held for a pod group", Eviction::CannotHelp);

/// One plugin's rule, made ready for one pod.
///
/// The rule is written twice. [`sift`](Self::sift) is the fast form, which scheduling uses: it works on sets of
/// nodes. [`judge`](Self::judge) is the plain form, which preemption and `explain` use: it looks at one node, and
/// can imagine pods onto it and off it. A test holds every filter's two forms to the same answers.
pub trait Filter {
    /// Removes the nodes that `judge` would refuse with an empty overlay.
    fn sift(&self, sieve: &mut Sieve);

    /// Why the node will not do, once the overlay's pods have come and gone. It is empty if the node passes.
    fn judge(&self, slot: Slot, overlay: Overlay<'_>) -> Reasons;

    /// Whether the node still passes just before the pod is bound, when its claims have been written.
    fn still_admits(&self, slot: Slot) -> bool {
        self.judge(slot, Overlay::default()).is_empty()
    }

    /// How many running sums it keeps over an overlay's pods, or `None` if no pod can sway it. A filter with a
    /// reason that eviction can help must return `Some`.
    fn sums(&self) -> Option<usize> {
        None
    }

    /// Reports what another pod on the node contributes to each sum, by calling `add(which_sum, amount)`.
    fn weigh(&self, _slot: Slot, _other: &Pod, _add: &mut dyn FnMut(usize, i64)) {}

    /// For `explain`: every way in which the node fails, with the numbers. Empty if the reasons say it all.
    fn details(&self, _slot: Slot) -> Vec<String> {
        Vec::new()
    }
}

/// `None` if the filter would pass every node.
pub type Prepared<'a> = Option<Box<dyn Filter + 'a>>;

/// A PreFilter's verdict against every node.
#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub plugin: Plugin,
    pub reason: String,
}

/// Pods imagined onto one node and off it. The default leaves the node as it is.
#[derive(Clone, Copy, Default)]
pub struct Overlay<'a> {
    pub added: &'a [&'a Pod],
    pub removed: &'a [&'a Pod],
    pub(super) sums: &'a [i64],
}

impl Overlay<'_> {
    /// What [`Filter::weigh`] gave this sum for the added pods, less what it gave for the removed ones.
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

/// The filters that have something to say about one pod, in the profile's order.
pub struct Filters<'a> {
    pub cycle: &'a Cycle<'a>,
    entries: Vec<(Plugin, Box<dyn Filter + 'a>)>,
    shortlists: Vec<(Plugin, Shortlist)>,
}

impl<'a> Filters<'a> {
    pub(super) fn new(cycle: &'a Cycle<'a>) -> Self {
        Self { cycle, entries: Vec::new(), shortlists: Vec::new() }
    }

    pub(super) fn push(&mut self, plugin: Plugin, filter: Box<dyn Filter + 'a>) {
        self.entries.push((plugin, filter));
    }

    pub(super) fn narrow(&mut self, plugin: Plugin, shortlist: Shortlist) {
        self.shortlists.push((plugin, shortlist));
    }

    pub fn iter(&self) -> impl Iterator<Item = (Plugin, &dyn Filter)> {
        self.entries.iter().map(|(plugin, filter)| (*plugin, &**filter))
    }

    /// Leaves the feasible nodes alive. The first filter to fail on a node supplies its reasons.
    pub fn sift(&self, sieve: &mut Sieve) {
        for (plugin, shortlist) in &self.shortlists {
            sieve.hand_to(*plugin);
            sieve.keep(&shortlist.nodes, shortlist.reason.clone());
        }
        // Upstream gives the reasons that a node has with its nominees on it, so to record reasons those nodes are
        // tried first. Otherwise they are tried last, when the filters have usually left few of them. They are also last
        // for a pod in a queue, which upstream does not have, and whose reclaim can put nominees on every node.
        let are_nominees_first = sieve.is_recording() && self.cycle.pod.queue.is_none();
        if are_nominees_first {
            self.sift_nominated_nodes(sieve);
        }
        for (plugin, filter) in self.iter() {
            sieve.hand_to(plugin);
            self.cycle.timed(Point::Filter, plugin, || filter.sift(sieve));
        }
        if !are_nominees_first {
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
            if self.may_take_gangs_devices(slot) {
                sieve.hand_to(Plugin::DefaultPreemption);
                sieve.reject_node(slot, DEVICES_HELD.into());
            } else if self.rivals(slot).next().is_some()
                && let Some((plugin, reasons)) = self.trial(slot).verdict()
            {
                sieve.hand_to(plugin);
                sieve.reject_node(slot, reasons);
            }
        }
    }

    /// A nomination reserves no device. A gang's victims free theirs one by one, and if other pods took those, the
    /// gang would have evicted in vain. So pods that need devices are kept off the node altogether. The same goes
    /// for a single pod that has reclaimed room for its queue.
    fn may_take_gangs_devices(&self, slot: Slot) -> bool {
        let may_have_devices = |pod: &Pod| !pod.device_claims.is_empty() || pod.extended_requests.is_some();
        self.iter().any(|(plugin, _)| plugin == Plugin::DynamicResources)
            && self
                .rivals(slot)
                .any(|rival| (rival.gang.is_some() || rival.queue.is_some()) && may_have_devices(rival))
    }

    /// The other pods that are nominated for the node, and that this one must leave room for because it may not
    /// evict them.
    pub(crate) fn rivals(&self, slot: Slot) -> impl Iterator<Item = &'a Pod> {
        let Cycle { state, pod, policy, .. } = *self.cycle;
        let nominated =
            if state.nominations.is_empty() { &[] } else { state.nominations.on(state.nodes.name(slot)) };
        nominated
            .iter()
            .filter(move |other| !policy.may_evict(pod, other) && other.key != pod.key)
            .map(|other| &**other)
    }

    /// Starts an experiment on one node.
    pub fn trial(&self, slot: Slot) -> Trial<'_> {
        Trial::new(self, slot)
    }
}
