//! Required affinity and anti-affinity.

use super::by_domain;
use crate::model::{AffinityTerm, HOSTNAME_LABEL, Pod, TermKind};
use crate::plugins::{Cycle, Filter, Overlay, Prepared, Reason, Reasons, Sieve};
use crate::state::{DomainCounts, NodeSet, Slot};

/// The overlay's sums: companions, terms of other pods that repel this one, then each own anti-affinity term.
const COMPANIONS: usize = 0;
const REPELLERS: usize = 1;
const AVOIDED: usize = 2;

type Counted<'a> = Vec<(&'a AffinityTerm, DomainCounts<'a>)>;

struct Affinity<'a> {
    cycle: &'a Cycle<'a>,
    /// For each required affinity term, the pods that match all of them.
    companions: Counted<'a>,
    companion_total: i64,
    is_own_companion: bool,
    avoided: Counted<'a>,
    repellers: Counted<'a>,
}

pub fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    let (own, matches) = (&cycle.pod.pod_affinity, &cycle.state.matches);
    let existing = cycle.covering_terms().iter().filter(|(term, _)| term.kind == TermKind::AntiAffinity);
    let repellers: Counted =
        existing.map(|(term, owners)| (&**term, by_domain(cycle, term, owners))).collect();
    let counted = |term: &'a AffinityTerm, query| (term, by_domain(cycle, term, &matches.counts(query)));
    let avoided: Counted =
        own.of_kind(TermKind::AntiAffinity).map(|term| counted(term, &term.when_incoming)).collect();
    let together = own.of_kind(TermKind::Affinity).zip(own.companions.iter().cycle());
    let companions: Counted = together
        .map(|(term, query)| {
            (&**term, cycle.state.nodes.topology(&term.topology_key).sum(&matches.counts(query), None))
        })
        .collect();
    // Like upstream, this also skips the terms of nominated pods when no placed pod has one that applies.
    if repellers.is_empty() && avoided.is_empty() && companions.is_empty() {
        return None;
    }
    let companion_total = companions.iter().map(|(_, counts)| counts.total()).sum();
    let is_own_companion = own.companions.as_ref().is_some_and(|query| matches.covers(query, cycle.pod));
    Some(Box::new(Affinity { cycle, companions, companion_total, is_own_companion, avoided, repellers }))
}

