//! Lists and watches against a server that throttles, lags, forgets and goes back in time.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::proxy::{Fault, proxy};
use crate::support::http::Server;
use crate::support::objects::{Merge, node, on, pod};
use crate::support::plane::{PODS, Plane, node_of};
use crate::support::process::{Process, finish, succeed};
use crate::support::{BERTH, until};

fn berth_through(plane: &Plane, proxy: &Server) -> Process {
    let kubeconfig = plane.kubeconfig_via(proxy.port, json!({"token": plane.install()}));
    plane.berth(&[&format!("--kubeconfig={}", kubeconfig.display())])
}

/// A proxy that plays `script` on the pages of the list of nodes, and the requests for those pages so far.
fn paging(plane: &Plane, script: &[Option<Fault>]) -> (Server, Arc<Mutex<Vec<&'static str>>>) {
    let (script, pages) = (script.to_vec(), Arc::new(Mutex::new(Vec::new())));
    let requested = Arc::clone(&pages);
    let proxy = proxy(plane, move |request| {
        let page = match request.strip_prefix("/api/v1/nodes?")? {
            "limit=500" => "first",
            "limit=0" => "all",
            query if query.contains("continue=") => "next",
            _ => return None,
        };
        let mut pages = requested.lock().unwrap();
        pages.push(page);
        script.get(pages.len() - 1).copied().flatten()
    });
    (proxy, pages)
}

#[test]
fn a_list_keeps_its_place_when_throttled_and_drops_its_pages_when_they_expire() {
    let plane = Plane::start();
    plane.api.create_all((0..510).map(|n| node(&format!("n{n:03}"), 1)));
    plane.api.create(&pod("huge", "2"));
    let [throttled, expired, cut] = [Fault::Answer(429), Fault::Answer(410), Fault::LoseReply].map(Some);
    let cases: [(&[_], &[_]); 2] = [
        (&[throttled, None, throttled, cut], &["first", "first", "next", "next", "next"]),
        (&[None, expired, throttled], &["first", "next", "all", "all"]),
    ];
    for (script, expected) in cases {
        let (proxy, pages) = paging(&plane, script);
        assert!(berth_through(&plane, &proxy).log().contains("in sync nodes=510 "));
        assert_eq!(*pages.lock().unwrap(), expected);

        let (proxy, pages) = paging(&plane, script);
        let kubeconfig = plane.kubeconfig_via(proxy.port, json!({"token": plane.token("admin")}));
        let answer = succeed(plane.command(BERTH).args(["explain", "huge", "--kubeconfig"]).arg(kubeconfig));
        assert!(answer.contains("510 nodes"), "{answer}");
        assert_eq!(*pages.lock().unwrap(), expected);
    }

    // A node from the first page is deleted before the list starts over.
    for (is_scheduler, victim, expected) in [(true, "n000", "nodes=509 "), (false, "n001", "508 nodes")] {
        let (is_waiting, is_deleted) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
        let (waits, may_expire) = (Arc::clone(&is_waiting), Arc::clone(&is_deleted));
        let proxy = proxy(&plane, move |request| {
            request.starts_with("/api/v1/nodes?limit=500&continue=").then(|| {
                waits.store(true, SeqCst);
                Fault::Answer(if may_expire.load(SeqCst) { 410 } else { 429 })
            })
        });
        let kubeconfig = plane.kubeconfig_via(proxy.port, json!({"token": plane.token("admin")}));
        let mut command = if is_scheduler { plane.berth_command(&[]) } else { plane.command(BERTH) };
        command
            .args(["explain", "huge"].iter().filter(|_| !is_scheduler))
            .arg("--kubeconfig")
            .arg(kubeconfig);
        let berth = plane.spawn(command);
        until("the second page", || is_waiting.load(SeqCst));
        plane.api.delete(&format!("/api/v1/nodes/{victim}"));
        is_deleted.store(true, SeqCst);
        until(expected, || berth.log().contains(expected));
    }
}

