//! DefaultPreemption: evicts pods to make room for a more important one.
//!
//! The search for victims runs all the filters, so it is in `engine::preemption`. Who may evict whom is in
//! [`eviction_policy`](super::eviction_policy).

use super::{Declaration, Enabled, Eviction, ObjectChange, Point, Reason, Wake};
use crate::model::{Key, Kind};

pub(super) const PLUGIN: Declaration = Declaration {
    name: "DefaultPreemption",
    enabled: Enabled::ByDefault,
    pre_enqueue: None,
    filter: None,
    score: None,
    other_points: &[Point::PreEnqueue, Point::PostFilter, Point::PodGroupPostFilter],
    // It refuses a pod itself when the victims would overdraw a budget. Fewer of them, or a larger budget, may do.
    wakes: &[Wake::RoomFreed, Wake::Object(&[Kind::PodDisruptionBudget], ObjectChange::always)],
};

pub(crate) const UNHELPFUL: Reason =
    Reason::Fixed("Preemption is not helpful for scheduling", Eviction::CannotHelp);
pub(crate) const NO_VICTIMS: Reason =
    Reason::Fixed("No preemption victims found for incoming pod", Eviction::CannotHelp);

pub(crate) fn would_violate(budget: &Key) -> Reason {
    Reason::Worded(format!("node(s) would violate PodDisruptionBudget {budget}").into(), Eviction::CannotHelp)
}
