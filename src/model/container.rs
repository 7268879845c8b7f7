//! The JSON of a pod's containers and of their statuses. It lives only while a pod is being decoded.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{QuantityMap, Str};

/// An entry of `containers` or `initContainers`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    pub name: Str,
    pub resources: Requirements,
    pub ports: Vec<Port>,
    image: Str,
    restart_policy: Str,
    restart_policy_rules: Vec<RestartRule>,
    volume_mounts: Vec<Mount>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RestartRule {
    action: Str,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mount {
    bind_mount_options: Vec<IgnoredAny>,
}

/// The `resources` of a container, of its status, or of the whole pod.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Requirements {
    pub requests: QuantityMap,
    pub limits: QuantityMap,
}

/// An entry of a container's `ports`. Only those with a host port matter to scheduling.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Port {
    pub host_port: i32,
    pub protocol: Str,
    #[serde(rename = "hostIP")]
    pub host_ip: Str,
}

/// What the kubelet has given a container, which differs from its spec during a resize.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerStatus {
    pub name: Str,
    pub resources: Option<Requirements>,
    pub allocated_resources: QuantityMap,
}

impl Container {
    /// Whether an init container keeps running beside the ordinary ones.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }

    /// Whether its exit can restart every container of the pod.
    pub fn restarts_all(&self) -> bool {
        self.restart_policy_rules.iter().any(|rule| rule.action == "RestartAllContainers")
    }

    pub fn has_bind_mount_options(&self) -> bool {
        self.volume_mounts.iter().any(|mount| !mount.bind_mount_options.is_empty())
    }

    pub fn tagged_image(&self) -> Str {
        tagged(&self.image)
    }
}

/// An image as a node's status would name it.
pub(super) fn tagged(image: &Str) -> Str {
    if image.rfind(':') > image.rfind('/') {
        image.clone()
    } else {
        smol_str::format_smolstr!("{image}:latest")
    }
}
