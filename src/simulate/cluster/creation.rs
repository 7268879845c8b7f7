//! Creates pods and claims as the API server and the claim controllers would.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Cluster;
use crate::model::{
    Attachment, ClaimRef, DeviceClaim, Interned, Key, NodeSelector, Object, Pod, Volume, VolumeClaim,
    driver_of_provisioner,
};
use crate::simulate::admission::Fault;
use crate::simulate::{Doubt, Trouble, field, items, push, text};
use crate::state::Storage;

/// Gives the object a UID if it has none, and reads it.
pub(super) fn decode<T: DeserializeOwned>(object: &mut Value) -> Result<T, Fault> {
    let metadata = &object["metadata"];
    let uid = format!("simulated-{}-{}", text(&metadata["namespace"]), text(&metadata["name"]));
    if !metadata["uid"].is_string() {
        *field(object, &["metadata", "uid"]) = uid.into();
    }
    crate::config::drop_nulls(object);
    serde_path_to_error::deserialize(&*object).map_err(|error| Fault::from_decoding(error.to_string()))
}

/// The smallest volume that suits the claim, among those that are free and those that name it.
fn existing_volume_for(storage: &Storage, claim: &VolumeClaim) -> Option<Volume> {
    let search = storage.free_volumes().search(claim);
    let named = storage
        .volumes_naming(&claim.key)
        .filter(|volume| volume.bytes >= claim.bytes && search.suits(volume));
    let smallest = named.chain(search.smallest()).min_by_key(|volume| (volume.bytes, &volume.name))?;
    Some(Volume::clone(smallest))
}

impl Cluster {
    /// Reads a pod that has passed admission, and makes the claims that it asks to have made for it.
    pub(super) fn create_with_claims(&mut self, mut pod: Value) -> Result<Pod, Fault> {
        let read: Pod = decode(&mut pod)?;
        let owned = |suffix: &Value, spec: &Value| {
            let owner = json!({"kind": "Pod", "name": read.key.name, "uid": read.uid, "controller": true});
            let name = format!("{}-{}", read.key.name, text(suffix));
            json!({"metadata": {"name": name, "namespace": read.key.namespace, "ownerReferences": [owner]}, "spec": spec})
        };
        for volume in items(&pod["spec"]["volumes"]).filter(|volume| volume["ephemeral"].is_object()) {
            let claim =
                self.read_claim(owned(&volume["name"], &volume["ephemeral"]["volumeClaimTemplate"]["spec"]))?;
            self.create_ephemeral_claim(claim);
        }
        if read.device_claims.is_empty() || pod["status"]["resourceClaimStatuses"].is_array() {
            return Ok(read);
        }
        for entry in items(&pod["spec"]["resourceClaims"].clone()) {
            let key = read.key.sibling(&text(&entry["resourceClaimTemplateName"]).into());
            let Some(template) = self.rules.policies.get("ResourceClaimTemplate", &key) else { continue };
            let claim: DeviceClaim = decode(&mut owned(&entry["name"], &template["spec"]["spec"]))?;
            push(
                field(&mut pod, &["status", "resourceClaimStatuses"]),
                json!({"name": entry["name"], "resourceClaimName": claim.key.name}),
            );
            self.add(Object::DeviceClaim(Arc::new(claim)));
        }
        decode(&mut pod)
    }

    pub(super) fn read_claim(&self, mut manifest: Value) -> Result<VolumeClaim, Fault> {
        self.rules.policies.admit_claim(&mut manifest);
        decode(&mut manifest)
    }

    /// A pod exists before its ephemeral claim does, so if a quota refuses the claim, the pod stays Pending.
    pub(super) fn create_ephemeral_claim(&mut self, claim: VolumeClaim) {
        let key = claim.key.clone();
        if let Err(trouble) = self.create_volume_claim(claim) {
            self.warn(
                Doubt::OverQuota.about(format!("The claim {key} cannot be created: {}.", trouble.cause)),
            );
        }
    }

    /// Leaves a claim that exists alone. One that does not wait for its pod is bound now, if it can be.
    pub(super) fn create_volume_claim(&mut self, claim: VolumeClaim) -> Result<(), Trouble> {
        if self.engine.state().storage.claims.get(&claim.key).is_some() {
            return Ok(());
        }
        self.admit_claim_to_quotas(&claim)?;
        self.charge_for_claim(&claim, 1);
        let storage = &self.engine.state().storage;
        let class = storage.classes.get(&claim.flavor.class);
        let volume = match &claim.volume_name {
            Some(name) => storage.volumes().get(name).map(|volume| Volume::clone(volume)),
            None if class.is_some_and(|class| class.waits_for_consumer) => None,
            None => existing_volume_for(storage, &claim)
                .or_else(|| self.provision(&claim, class?.allowed_topologies.clone())),
        };
        match volume {
            Some(volume) => self.bind_volume(&claim, volume),
            None => self.add(Object::VolumeClaim(Arc::new(claim))),
        }
        Ok(())
    }

    /// The volume that the claim's provisioner would make, if it has one.
    pub(crate) fn provision(&self, claim: &VolumeClaim, nodes: Option<NodeSelector>) -> Option<Volume> {
        let class = self
            .engine
            .state()
            .storage
            .classes
            .get(&claim.flavor.class)
            .filter(|class| class.can_provision())?;
        Some(Volume {
            name: format!("pvc-{}", claim.uid).into(),
            resource_version: Default::default(),
            labels: Interned::default(),
            flavor: claim.flavor.clone(),
            access_modes: Interned::new(claim.access_modes.clone()),
            bytes: claim.bytes,
            node_affinity: nodes.map(Interned::new),
            claim: None,
            attachment: Some(Attachment {
                driver: driver_of_provisioner(&class.provisioner).into(),
                handle: claim.uid.clone(),
            }),
            is_csi: true,
            is_available: true,
            is_deleting: false,
        })
    }

    pub(crate) fn bind_volume(&mut self, claim: &VolumeClaim, volume: Volume) {
        let Key { namespace, name } = claim.key.clone();
        let bound = VolumeClaim { volume_name: Some(volume.name.clone()), is_bound: true, ..claim.clone() };
        let holder = Some(ClaimRef { namespace, name, uid: claim.uid.clone() });
        self.add(Object::Volume(Arc::new(Volume { claim: holder, is_available: false, ..volume })));
        self.add(Object::VolumeClaim(Arc::new(bound)));
    }
}
