//! The shipped binary on a dump as kubectl prints it, at full size and at a tenth.

mod common;
#[path = "../tests/support/mod.rs"]
mod support;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Instant;

use common::{header, is_quick, is_wanted, realistic, replica, row, varied_node};
use serde_json::{Value, json};
use support::objects::Merge;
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

fn main() {
    cap_memory(4 << 30);
    header(&["Dump", "MiB", "Seconds", "Peak MiB", "Times a tenth"]);
    for format in ["JSON", "YAML"].into_iter().filter(|format| is_wanted(format)) {
        let mut tenth = None;
        for nodes in if is_quick() { [50, 500] } else { [500, 5000] } {
            let home = tempfile::tempdir().unwrap();
            let (dump, answer) = (home.path().join("dump"), home.path().join("answer"));
            write_dump(&dump, format == "JSON", nodes);
            let start = Instant::now();
            #[expect(clippy::zombie_processes, reason = "wait4 reaps it, and gives its peak memory")]
            let child = isolated(support::BERTH, home.path())
                .args(["simulate", "-f"])
                .arg(&dump)
                .stdout(File::create(&answer).unwrap())
                .spawn()
                .unwrap();
            // SAFETY: the structure is plain data, and the id is our own child's.
            let usage = unsafe {
                let mut usage: libc::rusage = std::mem::zeroed();
                libc::wait4(child.id() as i32, &mut 0, 0, &mut usage);
                usage
            };
            let seconds = start.elapsed().as_secs_f64();
            assert!(std::fs::read_to_string(answer).unwrap().starts_with("1000 pods placed"));
            let (name, size) = (
                format!("{format}, {nodes} nodes, {} pods", nodes * 30),
                dump.metadata().unwrap().len() >> 20,
            );
            row(&[
                name,
                size.to_string(),
                format!("{seconds:.1}"),
                (usage.ru_maxrss >> 10).to_string(),
                format!("{:.1}", seconds / *tenth.get_or_insert(seconds)),
            ]);
        }
    }
}
