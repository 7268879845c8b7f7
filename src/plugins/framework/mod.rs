//! What the plugins share: the attempt's context, the two ways to filter, and scores.

mod cycle;
mod filters;
mod reason;
mod scores;
mod sieve;
mod verdicts;

pub use cycle::{Cycle, Stopwatch, Timing, Tuning};
pub use filters::{Filter, Filters, Overlay, Prepared, Refusal, Trial};
pub use reason::{Reason, Reasons};
pub use scores::{Scores, Tally};
pub use sieve::{Rejection, Sieve};
pub use verdicts::Verdicts;
