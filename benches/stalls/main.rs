//! Whether one tenant's costly pod holds up everybody else's. On a real API server, it times an ordinary
//! pod that is created just after the costly one, and fails if that takes over 100 ms longer than usual.

#[path = "../common/mod.rs"]
mod common;
mod inputs;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use common::{header, is_quick, is_wanted, row};
use http::Method;
use inputs::{Case, Outcome, SCENES};
use serde_json::{Value, json};
use support::client::{RUNTIME, collection_of, name, path_of};
use support::objects::{Merge, pod};
use support::pause;
use support::plane::{PODS, Plane, condition, node_of};
use support::process::cap_memory;

const MAX_DELAY: Duration = Duration::from_millis(100);
/// A pod that has waited this long is given up, and its case fails.
const PATIENCE: Duration = Duration::from_secs(30);
const ROUNDS: usize = 3;
/// The usual time is the median of this many pods in each round.
const USUAL_SAMPLES: usize = 5;

fn fresh_word() -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    format!("w{}x", NEXT.fetch_add(1, Ordering::Relaxed))
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// The time from sending an ordinary pod to reading that it is bound.
fn time_ordinary_pod(plane: &Plane) -> Duration {
    let tolerant = json!({"spec": {"tolerations": [{"operator": "Exists"}]}});
    let pod = pod(&format!("ordinary-{}", fresh_word()), "1m").with(tolerant);
    let start = Instant::now();
    plane.api.create(&pod);
    while node_of(&plane.pod(name(&pod))).is_none() && start.elapsed() < PATIENCE {
        pause(2);
    }
    let elapsed = start.elapsed();
    plane.api.delete(&path_of(&pod));
    elapsed
}

/// Sends a write without decoding the reply, which for a large pod would give the scheduler a head start.
fn send(plane: &Plane, method: Method, path: &str, body: &Value) {
    RUNTIME.block_on(plane.api.0.send(method, path, body)).unwrap();
}

/// Waits until the pod has the outcome, and returns whether it got it in time.
fn reaches(plane: &Plane, pod: &Value, outcome: Outcome) -> bool {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        let pod = plane.pod(name(pod));
        if node_of(&pod).is_some() {
            return outcome == Outcome::Bound;
        }
        if outcome == Outcome::Refused && condition(&pod, "PodScheduled")["reason"] == "Unschedulable" {
            return true;
        }
        pause(100);
    }
    false
}

/// How long an ordinary pod took at three moments.
struct Round {
    usual: Duration,
    after_creation: Duration,
    after_update: Duration,
    has_right_outcome: bool,
}

fn round(plane: &Plane, case: &Case) -> Round {
    // Collecting its garbage takes the API server longer than the delay that is being measured.
    RUNTIME.block_on(plane.api.0.get_bytes("/debug/pprof/heap?gc=1")).unwrap();
    let usual = median((0..USUAL_SAMPLES).map(|_| time_ordinary_pod(plane)).collect());

    let label = json!({"metadata": {"labels": {"costly": "yes"}}});
    let objects = (case.objects)(&fresh_word()).into_iter().map(|object| object.with(label.clone()));
    let (mut pods, claims): (Vec<_>, Vec<_>) = objects.partition(|object| object["kind"] == "Pod");
    let last = pods.pop().unwrap();
    plane.api.create_all(claims);
    for pod in pods.iter().chain([&last]) {
        send(plane, Method::POST, &collection_of(pod), pod);
    }
    let after_creation = time_ordinary_pod(plane);
    let has_right_outcome = reaches(plane, &last, case.outcome);

    // A new label may change where a pod fits and what it repels, so the scheduler must look at it again.
    send(plane, Method::PATCH, &path_of(&last), &json!({"metadata": {"labels": {"edited": "yes"}}}));
    let after_update = time_ordinary_pod(plane);

    plane.api.delete(&format!("{PODS}?labelSelector=costly"));
    Round { usual, after_creation, after_update, has_right_outcome }
}

/// Prints the case's row, and returns whether it passes.
fn try_case(plane: &Plane, case: &Case) -> bool {
    let rounds: Vec<_> = (0..ROUNDS).map(|_| round(plane, case)).collect();
    let median_of = |time: fn(&Round) -> Duration| median(rounds.iter().map(time).collect());
    let usual = median_of(|round| round.usual);
    let after_creation = median_of(|round| round.after_creation);
    let after_update = median_of(|round| round.after_update);
    let failure = if rounds.iter().any(|round| !round.has_right_outcome) {
        Some(format!("FAILED: the costly pod was not {:?}", case.outcome))
    } else if after_creation.max(after_update) > usual + MAX_DELAY {
        Some("FAILED".into())
    } else {
        None
    };
    let passes = failure.is_none();
    let [usual, after_creation, after_update] =
        [usual, after_creation, after_update].map(|time| time.as_millis().to_string());
    row(&[case.name.into(), usual, after_creation, after_update, failure.unwrap_or("ok".into())]);
    passes
}

fn main() -> ExitCode {
    cap_memory(12 << 30);
    header(&["Case", "Usual ms", "After its creation", "After an update to it", "Result"]);
    // No controller frees the devices of deleted pods, so the cluster must have enough for every round.
    let nodes = if is_quick() { 300 } else { 2000 };
    let mut passes = true;
    for scene in &SCENES {
        let cases: Vec<_> = scene.cases.iter().filter(|case| is_wanted(case.name)).collect();
        if cases.is_empty() {
            continue;
        }
        let plane = Plane::start();
        plane.api.create_all((scene.cluster)(nodes));
        let _scheduler = plane.berth(&[]);
        for case in cases {
            passes &= try_case(&plane, case);
        }
    }
    if passes { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
