//! The time between placing a pod that has claims and binding it: first its claims are written, and then its
//! volumes are bound or provisioned by other controllers. Upstream calls this PreBind.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::queue::Stage;
use super::{Action, Engine, Placement};
use crate::model::{Allocation, Key, Kind, Map, Pod, Str};
use crate::plugins::{Audience, volume_binding};
use crate::state::State;

/// Changes to storage come in bursts, and one check after this delay serves a whole burst.
const CHECK_DELAY: Duration = Duration::from_millis(20);

/// The placements that are being prepared.
#[derive(Default)]
pub(super) struct Preparations {
    /// By the pod's UID, oldest first. A pod has more than one only if a restore of etcd brought it back while
    /// the writes of its former life were under way.
    writing: Map<Str, VecDeque<Placement>>,
    awaiting_volumes: Vec<AwaitingVolumes>,
    pub next_check: Option<Duration>,
}

struct AwaitingVolumes {
    placement: Placement,
    deadline: Duration,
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

    /// Something has changed that may end a wait for volumes.
    pub fn check_soon(&mut self, now: Duration) {
        if !self.awaiting_volumes.is_empty() {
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
        for plan in &self.devices {
            if let Some(allocation) =
                plan.allocation.as_ref().and_then(|json| Allocation::deserialize(json).ok())
            {
                state.reserve_devices(plan.claim.key.clone(), Some(Arc::new(allocation)));
            }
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
            self.wake_for_object(Kind::ResourceClaim, &plan.claim.key, audience, now);
        }
        match result {
            Ok(()) => {
                let deadline = now + self.config().profiles[placement.profile].args.volume_bind_timeout;
                self.check_volumes(AwaitingVolumes { placement, deadline }, now);
            }
            Err(cause) => {
                self.wake_for_object(Kind::PersistentVolume, &Key::default(), audience, now);
                self.fail_preparing(&placement, cause, now);
            }
        }
    }

    pub(super) fn check_awaited_volumes(&mut self, now: Duration) {
        self.preparations.next_check = None;
        for waiting in std::mem::take(&mut self.preparations.awaiting_volumes) {
            self.check_volumes(waiting, now);
        }
    }

    /// Binds the pod if its volumes are ready, gives up if they never will be, and otherwise keeps waiting.
    fn check_volumes(&mut self, waiting: AwaitingVolumes, now: Duration) {
        let placement = &waiting.placement;
        if !self.is_at(&placement.pod, placement.id, Stage::Preparing) {
            return self.release_devices(placement);
        }
        let failure =
            |cause: &str| format!("running PreBind plugin \"VolumeBinding\": binding volumes: {cause}");
        match are_volumes_bound(&self.state, placement) {
            Ok(true) if self.still_fits(&placement.pod.key) => self.send_binding(waiting.placement, now),
            Ok(true) => {
                self.fail_preparing(
                    placement,
                    format!("node {:?} no longer fits the pod", placement.node),
                    now,
                );
            }
            Ok(false) if now < waiting.deadline => {
                self.preparations.check_by(waiting.deadline);
                self.preparations.awaiting_volumes.push(waiting);
            }
            Ok(false) => self.fail_preparing(placement, failure("context deadline exceeded"), now),
            Err(cause) => self.fail_preparing(placement, failure(&cause), now),
        }
    }

    fn fail_preparing(&mut self, placement: &Placement, cause: String, now: Duration) {
        if self.is_at(&placement.pod, placement.id, Stage::Preparing) {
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
