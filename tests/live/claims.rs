//! Volumes and devices, with the real controllers that bind and release them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::client::{name, path_of, text};
use crate::support::http::{curl, metric};
use crate::support::objects::*;
use crate::support::plane::{PODS, Plane, node_of};
use crate::support::process::free_port;
use crate::support::{eventually, until};

const CONTROLLERS: &str = "statefulset,persistentvolume-binder,resourceclaim-controller";
const VOLUME_CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
const DEVICE_CLAIMS: &str = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";
const SELECTED: &str = "volume.kubernetes.io/selected-node";

fn await_selection(plane: &Plane, claim: &str) -> (Value, String) {
    eventually("a node to be selected", || {
        let claim = plane.api.get(&format!("{VOLUME_CLAIMS}/{claim}"));
        let node = claim["metadata"]["annotations"][SELECTED].as_str()?.to_owned();
        Some((claim, node))
    })
}

/// Does what a provisioner would for the node that was selected.
fn provision(plane: &Plane, claim: &Value, node: &str) {
    let holder = json!({"namespace": "default", "name": name(claim), "uid": claim["metadata"]["uid"]});
    let mut volume = local_volume(name(claim), node)
        .with(json!({"spec": {"storageClassName": "made", "claimRef": holder}}));
    volume["status"].take();
    plane.api.create(&volume);
}

#[test]
fn the_examples_get_their_volumes_and_devices() {
    let plane = Plane::start();
    let (_controllers, _berth) = (plane.controllers(CONTROLLERS, &[]), plane.berth(&[]));
    plane.kubectl(
        "apply -f examples/nodes/general.yaml -f examples/local-volumes.yaml -f examples/devices.yaml",
    );
    assert_eq!(plane.await_replicas("db", 3, 0), ["node-a", "node-b", "node-c"]);
    for pod in plane.replicas("db") {
        let claim = plane.api.get(&format!("{VOLUME_CLAIMS}/data-{}", name(&pod)));
        assert_eq!(claim["spec"]["volumeName"], node_of(&pod).unwrap().replace("node", "disk"));
    }
    assert_eq!(plane.await_node("inference"), "node-b");
    let claim = plane.api.list(DEVICE_CLAIMS).remove(0);
    assert_eq!(claim["metadata"]["finalizers"], json!(["resource.kubernetes.io/delete-protection"]));
    assert_eq!(
        claim["status"]["allocation"]["devices"]["results"],
        json!([{"request": "gpu", "driver": "gpu.example.com", "pool": "node-b", "device": "large"}])
    );
    assert_eq!(
        claim["status"]["allocation"]["nodeSelector"]["nodeSelectorTerms"][0]["matchFields"][0]["values"],
        json!(["node-b"])
    );
    assert_eq!(claim["status"]["reservedFor"][0]["uid"], plane.pod("inference")["metadata"]["uid"]);
}

#[test]
fn provisioning_survives_failure_deletion_and_a_restart() {
    let (plane, port) = (Plane::start(), free_port());
    let _controllers = plane.controllers(CONTROLLERS, &[]);
    let mut berth = plane.berth(&["--bind-window=1", &format!("--metrics-address=127.0.0.1:{port}")]);
    plane.api.create_all([node("big", 64), node("small", 2), storage_class("made", "made.example.com")]);
    let start = |name: &str| {
        plane.api.create_all([volume_claim(name, "made"), pod(name, "1").with(uses_volume(name))])
    };

    start("retried");
    let (claim, first) = await_selection(&plane, "retried");
    assert_eq!(first, "big");
    plane.api.create(&pod("bystander", "1"));
    plane.await_node("bystander");
    // A provisioner reports a failure by removing the annotation, and a full zone by its topology.
    plane.kubectl("cordon big");
    plane.api.patch(&path_of(&claim), json!({"metadata": {"annotations": {SELECTED: null}}}));
    until("the failure", || {
        plane
            .events("FailedScheduling")
            .iter()
            .any(|event| text(&event["note"]).contains("provisioning failed for PVC \"retried\""))
    });
    let (claim, second) = await_selection(&plane, "retried");
    provision(&plane, &claim, &second);
    assert_eq!(plane.await_node("retried"), "small");
    let exposition = curl(&format!("http://127.0.0.1:{port}/metrics"), &[]).1;
    let errors = r#"scheduler_schedule_attempts_total{profile="kube-berth",result="error"}"#;
    assert_eq!(metric(&exposition, errors), 1.0);

    start("deleted");
    plane.api.delete(&path_of(&await_selection(&plane, "deleted").0));
    plane.await_message("deleted", "0/2 nodes are available: persistentvolumeclaim \"deleted\" not found.");

    // There is room for this one only if the last gave its own back.
    start("restarted");
    let (claim, node) = await_selection(&plane, "restarted");
    plane.kubectl("uncordon big");
    berth.restart();
    provision(&plane, &claim, &node);
    assert_eq!(plane.await_node("restarted"), "small");
}

