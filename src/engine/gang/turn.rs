//! What happens when the turn of one of a gang's members comes.

use std::sync::Arc;
use std::time::Duration;

use super::Progress;
use super::confinement::Confinement;
use super::planner::{Plan, Planner, Task, has_claims};
use super::standing::{Complaint, Request, Standing};
use super::timers::Purpose;
use crate::engine::judge::Choice;
use crate::engine::queue::{ATTEMPT_FAILED, Errand, Failure, Rank, Stage};
use crate::engine::shares::JobId;
use crate::engine::transaction::Rejection;
use crate::engine::{Action, Attempt, AttemptResult, Engine, Question};
use crate::model::{GangForm, GangId, Map, Pod, Str};
use crate::plugins::{Plugin, PluginSet, dynamic_resources};
use crate::state::{NodeSet, Slot};

/// The cause under which metrics count a member that is requeued because of its gang.
pub(super) const GANG_CHANGED: &str = "PodGroupUpdate";
/// Thousands of waiting gangs may be woken by every pod that ends. Their repeated attempts get one part in this
/// many of the engine's time, after a first burst of one part of [`CREDIT`].
const SHARE: u32 = 64;
const CREDIT: Duration = Duration::from_secs(2);
/// While its victims go one by one, a gang checks its plan at most this often.
const REST: Duration = Duration::from_secs(1);

/// What becomes of a member's turn.
pub(in crate::engine) enum Turn {
    /// It is scheduled as any other pod, on these nodes if not on all.
    Alone(Option<NodeSet>),
    /// Its gang has used the turn, and has given the pod its next stage.
    Taken(Attempt),
}

/// What planning came to.
enum Decision {
    /// The extenders must first be asked which of these nodes will do for this member and those like it.
    Ask(Arc<Pod>, Vec<Str>),
    Go(Plan),
    /// It does not fit. There is a complaint only if the members are due to be told why.
    Wait(Option<Complaint>),
}

/// What stands for a waiting gang in the queue: one member of each sort, with the plugins that could refuse it.
type Sentinels = Map<Str, PluginSet>;

fn sentinels(task: &Task) -> Sentinels {
    let mut sentinels = Map::default();
    for cohort in &task.cohorts {
        // Any member's room may be what is lacking, so each is woken by whatever concerns any of its filters.
        let plugins = cohort.filters.with(Plugin::DefaultPreemption);
        let count = if has_claims(cohort.sample()) { cohort.members.len() } else { 1 };
        sentinels.extend(cohort.members[..count].iter().map(|pod| (pod.key.name.clone(), plugins)));
    }
    sentinels
}

