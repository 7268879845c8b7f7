//! The `DoNotSchedule` constraints.

use super::{compared_nodes, matching_pods, of_kind};
use crate::model::{HOSTNAME_LABEL, Pod, SpreadConstraint};
use crate::plugins::{Cycle, Filter, Overlay, Prepared, Reason, Reasons, Sieve};
use crate::state::{DomainCounts, NodeSet, Slot};

struct Rule<'a> {
    constraint: &'a SpreadConstraint,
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
    let rule = |constraint: &'a SpreadConstraint| {
        let compared = compared_nodes(cycle, constraint);
        let topology = cycle.state.nodes.topology(&constraint.topology_key);
        let counts = topology.sum(&matching_pods(cycle, constraint), Some(&compared));
        let domains = topology.domains_among(&compared);
        let mut histogram = counts.histogram();
        histogram.push((0, domains - histogram.iter().map(|(_, occupied)| occupied).sum::<usize>()));
        let candidates =
            histogram.iter().flat_map(|(count, times)| std::iter::repeat_n(*count, 2.min(*times)));
        let lowest = candidates.fold([i64::MAX; 2], |[a, b], n| [a.min(n), b.min(a.max(n))]);
        let counts_self = cycle.state.matches.covers(&constraint.pods, cycle.pod);
        let has_enough_domains = domains >= constraint.min_domains.max(1);
        Rule { constraint, compared, counts, lowest, has_enough_domains, counts_self }
    };
    let rules: Vec<_> = of_kind(cycle, true).into_iter().map(rule).collect();
    (!rules.is_empty()).then(|| Box::new(Spread { cycle, rules }) as _)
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
        for (at, rule) in self.rules.iter().enumerate().filter(|_| !other.is_terminating) {
            if rule.compared.contains(slot) && self.cycle.state.matches.covers(&rule.constraint.pods, other) {
                add(at, 1);
            }
        }
    }

    fn details(&self, slot: Slot) -> Vec<String> {
        let describe = |rule: &Rule<'_>| {
            let SpreadConstraint { topology_key: key, max_skew, .. } = rule.constraint;
            let Some(value) = self.cycle.state.nodes.get(slot).and_then(|node| node.labels.get(key)) else {
                return format!("lacks the label {key} that the pod spreads over");
            };
            let domain = if key == HOSTNAME_LABEL { "the node" } else { value };
            let skew = rule.skew(rule.counts.at(slot).unwrap_or(0), 0);
            format!("{domain} would have skew {skew}, over maxSkew {max_skew}")
        };
        self.rules.iter().filter(|rule| rule.reason(slot, 0).is_some()).map(describe).collect()
    }
}
