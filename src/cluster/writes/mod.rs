//! Carries out the engine's actions, and reports their outcomes.
//!
//! [`Writer::perform`] is the way in. Each action becomes a task, or an entry in a backlog:
//!
//! | Module | Writes | Bounded by |
//! |---|---|---|
//! | [`binder`] | Bindings | The [`window`] |
//! | [`claims`] | Volumes and claims, in the order that [`turns`] keeps | The window, or [`MAX_REMOVALS`] to undo |
//! | [`evictor`] | The marking and deletion of victims | [`MAX_REMOVALS`] |
//! | [`statuses`] | Conditions and nominations | One entry for each pod |
//! | [`groups`] | The status of PodGroups | One entry for each group |
//! | [`queues`] | The status of Queues | One entry for each queue |
//! | [`events`] | Events | A backlog that drops when it is full |
//!
//! All but Events go through [`delivery`], which decides when to retry and what a lost reply means. Bindings go
//! first: statuses and Events slow down while the window is busy, but never stop.

mod binder;
mod claims;
mod delivery;
mod events;
mod evictor;
mod groups;
mod pace;
mod queues;
mod recalls;
mod statuses;
mod turns;
mod window;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};

use super::{Api, ApiError, Complaints, Extenders, Input, clock, paths};
use crate::engine::{Action, Outcome};
use crate::model::{Kind, Object, Pod, Str, printable};
use crate::telemetry::Metrics;
use events::{Events, Note};
use groups::Groups;
pub use pace::Pace;
use queues::Queues;
use recalls::Recalls;
use statuses::Statuses;
use turns::Turns;
use window::{Destination, Window};

/// How many evictions and releases of claims may be under way at once.
const MAX_REMOVALS: usize = 32;

/// Makes all of the scheduler's writes but the lease's. The engine's thread calls it, and never waits for it.
pub struct Writer {
    api: Arc<Api>,
    runtime: Handle,
    /// The engine's inbox, for outcomes.
    inputs: mpsc::Sender<Input>,
    extenders: Extenders,
    metrics: Arc<Metrics>,
    complaints: Arc<Complaints>,
    pub window: Arc<Window>,
    pub pace: Arc<Pace>,
    recalls: Recalls,
    turns: Arc<Turns>,
    removals: Semaphore,
    events: Events,
    statuses: Statuses,
    groups: Groups,
    queues: Queues,
}

/// The API's MicroTime, which needs exactly six decimals.
pub(super) fn micro_time() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}

