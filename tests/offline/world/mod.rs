//! The engine and the writer against a model API server that delays each watch separately, relists, refuses,
//! loses and delays requests, and crashes the scheduler, all from a seed. `WORLD_SEEDS` and `WORLD_STEPS`
//! make a longer run, `WORLD_FIRST_SEED` replays one, and `WORLD_TRACE=1` prints what happens in it.

mod devices;
mod extender;
mod fairness;
mod gangs;
mod promises;
mod races;
mod restore;
mod scheduler;
mod server;
mod users;

use std::collections::VecDeque;
use std::time::Duration;

use kube_berth::engine::Action;
use kube_berth::model::{Change, Features, Kind, Release, hash_of};

use crate::support::random::Random;
use crate::support::size;
use promises::Account;
use restore::Etcd;
use scheduler::{Caller, Scheduler};
use server::{Request, Server};

/// The real server's limit on a request.
const REQUEST_LIMIT: Duration = Duration::from_secs(60);
const STEPS_BETWEEN_RECOVERIES: u64 = 250;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Scores,
    Preemption,
    Claims,
    /// Jobs whose pods are gangs, with priorities, racks and devices.
    Gangs,
}

/// One more thing that a run has to cope with.
#[derive(Clone, Copy, PartialEq)]
enum Twist {
    None,
    /// Most pods need an extender that filters, scores, approves victims and binds.
    Extender,
    /// The scheduler runs with `--respect-disruption-budgets`, and a controller keeps the budgets' statuses.
    StrictBudgets,
    /// Now and then etcd is restored from a backup.
    Restores,
    /// Faults are aimed at the writes of claims, so that rare races become common.
    ClaimRaces,
    /// The cluster runs the newest release, so pods are nominated before they are bound, among much else.
    NewestRelease,
    /// As `NewestRelease`, with devices that are shared, partitioned, slow to attach, and behind an extended resource.
    Sharing,
}

impl Twist {
    fn features(self) -> Features {
        Features::of(
            if matches!(self, Self::NewestRelease | Self::Sharing) {
                Release::NEWEST
            } else {
                Release::DEFAULT
            },
            &[],
        )
        .unwrap()
    }
}

/// A request on its way to the server.
struct Call {
    request: Request,
    /// `None` once the scheduler has been told that it failed.
    caller: Option<Caller>,
    due: Duration,
    expiry: Duration,
    /// Its sender has crashed.
    is_orphan: bool,
}

/// Shows that a run did what it was meant to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Tally {
    binds: usize,
    binds_with_claims: usize,
    /// Under [`Twist::Sharing`]: with a share, a partition, a binding condition, and an extended resource.
    binds_by_device: [usize; 4],
    evictions: usize,
    late_writes: usize,
    /// The pods that were taken from the queue while one of higher priority waited, and had to be shown not to fit.
    overtakings: usize,
    /// The calls that the extender answered, for each of [`extender::VERBS`].
    extender_calls: [usize; 4],
    refusals_by_budgets: usize,
    /// The bindings that the scheduler had made, and that a restore undid.
    lost_bindings: usize,
    /// A pod was tried again while the release of its claim had yet to land.
    retries_during_release: usize,
    /// A claim's write was refused while an earlier try of it could still land.
    refusals_in_doubt: usize,
    /// Counted each time that the faults stop: the gangs that have their minimum, and those that have only a part.
    gangs_started: usize,
    gangs_stranded: usize,
    plans_with_victims: usize,
    /// The victims whose whole gang was evicted.
    fallen_gangs: usize,
    /// A hash of every request that was answered, in order.
    history: u64,
}

struct World {
    mode: Mode,
    twist: Twist,
    etcd: Etcd,
    random: Random,
    server: Server,
    scheduler: Scheduler,
    account: Account,
    workloads: Vec<gangs::Workload>,
    calls: Vec<Call>,
    now: Duration,
    tally: Tally,
    is_tracing: bool,
}

impl World {
    fn new(seed: u64, mode: Mode, twist: Twist, tally: Tally) -> Self {
        let mut world = Self {
            mode,
            twist,
            etcd: Etcd::default(),
            random: Random::new(seed),
            server: Server::default(),
            scheduler: Scheduler::start(seed, twist),
            account: Account::new(twist.features()),
            workloads: Vec::new(),
            calls: Vec::new(),
            now: Duration::ZERO,
            tally,
            is_tracing: size("WORLD_TRACE", 0) > 0,
        };
        world.server.truth.features = twist.features();
        world.found_cluster();
        world
    }

