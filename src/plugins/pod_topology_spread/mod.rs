//! PodTopologySpread: keeps matching pods even across the domains of a label.

mod filter;
mod score;

use std::borrow::Cow;

use smallvec::SmallVec;

use super::{Cycle, Declaration, Enabled, Eviction, Filtering, ObjectChange, Point, Profile, Reads, Reason};
use super::{Scoring, Selection, Waiter, Wake};
use crate::model::{Interned, Kind, Labels, Map, Owner, Pod, PodQuery, SpreadConstraint, Str};
use crate::state::{Counts, NodeSet, State};

pub(super) const PLUGIN: Declaration = Declaration {
    name: "PodTopologySpread",
    enabled: Enabled::ByDefault,
    pre_enqueue: None,
    filter: Some(Filtering {
        pre_filter: None,
        prepare: filter::prepare,
        reads: Reads::Arrangement,
        might_pass: None,
    }),
    score: Some(Scoring { default_weight: 2, score: score::score }),
    other_points: &[Point::PreFilter, Point::PreScore],
    // A departure lowers the fullest domain, and an arrival raises the emptiest. Either lessens the skew.
    wakes: &[
        Wake::DomainsChanged,
        Wake::PodLeft(may_count),
        Wake::PodArrived(may_count),
        Wake::Object(GROUPINGS, sways_defaults),
    ],
};

pub(crate) const SKEWED: Reason =
    Reason::Fixed("node(s) didn't match pod topology spread constraints", Eviction::CanHelp);
pub(crate) const LABEL_MISSING: Reason = Reason::Fixed(
    "node(s) didn't match pod topology spread constraints (missing required label)",
    Eviction::CannotHelp,
);

/// The kinds whose selectors say which pods a default constraint counts.
pub(super) const GROUPINGS: &[Kind] =
    &[Kind::Service, Kind::ReplicationController, Kind::ReplicaSet, Kind::StatefulSet];
const MAX_CACHED_DEFAULTS: usize = 1 << 15;

/// Whether one of the waiting pod's hard constraints may count the other pod.
fn may_count(waiter: &Waiter<'_>, other: &Pod) -> bool {
    if waiter.spread().is_empty() {
        return has_hard_defaults(waiter.profile) && *waiter.namespace() == other.key.namespace;
    }
    let mut hard = waiter.spread().iter().filter(|constraint| constraint.is_hard);
    hard.any(|constraint| waiter.state.matches.covers(&constraint.pods, other))
}

fn has_hard_defaults(profile: &Profile) -> bool {
    profile.args.default_spread.iter().any(|spec| spec.when_unsatisfiable != "ScheduleAnyway")
}

fn sways_defaults(waiter: &Waiter<'_>, change: &ObjectChange<'_>) -> bool {
    waiter.spread().is_empty() && *waiter.namespace() == change.key.namespace
}

type Constraints = Interned<Vec<SpreadConstraint>>;

/// All that decides a pod's default constraints.
#[derive(PartialEq, Eq, Hash)]
struct Replica {
    profile: usize,
    namespace: Str,
    labels: Interned<Labels>,
    controller: Option<Interned<Owner>>,
}

/// Remembers the default constraints of each sort of replica.
///
/// A pod without constraints gets the profile's, which count the pods that share its Services and its controller.
#[derive(Default)]
pub(crate) struct Defaults {
    /// The version of the Services and controllers that the entries were made from.
    version: u64,
    by_replica: Map<Replica, Constraints>,
}

impl Defaults {
    /// The constraints that apply to the pod: its own if it has any. `index` is the profile's.
    pub fn constraints(&mut self, state: &State, index: usize, profile: &Profile, pod: &Pod) -> Constraints {
        if !pod.spread.is_empty() || state.groupings.version() == 0 {
            return pod.spread.clone();
        }
        if self.version != state.groupings.version() || self.by_replica.len() >= MAX_CACHED_DEFAULTS {
            *self = Self { version: state.groupings.version(), by_replica: Map::default() };
        }
        let replica = Replica {
            profile: index,
            namespace: pod.key.namespace.clone(),
            labels: pod.labels.clone(),
            controller: pod.controller.clone(),
        };
        let constraints = self.by_replica.entry(replica).or_insert_with(|| {
            let selector = state.groupings.default_selector(pod);
            if selector.is_empty() {
                return pod.spread.clone();
            }
            let pods = Interned::new(PodQuery::in_namespace(&pod.key.namespace, Some(selector), true));
            Interned::new(profile.args.default_spread.iter().map(|spec| spec.over(pods.clone())).collect())
        });
        constraints.clone()
    }
}

/// The `DoNotSchedule` constraints.
fn hard_constraints<'a>(cycle: &Cycle<'a>) -> SmallVec<[&'a SpreadConstraint; 2]> {
    cycle.spread.iter().filter(|constraint| constraint.is_hard).collect()
}

/// The `ScheduleAnyway` constraints.
fn soft_constraints<'a>(cycle: &Cycle<'a>) -> SmallVec<[&'a SpreadConstraint; 2]> {
    cycle.spread.iter().filter(|constraint| !constraint.is_hard).collect()
}

/// The pods that the constraint counts, or `None` if it counts none.
fn selection<'a>(cycle: &'a Cycle<'a>, constraint: &'a SpreadConstraint) -> Option<Selection<'a>> {
    constraint.counts_pods().then(|| Selection::new(cycle, [&constraint.pods]))
}

fn counts_of(selection: Option<&Selection<'_>>) -> Counts {
    selection.map(Selection::counts).unwrap_or_default()
}

/// Narrows `nodes` to those that have every constraint's key. Usually all do, and then the set is not copied.
fn with_all_keys<'n>(
    cycle: &Cycle<'_>,
    constraints: &[&SpreadConstraint],
    nodes: &'n NodeSet,
) -> Cow<'n, NodeSet> {
    let mut nodes = Cow::Borrowed(nodes);
    for constraint in constraints {
        let labelled = cycle.state.nodes.topology(&constraint.topology_key).labelled();
        if labelled.is_empty() {
            return Cow::default();
        }
        if labelled.len() < cycle.state.nodes.len() {
            nodes.to_mut().intersect(&labelled.to_set());
        }
    }
    nodes
}

/// Those of `nodes` whose pods the constraint counts.
fn counted_nodes<'n>(
    cycle: &Cycle<'_>,
    constraint: &SpreadConstraint,
    mut nodes: Cow<'n, NodeSet>,
) -> Cow<'n, NodeSet> {
    if constraint.honors_affinity && cycle.pod.node_affinity.restricts() {
        nodes.to_mut().intersect(cycle.admitted());
    }
    if constraint.honors_taints {
        cycle.state.nodes.hard_taints().retain_tolerated(&cycle.tolerations(), nodes.to_mut());
    }
    nodes
}

/// `None` if the set is that of all nodes, by which nothing need be narrowed.
fn unless_all<'n>(cycle: &Cycle<'_>, nodes: &'n NodeSet) -> Option<&'n NodeSet> {
    (!std::ptr::eq(nodes, cycle.state.nodes.live())).then_some(nodes)
}

/// The nodes whose domains a hard constraint compares.
pub(crate) fn compared_nodes(cycle: &Cycle<'_>, constraint: &SpreadConstraint) -> NodeSet {
    let labelled = with_all_keys(cycle, &hard_constraints(cycle), cycle.state.nodes.live());
    counted_nodes(cycle, constraint, labelled).into_owned()
}
