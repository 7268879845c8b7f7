//! What the plugins share.
//!
//! - `declaration`, `wake` and `reason` are the words in which a plugin describes itself.
//! - `profile` and `args` say which plugins run for a pod, and `run` runs them.
//! - `cycle` is what a plugin may read during one attempt.
//! - `filters` and `sieve` refuse nodes, one at a time or all at once, and `scores` ranks those that are left.
//! - `selection` and `verdicts` keep answers from one pod to the next.

mod args;
mod cycle;
mod declaration;
mod filters;
mod plugin_set;
mod profile;
mod reason;
mod run;
mod scores;
mod selection;
mod sieve;
mod trial;
mod verdicts;
mod wake;

pub use args::{Curve, CurvePoint, FitArgs, PluginArgs, ScoredResource, Strategy};
pub use cycle::{Cycle, Timing, Tuning};
pub(crate) use cycle::{Stopwatch, SupplyCaches, Tools};
pub use declaration::{Declaration, Enabled, Filtering, Point, PreFilter, Reads, Scoring, Shortlist};
pub use filters::{Filter, Filters, Overlay, Prepared};
pub(crate) use filters::{Refusal, ResidentCount};
pub use plugin_set::PluginSet;
pub use profile::Profile;
pub(super) use reason::UNNAMED_TAINTS;
pub use reason::{Eviction, Reason, Reasons};
pub(crate) use run::{prepare_filters, score, why_gated};
pub use scores::Scores;
pub(crate) use scores::Tally;
pub(crate) use selection::{Selection, track_selectors};
pub use sieve::{Rejection, Sieve};
pub use trial::Trial;
pub(crate) use verdicts::Verdicts;
pub(crate) use wake::Event;
pub use wake::{Audience, ObjectChange, Waiter, Wake};
