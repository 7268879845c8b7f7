//! `snapshot`: what it keeps, what it must not, and the formats that every release must read.

use kube_berth::simulate::{Collection, Snapshot};

use super::*;
use crate::support::random::Random;
use crate::support::repository;

const SECRET: &str = "hunter2";

fn snapshot_of(objects: &[Value]) -> Vec<Value> {
    let mut snapshot = Snapshot::new("salt".into());
    snapshot.read("input", json!(objects).to_string().as_bytes()).unwrap();
    snapshot.into_items().skip(1).map(|item| item.parse().unwrap()).collect()
}

/// Parts of a pod with a secret in each field that could hold one.
fn secret_pod() -> Value {
    let (s, exec) = (SECRET, json!({"exec": {"command": [SECRET]}}));
    let http =
        json!({"httpGet": {"path": s, "port": 80, "host": s, "httpHeaders": [{"name": s, "value": s}]}});
    let container = json!({
        "name": "main", "image": "app:1", "resources": {"requests": {"cpu": "1"}}, "command": [s], "args": [s], "workingDir": s,
        "env": [{"name": s, "value": s}], "envFrom": [{"secretRef": {"name": s}}], "terminationMessagePath": s,
        "ports": [{"name": s, "containerPort": 80}], "volumeMounts": [{"name": s, "mountPath": s, "subPath": s}],
        "livenessProbe": http, "readinessProbe": exec, "lifecycle": {"preStop": exec}, "securityContext": {"seLinuxOptions": {"user": s}},
    });
    let volumes = json!([
        {"name": s, "secret": {"secretName": s}}, {"name": s, "csi": {"driver": s, "volumeAttributes": {s: s}}},
        {"name": s, "hostPath": {"path": s}}, {"name": s, "gitRepo": {"repository": s}}, {"name": "tmp", "emptyDir": {"medium": s}},
        {"name": "block", "iscsi": {"iqn": "disk", "targetPortal": s, "secretRef": {"name": s}, "readOnly": true}},
    ]);
    let annotations = json!({s: s, "kubectl.kubernetes.io/last-applied-configuration": s, "kubectl.kubernetes.io/restartedAt": s, "kubernetes.io/limit-ranger": s});
    json!({
        "metadata": {"annotations": annotations, "finalizers": [s], "managedFields": [{"manager": s, "fieldsV1": {s: {}}}]},
        "spec": {
            "containers": [container], "initContainers": [container], "ephemeralContainers": [container], "volumes": volumes,
            "serviceAccountName": s, "hostname": s, "subdomain": s, "imagePullSecrets": [{"name": s}], "hostAliases": [{"hostnames": [s]}],
            "dnsConfig": {"searches": [s]}, "readinessGates": [{"conditionType": s}], "aFieldOfNextYear": s,
        },
    })
}

#[test]
fn no_secret_is_kept() {
    let s = SECRET;
    let container =
        json!({"name": "main", "containerID": s, "imageID": s, "state": {"terminated": {"message": s}}});
    let conditions = json!([{"type": "Ready", "reason": s, "message": s}, {"type": "PodScheduled", "reason": "Unschedulable", "message": s}, {"type": s}]);
    let status = json!({"status": {"message": s, "reason": s, "conditions": conditions, "containerStatuses": [container]}});
    let named = json!({
        "metadata": {"generateName": s, "ownerReferences": [{"kind": "ConfigMap", "name": s}]},
        "spec": {"volumes": [{"name": s, "emptyDir": {}}, {"name": s, "persistentVolumeClaim": {"claimName": "data"}}]},
    });
    let config = json!([{"opaque": {"driver": "d", "parameters": {"token": s}}}]);
    let mut objects = vec![
        pod("p", "1").with(secret_pod()).with(status),
        pod("q", "1").with(named),
        deployment("web", 1, "1").with(json!({"spec": {"template": secret_pod()}})),
        object("example.com/v1", "Trainer", "t").with(json!({"spec": {"token": s, "template": secret_pod()}})),
        object("v1", "Secret", "s").with(json!({"stringData": {"password": s}})),
        node("n", 1).with(json!({"metadata": {"annotations": {s: s}}, "spec": {"providerID": s}, "status": {"addresses": [{"address": s}]}})),
        storage_class("disks", "d").with(json!({"parameters": {"key": s}, "mountOptions": [s]})),
        local_volume("v", "n").with(json!({"spec": {"csi": {"driver": "d", "volumeAttributes": {"key": s}}}})),
        device_claim("gpu").with(json!({"spec": {"devices": {"config": config}}, "status": {"allocation": {"devices": {"config": config}}}})),
    ];
    for (object, _) in super::operators::every_kind("1") {
        let planted = object.to_string().replace("\"image\":", &format!("\"args\":[\"{s}\"],\"image\":"));
        objects.push(
            planted.parse::<Value>().unwrap().with(json!({"spec": {"entrypoint": s, "runtimeEnvYAML": s}})),
        );
    }
    let finished = berth("snapshot -f INPUT", documents(&objects));
    assert_eq!(finished.stdout.parse::<Value>().unwrap()["items"].as_array().unwrap().len(), objects.len());
    assert!(
        !finished.stdout.contains(s),
        "{}",
        finished.stdout.lines().find(|line| line.contains(s)).unwrap()
    );
}

