//! The shipped binary on a dump as kubectl prints it, and on the costliest questions and plans, each at full
//! size and at a tenth.

mod common;
#[path = "../tests/support/mod.rs"]
mod support;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Instant;

use common::{header, is_quick, is_wanted, realistic, replica, row, varied_node};
use serde_json::{Value, json};
use support::objects::{Merge, object};
use support::process::{cap_memory, isolated};

fn running() -> Value {
    let time = "2025-06-01T12:00:00Z";
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(
            |kind| json!({"type": kind, "status": "True", "lastProbeTime": null, "lastTransitionTime": time}),
        );
    let container = json!({"name": "main", "image": "nginx:1.27-alpine", "imageID": format!("nginx@sha256:{}", "0".repeat(64)), "containerID": format!("containerd://{}", "1".repeat(64)), "ready": true, "restartCount": 0, "state": {"running": {"startedAt": time}}});
    json!({"spec": {"nodeName": "NODE"}, "status": {"phase": "Running", "startTime": time, "podIP": "10.1.2.3", "hostIP": "10.0.0.1", "conditions": conditions, "containerStatuses": [container]}})
}

fn write_dump(path: &Path, is_json: bool, nodes: usize) {
    let render = |item: &Value| match is_json {
        true => format!("{item:#}")
            .lines()
            .map(|line| format!("{}{line}\n", " ".repeat(8 + line.len() - line.trim_start().len())))
            .collect(),
        false => serde_saphyr::to_string(&[item]).unwrap(),
    };
    let stored = json!({"metadata": {"uid": "00000000-0000-0000-0000-NAME", "resourceVersion": "123456789"}});
    let models: Vec<String> = (0..1000)
        .map(|app| render(&realistic(replica("mix", app, "NAME"), 12).with(stored.clone()).with(running())))
        .collect();
    let pods = (0..nodes * 30).map(|n| {
        models[n % 1000]
            .replace("NAME", &format!("old-{n}"))
            .replace("NODE", &format!("node-{}", (n * 7 + n / 1000) % nodes))
    });
    let pending = (0..1000).map(|app| render(&replica("plain", app, &format!("new-{app}"))));
    let [head, comma, tail] = if is_json {
        ["{\n\"apiVersion\": \"v1\",\n\"items\": [\n", ",", "],\n\"kind\": \"List\"\n}\n"]
    } else {
        ["apiVersion: v1\nitems:\n", "", "kind: List\n"]
    };
    let mut file = BufWriter::new(File::create(path).unwrap());
    for (index, item) in (0..nodes).map(|n| render(&varied_node(n))).chain(pods).chain(pending).enumerate() {
        write!(file, "{}{item}", if index == 0 { head } else { comma }).unwrap();
    }
    file.write_all(tail.as_bytes()).unwrap();
}

/// Why some workloads' pods are Pending.
#[derive(Clone, Copy, PartialEq)]
enum Backlog {
    None,
    /// Each is stuck in its own way: too large for any node, or for a pool that is misspelt.
    Hopeless,
    /// They need about twice the room that there is.
    Crowded,
}

