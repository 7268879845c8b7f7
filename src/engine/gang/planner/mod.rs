//! Finds a place for every member that a gang is missing, or finds that there is none.
//!
//! The planner changes nothing. It works inside a transaction that it then drops, and returns a [`Plan`].
//!
//! 1. `cohort` groups the members that are alike, and counts how many of each every node could take. These counts
//!    only rule places out and put them in order. The ordinary filters have the last word on every placement.
//! 2. `domains` orders the racks and blocks that the counts allow, if the gang cares where it runs.
//! 3. `search` places the members inside one of those, and backtracks within a bound.
//! 4. If they fit nowhere, `eviction` looks for victims, and `shortfall` says what is lacking.

mod cohort;
mod domains;
mod eviction;
mod search;
mod shortfall;

use std::sync::Arc;
use std::time::Duration;

pub(super) use cohort::{Cohort, has_claims, held};
pub(in crate::engine) use eviction::Leads;
pub use shortfall::Shortfall;

use super::confinement::Confinement;
use crate::config::Config;
use crate::engine::judge::Choice;
use crate::engine::{Engine, Options, Transaction};
use crate::model::{GangId, Map, Pod, Str};
use crate::plugins::PluginSet;
use crate::plugins::eviction_policy::EvictionPolicy;
use crate::state::{NodeSet, Quorum, Slot, State};
use cohort::Room;
use domains::Domains;

/// How many domains of one level may fail before the search moves up a level. The widest level has no such limit.
const MISSES_PER_LEVEL: usize = 16;
/// How many placements one attempt may spend on backtracking, over all domains.
const BACKTRACKING: usize = 8192;

/// What to do so that a gang has its minimum.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// In an order in which each member passes its filters.
    pub seats: Vec<Seat>,
    /// The pods that must be gone first. Some may be leaving already.
    pub victims: Vec<Arc<Pod>>,
}

/// One member's node.
#[derive(Clone, Debug)]
pub struct Seat {
    pub pod: Arc<Pod>,
    pub slot: Slot,
    /// The member's index in [`Task::cohorts`].
    cohort: usize,
}

/// A gang that has enough members to reach its minimum, and what the filters say about them.
pub(in crate::engine) struct Task {
    pub(super) id: GangId,
    /// The most constrained come first.
    pub(super) cohorts: Vec<Cohort>,
    /// How many of them must be placed.
    pub(super) missing: Quorum,
    pub(super) confinement: Option<Confinement>,
    /// The node for which each member was nominated, by the member's name.
    pub(super) nominations: Map<Str, Slot>,
    pub(super) config: Arc<Config>,
    pub(super) options: Options,
}

impl Task {
    /// The filters that have something to say about any member.
    pub fn filters(&self) -> PluginSet {
        self.cohorts.iter().fold(PluginSet::default(), |all, cohort| all.or(cohort.filters))
    }

    /// Whether placing one member can open a node to another. Otherwise a member that fits nowhere never will.
    fn is_relational(&self) -> bool {
        self.cohorts.iter().any(Cohort::is_relational)
    }

    fn room<'a>(&'a self, state: &'a State, cohort: &'a Cohort) -> Room<'a> {
        Room::new(state, &self.config.profiles[cohort.profile], cohort, self.options.eviction_policy)
    }

    /// Whether the minimum could be met if `takes` members of each cohort were placed.
    fn could_suffice(&self, takes: impl Fn(&Cohort) -> usize) -> bool {
        let mut missing = self.missing.clone();
        let mut total = 0;
        for cohort in &self.cohorts {
            let count = takes(cohort);
            total += count;
            if let Some(role) = cohort.role {
                missing.roles[role].1 = missing.roles[role].1.saturating_sub(count);
            }
        }
        total >= missing.total && missing.roles.iter().all(|(_, count)| *count == 0)
    }

    /// The nodes that the gang may use at all.
    fn widest_region(&self, state: &State) -> NodeSet {
        match &self.confinement {
            Some(confinement) => confinement.widest_region(&state.nodes),
            None => state.nodes.live().clone(),
        }
    }

    /// The confinement, if the gang has one and has yet to choose its domain.
    fn open_choice(&self) -> Option<&Confinement> {
        self.confinement.as_ref().filter(|confinement| !confinement.has_home())
    }
}

/// A count of the work that planning has done. The engine reads no clock, so this stands in for one.
#[derive(Clone, Copy, Default)]
pub(in crate::engine) struct Effort {
    /// Placements and evictions that were tried.
    steps: usize,
    /// Nodes and residents that were counted.
    glances: usize,
}

impl Effort {
    /// Roughly how long the work takes on one core.
    pub fn time(self) -> Duration {
        Duration::from_nanos(5_000 + 2_000 * self.steps as u64 + 25 * self.glances as u64)
    }
}

/// One attempt's search. Each method either leaves a whole plan in the transaction, or leaves it as it was.
pub(in crate::engine) struct Planner<'a> {
    transaction: Transaction<'a>,
    task: &'a Task,
    pub effort: Effort,
    /// How many more placements may be spent on backtracking.
    backtracking: usize,
    /// The only nodes on which to look for victims, if not all.
    focus: Option<NodeSet>,
}