impl Engine {
    /// The pod is in [`Stage::Trying`].
    pub(in crate::engine) fn take_gang_turn(
        &mut self,
        pod: &Arc<Pod>,
        profile: usize,
        now: Duration,
    ) -> Turn {
        let Some(id) = pod.gang_id() else { return Turn::Alone(None) };
        let undecided = Attempt { profile, result: AttemptResult::Undecided, tried_preemption: false };
        if let Some(message) = self.why_single(id) {
            let entry = self.queue.get(&pod.key);
            // It is warned on its first turn alone, and not again when that goes on or fails.
            if entry.is_some_and(|entry| entry.is_untried()) {
                self.actions.push(Action::Ungrouped { pod: Arc::clone(pod), profile, message });
            }
            return Turn::Alone(None);
        }
        let tracker = self.gangs.tracker(id);
        if let (Progress::Running(confinement), None) = (&tracker.progress, &tracker.launch) {
            let confinement = confinement.clone();
            return self.take_surplus_turn(pod, confinement.as_ref(), undecided);
        }
        if self.is_busy(id) || self.puts_off(id, pod, now) {
            self.queue.move_to(&pod.key, Stage::Following, ATTEMPT_FAILED);
            return Turn::Taken(undecided);
        }
        if self.judge.options.paces_gangs && self.is_plainly_incomplete(id, pod) {
            self.queue.move_to(&pod.key, Stage::Gathering, ATTEMPT_FAILED);
            self.report_wait_soon(id, now);
            self.stop_waiting(&JobId::Gang(id.clone()), now);
            return Turn::Taken(undecided);
        }
        let gang = self.state.gang(id);
        match self.standing(&gang) {
            Standing::Blocked(_) => {
                self.set_aside(&gang.pending, Stage::Gathering);
                self.report_wait_soon(id, now);
                self.stop_waiting(&JobId::Gang(id.clone()), now);
                Turn::Taken(undecided)
            }
            Standing::Running(confinement) => {
                // Until a confined member is placed, each one decides the domain for the next.
                if confinement.as_ref().is_none_or(Confinement::has_home) {
                    self.gangs.tracker(id).progress = Progress::Running(confinement.clone());
                }
                self.gangs.tracker(id).complaint = None;
                self.release_members(&gang.pending, Rank::Surplus);
                self.stop_waiting(&JobId::Gang(id.clone()), now);
                self.take_surplus_turn(pod, confinement.as_ref(), undecided)
            }
            Standing::Ready(request) => {
                let is_under_way = |pod: &&Arc<Pod>| {
                    self.queue.get(&pod.key).is_some_and(|entry| !entry.stage.can_be_placed())
                };
                if let Some(busy) = request.members.iter().find(is_under_way) {
                    self.gangs.tracker(id).busy_member = Some(busy.key.clone());
                    self.queue.move_to(&pod.key, Stage::Following, ATTEMPT_FAILED);
                    return Turn::Taken(undecided);
                }
                Turn::Taken(self.attempt_gang(pod, request, undecided, now))
            }
        }
    }

    /// A member beyond the minimum goes after every other pod of its priority, and as near to its gang as it can.
    fn take_surplus_turn(
        &mut self,
        pod: &Pod,
        confinement: Option<&Confinement>,
        undecided: Attempt,
    ) -> Turn {
        if self.queue.get(&pod.key).is_some_and(|entry| entry.rank != Rank::Surplus) {
            self.queue.set_rank(&pod.key, Rank::Surplus);
            self.queue.move_to(&pod.key, Stage::Active, GANG_CHANGED);
            return Turn::Taken(undecided);
        }
        let Some(confinement) = confinement.filter(|confinement| confinement.covers(pod)) else {
            return Turn::Alone(None);
        };
        let mut regions = confinement.regions_around_home(&self.state.nodes);
        let widest = regions.pop();
        let mut has_room = |region: &NodeSet| {
            self.judge.pick(&mut self.state, undecided.profile, pod, region, Choice::First).is_some()
        };
        Turn::Alone(regions.into_iter().find(|region| has_room(region)).or(widest))
    }

    /// Whether something is under way for the gang, at the end of which one of its members will have a turn.
    fn is_busy(&mut self, id: &GangId) -> bool {
        let tracker = self.gangs.tracker(id);
        let entry = tracker.busy_member.as_ref().and_then(|member| self.queue.get(member));
        tracker.launch.is_some()
            || entry.is_some_and(|entry| matches!(entry.stage, Stage::Consulting | Stage::Evicting))
    }

    /// Whether an attempt that only the cluster's changes call for must wait. If so, a retry is set.
    fn puts_off(&mut self, id: &GangId, pod: &Pod, now: Duration) -> bool {
        let is_news =
            self.queue.get(&pod.key).is_some_and(|entry| entry.attempts <= 1 || entry.advice.is_some());
        if is_news || !self.judge.options.paces_gangs || self.has_room_held(id) {
            return false;
        }
        let gangs = &mut self.gangs;
        let due = match gangs.tracker(id).progress {
            Progress::Unknown | Progress::Running(_) => return false,
            Progress::Deferred => return true,
            Progress::Nominated { rests_until } => rests_until,
            // A gang that has begun must not lose its room to others while it waits.
            Progress::Refused { .. } if self.state.gangs.headcount(id).placed > 0 => return false,
            Progress::Refused { cost } => {
                let due = gangs.debt_until.saturating_sub(CREDIT);
                gangs.debt_until = gangs.debt_until.max(now) + cost * SHARE;
                due
            }
        };
        if due > now {
            gangs.tracker(id).progress = Progress::Deferred;
            gangs.timers.set_by(id, Purpose::Retry, due);
        }
        due > now
    }

