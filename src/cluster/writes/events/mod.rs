//! Writes Kubernetes Events. Nothing in a cluster acts on them, so they give way to bindings, and one that cannot
//! be written is dropped and counted.

mod backlog;
mod event;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::Method;
use prometheus::{IntCounter, IntGauge};
use serde::Serialize;
use serde_json::json;
use tokio::sync::Notify;

use super::{Writer, lock};
use crate::cluster::retry::patiently;
use crate::cluster::{ApiError, hostname};
use crate::model::{Pod, Str};
use crate::telemetry::Metrics;
pub use backlog::Job;
use backlog::{Backlog, Full};
pub use event::Note;
use event::{Event, Reporter, Series};

/// How often one request is sent before its Event is dropped.
const TRIES: u32 = 12;
/// The wait between Events while pods are waiting to be bound.
const YIELD_TO_BINDS: Duration = Duration::from_millis(100);
/// With more Events than this waiting, their replies are gathered into batches.
const LONG_BACKLOG: usize = 64;
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// The Events that have yet to be written. Any thread may add to them.
pub struct Events {
    unwritten: Mutex<Unwritten>,
    arrived: Notify,
    /// By profile.
    reporters: Vec<Reporter>,
    dropped: IntCounter,
    /// Shows [`Unwritten::len`].
    gauge: IntGauge,
}

/// The Events that are waiting, and a count of those that are being written.
#[derive(Default)]
struct Unwritten {
    waiting: Backlog,
    in_flight: usize,
}

impl Unwritten {
    fn len(&self) -> usize {
        self.waiting.len() + self.in_flight
    }
}

impl Events {
    pub fn new(metrics: &Metrics, profiles: &[Str]) -> Self {
        Self {
            unwritten: Mutex::default(),
            arrived: Notify::new(),
            reporters: profiles.iter().map(|profile| Reporter::new(profile, &hostname())).collect(),
            dropped: metrics.events_dropped.clone(),
            gauge: metrics.write_backlog.with_label_values(&["events"]),
        }
    }

    /// Changes the backlog, and keeps its gauge in step.
    fn change<T>(&self, change: impl FnOnce(&mut Unwritten) -> T) -> T {
        let mut unwritten = lock(&self.unwritten);
        let result = change(&mut unwritten);
        self.gauge.set(unwritten.len() as i64);
        result
    }

    /// How many Events are waiting or being written.
    fn len(&self) -> usize {
        lock(&self.unwritten).len()
    }

    pub fn is_idle(&self) -> bool {
        self.len() == 0
    }

    fn add(&self, add: impl FnOnce(&mut Backlog) -> Result<(), Full>) {
        match self.change(|unwritten| add(&mut unwritten.waiting)) {
            Ok(()) => self.arrived.notify_one(),
            Err(Full) => self.dropped.inc(),
        }
    }

    pub fn push(&self, job: Job) {
        self.add(|waiting| waiting.push(job));
    }

    pub fn record(&self, pod: &Pod, profile: usize, note: Note) {
        let event = Event::new(pod, profile, note, jiff::Timestamp::now());
        self.add(|waiting| waiting.record(event, Instant::now()));
    }

    /// The next job. The caller must call [`Self::finish`] when its write has ended.
    fn start_next(&self) -> Option<Job> {
        self.change(|unwritten| {
            let job = unwritten.waiting.pop(Instant::now())?;
            unwritten.in_flight += 1;
            Some(job)
        })
    }

    fn finish(&self) {
        self.change(|unwritten| unwritten.in_flight -= 1);
    }

    fn sweep(&self) {
        let dropped = self.change(|unwritten| unwritten.waiting.sweep(Instant::now()));
        self.dropped.inc_by(dropped as u64);
    }
}

impl Writer {
    /// Writes Events for as long as the process lives.
    pub(super) async fn write_events(&self) {
        let mut running = FuturesUnordered::new();
        let mut sweeps = tokio::time::interval(SWEEP_INTERVAL);
        loop {
            while running.len() < self.window.lesser_writes()
                && let Some(job) = self.events.start_next()
            {
                running.push(self.write_event(job));
            }
            // The sweep comes first, or a steady stream of Events would put it off for ever.
            tokio::select! {
                biased;
                _ = sweeps.tick() => self.events.sweep(),
                Some(()) = running.next() => self.events.finish(),
                () = self.events.arrived.notified() => {}
            }
        }
    }

    async fn write_event(&self, job: Job) {
        let start = Instant::now();
        let result = match job {
            Job::Whole { path, event } => self.send_event(Method::POST, &path, &event).await,
            Job::Create(event) => self.create_event(&event, None).await,
            Job::Repeat(event, series) => self.repeat_event(&event, series).await,
        };
        // A conflict means that an earlier try landed. Not finding the path means that the namespace has gone.
        if let Err(error) = result
            && !matches!(error.code(), Some(404 | 409))
        {
            self.events.dropped.inc();
            self.complaints.report("write Events", &error);
        }
        if self.window.is_busy() {
            tokio::time::sleep(YIELD_TO_BINDS).await;
        } else if self.events.len() > LONG_BACKLOG && self.window.is_idle() {
            // A third as many are under way as binds would be, so it takes three times the pause to gather a batch.
            self.pace.note_backlog(start.elapsed() * 3);
        }
    }

    async fn create_event(&self, event: &Event, series: Option<Series>) -> Result<(), ApiError> {
        let body = event.body(&self.events.reporters[event.profile], series);
        self.send_event(Method::POST, &event.collection_path(), &body).await
    }

    async fn repeat_event(&self, event: &Event, series: Series) -> Result<(), ApiError> {
        let (path, patch) = (event.path(), json!({"series": series.body()}));
        match self.send_event(Method::PATCH, &path, &patch).await {
            // The Event has expired, or was never written, so it is created with its count.
            Err(error) if error.code() == Some(404) => {}
            result => return result,
        }
        match self.create_event(event, Some(series)).await {
            // The Event's first write was still on its way, and has landed without the count.
            Err(error) if error.code() == Some(409) => self.send_event(Method::PATCH, &path, &patch).await,
            result => result,
        }
    }

    async fn send_event(
        &self,
        method: Method,
        path: &str,
        body: &(impl Serialize + Sync),
    ) -> Result<(), ApiError> {
        patiently(TRIES, || self.api.send(method.clone(), path, body)).await.map(drop)
    }
}
