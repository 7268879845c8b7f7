//! Waiting between retries, and saying why without flooding the log.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::ApiError;
use crate::model::{Map, printable};

const FIRST_DELAY: Duration = Duration::from_millis(200);
const LONGEST_DELAY: Duration = Duration::from_secs(8);
const REPEAT_AFTER: Duration = Duration::from_secs(60);
const MAX_TOPICS: usize = 64;
/// The API server abandons a request after a minute, so a write that is older can no longer land.
pub(super) const LANDING_TIME: Duration = Duration::from_secs(65);

/// The delays between the tries of one request. Each is twice the last, up to eight seconds.
#[derive(Default)]
pub(super) struct Backoff {
    pub failures: u32,
}

impl Backoff {
    /// Counts a failure, and returns how long to wait after it. Jitter keeps clients from retrying in step.
    pub fn next_delay(&mut self) -> Duration {
        let delay = (FIRST_DELAY * (1 << self.failures.min(8))).min(LONGEST_DELAY);
        self.failures = self.failures.saturating_add(1);
        delay.mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    /// Waits for the next delay, or for as long as the server asked if that is longer.
    pub async fn wait(&mut self, error: &ApiError) {
        tokio::time::sleep(self.next_delay().max(error.retry_after())).await;
    }
}

/// Repeats a request that is safe to repeat, while it fails in ways that may pass.
pub(super) async fn patiently<T, F: Future<Output = Result<T, ApiError>>>(
    tries: u32,
    request: impl Fn() -> F,
) -> Result<T, ApiError> {
    let mut backoff = Backoff::default();
    loop {
        match request().await {
            Err(error) if error.is_transient() && backoff.failures + 1 < tries => backoff.wait(&error).await,
            result => return result,
        }
    }
}

/// Logs each topic of trouble at most once a minute. It holds the time at which each was last logged.
#[derive(Default)]
pub struct Complaints(Mutex<Map<String, Instant>>);

impl Complaints {
    /// Warns that a request failed. `doing` completes the words "cannot ...".
    pub(crate) fn report(&self, doing: &str, error: &ApiError) {
        // An outage or a bad credential fails every request alike, so one line serves for all.
        let topic = match error.code() {
            None if matches!(error, ApiError::Refusal(_)) => format!("{doing} refused"),
            None | Some(401 | 429 | 503) => format!("{:?}", error.code()),
            Some(code) => format!("{doing} {code}"),
        };
        self.say(topic, || format!("cannot {doing}: {error}"));
    }

    /// Logs a warning, unless the topic has come up in the last minute.
    pub(crate) fn say(&self, topic: String, text: impl FnOnce() -> String) {
        if self.is_due(topic) {
            tracing::warn!("{}", printable(&text()));
        }
    }

    /// Whether the topic may be logged. If so, it may not be again for a minute.
    pub(super) fn is_due(&self, topic: String) -> bool {
        let mut recent = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        recent.retain(|_, at| at.elapsed() < REPEAT_AFTER);
        let is_due = recent.len() < MAX_TOPICS && !recent.contains_key(&topic);
        if is_due {
            recent.insert(topic, Instant::now());
        }
        is_due
    }
}
