//! The devices that one node can reach, and which of them a request would take if it were alone.

use smallvec::SmallVec;

use super::objection::Objection;
use super::{Alternative, Failure, Fault, Problem};
use crate::model::{Device, DeviceRules, DeviceTaint, DeviceTaintRule, Node, PoolId};
use crate::plugins::dynamic_resources::budget::Budget;
use crate::plugins::dynamic_resources::selectors::Selectors;
use crate::state::{DeviceUse, Devices, VisiblePool};

/// What it costs to find a node's pools.
const STEPS_TO_GATHER: usize = 16;

/// One device, with the position of its pool.
#[derive(Clone, Copy)]
pub(super) struct Offer<'a> {
    pub pool: usize,
    pub device: &'a Device,
}

/// The pools that a node sees, and their devices in the order in which they are tried.
pub struct Offers<'a> {
    devices: &'a Devices,
    selectors: &'a Selectors,
    pub(super) budget: &'a Budget,
    pub(super) rules: DeviceRules,
    pub(super) pools: SmallVec<[VisiblePool<'a>; 2]>,
    pub(super) list: SmallVec<[Offer<'a>; 16]>,
}

impl<'a> Offers<'a> {
    pub fn new(
        devices: &'a Devices,
        node: &Node,
        rules: DeviceRules,
        selectors: &'a Selectors,
        budget: &'a Budget,
    ) -> Self {
        let pools = devices.pools_visible_from(node, rules);
        budget.begin_node();
        budget.spend_in_slice(STEPS_TO_GATHER * (1 + pools.len()));
        Self { devices, selectors, budget, rules, pools, list: SmallVec::new() }
    }

    /// Names all that a verdict depends on, if none of it is this node's own. Nodes with the same name then have
    /// the same verdict.
    pub(crate) fn shared_view(&self) -> Option<Vec<usize>> {
        let slices = || self.pools.iter().flat_map(|pool| &pool.slices);
        let is_shared = slices().all(|slice| slice.reach.as_ref().is_some_and(|reach| !reach.is_one_node()));
        // A pool that is seen without any of its slices is broken, and depends on what else reaches the node.
        let is_plain = self.pools.iter().all(|pool| !pool.slices.is_empty());
        (is_shared && is_plain).then(|| slices().map(|slice| std::ptr::from_ref(*slice).addr()).collect())
    }

    /// Lists the devices of the pools that may be searched.
    pub(super) fn gather(&mut self, node: &Node) {
        for (at, pool) in self.pools.iter().enumerate() {
            if self.rules.is_strict_about_pools && !pool.health.is_sound() {
                continue;
            }
            for slice in &pool.slices {
                let reachable = slice
                    .devices
                    .iter()
                    .filter(|device| slice.reach.is_some() || device.reach.includes(node));
                self.list.extend(reachable.map(|device| Offer { pool: at, device }));
                self.budget.spend_in_slice(slice.devices.len() / 4);
            }
        }
    }

    /// How many of the devices pass the selectors of the problem's first request, and how many of those are in use.
    pub(crate) fn census(mut self, node: &Node, problem: &Problem) -> (i64, i64) {
        self.gather(node);
        let (mut selected, mut in_use) = (0, 0);
        for offer in &self.list {
            if problem
                .alternatives
                .first()
                .is_some_and(|first| matches!(self.selects(first, *offer), Ok(true)))
            {
                selected += 1;
                in_use += i64::from(self.usage(*offer).is_some());
            }
        }
        (selected, in_use)
    }

    pub(super) fn pool_id(&self, offer: Offer<'_>) -> &'a PoolId {
        self.pools[offer.pool].id
    }

    pub(super) fn usage(&self, offer: Offer<'_>) -> Option<&'a DeviceUse> {
        self.pools[offer.pool].use_of(&offer.device.name)
    }

    pub(super) fn is_shareable(&self, offer: Offer<'_>) -> bool {
        self.rules.has_shares && offer.device.terms.is_shareable
    }

    /// Whether other claims keep the request from having any of the device.
    pub(super) fn is_taken(&self, alternative: &Alternative, offer: Offer<'_>) -> bool {
        !alternative.need.admin_access
            && self.usage(offer).is_some_and(|usage| usage.is_held_whole() || !self.is_shareable(offer))
    }

    /// Runs the selectors of the class and then those of the request.
    pub(super) fn selects(&self, alternative: &Alternative, offer: Offer<'_>) -> Result<bool, Failure> {
        for (at, selector) in alternative.selectors.iter().enumerate() {
            match selector.test(&offer.device.traits, self.budget)? {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(cause) => return Err(self.selector_error(alternative, at, offer, &cause)),
            }
        }
        Ok(true)
    }

    fn selector_error(&self, alternative: &Alternative, at: usize, offer: Offer<'_>, cause: &str) -> Failure {
        let mut place = String::new();
        if self.rules.errors_name_device && !cause.starts_with("CEL compile error") {
            place = format!(" on device {}/{}", self.pool_id(offer), offer.device.name);
        }
        let of_class = alternative.selectors.len() - alternative.need.selectors.len();
        match at.checked_sub(of_class) {
            Some(own) => Failure::of_claim(alternative.claim, format!(": selector #{own}{place}: {cause}")),
            None => {
                let text =
                    format!("class {}: selector #{at}{place}: {cause}", alternative.need.device_class_name);
                Failure::Error(Box::new(Fault { claim: None, text }))
            }
        }
    }

    /// What keeps a device that the request selects from it, whatever else has been chosen.
    pub(super) fn standing_objection(
        &self,
        alternative: &Alternative,
        offer: Offer<'a>,
    ) -> Result<Option<Objection<'a>>, Failure> {
        let terms = &*offer.device.terms;
        Ok(if self.is_taken(alternative, offer) {
            Some(Objection::InUse)
        } else if self.pools[offer.pool].health.flaw.is_some() {
            Some(Objection::InvalidPool)
        } else if let Some(field) = terms.unsupported {
            Some(Objection::Unsupported(field))
        } else if !self.rules.has_partitions && !terms.draws.is_empty() {
            Some(Objection::Gated { field: "consumesCounters", gate: "DRAPartitionableDevices" })
        } else if !self.rules.has_binding_conditions && !terms.binding_conditions.is_empty() {
            Some(Objection::Gated { field: "bindingConditions", gate: "DRADeviceBindingConditions" })
        } else {
            self.repelling_taint(alternative, offer)?
        })
    }

    fn repelling_taint(
        &self,
        alternative: &Alternative,
        offer: Offer<'a>,
    ) -> Result<Option<Objection<'a>>, Failure> {
        let repels = |taint: &DeviceTaint| taint.repels(&alternative.need.tolerations);
        if self.rules.has_taints
            && let Some(taint) = offer.device.terms.taints.iter().find(|taint| repels(taint))
        {
            return Ok(Some(Objection::Taint { taint, rule: None }));
        }
        if !self.rules.has_taint_rules || self.devices.taint_rules().is_empty() {
            return Ok(None);
        }
        for rule in self.devices.taint_rules_for(self.pool_id(offer)) {
            self.budget.spend_in_slice(2);
            if repels(&rule.taint) && self.is_tainted_by(rule, offer)? {
                return Ok(Some(Objection::Taint { taint: &rule.taint, rule: Some(&rule.name) }));
            }
        }
        Ok(None)
    }

    fn is_tainted_by(&self, rule: &DeviceTaintRule, offer: Offer<'_>) -> Result<bool, Failure> {
        let Some(selector) = &rule.selector else { return Ok(!self.rules.taint_rule_needs_selector) };
        if !selector.names(self.pool_id(offer), &offer.device.name) {
            return Ok(false);
        }
        let mut of_class = &[][..];
        if let Some(name) = &selector.device_class_name {
            let Some(class) = self.devices.classes().get(name) else { return Ok(false) };
            of_class = &class.selectors;
        }
        for selector in of_class.iter().chain(&selector.selectors) {
            // As upstream, a rule does not apply to a device on which its selector fails.
            if self.selectors.get(selector).test(&offer.device.traits, self.budget)? != Ok(true) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
