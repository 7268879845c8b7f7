//! DynamicResources: allocates devices to a pod's ResourceClaims.
//!
//! The `filter` opens an `inquiry` for each pod. That asks the `allocator` about each node for which the `cache` has
//! no verdict, within a `budget`. Once a node is chosen, [`plan`] says what to write to the claims.

mod allocator;
mod budget;
mod cache;
mod cel;
mod census;
mod declaration;
mod extended;
mod filter;
pub(super) mod gpus;
mod inquiry;
mod result;
mod selectors;

use std::sync::Arc;

pub use cache::Cache;
pub(super) use cache::Judged;
pub(crate) use census::devices_of_class;
pub(super) use census::{DeviceCount, count_devices};
pub(super) use declaration::PLUGIN;
pub(crate) use extended::backing_class;
pub use extended::{ClaimCreation, RequestMapping};
pub use result::DevicePlan;

use super::{Cycle, Profile, Rejection, SupplyCaches, fragmentation};
use crate::model::{DeviceClaim, DeviceRules, Node, Pod, PodDeviceClaim, Set};
use crate::state::{NodeSet, State};
use declaration::{CLAIM_UNAVAILABLE, LEFTOVER_CLAIM};
use gpus::Portion;
use inquiry::Inquiry;

/// The most consumers that the API server lets a claim have.
const MAX_CONSUMERS: usize = 256;

/// The pod's claims, or why it must wait for them before it is tried at all.
pub fn claims_of<'a>(state: &'a State, pod: &Pod) -> Result<Vec<&'a Arc<DeviceClaim>>, String> {
    let mut claims: Vec<&Arc<DeviceClaim>> = Vec::new();
    let mut seen = Set::default();
    for reference in &pod.device_claims {
        let (name, must_own) = match reference {
            PodDeviceClaim::Named(name) => (name, false),
            PodDeviceClaim::Generated(name) => (name, true),
            PodDeviceClaim::NotCreated(entry) => {
                return Err(format!("the ResourceClaim for {entry:?} has not been created yet"));
            }
        };
        let claim = state.devices.claims().get(&pod.key.sibling(name));
        let claim =
            claim.ok_or_else(|| format!("could not find ResourceClaim \"{}\"", pod.key.sibling(name)))?;
        if claim.is_deleting {
            return Err(format!("resourceclaim {name:?} is being deleted"));
        }
        if must_own && claim.controller_uid.as_ref() != Some(&pod.uid) {
            return Err(format!(
                "ResourceClaim {} was not created for pod {} (pod is not owner)",
                claim.key, pod.key
            ));
        }
        if pod.device_claims.len() == 1 || seen.insert(name) {
            claims.push(claim);
        }
    }
    Ok(claims)
}

/// Whether the pod has claims, or asks for an extended resource that devices may serve.
pub(crate) fn needs_devices(state: &State, profile: &Profile, pod: &Pod) -> bool {
    !pod.device_claims.is_empty() || !extended::backed_resources(state, profile, pod).is_empty()
}

pub(super) fn pre_filter(cycle: &Cycle<'_>) -> Result<(), String> {
    if cycle.pod.device_claims.is_empty() {
        return Ok(());
    }
    let (devices, rules) = (&cycle.state.devices, DeviceRules::of(&cycle.state.features));
    for claim in claims_of(cycle.state, cycle.pod)? {
        if claim.reserved_for.len() >= MAX_CONSUMERS && !claim.reserved_for.contains(&cycle.pod.uid) {
            return Err("resourceclaim in use".into());
        }
        if claim.allocation.is_some() {
            continue;
        }
        if devices.is_reserved(&claim.key) {
            return Err(format!("resource claim {} is in the process of being allocated", claim.key));
        }
        if let Some(problem) = claim.spec.demand.problem(rules) {
            return Err(format!("resource claim {} {problem}", claim.key));
        }
        for request in &claim.spec.demand.requests {
            if let Some(need) =
                request.needs().iter().find(|need| devices.classes().get(&need.device_class_name).is_none())
            {
                let (name, class) = (request.name_of(need), &need.device_class_name);
                return Err(format!("request {name}: device class {class} does not exist"));
            }
        }
    }
    Ok(())
}

/// Whether a pod on the node could use the claim, as far as its allocation goes.
fn is_available(state: &State, claim: &DeviceClaim, node: &Node) -> bool {
    !state.has_failed_binding(claim) && claim.node_selector().is_none_or(|selector| selector.matches(node))
}

/// A claim that an earlier attempt made for the pod's extended resources.
fn leftover_claim<'a>(cycle: &Cycle<'a>) -> Option<&'a Arc<DeviceClaim>> {
    cycle.state.devices.extended_claims_of(cycle.pod).min_by_key(|claim| &claim.key)
}

/// Every claim of the pod, with the devices chosen for those that had none. `nonce` must differ with each
/// placement of the pod.
pub(crate) fn plan(
    state: &State,
    profile: &Profile,
    pod: &Pod,
    node: &Node,
    caches: &SupplyCaches,
    nonce: u64,
) -> Result<Vec<DevicePlan>, String> {
    let Some(inquiry) = Inquiry::new(state, profile, pod, &caches.devices) else { return Ok(Vec::new()) };
    match fragmentation::scrap_table(state, profile, &caches.fragmentation) {
        Some(scrap) => inquiry.plan(node, nonce, Some(&|free, size| scrap.cost(free, size))),
        None => inquiry.plan(node, nonce, None),
    }
}

/// The nodes, grouped by how much GPU the pod's claims would be given there.
pub(super) fn gpu_portions(cycle: &Cycle<'_>, nodes: &NodeSet) -> Vec<(Portion, NodeSet)> {
    match Inquiry::new(cycle.state, cycle.profile, cycle.pod, &cycle.caches.devices) {
        Some(inquiry) if inquiry.needs_search() => inquiry.portions(nodes),
        _ => vec![(Portion::default(), nodes.clone())],
    }
}

/// A claim that kept the pod off a node, and that nobody else is using. PostFilter deallocates it, or deletes it if
/// it was made for extended resources.
pub(crate) fn stranding_claim<'a>(
    cycle: &Cycle<'a>,
    rejections: &[Rejection],
) -> Option<&'a Arc<DeviceClaim>> {
    if rejections.iter().any(|rejection| rejection.reason == LEFTOVER_CLAIM) {
        return leftover_claim(cycle);
    }
    let state = cycle.state;
    let refused = rejections.iter().filter(|rejection| rejection.reason == CLAIM_UNAVAILABLE);
    let nodes = || {
        refused.clone().flat_map(|rejection| rejection.nodes.iter()).filter_map(|slot| state.nodes.get(slot))
    };
    claims_of(state, cycle.pod).ok()?.into_iter().find(|claim| {
        claim.reserved_for.iter().all(|uid| *uid == cycle.pod.uid)
            && nodes().any(|node| !is_available(state, claim, node))
    })
}
