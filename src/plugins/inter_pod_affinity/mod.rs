//! InterPodAffinity: places pods near some pods and away from others.

mod filter;
mod score;

pub use filter::prepare;
pub use score::score;

use std::collections::BTreeMap;

use super::Cycle;
use crate::model::{AffinityTerm, Str};
use crate::state::{Counts, DomainCounts};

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
