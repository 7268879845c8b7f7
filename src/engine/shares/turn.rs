//! What happens when the turn of a single pod in a queue comes. `gang::queued` is the same for a gang.

use std::sync::Arc;
use std::time::Duration;

use super::{Bid, JobId};
use crate::engine::judge::Choice;
use crate::engine::queue::{ATTEMPT_FAILED, Errand, Failure, Stage};
use crate::engine::status::UNSCHEDULABLE;
use crate::engine::transaction::Rejection;
use crate::engine::{Action, Attempt, AttemptResult, Complaint, Diagnosis, Engine, Plan, Question};
use crate::model::{Map, Pod, Str, hash_of};
use crate::plugins::dynamic_resources::needs_devices;
use crate::plugins::{Plugin, PluginSet, Reads, Waiter};
use crate::state::NodeSet;

/// How long the claim controller is given to free the devices of victims that have gone.
const DEVICE_GRACE: Duration = Duration::from_secs(30);

/// The pods that have fitted nowhere since the cluster last changed.
///
/// In a full cluster every pod that ends wakes a whole backlog, of which one pod gets the room. The others are mostly
/// alike, and need not each be run through the filters to learn that it has gone.
#[derive(Default)]
pub(super) struct Refusals {
    /// The scheduling queue's count of changes when these were found.
    changes: u64,
    by_shape: Map<u64, Rejection>,
}

/// What planning for one pod came to.
enum Decision {
    /// The extenders must first be asked which of these nodes will do.
    Ask(Vec<Str>),
    /// The plugins are those whose events concern the pod.
    Evict(Plan, PluginSet),
    Nothing,
}

impl Engine {
    fn bid_for_pod(&mut self, pod: &Arc<Pod>, now: Duration) -> Option<Bid> {
        let pods = std::slice::from_ref(pod);
        self.bid(JobId::Pod(pod.key.clone()), pods, 1, &[], self.may_preempt(pods), now)
    }

    /// Returns `None` if the pod should now have an ordinary attempt, on the nodes `within` a set if one is given.
    pub(in crate::engine) fn take_turn_in_queue(
        &mut self,
        pod: &Arc<Pod>,
        profile: usize,
        within: Option<&NodeSet>,
        now: Duration,
    ) -> Option<Attempt> {
        let mut bid = self.bid_for_pod(pod, now)?;
        let refused = Attempt { profile, result: AttemptResult::Unschedulable, tried_preemption: false };
        if bid.is_hopeless() {
            self.limit_pod(&bid, now);
            return Some(refused);
        }
        let known_refusal = self.known_refusal(pod, profile);
        if !bid.is_limited() {
            if !bid.is_nominated && !self.may_reclaim(&bid) {
                return known_refusal.map(|why| self.refuse_again(&bid, why, refused, now));
            }
            let nodes = within.unwrap_or(self.state.nodes.live()).clone();
            if known_refusal.is_none()
                && self.judge.pick(&mut self.state, profile, pod, &nodes, Choice::First).is_some()
            {
                return None;
            }
            if bid.is_nominated && self.awaits_reclaimed_room(pod, profile, now) {
                self.stop_waiting(&bid.job, now);
                return Some(refused);
            }
        }
        let decision = self.with_task_of(&bid.job.clone(), |engine, task| {
            if let Some((_, nodes)) = engine.question_for_extenders(task) {
                return Decision::Ask(nodes);
            }
            let plan = engine.plan_bid(&mut bid, task, now).filter(|plan| !plan.victims.is_empty());
            plan.map_or(Decision::Nothing, |plan| Decision::Evict(plan, task.filters()))
        });
        match decision.unwrap_or(Decision::Nothing) {
            Decision::Ask(nodes) => {
                self.queue.move_to(&pod.key, Stage::Consulting, "ExtenderCall");
                self.queue.begin_call(&pod.key, Errand::Consult, now);
                self.actions.push(Action::Consult { pod: Arc::clone(pod), question: Question::Nodes(nodes) });
                Some(Attempt { result: AttemptResult::Undecided, ..refused })
            }
            Decision::Evict(plan, filters) => {
                self.evict_for_pod(&bid, plan, filters, now);
                Some(Attempt { tried_preemption: true, ..refused })
            }
            Decision::Nothing if bid.is_limited() => {
                self.limit_pod(&bid, now);
                Some(refused)
            }
            Decision::Nothing => known_refusal.map(|why| self.refuse_again(&bid, why, refused, now)),
        }
    }

