//! Follows each of a pod's claims to its class, its volumes and its provisioner.

use std::sync::Arc;

use crate::model::{
    Key, Pod, StorageClass, Str, Volume, VolumeClaim, counted, driver_of_provisioner, format_amount, nearest,
};
use crate::simulate::{Code, Trouble};
use crate::state::State;

/// How many volumes are told of one by one.
const MAX_VOLUMES: usize = 8;
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// Why a claim can get no volume on any node.
pub(super) struct Finding {
    pub trouble: Trouble,
    /// The claim, if it needs an existing volume and none suits it.
    unserved: Option<Key>,
}

impl Finding {
    /// What is wrong with each volume that came close. It looks at every volume, so it is not for a list of pods.
    pub fn volumes(&self, state: &State) -> Vec<String> {
        let claim = self.unserved.as_ref().and_then(|key| state.storage.claims.get(key));
        claim.map(|claim| unsuitable_volumes(state, claim)).unwrap_or_default()
    }
}

fn finding(cause: String, fix: impl Into<String>) -> Option<Finding> {
    Some(Finding { trouble: Trouble::new(Code::Storage, cause).with_fix(fix), unserved: None })
}

fn claims<'a>(state: &'a State, pod: &'a Pod) -> impl Iterator<Item = &'a Arc<VolumeClaim>> {
    pod.volume_claims().filter_map(|(key, _)| state.storage.claims.get(&key))
}

/// The first of the pod's claims that no node could serve.
pub(super) fn obstacle(state: &State, pod: &Pod) -> Option<Finding> {
    pod.volume_claims().find_map(|(key, is_ephemeral)| match state.storage.claims.get(&key) {
        Some(claim) => examine(state, claim),
        None if is_ephemeral => finding(
            format!("its ephemeral claim {key} has not been created"),
            "check the namespace's quotas and kube-controller-manager",
        ),
        None => missing_claim(state, &key),
    })
}

fn missing_claim(state: &State, key: &Key) -> Option<Finding> {
    let known = || state.storage.claims.keys();
    let siblings = known().filter(|other| other.namespace == key.namespace).map(|other| other.name.as_str());
    let fix = match (nearest(&key.name, siblings), known().filter(|other| other.name == key.name).min()) {
        (Some(meant), _) => format!("did you mean {meant:?}?"),
        (_, Some(other)) => {
            format!("create it there; a pod cannot use {other}, which is in another namespace")
        }
        _ => "create it".into(),
    };
    finding(format!("the claim {key} does not exist"), fix)
}

fn examine(state: &State, claim: &VolumeClaim) -> Option<Finding> {
    let (storage, key, class_name) = (&state.storage, &claim.key, &claim.flavor.class);
    if claim.is_deleting {
        return finding(
            format!("the claim {key} is being deleted"),
            "let the deletion finish, and create it again",
        );
    }
    if let Some(name) = &claim.volume_name {
        return examine_named_volume(state, claim, name);
    }
    if let Some(node) = claim.selected_node.as_ref().filter(|node| state.nodes.slot(node).is_none()) {
        let cause =
            format!("the annotation {SELECTED_NODE} of claim {key} names the node {node}, which is gone");
        return finding(
            cause,
            format!("run kubectl annotate pvc -n {} {} {SELECTED_NODE}-", key.namespace, key.name),
        );
    }
    let class = storage.classes.get(class_name);
    if let Some(class) = class.filter(|class| class.can_provision()) {
        return examine_class(state, claim, class);
    }
    let search = storage.free_volumes().search(claim);
    let is_held =
        storage.volumes_held_for(claim).any(|volume| search.suits(volume) && volume.bytes >= claim.bytes);
    if is_held || search.smallest().is_some() {
        let waits = class.is_some_and(|class| class.waits_for_consumer);
        let cause = format!("the claim {key} has not been bound, although a volume suits it");
        return if waits { None } else { finding(cause, "if that lasts, check kube-controller-manager") };
    }
    let found = match class {
        None if class_name.is_empty() => finding(
            format!("the claim {key} has no storage class, and no free volume suits it"),
            "give it a storageClassName, or mark a StorageClass as the default",
        ),
        None => {
            let mut names: Vec<_> = storage.classes.keys().map(Str::as_str).collect();
            names.sort_unstable();
            let fix = match nearest(class_name, names.iter().copied()) {
                Some(meant) => format!("did you mean {meant:?}? Create the claim again with that class"),
                None if names.is_empty() => "create that StorageClass".into(),
                None => format!("create it, or use one of {}", names.join(", ")),
            };
            finding(
                format!("the claim {key} names the StorageClass {class_name:?}, which does not exist"),
                fix,
            )
        }
        Some(_) => finding(
            format!("no free volume suits the claim {key}, and its class {class_name} has no provisioner"),
            format!("add a volume of that class with at least {}", format_amount("storage", claim.bytes)),
        ),
    };
    found.map(|found| Finding { unserved: Some(key.clone()), ..found })
}

