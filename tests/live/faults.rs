//! Real faults during a backlog, judged afterwards from the cluster alone.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::proxy::{Fault, proxy};
use crate::support::client::{name, text};
use crate::support::http::{curl, metric, serve_json};
use crate::support::objects::{Merge, node, object, on, pod};
use crate::support::plane::{PODS, Plane, condition, node_of};
use crate::support::process::{Process, free_port};
use crate::support::{BERTH, pause, until};

const NODES: usize = 6;
const ROOM: usize = 20;
const EXTRA: usize = 10;

/// More pods than fit, so that a leaked reservation leaves a gap and a lost one overfills a node.
fn backlog(plane: &Plane) {
    plane.api.create_all((0..NODES).map(|n| node(&format!("n{n}"), ROOM as u32)));
    plane.api.create_all((0..NODES * ROOM + EXTRA).map(|n| pod(&format!("job-{n}"), "1")));
}

fn bound(plane: &Plane) -> usize {
    plane.replicas("job").iter().filter_map(node_of).count()
}

fn check(plane: &Plane) {
    let mut load = BTreeMap::new();
    plane
        .await_replicas("job", NODES * ROOM, EXTRA)
        .into_iter()
        .for_each(|node| *load.entry(node).or_insert(0) += 1);
    assert!(load.values().all(|pods| *pods == ROOM), "{load:?}");
    for pod in plane.replicas("job").iter().filter(|pod| node_of(pod).is_some()) {
        assert_eq!(condition(pod, "PodScheduled")["status"], "True", "{}", name(pod));
    }
}

fn through(plane: &Plane, port: u16, flags: &[&str]) -> Process {
    let kubeconfig = plane.kubeconfig_via(port, json!({"token": plane.install()}));
    plane.berth(&[&[format!("--kubeconfig={}", kubeconfig.display()).as_str()], flags].concat())
}

#[test]
fn binds_that_are_refused_lost_or_late() {
    let plane = Plane::start();
    backlog(&plane);
    let count = AtomicUsize::new(0);
    let faults = [
        Fault::LoseReply,
        Fault::DeliverLate,
        Fault::Answer(429),
        Fault::Answer(500),
        Fault::Answer(503),
        Fault::Answer(403),
    ];
    let proxy = proxy(&plane, move |request| {
        let is_write = request.contains("/binding") || request.contains("/status");
        is_write
            .then(|| count.fetch_add(1, Ordering::Relaxed))
            .filter(|n| *n < 150 && n % 5 < 2)
            .map(|n| faults[n % faults.len()])
    });
    let berth = through(&plane, proxy.port, &[]);
    check(&plane);
    assert!(berth.log().lines().count() < 20, "{}", berth.log());
}

#[test]
fn watches_that_are_cut_expired_or_silent() {
    let plane = Plane::start();
    let script = Arc::new(Mutex::new(vec![
        Fault::Silence,
        Fault::Answer(410),
        Fault::Cut,
        Fault::Answer(500),
        Fault::Cut,
    ]));
    let remaining = Arc::clone(&script);
    let proxy = proxy(&plane, move |request| {
        request.contains("/pods?watch").then(|| remaining.lock().unwrap().pop()).flatten()
    });
    let _berth = through(&plane, proxy.port, &[]);
    backlog(&plane);
    until("every fault", || script.lock().unwrap().is_empty());
    // The watch is silent now, so these can be learnt of only by noticing that.
    let gone = plane.await_replicas("job", NODES * ROOM, EXTRA).len() / 10;
    for victim in plane.replicas("job").iter().filter(|pod| node_of(pod).is_some()).take(gone) {
        plane.api.delete(&format!("{PODS}/{}", name(victim)));
        plane.api.create(&pod(name(victim), "1"));
    }
    check(&plane);
}

