//! The wait for devices to meet their binding conditions, between writing a pod's claims and binding it.

use std::sync::Arc;
use std::time::Duration;

use super::{Action, Engine, Placement};
use crate::model::{BindingProgress, DeviceClaim, DeviceRules, Key, NodeSelector, Str};

/// How a wait ended, as the metrics label it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WaitEnding {
    Success,
    Failure,
    Timeout,
}

/// A wait that has ended, for the metrics.
#[derive(Clone, Debug)]
pub struct DeviceWait {
    pub profile: usize,
    /// Those of the devices that had conditions.
    pub drivers: Vec<Str>,
    pub ending: WaitEnding,
    pub waited: Duration,
}

/// Whether the devices of a placement are ready for its pod to be bound.
pub(super) enum Readiness {
    Ready,
    WaitingUntil(Duration),
    Failed(WaitEnding, String),
}

impl Engine {
    /// The placement's claims that have devices with binding conditions, as they are now.
    fn conditional_claims(&self, placement: &Placement) -> Vec<Arc<DeviceClaim>> {
        if placement.devices.is_empty() || !DeviceRules::of(&self.state.features).has_binding_conditions {
            return Vec::new();
        }
        let claims =
            placement.devices.iter().filter_map(|plan| self.state.devices.claims().get(&plan.claim.key));
        claims.filter(|claim| claim.conditional_devices().next().is_some()).cloned().collect()
    }

    /// A claim that has been deleted, or has lost its devices on the node, since it was written.
    pub(super) fn lost_claim<'a>(&self, placement: &'a Placement) -> Option<&'a Key> {
        let is_held = |key: &Key| {
            let Some(claim) = self.state.devices.claims().get(key) else { return false };
            let reaches = |selector: &NodeSelector| {
                self.state.nodes.named(&placement.node).is_some_and(|node| selector.matches(node))
            };
            !claim.is_deleting && claim.allocation.is_some() && claim.node_selector().is_none_or(reaches)
        };
        placement.devices.iter().map(|plan| &plan.claim.key).find(|key| !is_held(key))
    }

    /// `since` is when the wait began, which this sets if there is anything to wait for.
    pub(super) fn check_devices(
        &mut self,
        placement: &Placement,
        since: &mut Option<Duration>,
        now: Duration,
    ) -> Readiness {
        let claims = self.conditional_claims(placement);
        if claims.is_empty() {
            return Readiness::Ready;
        }
        let since = *since.get_or_insert_with(|| {
            self.actions.push(Action::AwaitingDevices(placement.clone()));
            now
        });
        let timeout = self.config().profiles[placement.profile].args.device_binding_timeout;
        let readiness = self.readiness_of(&claims, since, timeout, now);
        let ending = match readiness {
            Readiness::Ready => WaitEnding::Success,
            Readiness::Failed(ending, _) => ending,
            Readiness::WaitingUntil(_) => return readiness,
        };
        let devices = claims.iter().flat_map(|claim| claim.conditional_devices());
        let mut drivers: Vec<_> = devices.map(|device| device.driver.clone()).collect();
        drivers.sort_unstable();
        drivers.dedup();
        let waited = now.saturating_sub(since);
        self.actions.push(Action::DevicesAwaited(DeviceWait {
            profile: placement.profile,
            drivers,
            ending,
            waited,
        }));
        readiness
    }

    fn readiness_of(
        &mut self,
        claims: &[Arc<DeviceClaim>],
        since: Duration,
        timeout: Duration,
        now: Duration,
    ) -> Readiness {
        let mut earliest: Option<Duration> = None;
        for claim in claims {
            let name = &claim.key.name;
            match claim.binding_progress() {
                BindingProgress::Ready => continue,
                BindingProgress::Waiting => {}
                BindingProgress::Failed(condition) => {
                    let (reason, message) = (&condition.reason, &condition.message);
                    let cause =
                        format!("device binding failed: claim={name}, reason={reason}, message={message:?}");
                    return Readiness::Failed(WaitEnding::Failure, cause);
                }
            }
            // The time runs from the allocation, which may be that of another pod or of an earlier leader.
            let left = timeout.saturating_sub(self.age_of_allocation(claim));
            let deadline = now.saturating_add(left).min(since.saturating_add(timeout));
            if deadline <= now {
                self.state.devices.mark_timed_out(claim);
                return Readiness::Failed(
                    WaitEnding::Timeout,
                    format!("device binding timeout: claim={name}"),
                );
            }
            earliest = Some(earliest.map_or(deadline, |other| other.min(deadline)));
        }
        earliest.map_or(Readiness::Ready, Readiness::WaitingUntil)
    }

    /// Zero if there is no way to tell.
    fn age_of_allocation(&self, claim: &DeviceClaim) -> Duration {
        let written = claim.allocation.as_ref().and_then(|allocation| allocation.allocation_timestamp);
        let age = self
            .judge
            .options
            .wall_clock
            .zip(written)
            .map(|(clock, written)| clock().duration_since(written));
        age.and_then(|age| age.try_into().ok()).unwrap_or_default()
    }
}
