//! The scheduler itself. Changes and the time go in, and actions come out for the caller to carry out.
//! It does no I/O and reads no clock, so live scheduling, simulation and tests all drive this code.

mod action;
mod attempt;
mod binding;
mod changes;
mod diagnosis;
mod features;
mod judge;
mod preemption;
mod queue;
mod select;
mod wake;

use std::sync::Arc;
use std::time::Duration;

pub use action::*;
pub use diagnosis::Diagnosis;
pub use judge::Verdict;
pub use preemption::Candidate;
pub use queue::{Queue, QueueName};
pub use select::{Ranked, rank};

use crate::config::Config;
use crate::model::{Key, Map, Pod, Str};
use crate::plugins::{Filters, Timing, Tuning};
use crate::state::{MultiMap, State};
use judge::Judge;

const UPKEEP_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Options {
    pub seed: u64,
    pub redacts_taints: bool,
    pub respects_budgets: bool,
    /// Gives the first profile every pod that names no other, as simulation needs.
    pub takes_every_pod: bool,
    /// How long a pod stays parked when nothing wakes it.
    pub max_parked: Duration,
    pub tuning: Tuning,
    /// Times plugins for the metrics. It never sways a decision.
    pub stopwatch: Option<fn() -> Duration>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            seed: 0,
            redacts_taints: false,
            respects_budgets: false,
            takes_every_pod: false,
            max_parked: Duration::from_secs(300),
            tuning: Tuning::default(),
            stopwatch: None,
        }
    }
}

pub struct Engine {
    state: State,
    queue: Queue,
    judge: Judge,
    /// Placements whose claims are being written or awaited, by the pod's UID.
    unsettled: Map<Str, binding::Unsettled>,
    next_settle_check: Option<Duration>,
    /// The pending pods that name each ResourceClaim.
    claim_users: MultiMap<Key, Key>,
    next_upkeep: Duration,
    /// Until the first attempt, pods arrive in no particular order and prove nothing about races.
    has_started: bool,
    actions: Vec<Action>,
}

impl Engine {
    pub fn new(config: Arc<Config>, options: Options) -> Self {
        Self {
            state: State::with_gap(options.tuning.slot_gap),
            queue: Queue::new(&config.document),
            judge: Judge::new(config, options),
            unsettled: Map::default(),
            next_settle_check: None,
            claim_users: MultiMap::default(),
            next_upkeep: UPKEEP_INTERVAL,
            has_started: false,
            actions: Vec::new(),
        }
    }

    /// An engine over the same state, with an empty queue. Nothing done to it reaches this one.
    pub fn fork(&self) -> Self {
        Self {
            state: self.state.clone(),
            ..Self::new(Arc::clone(&self.judge.config), self.judge.options.clone())
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    pub fn config(&self) -> &Config {
        &self.judge.config
    }

    /// The actions decided since the last call, in order.
    pub fn take_actions(&mut self) -> std::vec::Drain<'_, Action> {
        self.actions.drain(..)
    }

    pub fn take_timings(&mut self) -> std::vec::Drain<'_, Timing> {
        self.judge.stopwatch.timings.get_mut().drain(..)
    }

    /// The profile that answers for the pod, if any does.
    pub fn profile_of(&self, pod: &Pod) -> Option<usize> {
        let named = self.config().profiles.iter().position(|profile| profile.name == pod.scheduler_name);
        named.or(self.judge.options.takes_every_pod.then_some(0))
    }

    /// What an attempt would decide now, without acting on it or asking extenders.
    pub fn preview(&mut self, pod: &Pod) -> Verdict {
        let profile = self.profile_of(pod).unwrap_or(0);
        self.judge.decide(&mut self.state, profile, pod, Some(&Advice::default()))
    }

    /// Lends the pod's prepared filters to `look`, or returns why there are none.
    pub fn inspect<T>(&mut self, pod: &Pod, look: impl FnOnce(&Filters<'_>) -> T) -> Result<T, String> {
        let profile = self.profile_of(pod).unwrap_or(0);
        self.judge.inspect(&mut self.state, profile, pod, look)
    }

    /// Does what has fallen due. Call it at least as often as `next_deadline` asks.
    pub fn tick(&mut self, now: Duration) {
        self.queue.end_backoffs(now);
        if self.next_settle_check.is_some_and(|due| due <= now) {
            self.check_unsettled(now);
        }
        if self.next_upkeep <= now {
            self.next_upkeep = now + UPKEEP_INTERVAL;
            self.queue.wake_overdue(now, self.judge.options.max_parked);
            self.state.matches.drop_idle_trackers();
            self.judge.drop_stale_caches(&self.state);
            if self.judge.evictions.expire_charges(now) {
                self.wake_budget_blocked(now);
            }
        }
    }

    pub fn next_deadline(&self) -> Duration {
        [self.queue.next_backoff_end(), self.next_settle_check]
            .into_iter()
            .flatten()
            .fold(self.next_upkeep, Duration::min)
    }

    /// Takes the result of an action.
    pub fn conclude(&mut self, outcome: Outcome, now: Duration) {
        match outcome {
            Outcome::Written(object) => {
                // Only an update: a claim deleted meanwhile must not come back.
                if self.state.holds_newer(&object) == Some(false) {
                    self.apply(crate::model::Change::Upsert(object), now);
                }
            }
            Outcome::Prepared { pod, result } => self.finish_preparing(&pod, result, now),
            Outcome::BindFailed { placement, cause } => self.fail_placement(&placement, cause, now),
            Outcome::Evicted { preemptor, spared } => self.finish_evicting(&preemptor, &spared, now),
            Outcome::Advised { pod, advice } => self.resume(&pod, advice, now),
        }
    }
}
