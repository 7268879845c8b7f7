//! Tells a gang's members why they wait. Each message costs two writes for every member, so it is seldom renewed.

use std::sync::Arc;
use std::time::Duration;

use super::planner::Shortfall;
use super::standing::{Complaint, Standing, WAITING_FOR_GROUP, WAITING_FOR_MEMBERS};
use super::timers::Purpose;
use crate::engine::Engine;
use crate::engine::status::UNSCHEDULABLE;
use crate::model::{GangForm, GangId, Pod};

/// A job's pods and its PodGroup arrive one by one. Nothing is said until none has come for this long.
const GRACE: Duration = Duration::from_secs(1);
/// How long members keep a message whose reason still holds, although its numbers may have changed.
const QUIET: Duration = Duration::from_secs(30);

impl Engine {
    /// The gang cannot be planned. Its members are told if that lasts.
    pub(super) fn report_wait_soon(&mut self, id: &GangId, now: Duration) {
        if self.judge.options.paces_gangs {
            self.gangs.timers.set(id, Purpose::ReportWait, now + GRACE);
        } else {
            self.report_wait(id, now);
        }
    }

    pub(super) fn report_wait(&mut self, id: &GangId, now: Duration) {
        let mut gang = self.state.gang(id);
        let Standing::Blocked(complaint) = self.standing(&gang) else { return };
        if self.why_single(id).is_some() {
            return;
        }
        gang.pending.retain(|pod| self.queue.get(&pod.key).is_some_and(|entry| entry.stage.can_be_placed()));
        self.let_go(id, &gang.pending, now);
        // kube-scheduler gates the members of its own groups while they wait, so they get no condition.
        let is_waiting = matches!(complaint.reason, WAITING_FOR_GROUP | WAITING_FOR_MEMBERS);
        if id.form == GangForm::Upstream && is_waiting && self.judge.options.paces_gangs {
            self.gangs.tracker(id).complaint = None;
            return gang.pending.iter().for_each(|pod| self.report_nomination(&pod.key));
        }
        self.tell_members(&gang.pending, &complaint);
        self.gangs.tracker(id).complaint = Some(complaint);
        self.gangs.tracker(id).quiet_until = now;
        self.note_group_status(id, now);
    }

    /// Whether a refusal now would be put into words.
    pub(super) fn is_report_due(&mut self, id: &GangId, now: Duration) -> bool {
        let tracker = self.gangs.tracker(id);
        tracker.complaint.is_none() || tracker.quiet_until <= now || !self.judge.options.paces_gangs
    }

    pub(super) fn complain_of(&self, id: &GangId, shortfall: &Shortfall) -> Complaint {
        let ours = Complaint::short_of_room(id, shortfall);
        let Some(group) = self.state.gangs.group(id).filter(|_| id.form == GangForm::Upstream) else {
            return ours;
        };
        // Tools that read kube-scheduler's words find them first.
        let minimum = group.spec.min_members;
        let scheduled = minimum.saturating_sub(shortfall.needed) + shortfall.fitting;
        let message = format!(
            "pod group is unschedulable, minCount ({minimum}) cannot be satisfied: {scheduled} scheduled, 0 remaining; {}",
            ours.message
        );
        Complaint::new(UNSCHEDULABLE, message)
    }

    /// The gang does not fit. Without a new complaint the last one stands for now, and new members are given that.
    pub(super) fn report_refusal(
        &mut self,
        id: &GangId,
        new: Option<Complaint>,
        members: &[Arc<Pod>],
        now: Duration,
    ) {
        let tracker = self.gangs.tracker(id);
        if new.is_some() {
            (tracker.complaint, tracker.quiet_until) = (new, now + QUIET);
            self.note_group_status(id, now);
        } else {
            let quiet_until = tracker.quiet_until;
            self.gangs.timers.set_by(id, Purpose::Retry, quiet_until);
        }
        if let Some(complaint) = self.gangs.tracker(id).complaint.clone() {
            self.tell_members(members, &complaint);
        }
    }

    /// What members say while their victims go.
    pub(super) fn note_preemption(&mut self, id: &GangId) -> Complaint {
        let complaint =
            Complaint::new(UNSCHEDULABLE, format!("{id} is waiting for preempted pods to terminate."));
        let tracker = self.gangs.tracker(id);
        (tracker.complaint, tracker.quiet_until) = (Some(complaint.clone()), Duration::ZERO);
        complaint
    }

    /// Gives the complaint to each member that does not have it, and brings each one's nomination up to date.
    pub(in crate::engine) fn tell_members(&mut self, members: &[Arc<Pod>], complaint: &Complaint) {
        for pod in members {
            let Some(entry) = self.queue.get(&pod.key) else { continue };
            let told = entry.reported.as_ref().filter(|told| {
                !told.may_be_dropped
                    && told.status.reason == complaint.reason
                    && told.status.message == complaint.message
            });
            match told {
                None => self.report_failure(&pod.key, complaint.reason, complaint.message.clone()),
                Some(told)
                    if told.status.nominated_node.as_ref() != self.state.nominations.node_of(&pod.key) =>
                {
                    self.report_nomination(&pod.key);
                }
                Some(_) => {}
            }
        }
    }
}
