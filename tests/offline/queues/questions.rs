//! What the read-only commands say about queues.

use super::*;
use crate::{berth, documents};

fn answer(arguments: &str, objects: &[Value]) -> Value {
    let finished = berth(&format!("{arguments} -f INPUT -o json"), documents(objects));
    serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{}", finished.stderr))
}

/// As a cluster would show it: `a` has all eight GPUs, and both queues have pods waiting.
fn cluster() -> Vec<Value> {
    let running = each(workers("a-old", 8, 1), on("n0"));
    let pods = [running, workers("a-new", 2, 1), workers("b", 8, 1), vec![worker("c-0", 1)]].concat();
    let stored = pods.into_iter().map(|pod| {
        let uid = pod["metadata"]["name"].clone();
        pod.with(json!({"metadata": {"uid": uid}}))
    });
    let queues =
        [queue("a", json!({})), queue("b", json!({})), queue("c", json!({"capability": of_gpus(0)}))];
    gpu_nodes(1, 8).into_iter().chain(queues).chain(stored).collect()
}

fn gpus_of(report: &Value, figure: &str) -> Vec<f64> {
    let named =
        |name: &str| report["queues"].as_array().unwrap().iter().find(|queue| queue["name"] == name).unwrap();
    ["a", "b"].map(|name| named(name)["resources"][GPU][figure].as_f64().unwrap()).into()
}

#[test]
fn queues_prints_the_tree_as_it_is() {
    let report = answer("queues", &cluster());
    let figures = ["share", "used", "borrowed", "waiting"].map(|figure| gpus_of(&report, figure));
    assert_eq!(figures, [[4.0, 4.0], [8.0, 0.0], [4.0, 0.0], [2.0, 8.0]]);
    insta::assert_snapshot!(
        berth("queues -f INPUT", documents(&[cluster(), vec![worker("typo-0", 1)]].concat())).stdout
    );
    assert!(berth("queues -f INPUT", documents(&gpu_nodes(1, 8))).stdout.starts_with("There are no queues"));
}

#[test]
fn simulate_shows_what_another_weight_would_take_back() {
    for (change, used) in [
        ("", [4.0, 4.0]),
        (" --queue b:weight=3", [2.0, 6.0]),
        (" --queue a:deserved.nvidia.com/gpu=6", [7.0, 1.0]),
    ] {
        let report = answer(&format!("simulate{change}"), &cluster());
        assert_eq!(
            (gpus_of(&report["queues"], "used"), &report["summary"]["evicted"]),
            (used.into(), &json!(used[1] as u32))
        );
    }
    for (change, error) in [
        ("b:wieght=3", "did you mean \"weight\""),
        ("b:weight=0", "positive"),
        ("bb:weight=2", "there is no queue"),
        ("b", "NAME:FIELD"),
    ] {
        let finished = berth(&format!("simulate -f INPUT --queue {change}"), documents(&cluster()));
        assert!(finished.code == Some(2) && finished.stderr.contains(error), "{}", finished.stderr);
    }
}

#[test]
fn explain_gives_the_place_in_line_and_what_the_job_waits_for() {
    let over = answer("explain a-new-1", &cluster());
    let (place, ahead) = (&over["queue"]["place"], &over["queue"]["queuesAhead"]);
    assert_eq!(
        (place, ahead, &over["queue"]["prospect"]),
        (&json!(2), &json!(["b", "c"]), &json!("overShare"))
    );
    let owed = answer("explain b-0", &cluster());
    assert_eq!((&owed["status"], owed["victims"].as_array().unwrap().len()), (&json!("preempts"), 1));
    let gang = answer(
        "explain b-job-0",
        &[cluster(), each(gang("b-job", 2, 1), json!({"metadata": {"uid": "x"}}))].concat(),
    );
    assert_eq!((&gang["gang"]["status"], &gang["queue"]["waitingJobs"]), (&json!("preempts"), &json!(9)));
    let limited = answer("explain c-0", &cluster());
    assert_eq!((&limited["reason"], &limited["fixes"]), (&json!("queue"), &json!([])));
    assert!(
        berth("explain a-new-1 -f INPUT", documents(&cluster()))
            .stdout
            .contains("In queue a, it is number 2 of 2 waiting jobs.")
    );
}

#[test]
fn capacity_stops_at_the_capability() {
    let cluster = [gpu_nodes(2, 8), vec![queue("a", json!({"capability": of_gpus(5)}))]].concat();
    let single = answer("capacity", &[cluster.clone(), workers("a", 1, 1)].concat());
    assert_eq!((&single["replicas"], &single["reason"]), (&json!(5), &json!("queue")));
    let member = with_gpus(Job::new(GangForm::Labels, "job", 2).member(0, "10m"), 1).with(in_queue("a"));
    assert_eq!(answer("capacity", &[cluster, vec![member]].concat())["gang"]["gangs"], 2);
}
