//! One cluster, shown to kube-scheduler and to two engines: one as shipped, and one with tiny chunks and caches.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use http::Method;
use kube_berth::engine::{Candidate, Engine, Options, Verdict, rank};
use kube_berth::model::{Features, Key, Pod, Release};
use kube_berth::plugins::eviction_policy::Harm;
use kube_berth::plugins::{Sieve, Tuning};
use serde_json::{Value, json};

use super::oracle::{Decision, Oracle};
use crate::support::client::{name, path_of, text};
use crate::support::objects::{Merge, decode_pod, engine, pod, remove, upsert};
use crate::support::pause;
use crate::support::plane::{Plane, condition, node_of};
use crate::support::process::Process;
use crate::support::random::{NAMESPACES, Random};

#[derive(Debug, Default)]
pub struct Tally {
    pub placed: u64,
    pub refused: u64,
    pub preempted: u64,
    /// Tried again because kube-scheduler's caches may have been behind.
    pub repeated: u64,
    pub reasons: BTreeSet<String>,
    /// The scores that kube-scheduler gave, by plugin.
    pub scores: BTreeMap<String, BTreeSet<i64>>,
}

pub struct Duel<'a> {
    pub plane: &'a Plane,
    pub random: Random,
    /// The manifests of what exists, by path.
    pub objects: BTreeMap<String, Value>,
    pub engines: [Engine; 2],
    pub tally: &'a mut Tally,
    /// The shipped binary, which then answers in place of the engines.
    pub berth: Option<Process>,
    oracle: Option<Oracle>,
    is_unsettled: bool,
}

impl<'a> Duel<'a> {
    /// `config` is for our engines. Call `start_oracle` once the nodes with images exist.
    pub fn new(plane: &'a Plane, seed: u64, config: &Value, tally: &'a mut Tally) -> Self {
        let gates: Vec<_> = plane.gates.iter().map(String::as_str).collect();
        let release = Release::parse(text(&plane.api.get("/version")["gitVersion"])).unwrap();
        let features = Features::of(release, &gates).unwrap();
        let options = |tuning| Options {
            features: features.clone(),
            seed,
            tuning,
            redacts_taints: super::redacts_taints(),
            ..Options::default()
        };
        let engines = [Tuning::default(), Tuning::TINY].map(|tuning| engine(config.clone(), options(tuning)));
        let mut duel = Self {
            plane,
            random: Random::new(seed),
            objects: BTreeMap::new(),
            engines,
            tally,
            berth: None,
            oracle: None,
            is_unsettled: false,
        };
        Random::priority_classes()
            .into_iter()
            .chain([Random::runtime_class()])
            .for_each(|fixture| duel.put(fixture));
        NAMESPACES.into_iter().for_each(|name| duel.relabel(name));
        duel
    }

    pub fn start_oracle(&mut self, config: &Value) {
        let mut oracle =
            Oracle::start(self.plane, config.clone().with(json!({"percentageOfNodesToScore": 100})));
        // Until it has synced, it would take a gated pod and its nomination as one event, and miss the latter.
        let probe = pod("probe", "1").with(json!({"spec": {"schedulerName": null}}));
        self.plane.api.create(&probe);
        oracle.decision("default/probe");
        self.plane.api.delete(&path_of(&probe));
        self.oracle = Some(oracle);
    }

    fn show(&mut self, stored: &Value) {
        self.engines.iter_mut().for_each(|engine| upsert(engine, stored));
        // A pod's own watch keeps it in order with the pod under test. Other kinds may lag behind it.
        self.is_unsettled |= stored["kind"] != "Pod";
    }