    fn trace(&self, line: impl FnOnce() -> String) {
        if self.is_tracing {
            println!("{:8.1} {}", self.now.as_secs_f64(), line());
        }
    }

    fn dispatch(&mut self) {
        let actions = self.scheduler.engine.take_actions().collect();
        self.perform(actions);
    }

    fn perform(&mut self, actions: Vec<Action>) {
        if self.mode == Mode::Gangs {
            self.check_gang_actions(&actions);
        }
        for action in actions {
            self.trace(|| format!("action {action:?}"));
            if self.mode != Mode::Gangs {
                self.check_action(&action);
            }
            self.scheduler.writer.perform(action);
        }
    }

    fn tell(&mut self, change: Change) {
        self.trace(|| format!("watch {change:?}"));
        self.account.tell(&change);
        self.scheduler.engine.apply(change, self.now);
        self.dispatch();
    }

    fn deliver(&mut self, kind: Kind) -> bool {
        if self.etcd.broken_watches.contains(&kind) {
            self.relist(kind);
            return true;
        }
        self.server
            .watches
            .get_mut(&kind)
            .and_then(VecDeque::pop_front)
            .map(|change| self.tell(change))
            .is_some()
    }

    fn relist(&mut self, kind: Kind) {
        self.etcd.broken_watches.remove(&kind);
        self.server.list(kind).into_iter().for_each(|change| self.tell(change));
    }

    /// Bindings outlive their sender. Nothing can fence a dead process's other writes either, so the
    /// promises cover only those that land before its successor lists.
    fn crash(&mut self) {
        self.trace(|| "crash".into());
        for call in self.calls.extract_if(.., |call| call.request.binds().is_none()).collect::<Vec<_>>() {
            if self.random.chance(50) {
                self.serve(call);
            }
        }
        self.calls.iter_mut().for_each(|call| call.is_orphan = true);
        self.scheduler = Scheduler::start(self.random.rng.u64(..), self.twist);
        self.account = Account::new(self.twist.features());
        let mut kinds = Kind::ALL.to_vec();
        self.random.rng.shuffle(&mut kinds);
        kinds.into_iter().for_each(|kind| self.relist(kind));
    }

    fn schedule(&mut self) -> bool {
        self.scheduler.engine.tick(self.now);
        self.scheduler.engine.report_groups(self.now);
        self.dispatch();
        // Like the real driver, it takes no pod until every watch has caught up.
        let has_tried = self.etcd.broken_watches.is_empty()
            && self.scheduler.writer.window.has_room()
            && self.scheduler.engine.schedule_next(self.now).is_some();
        let actions: Vec<_> = self.scheduler.engine.take_actions().collect();
        self.check_order(&actions);
        self.perform(actions);
        has_tried
    }

    fn pass_time(&mut self, time: Duration) {
        let expiry = self.now + REQUEST_LIMIT;
        self.scheduler.run_for(time);
        self.now += time;
        let sent = self.scheduler.requests.try_iter();
        self.calls.extend(sent.map(|(request, caller)| Call {
            request,
            caller: Some(caller),
            due: self.now,
            expiry,
            is_orphan: false,
        }));
        self.calls.retain(|call| call.expiry > self.now);
    }

    fn conclude(&mut self) -> bool {
        let Some(outcome) = self.scheduler.next_outcome() else { return false };
        self.trace(|| format!("outcome {outcome:?}"));
        self.check_outcome(&outcome);
        self.scheduler.engine.conclude(outcome, self.now);
        self.dispatch();
        true
    }

    fn serve(&mut self, Call { request, caller, is_orphan, .. }: Call) {
        let answer = match request.verb {
            Some(verb) => {
                self.tally.extender_calls[verb] += 1;
                extender::answer(&mut self.server, &request)
            }
            None => self.server.answer(&request),
        };
        let Request { method, key, part, body, .. } = &request;
        self.trace(|| {
            format!("{method} {key} {part} {body}: {:?}, heard: {}", answer.as_ref().err(), caller.is_some())
        });
        self.tally.history = hash_of((self.tally.history, self.now, method, key, answer.as_ref().err()));
        if answer.as_ref().is_ok_and(|reply| reply["Error"].is_null()) && !is_orphan {
            self.check_write(&request);
            self.tally.late_writes += usize::from(caller.is_none() && method != "GET");
        }
        caller.into_iter().zip([answer]).for_each(|(caller, answer)| drop(caller.send(answer)));
    }

