//! What a running pod holds while it is being resized. Releases differ on that.

use super::{Demand, Features, Gate, Interned, Release};

/// One release's way to count a pod whose spec and status disagree about its requests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ResizeRule {
    pub maximum: Maximum,
    /// The status of the whole pod counts, and not only those of its containers.
    pub reads_pod_status: bool,
}

/// Where the largest of what is asked for, allocated and in effect is taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Maximum {
    /// Up to 1.36: for each container, and the results are added up.
    OfEachContainer,
    /// From 1.37: of the three totals. Moving CPU from one container to another then takes no extra room.
    OfTotals,
}

impl ResizeRule {
    /// That of 1.34 is first.
    pub const ALL: [Self; 4] = [
        Self { maximum: Maximum::OfEachContainer, reads_pod_status: false },
        Self { maximum: Maximum::OfEachContainer, reads_pod_status: true },
        Self { maximum: Maximum::OfTotals, reads_pod_status: false },
        Self { maximum: Maximum::OfTotals, reads_pod_status: true },
    ];

    fn of(features: &Features) -> Self {
        Self {
            maximum: if features.release >= Release::v1(37) {
                Maximum::OfTotals
            } else {
                Maximum::OfEachContainer
            },
            reads_pod_status: features.gates.is_on(Gate::InPlacePodLevelResourcesVerticalScaling),
        }
    }
}

/// A pod's demand under each rule. A pod is decoded before we know which rule applies, and the cluster may be
/// upgraded while the pod runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Resize([Interned<Demand>; ResizeRule::ALL.len()]);

impl Resize {
    /// `None` if the rules agree.
    pub(super) fn new(demand_under: impl Fn(ResizeRule) -> Demand) -> Option<Self> {
        let demands = ResizeRule::ALL.map(demand_under);
        if demands.iter().all(|demand| *demand == demands[0]) {
            return None;
        }
        Some(Self(demands.map(Interned::new)))
    }

    pub fn demand(&self, features: &Features) -> &Interned<Demand> {
        let rule = ResizeRule::of(features);
        &self.0[ResizeRule::ALL.iter().position(|other| *other == rule).unwrap_or(0)]
    }
}
