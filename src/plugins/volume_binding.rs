//! VolumeBinding: bound volumes must reach the node, and waiting claims must find or get one there.

use std::sync::Arc;

use super::{Cycle, Filter, Overlay, Prepared, Reason, Reasons, Sieve, Verdicts};
use crate::model::{
    Node, NodeSelector, Pod, Selector, StorageCapacity, Str, Volume, VolumeClaim, VolumeFlavor,
};
use crate::state::{NodeSet, Slot, State, Storage};

/// All of a claim that decides which free volumes suit it.
type Shape = (VolumeFlavor, i64, Vec<Str>, Option<Selector>);

/// Which nodes have a free volume for each of a list of claims.
#[derive(Default)]
pub struct Cache(Verdicts<Vec<Shape>>);

/// What must be written before the pod can be bound.
#[derive(Clone, Debug, Default)]
pub struct VolumePlan {
    pub bindings: Vec<(Arc<VolumeClaim>, Arc<Volume>)>,
    pub provisions: Vec<Arc<VolumeClaim>>,
}

impl VolumePlan {
    pub fn claims(&self) -> impl Iterator<Item = &Arc<VolumeClaim>> {
        self.bindings.iter().map(|(claim, _)| claim).chain(&self.provisions)
    }
}

fn is_delayed(storage: &Storage, claim: &VolumeClaim) -> bool {
    claim.volume_name.is_none()
        && storage.classes.get(&claim.flavor.class).is_some_and(|class| class.waits_for_consumer)
}

pub(super) fn pre_filter(cycle: &Cycle<'_>) -> Result<(), String> {
    let (pod, storage) = (cycle.pod, &cycle.state.storage);
    let mut has_immediate = false;
    for (key, is_ephemeral) in pod.volume_claims() {
        let name = &key.name;
        return Err(match storage.claims.get(&key) {
            None if is_ephemeral => {
                format!(
                    "waiting for ephemeral volume controller to create the persistentvolumeclaim {name:?}"
                )
            }
            None => format!("persistentvolumeclaim {name:?} not found"),
            Some(claim) if claim.is_lost => {
                let volume = claim.volume_name.as_deref().unwrap_or_default();
                format!("persistentvolumeclaim {name:?} bound to non-existent persistentvolume {volume:?}")
            }
            Some(claim) if claim.is_deleting => format!("persistentvolumeclaim {name:?} is being deleted"),
            Some(claim) if is_ephemeral && claim.controller_uid.as_ref() != Some(&pod.uid) => {
                format!("PVC {key} was not created for pod {} (pod is not owner)", pod.key)
            }
            Some(claim) => {
                has_immediate |= !claim.is_bound && !is_delayed(storage, claim);
                continue;
            }
        });
    }
    if has_immediate { Err("pod has unbound immediate PersistentVolumeClaims".into()) } else { Ok(()) }
}

pub fn reaches(volume: &Volume, node: &Node) -> bool {
    volume.node_affinity.as_ref().is_none_or(|affinity| affinity.matches(node))
}

/// A pod's claims, sorted by what each needs.
struct Claims<'a> {
    state: &'a State,
    bound: Vec<&'a Arc<VolumeClaim>>,
    /// Already sent to a provisioner, with the node that was chosen.
    selected: Vec<(&'a Arc<VolumeClaim>, &'a Str)>,
    /// Smallest first.
    waiting: Vec<&'a Arc<VolumeClaim>>,
}

impl<'a> Claims<'a> {
    fn of(state: &'a State, pod: &Pod) -> Self {
        let mut claims = Self { state, bound: Vec::new(), selected: Vec::new(), waiting: Vec::new() };
        for claim in pod.volume_claims().filter_map(|(key, _)| state.storage.claims.get(&key)) {
            match state.storage.selected_node(claim) {
                _ if claim.is_bound => claims.bound.push(claim),
                Some(node) => claims.selected.push((claim, node)),
                // One claim may back two of a pod's volumes.
                None if claims.waiting.iter().any(|known| known.key == claim.key) => {}
                None => claims.waiting.push(claim),
            }
        }
        claims.waiting.sort_by_key(|claim| claim.bytes);
        claims
    }

