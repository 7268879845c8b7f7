//! An object of any watched kind, and changes to such objects.

use std::sync::Arc;

use serde::de::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::nulls::NullAsEmpty;
use super::workload::Selecting;
use super::{
    Budget, CsiDriver, CsiNode, DeviceClaim, DeviceClass, DeviceSlice, DeviceTaintRule, Envelope,
    FinishedPod, GangForm, Grouping, Key, Kind, Labels, Namespace, Node, Pod, PodGroup, PriorityClass,
    Selector, Set, StorageCapacity, StorageClass, TeamQueue, Volume, VolumeAttachment, VolumeClaim,
};

/// A decoded object of any kind that the scheduler watches. Cloning one copies only a pointer.
#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    Node(Arc<Node>),
    Pod(Arc<Pod>),
    Namespace(Arc<Namespace>),
    Grouping(Kind, Arc<Grouping>),
    Budget(Arc<Budget>),
    Volume(Arc<Volume>),
    VolumeClaim(Arc<VolumeClaim>),
    StorageClass(Arc<StorageClass>),
    CsiNode(Arc<CsiNode>),
    CsiDriver(Arc<CsiDriver>),
    StorageCapacity(Arc<StorageCapacity>),
    VolumeAttachment(Arc<VolumeAttachment>),
    DeviceClass(Arc<DeviceClass>),
    DeviceSlice(Arc<DeviceSlice>),
    DeviceClaim(Arc<DeviceClaim>),
    DeviceTaintRule(Arc<DeviceTaintRule>),
    PriorityClass(Arc<PriorityClass>),
    PodGroup(Kind, Arc<PodGroup>),
    Queue(Arc<TeamQueue>),
    FinishedPod(Arc<FinishedPod>),
}

/// One piece of news about the cluster, from a watch, a list or a file.
#[derive(Clone, Debug)]
pub enum Change {
    Upsert(Object),
    Remove(Kind, Key),
    /// A list is about to be asked for. It will show the result of every write that has been answered so far.
    Relist(Kind),
    /// Ends a list: every object of the kind that is not named here has gone.
    Retain(Kind, Set<Key>),
}

impl Object {
    pub fn read<'de, D: Deserializer<'de>>(kind: Kind, input: D) -> Result<Self, D::Error> {
        let input = NullAsEmpty(input);
        let grouping = |grouping: Grouping| Self::Grouping(kind, Arc::new(grouping));
        let group = |form, wire| Self::PodGroup(kind, Arc::new(PodGroup::from_wire(form, wire)));
        Ok(match kind {
            Kind::Node => Self::Node(Arc::new(Deserialize::deserialize(input)?)),
            Kind::Pod => Self::Pod(Arc::new(Deserialize::deserialize(input)?)),
            Kind::Namespace => Self::Namespace(Deserialize::deserialize(input)?),
            Kind::Service | Kind::ReplicationController => {
                grouping(Envelope::<Selecting<Labels>>::deserialize(input)?.into())
            }
            Kind::ReplicaSet | Kind::StatefulSet => {
                grouping(Envelope::<Selecting<Selector>>::deserialize(input)?.into())
            }
            Kind::PodDisruptionBudget => Self::Budget(Deserialize::deserialize(input)?),
            Kind::PersistentVolume => Self::Volume(Deserialize::deserialize(input)?),
            Kind::PersistentVolumeClaim => Self::VolumeClaim(Deserialize::deserialize(input)?),
            Kind::StorageClass => Self::StorageClass(Deserialize::deserialize(input)?),
            Kind::CSINode => Self::CsiNode(Deserialize::deserialize(input)?),
            Kind::CSIDriver => Self::CsiDriver(Deserialize::deserialize(input)?),
            Kind::CSIStorageCapacity => Self::StorageCapacity(Deserialize::deserialize(input)?),
            Kind::VolumeAttachment => Self::VolumeAttachment(Deserialize::deserialize(input)?),
            Kind::DeviceClass => Self::DeviceClass(Deserialize::deserialize(input)?),
            Kind::ResourceSlice => Self::DeviceSlice(Deserialize::deserialize(input)?),
            Kind::DeviceTaintRule => Self::DeviceTaintRule(Deserialize::deserialize(input)?),
            Kind::ResourceClaim => Self::DeviceClaim(Deserialize::deserialize(input)?),
            Kind::PriorityClass => Self::PriorityClass(Deserialize::deserialize(input)?),
            Kind::PodGroup => group(GangForm::Upstream, Deserialize::deserialize(input)?),
            Kind::CoschedulingPodGroup => group(GangForm::Coscheduling, Deserialize::deserialize(input)?),
            Kind::VolcanoPodGroup => group(GangForm::Volcano, Deserialize::deserialize(input)?),
            Kind::Queue => Self::Queue(Deserialize::deserialize(input)?),
            Kind::FinishedPod => Self::FinishedPod(Deserialize::deserialize(input)?),
        })
    }

