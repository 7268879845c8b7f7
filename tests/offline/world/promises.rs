//! The promises, checked against what the scheduler was told and against the cluster itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use http::Method;
use kube_berth::engine::{Action, Answer, Outcome, Placement, Verdict, rank};
use kube_berth::model::{Change, Features, Interned, Kind, Object, Pod, PodDeviceClaim, Release, Str, items};
use kube_berth::plugins::Sieve;
use kube_berth::state::NodeSet;
use serde_json::Value;

use super::scheduler::new_engine;
use super::server::Request;
use super::{Mode, Twist, World, extender};
use crate::support::devices::GPU_RESOURCE;
use crate::support::objects::decode_pod;
use crate::twin::Twin;

/// The test's own account of one life of the scheduler.
#[derive(Default)]
pub struct Account {
    told: Twin,
    /// The node of each pod that has been placed and is not yet seen bound, by UID.
    pub assumed: BTreeMap<Str, Str>,
    /// The pods whose latest placement makes up a claim for an extended resource.
    pub with_made_up_claim: BTreeSet<Str>,
    /// The pods that its own bindings have bound.
    pub bound: BTreeSet<Str>,
    /// The victims chosen for a pod that really was waiting at the time.
    pub doomed: BTreeSet<Str>,
    /// The victims whose eviction has been ordered and not called off. A later preemptor may count on their room.
    pub ordered: BTreeSet<Str>,
    /// The pods that cannot be tried for now: their evictions are under way, or they back off after an error.
    pub unready: BTreeSet<Str>,
    /// The nodes that the extender has passed for each pod during its current attempt.
    passed: BTreeMap<Str, BTreeSet<Str>>,
}

impl Account {
    pub fn new(features: Features) -> Self {
        Self { told: Twin { features, ..Twin::default() }, ..Self::default() }
    }

    pub fn tell(&mut self, change: &Change) {
        self.told.apply(change);
        let frees_terminating = self.told.features.release >= Release::v1(35);
        let can_be_assumed =
            |pod: &Pod| pod.node_name.is_none() && !(pod.is_terminating && frees_terminating);
        self.assumed.retain(|uid, _| self.told.pods().any(|pod| pod.uid == *uid && can_be_assumed(pod)));
    }

    /// The cluster as it was told, with the pods that it has placed on their nodes.
    pub fn believed(&self) -> Twin {
        let mut twin = self.told.clone();
        for pod in self.told.pods() {
            let placed = self.assumed.get(&pod.uid).map(|node| Object::Pod(Arc::new(pod.placed_on(node))));
            placed.into_iter().for_each(|pod| twin.apply(&Change::Upsert(pod)));
        }
        twin
    }
}

impl World {
    fn current(&self, uid: &str) -> Option<&Arc<Pod>> {
        self.server.truth.pods().find(|pod| pod.uid == uid)
    }

    fn check_placement(&mut self, Placement { pod, node, devices, .. }: &Placement) {
        self.account.with_made_up_claim.remove(&pod.uid);
        if devices.iter().any(|plan| plan.creation.is_some()) {
            self.account.with_made_up_claim.insert(pod.uid.clone());
        }
        // The twin knows nothing of devices, so it would want every extended resource from the node itself.
        let (twin, mut plain) = (self.account.believed(), Pod::clone(pod));
        if self.twist == Twist::Sharing {
            plain.demand = Interned::new(pod.demand.with_request(GPU_RESOURCE, 0));
        }
        let totals = twin.view(&plain).totals();
        assert!(totals.contains_key(node), "{} does not fit {node}", pod.key);
        // Nominations and claims close nodes in ways that the twin does not follow.
        let is_best = totals.get(node) == totals.values().max();
        assert!(is_best || self.mode != Mode::Scores, "{node} is not the best of {totals:?}");
        let passed = self.account.passed.remove(&pod.uid).unwrap_or_default();
        assert!(!extender::is_involved(pod) || passed.contains(node), "the extender did not pass {node}");
        self.account.assumed.insert(pod.uid.clone(), node.clone());
        self.note_retry(pod);
    }

