//! What must hold before a pod can be judged at all.
//!
//! A plugin that cannot see a kind finds no objects of it, and would pass nodes that it ought to refuse. So a pod
//! that depends on such a kind is not judged, while every other pod is scheduled as usual.

use super::{Plugin, Point, Profile, dynamic_resources, node_volume_limits};
use crate::model::{DeviceRules, Gate, Kind, Pod, Release, Visibility};
use crate::state::State;

const DEVICE_KINDS: [Kind; 3] = [Kind::ResourceClaim, Kind::ResourceSlice, Kind::DeviceClass];
/// Before this release kube-scheduler ignores VolumeAttachments, and its role cannot list them.
const FIRST_TO_COUNT_ATTACHMENTS: Release = Release::v1(32);

/// Why no attempt can judge the pod. Trying again is pointless until the pod or the cluster's features change.
pub(crate) fn problem_with(state: &State, profile: &Profile, pod: &Pod) -> Option<String> {
    if let Some(problem) = pod.problem() {
        return Some(problem.into());
    }
    unseen_devices(state, profile, pod)
        .or_else(|| unseen_attachments(state, profile, pod))
        .or_else(|| unseen_queues(state, profile, pod))
}

/// Until the queues have been read, a pod could exceed its queue's limits, or preempt the pods of another.
fn unseen_queues(state: &State, profile: &Profile, pod: &Pod) -> Option<String> {
    if state.features.visibility(Kind::Queue) != Visibility::Interrupted || !state.queues.objects.is_empty() {
        return None;
    }
    let group = pod.gang_id().and_then(|id| state.gangs.group(id));
    let is_named = group.is_some_and(|group| group.spec.queue.is_some())
        || pod.batch.as_ref().is_some_and(|terms| terms.queue.is_some());
    let has_default =
        profile.args.queues.uses_default_queue || state.queues.of_namespace.get(&pod.key.namespace).is_some();
    let is_in_one = is_named || (has_default && !pod.is_infrastructure());
    let cause = state.features.why_unseen(Kind::Queue).filter(|_| is_in_one)?;
    Some(format!("pod belongs in a queue, and {cause}"))
}

fn unseen_devices(state: &State, profile: &Profile, pod: &Pod) -> Option<String> {
    if !dynamic_resources::needs_devices(state, profile, pod) {
        return None;
    }
    let features = &state.features;
    // Where rules are not served there are none. Until their gate is on, kube-scheduler's role cannot list them.
    let needs_rules = match features.visibility(Kind::DeviceTaintRule) {
        Visibility::Current | Visibility::Unserved => false,
        Visibility::Interrupted => DeviceRules::of(features).has_taint_rules,
        Visibility::Forbidden => features.gates.is_on(Gate::DRADeviceTaintRules),
    };
    let mut kinds = DEVICE_KINDS.into_iter().chain(needs_rules.then_some(Kind::DeviceTaintRule));
    let cause = kinds.find_map(|kind| features.why_unseen(kind))?;
    let need = if pod.device_claims.is_empty() {
        "asks for devices of a DeviceClass"
    } else {
        "has resource claims"
    };
    Some(format!("pod {need}, and {cause}"))
}

/// A volume that is still attached after its pod has gone counts against the node's limit.
fn unseen_attachments(state: &State, profile: &Profile, pod: &Pod) -> Option<String> {
    let features = &state.features;
    if features.sees(Kind::VolumeAttachment)
        || features.release < FIRST_TO_COUNT_ATTACHMENTS
        || !profile.runs(Point::Filter, Plugin::NodeVolumeLimits)
        || !node_volume_limits::applies_to(&state.storage, pod)
    {
        return None;
    }
    let cause = features.why_unseen(Kind::VolumeAttachment)?;
    Some(format!("pod has volumes that count against a node's limit, and {cause}"))
}
