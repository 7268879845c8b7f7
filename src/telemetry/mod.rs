//! What the process says about itself: metrics and health.

mod health;
mod metrics;
mod queues;
mod resources;
mod shadow;

pub use health::{Check, Health, Thread};
pub use metrics::{Metrics, encode};
pub use resources::pod_resources;
pub(crate) use shadow::ShadowMetrics;
