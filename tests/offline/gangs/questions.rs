//! What the read-only commands say about gangs.

use kube_berth::model::GangForm::{Coscheduling, Volcano};
use serde_json::{Value, json};

use crate::support::gangs::*;
use crate::{berth, documents};

fn answer(arguments: &str, objects: &[Value]) -> Value {
    let finished = berth(&format!("{arguments} -f INPUT -o json"), documents(objects));
    serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{}", finished.stderr))
}

fn cluster(more: Vec<Value>) -> Vec<Value> {
    [vec![racked("a-1-x", 2), racked("a-2-x", 2), racked("a-2-y", 1)], more].concat()
}

#[test]
fn explain_says_how_many_fit_where_and_which_fixes_work() {
    let objects = cluster(Job::new(Volcano, "job", 5).all(5, "1", requires(RACK)));
    for reference in ["podgroup/job", "job-0"] {
        let answer = answer(&format!("explain {reference}"), &objects);
        let gang = &answer["gang"];
        // The pod would fit by itself, which must not pass for good news.
        assert_eq!((&answer["status"], &gang["status"]), (&json!("pending"), &json!("short")));
        assert_eq!((&gang["fitting"], &gang["bestDomain"]), (&json!(3), &json!("example.com/rack=2")));
        assert!(gang["message"].as_str().unwrap().contains("For job-3, 0/3 nodes are available: "));
        let fixes = [
            "add 1 node like a-2-x to example.com/rack=2",
            "prefer one example.com/rack instead of requiring it",
            "lower the minimum to 3, if the job can run with that many",
        ];
        assert_eq!(gang["fixes"], json!(fixes));
    }
    let text = berth("explain gang/tune -f examples/gangs", "").stdout;
    assert!(
        text.starts_with("The gang default/tune cannot start.") && text.contains("add 1 node like rack2-a"),
        "{text}"
    );
}

#[test]
fn simulate_places_whole_gangs_and_says_why_the_others_wait() {
    let jobs = [("a", 3, 3), ("b", 3, 3), ("c", 2, 1)];
    let jobs =
        jobs.map(|(name, minimum, count)| Job::new(Coscheduling, name, minimum).all(count, "1", json!({})));
    let report = answer("simulate", &cluster(jobs.concat()));
    for pod in report["pods"].as_array().unwrap() {
        let said = pod["message"].as_str().unwrap_or_default();
        match &pod["name"].as_str().unwrap()[..1] {
            "a" => assert!(pod["node"].is_string(), "{pod}"),
            "b" => assert!(said.contains("needs room for 3 members, and there is room for 2"), "{pod}"),
            _ => assert!(said.contains("is waiting for 1 more"), "{pod}"),
        }
    }
    assert_eq!(report["pods"].as_array().unwrap().len(), 7);
}

#[test]
fn capacity_counts_whole_gangs() {
    let answer = answer("capacity", &cluster(Job::new(Volcano, "job", 2).all(1, "1", requires(RACK))));
    assert_eq!((&answer["replicas"], &answer["gang"]), (&json!(4), &json!({"gangs": 2, "size": 2})));
}
