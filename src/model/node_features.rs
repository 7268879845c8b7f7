//! Features that a pod needs of its kubelet, and that a node declares in `status.declaredFeatures`.

/// The features that a pod can need in order to be placed. Nodes declare others, which scheduling never reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeFeature {
    /// A container's `restartPolicyRules` has the action `RestartAllContainers`.
    RestartAllContainers,
    /// The pod has `hostNetwork: true` and `hostUsers: false`.
    UserNamespacesOnHostNetwork,
    /// A volume mount has `bindMountOptions`.
    BindMountOptions,
}

impl NodeFeature {
    pub const ALL: [Self; 3] =
        [Self::RestartAllContainers, Self::UserNamespacesOnHostNetwork, Self::BindMountOptions];

    /// Its name in a node's status.
    pub fn name(self) -> &'static str {
        match self {
            Self::RestartAllContainers => "RestartAllContainersOnContainerExits",
            Self::UserNamespacesOnHostNetwork => "UserNamespacesHostNetworkSupport",
            Self::BindMountOptions => "VolumeBindMountOptions",
        }
    }
}

/// A set of [`NodeFeature`]s, in one byte.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeFeatures(u8);

impl NodeFeatures {
    /// The features for which the test holds.
    pub(super) fn satisfying(test: impl Fn(NodeFeature) -> bool) -> Self {
        let features = NodeFeature::ALL.into_iter().filter(|feature| test(*feature));
        Self(features.map(|feature| 1 << feature as u8).sum())
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, feature: NodeFeature) -> bool {
        self.0 & (1 << feature as u8) != 0
    }

    pub fn iter(self) -> impl Iterator<Item = NodeFeature> {
        NodeFeature::ALL.into_iter().filter(move |feature| self.contains(*feature))
    }
}
