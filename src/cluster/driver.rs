//! The engine's thread: takes in changes, schedules while the window has room, and hands actions on.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use arc_swap::ArcSwap;
use tokio::sync::mpsc;

use super::readiness::Readiness;
use super::{Fence, ReleaseFollower, Writer};
use crate::engine::{Action, Engine, Outcome};
use crate::model::{Change, Kind, Release, Set, Visibility};
use crate::state::State;
use crate::telemetry::{Health, Metrics, Thread};

/// Each snapshot makes the next write to every chunk a copy, so they are rationed.
const PUBLISH_INTERVAL: Duration = Duration::from_secs(1);
const GAUGE_INTERVAL: Duration = Duration::from_millis(100);
/// A flood of changes must not stop pods being scheduled.
const INPUTS_PER_TURN: usize = 256;
/// The most problems with queues that are logged at one time. `kube-berth queues` lists them all.
const MAX_PROBLEMS_LOGGED: usize = 20;

/// The time since the process started.
pub fn clock() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

/// A message to the engine's thread. Those of one sender arrive in order.
pub enum Input {
    Changes(Vec<Change>),
    /// How well a kind can be seen has changed. A kind is reported current only after the changes that make it so.
    Visibility(Kind, Visibility),
    /// The API server's release.
    Release(Release),
    /// A write or a call to an extender has ended.
    Outcome(Box<Outcome>),
    /// The window has room again, or the lease has been won.
    Nudge,
    /// Take no more pods.
    Drain,
}

/// Runs an [`Engine`] against a live cluster. The engine decides; the driver gives it the time and its inputs, says
/// when it may take a pod, and passes its actions to the [`Writer`].
pub(crate) struct Driver {
    pub engine: Engine,
    pub release: ReleaseFollower,
    pub inputs: mpsc::Receiver<Input>,
    pub writer: Arc<Writer>,
    pub fence: Arc<Fence>,
    pub health: Arc<Health>,
    pub metrics: Arc<Metrics>,
    /// Absent if nothing reads snapshots.
    pub snapshots: Option<Arc<ArcSwap<State>>>,
}

/// What the driver carries from one turn of its loop to the next.
struct Flow {
    readiness: Readiness,
    is_draining: bool,
    gauges_due: Duration,
    snapshot_due: Duration,
    queues_due: Duration,
    /// What was wrong with the queues when they were last looked at, all of which has been logged.
    queue_problems: Set<String>,
}

impl Driver {
    /// Returns only if every sender of inputs has gone, or the settings turn out not to suit the cluster.
    pub async fn run(mut self) -> Result<()> {
        let mut flow = Flow {
            readiness: Readiness::new(),
            is_draining: false,
            gauges_due: Duration::ZERO,
            snapshot_due: Duration::ZERO,
            queues_due: Duration::ZERO,
            queue_problems: Set::default(),
        };
        let mut inputs = Vec::new();
        loop {
            let has_news = !inputs.is_empty();
            for input in inputs.drain(..) {
                self.take(input, &mut flow)?;
            }
            self.engine.tick(clock());
            let may_schedule =
                flow.readiness == Readiness::InSync && !flow.is_draining && self.fence.is_open();
            if may_schedule {
                self.engine.report_groups(clock());
            }
            self.dispatch();
            let has_more = may_schedule && self.schedule_until(flow.gauges_due);
            self.writer.window.note_demand(may_schedule && self.engine.queue().has_work());
            let now = clock();
            self.publish(&mut flow, now);
            self.publish_queues(&mut flow, now);
            if has_more && self.inputs.is_empty() {
                continue;
            }
            if self.engine.queue().has_work() && !self.writer.window.has_room() {
                // Pods are waiting for the window. A short pause lets several replies be taken in at one wake-up.
                self.writer.pace.engine.take();
            }
            // After news the gauges are stale, so wake to refresh them. Otherwise wake only to show a heartbeat.
            let publishing_due = if has_news { flow.gauges_due } else { now + PUBLISH_INTERVAL };
            let wait = self.engine.next_deadline().min(publishing_due).saturating_sub(now);
            let next = self.inputs.recv_many(&mut inputs, INPUTS_PER_TURN);
            if tokio::time::timeout(wait, next).await == Ok(0) {
                return Ok(());
            }
        }
    }

