//! Answers thousands of pod selectors at once.
//!
//! Trying each selector on each placed pod costs the product of the two, and one legal pod can
//! carry ten thousand selectors. So for such a pod the placed pods are indexed once, and each
//! requirement becomes an operation on bitsets.

use super::SetSum;
use super::collections::{Counts, NodeSet, SlotSet};
use super::matches::{Group, Matches};
use crate::model::{Labels, Map, Matcher, Operator, Pod, PodQuery, Selector, Str};

/// A set of groups of pods, by their positions in one [`PodIndex`].
pub type GroupSet = NodeSet;

/// The groups that have one label key.
#[derive(Default)]
struct KeyIndex<'a> {
    with_key: SlotSet,
    by_value: Map<&'a Str, SlotSet>,
}

/// The groups that have each label, for the keys that some selectors mention.
struct LabelIndex<'a>(Map<&'a Str, KeyIndex<'a>>);

impl<'a> LabelIndex<'a> {
    fn for_selectors(selectors: impl Iterator<Item = &'a Selector>) -> Self {
        let requirements = selectors.flat_map(Selector::requirements);
        Self(requirements.map(|requirement| (&requirement.key, KeyIndex::default())).collect())
    }

    fn insert(&mut self, position: usize, labels: &'a Labels) {
        for (key, value) in labels.iter() {
            if let Some(index) = self.0.get_mut(key) {
                index.with_key.insert(position);
                index.by_value.entry(value).or_default().insert(position);
            }
        }
    }

    fn retain_matching(&self, selector: &Selector, groups: &mut GroupSet) {
        for requirement in selector.requirements() {
            let Some(index) = self.0.get(&requirement.key) else { continue };
            let listed = requirement.values.iter().filter_map(|value| index.by_value.get(value));
            match requirement.operator {
                Operator::In => groups.intersect(&union(listed)),
                Operator::NotIn => listed.for_each(|members| members.remove_from(groups)),
                Operator::Exists => groups.intersect(&index.with_key.to_set()),
                Operator::DoesNotExist => index.with_key.remove_from(groups),
                // The API server refuses these in a pod selector, so they need not be quick.
                Operator::Gt | Operator::Lt | Operator::Unknown => {
                    let admitted = index.by_value.iter().filter(|(value, _)| requirement.admits(Some(value)));
                    groups.intersect(&union(admitted.map(|(_, members)| members)));
                }
            }
        }
    }
}

fn union<'a>(sets: impl Iterator<Item = &'a SlotSet>) -> GroupSet {
    let mut all = GroupSet::default();
    sets.for_each(|set| set.add_to(&mut all));
    all
}

/// The placed pods, indexed for the queries of one attempt. It answers only those queries.
pub struct PodIndex<'a> {
    /// How many of each group's pods each node holds, by the group's position.
    counts: Vec<&'a Counts>,
    positions: Map<&'a Group, usize>,
    all: GroupSet,
    terminating: GroupSet,
    by_namespace: Map<&'a Str, SlotSet>,
    by_pod_label: LabelIndex<'a>,
    by_namespace_label: LabelIndex<'a>,
}

impl<'a> PodIndex<'a> {
    pub fn new(matches: &'a Matches, queries: impl Iterator<Item = &'a PodQuery>) -> Self {
        let matchers: Vec<_> = queries.flat_map(|query| &query.matchers).collect();
        let mut index = Self {
            counts: Vec::new(),
            positions: Map::default(),
            all: GroupSet::default(),
            terminating: GroupSet::default(),
            by_namespace: Map::default(),
            by_pod_label: LabelIndex::for_selectors(matchers.iter().flat_map(|m| &m.selector)),
            by_namespace_label: LabelIndex::for_selectors(
                matchers.iter().flat_map(|m| &m.namespace_selector),
            ),
        };
        for (position, (group, counts)) in matches.groups().enumerate() {
            index.counts.push(counts);
            index.positions.insert(group, position);
            index.all.insert(position);
            index.terminating.set(position, group.is_terminating);
            index.by_namespace.entry(&group.namespace).or_default().insert(position);
            index.by_pod_label.insert(position, &group.labels);
            if let Some(labels) = matches.namespaces().get(&group.namespace) {
                index.by_namespace_label.insert(position, labels);
            }
        }
        index
    }

    fn accepted_by(&self, matcher: &Matcher) -> GroupSet {
        let Some(selector) = &matcher.selector else { return GroupSet::default() };
        let mut groups = union(matcher.namespaces.iter().filter_map(|name| self.by_namespace.get(name)));
        if let Some(namespace_selector) = &matcher.namespace_selector {
            let mut selected = self.all.clone();
            self.by_namespace_label.retain_matching(namespace_selector, &mut selected);
            groups.unite(&selected);
        }
        self.by_pod_label.retain_matching(selector, &mut groups);
        groups
    }

    /// The groups that the query counts.
    pub(crate) fn selected_by(&self, query: &PodQuery) -> GroupSet {
        let mut groups = self.all.clone();
        if query.skips_terminating {
            groups.subtract(&self.terminating);
        }
        for matcher in &query.matchers {
            groups.intersect(&self.accepted_by(matcher));
        }
        groups
    }

    /// The position of the pod's group, or `None` if no placed pod is like it.
    pub fn position(&self, pod: &Pod) -> Option<usize> {
        self.positions.get(&Group::of(pod)).copied()
    }

    /// The pods of these groups on each node.
    pub fn counts(&self, groups: &GroupSet) -> Counts {
        Counts::sum_of(groups.iter().map(|position| self.counts[position]))
    }

    /// The pods on each node, each counted with the weight of every query that selects it.
    pub(crate) fn weighted_counts<'q>(&self, queries: impl Iterator<Item = (&'q PodQuery, u32)>) -> Counts {
        let mut weights = SetSum::default();
        for (query, weight) in queries {
            weights.add(&self.selected_by(query), weight);
        }
        let mut total = Counts::default();
        for (counts, weight) in self.counts.iter().zip(weights.into_totals(self.counts.len())) {
            for (worth, nodes) in counts.digits() {
                nodes.iter().for_each(|slot| total.shift(slot, worth * weight));
            }
        }
        total
    }
}
