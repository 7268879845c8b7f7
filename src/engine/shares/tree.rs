//! The tree of queues, with running totals of what each uses.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::amounts::{Amounts, Resource};
use super::layout::Terms;
use crate::model::{DEFAULT_QUEUE, Interned, Key, Map, QueueStatus, ROOT_QUEUE, Str, TeamQueue};

/// A queue's index in the [`Tree`], and the number of its line. It stays the same for as long as the queue has pods.
pub(super) type TeamId = usize;

pub(super) const ROOT: TeamId = 0;
/// Counts the pods that are in no queue. It is not part of the tree.
pub(super) const OUTSIDE: TeamId = 1;

/// A running pod's place among its queue's possible victims. The least goes first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Seniority {
    pub priority: i32,
    pub bound_at: Reverse<i64>,
    pub pod: Key,
}

/// Sums over some pods.
#[derive(Clone, Default)]
pub(super) struct Tally {
    /// Pods that have a node or are nominated for one, and are not leaving.
    pub used: Amounts,
    /// The part of that which is only nominated.
    pub nominated: Amounts,
    /// Pods that are being deleted or evicted, and still hold their room.
    pub leaving: Amounts,
    /// Jobs that have been called `Unschedulable`, and that an autoscaler may therefore be adding nodes for.
    pub unschedulable: Amounts,
}

/// One queue. It may be one that pods name and that does not exist.
#[derive(Default)]
pub(super) struct Team {
    pub name: Interned<Str>,
    pub object: Option<Arc<TeamQueue>>,
    pub terms: Terms,
    /// Over its own pods only.
    pub own: Tally,
    /// Over its own pods and those of all the queues below it.
    pub total: Tally,
    /// What its pending pods ask for. Victims count too, because their controllers will replace them.
    pub waiting: Amounts,
    /// The part of that which is for pending pods, and how many those are.
    pub pending: Amounts,
    pub pending_pods: usize,
    /// The part of its own use that its jobs got by reclaim. See [`Charge::is_earned`](super::charges::Charge).
    pub earned: Amounts,
    /// How many pods name it.
    pub pods: usize,
    /// Its bound pods that are not leaving.
    pub running: BTreeSet<Seniority>,
    /// What is guaranteed to the queues below it, and idle.
    pub idle_below: Amounts,
    /// What it would take if it could, within its capability.
    pub demand: Amounts,
    /// What it is owed now.
    pub share: Amounts,
    /// Its use divided by its share, in the resource where that is highest.
    pub ratio: f64,
    /// The demand has changed here or below, so the shares below are out of date.
    pub is_stale: bool,
    /// Its own line has a pod.
    pub has_line: bool,
    /// How many lines have a pod, here and below.
    pub lines: usize,
    /// The status that was last asked for.
    pub status: Option<QueueStatus>,
    /// How many of its pods have been reclaimed.
    pub reclaimed: u64,
}

impl Team {
    /// What is kept for it and the queues below it, and is idle.
    pub fn idle_guarantee(&self, resource: Resource) -> i128 {
        (self.terms.kept.get(resource) - self.total.used.get(resource)).max(self.idle_below.get(resource))
    }

    /// The resources in which a job of this size is held against the queue's share.
    ///
    /// Most queues state only their GPUs. Their part of the CPU then follows from weights that nobody has thought
    /// about, and must not stand between them and those GPUs. So if a job takes anything that its queue states, only
    /// that counts.
    pub fn measures(&self, job: &Amounts) -> impl Iterator<Item = (Resource, i128)> {
        let is_stated = |resource| self.terms.stated.get(resource) > 0;
        let takes_stated = job.iter().any(|(resource, _)| is_stated(resource));
        job.iter().filter(move |(resource, _)| !takes_stated || is_stated(*resource))
    }
}

/// Every queue, by index and by name.
pub(super) struct Tree {
    pub teams: Vec<Team>,
    pub by_name: Map<Str, TeamId>,
    /// The indexes of queues that have gone.
    vacant: Vec<TeamId>,
    pub capacity: Amounts,
    /// How many resources there are.
    pub resources: usize,
    pub has_guarantees: bool,
    pub has_capabilities: bool,
    /// The queues without children that use more than their share of something.
    pub borrowers: BTreeSet<TeamId>,
}

impl Default for Tree {
    fn default() -> Self {
        let mut tree = Self {
            teams: vec![Team { name: Interned::new(ROOT_QUEUE.into()), ..Team::default() }, Team::default()],
            by_name: [(ROOT_QUEUE.into(), ROOT)].into_iter().collect(),
            vacant: Vec::new(),
            capacity: Amounts::default(),
            resources: 0,
            has_guarantees: false,
            has_capabilities: false,
            borrowers: BTreeSet::new(),
        };
        tree.find_or_add(&DEFAULT_QUEUE.into());
        tree
    }
}