    pub(super) fn check_action(&mut self, action: &Action) {
        match action {
            Action::Bind(placement) | Action::Prepare(placement) => {
                match self.account.assumed.get(&placement.pod.uid) {
                    Some(node) => {
                        assert!(*node == placement.node && self.mode == Mode::Claims, "placed twice")
                    }
                    None => self.check_placement(placement),
                }
            }
            Action::Evict { preemptor, victims, node, .. } => {
                self.check_eviction(preemptor, victims, node);
                self.account.unready.insert(preemptor.uid.clone());
                if self
                    .current(&preemptor.uid)
                    .is_some_and(|pod| pod.node_name.is_none() && !pod.is_terminating)
                {
                    self.account.doomed.extend(victims.iter().map(|victim| victim.uid.clone()));
                }
            }
            Action::Failed { pod, message, .. } => {
                self.account.assumed.remove(&pod.uid);
                self.account.passed.remove(&pod.uid);
                // Any other message is that of an error.
                if message.starts_with("0/") {
                    self.account.unready.remove(&pod.uid);
                } else {
                    self.account.unready.insert(pod.uid.clone());
                }
                self.tally.refusals_by_budgets += usize::from(message.contains("PodDisruptionBudget"));
            }
            _ => {}
        }
    }

    pub(super) fn check_outcome(&mut self, outcome: &Outcome) {
        match outcome {
            Outcome::Advised { pod, answer: Ok(Answer::Nodes(advice)) } => {
                let passed = self.account.passed.entry(pod.uid.clone()).or_default();
                passed.extend(advice.passed.iter().map(|passed| passed.node.clone()));
            }
            Outcome::Evicted { preemptor, spared, .. } => {
                if spared.is_empty() {
                    self.account.unready.remove(&preemptor.uid);
                }
                self.account.ordered.retain(|uid| spared.iter().all(|pod| pod.uid != *uid));
            }
            Outcome::BindFailed { placement, .. } => self.check_failed_binding(&placement.pod),
            Outcome::Prepared { pod, .. } => self.check_claims_are_settled(pod),
            _ => {}
        }
    }

    /// The reservation ends here, so a write that landed later could take a device that has been given away.
    fn check_claims_are_settled(&self, pod: &Pod) {
        let holds =
            |claim: &Value| items(&claim["status"]["reservedFor"]).any(|user| user["uid"] == *pod.uid);
        for Request { kind, key, body, .. } in self.calls.iter().map(|call| &call.request) {
            let can_land = |now: &Value| {
                !holds(now) && now["metadata"]["resourceVersion"] == body["metadata"]["resourceVersion"]
            };
            assert!(
                !(holds(body) && self.server.get(*kind, key).is_some_and(can_land)),
                "the devices of {} were given up although its write to {key} can still land",
                pod.key
            );
        }
    }

    fn check_failed_binding(&self, pod: &Pod) {
        let may_land =
            self.calls.iter().any(|call| !call.is_orphan && call.request.binds() == Some(&pod.uid));
        assert!(
            self.current(&pod.uid).is_none() || !(may_land || self.account.bound.contains(&pod.uid)),
            "the room of {} was given up although its binding has landed, or still can",
            pod.key
        );
    }

    /// The server has carried out a request from the scheduler that is now running.
    pub(super) fn check_write(&mut self, request: &Request) {
        let objects = &self.server.truth.objects;
        let Some(Object::Pod(pod)) = objects.get(&(request.kind, request.key.clone())) else { return };
        if request.method == Method::DELETE {
            assert!(
                self.account.doomed.contains(&pod.uid),
                "{} was evicted for a pod that needed no room",
                pod.key
            );
            self.tally.evictions += 1;
        }
        if request.binds().is_none() {
            return;
        }
        assert_eq!(request.binds(), Some(pod.uid.as_str()));
        self.account.bound.insert(pod.uid.clone());
        if self.etcd.caught_out.contains(&pod.uid) {
            return;
        }
        for (key, _) in pod.volume_claims() {
            let claim = objects.get(&(Kind::PersistentVolumeClaim, key));
            assert!(
                matches!(claim, Some(Object::VolumeClaim(claim)) if claim.is_bound),
                "{} has no volume",
                pod.key
            );
        }
        for claim in &pod.device_claims {
            let PodDeviceClaim::Named(name) = claim else { continue };
            let Some(Object::DeviceClaim(claim)) = objects.get(&(Kind::ResourceClaim, pod.key.sibling(name)))
            else {
                panic!("{} has no claim", pod.key)
            };
            assert!(
                claim.allocation.is_some() && claim.reserved_for.contains(&pod.uid),
                "{} has no device",
                pod.key
            );
        }
        self.tally.binds += 1;
        self.tally.binds_with_claims += usize::from(pod.volumes.len() + pod.device_claims.len() > 0);
        if self.twist == Twist::Sharing {
            self.check_devices_of(&Arc::clone(pod));
        }
    }

