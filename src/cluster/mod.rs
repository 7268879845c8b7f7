//! The adapter between the engine and a real API server.

mod api;
mod connection;
mod driver;
mod extenders;
mod informer;
mod lease;
mod listing;
mod paths;
mod retry;
mod writes;

pub use api::{Api, ApiError, Fence};
pub use connection::{Reply, Source, Transport};
pub use driver::{Driver, Input, clock};
pub use extenders::Extenders;
pub use informer::{Informer, RawObjects, serves_device_api};
pub use lease::Elector;
pub use listing::list;
pub use retry::Complaints;
pub use writes::{Pace, Writer};

pub fn hostname() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}
