//! The pods that wait for this scheduler: which is next, which back off, and which are parked.
//!
//! Each pod has an [`Entry`] and is in one [`Stage`]. The other structures are indexes over the entries, and
//! [`Queue::move_to`] keeps them in step.

mod entries;
mod entry;
mod gangs;
mod lanes;
mod lines;
mod parked;
mod ration;
mod stage;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub(super) use entry::{Entry, Rank};
pub use lanes::CALLS_PER_EXTENDER;
pub(super) use lanes::{Errand, ExtenderSet};
pub(super) use lines::{Place, Ticket};
pub use stage::QueueName;
pub(super) use stage::Stage;

use super::Placement;
use crate::config::Document;
use crate::model::{Key, Map, Pod};
use crate::plugins::{Plugin, PluginSet};
use entries::Entries;
use lanes::{Lanes, Order};
use lines::Lines;
use parked::Parked;
use ration::Ration;

/// How many other pods may be tried between two slices of a long search.
const PODS_BETWEEN_SLICES: u32 = 100;
/// The cause under which metrics count a pod that re-enters a queue after an attempt.
pub(super) const ATTEMPT_FAILED: &str = "ScheduleAttemptFailure";

/// How an attempt failed, which decides what its backoff counts.
#[derive(Clone, Copy)]
pub(super) enum Failure {
    Rejected { by: PluginSet, is_nominated: bool },
    Error,
}

/// The scheduling queue. It holds every pod of ours that the watch has not yet shown bound.
pub struct Queue {
    entries: Entries,
    lanes: Lanes,
    lines: Lines,
    searching: BTreeMap<Order, Key>,
    /// How many more pods go before the next searching one.
    pods_before_slice: u32,
    /// The pods that become active when their backoff ends, by that moment and their turn.
    timers: BTreeMap<(Duration, u64), Key>,
    parked: Parked,
    /// The placements of the pods in [`Stage::Cleared`].
    cleared: Map<Key, Placement>,
    ration: Ration,
    sizes: [usize; 4],
    arrivals: BTreeMap<(QueueName, &'static str), u64>,
    initial_backoff: Duration,
    longest_backoff: Duration,
    turns: u64,
    /// Counts the changes that could have helped some pod.
    changes: u64,
    placed_after_sweep: u64,
}

impl Queue {
    pub(super) fn new(config: &Document) -> Self {
        let seconds = |seconds: i64| Duration::from_secs(seconds.clamp(0, u32::MAX.into()) as u64);
        Self {
            entries: Entries::default(),
            lanes: Lanes::default(),
            lines: Lines::default(),
            searching: BTreeMap::new(),
            pods_before_slice: 0,
            timers: BTreeMap::new(),
            parked: Parked::default(),
            cleared: Map::default(),
            ration: Ration::default(),
            sizes: [0; 4],
            arrivals: BTreeMap::new(),
            initial_backoff: seconds(config.pod_initial_backoff_seconds),
            longest_backoff: seconds(config.pod_max_backoff_seconds),
            turns: 0,
            changes: 0,
            placed_after_sweep: 0,
        }
    }

    pub fn size(&self, queue: QueueName) -> usize {
        self.sizes[queue as usize]
    }

    /// How many pods have been given a node and are not yet seen bound.
    pub fn in_flight(&self) -> usize {
        self.entries.len() - self.sizes.iter().sum::<usize>()
    }

    /// How many pods have ever entered each queue, by cause.
    pub fn arrivals(&self) -> &BTreeMap<(QueueName, &'static str), u64> {
        &self.arrivals
    }

    /// How many parked pods each plugin of each profile rejected.
    pub(crate) fn parked_by_plugin(&self) -> &BTreeMap<(usize, Plugin), usize> {
        &self.parked.by_plugin
    }

    /// How many pods went on to be bound although no change had woken them. Each is a sign of a missed wake-up.
    pub fn placed_after_sweep(&self) -> u64 {
        self.placed_after_sweep
    }

