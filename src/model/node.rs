//! A node, as far as scheduling reads it.

use serde::Deserialize;

use super::{Envelope, Interned, Labels, NodeFeatures, Release, Resources, Str, Taint, internable};

/// What a node offers and whom it accepts. Conditions and heartbeats are left out, so most updates to a node
/// compare equal. A node that is not ready is known by its taints.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Envelope<Spec, Status>")]
pub struct Node {
    pub name: Str,
    pub labels: Labels,
    pub taints: Interned<Vec<Taint>>,
    /// The node is cordoned.
    pub unschedulable: bool,
    pub allocatable: Interned<Resources>,
    /// Each name of each image, with its size in bytes, sorted by name.
    pub images: Interned<Vec<(Str, i64)>>,
    pub declared_features: NodeFeatures,
    /// When there is no API server to ask, the kubelets are the best sign of the cluster's release.
    pub kubelet_release: Option<Release>,
    /// It has Cluster Autoscaler's `scale-down-disabled` annotation. Only plans read this and the next.
    pub forbids_scale_down: bool,
    /// It has Karpenter's `do-not-disrupt` annotation.
    pub forbids_disruption: bool,
}
internable!(Vec<(Str, i64)>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    allocatable: Resources,
    images: Vec<Image>,
    declared_features: Vec<Str>,
    node_info: NodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    kubelet_version: Str,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Image {
    names: Vec<Str>,
    size_bytes: i64,
}

impl From<Envelope<Spec, Status>> for Node {
    fn from(Envelope { metadata, spec, status }: Envelope<Spec, Status>) -> Self {
        let mut images = Vec::new();
        for image in status.images {
            images.extend(image.names.into_iter().map(|name| (name, image.size_bytes)));
        }
        // The sort is stable, so a name that is listed twice keeps its first size.
        images.sort_by(|(a, _), (b, _)| a.cmp(b));
        images.dedup_by(|(a, _), (b, _)| a == b);
        Self {
            name: metadata.name,
            labels: metadata.labels,
            taints: Interned::new(spec.taints),
            unschedulable: spec.unschedulable,
            allocatable: Interned::new(status.allocatable),
            images: Interned::new(images),
            declared_features: NodeFeatures::satisfying(|feature| {
                status.declared_features.iter().any(|name| name == feature.name())
            }),
            kubelet_release: Release::parse(&status.node_info.kubelet_version),
            forbids_scale_down: metadata.annotations.scale_down_disabled.is_some_and(|value| value == "true"),
            forbids_disruption: metadata.annotations.do_not_disrupt.is_some_and(|value| value != "false"),
        }
    }
}
