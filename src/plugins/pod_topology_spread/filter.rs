//! The `DoNotSchedule` constraints.

use std::borrow::Cow;

use super::{LABEL_MISSING, SKEWED};
use super::{counted_nodes, counts_of, hard_constraints, selection, unless_all, with_all_keys};
use crate::model::{HOSTNAME_LABEL, Pod, SpreadConstraint};
use crate::plugins::{Cycle, Filter, Overlay, Prepared, Reason, Reasons, Selection, Sieve};
use crate::state::{DomainCounts, NodeSet, Slot};

/// One constraint, with the counts that it compares.
struct Rule<'a> {
    constraint: &'a SpreadConstraint,
    /// The pods that it counts, if any.
    pods: Option<Selection<'a>>,
    /// The nodes whose pods it counts.
    compared: Cow<'a, NodeSet>,
    counts: DomainCounts<'a>,
    /// The two lowest counts. An overlay changes one domain, so the lowest of the rest is among them.
    lowest: [i64; 2],
    /// With fewer domains than `minDomains`, the lowest count is taken to be 0.
    has_enough_domains: bool,
    /// The incoming pod matches the constraint's selector.
    counts_self: bool,
}

/// The two lowest counts among `domains` domains, of which `counts` knows only those that are occupied.
fn two_lowest(counts: &DomainCounts<'_>, domains: usize) -> [i64; 2] {
    let mut histogram = counts.histogram();
    let occupied: usize = histogram.iter().map(|(_, times)| times).sum();
    histogram.push((0, domains - occupied));
    let [mut lowest, mut second] = [i64::MAX; 2];
    for (count, times) in histogram {
        for _ in 0..times.min(2) {
            second = second.min(lowest.max(count));
            lowest = lowest.min(count);
        }
    }
    [lowest, second]
}

impl<'a> Rule<'a> {
    /// `labelled` holds the nodes that have the keys of all the pod's hard constraints.
    fn new(cycle: &'a Cycle<'a>, constraint: &'a SpreadConstraint, labelled: Cow<'a, NodeSet>) -> Self {
        let compared = counted_nodes(cycle, constraint, labelled);
        let pods = selection(cycle, constraint);
        let topology = cycle.state.nodes.topology(&constraint.topology_key);
        let counts = topology.sum(&counts_of(pods.as_ref()), unless_all(cycle, &compared));
        let domains = topology.domains_among(&compared);
        Self {
            constraint,
            pods,
            compared,
            lowest: two_lowest(&counts, domains),
            counts,
            has_enough_domains: domains >= constraint.min_domains.max(1),
            counts_self: cycle.state.matches.covers(&constraint.pods, cycle.pod),
        }
    }

    /// The skew if the pod joined a domain with `count` pods, after an overlay has added `shift` to it.
    fn skew(&self, count: i64, shift: i64) -> i64 {
        let [lowest, second] = self.lowest;
        let emptiest = if !self.has_enough_domains {
            0
        } else if shift == 0 {
            lowest
        } else {
            let emptiest_other = if count == lowest { second } else { lowest };
            emptiest_other.min(count + shift)
        };
        count + shift + i64::from(self.counts_self) - emptiest
    }

    fn reason(&self, slot: Slot, shift: i64) -> Option<Reason> {
        match self.counts.at(slot) {
            None => Some(LABEL_MISSING),
            Some(count) => (self.skew(count, shift) > self.constraint.max_skew).then_some(SKEWED),
        }
    }
}

/// The filter for a pod that has hard constraints. The overlay keeps one sum for each.
struct Spread<'a> {
    cycle: &'a Cycle<'a>,
    rules: Vec<Rule<'a>>,
}

pub(super) fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    let mut constraints = hard_constraints(cycle);
    constraints.first()?;
    // A key that no node has refuses every node that gets that far, so later constraints never speak.
    // The API server allows one constraint for each key, so few are left.
    let is_unknown = |key| cycle.state.nodes.topology(key).labelled().is_empty();
    if let Some(at) = constraints.iter().position(|constraint| is_unknown(&constraint.topology_key)) {
        constraints.truncate(at + 1);
    }
    let labelled = with_all_keys(cycle, &constraints, cycle.state.nodes.live());
    // The last constraint, which is usually the only one, takes the set without a copy.
    let copies = std::iter::repeat_n(labelled, constraints.len());
    let rules = constraints
        .into_iter()
        .zip(copies)
        .map(|(each, labelled)| Rule::new(cycle, each, labelled))
        .collect();
    Some(Box::new(Spread { cycle, rules }))
}

impl Filter for Spread<'_> {
    fn sift(&self, sieve: &mut Sieve) {
        for rule in &self.rules {
            let labelled = rule.counts.topology.labelled();
            if labelled.len() < self.cycle.state.nodes.len() {
                sieve.keep(&labelled.to_set(), LABEL_MISSING);
            }
            // An empty domain always passes, since maxSkew is at least 1.
            let mut skewed = NodeSet::default();
            let most = rule.constraint.max_skew.saturating_sub(rule.skew(0, 0));
            rule.counts.add_nodes_above(most.max(0), &mut skewed);
            sieve.reject(&skewed, SKEWED);
        }
    }

    fn judge(&self, slot: Slot, overlay: Overlay<'_>) -> Reasons {
        self.rules
            .iter()
            .enumerate()
            .find_map(|(at, rule)| rule.reason(slot, overlay.sum(at)))
            .into_iter()
            .collect()
    }

    fn sums(&self) -> Option<usize> {
        Some(self.rules.len())
    }

    // Upstream also credits the removal of a terminating pod, which was never counted, and so evicts in vain.
    fn weigh(&self, slot: Slot, other: &Pod, add: &mut dyn FnMut(usize, i64)) {
        if other.is_terminating {
            return;
        }
        for (at, rule) in self.rules.iter().enumerate() {
            // An empty selector counts no placed pod, yet upstream lets it match the pods of an overlay.
            let matches = || match &rule.pods {
                Some(pods) => pods.contains(other),
                None => self.cycle.state.matches.covers(&rule.constraint.pods, other),
            };
            if rule.compared.contains(slot) && matches() {
                add(at, 1);
            }
        }
    }

    fn details(&self, slot: Slot) -> Vec<String> {
        let Some(node) = self.cycle.state.nodes.get(slot) else { return Vec::new() };
        let mut details = Vec::new();
        for (at, constraint) in hard_constraints(self.cycle).into_iter().enumerate() {
            let SpreadConstraint { topology_key: key, max_skew, .. } = constraint;
            let Some(value) = node.labels.get(key) else {
                details.push(format!("lacks the label {key} that the pod spreads over"));
                continue;
            };
            if let Some(rule) = self.rules.get(at).filter(|rule| rule.reason(slot, 0).is_some()) {
                let domain = if key == HOSTNAME_LABEL { "the node" } else { value };
                let skew = rule.skew(rule.counts.at(slot).unwrap_or(0), 0);
                details.push(format!("{domain} would have skew {skew}, over maxSkew {max_skew}"));
            }
        }
        details
    }
}