    /// Whether some pod may be tried now.
    pub(crate) fn has_work(&self) -> bool {
        self.next().is_some() || self.wants_pod_from_line()
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Entry> {
        self.entries.get(key)
    }

    pub(super) fn get_mut(&mut self, key: &Key) -> Option<&mut Entry> {
        self.entries.get_mut(key)
    }

    /// The entry of this very pod, and not that of a successor with its name.
    pub(super) fn entry_of(&self, pod: &Pod) -> Option<&Entry> {
        self.get(&pod.key).filter(|entry| entry.pod.uid == pod.uid)
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub(super) fn is_in(&self, pod: &Pod, stage: Stage) -> bool {
        self.entry_of(pod).is_some_and(|entry| entry.stage == stage)
    }

    pub(super) fn add(&mut self, pod: Arc<Pod>, profile: usize, extenders: ExtenderSet, stage: Stage) {
        self.turns += 1;
        let key = pod.key.clone();
        let lane = self.lanes.index_for(extenders);
        self.entries.insert(Entry::new(pod, profile, lane, self.turns));
        self.move_to(&key, stage, "UnschedulablePodAdd");
    }

    pub(super) fn remove(&mut self, key: &Key) {
        if self.entries.is_empty() {
            return;
        }
        self.take_out(key, Stage::Trying);
        if let Some(entry) = self.entries.remove(key) {
            self.lanes[entry.lane].forget_call(key);
            self.take_cleared(key);
        }
    }

    /// Moves a pod to a stage that is in flight, for which metrics count no arrival.
    pub(super) fn take_out(&mut self, key: &Key, stage: Stage) {
        self.move_to(key, stage, "");
    }

    /// Moves a pod to another stage. `cause` is the name of the event under which metrics count its arrival.
    pub(super) fn move_to(&mut self, key: &Key, stage: Stage, cause: &'static str) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        let lane = &mut self.lanes[entry.lane];
        let timer = (entry.backoff_end, entry.turn);
        match entry.stage {
            Stage::Active if entry.is_in_line() => self.lines.remove(entry),
            Stage::Woken if entry.is_in_line() => {
                self.lines.remove(entry);
                self.timers.remove(&timer);
            }
            Stage::Active | Stage::Cleared => _ = lane.active.remove(&entry.order()),
            Stage::Woken => {
                lane.woken.remove(&entry.order());
                self.timers.remove(&timer);
            }
            Stage::Backoff => _ = self.timers.remove(&timer),
            Stage::Searching => _ = self.searching.remove(&entry.order()),
            Stage::Parked(group) => {
                self.parked.remove(group, entry);
                self.timers.remove(&timer);
            }
            Stage::Gated | Stage::Trying | Stage::Consulting | Stage::Evicting | Stage::Limited => {}
            Stage::Gathering | Stage::Following | Stage::Preparing | Stage::Binding | Stage::Bound => {}
        }
        if let Some(queue) = entry.stage.queue() {
            self.sizes[queue as usize] -= 1;
        }
        entry.stage = stage;
        entry.is_called = false;
        self.placed_after_sweep += u64::from(entry.was_swept && stage == Stage::Binding);
        match stage {
            Stage::Active if entry.is_in_line() => self.lines.insert(entry),
            Stage::Woken if entry.is_in_line() => {
                self.lines.insert(entry);
                self.timers.insert(timer, key.clone());
            }
            Stage::Active | Stage::Cleared => _ = lane.active.insert(entry.order(), key.clone()),
            Stage::Woken => {
                lane.woken.insert(entry.order(), key.clone());
                self.timers.insert(timer, key.clone());
            }
            Stage::Backoff => _ = self.timers.insert(timer, key.clone()),
            Stage::Searching => _ = self.searching.insert(entry.order(), key.clone()),
            Stage::Parked(group) => self.parked.insert(group, entry),
            Stage::Gated | Stage::Trying | Stage::Consulting | Stage::Evicting | Stage::Limited => {}
            Stage::Gathering | Stage::Following | Stage::Preparing | Stage::Binding | Stage::Bound => {}
        }
        if let Some(queue) = stage.queue() {
            self.sizes[queue as usize] += 1;
            *self.arrivals.entry((queue, cause)).or_default() += 1;
        }
    }

    fn next(&self) -> Option<&Key> {
        let has_room = |key: &&Key| self.get(key).is_some_and(|entry| !self.lanes[entry.lane].is_full());
        let searching = self.searching.values().next().filter(has_room);
        let ready = self.lanes.next(self.ration.overtaking());
        if self.pods_before_slice == 0 { searching.or(ready) } else { ready.or(searching) }
    }

    /// Takes the next pod to try, with its profile.
    pub(super) fn pop(&mut self, now: Duration) -> Option<(Arc<Pod>, usize)> {
        self.ration.update(now);
        loop {
            let key = self.next()?.clone();
            let entry = self.entries.get_mut(&key)?;
            let (pod, profile, stage) = (Arc::clone(&entry.pod), entry.profile, entry.stage);
            // A searching pod goes on with the attempt that it has begun.
            if stage != Stage::Searching {
                if entry.attempts == 0 {
                    entry.first_attempt_at = now;
                }
                entry.attempts = entry.attempts.saturating_add(1);
                entry.advice = None;
                entry.slices = 0;
                entry.changes_seen = self.changes;
                entry.overtook_at = (stage == Stage::Woken && self.lanes.has_active()).then_some(now);
                self.pods_before_slice = self.pods_before_slice.saturating_sub(1);
            }
            self.take_out(&key, Stage::Trying);
            if matches!(stage, Stage::Searching | Stage::Cleared) || !self.has_searching_sibling(&pod) {
                return Some((pod, profile));
            }
            self.join_searching(&key);
        }
    }

    /// Replicas share one search. If each had a slice of it in its first attempt, the pods behind them all would
    /// wait for the whole search.
    fn has_searching_sibling(&self, pod: &Pod) -> bool {
        let is_sibling = |other: &Pod| {
            (&other.key.namespace, &other.controller, other.priority)
                == (&pod.key.namespace, &pod.controller, pod.priority)
        };
        (!pod.device_claims.is_empty() || pod.extended_requests.is_some())
            && self.searching.values().filter_map(|key| self.get(key)).any(|other| is_sibling(&other.pod))
    }

    fn join_searching(&mut self, key: &Key) {
        self.turns += 1;
        if let Some(entry) = self.entries.get_mut(key) {
            entry.turn = self.turns;
        }
        self.move_to(key, Stage::Searching, "SearchPaused");
    }

    /// The pod has used up a slice of searching, so other pods go before its next.
    pub(super) fn pause_search(&mut self, key: &Key) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.slices += 1;
        }
        self.pods_before_slice = PODS_BETWEEN_SLICES;
        self.join_searching(key);
    }

