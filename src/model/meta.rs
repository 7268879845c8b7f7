//! Names, owners and the other parts that every object has.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;

use super::{Labels, Str};

/// An object's namespace and name. The namespace is empty for cluster-wide kinds.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Str,
    pub name: Str,
}

impl Key {
    pub fn new(namespace: impl Into<Str>, name: impl Into<Str>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The key of an object that has no namespace, such as a node.
    pub fn global(name: impl Into<Str>) -> Self {
        Self::new("", name)
    }

    /// Another object in the same namespace.
    pub fn sibling(&self, name: &Str) -> Self {
        Self { namespace: self.namespace.clone(), name: name.clone() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.namespace.is_empty() {
            write!(f, "{}/", self.namespace)?;
        }
        f.write_str(&self.name)
    }
}

/// The fields of `metadata` that any kind needs. It lives only while an object is being decoded.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: Str,
    pub namespace: Str,
    pub uid: Str,
    pub resource_version: Str,
    pub generation: i64,
    pub labels: Labels,
    pub annotations: Annotations,
    pub creation_timestamp: Option<Str>,
    pub deletion_timestamp: Option<Str>,
    pub owner_references: Vec<Owner>,
}

/// The only annotations that scheduling reads.
#[derive(Debug, Default, Deserialize)]
pub struct Annotations {
    /// Set on a claim once the volume controller has finished binding it.
    #[serde(rename = "pv.kubernetes.io/bind-completed")]
    pub bind_completed: Option<Str>,
    /// Set on a claim by a scheduler, to tell the provisioner where the volume is wanted.
    #[serde(rename = "volume.kubernetes.io/selected-node")]
    pub selected_node: Option<Str>,
    /// The old way to name a class. It wins over `storageClassName`.
    #[serde(rename = "volume.beta.kubernetes.io/storage-class")]
    pub storage_class: Option<Str>,
    /// Set by a scheduler on the ResourceClaim that it makes for a pod's extended resources.
    #[serde(rename = "resource.kubernetes.io/extended-resource-claim")]
    pub extended_resource_claim: Option<Str>,
    /// Names a pod's Volcano PodGroup.
    #[serde(rename = "scheduling.k8s.io/group-name")]
    pub group_name: Option<Str>,
    /// Names the queue of a pod, or of every pod in a namespace.
    #[serde(rename = "scheduling.volcano.sh/queue-name")]
    queue_name: Option<Str>,
    /// A pod's role in its group.
    #[serde(rename = "volcano.sh/task-spec")]
    pub task: Option<Str>,
    #[serde(rename = "kueue.x-k8s.io/podset-required-topology")]
    pub required_topology: Option<Str>,
    #[serde(rename = "kueue.x-k8s.io/podset-preferred-topology")]
    pub preferred_topology: Option<Str>,
    /// Set by Kueue on the pods that it has admitted.
    #[serde(rename = "kueue.x-k8s.io/workload")]
    pub kueue_workload: Option<Str>,
    /// Asks Cluster Autoscaler not to remove a node.
    #[serde(rename = "cluster-autoscaler.kubernetes.io/scale-down-disabled")]
    pub scale_down_disabled: Option<Str>,
    /// Asks Karpenter neither to remove a node nor to replace it.
    #[serde(rename = "karpenter.sh/do-not-disrupt")]
    pub do_not_disrupt: Option<Str>,
}

impl Annotations {
    pub(super) fn queue(&self) -> Option<Str> {
        self.queue_name.clone().filter(|name| !name.is_empty())
    }
}

/// An entry of `ownerReferences`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: Str,
    pub kind: Str,
    pub name: Str,
    pub uid: Str,
    pub controller: bool,
}

impl Meta {
    pub fn key(&self) -> Key {
        Key { namespace: self.namespace.clone(), name: self.name.clone() }
    }

    /// Its `creationTimestamp` in Unix seconds. An object that has none counts as the newest.
    pub(super) fn created(&self) -> i64 {
        let time = self.creation_timestamp.as_ref().and_then(|text| text.parse::<jiff::Timestamp>().ok());
        time.map_or(i64::MAX, |time| time.as_second())
    }

    /// The one owner that manages the object, such as a pod's ReplicaSet.
    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller)
    }
}

/// The JSON that most kinds share: `metadata`, `spec` and `status`. A slim type is converted from one.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Envelope<Spec: Default, Status: Default = serde::de::IgnoredAny> {
    pub metadata: Meta,
    pub spec: Spec,
    pub status: Status,
}

/// Resources as a manifest states them, before they are rounded into [`Resources`](super::Resources).
pub type QuantityMap = BTreeMap<Str, super::Quantity>;
