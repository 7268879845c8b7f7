//! A model API server that delays each watch separately, relists, loses replies and crashes the scheduler,
//! all from a seed. `WORLD_SEEDS` and `WORLD_STEPS` make a longer run, and `WORLD_FIRST_SEED` replays one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use kube_berth::engine::{Action, Engine, Options, Outcome, Placement, Verdict, rank};
use kube_berth::model::{Change, Key, Kind, Object, Pod, Str};
use kube_berth::plugins::{Sieve, Tuning};
use serde_json::{Value, json};

use crate::support::objects::{Merge, engine, try_decode};
use crate::support::random::{NAMESPACES, Random};
use crate::support::size;
use crate::twin::Twin;

struct World {
    random: Random,
    has_priorities: bool,
    truth: Twin,
    /// What the scheduler has been told, and what it has assumed on top of that.
    told: Twin,
    assumed: BTreeMap<Str, Placement>,
    watches: BTreeMap<Kind, VecDeque<Change>>,
    in_flight: Vec<Action>,
    engine: Engine,
    now: Duration,
    binds: usize,
    said: BTreeMap<Key, String>,
}

fn new_engine(seed: u64) -> Engine {
    let tuning = if seed.is_multiple_of(2) { Tuning::TINY } else { Tuning::default() };
    // No sweep ever comes, so a pod that nothing wakes is found out.
    engine(
        json!({}),
        Options {
            seed,
            tuning,
            takes_every_pod: true,
            max_parked: Duration::from_secs(1 << 40),
            ..Options::default()
        },
    )
}

impl World {
    fn new(seed: u64, has_priorities: bool) -> Self {
        let (truth, told, assumed, watches, in_flight, now) = Default::default();
        let mut world = Self {
            random: Random::new(seed),
            has_priorities,
            truth,
            told,
            assumed,
            watches,
            in_flight,
            engine: new_engine(seed),
            now,
            binds: 0,
            said: BTreeMap::new(),
        };
        for _ in 0..6 {
            let node = world.random.node(true);
            world.create(&node);
        }
        world
    }

    fn write(&mut self, kind: Kind, change: Change) {
        self.truth.apply(&change);
        self.watches.entry(kind).or_default().push_back(change);
    }

    fn create(&mut self, manifest: &Value) {
        let object = try_decode(manifest).unwrap();
        self.write(object.id().0, Change::Upsert(object));
    }

    fn put_pod(&mut self, pod: Pod) {
        self.write(Kind::Pod, Change::Upsert(Object::Pod(Arc::new(pod))));
    }

    fn current(&self, pod: &Pod) -> Option<Pod> {
        self.truth.pods().find(|other| other.uid == pod.uid).map(|pod| Pod::clone(pod))
    }

    /// What users and controllers do.
    fn disturb(&mut self) {
        let pod = self.random.rng.choice(self.truth.pods().cloned().collect::<Vec<_>>());
        let (pods, nodes) = (self.truth.pods().count(), self.truth.nodes().count());
        let fresh = if self.random.chance(40) { self.random.plain_pod() } else { self.random.pod() };
        let fresh = if self.has_priorities { self.random.prioritised(fresh) } else { fresh };
        let name = self.random.any_node();
        let manifest = match (self.random.rng.u32(..24), pod) {
            (0..9, _) if pods < 30 => fresh,
            (0..11, Some(pod)) => return self.write(Kind::Pod, Change::Remove(Kind::Pod, pod.key.clone())),
            (11, Some(pod)) => return self.put_pod(Pod { is_terminating: true, ..Pod::clone(&pod) }),
            (12, Some(pod)) => {
                return self.put_pod(Pod {
                    labels: crate::support::objects::decode_pod(&fresh).labels.clone(),
                    ..Pod::clone(&pod)
                });
            }
            (13, Some(pod)) => {
                let uid = self.random.name("uid");
                fresh.with(
                    json!({"metadata": {"name": pod.key.name, "namespace": pod.key.namespace, "uid": uid}}),
                )
            }
            (14..16, _) => self.random.running(fresh),
            (16, _) => return self.write(Kind::Node, Change::Remove(Kind::Node, Key::global(name))),
            (17, _) if nodes < 8 => self.random.node(true),
            (18..20, _) if nodes < 10 => self.random.reshape(&json!({"metadata": {"name": name}})),
            (20, _) => {
                let name = self.random.pick(&NAMESPACES);
                self.random.namespace(name)
            }
            (21, _) => self.random.grouping(),
            (22, _) => self.random.budget(),
            _ => return,
        };
        self.create(&manifest);
    }

    fn tell(&mut self, change: Change) {
        self.told.apply(&change);
        self.assumed.retain(|uid, _| self.told.pods().any(|pod| pod.uid == *uid && pod.node_name.is_none()));
        self.engine.apply(change, self.now);
    }

