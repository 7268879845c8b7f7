//! The JSON of each form of PodGroup, and its conversion to the slim form.
//!
//! A CRD may have been installed with any schema, or none. So a spec that cannot be read does not fail the object.
//! It becomes the group's problem, which its members report.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::{
    Disruption, GangForm, GangId, GroupCondition, GroupSpec, GroupStatus, GroupTopology, PodGroup, Tier,
};
use crate::model::nulls::NullAsEmpty;
use crate::model::{Envelope, QuantityMap, Resources, Str, clipped, items};

const MAX_PROBLEM_BYTES: usize = 512;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CoschedulingSpec {
    min_member: Option<u32>,
    min_resources: QuantityMap,
    schedule_timeout_seconds: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolcanoSpec {
    min_member: Option<u32>,
    min_task_member: BTreeMap<Str, u32>,
    min_resources: QuantityMap,
    queue: Option<Str>,
    priority_class_name: Option<Str>,
    network_topology: Option<NetworkTopology>,
    sub_group_policy: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NetworkTopology {
    mode: Option<Str>,
    highest_tier_allowed: Option<u32>,
    highest_tier_name: Option<Str>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UpstreamSpec {
    scheduling_policy: Policy,
    /// A word in 1.36, and a map with one key from 1.37.
    disruption_mode: Value,
    priority: Option<i32>,
    scheduling_constraints: Option<Constraints>,
    resource_claims: Vec<IgnoredAny>,
    parent_composite_pod_group_name: Option<Str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Policy {
    gang: Option<GangPolicy>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GangPolicy {
    min_count: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Constraints {
    topology: Vec<Constraint>,
}

#[derive(Deserialize)]
struct Constraint {
    key: Str,
}

fn decode<T: DeserializeOwned + Default>(spec: &Value) -> Result<T, String> {
    if spec.is_null() {
        return Ok(T::default());
    }
    serde_path_to_error::deserialize(NullAsEmpty(spec)).map_err(|error| format!("spec.{error}"))
}

fn unimplemented(field: &str) -> String {
    format!("it uses spec.{field}, which kube-berth does not implement")
}

/// Volcano's controllers also write the names that quotas use. Those repeat the plain ones, and no node offers them.
fn min_resources(mut quantities: QuantityMap) -> Resources {
    quantities
        .retain(|name, _| !["count/", "limits.", "requests."].iter().any(|start| name.starts_with(start)));
    quantities.into()
}

fn coscheduling(wire: CoschedulingSpec) -> GroupSpec {
    // The MPI operator writes 0 when it means the default.
    let timeout = wire.schedule_timeout_seconds.filter(|seconds| *seconds > 0);
    GroupSpec {
        min_members: wire.min_member.unwrap_or(0) as usize,
        min_resources: min_resources(wire.min_resources),
        timeout_seconds: timeout.map(|seconds| seconds.min(i32::MAX.into()) as u64),
        ..GroupSpec::default()
    }
}

fn network_topology(wire: NetworkTopology) -> Result<GroupTopology, String> {
    let name = wire.highest_tier_name.filter(|name| !name.is_empty());
    match (wire.mode.as_deref(), name, wire.highest_tier_allowed) {
        (Some("soft"), ..) => Ok(GroupTopology::Soft),
        (None | Some("" | "hard"), Some(name), _) => Ok(GroupTopology::Within(Tier::Name(name))),
        (None | Some("" | "hard"), None, tier) => {
            Ok(GroupTopology::Within(Tier::Number(tier.unwrap_or(1).max(1) as usize)))
        }
        (Some(mode), ..) => Err(format!("spec.networkTopology.mode must be hard or soft, not {mode:?}")),
    }
}

fn volcano(wire: VolcanoSpec) -> Result<GroupSpec, String> {
    if !wire.sub_group_policy.is_empty() {
        return Err(unimplemented("subGroupPolicy"));
    }
    let min_members = wire.min_member.unwrap_or(0) as usize;
    let mut role_minimums: Vec<_> =
        wire.min_task_member.into_iter().map(|(role, count)| (role, count as usize)).collect();
    // Operators list every replica here even when the user has asked for a lower minimum. Volcano then ignores it.
    if role_minimums.iter().map(|(_, count)| count).sum::<usize>() > min_members {
        role_minimums.clear();
    }
    role_minimums.retain(|(_, count)| *count > 0);
    Ok(GroupSpec {
        min_members,
        role_minimums,
        min_resources: min_resources(wire.min_resources),
        queue: Some(wire.queue.filter(|name| !name.is_empty()).unwrap_or(Str::new_static("default"))),
        priority_class: wire.priority_class_name.filter(|name| !name.is_empty()),
        topology: wire.network_topology.map(network_topology).transpose()?,
        ..GroupSpec::default()
    })
}

fn upstream(wire: UpstreamSpec) -> Result<GroupSpec, String> {
    if !wire.resource_claims.is_empty() {
        return Err(unimplemented("resourceClaims"));
    }
    if wire.parent_composite_pod_group_name.is_some() {
        return Err(unimplemented("parentCompositePodGroupName"));
    }
    let mut constraints = wire.scheduling_constraints.unwrap_or_default().topology;
    if constraints.len() > 1 {
        return Err("spec.schedulingConstraints.topology must have one key at most".into());
    }
    let goes_together = wire.disruption_mode == "PodGroup" || wire.disruption_mode["all"].is_object();
    Ok(GroupSpec {
        min_members: wire.scheduling_policy.gang.map_or(1, |gang| gang.min_count as usize),
        priority: wire.priority,
        topology: constraints.pop().map(|constraint| GroupTopology::Key(constraint.key)),
        disruption: if goes_together { Disruption::Together } else { Disruption::Singly },
        ..GroupSpec::default()
    })
}

fn condition(status: &Value) -> Option<GroupCondition> {
    for condition in items(&status["conditions"]) {
        let is_true = condition["status"] == "True";
        let is_scheduled = match condition["type"].as_str() {
            Some("PodGroupScheduled" | "PodGroupInitiallyScheduled") => is_true,
            Some("Scheduled") if is_true => true,
            Some("Unschedulable") if is_true => false,
            _ => continue,
        };
        let text = |field: &str| condition[field].as_str().unwrap_or_default();
        return Some(GroupCondition {
            is_scheduled,
            reason: text("reason").into(),
            message: text("message").into(),
        });
    }
    None
}

fn status(status: &Value) -> GroupStatus {
    let count = |field: &str| status[field].as_u64().unwrap_or(0) as usize;
    GroupStatus {
        phase: status["phase"].as_str().unwrap_or_default().into(),
        running: count("running"),
        succeeded: count("succeeded"),
        failed: count("failed"),
        condition: condition(status),
    }
}

impl PodGroup {
    pub(in crate::model) fn from_wire(form: GangForm, wire: Envelope<Value, Value>) -> Self {
        let spec = match form {
            GangForm::Upstream => decode(&wire.spec).and_then(upstream),
            GangForm::Volcano => decode(&wire.spec).and_then(volcano),
            GangForm::Coscheduling | GangForm::Labels => decode(&wire.spec).map(coscheduling),
        };
        let unreadable = |problem| GroupSpec {
            problem: Some(clipped(problem, MAX_PROBLEM_BYTES)),
            disruption: Disruption::Singly,
            ..GroupSpec::default()
        };
        Self {
            id: GangId { form, key: wire.metadata.key() },
            created: wire.metadata.created(),
            uid: wire.metadata.uid,
            resource_version: wire.metadata.resource_version,
            generation: wire.metadata.generation,
            spec: spec.unwrap_or_else(unreadable),
            status: status(&wire.status),
        }
    }
}