    /// Whether the counts alone show that the gang cannot start. This is the usual case while a job's pods are being
    /// created, and it must not cost a look at every member for each one that arrives.
    fn is_plainly_incomplete(&self, id: &GangId, member: &Pod) -> bool {
        let gangs = &self.state.gangs;
        let headcount = gangs.headcount(id);
        self.stated_minimum(id, member)
            .is_none_or(|minimum| headcount.waiting + headcount.placed + gangs.finished_count(id) < minimum)
    }

    /// The minimum according to the PodGroup or, where there is none to be had, to this member.
    pub(super) fn stated_minimum(&self, id: &GangId, member: &Pod) -> Option<usize> {
        match id.form {
            GangForm::Labels => member.gang.as_ref()?.minimum(),
            _ => self.state.gangs.group(id).map(|group| group.spec.min_members),
        }
    }

    fn attempt_gang(
        &mut self,
        pod: &Arc<Pod>,
        request: Request,
        mut attempt: Attempt,
        now: Duration,
    ) -> Attempt {
        let (id, members) = (request.id.clone(), request.members.clone());
        let tracker = self.gangs.tracker(&id);
        let awaits_devices = now < tracker.devices_due;
        let is_report_due = self.is_report_due(&id, now);
        let policy =
            (self.may_preempt(&members) && !awaits_devices).then_some(self.judge.options.eviction_policy);
        let mut bid = self.bid_for_gang(&request, policy.is_some(), now);
        if let Some(bid) = bid.as_ref().filter(|bid| bid.is_hopeless()) {
            self.limit_gang(&id, bid, &members, now);
            return Attempt { result: AttemptResult::Unschedulable, ..attempt };
        }
        let mut cost = Duration::ZERO;
        let (decision, sentinels) = self.with_task(request, |engine, task| {
            if let Some((member, nodes)) = engine.question_for_extenders(task) {
                return (Decision::Ask(member, nodes), Sentinels::default());
            }
            let queued_plan = bid.as_mut().map(|bid| engine.plan_bid(bid, task, now));
            let mut planner = Planner::new(engine, task, now);
            let plan = queued_plan.unwrap_or_else(|| planner.plan(policy));
            cost = planner.effort.time() + bid.as_ref().map_or(Duration::ZERO, |bid| bid.cost);
            let is_limited = bid.as_ref().is_some_and(|bid| bid.is_limited());
            let needs_reasons = plan.is_none() && is_report_due && !awaits_devices && !is_limited;
            let shortfall = needs_reasons.then(|| planner.shortfall());
            drop(planner);
            let decision = match plan {
                None => Decision::Wait(shortfall.map(|shortfall| engine.complain_of(&id, &shortfall))),
                Some(plan) => match engine.check_promises_in_queue(&id, &plan, policy, bid.as_ref(), now) {
                    Ok(()) => Decision::Go(plan),
                    Err(complaint) => {
                        engine.gangs.outbid.insert(id.clone());
                        Decision::Wait(is_report_due.then_some(complaint))
                    }
                },
            };
            (decision, sentinels(task))
        });
        match decision {
            Decision::Ask(member, nodes) => {
                self.queue.move_to(&pod.key, Stage::Following, ATTEMPT_FAILED);
                self.queue.count_attempt(&member.key, now);
                self.queue.move_to(&member.key, Stage::Consulting, "ExtenderCall");
                self.queue.begin_call(&member.key, Errand::Consult, now);
                self.actions.push(Action::Consult { pod: member, question: Question::Nodes(nodes) });
                return attempt;
            }
            Decision::Go(plan) if plan.victims.is_empty() => {
                self.stop_waiting(&JobId::Gang(id.clone()), now);
                if let Err(cause) = self.launch(&id, &plan, &members, now) {
                    self.set_aside(&members, Stage::Following);
                    self.fail_with_error(pod, cause, now);
                    attempt.result = AttemptResult::Error;
                }
                return attempt;
            }
            Decision::Go(plan) => {
                attempt.tried_preemption = true;
                if let Some(bid) = &bid {
                    let seated: Vec<_> = plan.seats.iter().map(|seat| &*seat.pod).collect();
                    self.note_taking(bid, &seated, &plan.victims, now);
                }
                self.nominate_gang(&id, plan, &members, &sentinels, now);
            }
            Decision::Wait(_) if awaits_devices => {
                self.gangs.timers.set_by(&id, Purpose::Retry, self.gangs.trackers[&id].devices_due);
                self.park_gang(&members, &sentinels, now);
            }
            Decision::Wait(_) if bid.as_ref().is_some_and(|bid| bid.is_limited()) => {
                bid.iter().for_each(|bid| self.limit_gang(&id, bid, &members, now));
            }
            Decision::Wait(complaint) => {
                attempt.tried_preemption = policy.is_some();
                self.gangs.tracker(&id).progress = Progress::Refused { cost };
                self.let_go(&id, &members, now);
                match &bid {
                    Some(bid) => self.report_refusal_in_queue(&id, bid, complaint, &members, now),
                    None => self.report_refusal(&id, complaint, &members, now),
                }
                self.park_gang(&members, &sentinels, now);
            }
        }
        attempt.result = AttemptResult::Unschedulable;
        attempt
    }

