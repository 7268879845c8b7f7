//! From a chosen node to a binding: assumption, reservations, and the wait for volumes.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::queue::Place;
use super::{Action, Engine, Placement};
use crate::config::{Plugin, Point};
use crate::model::{Allocation, Key, Kind, Pod, Str};
use crate::plugins::{dynamic_resources, volume_binding};
use crate::state::Slot;

/// Changes to storage come in bursts, and one check serves a whole burst.
const SETTLE_DELAY: Duration = Duration::from_millis(20);

pub(super) struct Unsettled {
    placement: Placement,
    /// When to stop waiting for the volumes. `None` while the claims are still being written.
    deadline: Option<Duration>,
}

impl Engine {
    pub(super) fn assume(&mut self, pod: &Arc<Pod>, node: Str, now: Duration) -> Result<(), String> {
        let entry = self.queue.get_mut(&pod.key).ok_or("the pod has left the queue")?;
        // A status that is still unwritten is dropped with the bind, so the next must not pass for a repeat.
        entry.reported.iter_mut().for_each(|status| status.generation = -1);
        let mut placement = Placement {
            pod: Arc::clone(pod),
            node,
            profile: entry.profile,
            volumes: Default::default(),
            devices: Vec::new(),
            attempts: entry.attempts,
            first_attempt_at: entry.first_attempt_at,
            decided_at: now,
        };
        if !pod.volumes.is_empty() || !pod.device_claims.is_empty() {
            self.plan_claims(&mut placement)?;
        }
        // Room that the pod held where it has now gone is not freed.
        if let Some(old) = self.state.nominations.set(pod, None).filter(|old| *old != placement.node) {
            self.wake_for_room(&old, pod, now);
        }
        self.state.set_pod(pod, Some(&placement.node));
        self.wake_for_arrival(pod, now);
        if placement.devices.is_empty() && placement.volumes.claims().next().is_none() {
            self.actions.push(Action::Bind(placement));
        } else {
            self.reserve_volumes(&placement, true);
            self.reserve_devices(&placement, true);
            self.actions.push(Action::Prepare(placement.clone()));
            // A restore of etcd can bring a pod back while the writes of its former life are under way.
            let former = self.unsettled.insert(pod.uid.clone(), Unsettled { placement, deadline: None });
            if let Some(Unsettled { placement, deadline: None }) = former {
                self.reserve_volumes(&placement, false);
            }
        }
        Ok(())
    }

    fn plan_claims(&self, placement: &mut Placement) -> Result<(), String> {
        let profile = &self.config().profiles[placement.profile];
        let node = self.state.nodes.named(&placement.node).ok_or("the node has gone")?;
        if profile.runs(Point::Reserve, Plugin::VolumeBinding) {
            placement.volumes = volume_binding::plan(&self.state, &placement.pod, node);
        }
        if profile.runs(Point::Reserve, Plugin::DynamicResources) {
            placement.devices =
                dynamic_resources::plan(&self.state, &placement.pod, node, &self.judge.supplies.devices)
                    .map_err(|cause| format!("running Reserve plugin \"DynamicResources\": {cause}"))?;
        }
        Ok(())
    }

    fn reserve_volumes(&mut self, placement: &Placement, holds: bool) {
        for (claim, volume) in &placement.volumes.bindings {
            self.state.reserve_volume(&volume.name, holds.then(|| claim.key.clone()));
        }
        for claim in &placement.volumes.provisions {
            self.state.storage.reserve_claim(claim.key.clone(), holds.then(|| placement.node.clone()));
        }
    }

    fn reserve_devices(&mut self, placement: &Placement, holds: bool) {
        for plan in &placement.devices {
            if let Some(allocation) =
                plan.allocation.as_ref().and_then(|json| Allocation::deserialize(json).ok())
            {
                self.state.reserve_devices(plan.claim.key.clone(), holds.then(|| Arc::new(allocation)));
            }
        }
    }

    /// The writes have ended and their replies are in the state, so the reservations have done their work.
    pub(super) fn finish_preparing(&mut self, pod: &Pod, result: Result<(), String>, now: Duration) {
        let Some(Unsettled { placement, .. }) = self.unsettled.remove(&pod.uid) else { return };
        self.reserve_volumes(&placement, false);
        self.reserve_devices(&placement, false);
        for plan in &placement.devices {
            self.wake_for_object(Kind::ResourceClaim, &plan.claim.key, result.is_err(), now);
        }
        match result {
            Ok(()) => {
                let deadline = now + self.config().profiles[placement.profile].args.volume_bind_timeout;
                self.settle(Unsettled { placement, deadline: Some(deadline) }, now);
            }
            Err(cause) => {
                self.wake_for_object(Kind::PersistentVolume, &Default::default(), true, now);
                self.fail_placement(&placement, cause, now);
            }
        }
    }

    pub(super) fn recheck_unsettled_soon(&mut self, now: Duration) {
        if !self.unsettled.is_empty() {
            self.check_unsettled_by(now + SETTLE_DELAY);
        }
    }

