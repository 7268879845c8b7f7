//! Keeps the engine's copy of one kind current: list, watch, and list again when the watch is lost.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::mpsc;

use super::listing::{UNFINISHED, list};
use super::paths::{collection, escape};
use super::retry::Backoff;
use super::{Api, ApiError, Complaints, Input};
use crate::model::{Change, Key, Kind, Map, Object, Set, Str};
use crate::telemetry::{Health, Metrics};

/// The server ends each watch after this many seconds, so one that has silently died is soon noticed.
const WATCH_SECONDS: std::ops::Range<u64> = 30..45;
const WATCH_GRACE: Duration = Duration::from_secs(5);
/// Many times the largest object that etcd accepts.
const MAX_EVENT_BYTES: usize = 64 << 20;

/// Whole objects, kept only for extenders.
#[derive(Default)]
pub struct RawObjects {
    pub keeps_pending_pods: bool,
    pub keeps_placed_pods: bool,
    pub keeps_nodes: bool,
    pub(super) objects: Mutex<Map<(Kind, Key), Arc<RawValue>>>,
}

impl RawObjects {
    fn lock(&self) -> MutexGuard<'_, Map<(Kind, Key), Arc<RawValue>>> {
        self.objects.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn get(&self, kind: Kind, key: Key) -> Option<Arc<RawValue>> {
        self.lock().get(&(kind, key)).cloned()
    }

    fn follow(&self, change: &Change, json: &str) {
        match change {
            _ if !self.keeps_pending_pods => {}
            Change::Upsert(object) => {
                let is_kept = match object {
                    Object::Pod(pod) => pod.node_name.is_none() || self.keeps_placed_pods,
                    other => matches!(other, Object::Node(_)) && self.keeps_nodes,
                };
                match is_kept.then(|| RawValue::from_string(json.to_owned()).ok()).flatten() {
                    Some(raw) => drop(self.lock().insert(object.id(), raw.into())),
                    None => drop(self.lock().remove(&object.id())),
                }
            }
            Change::Remove(kind, key) => drop(self.lock().remove(&(*kind, key.clone()))),
            Change::Relist(_) => {}
            Change::Retain(kind, keys) => {
                self.lock().retain(|(other, key), _| other != kind || keys.contains(key))
            }
        }
    }
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// The least that every object has, however odd the rest.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Identity {
    metadata: IdentityMeta,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct IdentityMeta {
    name: Str,
    namespace: Str,
    resource_version: String,
}

fn identity(json: &str) -> IdentityMeta {
    serde_json::from_str::<Identity>(json).unwrap_or_default().metadata
}

/// Waits for the server to answer, since nothing can be scheduled before it does.
pub async fn serves_device_api(api: &Api, complaints: &Complaints) -> bool {
    let mut backoff = Backoff::default();
    loop {
        match api.get("/apis/resource.k8s.io/v1").await {
            Ok(_) => return true,
            Err(error) if error.code() == Some(404) => return false,
            Err(error) => {
                complaints.report("read the cluster's APIs", &error);
                backoff.wait(&error).await;
            }
        }
    }
}

#[derive(Clone)]
pub struct Informer {
    pub api: Arc<Api>,
    pub inputs: mpsc::Sender<Input>,
    pub raw: Arc<RawObjects>,
    pub health: Arc<Health>,
    pub metrics: Arc<Metrics>,
    pub complaints: Arc<Complaints>,
}

impl Informer {
    pub async fn run(self, kind: Kind) {
        let (mut version, mut backoff) = (None, Backoff::default());
        loop {
            let started = Instant::now();
            let result = match &mut version {
                None => self.relist(kind).await.map(|listed| version = Some(listed)),
                Some(version) => self.watch(kind, version).await,
            };
            if started.elapsed() > WATCH_GRACE {
                backoff = Backoff::default();
            }
            let Err(error) = result else { continue };
            self.set_working(kind, false).await;
            // 410: the server has forgotten that version. 504: it has not reached it, as after a restore.
            if matches!(error.code(), Some(410 | 504)) {
                version = None;
            }
            if error.code() != Some(410) {
                self.complaints.report(&format!("watch {}", kind.plural()), &error);
            }
            backoff.wait(&error).await;
        }
    }

    async fn send(&self, input: Input) {
        // The engine stops only when the process does.
        let _ = self.inputs.send(input).await;
    }

    async fn set_working(&self, kind: Kind, is_working: bool) {
        self.health.set_watch(kind, is_working);
        let gauge = self.metrics.watch_up.with_label_values(&[kind.plural()]);
        if gauge.get() != i64::from(is_working) {
            gauge.set(is_working.into());
            self.send(Input::Watch { kind, is_working }).await;
        }
    }

