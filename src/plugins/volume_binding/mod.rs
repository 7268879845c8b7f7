//! VolumeBinding: bound volumes must reach the node, and waiting claims must find or get one there.

mod matching;
mod provisioning;
mod score;

use std::sync::Arc;

use super::{
    Cycle, Declaration, Enabled, Eviction, Filter, Filtering, ObjectChange, Overlay, Point, PreFilter,
};
use super::{Prepared, Reads, Reason, Reasons, Scoring, Sieve, Verdicts, Wake};
use crate::model::{Kind, Map, Node, Pod, Set, Str, Volume, VolumeClaim, VolumeFlavor};
use crate::state::{NodeSet, Slot, State, Storage};
use matching::{Competitors, Shape, held_volume};
use provisioning::{Provisionable, Size};

pub(super) const PLUGIN: Declaration = Declaration {
    name: "VolumeBinding",
    enabled: Enabled::ByDefault,
    pre_enqueue: None,
    filter: Some(Filtering {
        pre_filter: Some(PreFilter::Checks(pre_filter)),
        prepare,
        reads: Reads::Anything,
        might_pass: None,
    }),
    score: Some(Scoring { default_weight: 1, score: score::score }),
    other_points: &[Point::PreScore, Point::Reserve, Point::PreBind],
    wakes: &[
        Wake::Object(CLAIM_KINDS, ObjectChange::concerns),
        Wake::Object(&[Kind::CSIDriver, Kind::CSIStorageCapacity], ObjectChange::always),
    ],
};

/// The kinds that decide which volume a claim has, or can get.
pub(super) const CLAIM_KINDS: &[Kind] =
    &[Kind::PersistentVolume, Kind::PersistentVolumeClaim, Kind::StorageClass];

const OUT_OF_REACH: Reason =
    Reason::Fixed("node(s) didn't match PersistentVolume's node affinity", Eviction::CannotHelp);
const NO_VOLUME: Reason =
    Reason::Fixed("node(s) didn't find available persistent volumes to bind", Eviction::CannotHelp);
const NO_SPACE: Reason = Reason::Fixed("node(s) did not have enough free storage", Eviction::CannotHelp);
const VOLUME_MISSING: Reason = Reason::Fixed(
    "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)",
    Eviction::CannotHelp,
);

/// Answers about single nodes, which last until the node's volumes or storage capacity change.
#[derive(Default)]
pub(crate) struct Cache {
    /// Which nodes have a free volume for each of a list of claims.
    free_volumes: Verdicts<Vec<Shape>>,
    /// Which nodes have the space to provision a claim.
    space: Verdicts<Size>,
    scores: score::ScoreCache,
}

/// What must be written before the pod can be bound.
#[derive(Clone, Debug, Default)]
pub struct VolumePlan {
    /// Claims that take an existing volume.
    pub bindings: Vec<(Arc<VolumeClaim>, Arc<Volume>)>,
    /// Claims for which a volume is to be made.
    pub provisions: Vec<Arc<VolumeClaim>>,
}

impl VolumePlan {
    pub fn claims(&self) -> impl Iterator<Item = &Arc<VolumeClaim>> {
        self.bindings.iter().map(|(claim, _)| claim).chain(&self.provisions)
    }
}

/// Whether the claim gets its volume only once a node has been chosen.
fn is_delayed(storage: &Storage, claim: &VolumeClaim) -> bool {
    claim.volume_name.is_none()
        && storage.classes.get(&claim.flavor.class).is_some_and(|class| class.waits_for_consumer)
}

/// Every claim must exist and be usable. One that is not bound must be waiting for the scheduler's choice of node.
fn pre_filter(cycle: &Cycle<'_>) -> Result<(), String> {
    let (pod, storage) = (cycle.pod, &cycle.state.storage);
    let mut has_immediate = false;
    for (key, is_ephemeral) in pod.volume_claims() {
        let name = &key.name;
        let Some(claim) = storage.claims.get(&key) else {
            return Err(if is_ephemeral {
                format!(
                    "waiting for ephemeral volume controller to create the persistentvolumeclaim {name:?}"
                )
            } else {
                format!("persistentvolumeclaim {name:?} not found")
            });
        };
        if claim.is_lost {
            let volume = claim.volume_name.as_deref().unwrap_or_default();
            return Err(format!(
                "persistentvolumeclaim {name:?} bound to non-existent persistentvolume {volume:?}"
            ));
        }
        if claim.is_deleting {
            return Err(format!("persistentvolumeclaim {name:?} is being deleted"));
        }
        if is_ephemeral && claim.controller_uid.as_ref() != Some(&pod.uid) {
            return Err(format!("PVC {key} was not created for pod {} (pod is not owner)", pod.key));
        }
        has_immediate |= !claim.is_bound && !is_delayed(storage, claim);
    }
    if has_immediate { Err("pod has unbound immediate PersistentVolumeClaims".into()) } else { Ok(()) }
}