    fn check_unsettled_by(&mut self, due: Duration) {
        self.next_settle_check = Some(self.next_settle_check.map_or(due, |other| other.min(due)));
    }

    pub(super) fn check_unsettled(&mut self, now: Duration) {
        self.next_settle_check = None;
        for (_, waiting) in self.unsettled.extract_if(|_, entry| entry.deadline.is_some()).collect::<Vec<_>>()
        {
            self.settle(waiting, now);
        }
    }

    /// Binds the pod if its volumes are ready, gives up if they never will be, and otherwise keeps waiting.
    fn settle(&mut self, waiting: Unsettled, now: Duration) {
        let (placement, deadline) = (&waiting.placement, waiting.deadline.unwrap_or(now));
        let failure =
            |cause: &str| format!("running PreBind plugin \"VolumeBinding\": binding volumes: {cause}");
        let cause = match self.are_volumes_bound(placement) {
            _ if !self.queue.is_in(&placement.pod, Place::Out) => String::new(),
            Ok(true) if self.still_fits(&placement.pod.key, &placement.node) => {
                return self.actions.push(Action::Bind(waiting.placement));
            }
            Ok(true) => format!("node {:?} no longer fits the pod", placement.node),
            Ok(false) if now < deadline => {
                self.check_unsettled_by(deadline);
                return drop(self.unsettled.insert(placement.pod.uid.clone(), waiting));
            }
            Ok(false) => failure("context deadline exceeded"),
            Err(cause) => failure(&cause),
        };
        self.fail_placement(placement, cause, now);
    }

    fn are_volumes_bound(&self, placement: &Placement) -> Result<bool, String> {
        let storage = &self.state.storage;
        let node = self
            .state
            .nodes
            .named(&placement.node)
            .ok_or_else(|| format!("node {:?} not found", placement.node))?;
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
            let is_provisioned = placement.volumes.provisions.iter().any(|other| other.key == claim.key);
            if claim.is_deleting {
                return Err(format!("persistentvolumeclaim {name:?} is being deleted"));
            }
            if is_provisioned && !claim.is_bound && claim.selected_node.as_ref() != Some(&placement.node) {
                return Err(format!("provisioning failed for PVC {name:?}"));
            }
            match claim.volume_name.as_ref().and_then(|name| storage.volumes().get(name)) {
                Some(volume) if !volume_binding::reaches(volume, node) => {
                    return Err(format!(
                        "pv {:?} node affinity doesn't match node {:?}",
                        volume.name, node.name
                    ));
                }
                volume => are_bound &= volume.is_some() && claim.is_bound,
            }
        }
        Ok(are_bound)
    }

    /// The node has changed, or taken a pod that was not sent there, under bindings that may still be waiting
    /// for a rate limit or a retry.
    pub(super) fn recall_misfits(&mut self, slot: Slot) {
        if self.queue.in_flight() == 0 {
            return;
        }
        let node = self.state.nodes.name(slot).clone();
        let residents = self.state.nodes.residents(slot).iter().map(|resident| &resident.pod);
        let sent = residents.filter(|pod| pod.node_name.is_none() && !self.unsettled.contains_key(&pod.uid));
        for pod in sent.cloned().collect::<Vec<_>>() {
            if !self.still_fits(&pod.key, &node) {
                self.actions.push(Action::Recall(pod));
            }
        }
    }

    /// Time has passed since the decision, so the node may have been tainted, or filled by another scheduler.
    fn still_fits(&mut self, key: &Key, node: &Str) -> bool {
        let Some(slot) = self.state.nodes.slot(node) else { return false };
        let Some(pod) = self.queue.get(key).map(|entry| Arc::clone(&entry.pod)) else {
            return false;
        };
        self.state.set_pod(&pod, None);
        // Other pods were placed on the strength of this one, so spread and affinity are not judged again.
        let fits = self.inspect(&pod, |filters| {
            let is_local = |plugin| !matches!(plugin, Plugin::PodTopologySpread | Plugin::InterPodAffinity);
            filters.iter().all(|(plugin, filter)| {
                !is_local(plugin) || filter.judge(slot, Default::default()).is_empty()
            })
        });
        self.state.set_pod(&pod, Some(node));
        fits == Ok(true)
    }

    pub(super) fn fail_placement(&mut self, placement: &Placement, cause: String, now: Duration) {
        let record =
            self.state.pods().get(&placement.pod.key).filter(|record| record.pod.uid == placement.pod.uid);
        if !placement.devices.is_empty() && record.is_none_or(|record| record.pod.node_name.is_none()) {
            self.actions.push(Action::Release(placement.clone()));
        }
        let Some(pod) = record.filter(|record| record.is_assumed()).map(|record| Arc::clone(&record.pod))
        else {
            return;
        };
        self.state.set_pod(&pod, None);
        self.wake_for_room(&placement.node, &pod, now);
        self.fail_with_error(&pod, cause, now);
    }
}