    fn volume_of(&self, claim: &VolumeClaim) -> Option<&'a Arc<Volume>> {
        self.state.storage.volumes().get(claim.volume_name.as_ref()?)
    }

    fn find_volume(&self, claim: &'a VolumeClaim, node: &Node, plan: &VolumePlan) -> Option<&'a Arc<Volume>> {
        let storage = &self.state.storage;
        let could_serve = |volume: &Volume| {
            volume.flavor == claim.flavor
                && volume.bytes >= claim.bytes
                && !volume.is_deleting
                && plan.bindings.iter().all(|(_, chosen)| chosen.name != volume.name)
        };
        if let Some(held) = storage.volumes_held_for(claim).find(|volume| could_serve(volume)) {
            return reaches(held, node).then_some(held);
        }
        storage.smallest_free(&claim.flavor.class, node, claim.bytes, |volume| {
            could_serve(volume)
                && claim.selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
                && claim.access_modes.iter().all(|mode| volume.access_modes.contains(mode))
                && reaches(volume, node)
        })
    }

    fn assign(&self, node: &Node) -> VolumePlan {
        let provisions = self.selected.iter().map(|(claim, _)| Arc::clone(claim)).collect();
        let mut plan = VolumePlan { bindings: Vec::new(), provisions };
        for claim in &self.waiting {
            match self.find_volume(claim, node, &plan) {
                Some(volume) => plan.bindings.push((Arc::clone(claim), Arc::clone(volume))),
                None => plan.provisions.push(Arc::clone(claim)),
            }
        }
        plan
    }

    /// Where a provisioner could make the claim's volume, and where among those it has the space.
    fn provisionable(&self, claim: &VolumeClaim) -> (NodeSet, NodeSet) {
        let (nodes, storage) = (&self.state.nodes, &self.state.storage);
        let class = storage.classes.get(&claim.flavor.class);
        let Some(class) = class.filter(|class| class.can_provision()) else {
            return Default::default();
        };
        let within = |topologies: &NodeSelector| nodes.matching_any(topologies);
        let allowed = class.allowed_topologies.as_ref().map_or_else(|| nodes.live().clone(), within);
        if storage.drivers.get(&class.provisioner).is_none_or(|driver| !driver.publishes_capacity) {
            return (allowed.clone(), allowed);
        }
        let mut roomy = NodeSet::default();
        let is_enough = |capacity: &&Arc<StorageCapacity>| capacity.largest_volume >= Some(claim.bytes);
        for selector in storage.capacities_of(&class.name).filter(is_enough).filter_map(|c| c.nodes.as_ref())
        {
            nodes.add_matching(selector, &mut roomy);
        }
        roomy.intersect(&allowed);
        (allowed, roomy)
    }
}

/// The writes that put the pod's claims on a node that has passed the filter.
pub fn plan(state: &State, pod: &Pod, node: &Node) -> VolumePlan {
    Claims::of(state, pod).assign(node)
}

struct Binding<'a> {
    claims: Claims<'a>,
    cache: &'a Cache,
    provisionable: Vec<(&'a VolumeClaim, (NodeSet, NodeSet))>,
}

pub(super) fn prepare<'a>(cycle: &Cycle<'a>, cache: &'a Cache) -> Prepared<'a> {
    cycle.pod.volume_claims().next()?;
    let claims = Claims::of(cycle.state, cycle.pod);
    let unbound = claims.selected.iter().map(|(claim, _)| claim).chain(&claims.waiting);
    let provisionable = unbound.map(|claim| (&***claim, claims.provisionable(claim))).collect();
    Some(Box::new(Binding { claims, cache, provisionable }))
}

