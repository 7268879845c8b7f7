//! Pods that use every scheduling field.

use serde_json::{Value, json};

use super::{APPS, EFFECTS, IMAGES, NAMESPACES, PRIORITIES, Random, TAINT_KEYS, ZONES, clean};
use crate::support::objects::{HOST, Merge, PREFERRED, REQUIRED, ZONE, object, priority};

const TOPOLOGIES: [&str; 5] = [HOST, HOST, ZONE, ZONE, "rack"];

impl Random {
    /// A pod with nothing but requests.
    pub fn plain_pod(&mut self) -> Value {
        let (app, namespace) =
            (self.pick(&APPS), self.pick(&["default", "default", "default", "shop", "lab"]));
        let labels = json!({"app": app, "tier": self.maybe(50, |r| r.pick(&["front", "back"])), "version": self.maybe(50, |r| r.pick(&["1", "2"]))});
        let containers: Vec<_> =
            (0..self.rng.usize(1..=2)).map(|at| self.container(&format!("c{at}"))).collect();
        let pod = object("v1", "Pod", &self.name(app));
        clean(pod.with(json!({"metadata": {"namespace": namespace, "labels": labels}, "spec": {"containers": containers}})))
    }

    pub fn pod(&mut self) -> Value {
        let mut pod = self.plain_pod();
        let init = self.maybe(20, |r| {
            r.several(3, |r| {
                let name = r.name("init");
                r.container(&name).with(json!({"restartPolicy": r.maybe(50, |_| "Always")}))
            })
        });
        if self.chance(15) {
            let port = json!({"containerPort": 80, "hostPort": self.pick(&[80, 443]), "protocol": self.maybe(25, |_| "UDP"), "hostIP": self.maybe(40, |r| r.pick(&["0.0.0.0", "10.0.0.1", "10.0.0.2"]))});
            pod["spec"]["containers"][0]["ports"] = json!([port]);
        }
        let owner = self.maybe(30, |r| {
            let (version, kind) = r.pick(&[("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet"), ("v1", "ReplicationController")]);
            json!([{"apiVersion": version, "kind": kind, "name": pod["metadata"]["labels"]["app"], "uid": "owner", "controller": true}])
        });
        let spec = json!({
            "initContainers": init,
            "tolerations": self.maybe(55, |r| r.several(3, Self::toleration)),
            "nodeSelector": self.maybe(10, |r| json!({"disk": r.pick(&["ssd", "hdd"])})),
            "affinity": {
                "nodeAffinity": {
                    REQUIRED: self.maybe(22, |r| json!({"nodeSelectorTerms": r.several(2, Self::node_term)})),
                    PREFERRED: self.maybe(25, |r| r.several(3, |r| json!({"weight": r.rng.u32(1..=100), "preference": r.node_term()}))),
                },
                "podAffinity": self.pod_rules(10),
                "podAntiAffinity": self.pod_rules(14),
            },
            "topologySpreadConstraints": self.maybe(35, Self::spread),
        });
        pod = pod.with(json!({"metadata": {"ownerReferences": owner}, "spec": spec}));
        // Pod-level requests must cover the containers', so this pod's ask for nothing.
        if self.chance(6) {
            pod["spec"]["containers"] = json!([{"name": "c0", "image": "small:1"}]);
            pod["spec"]["initContainers"] = Value::Null;
            pod["spec"]["resources"] =
                json!({"requests": {"cpu": "1500m", "memory": self.maybe(50, |_| "3Gi")}});
        }
        if self.chance(6) {
            pod = pod.with(json!({"spec": {"runtimeClassName": "sandbox", "overhead": {"cpu": "250m", "memory": "120Mi"}}}));
        }
        clean(pod)
    }

    pub fn runtime_class() -> Value {
        object("node.k8s.io/v1", "RuntimeClass", "sandbox")
            .with(json!({"handler": "sandbox", "overhead": {"podFixed": {"cpu": "250m", "memory": "120Mi"}}}))
    }

    pub fn prioritised(&mut self, pod: Value) -> Value {
        let value = self.pick(&PRIORITIES);
        match value == 100 && self.chance(10) {
            true => pod.with(json!({"spec": {"priorityClassName": "polite", "priority": 100, "preemptionPolicy": "Never"}})),
            false => pod.with(priority(value)),
        }
    }

    /// Puts a pod on a node with a start time of its own, and sometimes in the middle of a resize.
    pub fn running(&mut self, pod: Value) -> Value {
        self.serial += 1;
        let start = jiff::Timestamp::from_second(
            1_700_000_000 + self.rng.i64(..1000).rem_euclid(1000) * 100_000 + i64::from(self.serial),
        )
        .unwrap();
        let mut status = json!({"startTime": start});
        if self.chance(12) {
            let actual = json!({"name": "c0", "image": "x", "imageID": "x", "ready": true, "restartCount": 0, "resources": {"requests": {"cpu": "700m"}}, "allocatedResources": {"memory": "300Mi"}});
            status["containerStatuses"] = json!([actual]);
            status["conditions"] = self.maybe(50, |r| json!([{"type": "PodResizePending", "status": "True", "reason": r.pick(&["Infeasible", "Deferred"])}]));
        }
        clean(pod.with(json!({"spec": {"nodeName": self.any_node()}, "status": status})))
    }

