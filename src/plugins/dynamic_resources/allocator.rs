//! A depth-first search for devices that satisfy all of a pod's open claims on one node.

use std::cell::Cell;
use std::sync::Arc;

use super::selectors::Selectors;
use crate::model::{
    Attribute, Device, DeviceClaim, DeviceConstraint, DeviceNeed, DeviceSlice, Node, Set, Str,
};
use crate::state::Devices;

const MAX_DEVICES_PER_CLAIM: usize = 32;
/// The search recurses once for each device, so this bounds the stack.
const MAX_DEVICES_PER_POD: usize = 512;
/// Stands in for upstream's timeout: the engine reads no clock, and one claim must not stall other pods.
const STEPS_PER_NODE: usize = 200_000;

pub enum Failure {
    NoFit,
    TooLong,
    Error(String),
}

/// One way to meet a request.
struct Alternative<'a> {
    name: Str,
    need: &'a DeviceNeed,
    constraints: Vec<&'a DeviceConstraint>,
}

struct Request<'a> {
    claim: usize,
    alternatives: Vec<Alternative<'a>>,
}

pub struct Pick<'a> {
    pub claim: usize,
    pub request: Str,
    pub need: &'a DeviceNeed,
    pub slice: &'a DeviceSlice,
    pub device: &'a Device,
}

pub struct Allocator<'a> {
    devices: &'a Devices,
    selectors: &'a Selectors,
    pub claims: Vec<&'a Arc<DeviceClaim>>,
    requests: Vec<Request<'a>>,
}

pub(super) fn applies_to(listed: &[Str], request: &str) -> bool {
    listed.is_empty()
        || listed.iter().any(|name| name == request || Some(name.as_str()) == request.split('/').next())
}

impl<'a> Allocator<'a> {
    pub fn new(devices: &'a Devices, selectors: &'a Selectors, claims: Vec<&'a Arc<DeviceClaim>>) -> Self {
        let mut requests = Vec::new();
        for (claim, spec) in claims.iter().map(|claim| &claim.spec).enumerate() {
            let alternative = |(name, need): (Str, &'a DeviceNeed)| {
                let constraints =
                    spec.constraints.iter().filter(|c| applies_to(&c.requests, &name)).collect();
                Alternative { name, need, constraints }
            };
            requests.extend(
                spec.requests
                    .iter()
                    .map(|r| Request { claim, alternatives: r.needs().map(alternative).collect() }),
            );
        }
        Self { devices, selectors, claims, requests }
    }

    /// Equal for pods whose claims ask for the same things.
    pub fn shape(&self) -> String {
        self.claims
            .iter()
            .map(|claim| format!("{:?}{:?}", claim.spec.requests, claim.spec.constraints))
            .collect()
    }

    fn selects(
        &self,
        claim: usize,
        need: &DeviceNeed,
        device: &Device,
        steps: &Cell<usize>,
    ) -> Result<bool, Failure> {
        let class = self.devices.classes.get(&need.device_class_name);
        let of_class = class.map_or(&[][..], |class| &class.selectors);
        for (is_class, selectors) in [(true, of_class), (false, &need.selectors)] {
            for (at, cel) in selectors.iter().enumerate().filter_map(|(at, s)| Some((at, s.cel.as_ref()?))) {
                let blame = |cause| match is_class {
                    true => {
                        Failure::Error(format!("class {}: selector #{at}: {cause}", need.device_class_name))
                    }
                    false => {
                        Failure::Error(format!("claim {}: selector #{at}: {cause}", self.claims[claim].key))
                    }
                };
                if !self.selectors.matches(&cel.expression, &device.traits, steps).map_err(blame)? {
                    return Ok(false);
                }
            }
        }
        let Some(feature) = device.unsupported else { return Ok(true) };
        let (claim, name) = (&self.claims[claim].key, &device.name);
        Err(Failure::Error(format!(
            "claim {claim}: device {name} uses {feature}, which kube-berth does not implement"
        )))
    }

    /// The first solution, adding the work done to `steps`.
    pub fn solve(&self, node: &Node, steps: &Cell<usize>) -> Result<Vec<Pick<'a>>, Failure> {
        if self.requests.is_empty() {
            return Ok(Vec::new());
        }
        let (mut offers, mut incomplete) = (Vec::new(), None);
        for pool in self.devices.pools_visible_from(node) {
            let mut names = Set::default();
            for (slice, device) in
                pool.slices.iter().flat_map(|slice| slice.devices.iter().map(move |d| (*slice, d)))
            {
                // The API server checks a single slice for duplicates.
                if pool.slices.len() > 1 && !names.insert(&device.name) {
                    let (driver, name) = (&pool.id.driver, &pool.id.name);
                    return Err(Failure::Error(format!(
                        "pool {driver}/{name} is invalid: duplicate device name {}",
                        device.name
                    )));
                }
                offers.push(Offer { slice, device, is_taken: self.devices.is_taken(pool.id, &device.name) });
            }
            incomplete = incomplete.or((!pool.is_complete).then_some(pool.id));
        }
        for request in &self.requests {
            let greedy =
                request.alternatives.iter().find(|alternative| alternative.need.allocation_mode == "All");
            if let (Some(Alternative { name, .. }), Some(pool)) = (greedy, incomplete) {
                let (claim, driver, pool) = (&self.claims[request.claim].key, &pool.driver, &pool.name);
                return Err(Failure::Error(format!(
                    "claim {claim}, request {name}: asks for all devices, but resource pool {driver}/{pool} is currently being updated"
                )));
            }
        }
        let mut search = Search {
            allocator: self,
            offers,
            chosen: Vec::new(),
            steps,
            limit: steps.get() + STEPS_PER_NODE,
        };
        if !search.meet(0)? {
            return Err(Failure::NoFit);
        }
        let pick = |&(claim, alternative, at): &(usize, &Alternative<'a>, usize)| {
            let Offer { slice, device, .. } = search.offers[at];
            Pick { claim, request: alternative.name.clone(), need: alternative.need, slice, device }
        };
        Ok(search.chosen.iter().map(pick).collect())
    }
}

