//! What users, kubelets and controllers do to the cluster.

use kube_berth::model::{Key, Kind, Object, PodDeviceClaim, items};
use serde_json::{Value, json};

use super::server::terminating;
use super::{Mode, Twist, World, devices, extender};
use crate::support::client::{name, text};
use crate::support::devices::backing_class;
use crate::support::objects::*;
use crate::support::random::NAMESPACES;

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

impl World {
    pub(super) fn found_cluster(&mut self) {
        (0..6).for_each(|_| self.add_node());
        self.server.put(if self.twist == Twist::Sharing {
            backing_class()
        } else {
            device_class("gpu", "true")
        });
        self.server.put(storage_class("local", "kubernetes.io/no-provisioner"));
        self.server.put(storage_class("cloud", "disk.example.com"));
        if self.twist == Twist::StrictBudgets {
            self.server.put(budget("web", 0));
            self.server.put(budget("db", 0));
        }
    }

    fn add_node(&mut self) {
        if self.mode == Mode::Gangs {
            return self.add_racked_node();
        }
        let node = self.server.put(self.random.node(true));
        if self.twist == Twist::Sharing {
            for slice in devices::supplies(name(&node)) {
                self.server.put(slice);
            }
        } else if self.mode == Mode::Claims {
            self.server.put(gpus(name(&node), if self.twist == Twist::ClaimRaces { 4 } else { 1 }));
            self.server.put(local_volume(name(&node), name(&node)));
        }
    }

    pub(super) fn any(&mut self, kind: Kind) -> Option<(Key, Value)> {
        let all: Vec<_> = self.server.all(kind).collect();
        self.random.rng.choice(all).map(|(key, object)| (key.clone(), object.clone()))
    }

    /// A few pods share a claim.
    fn claim_for(&mut self, pod: Value) -> Value {
        if self.twist == Twist::Sharing {
            return self.wanting_devices(pod);
        }
        let (fresh, class) = (self.random.name("claim"), self.random.pick(&["local", "local", "cloud"]));
        let device_odds = if self.twist == Twist::ClaimRaces { 90 } else { 50 };
        let (kind, claim, uses): (_, _, fn(&str) -> Value) = match self.random.chance(device_odds) {
            true => (Kind::ResourceClaim, device_claim(&fresh), uses_device),
            false => (Kind::PersistentVolumeClaim, volume_claim(&fresh, class), uses_volume),
        };
        let shared = self.any(kind).filter(|_| self.random.chance(20));
        let claim = shared.map_or_else(|| self.server.put(claim), |(_, claim)| claim);
        pod.with(json!({"metadata": {"namespace": "default"}})).with(uses(name(&claim)))
    }

    fn new_pod(&mut self) -> Value {
        let is_plain = self.random.chance(if self.mode == Mode::Claims { 80 } else { 40 });
        let mut pod = if is_plain { self.random.plain_pod() } else { self.random.pod() };
        if self.twist == Twist::Extender && self.random.chance(70) {
            pod = extender::involve(pod);
        }
        if self.mode == Mode::Preemption { self.random.prioritised(pod) } else { pod }
    }

    /// A pod that wants a node to itself is deleted, and the scheduler tries it before it hears so.
    pub(super) fn change_of_mind(&mut self) {
        let everyone = json!({"labelSelector": {}, "namespaceSelector": {}, "topologyKey": HOST});
        let alone = json!({"spec": {"affinity": {"podAntiAffinity": {REQUIRED: [everyone]}}}});
        let whim =
            self.server.put(pod(&self.random.name("whim"), "100m").with(priority(1 << 20)).with(alone));
        while self.deliver(Kind::Pod) {}
        self.server.delete(Kind::Pod, &Key::new("default", name(&whim)));
        self.schedule();
    }

    pub(super) fn disturb(&mut self) {
        let (pods, nodes) = (self.server.truth.pods().count(), self.server.truth.nodes().count());
        let manifest = match (self.random.rng.u32(..24), self.any(Kind::Pod)) {
            (0..7, _) if pods < 20 && self.mode == Mode::Claims => {
                let pod = self.new_pod();
                self.claim_for(pod)
            }
            (0..9, _) if pods < if self.mode == Mode::Claims { 20 } else { 30 } => self.new_pod(),
            (0..11, Some((key, _))) => return self.server.delete(Kind::Pod, &key),
            (11, Some((_, pod))) => pod.with(terminating()),
            (12, Some((_, mut pod))) => {
                pod["metadata"]["labels"] = self.new_pod()["metadata"]["labels"].take();
                pod
            }
            (13, Some((key, _))) => {
                self.new_pod().with(json!({"metadata": {"name": key.name, "namespace": key.namespace}}))
            }
            (14..16, _) => {
                let pod = self.new_pod();
                self.random.running(pod)
            }
            (16, _) => return self.server.delete(Kind::Node, &Key::global(self.random.any_node())),
            (17, _) if nodes < 8 => return self.add_node(),
            (18..20, _) if nodes < 10 => {
                let name = self.random.any_node();
                self.random.reshape(&json!({"metadata": {"name": name}}))
            }
            (20, _) => {
                let name = self.random.pick(&NAMESPACES);
                self.random.namespace(name)
            }
            (21, _) => self.random.grouping(),
            (22, _) => self.random.budget(),
            _ => return,
        };
        self.server.put(manifest);
    }

