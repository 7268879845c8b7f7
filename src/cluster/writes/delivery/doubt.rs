//! The one meaning of "in doubt" for every write.

use tokio::time::Instant;

use crate::cluster::ApiError;
use crate::cluster::retry::LANDING_TIME;
use crate::model::Str;

/// A write has failed, as far as we can tell, but the API server may still carry it out.
///
/// This follows a timeout, a lost connection or a server error. While it lasts, whatever the write would take (room
/// on a node, a volume, a device) must not be given to another pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Doubt {
    /// When the API server will have abandoned the request.
    until: Instant,
    /// The resourceVersion that the write named, if it named one. It cannot land on any other.
    version: Option<Str>,
}

impl Doubt {
    /// The doubt that a write leaves when it fails with `error`, or `None` if it certainly did not happen.
    pub fn after(error: &ApiError, version: Option<Str>, now: Instant) -> Option<Self> {
        error.leaves_doubt().then(|| Self { until: now + LANDING_TIME, version })
    }

    pub fn has_expired(&self, now: Instant) -> bool {
        self.until <= now
    }

    /// Whether the write could still land after a read that found the object at `version`.
    ///
    /// The time that counts is when the read was asked for. A slow reply may arrive after the deadline and yet show
    /// the object as it was before the write landed.
    pub fn survives(&self, version: &Option<Str>, asked_at: Instant) -> bool {
        !self.has_expired(asked_at) && self.version == *version
    }
}
