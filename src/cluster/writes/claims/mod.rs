//! The writes to volumes and claims that come before a binding, which kube-scheduler calls PreBind.

mod devices;
mod edit;
mod extended;
mod volumes;

use super::Writer;
use crate::engine::{Outcome, Placement};

impl Writer {
    /// Writes all of a placement's claims, and tells the engine whether it may go on to bind the pod.
    pub(super) async fn prepare(&self, placement: Placement) {
        let result = self.write_claims(&placement).await;
        self.report(Outcome::Prepared { pod: placement.pod, result }).await;
    }

    /// Stops at the first failure, and describes it in kube-scheduler's words.
    async fn write_claims(&self, placement: &Placement) -> Result<(), String> {
        if let Err(error) = self.write_volumes(placement).await {
            return Err(format!("running PreBind plugin \"VolumeBinding\": binding volumes: {error}"));
        }
        for plan in &placement.devices {
            if let Err(error) = self.write_devices(plan, &placement.pod).await {
                let claim = &plan.claim.key;
                return Err(format!("running PreBind plugin \"DynamicResources\": claim {claim}: {error}"));
            }
        }
        Ok(())
    }
}