    /// Schedules pods until none can be taken, or until an input arrives or the deadline passes, in which case it
    /// returns true. Fresh changes come before the next pod, so that decisions rest on all that is known.
    fn schedule_until(&mut self, deadline: Duration) -> bool {
        while self.engine.queue().has_work() && self.writer.window.has_room() && self.schedule_next() {
            if !self.inputs.is_empty() || clock() >= deadline {
                return true;
            }
        }
        false
    }

    /// Refreshes what other threads read: the heartbeat, the gauges and the snapshot.
    fn publish(&self, flow: &mut Flow, now: Duration) {
        if now >= flow.gauges_due {
            flow.gauges_due = now + GAUGE_INTERVAL;
            self.health.beat(Thread::Engine);
            self.metrics.observe_engine(&self.engine);
        }
        if let Some(snapshots) = &self.snapshots
            && now >= flow.snapshot_due
        {
            flow.snapshot_due = now + PUBLISH_INTERVAL;
            snapshots.store(Arc::new(self.engine.state().clone()));
        }
    }

    /// Refreshes the metrics of the teams' queues, and logs each new problem with them once.
    fn publish_queues(&mut self, flow: &mut Flow, now: Duration) {
        // Before the watches are in sync, queues seem to be missing and guarantees to exceed the cluster.
        if now < flow.queues_due || flow.readiness != Readiness::InSync {
            return;
        }
        flow.queues_due = now + PUBLISH_INTERVAL;
        let report = self.engine.queue_report(now);
        let queues = report.iter().flat_map(|report| &report.queues);
        let problems: Set<_> = queues.flat_map(|queue| queue.problems.iter().cloned()).collect();
        for problem in problems.difference(&flow.queue_problems).take(MAX_PROBLEMS_LOGGED) {
            tracing::warn!(problem, "a queue needs attention");
        }
        flow.queue_problems = problems;
        self.metrics.set_queues(report);
    }

    fn take(&mut self, input: Input, flow: &mut Flow) -> Result<()> {
        let now = clock();
        match input {
            Input::Changes(changes) => changes.into_iter().for_each(|change| self.engine.apply(change, now)),
            Input::Outcome(outcome) => self.engine.conclude(*outcome, now),
            Input::Visibility(kind, visibility) => {
                let mut features = self.engine.state().features.clone();
                features.set_visibility(kind, visibility);
                self.engine.set_features(features, now);
                self.update_readiness(&mut flow.readiness, kind);
            }
            Input::Release(release) => self.release.follow(release, &mut self.engine, &self.metrics)?,
            Input::Nudge => {}
            Input::Drain => {
                flow.is_draining = true;
                self.engine.bind_launched_gangs(now);
            }
        }
        Ok(())
    }

    fn update_readiness(&self, readiness: &mut Readiness, kind: Kind) {
        let state = self.engine.state();
        let was_in_sync = *readiness == Readiness::InSync;
        readiness.update(kind, &state.features);
        if !was_in_sync && *readiness == Readiness::InSync {
            self.health.finish_syncing();
            tracing::info!(nodes = state.nodes.len(), pods = state.pods().len(), "watches are in sync");
        }
    }

    /// Makes one attempt. Returns false if no pod was ready for one.
    fn schedule_next(&mut self) -> bool {
        let start = clock();
        let Some(attempt) = self.engine.schedule_next(start) else { return false };
        let elapsed = clock().saturating_sub(start);
        self.metrics.observe_attempt(attempt, elapsed, self.engine.take_timings().as_slice());
        self.dispatch();
        true
    }

    /// Hands the engine's actions to the writer, and records the attempts that an extender's answer has ended.
    fn dispatch(&mut self) {
        let mut resumed = Vec::new();
        for action in self.engine.take_actions() {
            match action {
                Action::Attempted(attempt) => resumed.push(attempt),
                action => self.writer.perform(action),
            }
        }
        for attempt in resumed {
            let timings: Vec<_> = self.engine.take_timings().collect();
            let elapsed = timings.iter().map(|timing| timing.elapsed).sum();
            self.metrics.observe_attempt(attempt, elapsed, &timings);
        }
    }
}
