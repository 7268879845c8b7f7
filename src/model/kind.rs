//! The kinds that the scheduler watches. Each is declared once, in the table below.

/// Whether the scheduler can work without a kind.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    /// Nothing is scheduled until it has been listed, and a leader that loses sight of it exits.
    Required,
    /// It may be unserved, forbidden, or installed or removed at any time. Only the pods that depend on it wait.
    Optional,
}

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Cluster,
    Namespaced,
}

/// One row of the table of kinds.
struct Declaration {
    name: &'static str,
    plural: &'static str,
    scope: Scope,
    need: Need,
    api_versions: &'static [&'static str],
}

macro_rules! kinds {
    ($($kind:ident $plural:literal $scope:ident $need:ident [$($api_version:literal),+],)+) => {
        /// A type of API object that the scheduler watches, under its name in the API.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind { $($kind),+ }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind),+];

            fn declaration(self) -> &'static Declaration {
                match self {
                    $(Self::$kind => &Declaration {
                        name: stringify!($kind),
                        plural: $plural,
                        scope: Scope::$scope,
                        need: Need::$need,
                        api_versions: &[$($api_version),+],
                    }),+
                }
            }
        }
    };
}

// An optional kind is watched at the first of its versions that the cluster serves, so one decoder must read them
// all. Required kinds, manifests and writes always use the first version.
kinds! {
    Node "nodes" Cluster Required ["v1"],
    Pod "pods" Namespaced Required ["v1"],
    Namespace "namespaces" Cluster Required ["v1"],
    Service "services" Namespaced Required ["v1"],
    ReplicationController "replicationcontrollers" Namespaced Required ["v1"],
    ReplicaSet "replicasets" Namespaced Required ["apps/v1"],
    StatefulSet "statefulsets" Namespaced Required ["apps/v1"],
    PodDisruptionBudget "poddisruptionbudgets" Namespaced Required ["policy/v1"],
    PersistentVolume "persistentvolumes" Cluster Required ["v1"],
    PersistentVolumeClaim "persistentvolumeclaims" Namespaced Required ["v1"],
    StorageClass "storageclasses" Cluster Required ["storage.k8s.io/v1"],
    CSINode "csinodes" Cluster Required ["storage.k8s.io/v1"],
    CSIDriver "csidrivers" Cluster Required ["storage.k8s.io/v1"],
    CSIStorageCapacity "csistoragecapacities" Namespaced Required ["storage.k8s.io/v1"],
    VolumeAttachment "volumeattachments" Cluster Optional ["storage.k8s.io/v1"],
    DeviceClass "deviceclasses" Cluster Optional ["resource.k8s.io/v1"],
    ResourceSlice "resourceslices" Cluster Optional ["resource.k8s.io/v1"],
    ResourceClaim "resourceclaims" Namespaced Optional ["resource.k8s.io/v1"],
    DeviceTaintRule "devicetaintrules" Cluster Optional
        ["resource.k8s.io/v1", "resource.k8s.io/v1beta2", "resource.k8s.io/v1alpha3"],
    PriorityClass "priorityclasses" Cluster Optional ["scheduling.k8s.io/v1"],
    PodGroup "podgroups" Namespaced Optional
        ["scheduling.k8s.io/v1beta1", "scheduling.k8s.io/v1alpha3", "scheduling.k8s.io/v1alpha2"],
    CoschedulingPodGroup "podgroups" Namespaced Optional ["scheduling.x-k8s.io/v1alpha1"],
    VolcanoPodGroup "podgroups" Namespaced Optional ["scheduling.volcano.sh/v1beta1"],
    Queue "queues" Cluster Optional ["scheduling.volcano.sh/v1beta1"],
    // The watch of `Pod` leaves finished pods out. They have one of their own, which starts with the first gang.
    FinishedPod "pods" Namespaced Optional ["v1"],
}

impl Kind {
    /// The kind that a manifest's `apiVersion` and `kind` name, if the scheduler watches it.
    pub fn find(api_version: &str, name: &str) -> Option<Self> {
        let is_named = |kind: &Self| kind.name() == name && kind.api_versions().contains(&api_version);
        Self::ALL.iter().copied().find(is_named)
    }

    /// What its objects have in `kind`. Several kinds may share one.
    pub fn name(self) -> &'static str {
        match self {
            Self::CoschedulingPodGroup | Self::VolcanoPodGroup => "PodGroup",
            Self::FinishedPod => "Pod",
            _ => self.declaration().name,
        }
    }

    /// Its name in logs and metrics, which no other kind has.
    pub fn label(self) -> &'static str {
        match self {
            Self::PodGroup => "podgroups.scheduling.k8s.io",
            Self::CoschedulingPodGroup => "podgroups.scheduling.x-k8s.io",
            Self::VolcanoPodGroup => "podgroups.scheduling.volcano.sh",
            Self::Queue => "queues.scheduling.volcano.sh",
            Self::FinishedPod => "finishedpods",
            _ => self.plural(),
        }
    }

    /// Its name in URLs and roles.
    pub fn plural(self) -> &'static str {
        self.declaration().plural
    }

    /// The preferred version, with its group.
    pub fn api_version(self) -> &'static str {
        self.api_versions()[0]
    }

    /// Every version that can be read, the preferred one first.
    pub(crate) fn api_versions(self) -> &'static [&'static str] {
        self.declaration().api_versions
    }

    /// Whether it is read only for the sake of gangs.
    pub(crate) fn is_for_gangs(self) -> bool {
        matches!(self, Self::PriorityClass | Self::FinishedPod) || super::GangForm::of(self).is_some()
    }

    /// Whether it is read only for the sake of gangs or queues, so that nothing is amiss in a cluster that lacks it.
    pub(crate) fn is_for_batch(self) -> bool {
        self == Self::Queue || self.is_for_gangs()
    }

    pub fn is_namespaced(self) -> bool {
        self.declaration().scope == Scope::Namespaced
    }

    pub(crate) fn is_required(self) -> bool {
        self.declaration().need == Need::Required
    }
}
