//! Extenders, called by the real binary.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::client::{Client, name, text};
use crate::support::http::serve_json;
use crate::support::objects::{Merge, config_file, node, on, pod, priority, priority_class};
use crate::support::plane::{PODS, Plane, node_of};
use crate::support::process::{Process, free_port};
use crate::support::{pause, until};

fn berth_with(plane: &Plane, extenders: Value) -> Process {
    plane.berth(&[&format!(
        "--config={}",
        plane.file("config.json", &config_file(json!({"extenders": extenders}))).display()
    )])
}

/// Refuses and scores by a hash of the pod's name and the node's, and answers in another case than it was asked.
pub fn fickle(verb: &str, request: &Value) -> Value {
    let nodes = request["NodeNames"].as_array().unwrap().iter().map(text);
    let luck = |node: &str| {
        kube_berth::model::hash_of((name(&request["Pod"]).rsplit_once('-').map(|(stem, _)| stem), node)) % 11
    };
    let refused = |low, high| {
        nodes
            .clone()
            .filter(|node| (low..high).contains(&luck(node)))
            .map(|node| (node, format!("bad luck {low}")))
            .collect::<BTreeMap<_, _>>()
    };
    match verb {
        "filter" => {
            json!({"nodenames": nodes.clone().filter(|node| luck(node) >= 5).collect::<Vec<_>>(), "failedNodes": refused(0, 3), "failedAndUnresolvableNodes": refused(3, 5)})
        }
        _ => nodes.clone().map(|node| json!({"host": node, "score": luck(node)})).collect(),
    }
}

#[test]
fn filters_scores_and_binds_over_tls_with_whole_objects() {
    let plane = Plane::start();
    plane.api.create_all([
        node("a", 64),
        node("b", 2),
        node("c", 2).with(json!({"spec": {"providerID": "kept://c"}})),
        pod("plain", "1"),
    ]);
    let (api, seen) = (Client::new(&plane.dir.path().join("kubeconfig")), Arc::new(Mutex::new(Vec::new())));
    let record = Arc::clone(&seen);
    let extender = serve_json(Some(plane.dir.path()), move |verb, request| {
        record.lock().unwrap().push(request.clone());
        let kept =
            request["Nodes"]["items"].as_array().into_iter().flatten().filter(|node| name(node) != "a");
        match verb {
            "filter" => json!({"Nodes": {"items": kept.collect::<Vec<_>>()}, "FailedNodes": {"a": "no"}}),
            "score" => json!([{"Host": "c", "Score": 10}]),
            _ => {
                let binding = json!({"metadata": {"name": request["PodName"], "uid": request["PodUID"]}, "target": {"name": request["Node"]}});
                json!({"Error": api.try_send(http::Method::POST, &format!("{PODS}/plain/binding"), &binding).err().map(|error| error.to_string())})
            }
        }
    });
    let _berth = berth_with(
        &plane,
        json!([
            {"urlPrefix": format!("http://127.0.0.1:{}", free_port()), "filterVerb": "filter", "ignorable": true},
            {
                "urlPrefix": format!("https://127.0.0.1:{}/prefix/", extender.port), "filterVerb": "filter", "prioritizeVerb": "score", "bindVerb": "bind",
                "weight": 5, "enableHTTPS": true, "tlsConfig": {"caFile": plane.dir.path().join("server.crt")},
            },
        ]),
    );
    assert_eq!(plane.await_node("plain"), "c");
    let seen = seen.lock().unwrap();
    assert_eq!(
        (seen.len(), &seen[0]["Pod"]["spec"]["dnsPolicy"], &seen[2]["Node"]),
        (3, &json!("ClusterFirst"), &json!("c"))
    );
    assert!(seen[0]["Nodes"].to_string().contains("kept://c"));
}

#[test]
fn a_slow_extender_delays_only_the_pods_that_need_it() {
    let plane = Plane::start();
    let is_released = Arc::new(AtomicBool::new(false));
    let gate = Arc::clone(&is_released);
    let extender = serve_json(None, move |_, request| {
        (0..100).take_while(|_| !gate.load(Ordering::Relaxed)).for_each(|_| pause(50));
        json!({"NodeNames": request["NodeNames"]})
    });
    let mut special = pod("special", "1");
    special["spec"]["containers"][0]["resources"]["limits"] = json!({"example.com/fpga": 1});
    plane.api.create_all([node("a", 8), special]);
    let managed = json!([{"name": "example.com/fpga", "ignoredByScheduler": true}]);
    let url = format!("http://127.0.0.1:{}", extender.port);
    let _berth = berth_with(
        &plane,
        json!([{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": true, "httpTimeout": "1s", "managedResources": managed}]),
    );
    plane.api.create(&pod("plain", "1"));
    plane.await_node("plain");
    plane.await_message("special", "no answer from");
    assert_eq!(node_of(&plane.pod("special")), None);
    is_released.store(true, Ordering::Relaxed);
    plane.await_node("special");
}

#[test]
fn an_extender_can_steer_a_preemption() {
    let plane = Plane::start();
    plane.api.create_all([priority_class(1), priority_class(10), node("a", 1), node("b", 1)]);
    plane.api.create_all([
        pod("least", "1").with(on("a")),
        pod("lesser", "1").with(priority(1)).with(on("b")),
        pod("urgent", "1").with(priority(10)),
    ]);
    let extender = serve_json(None, |_, request| {
        let victim = &request["NodeNameToVictims"]["b"]["Pods"][0];
        json!({"NodeNameToMetaVictims": {"b": {"Pods": [{"UID": victim["metadata"]["uid"]}], "NumPDBViolations": 0}}})
    });
    let _berth = berth_with(
        &plane,
        json!([{"urlPrefix": format!("http://127.0.0.1:{}", extender.port), "preemptVerb": "preempt"}]),
    );
    until("the eviction", || plane.pod("lesser")["metadata"]["deletionTimestamp"].is_string());
    plane.play_kubelet();
    assert_eq!((plane.await_node("urgent"), plane.await_node("least")), ("b".into(), "a".into()));
}