#[test]
fn the_scheduler_the_api_server_and_etcd_are_killed() {
    let mut plane = Plane::start();
    backlog(&plane);
    let port = free_port();
    let mut berth = plane.berth(&[
        "--kube-api-qps=25",
        "--kube-api-burst=1",
        &format!("--metrics-address=127.0.0.1:{port}"),
    ]);
    let readiness = || curl(&format!("http://127.0.0.1:{port}/readyz"), &[]).0;
    until("some binds", || bound(&plane) > 10);
    berth.restart();
    until("more binds", || bound(&plane) > 25);
    plane.server.kill();
    until("it to admit that it is blind", || readiness() == 500);
    plane.server.restart();
    plane.await_ready();
    until("more binds", || bound(&plane) > 50);
    plane.etcd.restart();
    plane.await_ready();
    check(&plane);
    until("it to recover", || readiness() == 200);
    assert!(berth.log().lines().count() < 45, "{}", berth.log());
}

#[test]
fn a_leader_that_was_frozen_past_its_lease_binds_nothing_more() {
    let plane = Plane::start();
    backlog(&plane);
    let flags = [
        "--leader-elect",
        "--leader-elect-lease-duration=5s",
        "--leader-elect-renew-deadline=4s",
        "--leader-elect-retry-period=300ms",
        "-v=2",
    ];
    let mut old = plane.berth(&[&flags[..], &["--kube-api-qps=10", "--kube-api-burst=1"]].concat());
    until("some binds", || bound(&plane) > 3);
    let mut next = plane.berth(&[&flags[..], &["--kube-api-qps=10", "--kube-api-burst=1"]].concat());
    old.signal(libc::SIGSTOP);
    until("the handover", || next.log().contains(" bound "));
    let before = old.log().matches(" bound ").count();
    old.signal(libc::SIGCONT);
    assert_eq!(old.exit().code(), Some(1));
    // The reply to one bind may have been on its way when it froze.
    assert!(old.log().contains("lost the lease") && old.log().matches(" bound ").count() <= before + 1);
    let _third = plane.berth(&flags);
    next.kill();
    check(&plane);
}

#[test]
fn credentials_rotate_and_a_permission_comes_back() {
    let plane = Plane::start();
    let token = plane.file("token", &plane.install());
    let rotating = plane.kubeconfig_via(plane.port, json!({"tokenFile": token}));
    let berth = plane.berth(&[&format!("--kubeconfig={}", rotating.display())]);
    plane.kubectl("delete clusterrolebinding kube-berth");
    backlog(&plane);
    until("the complaint", || berth.log().contains("cannot create resource \"pods/binding\""));
    // A new account makes the old token worthless.
    plane.kubectl("-n kube-system delete serviceaccount kube-berth");
    until("the token to be refused", || berth.log().contains("refused the credentials"));
    std::fs::write(&token, plane.install()).unwrap();
    check(&plane);
    assert!(!berth.log().contains("eyJ"));
}

#[test]
fn a_client_certificate_rotates() {
    let plane = Plane::start();
    let stale = rcgen::generate_simple_self_signed([]).unwrap();
    let (certificate, key) = (
        plane.file("client.crt", &stale.cert.pem()),
        plane.file("client.key", &stale.signing_key.serialize_pem()),
    );
    let kubeconfig =
        plane.kubeconfig_via(plane.port, json!({"client-certificate": certificate, "client-key": key}));
    let berth = plane.spawn(plane.berth_command(&[&format!("--kubeconfig={}", kubeconfig.display())]));
    backlog(&plane);
    until("the refusal", || berth.log().contains("refused the credentials"));
    let [new_certificate, new_key] = plane.certificate("system:serviceaccount:kube-system:kube-berth");
    std::fs::write(certificate, new_certificate).and(std::fs::write(key, new_key)).unwrap();
    check(&plane);
}

fn review_bindings(plane: &Plane, port: u16, seconds: u32) {
    let bundle = base64::Engine::encode(
        &base64::prelude::BASE64_STANDARD,
        std::fs::read(plane.dir.path().join("server.crt")).unwrap(),
    );
    let hook = json!({
        "name": "bind.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": seconds,
        "clientConfig": {"url": format!("https://127.0.0.1:{port}"), "caBundle": bundle},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}],
    });
    plane.api.create(
        &object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "bind")
            .with(json!({"webhooks": [hook]})),
    );
}

