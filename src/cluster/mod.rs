//! The adapter between the engine and a real API server.

mod api;
mod connection;
mod discovery;
mod driver;
mod extenders;
mod informer;
mod lease;
mod listing;
mod observer;
mod paths;
mod protobuf;
mod readiness;
mod release;
mod retry;
mod writes;

pub use api::{Api, ApiError, Fence};
pub(crate) use connection::{Identity, crypto_provider};
pub use connection::{Reply, Source, Transport};
pub(crate) use discovery::{served_release, served_version};
pub(crate) use driver::Driver;
pub use driver::{Input, clock};
pub use extenders::Extenders;
pub use informer::{Cues, Informer, RawObjects};
pub(crate) use lease::Elector;
pub(crate) use listing::{Page, list};
pub(crate) use observer::{Observer, ReportRequest, check_watches};
pub(crate) use release::ReleaseFollower;
pub use retry::Complaints;
pub use writes::{Pace, Writer};

/// The name under which this replica holds the lease and reports Events.
pub(crate) fn hostname() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}
