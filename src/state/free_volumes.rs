//! The PersistentVolumes that no claim holds, indexed so that finding one for a claim scans few others.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::collections::{CowMap, MultiMap};
use crate::model::{
    Anchor, HOSTNAME_LABEL, Interned, Node, NodeSelector, NodeTerm, Operator, Requirement, Str, Volume,
    VolumeClaim, VolumeFlavor, hash_of,
};

/// A volume's node affinity. `None` means that every node can use the volume.
pub type VolumeAffinity = Option<Interned<NodeSelector>>;

/// Volumes in the order that a claim prefers them: by size, then by name.
type BySize = BTreeMap<(i64, Str), Arc<Volume>>;

/// A hash of a volume's flavor together with one thing that a claim can ask for: an access mode, a
/// label, or nothing in particular. Hashes may collide, so a volume found by one is still tested.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Tag(u64);

impl Tag {
    fn any(flavor: &VolumeFlavor) -> Self {
        Self(hash_of(flavor))
    }

    fn access_mode(flavor: &VolumeFlavor, mode: &Str) -> Self {
        Self(hash_of((flavor, mode)))
    }

    fn label(flavor: &VolumeFlavor, key: &Str, value: &Str) -> Self {
        Self(hash_of((flavor, key, value)))
    }

    fn all_of(volume: &Volume) -> impl Iterator<Item = Self> {
        let flavor = &volume.flavor;
        let modes = volume.access_modes.iter().map(|mode| Self::access_mode(flavor, mode));
        let labels = volume.labels.iter().map(|(key, value)| Self::label(flavor, key, value));
        modes.chain(labels).chain([Self::any(flavor)])
    }
}

/// Every volume that is Available, and neither bound, reserved nor being deleted.
///
/// Volumes with the same node affinity are grouped, so the affinity is tested once for all of them.
#[derive(Clone, Default)]
pub struct FreeVolumes {
    /// Each volume is here once for each of its tags. No group is empty.
    groups: CowMap<(Tag, VolumeAffinity), Arc<BySize>>,
    volumes_per_tag: CowMap<Tag, usize>,
    affinities_by_tag: MultiMap<Tag, VolumeAffinity>,
    /// Finds the affinities that a node may match. Each is filed under its volumes' `Tag::any`, together with
    /// labels of which its nodes must have one.
    affinities_by_node_label: MultiMap<(Tag, Anchor), VolumeAffinity>,
}

/// The term's requirement that names label values and is likely to match the fewest nodes.
fn narrowest_requirement(term: &NodeTerm) -> Option<&Requirement> {
    let naming_values = term.labels.iter().filter(|requirement| requirement.operator == Operator::In);
    naming_values.min_by_key(|requirement| requirement.key != HOSTNAME_LABEL)
}

/// Some labels, as key and value, such that every node that can use the volume has at least one of them. It
/// is `None` if the volume's affinity names no such labels.
pub(super) fn required_node_labels(volume: &Volume) -> Option<Vec<(&Str, &Str)>> {
    let mut labels = Vec::new();
    for term in &volume.node_affinity.as_ref()?.terms {
        let Requirement { key, values, .. } = narrowest_requirement(term)?;
        labels.extend(values.iter().map(|value| (key, value)));
    }
    Some(labels)
}

fn node_anchors(volume: &Volume) -> Vec<Anchor> {
    match required_node_labels(volume) {
        Some(labels) => labels.into_iter().map(|(key, value)| Anchor::label(key, value)).collect(),
        None => vec![Anchor::EVERYTHING],
    }
}

impl FreeVolumes {
    pub(super) fn insert(&mut self, volume: &Arc<Volume>) {
        let affinity = &volume.node_affinity;
        let flavor = Tag::any(&volume.flavor);
        if self.groups.get(&(flavor, affinity.clone())).is_none() {
            for anchor in node_anchors(volume) {
                self.affinities_by_node_label.insert((flavor, anchor), affinity.clone());
            }
        }
        for tag in Tag::all_of(volume) {
            let group = Arc::make_mut(self.groups.get_or_insert_with((tag, affinity.clone()), Arc::default));
            if group.insert((volume.bytes, volume.name.clone()), Arc::clone(volume)).is_none() {
                *self.volumes_per_tag.get_or_insert_with(tag, || 0) += 1;
            }
            if group.len() == 1 {
                self.affinities_by_tag.insert(tag, affinity.clone());
            }
        }
    }

