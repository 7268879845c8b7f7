//! PodTopologySpread: keeps matching pods even across the domains of a label.

mod filter;
mod score;

use smallvec::SmallVec;

pub(super) use filter::prepare;
pub(super) use score::score;

use super::Cycle;
use crate::config::Profile;
use crate::model::{Interned, Labels, Map, Owner, Pod, PodQuery, SpreadConstraint, Str};
use crate::plugins::Selection;
use crate::state::{Counts, NodeSet, State};

type Constraints = Interned<Vec<SpreadConstraint>>;
type Replica = (usize, Str, Interned<Labels>, Option<Interned<Owner>>);

const MAX_CACHED_DEFAULTS: usize = 1 << 15;

/// The profile's default constraints, applied to each kind of replica.
#[derive(Default)]
pub struct Defaults {
    version: u64,
    by_replica: Map<Replica, Constraints>,
}

impl Defaults {
    /// The constraints that apply to the pod: its own if it has any.
    pub fn constraints(
        &mut self,
        state: &State,
        (index, profile): (usize, &Profile),
        pod: &Pod,
    ) -> Constraints {
        if !pod.spread.is_empty() || state.groupings.version() == 0 {
            return pod.spread.clone();
        }
        if self.version != state.groupings.version() || self.by_replica.len() >= MAX_CACHED_DEFAULTS {
            *self = Self { version: state.groupings.version(), by_replica: Map::default() };
        }
        let replica = (index, pod.key.namespace.clone(), pod.labels.clone(), pod.controller.clone());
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

fn of_kind<'a>(cycle: &Cycle<'a>, is_hard: bool) -> SmallVec<[&'a SpreadConstraint; 2]> {
    cycle.spread.iter().filter(|constraint| constraint.is_hard == is_hard).collect()
}

/// The pods that the constraint counts, or `None` if it counts none.
fn selection<'a>(cycle: &'a Cycle<'a>, constraint: &'a SpreadConstraint) -> Option<Selection<'a>> {
    constraint.counts_pods().then(|| Selection::new(cycle, [&constraint.pods]))
}

fn counts_of(selection: Option<&Selection<'_>>) -> Counts {
    selection.map(Selection::counts).unwrap_or_default()
}

/// Narrows `nodes` to those that have every constraint's key.
fn with_all_keys(cycle: &Cycle<'_>, constraints: &[&SpreadConstraint], nodes: &NodeSet) -> NodeSet {
    let mut nodes = nodes.clone();
    for constraint in constraints {
        let labelled = cycle.state.nodes.topology(&constraint.topology_key).labelled();
        if labelled.is_empty() {
            return NodeSet::default();
        }
        if labelled.len() < cycle.state.nodes.len() {
            nodes.intersect(&labelled.to_set());
        }
    }
    nodes
}

/// Those of `nodes` whose pods the constraint counts.
fn counted_nodes(cycle: &Cycle<'_>, constraint: &SpreadConstraint, mut nodes: NodeSet) -> NodeSet {
    if constraint.honors_affinity && cycle.pod.node_affinity.restricts() {
        nodes.intersect(cycle.admitted());
    }
    if constraint.honors_taints {
        cycle.state.nodes.hard_taints().retain_tolerated(&cycle.pod.tolerations, &mut nodes);
    }
    nodes
}

/// The nodes whose domains a hard constraint compares.
pub fn compared_nodes(cycle: &Cycle<'_>, constraint: &SpreadConstraint) -> NodeSet {
    counted_nodes(cycle, constraint, with_all_keys(cycle, &of_kind(cycle, true), cycle.state.nodes.live()))
}
