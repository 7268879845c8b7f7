//! What a plugin says about itself. The configuration, the judge, preemption and the queue all work from this.

use super::{Cycle, Prepared, Reason, Scores, Waiter, Wake};
use crate::model::{Features, Gate, Node, Pod};
use crate::state::{NodeSet, Slot, State};

/// An extension point: a step in a pod's life at which plugins run. The names are kube-scheduler's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Point {
    PreEnqueue,
    QueueSort,
    PreFilter,
    Filter,
    PostFilter,
    PreScore,
    Score,
    Reserve,
    Permit,
    PreBind,
    Bind,
    PostBind,
    // Later releases have these for groups of pods. A configuration may name them.
    PlacementGenerate,
    PlacementScore,
    PodGroupPostFilter,
}

impl Point {
    pub(super) const COUNT: usize = Self::PodGroupPostFilter as usize + 1;
}

/// All of one plugin. No part has a default, so a plugin cannot leave one out by accident:
///
/// ```
/// # use kube_berth::plugins::{Declaration, Enabled};
/// const PLUGIN: Declaration = Declaration {
///     name: "Idle",
///     enabled: Enabled::OnRequest,
///     pre_enqueue: None,
///     filter: None,
///     score: None,
///     other_points: &[],
///     wakes: &[],
/// };
/// ```
///
/// The same plugin does not compile if it is silent about what wakes the pods that it refuses:
///
/// ```compile_fail,E0063
/// # use kube_berth::plugins::{Declaration, Enabled};
/// const PLUGIN: Declaration = Declaration {
///     name: "Idle",
///     enabled: Enabled::OnRequest,
///     pre_enqueue: None,
///     filter: None,
///     score: None,
///     other_points: &[],
/// };
/// ```
pub struct Declaration {
    /// Its name in the configuration, in metrics and in `explain`.
    pub name: &'static str,
    pub enabled: Enabled,
    /// Says why the pod may not be tried yet. The pod is then gated, and gets no condition and no Event.
    pub pre_enqueue: Option<fn(&State, &Pod) -> Option<String>>,
    pub filter: Option<Filtering>,
    pub score: Option<Scoring>,
    /// The further points at which a configuration may name it. At these the engine does the plugin's work, or
    /// kube-scheduler has a step that we do not need, as with every PreScore.
    pub other_points: &'static [Point],
    /// The changes that can help a pod which it refused. A new or changed node need not be listed: whichever plugin
    /// refused a pod, the pod is tried again if it might fit that node.
    pub wakes: &'static [Wake],
}

/// When a plugin runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Enabled {
    /// In every profile that does not disable it.
    ByDefault,
    /// As `ByDefault`, but only while the gate is on. An upgrade of the cluster may turn the gate on while we run.
    WithGate(Gate),
    /// Only in a profile that enables it.
    OnRequest,
    /// No profile can name it. It is set up elsewhere in the configuration.
    OutsideProfiles,
}

/// How a plugin refuses nodes. Each [`Reason`] that it gives says whether an eviction can help.
pub struct Filtering {
    pub pre_filter: Option<PreFilter>,
    /// Gathers what the filter needs to know about this pod. It runs for every pod, so it should return `None`
    /// quickly for a pod that the plugin has no interest in.
    pub prepare: for<'a> fn(&'a Cycle<'a>) -> Prepared<'a>,
    pub reads: Reads,
    /// A cheap test that saves waking a pod for a node that it cannot use. It must never fail a node that the
    /// filter would pass, whether as things stand or after evictions.
    pub might_pass: Option<fn(&Waiter<'_>, Slot, &Node) -> bool>,
}

/// A check of the pod alone, before any node is looked at. An error refuses every node, and becomes the message.
pub enum PreFilter {
    Checks(fn(&Cycle<'_>) -> Result<(), String>),
    /// It may also name the only nodes that are worth filtering.
    Narrows(fn(&Cycle<'_>) -> Result<Option<Shortlist>, String>),
}

/// The only nodes that a pod could use, and the reason to give for all the others.
pub struct Shortlist {
    pub nodes: NodeSet,
    pub reason: Reason,
}

/// What a filter's verdict on one node depends on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reads {
    /// Only the node, the pods on it, and the incoming pod's requests, ports, tolerations and node affinity.
    /// Preemption may then reuse what it learnt about a node for the next such pod, until that node changes.
    OwnNode,
    /// Anything else besides, such as claims or the pod's labels. This is the safe choice.
    Anything,
    /// How pods are arranged over many nodes. Later pods are placed on the strength of this one, so the filter is
    /// not run again while the pod waits to be bound.
    Arrangement,
}

/// How a plugin ranks the nodes that fit.
pub struct Scoring {
    pub default_weight: i32,
    /// Gives each of the nodes from 0 to 100, or returns `None` if the plugin has no opinion on this pod.
    pub score: fn(&Cycle<'_>, &NodeSet) -> Option<Scores>,
}

impl Declaration {
    /// Whether a configuration may enable the plugin at the point.
    pub(crate) fn implements(&self, point: Point) -> bool {
        let has_function = match point {
            Point::PreEnqueue => self.pre_enqueue.is_some(),
            Point::PreFilter => self.filter.as_ref().is_some_and(|filter| filter.pre_filter.is_some()),
            Point::Filter => self.filter.is_some(),
            Point::Score => self.score.is_some(),
            Point::QueueSort | Point::PostFilter | Point::PreScore | Point::Reserve => false,
            Point::Permit | Point::PreBind | Point::Bind | Point::PostBind => false,
            Point::PlacementGenerate | Point::PlacementScore | Point::PodGroupPostFilter => false,
        };
        has_function || self.other_points.contains(&point)
    }

    /// Whether the cluster's features let it run, in a profile that has it.
    #[inline(always)]
    pub(in crate::plugins) fn is_available(&self, features: &Features) -> bool {
        match self.enabled {
            Enabled::WithGate(gate) => features.gates.is_on(gate),
            Enabled::ByDefault | Enabled::OnRequest | Enabled::OutsideProfiles => true,
        }
    }
}
