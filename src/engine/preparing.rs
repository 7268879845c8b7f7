//! The time between placing a pod that has claims and binding it: first its claims are written, and then other
//! controllers make its volumes and devices ready. Upstream calls this PreBind.

use std::collections::VecDeque;
use std::time::Duration;

use super::device_wait::Readiness;
use super::queue::Stage;
use super::{Action, Engine, Placement};
use crate::model::{Key, Kind, Map, Pod, Str};
use crate::plugins::{Audience, volume_binding};
use crate::state::State;

/// Changes to claims come in bursts, and one check after this delay serves a whole burst.
const CHECK_DELAY: Duration = Duration::from_millis(20);

/// The placements that are being prepared.
#[derive(Default)]
pub(super) struct Preparations {
    /// By the pod's UID, oldest first. A pod has more than one only if a restore of etcd brought it back while
    /// the writes of its former life were under way.
    writing: Map<Str, VecDeque<Placement>>,
    waiting: Vec<Waiting>,
    pub next_check: Option<Duration>,
}

/// A placement whose claims have been written.
struct Waiting {
    placement: Placement,
    volume_deadline: Duration,
    /// When its wait for devices began. That follows the wait for volumes.
    devices_since: Option<Duration>,
}

impl Preparations {
    /// The pod's placements whose volumes and devices are held only by reservations.
    pub fn being_written(&self, pod: &Pod) -> impl Iterator<Item = &Placement> {
        self.writing.get(&pod.uid).into_iter().flatten()
    }

    fn take_written(&mut self, pod: &Pod) -> Option<Placement> {
        let placements = self.writing.get_mut(&pod.uid)?;
        let oldest = placements.pop_front();
        if placements.is_empty() {
            self.writing.remove(&pod.uid);
        }
        oldest
    }

    /// Something has changed that may end a wait.
    pub fn check_soon(&mut self, now: Duration) {
        if !self.waiting.is_empty() {
            self.check_by(now + CHECK_DELAY);
        }
    }

    fn check_by(&mut self, due: Duration) {
        self.next_check = Some(self.next_check.map_or(due, |other| other.min(due)));
    }
}

impl Placement {
    /// Sets the chosen volumes and devices aside until the claims that hold them have been written.
    pub(super) fn reserve_claims(&self, state: &mut State) {
        for (claim, volume) in &self.volumes.bindings {
            state.reserve_volume(&volume.name, Some(claim.key.clone()));
        }
        for claim in &self.volumes.provisions {
            state.storage.reserve_claim(claim.key.clone(), Some(self.node.clone()));
        }
        for plan in self.devices.iter().filter(|plan| plan.allocation.is_some()) {
            state.reserve_devices(plan.claim.key.clone(), plan.allocation.clone());
        }
    }

    pub(super) fn unreserve_claims(&self, state: &mut State) {
        for (_, volume) in &self.volumes.bindings {
            state.reserve_volume(&volume.name, None);
        }
        for claim in &self.volumes.provisions {
            state.storage.reserve_claim(claim.key.clone(), None);
        }
        for plan in self.devices.iter().filter(|plan| plan.allocation.is_some()) {
            state.reserve_devices(plan.claim.key.clone(), None);
        }
    }
}

impl Engine {
    pub(super) fn begin_preparing(&mut self, placement: Placement) {
        self.queue.take_out(&placement.pod.key, Stage::Preparing);
        for plan in placement.devices.iter().filter(|plan| plan.creation.is_some()) {
            self.unseen.begin_creating(&plan.claim.key);
        }
        self.actions.push(Action::Prepare(placement.clone()));
        self.preparations.writing.entry(placement.pod.uid.clone()).or_default().push_back(placement);
    }

    /// The writes have ended and their replies are in the state, so the reservations have done their work.
    pub(super) fn finish_writing_claims(&mut self, pod: &Pod, result: Result<(), String>, now: Duration) {
        let Some(placement) = self.preparations.take_written(pod) else { return };
        placement.unreserve_claims(&mut self.state);
        // If the writes failed, the devices are free for anyone.
        let audience = if result.is_err() { Audience::Everyone } else { Audience::UsersOfClaim };
        for plan in &placement.devices {
            self.unseen.end_creating(&plan.claim.key);
            self.wake_for_object(Kind::ResourceClaim, &plan.claim.key, audience, now);
        }
        match result {
            Ok(()) => {
                let volume_deadline =
                    now + self.config().profiles[placement.profile].args.volume_bind_timeout;
                self.check(Waiting { placement, volume_deadline, devices_since: None }, now);
            }
            Err(cause) => {
                self.wake_for_object(Kind::PersistentVolume, &Key::default(), audience, now);
                self.fail_preparing(&placement, cause, now);
            }
        }
    }

