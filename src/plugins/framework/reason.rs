//! Why a node was refused, and the words that upstream uses for it.

use std::borrow::Cow;

use smallvec::SmallVec;

use crate::model::{Str, Taint};

pub type Reasons = SmallVec<[Reason; 2]>;

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    NotNamed,
    Cordoned,
    /// The node's first taint that is not tolerated.
    Taint(Box<Taint>),
    /// Stands for taints of this key, when they have too many values to name.
    TaintKey(Str),
    /// Stands for taints that have too many keys to name.
    ManyTaints,
    EnforcedAffinity,
    NodeAffinity,
    Ports,
    TooManyPods,
    Insufficient {
        resource: Str,
        exceeds_allocatable: bool,
    },
    DiskConflict,
    ClaimInUse,
    VolumeLimit,
    VolumeAffinity,
    NoVolumeToBind,
    NoStorageSpace,
    VolumeMissing,
    VolumeZone,
    SpreadLabelMissing,
    Spread,
    PodAffinity,
    PodAntiAffinity,
    ExistingAntiAffinity,
    DeviceSearchTooLong,
    CannotAllocate,
    ClaimUnavailable,
    Extender {
        text: Str,
        is_unresolvable: bool,
    },
    PreemptionUnhelpful,
    NoVictims,
    Budget(Str),
}

impl Reason {
    /// Whether no eviction from the node could change it.
    pub fn is_unresolvable(&self) -> bool {
        use Reason::*;
        match self {
            Insufficient { exceeds_allocatable: is_so, .. } | Extender { is_unresolvable: is_so, .. } => {
                *is_so
            }
            Ports | TooManyPods | DiskConflict | ClaimInUse | VolumeLimit => false,
            Spread | PodAntiAffinity | ExistingAntiAffinity => false,
            _ => true,
        }
    }

    pub fn text(&self, redacts_taints: bool) -> Cow<'static, str> {
        Cow::Borrowed(match self {
            Self::NotNamed => "node(s) didn't satisfy plugin(s) [NodeAffinity]",
            Self::Cordoned => "node(s) were unschedulable",
            Self::Taint(taint) if !redacts_taints => {
                return format!("node(s) had untolerated taint {{{}: {}}}", taint.key, taint.value).into();
            }
            Self::TaintKey(key) if !redacts_taints => {
                return format!("node(s) had untolerated taint {{{key}: (various values)}}").into();
            }
            Self::Taint(_) | Self::TaintKey(_) | Self::ManyTaints => "node(s) had untolerated taint(s)",
            Self::EnforcedAffinity => "node(s) didn't match scheduler-enforced node affinity",
            Self::NodeAffinity => "node(s) didn't match Pod's node affinity/selector",
            Self::Ports => "node(s) didn't have free ports for the requested pod ports",
            Self::TooManyPods => "Too many pods",
            Self::Insufficient { resource, .. } => return format!("Insufficient {resource}").into(),
            Self::DiskConflict => "node(s) had no available disk",
            Self::ClaimInUse => {
                "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
            }
            Self::VolumeLimit => "node(s) exceed max volume count",
            Self::VolumeAffinity => "node(s) didn't match PersistentVolume's node affinity",
            Self::NoVolumeToBind => "node(s) didn't find available persistent volumes to bind",
            Self::NoStorageSpace => "node(s) did not have enough free storage",
            Self::VolumeMissing => {
                "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
            }
            Self::VolumeZone => "node(s) had no available volume zone",
            Self::SpreadLabelMissing => {
                "node(s) didn't match pod topology spread constraints (missing required label)"
            }
            Self::Spread => "node(s) didn't match pod topology spread constraints",
            Self::PodAffinity => "node(s) didn't match pod affinity rules",
            Self::PodAntiAffinity => "node(s) didn't match pod anti-affinity rules",
            Self::ExistingAntiAffinity => "node(s) didn't satisfy existing pods anti-affinity rules",
            Self::DeviceSearchTooLong => "timed out trying to allocate devices",
            Self::CannotAllocate => "cannot allocate all claims",
            Self::ClaimUnavailable => "resourceclaim not available on the node",
            Self::Extender { text, .. } => return text.to_string().into(),
            Self::PreemptionUnhelpful => "Preemption is not helpful for scheduling",
            Self::NoVictims => "No preemption victims found for incoming pod",
            Self::Budget(name) => return format!("node(s) would violate PodDisruptionBudget {name}").into(),
        })
    }
}
