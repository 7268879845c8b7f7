//! Lets workloads and kubelets go at different paces, in the attempts that leave races to chance.
//!
//! In a real cluster one image takes longer to pull than another, and one pod longer to stop. So a rollout can
//! overtake its neighbour by several steps, and take the room that the neighbour would have had.

use crate::model::{Key, hash_of};
use crate::simulate::cluster::RosterId;
use crate::simulate::{Cluster, Progress};

/// How many rounds a slow workload may sit out before each step. Replacing a pod takes another about three.
const MAX_ROUNDS_LATE: u8 = 6;

/// The source of chance for one attempt.
pub(in crate::simulate) struct Chance {
    pub random: fastrand::Rng,
    /// It picks the slow workloads. They stay the same throughout, since a fresh draw for each step would seldom
    /// leave one far behind.
    seed: u64,
}

impl Chance {
    pub fn new(seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), seed }
    }

    fn is_slow(&self, id: RosterId) -> bool {
        hash_of((self.seed, id)).is_multiple_of(2)
    }

    /// For how many rounds a workload's controller overlooks what has just happened.
    fn lateness(&mut self, id: RosterId) -> u8 {
        if self.is_slow(id) { self.random.u8(..=MAX_ROUNDS_LATE) } else { 0 }
    }
}

impl Cluster {
    /// Starts a round. Some of the workloads that have been stirred are put off, and those whose time has come act.
    pub(in crate::simulate) fn run_punctual_controllers(&mut self) {
        let Some(chance) = &mut self.chance else { return self.run_controllers() };
        let agenda = &mut self.agenda;
        agenda.stir_starved(&self.books);
        for id in std::mem::take(&mut agenda.stirred) {
            agenda.late.entry(id).or_insert_with(|| chance.lateness(id));
        }
        agenda.stirred.extend(agenda.late.extract_if(.., |_, rounds| *rounds == 0).map(|(id, _)| id));
        agenda.late.values_mut().for_each(|rounds| *rounds -= 1);
        self.run_controllers();
    }

    /// Schedules the new pods, but for some of the slow workloads'. A real controller takes several steps between
    /// deleting one pod and creating the next, where its stand-in takes one.
    pub(super) fn schedule_punctual_pods(&mut self, progress: Progress<'_>) {
        let (pods, waiting) = (&self.books.pods, &mut self.agenda.waiting);
        let late: Vec<_> = match &mut self.chance {
            Some(chance) => {
                let is_late =
                    |key: &mut Key| pods.get(key).is_some_and(|member| chance.lateness(member.roster) > 1);
                waiting.extract_if(.., is_late).collect()
            }
            None => Vec::new(),
        };
        self.schedule_all(progress);
        self.agenda.waiting.extend(late);
    }

    /// Whether chance has put off anything that is still to happen.
    pub(super) fn has_late_work(&self) -> bool {
        self.chance.is_some() && !(self.agenda.late.is_empty() && self.agenda.waiting.is_empty())
    }

    /// Lets terminating pods go, of which chance may keep some for later. Returns whether anything more may happen.
    pub(super) fn reap_some(&mut self) -> bool {
        let lingering: Vec<_> = match &mut self.chance {
            Some(chance) => self.agenda.dying.extract_if(.., |_| chance.random.u8(..4) == 0).collect(),
            None => Vec::new(),
        };
        let has_reaped = self.reap();
        self.agenda.dying.extend(lingering);
        has_reaped || !self.agenda.dying.is_empty()
    }
}
