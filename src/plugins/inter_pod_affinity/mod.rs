//! InterPodAffinity: places pods near some pods and away from others.

mod filter;
mod score;

use std::collections::BTreeMap;

use super::{Cycle, Declaration, Enabled, Eviction, Filtering, ObjectChange, Point, Reads, Reason, Scoring};
use super::{Waiter, Wake};
use crate::model::{AffinityTerm, Kind, Pod, Str, TermKind};
use crate::state::{Counts, DomainCounts};

pub(super) const PLUGIN: Declaration = Declaration {
    name: "InterPodAffinity",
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
    wakes: &[
        Wake::DomainsChanged,
        Wake::PodLeft(departure_helps),
        Wake::PodArrived(|waiter, arrived| selects(waiter, TermKind::Affinity, arrived)),
        // Terms may select namespaces by their labels.
        Wake::Object(&[Kind::Namespace], ObjectChange::always),
    ],
};

// kube-scheduler does not evict to meet affinity, although a pod that is first of its group could gain by it.
pub(crate) const AFFINITY_UNMET: Reason =
    Reason::Fixed("node(s) didn't match pod affinity rules", Eviction::CannotHelp);
pub(crate) const ANTI_AFFINITY_UNMET: Reason =
    Reason::Fixed("node(s) didn't match pod anti-affinity rules", Eviction::CanHelp);
const REPELLED: Reason =
    Reason::Fixed("node(s) didn't satisfy existing pods anti-affinity rules", Eviction::CanHelp);

/// Whether one of the waiting pod's terms of this kind selects the other pod.
fn selects(waiter: &Waiter<'_>, kind: TermKind, other: &Pod) -> bool {
    waiter.pod_affinity().of_kind(kind).any(|term| waiter.state.matches.covers(&term.when_incoming, other))
}

fn departure_helps(waiter: &Waiter<'_>, gone: &Pod) -> bool {
    let may_have_repelled = gone.pod_affinity.of_kind(TermKind::AntiAffinity).next().is_some();
    // When the last of a group has gone, the next is the first again, and may go anywhere.
    may_have_repelled
        || selects(waiter, TermKind::AntiAffinity, gone)
        || selects(waiter, TermKind::Affinity, gone)
}

/// Adds up the pods in each domain of the label `key`.
fn by_domain<'a>(cycle: &Cycle<'a>, key: &str, pods: &Counts) -> DomainCounts<'a> {
    cycle.state.nodes.topology(key).sum_loosely(pods, cycle.state.nodes.len())
}

/// Whether any node has the label. A term over another key puts no two pods in one domain.
fn is_known(cycle: &Cycle<'_>, key: &str) -> bool {
    !cycle.state.nodes.topology(key).labelled().is_empty()
}

/// The terms over each key that some node has. A pod may have thousands of terms, but nodes have few keys.
fn by_key<'a>(
    cycle: &Cycle<'_>,
    terms: impl Iterator<Item = &'a AffinityTerm>,
) -> BTreeMap<&'a Str, Vec<&'a AffinityTerm>> {
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for term in terms.filter(|term| is_known(cycle, &term.topology_key)) {
        by_key.entry(&term.topology_key).or_default().push(term);
    }
    by_key
}

/// Pods that each add `weight` to their domain of the label `key`.
struct WeightedPods<'a> {
    key: &'a Str,
    pods: Counts,
    weight: i64,
}

/// Folds together entries with the same key and pods, such as those for the many terms of one placed pod.
fn merge_alike(cycle: &Cycle<'_>, entries: &mut Vec<WeightedPods<'_>>) {
    /// Up to this many entries cost less to keep than to sort.
    const FEW: usize = 8;
    if entries.len() <= FEW {
        return;
    }
    entries.retain(|entry| is_known(cycle, entry.key));
    // Equal counts have the same total and the same fullest node, so sorting by those brings them together.
    entries.sort_by_cached_key(|entry| {
        let fullest = entry.pods.digits().next_back().and_then(|(_, nodes)| nodes.iter().next());
        (entry.key, entry.pods.total(), fullest)
    });
    entries.dedup_by(|next, kept| {
        let is_alike = next.key == kept.key && next.pods == kept.pods;
        if is_alike {
            kept.weight += next.weight;
        }
        is_alike
    });
}
