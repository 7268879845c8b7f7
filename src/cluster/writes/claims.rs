//! The writes to volumes and claims that come before a bind. Each edits the server's own JSON and
//! keeps its resourceVersion, so no field is lost and no concurrent change is overwritten.

use http::Method;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Writer;
use crate::cluster::retry::{Backoff, LANDING_TIME};
use crate::cluster::{ApiError, paths};
use crate::engine::{Outcome, Placement};
use crate::model::{DeviceClaim, Key, Kind, Object, Pod, field};
use crate::plugins::dynamic_resources::DevicePlan;

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const FINALIZER: &str = "resource.kubernetes.io/delete-protection";
const TRIES: u32 = 8;

/// A write whose fate is unknown. It can land only on the version that it names, and only for so long.
struct Doubt {
    version: Value,
    until: Instant,
}

fn add_once(list: &mut Value, item: Value) {
    let mut items = list.as_array().cloned().unwrap_or_default();
    if !items.contains(&item) {
        items.push(item);
    }
    *list = items.into();
}

fn consumers(claim: &Value) -> impl Iterator<Item = &Value> {
    claim["status"]["reservedFor"].as_array().into_iter().flatten()
}

fn check(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), ApiError> {
    if holds { Ok(()) } else { Err(ApiError::refusal(otherwise())) }
}

impl Writer {
    /// Reads an object, edits it and writes it back. Whatever happens, the engine is shown the last
    /// version read, and no write can land after that: its reservation is about to end.
    async fn edit(
        &self,
        kind: Kind,
        key: &Key,
        part: &str,
        change: impl Fn(&mut Value) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        let (path, mut backoff, mut doubt) = (paths::object(kind, key), Backoff::default(), None::<Doubt>);
        // Once set, nothing more is written, and reading goes on only until no doubt is left.
        let mut failure: Option<ApiError> = None;
        let show = async |json: &Value| {
            if let Ok(object) = Object::from_value(kind, json) {
                self.report(Outcome::Written(object)).await;
            }
        };
        loop {
            let attempt = async {
                let asked_at = Instant::now();
                let read = self.api.get(&path).await;
                doubt.take_if(|_| read.as_ref().is_err_and(|error| error.code() == Some(404)));
                let current = read?;
                show(&current).await;
                let version = current["metadata"]["resourceVersion"].clone();
                doubt.take_if(|doubt| doubt.version != version || doubt.until <= asked_at);
                let mut wanted = current.clone();
                change(&mut wanted)?;
                if wanted == current {
                    return Ok(());
                }
                failure.clone().map_or(Ok(()), Err)?;
                let reply = self.api.exchange(Method::PUT, &format!("{path}{part}"), &wanted).await;
                if reply.as_ref().is_err_and(ApiError::leaves_doubt) {
                    doubt = Some(Doubt { version, until: Instant::now() + LANDING_TIME });
                }
                show(&reply?).await;
                Ok(())
            };
            let Err(error): Result<(), ApiError> = attempt.await else { return Ok(()) };
            if backoff.failures >= TRIES || !(error.is_transient() || error.code() == Some(409)) {
                failure.get_or_insert_with(|| error.clone());
            }
            if let Some(failure) = failure.take_if(|_| doubt.is_none()) {
                return Err(failure);
            }
            backoff.wait(&error).await;
        }
    }

    pub(super) async fn prepare(&self, placement: Placement) {
        let writes = async {
            let volumes = self.write_volumes(&placement).await;
            volumes.map_err(|error| {
                format!("running PreBind plugin \"VolumeBinding\": binding volumes: {error}")
            })?;
            for plan in &placement.devices {
                let written = self.write_devices(plan, &placement.pod).await;
                written.map_err(|error| {
                    format!("running PreBind plugin \"DynamicResources\": claim {}: {error}", plan.claim.key)
                })?;
            }
            Ok(())
        };
        let result = writes.await;
        self.report(Outcome::Prepared { pod: placement.pod, result }).await;
    }

