//! The scheduler itself. Changes and the time go in, and actions come out for the caller to carry out. It does
//! no I/O and reads no clock, so live scheduling, simulation and tests all drive this same code.
//!
//! To follow one pod, read these in order:
//!
//! 1. `pod_life`: the pod arrives, and joins the `queue`.
//! 2. `attempt`: its turn comes, and the `judge` filters the nodes. Then `select` picks the best one, or else
//!    `rejection` explains why there is none and `preemption` looks for victims.
//! 3. `transaction`: the verdict becomes a plan, and the plan becomes [`Action`]s.
//! 4. `preparing` and `binding`, or `evicting`: the [`Outcome`]s of those actions come back.
//! 5. `changes` and `wake`: a pod that fitted nowhere is tried again when something changes that could help it.
//!
//! If the pod belongs to a `gang`, its turn is used to plan for all of the members at once. If it belongs to a team's
//! queue, `shares` decides when that turn comes, and what the pod may take.

mod action;
mod advice;
mod attempt;
mod binding;
mod changes;
mod device_wait;
mod diagnosis;
mod evicting;
mod features;
mod gang;
#[cfg(test)]
mod guide_example;
mod judge;
mod options;
mod overcommit;
mod pod_life;
mod preemption;
mod preparing;
mod queue;
mod rejection;
mod relist;
mod select;
mod shares;
mod status;
mod transaction;
mod wake;

use std::sync::Arc;
use std::time::Duration;

pub use action::{Action, Attempt, AttemptResult, Outcome, Placement};
use advice::Advice;
pub use advice::{Answer, NodeAdvice, PassedNode, Question, RefusedNode, VictimAdvice};
pub use device_wait::{DeviceWait, WaitEnding};
pub use diagnosis::Diagnosis;
pub use gang::{Complaint, GangVerdict, Plan, Seat, Shortfall};
pub use judge::Verdict;
pub use options::Options;
pub use preemption::Candidate;
pub use queue::{CALLS_PER_EXTENDER, Queue, QueueName};
pub use select::{Ranked, rank};
pub use shares::{Holding, Outlook, Prospect, QueueFigures, QueueReport, ResourceFigures, format_units};
pub use status::PodStatus;
pub use transaction::{CommitError, Savepoint, Transaction};

use crate::config::Config;
use crate::model::{Key, Pod};
use crate::plugins::eviction_policy::EvictionPolicy;
use crate::plugins::{Filters, Sieve, Timing};
use crate::state::{MultiMap, State};
use gang::Gangs;
use judge::{Case, Counsel, Judge, MAX_SLICES};
use preparing::Preparations;
use relist::Unseen;
use shares::Shares;

const UPKEEP_INTERVAL: Duration = Duration::from_secs(30);

/// The scheduler's whole mind: what it knows of the cluster, which pods wait, and what it has set in motion.
///
/// The caller feeds it with [`apply`](Self::apply), [`conclude`](Self::conclude) and [`tick`](Self::tick), lets
/// it work with [`schedule_next`](Self::schedule_next), and after each call carries out what
/// [`take_actions`](Self::take_actions) returns. The same calls always give the same actions.
pub struct Engine {
    state: State,
    queue: Queue,
    judge: Judge,
    preparations: Preparations,
    gangs: Gangs,
    /// Absent unless the cluster has a Queue object and some profile has queues.
    shares: Option<Box<Shares>>,
    unseen: Unseen,
    /// The pending pods that name each ResourceClaim.
    claim_users: MultiMap<Key, Key>,
    /// How many placements have been made, which gives each its id.
    placements: u64,
    next_upkeep: Duration,
    /// Until the first attempt, pods arrive in no particular order, so a full node is no sign of a race.
    has_started: bool,
    actions: Vec<Action>,
}

impl Engine {
    pub fn new(config: Arc<Config>, options: Options) -> Self {
        let mut state = State::with_gap(options.tuning.slot_gap);
        state.features = options.features.clone();
        Self {
            state,
            queue: Queue::new(&config.document),
            judge: Judge::new(config, options),
            preparations: Preparations::default(),
            gangs: Gangs::default(),
            shares: None,
            unseen: Unseen::default(),
            claim_users: MultiMap::default(),
            placements: 0,
            next_upkeep: UPKEEP_INTERVAL,
            has_started: false,
            actions: Vec::new(),
        }
    }

    /// An engine over a snapshot of the state, with an empty queue and cold caches. Nothing done to it reaches
    /// this one. It suits changes that a [`Transaction`] cannot undo, such as changes to nodes.
    pub fn fork(&self) -> Self {
        Self {
            state: self.state.clone(),
            shares: self.shares.as_ref().map(|shares| shares.blank_copy()),
            ..Self::new(Arc::clone(&self.judge.config), self.judge.options.clone())
        }
    }

