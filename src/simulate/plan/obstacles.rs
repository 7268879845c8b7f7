//! What stands in the way of a plan, and which pods and nodes no plan may touch.

use std::sync::Arc;

use serde::Serialize;

use crate::model::{Key, Map, Node, Pod, PodVolume, Str};
use crate::simulate::cluster::{Member, Need, has_failed, unplaced};
use crate::simulate::drain::comes_back;
use crate::simulate::what_if::copy_of;
use crate::simulate::{Cluster, Code, Trouble, WorkloadName};

/// Why a node has to stay, or a pod cannot be placed.
#[derive(Clone, Debug, Serialize)]
pub struct Obstacle {
    /// The node that it holds, if any.
    pub node: Option<Str>,
    pub workload: Option<WorkloadName>,
    /// The name of a [`Code`], or one of a few more that only plans have. Scripts depend on these.
    pub reason: &'static str,
    pub cause: String,
    pub fix: Option<String>,
}

impl Obstacle {
    pub(super) fn new(reason: &'static str, cause: impl Into<String>) -> Self {
        Self { node: None, workload: None, reason, cause: cause.into(), fix: None }
    }

    pub(super) fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    pub(super) fn on(self, node: &Str) -> Self {
        Self { node: Some(node.clone()), ..self }
    }

    pub(super) fn of(self, workload: &WorkloadName) -> Self {
        Self { workload: Some(workload.clone()), ..self }
    }
}

impl From<Trouble> for Obstacle {
    fn from(trouble: Trouble) -> Self {
        Self { fix: trouble.fix, ..Self::new(trouble.reason.name(), trouble.cause) }
    }
}

pub(super) fn is_control_plane(node: &Node) -> bool {
    let roles = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];
    roles.iter().any(|role| node.labels.get(role).is_some())
}

/// The pod as its controller would make it again. An ephemeral volume is made anew, wherever the pod goes.
pub(super) fn replacement(pod: &Pod) -> Arc<Pod> {
    let lasts = |volume: &&PodVolume| !matches!(volume, PodVolume::Claim { is_ephemeral: true, .. });
    Arc::new(Pod { volumes: pod.volumes.iter().filter(lasts).cloned().collect(), ..unplaced(pod) })
}

/// Why the pod must be left alone, although the API would evict it and its controller replace it.
pub(super) fn protection_of(member: &Member) -> Option<Obstacle> {
    let pod = &member.pod.key;
    if let Some(annotation) = member.facts.protection {
        let obstacle =
            Obstacle::new("do-not-evict", format!("the pod {pod} has the annotation {annotation}"));
        return Some(obstacle.with_fix("wait for it to end, or remove the annotation"));
    }
    let gang = member.pod.gang_id()?;
    let cause = format!("the pod {pod} is in the gang {}, whose work would stop without it", gang.key);
    Some(Obstacle::new("gang", cause).with_fix("wait for the gang to end"))
}

impl Cluster {
    /// A claim of the pod's whose volume no node but this one can reach, not even a new one like it.
    fn local_claim(&self, pod: &Pod, node: &Node) -> Option<Key> {
        let state = self.engine.state();
        let is_local = |claim: &Key| {
            let volume =
                state.storage.volumes().get(state.storage.claims.get(claim)?.volume_name.as_ref()?)?;
            let reach = volume.node_affinity.as_ref()?;
            let is_alone = reach.matches(node) && state.nodes.matching_any(reach).len() == 1;
            Some(is_alone && !reach.matches(&copy_of(node, Str::default())))
        };
        let lasting = pod.volume_claims().filter(|(_, is_ephemeral)| !is_ephemeral);
        lasting.map(|(claim, _)| claim).find(|claim| is_local(claim) == Some(true))
    }

    /// Why the pod cannot leave its node, however much room the others have.
    pub(super) fn why_immovable(
        &self,
        member: &Member,
        node: &Node,
        needs: &Map<Key, Need>,
    ) -> Option<Obstacle> {
        let (roster, pod) = (self.books.roster(member.roster), &member.pod.key);
        let obstacle = if let Some(protection) = protection_of(member) {
            protection
        } else if roster.workload.name.kind == "Pod" {
            Obstacle::new(
                Code::Lost.name(),
                format!("the pod {pod} has no controller, so nothing would replace it"),
            )
            .with_fix("run it from a Deployment or a Job, or delete it")
        } else if member.facts.is_pinned {
            comes_back(member, &node.name).into()
        } else if roster.workload.retries.is_some_and(|retries| roster.disruptions >= retries) {
            Obstacle::new(
                Code::JobFailed.name(),
                format!("evicting {pod} would use up its Job's backoffLimit"),
            )
            .with_fix("wait for the Job to end")
        } else if let Some(claim) = self.local_claim(&member.pod, node) {
            Obstacle::new(
                Code::Storage.name(),
                format!("the volume of the claim {claim} is on this node alone"),
            )
        } else {
            self.eviction_refusal(member, needs)?.into()
        };
        Some(obstacle.of(&roster.workload.name).on(&node.name))
    }

    /// Why the node cannot be drained, however much room the others have. Only the pods that `start` shows on it
    /// count, since one that this cluster has placed there itself could as well have gone elsewhere.
    pub(super) fn why_undrainable(
        &self,
        node: &Node,
        start: &Self,
        needs: &Map<Key, Need>,
    ) -> Option<Obstacle> {
        if node.forbids_disruption {
            let obstacle = Obstacle::new("do-not-evict", "it has the annotation karpenter.sh/do-not-disrupt");
            return Some(obstacle.on(&node.name));
        }
        if has_failed(node) {
            let obstacle =
                Obstacle::new(Code::NodeFailed.name(), "it does not answer, so it cannot be drained");
            return Some(obstacle.with_fix("once it is surely off, delete it").on(&node.name));
        }
        let listed = start.drainable(&[node.name.clone()].into());
        let mut staying = listed.iter().filter_map(|member| self.still_there(member));
        staying.find_map(|member| self.why_immovable(&member, node, needs))
    }
}