    /// Parks a nominee again, and returns true, if the room that it has reclaimed is still on its way.
    fn awaits_reclaimed_room(&mut self, pod: &Arc<Pod>, profile: usize, now: Duration) -> bool {
        let (state, Some(shares)) = (&self.state, &mut self.shares) else { return false };
        let Some(slot) = state.nominations.node_of(&pod.key).and_then(|node| state.nodes.slot(node)) else {
            return false;
        };
        let is_earned = shares.charges.get(&pod.key).is_some_and(|charge| charge.is_earned);
        let is_awaited = |other: &Pod| {
            (is_earned || other.queue != pod.queue)
                && (other.is_terminating || state.evictions.is_ordered(other))
        };
        let has_victims = state.nodes.residents(slot).iter().any(|other| is_awaited(&other.pod));
        if !has_victims {
            let may_lack_devices = is_earned
                && self.judge.options.paces_gangs
                && needs_devices(state, &self.judge.config.profiles[profile], pod);
            let due = shares.charges.devices_due(&pod.key).filter(|_| may_lack_devices);
            if due.is_none_or(|due| *due.get_or_insert(now + DEVICE_GRACE) <= now) {
                return false;
            }
        }
        let Some(entry) = self.queue.get(&pod.key) else { return false };
        // After a failover the pod has its nomination, and has not been refused by anyone yet.
        let by =
            if entry.is_untried() { PluginSet::ALL.without(Plugin::Extender) } else { entry.rejected_by };
        self.queue.record_failure(&pod.key, Failure::Rejected { by, is_nominated: true }, now);
        if has_victims {
            self.queue.park(&pod.key)
        } else {
            self.queue.park_for_backoff(&pod.key)
        }
        true
    }

    fn evict_for_pod(&mut self, bid: &Bid, plan: Plan, filters: PluginSet, now: Duration) {
        let pod = &bid.members[0];
        let node = self.state.nodes.name(plan.seats[0].slot).clone();
        let is_elsewhere = |victim: &Arc<Pod>| {
            self.state.pods().get(&victim.key).and_then(|record| record.slot) != Some(plan.seats[0].slot)
        };
        let has_victims_elsewhere = plan.victims.iter().any(is_elsewhere);
        self.note_taking(bid, &[pod], &plan.victims, now);
        let (leaving, victims): (Vec<_>, _) =
            plan.victims.into_iter().partition(|victim| victim.is_terminating);
        if !leaving.is_empty() {
            self.actions.push(Action::Await { preemptor: Arc::clone(pod), victims: leaving });
        }
        let name = pod.queue.as_deref().map_or("", |name| name.as_str());
        let message = format!("waiting for the pods that were evicted for queue {name:?} to terminate.");
        self.begin_evicting(
            pod,
            node,
            victims,
            Rejection { message, by: filters.with(Plugin::DefaultPreemption) },
            now,
        );
        // Victims that were taken for the sake of a limit can be on any node, and nothing else would tell of their end.
        if bid.is_limited() && has_victims_elsewhere {
            self.wait_for_victims(bid, now);
        }
    }

    /// The pod's queue forbids it to start. It leaves the line until that may have changed.
    fn limit_pod(&mut self, bid: &Bid, now: Duration) {
        let pod = &bid.members[0];
        if !bid.keeps_nominations() {
            self.nominate(pod, None, now);
        }
        if let Some(complaint) = self.wait_for_limit(bid, now) {
            self.tell_members(&bid.members, &complaint);
        }
        self.queue.move_to(&pod.key, Stage::Limited, ATTEMPT_FAILED);
    }

