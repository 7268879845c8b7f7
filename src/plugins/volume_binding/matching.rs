//! Matches waiting claims to existing volumes, on one node or on many at once.

use std::sync::Arc;

use crate::model::{Node, Selector, Set, Str, Volume, VolumeClaim, VolumeFlavor};
use crate::plugins::Verdicts;
use crate::state::{NodeSet, State, VolumeAffinity, VolumeSearch};

/// Up to this many node affinities, as when volumes are zonal, one node answers for all that are like it.
const FEW_AFFINITIES: usize = 16;

/// All of a claim that decides which free volumes suit it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    flavor: VolumeFlavor,
    bytes: i64,
    access_modes: Vec<Str>,
    selector: Option<Selector>,
}

impl Shape {
    pub fn of(claim: &VolumeClaim) -> Self {
        Self {
            flavor: claim.flavor.clone(),
            bytes: claim.bytes,
            access_modes: claim.access_modes.clone(),
            selector: claim.selector.clone(),
        }
    }
}

/// The volume that names the claim or is reserved for it. Such a claim takes no other volume.
pub(super) fn held_volume<'a>(state: &'a State, claim: &'a VolumeClaim) -> Option<&'a Arc<Volume>> {
    let mut held = state.storage.volumes_held_for(claim);
    held.find(|volume| volume.flavor == claim.flavor && volume.bytes >= claim.bytes && !volume.is_deleting)
}

/// A pod's waiting claims that draw on the same free volumes, so that each leaves fewer for the next.
pub(super) struct Competitors<'a> {
    state: &'a State,
    /// In the order in which they choose, which is smallest first.
    searches: Vec<VolumeSearch<'a>>,
}

impl<'a> Competitors<'a> {
    pub fn new(state: &'a State, claims: impl Iterator<Item = &'a VolumeClaim>) -> Self {
        let free = state.storage.free_volumes();
        Self { state, searches: claims.map(|claim| free.search(claim)).collect() }
    }

    /// The volume that each claim gets on the node, if it gets one.
    pub fn choose(&self, node: &Node) -> impl Iterator<Item = Option<&'a Arc<Volume>>> {
        let mut taken: Set<&Str> = Set::default();
        self.searches.iter().map(move |search| {
            let volume = search.smallest_on(node, |volume| taken.contains(&volume.name))?;
            if self.searches.len() > 1 {
                taken.insert(&volume.name);
            }
            Some(volume)
        })
    }

    /// For each claim, those of `nodes` where it gets no volume.
    ///
    /// On a node of `unprovisionable`, any claim that goes without refuses the node for the same
    /// reason. There the result may name all the claims, to save finding out which it is.
    pub fn lacking(
        &self,
        nodes: &NodeSet,
        unprovisionable: &NodeSet,
        cache: &Verdicts<Vec<Shape>>,
    ) -> Vec<NodeSet> {
        let all_nodes = &self.state.nodes;
        let mut lacking = vec![NodeSet::default(); self.searches.len()];
        if let Some(affinities) = self.few_affinities() {
            // Nodes that satisfy the same affinities see the same volumes.
            let boundaries =
                affinities.into_iter().flatten().map(|affinity| all_nodes.matching_any(affinity));
            for alike in partition(nodes, boundaries) {
                let Some(node) = alike.first().and_then(|slot| all_nodes.get(slot)) else { continue };
                for (volume, lacking) in self.choose(node).zip(&mut lacking) {
                    if volume.is_none() {
                        lacking.unite(&alike);
                    }
                }
            }
            return lacking;
        }

        // With local volumes each node is different, but binding a volume changes the answer for one only.
        let shapes = self.searches.iter().map(|search| Shape::of(search.claim)).collect();
        let has_all = |slot| Some(self.choose(all_nodes.get(slot)?).all(|volume| volume.is_some()));
        let short = cache.failing(&shapes, self.state, nodes, has_all);
        if self.searches.len() == 1 {
            return vec![short];
        }
        lacking.fill(short.and(unprovisionable));
        for slot in short.minus(unprovisionable).iter() {
            let Some(node) = all_nodes.get(slot) else { continue };
            for (volume, lacking) in self.choose(node).zip(&mut lacking) {
                lacking.set(slot, volume.is_none());
            }
        }
        lacking
    }

    /// The node affinities of the volumes that the claims might take, unless there are many.
    pub fn few_affinities(&self) -> Option<Vec<&'a VolumeAffinity>> {
        if self.searches.iter().any(|search| search.has_more_affinities_than(FEW_AFFINITIES)) {
            return None;
        }
        let mut distinct = Vec::new();
        for affinity in self.searches.iter().flat_map(VolumeSearch::affinities) {
            if !distinct.contains(&affinity) {
                distinct.push(affinity);
            }
            if distinct.len() > FEW_AFFINITIES {
                return None;
            }
        }
        Some(distinct)
    }
}

/// Divides the nodes so that each part lies wholly inside or wholly outside each of the boundaries.
pub(super) fn partition(nodes: &NodeSet, boundaries: impl IntoIterator<Item = NodeSet>) -> Vec<NodeSet> {
    let mut parts = vec![nodes.clone()];
    for boundary in boundaries {
        for at in 0..parts.len() {
            if parts[at].intersects(&boundary) && !parts[at].is_subset(&boundary) {
                let inside = parts[at].split_off(&boundary);
                parts.push(inside);
            }
        }
    }
    parts
}
