//! The one reason that best says why a pod is Pending. It costs about as much as a scheduling attempt.

use super::storage;
use crate::engine::{Engine, Verdict};
use crate::model::{Pod, format_amount};
use crate::plugins::{Filters, Plugin, Reason, Rejection, Sieve};
use crate::simulate::cluster::NOW;
use crate::simulate::gang::why_gang_waits;
use crate::simulate::{Code, Trouble};

/// What stopped the nodes that got furthest through the filters, or `None` if some node passes them all. Nodes
/// that the pod does not select are no concern of its owner's, unless there are no others.
fn closest_rejection(filters: &Filters<'_>) -> Option<Rejection> {
    let (nodes, admitted) = (&filters.cycle.state.nodes, filters.cycle.admitted());
    let mut sieve =
        Sieve::recording(if admitted.is_empty() { nodes.live().clone() } else { admitted.clone() });
    filters.sift(&mut sieve);
    if !sieve.alive.is_empty() {
        return None;
    }
    let is_unselected = admitted.is_empty();
    let rejections = sieve.into_rejections();
    let last = rejections.last()?.plugin;
    let closest = rejections
        .into_iter()
        .filter(|rejection| rejection.plugin == last)
        .max_by_key(|rejection| rejection.nodes.len())?;
    Some(if is_unselected { Rejection { plugin: Plugin::NodeAffinity, ..closest } } else { closest })
}

fn describe(engine: &Engine, pod: &Pod, Rejection { plugin, reason, .. }: Rejection) -> Trouble {
    let (code, cause) = match (plugin, &reason) {
        (Plugin::NodeAffinity, _) => {
            (Code::NodeAffinity, "no node matches its node selector and affinity".into())
        }
        (Plugin::NodeUnschedulable, _) => (Code::Cordoned, "every node that it selects is cordoned".into()),
        (Plugin::TaintToleration, Reason::Taint(taint)) => {
            (Code::Taint, format!("the nodes that it could use have taints such as {taint}"))
        }
        (Plugin::TaintToleration, _) => {
            (Code::Taint, "it does not tolerate the taints of the nodes that it could use".into())
        }
        (Plugin::NodePorts, _) => (Code::Ports, "its host port is taken on every node that suits it".into()),
        (_, Reason::Insufficient { resource, .. }) => {
            let amount = format_amount(resource, pod.demand.requests.get(resource));
            (Code::Resources, format!("no node that suits it has {amount} {resource} free"))
        }
        (Plugin::NodeResourcesFit, _) => {
            (Code::Resources, "every node that suits it is at its limit of pods".into())
        }
        (Plugin::PodTopologySpread, _) => {
            (Code::Spread, "its topology spread rules out every node that has room".into())
        }
        (Plugin::InterPodAffinity, _) => {
            (Code::PodAffinity, "pod affinity or anti-affinity rules out every node that has room".into())
        }
        (
            Plugin::VolumeBinding
            | Plugin::VolumeZone
            | Plugin::VolumeRestrictions
            | Plugin::NodeVolumeLimits,
            _,
        ) => {
            let confined = matches!(plugin, Plugin::VolumeBinding | Plugin::VolumeZone)
                .then(|| storage::confinement(engine.state(), pod));
            let general = || format!("its volumes rule out every node that has room: {}", reason.text());
            (Code::Storage, confined.flatten().unwrap_or_else(general))
        }
        (Plugin::DynamicResources, _) => {
            (Code::Devices, format!("no node that has room can give it devices: {}", reason.text()))
        }
        _ => (Code::Unschedulable, reason.text().into_owned()),
    };
    Trouble::new(code, cause)
}

pub(in crate::simulate) fn why_pending(engine: &mut Engine, pod: &Pod) -> Trouble {
    if let Some(gate) = engine.gate(pod) {
        let is_gated = !pod.gates().is_empty() || pod.device_claims.is_empty();
        return Trouble::new(if is_gated { Code::Gated } else { Code::Devices }, gate);
    }
    if engine.state().nodes.is_empty() {
        return Trouble::new(Code::NoNodes, "the cluster has no nodes");
    }
    if let Some(finding) = storage::obstacle(engine.state(), pod) {
        return finding.trouble;
    }
    if let Some(limit) = engine.why_limited(&pod.key, NOW) {
        return Trouble::new(Code::Queue, limit.message);
    }
    if let Some(cause) = why_gang_waits(engine, pod) {
        return Trouble::new(Code::Unschedulable, cause);
    }
    match engine.inspect(pod, closest_rejection) {
        Ok(Some(rejection)) => return describe(engine, pod, rejection),
        Ok(None) => {}
        Err(refusal) if !pod.device_claims.is_empty() => return Trouble::new(Code::Devices, refusal),
        Err(refusal) if !pod.volumes.is_empty() => return Trouble::new(Code::Storage, refusal),
        Err(refusal) => return Trouble::new(Code::Unschedulable, refusal),
    }
    match engine.preview(pod) {
        Verdict::Error(cause) => Trouble::new(Code::Unschedulable, cause),
        Verdict::Unschedulable(diagnosis) => Trouble::new(Code::Unschedulable, diagnosis.filter_message()),
        Verdict::Node(_) | Verdict::Ask(_) => storage::awaited_provisioner(engine.state(), pod)
            .unwrap_or_else(|| {
                Trouble::new(Code::NotScheduled, "it fits, but has not been placed").with_fix(format!(
                    "if that lasts, check that the scheduler {:?} is running",
                    pod.scheduler_name
                ))
            }),
    }
}
