//! Pods and nodes must mean the same in protobuf as in JSON.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use kube_berth::cluster::{Api, Cues, Informer, Input, Source};
use kube_berth::model::{Change, Key, Object};
use kube_berth::telemetry::Metrics;
use serde_json::{Value, json};

use crate::support::client::{RUNTIME, path_of};
use crate::support::objects::{Merge, node, on, pod};
use crate::support::plane::{PODS, Plane};
use crate::support::random::{NAMESPACES, Random};
use crate::support::until;

type Seen = Arc<Mutex<BTreeMap<Key, Object>>>;

/// The pods and nodes as an informer sees them, and its task.
fn follow(plane: &Plane, reads_protobuf: bool) -> (Seen, tokio::task::JoinHandle<()>) {
    let kubeconfig = plane.kubeconfig_via(plane.port, json!({"token": plane.token("admin")}));
    let source = Source { kubeconfig: Some(kubeconfig), ..Source::default() };
    let mut api = RUNTIME.block_on(Api::connect(&source)).unwrap();
    api.reads_protobuf = reads_protobuf;
    let (inputs, mut inbox) = tokio::sync::mpsc::channel(8);
    let informer = Informer {
        api: Arc::new(api),
        inputs,
        raw: Arc::default(),
        cues: Arc::new(Cues::new(Vec::new())),
        health: Arc::default(),
        metrics: Arc::new(Metrics::new(Vec::new()).unwrap()),
        complaints: Arc::default(),
    };
    let seen = Seen::default();
    let record = Arc::clone(&seen);
    RUNTIME.spawn(async move {
        while let Some(input) = inbox.recv().await {
            let Input::Changes(changes) = input else { continue };
            for change in changes {
                match change {
                    Change::Upsert(object @ (Object::Pod(_) | Object::Node(_))) => {
                        record.lock().unwrap().insert(object.id().1, object)
                    }
                    Change::Remove(_, key) => record.lock().unwrap().remove(&key),
                    _ => None,
                };
            }
        }
    });
    (seen, RUNTIME.spawn(informer.run()))
}

/// A pod with the fields that the random ones lack.
fn unusual(name: &str) -> Value {
    let volumes = [
        json!({"gcePersistentDisk": {"pdName": "gce", "readOnly": true}}),
        json!({"awsElasticBlockStore": {"volumeID": "aws", "readOnly": true}}),
        json!({"iscsi": {"targetPortal": "portal", "iqn": "iqn.2001-04.com.example:disk", "lun": 0, "readOnly": true}}),
        json!({"persistentVolumeClaim": {"claimName": "claim"}}),
        json!({"rbd": {"monitors": ["one", "two"], "image": "image", "pool": "pool", "readOnly": true}}),
        json!({"cinder": {"volumeID": "cinder", "readOnly": true}}),
        json!({"azureDisk": {"diskName": "name", "diskURI": "https://example.com/disk", "readOnly": true}}),
        json!({"portworxVolume": {"volumeID": "portworx", "readOnly": true}}),
        json!({"ephemeral": {"volumeClaimTemplate": {"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}}}),
        json!({"image": {"reference": "model:1"}}),
    ];
    let volumes: Vec<_> = volumes
        .into_iter()
        .zip(0..)
        .map(|(source, n)| source.with(json!({"name": format!("v{n}")})))
        .collect();
    let mut pod = pod(name, "1").with(json!({
        "metadata": {
            "annotations": {"scheduling.k8s.io/group-name": "gr\"oup\n", "volcano.sh/task-spec": "rôle", "unread": "x"},
            "finalizers": ["example.com/keep"],
        },
        "spec": {
            "volumes": volumes,
            "hostUsers": false,
            "activeDeadlineSeconds": 600,
            "resourceClaims": [{"name": "a", "resourceClaimName": "named"}, {"name": "b", "resourceClaimTemplateName": "template"}],
        },
    }));
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "v9", "mountPath": "/model"}]);
    pod
}

#[test]
fn lists_and_watches_give_the_same_objects_in_both_encodings() {
    let plane = Plane::with("1.34.3", &["--feature-gates=ImageVolume=true"]);
    let mut random = Random::new(1);
    plane
        .api
        .create_all(NAMESPACES.iter().filter(|name| **name != "default").map(|name| random.namespace(name)));
    plane.api.create_all(Random::priority_classes().into_iter().chain([Random::runtime_class()]));
    let mut populate = |round: &str| {
        plane.api.create_all((0..30).map(|_| random.node(true)));
        for _ in 0..200 {
            let pod = random.pod();
            let pod = random.prioritised(pod);
            plane.api.create(&if random.chance(50) { random.running(pod) } else { pod });
        }
        let gated = json!({"spec": {"schedulingGates": [{"name": "example.com/wait"}]}});
        plane
            .api
            .create_all([unusual(&format!("gated-{round}")).with(gated), unusual(round).with(on("nowhere"))]);
        let amounts = json!({"cpu": "3", "memory": "1Gi"});
        let container =
            json!({"name": "main", "allocatedResources": amounts, "resources": {"requests": amounts}});
        let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Why", "message": "<why>", "observedGeneration": 1});
        let status = json!({
            "startTime": "2025-06-01T12:00:00Z", "containerStatuses": [container], "conditions": [condition],
            "resourceClaimStatuses": [{"name": "b", "resourceClaimName": "made"}],
        });
        plane.api.patch(&format!("{PODS}/{round}/status"), json!({"status": status}));
        plane.api.patch(
            &format!("{PODS}/gated-{round}/status"),
            json!({"status": status.with(json!({"nominatedNodeName": "a"}))}),
        );
        plane.api.delete(&format!("{PODS}/{round}"));
        let info =
            json!({"status": {"nodeInfo": {"kubeletVersion": "v1.33.1"}}, "spec": {"unschedulable": true}});
        plane.api.create(&node(&format!("cordoned-{round}"), 1).with(info));
    };
    populate("listed");
    let followers = [false, true].map(|reads_protobuf| follow(&plane, reads_protobuf));
    let await_count = |count: usize| {
        for ((seen, _), encoding) in followers.iter().zip(["JSON", "protobuf"]) {
            until(&format!("{count} objects in {encoding}"), || seen.lock().unwrap().len() == count);
        }
    };
    await_count(233);
    populate("watched");
    // Watches keep their order, so once these have come and gone everything before them has arrived.
    let last = [plane.api.create(&pod("last", "1")), plane.api.create(&node("last", 1))];
    await_count(468);
    last.iter().for_each(|object| plane.api.delete(&path_of(object)));
    await_count(466);
    let [json, protobuf] = followers.map(|(seen, task)| (task.abort(), seen.lock().unwrap().clone()).1);
    for (key, object) in json {
        assert_eq!(protobuf[&key], object);
    }
}