/// Locks a mutex even if a thread panicked while it held it, so that one panic does not spread to every write.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
            groups: Groups::default(),
            queues: Queues::default(),
            metrics,
            complaints,
            removals: Semaphore::new(MAX_REMOVALS),
        }
    }

    /// Writes conditions and Events for as long as the process lives.
    pub async fn run(self: Arc<Self>) {
        // Without a connection to share, each of the first binds would make its own.
        let connect = async { drop(self.api.get_bytes("/version").await) };
        tokio::join!(
            connect,
            self.write_events(),
            self.write_statuses(),
            self.write_groups(),
            self.write_queues()
        );
    }

    /// Whether no write is waiting or under way.
    pub fn is_idle(&self) -> bool {
        self.window.is_idle()
            && self.events.is_idle()
            && self.statuses.is_idle()
            && self.groups.is_idle()
            && self.removals.available_permits() == MAX_REMOVALS
    }

    /// Returns when all writes have ended. The writer must be idle twice in a row, because the engine may be about
    /// to answer an outcome with another write.
    pub async fn drain(&self) {
        let mut quiet = 0;
        while quiet < 2 {
            quiet = if self.is_idle() { quiet + 1 } else { 0 };
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Queues an Event that is not about a pod.
    pub fn post_event(&self, path: String, event: serde_json::Value) {
        self.events.push(events::Job::Whole { path, event });
    }

    async fn report(&self, outcome: Outcome) {
        // The engine stops only when the process does.
        let _ = self.inputs.send(Input::Outcome(Box::new(outcome))).await;
    }

    /// The pod as the server has it now, or `None` if it has gone or been replaced.
    async fn read_pod(&self, pod: &Pod) -> Result<Option<Arc<Pod>>, ApiError> {
        let json = match self.api.get(&paths::object(Kind::Pod, &pod.key)).await {
            Err(error) if error.code() == Some(404) => return Ok(None),
            reply => reply?,
        };
        let object = match Object::from_value(Kind::Pod, &json) {
            Ok(object) => Some(object),
            Err(cause) => Object::salvage_pod(&json, &cause),
        };
        match object {
            Some(Object::Pod(current)) if current.uid == pod.uid => Ok(Some(current)),
            Some(Object::Pod(_)) => Ok(None),
            _ => Err(ApiError::Transport("the reply is not a pod".into())),
        }
    }

    /// Starts an action, and returns at once. Places and turns are taken here and not in the tasks, so that they
    /// follow the order of the actions.
    pub fn perform(self: &Arc<Self>, action: Action) {
        let this = Arc::clone(self);
        match action {
            Action::Bind(placement) => {
                self.statuses.cancel(&placement.pod);
                self.recalls.begin(&placement.pod);
                let is_delegated = self.extenders.binds(&placement.pod);
                let place = self.window.enter(if is_delegated {
                    Destination::Extender
                } else {
                    Destination::ApiServer
                });
                self.runtime.spawn(async move { place.during(this.bind(placement)).await });
            }
            Action::Recall(pod) => self.recalls.recall(&pod),
            Action::Prepare(placement) => {
                let place = self.window.enter(Destination::ApiServer);
                let turn = self.turns.next(&placement.pod);
                self.runtime.spawn(async move { place.during(turn.during(this.prepare(placement))).await });
            }
            Action::Unprepared(placement) => self.metrics.observe_unprepared(&placement, clock()),
            Action::AwaitingDevices(placement) => {
                self.events.record(&placement.pod, placement.profile, Note::AwaitingDevices(placement.node));
            }
            Action::DevicesAwaited(wait) => self.metrics.record_device_wait(&wait),
            Action::Release(placement) => {
                let turn = self.turns.next(&placement.pod);
                self.runtime.spawn(async move { turn.during(this.release(&placement)).await });
            }
            Action::Deallocate { claim, pod } => {
                let turn = self.turns.next(&pod);
                self.runtime.spawn(async move { turn.during(this.deallocate(&claim, &pod)).await });
            }
            Action::Evict { preemptor, profile, node, victims } => {
                self.runtime.spawn(async move { this.evict(preemptor, profile, node, victims).await });
            }
            Action::Await { .. } => {}
            Action::Displaced { victim, preemptor, profile, node } => {
                tracing::info!(victim = %victim.key, preemptor = %preemptor.key, %node, "preempted before binding");
                self.events.record(&victim, profile, Note::Displaced { by: preemptor, node });
            }
            Action::Consult { pod, question } => {
                self.runtime.spawn(async move {
                    let answer = this.extenders.consult(&pod, question).await;
                    this.report(Outcome::Advised { pod, answer }).await;
                });
            }
            Action::SetStatus { pod, status } => self.statuses.set(pod, status),
            Action::Failed { pod, profile, message } => {
                tracing::debug!(pod = %pod.key, "not scheduled: {}", printable(&message));
                self.events.record(&pod, profile, Note::Failed(message));
            }
            Action::SetGroupStatus { group, status } => self.groups.set(group, status),
            Action::SetQueueStatus { queue, status } => self.queues.set(queue, status),
            Action::Ungrouped { pod, profile, message } => {
                self.events.record(&pod, profile, Note::Ungrouped(message))
            }
            Action::Overcommitted { pod, profile, node, resource } => {
                self.warn_of_overcommit(&pod, profile, &node, &resource);
            }
            // The driver counts these itself.
            Action::Attempted(_) => {}
        }
    }

    fn warn_of_overcommit(&self, pod: &Pod, profile: usize, node: &str, resource: &str) {
        self.metrics.overcommits.inc();
        let message = format!(
            "Node {node} has been given more {resource} than it has, by two schedulers at once or by a pod that named it"
        );
        self.complaints.say("overcommit".into(), || message.clone());
        self.events.record(pod, profile, Note::Overcommitted(message));
    }
}