#[test]
fn a_command_gives_up_at_once_on_a_server_that_is_not_there() {
    let plane = Plane::start();
    let requests = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&requests);
    let proxy = proxy(&plane, move |_| {
        count.fetch_add(1, SeqCst);
        Some(Fault::LoseReply)
    });
    let kubeconfig = plane.kubeconfig_via(proxy.port, json!({"token": plane.token("admin")}));
    let finished = finish(plane.command(BERTH).args(["explain", "p", "--kubeconfig"]).arg(kubeconfig));
    assert!(finished.code == Some(2) && finished.stderr.contains("cannot list nodes"), "{}", finished.stderr);
    assert_eq!(requests.load(SeqCst), 2);
}

#[test]
fn a_throttled_watch_is_resumed_and_scheduling_waits_for_what_it_missed() {
    let plane = Plane::start();
    let (lists, watches) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let is_throttled = Arc::new(AtomicBool::new(true));
    let (list_count, watch_count, throttles) =
        (Arc::clone(&lists), Arc::clone(&watches), Arc::clone(&is_throttled));
    let proxy = proxy(&plane, move |request| {
        if request.starts_with("/api/v1/pods?limit=500") {
            list_count.fetch_add(1, SeqCst);
        }
        request.starts_with("/api/v1/pods?watch").then(|| match watch_count.fetch_add(1, SeqCst) {
            0 => Fault::Cut,
            _ if throttles.load(SeqCst) => Fault::ErrorEvent(429),
            _ => Fault::Lag,
        })
    });
    plane.api.create(&pod("ours", "2"));
    let berth = berth_through(&plane, &proxy);
    // The first event cuts the watch, and this condition is sure to cause one.
    plane.await_message("ours", "no nodes available");
    until("the watch to be throttled", || watches.load(SeqCst) > 2);
    plane.api.create(&pod("theirs", "2").with(on("a")));
    plane.api.create(&node("a", 2));
    is_throttled.store(false, SeqCst);
    until("a second decision", || {
        let ours = plane.pod("ours");
        assert_eq!(node_of(&ours), None, "it was given room that had been taken");
        ours.to_string().contains("Insufficient cpu")
    });
    assert_eq!(lists.load(SeqCst), 1);
    assert_eq!(berth.log().matches("cannot watch pods: from the proxy").count(), 1, "{}", berth.log());
}

/// Stops the control plane, lets `change` at etcd's files, and starts it again.
fn offline(plane: &mut Plane, change: &str) {
    plane.server.kill();
    plane.etcd.kill();
    succeed(plane.command("sh").current_dir(plane.dir.path()).args(["-c", change]));
    plane.etcd.restart();
    plane.server.restart();
    plane.await_ready();
}

#[test]
fn a_restored_etcd_is_noticed_with_or_without_the_outage() {
    let mut plane = Plane::start();
    let names = ["awake", "asleep"];
    let for_scheduler =
        |name: &str| json!({"spec": {"schedulerName": name, "nodeSelector": {"owner": name}}});
    plane.install();
    plane
        .api
        .create_all(names.map(|name| node(name, 1).with(json!({"metadata": {"labels": {"owner": name}}}))));
    offline(&mut plane, "cp -r etcd backup");
    let [_awake, asleep] = names.map(|name| plane.berth(&[&format!("--scheduler-name={name}")]));
    // These put the watches far ahead of the backup.
    plane.api.create_all((0..400).map(|n| pod(&format!("idle-{n}"), "1")));
    for name in names {
        plane.api.create(&pod(&format!("lost-{name}"), "1").with(for_scheduler(name)));
        plane.await_node(&format!("lost-{name}"));
    }
    asleep.signal(libc::SIGSTOP);
    offline(&mut plane, "rm -r etcd && mv backup etcd");
    assert!(plane.api.list(PODS).is_empty());
    plane.api.create_all(names.map(|name| pod(name, "1").with(for_scheduler(name))));
    asleep.signal(libc::SIGCONT);
    // Each needs its scheduler both to see it, and to forget the pod that filled the node.
    for name in names {
        assert_eq!(plane.await_node(name), name);
    }
    assert_eq!(asleep.log().matches("as when etcd is restored").count(), 1, "{}", asleep.log());
}