#[test]
fn more_stalled_bindings_than_a_connection_carries_hold_up_no_other() {
    const STALLED: usize = 150;
    // Otherwise API Priority and Fairness has seats for only a hundred.
    let plane = Plane::with("1.34.3", &["--max-mutating-requests-inflight=2000"]);
    let (stalled, is_over) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
    let (count, released) = (Arc::clone(&stalled), Arc::clone(&is_over));
    let webhook = serve_json(Some(plane.dir.path()), move |_, review| {
        if text(&review["request"]["name"]).starts_with("stalled") {
            count.fetch_add(1, Ordering::Relaxed);
            until("the end of the test", || released.load(Ordering::Relaxed));
        }
        review.clone().with(json!({"response": {"uid": review["request"]["uid"], "allowed": true}}))
    });
    review_bindings(&plane, webhook.port, 30);
    plane.api.create_all(["a", "b"].map(|name| node(name, 4)));
    plane.api.create_all((0..STALLED).map(|n| pod(&format!("stalled-{n}"), "1m")));
    let _berth = plane.berth(&[]);
    until("every binding to stall", || stalled.load(Ordering::Relaxed) >= STALLED);
    plane.api.create(&pod("free", "1m"));
    plane.await_node("free");
    // A repeat would mean that room was made by a timeout.
    assert_eq!(stalled.load(Ordering::Relaxed), STALLED);
    assert!(!plane.events("FailedScheduling").iter().any(|event| text(&event["note"]).contains("webhook")));
    is_over.store(true, Ordering::Relaxed);
}

#[test]
fn a_webhook_refuses_and_stalls_while_names_are_reused() {
    let plane = Plane::start();
    let count = AtomicUsize::new(0);
    let webhook = serve_json(Some(plane.dir.path()), move |_, review| {
        let turn = count.fetch_add(1, Ordering::Relaxed);
        pause(if turn < 60 && turn.is_multiple_of(3) { 5000 } else { 0 });
        review.clone().with(
            json!({"response": {"uid": review["request"]["uid"], "allowed": turn >= 60 || turn % 3 != 1}}),
        )
    });
    review_bindings(&plane, webhook.port, 4);
    backlog(&plane);
    let _berth = plane.berth(&[]);
    until("some binds", || bound(&plane) > 5);
    plane.api.delete("/api/v1/nodes/n0");
    plane.api.create(&node("n0", ROOM as u32));
    for name in (0..30).map(|n| format!("job-{n}")) {
        plane.api.delete(&format!("{PODS}/{name}"));
        plane.api.create(&pod(&name, "1"));
    }
    check(&plane);
    assert!(plane.events("FailedScheduling").iter().any(|event| {
        text(&event["note"]).contains("running Bind plugin \"DefaultBinder\": admission webhook")
    }));
}

#[test]
fn an_overcommit_by_someone_else_is_reported() {
    let (plane, port) = (Plane::start(), free_port());
    let _berth = plane.berth(&[&format!("--metrics-address=127.0.0.1:{port}")]);
    plane.api.create_all([node("a", 2), pod("ours", "2")]);
    plane.await_node("ours");
    plane.api.create(&pod("theirs", "1").with(on("a")).with(json!({"spec": {"schedulerName": "other"}})));
    until("the Event", || {
        plane.events("NodeOvercommitted").iter().any(|event: &Value| event["regarding"]["name"] == "ours")
    });
    assert_eq!(
        metric(&curl(&format!("http://127.0.0.1:{port}/metrics"), &[]).1, "berth_overcommits_total"),
        1.0
    );
}

