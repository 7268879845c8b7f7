//! Counts each node's devices of a class, for the scores of an extended resource that the class backs.

use std::rc::Rc;

use super::allocator::{Offers, Problem};
use super::budget::Budget;
use super::cache::{Cache, Judged};
use crate::model::{Device, DeviceClass, DeviceDemand, DeviceRequest, DeviceRules, DeviceSlice, Interned};
use crate::plugins::Cycle;
use crate::state::NodeSet;

/// How many devices of a class one node has, and how many of those are allocated.
#[derive(Clone, Copy, Default)]
pub struct DeviceCount {
    pub total: i64,
    pub in_use: i64,
}

/// How many devices of one class each node has, and how many of them are in use.
pub(super) struct Census {
    /// A request for one device of the class.
    problem: Problem,
    judged: Judged,
    /// Indexed by slot.
    counts: Rc<Vec<DeviceCount>>,
}

/// Indexed by slot, and right for `nodes`.
pub fn count_devices(cycle: &Cycle<'_>, class: &DeviceClass, nodes: &NodeSet) -> Rc<Vec<DeviceCount>> {
    let (state, cache) = (cycle.state, &cycle.caches.devices);
    let (rules, budget) = (DeviceRules::of(&state.features), Budget::unsliced());
    let mut censuses = cache.censuses.borrow_mut();
    censuses.retain(|_, census| census.problem.rules == rules && census.problem.is_current(&state.devices));
    let Census { problem, judged, counts } = censuses.entry(class.name.clone()).or_insert_with(|| {
        let requests = vec![DeviceRequest::exact("any".into(), class.name.clone(), 1)];
        let demand = Interned::new(DeviceDemand { requests, constraints: Vec::new() });
        let problem = Problem::new(&[demand], &state.devices, rules, &cache.selectors);
        Census { problem, judged: Judged::default(), counts: Rc::default() }
    });
    judged.catch_up(state, |traits| problem.may_select(traits, &budget));
    for slot in nodes.minus(&judged.nodes).iter() {
        let Some(node) = state.nodes.get(slot) else { continue };
        let (total, in_use) =
            Offers::new(&state.devices, node, rules, &cache.selectors, &budget).census(node, problem);
        let counts = Rc::make_mut(counts);
        counts.resize(counts.len().max(slot + 1), DeviceCount::default());
        counts[slot] = DeviceCount { total, in_use };
        judged.nodes.insert(slot);
    }
    Rc::clone(counts)
}

/// The slice's devices that pass the class's selectors, whether or not they are free.
pub fn devices_of_class<'a>(slice: &'a DeviceSlice, class: &DeviceClass, cache: &Cache) -> Vec<&'a Device> {
    let selectors: Vec<_> = class.selectors.iter().map(|selector| cache.selectors.get(selector)).collect();
    let budget = Budget::unsliced();
    let is_selected = |device: &&Device| {
        budget.begin_node();
        selectors.iter().all(|selector| matches!(selector.test(&device.traits, &budget), Ok(Ok(true))))
    };
    slice.devices.iter().filter(is_selected).collect()
}