/// A cluster of Deployments with 30 running pods for each node. A backlog adds 5 Pending pods for each node.
fn write_workloads(path: &Path, nodes: usize, backlog: Backlog) {
    let stuck = if backlog == Backlog::None { 0 } else { nodes / 5 };
    let mut file = BufWriter::new(File::create(path).unwrap());
    write!(file, r#"{{"apiVersion":"v1","kind":"List","items":[{}"#, object("v1", "Namespace", "default"))
        .unwrap();
    let mut write = |item: Value| {
        let uid = format!("{}-{}", item["kind"], item["metadata"]["name"]);
        write!(file, ",\n{}", item.with(json!({"metadata": {"uid": uid}}))).unwrap();
    };
    (0..nodes).for_each(|n| write(varied_node(n)));
    for app in 0..nodes + stuck {
        let (name, replicas) = (format!("app{app}"), if app < nodes { 30 } else { 25 });
        let mut template = realistic(replica("mix", app, &name), 12);
        if app >= nodes && backlog == Backlog::Crowded {
            template["spec"]["containers"][0]["resources"]["requests"]["cpu"] =
                (8 + app % 5 * 5).to_string().into();
        } else if app >= nodes {
            template["spec"]["containers"][0]["resources"]["requests"]["cpu"] =
                format!("{}m", 90_000 + app).into();
            if app % 2 == 0 {
                template["spec"]["nodeSelector"] = json!({"pool": format!("Pool-{}", app % 10)});
            }
        }
        let owned_by = |kind, name: &str| json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": true}]}});
        let spec = json!({"spec": {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}});
        let set = format!("{name}-v1");
        write(object("apps/v1", "Deployment", &name).with(spec.clone()));
        write(object("apps/v1", "ReplicaSet", &set).with(spec).with(owned_by("Deployment", &name)));
        for n in 0..replicas {
            let pod = template
                .clone()
                .with(owned_by("ReplicaSet", &set))
                .with(json!({"metadata": {"name": format!("{set}-{n}")}}));
            // Steps of ten keep an application in its pool, and spread it over the zones.
            let node = json!({"spec": {"nodeName": format!("node-{}", (app + n * 10) % nodes)}});
            write(if app < nodes { pod.with(running()).with(node) } else { pod });
        }
    }
    writeln!(file, "]}}").unwrap();
}

/// Runs a command on a cluster that `write` makes, and prints its row. `tenth` is the time at a tenth of the size.
fn measure(name: String, arguments: &str, answer: &str, tenth: &mut Option<f64>, write: impl Fn(&Path)) {
    let home = tempfile::tempdir().unwrap();
    let (dump, output) = (home.path().join("dump"), home.path().join("answer"));
    write(&dump);
    let start = Instant::now();
    #[expect(clippy::zombie_processes, reason = "wait4 reaps it, and gives its peak memory")]
    let child = isolated(support::BERTH, home.path())
        .args(arguments.split(' '))
        .arg("-f")
        .arg(&dump)
        .stdout(File::create(&output).unwrap())
        .spawn()
        .unwrap();
    // SAFETY: the structure is plain data, and the id is our own child's.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(child.id() as i32, &mut 0, 0, &mut usage);
        usage
    };
    let seconds = start.elapsed().as_secs_f64();
    let cpu: f64 = [usage.ru_utime, usage.ru_stime]
        .iter()
        .map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6)
        .sum();
    let output = std::fs::read_to_string(output).unwrap();
    assert!(output.starts_with(answer), "{name}: {output:.600}");
    if arguments.starts_with("plan") {
        // A quick plan is worth little unless it is also good, so its verdict and its distance from the bound are shown.
        eprintln!("{}", output.lines().take(3).collect::<Vec<_>>().join(" "));
    }
    row(&[
        name,
        (dump.metadata().unwrap().len() >> 20).to_string(),
        format!("{seconds:.1}"),
        format!("{cpu:.1}"),
        (usage.ru_maxrss >> 10).to_string(),
        format!("{:.1}", cpu / *tenth.get_or_insert(cpu)),
    ]);
}

fn main() {
    cap_memory(4 << 30);
    header(&["Input", "MiB", "Seconds", "CPU seconds", "Peak MiB", "Times a tenth"]);
    for format in ["JSON", "YAML"].into_iter().filter(|format| is_wanted(format)) {
        let mut tenth = None;
        for nodes in if is_quick() { [50, 500] } else { [500, 5000] } {
            let name = format!("{format}, {nodes} nodes, {} pods", nodes * 30);
            measure(name, "simulate", "1000 pods placed", &mut tenth, |path| {
                write_dump(path, format == "JSON", nodes)
            });
        }
    }
    let questions = [
        ("lose", "check --lose node", Backlog::None, "Passed"),
        ("triage", "explain --all", Backlog::Hopeless, "Stuck: "),
        ("plan grow", "plan grow", Backlog::Crowded, "Add "),
        ("plan shrink", "plan shrink", Backlog::None, "Remove "),
        ("plan insured", "plan shrink --lose topology.kubernetes.io/zone", Backlog::None, "Remove "),
        ("plan upgrade", "plan upgrade pool=pool-0", Backlog::None, "Replace "),
    ];
    for (word, arguments, backlog, answer) in questions.into_iter().filter(|(word, ..)| is_wanted(word)) {
        let mut tenth = None;
        for nodes in [100, 1000] {
            let pending = if backlog == Backlog::None { 0 } else { nodes * 5 };
            let name = format!("`{arguments}`, {nodes} nodes, {} pods and {pending} Pending", nodes * 30);
            let answer = if word == "triage" { format!("{answer}{} of", nodes / 5) } else { answer.into() };
            measure(name, arguments, &answer, &mut tenth, |path| write_workloads(path, nodes, backlog));
        }
    }
}