impl Binding<'_> {
    fn judge_bound(&self, node: &Node) -> Option<(&VolumeClaim, Reason)> {
        self.claims.bound.iter().find_map(|claim| match self.claims.volume_of(claim) {
            None => Some((&***claim, Reason::VolumeMissing)),
            Some(volume) => (!reaches(volume, node)).then_some((&***claim, Reason::VolumeAffinity)),
        })
    }

    fn judge_unbound(&self, slot: Slot, node: &Node) -> Option<(&VolumeClaim, Reason)> {
        if let Some((claim, _)) = self.claims.selected.iter().find(|(_, chosen)| **chosen != node.name) {
            return Some((claim, Reason::NoVolumeToBind));
        }
        let plan = self.claims.assign(node);
        let mut needed =
            self.provisionable.iter().filter(|(claim, _)| plan.provisions.iter().any(|c| c.key == claim.key));
        needed.find_map(|(claim, (allowed, roomy))| match (allowed.contains(slot), roomy.contains(slot)) {
            (false, _) => Some((*claim, Reason::NoVolumeToBind)),
            (true, has_room) => (!has_room).then_some((*claim, Reason::NoStorageSpace)),
        })
    }

    /// The nodes that pass among `nodes`, found without judging each where that can be avoided.
    fn passing(&self, mut nodes: NodeSet) -> NodeSet {
        let Claims { state, bound, selected, waiting } = &self.claims;
        for claim in bound {
            let Some(volume) = self.claims.volume_of(claim) else { return NodeSet::default() };
            volume
                .node_affinity
                .iter()
                .for_each(|affinity| nodes.intersect(&state.nodes.matching_any(affinity)));
        }
        for (_, name) in selected {
            nodes.intersect(&state.nodes.slot(name).into_iter().collect());
        }
        // Where every claim could be provisioned, it does not matter which volumes are free.
        let mut sure = self.provisionable.iter().fold(nodes.clone(), |sure, (_, (_, roomy))| sure.and(roomy));
        nodes.subtract(&sure);
        let is_ordinary = |claim: &&Arc<VolumeClaim>| state.storage.volumes_held_for(claim).next().is_none();
        if selected.is_empty() && waiting.iter().all(is_ordinary) && !nodes.is_empty() {
            let shape = |c: &&Arc<VolumeClaim>| {
                (c.flavor.clone(), c.bytes, c.access_modes.clone(), c.selector.clone())
            };
            let has_all = |slot| Some(self.claims.assign(state.nodes.get(slot)?).provisions.is_empty());
            let short = self.cache.0.failing(&waiting.iter().map(shape).collect(), state, &nodes, has_all);
            sure.unite(&nodes.minus(&short));
            // What is left can pass only by mixing free volumes with provisioned ones.
            nodes = NodeSet::default();
            self.provisionable.iter().for_each(|(_, (_, roomy))| nodes.unite(&short.and(roomy)));
        }
        sure.extend(nodes.iter().filter(|slot| self.judge(*slot, Overlay::default()).is_empty()));
        sure
    }

    fn failures(&self, slot: Slot) -> impl Iterator<Item = (&VolumeClaim, Reason)> {
        let node = self.claims.state.nodes.get(slot);
        node.into_iter()
            .flat_map(move |node| [self.judge_bound(node), self.judge_unbound(slot, node)])
            .flatten()
    }
}

impl Filter for Binding<'_> {
    fn sift(&self, sieve: &mut Sieve) {
        let passing = self.passing(sieve.alive.clone());
        if sieve.is_recording() {
            sieve.judge_each(&sieve.alive.minus(&passing), |slot| self.judge(slot, Overlay::default()));
        }
        sieve.alive.intersect(&passing);
    }

    fn judge(&self, slot: Slot, _: Overlay<'_>) -> Reasons {
        self.failures(slot).map(|(_, reason)| reason).collect()
    }

    fn details(&self, slot: Slot) -> Vec<String> {
        let describe = |(claim, reason): (&VolumeClaim, Reason)| match reason {
            Reason::VolumeMissing => format!("the volume of claim {} does not exist", claim.key),
            Reason::VolumeAffinity => format!("cannot reach the volume of claim {}", claim.key),
            Reason::NoStorageSpace => format!("has too little storage to provision claim {}", claim.key),
            _ => format!("has no free volume for claim {}, and none can be provisioned", claim.key),
        };
        self.failures(slot).map(describe).collect()
    }
}
