//! VolumeZone: a volume labelled with a zone or a region can be used only there.

use super::volume_restrictions::named_claims;
use super::{Cycle, Filter, Overlay, Prepared, Reason, Reasons, Sieve};
use crate::model::{Operator, Requirement, Str, Volume, ZONE_LABEL};
use crate::state::{NodeSet, Slot};

const REGION_LABEL: &str = "topology.kubernetes.io/region";

/// Each label, and the one that stands in for it on a node that lacks it.
const LABELS: [(&str, &str); 4] = [
    ("failure-domain.beta.kubernetes.io/zone", ZONE_LABEL),
    ("failure-domain.beta.kubernetes.io/region", REGION_LABEL),
    (ZONE_LABEL, ZONE_LABEL),
    (REGION_LABEL, REGION_LABEL),
];

fn bound_volumes<'a>(cycle: &Cycle<'a>) -> Result<Vec<&'a Volume>, String> {
    let storage = &cycle.state.storage;
    let mut volumes = Vec::new();
    for key in named_claims(cycle.pod) {
        let claim = storage
            .claims
            .get(&key)
            .ok_or_else(|| format!("persistentvolumeclaim {:?} not found", key.name))?;
        let class = &claim.flavor.class;
        match (&claim.volume_name, storage.classes.get(class)) {
            (Some(name), _) => {
                volumes.push(
                    &**storage
                        .volumes()
                        .get(name)
                        .ok_or_else(|| format!("persistentvolume {name:?} not found"))?,
                );
            }
            (None, _) if class.is_empty() => {
                return Err("PersistentVolumeClaim had no pv name and storageClass name".into());
            }
            (None, None) => return Err(format!("storageclass.storage.k8s.io {class:?} not found")),
            (None, Some(class)) if class.waits_for_consumer => {}
            (None, Some(_)) => return Err("PersistentVolume had no name".into()),
        }
    }
    Ok(volumes)
}

pub fn pre_filter(cycle: &Cycle<'_>) -> Result<(), String> {
    bound_volumes(cycle).map(drop)
}

struct Zones {
    refused: NodeSet,
}

pub fn prepare<'a>(cycle: &Cycle<'a>) -> Prepared<'a> {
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
        sieve.reject(&self.refused, Reason::VolumeZone);
    }

    fn judge(&self, slot: Slot, _: Overlay<'_>) -> Reasons {
        self.refused.contains(slot).then_some(Reason::VolumeZone).into_iter().collect()
    }

    fn details(&self, _: Slot) -> Vec<String> {
        vec!["is outside the zone of one of the pod's volumes".into()]
    }
}
