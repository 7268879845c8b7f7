//! Carries out the engine's actions. Binds go first; conditions and Events yield to them without starving.

mod binder;
mod claims;
mod events;
mod evictor;
mod pace;
mod statuses;
mod turns;
mod window;

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};

use super::{Api, Complaints, Extenders, Input};
use crate::engine::{Action, Outcome};
use crate::model::{Str, printable};
use crate::telemetry::Metrics;
use binder::Recalls;
use events::{Events, Note};
pub use pace::Pace;
use statuses::Statuses;
use turns::Turns;
use window::Window;

/// Evictions and releases of claims under way at once.
const MAX_CHORES: usize = 32;

pub struct Writer {
    api: Arc<Api>,
    runtime: Handle,
    inputs: mpsc::Sender<Input>,
    extenders: Extenders,
    metrics: Arc<Metrics>,
    complaints: Arc<Complaints>,
    pub window: Arc<Window>,
    pub pace: Arc<Pace>,
    recalls: Recalls,
    turns: Arc<Turns>,
    chores: Semaphore,
    events: Events,
    statuses: Statuses,
}

/// The API's MicroTime, which needs exactly six decimals.
pub(super) fn micro_time() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}

impl Writer {
    /// Its tasks run on the current runtime.
    pub fn new(
        api: Arc<Api>,
        inputs: mpsc::Sender<Input>,
        extenders: Extenders,
        metrics: Arc<Metrics>,
        complaints: Arc<Complaints>,
        profiles: Vec<Str>,
        window: usize,
    ) -> Self {
        Self {
            pace: Arc::default(),
            recalls: Recalls::default(),
            turns: Arc::default(),
            window: Arc::new(Window::new(window, inputs.clone(), metrics.binds_in_flight.clone())),
            api,
            runtime: Handle::current(),
            inputs,
            extenders,
            events: Events::new(&metrics, &profiles),
            statuses: Statuses::new(&metrics),
            metrics,
            complaints,
            chores: Semaphore::new(MAX_CHORES),
        }
    }

    /// Writes conditions and Events for as long as the process lives.
    pub async fn run(self: Arc<Self>) {
        // Without a connection to share, each of the first binds would make its own.
        let connect = async { drop(self.api.get_bytes("/version").await) };
        tokio::join!(connect, self.write_events(), self.write_statuses());
    }

    pub fn is_idle(&self) -> bool {
        self.window.is_idle()
            && self.events.backlog.get() + self.statuses.backlog.get() == 0
            && self.chores.available_permits() == MAX_CHORES
    }

    /// Waits for binds in flight, then for what trails them.
    pub async fn drain(&self) {
        let mut quiet = 0;
        while quiet < 2 {
            quiet = if self.is_idle() { quiet + 1 } else { 0 };
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    pub fn post_event(&self, path: String, event: serde_json::Value) {
        self.events.push(events::Job::Whole { path, event });
    }

    async fn report(&self, outcome: Outcome) {
        // The engine stops only when the process does.
        let _ = self.inputs.send(Input::Outcome(Box::new(outcome))).await;
    }

    pub fn perform(self: &Arc<Self>, action: Action) {
        let this = Arc::clone(self);
        macro_rules! spawn {
            ($task:expr) => {
                drop(self.runtime.spawn(async move { $task.await }))
            };
        }
        match action {
            Action::Bind(placement) => {
                self.statuses.cancel(&placement.pod);
                self.recalls.expect(&placement.pod);
                let place = self.window.enter(!self.extenders.binds(&placement.pod));
                spawn!(place.during(this.bind(placement)));
            }
            Action::Recall(pod) => self.recalls.recall(&pod),
            Action::Prepare(placement) => {
                let (place, turn) = (self.window.enter(true), self.turns.next(&placement.pod));
                spawn!(place.during(turn.during(this.prepare(placement))));
            }
            Action::Release(placement) => {
                let turn = self.turns.next(&placement.pod);
                spawn!(turn.during(this.release(&placement)));
            }
            Action::Deallocate { claim, pod } => {
                let turn = self.turns.next(&pod);
                spawn!(turn.during(this.deallocate(&claim, &pod)));
            }
            Action::Evict { preemptor, profile, node, victims } => {
                spawn!(this.evict(preemptor, profile, node, victims))
            }
            Action::Consult { pod, question } => spawn!(async {
                let answer = this.extenders.consult(&pod, question).await;
                this.report(Outcome::Advised { pod, answer }).await;
            }),
            Action::SetStatus { pod, status } => self.statuses.set(pod, status),
            Action::Failed { pod, profile, message } => {
                tracing::debug!(pod = %pod.key, "not scheduled: {}", printable(&message));
                self.events.record(pod, profile, Note::Failed(message));
            }
            Action::Overcommitted { pod, profile, node, resource } => {
                self.metrics.overcommits.inc();
                let message = format!(
                    "Node {node} has been given more {resource} than it has, by two schedulers at once or by a pod that named it"
                );
                self.complaints.say("overcommit".into(), || message.clone());
                self.events.record(pod, profile, Note::Overcommitted(message));
            }
            Action::Attempted(_) => {}
        }
    }
}