fn examine_named_volume(state: &State, claim: &VolumeClaim, name: &Str) -> Option<Finding> {
    let key = &claim.key;
    let Some(volume) = state.storage.volumes().get(name) else {
        return finding(
            format!("the volume {name} of claim {key} does not exist"),
            "restore the volume, or create the claim again",
        );
    };
    if !claim.is_bound {
        let why = flaw(state, claim, volume).unwrap_or("has not been bound to it yet".into());
        return finding(
            format!("the claim {key} asks for the volume {name}, which {why}"),
            "correct the claim or the volume",
        );
    }
    let affinity = volume.node_affinity.as_ref()?;
    if state.nodes.matching_any(affinity).is_empty() {
        let cause = format!(
            "the volume {name} of claim {key} can be used only where {}, and no node is there",
            reach(volume)
        );
        return finding(cause, "bring such a node back, or delete the claim and its data");
    }
    None
}

fn examine_class(state: &State, claim: &VolumeClaim, class: &StorageClass) -> Option<Finding> {
    if !class.waits_for_consumer {
        return Some(Finding { trouble: waiting_for(state, claim, class), unserved: None });
    }
    let has_nowhere =
        class.allowed_topologies.as_ref().is_some_and(|allowed| state.nodes.matching_any(allowed).is_empty());
    if has_nowhere && state.storage.free_volumes().search(claim).smallest().is_none() {
        let cause = format!(
            "no node is in the allowedTopologies of {}, the class of claim {}",
            class.name, claim.key
        );
        return finding(cause, "add a node there, or use another class");
    }
    None
}

fn waiting_for(state: &State, claim: &VolumeClaim, class: &StorageClass) -> Trouble {
    let (key, provisioner) = (&claim.key, &class.provisioner);
    let events = format!("read its answer with kubectl describe pvc -n {} {}", key.namespace, key.name);
    let drivers = &state.storage.drivers;
    let fix = match nearest(provisioner, drivers.keys().map(Str::as_str)) {
        _ if drivers.get(driver_of_provisioner(provisioner)).is_some() => events,
        Some(meant) => format!("no CSIDriver has that name; did you mean {meant:?}?"),
        None => format!("check that it is installed, as no CSIDriver has that name, and {events}"),
    };
    Trouble::new(Code::Storage, format!("the claim {key} waits for its provisioner, {provisioner}"))
        .with_fix(fix)
}

/// The trouble of a pod for which a scheduler has chosen a node, and whose volume has not been made there yet.
pub(in crate::simulate) fn awaited_provisioner(state: &State, pod: &Pod) -> Option<Trouble> {
    let claim = claims(state, pod).find(|claim| !claim.is_bound && claim.selected_node.is_some())?;
    Some(waiting_for(state, claim, state.storage.classes.get(&claim.flavor.class)?))
}