#[test]
fn all_that_scheduling_reads_is_kept() {
    let mut objects = Vec::new();
    for seed in 0..100 {
        let mut random = Random::new(seed);
        let (node, pod) = (random.node(true), random.pod());
        objects.extend([node, random.pod(), random.running(pod), random.grouping()]);
    }
    let recorded = std::fs::read_dir(repository("tests/offline/recorded/1.36.3")).unwrap();
    for path in recorded.map(|entry| entry.unwrap().path()) {
        let lines = std::io::read_to_string(flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap()))
            .unwrap();
        lines.lines().take(12).for_each(|line| find_objects(&line.parse().unwrap(), &mut objects));
    }
    objects.retain(|object| try_decode(object).is_some());
    assert!(objects.len() > 1000, "{}", objects.len());
    for (original, kept) in objects.iter().zip(snapshot_of(&objects)) {
        assert_eq!(try_decode(&kept), try_decode(original), "{original}\n{kept}");
    }
}

fn find_objects(value: &Value, found: &mut Vec<Value>) {
    match value {
        _ if value["apiVersion"].is_string() && value["metadata"].is_object() => found.push(value.clone()),
        Value::Object(fields) => fields.values().for_each(|field| find_objects(field, found)),
        Value::Array(items) => items.iter().for_each(|item| find_objects(item, found)),
        _ => {}
    }
}

#[test]
fn every_kind_of_workload_gives_the_same_answer_from_a_snapshot() {
    for (object, _) in super::operators::every_kind("3") {
        let cluster = [nodes(2), vec![object]].concat();
        assert_eq!(answer("simulate", &snapshot_of(&cluster)), answer("simulate", &cluster));
    }
}

/// The workload of the samples, which has a replica on each node and so cannot roll.
fn sample_workload(mode: &str) -> Value {
    let mut web = deployment("web", 2, "1").with(one_per(HOST, "web"));
    web["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": "MODE", "value": mode}]);
    web
}

#[test]
fn a_digest_tells_a_rollout_in_a_new_snapshot_and_in_each_earlier_format() {
    let cluster = [nodes(2), running(&sample_workload("old"), &["n1", "n2"])].concat();
    let fresh = ["snapshot", "snapshot -o yaml", "snapshot"].map(|command| shown(command, &cluster));
    assert_ne!(fresh[0], fresh[2], "the salt must differ");
    let first_format =
        std::fs::read_to_string(repository("tests/offline/samples/snapshot-format-1.json")).unwrap();
    let again = berth("snapshot -f INPUT", &first_format).stdout;
    for snapshot in fresh.iter().chain([&first_format, &again]) {
        for (mode, code) in [("old", 0), ("new", 1)] {
            let files = [("s", snapshot.clone()), ("web.yaml", documents(&[sample_workload(mode)]))];
            let finished = among_files("check -f s --apply web.yaml", &files, &[]);
            assert_eq!(finished.code, Some(code), "{}{}", finished.stdout, finished.stderr);
        }
    }
    let future = berth("simulate -f INPUT", first_format.replace("\"format\":\"1\"", "\"format\":\"99\""));
    assert_has(future.stderr, "needs a later kube-berth");
}
