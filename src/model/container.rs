//! The JSON of a pod's containers and of their statuses. It lives only while a pod is being decoded.

use serde::Deserialize;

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

    /// The image as a node's status would name it.
    pub fn tagged_image(&self) -> Str {
        if self.image.rfind(':') > self.image.rfind('/') {
            self.image.clone()
        } else {
            smol_str::format_smolstr!("{}:latest", self.image)
        }
    }
}
