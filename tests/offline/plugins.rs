//! What every plugin must get right, checked from the list of plugins so that a new one cannot escape.
//!
//! Each test fails if the random clusters never make some filter refuse a node. So a new filter also needs the
//! generators in `support/random` to produce what it reads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kube_berth::engine::{Engine, Options, QueueName, Ranked, Verdict, rank};
use kube_berth::model::{Features, Kind, Pod, Release};
use kube_berth::plugins::{Eviction, Filter, Overlay, Plugin, Reads, Sieve, Tuning, Wake};
use kube_berth::state::NodeSet;
use serde_json::{Value, json};

use crate::support::client::text;
use crate::support::objects::{Merge, decode_pod, engine, pod, remove, upsert, uses_volume, volume_claim};
use crate::support::random::{NAMESPACES, Random};
use crate::support::size;

fn filters() -> impl Iterator<Item = Plugin> {
    Plugin::ALL.iter().copied().filter(|plugin| plugin.declaration().filter.is_some())
}

/// A small random cluster, and an engine that follows its changes.
struct Cluster {
    random: Random,
    engine: Engine,
    objects: Vec<Value>,
    /// What has been deleted or overwritten. Bringing it back undoes a change, and so often helps.
    former: Vec<Value>,
}

impl Cluster {
    /// `plugins` is the profile's field of that name.
    fn new(seed: u64, nodes: usize, plugins: Value) -> Self {
        let tuning = if seed.is_multiple_of(2) { Tuning::TINY } else { Tuning::default() };
        let options =
            Options { tuning, takes_every_pod: true, max_parked: Duration::MAX / 2, ..Options::default() };
        let mut random = Random::new(seed);
        let mut profile = random.profile("kube-berth");
        profile["plugins"] = plugins;
        let mut engine = engine(json!({"profiles": [profile]}), options);
        engine.set_features(
            Features::of(Release::NEWEST, &["TaintTolerationComparisonOperators=true"]).unwrap(),
            Duration::ZERO,
        );
        let mut cluster = Self { random, engine, objects: Vec::new(), former: Vec::new() };
        cluster.add_all([Random::storage_classes(), Random::device_classes()].concat());
        for _ in 0..nodes {
            let node = cluster.random.node(false);
            cluster.add(node);
        }
        for _ in 0..6 * nodes {
            let objects = cluster.newcomers();
            cluster.add_all(objects);
        }
        cluster
    }

    fn add(&mut self, object: Value) {
        let object = self.random.with_later_fields(object);
        // Only these kinds are ever made twice under one name.
        if matches!(
            text(&object["kind"]),
            "Node"
                | "Namespace"
                | "Service"
                | "ReplicationController"
                | "ReplicaSet"
                | "StatefulSet"
                | "CSINode"
        ) {
            let id = |object: &Value| {
                [&object["kind"], &object["metadata"]["namespace"], &object["metadata"]["name"]]
                    .map(Value::clone)
            };
            let own = id(&object);
            self.former
                .extend(self.objects.extract_if(.., |other| other["kind"] == own[0] && id(other) == own));
        }
        upsert(&mut self.engine, &object);
        self.objects.push(object);
    }

    fn add_all(&mut self, objects: Vec<Value>) {
        for object in objects {
            self.add(object);
        }
    }

    /// A pending pod, last, after the claims that it needs.
    fn pod(&mut self) -> Vec<Value> {
        let claims = self.objects.iter().filter(|object| object["kind"] == "PersistentVolumeClaim");
        let claims: Vec<_> = claims.map(|claim| text(&claim["metadata"]["name"]).to_owned()).collect();
        let mut objects = match self.random.rng.u32(..10) {
            0..4 => self.random.pod_with_volumes(&claims),
            4 => self.random.pod_with_devices(&[]),
            _ => vec![self.random.pod()],
        };
        let pod = objects.pop().unwrap();
        objects.push(self.random.prioritised(pod));
        objects
    }

    /// Anything but a node or a pending pod.
    fn newcomers(&mut self) -> Vec<Value> {
        match self.random.rng.u32(..12) {
            0..3 => self.random.storage_supply(),
            3 => self.random.device_supply(),
            4 => vec![self.random.grouping()],
            5 => {
                let name = self.random.pick(&NAMESPACES);
                vec![self.random.namespace(name)]
            }
            _ => {
                let mut objects = self.pod();
                let pod = objects.pop().unwrap();
                objects.push(self.random.running(pod));
                objects
            }
        }
    }

