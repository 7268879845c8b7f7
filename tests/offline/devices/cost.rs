//! Claims that are costly to allocate. The engine counts its steps, so these tests count slices and read no clock.

use super::*;
use crate::support::devices::*;
use crate::support::objects::{Merge, gpus, on, pod, priority};

const GPU: &str = "device.attributes['gpu.example.com']";

/// Nodes with `count` GPUs that each have a UUID. Only the last node's are of the model `h100`.
fn fleet(nodes: usize, count: usize) -> Vec<Value> {
    let mut objects = Vec::new();
    for n in 0..nodes {
        let model = if n + 1 == nodes { "h100" } else { "a100" };
        let device = |at: usize| {
            let uuid = format!("GPU-{n:08x}-{at:04x}-4000-8000-{at:012x}");
            json!({"name": format!("gpu-{at}"), "attributes": {"uuid": {"string": uuid}, "model": {"string": model}}})
        };
        objects.extend([node(&format!("n{n}"), 8), slice(&format!("n{n}"), (0..count).map(device))]);
    }
    objects
}

/// Schedules a pod, and returns its node and how many slices of searching it took.
fn slices_taken(engine: &mut Engine, claim: &Value) -> (String, usize) {
    upsert(engine, claim);
    upsert(engine, &user_of(claim["metadata"]["name"].as_str().unwrap()));
    let slices = std::iter::from_fn(|| engine.schedule_next(NOW)).count();
    let actions: Vec<_> = engine.take_actions().collect();
    let [placement] = prepared(&actions)[..] else { panic!("{actions:?}") };
    (placement.node.to_string(), slices)
}

/// A selector that takes tens of thousands of steps on each device.
fn slow_selector() -> Value {
    selecting(&format!("lists.range(4000).all(n, n >= 0) && {GPU}.model == 'h100'"))
}

#[test]
fn ordinary_selectors_and_requests_take_one_slice() {
    let mut engine = cluster(34, fleet(200, 8));
    let uuid = format!(r"{GPU}.uuid.matches('^GPU-\\w{{8}}-\\w{{4}}-\\w{{4}}-\\w{{4}}-\\w{{12}}$')");
    assert_eq!(slices_taken(&mut engine, &claim_of("regex", [selecting(&uuid)])).1, 1);
    let exists = selecting(&format!("['h100', 'h200'].exists(m, {GPU}.model == m)"));
    assert_eq!(slices_taken(&mut engine, &claim_of("exists", [exists])), ("n199".into(), 1));

    let mut engine = cluster(34, fleet(200, 7).into_iter().chain([gpus("n150", 8)]));
    assert_eq!(slices_taken(&mut engine, &claim_of("eight", vec![json!({}); 8])), ("n150".into(), 1));
}

#[test]
fn a_long_search_lets_other_pods_by_and_resumes_by_itself() {
    // One node alone takes several slices.
    let mut engine = cluster(34, fleet(2, 48));
    for object in [claim_of("slow", [slow_selector()]), user_of("slow"), pod("other", "1")] {
        upsert(&mut engine, &object);
    }
    let (mut attempts, mut order) = (0, Vec::new());
    while engine.schedule_next(NOW).is_some() {
        attempts += 1;
        for action in engine.take_actions() {
            let (Action::Prepare(placement) | Action::Bind(placement)) = action else { panic!("{action:?}") };
            order.push((placement.pod.key.name.to_string(), attempts));
        }
    }
    assert_eq!(order, [("other".into(), 2), ("slow".into(), attempts)]);
    assert!(attempts > 4, "{attempts}");
}

#[test]
fn a_long_search_still_finds_the_node_on_which_to_preempt() {
    let fillers = ["a", "n0", "n1", "n2"].map(|node| pod(&format!("filler-{node}"), "8").with(on(node)));
    let mut engine = cluster(34, fleet(3, 16).into_iter().chain(fillers));
    upsert(&mut engine, &claim_of("slow", [slow_selector()]));
    upsert(&mut engine, &user_of("slow").with(priority(10)));
    assert!(std::iter::from_fn(|| engine.schedule_next(NOW)).count() > 3);
    assert!(engine.take_actions().any(|action| matches!(action, Action::Evict { node, .. } if node == "n2")));
}

#[test]
fn requests_that_cannot_all_be_met_are_refused_without_trying_every_order() {
    let numbered = |at: usize| json!({"name": format!("gpu-{at}"), "attributes": {"at": {"int": at}, "numa": {"int": at / 3}}});
    let all_but = |at: usize| selecting(&format!("{GPU}.at != {at}"));
    let same_numa =
        json!({"spec": {"devices": {"constraints": [{"matchAttribute": "gpu.example.com/numa"}]}}});
    let uneven = (0..12).map(|at| shareable(&format!("gpu-{at}"), &format!("{}Gi", 80 + at)));
    let sets = (0..8).map(|gpu| counter_set(&format!("gpu-{gpu}"), "80Gi")).collect();
    let halves =
        (0..24).map(|at| partition(&format!("half-{at}"), &format!("gpu-{}", at / 3), "40Gi")).collect();
    for (name, supply, claim) in [
        ("equal", vec![gpus("a", 24)], claim_of("c", vec![json!({}); 25])),
        ("unequal", vec![slice("a", (0..24).map(numbered))], claim_of("c", (0..25).map(all_but))),
        ("counted", vec![gpus("a", 31)], claim_of("c", vec![json!({"count": 16}); 2])),
        (
            "matched",
            vec![slice("a", (0..128).map(numbered))],
            claim_of("c", (0..4).map(all_but)).with(same_numa),
        ),
        ("shares", vec![slice("a", uneven)], claim_of("c", vec![share_of("50Gi"); 13])),
        ("partitions", partitioned("a", sets, halves).into(), claim_of("c", [json!({"count": 17})])),
    ] {
        let message = outcome(&mut cluster(36, supply), &claim);
        assert!(message.contains("1 cannot allocate all claims"), "{name}: {message}");
    }
}

#[test]
fn a_search_that_would_never_end_times_out_as_the_release_says() {
    // No two of these shares fit on one device, and no two shares or devices are alike.
    let supply = slice("a", (0..14).map(|at| shareable(&format!("gpu-{at}"), &format!("{}Gi", 80 + at))));
    let claim = claim_of("c", (0..15).map(|at| share_of(&format!("{}Gi", 50 + at))));
    let in_release = |minor| {
        let features = Features::of(Release::v1(minor), &GATES).unwrap();
        outcome(&mut cluster_with(Options::default(), features, [supply.clone()]), &claim)
    };
    assert!(in_release(35).starts_with("0/1 nodes are available: 1 timed out trying to allocate devices."));
    assert_eq!(
        in_release(36),
        "running \"DynamicResources\" filter plugin: node a: timed out trying to allocate devices"
    );
}

#[test]
fn a_selector_that_cannot_be_compiled_fails_only_its_own_claim() {
    let mut engine = cluster(34, [gpus("a", 2)]);
    for source in ["(".repeat(10_000), "1+".repeat(5000) + "1", "'\\u12".into(), "a.b(".into(), String::new()]
    {
        let message = outcome(&mut engine, &claim_of("bad", [selecting(&source)]));
        assert!(message.contains("claim default/bad: selector #0: CEL compile error: "), "{message}");
        assert_eq!(outcome(&mut engine, &claim_of("good", [json!({})])), "a");
    }
}
