//! Which placed pods match a selector, and whose terms match an incoming pod, without visiting every pod.
//!
//! Three things are filed here under [`Anchor`]s, so that each finds the others by a few lookups:
//!
//! - A **group** is the placed pods that have the same namespace and labels. A selector is tested once for a
//!   whole group.
//! - A **tracker** is the answer to one [`PodQuery`], kept up to date as pods come and go. The replicas of a
//!   workload ask the same question, so only the first pays for counting.
//! - The **terms** of placed pods are kept because anti-affinity works both ways: a pod that is already on a
//!   node can keep an incoming one away.

use smallvec::{SmallVec, smallvec};

use super::collections::{Counts, CowMap, MultiMap, Slot, Usage};
use crate::model::{
    AffinityTerm, Anchor, Interned, Labels, Matcher, Operator, Pod, PodQuery, Requirement, Selector, Str,
};

type Query = Interned<PodQuery>;
type Anchors = SmallVec<[Anchor; 2]>;

/// A requirement that would need more anchors than this is not used for filing its query.
const MAX_ANCHORS: usize = 64;
/// A matcher that lists more namespaces than this is filed as if it covered them all.
const MAX_NAMESPACE_ANCHORS: usize = 8;

/// Pods that no selector can tell apart.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Group {
    pub namespace: Str,
    pub labels: Interned<Labels>,
    pub is_terminating: bool,
}

impl Group {
    pub fn of(pod: &Pod) -> Self {
        let (namespace, labels) = (pod.key.namespace.clone(), pod.labels.clone());
        Self { namespace, labels, is_terminating: pod.is_terminating }
    }
}

/// The pods on each node that match one query.
#[derive(Clone)]
struct Tracker {
    counts: Counts,
    /// Where it is filed in `trackers_by_anchor`.
    anchors: Anchors,
    /// Set by each use and cleared by each sweep. A sweep drops the trackers in which it is still clear.
    is_recently_used: bool,
}

/// The placed pods, as affinity, spreading and disruption budgets see them. Trackers are only a cache:
/// dropping one changes the cost of an answer and never the answer.
#[derive(Clone, Default)]
pub struct Matches {
    /// The labels of each namespace.
    namespaces: CowMap<Str, Labels>,
    groups: Usage<Group>,
    groups_by_anchor: MultiMap<Anchor, Group>,
    trackers: CowMap<Query, Tracker>,
    trackers_by_anchor: MultiMap<Anchor, Query>,
    /// Roughly the memory that all trackers take.
    tracker_bytes: usize,
    /// The affinity terms of placed pods, with the pods that carry each.
    terms: Usage<Interned<AffinityTerm>>,
    /// Where each term was filed. The choice depends on what else was there at the time, so it must be kept.
    term_anchors: CowMap<Interned<AffinityTerm>, Anchors>,
    terms_by_anchor: MultiMap<Anchor, Interned<AffinityTerm>>,
}

/// Roughly the memory of a tracker with these counts.
fn bytes_of(counts: &Counts) -> usize {
    256 + counts.bytes()
}

/// An anchor for each of the matcher's namespaces, or one for all namespaces if it has many or selects them.
fn namespace_anchors(matcher: &Matcher) -> Anchors {
    if matcher.namespace_selector.is_some() || matcher.namespaces.len() > MAX_NAMESPACE_ANCHORS {
        return smallvec![Anchor::EVERYTHING];
    }
    matcher.namespaces.iter().map(|name| Anchor::namespace(name)).collect()
}

/// An anchor for each of an `In` requirement's values in each of the scopes, without repeats.
fn label_anchors(requirement: &Requirement, scopes: &Anchors) -> Anchors {
    let mut anchors = Anchors::new();
    for value in &requirement.values {
        let label = Anchor::label(&requirement.key, value);
        for scope in scopes {
            let anchor = label.within(*scope);
            if !anchors.contains(&anchor) {
                anchors.push(anchor);
            }
        }
    }
    anchors
}