    /// Takes one request that is due, and gives it a fault `percent` of the time.
    fn answer(&mut self, percent: u32) -> bool {
        let due: Vec<_> = (0..self.calls.len()).filter(|at| self.calls[*at].due <= self.now).collect();
        let Some(at) = self.random.rng.choice(due) else { return false };
        let mut call = self.calls.remove(at);
        if self.twist == Twist::ClaimRaces && percent > 0 {
            // Random faults as well would leave few attempts that get as far as a race.
            if let Some(spared) = self.aim_at_claims(call) {
                self.serve(spared);
            }
            return true;
        }
        let Some(caller) = call.caller.take_if(|_| self.random.chance(percent)) else {
            self.serve(call);
            return true;
        };
        let code = self.random.pick(&[None, None, Some(500), Some(504), Some(503), Some(429), Some(403)]);
        self.trace(|| {
            format!("fault {code:?} for {} {} {}", call.request.method, call.request.key, call.request.part)
        });
        code.into_iter().zip([caller]).for_each(|(code, caller)| drop(caller.send(Err(code))));
        // Only a refusal says what became of the request.
        match self.random.rng.u32(..3) {
            _ if code.is_some_and(|code| code < 500) => {}
            0 => self.serve(call),
            1 => self
                .calls
                .push(Call { due: self.now + REQUEST_LIMIT.mul_f64(self.random.rng.f64().powi(2)), ..call }),
            _ => {}
        }
        true
    }

    fn step(&mut self, fault_percent: u32) {
        let most = if self.random.rng.u32(..300) == 0 { 50_000 } else { 400 };
        let time = Duration::from_millis(self.random.rng.u64(1..most));
        self.pass_time(time);
        let waiting = self.server.watches.iter().filter(|(_, changes)| !changes.is_empty());
        let kind =
            self.random.rng.choice(waiting.map(|(kind, _)| *kind).collect::<Vec<_>>()).unwrap_or(Kind::Pod);
        match self.random.rng.u32(..400) {
            0 => self.crash(),
            1..5 => self.relist(kind),
            5..75 if self.mode == Mode::Gangs => self.disturb_gangs(),
            5..75 => self.disturb(),
            75..90 => self.run_controllers(true),
            90..130 => (0..2).for_each(|_| _ = self.deliver(kind)),
            130..180 => (0..3).for_each(|_| _ = self.deliver(Kind::Pod)),
            180..255 => _ = self.schedule(),
            255..345 => (0..4).for_each(|_| _ = self.answer(fault_percent)),
            345..380 => (0..4).for_each(|_| _ = self.conclude()),
            380 if self.mode == Mode::Preemption => self.change_of_mind(),
            381..388 if self.twist == Twist::Restores => self.back_up_or_restore(),
            _ if self.mode == Mode::Scores => self.probe(),
            _ => _ = self.schedule(),
        }
        self.check_step();
    }

    /// Stops the faults, and runs until nothing has happened for longer than any backoff.
    fn recover(&mut self) {
        self.trace(|| "recovery".into());
        // A strict budget is charged for an eviction for up to two minutes, and checked every half minute.
        let rounds_of_rest = if self.twist == Twist::StrictBudgets { 15 } else { 3 };
        // A lost member's room is kept for a minute.
        let rounds_of_rest = if self.mode == Mode::Gangs { 8 } else { rounds_of_rest };
        let mut idle_rounds = 0;
        for _ in 0..5000 {
            self.finish_terminating();
            self.run_controllers(false);
            self.run_job_controllers(true);
            let mut is_busy = false;
            while self.answer(0) | self.conclude() | Kind::ALL.iter().any(|kind| self.deliver(*kind)) {
                is_busy = true;
            }
            is_busy |= self.schedule();
            self.pass_time(Duration::from_millis(if is_busy { 1 } else { 11_000 }));
            self.check_step();
            idle_rounds = if is_busy || !self.calls.is_empty() || self.scheduler.is_writing() {
                0
            } else {
                idle_rounds + 1
            };
            if idle_rounds == rounds_of_rest {
                return if self.mode == Mode::Gangs {
                    self.check_gangs_at_rest()
                } else {
                    self.check_at_rest()
                };
            }
        }
        panic!("the scheduler never came to rest");
    }
}

