//! Events that expire, and Events that arrive faster than they can be written.

use serde_json::json;

use crate::proxy::{Fault, proxy};
use crate::support::client::{path_of, text};
use crate::support::http::{curl, metric};
use crate::support::objects::{HOST, Merge, REQUIRED, node, pod};
use crate::support::plane::{PODS, Plane};
use crate::support::process::free_port;
use crate::support::{eventually, until};

#[test]
fn a_failure_whose_event_has_expired_gets_it_back() {
    let plane = Plane::start();
    let _berth = plane.berth(&[]);
    plane.api.create(&node("small", 1));
    plane.api.create(&pod("large", "2"));
    let is_refusal = |event: &serde_json::Value| text(&event["note"]).contains("Insufficient cpu");
    let refusal = || plane.events("FailedScheduling").into_iter().find(is_refusal);
    let first = eventually("the first Event", refusal);
    plane.api.delete(&path_of(&first));

    // A new toleration has the pod tried again, and it fails with the same message.
    let mut tolerations = plane.pod("large")["spec"]["tolerations"].as_array().unwrap().clone();
    tolerations.push(json!({"operator": "Exists"}));
    plane.api.patch(&format!("{PODS}/large"), json!({"spec": {"tolerations": tolerations}}));
    let again = eventually("the Event to be made again", refusal);
    assert_eq!(again["metadata"]["name"], first["metadata"]["name"]);
    assert_eq!(again["series"]["count"], 2);
}

#[test]
fn changing_failures_neither_pile_up_nor_hold_back_scheduled() {
    const PARKED: usize = 200;
    const ROUNDS: usize = 3;
    let (plane, port) = (Plane::start(), free_port());
    // 32 Events are written at a time, so this lets through about 20 a second.
    let proxy = proxy(&plane, |request| request.ends_with("/events").then_some(Fault::Stall));
    let kubeconfig = plane.kubeconfig_via(proxy.port, json!({"token": plane.install()}));
    plane.api.create(&node("small", 1));
    let term = json!({"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "absent"}}});
    let lonely = json!({"spec": {"affinity": {"podAffinity": {REQUIRED: [term]}}}});
    plane.api.create_all((0..PARKED).map(|n| pod(&format!("parked-{n}"), "0").with(lonely.clone())));
    let _berth = plane.berth(&[
        &format!("--kubeconfig={}", kubeconfig.display()),
        &format!("--metrics-address=127.0.0.1:{port}"),
    ]);
    let sample =
        |name: &str| metric(&curl(&format!("http://127.0.0.1:{port}/metrics"), &[]).1, name) as usize;
    let failures =
        || sample(r#"scheduler_schedule_attempts_total{profile="kube-berth",result="unschedulable"}"#);

    // Each new node has every pod tried again, and changes the count of nodes in their message.
    for round in 1..=ROUNDS {
        until("every pod to be refused", || failures() >= PARKED * round);
        plane.api.create(&node(&format!("new-{round}"), 1));
    }
    until("every pod to be refused", || failures() >= PARKED * (ROUNDS + 1));
    let waiting = sample(r#"berth_write_backlog{kind="events"}"#);
    assert!(waiting <= PARKED + 32, "{waiting} Events wait for {PARKED} pods");

    plane.api.create(&pod("fits", "1"));
    until("its Event", || !plane.events("Scheduled").is_empty());
    assert!(sample(r#"berth_write_backlog{kind="events"}"#) > 0, "the failures were written first");
    assert_eq!(sample("berth_events_dropped_total"), 0);
}