    /// One bad object affects only itself: a pod keeps what can be read of it, and anything else is left out.
    fn decode(&self, kind: Kind, json: &str) -> Change {
        let change = Object::from_json(kind, json).map(Change::Upsert).unwrap_or_else(|error| {
            let IdentityMeta { name, namespace, .. } = identity(json);
            let (key, value) =
                (Key { namespace, name }, serde_json::from_str::<Value>(json).unwrap_or_default());
            let cause = Object::from_value(kind, &value).err().unwrap_or_else(|| error.to_string());
            self.metrics.unreadable.with_label_values(&[kind.plural()]).inc();
            self.complaints
                .say(format!("{kind:?}"), || format!("cannot read {} {key}: {cause}", kind.name()));
            let salvaged = Object::salvage_pod(&value, &cause).filter(|_| kind == Kind::Pod);
            salvaged.map_or(Change::Remove(kind, key), Change::Upsert)
        });
        self.raw.follow(&change, json);
        change
    }

    async fn relist(&self, kind: Kind) -> Result<String, ApiError> {
        self.send(Input::Changes(vec![Change::Relist(kind)])).await;
        let mut seen = Set::default();
        let take = |items: Vec<&str>| {
            let changes: Vec<_> = items.into_iter().map(|json| self.decode(kind, json)).collect();
            seen.extend(
                changes
                    .iter()
                    .filter_map(|c| if let Change::Upsert(object) = c { Some(object.id().1) } else { None }),
            );
            self.send(Input::Changes(changes))
        };
        let version = list(&self.api, kind.api_version(), kind.plural(), take).await?;
        let rest = Change::Retain(kind, seen);
        self.raw.follow(&rest, "");
        self.send(Input::Changes(vec![rest])).await;
        Ok(version)
    }

    async fn watch(&self, kind: Kind, version: &mut String) -> Result<(), ApiError> {
        let (seconds, filter) =
            (fastrand::u64(WATCH_SECONDS), if kind == Kind::Pod { UNFINISHED } else { "" });
        let path = collection(kind.api_version(), "", kind.plural());
        let query = format!(
            "watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={}",
            escape(version)
        );
        let mut body = self.api.open(&format!("{path}?{query}{filter}")).await?.into_body();
        self.set_working(kind, true).await;
        let (opened, mut buffer, mut last) = (Instant::now(), Vec::new(), String::new());
        let follow = async {
            while let Some(frame) = body.frame().await {
                let chunk = frame.map_err(|error| self.api.lost(&error))?.into_data().unwrap_or_default();
                buffer.extend_from_slice(&chunk);
                if let Some(end) = chunk.iter().rposition(|byte| *byte == b'\n') {
                    let complete = buffer.len() - (chunk.len() - end);
                    self.deliver(kind, &buffer[..complete], &mut last).await?;
                    buffer.drain(..=complete);
                } else if buffer.len() > MAX_EVENT_BYTES {
                    return Err(ApiError::Transport("an event is larger than 64 MiB".into()));
                }
            }
            match opened.elapsed() < Duration::from_secs(1) {
                true => Err(ApiError::Transport("the server closed the watch at once".into())),
                false => Ok(()),
            }
        };
        let result = tokio::time::timeout(Duration::from_secs(seconds) + WATCH_GRACE, follow).await;
        // Only the last event's version matters, so no other is parsed for it.
        if let Some(newest) = Some(identity(&last).resource_version).filter(|newest| !newest.is_empty()) {
            *version = newest;
        }
        match result {
            Ok(result) => result,
            Err(late) => {
                self.api.reconnect().await;
                Err(self.api.lost(&late))
            }
        }
    }

    /// Sends whole lines to the engine, and then leaves the last one's object in `last`.
    async fn deliver(&self, kind: Kind, lines: &[u8], last: &mut String) -> Result<(), ApiError> {
        let relist = |message: String| ApiError::Status { code: 410, message, retry_after: Duration::ZERO };
        let (mut changes, mut newest) = (Vec::new(), "");
        for event in serde_json::Deserializer::from_slice(lines).into_iter::<Event<'_>>() {
            let event = event.map_err(|error| relist(error.to_string()))?;
            newest = event.object.get();
            match event.r#type {
                "ADDED" | "MODIFIED" => changes.push(self.decode(kind, newest)),
                "DELETED" => {
                    let IdentityMeta { name, namespace, .. } = identity(newest);
                    let change = Change::Remove(kind, Key { namespace, name });
                    self.raw.follow(&change, "");
                    changes.push(change);
                }
                "BOOKMARK" => {}
                _ => return Err(relist(newest.into())),
            }
        }
        if !changes.is_empty() {
            self.send(Input::Changes(changes)).await;
        }
        newest.clone_into(last);
        Ok(())
    }
}
