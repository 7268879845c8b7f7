//! Stores the kinds other than nodes and pods.
//!
//! Plugins cache, for each node, whether its free volumes and devices can serve a claim. So each change here
//! also notes in the supply log which nodes it concerns. The `touch_` functions do that.

use std::sync::Arc;

use super::State;
use super::devices::Affected;
use super::free_volumes::required_node_labels;
use super::storage::capacity_requirement;
use crate::model::{Allocation, GangForm, GangId, Key, Kind, Object, StorageCapacity, Str, Volume};

/// Whether one resource version is earlier than another. A version that is not a number is never older.
fn is_older(incoming: &str, stored: &str) -> bool {
    matches!((incoming.parse::<u64>(), stored.parse::<u64>()), (Ok(incoming), Ok(stored)) if incoming < stored)
}

impl State {
    /// The key of every stored object of a kind.
    pub fn keys(&self, kind: Kind) -> Vec<Key> {
        fn global<'a>(names: impl Iterator<Item = &'a Str>) -> Vec<Key> {
            names.cloned().map(Key::global).collect()
        }
        match kind {
            Kind::Node => global(self.nodes.iter().map(|(_, node)| &node.name)),
            Kind::Pod => self.pods.values().map(|record| record.pod.key.clone()).collect(),
            Kind::Namespace => global(self.matches.namespaces().keys()),
            Kind::Service | Kind::ReplicationController | Kind::ReplicaSet | Kind::StatefulSet => {
                self.groupings.keys(kind).cloned().collect()
            }
            Kind::PodDisruptionBudget => self.groupings.budgets().keys().cloned().collect(),
            Kind::PersistentVolume => global(self.storage.volumes().keys()),
            Kind::PersistentVolumeClaim => self.storage.claims.keys().cloned().collect(),
            Kind::StorageClass => global(self.storage.classes.keys()),
            Kind::CSINode => global(self.storage.csi_nodes.keys()),
            Kind::CSIDriver => global(self.storage.drivers.keys()),
            Kind::CSIStorageCapacity => self.storage.capacities().keys().cloned().collect(),
            Kind::VolumeAttachment => global(self.storage.attachments().keys()),
            Kind::DeviceClass => global(self.devices.classes().keys()),
            Kind::DeviceTaintRule => global(self.devices.taint_rules().keys()),
            Kind::ResourceSlice => global(self.devices.slices().keys()),
            Kind::ResourceClaim => self.devices.claims().keys().cloned().collect(),
            Kind::PriorityClass => global(self.gangs.class_names()),
            Kind::PodGroup | Kind::CoschedulingPodGroup | Kind::VolcanoPodGroup => {
                let groups = self.gangs.groups().filter(|group| group.id.form.kind() == Some(kind));
                groups.map(|group| group.id.key.clone()).collect()
            }
            Kind::Queue => global(self.queues.objects.keys()),
            Kind::FinishedPod => self.gangs.finished_keys().cloned().collect(),
        }
    }

    /// Whether the stored version of the object is newer than this one. It is `None` if none is stored, or if
    /// the scheduler never writes this kind.
    ///
    /// The reply to our own write can arrive before the watch has delivered earlier versions. Those must not
    /// then wind the object back.
    pub(crate) fn holds_newer(&self, object: &Object) -> Option<bool> {
        Some(match object {
            Object::Volume(new) => {
                is_older(&new.resource_version, &self.storage.volumes().get(&new.name)?.resource_version)
            }
            Object::VolumeClaim(new) => {
                is_older(&new.resource_version, &self.storage.claims.get(&new.key)?.resource_version)
            }
            Object::DeviceClaim(new) => {
                is_older(&new.resource_version, &self.devices.claims().get(&new.key)?.resource_version)
            }
            _ => return None,
        })
    }

    /// Stores an object, or removes it if `object` is `None`. Returns whether anything changed.
    pub(crate) fn set_object(&mut self, kind: Kind, key: Key, object: Option<Object>) -> bool {
        macro_rules! given {
            ($variant:ident) => {
                if let Some(Object::$variant(inner)) = object { Some(inner) } else { None }
            };
        }
        macro_rules! store {
            ($table:expr, $key:expr, $variant:ident) => {{
                let new = given!($variant);
                $table.set($key, new.clone()) != new
            }};
        }
        match kind {
            Kind::Node | Kind::Pod => false,
            Kind::PriorityClass => self.gangs.set_class(key.name, given!(PriorityClass).map(|c| c.value)),
            Kind::PodGroup | Kind::CoschedulingPodGroup | Kind::VolcanoPodGroup => {
                let group = if let Some(Object::PodGroup(_, inner)) = object { Some(inner) } else { None };
                GangForm::of(kind).is_some_and(|form| self.gangs.set_group(GangId { form, key }, group))
            }
            Kind::FinishedPod => self.gangs.set_finished(key, given!(FinishedPod)),
            Kind::Namespace => {
                let namespace = given!(Namespace);
                let queue = namespace.as_ref().and_then(|namespace| namespace.queue.clone());
                let has_new_queue = self.queues.of_namespace.set(key.name.clone(), queue.clone()) != queue;
                self.matches.set_namespace(key.name, namespace.map(|n| n.labels.clone())) || has_new_queue
            }
            Kind::Queue => store!(self.queues.objects, key.name, Queue),
            Kind::Service | Kind::ReplicationController | Kind::ReplicaSet | Kind::StatefulSet => {
                let grouping = if let Some(Object::Grouping(_, inner)) = object { Some(inner) } else { None };
                self.groupings.set(kind, key, grouping)
            }
            Kind::PodDisruptionBudget => self.groupings.set_budget(key, given!(Budget)),
            Kind::PersistentVolume => self.set_volume(&key.name, given!(Volume)),
            Kind::PersistentVolumeClaim => store!(self.storage.claims, key, VolumeClaim),
            Kind::StorageClass => store!(self.storage.classes, key.name, StorageClass),
            Kind::CSINode => self.storage.set_csi_node(key.name, given!(CsiNode)),
            Kind::CSIDriver => store!(self.storage.drivers, key.name, CsiDriver),
            Kind::CSIStorageCapacity => self.set_capacity(key, given!(StorageCapacity)),
            Kind::VolumeAttachment => self.storage.set_attachment(key.name, given!(VolumeAttachment)),
            Kind::DeviceClass | Kind::ResourceSlice | Kind::ResourceClaim | Kind::DeviceTaintRule => {
                let is_changed = self.device_object(kind, &key) != object;
                if is_changed {
                    let affected = match kind {
                        Kind::ResourceSlice => self.devices.set_slice(&key.name, given!(DeviceSlice)),
                        Kind::ResourceClaim => self.devices.set_claim(&key, given!(DeviceClaim)),
                        Kind::DeviceTaintRule => {
                            self.devices.set_taint_rule(&key.name, given!(DeviceTaintRule))
                        }
                        _ => self.devices.set_class(&key.name, given!(DeviceClass)),
                    };
                    self.touch_affected(affected);
                }
                is_changed
            }
        }
    }

    /// Sets a free volume aside for a claim, or takes back one such reservation if `claim` is `None`.
    pub(crate) fn reserve_volume(&mut self, name: &Str, claim: Option<Key>) {
        self.storage.reserve_volume(name, claim);
        if let Some(volume) = self.storage.volumes().get(name).cloned() {
            self.touch_volume(&volume);
        }
    }

    /// Sets devices aside for a claim, or releases them if `allocation` is `None`.
    pub(crate) fn reserve_devices(&mut self, claim: Key, allocation: Option<Arc<Allocation>>) {
        let affected = self.devices.reserve(&claim, allocation);
        self.touch_affected(affected);
    }

    fn set_volume(&mut self, name: &Str, new: Option<Arc<Volume>>) -> bool {
        let old = self.storage.set_volume(name, new.clone());
        for volume in old.iter().chain(&new) {
            self.touch_volume(volume);
        }
        old != new
    }

    fn touch_volume(&mut self, volume: &Volume) {
        // A volume that a claim holds is in no node's supply.
        if volume.claim.is_some() {
            return;
        }
        let Some(labels) = required_node_labels(volume) else { return self.supply_log.touch_all() };
        for (key, value) in labels {
            self.touch_labelled(key, value);
        }
    }

    fn set_capacity(&mut self, key: Key, new: Option<Arc<StorageCapacity>>) -> bool {
        let old = self.storage.set_capacity(key, new.clone());
        if old == new {
            return false;
        }
        for capacity in old.iter().chain(&new) {
            match capacity_requirement(capacity) {
                Some(named) => named.values.iter().for_each(|value| self.touch_labelled(&named.key, value)),
                None => self.supply_log.touch_all(),
            }
        }
        true
    }

    fn touch_labelled(&mut self, key: &str, value: &str) {
        let Some(nodes) = self.nodes.topology(key).nodes_with(value) else { return };
        // Listing a whole zone for each of its volumes would cost more than the answers that it saves.
        if nodes.len() > 16 + self.nodes.len() / 16 {
            return self.supply_log.touch_all();
        }
        for slot in nodes.iter() {
            self.supply_log.touch(slot, self.nodes.len());
        }
    }

    fn device_object(&self, kind: Kind, key: &Key) -> Option<Object> {
        let devices = &self.devices;
        match kind {
            Kind::ResourceSlice => devices.slices().get(&key.name).cloned().map(Object::DeviceSlice),
            Kind::ResourceClaim => devices.claims().get(key).cloned().map(Object::DeviceClaim),
            Kind::DeviceTaintRule => {
                devices.taint_rules().get(&key.name).cloned().map(Object::DeviceTaintRule)
            }
            _ => devices.classes().get(&key.name).cloned().map(Object::DeviceClass),
        }
    }

    fn touch_affected(&mut self, affected: Affected) {
        for slot in affected.nodes.iter().filter_map(|name| self.nodes.slot(name)) {
            self.supply_log.touch(slot, self.nodes.len());
        }
    }
}
