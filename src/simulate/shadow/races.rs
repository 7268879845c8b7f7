//! Whether the other scheduler may have been right, given what it saw when it decided.
//!
//! Each rule is excused only by the changes that it reads. Otherwise a busy cluster would excuse everything.

use std::sync::Arc;

use super::Shadow;
use super::appraisal::{Kin, Objection};
use super::excerpt::device_claims;
use super::history::{Motion, Move, Subject, Window};
use crate::model::{Pod, Str};
use crate::plugins::Plugin;

/// A decision of the other scheduler's, with what is needed to look for its races.
pub(super) struct Decision {
    pub pod: Arc<Pod>,
    pub node: Str,
    pub window: Window,
    pub kin: Kin,
    /// Some of its kin had no node when we heard of it. The other scheduler may have been counting them on one.
    pub has_waiting_kin: bool,
    /// The same scheduler had other pods in hand, of whose nodes we knew nothing.
    pub has_company: bool,
    /// The pods whose moves are part of the decision, and no race.
    pub victims: Vec<Arc<Pod>>,
}

impl Decision {
    /// A scheduler counts its own pods from the moment that it decides, so they never crowd each other by accident,
    /// in whatever order they land. Any other pod can take room behind its back.
    fn is_intruder(&self, other: &Move) -> bool {
        match other.motion {
            Motion::Scheduled { .. } => other.pod.scheduler_name != self.pod.scheduler_name,
            Motion::Changed => true,
            Motion::Left => false,
        }
    }
}

impl Shadow {
    /// Call it at the moment when we hear of the decision.
    pub(super) fn decision(&mut self, pod: &Arc<Pod>, node: &Str, window: Window) -> Decision {
        let kin = Kin::of(&mut self.engine, pod);
        let others = || self.waiting.values().filter(|other| other.pod.key != pod.key);
        let state = self.engine.state();
        Decision {
            pod: Arc::clone(pod),
            node: node.clone(),
            window,
            has_waiting_kin: others()
                .any(|other| other.pod.gates().is_empty() && kin.includes(state, pod, &other.pod)),
            has_company: others().any(|other| {
                other.pod.scheduler_name == pod.scheduler_name && other.may_be_in_hand(window.until.at)
            }),
            kin,
            victims: Vec::new(),
        }
    }

    fn has_racer(&self, decision: &Decision, test: impl Fn(&Move) -> bool) -> bool {
        let is_part = |other: &Pod| {
            other.uid == decision.pod.uid || decision.victims.iter().any(|victim| victim.uid == other.uid)
        };
        self.history.has_racer(decision.window, |other| !is_part(&other.pod) && test(other))
    }

    fn is_kin(&self, decision: &Decision, other: &Move) -> bool {
        decision.kin.includes(self.engine.state(), &decision.pod, &other.pod)
    }

    /// Such a node may have been in another domain for the other scheduler, or have gone.
    fn has_kin_on_changed_node(&self, Decision { pod, window, kin, .. }: &Decision) -> bool {
        let state = self.engine.state();
        let others = state.pods().values().map(|record| &record.pod).filter(|other| other.uid != pod.uid);
        let mut nodes =
            others.filter(|other| kin.includes(state, pod, other)).flat_map(|other| &other.node_name);
        nodes.any(|node| self.history.changed_around(*window, Subject::Node(node.clone())))
    }

    /// Whether our copy of the pod's claims was behind, or one was deleted under the decision.
    fn were_claims_in_flux(&self, Decision { pod, window, .. }: &Decision) -> bool {
        let volumes = || pod.volume_claims().map(|(key, _)| key);
        let has_devices = !pod.device_claims.is_empty() || pod.extended_requests.is_some();
        let mut claims = volumes().chain(device_claims(pod));
        claims.any(|key| self.history.changed_around(*window, Subject::ClaimGone(key)))
            || volumes().any(|key| self.history.changed_after(*window, Subject::Claim(key)))
            || (has_devices && self.history.changed_after(*window, Subject::DeviceClaims))
    }

    /// Whether a race could account for a binding that breaks this rule.
    pub(super) fn excuses(&self, decision: &Decision, objection: &Objection) -> bool {
        let Some(plugin) = objection.plugin else { return false };
        let node = || decision.node.clone();
        let changed = |subject| self.history.changed_around(decision.window, subject);
        let is_crowded = || {
            self.has_racer(decision, |other| decision.is_intruder(other) && other.may_be_on(&decision.node))
        };
        let has_moving_kin =
            || decision.has_waiting_kin || self.has_racer(decision, |other| self.is_kin(decision, other));
        match plugin {
            Plugin::TaintToleration => changed(Subject::Taints(node())),
            Plugin::NodeUnschedulable => changed(Subject::Cordon(node())),
            Plugin::NodeAffinity => changed(Subject::Labels(node())),
            Plugin::NodeDeclaredFeatures => changed(Subject::Offer(node())),
            Plugin::NodeResourcesFit => changed(Subject::Offer(node())) || is_crowded(),
            Plugin::NodePorts => is_crowded(),
            Plugin::NodeVolumeLimits => {
                changed(Subject::Attachments(node())) || is_crowded() || self.were_claims_in_flux(decision)
            }
            // A claim that only one pod may use can be taken on any node.
            Plugin::VolumeRestrictions => {
                self.has_racer(decision, |other| decision.is_intruder(other) && !other.pod.volumes.is_empty())
                    || self.were_claims_in_flux(decision)
            }
            Plugin::VolumeBinding | Plugin::VolumeZone => {
                changed(Subject::Labels(node())) || self.were_claims_in_flux(decision)
            }
            Plugin::DynamicResources => {
                changed(Subject::Labels(node()))
                    || changed(Subject::Devices)
                    || self.were_claims_in_flux(decision)
            }
            Plugin::PodTopologySpread => {
                changed(Subject::Domains)
                    || changed(Subject::Groupings(decision.pod.key.namespace.clone()))
                    || has_moving_kin()
            }
            Plugin::InterPodAffinity => {
                let may_matter = || {
                    objection.lacks_company
                        || changed(Subject::Labels(node()))
                        || self.has_kin_on_changed_node(decision)
                };
                (changed(Subject::Domains) && may_matter())
                    || changed(Subject::Namespaces)
                    || (objection.lacks_company && has_moving_kin())
                    || self.has_racer(decision, |other| {
                        decision.is_intruder(other) && self.is_kin(decision, other)
                    })
            }
            // Nothing is known of what another plugin reads.
            _ => changed(Subject::Node(node())) || self.has_racer(decision, |_| true),
        }
    }

    /// Whether a race could have changed how the other scheduler's node compares with the one that we prefer.
    pub(super) fn may_have_swayed(&self, decision: &Decision, ours: Option<&Str>) -> bool {
        let changed = |subject| self.history.changed_around(decision.window, subject);
        let nodes = || [&decision.node].into_iter().chain(ours);
        let has_devices = !decision.pod.device_claims.is_empty() || decision.pod.extended_requests.is_some();
        decision.has_company
            || nodes().any(|node| changed(Subject::Node(node.clone())))
            || changed(Subject::Groupings(decision.pod.key.namespace.clone()))
            || (has_devices && changed(Subject::Devices))
            || self.were_claims_in_flux(decision)
            || self.has_racer(decision, |other| {
                nodes().any(|node| other.may_be_on(node)) || self.is_kin(decision, other)
            })
    }
}
