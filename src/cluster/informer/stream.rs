//! One watch request: reads its events, and sends the changes in them to the engine.

use std::time::Duration;

use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::Informer;
use super::decode::Identity;
use crate::cluster::listing::selector_for;
use crate::cluster::paths::{collection, escape};
use crate::cluster::protobuf::{self, Message};
use crate::cluster::{ApiError, Input, Reply};
use crate::model::Kind;

/// How long the server may take to end a watch, past the time that it was asked to.
const GRACE: Duration = Duration::from_secs(5);
/// Many times the largest object that etcd accepts.
const MAX_EVENT_BYTES: usize = 64 << 20;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// Why a watch did not run its course.
pub(super) enum Breakage {
    /// The request was refused, or the connection failed.
    Request(ApiError),
    /// The server closed the stream early but in good order, as it does when it shuts down.
    Closed,
    /// The server ended the stream with an ERROR event.
    ErrorEvent(ApiError),
    /// The stream held something that is not an event. Resuming would only meet it again.
    Unreadable(String),
}

/// What a call to [`Stream::advance`] found.
#[derive(PartialEq)]
pub(super) enum Progress {
    Events,
    /// The server ended the watch at the time that it was asked to.
    Ended,
}

/// An open watch.
pub(super) struct Stream {
    informer: Informer,
    kind: Kind,
    reply: Reply,
    /// Present if the events come in protobuf.
    schema: Option<Message>,
    due_to_end: Instant,
    /// The start of an event whose end has not arrived.
    partial: Vec<u8>,
    /// The JSON of the last object or bookmark that was delivered. Only its version is needed, and seldom, so it
    /// is parsed on demand.
    last_object: String,
    has_changes: bool,
}

impl Stream {
    /// Starts a watch of what happened after `version`, which the server will end after `seconds`.
    pub async fn open(
        informer: Informer,
        kind: Kind,
        api_version: &str,
        version: &str,
        seconds: u64,
    ) -> Result<Self, Breakage> {
        let url = format!(
            "{}?watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={}{}",
            collection(api_version, "", kind.plural()),
            escape(version),
            selector_for(kind),
        );
        // The server's clock may run a little faster than ours.
        let due_to_end = Instant::now() + Duration::from_secs(seconds).mul_f64(0.95);
        let (reply, schema) =
            informer.api.open(&url, protobuf::schema_of(kind)).await.map_err(Breakage::Request)?;
        let (partial, last_object) = Default::default();
        Ok(Self { informer, kind, reply, schema, due_to_end, partial, last_object, has_changes: false })
    }

    /// The version of the last event or bookmark, if there has been one.
    pub fn version(&self) -> Option<String> {
        Some(Identity::of(&self.last_object).resource_version).filter(|version| !version.is_empty())
    }

    /// Whether any object has been added, modified or deleted.
    pub fn has_changes(&self) -> bool {
        self.has_changes
    }

    /// Waits for more of the stream, and delivers the events that it completes.
    pub async fn advance(&mut self) -> Result<Progress, Breakage> {
        let api = &self.informer.api;
        // Time spent waiting for a busy engine does not count against the server.
        let deadline = self.due_to_end.max(Instant::now()) + GRACE;
        let chunk = match tokio::time::timeout_at(deadline, self.reply.body_mut().frame()).await {
            Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            Ok(Some(Err(error))) => return Err(Breakage::Request(api.lost(&error))),
            Ok(None) if Instant::now() < self.due_to_end || !self.partial.is_empty() => {
                return Err(Breakage::Closed);
            }
            Ok(None) => return Ok(Progress::Ended),
            Err(silence) => {
                // The connection may be dead in a way that its keep-alives do not show.
                api.reconnect().await;
                return Err(Breakage::Request(api.lost(&silence)));
            }
        };
        let mut buffer = std::mem::take(&mut self.partial);
        buffer.extend_from_slice(&chunk);
        let complete = match self.schema {
            Some(schema) => self.deliver_protobuf(schema, &buffer).await?,
            None => {
                let after_newline = chunk.iter().rev().position(|byte| *byte == b'\n');
                let complete = after_newline.map_or(0, |after_newline| buffer.len() - after_newline);
                self.deliver(&buffer[..complete]).await?;
                complete
            }
        };
        buffer.drain(..complete);
        if buffer.len() > MAX_EVENT_BYTES {
            return Err(Breakage::Unreadable("an event is larger than 64 MiB".into()));
        }
        self.partial = buffer;
        Ok(Progress::Events)
    }

    /// Delivers the whole events at the start of `buffer`, and returns their length.
    async fn deliver_protobuf(&mut self, schema: Message, buffer: &[u8]) -> Result<usize, Breakage> {
        let (mut rest, mut json) = (buffer, Vec::new());
        while let Some((event, later)) = protobuf::split_event(rest) {
            protobuf::write_event(schema, event, &mut json)
                .map_err(|error| Breakage::Unreadable(format!("an event could not be read: {error}")))?;
            rest = later;
        }
        self.deliver(&json).await?;
        Ok(buffer.len() - rest.len())
    }

    /// Sends whole events in JSON to the engine as one batch, up to the first that ends the watch.
    async fn deliver(&mut self, lines: &[u8]) -> Result<(), Breakage> {
        let mut changes = Vec::new();
        let mut last_object = None;
        let mut result = Ok(());
        for event in serde_json::Deserializer::from_slice(lines).into_iter::<Event<'_>>() {
            let event = match event {
                Ok(event) => event,
                Err(error) => {
                    result = Err(Breakage::Unreadable(format!("an event could not be read: {error}")));
                    break;
                }
            };
            let json = event.object.get();
            match event.r#type {
                "ADDED" | "MODIFIED" => changes.push(self.informer.update(self.kind, json)),
                "DELETED" => changes.push(self.informer.removal(self.kind, json)),
                "BOOKMARK" => {}
                _ => {
                    result = Err(breakage_of(&event));
                    break;
                }
            }
            last_object = Some(json);
        }
        if !changes.is_empty() {
            self.has_changes = true;
            self.informer.send(Input::Changes(changes)).await;
        }
        if let Some(json) = last_object {
            json.clone_into(&mut self.last_object);
        }
        result
    }
}

/// Reads an event that carries no object. An ERROR carries a Status, like the body of a refused request.
fn breakage_of(event: &Event<'_>) -> Breakage {
    let status: Value = serde_json::from_str(event.object.get()).unwrap_or_default();
    let code = status["code"].as_u64().and_then(|code| u16::try_from(code).ok());
    let ("ERROR", Some(code)) = (event.r#type, code) else {
        return Breakage::Unreadable(format!("an event of type {:?} could not be read", event.r#type));
    };
    let seconds = status["details"]["retryAfterSeconds"].as_u64().unwrap_or(0);
    Breakage::ErrorEvent(ApiError::Status {
        code,
        message: status["message"]
            .as_str()
            .map_or_else(|| format!("the server sent error {code}"), str::to_owned),
        retry_after: Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER),
    })
}