impl<'a> Planner<'a> {
    pub fn new(engine: &'a mut Engine, task: &'a Task, now: Duration) -> Self {
        let members: usize = task.cohorts.iter().map(|cohort| cohort.members.len()).sum();
        let effort = Effort { steps: task.cohorts.len() + members / 4, glances: 0 };
        Self { transaction: engine.transaction(now), task, effort, backtracking: BACKTRACKING, focus: None }
    }

    /// Plans within the free room. Failing that, it evicts whom the policy allows, if one is given.
    pub fn plan(&mut self, policy: Option<&dyn EvictionPolicy>) -> Option<Plan> {
        let start = self.transaction.savepoint();
        let plan = match self.take_nominated_nodes().or_else(|| self.use_free_room()) {
            Some(seats) => Some(Plan { seats, victims: Vec::new() }),
            None => policy.and_then(|policy| self.make_room(policy)),
        };
        self.transaction.roll_back_to(&start);
        plan
    }

    /// Whether the work so far is many times what placing the gang takes, so that no further domain is tried.
    fn is_exhausted(&self) -> bool {
        self.effort.steps > 50_000 + 32 * self.task.missing.total
    }

    fn place_at(&mut self, pod: &Arc<Pod>, slot: Slot) -> bool {
        self.effort.steps += 1;
        self.transaction.try_place(pod, &[slot].into_iter().collect(), Choice::First).is_some()
    }

    /// Puts the members on the nodes that an earlier plan cleared for them.
    fn take_nominated_nodes(&mut self) -> Option<Vec<Seat>> {
        let task = self.task;
        let mut unplaced = Vec::new();
        for (index, cohort) in task.cohorts.iter().enumerate() {
            for pod in &cohort.members {
                if let Some(slot) =
                    task.nominations.get(&pod.key.name).filter(|at| cohort.reach.contains(**at))
                {
                    unplaced.push(Seat { pod: Arc::clone(pod), slot: *slot, cohort: index });
                }
            }
        }
        let is_complete =
            |seats: &[Seat]| task.missing.clone().less(seats.iter().map(|seat| seat.pod.role())).total == 0;
        let nodes = &self.transaction.state().nodes;
        let confined = unplaced.iter().filter(|seat| task.cohorts[seat.cohort].is_confined);
        let slots: Vec<_> = confined.map(|seat| seat.slot).collect();
        if !is_complete(&unplaced)
            || task.confinement.as_ref().is_some_and(|rule| !rule.allows(nodes, &slots))
        {
            return None;
        }
        let start = self.transaction.savepoint();
        let mut seats = Vec::new();
        // A member may pass its filters only once another is in place, so the rest are tried again.
        loop {
            let before = seats.len();
            seats.extend(unplaced.extract_if(.., |seat| self.place_at(&seat.pod, seat.slot)));
            if seats.len() == before || !task.is_relational() || self.is_exhausted() {
                break;
            }
        }
        if is_complete(&seats) {
            return Some(seats);
        }
        self.transaction.roll_back_to(&start);
        None
    }

    fn use_free_room(&mut self) -> Option<Vec<Seat>> {
        let task = self.task;
        if let Some(confinement) = task.open_choice() {
            return self.choose_domain(confinement);
        }
        let state = self.transaction.state();
        let regions = match &task.confinement {
            Some(confinement) => confinement.regions_around_home(&state.nodes),
            None => vec![state.nodes.live().clone()],
        };
        regions.iter().find_map(|region| if self.has_room_in(region) { self.search(region) } else { None })
    }

    /// False only if the members certainly do not fit.
    fn has_room_in(&mut self, region: &NodeSet) -> bool {
        let (task, state) = (self.task, self.transaction.state());
        self.effort.glances += task.cohorts.iter().map(|c| c.open.len().min(c.members.len())).sum::<usize>();
        task.could_suffice(|cohort| {
            task.room(state, cohort).total(&cohort.confined(&cohort.open, region), cohort.members.len())
        })
    }

    /// Counts the free room in every domain.
    fn free_domains(&mut self, confinement: &Confinement) -> Domains {
        let (task, state) = (self.task, self.transaction.state());
        let rooms: Vec<_> = task.cohorts.iter().map(|cohort| task.room(state, cohort)).collect();
        let domains =
            Domains::new(state, task, confinement, |cohort| &cohort.open, |at, slot| rooms[at].on(slot));
        self.effort.glances += domains.glances();
        domains
    }

    /// Tries the narrowest level first, within it the tightest domain, and within that the fewest children.
    fn choose_domain(&mut self, confinement: &Confinement) -> Option<Vec<Seat>> {
        if !self.has_room_in(&confinement.widest_region(&self.transaction.state().nodes)) {
            return None;
        }
        let domains = self.free_domains(confinement);
        let mut misses = vec![0; confinement.levels.len() + 1];
        for domain in domains.that_take(self.task.missing.total) {
            let is_widest = domain.depth == confinement.required;
            if self.is_exhausted() || (misses[domain.depth] >= MISSES_PER_LEVEL && !is_widest) {
                continue;
            }
            for core in domains.cores(domain) {
                if self.has_room_in(&core)
                    && let Some(seats) = self.search_greedily(&core)
                {
                    return Some(seats);
                }
            }
            if let Some(seats) = self.search(&domains.nodes(domain)) {
                return Some(seats);
            }
            misses[domain.depth] += 1;
        }
        None
    }
}