/// Where the volume can be used, in words.
fn reach(volume: &Volume) -> String {
    let terms = volume.node_affinity.iter().flat_map(|affinity| &affinity.terms);
    let terms = terms.map(|term| term.labels.iter().map(ToString::to_string).collect::<Vec<_>>().join(","));
    terms.collect::<Vec<_>>().join(" or ")
}

/// How the pod's claims tie it to some nodes, none of which can take it.
pub(super) fn confinement(state: &State, pod: &Pod) -> Option<String> {
    claims(state, pod).find_map(|claim| {
        let key = &claim.key;
        if let Some(node) = claim.selected_node.as_ref().filter(|_| !claim.is_bound) {
            return Some(format!(
                "the claim {key} is being provisioned for {node}, which cannot take the pod"
            ));
        }
        let volume = state.storage.volumes().get(claim.volume_name.as_ref()?)?;
        volume.node_affinity.as_ref()?;
        Some(format!(
            "the volume of claim {key} can be used only where {}, and no node there can take the pod",
            reach(volume)
        ))
    })
}

/// What keeps the claim from having the volume, as the end of a sentence about the volume.
fn flaw(state: &State, claim: &VolumeClaim, volume: &Volume) -> Option<String> {
    let size = |bytes| format_amount("storage", bytes);
    if let Some(holder) = volume.claim.as_ref().filter(|holder| !holder.names(claim)) {
        let is_alive = state.storage.claims.get(&holder.key()).is_some_and(|other| holder.names(other));
        return Some(match is_alive || holder.uid.is_empty() {
            true => format!("belongs to the claim {}", holder.key()),
            false => "is Released: it still names a claim that was deleted, so remove its claimRef".into(),
        });
    }
    if volume.is_deleting {
        return Some("is being deleted".into());
    }
    if volume.flavor.class != claim.flavor.class {
        return Some(format!("is of the class {:?}", volume.flavor.class));
    }
    if volume.bytes < claim.bytes {
        return Some(format!(
            "is too small: it has {}, and the claim asks for {}",
            size(volume.bytes),
            size(claim.bytes)
        ));
    }
    if let Some(mode) = claim.access_modes.iter().find(|mode| !volume.access_modes.contains(mode)) {
        return Some(format!(
            "has the access mode {}, and the claim asks for {mode}",
            volume.access_modes.join(", ")
        ));
    }
    if volume.flavor != claim.flavor {
        return Some("has another volumeMode or attributes class".into());
    }
    if let Some(selector) = claim.selector.as_ref().filter(|selector| !selector.matches(&volume.labels)) {
        return Some(format!("lacks the labels {selector}"));
    }
    (!volume.is_available && volume.claim.is_none()).then(|| "is not Available".into())
}

/// The volumes of the claim's class, or failing those the free ones of any class, each with its flaw.
fn unsuitable_volumes(state: &State, claim: &VolumeClaim) -> Vec<String> {
    let all = || state.storage.volumes().values();
    let mut volumes: Vec<_> = all().filter(|volume| volume.flavor.class == claim.flavor.class).collect();
    if volumes.is_empty() {
        volumes = all().filter(|volume| volume.is_available).collect();
    }
    let is_in_use = |volume: &Volume| {
        volume.claim.as_ref().is_some_and(|holder| {
            state.storage.claims.get(&holder.key()).is_some_and(|other| holder.names(other))
        })
    };
    volumes.sort_by_cached_key(|volume| (is_in_use(volume), &volume.name));
    let described = volumes
        .iter()
        .take(MAX_VOLUMES)
        .filter_map(|volume| Some(format!("the volume {} {}", volume.name, flaw(state, claim, volume)?)));
    let rest = volumes
        .len()
        .checked_sub(MAX_VOLUMES + 1)
        .map(|more| format!("{} will not do either", counted(more + 1, "other volume")));
    described.chain(rest).collect()
}
