//! Capabilities, guarantees, and queues that cannot be used.

use kube_berth::model::{Kind, Visibility};

use super::*;

#[test]
fn a_capability_is_not_a_shortage_and_lets_the_next_pod_in_at_once() {
    let mut yard = yard(1, &[("a", json!({"capability": of_gpus(2)}))]);
    yard.add(workers("a", 4, 1)).run();
    assert_eq!(
        yard.says("a-2"),
        "QueueLimitReached: queue \"a\" would exceed its capability of 2 nvidia.com/gpu"
    );
    assert_eq!(yard.delete("a-0").run().bound, ["a-0", "a-1", "a-2"]);
    assert_eq!(yard.add([queue("a", json!({"capability": of_gpus(3)}))]).run().count("a"), 3);
}

#[test]
fn only_as_many_pods_ask_for_nodes_as_the_capability_would_let_start() {
    let mut yard = yard(1, &[("a", json!({"capability": of_gpus(12)}))]);
    yard.add(workers("a", 6, 4)).run();
    assert_eq!(
        ["a-2", "a-3", "a-5"].map(|pod| yard.reason(pod)),
        ["Unschedulable", "QueueLimitReached", "QueueLimitReached"]
    );
    yard.delete("a-2").run();
    assert_eq!(["a-3", "a-4"].map(|pod| yard.reason(pod)), ["Unschedulable", "QueueLimitReached"]);
}

#[test]
fn a_pod_that_is_only_over_its_share_is_unschedulable() {
    let mut yard = two_teams(1);
    yard.add([workers("a", 5, 1), workers("b", 5, 1)].concat()).wait(40);
    assert!(
        yard.says("a-4").starts_with("Unschedulable: 0/1 nodes are available: 1 Insufficient nvidia.com/gpu")
    );
}

#[test]
fn a_guarantee_is_not_lent() {
    let mut yard = yard(1, &[("a", json!({})), ("b", json!({"guarantee": {"resource": of_gpus(3)}}))]);
    assert_eq!(yard.add(workers("a", 8, 1)).run().count("a"), 5);
    assert!(yard.says("a-7").contains("guaranteed to other queues"));
    assert_eq!((yard.add(workers("b", 3, 1)).run().count("b"), yard.evicted.len()), (3, 0));
}

#[test]
fn priority_preempts_within_a_queue_that_is_at_its_capability() {
    let mut yard = yard(2, &[("a", json!({"capability": of_gpus(2)}))]);
    yard.add(workers("a", 2, 1)).run().add([worker("a-urgent", 1).with(priority(9))]).wait(3);
    // The victim counts until it has gone, although the nodes have room.
    assert_eq!((yard.evicted.len(), yard.count("a-urgent")), (1, 0));
    assert_eq!((yard.bury().run().count("a-urgent"), yard.evicted.len()), (1, 1));
}

#[test]
fn a_group_is_not_admitted_to_a_queue_that_could_never_start_it() {
    let mut yard = yard(4, &[("a", json!({"capability": of_gpus(4)}))]);
    let mut objects = gang("a-job", 2, 4);
    objects[0]["spec"]["minResources"] = of_gpus(8);
    yard.add(objects).wait(3);
    assert_eq!(yard.groups["a-job"].phase, "Pending");
    assert!(yard.says("a-job-1").starts_with("QueueLimitReached: the job needs 8 nvidia.com/gpu"));
    assert_eq!(yard.add([queue("a", json!({}))]).wait(3).groups["a-job"].phase, "Running");
}