#[test]
fn writes_keep_every_field() {
    let plane = Plane::start();
    let extra = json!({"metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}, "finalizers": ["example.com/hold"]}});
    plane.api.create_all([
        node("a", 8),
        storage_class("local", "made.example.com"),
        device_class("gpu", "true"),
        gpus("a", 1),
    ]);
    let mount = json!({"spec": {"mountOptions": ["noatime"], "persistentVolumeReclaimPolicy": "Delete", "local": {"fsType": "xfs"}}});
    let source = json!({"spec": {"dataSourceRef": {"apiGroup": "example.com", "kind": "Seed", "name": "x"}, "resources": {"requests": {"storage": "1Ti"}}}});
    let config = json!({"spec": {"devices": {"config": [{"opaque": {"driver": "gpu.example.com", "parameters": {"mode": "shared"}}}]}}});
    let before = [
        local_volume("disk", "a").with(mount),
        volume_claim("new", "local").with(source),
        device_claim("gpu").with(config),
    ]
    .map(|object| plane.api.create(&object.with(extra.clone())));
    plane.api.create_all([
        volume_claim("old", "local"),
        pod("one", "1").with(uses_volume("old")),
        pod("two", "1").with(uses_volume("new")).with(uses_device("gpu")),
    ]);
    let _berth = plane.berth(&[]);
    let written = [
        "/spec/claimRef",
        "/metadata/annotations/volume.kubernetes.io~1selected-node",
        "/status/allocation/devices/config/0/opaque/parameters/mode",
    ];
    for (mut before, written) in before.into_iter().zip(written) {
        let after = eventually(written, || {
            Some(plane.api.get(&path_of(&before))).filter(|after| after.pointer(written).is_some())
        });
        assert_eq!(after["metadata"]["finalizers"][0], "example.com/hold");
        before["metadata"]
            .as_object_mut()
            .unwrap()
            .retain(|field, _| !["resourceVersion", "managedFields", "finalizers"].contains(&field.as_str()));
        assert_eq!(after.clone().with(before), after);
    }
}

#[test]
fn a_claim_that_strands_its_pod_is_deallocated() {
    let plane = Plane::start();
    let results = json!([{"request": "gpu", "driver": "gpu.example.com", "pool": "gone", "device": "gpu-0"}]);
    let stranded = json!({"status": {"allocation": {"devices": {"results": results}, "nodeSelector": node_selector(HOST, "gone")}}});
    plane.api.create_all([
        node("a", 8),
        device_class("gpu", "true"),
        gpus("a", 1),
        device_claim("gpu").with(stranded),
    ]);
    plane.api.create_all(["one", "two"].map(|name| pod(name, "1").with(uses_device("gpu"))));
    let _berth = plane.berth(&[]);
    assert_eq!([plane.await_node("one"), plane.await_node("two")], ["a", "a"]);
    assert_eq!(
        plane.api.get(&format!("{DEVICE_CLAIMS}/gpu"))["status"]["reservedFor"].as_array().unwrap().len(),
        2
    );
}

#[test]
fn two_hundred_pods_race_for_fifty_volumes_and_fifty_devices() {
    let plane = Plane::start();
    let _controllers = plane.controllers(CONTROLLERS, &[]);
    plane.api.create_all([
        storage_class("local", "kubernetes.io/no-provisioner"),
        device_class("gpu", "device.driver == 'gpu.example.com'"),
    ]);
    plane.api.create_all((0..10).map(|n| format!("n{n}")).flat_map(|name| [node(&name, 64), gpus(&name, 5)]));
    plane.api.create_all((0..50).map(|n| local_volume(&format!("disk-{n}"), &format!("n{}", n % 10))));
    plane.api.create_all((0..200).flat_map(|n| {
        let (disk, gpu) = (format!("disk-{n}"), format!("gpu-{n}"));
        [
            volume_claim(&disk, "local"),
            pod(&disk, "1m").with(uses_volume(&disk)),
            device_claim(&gpu),
            pod(&gpu, "1m").with(uses_device(&gpu)),
        ]
    }));
    let _berth = plane.berth(&[]);
    plane.await_replicas("disk", 50, 150);
    let volumes: BTreeSet<_> = plane
        .api
        .list(VOLUME_CLAIMS)
        .iter()
        .filter_map(|claim| claim["spec"]["volumeName"].as_str().map(str::to_owned))
        .collect();
    assert_eq!(volumes.len(), 50);
    for finished in [0, 50] {
        plane.await_replicas("gpu", 50 + finished, 150 - finished);
        let claims = plane.api.list(DEVICE_CLAIMS);
        let running: Vec<_> = plane
            .replicas("gpu")
            .into_iter()
            .filter(|pod| node_of(pod).is_some() && pod["status"]["phase"] == "Pending")
            .collect();
        let device = |pod: &Value| {
            let result = &claims.iter().find(|claim| name(claim) == name(pod)).unwrap()["status"]["allocation"]
                ["devices"]["results"][0];
            assert_eq!(result["pool"].as_str(), node_of(pod));
            format!("{}{}", result["pool"], result["device"])
        };
        assert_eq!(running.iter().map(device).collect::<BTreeSet<_>>().len(), 50);
        running.iter().for_each(|pod| {
            drop(
                plane.api.patch(
                    &format!("{PODS}/{}/status", name(pod)),
                    json!({"status": {"phase": "Succeeded"}}),
                ),
            )
        });
    }
}
