//! Seeded manifests that the real API server accepts, dense enough in labels and limits to make rules collide.

mod claims;
mod devices;
mod later;
mod pods;
mod profiles;

use serde_json::{Value, json};

use super::objects::{HOST, Merge, ZONE, budget, object, priority_class};

pub const NAMESPACES: [&str; 3] = ["default", "shop", "lab"];
pub const PRIORITIES: [i32; 4] = [-5, 0, 10, 100];
const APPS: [&str; 4] = ["web", "db", "cache", "batch"];
const ZONES: [&str; 3] = ["a", "b", "c"];
const IMAGES: [&str; 4] = ["small:1", "large:latest", "registry.example:5000/huge:2", "absent:1"];
const TAINT_KEYS: [&str; 3] = ["dedicated", "spot", "old"];
const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

pub struct Random {
    pub rng: fastrand::Rng,
    serial: u32,
    /// The names given to nodes, whether or not they still exist.
    pub nodes: Vec<String>,
}

impl Random {
    pub fn new(seed: u64) -> Self {
        Self { rng: fastrand::Rng::with_seed(seed), serial: 0, nodes: Vec::new() }
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.rng.u32(..100) < percent
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// Null, which stands for an absent field, the rest of the time.
    fn maybe<T: Into<Value>>(&mut self, percent: u32, make: impl FnOnce(&mut Self) -> T) -> Value {
        if self.chance(percent) { make(self).into() } else { Value::Null }
    }

    fn several(&mut self, most: usize, mut make: impl FnMut(&mut Self) -> Value) -> Vec<Value> {
        (0..self.rng.usize(1..=most)).map(|_| make(self)).collect()
    }

    pub fn name(&mut self, prefix: &str) -> String {
        self.serial += 1;
        format!("{prefix}-{}", self.serial)
    }

    pub fn any_node(&mut self) -> String {
        self.nodes[self.rng.usize(..self.nodes.len())].clone()
    }

    pub fn node(&mut self, has_images: bool) -> Value {
        let name = self.name("node");
        self.nodes.push(name.clone());
        let sizes = [40u64 << 20, 700 << 20, 2500 << 20];
        let held = IMAGES.iter().zip(sizes).filter(|_| has_images && self.chance(35));
        let images: Vec<_> = held.map(|(name, size)| json!({"names": [name], "sizeBytes": size})).collect();
        self.reshape(&object("v1", "Node", &name).with(json!({"status": {"images": images}})))
    }

    /// The same node, with new labels, taints and sizes.
    pub fn reshape(&mut self, node: &Value) -> Value {
        let name = &node["metadata"]["name"];
        let labels = json!({
            HOST: self.maybe(96, |_| name.clone()), ZONE: self.maybe(90, |r| r.pick(&ZONES)),
            "rack": self.maybe(80, |r| format!("r{}", r.rng.u32(..6))), "disk": self.maybe(70, |r| r.pick(&["ssd", "hdd"])),
            "generation": self.maybe(70, |r| r.pick(&["1", "2", "10", "new"])),
        });
        let keys: Vec<_> = TAINT_KEYS.into_iter().filter(|_| self.chance(13)).collect();
        let taints: Vec<_> = keys
            .iter()
            .map(
                |key| json!({"key": key, "value": self.pick(&["", "x", "y"]), "effect": self.pick(&EFFECTS)}),
            )
            .collect();
        let allocatable = json!({
            "cpu": self.pick(&["2", "3900m", "4", "8", "16"]), "memory": self.pick(&["4Gi", "7777777777", "16Gi", "64Gi"]),
            "pods": self.pick(&["4", "12", "110", "110"]), "ephemeral-storage": self.maybe(70, |_| "20Gi"),
            "example.com/gpu": self.maybe(35, |r| r.pick(&["1", "4"])), "hugepages-2Mi": self.maybe(40, |_| "1Gi"),
        });
        let spec = json!({"taints": taints, "unschedulable": self.chance(6)});
        clean(object("v1", "Node", name.as_str().unwrap()).with(json!({
            "metadata": {"labels": labels}, "spec": spec, "status": {"allocatable": allocatable, "images": node["status"]["images"]},
        })))
    }

    pub fn namespace(&mut self, name: &str) -> Value {
        let labels = json!({"team": self.maybe(75, |r| r.pick(&["red", "blue"])), "kubernetes.io/metadata.name": name});
        clean(object("v1", "Namespace", name).with(json!({"metadata": {"labels": labels}})))
    }

    /// A Service or a controller, for default spreading.
    pub fn grouping(&mut self) -> Value {
        let (app, namespace) = (self.pick(&APPS), self.pick(&NAMESPACES));
        let labels = clean(json!({"app": app, "tier": self.maybe(25, |_| "front")}));
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "small:1"}]}});
        let (version, kind, spec) = match self.rng.u32(..4) {
            0 => (
                "v1",
                "ReplicationController",
                json!({"replicas": 0, "selector": labels, "template": template}),
            ),
            1 => (
                "apps/v1",
                self.pick(&["ReplicaSet", "StatefulSet"]),
                json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": template}),
            ),
            _ => ("v1", "Service", json!({"selector": labels, "clusterIP": "None"})),
        };
        object(version, kind, app).with(json!({"metadata": {"namespace": namespace}, "spec": spec}))
    }

    pub fn budget(&mut self) -> Value {
        let (app, allowed, namespace) = (self.pick(&APPS), self.rng.i64(0..3), self.pick(&NAMESPACES));
        let mut budget = budget(app, allowed).with(json!({"metadata": {"namespace": namespace}}));
        if self.chance(10) {
            budget["spec"]["selector"] = json!({});
        }
        budget
    }

    pub fn priority_classes() -> Vec<Value> {
        let polite =
            priority_class(100).with(json!({"metadata": {"name": "polite"}, "preemptionPolicy": "Never"}));
        PRIORITIES.map(priority_class).into_iter().chain([polite]).collect()
    }
}

/// Drops absent fields, labels included.
pub fn clean(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, field)| !field.is_null())
            .map(|(name, field)| (name, clean(field)))
            .collect(),
        Value::Array(items) => items.into_iter().map(clean).collect(),
        other => other,
    }
}
