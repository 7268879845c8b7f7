//! What a queue may not take, however much room the nodes have: more than its capability or that of a queue above
//! it, and what is kept for the guarantees of others.

use smallvec::SmallVec;

use super::amounts::{Amounts, Resource};
use super::catalogue::Catalogue;
use super::tree::{OUTSIDE, ROOT, Team, TeamId, Tree};
use crate::engine::Complaint;
use crate::engine::status::UNSCHEDULABLE;

/// The reason of a pod that more nodes would not help.
pub(super) const LIMIT_REACHED: &str = "QueueLimitReached";

/// What counts against the limits, besides the pods that are staying.
#[derive(Clone, Copy, Default)]
pub(super) struct Counting<'a> {
    pub leaving: bool,
    /// Leaves out the nominees. Each waits for its own victims, and must not have to wait for all the others' too.
    pub skips_nominees: bool,
    pub unschedulable: bool,
    /// The queue of the job that room is held for, and what that job needs.
    pub held: Option<(TeamId, &'a Amounts)>,
}

/// One bound on what a queue may add to its use of one resource.
#[derive(Clone, Copy)]
pub(super) struct Ceiling {
    /// Only pods in or below this queue count against it.
    pub team: TeamId,
    pub resource: Resource,
    /// How much more it allows, which can be negative.
    pub room: i128,
    /// The queue's capability, or `None` if the bound is the size of the cluster.
    pub capability: Option<i128>,
    /// How much of that is kept for other queues' guarantees.
    pub kept: i128,
}

impl Tree {
    fn staying(&self, id: TeamId, resource: Resource, counting: Counting<'_>) -> i128 {
        let total = &self.teams[id].total;
        total.used.get(resource) - if counting.skips_nominees { total.nominated.get(resource) } else { 0 }
    }

    fn counted(&self, id: TeamId, resource: Resource, counting: Counting<'_>) -> i128 {
        let total = &self.teams[id].total;
        let mut sum = self.staying(id, resource, counting);
        if counting.leaving {
            sum += total.leaving.get(resource);
        }
        if counting.unschedulable {
            sum += total.unschedulable.get(resource);
        }
        if let Some((_, need)) = counting.held.filter(|(holder, _)| self.is_within(*holder, id)) {
            sum += need.get(resource);
        }
        sum
    }

    /// From the queue's own up to the cluster's.
    pub fn ceilings(&self, id: TeamId, resource: Resource, counting: Counting<'_>) -> SmallVec<[Ceiling; 2]> {
        let mut ceilings = SmallVec::new();
        // `kept` is guaranteed to queues off the path, and `assured` to this one. Each queue may always have its own
        // guarantee, or two of them could wait for each other once pods outside the queues had taken some room.
        let (mut kept, mut assured) = (0, i128::MIN);
        let mut below: Option<&Team> = None;
        for at in self.path(id) {
            let team = &self.teams[at];
            kept += team.idle_below.get(resource) - below.map_or(0, |child| child.idle_guarantee(resource));
            if let Some(limit) = team.terms.capability_of(resource) {
                let free = limit - self.counted(at, resource, counting);
                let room = free.min(assured.max(free - kept));
                ceilings.push(Ceiling { team: at, resource, room, capability: Some(limit), kept });
            }
            assured =
                assured.max(team.terms.kept.get(resource) - self.staying(at, resource, counting) - kept);
            below = Some(team);
        }
        // Unless something is kept, it is for the nodes to say whether the cluster is full.
        if kept > 0 && !counting.unschedulable {
            let taken = self.counted(ROOT, resource, counting) + self.counted(OUTSIDE, resource, counting);
            let room = assured.max(self.capacity.get(resource) - taken - kept);
            ceilings.push(Ceiling { team: ROOT, resource, room, capability: None, kept });
        }
        ceilings
    }

    /// A ceiling that has no room for the need. A capability is preferred, because more nodes would not lift it.
    pub fn obstacle(&self, id: TeamId, need: &Amounts, counting: Counting<'_>) -> Option<Ceiling> {
        if !self.has_capabilities && !self.has_guarantees {
            return None;
        }
        let too_low = need.iter().flat_map(|(resource, amount)| {
            self.ceilings(id, resource, counting).into_iter().filter(move |ceiling| ceiling.room < amount)
        });
        too_low.min_by_key(|ceiling| ceiling.capability.is_none())
    }

    /// Why the queue could not start a job of this size even in an empty cluster.
    pub fn why_never(&self, id: TeamId, need: &Amounts, catalogue: &Catalogue) -> Option<Complaint> {
        if let Some(bar) = &self.teams[id].terms.bar {
            return Some(bar.clone());
        }
        for team in self.path(id).map(|above| &self.teams[above]) {
            for (resource, limit) in team.terms.capability.iter().copied() {
                if need.get(resource) > limit {
                    let [need, limit] = [need.get(resource), limit].map(|n| catalogue.describe(resource, n));
                    let name = &*team.name;
                    let message =
                        format!("the job needs {need}, and queue {name:?} has a capability of {limit}");
                    return Some(Complaint::new(LIMIT_REACHED, message));
                }
            }
        }
        None
    }

    /// The words have no number that changes as pods come and go, so they are written to each pod only once.
    pub fn complain_of(&self, ceiling: Ceiling, catalogue: &Catalogue) -> Complaint {
        let Some(limit) = ceiling.capability else {
            let name = catalogue.name(ceiling.resource);
            let message =
                format!("the cluster has too little {name} free beyond what is guaranteed to other queues");
            return Complaint::new(UNSCHEDULABLE, message);
        };
        let (name, limit) = (&*self.teams[ceiling.team].name, catalogue.describe(ceiling.resource, limit));
        let mut message = format!("queue {name:?} would exceed its capability of {limit}");
        if ceiling.kept > 0 {
            message += ", counting what is guaranteed to the queues under it";
        }
        Complaint::new(LIMIT_REACHED, message)
    }
}
