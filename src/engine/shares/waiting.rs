//! The jobs that have had their turn and could not start, and what gives them another.
//!
//! A change to a node wakes them as it does any pod. This adds what only queues know of: a limit that has room again.
//! `review` wakes those that could reclaim.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::amounts::Amounts;
use super::bid::Limit;
use super::charges::job_created;
use super::limits::Counting;
use super::tree::TeamId;
use super::{Bid, JobId, QUEUE_CHANGED, Shares};
use crate::engine::queue::Place;
use crate::engine::{Complaint, Engine};
use crate::model::{Map, Pod, Set};

/// What a job waits for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    /// A change to a Queue.
    Barred,
    /// Room under a limit.
    Limit,
    /// Its victims, which count against a limit until they have gone.
    Victims,
    /// Room on the nodes.
    Room,
    /// The same, but the jobs that wait for that already would fill its queue's capability.
    RoomAndLimit,
}

/// One job that could not start.
pub(super) struct Wait {
    pub job: JobId,
    pub cause: Cause,
    /// When it first could not.
    pub since: Duration,
    pub sample: Arc<Pod>,
    pub ask: Amounts,
    pub need: Amounts,
    pub shape: u64,
    pub may_evict: bool,
    /// A limit stopped it, so no change to a node will wake it.
    is_limited: bool,
}

/// Every [`Wait`], by queue and in the order of its line.
#[derive(Default)]
pub(super) struct Waits {
    pub by_team: BTreeMap<TeamId, BTreeMap<Place, Wait>>,
    places: Map<JobId, (TeamId, Place)>,
    /// How many wait for something other than room on the nodes.
    limited: usize,
    /// Some limit may have more room than when the jobs were last checked against it.
    pub is_stirred: bool,
    /// Something has changed since the last review that was not cut short.
    pub has_changed: bool,
    /// The scheduling queue's count of changes at that review, and the time.
    pub reviewed: (u64, Duration),
    pub is_review_unfinished: bool,
    pub next_review: Duration,
    /// The shapes of the jobs that have found nothing to reclaim since the last review began.
    fruitless: Set<u64>,
}

impl Waits {
    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    pub fn stir(&mut self) {
        (self.is_stirred, self.has_changed) = (true, true);
    }

    pub fn note_change(&mut self) {
        self.has_changed = true;
    }

    pub fn is_fruitless(&self, shape: u64) -> bool {
        self.fruitless.contains(&shape)
    }

    pub fn note_fruitless(&mut self, shape: u64) {
        self.fruitless.insert(shape);
    }

    pub fn forget_fruitless(&mut self) {
        self.fruitless.clear();
    }

    pub fn get(&self, job: &JobId) -> Option<&Wait> {
        let (team, place) = self.places.get(job)?;
        self.by_team.get(team)?.get(place)
    }
}

impl Shares {
    pub fn next_deadline(&self) -> Option<Duration> {
        (!self.waits.is_empty()).then_some(self.waits.next_review)
    }

    fn remove_wait(&mut self, job: &JobId) -> Option<Wait> {
        let (team, place) = self.waits.places.remove(job)?;
        let line = self.waits.by_team.get_mut(&team)?;
        let wait = line.remove(&place)?;
        if line.is_empty() {
            self.waits.by_team.remove(&team);
        }
        if wait.cause == Cause::Room {
            self.tree.shift(team, |tally| &mut tally.unschedulable, &wait.ask, -1);
        }
        if wait.cause != Cause::Room || wait.is_limited {
            self.waits.limited -= 1;
        }
        Some(wait)
    }

    /// Whether what the job waits for may have come, as far as that is room under a limit. `woken` is what the
    /// jobs before it in line will take.
    fn has_room_for(&self, team: TeamId, wait: &Wait, woken: &Amounts) -> bool {
        if wait.cause == Cause::Barred || (wait.cause == Cause::Room && !wait.is_limited) {
            return false;
        }
        let mut need = wait.need.clone();
        wait.need.iter().for_each(|(resource, _)| *need.at(resource) += woken.get(resource));
        let allows = |counting| self.tree.obstacle(team, &need, counting).is_none();
        match wait.cause {
            Cause::Victims => allows(self.counting_for(&wait.sample, true)),
            Cause::RoomAndLimit if allows(Counting { unschedulable: true, ..Counting::default() }) => true,
            _ => wait.is_limited && allows(self.counting_for(&wait.sample, false)),
        }
    }
}

impl Engine {
    fn begin_waiting(&mut self, bid: &Bid, cause: Cause, now: Duration) {
        let Some(shares) = &mut self.shares else { return };
        let former = shares.remove_wait(&bid.job);
        if former.as_ref().is_some_and(|former| former.cause != cause) {
            // It may have been woken for room under a limit that it has not used, and that is now the next job's.
            shares.waits.stir();
        }
        let since = former.map_or(now, |former| former.since);
        let sample = Arc::clone(&bid.members[0]);
        let place = Place {
            priority: Reverse(sample.priority),
            is_surplus: matches!(bid.job, JobId::Pod(_)) && sample.gang.is_some(),
            created: job_created(&self.state, &sample),
            pod: sample.key.clone(),
        };
        let (job, ask, need) = (bid.job.clone(), bid.ask.clone(), bid.need.clone());
        let wait = Wait {
            job,
            cause,
            since,
            sample,
            ask,
            need,
            shape: bid.shape(&self.state),
            may_evict: bid.may_evict,
            is_limited: bid.is_limited(),
        };
        // A pod can have waited for its gang, and now wait for itself, or the other way round.
        let former = shares.waits.by_team.get(&bid.team).and_then(|line| line.get(&place));
        if let Some(former) = former.map(|former| former.job.clone()) {
            shares.remove_wait(&former);
        }
        if cause == Cause::Room {
            shares.tree.shift(bid.team, |tally| &mut tally.unschedulable, &bid.ask, 1);
        }
        if cause != Cause::Room || wait.is_limited {
            shares.waits.limited += 1;
        }
        shares.waits.places.insert(bid.job.clone(), (bid.team, place.clone()));
        shares.waits.by_team.entry(bid.team).or_default().insert(place, wait);
        if cause != Cause::Victims {
            bid.members.iter().for_each(|pod| shares.set_earned(&pod.key, false));
        }
        if cause == Cause::Barred && shares.holds.is_for(&bid.job) {
            self.end_hold(now);
        }
    }