#[test]
fn a_bad_queue_stops_only_its_own_pods_and_is_named() {
    let under = |parent| json!({"parent": parent});
    let specs = [
        ("good", json!({})),
        ("x", under("y")),
        ("y", under("x")),
        ("orphan", under("gone")),
        ("odd", json!({"capability": {"cpu": "lots"}})),
        ("org", json!({})),
        ("cores", json!({"capability": {"cores.deviceclass/gpu": "800"}})),
        ("child", under("org")),
        ("greedy", json!({"guarantee": {"resource": of_gpus(999)}})),
    ];
    let mut yard = yard(1, &specs);
    yard.add([
        queue("org", json!({})).with(json!({"status": {"state": "Closed"}})),
        queue("inner", json!({})),
        queue("leaf", under("inner")),
    ]);
    yard.add(
        ["good", "x", "orphan", "odd", "child", "greedy", "nowhere", "inner"].map(|name| worker(name, 1)),
    )
    .run();
    assert_eq!(yard.bound, ["good", "greedy"]);
    for (pod, start) in [
        ("x", "InvalidQueue: queue \"x\" cannot be used: its parents form a cycle: x > y > x"),
        ("orphan", "InvalidQueue: queue \"orphan\" cannot be used: the parent \"gone\" of"),
        ("odd", "InvalidQueue: queue \"odd\" cannot be used: spec.capability.cpu"),
        ("child", "QueueClosed: queue \"child\" is under \"org\", which is closed"),
        ("nowhere", "QueueNotFound"),
        ("inner", "InvalidQueue: queue \"inner\" has other queues under it"),
    ] {
        assert!(yard.says(pod).starts_with(start), "{}", yard.says(pod));
    }
    assert!(yard.figures("cores").problems[0].contains("is not counted"));
    assert!(
        yard.figures("greedy").problems[0].contains("guaranteed 999 nvidia.com/gpu, and the cluster has 8")
    );
    assert_eq!(
        yard.add([queue("y", json!({})), queue("org", json!({}))]).run().counts(["x", "child"]),
        [1, 1]
    );
}

#[test]
fn guarantees_that_add_up_to_more_than_the_cluster_are_scaled_and_lent() {
    let six = json!({"guarantee": {"resource": of_gpus(6)}});
    let mut yard = yard(1, &[("a", six.clone()), ("b", six), ("c", json!({}))]);
    assert_eq!(yard.add(workers("c", 8, 1)).run().count("c"), 8);
    assert!(
        yard.figures("a").problems[0].contains("guaranteed 12 nvidia.com/gpu in all")
            && yard.figures("c").problems.is_empty()
    );
    yard.add([workers("a", 8, 1), workers("b", 8, 1)].concat()).wait(31).bury().run();
    assert_eq!(yard.counts(["a", "b", "c"]), [4, 4, 0]);
}

#[test]
fn huge_numbers_and_deep_trees_do_no_harm() {
    let huge = json!({"memory": "8Ei", "cpu": "9e18"});
    let spec =
        json!({"weight": u32::MAX, "deserved": huge, "capability": huge, "guarantee": {"resource": huge}});
    let mut yard = yard(1, &[("a", spec.clone()), ("b", spec), ("q0", json!({}))]);
    yard.add((1..500).map(|n| queue(&format!("q{n}"), json!({"parent": format!("q{}", n - 1)}))));
    yard.add((0..4).map(|n| pod(&format!("giant-{n}"), "9e18").with(in_queue(["a", "b"][n % 2]))));
    assert_eq!(yard.add([worker("a-0", 1), worker("q499", 1)]).wait(70).bound, ["a-0"]);
    assert!(yard.says("q499").contains("more than 16 levels"));
}

#[test]
fn an_idle_guarantee_does_not_turn_a_capability_into_a_shortage() {
    let (a, b) = (json!({"reclaimable": false}), json!({"capability": of_gpus(1)}));
    let mut yard = yard(1, &[("a", a), ("b", b), ("g", json!({"guarantee": {"resource": of_gpus(1)}}))]);
    yard.add([worker("a-0", 7)]).run().add(workers("b", 2, 1)).wait(5);
    assert_eq!([yard.reason("b-0"), yard.reason("b-1")], ["Unschedulable", "QueueLimitReached"]);
    assert!(!yard.figures("b").longest_wait.is_zero());
    assert_eq!(yard.delete("a-0").wait(11).count("b"), 1);
}

#[test]
fn a_pod_in_a_queue_waits_until_the_queues_have_been_read() {
    let mut yard = yard(1, &[]);
    let show = |yard: &mut Yard, visibility| {
        let mut features = yard.engine.state().features.clone();
        features.set_visibility(Kind::Queue, visibility);
        yard.engine.set_features(features, yard.now);
    };
    show(&mut yard, Visibility::Interrupted);
    yard.add(workers("a", 2, 1)).add([pod("web", "1")]).wait(1);
    assert_eq!(yard.counts(["a", "web"]), [0, 1]);
    yard.add([queue("a", json!({"capability": of_gpus(1)}))]);
    show(&mut yard, Visibility::Current);
    assert_eq!(yard.wait(11).count("a"), 1);
}
