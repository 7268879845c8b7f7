//! Preferred terms, in both directions, and the pull of existing pods' required affinity.

use super::by_domain;
use crate::model::{AffinityTerm, TermKind};
use crate::plugins::{Cycle, Scores, Tally};
use crate::state::{Counts, NodeSet};

pub fn score(cycle: &Cycle<'_>, feasible: &NodeSet) -> Option<Scores> {
    let (args, matches) = (&cycle.profile.args, &cycle.state.matches);
    // Replicas prefer each other by the same term in both directions; merging the two halves the work.
    let mut pulls: Vec<(&AffinityTerm, Counts, i64)> = Vec::new();
    for term in &cycle.pod.pod_affinity.terms {
        if let TermKind::Preferred(weight) = term.kind {
            pulls.push((term, matches.counts(&term.when_incoming), weight.into()));
        }
    }
    if pulls.is_empty() && args.ignores_existing_preferences {
        return None;
    }
    let own = pulls.len();
    for (term, owners) in cycle.covering_terms() {
        let weight = match term.kind {
            TermKind::Preferred(weight) => weight.into(),
            TermKind::Affinity => args.hard_pod_affinity_weight,
            TermKind::AntiAffinity => continue,
        };
        match pulls[..own]
            .iter_mut()
            .find(|(known, pods, _)| known.topology_key == term.topology_key && pods == owners)
        {
            Some((.., known)) => *known += weight,
            None => pulls.push((term, owners.clone(), weight)),
        }
    }
    pulls.first()?;
    let mut tally = Tally::new(feasible, cycle.tuning.max_cells);
    for (term, pods, weight) in pulls {
        let layers = by_domain(cycle, term, &pods).layers();
        tally.add_layers(layers.iter().map(|(count, nodes)| (nodes, (count * weight) as f64)));
    }
    Some(tally.finish(|raw, low, high| {
        if high == low { 0 } else { (100.0 * ((raw - low) as f64 / (high - low) as f64)) as i64 }
    }))
}