    fn relist(&mut self, kind: Kind) {
        self.watches.remove(&kind);
        let listed: Vec<_> = self
            .truth
            .objects
            .iter()
            .filter(|((other, _), _)| *other == kind)
            .map(|(_, object)| object.clone())
            .collect();
        let keys = listed.iter().map(|object| object.id().1).collect();
        listed
            .into_iter()
            .map(Change::Upsert)
            .chain([Change::Retain(kind, keys)])
            .for_each(|change| self.tell(change));
    }

    fn crash(&mut self) {
        (self.engine, self.told, self.assumed, self.in_flight) =
            (new_engine(self.random.rng.u64(..)), Twin::default(), BTreeMap::new(), Vec::new());
        let mut kinds = Kind::ALL.to_vec();
        self.random.rng.shuffle(&mut kinds);
        kinds.into_iter().for_each(|kind| self.relist(kind));
    }

    fn believed(&self) -> Twin {
        let mut twin = self.told.clone();
        for pod in self.told.pods() {
            self.assumed.get(&pod.uid).into_iter().for_each(|placement| {
                twin.apply(&Change::Upsert(Object::Pod(Arc::new(pod.placed_on(&placement.node)))))
            });
        }
        twin
    }

    fn schedule(&mut self) -> bool {
        self.engine.tick(self.now);
        let has_tried = self.engine.schedule_next(self.now).is_some();
        for action in self.engine.take_actions().collect::<Vec<_>>() {
            match &action {
                Action::Bind(placement) => {
                    let totals = self.believed().view(&placement.pod).totals();
                    assert!(
                        totals.contains_key(&placement.node),
                        "{} does not fit {}",
                        placement.pod.key,
                        placement.node
                    );
                    // A nomination outranks scores, and closes nodes to others.
                    assert!(
                        self.has_priorities || totals.get(&placement.node) == totals.values().max(),
                        "{} is not the best of {totals:?}",
                        placement.node
                    );
                    self.assumed.insert(placement.pod.uid.clone(), placement.clone());
                }
                Action::Evict { preemptor, victims, node, .. } => {
                    let mut after = self.believed();
                    victims
                        .iter()
                        .for_each(|victim| after.apply(&Change::Remove(Kind::Pod, victim.key.clone())));
                    assert!(
                        victims.iter().all(|victim| victim.priority < preemptor.priority)
                            && after.view(preemptor).fits(node)
                    );
                }
                Action::Failed { pod, message, .. } => {
                    drop(self.said.insert(pod.key.clone(), message.clone()))
                }
                _ => {}
            }
            self.in_flight.push(action);
        }
        has_tried
    }

    /// Carries out one action, as the writer would. Writes to one pod's status keep their order.
    fn complete(&mut self, may_fail: bool) {
        let at = self.random.rng.usize(..self.in_flight.len());
        let is_status = |action: &Action| matches!(action, Action::SetStatus { .. });
        let at = if is_status(&self.in_flight[at]) {
            self.in_flight.iter().position(is_status).unwrap()
        } else {
            at
        };
        let fails = may_fail && self.random.chance(20);
        match self.in_flight.remove(at) {
            Action::Bind(placement) => {
                match self.current(&placement.pod).filter(|pod| pod.node_name.is_none()) {
                    Some(pod) if fails || pod.is_terminating => {
                        self.assumed.remove(&pod.uid);
                        self.engine
                            .conclude(Outcome::BindFailed { placement, cause: "refused".into() }, self.now);
                    }
                    Some(pod) => {
                        self.binds += 1;
                        self.put_pod(pod.placed_on(&placement.node));
                    }
                    None => {}
                }
            }
            Action::SetStatus { pod, status } => {
                if let Some(mut pod) = self.current(&pod).filter(|pod| pod.node_name.is_none()) {
                    pod.pending.as_mut().unwrap().nominated_node = status.nominated_node;
                    self.put_pod(pod);
                }
            }
            Action::Evict { preemptor, mut victims, .. } => {
                let spared = victims.split_off(victims.len() - usize::from(fails));
                for victim in victims.iter().filter_map(|victim| self.current(victim)).collect::<Vec<_>>() {
                    self.put_pod(Pod { is_terminating: true, is_preempted: true, ..victim });
                }
                self.engine.conclude(Outcome::Evicted { preemptor, spared }, self.now);
            }
            _ => {}
        }
    }

    fn deliver(&mut self, kind: Kind) -> bool {
        self.watches.get_mut(&kind).and_then(VecDeque::pop_front).map(|change| self.tell(change)).is_some()
    }

