//! Two schedulers on the same nearly full nodes: how often they overfill one, and whether we say so.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::common::{header, row};
use crate::lap::{clean, in_lap};
use crate::support::client::{name, text};
use crate::support::objects::{Merge, node, on, pod};
use crate::support::plane::{PODS, Plane, node_of};
use crate::support::{pause, until};

const NODES: usize = 50;
const RIVAL: &str = "rival";

/// Every pod takes one CPU, and each node has one free, so there is room for them all.
fn overfilled(plane: &Plane, gap_ms: u64) -> Vec<Vec<Value>> {
    let owned = |n: usize| json!({"spec": {"schedulerName": (["kube-berth", RIVAL][n % 2])}});
    let pods = (0..NODES).map(|n| in_lap(pod("new", "1").with(owned(n))));
    match gap_ms {
        0 => plane.api.create_all(pods),
        _ => pods.for_each(|pod| (drop(plane.api.create(&pod)), pause(gap_ms)).0),
    }
    plane.await_replicas("new", NODES, 0);
    let mut by_node: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for pod in plane.api.list(&format!("{PODS}?labelSelector=lap")) {
        by_node.entry(node_of(&pod).unwrap().to_owned()).or_default().push(pod);
    }
    by_node.into_values().filter(|pods| pods.len() > 1).collect()
}

pub fn compare(rounds: usize) {
    header(&[
        "Beside kube-scheduler",
        "Pods arrive",
        "Pods",
        "Nodes overfilled",
        "For each 100 pods",
        "Reported",
    ]);
    let plane = Plane::start();
    let full = |n| {
        pod(&format!("old-{n}"), "3")
            .with(on(&format!("node-{n}")))
            .with(json!({"spec": {"schedulerName": "none"}}))
    };
    plane.api.create_all((0..NODES).flat_map(|n| [node(&format!("node-{n}"), 4), full(n)]));
    let upstream =
        |name| plane.spawn(plane.upstream_command(json!({"profiles": [{"schedulerName": name}]}), &[]));
    let _rival = upstream(RIVAL);
    for is_ours in [false, true] {
        let _second = if is_ours { plane.berth(&[]) } else { upstream("kube-berth") };
        let is_reported = |pods: &[Value]| {
            plane
                .events("NodeOvercommitted")
                .iter()
                .any(|event| pods.iter().any(|pod| name(pod) == text(&event["regarding"]["name"])))
        };
        // The first round only waits for both to start.
        for (arrival, gap_ms, rounds) in
            [("", 0, 1), ("All at once", 0, rounds), ("20 a second", 50, rounds.div_ceil(4))]
        {
            let (mut found, mut reported) = (0, 0);
            for _ in 0..rounds {
                for pods in overfilled(&plane, gap_ms) {
                    found += 1;
                    if is_ours && pods.iter().any(|pod| pod["spec"]["schedulerName"] != RIVAL) {
                        until("an overcommit to be reported", || is_reported(&pods));
                        reported += 1;
                    }
                }
                clean(&plane);
            }
            if !arrival.is_empty() {
                row(&[
                    if is_ours { "kube-berth" } else { "kube-scheduler" }.into(),
                    arrival.into(),
                    (rounds * NODES).to_string(),
                    found.to_string(),
                    format!("{:.1}", 100.0 * f64::from(found) / (rounds * NODES) as f64),
                    reported.to_string(),
                ]);
            }
        }
    }
}
