//! What the shipped binary costs on a cluster and on one ten times as large, for inputs that tempt a
//! scheduler to look at every node for every pod. It fails if CPU time or memory grows more than 15 times.

#[path = "../common/mod.rs"]
mod common;
mod inputs;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use common::{header, is_quick, is_wanted, row};
use inputs::{CASES, Case, leaving_node};
use support::objects::pod;
use support::plane::{PODS, Plane, condition};
use support::process::{cap_memory, isolated};
use support::{BERTH, pause, until};

const MAX_GROWTH: f64 = 15.0;
/// Each figure is the least of this many runs, since other work on the machine can only add to it.
const RUNS: usize = 3;
/// A run is stopped after this much CPU time, and the benchmark fails.
const MAX_CPU_SECONDS: u64 = 120;

#[derive(Clone, Copy)]
struct Cost {
    cpu: Duration,
    peak_bytes: u64,
}

/// Runs a command to its end. Its output goes to the file `answer` in `home`.
fn run(arguments: &str, home: &Path) -> Cost {
    let mut command = isolated(BERTH, home);
    command.args(arguments.split(' ')).arg("-f").arg(home.join("cluster.json"));
    command.stdout(File::create(home.join("answer")).unwrap());
    // SAFETY: setrlimit only reads its argument, and is async-signal-safe.
    unsafe {
        command.pre_exec(|| {
            libc::setrlimit(
                libc::RLIMIT_CPU,
                &libc::rlimit { rlim_cur: MAX_CPU_SECONDS, rlim_max: MAX_CPU_SECONDS },
            );
            Ok(())
        });
    }
    #[expect(clippy::zombie_processes, reason = "wait4 reaps it, and gives what it used")]
    let child = command.spawn().unwrap();
    // SAFETY: the structure is plain data, and the id is our own child's.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(child.id() as i32, &mut 0, 0, &mut usage);
        usage
    };
    let duration = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    Cost {
        cpu: duration(usage.ru_utime) + duration(usage.ru_stime),
        peak_bytes: (usage.ru_maxrss as u64) << 10,
    }
}

fn offline(case: &Case, nodes: usize) -> Cost {
    let home = tempfile::tempdir().unwrap();
    let mut file = BufWriter::new(File::create(home.path().join("cluster.json")).unwrap());
    (case.cluster)(nodes, &mut |object| writeln!(file, "{object}").unwrap());
    file.flush().unwrap();
    let mut least = Cost { cpu: Duration::MAX, peak_bytes: u64::MAX };
    for _ in 0..RUNS {
        let cost = run(case.arguments, home.path());
        let answer = std::fs::read_to_string(home.path().join("answer")).unwrap();
        assert!(answer.starts_with(&(case.answer)(nodes)), "{} on {nodes} nodes: {answer:.200}", case.name);
        least = Cost { cpu: least.cpu.min(cost.cpu), peak_bytes: least.peak_bytes.min(cost.peak_bytes) };
    }
    least
}

/// The scheduler on a real API server, from its start until two pods for each node say why they are Pending.
fn live_pending_taints(nodes: usize) -> Cost {
    let plane = Plane::start();
    plane.api.create_all((0..nodes).map(leaving_node));
    plane.api.create_all((0..2 * nodes).map(|n| pod(&format!("web-{n}"), "100m")));
    let berth = plane.berth(&[]);
    until("every pod to be refused", || {
        pause(1000);
        plane.api.list(PODS).iter().all(|pod| condition(pod, "PodScheduled")["reason"] == "Unschedulable")
    });
    until("every Event", || plane.events("FailedScheduling").len() >= 2 * nodes);
    Cost { cpu: berth.cpu_time(), peak_bytes: berth.memory("VmHWM") }
}

/// Prints a row for `nodes` and ten times as many, and returns whether the growth is within the limit.
fn compare(name: &str, nodes: usize, measure: impl Fn(usize) -> Cost) -> bool {
    let (small, large) = (measure(nodes), measure(10 * nodes));
    let cpu_growth = large.cpu.div_duration_f64(small.cpu);
    let memory_growth = large.peak_bytes as f64 / small.peak_bytes as f64;
    let passes = cpu_growth <= MAX_GROWTH && memory_growth <= MAX_GROWTH;
    row(&[
        name.into(),
        format!("{nodes} / {}", 10 * nodes),
        format!("{} / {}", small.cpu.as_millis(), large.cpu.as_millis()),
        format!("{cpu_growth:.1}"),
        format!("{} / {}", small.peak_bytes >> 20, large.peak_bytes >> 20),
        format!("{memory_growth:.1}"),
        if passes { "ok" } else { "FAILED" }.into(),
    ]);
    passes
}

fn main() -> ExitCode {
    cap_memory(8 << 30);
    header(&["Case", "Nodes", "CPU ms", "Times", "Peak MiB", "Times", "Result"]);
    let nodes = if is_quick() { 100 } else { 500 };
    let mut passes = true;
    // A child's peak memory starts from that of this process, so the case that makes this one large is last.
    for case in CASES.iter().filter(|case| is_wanted(case.name)) {
        passes &= compare(case.name, nodes, |nodes| offline(case, nodes));
    }
    if is_wanted("live-taints") {
        passes &= compare("live-taints", nodes / 5, live_pending_taints);
    }
    if passes { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