    /// Takes one of the places that the pod's lane has for calls to extenders.
    pub(super) fn begin_call(&mut self, key: &Key, errand: Errand, now: Duration) {
        if let Some(entry) = self.entries.get(key) {
            self.lanes[entry.lane].begin_call(key.clone(), entry.pod.priority, errand, now);
        }
    }

    pub(super) fn end_call(&mut self, key: &Key, now: Duration) {
        if let Some(entry) = self.entries.get(key) {
            self.lanes[entry.lane].end_call(key, now);
        }
    }

    /// Starts the pod's backoff, and sends it to the back of its priority. The caller then gives it a stage.
    pub(super) fn record_failure(&mut self, key: &Key, failure: Failure, now: Duration) {
        self.take_out(key, Stage::Trying);
        let Some(entry) = self.entries.get_mut(key) else { return };
        let failures = match failure {
            Failure::Rejected { by, is_nominated } => {
                entry.rejected_by = by;
                entry.is_nominated = is_nominated;
                entry.errors = 0;
                entry.rejections = entry.rejections.saturating_add(1);
                entry.rejections
            }
            Failure::Error => {
                entry.rejected_by = PluginSet::default();
                entry.is_nominated = false;
                entry.errors = entry.errors.saturating_add(1);
                entry.errors
            }
        };
        let doubled = self.initial_backoff.saturating_mul(1 << (failures - 1).min(30));
        entry.backoff_end = now + doubled.min(self.longest_backoff);
        entry.failed_at = now;
        entry.was_swept = false;
        entry.advice = None;
        self.turns += 1;
        entry.turn = self.turns;
    }

