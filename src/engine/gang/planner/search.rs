//! Places a gang's members within one region, so that none is refused because of the order that they came in.
//!
//! The first try gives each member its best node, as for any pod. Scores spread pods out, which can leave no node
//! whole for a larger member. So the next tries pack, and start with the member that was last left over. The
//! last one backtracks: it takes back the latest placement, bans that node for members of that sort, and goes on.

use std::borrow::Cow;
use std::sync::Arc;

use super::{Planner, Seat, Task};
use crate::engine::Savepoint;
use crate::engine::judge::Choice;
use crate::model::Pod;
use crate::state::{NodeSet, Quorum, Slot};

/// How many times the members are packed in a new order before backtracking starts.
const REORDERINGS: usize = 3;

/// Members that are interchangeable, so that only their number on each node matters.
#[derive(Clone, Copy)]
struct Class<'a> {
    cohort: usize,
    members: &'a [Arc<Pod>],
    placed: usize,
}

/// A placement, with what is needed to take it back.
struct Decision {
    before: Savepoint,
    class: usize,
    slot: Slot,
    /// It counted towards its role's minimum.
    is_for_role: bool,
    /// How many bans there were.
    bans: usize,
}

/// What a search does when it cannot go on.
#[derive(Clone, Copy, PartialEq)]
enum Persistence {
    GiveUp,
    /// It places whichever members still fit, to learn how many that is.
    PlaceTheRest,
    /// It backtracks until the planner has made this many steps in all.
    BacktrackUntil(usize),
}

struct Search<'a> {
    task: &'a Task,
    /// By cohort.
    allowed: Vec<Cow<'a, NodeSet>>,
    classes: Vec<Class<'a>>,
    missing: Quorum,
    decisions: Vec<Decision>,
    /// Each is a class and a node that takes no more of its members.
    bans: Vec<(usize, Slot)>,
    /// The first class of which a member found no node.
    first_stuck: Option<usize>,
    is_relational: bool,
}

/// Whether a member with this role would bring the gang nearer to its minimum.
pub(super) fn is_wanted(missing: &Quorum, role: Option<usize>) -> bool {
    let for_roles: usize = missing.roles.iter().map(|(_, count)| count).sum();
    missing.total > for_roles || role.is_some_and(|role| missing.roles[role].1 > 0)
}

/// Counts a member that [`is_wanted`]. Returns whether it counted towards its role's minimum.
pub(super) fn count_member(missing: &mut Quorum, role: Option<usize>) -> bool {
    missing.total -= 1;
    let Some(role) = role.filter(|role| missing.roles[*role].1 > 0) else { return false };
    missing.roles[role].1 -= 1;
    true
}

impl<'a> Search<'a> {
    fn new(task: &'a Task, region: &NodeSet) -> Self {
        let mut classes = Vec::new();
        for (index, cohort) in task.cohorts.iter().enumerate() {
            let size = if cohort.is_uniform { cohort.members.len() } else { 1 };
            classes.extend(cohort.members.chunks(size).map(|members| Class {
                cohort: index,
                members,
                placed: 0,
            }));
        }
        Self {
            task,
            allowed: task.cohorts.iter().map(|cohort| cohort.confined(&cohort.reach, region)).collect(),
            classes,
            missing: task.missing.clone(),
            decisions: Vec::new(),
            bans: Vec::new(),
            first_stuck: None,
            is_relational: task.is_relational(),
        }
    }

    fn role_of(&self, class: usize) -> Option<usize> {
        self.task.cohorts[self.classes[class].cohort].role
    }

    /// Whether the classes from `first` on have enough members left.
    fn can_finish_from(&self, first: usize) -> bool {
        let (mut total, mut roles) = (0, vec![0; self.missing.roles.len()]);
        for (index, class) in self.classes.iter().enumerate().skip(first) {
            let left = class.members.len() - class.placed;
            total += left;
            if let Some(role) = self.role_of(index) {
                roles[role] += left;
            }
        }
        total >= self.missing.total
            && roles.iter().zip(&self.missing.roles).all(|(left, (_, count))| left >= count)
    }

