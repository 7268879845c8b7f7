//! Manifests, and their way into an engine.

use std::sync::Arc;
use std::time::Duration;

use kube_berth::config::{Config, Document};
use kube_berth::engine::{Engine, Options};
use kube_berth::model::{Change, Kind, Object, Pod};
use serde_json::{Value, json};

use super::client::text;

pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub trait Merge {
    /// Maps merge, and anything else is replaced.
    fn with(self, more: Value) -> Value;
}

impl Merge for Value {
    fn with(mut self, more: Value) -> Value {
        let (true, Value::Object(fields)) = (self.is_object(), &more) else { return more };
        for (name, field) in fields {
            self[name] = self[name].take().with(field.clone());
        }
        self
    }
}

pub fn object(api_version: &str, kind: &str, name: &str) -> Value {
    let is_namespaced =
        Kind::find(api_version, kind).is_some_and(Kind::is_namespaced) || kind == "Deployment";
    let metadata =
        if is_namespaced { json!({"name": name, "namespace": "default"}) } else { json!({"name": name}) };
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
}

pub fn node(name: &str, cpu: u32) -> Value {
    let allocatable = json!({"cpu": cpu.to_string(), "memory": "64Gi", "pods": "250"});
    object("v1", "Node", name)
        .with(json!({"metadata": {"labels": {HOST: name}}, "status": {"allocatable": allocatable}}))
}

/// Its `app` label is its name up to the first dash.
pub fn pod(name: &str, cpu: &str) -> Value {
    let container =
        json!({"name": "main", "image": "nginx:1.27-alpine", "resources": {"requests": {"cpu": cpu}}});
    let labels = json!({"app": name.split('-').next()});
    object("v1", "Pod", name).with(json!({"metadata": {"labels": labels}, "spec": {"schedulerName": "kube-berth", "containers": [container]}}))
}

pub fn on(node: &str) -> Value {
    json!({"spec": {"nodeName": node}})
}

pub fn priority_class(value: i32) -> Value {
    object("scheduling.k8s.io/v1", "PriorityClass", &format!("p{value}")).with(json!({"value": value}))
}

pub fn priority(value: i32) -> Value {
    json!({"spec": {"priorityClassName": format!("p{value}"), "priority": value}})
}

pub fn budget(app: &str, allowed: i64) -> Value {
    let spec = json!({"selector": {"matchLabels": {"app": app}}, "minAvailable": 1});
    object("policy/v1", "PodDisruptionBudget", app)
        .with(json!({"spec": spec, "status": {"disruptionsAllowed": allowed, "observedGeneration": 1}}))
}

pub fn storage_class(name: &str, provisioner: &str) -> Value {
    object("storage.k8s.io/v1", "StorageClass", name)
        .with(json!({"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}))
}

pub fn node_selector(key: &str, value: &str) -> Value {
    json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]})
}

pub fn local_volume(name: &str, node: &str) -> Value {
    object("v1", "PersistentVolume", name).with(json!({
        "spec": {
            "storageClassName": "local", "capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"],
            "local": {"path": "/mnt/disk"}, "nodeAffinity": {"required": node_selector(HOST, node)},
        },
        "status": {"phase": "Available"},
    }))
}

pub fn volume_claim(name: &str, class: &str) -> Value {
    let spec = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    object("v1", "PersistentVolumeClaim", name).with(json!({"spec": spec}))
}

pub fn uses_volume(claim: &str) -> Value {
    json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}})
}

pub fn device_class(name: &str, expression: &str) -> Value {
    object("resource.k8s.io/v1", "DeviceClass", name)
        .with(json!({"spec": {"selectors": [{"cel": {"expression": expression}}]}}))
}

pub fn gpus(node: &str, count: usize) -> Value {
    let device =
        |n| json!({"name": format!("gpu-{n}"), "attributes": {"uuid": {"string": format!("{node}-{n}")}}});
    let (pool, devices) = (
        json!({"name": node, "generation": 1, "resourceSliceCount": 1}),
        (0..count).map(device).collect::<Vec<_>>(),
    );
    object("resource.k8s.io/v1", "ResourceSlice", node).with(
        json!({"spec": {"driver": "gpu.example.com", "nodeName": node, "pool": pool, "devices": devices}}),
    )
}

pub fn device_claim(name: &str) -> Value {
    let requests = json!([{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]);
    object("resource.k8s.io/v1", "ResourceClaim", name)
        .with(json!({"spec": {"devices": {"requests": requests}}}))
}

pub fn uses_device(claim: &str) -> Value {
    json!({"spec": {"resourceClaims": [{"name": "gpu", "resourceClaimName": claim}]}})
}

pub fn config_file(body: Value) -> String {
    json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"})
        .with(body)
        .to_string()
}

pub fn engine(config: Value, options: Options) -> Engine {
    let config = Config::resolve(Document::parse(&config_file(config)).unwrap(), "kube-berth").unwrap();
    Engine::new(Arc::new(config), options)
}

/// `None` for a kind that the scheduler does not watch. An object without a UID gets its name as one.
pub fn try_decode(manifest: &Value) -> Option<Object> {
    let kind = Kind::find(text(&manifest["apiVersion"]), text(&manifest["kind"]))?;
    let mut manifest = json!({"metadata": {"uid": manifest["metadata"]["name"]}}).with(manifest.clone());
    kube_berth::config::drop_nulls(&mut manifest);
    Some(Object::from_value(kind, &manifest).unwrap())
}

pub fn decode_pod(manifest: &Value) -> Arc<Pod> {
    let Some(Object::Pod(pod)) = try_decode(manifest) else { panic!("not a pod: {manifest}") };
    pod
}

pub fn upsert(engine: &mut Engine, manifest: &Value) {
    try_decode(manifest).into_iter().for_each(|object| engine.apply(Change::Upsert(object), Duration::ZERO));
}

pub fn remove(engine: &mut Engine, manifest: &Value) {
    try_decode(manifest)
        .map(|object| object.id())
        .into_iter()
        .for_each(|(kind, key)| engine.apply(Change::Remove(kind, key), Duration::ZERO));
}
