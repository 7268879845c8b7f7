//! The writes of the DynamicResources plugin to ResourceClaims: allocating and reserving before a binding, and
//! undoing either when the pod is not bound after all.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::edit::{Change, Part};
use crate::cluster::ApiError;
use crate::cluster::writes::Writer;
use crate::engine::Placement;
use crate::model::{Allocation, DeviceClaim, Kind, Pod, field, null_as_empty};
use crate::plugins::dynamic_resources::DevicePlan;

/// Keeps an allocated claim from being deleted until the claim controller has freed its devices.
pub(super) const FINALIZER: &str = "resource.kubernetes.io/delete-protection";

impl Writer {
    pub(super) async fn write_devices(&self, plan: &DevicePlan, pod: &Pod) -> Result<(), ApiError> {
        if let Some(creation) = &plan.creation {
            self.create_claim(&plan.claim, creation, pod).await?;
        }
        if plan.allocation.is_some() {
            self.edit_claim(&plan.claim, Part::MetadataAndSpec, &add_finalizer).await?;
        }
        self.edit_claim(&plan.claim, Part::Status, &|json| reserve(json, plan, pod)).await?;
        if let Some(creation) = &plan.creation {
            self.record_claim(&plan.claim, creation, pod).await?;
        }
        Ok(())
    }

    /// Takes a pod that will not be bound out of its claims' `reservedFor`.
    pub(in crate::cluster::writes) async fn release(&self, placement: &Placement) {
        for plan in &placement.devices {
            self.undo(&plan.claim, &placement.pod, |json| unreserve(json, &placement.pod)).await;
        }
    }

    /// Frees the devices of a claim that keeps its pod from every node, so that others can be chosen.
    pub(in crate::cluster::writes) async fn deallocate(&self, claim: &DeviceClaim, pod: &Pod) {
        self.undo(claim, pod, |json| clear_allocation(json, claim, pod)).await;
    }

    /// No pod waits for the result, so a failure is only logged. A claim that was made for the pod is deleted instead.
    async fn undo(&self, claim: &DeviceClaim, pod: &Pod, change: impl Fn(&mut Value) + Sync) {
        let _permit = self.removals.acquire().await;
        let change = |json: &mut Value| {
            change(json);
            Ok(())
        };
        let result = if claim.is_for_extended_resources {
            self.delete_claim(claim, pod).await
        } else {
            self.edit_claim(claim, Part::Status, &change).await
        };
        if let Err(error) = result
            && error.code() != Some(404)
        {
            self.complaints.report("release resource claims", &error);
        }
    }

    /// Like [`Writer::edit`], but never touches a new claim of the same name.
    pub(super) async fn edit_claim(
        &self,
        claim: &DeviceClaim,
        part: Part,
        change: Change<'_>,
    ) -> Result<(), ApiError> {
        let guarded = |json: &mut Value| {
            // A claim that we made up has no UID until it exists, so it is known by its owner.
            let is_same = match &claim.controller_uid {
                Some(owner) if claim.uid.is_empty() => {
                    json["metadata"]["ownerReferences"][0]["uid"] == **owner
                }
                _ => json["metadata"]["uid"] == *claim.uid,
            };
            if !is_same {
                return Err("it was replaced".into());
            }
            change(json)
        };
        self.edit(Kind::ResourceClaim, &claim.key, part, &guarded).await
    }
}

fn add_finalizer(json: &mut Value) -> Result<(), String> {
    refuse_if_deleting(json)?;
    add_once(field(json, &["metadata", "finalizers"]), json!(FINALIZER));
    Ok(())
}

/// Adds the pod to the claim's consumers, along with the planned allocation if there is one.
fn reserve(json: &mut Value, plan: &DevicePlan, pod: &Pod) -> Result<(), String> {
    refuse_if_deleting(json)?;
    if consumers(json).any(|consumer| consumer["uid"] == *pod.uid) {
        return Ok(());
    }
    let allocation = field(json, &["status", "allocation"]);
    let is_as_the_engine_saw =
        null_as_empty(&*allocation).is_ok_and(|current: Option<_>| current == plan.claim.allocation);
    if !is_as_the_engine_saw {
        return Err("its allocation has changed".into());
    }
    if let Some(planned) = &plan.allocation {
        let allocation_timestamp = Timestamp::from_second(Timestamp::now().as_second()).ok();
        *allocation = json!(Allocation { allocation_timestamp, ..Allocation::clone(planned) });
    }
    let consumer = json!({"resource": "pods", "name": pod.key.name, "uid": pod.uid});
    add_once(field(json, &["status", "reservedFor"]), consumer);
    Ok(())
}

fn unreserve(json: &mut Value, pod: &Pod) {
    if let Some(Value::Array(consumers)) = json.pointer_mut("/status/reservedFor") {
        consumers.retain(|consumer| consumer["uid"] != *pod.uid);
    }
}

/// Does nothing if the claim has changed since the engine saw it, because a pod may be using its devices by now.
fn clear_allocation(json: &mut Value, claim: &DeviceClaim, pod: &Pod) {
    let is_unchanged = json["metadata"]["resourceVersion"] == *claim.resource_version;
    if is_unchanged && consumers(json).all(|consumer| consumer["uid"] == *pod.uid) {
        for name in ["allocation", "reservedFor", "devices"] {
            *field(json, &["status", name]) = Value::Null;
        }
    }
}

fn refuse_if_deleting(json: &Value) -> Result<(), String> {
    if json["metadata"]["deletionTimestamp"].is_null() { Ok(()) } else { Err("it is being deleted".into()) }
}

pub(super) fn consumers(json: &Value) -> impl Iterator<Item = &Value> {
    json["status"]["reservedFor"].as_array().into_iter().flatten()
}

/// Appends to a list that may be absent, unless it has the item already.
fn add_once(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) if items.contains(&item) => {}
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}
