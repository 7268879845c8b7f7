//! Required affinity and anti-affinity.

use super::{
    AFFINITY_UNMET, ANTI_AFFINITY_UNMET, REPELLED, WeightedPods, by_domain, by_key, is_known, merge_alike,
};
use crate::model::{AffinityTerm, HOSTNAME_LABEL, Pod, Set, Str, TermKind};
use crate::plugins::{Cycle, Filter, Overlay, Prepared, Reasons, Selection, Sieve};
use crate::state::{DomainCounts, NodeSet, Slot};

/// The overlay's sum of pods that match all the pod's affinity terms.
const AFFINITY: usize = 0;
/// Its sum of other pods' anti-affinity terms that select this pod.
const EXISTING: usize = 1;
/// The first of its sums of pods that this pod avoids, one for each [`AntiAffinity`].
const ANTI_AFFINITY: usize = 2;

/// The pod's required affinity. As upstream has it, only a pod that matches all the terms counts.
struct Affinity<'a> {
    pods: Selection<'a>,
    /// For each of the terms' keys, those pods in each domain. It ends at a key that no node has.
    by_key: Vec<(&'a Str, DomainCounts<'a>)>,
    /// The sum of `by_key`, in which a pod counts once for each key that its node has.
    total: i64,
    /// The pod matches all its own terms, as the replicas of a group that keeps together do.
    matches_itself: bool,
}

/// One of the pod's anti-affinity terms or, if it has very many, all those over one key.
struct AntiAffinity<'a> {
    key: &'a Str,
    pods: Selection<'a>,
    counts: DomainCounts<'a>,
}

/// Placed pods that each have `terms` anti-affinity terms that select this pod.
struct ExistingAntiAffinity<'a> {
    counts: DomainCounts<'a>,
    terms: i64,
}

/// The filter for a pod that has required terms, or that a placed pod's anti-affinity selects.
struct Rules<'a> {
    cycle: &'a Cycle<'a>,
    affinity: Option<Affinity<'a>>,
    anti_affinity: Vec<AntiAffinity<'a>>,
    existing: Vec<ExistingAntiAffinity<'a>>,
}

/// The distinct keys of the pod's required affinity terms, in order.
fn affinity_keys(pod: &Pod) -> impl Iterator<Item = &Str> {
    let mut seen = Set::default();
    let mut keys = pod.pod_affinity.of_kind(TermKind::Affinity).map(|term| &term.topology_key);
    // The first key is kept out of the set, so that a pod with one term allocates nothing.
    let first = keys.next();
    first.into_iter().chain(keys.filter(move |key| Some(*key) != first && seen.insert(*key)))
}

impl<'a> Affinity<'a> {
    fn new(cycle: &'a Cycle<'a>) -> Option<Self> {
        let query = cycle.pod.pod_affinity.companions.as_ref()?;
        let pods = Selection::new(cycle, [query]);
        let counts = pods.counts();
        let mut by_key = Vec::new();
        for key in affinity_keys(cycle.pod) {
            by_key.push((key, cycle.state.nodes.topology(key).sum(&counts, None)));
            if !is_known(cycle, key) {
                break;
            }
        }
        let total = by_key.iter().map(|(_, counts)| counts.total()).sum();
        Some(Self { pods, by_key, total, matches_itself: cycle.state.matches.covers(query, cycle.pod) })
    }

    /// The first of a group that is affine to itself may go wherever the keys exist.
    /// `shift` is how many matching pods an overlay adds.
    fn is_first_of_group(&self, shift: i64) -> bool {
        self.matches_itself && self.total + shift * self.by_key.len() as i64 == 0
    }

    fn is_unmet(&self, counts: &DomainCounts<'_>, slot: Slot, shift: i64) -> bool {
        counts.at(slot).is_none_or(|count| count + shift <= 0 && !self.is_first_of_group(shift))
    }
}