struct Offer<'a> {
    slice: &'a DeviceSlice,
    device: &'a Device,
    is_taken: bool,
}

struct Search<'s, 'a> {
    allocator: &'s Allocator<'a>,
    offers: Vec<Offer<'a>>,
    /// The claim, the alternative and the offer.
    chosen: Vec<(usize, &'s Alternative<'a>, usize)>,
    steps: &'s Cell<usize>,
    limit: usize,
}

impl<'s, 'a> Search<'s, 'a> {
    fn step(&self) -> Result<(), Failure> {
        self.steps.set(self.steps.get() + 1);
        if self.steps.get() > self.limit || self.chosen.len() > MAX_DEVICES_PER_POD {
            Err(Failure::TooLong)
        } else {
            Ok(())
        }
    }

    /// Meets this request and all later ones.
    fn meet(&mut self, index: usize) -> Result<bool, Failure> {
        let Some(request) = self.allocator.requests.get(index) else { return Ok(true) };
        for alternative in &request.alternatives {
            let (need, wants_all) = (alternative.need, alternative.need.allocation_mode == "All");
            let mut candidates = Vec::new();
            for (at, offer) in self.offers.iter().enumerate() {
                self.step()?;
                let is_candidate = wants_all || self.is_free(request.claim, need, at);
                if is_candidate && self.allocator.selects(request.claim, need, offer.device, self.steps)? {
                    candidates.push(at);
                }
            }
            let count = if wants_all { candidates.len() } else { need.count.unwrap_or(1) };
            let held = self.chosen.iter().filter(|(claim, ..)| *claim == request.claim).count();
            if count > 0
                && count <= MAX_DEVICES_PER_CLAIM - held
                && self.take(index, alternative, &candidates, count)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Takes `count` of the candidates in order, since their order does not matter, then goes on.
    fn take(
        &mut self,
        index: usize,
        alternative: &'s Alternative<'a>,
        candidates: &[usize],
        count: usize,
    ) -> Result<bool, Failure> {
        if count == 0 {
            return self.meet(index + 1);
        }
        let claim = self.allocator.requests[index].claim;
        for (position, at) in candidates.iter().enumerate().take((candidates.len() + 1).saturating_sub(count))
        {
            self.step()?;
            if !self.is_free(claim, alternative.need, *at) {
                continue;
            }
            if self.agrees(claim, alternative, *at) {
                self.chosen.push((claim, alternative, *at));
                if self.take(index, alternative, &candidates[position + 1..], count - 1)? {
                    return Ok(true);
                }
                self.chosen.pop();
            } else if alternative.need.allocation_mode == "All" {
                // Upstream fails the whole attempt here, not just this node.
                let (key, Offer { slice, device, .. }) =
                    (&self.allocator.claims[claim].key, &self.offers[*at]);
                let device = format!("{}/{}/{}", slice.pool.driver, slice.pool.name, device.name);
                return Err(Failure::Error(format!(
                    "claim {key}, request {}: cannot add device {device} because a claim constraint would not be satisfied",
                    alternative.name
                )));
            }
        }
        Ok(false)
    }

    /// Admin access may share a device with other claims, but no claim lists one twice.
    fn is_free(&self, claim: usize, need: &DeviceNeed, at: usize) -> bool {
        let mut users = self.chosen.iter().filter(|(.., chosen)| *chosen == at);
        match need.admin_access {
            true => users.all(|(other, ..)| *other != claim),
            false => !self.offers[at].is_taken && users.next().is_none(),
        }
    }

    fn agrees(&self, claim: usize, alternative: &Alternative<'a>, at: usize) -> bool {
        alternative.constraints.iter().all(|constraint| {
            let value = |at: usize| -> Option<&Attribute> {
                self.offers[at].device.traits.attributes.get(&constraint.match_attribute)
            };
            let is_bound = |other: &Alternative<'_>| {
                other.constraints.iter().any(|known| std::ptr::eq(*known, *constraint))
            };
            let first = self.chosen.iter().find(|(owner, other, _)| *owner == claim && is_bound(other));
            value(at).is_some() && first.is_none_or(|(.., other)| value(*other) == value(at))
        })
    }
}