#[test]
fn a_binding_that_is_waiting_for_a_retry_is_dropped_when_its_node_fills() {
    let plane = Plane::start();
    let (tries, is_busy) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(true)));
    let (count, refuses) = (Arc::clone(&tries), Arc::clone(&is_busy));
    let proxy = proxy(&plane, move |request| {
        let is_refused = request.contains("/binding") && refuses.load(Ordering::Relaxed);
        is_refused.then(|| count.fetch_add(1, Ordering::Relaxed)).map(|_| Fault::Answer(429))
    });
    let _berth = through(&plane, proxy.port, &[]);
    plane.api.create_all([node("a", 2), pod("ours", "1")]);
    until("the first try", || tries.load(Ordering::Relaxed) > 0);
    plane.api.create(&pod("theirs", "2").with(on("a")));
    // Watches keep their order, so once this is refused the scheduler has seen the other.
    plane.api.create(&pod("witness", "3"));
    plane.await_message("witness", "Insufficient cpu");
    is_busy.store(false, Ordering::Relaxed);
    plane.await_message("ours", "Insufficient cpu");
    let is_recall = |event: &Value| text(&event["note"]).ends_with("node \"a\" no longer fits the pod");
    until("the Event", || plane.events("FailedScheduling").iter().any(is_recall));
}

#[test]
fn a_huge_pod_and_an_unreadable_one_affect_only_themselves() {
    let plane = Plane::start();
    let proxy = proxy(&plane, |request| request.contains("/pods?watch").then_some(Fault::Garble));
    let berth = through(&plane, proxy.port, &[]);
    let (unreadable, mut huge) = (json!({"spec": {"nodeSelector": {"garble": "me"}}}), pod("huge", "1"));
    huge["spec"]["containers"][0]["args"] = json!(vec!["x".repeat(1 << 10); 1 << 10]);
    let running = pod("running", "2").with(on("a")).with(unreadable.clone());
    for object in [node("a", 4), running, pod("waiting", "1").with(unreadable), huge] {
        plane.api.create(&object);
    }
    assert_eq!(plane.await_node("huge"), "a");
    plane.await_message("waiting", "kube-berth cannot read this pod: spec.nodeSelector");
    plane.api.create_all([pod("job-1", "1"), pod("job-2", "1")]);
    plane.await_replicas("job", 1, 1);
    assert!(berth.log().contains("cannot read Pod default/running: spec.nodeSelector"), "{}", berth.log());
}

#[test]
fn trouble_at_start_up_gets_one_clear_line() {
    let plane = Plane::start();
    for (port, token, expected) in [
        (free_port(), plane.token("admin"), "Connection refused"),
        (plane.port, "wrong".into(), "the server refused the credentials"),
        (plane.port, plane.token("nobody"), "User \"nobody\" cannot list resource \"nodes\""),
    ] {
        let mut command = plane.command(BERTH);
        command
            .env("KUBECONFIG", plane.kubeconfig_via(port, json!({"token": token})))
            .args(["--secure-port=0", "--leader-elect=false"]);
        let berth = plane.spawn(command);
        until(expected, || berth.log().contains(expected));
        pause(800);
        let log = berth.log();
        assert!(
            log.matches(expected).count() == 1
                && log.contains(&format!("server=https://127.0.0.1:{port} scheduler=kube-berth")),
            "{log}"
        );
    }
}

#[test]
fn sigterm_lets_binds_in_flight_finish() {
    let plane = Plane::start();
    plane.api.create_all([node("a", 8), pod("slow", "1")]);
    let sent = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&sent);
    let proxy = proxy(&plane, move |request| {
        request.contains("/binding").then(|| count.fetch_add(1, Ordering::Relaxed)).map(|_| Fault::Stall)
    });
    let mut berth = through(&plane, proxy.port, &[]);
    until("the bind", || sent.load(Ordering::Relaxed) > 0);
    berth.signal(libc::SIGTERM);
    assert!(berth.exit().success());
    assert_eq!((node_of(&plane.pod("slow")), plane.events("Scheduled").len()), (Some("a"), 1));
}
