//! DynamicResources: allocates devices to a pod's ResourceClaims.

mod allocator;
mod cel_library;
mod declaration;
mod result;
mod selectors;

use std::cell::Cell;
use std::sync::Arc;

pub(super) use declaration::PLUGIN;
pub use result::DevicePlan;

use super::{Cycle, Filter, Overlay, Prepared, Reasons, Rejection, Sieve, Verdicts};
use crate::model::{DeviceClaim, Node, Pod, PodDeviceClaim};
use crate::state::{Slot, State};
use allocator::{Allocator, Failure};
use declaration::{CANNOT_ALLOCATE, CLAIM_UNAVAILABLE, SEARCH_TOO_LONG};

/// The most consumers that the API server lets a claim have.
const MAX_CONSUMERS: usize = 256;
/// Search steps for one pod over all nodes. Verdicts are kept, so its next attempt carries on from there.
const STEPS_PER_ATTEMPT: usize = 2_000_000;

#[derive(Default)]
pub struct Cache {
    selectors: selectors::Selectors,
    /// Keyed by the claims' specs.
    verdicts: Verdicts<String>,
    /// Among the nodes that fail, those whose search was cut short count here as failing.
    completions: Verdicts<String>,
}

/// The pod's claims, or why it must wait for them before it is tried at all.
pub fn claims_of<'a>(state: &'a State, pod: &Pod) -> Result<Vec<&'a Arc<DeviceClaim>>, String> {
    let mut claims: Vec<&Arc<DeviceClaim>> = Vec::new();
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
        if claims.iter().all(|known| known.key != claim.key) {
            claims.push(claim);
        }
    }
    Ok(claims)
}

pub(super) fn pre_filter(cycle: &Cycle<'_>) -> Result<(), String> {
    let devices = &cycle.state.devices;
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
        if let Some(feature) = claim.spec.unsupported() {
            return Err(format!(
                "resource claim {} uses {feature}, which kube-berth does not implement",
                claim.key
            ));
        }
        for (name, need) in claim.spec.requests.iter().flat_map(|request| request.needs()) {
            if devices.classes.get(&need.device_class_name).is_none() {
                return Err(format!(
                    "request {name}: device class {} does not exist",
                    need.device_class_name
                ));
            }
        }
    }
    Ok(())
}

fn is_available(claim: &DeviceClaim, node: &Node) -> bool {
    claim
        .allocation
        .as_ref()
        .and_then(|a| a.node_selector.as_ref())
        .is_none_or(|selector| selector.matches(node))
}

struct Devices<'a> {
    state: &'a State,
    cache: &'a Cache,
    allocated: Vec<&'a Arc<DeviceClaim>>,
    allocator: Allocator<'a>,
    steps: Cell<usize>,
}

impl<'a> Devices<'a> {
    fn new(state: &'a State, pod: &Pod, cache: &'a Cache) -> Option<Self> {
        pod.device_claims.first()?;
        let (allocated, open) =
            claims_of(state, pod).ok()?.into_iter().partition(|claim| claim.allocation.is_some());
        let allocator = Allocator::new(&state.devices, &cache.selectors, open);
        Some(Self { state, cache, allocated, allocator, steps: Cell::new(0) })
    }

    fn failure(&self, slot: Slot) -> Option<Failure> {
        self.allocator.solve(self.state.nodes.get(slot)?, &self.steps).err()
    }

    fn sift_open_claims(&self, sieve: &mut Sieve) {
        let shape = self.allocator.shape();
        let (mut error, mut too_long) = (None, crate::state::NodeSet::default());
        let mut is_unfinished = false;
        let failing = self.cache.verdicts.failing(&shape, self.state, &sieve.alive, |slot| {
            if self.steps.get() > STEPS_PER_ATTEMPT {
                is_unfinished = true;
                return None;
            }
            match self.failure(slot) {
                Some(Failure::Error(cause)) => {
                    error = Some(format!("running \"DynamicResources\" filter plugin: {cause}"));
                    None
                }
                failure => {
                    too_long.set(slot, matches!(failure, Some(Failure::TooLong)));
                    Some(failure.is_none())
                }
            }
        });
        if is_unfinished {
            sieve.mark_unfinished();
        }
        sieve.error = sieve.error.take().or(error);
        let too_long = self
            .cache
            .completions
            .failing(&shape, self.state, &failing, |slot| Some(!too_long.contains(slot)));
        sieve.reject(&failing.minus(&too_long), CANNOT_ALLOCATE);
        sieve.keep(&self.cache.verdicts.passing(&shape), SEARCH_TOO_LONG);
    }
}

