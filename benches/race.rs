//! kube-berth against kube-scheduler on a real API server, and both against a runner that only binds.
//! `RACE_FLAGS` passes flags to kube-berth, and `DISABLE_HTTP2` reaches it too.

mod common;
#[path = "../tests/support/mod.rs"]
mod support;

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use common::{WORKLOADS, header, is_quick, is_wanted, realistic, replica, row, service, varied_node};
use futures::StreamExt;
use http::Method;
use serde_json::{Value, json};
use support::client::{RUNTIME, name, text};
use support::objects::{Merge, on, pod, priority, priority_class};
use support::plane::{PODS, Plane};
use support::process::{Process, cap_memory};
use support::{BERTH, pause};

const EVENTS: &str = "/apis/events.k8s.io/v1/namespaces/default/events";
const REPLICAS: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Runner {
    Upstream,
    Berth,
    BerthUnderRbac,
    BindsOnly,
    BindsAndEvents,
}

struct Lap {
    first_bind: f64,
    rate: f64,
    last_event: f64,
    cpu_per_pod: f64,
    peak_mib: f64,
}

/// When and where each of the backlog's pods was bound, from a watch that costs every runner the same.
struct Bindings {
    seen: Arc<Mutex<HashMap<String, (Instant, String)>>>,
    watch: std::process::Child,
}

impl Bindings {
    fn watch(plane: &Plane) -> Self {
        let path = format!("{PODS}?watch=true&labelSelector=lap&fieldSelector=spec.nodeName!%3D");
        let mut watch = plane
            .command(plane.bin.join("kubectl"))
            .args(["get", "--raw", &path])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (lines, seen) =
            (BufReader::new(watch.stdout.take().unwrap()).lines(), Arc::new(Mutex::new(HashMap::new())));
        let record = Arc::clone(&seen);
        std::thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                let field = |key: &str| {
                    line.split(key)
                        .nth(1)
                        .and_then(|rest| rest.split('"').next())
                        .unwrap_or_default()
                        .to_owned()
                };
                record
                    .lock()
                    .unwrap()
                    .entry(field("\"name\":\""))
                    .or_insert((Instant::now(), field("\"nodeName\":\"")));
            }
        });
        pause(500);
        Self { seen, watch }
    }

    fn count(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    fn finish(mut self, count: usize) -> HashMap<String, (Instant, String)> {
        wait(|| self.count() >= count);
        self.watch.kill().and_then(|()| self.watch.wait()).unwrap();
        std::mem::take(&mut self.seen.lock().unwrap())
    }
}

fn wait(mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < Duration::from_secs(600), "a runner did not finish");
        pause(100);
    }
}

fn start(plane: &Plane, runner: Runner) -> Process {
    let mut command = match runner {
        Runner::Upstream => {
            return plane
                .spawn(plane.upstream_command(json!({"profiles": [{"schedulerName": "kube-berth"}]}), &[]));
        }
        Runner::BerthUnderRbac => plane.berth_command(&[]),
        _ => plane.command(BERTH),
    };
    command
        .args(["--secure-port=0", "--leader-elect=false"])
        .args(std::env::var("RACE_FLAGS").unwrap_or_default().split_whitespace());
    command.envs(std::env::var("DISABLE_HTTP2").map(|value| ("DISABLE_HTTP2", value)));
    plane.spawn(command)
}

/// Asks for one object, and reads the count of the rest.
fn count(plane: &Plane, path: &str) -> usize {
    let page = plane.api.get(&format!("{path}?limit=1"));
    page["items"].as_array().map_or(0, Vec::len)
        + page["metadata"]["remainingItemCount"].as_u64().unwrap_or(0) as usize
}

fn round_robin(plane: &Plane, pods: &[Value], nodes: usize, writes_events: bool) {
    let post =
        async |path: String, body: Value| drop(plane.api.0.send(Method::POST, &path, &body).await.unwrap());
    RUNTIME.block_on(futures::stream::iter(pods.iter().enumerate()).for_each_concurrent(32, async |(index, pod)| {
        let (pod, node) = (name(pod), format!("node-{}", index % nodes));
        post(format!("{PODS}/{pod}/binding"), json!({"metadata": {"name": pod}, "target": {"name": node}})).await;
        if writes_events {
            let event = json!({
                "metadata": {"name": pod}, "eventTime": format!("{:.6}", jiff::Timestamp::now()), "reportingController": "race", "reportingInstance": "race",
                "type": "Normal", "reason": "Scheduled", "action": "Binding", "note": format!("Successfully assigned default/{pod} to {node}"),
                "regarding": {"apiVersion": "v1", "kind": "Pod", "namespace": "default", "name": pod},
            });
            post(EVENTS.into(), event).await;
        }
    }));
}

fn clean(plane: &Plane) {
    let pods = plane.api.list(&format!("{PODS}?labelSelector=lap"));
    let delete = async |pod: &Value| {
        drop(
            plane
                .api
                .0
                .send(Method::DELETE, &format!("{PODS}/{}", name(pod)), &json!({"gracePeriodSeconds": 0}))
                .await,
        )
    };
    RUNTIME.block_on(futures::stream::iter(&pods).for_each_concurrent(32, delete));
}

