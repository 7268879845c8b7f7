//! Pods that have run to their end. They hold nothing, but a gang still counts those that succeeded.

use serde::Deserialize;

use super::membership::{gang_of, role_of};
use super::{GangId, SchedulingGroup};
use crate::model::{Envelope, Key, Pod, Str};

/// A pod whose phase is `Succeeded` or `Failed`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Envelope<Spec, Status>")]
pub struct FinishedPod {
    pub key: Key,
    /// The state keeps only those that have one.
    pub gang: Option<GangId>,
    pub role: Option<Str>,
    /// The UID of its controller, which tells one run of a job from the next.
    pub controller: Option<Str>,
    pub has_succeeded: bool,
}

impl FinishedPod {
    /// For a finished member that comes as a whole pod, as from a file.
    pub(crate) fn of(pod: &Pod) -> Option<Self> {
        let membership = pod.gang.as_ref()?;
        Some(Self {
            key: pod.key.clone(),
            gang: Some(membership.gang.clone()),
            role: membership.role.clone(),
            controller: pod.controller.as_ref().map(|owner| owner.uid.clone()),
            has_succeeded: membership.phase == "Succeeded",
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    scheduling_group: Option<SchedulingGroup>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: Str,
}

impl From<Envelope<Spec, Status>> for FinishedPod {
    fn from(Envelope { metadata, spec, status }: Envelope<Spec, Status>) -> Self {
        let is_finished = matches!(status.phase.as_str(), "Succeeded" | "Failed");
        Self {
            key: metadata.key(),
            gang: if is_finished { gang_of(&metadata, spec.scheduling_group.as_ref()) } else { None },
            role: role_of(&metadata),
            controller: metadata.controller().map(|owner| owner.uid.clone()),
            has_succeeded: status.phase == "Succeeded",
        }
    }
}
