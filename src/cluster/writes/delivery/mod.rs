//! Sees a write through its retries to an end. Bindings, claim writes, evictions and statuses all go this way.
//!
//! The engine holds room, volumes and devices for a pod until it hears that the pod's writes have failed, and then
//! gives them to others. If a write landed after that, they would have been given out twice. So a write that takes
//! something is reported as failed only once it cannot land. [`machine::step`] holds the rules, and [`deliver`] makes
//! the requests.

mod doubt;
mod machine;
#[cfg(test)]
mod tests;

use tokio::time::Instant;

use crate::cluster::ApiError;
use crate::cluster::retry::Backoff;
use crate::model::Str;
pub use doubt::Doubt;
pub use machine::{Fate, Finding, Sort};
use machine::{Reply, Request, Step, step};

/// The two requests that a write needs. Neither retries.
pub trait Write {
    const SORT: Sort;

    /// The resourceVersion that `send` names, if the write can land only on one version of its object.
    fn version(&self) -> Option<Str> {
        None
    }

    fn send(&self) -> impl Future<Output = Result<(), ApiError>> + Send;

    /// Reads the object, and says what that means for the write.
    fn read(&mut self) -> impl Future<Output = Result<Finding, ApiError>> + Send;
}

/// Sends and reads until the write has ended. A binding or an edit that is in doubt goes on for as long as the API
/// server cannot be read.
pub async fn deliver<W: Write>(mut write: W) -> Fate {
    let mut state = W::SORT.first_state();
    let mut backoff = Backoff::default();
    loop {
        let reply = match state.request() {
            Request::Send => match write.send().await {
                Ok(()) => Reply::Accepted,
                Err(error) => {
                    let doubt = Doubt::after(&error, write.version(), Instant::now());
                    Reply::SendFailed { error, doubt }
                }
            },
            Request::Read => {
                let asked_at = Instant::now();
                match write.read().await {
                    Ok(finding) => Reply::Read { finding, asked_at },
                    Err(error) => Reply::ReadFailed(error),
                }
            }
        };
        state = match step(W::SORT, backoff.failures, state, reply) {
            Step::Next(next) => next,
            Step::Retry(next) => {
                backoff.failures += 1;
                next
            }
            Step::BackOff(next, error) => {
                backoff.wait(&error).await;
                next
            }
            Step::End(fate) => return fate,
        };
    }
}