    /// Extenders are asked once for each sort of member, about every node that it could use.
    pub(in crate::engine) fn question_for_extenders(&self, task: &Task) -> Option<(Arc<Pod>, Vec<Str>)> {
        let extenders = &self.config().document.extenders;
        let cohort = task.cohorts.iter().find(|cohort| {
            let pod = cohort.sample();
            extenders.iter().any(|extender| extender.judges_nodes() && extender.wants(pod))
                && self.queue.get(&pod.key).is_some_and(|entry| entry.advice.is_none())
                && !cohort.reach.is_empty()
        })?;
        let nodes = cohort.reach.iter().map(|slot| self.state.nodes.name(slot).clone()).collect();
        Some((Arc::clone(cohort.sample()), nodes))
    }

    /// A gang without a plan holds nothing: no nominations, and no devices left over from a start that failed.
    pub(super) fn let_go(&mut self, id: &GangId, members: &[Arc<Pod>], now: Duration) {
        self.await_victims(id, &[]);
        for pod in members {
            self.nominate(pod, None, now);
            for claim in dynamic_resources::claims_of(&self.state, pod).unwrap_or_default() {
                if claim.allocation.is_some() && claim.reserved_for.iter().all(|uid| *uid == pod.uid) {
                    self.actions.push(Action::Deallocate { claim: Arc::clone(claim), pod: Arc::clone(pod) });
                }
            }
        }
    }

