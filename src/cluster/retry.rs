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
pub const LANDING_TIME: Duration = Duration::from_secs(65);

#[derive(Default)]
pub struct Backoff {
    pub failures: u32,
}

impl Backoff {
    /// Waits twice as long as last time, with jitter, and at least as long as the server asked.
    pub async fn wait(&mut self, error: &ApiError) {
        let delay = (FIRST_DELAY * (1 << self.failures.min(8))).min(LONGEST_DELAY);
        self.failures = self.failures.saturating_add(1);
        tokio::time::sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0).max(error.retry_after())).await;
    }
}

/// Repeats a request that is safe to repeat, while it fails in ways that may pass.
pub async fn patiently<T, F: Future<Output = Result<T, ApiError>>>(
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

/// Logs each kind of trouble at most once a minute.
#[derive(Default)]
pub struct Complaints(Mutex<Map<String, Instant>>);

impl Complaints {
    pub fn report(&self, doing: &str, error: &ApiError) {
        // An outage or a bad credential fails every request alike, so one line serves for all.
        let topic = match error.code() {
            None | Some(401 | 429 | 503) => format!("{:?}", error.code()),
            Some(code) => format!("{doing} {code}"),
        };
        self.say(topic, || format!("cannot {doing}: {error}"));
    }

    pub fn say(&self, topic: String, text: impl FnOnce() -> String) {
        let mut recent = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        recent.retain(|_, at| at.elapsed() < REPEAT_AFTER);
        if recent.len() < MAX_TOPICS && !recent.contains_key(&topic) {
            recent.insert(topic, Instant::now());
            tracing::warn!("{}", printable(&text()));
        }
    }
}