impl Tree {
    /// A new name is a missing queue until [`lay_out`](Self::lay_out) finds an object for it.
    pub fn find_or_add(&mut self, name: &Str) -> TeamId {
        if let Some(id) = self.by_name.get(name) {
            return *id;
        }
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.teams.push(Team::default());
            self.teams.len() - 1
        });
        self.teams[id] =
            Team { name: Interned::new(name.clone()), terms: Terms::missing(name), ..Team::default() };
        self.teams[ROOT].terms.children.push(id);
        self.by_name.insert(name.clone(), id);
        id
    }

    /// Forgets a missing queue once no pod names it.
    pub fn drop_if_unused(&mut self, id: TeamId) {
        let team = &self.teams[id];
        if team.pods == 0 && team.terms.is_missing() {
            let name = Str::clone(&team.name);
            self.set_ready(id, false);
            self.teams[ROOT].terms.children.retain(|child| *child != id);
            self.by_name.remove(&name);
            self.teams[id] = Team::default();
            self.vacant.push(id);
        }
    }

    /// The queue, its parent and so on up to the root.
    pub fn path(&self, id: TeamId) -> impl Iterator<Item = TeamId> {
        std::iter::successors(Some(id), |id| self.teams[*id].terms.parent)
    }

    pub fn is_within(&self, id: TeamId, ancestor: TeamId) -> bool {
        self.path(id).any(|above| above == ancestor)
    }

    /// The queue and all below it, each before its children.
    pub fn subtree(&self, id: TeamId) -> Vec<TeamId> {
        let (mut order, mut stack) = (Vec::new(), vec![id]);
        while let Some(id) = stack.pop() {
            order.push(id);
            stack.extend(self.teams[id].terms.children.iter().rev());
        }
        order
    }

    fn for_path(&mut self, id: TeamId, mut change: impl FnMut(&mut Team)) {
        let mut next = Some(id);
        while let Some(id) = next {
            change(&mut self.teams[id]);
            next = self.teams[id].terms.parent;
        }
    }

    /// Adds to one of the sums of a [`Tally`] other than its use if `sign` is 1, and subtracts if it is -1.
    pub fn shift(&mut self, id: TeamId, sum: fn(&mut Tally) -> &mut Amounts, amounts: &Amounts, sign: i128) {
        sum(&mut self.teams[id].own).shift(amounts, sign);
        self.for_path(id, |team| sum(&mut team.total).shift(amounts, sign));
    }

    /// The same for its use, and all that follows from that. Shares stay as they are, so it also serves for trials.
    pub fn shift_use(&mut self, id: TeamId, amounts: &Amounts, sign: i128) {
        self.teams[id].own.used.shift(amounts, sign);
        for (resource, amount) in amounts.iter() {
            let mut change_below = 0;
            self.for_path(id, |team| {
                let before = team.idle_guarantee(resource);
                *team.total.used.at(resource) += sign * amount;
                if change_below != 0 {
                    *team.idle_below.at(resource) += change_below;
                }
                change_below = team.idle_guarantee(resource) - before;
            });
        }
        let mut next = Some(id);
        while let Some(id) = next {
            self.update_ratio(id);
            next = self.teams[id].terms.parent;
        }
    }

    pub fn update_ratio(&mut self, id: TeamId) {
        let team = &mut self.teams[id];
        let ratios =
            team.total.used.iter().map(|(resource, used)| used as f64 / team.share.get(resource) as f64);
        let was_over = team.ratio > 1.0;
        team.ratio = ratios.fold(0.0, f64::max);
        if team.ratio > 1.0 && !was_over && team.terms.is_sound && team.terms.children.is_empty() {
            self.borrowers.insert(id);
        } else if team.ratio <= 1.0 && was_over {
            self.borrowers.remove(&id);
        }
    }

    /// The queue's demand has changed.
    pub fn mark_stale(&mut self, id: TeamId) {
        self.for_path(id, |team| team.is_stale = true);
        self.teams[ROOT].is_stale = true;
    }

    /// Notes whether the queue's line has a pod.
    pub fn set_ready(&mut self, id: TeamId, has_line: bool) {
        if self.teams.get(id).is_some_and(|team| team.has_line != has_line) {
            self.teams[id].has_line = has_line;
            self.for_path(id, |team| team.lines = if has_line { team.lines + 1 } else { team.lines - 1 });
        }
    }
}