    /// The job has started, or has a plan, or has gone, or no longer lacks only room.
    pub(in crate::engine) fn stop_waiting(&mut self, job: &JobId, now: Duration) {
        let Some(shares) = &mut self.shares else { return };
        if shares.remove_wait(job).is_some_and(|wait| matches!(wait.cause, Cause::Room | Cause::Victims)) {
            shares.waits.stir();
        }
        if shares.holds.is_for(job) {
            self.finish_hold(now);
        }
    }

    pub(super) fn wait_for_victims(&mut self, bid: &Bid, now: Duration) {
        self.begin_waiting(bid, Cause::Victims, now);
    }

    /// Notes that a limit stops the job. Returns what its members should say, unless they are to keep what they have.
    pub(in crate::engine) fn wait_for_limit(&mut self, bid: &Bid, now: Duration) -> Option<Complaint> {
        let limit = bid.limit.as_ref()?;
        if bid.keeps_nominations() {
            self.wait_for_victims(bid, now);
            return None;
        }
        // What is free is kept for a guarantee. That is a shortage of nodes, and more of them would end it.
        if let Limit::Reached(ceiling) | Limit::Draining(ceiling) | Limit::Held(ceiling) = limit
            && ceiling.capability.is_none()
        {
            let shortage = self.shares.as_ref()?.complain_of(limit);
            return self.wait_for_room(bid, now).or(Some(shortage));
        }
        self.begin_waiting(
            bid,
            if matches!(limit, Limit::Barred(_)) { Cause::Barred } else { Cause::Limit },
            now,
        );
        Some(self.shares.as_ref()?.complain_of(limit))
    }

    /// Notes that the job fits on no node. Returns what its members should say in place of `Unschedulable`, if anything.
    ///
    /// A hundred pods can each be within a capability that has room for one. If all were `Unschedulable`, an autoscaler
    /// would add nodes for all. So only as many say that as could start together.
    pub(in crate::engine) fn wait_for_room(&mut self, bid: &Bid, now: Duration) -> Option<Complaint> {
        let shares = self.shares.as_mut()?;
        let mut complaint = None;
        if shares.tree.has_capabilities
            && shares.waits.get(&bid.job).is_none_or(|wait| wait.cause != Cause::Room)
        {
            let counting = Counting { unschedulable: true, ..Counting::default() };
            let ceiling = shares.without(bid.team, &bid.counted, |shares| {
                shares.tree.obstacle(bid.team, &bid.need, counting)
            });
            complaint = ceiling.map(|ceiling| {
                let Complaint { reason, message } = shares.tree.complain_of(ceiling, &shares.catalogue);
                Complaint::new(reason, message + " once the jobs that are waiting for nodes have started")
            });
        }
        self.begin_waiting(bid, if complaint.is_some() { Cause::RoomAndLimit } else { Cause::Room }, now);
        complaint
    }

    pub(super) fn wake_job(&mut self, job: &JobId, now: Duration) {
        match job {
            JobId::Gang(id) => self.gangs.call_for_attempt(id),
            JobId::Pod(key) => self.queue.wake_pod(key, QUEUE_CHANGED, now),
        }
    }

    /// A Queue has changed, so any limit may have, and so may the words for it.
    pub(super) fn wake_all_limited(&mut self, now: Duration) {
        let Some(shares) = &self.shares else { return };
        let mut jobs = Vec::new();
        for (team, line) in &shares.waits.by_team {
            let is_barred = shares.tree.teams[*team].terms.bar.is_some();
            let is_over = |wait: &Wait| {
                is_barred || shares.tree.obstacle(*team, &wait.need, Counting::default()).is_some()
            };
            jobs.extend(
                line.values()
                    .filter(|wait| wait.cause != Cause::Room || is_over(wait))
                    .map(|wait| wait.job.clone()),
            );
        }
        jobs.iter().for_each(|job| self.wake_job(job, now));
    }

    /// Wakes as many jobs as the limits now have room for, and the held job if a pod that it waits for has ended.
    pub(super) fn wake_limited(&mut self, now: Duration) {
        let Some(shares) = &mut self.shares else { return };
        let mut jobs: Vec<_> = shares.holds.take_stirred().into_iter().collect();
        if std::mem::take(&mut shares.waits.is_stirred) && shares.waits.limited > 0 {
            for (team, line) in &shares.waits.by_team {
                // Neighbours in a line are often alike, and then have the same answer.
                let (mut last_refused, mut woken) = (None, Amounts::default());
                for wait in line.values() {
                    let likeness =
                        Some((wait.shape, wait.cause, wait.is_limited, shares.holds.is_for(&wait.job)));
                    if likeness != last_refused && shares.has_room_for(*team, wait, &woken) {
                        woken.shift(&wait.ask, 1);
                        jobs.push(wait.job.clone());
                    } else {
                        last_refused = likeness;
                    }
                }
            }
        }
        jobs.iter().for_each(|job| self.wake_job(job, now));
    }
}
