//! What the plugins share: the attempt's context, the two ways to filter, and scores.

mod cycle;
mod filters;
mod reason;
mod scores;
mod selection;
mod sieve;
mod verdicts;

pub use cycle::{Cycle, Stopwatch, Timing, Tuning};
pub(crate) use filters::ResidentCount;
pub use filters::{Filter, Filters, Overlay, Prepared, Refusal, Trial};
pub use reason::{Reason, Reasons};
pub use scores::{Scores, Tally};
pub(crate) use selection::{Selection, track_selectors};
pub use sieve::{Rejection, Sieve};
pub use verdicts::Verdicts;
