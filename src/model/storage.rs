//! Volumes, their claims and classes, and what CSI drivers publish.

use serde::Deserialize;

use super::pod_volume::VolumeWire;
use super::{
    Attachment, Envelope, Interned, Key, Labels, Meta, NodeSelector, NodeTerm, Operator, Quantity,
    QuantityMap, Requirement, Selector, Str,
};

pub const READ_WRITE_ONCE_POD: &str = "ReadWriteOncePod";

/// What a claim and the volume that serves it must agree on exactly: class, volume mode and attributes class.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VolumeFlavor {
    pub class: Str,
    pub is_block: bool,
    pub attributes_class: Str,
}

/// The fields that the specs of a claim and of a volume have in common.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SharedSpec {
    storage_class_name: Option<Str>,
    volume_mode: Str,
    volume_attributes_class_name: Str,
    access_modes: Vec<Str>,
}

impl SharedSpec {
    fn flavor(&self, metadata: &Meta) -> VolumeFlavor {
        let class = metadata.annotations.storage_class.as_ref().or(self.storage_class_name.as_ref());
        VolumeFlavor {
            class: class.cloned().unwrap_or_default(),
            is_block: self.volume_mode == "Block",
            attributes_class: self.volume_attributes_class_name.clone(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Phase {
    phase: Str,
}

fn storage_bytes(quantities: &QuantityMap) -> i64 {
    quantities.get("storage").map_or(0, |quantity| quantity.whole())
}

/// A PersistentVolumeClaim: a request for storage, which pods name in their volumes.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Envelope<ClaimSpec, Phase>")]
pub struct VolumeClaim {
    pub key: Key,
    pub uid: Str,
    pub resource_version: Str,
    /// The UID of its owner. The claim of an ephemeral volume must be owned by its pod.
    pub controller_uid: Option<Str>,
    pub flavor: VolumeFlavor,
    pub access_modes: Vec<Str>,
    pub bytes: i64,
    /// The labels that its volume must have.
    pub selector: Option<Selector>,
    pub volume_name: Option<Str>,
    /// The node for which a scheduler has asked that its volume be provisioned.
    pub selected_node: Option<Str>,
    /// It names a volume, and the volume controller has confirmed the binding.
    pub is_bound: bool,
    /// The volume that it was bound to no longer exists.
    pub is_lost: bool,
    pub is_deleting: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    #[serde(flatten, deserialize_with = "super::null_as_empty")]
    shared: SharedSpec,
    resources: super::container::Requirements,
    selector: Option<Selector>,
    volume_name: Str,
}

impl From<Envelope<ClaimSpec, Phase>> for VolumeClaim {
    fn from(Envelope { metadata, spec, status }: Envelope<ClaimSpec, Phase>) -> Self {
        Self {
            key: metadata.key(),
            controller_uid: metadata.controller().map(|owner| owner.uid.clone()),
            flavor: spec.shared.flavor(&metadata),
            access_modes: spec.shared.access_modes,
            bytes: storage_bytes(&spec.resources.requests),
            selector: spec.selector,
            is_bound: !spec.volume_name.is_empty() && metadata.annotations.bind_completed.is_some(),
            volume_name: (!spec.volume_name.is_empty()).then_some(spec.volume_name),
            is_lost: status.phase == "Lost",
            is_deleting: metadata.deletion_timestamp.is_some(),
            selected_node: metadata.annotations.selected_node,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
        }
    }
}

/// A PersistentVolume: a piece of storage that exists, and that one claim can hold.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Envelope<VolumeSpec, Phase>")]
pub struct Volume {
    pub name: Str,
    pub resource_version: Str,
    pub labels: Interned<Labels>,
    pub flavor: VolumeFlavor,
    pub access_modes: Interned<Vec<Str>>,
    pub bytes: i64,
    /// The nodes that can use it, or `None` if all can.
    pub node_affinity: Option<Interned<NodeSelector>>,
    /// The claim that it is bound to or set aside for.
    pub claim: Option<ClaimRef>,
    /// How it counts against a node's limit on attached volumes, if it does.
    pub attachment: Option<Attachment>,
    /// It is a CSI volume in its own right, and not an in-tree one that has moved to CSI.
    pub is_csi: bool,
    /// Its phase is `Available`.
    pub is_available: bool,
    pub is_deleting: bool,
}

/// A volume's `claimRef`. One that an administrator wrote in advance has no UID.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ClaimRef {
    pub namespace: Str,
    pub name: Str,
    pub uid: Str,
}

impl ClaimRef {
    pub fn key(&self) -> Key {
        Key::new(self.namespace.clone(), self.name.clone())
    }

    /// Whether it refers to this very claim, and not to an earlier one of the same name.
    pub fn names(&self, claim: &VolumeClaim) -> bool {
        self.key() == claim.key && (self.uid.is_empty() || self.uid == claim.uid)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    #[serde(flatten, deserialize_with = "super::null_as_empty")]
    shared: SharedSpec,
    #[serde(flatten, deserialize_with = "super::null_as_empty")]
    in_tree: VolumeWire,
    capacity: QuantityMap,
    claim_ref: Option<ClaimRef>,
    node_affinity: VolumeAffinity,
    csi: Option<CsiSource>,
}

#[derive(Default, Deserialize)]
struct VolumeAffinity {
    required: Option<NodeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CsiSource {
    driver: Str,
    volume_handle: Str,
}

impl From<Envelope<VolumeSpec, Phase>> for Volume {
    fn from(Envelope { metadata, spec, status }: Envelope<VolumeSpec, Phase>) -> Self {
        let csi = spec.csi.map(|csi| Attachment { driver: csi.driver, handle: csi.volume_handle });
        Self {
            flavor: spec.shared.flavor(&metadata),
            access_modes: Interned::new(spec.shared.access_modes),
            bytes: storage_bytes(&spec.capacity),
            node_affinity: spec
                .node_affinity
                .required
                .map(|required| Interned::new(required.without_fields())),
            claim: spec.claim_ref,
            is_csi: csi.is_some(),
            attachment: csi.or_else(|| spec.in_tree.into_disk()?.attachment()),
            is_available: status.phase == "Available",
            is_deleting: metadata.deletion_timestamp.is_some(),
            name: metadata.name,
            resource_version: metadata.resource_version,
            labels: Interned::new(metadata.labels),
        }
    }
}

/// How and where the volumes of a class are made.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "ClassWire")]
pub struct StorageClass {
    pub name: Str,
    pub provisioner: Str,
    /// Its binding mode is `WaitForFirstConsumer`, so the scheduler chooses the volume along with the node.
    pub waits_for_consumer: bool,
    /// The nodes for which it may provision, or `None` for all.
    pub allowed_topologies: Option<NodeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClassWire {
    metadata: Meta,
    provisioner: Str,
    volume_binding_mode: Str,
    allowed_topologies: Vec<TopologyWire>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TopologyWire {
    match_label_expressions: Vec<Requirement>,
}

impl StorageClass {
    /// Whether it makes volumes on demand. If not, a claim must find one that exists.
    pub(crate) fn can_provision(&self) -> bool {
        !matches!(self.provisioner.as_str(), "" | "kubernetes.io/no-provisioner")
    }
}

impl From<ClassWire> for StorageClass {
    fn from(wire: ClassWire) -> Self {
        let term = |topology: TopologyWire| {
            let labels = topology.match_label_expressions.into_iter();
            NodeTerm::new(
                labels.map(|label| Requirement { operator: Operator::In, ..label }).collect(),
                Vec::new(),
            )
        };
        let terms: Vec<_> = wire.allowed_topologies.into_iter().map(term).collect();
        Self {
            name: wire.metadata.name,
            provisioner: wire.provisioner,
            waits_for_consumer: wire.volume_binding_mode == "WaitForFirstConsumer",
            allowed_topologies: (!terms.is_empty()).then_some(NodeSelector { terms }),
        }
    }
}

/// A CSINode: what the storage drivers on the node of the same name can do.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Envelope<CsiNodeSpec>")]
pub struct CsiNode {
    pub name: Str,
    /// The drivers that are installed on the node.
    pub drivers: Vec<Str>,
    /// The most volumes that each driver can attach, for drivers that state a limit.
    pub limits: Vec<(Str, usize)>,
}

#[derive(Default, Deserialize)]
struct CsiNodeSpec {
    #[serde(default)]
    drivers: Vec<DriverWire>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DriverWire {
    name: Str,
    allocatable: CountWire,
}

#[derive(Default, Deserialize)]
struct CountWire {
    count: Option<usize>,
}

impl From<Envelope<CsiNodeSpec>> for CsiNode {
    fn from(wire: Envelope<CsiNodeSpec>) -> Self {
        let drivers = wire.spec.drivers.iter().map(|driver| driver.name.clone()).collect();
        let limits =
            wire.spec.drivers.into_iter().filter_map(|driver| Some((driver.name, driver.allocatable.count?)));
        Self { name: wire.metadata.name, drivers, limits: limits.collect() }
    }
}

/// A CSIDriver.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Envelope<CsiDriverSpec>")]
pub struct CsiDriver {
    pub name: Str,
    /// It reports its free space in [`StorageCapacity`] objects, which provisioning must then respect.
    pub publishes_capacity: bool,
    /// Pods that use it are to be kept off nodes where it is not installed.
    pub must_be_installed: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CsiDriverSpec {
    storage_capacity: bool,
    prevent_pod_scheduling_if_missing: bool,
}

impl From<Envelope<CsiDriverSpec>> for CsiDriver {
    fn from(wire: Envelope<CsiDriverSpec>) -> Self {
        Self {
            name: wire.metadata.name,
            publishes_capacity: wire.spec.storage_capacity,
            must_be_installed: wire.spec.prevent_pod_scheduling_if_missing,
        }
    }
}

/// A CSIStorageCapacity: the room that a driver has left for one class, on some nodes.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "CapacityWire")]
pub struct StorageCapacity {
    pub key: Key,
    pub class: Str,
    /// The nodes that it describes. `None` describes no node.
    pub nodes: Option<Selector>,
    /// In bytes. `None` means that the driver has not said, so no claim fits.
    pub largest_volume: Option<i64>,
    /// The room for all volumes together, or 0 if the driver has not said. Only scores read it.
    pub bytes: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CapacityWire {
    metadata: Meta,
    storage_class_name: Str,
    node_topology: Option<Selector>,
    capacity: Option<Quantity>,
    maximum_volume_size: Option<Quantity>,
}

impl From<CapacityWire> for StorageCapacity {
    fn from(wire: CapacityWire) -> Self {
        Self {
            key: wire.metadata.key(),
            class: wire.storage_class_name,
            nodes: wire.node_topology,
            bytes: wire.capacity.map_or(0, Quantity::whole),
            largest_volume: wire.maximum_volume_size.or(wire.capacity).map(Quantity::whole),
        }
    }
}

/// A volume that is attached to a node. It counts against the node's limit even after its pod has gone.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Envelope<AttachmentSpec>")]
pub struct VolumeAttachment {
    pub name: Str,
    pub node: Str,
    pub driver: Str,
    /// The name of the PersistentVolume. An inline volume has none.
    pub volume: Option<Str>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSpec {
    attacher: Str,
    node_name: Str,
    source: AttachmentSource,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: Option<Str>,
}

impl From<Envelope<AttachmentSpec>> for VolumeAttachment {
    fn from(Envelope { metadata, spec, .. }: Envelope<AttachmentSpec>) -> Self {
        let volume = spec.source.persistent_volume_name;
        Self { name: metadata.name, node: spec.node_name, driver: spec.attacher, volume }
    }
}