    /// Holds each member's room, and orders the evictions that have not been ordered yet.
    fn nominate_gang(
        &mut self,
        id: &GangId,
        plan: Plan,
        members: &[Arc<Pod>],
        sentinels: &Sentinels,
        now: Duration,
    ) {
        self.await_victims(id, &plan.victims);
        self.gangs.tracker(id).progress = Progress::Nominated { rests_until: now + REST };
        let complaint = self.note_preemption(id);
        let leaving: Vec<_> = plan.victims.iter().filter(|victim| victim.is_terminating).cloned().collect();
        if !leaving.is_empty() {
            self.actions.push(Action::Await { preemptor: Arc::clone(&plan.seats[0].pod), victims: leaving });
        }
        let mut victims_on: Map<Slot, Vec<Arc<Pod>>> = Map::default();
        let seated: NodeSet = plan.seats.iter().map(|seat| seat.slot).collect();
        for victim in plan.victims {
            let Some(slot) = self.state.pods().get(&victim.key).and_then(|record| record.slot) else {
                continue;
            };
            if !victim.is_terminating && !self.state.evictions.is_ordered(&victim) {
                // A victim that only goes with its gang may be on a node that no member takes.
                let slot = if seated.contains(slot) { slot } else { plan.seats[0].slot };
                victims_on.entry(slot).or_default().push(victim);
            }
        }
        let nodes: Map<_, _> = plan.seats.iter().map(|seat| (&seat.pod.key.name, seat.slot)).collect();
        for pod in members {
            let Some(slot) = nodes.get(&pod.key.name).copied() else {
                self.nominate(pod, None, now);
                continue;
            };
            let (node, victims) =
                (self.state.nodes.name(slot).clone(), victims_on.remove(&slot).unwrap_or_default());
            if !victims.is_empty() || self.state.nominations.node_of(&pod.key) != Some(&node) {
                let by = sentinels
                    .get(&pod.key.name)
                    .copied()
                    .unwrap_or(PluginSet::only(Plugin::DefaultPreemption));
                self.queue.count_attempt(&pod.key, now);
                self.begin_evicting(
                    pod,
                    node,
                    victims,
                    Rejection { message: complaint.message.clone(), by },
                    now,
                );
            }
        }
        self.fill_vacancies(id, now);
        self.tell_members(members, &complaint);
        self.park_gang(members, sentinels, now);
    }

    /// Parks the sentinels, and has the other members follow them.
    fn park_gang(&mut self, members: &[Arc<Pod>], sentinels: &Sentinels, now: Duration) {
        let has_begun = members[0].gang_id().is_some_and(|id| self.state.gangs.headcount(id).placed > 0);
        for pod in members {
            let Some(entry) = self.queue.get(&pod.key).filter(|entry| entry.stage.can_be_placed()) else {
                continue;
            };
            let was_advised = entry.advice.is_some();
            let Some(mut by) = sentinels.get(&pod.key.name).copied() else {
                self.set_aside(std::slice::from_ref(pod), Stage::Following);
                continue;
            };
            if was_advised {
                by = by.with(Plugin::Extender);
            }
            // The extenders judged a cluster that has changed since, so their refusal may no longer stand.
            let is_stale = was_advised && self.queue.has_missed_changes(&pod.key);
            let is_nominated = self.state.nominations.node_of(&pod.key).is_some();
            self.queue.count_attempt(&pod.key, now);
            self.queue.record_failure(&pod.key, Failure::Rejected { by, is_nominated }, now);
            self.queue.set_rank(&pod.key, if has_begun { Rank::Begun } else { Rank::Ordinary });
            if is_stale { self.queue.park_for_backoff(&pod.key) } else { self.queue.park(&pod.key) }
        }
    }

    /// Takes the members out of line, except for those that are gated or have something under way.
    pub(super) fn set_aside(&mut self, members: &[Arc<Pod>], stage: Stage) {
        for pod in members {
            if self
                .queue
                .get(&pod.key)
                .is_some_and(|entry| entry.stage != stage && entry.stage.can_be_placed())
            {
                self.queue.move_to(&pod.key, stage, ATTEMPT_FAILED);
            }
        }
    }

    /// Puts the members that waited with their gang back in line, each for itself.
    pub(super) fn release_members(&mut self, members: &[Arc<Pod>], rank: Rank) {
        for pod in members {
            let Some(entry) = self.queue.get(&pod.key).filter(|entry| entry.stage.can_be_placed()) else {
                continue;
            };
            let is_sentinel = matches!(entry.stage, Stage::Parked(_)) && entry.rank != Rank::Surplus;
            let is_held =
                is_sentinel || matches!(entry.stage, Stage::Following | Stage::Gathering | Stage::Limited);
            self.queue.set_rank(&pod.key, rank);
            if is_held {
                self.queue.move_to(&pod.key, Stage::Active, GANG_CHANGED);
            }
        }
    }
}
