//! Spares every victim of a draft that the members can do without.

use std::sync::Arc;

use smallvec::SmallVec;

use super::super::cohort::{has_claims, held};
use super::super::{Cohort, Plan, Planner, Task};
use super::offer::is_leaving;
use crate::engine::Savepoint;
use crate::engine::preemption::Costs;
use crate::model::{GangId, Map, Pod, Str, TermKind};
use crate::plugins::Plugin;
use crate::plugins::eviction_policy::{EvictionPolicy, Harm};
use crate::state::{Slot, State};

/// How many steps may go into replaying a draft. Past that, a victim that could matter is not spared.
const MAX_REPLAY_STEPS: usize = 200_000;

/// What must be replayed through the filters to learn whether a victim may stay.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Proof {
    /// It could only be in the way through its resources.
    Arithmetic,
    ItsNode,
    WholePlan,
}

/// A node that the draft gives members to.
#[derive(Clone, Default)]
struct Host {
    /// What is left of each resource that those members need.
    slack: SmallVec<[(Str, i64); 4]>,
    /// Indexes into the draft.
    seats: Vec<usize>,
    victims: Vec<usize>,
}

struct Trimming<'a> {
    base: &'a State,
    draft: &'a Plan,
    hosts: Map<Slot, Host>,
    /// By victim.
    is_spared: Vec<bool>,
    /// Replaying one node proves nothing if the plan has devices that several nodes share.
    least_proof: Proof,
    step_limit: usize,
}

/// Whether one of the cohort's relational rules, or of the other pod's, may count the two together.
fn is_related(state: &State, cohort: &Cohort, other: &Pod) -> bool {
    let pod = cohort.sample();
    let mut terms = pod.pod_affinity.terms.iter().filter(|term| !matches!(term.kind, TermKind::Preferred(_)));
    let by_affinity = cohort.filters.contains(Plugin::InterPodAffinity)
        && (other.pod_affinity.of_kind(TermKind::AntiAffinity).next().is_some()
            || terms.any(|term| state.matches.covers(&term.when_incoming, other)));
    by_affinity
        || (cohort.filters.contains(Plugin::PodTopologySpread) && other.key.namespace == pod.key.namespace)
}

fn proof_for(task: &Task, state: &State, victim: &Pod) -> Proof {
    let mut proof = Proof::Arithmetic;
    for cohort in task.cohorts.iter().filter(|cohort| !cohort.is_plain) {
        if is_related(state, cohort, victim) {
            return Proof::WholePlan;
        }
        let may_hold_devices =
            cohort.filters.contains(Plugin::DynamicResources) && victim.extended_requests.is_some();
        if has_claims(victim) || !victim.ports.is_empty() || may_hold_devices {
            proof = if task.is_relational() { Proof::WholePlan } else { Proof::ItsNode };
        }
    }
    proof
}

impl Trimming<'_> {
    fn slot_of(&self, victim: usize) -> Option<Slot> {
        self.base.pods().get(&self.draft.victims[victim].key)?.slot
    }

    /// Spares the victim, or takes it again. Returns whether its node's members still have their resources.
    fn set_spared(&mut self, victim: usize, is_spared: bool) -> bool {
        self.is_spared[victim] = is_spared;
        let Some(host) = self.slot_of(victim).and_then(|slot| self.hosts.get_mut(&slot)) else { return true };
        let sign = if is_spared { -1 } else { 1 };
        for (name, slack) in &mut host.slack {
            *slack = slack.saturating_add(sign * held(&self.draft.victims[victim], name));
        }
        host.slack.iter().all(|(_, slack)| *slack >= 0)
    }

    /// Evicts these victims unless they are spared, and says whether these members then pass their filters.
    fn replay(
        &self,
        planner: &mut Planner<'_>,
        victims: impl Iterator<Item = usize>,
        mut seats: impl Iterator<Item = usize>,
    ) -> bool {
        let start = planner.transaction.savepoint();
        planner.evict_all(victims.filter(|at| !self.is_spared[*at]).map(|at| &self.draft.victims[at]));
        let holds = seats.all(|at| planner.place_at(&self.draft.seats[at].pod, self.draft.seats[at].slot));
        planner.transaction.roll_back_to(&start);
        holds
    }

    fn replay_whole(&self, planner: &mut Planner<'_>) -> bool {
        self.replay(planner, 0..self.draft.victims.len(), 0..self.draft.seats.len())
    }

    fn try_to_spare(&mut self, planner: &mut Planner<'_>, victim: usize) {
        let may_stay = self.set_spared(victim, true) && {
            let proof = proof_for(planner.task, self.base, &self.draft.victims[victim]);
            let host = self.slot_of(victim).and_then(|slot| self.hosts.get(&slot));
            match (proof, host) {
                (Proof::Arithmetic, _) => true,
                _ if planner.effort.steps > self.step_limit => false,
                (Proof::ItsNode, host) if self.least_proof <= Proof::ItsNode => host.is_none_or(|host| {
                    self.replay(planner, host.victims.iter().copied(), host.seats.iter().copied())
                }),
                _ => self.replay_whole(planner),
            }
        };
        if !may_stay {
            self.set_spared(victim, false);
        }
    }

    /// Goes through the victims, dearest first. The members of one gang are weighed together: if it falls even
    /// without those that could stay, none of them does.
    fn run(&mut self, planner: &mut Planner<'_>, costs: &mut Costs<'_>) {
        let victims = &self.draft.victims;
        let mut by_gang: Map<&GangId, Vec<usize>> = Map::default();
        for (at, victim) in victims.iter().enumerate() {
            if let Some(id) = costs.units.gang_of(victim) {
                by_gang.entry(id).or_default().push(at);
            }
        }
        for (at, victim) in victims.iter().enumerate() {
            let Some(id) = costs.units.gang_of(victim) else {
                self.try_to_spare(planner, at);
                continue;
            };
            let Some(members) = by_gang.remove(id) else { continue };
            members.iter().for_each(|member| self.try_to_spare(planner, *member));
            let lost =
                members.iter().filter(|member| !self.is_spared[**member]).map(|member| &*victims[*member]);
            if costs.units.get(id).is_some_and(|unit| unit.falls_without(lost)) {
                for member in members {
                    if self.is_spared[member] {
                        self.set_spared(member, false);
                    }
                }
            }
        }
    }
}

