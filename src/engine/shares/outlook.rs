//! Where one job stands in its queue, for `explain`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::charges::{Phase, job_created};
use super::grounds::Grounds;
use super::{Bid, JobId};
use crate::engine::{Complaint, Engine};
use crate::model::{Key, Map, Pod, Str, counted};

/// What a job's next turn would come to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Prospect {
    /// Its queue has nothing against it, and it fits in free room.
    Fits,
    /// It would evict pods: those of queues that have borrowed, or less important ones of its own.
    Evicts,
    /// Its queue is at a limit, or is closed, missing or invalid.
    Limited,
    /// The nodes have no room, and it would take its queue over its share, so it cannot reclaim any.
    OverShare,
    /// It is within its queue's share, but reclaiming what others have borrowed would not make room.
    NoRoom,
}

/// A pending job's place in line, and what it waits for.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outlook {
    pub queue: Str,
    /// Its place among the queue's waiting jobs, counting from 1, and how many those are.
    pub place: usize,
    pub waiting_jobs: usize,
    /// The queues with waiting jobs that are served before its own.
    pub queues_ahead: Vec<Str>,
    pub prospect: Prospect,
    /// The prospect in words.
    pub message: String,
    pub victims: Vec<String>,
    /// How many of its pods each node would get.
    pub nodes: BTreeMap<Str, usize>,
    /// It would fit once other jobs have ended, so room can be held for it.
    pub fits_once_jobs_end: bool,
}

impl Engine {
    fn job_of(&self, pod: &Pod) -> JobId {
        match pod.gang_id() {
            Some(id) if self.is_planned_whole(id) => JobId::Gang(id.clone()),
            _ => JobId::Pod(pod.key.clone()),
        }
    }

    /// The job's place among the waiting jobs of its queue, and how many those are.
    fn place_in_line(&self, bid: &Bid) -> Option<(usize, usize)> {
        let shares = self.shares.as_ref()?;
        let (mut jobs, mut gangs) = (Map::default(), Map::default());
        for pod in self.state.pods().values().filter(|record| record.slot.is_none()).map(|record| &record.pod)
        {
            if shares
                .charges
                .get(&pod.key)
                .is_none_or(|charge| charge.team != bid.team || charge.phase == Phase::Idle)
            {
                continue;
            }
            let gang =
                pod.gang_id().filter(|id| *gangs.entry(*id).or_insert_with(|| self.is_planned_whole(id)));
            let job = gang.cloned().map_or(JobId::Pod(pod.key.clone()), JobId::Gang);
            let is_surplus = pod.gang.is_some() && matches!(job, JobId::Pod(_));
            let place = (Reverse(pod.priority), is_surplus, job_created(&self.state, pod), &pod.key);
            jobs.entry(job).and_modify(|first| *first = place.min(*first)).or_insert(place);
        }
        let own = jobs.get(&bid.job)?;
        Some((jobs.values().filter(|other| *other <= own).count(), jobs.len()))
    }

    /// Why the pending pod's queue does not let it start now, if it does not.
    pub(crate) fn why_limited(&mut self, pod: &Key, now: Duration) -> Option<Complaint> {
        let pod = &self.state.pods().get(pod)?.pod;
        pod.queue.as_ref()?;
        let limit = self.bid_of(&self.job_of(pod), now)?.limit?;
        Some(self.shares.as_ref()?.complain_of(&limit))
    }

    /// `None` unless the pod is pending in a queue, and its gang, if it has one, has all that it needs but room.
    pub fn outlook(&mut self, pod: &Key, now: Duration) -> Option<Outlook> {
        self.review_gangs(now);
        let pod = &self.state.pods().get(pod)?.pod;
        let (queue, job) = (Str::clone(pod.queue.as_ref()?), self.job_of(pod));
        let mut bid = self.bid_of(&job, now)?;
        self.shares.as_mut()?.waits.forget_fruitless();
        let (plan, later) = self.with_task_of(&job, |engine, task| {
            let plan = if bid.is_hopeless() { None } else { engine.plan_bid(&mut bid, task, now) };
            let may_preempt = bid.may_evict && !bid.is_limited();
            let plan = plan.or_else(|| {
                may_preempt.then(|| engine.plan_on(Grounds::Priority, &mut bid, task, None, now))?
            });
            (plan, engine.plan_on(Grounds::Patience, &mut bid, task, None, now))
        })?;
        let (place, waiting_jobs) = self.place_in_line(&bid)?;
        let mut nodes = BTreeMap::new();
        for seat in plan.iter().flat_map(|plan| &plan.seats) {
            *nodes.entry(self.state.nodes.name(seat.slot).clone()).or_default() += 1;
        }
        let shares = self.shares.as_mut()?;
        let excess = shares.without(bid.team, &bid.counted, |shares| {
            let team = &shares.tree.teams[bid.team];
            let (resource, ask) = team
                .measures(&bid.ask)
                .find(|(at, ask)| team.total.used.get(*at) + ask > team.share.get(*at))?;
            Some(
                [ask, team.total.used.get(resource), team.share.get(resource)]
                    .map(|n| shares.catalogue.describe(resource, n)),
            )
        });
        let victims: Vec<_> =
            plan.iter().flat_map(|plan| &plan.victims).map(|victim| victim.key.to_string()).collect();
        let (prospect, message) = match (&plan, &bid.limit, excess) {
            (Some(_), ..) if victims.is_empty() => (Prospect::Fits, "it fits when its turn comes".into()),
            (Some(_), ..) => {
                let is_reclaim = plan
                    .iter()
                    .flat_map(|plan| &plan.victims)
                    .any(|victim| victim.queue.as_deref() != Some(&queue));
                let whose = if is_reclaim {
                    "that other queues run on borrowed room"
                } else {
                    "of lower priority in its queue"
                };
                (
                    Prospect::Evicts,
                    format!("it can start by evicting {} {whose}", counted(victims.len(), "pod")),
                )
            }
            (None, Some(limit), _) => (Prospect::Limited, shares.complain_of(limit).message),
            (None, None, Some([ask, used, share])) => (
                Prospect::OverShare,
                format!(
                    "it needs {ask}, and its queue uses {used} of a share of {share}, so it waits for idle room"
                ),
            ),
            (None, None, None) if !bid.may_evict => (
                Prospect::NoRoom,
                "it is within its queue's share, but may not preempt, so it cannot reclaim".into(),
            ),
            (None, None, None) => (
                Prospect::NoRoom,
                "it is within its queue's share, but nothing that may be reclaimed makes room for it".into(),
            ),
        };
        let ahead = shares
            .tree
            .serving_order()
            .into_iter()
            .take_while(|id| *id != bid.team)
            .map(|id| &shares.tree.teams[id]);
        let is_open = shares.tree.teams[bid.team].terms.bar.is_none();
        let competing = ahead.filter(|team| is_open && team.pending_pods > 0 && team.terms.bar.is_none());
        Some(Outlook {
            queue,
            place,
            waiting_jobs,
            queues_ahead: competing.map(|team| Str::clone(&team.name)).collect(),
            prospect,
            message,
            victims,
            nodes,
            fits_once_jobs_end: is_open && plan.is_none() && later.is_some(),
        })
    }
}