fn anti_affinity<'a>(cycle: &'a Cycle<'a>) -> Vec<AntiAffinity<'a>> {
    let terms = cycle.pod.pod_affinity.of_kind(TermKind::AntiAffinity).map(|term| &**term);
    let rule = |key: &'a Str, terms: &[&'a AffinityTerm]| {
        let pods = Selection::new(cycle, terms.iter().map(|term| &term.when_incoming));
        AntiAffinity { key, counts: by_domain(cycle, key, &pods.counts()), pods }
    };
    if cycle.pod_index().is_some() {
        by_key(cycle, terms).into_iter().map(|(key, terms)| rule(key, &terms)).collect()
    } else {
        terms.map(|term| rule(&term.topology_key, &[term])).collect()
    }
}

/// The placed pods' anti-affinity terms that select the cycle's pod, each with the pods that carry it.
fn existing_terms<'a>(cycle: &'a Cycle<'_>) -> Vec<WeightedPods<'a>> {
    let terms = cycle.covering_terms().iter().filter(|(term, _)| term.kind == TermKind::AntiAffinity);
    terms
        .map(|(term, pods)| WeightedPods { key: &term.topology_key, pods: pods.clone(), weight: 1 })
        .collect()
}

pub(super) fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    let mut existing = existing_terms(cycle);
    let is_required = |kind| matches!(kind, TermKind::Affinity | TermKind::AntiAffinity);
    // Like upstream, this also skips the terms of nominated pods when no placed pod has one that applies.
    if existing.is_empty() && !cycle.pod.pod_affinity.terms.iter().any(|term| is_required(term.kind)) {
        return None;
    }
    merge_alike(cycle, &mut existing);
    let existing = existing.iter().map(|WeightedPods { key, pods, weight }| ExistingAntiAffinity {
        counts: by_domain(cycle, key, pods),
        terms: *weight,
    });
    Some(Box::new(Rules {
        cycle,
        affinity: Affinity::new(cycle),
        anti_affinity: anti_affinity(cycle),
        existing: existing.collect(),
    }))
}

/// The nodes of every domain in which any of the counts has a pod.
fn occupied<'a>(all: impl IntoIterator<Item = &'a DomainCounts<'a>>) -> NodeSet {
    let mut nodes = NodeSet::default();
    all.into_iter().for_each(|counts| counts.add_nodes_above(0, &mut nodes));
    nodes
}

impl Rules<'_> {
    /// The other pod's anti-affinity terms that select this one.
    fn terms_against<'a>(&'a self, other: &'a Pod) -> impl Iterator<Item = &'a AffinityTerm> {
        let terms = other.pod_affinity.of_kind(TermKind::AntiAffinity).map(|term| &**term);
        terms.filter(|term| self.cycle.state.matches.covers(&term.when_placed, self.cycle.pod))
    }

    /// Names the first pod in the node's domain that passes the test, and the domain.
    fn culprit(&self, slot: Slot, key: &Str, test: impl Fn(&Pod) -> bool) -> Option<String> {
        let nodes = &self.cycle.state.nodes;
        let neighbours = nodes.topology(key).neighbours(slot)?;
        let resident =
            neighbours.iter().flat_map(|slot| nodes.residents(slot)).find(|other| test(&other.pod))?;
        Some(format!("pod {} {}", resident.pod.key, self.domain(slot, key)))
    }

    fn domain(&self, slot: Slot, key: &Str) -> String {
        match self.cycle.state.nodes.get(slot).and_then(|node| node.labels.get(key)) {
            Some(value) if key != HOSTNAME_LABEL => format!("in {value}"),
            _ => "on the node".into(),
        }
    }

    fn affinity_details(&self, slot: Slot) -> Vec<String> {
        let Some(affinity) = &self.affinity else { return Vec::new() };
        let pod = self.cycle.pod;
        let mut details = Vec::new();
        for (at, key) in affinity_keys(pod).enumerate() {
            if !self.cycle.state.nodes.topology(key).has_key(slot) {
                details.push(format!("lacks the label {key} that pod affinity needs"));
            } else if affinity.by_key.get(at).is_some_and(|(_, counts)| affinity.is_unmet(counts, slot, 0)) {
                let selectors = pod.pod_affinity.companions.iter().flat_map(|query| query.selectors());
                let wanted = selectors.map(ToString::to_string).collect::<Vec<_>>().join(",");
                details.push(format!("has no pod matching {wanted} {}", self.domain(slot, key)));
            }
        }
        details
    }
}