    /// Starts the choices among equally good nodes again, from another seed.
    pub(crate) fn reseed(&mut self, seed: u64) {
        self.judge.random = fastrand::Rng::with_seed(seed);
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

    /// Who may evict whom by priority. It changes when the first Queue comes, and when the last one goes.
    pub(crate) fn eviction_policy(&self) -> &'static dyn EvictionPolicy {
        self.judge.options.eviction_policy
    }

    /// The actions decided since the last call, in order.
    pub fn take_actions(&mut self) -> std::vec::Drain<'_, Action> {
        self.actions.drain(..)
    }

    /// How long each plugin has taken since the last call.
    pub(crate) fn take_timings(&mut self) -> std::vec::Drain<'_, Timing> {
        self.judge.stopwatch.timings.get_mut().drain(..)
    }

    /// The profile that answers for the pod, if any does.
    pub(crate) fn profile_of(&self, pod: &Pod) -> Option<usize> {
        let named = self.config().profiles.iter().position(|profile| profile.name == pod.scheduler_name);
        named.or(self.judge.options.takes_every_pod.then_some(0))
    }

    /// What an attempt would decide now, without acting on it or asking extenders about nodes.
    pub fn preview(&mut self, pod: &Pod) -> Verdict {
        let profile = self.profile_of(pod).unwrap_or(0);
        let case = Case { pod, profile, within: None, counsel: Counsel::Waived, is_last_slice: false };
        self.judge.decide_at_once(&mut self.state, case)
    }

    /// Lends the pod's prepared filters to `look`, or returns why a PreFilter refuses the pod. A long search for
    /// devices is finished first, so that `look` sees a verdict for every node.
    pub fn inspect<T>(&mut self, pod: &Pod, look: impl FnOnce(&Filters<'_>) -> T) -> Result<T, String> {
        let profile = self.profile_of(pod).unwrap_or(0);
        let pauses = |filters: &Filters<'_>| {
            let mut sieve = Sieve::new(filters.cycle.state.nodes.live().clone());
            filters.sift(&mut sieve);
            sieve.is_unfinished()
        };
        for _ in 0..MAX_SLICES {
            if (pod.device_claims.is_empty() && pod.extended_requests.is_none())
                || !self.judge.with_filters(&mut self.state, profile, pod, pauses)?
            {
                break;
            }
        }
        self.judge.with_filters(&mut self.state, profile, pod, look)
    }

    /// Does what has fallen due. Call it at least as often as [`next_deadline`](Self::next_deadline) asks.
    pub fn tick(&mut self, now: Duration) {
        self.queue.tick(now);
        self.review_shares(now);
        self.fire_gang_timers(now);
        if self.preparations.next_check.is_some_and(|due| due <= now) {
            self.check_awaited(now);
        }
        if self.next_upkeep <= now {
            self.next_upkeep = now + UPKEEP_INTERVAL;
            self.queue.sweep(now, self.judge.options.max_parked);
            self.state.matches.drop_idle_trackers();
            self.judge.drop_stale_caches(&self.state);
            if self.state.evictions.expire_charges(now) {
                self.wake_budget_blocked(now);
            }
        }
    }

    /// Stands in for [`tick`](Self::tick) in an engine that follows a cluster and never schedules. It does the
    /// upkeep that attempts would, so that what is remembered of departed gangs is freed, and drops every action.
    pub(crate) fn stand_by(&mut self, now: Duration) {
        self.tick(now);
        self.review_gangs(now);
        self.report_groups(now);
        self.actions.clear();
    }

    /// When [`tick`](Self::tick) next has something to do.
    pub fn next_deadline(&self) -> Duration {
        let shares = self.shares.as_ref().and_then(|shares| shares.next_deadline());
        let deadlines =
            [self.queue.next_deadline(), self.preparations.next_check, self.gangs.next_deadline(), shares];
        deadlines.into_iter().flatten().fold(self.next_upkeep, Duration::min)
    }

    /// Takes the result of an action.
    pub fn conclude(&mut self, outcome: Outcome, now: Duration) {
        match outcome {
            Outcome::Written(object) => self.take_reply(object, now),
            Outcome::Prepared { pod, result } => self.finish_writing_claims(&pod, result, now),
            Outcome::BinderFreed { pod } => self.free_binder(&pod, now),
            Outcome::Bound { pod, placement } => self.finish_binding(&pod, placement, now),
            Outcome::BindFailed { placement, cause } => self.fail_binding(&placement, cause, now),
            Outcome::Evicted { preemptor, deleted, spared } => {
                self.finish_evicting(&preemptor, &deleted, &spared, now);
            }
            Outcome::Advised { pod, answer } => self.resume(&pod, answer, now),
        }
    }
}
