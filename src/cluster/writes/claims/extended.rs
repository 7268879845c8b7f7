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
use crate::cluster::writes::delivery::{Fate, Finding, Sort, Write, deliver};
use crate::cluster::{ApiError, paths};
use crate::model::{DeviceClaim, EXTENDED_CLAIM_ANNOTATION, Kind, Pod, Str};
use crate::plugins::dynamic_resources::ClaimCreation;

const STATUS_FIELD: &str = "extendedResourceClaimStatus";
/// Creating and deleting the claim are harmless to repeat.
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

/// Sets or clears a pod's `extendedResourceClaimStatus`. It names the version that it read, so that a try which
/// lands late cannot overwrite what a later placement has written.
struct StatusEdit<'a> {
    writer: &'a Writer,
    pod: &'a Pod,
    wanted: Value,
    version: Option<Str>,
}

impl Write for StatusEdit<'_> {
    const SORT: Sort = Sort::Edit;

    fn version(&self) -> Option<Str> {
        self.version.clone()
    }

    async fn send(&self) -> Result<(), ApiError> {
        let path = format!("{}/status", paths::object(Kind::Pod, &self.pod.key));
        let metadata = json!({"uid": self.pod.uid, "resourceVersion": self.version});
        let patch = json!({"metadata": metadata, "status": {STATUS_FIELD: self.wanted}});
        self.writer.api.send(Method::PATCH, &path, &patch).await.map(drop)
    }

    async fn read(&mut self) -> Result<Finding, ApiError> {
        let pod = match self.writer.api.get(&paths::object(Kind::Pod, &self.pod.key)).await {
            Err(error) if error.code() == Some(404) => return Ok(Finding::Overtaken),
            reply => reply?,
        };
        self.version = pod["metadata"]["resourceVersion"].as_str().map(Str::from);
        Ok(if pod["metadata"]["uid"] != *self.pod.uid {
            Finding::Overtaken
        } else if pod["spec"]["nodeName"].is_string() {
            // An earlier leader's binding has landed, and the kubelet needs the status and the claim as they are.
            Finding::Impossible {
                version: self.version(),
                cause: ApiError::refusal("the pod has been bound"),
            }
        } else if pod["status"][STATUS_FIELD] == self.wanted {
            Finding::Landed
        } else {
            Finding::Wanted { version: self.version() }
        })
    }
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
        self.set_claim_status(
            pod,
            json!({"resourceClaimName": claim.key.name, "requestMappings": creation.mappings}),
        )
        .await
    }

    async fn set_claim_status(&self, pod: &Pod, wanted: Value) -> Result<(), ApiError> {
        match deliver(StatusEdit { writer: self, pod, wanted, version: None }).await {
            // A pod that has gone needs no status, and its binding will come to nothing.
            Fate::Landed | Fate::Overtaken => Ok(()),
            Fate::Failed { cause, .. } => Err(cause),
        }
    }

    /// The pod stops naming the claim first. It may next go to a node that lists the resource, where nothing would
    /// replace the status, and the kubelet would wait for a claim that does not exist.
    pub(super) async fn delete_claim(&self, claim: &DeviceClaim, pod: &Pod) -> Result<(), ApiError> {
        self.set_claim_status(pod, Value::Null).await?;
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