fn occupied(counted: &[(&AffinityTerm, DomainCounts<'_>)]) -> NodeSet {
    let mut nodes = NodeSet::default();
    counted.iter().for_each(|(_, counts)| counts.add_nodes_above(0, &mut nodes));
    nodes
}

impl Affinity<'_> {
    /// The first of a group that is affine to itself may go wherever the keys exist.
    fn is_first_of_group(&self, shift: i64) -> bool {
        self.is_own_companion && self.companion_total + shift * self.companions.len() as i64 == 0
    }

    fn lacks_companion(&self, counts: &DomainCounts<'_>, slot: Slot, shift: i64) -> bool {
        counts.at(slot).is_none_or(|count| count + shift <= 0 && !self.is_first_of_group(shift))
    }

    fn repelling_terms<'a>(&'a self, other: &'a Pod) -> impl Iterator<Item = &'a AffinityTerm> {
        let terms = other.pod_affinity.of_kind(TermKind::AntiAffinity).map(|term| &**term);
        terms.filter(|term| self.cycle.state.matches.covers(&term.when_placed, self.cycle.pod))
    }

    /// Names the first pod in the node's domain that passes the test, and the domain.
    fn culprit(&self, slot: Slot, term: &AffinityTerm, test: impl Fn(&Pod) -> bool) -> Option<String> {
        let nodes = &self.cycle.state.nodes;
        let neighbours = nodes.topology(&term.topology_key).neighbours(slot)?;
        let resident =
            neighbours.iter().flat_map(|slot| nodes.residents(slot)).find(|other| test(&other.pod))?;
        Some(format!("pod {} {}", resident.pod.key, self.domain(slot, term)))
    }

    fn domain(&self, slot: Slot, term: &AffinityTerm) -> String {
        match self.cycle.state.nodes.get(slot).and_then(|node| node.labels.get(&term.topology_key)) {
            Some(value) if term.topology_key != HOSTNAME_LABEL => format!("in {value}"),
            _ => "on the node".into(),
        }
    }
}

impl Filter for Affinity<'_> {
    fn sift(&self, sieve: &mut Sieve) {
        for entry in &self.companions {
            let allowed = match self.is_first_of_group(0) {
                true => entry.1.topology.labelled().to_set(),
                false => occupied(std::slice::from_ref(entry)),
            };
            sieve.keep(&allowed, Reason::PodAffinity);
        }
        sieve.reject(&occupied(&self.avoided), Reason::PodAntiAffinity);
        // Replicas repel each other by the same term in both directions.
        if !self.repellers.iter().all(|(_, theirs)| self.avoided.iter().any(|(_, own)| own == theirs)) {
            sieve.reject(&occupied(&self.repellers), Reason::ExistingAntiAffinity);
        }
    }

    fn judge(&self, slot: Slot, overlay: Overlay<'_>) -> Reasons {
        let mut avoided = self.avoided.iter().enumerate();
        let repellers = || self.repellers.iter().filter_map(|(_, counts)| counts.at(slot)).sum::<i64>();
        let reason = if self
            .companions
            .iter()
            .any(|(_, counts)| self.lacks_companion(counts, slot, overlay.sum(COMPANIONS)))
        {
            Some(Reason::PodAffinity)
        } else if avoided
            .any(|(at, (_, counts))| counts.at(slot).is_some_and(|n| n + overlay.sum(AVOIDED + at) > 0))
        {
            Some(Reason::PodAntiAffinity)
        } else {
            (repellers() + overlay.sum(REPELLERS) > 0).then_some(Reason::ExistingAntiAffinity)
        };
        reason.into_iter().collect()
    }

    fn sums(&self) -> Option<usize> {
        Some(AVOIDED + self.avoided.len())
    }

    fn weigh(&self, slot: Slot, other: &Pod, add: &mut dyn FnMut(usize, i64)) {
        let state = self.cycle.state;
        let covers = |query| i64::from(state.matches.covers(query, other));
        add(COMPANIONS, self.cycle.pod.pod_affinity.companions.as_deref().map_or(0, covers));
        let repelling =
            self.repelling_terms(other).filter(|term| state.nodes.topology(&term.topology_key).has_key(slot));
        add(REPELLERS, repelling.count() as i64);
        for (at, (term, _)) in self.avoided.iter().enumerate() {
            add(AVOIDED + at, covers(&term.when_incoming));
        }
    }

    fn details(&self, slot: Slot) -> Vec<String> {
        let mut details = Vec::new();
        for (term, counts) in
            self.companions.iter().filter(|(_, counts)| self.lacks_companion(counts, slot, 0))
        {
            let selectors = self.cycle.pod.pod_affinity.companions.iter().flat_map(|query| query.selectors());
            let wanted = selectors.map(ToString::to_string).collect::<Vec<_>>().join(",");
            details.push(match counts.at(slot) {
                None => format!("lacks the label {} that pod affinity needs", term.topology_key),
                Some(_) => format!("has no pod matching {wanted} {}", self.domain(slot, term)),
            });
        }
        for (term, _) in self.avoided.iter().filter(|(_, counts)| counts.at(slot) > Some(0)) {
            let culprit =
                self.culprit(slot, term, |other| self.cycle.state.matches.covers(&term.when_incoming, other));
            details.extend(culprit.map(|culprit| format!("conflicts with {culprit}")));
        }
        for (term, _) in self.repellers.iter().filter(|(_, counts)| counts.at(slot) > Some(0)) {
            let culprit =
                self.culprit(slot, term, |other| self.repelling_terms(other).any(|known| known == *term));
            let is_news = |culprit: &String| !details.contains(&format!("conflicts with {culprit}"));
            details.extend(
                culprit
                    .filter(is_news)
                    .map(|culprit| format!("is refused by the anti-affinity of {culprit}")),
            );
        }
        details
    }
}