    pub(super) fn remove(&mut self, volume: &Volume) {
        let affinity = &volume.node_affinity;
        for tag in Tag::all_of(volume) {
            let id = (tag, affinity.clone());
            let Some(group) = self.groups.get_mut(&id).map(Arc::make_mut) else { continue };
            if group.remove(&(volume.bytes, volume.name.clone())).is_none() {
                continue;
            }
            if group.is_empty() {
                self.groups.remove(&id);
                self.affinities_by_tag.remove(&tag, affinity);
            }
            let left = self.count(&[tag]) - 1;
            self.volumes_per_tag.set(tag, (left > 0).then_some(left));
        }
        let flavor = Tag::any(&volume.flavor);
        if self.groups.get(&(flavor, affinity.clone())).is_none() {
            for anchor in node_anchors(volume) {
                self.affinities_by_node_label.remove(&(flavor, anchor), affinity);
            }
        }
    }

    /// How many volumes have each of the tags, added up.
    fn count(&self, tags: &[Tag]) -> usize {
        tags.iter().filter_map(|tag| self.volumes_per_tag.get(tag)).sum()
    }

    /// Starts a search from whichever of the claim's demands the fewest volumes meet.
    pub(crate) fn search<'a>(&'a self, claim: &'a VolumeClaim) -> VolumeSearch<'a> {
        let flavor = &claim.flavor;
        let by_mode = claim.access_modes.iter().map(|mode| [Tag::access_mode(flavor, mode)].into());
        let by_label = claim
            .selector
            .iter()
            .flat_map(|selector| selector.requirements())
            .filter(|requirement| requirement.operator == Operator::In)
            .map(|Requirement { key, values, .. }| {
                values.iter().map(|value| Tag::label(flavor, key, value)).collect()
            });
        let narrowest = by_mode.chain(by_label).min_by_key(|tags: &SmallVec<_>| self.count(tags));
        let flavor = Tag::any(flavor);
        VolumeSearch { free: self, claim, flavor, tags: narrowest.unwrap_or_else(|| [flavor].into()) }
    }
}

/// The free volumes that may suit one claim.
pub struct VolumeSearch<'a> {
    free: &'a FreeVolumes,
    pub claim: &'a VolumeClaim,
    flavor: Tag,
    /// Every volume that suits the claim has one of these.
    tags: SmallVec<[Tag; 1]>,
}

impl<'a> VolumeSearch<'a> {
    /// The node affinities of the volumes that may suit the claim. One may come more than once.
    pub(crate) fn affinities(&self) -> impl Iterator<Item = &'a VolumeAffinity> {
        self.tags.iter().flat_map(|tag| self.free.affinities_by_tag.get(tag))
    }

    /// Whether those affinities are certainly more than `limit`. It is quicker than counting them.
    pub(crate) fn has_more_affinities_than(&self, limit: usize) -> bool {
        self.tags.iter().any(|tag| self.free.affinities_by_tag.count(tag) > limit)
    }

    /// The smallest volume that suits the claim, wherever it is.
    pub(crate) fn smallest(&self) -> Option<&'a Arc<Volume>> {
        self.smallest_with(self.affinities(), |_| false)
    }

    /// The smallest volume that suits the claim, that the node can use, and that is not taken.
    pub(crate) fn smallest_on(
        &self,
        node: &Node,
        is_taken: impl Fn(&Volume) -> bool,
    ) -> Option<&'a Arc<Volume>> {
        let affinities = Anchor::all_of_labels(&node.labels)
            .flat_map(|anchor| self.free.affinities_by_node_label.get(&(self.flavor, anchor)))
            .filter(|affinity| affinity.as_ref().is_none_or(|affinity| affinity.matches(node)));
        self.smallest_with(affinities, is_taken)
    }

    fn smallest_with(
        &self,
        affinities: impl Iterator<Item = &'a VolumeAffinity>,
        is_taken: impl Fn(&Volume) -> bool,
    ) -> Option<&'a Arc<Volume>> {
        let groups = affinities.flat_map(|affinity| {
            self.tags.iter().filter_map(|tag| self.free.groups.get(&(*tag, affinity.clone())))
        });
        let best_of_each = groups.filter_map(|group| {
            let mut large_enough = group.range((self.claim.bytes, Str::default())..);
            large_enough.find(|(_, volume)| self.suits(volume) && !is_taken(volume))
        });
        best_of_each.min_by_key(|(size_and_name, _)| *size_and_name).map(|(_, volume)| volume)
    }

    /// Whether the volume has all that the claim asks for, leaving size aside.
    pub(crate) fn suits(&self, volume: &Volume) -> bool {
        let claim = self.claim;
        volume.flavor == claim.flavor
            && claim.access_modes.iter().all(|mode| volume.access_modes.contains(mode))
            && claim.selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
    }
}
