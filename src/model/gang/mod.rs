//! Gangs: pods that must start together or not at all.
//!
//! Workloads declare them in four ways, each a [`GangForm`]. All are read into the same types. A pod's
//! [`Membership`] names its gang, and a [`PodGroup`] says what the gang needs, unless the pods' labels do.

mod finished;
mod group;
mod group_wire;
mod membership;

use std::fmt;

pub use finished::FinishedPod;
pub use group::{
    Disruption, GroupCondition, GroupSpec, GroupStatus, GroupTopology, PodGroup, PriorityClass, Tier,
};
pub(super) use membership::SchedulingGroup;
pub use membership::{MIN_AVAILABLE_LABEL, Membership, TopologyWish};

use super::{Key, Kind};

/// One way to declare a gang.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GangForm {
    /// Kubernetes' own PodGroup, which a pod names in `spec.schedulingGroup`.
    Upstream,
    /// The PodGroup of scheduler-plugins, which a pod names in a label.
    Coscheduling,
    /// A name and a minimum in the pods' labels. It needs no other object.
    Labels,
    /// Volcano's PodGroup, which a pod names in an annotation.
    Volcano,
}

impl GangForm {
    pub const ALL: [Self; 4] = [Self::Upstream, Self::Coscheduling, Self::Labels, Self::Volcano];

    /// The kind of its PodGroups, if it has any.
    pub fn kind(self) -> Option<Kind> {
        match self {
            Self::Upstream => Some(Kind::PodGroup),
            Self::Coscheduling => Some(Kind::CoschedulingPodGroup),
            Self::Labels => None,
            Self::Volcano => Some(Kind::VolcanoPodGroup),
        }
    }

    /// The form whose PodGroups are of this kind.
    pub fn of(kind: Kind) -> Option<Self> {
        Self::ALL.into_iter().find(|form| form.kind() == Some(kind))
    }
}

/// Names a gang. Two gangs of different forms are distinct even if they have the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GangId {
    pub form: GangForm,
    pub key: Key,
}

impl fmt::Display for GangId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pod group {}", self.key)
    }
}