    pub fn from_json(kind: Kind, json: &str) -> serde_json::Result<Self> {
        Self::read(kind, &mut serde_json::Deserializer::from_str(json))
    }

    /// Slower than [`Self::from_json`], but an error names the field.
    pub fn from_value(kind: Kind, value: &Value) -> Result<Self, String> {
        let mut track = serde_path_to_error::Track::new();
        let object = Self::read(kind, serde_path_to_error::Deserializer::new(value, &mut track));
        object.map_err(|error| format!("{}: {error}", track.path()))
    }

    /// Keeps each field of an unreadable pod that reads on its own, so that it still occupies its node.
    pub fn salvage_pod(value: &Value, cause: &str) -> Option<Self> {
        let mut kept = json!({"metadata": {}, "spec": {}, "status": {}});
        for section in ["metadata", "spec", "status"] {
            for (field, content) in value.get(section).and_then(Value::as_object).into_iter().flatten() {
                let reads = |content: &&Value| {
                    Pod::deserialize(NullAsEmpty(&json!({section: {field: content}}))).is_ok()
                };
                let requests = content
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|item| json!({"resources": item["resources"]}));
                let requests = Value::Array(requests.filter(|item| reads(&&json!([item]))).collect());
                let fallback = field.ends_with("ontainers").then_some(&requests);
                if let Some(readable) = Some(content).filter(reads).or(fallback) {
                    kept[section][field] = readable.clone();
                }
            }
        }
        let mut pod = Pod::deserialize(NullAsEmpty(&kept)).ok().filter(|pod| !pod.key.name.is_empty())?;
        if let Some(pending) = &mut pod.pending {
            pending.problem = Some(format!("kube-berth cannot read this pod: {cause}"));
        }
        Some(Self::Pod(Arc::new(pod)))
    }

    pub fn id(&self) -> (Kind, Key) {
        let global = |kind, name: &super::Str| (kind, Key::global(name.clone()));
        match self {
            Self::Node(node) => global(Kind::Node, &node.name),
            Self::Pod(pod) => (Kind::Pod, pod.key.clone()),
            Self::Namespace(namespace) => global(Kind::Namespace, &namespace.name),
            Self::Grouping(kind, grouping) => (*kind, grouping.key.clone()),
            Self::Budget(budget) => (Kind::PodDisruptionBudget, budget.key.clone()),
            Self::Volume(volume) => global(Kind::PersistentVolume, &volume.name),
            Self::VolumeClaim(claim) => (Kind::PersistentVolumeClaim, claim.key.clone()),
            Self::StorageClass(class) => global(Kind::StorageClass, &class.name),
            Self::CsiNode(node) => global(Kind::CSINode, &node.name),
            Self::CsiDriver(driver) => global(Kind::CSIDriver, &driver.name),
            Self::StorageCapacity(capacity) => (Kind::CSIStorageCapacity, capacity.key.clone()),
            Self::VolumeAttachment(attachment) => global(Kind::VolumeAttachment, &attachment.name),
            Self::DeviceClass(class) => global(Kind::DeviceClass, &class.name),
            Self::DeviceSlice(slice) => global(Kind::ResourceSlice, &slice.name),
            Self::DeviceTaintRule(rule) => global(Kind::DeviceTaintRule, &rule.name),
            Self::DeviceClaim(claim) => (Kind::ResourceClaim, claim.key.clone()),
            Self::PriorityClass(class) => global(Kind::PriorityClass, &class.name),
            Self::PodGroup(kind, group) => (*kind, group.id.key.clone()),
            Self::Queue(queue) => global(Kind::Queue, &queue.name),
            Self::FinishedPod(pod) => (Kind::FinishedPod, pod.key.clone()),
        }
    }
}
