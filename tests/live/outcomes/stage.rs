//! Plays a case on the real control plane. It does what kubelets, the node controller and kubectl would, and
//! judges the result from the API's objects alone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use http::Method;
use serde_json::{Value, json};

use super::case::Case;
use crate::support::client::{collection_of, name, path_of, text};
use crate::support::objects::{Merge, object};
use crate::support::pause;
use crate::support::plane::{Plane, condition, node_of};

/// A controller whose creations were refused waits longer each time, so it is nudged when nothing has happened.
const NUDGE_AFTER: Duration = Duration::from_millis(900);
const WORKLOADS: [&str; 4] = ["deployments", "replicasets", "statefulsets", "daemonsets"];

/// A workload's pods, counted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Count {
    is_daemon: bool,
    wanted: usize,
    running: usize,
    outdated: usize,
}

pub type Counts = BTreeMap<String, Count>;

pub struct Stage<'a> {
    plane: &'a Plane,
    case: &'a Case,
    /// The workloads as last applied.
    workloads: Vec<Value>,
    failed: BTreeSet<String>,
    /// The UIDs of the pods that a drain has yet to see gone.
    draining: BTreeSet<String>,
    pods: Vec<Value>,
}

fn is_terminating(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

fn uid(pod: &Value) -> &str {
    text(&pod["metadata"]["uid"])
}

fn app(pod: &Value) -> &str {
    text(&pod["metadata"]["labels"]["app"])
}

impl<'a> Stage<'a> {
    pub fn set_up(plane: &'a Plane, case: &'a Case) -> Self {
        plane.api.create(&object("v1", "Namespace", &case.name));
        case.nodes
            .iter()
            .chain(&case.workloads)
            .chain(&case.policies)
            .for_each(|object| drop(plane.api.create(object)));
        let workloads = case.workloads.clone();
        Self { plane, case, workloads, failed: BTreeSet::new(), draining: BTreeSet::new(), pods: Vec::new() }
    }

    fn path(&self, group: &str, plural: &str) -> String {
        format!("/{group}/namespaces/{}/{plural}", self.case.name)
    }

    fn list(&self, group: &str, plural: &str) -> Vec<Value> {
        self.plane.api.list(&self.path(group, plural))
    }

    fn stored_workloads(&self) -> Vec<Value> {
        let is_used = |plural: &&str| {
            let owner = if *plural == "replicasets" { "deployments" } else { plural };
            self.workloads.iter().any(|workload| collection_of(workload).ends_with(owner))
        };
        WORKLOADS.into_iter().filter(is_used).flat_map(|plural| self.list("apis/apps/v1", plural)).collect()
    }

    /// Everything of the case's that the API server holds.
    pub fn dump(&self) -> String {
        let nodes = self.plane.api.list(&format!("/api/v1/nodes?labelSelector=case%3D{}", self.case.name));
        let policies =
            [self.list("apis/policy/v1", "poddisruptionbudgets"), self.list("api/v1", "resourcequotas")];
        json!([nodes, self.stored_workloads(), policies.concat(), self.list("api/v1", "pods")].concat())
            .to_string()
    }

    pub fn apply(&mut self) {
        for changed in &self.case.applied {
            self.plane.api.patch(&path_of(changed), changed.clone());
            self.workloads.retain(|workload| name(workload) != name(changed));
            self.workloads.push(changed.clone());
        }
    }

    pub fn cordon(&self, node: &str) {
        self.plane.api.patch(&format!("/api/v1/nodes/{node}"), json!({"spec": {"unschedulable": true}}));
    }

    pub fn begin_drain(&mut self, node: &str) {
        let is_evicted = |pod: &&Value| {
            node_of(pod) == Some(node) && pod["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet"
        };
        self.draining = self.pods.iter().filter(is_evicted).map(|pod| uid(pod).into()).collect();
    }

    pub fn fail(&mut self, node: &str) {
        let taints = ["NoSchedule", "NoExecute"]
            .map(|effect| json!({"key": "node.kubernetes.io/unreachable", "effect": effect}));
        self.plane.api.patch(&format!("/api/v1/nodes/{node}"), json!({"spec": {"taints": taints}}));
        self.failed.insert(node.into());
        self.step();
    }

    pub fn delete_failed_nodes(&self) {
        self.failed.iter().for_each(|node| self.plane.api.delete(&format!("/api/v1/nodes/{node}")));
        self.pods.iter().filter(|pod| self.is_stranded(pod)).for_each(|pod| self.remove(pod));
    }

    fn is_stranded(&self, pod: &Value) -> bool {
        node_of(pod).is_some_and(|node| self.failed.contains(node))
    }

    /// A StatefulSet may have made a namesake since the pod was listed, so its UID is stated.
    fn remove(&self, pod: &Value) {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid(pod)}});
        let _ = self.plane.api.try_send(Method::DELETE, &path_of(pod), &options);
    }

    fn set_ready(&self, pod: &Value, ready: &str) {
        let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]});
        let patch = json!({"metadata": {"uid": uid(pod)}, "status": status});
        let _ = self.plane.api.try_send(Method::PATCH, &(path_of(pod) + "/status"), &patch);
    }

    /// Looks at the pods once, and acts on them. Returns whether any had changed.
    fn step(&mut self) -> bool {
        let pods = self.list("api/v1", "pods");
        for pod in pods.iter().filter(|pod| node_of(pod).is_some()) {
            let is_ready = condition(pod, "Ready")["status"] == "True";
            if self.is_stranded(pod) {
                if is_ready {
                    self.set_ready(pod, "False");
                }
            } else if is_terminating(pod) {
                self.remove(pod);
            } else if !is_ready {
                self.set_ready(pod, "True");
            } else if self.draining.contains(uid(pod)) {
                let eviction = object("policy/v1", "Eviction", name(pod))
                    .with(json!({"deleteOptions": {"preconditions": {"uid": uid(pod)}}}));
                let _ = self.plane.api.try_send(Method::POST, &(path_of(pod) + "/eviction"), &eviction);
            }
        }
        self.draining.retain(|listed| pods.iter().any(|pod| uid(pod) == listed));
        let state = |pods: &[Value]| -> Vec<_> {
            pods.iter()
                .map(|pod| {
                    (
                        uid(pod).to_owned(),
                        node_of(pod).is_some(),
                        is_terminating(pod),
                        condition(pod, "Ready").clone(),
                    )
                })
                .collect()
        };
        let has_changed = state(&pods) != state(&self.pods);
        self.pods = pods;
        has_changed
    }

    /// Whether each controller and the scheduler have answered all that they have been shown.
    fn is_answered(&self) -> bool {
        let is_judged = |pod: &Value| match node_of(pod) {
            _ if self.is_stranded(pod) => {
                is_terminating(pod) || pod["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet"
            }
            Some(_) => !is_terminating(pod) && condition(pod, "Ready")["status"] == "True",
            None => condition(pod, "PodScheduled")["reason"] == "Unschedulable",
        };
        let is_counted = |budget: &Value| {
            let covered = self.pods.iter().filter(|pod| app(pod) == name(budget));
            budget["status"]["currentHealthy"]
                == covered.filter(|pod| condition(pod, "Ready")["status"] == "True").count()
        };
        let is_observed =
            |object: &Value| object["status"]["observedGeneration"] == object["metadata"]["generation"];
        // A StatefulSet whose pod is refused returns before it writes its status.
        let has_quota = self.case.policies.iter().any(|policy| policy["kind"] == "ResourceQuota");
        self.pods.iter().all(is_judged)
            && self
                .stored_workloads()
                .iter()
                .all(|workload| is_observed(workload) || (has_quota && workload["kind"] == "StatefulSet"))
            && self
                .list("apis/policy/v1", "poddisruptionbudgets")
                .iter()
                .all(|budget| is_observed(budget) && is_counted(budget))
    }

    fn nudge(&self) {
        for workload in self.stored_workloads().iter().filter(|workload| workload["kind"] != "Deployment") {
            let patch = json!({"metadata": {"annotations": {"nudge": fastrand::u32(..).to_string()}}});
            let _ = self.plane.api.try_send(Method::PATCH, &path_of(workload), &patch);
        }
    }

    /// Plays on until `is_done`, or until no pod has changed for as long as `patience`.
    pub fn play(&mut self, patience: Duration, is_done: impl Fn(&Self) -> bool) {
        let (mut changed_at, mut nudges) = (Instant::now(), 0);
        loop {
            if self.step() {
                (changed_at, nudges) = (Instant::now(), 0);
            } else if (changed_at.elapsed() > patience || is_done(self)) && self.is_answered() {
                return;
            } else if changed_at.elapsed() > NUDGE_AFTER * (nudges + 1) {
                self.nudge();
                nudges += 1;
            }
            assert!(
                changed_at.elapsed() < Duration::from_secs(120),
                "{} never came to rest: {}",
                self.case.name,
                self.dump()
            );
            pause(if nudges == 0 { 100 } else { 300 });
        }
    }

    pub fn counts(&self) -> Counts {
        let count = |workload: &Value| {
            let is_daemon = workload["kind"] == "DaemonSet";
            let pods = self.pods.iter().filter(|pod| app(pod) == name(workload) && !is_terminating(pod));
            let pods: Vec<_> = pods.filter(|pod| !(is_daemon && self.is_stranded(pod))).collect();
            let version = &workload["spec"]["template"]["metadata"]["labels"]["version"];
            Count {
                is_daemon,
                wanted: workload["spec"]["replicas"]
                    .as_u64()
                    .map_or(self.case.nodes.len() - self.failed.len(), |n| n as usize),
                running: pods.iter().filter(|pod| node_of(pod).is_some() && !self.is_stranded(pod)).count(),
                outdated: pods.iter().filter(|pod| pod["metadata"]["labels"]["version"] != *version).count(),
            }
        };
        self.workloads.iter().map(|workload| (name(workload).to_owned(), count(workload))).collect()
    }

    /// Whether every workload has exactly the pods that it wants.
    pub fn is_whole(&self) -> bool {
        self.counts().values().all(|count| count.running == count.wanted && count.outdated == 0)
    }

    /// The workloads that are worse off than `before`, or that a drain is still waiting for.
    pub fn stuck(&self, before: &Counts) -> BTreeSet<String> {
        let is_worse = |(name, now): &(String, Count)| {
            let (was, lack) = (before[name], |count: &Count| count.wanted.saturating_sub(count.running));
            (now.outdated > 0 && was.outdated == 0)
                || lack(now) > lack(&was)
                || (!now.is_daemon && now.running < was.running.min(now.wanted))
        };
        let undrained =
            self.pods.iter().filter(|pod| self.draining.contains(uid(pod))).map(|pod| app(pod).to_owned());
        self.counts().into_iter().filter(is_worse).map(|(name, _)| name).chain(undrained).collect()
    }

    /// Removes the case, so that it costs the others nothing.
    pub fn clear(self) {
        let api = &self.plane.api;
        self.stored_workloads()
            .iter()
            .chain(&self.case.policies)
            .for_each(|object| api.delete(&path_of(object)));
        api.delete(&self.path("api/v1", "pods"));
        self.case.nodes.iter().for_each(|node| api.delete(&path_of(node)));
    }
}
