//! Counting the placed pods that an incoming pod's selectors match.
//!
//! An ordinary pod has a few small selectors, and the state keeps a tracker for each, so that its
//! replicas pay nothing. A pod with very many gets a [`PodIndex`] for each attempt instead. Trackers
//! for it would each start with a pass over the placed pods, and then tax every later placement.

use smallvec::SmallVec;

use super::{Cycle, Tuning};
use crate::model::{Interned, Pod, PodQuery, SpreadConstraint, TermKind};
use crate::state::{Counts, GroupSet, Matches, PodIndex, State};

type Query = Interned<PodQuery>;

/// The queries whose counts the pod's affinity terms and spread constraints read.
fn queries<'a>(pod: &'a Pod, spread: &'a [SpreadConstraint]) -> impl Iterator<Item = &'a Query> {
    let terms = pod.pod_affinity.terms.iter().filter(|term| term.kind != TermKind::Affinity);
    let constraints = spread.iter().filter(|constraint| constraint.counts_pods());
    terms
        .map(|term| &term.when_incoming)
        .chain(&pod.pod_affinity.companions)
        .chain(constraints.map(|constraint| &constraint.pods))
}

/// Roughly what it costs to try the query on one pod and count it, in look-ups of a label.
fn cost(query: &PodQuery) -> usize {
    let mut cost = 0;
    for matcher in &query.matchers {
        cost += 8 + matcher.namespaces.len() / 8;
        for selector in matcher.selector.iter().chain(&matcher.namespace_selector) {
            cost += selector.requirements().iter().map(|r| 1 + r.values.len() / 8).sum::<usize>();
        }
    }
    cost
}

fn is_trackable(pod: &Pod, spread: &[SpreadConstraint], tuning: &Tuning) -> bool {
    queries(pod, spread).map(|query| cost(query)).sum::<usize>() <= tuning.max_tracked_cost
}

/// Has the state keep counts for the pod's selectors from now on, unless it has too many.
pub fn track_selectors(state: &mut State, pod: &Pod, spread: &[SpreadConstraint], tuning: &Tuning) {
    if is_trackable(pod, spread, tuning) {
        for query in queries(pod, spread) {
            state.matches.track(query, tuning.tracker_bytes);
        }
    }
}

/// `None` for a pod whose selectors are tracked.
pub(super) fn index_for<'a>(
    state: &'a State,
    pod: &'a Pod,
    spread: &'a [SpreadConstraint],
    tuning: &Tuning,
) -> Option<Box<PodIndex<'a>>> {
    if is_trackable(pod, spread, tuning) {
        return None;
    }
    Some(Box::new(PodIndex::new(&state.matches, queries(pod, spread).map(|query| &**query))))
}

/// The pods that any of some queries selects. The queries must be those of the cycle's own pod.
pub(crate) struct Selection<'a> {
    matches: &'a Matches,
    queries: SmallVec<[&'a Query; 1]>,
    indexed: Option<(&'a PodIndex<'a>, GroupSet)>,
}

impl<'a> Selection<'a> {
    pub fn new(cycle: &'a Cycle<'a>, queries: impl IntoIterator<Item = &'a Query>) -> Self {
        let queries: SmallVec<[&Query; 1]> = queries.into_iter().collect();
        let indexed = cycle.pod_index().map(|index| {
            let mut groups = GroupSet::default();
            queries.iter().for_each(|query| groups.unite(&index.selected_by(query)));
            (index, groups)
        });
        Self { matches: &cycle.state.matches, queries, indexed }
    }

    /// How many of the pods each node holds. Without an index, there must be just one query.
    pub fn counts(&self) -> Counts {
        match &self.indexed {
            Some((index, groups)) => index.counts(groups),
            None => self.matches.counts(self.queries[0]),
        }
    }

    /// Whether the pod is counted, or would be once placed.
    pub fn contains(&self, pod: &Pod) -> bool {
        if let Some((index, groups)) = &self.indexed
            && let Some(position) = index.position(pod)
        {
            return groups.contains(position);
        }
        let skips = |query: &PodQuery| query.skips_terminating && pod.is_terminating;
        self.queries.iter().any(|query| !skips(query) && self.matches.covers(query, pod))
    }
}
