//! What a plugin may read during one attempt: one pod, one profile and one state.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::time::Duration;

use super::{Point, Profile, selection};
use crate::model::{AffinityTerm, Interned, Pod, SpreadConstraint, Toleration};
use crate::plugins::eviction_policy::EvictionPolicy;
use crate::plugins::{Plugin, dynamic_resources, fragmentation, volume_binding};
use crate::state::{Counts, NodeSet, PodIndex, State};

/// Limits that trade memory for speed. None of them can change a decision.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// Sizes of pod whose scores are kept. Each takes up to a little over two bytes for every node.
    pub max_columns: usize,
    /// A size of pod whose column is more changes behind than this has its scores estimated.
    pub max_exact_repairs: usize,
    /// The memory for counts of the pods that each selector matches.
    pub tracker_bytes: usize,
    /// A pod whose selectors cost more than this to try on one placed pod gets no trackers.
    pub max_tracked_cost: usize,
    /// If it might have many more distinct raw scores than this, a plugin keeps one score for each node.
    pub max_cells: usize,
    /// Slots left empty after each node, so that a test can spread a few nodes as widely as a large cluster.
    pub slot_gap: usize,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            max_columns: 1024,
            max_exact_repairs: 256,
            tracker_bytes: 64 << 20,
            max_tracked_cost: 256,
            max_cells: 256,
            slot_gap: 0,
        }
    }
}

impl Tuning {
    /// For tests: every cache overflows constantly, and a few nodes span many chunks.
    pub const TINY: Self = Self {
        max_columns: 2,
        max_exact_repairs: 1,
        tracker_bytes: 600,
        max_tracked_cost: 20,
        max_cells: 2,
        slot_gap: 150,
    };
}

/// How long one plugin took at one point, for the metrics.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub point: Point,
    pub plugin: Plugin,
    pub elapsed: Duration,
}

/// Times plugins on a clock that the caller supplies, or not at all.
#[derive(Default)]
pub(crate) struct Stopwatch {
    pub clock: Option<fn() -> Duration>,
    pub timings: RefCell<Vec<Timing>>,
}

impl Stopwatch {
    pub fn timed<T>(&self, point: Point, plugin: Plugin, work: impl FnOnce() -> T) -> T {
        let Some(clock) = self.clock else { return work() };
        let start = clock();
        let result = work();
        self.timings.borrow_mut().push(Timing { point, plugin, elapsed: clock().saturating_sub(start) });
        result
    }
}

/// Answers about volumes and devices that outlive one pod. They belong to whoever is asking, never to the state.
#[derive(Default)]
pub(crate) struct SupplyCaches {
    pub volumes: volume_binding::Cache,
    pub devices: dynamic_resources::Cache,
    pub fragmentation: fragmentation::Cache,
}

/// What the judge lends to a [`Cycle`].
pub(crate) struct Tools<'a> {
    pub tuning: &'a Tuning,
    pub policy: &'a dyn EvictionPolicy,
    pub stopwatch: &'a Stopwatch,
    pub lacking_room: &'a NodeSet,
    pub caches: &'a SupplyCaches,
}

/// One attempt to schedule one pod, which kube-scheduler calls a scheduling cycle. The state cannot change while
/// it lasts. What several plugins need is worked out here, at most once.
pub struct Cycle<'a> {
    pub state: &'a State,
    pub profile: &'a Profile,
    pub pod: &'a Pod,
    /// The pod's own constraints, or the profile's defaults for it.
    pub spread: &'a [SpreadConstraint],
    pub tuning: &'a Tuning,
    pub policy: &'a dyn EvictionPolicy,
    /// Where the pod's requests do not fit.
    pub(crate) lacking_room: &'a NodeSet,
    pub(crate) caches: &'a SupplyCaches,
    stopwatch: &'a Stopwatch,
    admitted: OnceCell<NodeSet>,
    pod_index: Option<Box<PodIndex<'a>>>,
    covering_terms: OnceCell<Vec<(Interned<AffinityTerm>, Counts)>>,
}

impl<'a> Cycle<'a> {
    pub(crate) fn new(
        state: &'a State,
        profile: &'a Profile,
        pod: &'a Pod,
        spread: &'a [SpreadConstraint],
        Tools { tuning, policy, stopwatch, lacking_room, caches }: Tools<'a>,
    ) -> Self {
        Self {
            state,
            profile,
            pod,
            spread,
            tuning,
            policy,
            lacking_room,
            caches,
            stopwatch,
            admitted: OnceCell::new(),
            pod_index: selection::index_for(state, pod, spread, tuning),
            covering_terms: OnceCell::new(),
        }
    }

    /// Those of the pod's tolerations that are in force.
    pub(crate) fn tolerations(&self) -> Cow<'a, [Toleration]> {
        self.pod.tolerations_under(&self.state.features)
    }

    /// The nodes that the pod's selector and required node affinity admit.
    pub(crate) fn admitted(&self) -> &NodeSet {
        if !self.pod.node_affinity.restricts() {
            return self.state.nodes.live();
        }
        self.admitted.get_or_init(|| self.state.nodes.admitted_by(&self.pod.node_affinity))
    }

    /// The placed pods, indexed for this pod's selectors, if it has too many to track.
    pub(crate) fn pod_index(&self) -> Option<&PodIndex<'a>> {
        self.pod_index.as_deref()
    }

    /// The terms of placed pods that select the pod, with the pods that carry each.
    pub(crate) fn covering_terms(&self) -> &[(Interned<AffinityTerm>, Counts)] {
        self.covering_terms.get_or_init(|| self.state.matches.terms_covering(self.pod))
    }

    pub(crate) fn timed<T>(&self, point: Point, plugin: Plugin, work: impl FnOnce() -> T) -> T {
        self.stopwatch.timed(point, plugin, work)
    }
}