    /// One round of the volume binder, a provisioner, the claim controller and the garbage collector.
    pub(super) fn run_controllers(&mut self, may_fail: bool) {
        let all = |world: &Self, kind| -> Vec<_> {
            world.server.all(kind).map(|(key, object)| (key.clone(), object.clone())).collect()
        };
        if self.twist == Twist::StrictBudgets {
            self.count_healthy_pods();
        }
        if self.twist == Twist::Sharing {
            self.attach_devices(may_fail);
        }
        let pods: Vec<_> = self.server.truth.pods().cloned().collect();
        for (key, claim) in all(self, Kind::PersistentVolumeClaim) {
            let node = &claim["metadata"]["annotations"][SELECTED_NODE];
            if !pods.iter().any(|pod| pod.volume_claims().any(|(used, _)| used == key)) {
                self.server.delete(Kind::PersistentVolumeClaim, &key);
            } else if node.is_string() && claim["spec"]["volumeName"].is_null() {
                let has_node = self.server.get(Kind::Node, &Key::global(text(node))).is_some();
                let spec = json!({"storageClassName": "cloud", "claimRef": {"namespace": "default", "name": key.name, "uid": claim["metadata"]["uid"]}});
                self.server.put(match has_node && !(may_fail && self.random.chance(20)) {
                    true => local_volume(&key.name, text(node)).with(json!({"spec": spec})),
                    false => claim.with(json!({"metadata": {"annotations": {SELECTED_NODE: null}}})),
                });
            }
        }
        for (key, volume) in all(self, Kind::PersistentVolume) {
            let Some(holder) = volume["spec"]["claimRef"]["name"].as_str() else { continue };
            let bound = json!({"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}, "spec": {"volumeName": key.name}});
            match self.server.get(Kind::PersistentVolumeClaim, &Key::new("default", holder)).cloned() {
                Some(claim) => drop(self.server.put(claim.with(bound))),
                None if volume["spec"]["storageClassName"] == "cloud" => {
                    self.server.delete(Kind::PersistentVolume, &key)
                }
                None => drop(self.server.put(volume.with(json!({"spec": {"claimRef": null}})))),
            }
        }
        for (key, claim) in all(self, Kind::ResourceClaim) {
            let consumers: Vec<_> = items(&claim["status"]["reservedFor"]).collect();
            let living: Vec<_> = consumers
                .iter()
                .filter(|consumer| pods.iter().any(|pod| consumer["uid"] == *pod.uid))
                .collect();
            let (named, owner) =
                (PodDeviceClaim::Named(key.name.clone()), &claim["metadata"]["ownerReferences"][0]["uid"]);
            if !pods.iter().any(|pod| pod.device_claims.contains(&named) || *owner == *pod.uid) {
                self.server.delete(Kind::ResourceClaim, &key);
            } else if living.len() < consumers.len() {
                let status = if living.is_empty() { Value::Null } else { json!({"reservedFor": living}) };
                self.server.put(claim.clone().with(json!({"status": status})));
            }
        }
    }

    /// One round of the kubelets, which make bound pods ready, and of the disruption controller.
    fn count_healthy_pods(&mut self) {
        let objects: Vec<_> = self.server.truth.objects.values().cloned().collect();
        for object in objects {
            let status = match &object {
                Object::Pod(pod) if pod.node_name.is_some() && !pod.is_ready && !pod.is_terminating => {
                    json!({"conditions": [{"type": "Ready", "status": "True"}]})
                }
                Object::Budget(budget) => {
                    let pods = self.server.truth.pods().filter(|pod| budget.covers(pod));
                    let healthy = pods.filter(|pod| pod.is_ready && !pod.is_terminating).count();
                    json!({"currentHealthy": healthy, "desiredHealthy": 2, "disruptionsAllowed": healthy.max(2) - 2})
                }
                _ => continue,
            };
            let (kind, key) = object.id();
            let manifest = self.server.get(kind, &key).unwrap().clone();
            self.server.put(manifest.with(json!({"status": status})));
        }
    }

    pub(super) fn finish_terminating(&mut self) {
        let leaving = self.server.truth.pods().filter(|pod| pod.is_terminating).map(|pod| pod.key.clone());
        leaving.collect::<Vec<_>>().iter().for_each(|key| self.server.delete(Kind::Pod, key));
    }
}
