//! Where a provisioner could make a volume for a claim.

use std::sync::Arc;

use super::{NO_SPACE, NO_VOLUME};
use crate::model::{StorageCapacity, StorageClass, Str, VolumeClaim, format_amount};
use crate::plugins::{Reason, Verdicts};
use crate::state::{NodeSet, Slot, State};

/// Up to this many capacities in a class, as when there is one for each zone, all are read for each claim.
pub(super) const FEW_CAPACITIES: usize = 16;

/// All of a claim that decides where there is space for it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Size {
    class: Str,
    bytes: i64,
}

/// The claim's class, if its driver publishes how much space it has.
pub(super) fn measured_class<'a>(state: &'a State, claim: &VolumeClaim) -> Option<&'a StorageClass> {
    let class = state.storage.classes.get(&claim.flavor.class)?;
    let driver = state.storage.drivers.get(&class.provisioner)?;
    if driver.publishes_capacity { Some(class) } else { None }
}

/// For `explain`: the size of a claim that there is no space for on the node, and the space that there is.
pub(super) fn shortage(state: &State, claim: &VolumeClaim, slot: Slot) -> String {
    let capacities = state
        .nodes
        .get(slot)
        .into_iter()
        .flat_map(|node| state.storage.capacities_on(&claim.flavor.class, node));
    let needed = format_amount("storage", claim.bytes);
    match capacities.filter_map(|capacity| capacity.largest_volume).max() {
        Some(largest) => {
            format!("it needs {needed}, and there is room for {}", format_amount("storage", largest))
        }
        None => format!("it needs {needed}, and the driver reports no capacity there"),
    }
}

/// The nodes on which one claim could be provisioned.
#[derive(Default)]
pub(super) struct Provisionable {
    /// Within the class's allowed topologies. It is empty if the class has no provisioner.
    pub allowed: NodeSet,
    /// Those of `allowed` where the driver has the space, or does not say.
    pub roomy: NodeSet,
}

impl Provisionable {
    pub fn of(state: &State, claim: &VolumeClaim, cache: &Verdicts<Size>) -> Self {
        let (nodes, storage) = (&state.nodes, &state.storage);
        let Some(class) = storage.classes.get(&claim.flavor.class).filter(|class| class.can_provision())
        else {
            return Self::default();
        };
        let allowed = match &class.allowed_topologies {
            Some(topologies) => nodes.matching_any(topologies),
            None => nodes.live().clone(),
        };
        if measured_class(state, claim).is_none() {
            return Self { roomy: allowed.clone(), allowed };
        }
        let is_enough = |capacity: &Arc<StorageCapacity>| capacity.largest_volume >= Some(claim.bytes);
        if storage.capacities_of(&class.name).nth(FEW_CAPACITIES).is_some() {
            let has_space = |slot| Some(storage.capacities_on(&class.name, nodes.get(slot)?).any(is_enough));
            let size = Size { class: class.name.clone(), bytes: claim.bytes };
            let full = cache.failing(&size, state, &allowed, has_space);
            return Self { roomy: allowed.minus(&full), allowed };
        }
        let mut roomy = NodeSet::default();
        for capacity in storage.capacities_of(&class.name) {
            if let Some(selector) = &capacity.nodes
                && is_enough(capacity)
            {
                nodes.add_matching(selector, &mut roomy);
            }
        }
        roomy.intersect(&allowed);
        Self { allowed, roomy }
    }

    /// Why the claim cannot be provisioned on the node, if it cannot.
    pub fn refusal(&self, slot: Slot) -> Option<Reason> {
        if !self.allowed.contains(slot) {
            Some(NO_VOLUME)
        } else if !self.roomy.contains(slot) {
            Some(NO_SPACE)
        } else {
            None
        }
    }
}
