//! Whether memory follows the cluster's size or its history. Nothing that is created is ever named again.

mod common;
#[path = "../tests/support/mod.rs"]
mod support;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use common::{header, is_quick, is_wanted, replica, row, service, varied_node};
use kube_berth::engine::{Action, Options};
use kube_berth::model::{Change, Interned, Key, Kind, Object, Pod, Str};
use serde_json::{Value, json};
use support::client::path_of;
use support::http::{curl, metric};
use support::objects::*;
use support::plane::Plane;
use support::process::{cap_memory, free_port, memory_of};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const REPLICAS: usize = 20;
const ALLOWED_GROWTH: f64 = 1.1;

/// With a label key, a taint, an image and a resource that no other node has.
fn unique_node(index: usize) -> Value {
    let own = format!("example.com/only-{index}");
    varied_node(index).with(json!({
        "metadata": {"labels": {&own: "yes"}},
        "spec": {"taints": index.is_multiple_of(20).then(|| json!([{"key": own, "effect": "PreferNoSchedule"}]))},
        "status": {"allocatable": {&own: "1"}, "images": [{"names": [own], "sizeBytes": 1 << 28}]},
    }))
}

/// Each application has its own size, and one in fifty fits nowhere.
fn unique_replica(app: usize, name: &str) -> Value {
    let mut pod = replica("mix", app, name).with(json!({"metadata": {"labels": {"name": name}}}));
    let memory = if app.is_multiple_of(50) { 1 << 50 } else { 256 << 20 };
    pod["spec"]["containers"][0]["resources"]["requests"]["memory"] = (memory + app).into();
    pod
}

/// The peak is what a limit must allow, and it does not depend on where in a cache's cycle it is read.
fn report(name: &str, pods: usize, warm_peak: u64, last_peak: u64) {
    let (mebibytes, ratio) = (
        |bytes: u64| format!("{:.1}", bytes as f64 / f64::from(1 << 20)),
        last_peak as f64 / warm_peak as f64,
    );
    row(&[name.into(), pods.to_string(), mebibytes(warm_peak), mebibytes(last_peak), format!("{ratio:.3}")]);
    assert!(is_quick() || ratio <= ALLOWED_GROWTH, "memory grew");
}

/// 2,000 nodes and 30,000 pods, with a thousand pods to each second of the engine's clock.
fn through_the_engine(lifetimes: usize) {
    const NODES: usize = 2000;
    const APPS: usize = 1500;
    let mut engine = engine(json!({}), Options::default());
    (0..NODES).for_each(|index| upsert(&mut engine, &unique_node(index)));
    let (mut living, mut snapshot, mut warm_peak, mut bound) = (VecDeque::new(), None, 0, 0);
    let apps = lifetimes / REPLICAS + APPS;
    for app in 0..apps {
        let (now, model) =
            (Duration::from_millis((app * REPLICAS) as u64), decode_pod(&unique_replica(app, "model")));
        service("mix", app).iter().for_each(|service| upsert(&mut engine, service));
        for name in (0..REPLICAS).map(|n| Str::from(format!("app{app}-{n}"))) {
            let labels =
                Interned::new(model.labels.iter().cloned().chain([("name".into(), name.clone())]).collect());
            let pod = Pod { key: Key::new("default", name.clone()), uid: name, labels, ..Pod::clone(&model) };
            living.push_back(pod.key.clone());
            engine.apply(Change::Upsert(Object::Pod(Arc::new(pod))), now);
        }
        if let Some(old) = app.checked_sub(APPS) {
            living.drain(..REPLICAS).for_each(|key| engine.apply(Change::Remove(Kind::Pod, key), now));
            service("mix", old).iter().for_each(|service| remove(&mut engine, service));
        }
        if app.is_multiple_of(10) {
            engine.apply(Change::Remove(Kind::Node, Key::global(format!("node-{}", app / 10))), now);
            upsert(&mut engine, &unique_node(NODES + app / 10));
        }
        engine.tick(now);
        while engine.schedule_next(now).is_some() {}
        for action in engine.take_actions().collect::<Vec<_>>() {
            if let Action::Bind(placement) = action {
                bound += 1;
                engine.apply(
                    Change::Upsert(Object::Pod(Arc::new(placement.pod.placed_on(&placement.node)))),
                    now,
                );
            }
        }
        if app.is_multiple_of(250) {
            snapshot = Some(engine.state().clone());
        }
        if app == apps / 10 {
            warm_peak = memory_of("self", "VmHWM");
        }
    }
    assert!(bound > lifetimes * 9 / 10 && snapshot.is_some_and(|state| state.nodes.len() == NODES));
    report("Through the engine", lifetimes, warm_peak, memory_of("self", "VmHWM"));
}

/// 500 nodes and 2,000 pods. Each second an application and a node are replaced, and the metrics are scraped.
fn real_churn(seconds: usize) {
    const NODES: usize = 500;
    const APPS: usize = 100;
    let (plane, port) = (Plane::start(), free_port());
    let objects = |app: usize| -> Vec<_> {
        let pods = (0..REPLICAS).map(|n| unique_replica(app, &format!("app{app}-{n}")));
        service("mix", app).into_iter().chain(pods).collect()
    };
    plane.api.create_all((0..NODES).map(unique_node).chain((0..APPS).flat_map(objects)));
    let berth = plane.berth(&[
        "--leader-elect",
        &format!("--secure-port={}", free_port()),
        &format!("--metrics-address=127.0.0.1:{port}"),
    ]);
    let scrape = || curl(&format!("http://127.0.0.1:{port}/metrics"), &[]).1;
    let (start, mut warm_peak) = (Instant::now(), 0);
    for second in 0..seconds {
        plane.api.create_all(objects(APPS + second).into_iter().chain([unique_node(NODES + second)]));
        objects(second).iter().chain([&unique_node(second)]).for_each(|old| plane.api.delete(&path_of(old)));
        scrape();
        // Repeats of an Event are remembered for six minutes, so warming up takes a little longer.
        if second == seconds * 2 / 5 {
            warm_peak = berth.memory("VmHWM");
        }
        std::thread::sleep(Duration::from_secs(second as u64 + 1).saturating_sub(start.elapsed()));
    }
    let bound = metric(&scrape(), "scheduler_pod_scheduling_attempts_count");
    assert!(bound as usize > seconds * REPLICAS * 9 / 10);
    report(&format!("{seconds} seconds of real churn"), seconds * REPLICAS, warm_peak, berth.memory("VmHWM"));
}

fn main() {
    cap_memory(8 << 30);
    header(&["Run", "Pod lifetimes", "Peak MiB after warming up", "Peak MiB at the end", "Ratio"]);
    if is_wanted("engine") {
        through_the_engine(if is_quick() { 500_000 } else { 10_000_000 });
    }
    if is_wanted("real churn") {
        real_churn(if is_quick() { 30 } else { 1200 });
    }
}