impl Planner<'_> {
    /// The draft must be in the transaction, which is rolled back to `start`. Returns `None` if the trimmed plan does
    /// not hold with its evictions made first, or if a strict budget forbids it.
    pub(super) fn trim(
        &mut self,
        mut draft: Plan,
        start: &Savepoint,
        base: &State,
        policy: &dyn EvictionPolicy,
    ) -> Option<(Harm, Plan)> {
        let mut costs = Costs::new(base, &self.task.options, policy);
        draft.victims.sort_by_key(|victim| victim.importance());
        costs.sort_dearest_first(&mut draft.victims, |pod| is_leaving(base, pod));
        let hosts = self.hosts(&draft, base);
        self.transaction.roll_back_to(start);
        for least_proof in [Proof::ItsNode, Proof::WholePlan] {
            let is_spared = vec![false; draft.victims.len()];
            let step_limit = self.effort.steps + MAX_REPLAY_STEPS;
            let mut trimming =
                Trimming { base, draft: &draft, hosts: hosts.clone(), is_spared, least_proof, step_limit };
            trimming.run(self, &mut costs);
            if !self.task.cohorts.iter().all(|cohort| cohort.is_plain) && !trimming.replay_whole(self) {
                continue;
            }
            let taken = draft.victims.iter().zip(&trimming.is_spared).filter(|(_, is_spared)| !**is_spared);
            let victims: Vec<_> = taken.map(|(victim, _)| Arc::clone(victim)).collect();
            let staying: Vec<_> =
                victims.iter().filter(|victim| !is_leaving(base, victim)).cloned().collect();
            let violations =
                costs.budgets.overdrafts(staying.iter().map(|pod| &**pod)).iter().flatten().count();
            if costs.budgets.is_strict && violations > 0 {
                return None;
            }
            return Some((policy.harm(&staying, violations), Plan { seats: draft.seats, victims }));
        }
        None
    }

    /// Reads what is left on each of the draft's nodes from the transaction.
    fn hosts(&self, draft: &Plan, base: &State) -> Map<Slot, Host> {
        let (task, state) = (self.task, self.transaction.state());
        let rooms: Vec<_> = task.cohorts.iter().map(|cohort| task.room(state, cohort)).collect();
        let mut hosts: Map<Slot, Host> = Map::default();
        for (at, seat) in draft.seats.iter().enumerate() {
            let (host, room) = (hosts.entry(seat.slot).or_default(), &rooms[seat.cohort]);
            host.seats.push(at);
            for (need, free) in room.needs.0.iter().zip(room.free(seat.slot)) {
                if host.slack.iter().all(|(name, _)| name != need.name) {
                    host.slack.push((need.name.into(), free));
                }
            }
        }
        for (at, victim) in draft.victims.iter().enumerate() {
            if let Some(host) = base.pods().get(&victim.key).and_then(|record| hosts.get_mut(&record.slot?)) {
                host.victims.push(at);
            }
        }
        hosts
    }
}