    /// Adds the claims of a new pending pod, and returns the pod.
    fn pending_pod(&mut self) -> Value {
        // A replica of a running pod wants the same ports and disks.
        let running: Vec<_> = self.objects.iter().filter(|object| object["kind"] == "Pod").collect();
        if !running.is_empty() && self.random.chance(50) {
            let fresh =
                json!({"metadata": {"name": self.random.name("replica")}, "spec": {"nodeName": null}});
            return self.random.pick(&running).clone().with(fresh);
        }
        let mut objects = self.pod();
        let pod = objects.pop().unwrap();
        if self.random.chance(20) {
            // Its claims come late.
            self.former.extend(objects);
        } else {
            self.add_all(objects);
        }
        self.random.with_later_fields(pod)
    }

    /// Takes away the nodes that the filter passes, and returns them, unless it refuses none. Spreading always
    /// passes its emptiest domain, so where pods' arrangement counts the nodes are cordoned instead.
    fn hide_passing_nodes(&mut self, plugin: Plugin, pod: &Pod) -> Option<Vec<Value>> {
        let refused = self.engine.inspect(pod, |filters| {
            let (_, filter) = filters.iter().find(|(other, _)| *other == plugin)?;
            let nodes = &filters.cycle.state.nodes;
            let slots =
                nodes.live().iter().filter(|slot| !filter.judge(*slot, Overlay::default()).is_empty());
            Some(slots.map(|slot| nodes.name(slot).to_string()).collect::<Vec<_>>())
        });
        // A PreFilter refuses every node as it is.
        let Ok(refused) = refused else { return Some(Vec::new()) };
        let refused = refused.filter(|refused| !refused.is_empty())?;
        let passes = |object: &mut Value| {
            object["kind"] == "Node" && !refused.iter().any(|name| object["metadata"]["name"] == **name)
        };
        let hidden: Vec<_> = self.objects.extract_if(.., passes).collect();
        for node in &hidden {
            if plugin.declaration().filter.as_ref()?.reads == Reads::Arrangement {
                upsert(&mut self.engine, &node.clone().with(json!({"spec": {"unschedulable": true}})));
            } else {
                remove(&mut self.engine, node);
            }
        }
        Some(hidden)
    }

    /// Some changes, to be made one at a time.
    fn steps(&mut self) -> Vec<Step> {
        let nodes: Vec<_> = self.objects.iter().filter(|object| object["kind"] == "Node").collect();
        match self.random.rng.u32(..50) {
            0 if nodes.len() < 8 => vec![Step::Put(self.random.node(false))],
            0..2 if !nodes.is_empty() => {
                let node = self.random.pick(&nodes);
                vec![Step::Put(self.random.reshape(node))]
            }
            2..10 if !self.former.is_empty() => {
                vec![Step::Put(self.former.swap_remove(self.random.rng.usize(..self.former.len())))]
            }
            10..35 if !self.objects.is_empty() => {
                vec![Step::Delete(self.random.rng.usize(..self.objects.len()))]
            }
            _ => self.newcomers().into_iter().map(Step::Put).collect(),
        }
    }

    /// Returns what happened, such as `+Node` or `-Pod`.
    fn take(&mut self, step: Step) -> String {
        match step {
            Step::Put(object) => {
                let name = format!("+{}", text(&object["kind"]));
                self.add(object);
                name
            }
            Step::Delete(at) => {
                let object = self.objects.swap_remove(at);
                remove(&mut self.engine, &object);
                let name = format!("-{}", text(&object["kind"]));
                self.former.push(object);
                name
            }
        }
    }
}

enum Step {
    Put(Value),
    Delete(usize),
}

