//! Chooses the objects that a replay needs: some nodes, some of their pods, and all that those refer to.

use std::collections::BTreeSet;

use crate::model::{Key, Kind, Node, Pod, PodDeviceClaim, Str};
use crate::state::State;

/// For a claim that has no volume yet, how many free volumes are kept for each node.
const MAX_FREE_VOLUMES: usize = 32;

/// The ResourceClaims that the pod names.
pub(super) fn device_claims(pod: &Pod) -> impl Iterator<Item = Key> {
    pod.device_claims.iter().filter_map(|claim| match claim {
        PodDeviceClaim::Named(name) | PodDeviceClaim::Generated(name) => Some(pod.key.sibling(name)),
        PodDeviceClaim::NotCreated(_) => None,
    })
}

/// A part of the cluster, as seen by one pod. It may name objects that do not exist.
pub(super) struct Excerpt<'a> {
    state: &'a State,
    pod: &'a Pod,
    has_devices: bool,
    pub objects: BTreeSet<(Kind, Key)>,
}

impl<'a> Excerpt<'a> {
    pub fn new(state: &'a State, pod: &'a Pod) -> Self {
        let has_devices = !pod.device_claims.is_empty() || pod.extended_requests.is_some();
        let mut excerpt = Self { state, pod, has_devices, objects: BTreeSet::new() };
        excerpt.add_pod(pod);
        for (kind, grouping) in state.groupings.selecting(pod) {
            excerpt.add(kind, grouping.key.clone());
        }
        if !pod.volumes.is_empty() {
            excerpt.add_all(Kind::CSIDriver);
        }
        if has_devices {
            excerpt.add_all(Kind::DeviceClass);
            excerpt.add_all(Kind::DeviceTaintRule);
        }
        let members = pod.gang_id().into_iter().flat_map(|id| state.gangs.members(id));
        for record in members.filter_map(|key| state.pods().get(&key)).filter(|record| record.slot.is_none())
        {
            excerpt.add_pod(&record.pod);
        }
        excerpt
    }

    fn add(&mut self, kind: Kind, key: Key) {
        self.objects.insert((kind, key));
    }

    fn add_global(&mut self, kind: Kind, name: &Str) {
        self.add(kind, Key::global(name.clone()));
    }

    fn add_all(&mut self, kind: Kind) {
        self.objects.extend(self.state.keys(kind).into_iter().map(|key| (kind, key)));
    }

    pub fn add_pod(&mut self, pod: &Pod) {
        let state = self.state;
        self.add(Kind::Pod, pod.key.clone());
        self.add_global(Kind::Namespace, &pod.key.namespace);
        if pod.priority < self.pod.priority {
            for budget in state.groupings.budgets_of(pod) {
                self.add(Kind::PodDisruptionBudget, budget.key.clone());
            }
        }
        if let Some(id) = pod.gang_id() {
            self.objects.extend(id.form.kind().map(|kind| (kind, id.key.clone())));
        }
        if !self.pod.volumes.is_empty() {
            pod.volume_claims().for_each(|(key, _)| self.add_volume_claim(key));
        }
        if self.has_devices {
            let made = state.devices.extended_claims_of(pod).map(|claim| claim.key.clone());
            self.objects.extend(device_claims(pod).chain(made).map(|key| (Kind::ResourceClaim, key)));
        }
    }

    fn add_volume_claim(&mut self, key: Key) {
        let storage = &self.state.storage;
        if let Some(claim) = storage.claims.get(&key) {
            self.add_global(Kind::StorageClass, &claim.flavor.class);
            for name in
                claim.volume_name.iter().chain(storage.volumes_naming(&key).map(|volume| &volume.name))
            {
                self.add_global(Kind::PersistentVolume, name);
            }
        }
        self.add(Kind::PersistentVolumeClaim, key);
    }

    /// Adds the node and its nominees, but none of the pods that are on it.
    pub fn add_node(&mut self, node: &Node) {
        let state = self.state;
        self.add_global(Kind::Node, &node.name);
        state.nominations.on(&node.name).iter().for_each(|nominee| self.add_pod(nominee));
        if !self.pod.volumes.is_empty() {
            self.add_storage_of(node);
        }
        if self.has_devices {
            self.add_devices_of(node);
        }
    }

    fn add_storage_of(&mut self, node: &Node) {
        let (storage, pod) = (&self.state.storage, self.pod);
        self.add_global(Kind::CSINode, &node.name);
        for attachment in storage.attachments_on(&node.name) {
            self.add_global(Kind::VolumeAttachment, &attachment.name);
            attachment.volume.iter().for_each(|name| self.add_global(Kind::PersistentVolume, name));
        }
        let claims = pod.volume_claims().filter_map(|(key, _)| storage.claims.get(&key));
        for claim in claims.filter(|claim| !claim.is_bound) {
            for capacity in storage.capacities_on(&claim.flavor.class, node) {
                self.add(Kind::CSIStorageCapacity, capacity.key.clone());
            }
            let free = storage.volumes().values().filter(|volume| {
                volume.claim.is_none()
                    && volume.flavor == claim.flavor
                    && volume.bytes >= claim.bytes
                    && volume.node_affinity.as_ref().is_none_or(|selector| selector.matches(node))
            });
            free.take(MAX_FREE_VOLUMES)
                .for_each(|volume| self.add_global(Kind::PersistentVolume, &volume.name));
        }
    }

    /// A pool counts only if all of its slices are there, and any claim may hold one of its devices.
    fn add_devices_of(&mut self, node: &Node) {
        let devices = &self.state.devices;
        let reaching =
            devices.slices().values().filter(|slice| slice.reaches().any(|reach| reach.includes(node)));
        let pools: BTreeSet<_> = reaching.map(|slice| (&slice.pool.driver, &slice.pool.name)).collect();
        for slice in devices.slices().values() {
            if pools.contains(&(&slice.pool.driver, &slice.pool.name)) {
                self.add_global(Kind::ResourceSlice, &slice.name);
            }
        }
        for claim in devices.claims().values() {
            let mut held = claim.allocation.iter().flat_map(|allocation| &allocation.devices.results);
            if held.any(|device| pools.contains(&(&device.driver, &device.pool))) {
                self.add(Kind::ResourceClaim, claim.key.clone());
            }
        }
    }
}