fn in_lap(pod: Value) -> Value {
    static LAP: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    let name = format!("{}-{}", name(&pod), LAP.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
    pod.with(json!({"metadata": {"name": name, "labels": {"lap": "yes"}}}))
}

/// CPU is counted from the first bind to the last Event, so that the initial list is not charged to the backlog.
fn lap(plane: &Plane, runner: Runner, pods: &[Value], nodes: usize) -> Lap {
    let pods: Vec<_> = pods.iter().cloned().map(in_lap).collect();
    plane.api.create_all(pods.clone());
    plane.install();
    let (events, bindings, began) = (count(plane, EVENTS), Bindings::watch(plane), Instant::now());
    let process =
        (!matches!(runner, Runner::BindsOnly | Runner::BindsAndEvents)).then(|| start(plane, runner));
    if process.is_none() {
        round_robin(plane, &pods, nodes, runner == Runner::BindsAndEvents);
    }
    while bindings.count() == 0 {
        pause(1);
    }
    let cpu = || process.as_ref().map_or(Duration::ZERO, Process::cpu_time);
    let (cpu_at_first_bind, bound) = (cpu(), bindings.finish(pods.len()));
    wait(|| {
        pause(150);
        runner == Runner::BindsOnly || count(plane, EVENTS) >= events + pods.len()
    });
    let (first, last) =
        (bound.values().map(|(at, _)| *at).min().unwrap(), bound.values().map(|(at, _)| *at).max().unwrap());
    let lap = Lap {
        first_bind: (first - began).as_secs_f64(),
        rate: pods.len() as f64 / (last - first).as_secs_f64(),
        last_event: first.elapsed().as_secs_f64(),
        cpu_per_pod: (cpu() - cpu_at_first_bind).as_secs_f64() * 1000.0 / pods.len() as f64,
        peak_mib: process.as_ref().map_or(0.0, |process| (process.memory("VmHWM") >> 20) as f64),
    };
    let mut loners = HashSet::new();
    for pod in pods.iter().filter(|_| process.is_some()) {
        let (node, affinity) = (&bound[name(pod)].1, &pod["spec"]["affinity"]);
        let pool = format!("pool-{}", &node[node.len() - 1..]);
        assert!(affinity["nodeAffinity"].is_null() || affinity.to_string().contains(&pool));
        assert!(
            affinity["podAntiAffinity"][support::objects::REQUIRED].is_null()
                || loners.insert((text(&pod["metadata"]["labels"]["app"]), node))
        );
    }
    drop(process);
    clean(plane);
    lap
}

fn show(workload: &str, runner: Runner, lap: &Lap, ceiling: &Lap, upstream: Option<&Lap>) {
    let ratio = |of: fn(&Lap) -> f64| {
        upstream.map_or(String::new(), |upstream| format!(" ({:.1}x less)", of(upstream) / of(lap)))
    };
    row(&[
        workload.into(),
        format!("{runner:?}"),
        format!("{:.0} ({:.0}%)", lap.rate, 100.0 * lap.rate / ceiling.rate),
        format!("{:.1}", lap.last_event),
        format!("{:.3}{}", lap.cpu_per_pod, ratio(|lap| lap.cpu_per_pod)),
        format!("{:.0}{}", lap.peak_mib, ratio(|lap| lap.peak_mib)),
        format!("{:.2}", lap.first_bind),
    ]);
}

/// Runs `work` while `chore` is repeated twenty times a second.
fn beside<T>(chore: impl Fn(usize) + Sync, work: impl FnOnce() -> T) -> T {
    let is_done = std::sync::atomic::AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..)
                .take_while(|_| !is_done.load(std::sync::atomic::Ordering::Relaxed))
                .for_each(|turn| (chore(turn), pause(50)).0)
        });
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_done.store(true, std::sync::atomic::Ordering::Relaxed);
        result.unwrap()
    })
}

fn backlogs(plane: &Plane, nodes: usize, backlog: usize) {
    header(&[
        "Workload",
        "Runner",
        "Pods a second (of the ceiling)",
        "Seconds to the last Event",
        "CPU ms a pod",
        "Peak MiB",
        "Seconds to the first bind",
    ]);
    let apps = backlog / REPLICAS;
    for workload in WORKLOADS
        .into_iter()
        .chain(["heavy"])
        .filter(|workload| is_wanted(workload) && (!is_quick() || matches!(*workload, "plain" | "mix")))
    {
        let pods = (0..backlog)
            .map(|n| replica(workload, n % apps, "new"))
            .map(|pod| if workload == "heavy" { realistic(pod, 100) } else { pod });
        let (pods, services): (Vec<_>, Vec<_>) =
            (pods.collect(), (0..apps).filter_map(|app| service(workload, app)).collect());
        plane.api.create_all(services.clone());
        let touch = |turn: usize| {
            if workload == "heavy" {
                plane.api.patch(
                    &format!("{PODS}/old-{}/status", turn % nodes),
                    json!({"status": {"message": format!("turn {turn}")}}),
                );
            }
        };
        beside(touch, || {
            let [ceiling, upstream, ours] = [Runner::BindsOnly, Runner::Upstream, Runner::Berth]
                .map(|runner| lap(plane, runner, &pods, nodes));
            show(workload, Runner::BindsOnly, &ceiling, &ceiling, None);
            show(workload, Runner::Upstream, &upstream, &ceiling, None);
            show(workload, Runner::Berth, &ours, &ceiling, Some(&upstream));
            if workload == "plain" {
                show(
                    workload,
                    Runner::BerthUnderRbac,
                    &lap(plane, Runner::BerthUnderRbac, &pods, nodes),
                    &ceiling,
                    Some(&upstream),
                );
                show(
                    workload,
                    Runner::BindsAndEvents,
                    &lap(plane, Runner::BindsAndEvents, &pods, nodes),
                    &ceiling,
                    None,
                );
            }
        });
        services.iter().for_each(|service| plane.api.delete(&support::client::path_of(service)));
    }
}