pub(super) fn prepare<'a>(cycle: &Cycle<'a>, cache: &'a Cache) -> Prepared<'a> {
    Some(Box::new(Devices::new(cycle.state, cycle.pod, cache)?))
}

impl Filter for Devices<'_> {
    fn sift(&self, sieve: &mut Sieve) {
        if !self.allocator.claims.is_empty() {
            self.sift_open_claims(sieve);
        }
        for selector in
            self.allocated.iter().filter_map(|claim| claim.allocation.as_ref()?.node_selector.as_ref())
        {
            sieve.keep(&self.state.nodes.matching_any(selector), CLAIM_UNAVAILABLE);
        }
    }

    fn judge(&self, slot: Slot, _: Overlay<'_>) -> Reasons {
        let is_stranded = |node: &Arc<Node>| self.allocated.iter().any(|claim| !is_available(claim, node));
        let failure =
            if self.steps.get() > STEPS_PER_ATTEMPT { Some(Failure::TooLong) } else { self.failure(slot) };
        let reason = match failure {
            Some(Failure::TooLong) => Some(SEARCH_TOO_LONG),
            Some(_) => Some(CANNOT_ALLOCATE),
            None => self.state.nodes.get(slot).is_some_and(is_stranded).then_some(CLAIM_UNAVAILABLE),
        };
        reason.into_iter().collect()
    }

    fn details(&self, slot: Slot) -> Vec<String> {
        let Some(node) = self.state.nodes.get(slot) else { return Vec::new() };
        let stranded = self.allocated.iter().filter(|claim| !is_available(claim, node));
        let mut details: Vec<_> =
            stranded.map(|claim| format!("cannot reach the devices of claim {}", claim.key)).collect();
        let names: Vec<_> = self.allocator.claims.iter().map(|claim| claim.key.to_string()).collect();
        details.extend(self.failure(slot).map(|failure| match failure {
            Failure::Error(cause) => cause,
            Failure::TooLong => format!("has too many ways to try for claim {}", names.join(", ")),
            Failure::NoFit => format!("has too few free devices for claim {}", names.join(", ")),
        }));
        details
    }
}

/// Every claim of the pod, with the devices chosen for those that had none.
pub fn plan(state: &State, pod: &Pod, node: &Node, cache: &Cache) -> Result<Vec<DevicePlan>, String> {
    let Some(devices) = Devices::new(state, pod, cache) else { return Ok(Vec::new()) };
    let picks = devices.allocator.solve(node, &devices.steps).map_err(|failure| match failure {
        Failure::Error(cause) => cause,
        _ => "cannot allocate all claims".into(),
    })?;
    let open = devices.allocator.claims.iter().enumerate();
    let mut plans: Vec<_> = open
        .map(|(at, claim)| result::allocate(state, claim, picks.iter().filter(|p| p.claim == at)))
        .collect();
    plans.extend(
        devices.allocated.into_iter().map(|claim| DevicePlan { claim: Arc::clone(claim), allocation: None }),
    );
    Ok(plans)
}

/// A claim whose allocation kept the pod off a node, and that nobody else is using.
pub fn stranding_claim<'a>(cycle: &Cycle<'a>, rejections: &[Rejection]) -> Option<&'a Arc<DeviceClaim>> {
    let refused = rejections.iter().filter(|rejection| rejection.reason == CLAIM_UNAVAILABLE);
    let nodes = || {
        refused
            .clone()
            .flat_map(|rejection| rejection.nodes.iter())
            .filter_map(|slot| cycle.state.nodes.get(slot))
    };
    claims_of(cycle.state, cycle.pod).ok()?.into_iter().find(|claim| {
        claim.reserved_for.iter().all(|uid| *uid == cycle.pod.uid)
            && nodes().any(|node| !is_available(claim, node))
    })
}