impl Matches {
    pub(crate) fn namespaces(&self) -> &CowMap<Str, Labels> {
        &self.namespaces
    }

    /// How many selectors have their counts kept up to date.
    pub fn tracker_count(&self) -> usize {
        self.trackers.len()
    }

    /// Each group that has a placed pod, with how many of its pods each node holds.
    pub(super) fn groups(&self) -> impl Iterator<Item = (&Group, &Counts)> {
        self.groups.iter()
    }

    fn covers_labels(&self, query: &PodQuery, namespace: &Str, labels: &Labels) -> bool {
        let namespace_matches = |selector: &Selector| {
            selector.is_empty()
                || selector.matches(self.namespaces.get(namespace).unwrap_or(&Labels::default()))
        };
        query.matches(namespace, labels, namespace_matches)
    }

    /// Whether the query selects the pod, terminating or not.
    pub(crate) fn covers(&self, query: &PodQuery, pod: &Pod) -> bool {
        self.covers_labels(query, &pod.key.namespace, &pod.labels)
    }

    fn counts_group(&self, query: &PodQuery, group: &Group) -> bool {
        !(query.skips_terminating && group.is_terminating)
            && self.covers_labels(query, &group.namespace, &group.labels)
    }

    /// Where to file a query. Every pod that matches it has exactly one of these anchors, so none is counted
    /// twice. A pod must satisfy all the matchers, so the anchors of any one would do: it takes the least crowded.
    fn anchors(&self, query: &PodQuery) -> Anchors {
        let choices = query.matchers.iter().map(|matcher| self.matcher_anchors(matcher));
        choices.min_by_key(|anchors| self.crowding(anchors)).unwrap_or_default()
    }

    fn matcher_anchors(&self, matcher: &Matcher) -> Anchors {
        let Some(selector) = &matcher.selector else { return Anchors::new() };
        let scopes = namespace_anchors(matcher);
        let choices = selector
            .requirements()
            .iter()
            .filter(|requirement| requirement.operator == Operator::In)
            .filter(|requirement| requirement.values.len() * scopes.len() <= MAX_ANCHORS)
            .map(|requirement| label_anchors(requirement, &scopes));
        // A selector that requires no particular label is filed under its namespaces alone.
        choices.min_by_key(|anchors| self.crowding(anchors)).unwrap_or(scopes)
    }

    /// How much is filed under the anchors already, and so would have to be tested by a lookup.
    fn crowding(&self, anchors: &Anchors) -> usize {
        let filed = |a| {
            self.groups_by_anchor.count(a) + self.trackers_by_anchor.count(a) + self.terms_by_anchor.count(a)
        };
        anchors.iter().map(filed).sum()
    }

    fn count_afresh(&self, query: &PodQuery, anchors: &Anchors) -> Counts {
        let candidates = anchors.iter().flat_map(|anchor| self.groups_by_anchor.get(anchor));
        let matching = candidates.filter(|group| self.counts_group(query, group));
        Counts::sum_of(matching.filter_map(|group| self.groups.get(group)))
    }

    /// How many pods on each node match the query. Without a tracker, they are counted now.
    pub(crate) fn counts(&self, query: &Query) -> Counts {
        match self.trackers.get(query) {
            Some(tracker) => tracker.counts.clone(),
            None => self.count_afresh(query, &self.anchors(query)),
        }
    }

    /// The terms of placed pods that select this pod, each with how many pods on each node carry it.
    pub(crate) fn terms_covering(&self, pod: &Pod) -> Vec<(Interned<AffinityTerm>, Counts)> {
        if self.terms.is_empty() {
            return Vec::new();
        }
        Anchor::all_of(&pod.key.namespace, &pod.labels)
            .flat_map(|anchor| self.terms_by_anchor.get(&anchor))
            .filter(|term| self.covers(&term.when_placed, pod))
            .filter_map(|term| Some((term.clone(), self.terms.get(term)?.clone())))
            .collect()
    }