    /// The engine and the twin must agree on every node for a pod that neither has seen.
    fn probe(&mut self) {
        let pod = crate::support::objects::decode_pod(&self.random.pod());
        let (twin, verdict) = (self.believed(), self.engine.preview(&pod));
        let (view, mut fork) = (twin.view(&pod), self.engine.fork());
        let totals = view.totals();
        match verdict {
            Verdict::Node(node) => assert_eq!(Some(&totals[&node]), totals.values().max()),
            _ => assert!(totals.is_empty()),
        }
        for engine in [&mut self.engine, &mut fork] {
            let _ = engine.inspect(&pod, |filters| {
                let mut sieve = Sieve::new(filters.cycle.state.nodes.live().clone(), true);
                filters.sift(&mut sieve);
                assert_eq!(
                    rank(filters.cycle, &sieve.alive)
                        .into_iter()
                        .map(|ranked| (ranked.node, ranked.total))
                        .collect::<BTreeMap<_, _>>(),
                    totals
                );
                for node in &view.nodes {
                    let alone = filters.trial(filters.cycle.state.nodes.slot(&node.name).unwrap()).verdict();
                    assert_eq!(
                        alone.map(|(plugin, _)| plugin.name()),
                        view.refusal(node),
                        "on {}",
                        node.name
                    );
                }
            });
        }
    }

    fn step(&mut self) {
        self.now += Duration::from_millis(self.random.rng.u64(..400));
        let kind =
            self.random.rng.choice(self.watches.keys().copied().collect::<Vec<_>>()).unwrap_or(Kind::Pod);
        match self.random.rng.u32(..400) {
            0 => self.crash(),
            1..5 => self.relist(kind),
            5..90 => self.disturb(),
            90..130 => _ = self.deliver(kind),
            130..200 => (0..3).for_each(|_| _ = self.deliver(Kind::Pod)),
            200..290 => _ = self.schedule(),
            290..375 => (0..3).for_each(|_| _ = (!self.in_flight.is_empty()).then(|| self.complete(true))),
            _ if !self.has_priorities => self.probe(),
            _ => {}
        }
        assert_eq!(
            self.engine.state().pods().values().filter(|record| record.is_assumed()).count(),
            self.assumed.len()
        );
    }

    /// With the faults over, everything that fits gets bound and nothing stays held.
    fn recover(&mut self) {
        let mut idle_rounds = 0;
        for _ in 0..5000 {
            let mut is_busy = self.schedule() | !self.in_flight.is_empty();
            while !self.in_flight.is_empty() {
                self.complete(false);
            }
            for key in self
                .truth
                .pods()
                .filter(|pod| pod.is_terminating)
                .map(|pod| pod.key.clone())
                .collect::<Vec<_>>()
            {
                self.write(Kind::Pod, Change::Remove(Kind::Pod, key));
            }
            for kind in Kind::ALL {
                while self.deliver(*kind) {
                    is_busy = true;
                }
            }
            self.now += Duration::from_secs(if is_busy { 0 } else { 11 });
            idle_rounds = if is_busy { 0 } else { idle_rounds + 1 };
            if idle_rounds == 2 {
                break;
            }
        }
        assert_eq!((idle_rounds, self.assumed.len(), self.engine.queue().in_flight()), (2, 0, 0));
        assert!(
            self.engine.state().nominations.is_empty() || self.truth.nodes().count() == 0,
            "a nomination leaked"
        );
        for pod in self.truth.pods().filter(|pod| pod.node_name.is_none()) {
            assert_eq!(
                self.truth.view(pod).totals(),
                BTreeMap::new(),
                "{} was left pending: {:?}",
                pod.key,
                self.said.get(&pod.key)
            );
            assert!(
                !matches!(self.engine.preview(pod), Verdict::Unschedulable(found) if found.preemption.is_some()),
                "{} could preempt",
                pod.key
            );
        }
    }
}

fn run(has_priorities: bool) {
    let (first, mut binds) = (size("WORLD_FIRST_SEED", 0), 0);
    for seed in first..first + size("WORLD_SEEDS", 30) {
        let outcome = std::panic::catch_unwind(|| {
            let mut world = World::new(seed, has_priorities);
            for step in 1..=size("WORLD_STEPS", 1000) {
                world.step();
                if step.is_multiple_of(250) {
                    world.recover();
                }
            }
            world.binds
        });
        binds += outcome.unwrap_or_else(|_| panic!("replay with WORLD_FIRST_SEED={seed} WORLD_SEEDS=1"));
    }
    assert!(binds > 0);
}

#[test]
fn the_engine_equals_its_twin_through_changes_relists_and_failed_binds() {
    run(false);
}

#[test]
fn preemption_keeps_the_promises_through_the_same_faults() {
    run(true);
}
