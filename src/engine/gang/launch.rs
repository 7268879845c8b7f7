//! From a plan to its bindings.
//!
//! Bindings are not atomic, so everything that can fail is done before the first one: no member is bound until
//! every member's claims are written and its volumes are ready. The bindings then go back through the queue, at the
//! front of their priority. A gang of thousands so neither overruns the window nor holds up a more urgent pod.

use std::sync::Arc;
use std::time::Duration;

use super::Progress;
use super::planner::Plan;
use crate::engine::judge::Choice;
use crate::engine::queue::{Rank, Stage};
use crate::engine::{Attempt, AttemptResult, Engine, Placement};
use crate::model::{GangId, Map, Pod, Str};

/// A plan whose members count on their nodes, while some of them are still being prepared.
pub(super) struct Launch {
    /// By name.
    members: Map<Str, Arc<Pod>>,
    /// The placements that need nothing more than their binding.
    ready: Vec<Placement>,
}

impl Engine {
    /// Carries out a plan that evicts nobody. `members` are all that were considered for it.
    pub(super) fn launch(
        &mut self,
        id: &GangId,
        plan: &Plan,
        members: &[Arc<Pod>],
        now: Duration,
    ) -> Result<(), String> {
        self.await_victims(id, &[]);
        self.fill_vacancies(id, now);
        for pod in members {
            self.nominate(pod, None, now);
        }
        for seat in &plan.seats {
            self.queue.count_attempt(&seat.pod.key, now);
        }
        let seated = plan.seats.iter().map(|seat| (seat.pod.key.name.clone(), Arc::clone(&seat.pod)));
        let tracker = self.gangs.tracker(id);
        tracker.launch = Some(Launch { members: seated.collect(), ready: Vec::new() });
        (tracker.progress, tracker.complaint, tracker.devices_due) =
            (Progress::Unknown, None, Duration::ZERO);
        if let Err(cause) = self.commit_seats(plan, now) {
            self.gangs.tracker(id).launch = None;
            return Err(cause);
        }
        self.gangs.outbid.remove(id);
        self.review_promise(id, now);
        // The members that were not needed follow, once the launch has ended.
        self.set_aside(members, Stage::Following);
        Ok(())
    }

    fn commit_seats(&mut self, plan: &Plan, now: Duration) -> Result<(), String> {
        let mut transaction = self.transaction(now);
        for seat in &plan.seats {
            // Choosing devices reads what the filters have just found.
            if transaction.try_place(&seat.pod, &[seat.slot].into_iter().collect(), Choice::First).is_none() {
                return Err(format!("{} no longer fits the node that was planned for it", seat.pod.key));
            }
        }
        transaction.commit().map_err(|error| error.to_string())
    }

    /// Takes a placement that is ready to be bound. Returns it, unless it must wait for the rest of its gang.
    pub(in crate::engine) fn hold_for_gang(
        &mut self,
        placement: Placement,
        now: Duration,
    ) -> Option<Placement> {
        let Some(membership) = placement.pod.gang.clone() else { return Some(placement) };
        let (id, pod) = (&membership.gang, &placement.pod);
        let launch = self.gangs.trackers.get_mut(id).and_then(|tracker| tracker.launch.as_mut());
        let Some(launch) = launch.filter(|launch| launch.members.contains_key(&pod.key.name)) else {
            return Some(placement);
        };
        self.queue.take_out(&pod.key, Stage::Preparing);
        launch.ready.push(placement);
        if launch.ready.len() == launch.members.len() {
            self.finish_launch(id, now);
        }
        None
    }

    /// Every member is ready, although the first may have been waiting for minutes.
    fn finish_launch(&mut self, id: &GangId, now: Duration) {
        self.check_launch(id, now);
        let Some(launch) = self.gangs.tracker(id).launch.take() else { return };
        if let Some(misfit) = launch.ready.iter().find(|ready| !self.still_fits(&ready.pod.key)) {
            let cause = format!("node {:?} no longer fits {}", misfit.node, misfit.pod.key.name);
            return self.call_off(id, launch, &cause, now);
        }
        for placement in launch.ready {
            self.queue.clear_for_binding(placement);
        }
        self.gangs.call_for_attempt(id);
    }

    /// Calls the launch off if one of its members has failed or gone.
    pub(super) fn check_launch(&mut self, id: &GangId, now: Duration) {
        let Some(launch) = self.gangs.trackers.get(id).and_then(|tracker| tracker.launch.as_ref()) else {
            return;
        };
        let is_on_course = |pod: &Pod| {
            self.queue.entry_of(pod).is_some_and(|entry| {
                entry.stage == Stage::Preparing
                    && !entry.pod.is_terminating
                    && entry.pod.gang_id() == Some(id)
            })
        };
        let lost = launch.members.values().filter(|pod| !is_on_course(pod)).map(|pod| &pod.key.name).min();
        let Some(cause) = lost.map(|name| format!("its member {name} dropped out")) else { return };
        if let Some(launch) = self.gangs.tracker(id).launch.take() {
            self.call_off(id, launch, &cause, now);
        }
    }

    fn call_off(&mut self, id: &GangId, launch: Launch, cause: &str, now: Duration) {
        for pod in launch.members.values() {
            if self.queue.is_in(pod, Stage::Preparing) {
                self.unassume(&pod.key, format!("{id} was not started, because {cause}"), now);
            }
        }
        // A member that is still being prepared gives up its devices when that ends.
        for placement in &launch.ready {
            self.release_devices(placement);
        }
        self.gangs.tracker(id).is_due |=
            launch.members.values().all(|pod| !self.queue.is_in(pod, Stage::Backoff));
        self.gangs.changed.insert(id.clone());
    }

    /// Sends the binding of a member whose turn has come.
    pub(in crate::engine) fn bind_cleared(&mut self, placement: Placement, now: Duration) -> Attempt {
        let mut attempt =
            Attempt { profile: placement.profile, result: AttemptResult::Assumed, tried_preemption: false };
        if self.still_fits(&placement.pod.key) {
            self.send_binding(placement, now);
        } else {
            self.unassume(
                &placement.pod.key,
                format!("node {:?} no longer fits the pod", placement.node),
                now,
            );
            self.release_devices(&placement);
            attempt.result = AttemptResult::Error;
        }
        attempt
    }

    /// Sends every binding that is waiting for its turn, so that stopping now leaves no gang half bound.
    pub fn bind_launched_gangs(&mut self, now: Duration) {
        for placement in self.queue.take_all_cleared() {
            self.bind_cleared(placement, now);
        }
    }

    /// A pod's placement has come to nothing, and it has been taken off this node. It may be a member or a victim.
    pub(in crate::engine) fn note_failed_placement(&mut self, pod: &Arc<Pod>, node: &Str, now: Duration) {
        /// After this many failures in a row, the member's room is no longer kept while it backs off.
        const PATIENCE: u32 = 3;
        self.note_victim_gone(pod, now);
        let Some(id) = pod.gang_id() else { return };
        self.gangs.tracker(id).progress = Progress::Unknown;
        self.gangs.changed.insert(id.clone());
        if self.state.gangs.headcount(id).placed > 0 {
            self.queue.set_rank(&pod.key, Rank::Begun);
        }
        if self.queue.get(&pod.key).is_some_and(|entry| entry.errors <= PATIENCE) {
            self.keep_vacancy(pod, node, now);
        }
    }
}