/// From creation to binding at twenty pods a second, beside `parked` pods that fit nowhere and a node that keeps changing.
fn latency(plane: &Plane, parked: usize) {
    plane.api.create_all((0..parked).map(|n| pod(&format!("parked-{n}"), "1000")));
    for runner in [Runner::Berth, Runner::Upstream] {
        let (events, _process) = (count(plane, EVENTS), start(plane, runner));
        let warm_up = plane.api.create(&pod(&format!("warm-{parked}-{runner:?}").to_lowercase(), "1m"));
        wait(|| {
            count(plane, EVENTS) > events + parked
                && support::plane::node_of(&plane.pod(name(&warm_up))).is_some()
        });
        let bindings = Bindings::watch(plane);
        let churn = |turn: usize| {
            if parked > 0 && turn.is_multiple_of(10) {
                plane.api.patch(
                    "/api/v1/nodes/node-0",
                    json!({"metadata": {"labels": {"turn": turn.to_string()}}}),
                );
            }
        };
        let create = |n: usize| {
            pause(50);
            (Instant::now(), plane.api.create(&in_lap(replica("plain", n % 10, "new"))))
        };
        let created: Vec<_> = beside(churn, || (0..200).map(create).collect());
        let bound = bindings.finish(created.len());
        let mut waits: Vec<_> =
            created.iter().map(|(at, pod)| (bound[name(pod)].0 - *at).as_secs_f64() * 1000.0).collect();
        waits.sort_by(f64::total_cmp);
        row(&[
            parked.to_string(),
            format!("{runner:?}"),
            format!("{:.1}", waits[100]),
            format!("{:.1}", waits[197]),
        ]);
        clean(plane);
    }
}

/// Each preemptor must evict one pod from a full cluster. Victims have no grace period.
fn preemption(nodes: usize) {
    header(&["Preemption", "Pods a second", "CPU ms a pod"]);
    for runner in [Runner::Upstream, Runner::Berth] {
        let plane = Plane::start();
        plane.api.create_all(
            (0..nodes).map(|n| support::objects::node(&format!("node-{n}"), 4)).chain([priority_class(10)]),
        );
        let victim = |n: usize| {
            pod(&format!("old-{n}"), "1")
                .with(on(&format!("node-{}", n % nodes)))
                .with(json!({"spec": {"terminationGracePeriodSeconds": 0}}))
        };
        plane.api.create_all(
            (0..nodes * 4).map(victim).chain((0..nodes).map(|_| in_lap(pod("new", "1").with(priority(10))))),
        );
        let (bindings, began, process) = (Bindings::watch(&plane), Instant::now(), start(&plane, runner));
        let last = bindings.finish(nodes).into_values().map(|(at, _)| at).max().unwrap();
        assert!(count(&plane, PODS) >= nodes * 3, "too many victims");
        let cpu = process.cpu_time().as_secs_f64() * 1000.0 / nodes as f64;
        row(&[
            format!("{runner:?}, {nodes} nodes, {} evicted", nodes * 5 - count(&plane, PODS)),
            format!("{:.0}", nodes as f64 / (last - began).as_secs_f64()),
            format!("{cpu:.2}"),
        ]);
    }
}

fn main() {
    cap_memory(16 << 30);
    let (nodes, backlog, parked) = if is_quick() { (500, 500, 500) } else { (5000, 3000, 10_000) };
    if is_wanted("preemption") {
        preemption(if is_quick() { 100 } else { 500 });
    }
    if !WORKLOADS.iter().chain(&["heavy", "latency"]).any(|name| is_wanted(name)) {
        return;
    }
    let plane = Plane::start();
    plane.api.create_all((0..nodes).map(varied_node));
    plane.api.create_all(
        (0..nodes).map(|n| {
            replica("plain", 1000 + n / REPLICAS, &format!("old-{n}")).with(on(&format!("node-{n}")))
        }),
    );
    backlogs(&plane, nodes, backlog);
    if is_wanted("latency") {
        header(&["Parked pods", "Runner", "Median ms", "99th percentile ms"]);
        [0, parked].into_iter().for_each(|parked| latency(&plane, parked));
    }
}