    /// `None` for a pod whose refusal says nothing about another's, and the other way round.
    fn refusal_shape(&self, pod: &Pod, profile: usize) -> Option<u64> {
        let is_ordinary = pod.gang_id().is_none_or(|id| self.state.gangs.headcount(id).placed == 0)
            && self.config().document.extenders.is_empty()
            && self.state.nominations.node_of(&pod.key).is_none()
            && pod.problem().is_none()
            && !self.shares.as_ref()?.holds.is_for(&JobId::Pod(pod.key.clone()));
        is_ordinary.then(|| hash_of((Waiter::likeness(pod), &pod.ports, &pod.extended_requests, profile)))
    }

    fn known_refusal(&self, pod: &Pod, profile: usize) -> Option<Rejection> {
        let refusals = &self.shares.as_ref()?.refusals;
        if refusals.changes != self.queue.changes() || refusals.by_shape.is_empty() {
            return None;
        }
        refusals.by_shape.get(&self.refusal_shape(pod, profile)?).cloned()
    }

    fn refuse_again(&mut self, bid: &Bid, why: Rejection, attempt: Attempt, now: Duration) -> Attempt {
        let complaint =
            self.wait_for_room(bid, now).unwrap_or(Complaint { reason: UNSCHEDULABLE, message: why.message });
        self.record_limit(&bid.members[0], why.by, &complaint, now);
        self.queue.park(&bid.members[0].key);
        attempt
    }

    /// The pod's ordinary attempt has found no node. Returns what it should say in place of `Unschedulable`, if anything.
    pub(in crate::engine) fn note_refusal_in_queue(
        &mut self,
        pod: &Arc<Pod>,
        diagnosis: &mut Diagnosis,
        now: Duration,
    ) -> Option<Complaint> {
        let bid = self.bid_for_pod(pod, now)?;
        let entry = self.queue.get(&pod.key)?;
        let (profile, is_repeat) = (entry.profile, entry.attempts > 1);
        if let Some(candidate) = diagnosis.preemption.take() {
            if self.shares.as_ref()?.may_displace(&bid, &candidate.victims) {
                self.note_taking(&bid, &[pod], &candidate.victims, now);
                diagnosis.preemption = Some(candidate);
                return None;
            }
            diagnosis.keeps_nomination = false;
            diagnosis.message = format!(
                "{} preemption: its queue would exceed its share, and would lose the room again.",
                diagnosis.filter_message()
            );
        }
        diagnosis.message += &self.remark_on_hold(&bid.job);
        if is_repeat {
            self.queue.charge_fruitless_call(now);
        }
        // Labels are not part of the shape, so the plugins that refused the pod must be those that do not read them.
        let is_typical = !diagnosis.is_cut_short
            && diagnosis.deallocation.is_none()
            && diagnosis.rejected_by.iter().all(|plugin| !plugin.reads(Reads::Arrangement));
        if let Some(shape) = self.refusal_shape(pod, profile).filter(|_| is_typical) {
            let refusals = &mut self.shares.as_mut()?.refusals;
            if std::mem::replace(&mut refusals.changes, self.queue.changes()) != self.queue.changes() {
                refusals.by_shape = Map::default();
            }
            refusals
                .by_shape
                .insert(shape, Rejection { message: diagnosis.message.clone(), by: diagnosis.rejected_by });
        }
        self.wait_for_room(&bid, now)
    }

    /// Like [`record_rejection`](Self::record_rejection), with any reason, and with no Event if nothing is new.
    pub(in crate::engine) fn record_limit(
        &mut self,
        pod: &Arc<Pod>,
        by: PluginSet,
        complaint: &Complaint,
        now: Duration,
    ) {
        let is_nominated = self.state.nominations.node_of(&pod.key).is_some();
        self.queue.record_failure(&pod.key, Failure::Rejected { by, is_nominated }, now);
        self.tell_members(std::slice::from_ref(pod), complaint);
    }
}