/// Returns whether the filter refused any node.
fn compare_forms(filter: &dyn Filter, nodes: &NodeSet, context: &str) -> bool {
    let [mut plain, mut recording] = [Sieve::new, Sieve::recording].map(|new| new(nodes.clone()));
    filter.sift(&mut plain);
    filter.sift(&mut recording);
    if plain.error.is_some() {
        return false;
    }
    let alive = recording.alive.clone();
    let rejections = recording.into_rejections();
    for slot in nodes.iter() {
        let judged = filter.judge(slot, Overlay::default());
        let sifted: Vec<_> = rejections.iter().filter(|rejection| rejection.nodes.contains(slot)).collect();
        assert_eq!([plain.alive.contains(slot), alive.contains(slot)], [judged.is_empty(); 2], "{context}");
        assert!(
            sifted.len() == judged.len() && sifted.iter().all(|rejection| judged.contains(&rejection.reason)),
            "{context}: judge gives {judged:?}, and sift {sifted:?}"
        );
        let invites_eviction = judged.iter().any(|reason| reason.eviction() == Eviction::CanHelp);
        assert!(!invites_eviction || filter.sums().is_some(), "{context}: eviction cannot sway it");
    }
    !rejections.is_empty()
}

#[test]
fn sift_equals_judge() {
    let everything: Vec<_> = Plugin::in_profiles().map(|plugin| json!({"name": plugin.name()})).collect();
    let mut refusers = BTreeSet::new();
    for seed in 0..size("PLUGIN_SEEDS", 30) {
        let mut cluster = Cluster::new(seed, 6, json!({"multiPoint": {"enabled": everything}}));
        for _ in 0..30 {
            let pod = decode_pod(&cluster.pending_pod());
            // The same pod is judged again after a change, so that what the filters have cached is tested too.
            for _ in 0..2 {
                _ = cluster.engine.inspect(&pod, |filters| {
                    for (plugin, filter) in filters.iter() {
                        let context = format!("{plugin:?} for {} with seed {seed}", pod.key);
                        if compare_forms(filter, filters.cycle.state.nodes.live(), &context) {
                            refusers.insert(plugin);
                        }
                    }
                });
                for step in cluster.steps() {
                    cluster.take(step);
                }
            }
        }
    }
    assert_eq!(refusers, filters().collect());
}

/// Scores of storage come from a cache, or from one node that answers for its zone. A cold engine that is asked
/// about a single node has neither shortcut.
#[test]
fn storage_scores_equal_those_of_each_node_alone() {
    let storage_score = |ranked: &Ranked| {
        ranked.scores.iter().find(|(plugin, _)| *plugin == Plugin::VolumeBinding).map(|(_, score)| *score)
    };
    let mut seen = BTreeSet::new();
    for seed in 0..size("PLUGIN_SEEDS", 30) / 3 {
        let mut cluster = Cluster::new(seed, [4, 24][seed as usize % 2], json!({}));
        let mut pods = Vec::new();
        for (name, class) in [("a", "local"), ("b", "measured"), ("c", "zonal")] {
            cluster.add(volume_claim(name, class));
            pods.push(decode_pod(&pod(name, "0").with(uses_volume(name))));
        }
        for round in 0..25 {
            for _ in 0..if round == 0 && seed % 2 == 1 { 150 } else { 2 } {
                let supply = cluster.random.storage_supply();
                cluster.add_all(supply);
            }
            for step in cluster.steps() {
                cluster.take(step);
            }
            let pod = &pods[round % pods.len()];
            let warm =
                cluster.engine.inspect(pod, |filters| rank(filters.cycle, filters.cycle.state.nodes.live()));
            for together in warm.unwrap_or_default() {
                let alone = cluster.engine.fork().inspect(pod, |filters| {
                    rank(filters.cycle, &filters.cycle.state.nodes.slot(&together.node).into_iter().collect())
                });
                assert_eq!(storage_score(&together), storage_score(&alone.unwrap()[0]), "seed {seed}");
                seen.extend(storage_score(&together));
            }
        }
    }
    assert!(seen.len() > 4, "{seen:?}");
}

/// Whether an attempt would now place the pod, or make room for it by evicting.
fn would_succeed(engine: &mut Engine, pod: &Arc<Pod>) -> bool {
    match engine.preview(pod) {
        Verdict::Node(_) => true,
        Verdict::Unschedulable(diagnosis) => diagnosis.preemption.is_some_and(|candidate| {
            let mut transaction = engine.transaction(Duration::ZERO);
            for victim in &candidate.victims {
                transaction.evict(&victim.key, pod);
            }
            matches!(transaction.preview(pod), Verdict::Node(_))
        }),
        Verdict::Error(_) | Verdict::Ask(_) => false,
    }
}

