//! The tree of blocks, racks and nodes, with how many of a gang's members each could take.

use std::cmp::Reverse;
use std::ops::Range;

use super::{Cohort, Task};
use crate::engine::gang::confinement::{Confinement, MAX_DEPTH};
use crate::state::{NodeSet, Slot, State};

/// The nodes that agree on the first `depth` levels. So racks of the same name in two blocks are two domains.
#[derive(Clone)]
pub(super) struct Domain {
    /// 0 for the whole cluster.
    pub depth: usize,
    /// Its part of [`Domains::slots`].
    range: Range<usize>,
    /// Its nodes have the label of its level. Those that lack it are still grouped, as a child of their parent.
    is_labelled: bool,
    /// At most this many members could be placed if the gang took this domain.
    pub takes: usize,
    /// Its room for the gang's largest cohort, which says how tight it is.
    room: usize,
}

/// Every domain that has a node which a confined member could use.
pub(super) struct Domains {
    /// Ordered so that the nodes of each domain are together.
    slots: Vec<Slot>,
    /// By depth.
    levels: Vec<Vec<Domain>>,
    /// The least depth at which the gang may settle.
    required: usize,
    /// The size of the largest confined cohort, and of all of them together.
    sizes: [usize; 2],
}

/// A node's domain at each level, counting from 1. It is 0 where the node has no label.
type Path = [u32; MAX_DEPTH];

fn split(nodes: &[(Path, Slot)], depth: usize) -> Vec<Domain> {
    let mut domains = Vec::new();
    let mut start = 0;
    for run in nodes.chunk_by(|(a, _), (b, _)| a[..depth] == b[..depth]) {
        let is_labelled = depth == 0 || run[0].0[depth - 1] != 0;
        domains.push(Domain { depth, range: start..start + run.len(), is_labelled, takes: 0, room: 0 });
        start += run.len();
    }
    domains
}

impl Domains {
    /// `usable` gives the nodes that a cohort could use, and `room` how many of the cohort at an index one takes.
    pub fn new(
        state: &State,
        task: &Task,
        confinement: &Confinement,
        usable: impl Fn(&Cohort) -> &NodeSet,
        room: impl Fn(usize, Slot) -> usize,
    ) -> Self {
        let confined = || task.cohorts.iter().enumerate().filter(|(_, cohort)| cohort.is_confined);
        let mut candidates = NodeSet::default();
        confined().for_each(|(_, cohort)| candidates.unite(usable(cohort)));
        candidates.intersect(&confinement.widest_region(&state.nodes));
        let mut nodes: Vec<(Path, Slot)> = candidates.iter().map(|slot| (Path::default(), slot)).collect();
        for (depth, key) in confinement.levels.iter().enumerate() {
            let topology = state.nodes.topology(key);
            for (path, slot) in &mut nodes {
                path[depth] = topology.domain(*slot).map_or(0, |domain| domain as u32 + 1);
            }
        }
        nodes.sort_unstable();
        let largest = confined().max_by_key(|(at, cohort)| (cohort.members.len(), Reverse(*at)));
        let mut domains = Self {
            levels: (0..=confinement.levels.len()).map(|depth| split(&nodes, depth)).collect(),
            slots: nodes.into_iter().map(|(_, slot)| slot).collect(),
            required: confinement.required,
            sizes: [
                largest.map_or(0, |(_, cohort)| cohort.members.len()),
                confined().map(|(_, cohort)| cohort.members.len()).sum(),
            ],
        };
        for (at, cohort) in task.cohorts.iter().enumerate() {
            // The room on the nodes before each one. A domain's room is then one subtraction.
            let mut sums = vec![0];
            if cohort.is_confined {
                let mut sum = 0;
                for slot in &domains.slots {
                    sum += if usable(cohort).contains(*slot) { room(at, *slot) } else { 0 };
                    sums.push(sum);
                }
            }
            for domain in domains.levels.iter_mut().flatten() {
                if !cohort.is_confined {
                    domain.takes += cohort.members.len();
                    continue;
                }
                let room = sums[domain.range.end] - sums[domain.range.start];
                domain.takes += room.min(cohort.members.len());
                if largest.is_some_and(|(largest, _)| largest == at) {
                    domain.room = room;
                }
            }
        }
        domains
    }

    /// Roughly how many looks at a node it took to build.
    pub fn glances(&self) -> usize {
        self.slots.len() * (self.levels.len() + 2)
    }

    /// The domains that the gang may take and that could hold so many members, best first.
    ///
    /// One that holds more of the members beyond the minimum is better, because those must join the others later.
    pub fn that_take(&self, members: usize) -> Vec<&Domain> {
        let allowed = self.levels[self.required..].iter().flatten();
        let mut domains: Vec<_> =
            allowed.filter(|domain| domain.is_labelled && domain.takes >= members).collect();
        domains.sort_by_key(|domain| (Reverse(domain.takes), Reverse(domain.depth), domain.room));
        domains
    }

    /// The domains of the widest level that the gang may take.
    pub fn widest(&self) -> impl Iterator<Item = &Domain> {
        self.levels[self.required].iter().filter(|domain| domain.is_labelled)
    }

    pub fn slots(&self, domain: &Domain) -> &[Slot] {
        &self.slots[domain.range.clone()]
    }

    pub fn nodes(&self, domain: &Domain) -> NodeSet {
        self.slots(domain).iter().copied().collect()
    }

    /// Parts of the domain that are worth trying before the whole: the fewest children that hold the largest
    /// cohort, and then the fewest that would hold every member if all were of that size.
    pub fn cores(&self, domain: &Domain) -> Vec<NodeSet> {
        let mut cores: Vec<NodeSet> = Vec::new();
        for members in self.sizes {
            let mut core = NodeSet::default();
            self.add_fewest_children(domain, members, &mut core);
            if core.len() < domain.range.len() && cores.last().is_none_or(|last| last.len() != core.len()) {
                cores.push(core);
            }
        }
        cores
    }

    /// Takes the roomiest children whole, and for what is left over the tightest one that suffices.
    fn add_fewest_children(&self, domain: &Domain, members: usize, core: &mut NodeSet) {
        let Some(level) = self.levels.get(domain.depth + 1).filter(|_| domain.room >= members) else {
            return core.extend(self.slots(domain).iter().copied());
        };
        let first = level.partition_point(|child| child.range.start < domain.range.start);
        let mut children: Vec<_> =
            level[first..].iter().take_while(|child| child.range.end <= domain.range.end).collect();
        children.sort_by_key(|child| Reverse(child.room));
        let mut left = members;
        for (at, child) in children.iter().enumerate() {
            if child.room >= left {
                let tightest = children[at..].iter().rfind(|other| other.room >= left).unwrap_or(child);
                return self.add_fewest_children(tightest, left, core);
            }
            core.extend(self.slots(child).iter().copied());
            left -= child.room;
        }
    }
}