/// Whether a pod on the node can use the volume.
pub(crate) fn reaches(volume: &Volume, node: &Node) -> bool {
    volume.node_affinity.as_ref().is_none_or(|affinity| affinity.matches(node))
}

/// A claim that has no volume yet.
struct Unbound<'a> {
    claim: &'a Arc<VolumeClaim>,
    source: Source<'a>,
}

/// Where an unbound claim looks for its volume.
enum Source<'a> {
    /// It has been sent to a provisioner already, for this node.
    Selected(&'a Str),
    /// This volume names it. On a node that cannot use the volume, it must be provisioned.
    Held(&'a Arc<Volume>),
    /// It takes a free volume where there is one, and must be provisioned elsewhere.
    Free,
}

/// A pod's claims, sorted by what each needs.
struct Claims<'a> {
    state: &'a State,
    bound: Vec<&'a Arc<VolumeClaim>>,
    /// Those that have a selected node, then the others from the smallest up, which is upstream's order.
    unbound: Vec<Unbound<'a>>,
    /// The claims that take free volumes, grouped by flavor, each group with its positions in `unbound`.
    competitors: Vec<(Vec<usize>, Competitors<'a>)>,
}

impl<'a> Claims<'a> {
    fn of(state: &'a State, pod: &Pod) -> Self {
        let (mut bound, mut unbound, mut waiting) = (Vec::new(), Vec::new(), Vec::new());
        // One claim may back two of a pod's volumes, and still needs only one PersistentVolume.
        let mut seen = Set::default();
        for claim in pod.volume_claims().filter_map(|(key, _)| state.storage.claims.get(&key)) {
            if claim.is_bound {
                bound.push(claim);
            } else if let Some(node) = state.storage.selected_node(claim) {
                unbound.push(Unbound { claim, source: Source::Selected(node) });
            } else if seen.insert(&claim.key) {
                waiting.push(claim);
            }
        }
        waiting.sort_by_key(|claim| claim.bytes);
        let mut by_flavor: Map<&VolumeFlavor, Vec<usize>> = Map::default();
        for claim in waiting {
            let source = held_volume(state, claim).map_or(Source::Free, Source::Held);
            if matches!(source, Source::Free) {
                by_flavor.entry(&claim.flavor).or_default().push(unbound.len());
            }
            unbound.push(Unbound { claim, source });
        }
        let mut competitors = Vec::new();
        for positions in by_flavor.into_values() {
            let group = Competitors::new(state, positions.iter().map(|at| &**unbound[*at].claim));
            competitors.push((positions, group));
        }
        Self { state, bound, unbound, competitors }
    }

    fn volume_of(&self, claim: &VolumeClaim) -> Option<&'a Arc<Volume>> {
        self.state.storage.volumes().get(claim.volume_name.as_ref()?)
    }

    /// The existing volume that each of `unbound` gets on the node. One that gets none must be provisioned.
    fn volumes_on(&self, node: &Node) -> Vec<Option<&'a Arc<Volume>>> {
        let held = |unbound: &Unbound<'a>| match unbound.source {
            Source::Held(volume) if reaches(volume, node) => Some(volume),
            _ => None,
        };
        let mut volumes: Vec<_> = self.unbound.iter().map(held).collect();
        for (positions, group) in &self.competitors {
            for (at, volume) in positions.iter().zip(group.choose(node)) {
                volumes[*at] = volume;
            }
        }
        volumes
    }

    /// Those of `nodes` that cannot use the volume.
    fn out_of_reach(&self, volume: &Volume, nodes: &NodeSet) -> NodeSet {
        match &volume.node_affinity {
            Some(affinity) => nodes.minus(&self.state.nodes.matching_any(affinity)),
            None => NodeSet::default(),
        }
    }
}

/// The writes that put the pod's claims on a node that has passed the filter.
pub(crate) fn plan(state: &State, pod: &Pod, node: &Node) -> VolumePlan {
    let claims = Claims::of(state, pod);
    let mut plan = VolumePlan::default();
    for (Unbound { claim, .. }, volume) in claims.unbound.iter().zip(claims.volumes_on(node)) {
        match volume {
            Some(volume) => plan.bindings.push((Arc::clone(claim), Arc::clone(volume))),
            None => plan.provisions.push(Arc::clone(claim)),
        }
    }
    plan
}

/// The filter for a pod that has claims.
struct Binding<'a> {
    claims: Claims<'a>,
    cache: &'a Cache,
    /// One for each of `claims.unbound`.
    provisionable: Vec<Provisionable>,
}

fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    cycle.pod.volume_claims().next()?;
    let cache = &cycle.caches.volumes;
    let claims = Claims::of(cycle.state, cycle.pod);
    let provisionable = claims
        .unbound
        .iter()
        .map(|unbound| Provisionable::of(cycle.state, unbound.claim, &cache.space))
        .collect();
    Some(Box::new(Binding { claims, cache, provisionable }))
}

