//! Looks for the dearest set of sites that passes the proof, for as long as its share of work lasts.

use super::Site;
use super::sketch::{rehouse, sketch};
use super::trial::{self, Insurance};
use crate::model::{Map, Str};
use crate::simulate::plan::Obstacle;
use crate::simulate::plan::cover::Cover;
use crate::simulate::plan::prices::is_less;
use crate::simulate::plan::proof::{Prover, ROUNDS, Setback};
use crate::simulate::{Cluster, Code};

/// With no more candidates than this, every subset is considered.
const MAX_EXHAUSTIVE: usize = 16;
/// Each node that stays is drained once more to learn what keeps it, unless that would move more pods than this.
const EFFORT_FOR_REASONS: usize = 20_000;

/// The state of the search. A set of sites is a list of their positions, in the order in which they were chosen.
pub(super) struct Search<'a, 'p> {
    prover: &'a mut Prover<'p>,
    sites: &'a [Site],
    cover: &'a Cover,
    insurances: &'a [Insurance],
    /// The sites that nothing obvious keeps, the emptiest first.
    candidates: Vec<usize>,
    /// Whether each set that has been played passed.
    verdicts: Map<Vec<usize>, bool>,
    pub best: Vec<usize>,
    pub saving: f64,
    /// The cluster once `best` has been drained, unless that is empty.
    pub after: Option<Cluster>,
}

fn sorted(set: &[usize]) -> Vec<usize> {
    let mut set = set.to_vec();
    set.sort_unstable();
    set
}

impl<'a, 'p> Search<'a, 'p> {
    pub fn new(
        prover: &'a mut Prover<'p>,
        sites: &'a [Site],
        cover: &'a Cover,
        insurances: &'a [Insurance],
    ) -> Self {
        let mut candidates: Vec<_> = (0..sites.len()).filter(|at| sites[*at].obstacle.is_none()).collect();
        candidates.sort_by(|a, b| sites[*a].fullness.total_cmp(&sites[*b].fullness));
        let (verdicts, best) = Default::default();
        Self { prover, sites, cover, insurances, candidates, verdicts, best, saving: 0.0, after: None }
    }

    fn saving_of(&self, set: &[usize]) -> f64 {
        set.iter().map(|at| self.sites[*at].cost).sum()
    }

    fn pods_on(&self, set: &[usize]) -> usize {
        set.iter().map(|at| self.sites[*at].pods).sum()
    }

    fn leaves_enough(&self, set: &[usize]) -> bool {
        let mut counts = vec![1; self.sites.len()];
        set.iter().for_each(|at| counts[*at] = 0);
        self.cover.is_met(&counts)
    }

    /// Whether there is enough work left to prove a set like this one.
    fn can_afford(&self, set: &[usize]) -> bool {
        self.prover.can_afford(self.pods_on(set) * ROUNDS)
    }

    /// Plays the set, and keeps it if it is the best so far.
    fn prove(&mut self, set: &[usize]) -> Result<(), Box<Setback>> {
        let names: Vec<Str> = sorted(set).iter().map(|at| self.sites[*at].node.name.clone()).collect();
        let outcome = trial::prove(self.prover, &names, self.insurances);
        self.verdicts.insert(sorted(set), outcome.is_ok());
        let (after, saving) = (outcome?, self.saving_of(set));
        if is_less(self.saving, saving) {
            (self.best, self.saving, self.after) = (set.to_vec(), saving, Some(after));
        }
        Ok(())
    }

    fn passes(&mut self, set: &[usize]) -> bool {
        self.prover.spend(1);
        match self.verdicts.get(&sorted(set)) {
            Some(verdict) => *verdict,
            None => self.leaves_enough(set) && self.prove(set).is_ok(),
        }
    }

    /// Adds to a set as many of the `extras` as pass, at first `stride` at a time, and fewer after each failure.
    fn extend(&mut self, mut set: Vec<usize>, mut extras: &[usize], mut stride: usize) {
        while !extras.is_empty() && self.can_afford(&set) {
            stride = stride.clamp(1, extras.len());
            let larger = [&set[..], &extras[..stride]].concat();
            if self.passes(&larger) {
                (set, extras) = (larger, &extras[stride..]);
            } else if stride == 1 {
                extras = &extras[1..];
            } else {
                stride /= 2;
            }
        }
    }

    /// Gives up sites from a guess until it passes, twice as boldly each time, and then tries to win them back.
    fn repair(&mut self, mut guess: Vec<usize>) {
        let (mut given_up, mut factor) = (Vec::new(), 1);
        while is_less(self.saving, self.saving_of(&guess)) {
            let Err(mut setback) = self.prove(&guess) else { break };
            let restored =
                trial::sites_to_restore(&mut setback, &self.prover.rested, self.sites, &guess, factor);
            guess.retain(|at| !restored.contains(at));
            given_up.splice(0..0, restored);
            factor = (factor * 2).min(self.sites.len());
        }
        self.extend(guess, &given_up, given_up.len() / 2);
    }

