//! Turns chosen devices into a claim's `status.allocation`.

use std::sync::Arc;

use serde_json::{Value, json};

use super::allocator::{Pick, applies_to};
use crate::model::{DeviceClaim, NAME_FIELD, Reach, Requirement, Str};
use crate::state::State;

#[derive(Clone, Debug)]
pub struct DevicePlan {
    pub claim: Arc<DeviceClaim>,
    /// In the API's form. `None` if the claim is already allocated and only needs reserving.
    pub allocation: Option<Value>,
}

pub(super) fn allocate<'a>(
    state: &State,
    claim: &Arc<DeviceClaim>,
    picks: impl Iterator<Item = &'a Pick<'a>>,
) -> DevicePlan {
    let picks: Vec<_> = picks.collect();
    let result = |pick: &&Pick<'_>| {
        let (pool, admin_access) = (&pick.slice.pool, pick.need.admin_access.then_some(true));
        json!({"request": pick.request, "driver": pool.driver, "pool": pool.name, "device": pick.device.name, "adminAccess": admin_access})
    };
    let results: Vec<_> = picks.iter().map(result).collect();
    let mut allocation = json!({"devices": {"results": results, "config": config(state, claim, &picks)}});
    if let Some(term) = node_term(&picks) {
        allocation["nodeSelector"] = json!({"nodeSelectorTerms": [term]});
    }
    DevicePlan { claim: Arc::clone(claim), allocation: Some(allocation) }
}

/// Each class's entries once, naming the requests that use it, then the claim's own.
fn config(state: &State, claim: &DeviceClaim, picks: &[&Pick<'_>]) -> Vec<Value> {
    let mut users: Vec<(&Str, Vec<&Str>)> = Vec::new();
    for pick in picks {
        match users.iter_mut().find(|(class, _)| **class == pick.need.device_class_name) {
            Some((_, requests)) if requests.contains(&&pick.request) => {}
            Some((_, requests)) => requests.push(&pick.request),
            None => users.push((&pick.need.device_class_name, vec![&pick.request])),
        }
    }
    let mut entries = Vec::new();
    for (class, requests) in users {
        let config = state.devices.classes.get(class).into_iter().flat_map(|class| &class.config);
        entries.extend(
            config.map(|entry| json!({"source": "FromClass", "requests": requests, "opaque": entry.opaque})),
        );
    }
    for entry in &claim.spec.config {
        if entry.requests.is_empty() || picks.iter().any(|pick| applies_to(&entry.requests, &pick.request)) {
            entries.push(json!({"source": "FromClaim", "requests": entry.requests, "opaque": entry.opaque}));
        }
    }
    entries
}

/// Where all the devices can be reached, or `None` for anywhere.
fn node_term(picks: &[&Pick<'_>]) -> Option<Value> {
    let (mut labels, mut fields) = (Vec::new(), Vec::new());
    let merge = |into: &mut Vec<Value>, requirements: &[Requirement]| {
        for Requirement { key, operator, values } in requirements {
            let requirement = json!({"key": key, "operator": format!("{operator:?}"), "values": values});
            if !into.contains(&requirement) {
                into.push(requirement);
            }
        }
    };
    for pick in picks {
        match &pick.slice.reach {
            Reach::Node(name) => {
                return Some(
                    json!({"matchFields": [{"key": NAME_FIELD, "operator": "In", "values": [name]}]}),
                );
            }
            Reach::Selected(selector) => {
                // The API server allows a slice exactly one term.
                for term in &selector.terms {
                    merge(&mut labels, &term.labels);
                    merge(&mut fields, &term.fields);
                }
            }
            Reach::AllNodes => {}
        }
    }
    (labels.len() + fields.len() > 0).then(|| json!({"matchExpressions": labels, "matchFields": fields}))
}