    pub fn relabel(&mut self, name: &str) {
        let admin_access = json!({"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}});
        let namespace = self.random.namespace(name).with(admin_access);
        let replaced = self.plane.api.try_send(Method::PUT, &path_of(&namespace), &namespace);
        self.show(&replaced.unwrap_or_else(|_| self.plane.api.create(&namespace)));
    }

    /// Creates the object, or replaces the one of that name.
    pub fn put(&mut self, mut manifest: Value) {
        let (api, path) = (&self.plane.api, path_of(&manifest));
        // No kubelet would run two pods on one port, and upstream frees the port when either goes.
        let has_ports = |pod: &Value| pod["spec"]["containers"][0]["ports"].is_array();
        let is_neighbour = |(other, pod): (&String, &Value)| {
            *other != path && has_ports(pod) && node_of(pod) == node_of(&manifest)
        };
        if has_ports(&manifest) && self.objects.iter().any(is_neighbour) {
            manifest["spec"]["containers"][0]["ports"] = Value::Null;
        }
        let stored = match self.objects.insert(path.clone(), manifest.clone()) {
            Some(_) if manifest["kind"] == "Node" => {
                api.try_send(Method::PUT, &path, &manifest).unwrap();
                api.try_send(Method::PUT, &format!("{path}/status"), &manifest).unwrap()
            }
            Some(_) => {
                api.delete(&path);
                api.create(&manifest)
            }
            None => api.create(&manifest),
        };
        self.show(&stored);
    }

    pub fn delete(&mut self, manifest: &Value) {
        self.plane.api.delete(&path_of(manifest));
        self.objects.remove(&path_of(manifest));
        self.engines.iter_mut().for_each(|engine| remove(engine, manifest));
        self.is_unsettled |= manifest["kind"] != "Pod";
    }

    /// Leaves a running pod terminating.
    pub fn terminate(&mut self, pod: &Value) {
        let stored = self.plane.api.try_send(Method::DELETE, &path_of(pod), &json!({})).unwrap();
        self.show(&stored);
    }

    pub fn all(&self, kind: &str) -> Vec<Value> {
        self.objects.values().filter(|object| object["kind"] == kind).cloned().collect()
    }

    pub fn any(&mut self, kind: &str) -> Option<Value> {
        self.random.rng.choice(self.all(kind))
    }

    /// Has all three decide on a pod, which stays only if it was bound and `keeps`. Victims are put back.
    pub fn try_pod(&mut self, manifest: &Value, keeps: bool) -> Result<(), String> {
        let mut difference = String::new();
        for (attempt, wait) in [8, 400, 1500].into_iter().enumerate() {
            if std::mem::take(&mut self.is_unsettled) || attempt > 0 {
                pause(wait);
            }
            self.tally.repeated += u64::from(attempt > 0);
            let manifest =
                manifest.clone().with(json!({"metadata": {"name": format!("{}-{attempt}", name(manifest))}}));
            let live = self.berth.as_ref().map(|_| self.live_decision(&manifest));
            let pod = decode_pod(&self.plane.api.create(&manifest));
            let theirs = self.oracle.as_mut().unwrap().decision(&pod.key.to_string());
            let verdict = match live {
                Some(live) => compare_live(&live, &theirs),
                None => self.engines.iter_mut().try_for_each(|engine| compare(engine, &pod, &theirs)),
            };
            match (&theirs.node, &verdict) {
                (Some(node), Ok(())) if keeps => {
                    self.show(&self.plane.api.get(&path_of(&manifest)));
                    self.objects
                        .insert(path_of(&manifest), manifest.with(json!({"spec": {"nodeName": node}})));
                }
                _ => self.plane.api.delete(&path_of(&manifest)),
            }
            if !theirs.victims.is_empty() {
                self.restore_victims();
            }
            let Err(found) = verdict else {
                self.count(&theirs);
                return Ok(());
            };
            difference = format!("{found}\npod: {}\nkube-scheduler: {theirs:?}", pod.key);
        }
        Err(format!("{difference}\n{manifest}"))
    }

    fn live_decision(&self, manifest: &Value) -> Value {
        let ours = manifest.clone().with(json!({"metadata": {"name": format!("{}b", name(manifest))}, "spec": {"schedulerName": "kube-berth"}}));
        self.plane.api.create(&ours);
        let decided = self.plane.await_decision(&ours);
        self.plane.api.delete(&path_of(&ours));
        decided
    }

    fn restore_victims(&mut self) {
        // A second attempt may have begun before the preemptor was deleted.
        pause(5);
        for pod in self.plane.api.list("/api/v1/pods") {
            let lost_nomination = node_of(&pod).is_none() && pod["status"]["nominatedNodeName"].is_null();
            if lost_nomination || condition(&pod, "DisruptionTarget").is_object() {
                self.objects.get(&path_of(&pod)).cloned().into_iter().for_each(|manifest| self.put(manifest));
            }
        }
    }

    fn count(&mut self, decision: &Decision) {
        match &decision.message {
            None => self.tally.placed += 1,
            Some(_) if !decision.victims.is_empty() => self.tally.preempted += 1,
            Some(_) => self.tally.refused += 1,
        }
        for (plugin, score) in decision.scores.values().flatten() {
            self.tally.scores.entry(plugin.clone()).or_default().insert(*score);
        }
        let parts = decision.message.iter().flat_map(|message| message.split([',', ':', '.']));
        self.tally
            .reasons
            .extend(parts.map(|part| part.replace(|c: char| c.is_ascii_digit(), "").trim().to_owned()));
    }
}

impl Drop for Duel<'_> {
    fn drop(&mut self) {
        self.oracle = None;
        if !std::thread::panicking() {
            self.objects.keys().for_each(|path| self.plane.api.delete(path));
        }
    }
}

fn same<T: PartialEq + std::fmt::Debug>(what: &str, ours: T, theirs: T) -> Result<(), String> {
    if ours == theirs {
        Ok(())
    } else {
        Err(format!("{what} differ\n  ours:   {ours:?}\n  theirs: {theirs:?}"))
    }
}

fn compare(engine: &mut Engine, pod: &Pod, theirs: &Decision) -> Result<(), String> {
    match engine.preview(pod) {
        Verdict::Node(node) => compare_scores(engine, pod, &node, theirs),
        // Upstream filters nodes in parallel, so which claim and device an error names is chance.
        Verdict::Error(cause) => {
            let gist = |message: &str| {
                message.split(' ').filter(|word| !word.contains(['/', ':'])).collect::<String>()
            };
            same("errors", Some(gist(&cause)), theirs.message.as_deref().map(gist))
        }
        Verdict::Unschedulable(diagnosis) => {
            same("messages", Some(&diagnosis.message), theirs.message.as_ref())?;
            diagnosis.preemption.map_or(Ok(()), |ours| compare_victims(engine, &ours, theirs))
        }
        Verdict::Ask(_) => Err("a preview asked an extender".into()),
    }
}

fn compare_live(ours: &Value, theirs: &Decision) -> Result<(), String> {
    match node_of(ours) {
        None => {
            same("messages", condition(ours, "PodScheduled")["message"].as_str(), theirs.message.as_deref())
        }
        node if theirs.totals.is_empty() => same("nodes", node, theirs.node.as_deref()),
        Some(node) => same(
            &format!("the best total and that of {node}"),
            theirs.totals.get(node),
            theirs.totals.values().max(),
        ),
    }
}

fn compare_scores(engine: &mut Engine, pod: &Pod, node: &str, theirs: &Decision) -> Result<(), String> {
    let ranked = engine.inspect(pod, |filters| {
        let mut sieve = Sieve::new(filters.cycle.state.nodes.live().clone());
        filters.sift(&mut sieve);
        rank(filters.cycle, &sieve.alive)
    })?;
    let feasible: BTreeSet<_> = theirs.totals.keys().chain(&theirs.node).map(String::as_str).collect();
    same("feasible nodes", ranked.iter().map(|ranked| ranked.node.as_str()).collect(), feasible)?;
    for ours in ranked.iter().filter(|_| ranked.len() > 1) {
        let scores = ours
            .scores
            .iter()
            .filter(|(_, score)| *score != 0)
            .map(|(plugin, score)| (plugin.name(), *score));
        let logged =
            theirs.scores.get(ours.node.as_str()).into_iter().flatten().filter(|(_, score)| **score != 0);
        same(
            &format!("scores of {}", ours.node),
            scores.collect::<BTreeMap<_, _>>(),
            logged.map(|(plugin, score)| (plugin.as_str(), *score)).collect(),
        )?;
    }
    same(&format!("the best total and that of {node}"), theirs.totals.get(node), theirs.totals.values().max())
}

/// Upstream breaks a full tie arbitrarily. Its count of violations is not logged, so ours stands in for a tie.
fn compare_victims(engine: &Engine, ours: &Candidate, theirs: &Decision) -> Result<(), String> {
    let record = |victim: &String| {
        victim
            .split_once('/')
            .and_then(|(namespace, name)| engine.state().pods().get(&Key::new(namespace, name)))
    };
    let victims: Vec<_> =
        theirs.victims.iter().filter_map(record).map(|record| Arc::clone(&record.pod)).collect();
    let node = victims.first().and_then(|victim| victim.node_name.clone()).unwrap_or_default();
    if node == ours.node {
        return same(
            "victims",
            &ours.victims.iter().map(|victim| victim.key.to_string()).collect(),
            &theirs.victims,
        );
    }
    let harm = Harm::of(&victims, ours.harm.violations);
    same(&format!("the harms on {} and {node}", ours.node), ours.harm, harm)
}

pub fn names(objects: &[Value]) -> Vec<String> {
    objects.iter().map(|object| text(&object["metadata"]["name"]).into()).collect()
}
