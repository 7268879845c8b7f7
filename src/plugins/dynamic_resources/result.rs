//! Turns chosen devices into a claim's `status.allocation`.

use std::sync::Arc;

use super::ClaimCreation;
use super::allocator::{Alternative, Pick};
use crate::model::{
    AllocatedConfig, AllocatedDevice, AllocatedDevices, Allocation, ConfigSource, DeviceClaim, DeviceRules,
    NAME_FIELD, NodeSelector, NodeTerm, Reach, Requirement, Str, hash_of,
};

/// What must be written to one claim before its pod is bound.
#[derive(Clone, Debug)]
pub struct DevicePlan {
    pub claim: Arc<DeviceClaim>,
    /// `None` if the claim is already allocated and only needs reserving.
    pub allocation: Option<Arc<Allocation>>,
    /// Set for the claim that serves the pod's extended resources, which does not exist yet.
    pub creation: Option<Arc<ClaimCreation>>,
}

/// `picks` are those of this claim.
pub(super) fn allocation(
    claim: &DeviceClaim,
    picks: &[Pick<'_>],
    node: &Str,
    rules: DeviceRules,
) -> Allocation {
    let results = picks.iter().map(|pick| result(claim, pick)).collect();
    Allocation {
        devices: AllocatedDevices { results, config: config(claim, picks, rules) },
        node_selector: node_term(picks, node).map(|term| NodeSelector { terms: vec![term] }),
        allocation_timestamp: None,
    }
}

fn result(claim: &DeviceClaim, pick: &Pick<'_>) -> AllocatedDevice {
    let (need, terms) = (&pick.alternative.need, &pick.device.terms);
    let mut result = AllocatedDevice {
        request: pick.alternative.name.clone(),
        driver: pick.pool.driver.clone(),
        pool: pick.pool.name.clone(),
        device: pick.device.name.clone(),
        admin_access: need.admin_access.then_some(true),
        tolerations: need.tolerations.clone(),
        binding_conditions: terms.binding_conditions.clone(),
        binding_failure_conditions: terms.binding_failure_conditions.clone(),
        ..AllocatedDevice::default()
    };
    if pick.is_share {
        result.share_id = Some(share_id(claim, &result));
        for (name, capacity) in &terms.capacities {
            let amount = capacity.consumed_by(need.capacity().get(name).copied());
            result.consumed_capacity.insert(name.clone(), amount.unwrap_or(capacity.value));
        }
    }
    result
}

/// A UUID that no other share has. It is a hash, not a random number, so that a simulation repeats exactly.
fn share_id(claim: &DeviceClaim, result: &AllocatedDevice) -> Str {
    let identity =
        (&claim.key, &claim.uid, &claim.resource_version, &result.request, &result.pool, &result.device);
    let bits = u128::from(hash_of((0u8, identity))) << 64 | u128::from(hash_of((identity, 1u8)));
    let uuid = uuid::Builder::from_random_bytes(bits.to_be_bytes()).into_uuid();
    Str::new(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()))
}

/// Each class's entries once, naming the requests that use it, and then the claim's own.
fn config(claim: &DeviceClaim, picks: &[Pick<'_>], rules: DeviceRules) -> Vec<AllocatedConfig> {
    let by_request = picks.chunk_by(|a, b| std::ptr::eq(a.alternative, b.alternative));
    let chosen: Vec<&Alternative> = by_request.map(|picks| picks[0].alternative).collect();
    let mut entries = Vec::new();
    for (at, alternative) in chosen.iter().enumerate() {
        let has_same_class =
            |other: &&&Alternative| other.need.device_class_name == alternative.need.device_class_name;
        if chosen[..at].iter().any(|other| has_same_class(&other)) {
            continue;
        }
        for entry in alternative.class.iter().flat_map(|class| &class.config) {
            let requests = chosen.iter().filter(has_same_class).map(|user| user.name.clone()).collect();
            entries.push(AllocatedConfig {
                source: ConfigSource::FromClass,
                requests,
                opaque: Arc::clone(&entry.opaque),
            });
        }
    }
    for entry in &claim.spec.config {
        if entry.requests.is_empty() || chosen.iter().any(|alternative| alternative.is_among(&entry.requests))
        {
            let (requests, opaque) = (entry.requests.clone(), Arc::clone(&entry.opaque));
            entries.push(AllocatedConfig { source: ConfigSource::FromClaim, requests, opaque });
        }
    }
    for entry in &mut entries {
        if rules.has_compact_config && chosen.iter().all(|alternative| alternative.is_among(&entry.requests))
        {
            entry.requests.clear();
        }
    }
    entries
}

/// Where all the devices can be reached, or `None` for anywhere.
fn node_term(picks: &[Pick<'_>], node: &Str) -> Option<NodeTerm> {
    let (mut labels, mut fields) = (Vec::new(), Vec::new());
    let merge = |into: &mut Vec<Requirement>, requirements: &[Requirement]| {
        for requirement in requirements {
            if !into.contains(requirement) {
                into.push(requirement.clone());
            }
        }
    };
    for Pick { device, .. } in picks {
        if device.terms.binds_to_node || device.reach.is_one_node() {
            return Some(NodeTerm::new(Vec::new(), vec![Requirement::equals(&NAME_FIELD.into(), node)]));
        }
        // The API server allows a slice or a device exactly one term.
        if let Reach::Selected(selector) = &device.reach {
            for term in &selector.terms {
                merge(&mut labels, &term.labels);
                merge(&mut fields, &term.fields);
            }
        }
    }
    (labels.len() + fields.len() > 0).then(|| NodeTerm::new(labels, fields))
}