fn run(mode: Mode, twist: Twist, seeds: impl IntoIterator<Item = u64>) -> Tally {
    let (mut tally, mut broken) = (Tally::default(), Vec::new());
    for seed in seeds {
        let outcome = std::panic::catch_unwind(|| {
            let mut world = World::new(seed, mode, twist, tally);
            for step in 1..=size("WORLD_STEPS", 1000) {
                world.step([10, 30, 60][(seed + step / STEPS_BETWEEN_RECOVERIES) as usize % 3]);
                if step.is_multiple_of(STEPS_BETWEEN_RECOVERIES) {
                    world.recover();
                }
            }
            world.tally
        });
        tally = outcome.inspect_err(|_| broken.push(seed)).unwrap_or(tally);
    }
    assert!(broken.is_empty(), "replay with WORLD_SEEDS=1 and WORLD_FIRST_SEED set to one of {broken:?}");
    tally
}

fn run_share(mode: Mode, twist: Twist) -> Tally {
    let first = size("WORLD_FIRST_SEED", 0);
    let seeds = size("WORLD_SEEDS", if twist == Twist::None { 30 } else { 15 });
    let tally = run(mode, twist, first..first + seeds);
    println!("{tally:?}");
    assert!(tally.binds > 0 && tally.late_writes > 0);
    tally
}

#[test]
fn every_placement_is_a_best_one_for_what_the_scheduler_was_told() {
    run_share(Mode::Scores, Twist::None);
}

#[test]
fn preemption_evicts_only_for_pods_that_need_the_room() {
    let tally = run_share(Mode::Preemption, Twist::None);
    assert!(tally.evictions > 0 && tally.overtakings > 0);
}

#[test]
fn no_volume_or_device_is_given_out_twice() {
    assert!(run_share(Mode::Claims, Twist::None).binds_with_claims > 0);
}

#[test]
fn no_share_or_counter_is_given_out_twice() {
    assert!(run_share(Mode::Claims, Twist::Sharing).binds_by_device.iter().all(|binds| *binds > 0));
}

#[test]
fn gangs_start_whole_are_finished_and_evict_only_with_a_plan() {
    let tally = run_share(Mode::Gangs, Twist::None);
    assert!(tally.gangs_started > 0 && tally.plans_with_victims > 0 && tally.fallen_gangs > 0);
    assert!(tally.binds_with_claims > 0);
}

#[test]
fn pods_go_only_where_an_extender_lets_them() {
    let tally = run_share(Mode::Preemption, Twist::Extender);
    assert!(tally.evictions > 0 && tally.extender_calls.iter().all(|calls| *calls > 0));
}

#[test]
fn a_strict_budget_is_never_overdrawn() {
    let tally = run_share(Mode::Preemption, Twist::StrictBudgets);
    assert!(tally.evictions > 0 && tally.refusals_by_budgets > 0);
}

#[test]
fn pods_are_bound_again_after_a_restore() {
    let tally = run_share(Mode::Preemption, Twist::Restores);
    assert!(tally.evictions > 0 && tally.lost_bindings > 0);
}

#[test]
fn claims_are_served_again_after_a_restore() {
    let tally = run_share(Mode::Claims, Twist::Restores);
    assert!(tally.binds_with_claims > 0 && tally.lost_bindings > 0);
}

#[test]
fn the_newest_release_keeps_the_promises_about_preemption() {
    assert!(run_share(Mode::Preemption, Twist::NewestRelease).evictions > 0);
}

#[test]
fn the_newest_release_keeps_the_promises_about_claims() {
    assert!(run_share(Mode::Claims, Twist::NewestRelease).binds_with_claims > 0);
}

#[test]
fn a_release_cannot_undo_the_next_attempt() {
    for seed in [214, 314, 336] {
        let tally = run(Mode::Claims, Twist::ClaimRaces, [seed]);
        assert!(tally.retries_during_release > 0, "seed {seed} no longer has the race");
    }
}

#[test]
fn devices_stay_reserved_while_the_write_of_their_claim_is_in_doubt() {
    for seed in [34, 35, 36] {
        let tally = run(Mode::Claims, Twist::ClaimRaces, [seed]);
        assert!(tally.refusals_in_doubt > 0, "seed {seed} no longer has the race");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for (mode, twist) in [(Mode::Preemption, Twist::Extender), (Mode::Claims, Twist::None)] {
        assert_eq!(run(mode, twist, 0..2), run(mode, twist, 0..2));
    }
}
