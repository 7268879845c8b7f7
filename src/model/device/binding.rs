//! Binding conditions: what a device's driver must report before a pod that uses the device may be bound.

use serde::Deserialize;

use super::{AllocatedDevice, DeviceClaim};
use crate::model::{Condition, Str};

/// An entry of a claim's `status.devices`, which drivers write.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DeviceReport {
    pub driver: Str,
    pub pool: Str,
    pub device: Str,
    pub conditions: Vec<Condition>,
}

/// How far a claim's devices have got with their binding conditions.
#[derive(Debug, PartialEq)]
pub(crate) enum BindingProgress<'a> {
    /// They have met them all, or have none.
    Ready,
    Waiting,
    Failed(&'a Condition),
}

impl DeviceClaim {
    /// The allocated devices that have binding conditions.
    pub(crate) fn conditional_devices(&self) -> impl Iterator<Item = &AllocatedDevice> {
        let results = self.allocation.iter().flat_map(|allocation| &allocation.devices.results);
        results.filter(|result| !result.binding_conditions.is_empty())
    }

    pub(crate) fn binding_progress(&self) -> BindingProgress<'_> {
        let mut progress = BindingProgress::Ready;
        for result in self.conditional_devices() {
            let report = self.reports.iter().find(|report| {
                (&report.device, &report.pool, &report.driver)
                    == (&result.device, &result.pool, &result.driver)
            });
            let conditions = report.map_or(&[][..], |report| &report.conditions);
            let holding = |kind: &Str| conditions.iter().find(|it| it.kind == *kind && it.status == "True");
            if let Some(failure) = result.binding_failure_conditions.iter().find_map(holding) {
                return BindingProgress::Failed(failure);
            }
            if !result.binding_conditions.iter().all(|kind| holding(kind).is_some()) {
                progress = BindingProgress::Waiting;
            }
        }
        progress
    }
}
