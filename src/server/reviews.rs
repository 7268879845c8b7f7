//! Asks the API server whose a token is, and what a user may do, and remembers the answers for a while.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use http::Method;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::cluster::{Api, ApiError, Complaints};

// Anyone who can reach the port can cause a review, so both their number and the cache are bounded.
const MAX_REVIEWS_AT_ONCE: usize = 8;
const MAX_CACHED: usize = 512;
const MAX_CACHED_QUESTION_BYTES: usize = 32 << 10;

/// Sends TokenReviews and SubjectAccessReviews, through one cache.
pub(super) struct Reviews {
    /// The key is a review's whole `spec`. Callers choose that, so this map has the standard library's hasher,
    /// which withstands chosen keys.
    cache: Mutex<HashMap<String, Answer>>,
    under_way: Semaphore,
    complaints: Arc<Complaints>,
}

/// The `status` of a review, and when it must be asked for again.
struct Answer {
    status: Value,
    expires: Instant,
}

impl Answer {
    fn is_fresh(&self) -> bool {
        Instant::now() < self.expires
    }
}

impl Reviews {
    pub fn new(complaints: Arc<Complaints>) -> Self {
        Self { cache: Mutex::default(), under_way: Semaphore::new(MAX_REVIEWS_AT_ONCE), complaints }
    }

    /// The `status` of the review with this `spec`. `lifetime` says how long a given status may be reused.
    pub async fn ask(
        &self,
        api: &Api,
        path: &str,
        spec: Value,
        lifetime: impl Fn(&Value) -> Duration,
    ) -> Result<Value, ApiError> {
        let question = spec.to_string();
        if let Some(answer) = self.cache().get(&question)
            && answer.is_fresh()
        {
            return Ok(answer.status.clone());
        }
        let _permit = self.under_way.acquire().await;
        let reply = api.exchange(Method::POST, path, &json!({"spec": spec})).await;
        let mut review = reply.inspect_err(|error| self.complaints.report("review a caller", error))?;
        let status = review["status"].take();

        let mut cache = self.cache();
        cache.retain(|_, answer| answer.is_fresh());
        if cache.len() < MAX_CACHED && question.len() <= MAX_CACHED_QUESTION_BYTES {
            cache.insert(
                question,
                Answer { status: status.clone(), expires: Instant::now() + lifetime(&status) },
            );
        }
        Ok(status)
    }

    fn cache(&self) -> MutexGuard<'_, HashMap<String, Answer>> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
