//! Kubernetes Events, in upstream's words. They trail the binds, and are dropped and counted on overflow.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::Method;
use prometheus::{IntCounter, IntGauge};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::{Writer, micro_time};
use crate::cluster::retry::patiently;
use crate::cluster::{hostname, paths};
use crate::model::{Map, Pod, Str, hash_of};
use crate::telemetry::Metrics;

/// Enough to trail the start of the largest cluster that Kubernetes supports.
const CAPACITY: usize = 200_000;
const TRIES: u32 = 12;
/// The wait between Events while pods are waiting to be bound.
const YIELD_TO_BINDS: Duration = Duration::from_millis(100);
const LONG_BACKLOG: i64 = 64;
const MAX_NOTE_BYTES: usize = 1024;
const SERIES_IDLE: Duration = Duration::from_secs(6 * 60);
const SERIES_REFRESH: Duration = Duration::from_secs(30 * 60);

pub enum Note {
    Scheduled(Str),
    Failed(String),
    Preempted { by: Arc<Pod>, node: Str },
    Overcommitted(String),
}

pub enum Job {
    New {
        pod: Arc<Pod>,
        profile: usize,
        note: Note,
        at: jiff::Timestamp,
    },
    /// Patches the count of an Event made at `at`.
    Repeat {
        pod: Arc<Pod>,
        at: jiff::Timestamp,
        count: u32,
    },
    Whole {
        path: String,
        event: Value,
    },
}

/// Repeats of one failure, which share an Event.
struct Series {
    pod: Arc<Pod>,
    at: jiff::Timestamp,
    count: u32,
    written: (u32, Instant),
    last_seen: Instant,
}

#[derive(Default)]
struct Pending {
    jobs: VecDeque<Job>,
    series: Map<u64, Series>,
}

pub struct Events {
    pending: Mutex<Pending>,
    arrived: Notify,
    dropped: IntCounter,
    /// Each profile's `reportingInstance`.
    instances: Vec<String>,
    pub backlog: IntGauge,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reference<'a> {
    api_version: &'a str,
    kind: &'a str,
    namespace: &'a str,
    name: &'a str,
    uid: &'a str,
    resource_version: Option<&'a Str>,
}

#[derive(Serialize)]
struct Metadata {
    name: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Event<'a> {
    api_version: &'a str,
    kind: &'a str,
    metadata: Metadata,
    event_time: String,
    reporting_controller: &'a str,
    reporting_instance: &'a str,
    r#type: &'a str,
    reason: &'a str,
    action: &'a str,
    note: String,
    regarding: Reference<'a>,
    related: Option<Reference<'a>>,
}

fn reference(pod: &Pod) -> Reference<'_> {
    Reference {
        api_version: "v1",
        kind: "Pod",
        namespace: &pod.key.namespace,
        name: &pod.key.name,
        uid: &pod.uid,
        resource_version: pod.pending.as_ref().map(|pending| &pending.resource_version),
    }
}

fn prefix(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

fn name(pod: &Pod, at: jiff::Timestamp) -> String {
    format!("{}.{:x}", prefix(&pod.key.name, 230).trim_end_matches(['-', '.']), at.as_nanosecond())
}

impl Events {
    pub fn new(metrics: &Metrics, profiles: &[Str]) -> Self {
        let (dropped, backlog) =
            (metrics.events_dropped.clone(), metrics.write_backlog.with_label_values(&["events"]));
        let instances =
            profiles.iter().map(|name| prefix(&format!("{name}-{}", hostname()), 128).into()).collect();
        Self { pending: Mutex::default(), arrived: Notify::new(), dropped, instances, backlog }
    }

    fn lock(&self) -> MutexGuard<'_, Pending> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn push(&self, job: Job) {
        let mut pending = self.lock();
        if pending.jobs.len() >= CAPACITY {
            return self.dropped.inc();
        }
        pending.jobs.push_back(job);
        self.backlog.inc();
        self.arrived.notify_one();
    }

    pub fn record(&self, pod: Arc<Pod>, profile: usize, note: Note) {
        let (at, now) = (jiff::Timestamp::now(), Instant::now());
        if let Note::Failed(message) = &note {
            let mut pending = self.lock();
            let (key, has_room) = (hash_of((&pod.uid, message)), pending.series.len() < CAPACITY);
            if let Some(series) = pending.series.get_mut(&key) {
                (series.count, series.last_seen) = (series.count.saturating_add(1), now);
                // Only the second is written at once. The rest wait for the sweep.
                let second = (series.count == 2).then(|| series.flush());
                drop(pending);
                return second.into_iter().for_each(|job| self.push(job));
            } else if has_room {
                pending.series.insert(
                    key,
                    Series { pod: Arc::clone(&pod), at, count: 1, written: (1, now), last_seen: now },
                );
            }
        }
        self.push(Job::New { pod, profile, note, at });
    }

    fn sweep_series(&self) {
        let mut due = Vec::new();
        self.lock().series.retain(|_, series| {
            let is_over = series.last_seen.elapsed() > SERIES_IDLE;
            if series.count > series.written.0 && (is_over || series.written.1.elapsed() > SERIES_REFRESH) {
                due.push(series.flush());
            }
            !is_over
        });
        due.into_iter().for_each(|job| self.push(job));
    }
}