impl Binding<'_> {
    /// The first bound claim that the node cannot use, and why.
    fn judge_bound(&self, node: &Node) -> Option<(&VolumeClaim, Reason)> {
        self.claims.bound.iter().find_map(|claim| match self.claims.volume_of(claim) {
            None => Some((&***claim, VOLUME_MISSING)),
            Some(volume) => (!reaches(volume, node)).then_some((&***claim, OUT_OF_REACH)),
        })
    }

    /// The first unbound claim that can get no volume on the node, and why.
    fn judge_unbound(&self, slot: Slot, node: &Node) -> Option<(&VolumeClaim, Reason)> {
        for Unbound { claim, source } in &self.claims.unbound {
            if matches!(source, Source::Selected(chosen) if **chosen != node.name) {
                return Some((claim, NO_VOLUME));
            }
        }
        for (at, volume) in self.claims.volumes_on(node).into_iter().enumerate() {
            if volume.is_none()
                && let Some(reason) = self.provisionable[at].refusal(slot)
            {
                return Some((self.claims.unbound[at].claim, reason));
            }
        }
        None
    }

    /// What `judge_bound` does, for all the nodes at once. Returns those that pass.
    fn sift_bound(&self, sieve: &mut Sieve) -> NodeSet {
        let mut passing = sieve.alive.clone();
        for claim in &self.claims.bound {
            let Some(volume) = self.claims.volume_of(claim) else {
                sieve.note(&passing, VOLUME_MISSING);
                return NodeSet::default();
            };
            let refused = self.claims.out_of_reach(volume, &passing);
            sieve.note(&refused, OUT_OF_REACH);
            passing.subtract(&refused);
        }
        passing
    }

    /// What `judge_unbound` does, for all of `nodes` at once. Returns those that pass.
    fn sift_unbound(&self, mut nodes: NodeSet, sieve: &mut Sieve) -> NodeSet {
        for unbound in &self.claims.unbound {
            if let Source::Selected(name) = unbound.source {
                let chosen = self.claims.state.nodes.slot(name).into_iter().collect();
                sieve.note(&nodes.minus(&chosen), NO_VOLUME);
                nodes.intersect(&chosen);
            }
        }
        // Where every claim could be provisioned, it does not matter which volumes are free.
        let mut doubtful = NodeSet::default();
        for provisionable in &self.provisionable {
            doubtful.unite(&nodes.minus(&provisionable.roomy));
        }
        if doubtful.is_empty() {
            return nodes;
        }
        for (lacking, provisionable) in self.lacking_volumes(&doubtful).iter().zip(&self.provisionable) {
            let refused = lacking.and(&nodes).minus(&provisionable.roomy);
            sieve.note(&refused.minus(&provisionable.allowed), NO_VOLUME);
            sieve.note(&refused.and(&provisionable.allowed), NO_SPACE);
            nodes.subtract(&refused);
        }
        nodes
    }

    /// For each unbound claim, those of `nodes` where it gets no existing volume.
    fn lacking_volumes(&self, nodes: &NodeSet) -> Vec<NodeSet> {
        let mut lacking = Vec::new();
        let mut unprovisionable = nodes.clone();
        for (unbound, provisionable) in self.claims.unbound.iter().zip(&self.provisionable) {
            unprovisionable.subtract(&provisionable.allowed);
            lacking.push(match unbound.source {
                Source::Selected(_) => nodes.clone(),
                Source::Held(volume) => self.claims.out_of_reach(volume, nodes),
                Source::Free => NodeSet::default(),
            });
        }
        for (positions, group) in &self.claims.competitors {
            let found = group.lacking(nodes, &unprovisionable, &self.cache.free_volumes);
            for (at, nodes) in positions.iter().zip(found) {
                lacking[*at] = nodes;
            }
        }
        lacking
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
        let reaching = self.sift_bound(sieve);
        // A node can fail for its bound and its unbound claims, and a message counts it under both.
        let suspects = if sieve.is_recording() { sieve.alive.clone() } else { reaching.clone() };
        let passing = self.sift_unbound(suspects, sieve);
        sieve.alive = passing.and(&reaching);
    }

    fn judge(&self, slot: Slot, _: Overlay<'_>) -> Reasons {
        self.failures(slot).map(|(_, reason)| reason).collect()
    }

    fn details(&self, slot: Slot) -> Vec<String> {
        let describe = |(claim, reason): (&VolumeClaim, Reason)| match reason {
            VOLUME_MISSING => format!("the volume of claim {} does not exist", claim.key),
            OUT_OF_REACH => format!("cannot reach the volume of claim {}", claim.key),
            NO_SPACE => format!(
                "has too little storage to provision claim {}: {}",
                claim.key,
                provisioning::shortage(self.claims.state, claim, slot)
            ),
            _ => format!("has no free volume for claim {}, and none can be provisioned", claim.key),
        };
        self.failures(slot).map(describe).collect()
    }
}
