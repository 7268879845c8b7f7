//! The pods that wait for this scheduler: which is next, which back off, and which are parked.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::PodStatus;
use crate::config::{Document, Plugin, PluginSet};
use crate::model::{Key, Map, Pod, hash_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum QueueName {
    Active,
    Backoff,
    Unschedulable,
    Gated,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Place {
    Active,
    /// A rejected pod may leave early when nothing else waits. One that met an error may not.
    Backoff {
        is_error: bool,
    },
    Parked {
        group: u64,
    },
    Gated,
    /// Its evictions or its extenders are being called.
    Held,
    /// Being tried or bound.
    Out,
}

pub(super) struct Entry {
    pub pod: Arc<Pod>,
    pub profile: usize,
    pub place: Place,
    pub attempts: u32,
    pub first_attempt_at: Duration,
    pub rejected_by: PluginSet,
    /// The status last asked for. The watch may not show it yet.
    pub reported: Option<Box<PodStatus>>,
    /// `Queue::wakes` when it was last held.
    pub held_at: u64,
    /// When it was first seen or last failed, as a count so that no two are equal.
    turn: u64,
    failed_at: Duration,
    backoff_end: Duration,
    rejections: u32,
    errors: u32,
}

/// Parked pods that every change helps alike, so that one check serves them all.
struct Group {
    sample: Arc<Pod>,
    profile: usize,
    rejected_by: PluginSet,
    members: BTreeMap<u64, Key>,
}

pub struct Queue {
    entries: Map<Key, Entry>,
    active: BTreeMap<(Reverse<i32>, u64), Key>,
    /// After a rejection, and after an error.
    backoff: [BTreeMap<(Duration, u64), Key>; 2],
    parked: Map<u64, Group>,
    parked_by_plugin: BTreeMap<(usize, Plugin), usize>,
    sizes: [usize; 4],
    arrivals: BTreeMap<(QueueName, &'static str), u64>,
    backoff_range: (Duration, Duration),
    turns: u64,
    /// Counts the changes that could have helped some pod.
    pub(super) wakes: u64,
}

impl Place {
    fn queue(self) -> Option<QueueName> {
        match self {
            Self::Active => Some(QueueName::Active),
            Self::Backoff { .. } => Some(QueueName::Backoff),
            Self::Parked { .. } => Some(QueueName::Unschedulable),
            Self::Gated | Self::Held => Some(QueueName::Gated),
            Self::Out => None,
        }
    }
}

impl Queue {
    pub(super) fn new(config: &Document) -> Self {
        let seconds = |seconds: i64| Duration::from_secs(seconds.clamp(0, u32::MAX.into()) as u64);
        Self {
            entries: Map::default(),
            active: BTreeMap::new(),
            backoff: Default::default(),
            parked: Map::default(),
            parked_by_plugin: BTreeMap::new(),
            sizes: [0; 4],
            arrivals: BTreeMap::new(),
            backoff_range: (
                seconds(config.pod_initial_backoff_seconds),
                seconds(config.pod_max_backoff_seconds),
            ),
            turns: 0,
            wakes: 0,
        }
    }

    pub fn size(&self, queue: QueueName) -> usize {
        self.sizes[queue as usize]
    }

    /// Pods that have been taken out and are not yet seen bound.
    pub fn in_flight(&self) -> usize {
        self.entries.len() - self.sizes.iter().sum::<usize>()
    }

    /// How many pods have ever entered each queue, by cause.
    pub fn arrivals(&self) -> &BTreeMap<(QueueName, &'static str), u64> {
        &self.arrivals
    }

    /// How many parked pods each plugin of each profile rejected.
    pub fn parked_by_plugin(&self) -> &BTreeMap<(usize, Plugin), usize> {
        &self.parked_by_plugin
    }

    pub fn has_work(&self) -> bool {
        !self.active.is_empty() || !self.backoff[0].is_empty()
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Entry> {
        self.entries.get(key)
    }

    pub(super) fn get_mut(&mut self, key: &Key) -> Option<&mut Entry> {
        self.entries.get_mut(key)
    }

    /// Whether this very pod, not a successor with its name, is in that place.
    pub(super) fn is_in(&self, pod: &Pod, place: Place) -> bool {
        self.get(&pod.key).is_some_and(|entry| entry.pod.uid == pod.uid && entry.place == place)
    }

    pub(super) fn add(&mut self, pod: Arc<Pod>, profile: usize, place: Place) {
        self.turns += 1;
        let key = pod.key.clone();
        let entry = Entry {
            pod,
            profile,
            place: Place::Out,
            attempts: 0,
            first_attempt_at: Duration::ZERO,
            rejected_by: PluginSet::default(),
            reported: None,
            held_at: 0,
            turn: self.turns,
            failed_at: Duration::ZERO,
            backoff_end: Duration::ZERO,
            rejections: 0,
            errors: 0,
        };
        self.entries.insert(key.clone(), entry);
        self.move_to(&key, place, "UnschedulablePodAdd");
    }

    pub(super) fn remove(&mut self, key: &Key) {
        if !self.entries.is_empty() {
            self.move_to(key, Place::Out, "");
            self.entries.remove(key);
        }
    }

    /// A pod's priority cannot change, so its place in the order stands.
    pub(super) fn update(&mut self, pod: &Arc<Pod>) {
        if let Some(entry) = self.entries.get_mut(&pod.key) {
            entry.pod = Arc::clone(pod);
        }
    }

    pub(super) fn move_to(&mut self, key: &Key, place: Place, cause: &'static str) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        let (order, ending) = ((Reverse(entry.pod.priority), entry.turn), (entry.backoff_end, entry.turn));
        let old = std::mem::replace(&mut entry.place, place);
        match old {
            Place::Active => drop(self.active.remove(&order)),
            Place::Backoff { is_error } => drop(self.backoff[usize::from(is_error)].remove(&ending)),
            Place::Parked { group } => {
                if self
                    .parked
                    .get_mut(&group)
                    .is_some_and(|g| g.members.remove(&entry.turn).is_some() && g.members.is_empty())
                {
                    self.parked.remove(&group);
                }
                entry
                    .rejected_by
                    .iter()
                    .for_each(|p| *self.parked_by_plugin.entry((entry.profile, p)).or_insert(1) -= 1);
            }
            Place::Gated | Place::Held | Place::Out => {}
        }
        match place {
            Place::Active => drop(self.active.insert(order, key.clone())),
            Place::Backoff { is_error } => {
                drop(self.backoff[usize::from(is_error)].insert(ending, key.clone()))
            }
            Place::Parked { group } => {
                let (profile, rejected_by) = (entry.profile, entry.rejected_by);
                let new = || Group {
                    sample: Arc::clone(&entry.pod),
                    profile,
                    rejected_by,
                    members: BTreeMap::new(),
                };
                self.parked.entry(group).or_insert_with(new).members.insert(entry.turn, key.clone());
                rejected_by
                    .iter()
                    .for_each(|plugin| *self.parked_by_plugin.entry((profile, plugin)).or_default() += 1);
            }
            Place::Held => entry.held_at = self.wakes,
            Place::Gated | Place::Out => {}
        }
        old.queue().into_iter().for_each(|queue| self.sizes[queue as usize] -= 1);
        if let Some(queue) = place.queue() {
            self.sizes[queue as usize] += 1;
            *self.arrivals.entry((queue, cause)).or_default() += 1;
        }
    }

    pub(super) fn pop(&mut self, now: Duration) -> Option<(Arc<Pod>, usize)> {
        let key = self.active.values().next().or_else(|| self.backoff[0].values().next())?.clone();
        self.move_to(&key, Place::Out, "");
        let entry = self.entries.get_mut(&key)?;
        if entry.attempts == 0 {
            entry.first_attempt_at = now;
        }
        entry.attempts = entry.attempts.saturating_add(1);
        Some((Arc::clone(&entry.pod), entry.profile))
    }

    /// Starts the backoff of a pod that is out. `rejected_by` is `None` for an error.
    pub(super) fn record_failure(&mut self, key: &Key, rejected_by: Option<PluginSet>, now: Duration) {
        self.move_to(key, Place::Out, "");
        let Some(entry) = self.entries.get_mut(key) else { return };
        let count = if rejected_by.is_some() { &mut entry.rejections } else { &mut entry.errors };
        *count = count.saturating_add(1);
        let (initial, longest) = self.backoff_range;
        entry.backoff_end = now + initial.saturating_mul(1 << (*count - 1).min(30)).min(longest);
        if rejected_by.is_some() {
            entry.errors = 0;
        }
        self.turns += 1;
        (entry.turn, entry.failed_at, entry.rejected_by) = (self.turns, now, rejected_by.unwrap_or_default());
    }

    pub(super) fn park(&mut self, key: &Key) {
        let Some(Entry { pod, profile, rejected_by, .. }) = self.entries.get(key) else { return };
        let rules = (&pod.demand, &pod.tolerations, &pod.node_affinity, &pod.pod_affinity, &pod.spread);
        let claims = (!pod.volumes.is_empty() || !pod.device_claims.is_empty()).then_some(&pod.key.name);
        let group = hash_of((
            rules,
            claims,
            &pod.key.namespace,
            pod.priority,
            pod.never_preempts,
            profile,
            rejected_by,
        ));
        self.move_to(key, Place::Parked { group }, "ScheduleAttemptFailure");
    }

    /// Gives a pod that is parked or held another attempt, once its backoff allows.
    pub(super) fn requeue(&mut self, key: &Key, cause: &'static str, now: Duration) {
        let Some(entry) = self.entries.get(key) else { return };
        let place = if entry.backoff_end <= now { Place::Active } else { Place::Backoff { is_error: false } };
        self.move_to(key, place, cause);
    }

    pub(super) fn wake_pod(&mut self, key: &Key, cause: &'static str, now: Duration) {
        if self.get(key).is_some_and(|entry| matches!(entry.place, Place::Parked { .. })) {
            self.requeue(key, cause, now);
        }
    }

    /// Wakes the parked pods that one of `plugins` rejected and that `helps(pod, profile, rejected_by)`.
    pub(super) fn wake(
        &mut self,
        plugins: PluginSet,
        cause: &'static str,
        now: Duration,
        helps: impl Fn(&Pod, usize, PluginSet) -> bool,
    ) {
        self.wakes += 1;
        if !self.parked_by_plugin.iter().any(|((_, plugin), parked)| *parked > 0 && plugins.contains(*plugin))
        {
            return;
        }
        let helped = self
            .parked
            .values()
            .filter(|g| g.rejected_by.intersects(plugins) && helps(&g.sample, g.profile, g.rejected_by));
        for key in helped.flat_map(|group| group.members.values().cloned()).collect::<Vec<_>>() {
            self.requeue(&key, cause, now);
        }
    }

    pub(super) fn wake_overdue(&mut self, now: Duration, limit: Duration) {
        let is_overdue =
            |entry: &&Entry| matches!(entry.place, Place::Parked { .. }) && entry.failed_at + limit < now;
        for key in
            self.entries.values().filter(is_overdue).map(|entry| entry.pod.key.clone()).collect::<Vec<_>>()
        {
            self.requeue(&key, "UnschedulableTimeout", now);
        }
        if self.entries.capacity() > 4 * self.entries.len() {
            self.entries.shrink_to(2 * self.entries.len());
        }
    }

    pub(super) fn next_backoff_end(&self) -> Option<Duration> {
        self.backoff.iter().filter_map(|pods| pods.keys().next()).map(|(end, _)| *end).min()
    }

    pub(super) fn end_backoffs(&mut self, now: Duration) {
        for kind in 0..2 {
            while let Some(key) = self.backoff[kind]
                .first_key_value()
                .filter(|((end, _), _)| *end <= now)
                .map(|(_, k)| k.clone())
            {
                self.move_to(&key, Place::Active, "BackoffComplete");
            }
        }
    }
}
