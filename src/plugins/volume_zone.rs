//! VolumeZone: a volume labelled with a zone or a region can be used only there.

use super::volume_binding::CLAIM_KINDS;
use super::volume_restrictions::named_claims;
use super::{
    Cycle, Declaration, Enabled, Eviction, Filter, Filtering, ObjectChange, Overlay, PreFilter, Prepared,
};
use super::{Reads, Reason, Reasons, Sieve, Wake};
use crate::model::{Operator, Requirement, Str, Volume, ZONE_LABEL};
use crate::state::{NodeSet, Slot};

pub(super) const PLUGIN: Declaration = Declaration {
    name: "VolumeZone",
    enabled: Enabled::ByDefault,
    pre_enqueue: None,
    filter: Some(Filtering {
        pre_filter: Some(PreFilter::Checks(|cycle| bound_volumes(cycle).map(drop))),
        prepare,
        reads: Reads::Anything,
        might_pass: None,
    }),
    score: None,
    other_points: &[],
    wakes: &[Wake::Object(CLAIM_KINDS, ObjectChange::concerns)],
};

const WRONG_ZONE: Reason = Reason::Fixed("node(s) had no available volume zone", Eviction::CannotHelp);

const REGION_LABEL: &str = "topology.kubernetes.io/region";

/// Each label, and the one that stands in for it on a node that lacks it.
const LABELS: [(&str, &str); 4] = [
    ("failure-domain.beta.kubernetes.io/zone", ZONE_LABEL),
    ("failure-domain.beta.kubernetes.io/region", REGION_LABEL),
    (ZONE_LABEL, ZONE_LABEL),
    (REGION_LABEL, REGION_LABEL),
];

/// The volumes of the pod's claims. It is an error for a claim to have none, unless it waits for a node to be chosen.
fn bound_volumes<'a>(cycle: &Cycle<'a>) -> Result<Vec<&'a Volume>, String> {
    let storage = &cycle.state.storage;
    let mut volumes = Vec::new();
    for key in named_claims(cycle.pod) {
        let Some(claim) = storage.claims.get(&key) else {
            return Err(format!("persistentvolumeclaim {:?} not found", key.name));
        };
        if let Some(name) = &claim.volume_name {
            let volume =
                storage.volumes().get(name).ok_or_else(|| format!("persistentvolume {name:?} not found"))?;
            volumes.push(&**volume);
            continue;
        }
        let class = &claim.flavor.class;
        if class.is_empty() {
            return Err("PersistentVolumeClaim had no pv name and storageClass name".into());
        }
        match storage.classes.get(class) {
            None => return Err(format!("storageclass.storage.k8s.io {class:?} not found")),
            Some(class) if class.waits_for_consumer => {}
            Some(_) => return Err("PersistentVolume had no name".into()),
        }
    }
    Ok(volumes)
}

/// The filter for a pod with a volume that names its zones or regions.
struct Zones {
    refused: NodeSet,
}

fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    let nodes = &cycle.state.nodes;
    let matching = |key: &str, values: &[Str]| {
        nodes.matching_all(&[Requirement {
            key: key.into(),
            operator: Operator::In,
            values: values.to_vec(),
        }])
    };
    let mut allowed: Option<NodeSet> = None;
    for volume in bound_volumes(cycle).ok()? {
        for (key, stand_in) in LABELS {
            let Some(label) = volume.labels.get(key) else { continue };
            // A volume that spans zones lists them as `a__b`. A label with an empty entry is ignored.
            let values: Vec<Str> = label.split("__").map(|value| value.trim().into()).collect();
            if values.iter().any(Str::is_empty) {
                continue;
            }
            let mut near = matching(stand_in, &values);
            nodes.topology(key).labelled().remove_from(&mut near);
            near.unite(&matching(key, &values));
            allowed.get_or_insert_with(|| near.clone()).intersect(&near);
        }
    }
    let allowed = allowed?;
    // A node with none of the labels is taken to be in a cluster without zones.
    let mut refused = NodeSet::default();
    LABELS.iter().for_each(|(key, _)| nodes.topology(key).labelled().add_to(&mut refused));
    refused.subtract(&allowed);
    Some(Box::new(Zones { refused }))
}

impl Filter for Zones {
    fn sift(&self, sieve: &mut Sieve) {
        sieve.reject(&self.refused, WRONG_ZONE);
    }

    fn judge(&self, slot: Slot, _: Overlay<'_>) -> Reasons {
        WRONG_ZONE.when(self.refused.contains(slot))
    }

    fn details(&self, _: Slot) -> Vec<String> {
        vec!["is outside the zone of one of the pod's volumes".into()]
    }
}