    fn allowed_for(&self, class: usize) -> Cow<'_, NodeSet> {
        let mut allowed = Cow::Borrowed(&*self.allowed[self.classes[class].cohort]);
        for (_, slot) in self.bans.iter().filter(|(banned, _)| *banned == class) {
            allowed.to_mut().remove(*slot);
        }
        allowed
    }

    /// Places one member of the first class, from `first` on, that has one which fits.
    fn advance(&mut self, planner: &mut Planner<'_>, first: usize, choice: Choice, how: Persistence) -> bool {
        for index in first..self.classes.len() {
            let (class, role) = (self.classes[index], self.role_of(index));
            let Some(pod) = class.members.get(class.placed).filter(|_| is_wanted(&self.missing, role)) else {
                continue;
            };
            let before = planner.transaction.savepoint();
            planner.effort.steps += 1;
            if let Some(slot) = planner.transaction.try_place(pod, &self.allowed_for(index), choice) {
                self.classes[index].placed += 1;
                let is_for_role = count_member(&mut self.missing, role);
                self.decisions.push(Decision {
                    before,
                    class: index,
                    slot,
                    is_for_role,
                    bans: self.bans.len(),
                });
                return true;
            }
            self.first_stuck.get_or_insert(index);
            if how != Persistence::PlaceTheRest && !self.is_relational && !self.can_finish_from(index + 1) {
                return false;
            }
        }
        false
    }

    /// Takes back the latest placement, and returns it.
    fn retreat(&mut self, planner: &mut Planner<'_>) -> Option<Decision> {
        let decision = self.decisions.pop()?;
        planner.transaction.roll_back_to(&decision.before);
        self.classes[decision.class].placed -= 1;
        self.missing.total += 1;
        if let Some(role) = self.role_of(decision.class).filter(|_| decision.is_for_role) {
            self.missing.roles[role].1 += 1;
        }
        self.bans.truncate(decision.bans);
        Some(decision)
    }

    /// Returns whether the minimum was reached. If not, all is undone, unless the rest were to be placed.
    fn run(&mut self, planner: &mut Planner<'_>, choice: Choice, how: Persistence) -> bool {
        let mut first = 0;
        self.first_stuck = None;
        while self.missing.total > 0 {
            if self.advance(planner, first, choice, how) {
                // Earlier classes are finished or stuck. Only under a relational rule can a placement free them.
                let is_retried = self.is_relational && !planner.is_exhausted();
                first = if is_retried { 0 } else { self.decisions.last().map_or(0, |latest| latest.class) };
                continue;
            }
            match how {
                Persistence::PlaceTheRest => return false,
                Persistence::BacktrackUntil(limit) if planner.effort.steps < limit => {
                    let Some(decision) = self.retreat(planner) else { return false };
                    self.bans.push((decision.class, decision.slot));
                    first = decision.class;
                }
                _ => {
                    while self.retreat(planner).is_some() {}
                    return false;
                }
            }
        }
        true
    }

    /// Moves the class that got stuck to the front, with the rest of its cohort if that is not there already.
    fn promote_stuck(&mut self) {
        let Some(stuck) = self.first_stuck else { return };
        let cohort = self.classes[stuck].cohort;
        if self.classes[0].cohort == cohort {
            self.classes[..=stuck].rotate_right(1);
        } else {
            self.classes.sort_by_key(|class| class.cohort != cohort);
        }
    }

    fn seats(&self) -> Vec<Seat> {
        let mut taken = vec![0; self.classes.len()];
        let mut seats = Vec::with_capacity(self.decisions.len());
        for Decision { class: index, slot, .. } in &self.decisions {
            let class = &self.classes[*index];
            seats.push(Seat {
                pod: Arc::clone(&class.members[taken[*index]]),
                slot: *slot,
                cohort: class.cohort,
            });
            taken[*index] += 1;
        }
        seats
    }
}

/// As much of a gang as fits.
pub(super) struct Partial {
    pub placed: usize,
    /// A member that was wanted and did not fit, with the index of its cohort.
    pub stuck: Option<(Arc<Pod>, usize)>,
}

impl Planner<'_> {
    /// Gives each member its best node in the region, and tries nothing else.
    pub(super) fn search_greedily(&mut self, region: &NodeSet) -> Option<Vec<Seat>> {
        let mut search = Search::new(self.task, region);
        search.run(self, Choice::Best, Persistence::GiveUp).then(|| search.seats())
    }

    pub(super) fn search(&mut self, region: &NodeSet) -> Option<Vec<Seat>> {
        let mut search = Search::new(self.task, region);
        if search.run(self, Choice::Best, Persistence::GiveUp) {
            return Some(search.seats());
        }
        // Identical members that ignore each other fill the same room in any order.
        if search.classes.len() == 1 && !search.is_relational {
            return None;
        }
        let constrained_first = search.classes.clone();
        for _ in 0..REORDERINGS {
            search.promote_stuck();
            if search.run(self, Choice::First, Persistence::GiveUp) {
                return Some(search.seats());
            }
        }
        // Half of what is left goes to this region, so that the next ones have some too.
        let (start, share) = (self.effort.steps, self.backtracking / 2);
        search.classes = constrained_first;
        let is_found = search.run(self, Choice::First, Persistence::BacktrackUntil(start + share));
        self.backtracking -= share.min(self.effort.steps - start);
        is_found.then(|| search.seats())
    }

    /// Places as many members as fit, and leaves them in the transaction.
    pub(super) fn fill(&mut self, region: &NodeSet) -> Partial {
        let mut search = Search::new(self.task, region);
        search.run(self, Choice::Best, Persistence::PlaceTheRest);
        let mut classes = search.classes.iter().enumerate();
        let stuck = classes.find_map(|(index, class)| {
            let pod = class.members.get(class.placed)?;
            is_wanted(&search.missing, search.role_of(index)).then(|| (Arc::clone(pod), class.cohort))
        });
        Partial { placed: search.decisions.len(), stuck }
    }
}
