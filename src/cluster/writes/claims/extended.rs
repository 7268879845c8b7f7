//! The writes for the claim that the scheduler makes up for a pod's extended resources.
//!
//! The claim is created empty, and is then allocated like any other. So a POST that lands late takes no device. It
//! only leaves a claim that the pod's next attempt, or the pod's deletion, removes.

use http::Method;
use serde_json::{Value, json};

use super::devices::{FINALIZER, consumers};
use super::edit::Part;
use crate::cluster::retry::patiently;
use crate::cluster::writes::Writer;
use crate::cluster::{ApiError, paths};
use crate::model::{DeviceClaim, EXTENDED_CLAIM_ANNOTATION, Kind, Pod};
use crate::plugins::dynamic_resources::ClaimCreation;

/// Each of these requests is harmless to repeat.
const TRIES: u32 = 5;

fn manifest(claim: &DeviceClaim, creation: &ClaimCreation, pod: &Pod) -> Value {
    let mut requests = Vec::new();
    for request in &claim.spec.demand.requests {
        for need in request.needs() {
            let exactly = json!({"deviceClassName": need.device_class_name, "allocationMode": "ExactCount", "count": need.count});
            requests.push(json!({"name": request.name, "exactly": exactly}));
        }
    }
    json!({
        "apiVersion": Kind::ResourceClaim.api_version(),
        "kind": Kind::ResourceClaim.name(),
        "metadata": {
            "namespace": claim.key.namespace,
            "name": claim.key.name,
            "generateName": creation.generate_name,
            "annotations": {EXTENDED_CLAIM_ANNOTATION: "true"},
            "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": pod.key.name, "uid": pod.uid, "controller": true}],
        },
        "spec": {"devices": {"requests": requests}},
    })
}

/// The UID makes the API server refuse the patch for a new pod of the same name.
fn status_patch(claim: &DeviceClaim, creation: &ClaimCreation, pod: &Pod) -> Value {
    let status = json!({"resourceClaimName": claim.key.name, "requestMappings": creation.mappings});
    json!({"metadata": {"uid": pod.uid}, "status": {"extendedResourceClaimStatus": status}})
}

impl Writer {
    pub(super) async fn create_claim(
        &self,
        claim: &DeviceClaim,
        creation: &ClaimCreation,
        pod: &Pod,
    ) -> Result<(), ApiError> {
        let kind = Kind::ResourceClaim;
        let path = paths::collection(kind.api_version(), &claim.key.namespace, kind.plural());
        let body = manifest(claim, creation, pod);
        let result = match patiently(TRIES, || self.api.send(Method::POST, &path, &body)).await {
            // An earlier try may have landed. The edits that follow check whose claim it is.
            Err(error) if error.code() != Some(409) => Err(error),
            _ => Ok(()),
        };
        self.metrics
            .claim_creations
            .with_label_values(&[if result.is_ok() { "success" } else { "failure" }])
            .inc();
        result
    }

    /// Tells the kubelet which claim serves the pod's containers.
    pub(super) async fn record_claim(
        &self,
        claim: &DeviceClaim,
        creation: &ClaimCreation,
        pod: &Pod,
    ) -> Result<(), ApiError> {
        let path = format!("{}/status", paths::object(Kind::Pod, &pod.key));
        let body = status_patch(claim, creation, pod);
        patiently(TRIES, || self.api.send(Method::PATCH, &path, &body)).await.map(drop)
    }

    pub(super) async fn delete_claim(&self, claim: &DeviceClaim, pod: &Pod) -> Result<(), ApiError> {
        let unprotect = |json: &mut Value| {
            if consumers(json).any(|consumer| consumer["uid"] != *pod.uid) {
                return Err("another pod uses it".into());
            }
            if let Some(Value::Array(finalizers)) = json.pointer_mut("/metadata/finalizers") {
                finalizers.retain(|finalizer| finalizer != FINALIZER);
            }
            Ok(())
        };
        self.edit_claim(claim, Part::MetadataAndSpec, &unprotect).await?;
        let path = paths::object(Kind::ResourceClaim, &claim.key);
        let mut options = json!({"apiVersion": "v1", "kind": "DeleteOptions"});
        if !claim.uid.is_empty() {
            options["preconditions"] = json!({"uid": claim.uid});
        }
        patiently(TRIES, || self.api.send(Method::DELETE, &path, &options)).await.map(drop)
    }
}
