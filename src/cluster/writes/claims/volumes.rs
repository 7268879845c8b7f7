//! The PreBind writes of the VolumeBinding plugin. The volume controller and the provisioner do the rest.

use serde_json::{Value, json};

use super::edit::Part;
use crate::cluster::ApiError;
use crate::cluster::writes::Writer;
use crate::engine::Placement;
use crate::model::{Key, Kind, Volume, VolumeClaim, field};

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";

impl Writer {
    pub(super) async fn write_volumes(&self, placement: &Placement) -> Result<(), ApiError> {
        for (claim, volume) in &placement.volumes.bindings {
            let key = Key::global(volume.name.clone());
            let change = |json: &mut Value| give_to_claim(json, volume, claim);
            self.edit(Kind::PersistentVolume, &key, Part::MetadataAndSpec, &change).await?;
        }
        for claim in &placement.volumes.provisions {
            let change = |json: &mut Value| select_node(json, claim, &placement.node);
            self.edit(Kind::PersistentVolumeClaim, &claim.key, Part::MetadataAndSpec, &change).await?;
        }
        Ok(())
    }
}

/// Points an existing volume at the claim. `volume` is the version that the engine chose.
fn give_to_claim(json: &mut Value, volume: &Volume, claim: &VolumeClaim) -> Result<(), String> {
    let holder = &json["spec"]["claimRef"];
    let names_claim = holder["namespace"] == *claim.key.namespace && holder["name"] == *claim.key.name;
    if names_claim && holder["uid"] == *claim.uid {
        return Ok(());
    }
    // A free volume that has changed in any way may no longer suit the claim.
    let is_free = holder.is_null() && json["metadata"]["resourceVersion"] == *volume.resource_version;
    // An administrator sets a volume aside by naming a claim without its UID.
    let is_set_aside = names_claim && holder["uid"].is_null();
    if !is_free && !is_set_aside {
        return Err(format!("pv {:?} has changed", volume.name));
    }
    *field(json, &["spec", "claimRef"]) = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": claim.key.namespace,
        "name": claim.key.name, "uid": claim.uid, "resourceVersion": claim.resource_version,
    });
    if is_free {
        *field(json, &["metadata", "annotations", BOUND_BY_CONTROLLER]) = json!("yes");
    }
    Ok(())
}

/// Asks the claim's provisioner for a volume that the node can reach.
fn select_node(json: &mut Value, claim: &VolumeClaim, node: &str) -> Result<(), String> {
    let was_replaced = json["metadata"]["uid"] != *claim.uid;
    let selected = field(json, &["metadata", "annotations", SELECTED_NODE]);
    let names_another_node = !selected.is_null() && *selected != *node;
    if was_replaced || names_another_node {
        return Err(format!("pvc {:?} has changed", claim.key.name));
    }
    *selected = json!(node);
    Ok(())
}