/// Parks a pod, and changes the cluster until the pod could run. Returns the change that did it.
fn wait_for_help(cluster: &mut Cluster, manifest: &Value, context: &str) -> Option<String> {
    // A change of nodes helps so often that it would leave other changes little chance to be the first.
    let moves_nodes = cluster.random.chance(50);
    let is_asleep = |engine: &Engine| {
        engine.queue().size(QueueName::Unschedulable) + engine.queue().size(QueueName::Gated) > 0
    };
    let pod = decode_pod(manifest);
    upsert(&mut cluster.engine, manifest);
    for _ in 0..40 {
        for step in cluster.steps() {
            if !moves_nodes && matches!(&step, Step::Put(object) if object["kind"] == "Node") {
                continue;
            }
            cluster.engine.schedule_next(Duration::ZERO);
            drop(cluster.engine.take_actions());
            let was_asleep = is_asleep(&cluster.engine);
            let change = cluster.take(step);
            if would_succeed(&mut cluster.engine, &pod) {
                assert!(!is_asleep(&cluster.engine), "{context}: {change} did not wake {manifest}");
                return was_asleep.then_some(change);
            }
        }
    }
    None
}

/// The changes that a declared wake-up stands for, under the names that [`Cluster::take`] gives them.
fn changes_for(wake: &Wake) -> Vec<String> {
    let both_ways = |kind: &Kind| ["+", "-"].map(|sign| format!("{sign}{}", kind.name()));
    match wake {
        Wake::RoomFreed | Wake::PodLeft(_) => vec!["-Pod".into()],
        Wake::PodArrived(_) => vec!["+Pod".into()],
        Wake::DomainsChanged => both_ways(&Kind::Node).into(),
        Wake::Object(kinds, _) => kinds.iter().flat_map(both_ways).collect(),
    }
}

/// Counts, by their sort, the changes that let pods run which the plugin had refused in one cluster.
fn watch_refused_pods(plugin: Plugin, seed: u64, helpers: &mut BTreeMap<String, u64>) {
    // The filter usually runs with no other but the one for cordons, so that no other's wake-ups can cover for it.
    let named = json!({"enabled": [{"name": plugin.name()}]});
    let mut kept = vec![json!({"name": plugin.name()}), json!({"name": "NodeUnschedulable"})];
    kept.dedup();
    let alone = json!({"multiPoint": named, "filter": {"enabled": kept, "disabled": [{"name": "*"}]}});
    let plugins = if seed % 5 == 4 { json!({"multiPoint": named}) } else { alone };
    let mut cluster = Cluster::new(seed, 5, plugins);
    for _ in 0..20 {
        let manifest = cluster.pending_pod();
        let pod = decode_pod(&manifest);
        let Some(hidden) = cluster.hide_passing_nodes(plugin, &pod) else { continue };
        if let Verdict::Unschedulable(diagnosis) = cluster.engine.preview(&pod)
            && diagnosis.preemption.is_none()
            && diagnosis.rejected_by.contains(plugin)
        {
            if let Some(change) = wait_for_help(&mut cluster, &manifest, &format!("{plugin:?}, seed {seed}"))
            {
                *helpers.entry(change).or_default() += 1;
            }
            remove(&mut cluster.engine, &manifest);
        }
        cluster.add_all(hidden);
    }
}

#[test]
fn no_wake_up_is_missed() {
    for plugin in filters() {
        let mut helpers = BTreeMap::new();
        let declared: Vec<_> = plugin.declaration().wakes.iter().flat_map(changes_for).collect();
        // Some filters seldom refuse a node, so each gets more clusters until it has been put to the test.
        let (mut seed, mut is_tested) = (0, false);
        while seed < size("PLUGIN_SEEDS", 30) || !is_tested {
            assert!(is_tested || seed < 500, "{plugin:?} was helped only by {helpers:?}");
            watch_refused_pods(plugin, seed, &mut helpers);
            is_tested = helpers.keys().any(|change| declared.is_empty() || declared.contains(change));
            seed += 1;
        }
        println!("{plugin:?}, in {seed} clusters: {helpers:?}");
    }
}
