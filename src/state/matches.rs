//! Which placed pods match a selector, and whose terms match an incoming pod, without visiting every pod.

use smallvec::SmallVec;

use super::collections::{Counts, CowMap, MultiMap, Slot, Usage};
use crate::model::{AffinityTerm, Anchor, Interned, Labels, Matcher, Operator, Pod, PodQuery, Selector, Str};

type Query = Interned<PodQuery>;
type Anchors = SmallVec<[Anchor; 2]>;

/// Past this many anchors for one query, a wider one is used.
const MAX_ANCHORS: usize = 64;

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

#[derive(Clone)]
struct Tracker {
    counts: Counts,
    anchors: Anchors,
    is_recently_used: bool,
}

#[derive(Clone, Default)]
pub struct Matches {
    namespaces: CowMap<Str, Labels>,
    groups: Usage<Group>,
    groups_by_anchor: MultiMap<Anchor, Group>,
    trackers: CowMap<Query, Tracker>,
    trackers_by_anchor: MultiMap<Anchor, Query>,
    tracker_bytes: usize,
    /// The affinity terms of placed pods, with the pods that carry each.
    terms: Usage<Interned<AffinityTerm>>,
    term_anchors: CowMap<Interned<AffinityTerm>, Anchors>,
    terms_by_anchor: MultiMap<Anchor, Interned<AffinityTerm>>,
}

fn bytes_of(counts: &Counts) -> usize {
    256 + counts.bytes()
}

impl Matches {
    pub fn namespaces(&self) -> &CowMap<Str, Labels> {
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
    pub fn covers(&self, query: &PodQuery, pod: &Pod) -> bool {
        self.covers_labels(query, &pod.key.namespace, &pod.labels)
    }

    fn counts_group(&self, query: &PodQuery, group: &Group) -> bool {
        !(query.skips_terminating && group.is_terminating)
            && self.covers_labels(query, &group.namespace, &group.labels)
    }

    /// Anchors of which every matching pod has exactly one, chosen so that few other pods have any.
    fn anchors(&self, query: &PodQuery) -> Anchors {
        let of_matcher = |matcher: &Matcher| {
            let Some(selector) = &matcher.selector else { return Anchors::new() };
            let scopes: Anchors = match matcher.namespace_selector {
                None if matcher.namespaces.len() <= 8 => {
                    matcher.namespaces.iter().map(|n| Anchor::namespace(n)).collect()
                }
                _ => [Anchor::EVERYTHING].into_iter().collect(),
            };
            let listed =
                selector.requirements().iter().filter(|requirement| requirement.operator == Operator::In);
            let choices = listed
                .filter(|requirement| requirement.values.len() * scopes.len() <= MAX_ANCHORS)
                .map(|r| {
                    let pairs = r.values.iter().map(|value| Anchor::label(&r.key, value));
                    let mut anchors = Anchors::new();
                    for anchor in pairs.flat_map(|pair| scopes.iter().map(move |scope| pair.within(*scope))) {
                        if !anchors.contains(&anchor) {
                            anchors.push(anchor);
                        }
                    }
                    anchors
                });
            choices.min_by_key(|anchors| self.crowding(anchors)).unwrap_or_else(|| scopes.clone())
        };
        query.matchers.iter().map(of_matcher).min_by_key(|anchors| self.crowding(anchors)).unwrap_or_default()
    }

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

    /// The matching pods on each node.
    pub fn counts(&self, query: &Query) -> Counts {
        match self.trackers.get(query) {
            Some(tracker) => tracker.counts.clone(),
            None => self.count_afresh(query, &self.anchors(query)),
        }
    }

    /// The terms of placed pods that select this pod, with the pods that carry each.
    pub fn terms_covering(&self, pod: &Pod) -> Vec<(Interned<AffinityTerm>, Counts)> {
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
    pub fn track(&mut self, query: &Query, budget: usize) {
        match self.trackers.get(query) {
            Some(tracker) if tracker.is_recently_used => {}
            Some(_) => {
                self.trackers.get_mut(query).into_iter().for_each(|tracker| tracker.is_recently_used = true)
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
    pub fn drop_idle_trackers(&mut self) {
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

    /// Returns whether anything changed.
    pub(super) fn set_namespace(&mut self, name: Str, labels: Option<Labels>) -> bool {
        if self.namespaces.get(&name) == labels.as_ref() {
            return false;
        }
        if self.groups_by_anchor.count(&Anchor::namespace(&name)) > 0 {
            self.drop_trackers(|query, _| query.reads_namespace_labels());
        }
        self.namespaces.set(name, labels);
        true
    }

    /// Counts a pod onto a node, or off it.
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
            if self.terms.shift(term, slot, by) {
                let new = (by > 0).then(|| self.anchors(&term.when_placed));
                let old = self.term_anchors.set(term.clone(), new.clone());
                for anchor in old.into_iter().chain(new).flatten() {
                    self.terms_by_anchor.set(anchor, term.clone(), by > 0);
                }
            }
        }
    }
}