    pub(super) fn check_step(&self) {
        let pods = self.scheduler.engine.state().pods();
        assert_eq!(pods.values().filter(|record| record.is_assumed()).count(), self.account.assumed.len());
        if self.twist == Twist::Sharing {
            return self.check_amounts();
        }
        let is_caught_out = |uid: &Str| self.etcd.caught_out.contains(uid);
        let (mut devices, mut served) = (BTreeSet::new(), BTreeSet::new());
        for object in self.server.truth.objects.values() {
            match object {
                Object::DeviceClaim(claim) if claim.reserved_for.iter().any(is_caught_out) => {}
                Object::DeviceClaim(claim) => {
                    for device in claim.allocation.iter().flat_map(|allocation| allocation.occupied()) {
                        assert!(
                            devices.insert((&device.pool, &device.device)),
                            "{device:?} was given out twice"
                        );
                    }
                }
                Object::Volume(volume) => {
                    let holder = volume.claim.as_ref();
                    assert!(
                        holder.is_none_or(|claim| served.insert(&claim.uid)),
                        "{holder:?} was given two volumes"
                    );
                }
                _ => {}
            }
        }
    }

    /// The engine and the twin must agree on every node for a pod that neither has seen.
    pub(super) fn probe(&mut self) {
        let (pod, twin) = (decode_pod(&self.random.pod()), self.account.believed());
        let (view, engine) = (twin.view(&pod), &mut self.scheduler.engine);
        let totals = view.totals();
        match engine.preview(&pod) {
            Verdict::Node(node) => assert_eq!(Some(&totals[&node]), totals.values().max()),
            _ => assert!(totals.is_empty()),
        }
        for engine in [&mut engine.fork(), engine] {
            let _ = engine.inspect(&pod, |filters| {
                let nodes = &filters.cycle.state.nodes;
                let mut sieve = Sieve::recording(nodes.live().clone());
                filters.sift(&mut sieve);
                let ranked =
                    rank(filters.cycle, &sieve.alive).into_iter().map(|ranked| (ranked.node, ranked.total));
                assert_eq!(ranked.collect::<BTreeMap<_, _>>(), totals);
                for node in &view.nodes {
                    let alone = filters.trial(nodes.slot(&node.name).unwrap()).verdict();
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

    /// With the faults over, everything that fits is bound, the rest says why not, and nothing stays held.
    pub(super) fn check_at_rest(&self) {
        let (engine, truth) = (&self.scheduler.engine, &self.server.truth);
        assert_eq!((self.account.assumed.len(), engine.queue().in_flight()), (0, 0), "a placement leaked");
        assert_eq!(
            engine.state().devices.reservations() + engine.state().storage.reservations(),
            0,
            "a reservation leaked"
        );
        // An engine that has seen nothing but the present cluster says what is still possible. It asks no extender.
        let mut fresh = new_engine(1, if self.twist == Twist::Extender { Twist::None } else { self.twist });
        truth.objects.values().for_each(|object| fresh.apply(Change::Upsert(object.clone()), self.now));
        let has_nodes = truth.nodes().next().is_some();
        assert!(!has_nodes || engine.state().nominations.is_empty(), "a nomination leaked");
        for pod in truth.pods().filter(|pod| pod.node_name.is_none()) {
            let (key, said) = (&pod.key, pod.pending.as_ref().and_then(|pending| pending.condition.as_ref()));
            assert!(!has_nodes || pod.nominated_node().is_none(), "{key} is still shown as nominated");
            assert!(said.is_some_and(|said| said.reason == "Unschedulable"), "{key} says {said:?}");
            let nodes = fresh.state().nodes.iter().filter(|(_, node)| extender::allows(pod, &node.name));
            let allowed: NodeSet = nodes.map(|(slot, _)| slot).collect();
            let verdict = fresh.transaction(self.now).place(pod, Some(&allowed));
            let is_hopeless = matches!(verdict, Verdict::Unschedulable(found) if found.preemption.is_none());
            let fits = truth.view(pod).totals().keys().any(|node| extender::allows(pod, node));
            let has_claims = pod.volumes.len() + pod.device_claims.len() > 0;
            assert!(is_hopeless && (has_claims || !fits), "{key} was left pending: {said:?}");
        }
    }
}
