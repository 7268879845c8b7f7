//! kube-berth against kube-scheduler on a real API server, and both against a runner that only binds.

#[path = "../common/mod.rs"]
mod common;
mod formats;
mod lap;
mod rivalry;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::time::Instant;

use common::{WORKLOADS, header, is_quick, is_wanted, realistic, replica, row, service, varied_node};
use lap::{BASELINE, Bindings, EVENTS, Lap, Runner, clean, count, in_lap, lap, medians, start, wait};
use serde_json::json;
use support::client::name;
use support::objects::{Merge, on, pod, priority, priority_class};
use support::plane::{PODS, Plane};
use support::process::cap_memory;
use support::{pause, size};

const REPLICAS: usize = 50;
/// kube-scheduler takes long enough over this many pods for one lap to even itself out.
const UPSTREAM_BACKLOG: usize = 3000;

fn show(workload: &str, runner: Runner, lap: &Lap, ceiling: &Lap, upstream: Option<&Lap>) {
    let ratio = |of: fn(&Lap) -> f64| {
        upstream.map_or(String::new(), |upstream| format!(" ({:.1}x less)", of(upstream) / of(lap)))
    };
    row(&[
        workload.into(),
        format!("{runner:?}"),
        format!("{:.0} ({:.0}%)", lap.rate, 100.0 * lap.rate / ceiling.rate),
        format!("{:.0}%", 100.0 * lap.spread),
        format!("{:.2}", lap.server_cpu_per_pod),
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

fn begin_table() {
    header(&[
        "Workload",
        "Runner",
        "Pods a second (of the ceiling)",
        "Spread",
        "API server CPU ms a pod",
        "Seconds to the last Event",
        "CPU ms a pod",
        "Peak MiB",
        "Seconds to the first bind",
    ]);
}

fn baseline() -> Option<Runner> {
    std::env::var_os(BASELINE).map(|_| Runner::Baseline)
}

/// The time from starting a scheduler to its first binding, in a cluster that is already full of running pods.
fn starts(nodes: usize, running: usize, rounds: usize) {
    let plane = Plane::start();
    plane.api.create_all((0..nodes).map(varied_node));
    for first in (0..running).step_by(nodes) {
        let resident = |n: usize| {
            replica("plain", n / REPLICAS, &format!("old-{n}")).with(on(&format!("node-{}", n % nodes)))
        };
        plane.api.create_all((first..running.min(first + nodes)).map(resident));
    }
    let runners: Vec<_> = [Runner::Upstream, Runner::Berth].into_iter().chain(baseline()).collect();
    let laps = medians(&plane, &runners, rounds, &[replica("plain", 0, "new")], nodes);
    header(&[&format!("Starting among {running} pods"), "Seconds to the first bind", "Peak MiB"]);
    for (runner, lap) in runners.iter().zip(laps) {
        row(&[format!("{runner:?}"), format!("{:.2}", lap.first_bind), format!("{:.0}", lap.peak_mib)]);
    }
}

fn backlogs(plane: &Plane, nodes: usize, backlog: usize, rounds: usize) {
    begin_table();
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
        let mut runners = vec![Runner::BindsOnly, Runner::Berth];
        runners.extend(baseline());
        beside(touch, || {
            let laps = medians(plane, &runners, rounds, &pods, nodes);
            let upstream = lap(plane, Runner::Upstream, &pods[..backlog.min(UPSTREAM_BACKLOG)], nodes);
            show(workload, Runner::Upstream, &upstream, &laps[0], None);
            for (runner, lap) in runners.iter().zip(&laps) {
                show(workload, *runner, lap, &laps[0], (lap.peak_mib > 0.0).then_some(&upstream));
            }
        });
        services.iter().for_each(|service| plane.api.delete(&support::client::path_of(service)));
    }
}

fn settings(plane: &Plane, nodes: usize, backlog: usize, rounds: usize) {
    begin_table();
    let pods: Vec<_> = (0..backlog).map(|n| replica("plain", n % (backlog / REPLICAS), "new")).collect();
    let windows = [16, 256].map(Runner::BerthWithWindow);
    let runners = [
        &[
            Runner::BindsOnly,
            Runner::BindsAndEvents,
            Runner::Berth,
            Runner::BerthUnderRbac,
            Runner::BerthOverHttp1,
        ][..],
        &windows,
    ]
    .concat();
    let laps = medians(plane, &runners, rounds, &pods, nodes);
    runners.iter().zip(&laps).for_each(|(runner, lap)| show("plain", *runner, lap, &laps[0], None));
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
    let (nodes, backlog, parked) = if is_quick() { (500, 500, 500) } else { (5000, 10_000, 10_000) };
    let backlog = size("RACE_PODS", backlog) as usize;
    let rounds = size("RACE_ROUNDS", if is_quick() { 1 } else { 3 }) as usize;
    if is_wanted("start") {
        starts(nodes, size("RACE_RUNNING", nodes as u64 * 30) as usize, rounds);
    }
    if is_wanted("preemption") {
        preemption(if is_quick() { 100 } else { 500 });
    }
    if is_wanted("beside") {
        rivalry::compare(if is_quick() { 4 } else { 20 });
    }
    if !WORKLOADS.iter().chain(&["heavy", "settings", "formats", "latency"]).any(|name| is_wanted(name)) {
        return;
    }
    let plane = Plane::start();
    plane.api.create_all((0..nodes).map(varied_node));
    plane.api.create_all(
        (0..nodes).map(|n| {
            replica("plain", 1000 + n / REPLICAS, &format!("old-{n}")).with(on(&format!("node-{n}")))
        }),
    );
    if is_wanted("formats") {
        formats::compare(&plane, nodes);
    }
    backlogs(&plane, nodes, backlog, rounds);
    if is_wanted("settings") {
        settings(&plane, nodes, backlog, rounds);
    }
    if is_wanted("latency") {
        header(&["Parked pods", "Runner", "Median ms", "99th percentile ms"]);
        [0, parked].into_iter().for_each(|parked| latency(&plane, parked));
    }
}
