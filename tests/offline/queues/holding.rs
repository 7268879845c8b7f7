//! Holding room for a job that starves.

use super::*;

/// Small jobs fill the node, and `a-big` has been waiting for all of it since before more of them came.
fn starving(more: Value) -> Yard {
    let mut yard = two_teams(1);
    yard.add(each(workers("a-old", 8, 1), more)).run().add(gang("a-big", 2, 4)).run();
    yard
}

fn is_held(yard: &mut Yard) -> bool {
    yard.engine.queue_report(yard.now).unwrap().hold.is_some()
}

#[test]
fn after_a_minute_small_jobs_no_longer_take_the_room_that_a_gang_waits_for() {
    let mut yard = starving(json!({}));
    yard.add(workers("a-new", 9, 1)).wait(58).end_one("a-old").run();
    assert_eq!(yard.count("a-new"), 1);
    yard.wait(4);
    for _ in 0..7 {
        yard.end_one("a-old").wait(1);
    }
    assert_eq!(yard.count("a-new"), 1);
    assert!(
        yard.add([worker("a-late", 1)])
            .run()
            .says("a-late")
            .ends_with("held for a job that has waited longer.")
    );
    assert_eq!(yard.end_one("a-new").run().count("a-big"), 2);
    assert!(!is_held(&mut yard) && yard.evicted.is_empty());
}

#[test]
fn nothing_is_held_while_a_deployment_is_in_the_way_or_for_a_gang_that_cannot_fit() {
    let mut yard = starving(owned_by("ReplicaSet"));
    assert!(!is_held(yard.wait(70)));
    let mut yard = two_teams(1);
    yard.add(workers("a", 8, 1))
        .run()
        .add(gang("a-huge", 3, 4))
        .add([worker("a-web", 1).with(owned_by("ReplicaSet"))]);
    assert!(!is_held(yard.wait(70)));
}

#[test]
fn held_room_is_open_to_pods_that_cannot_delay_the_gang() {
    let deadline = |seconds: u32| json!({"spec": {"activeDeadlineSeconds": seconds}});
    let mut yard = starving(deadline(1000));
    yard.wait(62);
    (0..6).for_each(|_| _ = yard.end_one("a-old"));
    let outsider = |name| with_gpus(pod(name, "10m"), 1);
    yard.add([
        worker("b-short", 1).with(deadline(900)),
        worker("b-long", 1).with(deadline(990)),
        worker("b-endless", 1),
        outsider("web"),
    ]);
    yard.add([
        outsider("daemon").with(owned_by("DaemonSet")),
        outsider("dns").with(priority(2_000_000_000)),
        worker("a-humble", 1).with(priority(-1)),
    ]);
    yard.run();
    assert_eq!(yard.counts(["b-short", "daemon", "dns", "a-humble"]), [1; 4]);
    assert_eq!(yard.counts(["b-long", "b-endless", "web"]), [0; 3]);
}

#[test]
fn a_hold_that_makes_no_progress_expires() {
    let config = with_queue_args(json!({"holdAfter": "5s", "holdTimeout": "20s"}));
    let mut yard = Yard::configured(config, Options::default(), gpu_nodes(1, 8));
    yard.add([queue("a", json!({}))]).add(workers("a-old", 6, 1)).run().add(gang("a-big", 2, 4)).wait(7);
    assert_eq!(yard.add([worker("a-new", 1)]).wait(13).end_one("a-old").wait(18).count("a-new"), 0);
    assert_eq!(yard.wait(4).count("a-new"), 1);
    assert_eq!(yard.engine.queue_report(yard.now).unwrap().expired_holds, 1);
}

#[test]
fn room_under_a_capability_is_held_too() {
    let mut yard = yard(4, &[("a", json!({"capability": of_gpus(4)}))]);
    yard.add(workers("a-old", 4, 1))
        .run()
        .add(gang("a-big", 2, 2))
        .wait(5)
        .add(workers("a-new", 4, 1))
        .wait(57);
    for _ in 0..4 {
        yard.end_one("a-old").wait(1);
    }
    assert_eq!(yard.counts(["a-big", "a-new"]), [2, 0]);
}

#[test]
fn the_room_is_given_up_when_the_gang_goes() {
    let mut yard = starving(json!({}));
    yard.wait(62)
        .end_one("a-old")
        .add([worker("b-0", 1).with(json!({"spec": {"preemptionPolicy": "Never"}}))])
        .run();
    assert_eq!(yard.count("b"), 0);
    assert_eq!(yard.delete("a-big-0").delete("a-big-1").run().count("b"), 1);
}
