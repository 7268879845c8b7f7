//! Volumes and claims, what pods use of them, and what has been reserved but not yet written.

use std::sync::Arc;

use super::FreeVolumes;
use super::collections::{Counts, CowMap, CowVec, MultiMap, Reservations, Slot, Usage};
use crate::model::{
    Anchor, CsiDriver, CsiNode, Disk, DiskKind, Key, Node, Operator, Pod, Requirement, StorageCapacity,
    StorageClass, Str, Volume, VolumeAttachment, VolumeClaim,
};

/// Everything that the volume plugins read.
///
/// A volume is either held, because it names a claim or is reserved for one, or free, or neither, as when it
/// has been released. A reservation bridges the time between choosing a volume and seeing our write to it, so
/// that no other pod chooses the same one.
#[derive(Clone, Default)]
pub struct Storage {
    pub classes: CowMap<Str, Arc<StorageClass>>,
    pub drivers: CowMap<Str, Arc<CsiDriver>>,
    pub csi_nodes: CowMap<Str, Arc<CsiNode>>,
    /// How many nodes state a limit for each driver.
    limited_drivers: CowMap<Str, i32>,
    pub claims: CowMap<Key, Arc<VolumeClaim>>,
    volumes: CowMap<Str, Arc<Volume>>,
    free_volumes: FreeVolumes,
    /// The names of the held volumes.
    volumes_by_claim: MultiMap<Key, Str>,
    /// The claim for which each volume has been chosen.
    reserved_volumes: Reservations<Str, Key>,
    /// The node chosen for each claim that is to be provisioned.
    reserved_claims: Reservations<Key, Str>,
    capacities: CowMap<Key, Arc<StorageCapacity>>,
    capacities_by_class: MultiMap<Str, Key>,
    /// Each capacity is filed under its class and labels of which its nodes must have one.
    capacities_by_node_label: MultiMap<(Str, Anchor), Key>,
    attachments: CowMap<Str, Arc<VolumeAttachment>>,
    attachments_by_node: MultiMap<Str, Str>,
    /// The placed pods that use each claim, other than ephemeral ones.
    claim_users: Usage<Key>,
    /// The placed pods that use each in-tree disk, by its kind and id.
    disk_users: Usage<(DiskKind, Str)>,
    /// How many volumes the pods on each node list, counting a shared one each time.
    volumes_on_node: CowVec<i32>,
}

/// A requirement that names the label values of the nodes that a capacity describes, if it has one.
pub(super) fn capacity_requirement(capacity: &StorageCapacity) -> Option<&Requirement> {
    let requirements = capacity.nodes.as_ref()?.requirements();
    requirements.iter().find(|requirement| requirement.operator == Operator::In)
}

fn capacity_anchors(capacity: &StorageCapacity) -> Vec<Anchor> {
    match capacity_requirement(capacity) {
        Some(Requirement { key, values, .. }) => {
            values.iter().map(|value| Anchor::label(key, value)).collect()
        }
        None => vec![Anchor::EVERYTHING],
    }
}

impl Storage {
    pub fn volumes(&self) -> &CowMap<Str, Arc<Volume>> {
        &self.volumes
    }

    pub(crate) fn free_volumes(&self) -> &FreeVolumes {
        &self.free_volumes
    }

    pub fn capacities(&self) -> &CowMap<Key, Arc<StorageCapacity>> {
        &self.capacities
    }

    pub(crate) fn attachments(&self) -> &CowMap<Str, Arc<VolumeAttachment>> {
        &self.attachments
    }

    pub(crate) fn capacities_of(&self, class: &Str) -> impl Iterator<Item = &Arc<StorageCapacity>> {
        self.capacities_by_class.get(class).filter_map(|key| self.capacities.get(key))
    }

    /// The capacities of a class that describe this node.
    pub(crate) fn capacities_on(
        &self,
        class: &Str,
        node: &Node,
    ) -> impl Iterator<Item = &Arc<StorageCapacity>> {
        Anchor::all_of_labels(&node.labels)
            .flat_map(|anchor| self.capacities_by_node_label.get(&(class.clone(), anchor)))
            .filter_map(|key| self.capacities.get(key))
            .filter(|capacity| capacity.nodes.as_ref().is_some_and(|nodes| nodes.matches(&node.labels)))
    }

    pub(crate) fn attachments_on(&self, node: &Str) -> impl Iterator<Item = &Arc<VolumeAttachment>> {
        self.attachments_by_node.get(node).filter_map(|name| self.attachments.get(name))
    }

    /// An upper bound on the volumes that count against the node's limits. A node that is within its limits
    /// even by this bound needs no exact count.
    pub(crate) fn most_attached(&self, slot: Slot, node: &Str) -> usize {
        self.volumes_on_node[slot] as usize + self.attachments_by_node.count(node)
    }

    /// Whether any node limits how many of this driver's volumes it can attach.
    pub(crate) fn is_limited(&self, driver: &Str) -> bool {
        self.limited_drivers.get(driver).is_some_and(|nodes| *nodes > 0)
    }

    /// Returns whether anything changed.
    pub(super) fn set_csi_node(&mut self, name: Str, new: Option<Arc<CsiNode>>) -> bool {
        let old = self.csi_nodes.set(name, new.clone());
        for (node, by) in [(&old, -1), (&new, 1)] {
            for (driver, _) in node.iter().flat_map(|node| &node.limits) {
                *self.limited_drivers.get_or_insert_with(driver.clone(), || 0) += by;
            }
        }
        old != new
    }

