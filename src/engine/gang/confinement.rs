//! Which part of the network a gang's members must share, or would like to.

use crate::model::{GroupTopology, Map, Pod, Str, Tier, TopologyWish, is_label_key};
use crate::plugins::MAX_TOPOLOGY_LEVELS;
use crate::state::{Gang, NodeSet, Nodes, Slot};

/// The configured levels, and one more that a gang may prefer.
pub(super) const MAX_DEPTH: usize = MAX_TOPOLOGY_LEVELS + 1;

/// A node's value at each level. It is `None` where the node lacks the label.
type Address = Vec<Option<Str>>;

/// A gang's topology request, in any form, resolved against the configured levels.
#[derive(Clone)]
pub(super) struct Confinement {
    /// Keys of node labels, widest first.
    pub levels: Vec<Str>,
    /// On how many of those levels the members must agree. It is 0 if they only prefer to be close.
    pub required: usize,
    /// The PodGroup asked for it. Otherwise it applies only to the members whose annotations do.
    is_for_all: bool,
    /// The part of their address that the placed members share. It is `None` until there are any.
    home: Option<Address>,
}

/// The narrower of two keys. Unless both are among the levels, nothing says that one lies within the other.
fn narrower(levels: &[Str], known: Option<Str>, new: &Str) -> Result<Str, String> {
    if !is_label_key(new) {
        return Err(format!("the topology level {new:?} is not a label key"));
    }
    let Some(known) = known.filter(|known| known != new) else { return Ok(new.clone()) };
    let depth = |key: &Str| levels.iter().position(|level| level == key);
    match (depth(&known), depth(new)) {
        (Some(first), Some(second)) => Ok(levels[first.max(second)].clone()),
        _ => Err(format!("it asks for both {known} and {new}, and topologyLevels does not list them both")),
    }
}

/// The level that Volcano's tier stands for, or `None` if the tier is wider than them all.
fn level_of(tier: &Tier, levels: &[Str]) -> Result<Option<Str>, String> {
    match tier {
        Tier::Number(_) if levels.is_empty() => {
            Err("spec.networkTopology names a tier, and the scheduler's configuration has no topologyLevels"
                .into())
        }
        Tier::Number(number) => Ok(levels.len().checked_sub(*number).and_then(|at| levels.get(at)).cloned()),
        Tier::Name(name) => {
            let is_named = |level: &&Str| *level == name || level.rsplit('/').next() == Some(name);
            Ok(Some(levels.iter().find(is_named).unwrap_or(name).clone()))
        }
    }
}

impl Confinement {
    /// `None` if the gang may run anywhere. An error says why its request cannot be honoured.
    pub fn of(gang: &Gang, configured: &[Str], nodes: &Nodes) -> Result<Option<Self>, String> {
        let (mut required, mut preferred) = (None, None);
        for membership in gang.members().filter_map(|pod| pod.gang.as_ref()) {
            match &membership.topology {
                TopologyWish::None => {}
                TopologyWish::ChosenByKueue => return Ok(None),
                TopologyWish::Levels { required: must, preferred: should } => {
                    if let Some(key) = must.as_ref().filter(|key| Some(*key) != required.as_ref()) {
                        required = Some(narrower(configured, required, key)?);
                    }
                    // A preference cannot contradict anything, so the first one stands.
                    preferred = preferred.or_else(|| should.clone());
                }
            }
        }
        let of_group = gang.group.as_ref().and_then(|group| group.spec.topology.as_ref());
        let key = match of_group {
            Some(GroupTopology::Key(key)) => Some(key.clone()),
            Some(GroupTopology::Within(tier)) => level_of(tier, configured)?,
            Some(GroupTopology::Soft) | None => None,
        };
        if let Some(key) = key {
            required = Some(narrower(configured, required, &key)?);
        }
        let mut levels = match required.as_ref().or(preferred.as_ref()) {
            Some(key) if !configured.contains(key) => vec![key.clone()],
            None if of_group.is_none() => return Ok(None),
            _ => configured.to_vec(),
        };
        levels.extend(preferred.filter(|key| !levels.contains(key)));
        if levels.is_empty() {
            return Ok(None);
        }
        let required =
            levels.iter().position(|level| Some(level) == required.as_ref()).map_or(0, |at| at + 1);
        let mut confinement = Self { levels, required, is_for_all: of_group.is_some(), home: None };
        confinement.home = confinement.find_home(gang, nodes);
        Ok(Some(confinement))
    }