    /// Keeps the query's counts up to date from now on, within `budget` bytes for all trackers.
    pub(crate) fn track(&mut self, query: &Query, budget: usize) {
        match self.trackers.get(query) {
            Some(tracker) if tracker.is_recently_used => {}
            Some(_) => {
                // Writing may copy a shard that a snapshot shares, so it is done only when the mark is clear.
                if let Some(tracker) = self.trackers.get_mut(query) {
                    tracker.is_recently_used = true;
                }
            }
            None => {
                while self.tracker_bytes > budget {
                    self.drop_idle_trackers();
                }
                let anchors = self.anchors(query);
                let counts = self.count_afresh(query, &anchors);
                anchors.iter().for_each(|anchor| self.trackers_by_anchor.insert(*anchor, query.clone()));
                self.tracker_bytes += bytes_of(&counts);
                self.trackers.insert(query.clone(), Tracker { counts, anchors, is_recently_used: true });
            }
        }
    }

    /// Drops the trackers that have not been used since the last call.
    pub(crate) fn drop_idle_trackers(&mut self) {
        self.drop_trackers(|_, tracker| !std::mem::take(&mut tracker.is_recently_used));
    }

    fn drop_trackers(&mut self, mut should_drop: impl FnMut(&PodQuery, &mut Tracker) -> bool) {
        for query in self.trackers.keys().cloned().collect::<Vec<_>>() {
            if self.trackers.get_mut(&query).is_some_and(|tracker| should_drop(&query, tracker))
                && let Some(tracker) = self.trackers.remove(&query)
            {
                tracker.anchors.iter().for_each(|anchor| self.trackers_by_anchor.remove(anchor, &query));
                self.tracker_bytes -= bytes_of(&tracker.counts);
            }
        }
    }

    /// Stores or removes a namespace's labels. Returns whether anything changed.
    pub(super) fn set_namespace(&mut self, name: Str, labels: Option<Labels>) -> bool {
        if self.namespaces.get(&name) == labels.as_ref() {
            return false;
        }
        // The namespace's pods may now match other queries. Those trackers are counted again when next needed.
        if self.groups_by_anchor.count(&Anchor::namespace(&name)) > 0 {
            self.drop_trackers(|query, _| query.reads_namespace_labels());
        }
        self.namespaces.set(name, labels);
        true
    }

    /// Counts a pod onto a node if `by` is 1, and off it if `by` is -1.
    pub(super) fn shift(&mut self, slot: Slot, pod: &Pod, by: i32) {
        let group = Group::of(pod);
        let anchors = || Anchor::all_of(&group.namespace, &group.labels);
        if self.groups.shift(&group, slot, by) {
            anchors().for_each(|anchor| self.groups_by_anchor.set(anchor, group.clone(), by > 0));
        }
        if !self.trackers.is_empty() {
            let candidates = anchors().flat_map(|anchor| self.trackers_by_anchor.get(&anchor));
            let touched: SmallVec<[Query; 4]> =
                candidates.filter(|query| self.counts_group(query, &group)).cloned().collect();
            for query in touched {
                let Some(tracker) = self.trackers.get_mut(&query) else { continue };
                self.tracker_bytes -= bytes_of(&tracker.counts);
                tracker.counts.shift(slot, by.into());
                self.tracker_bytes += bytes_of(&tracker.counts);
            }
        }
        for term in &pod.pod_affinity.terms {
            self.shift_term(slot, term, by);
        }
    }

    /// A term is filed when the first pod that carries it is placed, and removed when the last one leaves.
    fn shift_term(&mut self, slot: Slot, term: &Interned<AffinityTerm>, by: i32) {
        let is_first_or_last = self.terms.shift(term, slot, by);
        if !is_first_or_last {
            return;
        }
        if by > 0 {
            let anchors = self.anchors(&term.when_placed);
            for anchor in &anchors {
                self.terms_by_anchor.insert(*anchor, term.clone());
            }
            self.term_anchors.insert(term.clone(), anchors);
        } else {
            for anchor in self.term_anchors.remove(term).unwrap_or_default() {
                self.terms_by_anchor.remove(&anchor, term);
            }
        }
    }
}