    /// Whether a placed pod uses the claim.
    pub(crate) fn is_claim_used(&self, claim: &Key) -> bool {
        self.claim_users.get(claim).is_some()
    }

    pub(crate) fn disk_users(&self, disk: &Disk) -> Option<&Counts> {
        self.disk_users.get(&(disk.kind, disk.id.clone()))
    }

    /// The node for which the claim's volume is to be provisioned, whether or not that has been written yet.
    pub(crate) fn selected_node<'a>(&'a self, claim: &'a VolumeClaim) -> Option<&'a Str> {
        claim.selected_node.as_ref().or_else(|| self.reserved_claims.get(&claim.key))
    }

    /// The volumes that name a claim of this name, whatever its UID, or are reserved for one.
    pub(crate) fn volumes_naming(&self, claim: &Key) -> impl Iterator<Item = &Arc<Volume>> {
        self.volumes_by_claim.get(claim).filter_map(|name| self.volumes.get(name))
    }

    /// The volumes that name this very claim or are reserved for it.
    pub(crate) fn volumes_held_for<'a>(
        &'a self,
        claim: &'a VolumeClaim,
    ) -> impl Iterator<Item = &'a Arc<Volume>> {
        let held = self.volumes_naming(&claim.key);
        held.filter(|volume| volume.claim.as_ref().is_none_or(|holder| holder.names(claim)))
    }

    /// The claim that a volume names or is reserved for.
    fn holder_of(&self, volume: &Volume) -> Option<Key> {
        match &volume.claim {
            Some(claim) => Some(claim.key()),
            None => self.reserved_volumes.get(&volume.name).cloned(),
        }
    }

    /// Files the stored volume of this name as held or as free.
    fn index_volume(&mut self, name: &Str) {
        let Some(volume) = self.volumes.get(name) else { return };
        if let Some(claim) = self.holder_of(volume) {
            self.volumes_by_claim.insert(claim, name.clone());
        } else if volume.is_available && !volume.is_deleting {
            self.free_volumes.insert(volume);
        }
    }

    /// Undoes `index_volume`. Call it before the volume or its reservation changes.
    fn unindex_volume(&mut self, name: &Str) {
        let Some(volume) = self.volumes.get(name) else { return };
        if let Some(claim) = self.holder_of(volume) {
            self.volumes_by_claim.remove(&claim, name);
        } else if volume.is_available && !volume.is_deleting {
            self.free_volumes.remove(volume);
        }
    }

    /// Returns the volume that was stored under the name before.
    pub(super) fn set_volume(&mut self, name: &Str, new: Option<Arc<Volume>>) -> Option<Arc<Volume>> {
        self.unindex_volume(name);
        let old = self.volumes.set(name.clone(), new);
        self.index_volume(name);
        old
    }

    pub(super) fn reserve_volume(&mut self, name: &Str, claim: Option<Key>) {
        self.unindex_volume(name);
        self.reserved_volumes.shift(name.clone(), claim);
        self.index_volume(name);
    }

    /// Notes that the claim is to be provisioned for a node, or takes back one such note if `node` is `None`.
    pub(crate) fn reserve_claim(&mut self, claim: Key, node: Option<Str>) {
        self.reserved_claims.shift(claim, node);
    }

    /// How many volumes and claims are reserved.
    pub fn reservations(&self) -> usize {
        self.reserved_volumes.len() + self.reserved_claims.len()
    }

    /// Returns the capacity that was stored under the key before.
    pub(super) fn set_capacity(
        &mut self,
        key: Key,
        new: Option<Arc<StorageCapacity>>,
    ) -> Option<Arc<StorageCapacity>> {
        let old = self.capacities.set(key.clone(), new.clone());
        if let Some(old) = &old {
            self.capacities_by_class.remove(&old.class, &key);
            for anchor in capacity_anchors(old) {
                self.capacities_by_node_label.remove(&(old.class.clone(), anchor), &key);
            }
        }
        if let Some(new) = &new {
            self.capacities_by_class.insert(new.class.clone(), key.clone());
            for anchor in capacity_anchors(new) {
                self.capacities_by_node_label.insert((new.class.clone(), anchor), key.clone());
            }
        }
        old
    }

    /// Returns whether anything changed.
    pub(super) fn set_attachment(&mut self, name: Str, new: Option<Arc<VolumeAttachment>>) -> bool {
        let old = self.attachments.set(name.clone(), new.clone());
        if let Some(old) = &old {
            self.attachments_by_node.remove(&old.node, &name);
        }
        if let Some(new) = &new {
            self.attachments_by_node.insert(new.node.clone(), name);
        }
        old != new
    }

    /// Counts a pod's volumes onto a node, or off it.
    pub(super) fn shift(&mut self, slot: Slot, pod: &Pod, by: i32) {
        if pod.volumes.is_empty() {
            return;
        }
        *self.volumes_on_node.get_mut(slot) += by * pod.volumes.len() as i32;
        for (claim, _) in pod.volume_claims().filter(|(_, is_ephemeral)| !is_ephemeral) {
            self.claim_users.shift(&claim, slot, by);
        }
        for disk in pod.disks() {
            self.disk_users.shift(&(disk.kind, disk.id.clone()), slot, by);
        }
    }
}
