//! Preferred terms, in both directions, and the pull of existing pods' required affinity.

use super::{WeightedPods, by_domain, by_key, merge_alike};
use crate::model::{AffinityTerm, TermKind};
use crate::plugins::{Cycle, Scores, Tally};
use crate::state::NodeSet;

fn preferred_weight(term: &AffinityTerm) -> Option<i32> {
    match term.kind {
        TermKind::Preferred(weight) => Some(weight),
        TermKind::Affinity | TermKind::AntiAffinity => None,
    }
}

/// The placed pods that the pod's own preferred terms draw it to, or push it from.
fn own_preferences<'a>(cycle: &Cycle<'a>) -> Vec<WeightedPods<'a>> {
    let terms = cycle.pod.pod_affinity.terms.iter().map(|term| &**term);
    let mut pulls = Vec::new();
    let Some(index) = cycle.pod_index() else {
        for term in terms {
            let Some(weight) = preferred_weight(term) else { continue };
            let pods = cycle.state.matches.counts(&term.when_incoming);
            pulls.push(WeightedPods { key: &term.topology_key, pods, weight: weight.into() });
        }
        return pulls;
    };
    for (key, terms) in by_key(cycle, terms.filter(|term| preferred_weight(term).is_some())) {
        // Counts cannot be negative, so affinity and anti-affinity are summed apart.
        for sign in [1, -1] {
            let queries = terms.iter().filter_map(|term| {
                let weight = preferred_weight(term).filter(|weight| weight.signum() == sign)?;
                Some((&*term.when_incoming, weight.unsigned_abs()))
            });
            pulls.push(WeightedPods { key, pods: index.weighted_counts(queries), weight: sign.into() });
        }
    }
    pulls
}

/// Each term adds its weight to every node in the domain of each pod that it selects. The sums are then spread from
/// 0 to 100.
pub(super) fn score(cycle: &Cycle<'_>, feasible: &NodeSet) -> Option<Scores> {
    let args = &cycle.profile.args;
    let has_preferences = cycle.pod.pod_affinity.terms.iter().any(|term| preferred_weight(term).is_some());
    if !has_preferences && args.ignores_existing_preferences {
        return None;
    }
    let mut pulls = if has_preferences { own_preferences(cycle) } else { Vec::new() };
    let own = pulls.len();
    for (term, owners) in cycle.covering_terms() {
        let key = &term.topology_key;
        let weight = match term.kind {
            TermKind::Preferred(weight) => weight.into(),
            TermKind::Affinity => args.hard_pod_affinity_weight,
            TermKind::AntiAffinity => continue,
        };
        // Replicas prefer each other by the same term in both directions; merging the two halves the work.
        match pulls[..own].iter_mut().find(|pull| pull.key == key && pull.pods == *owners) {
            Some(pull) => pull.weight += weight,
            None => pulls.push(WeightedPods { key, pods: owners.clone(), weight }),
        }
    }
    if !has_preferences && pulls.is_empty() {
        return None;
    }
    merge_alike(cycle, &mut pulls);
    let mut tally = Tally::new(feasible, cycle.tuning.max_cells);
    for WeightedPods { key, pods, weight } in pulls {
        let layers = by_domain(cycle, key, &pods).layers();
        tally.add_layers(layers.iter().map(|(count, nodes)| (nodes, *count as f64 * weight as f64)), 0.0);
    }
    Some(tally.finish(|raw, low, high| {
        if high == low { 0 } else { (100.0 * ((raw - low) as f64 / (high - low) as f64)) as i64 }
    }))
}
