//! One runner against one backlog.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::StreamExt;
use http::Method;
use serde_json::{Value, json};

use crate::support::client::{RUNTIME, name, text};
use crate::support::objects::{Merge, REQUIRED};
use crate::support::plane::{PODS, Plane};
use crate::support::process::Process;
use crate::support::{BERTH, pause};

pub const EVENTS: &str = "/apis/events.k8s.io/v1/namespaces/default/events";
pub const BASELINE: &str = "RACE_BASELINE";
/// The ceiling has as many requests under way as kube-berth has by default.
const WINDOW: usize = 96;
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Runner {
    Upstream,
    Berth,
    /// The build of kube-berth that `RACE_BASELINE` names.
    Baseline,
    BerthUnderRbac,
    BerthOverHttp1,
    BerthWithWindow(u16),
    BindsOnly,
    BindsAndEvents,
}

#[derive(Clone, Copy, Default)]
pub struct Lap {
    pub first_bind: f64,
    pub rate: f64,
    /// The highest rate of several laps less the lowest, as a share of the median.
    pub spread: f64,
    /// What the API server spent on each pod until the last was bound.
    pub server_cpu_per_pod: f64,
    pub last_event: f64,
    pub cpu_per_pod: f64,
    pub peak_mib: f64,
}

/// When and where each of the backlog's pods was bound, from a watch that costs every runner the same.
pub struct Bindings {
    seen: Seen,
    command: Command,
    watch: Child,
}

type Seen = Arc<Mutex<HashMap<String, (Instant, String)>>>;

/// Starts the watch, and a thread that notes each pod the first time that it shows.
fn record(command: &mut Command, seen: &Seen) -> Child {
    let mut watch = command.spawn().unwrap();
    let (lines, seen) = (BufReader::new(watch.stdout.take().unwrap()).lines(), Arc::clone(seen));
    std::thread::spawn(move || {
        for line in lines.map_while(Result::ok) {
            let field = |key: &str| line.split(key).nth(1)?.split('"').next().map(str::to_owned);
            if let (Some(pod), Some(node)) = (field("\"name\":\""), field("\"nodeName\":\"")) {
                seen.lock().unwrap().entry(pod).or_insert((Instant::now(), node));
            }
        }
    });
    watch
}

impl Bindings {
    pub fn watch(plane: &Plane) -> Self {
        // Without a version, the server waits for its cache to catch up with etcd. With an old etcd that takes a
        // change to some pod, and the server ends the watch if none comes within three seconds.
        let path =
            format!("{PODS}?watch=true&resourceVersion=0&labelSelector=lap&fieldSelector=spec.nodeName!%3D");
        let (mut command, seen) = (plane.command(plane.bin.join("kubectl")), Seen::default());
        command.args(["get", "--raw", &path]).stdout(Stdio::piped());
        let watch = record(&mut command, &seen);
        pause(500);
        Self { seen, command, watch }
    }

    pub fn count(&mut self) -> usize {
        // A busy server drops a watch that falls behind. A new one begins with the pods that are bound already.
        if self.watch.try_wait().unwrap().is_some() {
            self.watch = record(&mut self.command, &self.seen);
        }
        self.seen.lock().unwrap().len()
    }

    pub fn finish(mut self, count: usize) -> HashMap<String, (Instant, String)> {
        wait(|| self.count() >= count);
        self.watch.kill().and_then(|()| self.watch.wait()).unwrap();
        std::mem::take(&mut self.seen.lock().unwrap())
    }
}

pub fn wait(mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < PATIENCE, "a runner did not finish");
        pause(100);
    }
}

pub fn start(plane: &Plane, runner: Runner) -> Process {
    let mut command = match runner {
        Runner::Upstream => {
            return plane
                .spawn(plane.upstream_command(json!({"profiles": [{"schedulerName": "kube-berth"}]}), &[]));
        }
        Runner::BerthUnderRbac => plane.berth_command(&[]),
        Runner::Baseline => plane.command(std::env::var(BASELINE).unwrap()),
        _ => plane.command(BERTH),
    };
    command.args(["--secure-port=0", "--leader-elect=false"]);
    match runner {
        Runner::BerthOverHttp1 => command.env("DISABLE_HTTP2", "true"),
        Runner::BerthWithWindow(size) => command.arg(format!("--bind-window={size}")),
        _ => &mut command,
    };
    plane.spawn(command)
}