    /// The candidates with the dearest for their size first, and with the dearest outright first.
    fn orders(&self) -> Vec<Vec<usize>> {
        let keys: [fn(&Site) -> f64; 2] = [|site| site.cost / site.size.max(1e-3), |site| site.cost];
        let mut orders = Vec::new();
        for key in keys {
            let mut order = self.candidates.clone();
            // Rates that differ only by rounding count as equal, so that the emptier node goes first.
            order.sort_by(|a, b| (key(&self.sites[*b]) as f32).total_cmp(&(key(&self.sites[*a]) as f32)));
            orders.push(order);
        }
        if !orders.contains(&self.candidates) {
            orders.push(self.candidates.clone());
        }
        orders.dedup();
        orders
    }

    fn follow_sketches(&mut self) {
        let mut guesses = Vec::new();
        for order in self.orders() {
            let (guess, moves) = sketch(&self.prover.rested, self.sites, &order, self.cover);
            self.prover.spend(moves / 2);
            guesses.push(guess);
        }
        guesses.sort_by(|a, b| self.saving_of(b).total_cmp(&self.saving_of(a)));
        for (rank, guess) in guesses.into_iter().enumerate() {
            if rank == 0 || self.can_afford(&guess) {
                self.repair(guess);
            }
        }
    }

    fn staying(&self) -> Vec<usize> {
        let best = sorted(&self.best);
        self.candidates.iter().copied().filter(|at| best.binary_search(at).is_err()).collect()
    }

    /// Keeps one site of the best set after all, to see whether dearer ones can then go. Returns whether any could.
    fn exchange(&mut self) -> bool {
        let (before, mut gone, mut staying) = (self.saving, self.best.clone(), self.staying());
        gone.sort_by(|a, b| self.sites[*a].cost.total_cmp(&self.sites[*b].cost));
        staying.sort_by(|a, b| self.sites[*b].cost.total_cmp(&self.sites[*a].cost));
        for kept in &gone {
            if is_less(before, self.saving) || !self.can_afford(&gone) {
                break;
            }
            self.extend(gone.iter().copied().filter(|at| at != kept).collect(), &staying, 1);
        }
        is_less(before, self.saving)
    }

    /// Plays every set that would save more, the dearest first. Returns whether it got to the end.
    fn exhaust(&mut self) -> bool {
        let subset = |mask: usize| -> Vec<usize> {
            self.candidates
                .iter()
                .enumerate()
                .filter(|(bit, _)| mask >> bit & 1 == 1)
                .map(|(_, at)| *at)
                .collect()
        };
        let better = (1..1 << self.candidates.len())
            .map(subset)
            .filter(|set| is_less(self.saving, self.saving_of(set)));
        let mut sets: Vec<_> = better.filter(|set| self.leaves_enough(set)).collect();
        sets.sort_by(|a, b| self.saving_of(b).total_cmp(&self.saving_of(a)));
        for set in sets {
            if self.prover.is_spent() {
                return false;
            }
            if self.passes(&set) {
                break;
            }
        }
        true
    }

    /// Returns whether the best set is known to be the best there is.
    pub fn run(&mut self) -> bool {
        let candidates = self.candidates.clone();
        // Draining the emptiest nodes one by one is what a person would try, so the plan starts from there.
        if self.prover.can_afford(self.pods_on(&candidates) * candidates.len() * ROUNDS / 4) {
            self.extend(Vec::new(), &candidates, 1);
        }
        self.follow_sketches();
        self.extend(self.best.clone(), &self.staying(), 1);
        while self.exchange() {}
        candidates.len() <= MAX_EXHAUSTIVE && self.exhaust()
    }

    /// What keeps a site, as far as a transaction can tell.
    fn guess_reason(&mut self, at: usize) -> Obstacle {
        let cluster = self.after.as_mut().unwrap_or(&mut self.prover.rested);
        let mut others = cluster.engine.state().nodes.live().clone();
        let slot =
            cluster.engine.state().nodes.slot(&self.sites[at].node.name).inspect(|slot| others.remove(*slot));
        let homeless = slot.and_then(|slot| rehouse(&mut cluster.engine, slot, &[&others]).err());
        match homeless.and_then(|pod| cluster.books.pods.get(&pod.key)) {
            Some(member) => {
                let cause = format!("no other node that stays can take the pod {}", member.pod.key);
                Obstacle::new(Code::Unschedulable.name(), cause).of(&cluster.books.workload_of(member).name)
            }
            None if self.insurances.is_empty() => {
                Obstacle::new("headroom", "its room is a margin, as the scheduler does not pack pods tightly")
            }
            None => Obstacle::new(
                "headroom",
                "its room is a margin for a loss, and for the scheduler's loose packing",
            ),
        }
    }

    /// What keeps each site that is not in the best set. If nothing does, the site joins the set.
    pub fn reasons_to_stay(&mut self) -> Vec<Obstacle> {
        let staying = self.staying();
        let can_play = (self.pods_on(&self.best) + self.sites.len()) * staying.len() <= EFFORT_FOR_REASONS;
        let mut reasons: Vec<_> = self.sites.iter().map(|site| site.obstacle.clone()).collect();
        for at in staying {
            let before = self.saving;
            let reason = match can_play.then(|| self.prove(&[&self.best[..], &[at]].concat())) {
                Some(Err(mut setback)) => setback.obstacle(),
                Some(Ok(())) if before < self.saving => return self.reasons_to_stay(),
                _ => self.guess_reason(at),
            };
            reasons[at] = Some(reason.on(&self.sites[at].node.name));
        }
        reasons.into_iter().flatten().collect()
    }
}