    /// Whether anything has changed since the pod's attempt began.
    pub(super) fn has_missed_changes(&self, key: &Key) -> bool {
        self.get(key).is_some_and(|entry| entry.changes_seen != self.changes)
    }

    /// Notes a change that could help a pod whose attempt is under way.
    pub(super) fn note_change(&mut self) {
        self.changes += 1;
    }

    pub(super) fn park(&mut self, key: &Key) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        if let Some(began) = entry.overtook_at.take() {
            self.ration.note_fruitless(began);
        }
        let group = parked::group_of(entry);
        self.move_to(key, Stage::Parked(group), ATTEMPT_FAILED);
    }

    /// Parks the pod only until its backoff ends. Unlike a pod in [`Stage::Backoff`], it is woken sooner if room
    /// appears, so that pods of lower priority do not take that room.
    pub(super) fn park_for_backoff(&mut self, key: &Key) {
        self.park(key);
        if let Some(entry) = self.entries.get(key) {
            self.timers.insert((entry.backoff_end, entry.turn), key.clone());
        }
    }

    /// Gives a pod that was rejected another attempt.
    pub(super) fn requeue(&mut self, key: &Key, cause: &'static str, now: Duration) {
        let Some(entry) = self.entries.get(key) else { return };
        let stage = if entry.backoff_end <= now { Stage::Active } else { Stage::Woken };
        self.move_to(key, stage, cause);
    }

    /// Requeues the pod if it is parked, or follows a member of its gang that is, or is held back by its team's queue.
    pub(super) fn wake_pod(&mut self, key: &Key, cause: &'static str, now: Duration) {
        if self
            .get(key)
            .is_some_and(|entry| matches!(entry.stage, Stage::Parked(_) | Stage::Following | Stage::Limited))
        {
            self.requeue(key, cause, now);
        }
    }

    /// Wakes the parked pods that one of `plugins` rejected, and for which `helps(pod, profile, rejected_by)` holds.
    pub(super) fn wake(
        &mut self,
        plugins: PluginSet,
        cause: &'static str,
        now: Duration,
        helps: impl Fn(&Pod, usize, PluginSet) -> bool,
    ) {
        self.note_change();
        for key in self.parked.helped(plugins, helps) {
            self.requeue(&key, cause, now);
        }
    }

    /// Wakes the pods that have been parked for longer than `limit`, and frees the memory of a past backlog.
    pub(super) fn sweep(&mut self, now: Duration, limit: Duration) {
        let is_overdue =
            |entry: &&Entry| matches!(entry.stage, Stage::Parked(_)) && entry.failed_at + limit < now;
        let overdue: Vec<_> = self.entries().filter(is_overdue).map(|entry| entry.pod.key.clone()).collect();
        for key in overdue {
            self.requeue(&key, "UnschedulableTimeout", now);
            if let Some(entry) = self.entries.get_mut(&key) {
                entry.was_swept = true;
            }
        }
        self.entries.shrink();
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        let backoff_end = self.timers.keys().next().map(|(end, _)| *end);
        backoff_end.into_iter().chain(self.lanes.next_deadline()).min()
    }

    /// Ends the backoffs that are due.
    pub(super) fn tick(&mut self, now: Duration) {
        self.lanes.notice_slow_calls(now);
        while let Some(((end, _), key)) = self.timers.first_key_value()
            && *end <= now
        {
            self.move_to(&key.clone(), Stage::Active, "BackoffComplete");
        }
    }
}