/// Asks for one object, and reads the count of the rest.
pub fn count(plane: &Plane, path: &str) -> usize {
    let page = plane.api.get(&format!("{path}?limit=1"));
    page["items"].as_array().map_or(0, Vec::len)
        + page["metadata"]["remainingItemCount"].as_u64().unwrap_or(0) as usize
}

fn round_robin(plane: &Plane, pods: &[Value], nodes: usize, writes_events: bool) {
    let post =
        async |path: String, body: Value| drop(plane.api.0.send(Method::POST, &path, &body).await.unwrap());
    RUNTIME.block_on(futures::stream::iter(pods.iter().enumerate()).for_each_concurrent(WINDOW, async |(index, pod)| {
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

pub fn clean(plane: &Plane) {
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

pub fn in_lap(pod: Value) -> Value {
    static LAP: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    let name = format!("{}-{}", name(&pod), LAP.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
    pod.with(json!({"metadata": {"name": name, "labels": {"lap": "yes"}}}))
}

/// CPU is counted from the first bind to the last Event, so that the initial list is not charged to the backlog.
pub fn lap(plane: &Plane, runner: Runner, pods: &[Value], nodes: usize) -> Lap {
    let pods: Vec<_> = pods.iter().cloned().map(in_lap).collect();
    plane.api.create_all(pods.clone());
    plane.install();
    // A collection takes the server over a second, so every lap starts just after one.
    RUNTIME.block_on(plane.api.0.get_bytes("/debug/pprof/heap?gc=1")).unwrap();
    let (events, mut bindings, began) = (count(plane, EVENTS), Bindings::watch(plane), Instant::now());
    let server_cpu_at_start = plane.server.cpu_time();
    let process =
        (!matches!(runner, Runner::BindsOnly | Runner::BindsAndEvents)).then(|| start(plane, runner));
    if process.is_none() {
        round_robin(plane, &pods, nodes, runner == Runner::BindsAndEvents);
    }
    while bindings.count() == 0 && began.elapsed() < PATIENCE {
        pause(1);
    }
    let cpu = || process.as_ref().map_or(Duration::ZERO, Process::cpu_time);
    let (cpu_at_first_bind, server_cpu_at_first_bind) = (cpu(), plane.server.cpu_time());
    let server_cpu_at_first_bind =
        if process.is_some() { server_cpu_at_first_bind } else { server_cpu_at_start };
    let bound = bindings.finish(pods.len());
    let server_cpu = plane.server.cpu_time() - server_cpu_at_first_bind;
    wait(|| {
        pause(150);
        runner == Runner::BindsOnly || count(plane, EVENTS) >= events + pods.len()
    });
    let (first, last) =
        (bound.values().map(|(at, _)| *at).min().unwrap(), bound.values().map(|(at, _)| *at).max().unwrap());
    let lap = Lap {
        first_bind: (first - began).as_secs_f64(),
        rate: pods.len() as f64 / (last - first).as_secs_f64(),
        spread: 0.0,
        server_cpu_per_pod: server_cpu.as_secs_f64() * 1000.0 / pods.len() as f64,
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
            affinity["podAntiAffinity"][REQUIRED].is_null()
                || loners.insert((text(&pod["metadata"]["labels"]["app"]), node))
        );
    }
    drop(process);
    clean(plane);
    lap
}

/// The median of each figure, for each runner. They take turns, since the API server's pace drifts.
pub fn medians(plane: &Plane, runners: &[Runner], rounds: usize, pods: &[Value], nodes: usize) -> Vec<Lap> {
    let round = |_| runners.iter().map(|runner| lap(plane, *runner, pods, nodes)).collect();
    let rounds: Vec<Vec<Lap>> = (0..rounds).map(round).collect();
    let of_runner = |at: usize| {
        let sorted = |figure: fn(&Lap) -> f64| {
            let mut figures: Vec<_> = rounds.iter().map(|laps| figure(&laps[at])).collect();
            figures.sort_by(f64::total_cmp);
            figures
        };
        let (median, rates) = (|figure| sorted(figure)[rounds.len() / 2], sorted(|lap| lap.rate));
        Lap {
            first_bind: median(|lap| lap.first_bind),
            rate: median(|lap| lap.rate),
            spread: (rates[rates.len() - 1] - rates[0]) / median(|lap| lap.rate),
            server_cpu_per_pod: median(|lap| lap.server_cpu_per_pod),
            last_event: median(|lap| lap.last_event),
            cpu_per_pod: median(|lap| lap.cpu_per_pod),
            peak_mib: median(|lap| lap.peak_mib),
        }
    };
    (0..runners.len()).map(of_runner).collect()
}