    fn container(&mut self, name: &str) -> Value {
        let whole =
            json!({"example.com/gpu": self.maybe(6, |_| "1"), "hugepages-2Mi": self.maybe(4, |_| "256Mi")});
        let mut requests = whole.clone().with(json!({
            "cpu": self.maybe(75, |r| r.pick(&["0", "50m", "100m", "333m", "0.5", "1", "2500m", "1000u"])),
            "memory": self.maybe(75, |r| r.pick(&["0", "64Mi", "100M", "512Mi", "1.5Gi", "5Gi"])),
            "ephemeral-storage": self.maybe(10, |r| r.pick(&["1Gi", "12Gi"])),
        }));
        if !whole["hugepages-2Mi"].is_null() {
            requests["memory"] = json!("64Mi");
        }
        let image = self.pick(&IMAGES);
        json!({"name": name, "image": image.trim_end_matches(":latest"), "resources": {"requests": requests, "limits": whole}})
    }

    fn toleration(&mut self) -> Value {
        let effect = self.maybe(50, |r| r.pick(&EFFECTS));
        match self.rng.u32(..10) {
            0 => json!({"operator": "Exists", "effect": effect}),
            1 => json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}),
            2..6 => json!({"key": self.pick(&TAINT_KEYS), "operator": "Exists", "effect": effect}),
            _ => {
                json!({"key": self.pick(&TAINT_KEYS), "value": self.pick(&["", "x", "y"]), "effect": effect})
            }
        }
    }

    fn node_term(&mut self) -> Value {
        let expression = |r: &mut Self| match r.rng.u32(..5) {
            0 => {
                json!({"key": "generation", "operator": r.pick(&["Gt", "Lt"]), "values": [r.pick(&["1", "5"])]})
            }
            1 => json!({"key": r.pick(&["disk", "rack"]), "operator": r.pick(&["Exists", "DoesNotExist"])}),
            2 => {
                json!({"key": HOST, "operator": r.pick(&["In", "NotIn"]), "values": [r.any_node(), r.any_node()]})
            }
            _ => {
                json!({"key": ZONE, "operator": r.pick(&["In", "In", "NotIn"]), "values": [r.pick(&ZONES), r.pick(&ZONES)]})
            }
        };
        let field = |r: &mut Self| json!({"key": "metadata.name", "operator": r.pick(&["In", "In", "NotIn"]), "values": [r.any_node()]});
        json!({"matchExpressions": self.maybe(85, |r| r.several(2, expression)), "matchFields": self.maybe(18, |r| r.several(2, field))})
    }

    fn selector(&mut self) -> Value {
        match self.rng.u32(..20) {
            0 => json!({}),
            1 => Value::Null,
            2..4 => {
                json!({"matchExpressions": [{"key": "tier", "operator": self.pick(&["Exists", "DoesNotExist"])}]})
            }
            4..8 => {
                json!({"matchExpressions": [{"key": "app", "operator": self.pick(&["In", "In", "NotIn"]), "values": [self.pick(&APPS), self.pick(&APPS)]}]})
            }
            _ => json!({"matchLabels": {"app": self.pick(&APPS), "tier": self.maybe(20, |_| "front")}}),
        }
    }

    fn pod_term(&mut self) -> Value {
        let spaces = [
            json!({}),
            json!({"matchLabels": {"team": "red"}}),
            json!({"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["red"]}]}),
        ];
        let selector = self.selector();
        json!({
            "topologyKey": self.pick(&TOPOLOGIES),
            "matchLabelKeys": self.maybe(if selector.is_null() { 0 } else { 15 }, |_| json!(["version"])),
            "labelSelector": selector,
            "namespaces": self.maybe(20, |r| json!([r.pick(&NAMESPACES)])),
            "namespaceSelector": self.maybe(25, |r| r.pick(&spaces)),
        })
    }

    fn pod_rules(&mut self, percent_required: u32) -> Value {
        json!({
            REQUIRED: self.maybe(percent_required, |r| r.several(2, Self::pod_term)),
            PREFERRED: self.maybe(20, |r| r.several(2, |r| json!({"weight": r.rng.u32(1..=100), "podAffinityTerm": r.pod_term()}))),
        })
    }

    fn spread(&mut self) -> Value {
        let mut constraints = self.several(3, |r| {
            let (is_hard, selector) = (r.chance(50), r.selector());
            json!({
                "topologyKey": r.pick(&TOPOLOGIES), "maxSkew": r.pick(&[1, 1, 2, 4]),
                "whenUnsatisfiable": if is_hard { "DoNotSchedule" } else { "ScheduleAnyway" },
                "minDomains": r.maybe(if is_hard { 20 } else { 0 }, |r| r.rng.u32(1..6)),
                "nodeAffinityPolicy": r.maybe(30, |r| r.pick(&["Honor", "Ignore"])), "nodeTaintsPolicy": r.maybe(40, |r| r.pick(&["Honor", "Ignore"])),
                "matchLabelKeys": r.maybe(if selector.is_null() { 0 } else { 20 }, |_| json!(["version"])), "labelSelector": selector,
            })
        });
        let mut seen = std::collections::BTreeSet::new();
        constraints.retain(|c| seen.insert(format!("{}{}", c["topologyKey"], c["whenUnsatisfiable"])));
        constraints.into()
    }
}
