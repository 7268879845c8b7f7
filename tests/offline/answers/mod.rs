//! What the read-only commands say about workloads. A wrong "all is well" is the worst answer that they can give.

mod causes;
mod check;
mod disruptions;
mod files;
mod operators;
mod output;
mod page;
mod plans;
mod quotas;
mod rollouts;
mod snapshot;

use serde_json::{Value, json};

use crate::support::client::{name, text};
use crate::support::objects::*;
use crate::support::process::{Finished, finish, isolated};
use crate::{berth, documents};

fn zoned(name: &str, zone: &str, cpu: u32) -> Value {
    node(name, cpu).with(json!({"metadata": {"labels": {ZONE: zone}}}))
}

/// Nodes `n1`, `n2` and so on, of four CPUs each, in zones `z1`, `z2` and so on.
fn nodes(count: usize) -> Vec<Value> {
    (1..=count).map(|n| zoned(&format!("n{n}"), &format!("z{n}"), 4)).collect()
}

fn template(app: &str, cpu: &str) -> Value {
    let container = json!({"name": "main", "image": "app:1", "resources": {"requests": {"cpu": cpu}}});
    json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [container]}})
}

fn workload(kind: &str, app: &str, replicas: usize, cpu: &str) -> Value {
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": app}}, "template": template(app, cpu)});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": app, "namespace": "default"}, "spec": spec})
}

fn deployment(app: &str, replicas: usize, cpu: &str) -> Value {
    workload("Deployment", app, replicas, cpu)
}

/// To be merged into a workload.
fn pod_spec(spec: Value) -> Value {
    json!({"spec": {"template": {"spec": spec}}})
}

fn one_per(key: &str, app: &str) -> Value {
    let term = json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}});
    pod_spec(json!({"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}))
}

/// The workload with another image.
fn released(workload: &Value) -> Value {
    let mut next = workload.clone();
    next["spec"]["template"]["spec"]["containers"][0]["image"] = "app:2".into();
    next
}

/// The object as a cluster would return it.
fn stored(object: Value) -> Value {
    let uid = format!("uid-{}-{}", text(&object["kind"]), name(&object));
    object.with(json!({"metadata": {"uid": uid}}))
}

/// A workload as a cluster holds it, with a ready pod on each of these nodes.
fn running(workload: &Value, hosts: &[&str]) -> Vec<Value> {
    let (app, template) = (name(workload), &workload["spec"]["template"]);
    let mut owner =
        json!({"apiVersion": "apps/v1", "kind": workload["kind"], "name": app, "controller": true});
    let mut objects = vec![stored(workload.clone())];
    if workload["kind"] == "Deployment" {
        let metadata = json!({"name": format!("{app}-v1"), "ownerReferences": [owner]});
        objects.push(stored(workload.clone().with(json!({"kind": "ReplicaSet", "metadata": metadata}))));
        owner = owner.with(json!({"kind": "ReplicaSet", "name": format!("{app}-v1")}));
    }
    for (ordinal, host) in hosts.iter().enumerate() {
        let tolerations = ["not-ready", "unreachable"].map(|key| {
            json!({"key": format!("node.kubernetes.io/{key}"), "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300})
        });
        let pod = object("v1", "Pod", &format!("{app}-{ordinal}"))
            .with(json!({"spec": {"tolerations": tolerations}}));
        let placed = json!({"metadata": {"ownerReferences": [owner]}, "status": {"phase": "Running"}});
        objects.push(stored(pod.with(template.clone()).with(placed).with(on(host))));
    }
    objects
}

fn guard(name: &str, app: &str, spec: Value) -> Value {
    object("policy/v1", "PodDisruptionBudget", name)
        .with(json!({"spec": spec.with(json!({"selector": {"matchLabels": {"app": app}}}))}))
}

fn quota(hard: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team", "namespace": "default"}, "spec": {"hard": hard}})
}

fn shown(arguments: &str, cluster: &[Value]) -> String {
    let finished = berth(&format!("{arguments} -f INPUT"), documents(cluster));
    assert_ne!(finished.code, Some(2), "{}", finished.stderr);
    finished.stdout
}

fn answer(arguments: &str, cluster: &[Value]) -> Value {
    shown(&format!("{arguments} -o json"), cluster).parse().unwrap()
}

/// Runs the binary in a folder that holds these files.
fn among_files(arguments: &str, files: &[(&str, String)], environment: &[(&str, &str)]) -> Finished {
    let home = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = home.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    let mut command = isolated(crate::support::BERTH, home.path());
    finish(
        command.current_dir(home.path()).envs(environment.iter().copied()).args(arguments.split_whitespace()),
    )
}

fn run_check(flags: &str, cluster: &[Value], applied: &[Value]) -> Finished {
    let apply = if applied.is_empty() { "" } else { "--apply change.yaml" };
    let files = [("cluster.yaml", documents(cluster)), ("change.yaml", documents(applied))];
    among_files(&format!("check -f cluster.yaml {apply} {flags}"), &files, &[])
}

fn checked(flags: &str, cluster: &[Value], applied: &[Value]) -> Value {
    let finished = run_check(&format!("{flags} -o json"), cluster, applied);
    let check: Value = finished.stdout.parse().unwrap_or_else(|_| panic!("{}", finished.stderr));
    assert_eq!(finished.code, Some(i32::from(check["passed"] == false)));
    check
}

/// Each failure of a check, as `NAME RUNNING/WANTED REASON`.
fn failures(flags: &str, cluster: &[Value], applied: &[Value]) -> Vec<String> {
    let check = checked(flags, cluster, applied);
    let brief =
        |f: &Value| format!("{} {}/{} {}", text(&f["name"]), f["running"], f["wanted"], text(&f["reason"]));
    check["failures"].as_array().unwrap().iter().map(brief).collect()
}

fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|entry| text(&entry[field])).collect()
}

#[track_caller]
fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

const NONE: [&str; 0] = [];
