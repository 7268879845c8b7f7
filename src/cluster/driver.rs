//! The engine's thread: takes in changes, schedules while the window has room, and hands actions on.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use tokio::sync::mpsc;

use super::{Fence, Writer};
use crate::engine::{Action, Attempt, Engine, Outcome};
use crate::model::{Change, Kind, Set};
use crate::state::State;
use crate::telemetry::{Health, Metrics};

/// Each snapshot makes the next write to every chunk a copy, so they are rationed.
const PUBLISH_INTERVAL: Duration = Duration::from_secs(1);
const GAUGE_INTERVAL: Duration = Duration::from_millis(100);
/// A flood of changes must not stop pods being scheduled.
const INPUTS_PER_TURN: usize = 256;

/// The time since the process started.
pub fn clock() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

pub enum Input {
    Changes(Vec<Change>),
    Watch {
        kind: Kind,
        is_working: bool,
    },
    Outcome(Box<Outcome>),
    /// The window has room again, or the lease has been won.
    Nudge,
    /// Take no more pods.
    Drain,
}

pub struct Driver {
    pub engine: Engine,
    pub inputs: mpsc::Receiver<Input>,
    pub writer: Arc<Writer>,
    pub fence: Arc<Fence>,
    pub health: Arc<Health>,
    pub metrics: Arc<Metrics>,
    /// Absent if nothing reads snapshots.
    pub snapshots: Option<Arc<ArcSwap<State>>>,
    /// The kinds that have not yet been listed.
    pub unsynced: Set<Kind>,
}

#[derive(Default)]
struct Flow {
    /// Without current nodes and pods, a decision could overfill a node.
    blind_to: Set<Kind>,
    is_draining: bool,
}

impl Driver {
    pub async fn run(mut self) {
        let (mut flow, mut gauges_due, mut snapshot_due) = (Flow::default(), Duration::ZERO, Duration::ZERO);
        let mut inputs = Vec::new();
        loop {
            let is_changed = !inputs.is_empty();
            inputs.drain(..).for_each(|input| self.take(input, &mut flow));
            self.engine.tick(clock());
            self.dispatch();
            let may_schedule = self.is_in_sync(&flow) && !flow.is_draining && self.fence.is_open();
            let mut has_more = may_schedule;
            // Fresh changes come before the next pod, so that decisions rest on all that is known.
            while has_more {
                has_more =
                    self.engine.queue().has_work() && self.writer.window.has_room() && self.schedule_next();
                if !self.inputs.is_empty() || clock() >= gauges_due {
                    break;
                }
            }
            self.writer.window.note_demand(may_schedule && self.engine.queue().has_work());
            let now = clock();
            if now >= gauges_due {
                gauges_due = now + GAUGE_INTERVAL;
                self.health.beat(self.unsynced.is_empty(), self.fence.is_open());
                self.metrics.observe_engine(&self.engine);
            }
            if let Some(snapshots) = self.snapshots.as_ref().filter(|_| now >= snapshot_due) {
                snapshot_due = now + PUBLISH_INTERVAL;
                snapshots.store(Arc::new(self.engine.state().clone()));
            }
            if has_more && self.inputs.is_empty() {
                continue;
            }
            if self.engine.queue().has_work() && !self.writer.window.has_room() {
                self.writer.pace.engine.take();
            }
            let due =
                self.engine.next_deadline().min(if is_changed { gauges_due } else { now + PUBLISH_INTERVAL });
            let next = self.inputs.recv_many(&mut inputs, INPUTS_PER_TURN);
            if tokio::time::timeout(due.saturating_sub(now), next).await == Ok(0) {
                return;
            }
        }
    }

    fn is_in_sync(&self, flow: &Flow) -> bool {
        self.unsynced.is_empty() && flow.blind_to.is_empty()
    }

    fn take(&mut self, input: Input, flow: &mut Flow) {
        let now = clock();
        match input {
            Input::Changes(changes) => changes.into_iter().for_each(|change| self.engine.apply(change, now)),
            Input::Outcome(outcome) => self.engine.conclude(*outcome, now),
            Input::Watch { kind, is_working: true } => {
                let was_waiting = self.unsynced.remove(&kind) | flow.blind_to.remove(&kind);
                if was_waiting && self.is_in_sync(flow) {
                    let state = self.engine.state();
                    tracing::info!(
                        nodes = state.nodes.len(),
                        pods = state.pods().len(),
                        "watches are in sync"
                    );
                    self.health.beat(true, self.fence.is_open());
                }
            }
            Input::Watch { kind: kind @ (Kind::Node | Kind::Pod), .. } => drop(flow.blind_to.insert(kind)),
            Input::Watch { .. } | Input::Nudge => {}
            Input::Drain => flow.is_draining = true,
        }
    }

    fn schedule_next(&mut self) -> bool {
        let start = clock();
        let Some(attempt) = self.engine.schedule_next(start) else { return false };
        self.observe(attempt, clock().saturating_sub(start));
        self.dispatch();
        true
    }

    fn observe(&mut self, attempt: Attempt, elapsed: Duration) {
        self.metrics.observe_attempt(attempt, elapsed, self.engine.take_timings().as_slice());
    }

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
            self.metrics.observe_attempt(
                attempt,
                timings.iter().map(|timing| timing.elapsed).sum(),
                &timings,
            );
        }
    }
}
