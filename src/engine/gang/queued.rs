//! Where gangs meet teams' queues. The rules are in `engine::shares`, which also borrows the planner for single pods.

use std::sync::Arc;
use std::time::Duration;

use super::Progress;
use super::planner::{Plan, Task};
use super::standing::{Complaint, Request, Standing};
use crate::engine::Engine;
use crate::engine::queue::Stage;
use crate::engine::shares::{Bid, JobId};
use crate::model::{GangForm, GangId, Pod};
use crate::plugins::eviction_policy::EvictionPolicy;
use crate::state::Quorum;

impl Engine {
    /// What the gang asks of its queue. It is `None` if it is outside the queues.
    pub(super) fn bid_for_gang(&mut self, request: &Request, may_evict: bool, now: Duration) -> Option<Bid> {
        request.members.first()?.queue.as_ref()?;
        let vacancies = self.gangs.trackers.get(&request.id).into_iter().flat_map(|gang| &gang.vacancies);
        let stand_ins: Vec<_> = vacancies.map(|vacancy| Arc::clone(&vacancy.stand_in)).collect();
        let job = JobId::Gang(request.id.clone());
        self.bid(job, &request.members, request.missing.total, &stand_ins, may_evict, now)
    }

    /// The job's members that may be placed now, and how many of them must be. A single pod is a gang of one.
    fn request_of(&self, job: &JobId) -> Option<Request> {
        match job {
            JobId::Gang(id) => match self.standing(&self.state.gang(id)) {
                Standing::Ready(request) => Some(request),
                Standing::Blocked(_) | Standing::Running(_) => None,
            },
            JobId::Pod(key) => {
                let pod = &self.state.pods().get(key).filter(|record| record.slot.is_none())?.pod;
                let tracker = pod.gang_id().and_then(|id| self.gangs.trackers.get(id));
                let confinement = match tracker.map(|tracker| &tracker.progress) {
                    Some(Progress::Running(confinement)) => {
                        confinement.clone().filter(|rule| rule.covers(pod))
                    }
                    _ => None,
                };
                // No label can be empty and name a gang, so this is no real gang's id.
                let id = GangId { form: GangForm::Labels, key: key.sibling(&Default::default()) };
                let missing = Quorum { total: 1, roles: Vec::new() };
                Some(Request { id, members: vec![Arc::clone(pod)], missing, confinement })
            }
        }
    }

    /// Whether the gang has yet to reach its minimum, so that its members are not scheduled one by one.
    pub(in crate::engine) fn is_planned_whole(&self, id: &GangId) -> bool {
        self.why_single(id).is_none() && !matches!(self.standing(&self.state.gang(id)), Standing::Running(_))
    }

    /// Lends the job's task to `work`, unless something other than room keeps the job from starting.
    pub(in crate::engine) fn with_task_of<T>(
        &mut self,
        job: &JobId,
        work: impl FnOnce(&mut Self, &Task) -> T,
    ) -> Option<T> {
        let request = self.request_of(job)?;
        Some(self.with_task(request, work))
    }

    /// The bid that the job would make if its turn came now.
    pub(in crate::engine) fn bid_of(&mut self, job: &JobId, now: Duration) -> Option<Bid> {
        let request = self.request_of(job)?;
        let may_evict = self.may_preempt(&request.members);
        match job {
            JobId::Gang(_) => self.bid_for_gang(&request, may_evict, now),
            JobId::Pod(_) => self.bid(job.clone(), &request.members, 1, &[], may_evict, now),
        }
    }

    /// Room that the gang could reclaim counts towards its `minResources`, as room that it could preempt does.
    pub(super) fn check_promises_in_queue(
        &mut self,
        id: &GangId,
        plan: &Plan,
        policy: Option<&dyn EvictionPolicy>,
        bid: Option<&Bid>,
        now: Duration,
    ) -> Result<(), Complaint> {
        let verdict = self.check_promises(id, plan, policy);
        let Some(bid) = bid.filter(|_| verdict.is_err() && policy.is_some()) else { return verdict };
        let check =
            |engine: &Self, policy: &dyn EvictionPolicy| engine.check_promises(id, plan, Some(policy));
        self.with_reclaim_policy(bid, now, check).unwrap_or(verdict)
    }

    /// The gang's queue forbids it to start. Its members leave the line until that may have changed.
    pub(super) fn limit_gang(&mut self, id: &GangId, bid: &Bid, members: &[Arc<Pod>], now: Duration) {
        if !bid.keeps_nominations() {
            self.gangs.tracker(id).progress = Progress::Unknown;
            self.let_go(id, members, now);
        }
        if let Some(complaint) = self.wait_for_limit(bid, now) {
            self.report_limit(id, complaint, members, now);
        }
        self.set_aside(members, Stage::Limited);
    }

    /// The gang does not fit. `complaint` says why, if its members are due to be told.
    pub(super) fn report_refusal_in_queue(
        &mut self,
        id: &GangId,
        bid: &Bid,
        mut complaint: Option<Complaint>,
        members: &[Arc<Pod>],
        now: Duration,
    ) {
        if let Some(limit) = self.wait_for_room(bid, now) {
            return self.report_limit(id, limit, members, now);
        }
        if let Some(complaint) = &mut complaint {
            complaint.message += &self.remark_on_hold(&JobId::Gang(id.clone()));
        }
        self.report_refusal(id, complaint, members, now);
    }

    /// Such a message has no numbers that change, so it is given at once, and so is the next of another kind.
    fn report_limit(&mut self, id: &GangId, limit: Complaint, members: &[Arc<Pod>], now: Duration) {
        self.tell_members(members, &limit);
        let tracker = self.gangs.tracker(id);
        (tracker.complaint, tracker.quiet_until) = (Some(limit), Duration::ZERO);
        self.note_group_status(id, now);
    }
}