impl Series {
    fn flush(&mut self) -> Job {
        self.written = (self.count, Instant::now());
        Job::Repeat { pod: Arc::clone(&self.pod), at: self.at, count: self.count }
    }
}

impl Writer {
    pub(super) async fn write_events(&self) {
        let (mut running, mut sweeps) =
            (FuturesUnordered::new(), tokio::time::interval(Duration::from_secs(60)));
        let next = || self.events.lock().jobs.pop_front();
        loop {
            while running.len() < self.window.spare()
                && let Some(job) = next()
            {
                running.push(self.write_event(job));
            }
            tokio::select! {
                biased;
                Some(()) = running.next() => self.events.backlog.dec(),
                () = self.events.arrived.notified() => {}
                _ = sweeps.tick() => self.events.sweep_series(),
            }
        }
    }

    fn event<'a>(&'a self, pod: &'a Pod, profile: usize, note: &'a Note, at: jiff::Timestamp) -> Event<'a> {
        let (kind, reason, action, text, related) = match note {
            Note::Scheduled(node) => (
                "Normal",
                "Scheduled",
                "Binding",
                format!("Successfully assigned {} to {node}", pod.key),
                None,
            ),
            Note::Failed(text) => ("Warning", "FailedScheduling", "Scheduling", text.clone(), None),
            Note::Overcommitted(text) => ("Warning", "NodeOvercommitted", "Binding", text.clone(), None),
            Note::Preempted { by, node } => (
                "Normal",
                "Preempted",
                "Preempting",
                format!("Preempted by pod {} on node {node}", by.uid),
                Some(reference(by)),
            ),
        };
        let note = if text.len() > MAX_NOTE_BYTES {
            format!("{} ...", prefix(&text, MAX_NOTE_BYTES - 4))
        } else {
            text
        };
        Event {
            api_version: "events.k8s.io/v1",
            kind: "Event",
            metadata: Metadata { name: name(pod, at) },
            event_time: format!("{at:.6}"),
            reporting_controller: &self.profiles[profile],
            reporting_instance: &self.events.instances[profile],
            r#type: kind,
            reason,
            action,
            note,
            regarding: reference(pod),
            related,
        }
    }

    async fn write_event(&self, job: Job) {
        let (events, start) =
            (|pod: &Pod| paths::collection("events.k8s.io/v1", &pod.key.namespace, "events"), Instant::now());
        match job {
            Job::Whole { path, event } => self.send_event(Method::POST, &path, &event).await,
            Job::New { pod, profile, note, at } => {
                self.send_event(Method::POST, &events(&pod), &self.event(&pod, profile, &note, at)).await
            }
            Job::Repeat { pod, at, count } => {
                let series = json!({"series": {"count": count.min(i32::MAX as u32), "lastObservedTime": micro_time()}});
                let path = format!("{}/{}", events(&pod), paths::escape(&name(&pod, at)));
                self.send_event(Method::PATCH, &path, &series).await
            }
        }
        if self.window.is_full() {
            tokio::time::sleep(YIELD_TO_BINDS).await;
        } else if self.events.backlog.get() > LONG_BACKLOG && self.window.is_idle() {
            // Half as many are under way as binds would be, so it takes twice the pause to gather a batch.
            self.pace.note_backlog(start.elapsed() * 2);
        }
    }

    async fn send_event(&self, method: Method, path: &str, body: &(impl Serialize + Sync)) {
        // A conflict means that an earlier try landed. A patch may find its Event expired, or not yet written.
        if let Err(error) = patiently(TRIES, || self.api.send(method.clone(), path, body)).await
            && !matches!(error.code(), Some(404 | 409))
        {
            self.events.dropped.inc();
            self.complaints.report("write Events", &error);
        }
    }
}