    async fn write_volumes(&self, placement: &Placement) -> Result<(), ApiError> {
        for (claim, volume) in &placement.volumes.bindings {
            let bind = |json: &mut Value| {
                let holder = json["spec"]["claimRef"].clone();
                let names_claim =
                    holder["namespace"] == *claim.key.namespace && holder["name"] == *claim.key.name;
                if names_claim && holder["uid"] == *claim.uid {
                    return Ok(());
                }
                let is_free =
                    holder.is_null() && json["metadata"]["resourceVersion"] == *volume.resource_version;
                check(is_free || (names_claim && holder["uid"].is_null()), || {
                    format!("pv {:?} has changed", volume.name)
                })?;
                *field(json, &["spec", "claimRef"]) = json!({
                    "apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": claim.key.namespace,
                    "name": claim.key.name, "uid": claim.uid, "resourceVersion": claim.resource_version,
                });
                if is_free {
                    *field(json, &["metadata", "annotations", "pv.kubernetes.io/bound-by-controller"]) =
                        json!("yes");
                }
                Ok(())
            };
            self.edit(Kind::PersistentVolume, &Key::global(volume.name.clone()), "", bind).await?;
        }
        for claim in &placement.volumes.provisions {
            let select = |json: &mut Value| {
                let is_same = json["metadata"]["uid"] == *claim.uid;
                let selected = field(json, &["metadata", "annotations", SELECTED_NODE]);
                check(is_same && (selected.is_null() || *selected == *placement.node), || {
                    format!("pvc {:?} has changed", claim.key.name)
                })?;
                *selected = json!(placement.node);
                Ok(())
            };
            self.edit(Kind::PersistentVolumeClaim, &claim.key, "", select).await?;
        }
        Ok(())
    }

    async fn edit_claim(
        &self,
        claim: &DeviceClaim,
        part: &str,
        change: impl Fn(&mut Value) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        let guarded = |json: &mut Value| {
            check(json["metadata"]["uid"] == *claim.uid, || "it was replaced".into())?;
            change(json)
        };
        self.edit(Kind::ResourceClaim, &claim.key, part, guarded).await
    }

    async fn write_devices(
        &self,
        DevicePlan { claim, allocation }: &DevicePlan,
        pod: &Pod,
    ) -> Result<(), ApiError> {
        let is_kept = |json: &Value| {
            check(json["metadata"]["deletionTimestamp"].is_null(), || "it is being deleted".into())
        };
        if allocation.is_some() {
            let protect = |json: &mut Value| {
                is_kept(json).map(|()| add_once(field(json, &["metadata", "finalizers"]), json!(FINALIZER)))
            };
            self.edit_claim(claim, "", protect).await?;
        }
        let reserve = |json: &mut Value| {
            is_kept(json)?;
            if consumers(json).any(|consumer| consumer["uid"] == *pod.uid) {
                return Ok(());
            }
            let current = field(json, &["status", "allocation"]);
            let is_unchanged =
                crate::model::null_as_empty(&*current).is_ok_and(|now: Option<_>| now == claim.allocation);
            check(is_unchanged, || "its allocation has changed".into())?;
            allocation.iter().for_each(|allocation| current.clone_from(allocation));
            add_once(
                field(json, &["status", "reservedFor"]),
                json!({"resource": "pods", "name": pod.key.name, "uid": pod.uid}),
            );
            Ok(())
        };
        self.edit_claim(claim, "/status", reserve).await
    }

    async fn tidy(&self, claim: &DeviceClaim, change: impl Fn(&mut Value)) {
        let _permit = self.chores.acquire().await;
        let edit = |json: &mut Value| {
            change(json);
            Ok(())
        };
        if let Err(error) = self.edit_claim(claim, "/status", edit).await
            && error.code() != Some(404)
        {
            self.complaints.report("release resource claims", &error);
        }
    }

    pub(super) async fn release(&self, Placement { pod, devices, .. }: &Placement) {
        for plan in devices {
            let unreserve = |json: &mut Value| {
                if let Some(consumers) = json.pointer_mut("/status/reservedFor").and_then(Value::as_array_mut)
                {
                    consumers.retain(|consumer| consumer["uid"] != *pod.uid);
                }
            };
            self.tidy(&plan.claim, unreserve).await;
        }
    }

    pub(super) async fn deallocate(&self, claim: &DeviceClaim, pod: &Pod) {
        // The claim may have found a user since, or the pod a node.
        let clear = |json: &mut Value| {
            if json["metadata"]["resourceVersion"] == *claim.resource_version
                && consumers(json).all(|consumer| consumer["uid"] == *pod.uid)
            {
                for name in ["allocation", "reservedFor", "devices"] {
                    *field(json, &["status", name]) = Value::Null;
                }
            }
        };
        self.tidy(claim, clear).await;
    }
}