    pub(super) fn check_awaited(&mut self, now: Duration) {
        self.preparations.next_check = None;
        for waiting in std::mem::take(&mut self.preparations.waiting) {
            self.check(waiting, now);
        }
    }

    /// Binds the pod if its volumes and devices are ready, gives up if they never will be, and otherwise keeps waiting.
    fn check(&mut self, mut waiting: Waiting, now: Duration) {
        if !self.is_at(&waiting.placement.pod, waiting.placement.id, Stage::Preparing) {
            return self.release_devices(&waiting.placement);
        }
        match self.next_deadline_of(&mut waiting, now) {
            Ok(None) if self.still_fits(&waiting.placement.pod.key) => {
                self.send_binding(waiting.placement, now)
            }
            Ok(None) => {
                let cause = format!("node {:?} no longer fits the pod", waiting.placement.node);
                self.fail_preparing(&waiting.placement, cause, now);
            }
            Ok(Some(deadline)) => {
                self.preparations.check_by(deadline);
                self.preparations.waiting.push(waiting);
            }
            Err(cause) => self.fail_preparing(&waiting.placement, cause, now),
        }
    }

    /// `None` if there is nothing left to wait for.
    fn next_deadline_of(&mut self, waiting: &mut Waiting, now: Duration) -> Result<Option<Duration>, String> {
        let failure =
            |cause: &str| format!("running PreBind plugin \"VolumeBinding\": binding volumes: {cause}");
        if !are_volumes_bound(&self.state, &waiting.placement).map_err(|cause| failure(&cause))? {
            let deadline = waiting.volume_deadline;
            return if now < deadline {
                Ok(Some(deadline))
            } else {
                Err(failure("context deadline exceeded"))
            };
        }
        if let Some(claim) = self.lost_claim(&waiting.placement) {
            return Err(format!(
                "resource claim {claim} no longer has devices on node {:?}",
                waiting.placement.node
            ));
        }
        match self.check_devices(&waiting.placement, &mut waiting.devices_since, now) {
            Readiness::Ready => Ok(None),
            Readiness::WaitingUntil(deadline) => Ok(Some(deadline)),
            Readiness::Failed(_, cause) => {
                Err(format!("running PreBind plugin \"DynamicResources\": {cause}"))
            }
        }
    }

    fn fail_preparing(&mut self, placement: &Placement, cause: String, now: Duration) {
        if self.is_at(&placement.pod, placement.id, Stage::Preparing) {
            self.actions.push(Action::Unprepared(placement.clone()));
            self.unassume(&placement.pod.key, cause, now);
        }
        self.release_devices(placement);
    }
}

/// Whether every claim of the placement is bound to a volume that its node can reach. An error says why that
/// will never be.
fn are_volumes_bound(state: &State, placement: &Placement) -> Result<bool, String> {
    let storage = &state.storage;
    let node =
        state.nodes.named(&placement.node).ok_or_else(|| format!("node {:?} not found", placement.node))?;
    for (claim, volume) in &placement.volumes.bindings {
        let holder = storage.volumes().get(&volume.name).and_then(|volume| volume.claim.as_ref());
        if !holder.is_some_and(|holder| holder.names(claim)) {
            return Err(format!("ClaimRef got reset for pv {:?}", volume.name));
        }
    }
    let mut are_bound = true;
    for planned in placement.volumes.claims() {
        let name = &planned.key.name;
        let claim = storage.claims.get(&planned.key).filter(|claim| claim.uid == planned.uid);
        let claim = claim.ok_or_else(|| format!("persistentvolumeclaim {name:?} not found"))?;
        if claim.is_deleting {
            return Err(format!("persistentvolumeclaim {name:?} is being deleted"));
        }
        // A provisioner that gives up removes the claim's selected node, so that the pod is scheduled again.
        let is_provisioned = placement.volumes.provisions.iter().any(|other| other.key == claim.key);
        if is_provisioned && !claim.is_bound && claim.selected_node.as_ref() != Some(&placement.node) {
            return Err(format!("provisioning failed for PVC {name:?}"));
        }
        let volume = claim.volume_name.as_ref().and_then(|name| storage.volumes().get(name));
        if let Some(volume) = volume
            && !volume_binding::reaches(volume, node)
        {
            return Err(format!("pv {:?} node affinity doesn't match node {:?}", volume.name, node.name));
        }
        are_bound &= volume.is_some() && claim.is_bound;
    }
    Ok(are_bound)
}
