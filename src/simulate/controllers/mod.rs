//! Stand-ins for the workload controllers, and the loop that runs them and the scheduler until nothing moves.

mod adoption;
mod daemon_set;
mod delays;
mod replicas;
mod stateful_set;

use std::sync::Arc;

pub(super) use adoption::Adoption;
pub(super) use delays::Chance;

use super::cluster::{Identity, Mode, Refusal, RosterId};
use super::workloads::Controller;
use super::{Cluster, Code, Progress, Trouble};

const MAX_PODS: usize = 2_000_000;

impl Cluster {
    /// Runs the controllers, the scheduler and the kubelets until none has anything left to do.
    ///
    /// A pod usually takes longer to stop than a new one takes to be placed, so terminating pods go only when
    /// nothing else can happen. With `chance`, they sometimes win the race.
    pub(super) fn settle(&mut self, progress: Progress<'_>) {
        loop {
            self.run_punctual_controllers();
            if self.chance.as_mut().is_some_and(|chance| chance.random.u8(..3) == 0) {
                self.reap_some();
            }
            self.schedule_punctual_pods(progress);
            if self.agenda.stirred.is_empty() && !self.reap_some() && !self.has_late_work() {
                return;
            }
        }
    }

    /// Lets each controller that has something new to look at do all that it can without the scheduler.
    pub(super) fn run_controllers(&mut self) {
        loop {
            self.agenda.stir_starved(&self.books);
            let mut stirred = Vec::from_iter(std::mem::take(&mut self.agenda.stirred));
            if stirred.is_empty() {
                return;
            }
            self.shuffle(&mut stirred);
            for id in stirred {
                self.agenda.touched.insert(id);
                self.reconcile(id);
            }
        }
    }

    fn reconcile(&mut self, id: RosterId) {
        let roster = self.books.roster(id);
        let workload = Arc::clone(&roster.workload);
        let is_alone = workload.controller == Controller::Unknown && roster.vacancies.is_empty();
        if roster.is_dormant || roster.has_given_up() || is_alone {
            return;
        }
        if self.books.pods.len().saturating_add(roster.wanted) > MAX_PODS + roster.members.len() {
            let cause = format!("would make more than {MAX_PODS} pods to place");
            let error = workload
                .origin
                .error(format!("{} {}: spec.replicas: {cause}", workload.name.kind, workload.name.name));
            let trouble =
                Trouble::new(Code::CannotCreate, format!("it is too large to simulate, as it {cause}"));
            let error = (!workload.is_stored || roster.is_changed).then(|| Arc::new(error));
            return self.refuse(id, Refusal { trouble, error });
        }
        if roster.refusal.is_some() {
            self.books.roster_mut(id).refusal = None;
            self.books.starved.remove(&id);
        }
        match workload.controller {
            Controller::Replicas(strategy) => self.reconcile_replicas(id, strategy),
            Controller::StatefulSet(ordering) => self.reconcile_stateful_set(id, ordering),
            Controller::DaemonSet(strategy) => self.reconcile_daemon_set(id, strategy),
            Controller::Unknown => self.replace_with_copies(id),
        }
    }

    /// Whether the workload's controller may delete pods.
    fn may_delete(&self, id: RosterId) -> bool {
        self.mode != Mode::Explain || !self.books.roster(id).workload.is_stored
    }

    /// A controller that the input does not hold is taken to replace each pod with one like it.
    fn replace_with_copies(&mut self, id: RosterId) {
        let workload = Arc::clone(&self.books.roster(id).workload);
        if workload.name.kind == "Pod" || workload.belongs_to_nodes() {
            return;
        }
        loop {
            let roster = self.books.roster(id);
            let awaited = if workload.waits_for_termination { roster.leaving.len() } else { 0 };
            let revision = roster.current().name.clone();
            if roster.vacancies.len() <= awaited || !self.create_replica(id, &revision, Identity::Any) {
                return;
            }
        }
    }

    /// Lets a CronJob run once on the cluster as it is, shows the result to `look`, and takes the run back.
    pub(super) fn try_run<T>(&mut self, id: RosterId, look: impl FnOnce(&mut Self) -> T) -> T {
        self.tentatively(|cluster| {
            cluster.wake(id);
            cluster.settle(&|_, _| {});
            look(cluster)
        })
    }

    pub(super) fn wake(&mut self, id: RosterId) {
        self.books.roster_mut(id).is_dormant = false;
        self.agenda.stirred.insert(id);
    }

    /// The CronJobs that are between runs.
    pub(super) fn periodic(&self) -> Vec<RosterId> {
        let is_between_runs = |id: &RosterId| {
            let roster = self.books.roster(*id);
            roster.is_dormant && roster.workload.is_periodic && roster.wanted > 0
        };
        self.books.ids().filter(is_between_runs).collect()
    }
}
