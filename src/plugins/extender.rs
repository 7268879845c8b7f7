//! Extender: stands for the configuration's `extenders`, which are web services that filter and score nodes.
//!
//! Their answers take time, so the engine asks its caller to fetch them. This plugin takes the blame for the nodes
//! that they refuse, and says when to ask again.

use super::{Declaration, Enabled, ObjectChange, Waiter, Wake};
use crate::model::{Kind, Pod};

pub(super) const PLUGIN: Declaration = Declaration {
    name: "Extender",
    enabled: Enabled::OutsideProfiles,
    pre_enqueue: None,
    filter: None,
    score: None,
    other_points: &[],
    // Nobody knows what an extender reads, so nearly any change may sway it. Arrivals are left out: each pod that
    // is placed would cost a call for every pod that waits.
    wakes: &[
        Wake::RoomFreed,
        Wake::DomainsChanged,
        Wake::PodLeft(held_something_shared),
        Wake::Object(Kind::ALL, may_sway),
    ],
};

/// Whether the departure can matter beyond the pod's own node.
fn held_something_shared(_: &Waiter<'_>, gone: &Pod) -> bool {
    !gone.volumes.is_empty() || !gone.pod_affinity.terms.is_empty()
}

fn may_sway(waiter: &Waiter<'_>, change: &ObjectChange<'_>) -> bool {
    if super::pod_topology_spread::GROUPINGS.contains(&change.kind) {
        return *waiter.namespace() == change.key.namespace;
    }
    change.kind != Kind::ResourceClaim || ObjectChange::concerns(waiter, change)
}
