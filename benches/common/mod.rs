//! The clusters and workloads that the benchmarks share, and their tables.
#![allow(dead_code, reason = "each benchmark uses its own part")]

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::objects::{HOST, Merge, PREFERRED, REQUIRED, ZONE, node, node_selector, object, pod};

pub const WORKLOADS: [&str; 8] = [
    "plain",
    "node affinity",
    "anti-affinity",
    "preferred anti-affinity",
    "pod affinity",
    "spread",
    "default spreading",
    "mix",
];

pub fn is_quick() -> bool {
    std::env::args().any(|argument| argument == "--quick")
}

/// Words on the command line pick the rows whose names hold one of them.
pub fn is_wanted(name: &str) -> bool {
    let words: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    words.is_empty() || words.iter().any(|word| name.contains(word))
}

/// The CPU time of this thread, which other work on the machine sways less than the time on a clock.
pub fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live timespec.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

pub fn header(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

pub fn row(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}

/// Three sizes, three zones and ten pools.
pub fn varied_node(index: usize) -> Value {
    let cpu = [32, 64, 96][index / 3 % 3];
    let labels = json!({ZONE: format!("zone-{}", index % 3), "pool": format!("pool-{}", index % 10)});
    node(&format!("node-{index}"), cpu).with(json!({"metadata": {"labels": labels}, "status": {"allocatable": {"memory": format!("{}Gi", cpu * 4), "pods": "110"}}}))
}

fn kind_of(workload: &str, app: usize) -> &str {
    if workload == "mix" { WORKLOADS[app % 7] } else { workload }
}

/// Applications share 36 sizes.
pub fn replica(workload: &str, app: usize, name: &str) -> Value {
    let selector = json!({"matchLabels": {"app": format!("app{app}")}});
    let term = |key| json!({"topologyKey": key, "labelSelector": selector});
    let spread = |key, when| term(key).with(json!({"maxSkew": 1, "whenUnsatisfiable": when}));
    let spec = match kind_of(workload, app) {
        "node affinity" => {
            json!({"affinity": {"nodeAffinity": {REQUIRED: node_selector("pool", &format!("pool-{}", app % 10))}}})
        }
        "anti-affinity" => json!({"affinity": {"podAntiAffinity": {REQUIRED: [term(HOST)]}}}),
        "preferred anti-affinity" => {
            json!({"affinity": {"podAntiAffinity": {PREFERRED: [{"weight": 100, "podAffinityTerm": term(HOST)}]}}})
        }
        "pod affinity" => json!({"affinity": {"podAffinity": {REQUIRED: [term(ZONE)]}}}),
        "spread" => {
            json!({"topologySpreadConstraints": [spread(ZONE, "DoNotSchedule"), spread(HOST, "ScheduleAnyway")]})
        }
        _ => json!({}),
    };
    let mut pod = pod(name, &format!("{}m", 100 + app % 6 * 150))
        .with(json!({"metadata": {"labels": selector["matchLabels"]}, "spec": spec}));
    pod["spec"]["containers"][0]["resources"]["requests"]["memory"] =
        format!("{}Mi", 128 << (app / 6 % 6).min(4) | (app / 6 % 6)).into();
    pod
}

/// The Service that gives an application default spreading, if it is to have that.
pub fn service(workload: &str, app: usize) -> Option<Value> {
    let spec = json!({"spec": {"clusterIP": "None", "selector": {"app": format!("app{app}")}}});
    (kind_of(workload, app) == "default spreading")
        .then(|| object("v1", "Service", &format!("app{app}")).with(spec))
}

/// What production pods carry besides: `variables` of 12 makes about 3 KB of compact JSON, and 100 about 10 KB.
pub fn realistic(mut pod: Value, variables: usize) -> Value {
    let env: Vec<_> = (0..variables).map(|n| json!({"name": format!("SERVICE_SETTING_{n}"), "value": format!("https://backend-{n}.shop.svc:8443/v1")})).collect();
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10, "timeoutSeconds": 1, "failureThreshold": 3});
    let extras = json!({"env": env, "ports": [{"containerPort": 8080, "protocol": "TCP"}], "livenessProbe": probe, "readinessProbe": probe, "volumeMounts": [{"name": "token", "mountPath": "/var/run/secrets/token", "readOnly": true}]});
    pod["spec"]["containers"][0] = pod["spec"]["containers"][0].take().with(extras);
    let volume = json!({"name": "token", "projected": {"sources": [{"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}}]}});
    pod.with(json!({"metadata": {"annotations": {"prometheus.io/scrape": "true", "checksum/config": "0".repeat(64)}}, "spec": {"volumes": [volume]}}))
}