impl Filter for Rules<'_> {
    fn sift(&self, sieve: &mut Sieve) {
        if let Some(affinity) = &self.affinity {
            for (_, counts) in &affinity.by_key {
                let allowed = if affinity.is_first_of_group(0) {
                    counts.topology.labelled().to_set()
                } else {
                    occupied([counts])
                };
                sieve.keep(&allowed, AFFINITY_UNMET);
            }
        }
        let avoided = || self.anti_affinity.iter().map(|rule| &rule.counts);
        sieve.reject(&occupied(avoided()), ANTI_AFFINITY_UNMET);
        // Replicas avoid each other by the same term in both directions, and then those nodes are gone already.
        let existing = || self.existing.iter().map(|rule| &rule.counts);
        if !existing().all(|theirs| avoided().any(|own| own == theirs)) {
            sieve.reject(&occupied(existing()), REPELLED);
        }
    }

    fn judge(&self, slot: Slot, overlay: Overlay<'_>) -> Reasons {
        if let Some(affinity) = &self.affinity
            && affinity
                .by_key
                .iter()
                .any(|(_, counts)| affinity.is_unmet(counts, slot, overlay.sum(AFFINITY)))
        {
            return AFFINITY_UNMET.into();
        }
        for (at, rule) in self.anti_affinity.iter().enumerate() {
            if rule.counts.at(slot).is_some_and(|pods| pods + overlay.sum(ANTI_AFFINITY + at) > 0) {
                return ANTI_AFFINITY_UNMET.into();
            }
        }
        let terms: i64 =
            self.existing.iter().map(|rule| rule.counts.at(slot).unwrap_or(0) * rule.terms).sum();
        REPELLED.when(terms + overlay.sum(EXISTING) > 0)
    }

    fn sums(&self) -> Option<usize> {
        Some(ANTI_AFFINITY + self.anti_affinity.len())
    }

    fn weigh(&self, slot: Slot, other: &Pod, add: &mut dyn FnMut(usize, i64)) {
        if let Some(affinity) = &self.affinity {
            add(AFFINITY, affinity.pods.contains(other).into());
        }
        let applies =
            |term: &&AffinityTerm| self.cycle.state.nodes.topology(&term.topology_key).has_key(slot);
        add(EXISTING, self.terms_against(other).filter(applies).count() as i64);
        for (at, rule) in self.anti_affinity.iter().enumerate() {
            add(ANTI_AFFINITY + at, rule.pods.contains(other).into());
        }
    }

    fn details(&self, slot: Slot) -> Vec<String> {
        let mut details = self.affinity_details(slot);
        let mut named = Set::default();
        for rule in self.anti_affinity.iter().filter(|rule| rule.counts.at(slot) > Some(0)) {
            if let Some(culprit) = self.culprit(slot, rule.key, |other| rule.pods.contains(other)) {
                details.push(format!("conflicts with {culprit}"));
                named.insert(culprit);
            }
        }
        let mut existing = existing_terms(self.cycle);
        merge_alike(self.cycle, &mut existing);
        for WeightedPods { key, pods, .. } in existing {
            if by_domain(self.cycle, key, &pods).at(slot) <= Some(0) {
                continue;
            }
            let refuses = |other: &Pod| self.terms_against(other).any(|term| term.topology_key == *key);
            if let Some(culprit) =
                self.culprit(slot, key, refuses).filter(|culprit| named.insert(culprit.clone()))
            {
                details.push(format!("is refused by the anti-affinity of {culprit}"));
            }
        }
        details
    }
}