    /// Whether the member must be in the gang's domain.
    pub fn covers(&self, member: &Pod) -> bool {
        self.is_for_all || member.gang.as_ref().is_some_and(|member| member.topology != TopologyWish::None)
    }

    pub fn has_home(&self) -> bool {
        self.home.is_some()
    }

    fn address(&self, nodes: &Nodes, slot: Slot) -> Address {
        let node = nodes.get(slot);
        self.levels.iter().map(|key| node.and_then(|node| node.labels.get(key)).cloned()).collect()
    }

    /// Nodes can be relabelled under a running gang. Its domain is then the one that has most of its members.
    fn find_home(&self, gang: &Gang, nodes: &Nodes) -> Option<Address> {
        let placed = gang.placed.iter().filter(|(pod, slot)| self.covers(pod) && nodes.get(*slot).is_some());
        let mut addresses: Vec<_> = placed.map(|(_, slot)| self.address(nodes, *slot)).collect();
        addresses.retain(|address| self.required == 0 || address[self.required - 1].is_some());
        let mut counts: Map<&[Option<Str>], usize> = Map::default();
        for address in &addresses {
            *counts.entry(&address[..self.required]).or_default() += 1;
        }
        let (domain, _) = counts.into_iter().max_by_key(|(domain, count)| (*count, *domain))?;
        let mut inside = addresses.iter().filter(|address| address.starts_with(domain));
        let mut home = inside.next()?.clone();
        for address in inside {
            home.truncate(home.iter().zip(address).take_while(|(ours, theirs)| ours == theirs).count());
        }
        Some(home)
    }

    /// The nodes whose address starts so.
    fn region(&self, nodes: &Nodes, start: &[Option<Str>]) -> NodeSet {
        let mut region = nodes.live().clone();
        for (key, value) in self.levels.iter().zip(start) {
            let topology = nodes.topology(key);
            match value {
                Some(value) => {
                    region.intersect(&topology.nodes_with(value).map(|set| set.to_set()).unwrap_or_default());
                }
                None => topology.labelled().remove_from(&mut region),
            }
        }
        region
    }

    /// Every node that a confined member might be given.
    pub fn widest_region(&self, nodes: &Nodes) -> NodeSet {
        match (&self.home, self.required.checked_sub(1)) {
            (_, None) => nodes.live().clone(),
            (Some(home), Some(_)) => self.region(nodes, &home[..self.required]),
            (None, Some(level)) => nodes.topology(&self.levels[level]).labelled().to_set(),
        }
    }

    /// Where a gang that has begun looks for more room: among its placed members, and then ever further out.
    pub fn regions_around_home(&self, nodes: &Nodes) -> Vec<NodeSet> {
        let Some(home) = &self.home else { return vec![self.widest_region(nodes)] };
        (self.required..=home.len()).rev().map(|depth| self.region(nodes, &home[..depth])).collect()
    }

    /// The required domain that the node is in.
    pub fn domain_of(&self, nodes: &Nodes, slot: Slot) -> NodeSet {
        self.region(nodes, &self.address(nodes, slot)[..self.required])
    }

    /// Whether confined members may have these nodes.
    pub fn allows(&self, nodes: &Nodes, slots: &[Slot]) -> bool {
        let Some(first) = slots.first() else { return true };
        let domain = self.domain_of(nodes, *first).and(&self.widest_region(nodes));
        slots.iter().all(|slot| domain.contains(*slot))
    }

    /// Names the node's required domain as a label selector would.
    pub fn describe(&self, nodes: &Nodes, slot: Slot) -> String {
        let labels = self.levels.iter().zip(self.address(nodes, slot)).take(self.required);
        let named: Vec<_> = labels.filter_map(|(key, value)| Some(format!("{key}={}", value?))).collect();
        named.join(",")
    }
}
