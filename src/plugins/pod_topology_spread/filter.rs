//! The `DoNotSchedule` constraints.

use super::{counted_nodes, counts_of, of_kind, selection, with_all_keys};
use crate::model::{HOSTNAME_LABEL, Pod, SpreadConstraint};
use crate::plugins::{Cycle, Filter, Overlay, Prepared, Reason, Reasons, Selection, Sieve};
use crate::state::{DomainCounts, NodeSet, Slot};

struct Rule<'a> {
    constraint: &'a SpreadConstraint,
    pods: Option<Selection<'a>>,
    compared: NodeSet,
    counts: DomainCounts<'a>,
    /// The two lowest counts: an overlay changes one domain, so the lowest of the rest is among them.
    lowest: [i64; 2],
    has_enough_domains: bool,
    counts_self: bool,
}

impl Rule<'_> {
    /// The skew if the pod joined a domain with `count` pods, after an overlay has added `shift` to it.
    fn skew(&self, count: i64, shift: i64) -> i64 {
        let lowest = match shift {
            _ if !self.has_enough_domains => 0,
            0 => self.lowest[0],
            _ => self.lowest[usize::from(count == self.lowest[0])].min(count + shift),
        };
        count + shift + i64::from(self.counts_self) - lowest
    }

    fn reason(&self, slot: Slot, shift: i64) -> Option<Reason> {
        match self.counts.at(slot) {
            None => Some(Reason::SpreadLabelMissing),
            Some(count) => (self.skew(count, shift) > self.constraint.max_skew).then_some(Reason::Spread),
        }
    }
}

struct Spread<'a> {
    cycle: &'a Cycle<'a>,
    rules: Vec<Rule<'a>>,
}

pub fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    let mut constraints = of_kind(cycle, true);
    constraints.first()?;
    // A key that no node has refuses every node that gets that far, so later constraints never speak.
    // The API server allows one constraint for each key, so few are left.
    let is_unknown = |key| cycle.state.nodes.topology(key).labelled().is_empty();
    if let Some(at) = constraints.iter().position(|constraint| is_unknown(&constraint.topology_key)) {
        constraints.truncate(at + 1);
    }
    let labelled = with_all_keys(cycle, &constraints, cycle.state.nodes.live());
    let rule = |(constraint, labelled): (&'a SpreadConstraint, NodeSet)| {
        let compared = counted_nodes(cycle, constraint, labelled);
        let pods = selection(cycle, constraint);
        let topology = cycle.state.nodes.topology(&constraint.topology_key);
        let counts = topology.sum(&counts_of(pods.as_ref()), Some(&compared));
        let domains = topology.domains_among(&compared);
        let mut histogram = counts.histogram();
        histogram.push((0, domains - histogram.iter().map(|(_, occupied)| occupied).sum::<usize>()));
        let candidates =
            histogram.iter().flat_map(|(count, times)| std::iter::repeat_n(*count, 2.min(*times)));
        let lowest = candidates.fold([i64::MAX; 2], |[a, b], n| [a.min(n), b.min(a.max(n))]);
        let counts_self = cycle.state.matches.covers(&constraint.pods, cycle.pod);
        let has_enough_domains = domains >= constraint.min_domains.max(1);
        Rule { constraint, pods, compared, counts, lowest, has_enough_domains, counts_self }
    };
    let copies = std::iter::repeat_n(labelled, constraints.len());
    let rules = constraints.into_iter().zip(copies).map(rule).collect();
    Some(Box::new(Spread { cycle, rules }))
}

impl Filter for Spread<'_> {
    fn sift(&self, sieve: &mut Sieve) {
        for rule in &self.rules {
            let labelled = rule.counts.topology.labelled();
            if labelled.len() < self.cycle.state.nodes.len() {
                sieve.keep(&labelled.to_set(), Reason::SpreadLabelMissing);
            }
            // An empty domain always passes, since maxSkew is at least 1.
            let mut skewed = NodeSet::default();
            let most = rule.constraint.max_skew.saturating_sub(rule.skew(0, 0));
            rule.counts.add_nodes_above(most.max(0), &mut skewed);
            sieve.reject(&skewed, Reason::Spread);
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
        for (at, constraint) in of_kind(self.cycle, true).into_iter().enumerate() {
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
