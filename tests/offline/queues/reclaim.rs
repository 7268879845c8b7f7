//! Lending, and taking back.

use kube_berth::model::{Change, Object};

use super::*;
use crate::support::objects::{budget, device_claim, device_class, gpus, uses_device};

#[test]
fn idle_room_is_lent_and_taken_back_once_the_borrowers_have_had_30_seconds() {
    let mut yard = two_teams(2);
    yard.add(workers("a", 20, 1)).run().add(workers("b", 20, 1)).wait(29);
    assert_eq!((yard.count("a"), yard.gpus("a").borrowed, yard.evicted.len()), (16, 8.0, 0));
    assert_eq!(yard.wait(2).evicted.len(), 8);
    // The giver has pods waiting, and none of them gets the room.
    assert_eq!(yard.bury().wait(100).counts(["a", "b"]), [8, 8]);
    assert_eq!((yard.evicted.len(), yard.figures("a").reclaimed_pods), (8, 8));
}

#[test]
fn a_job_that_ran_long_before_the_scheduler_started_is_not_safe() {
    let options =
        Options { wall_clock: Some(|| "2030-01-01T00:10:00Z".parse().unwrap()), ..Options::default() };
    let since = |name, time: &str| {
        worker(name, 4)
            .with(on("n0"))
            .with(json!({"status": {"startTime": format!("2030-01-01T00:{time}Z")}}))
    };
    let mut yard = Yard::configured(json!({}), options, gpu_nodes(1, 8));
    yard.add([
        since("a-old", "00:00"),
        since("a-new", "09:50"),
        queue("a", json!({})),
        queue("b", json!({})),
        worker("b-0", 4),
    ]);
    assert_eq!(yard.run().evicted, ["a-old"]);
}

#[test]
fn nothing_is_taken_for_a_job_that_would_exceed_its_share_or_still_not_fit() {
    let mut yard = two_teams(2);
    yard.add(workers("a", 20, 1)).wait(31).add(gang("b-big", 3, 4));
    yard.add([worker("b-picky", 1).with(json!({"spec": {"nodeSelector": {"no": "where"}}}))]).wait(5);
    assert_eq!(yard.evicted.len(), 0);
}

#[test]
fn a_queue_that_is_not_reclaimable_keeps_what_it_has_and_priority_does_not_cross_queues() {
    let mut yard = yard(1, &[("a", json!({"reclaimable": false})), ("b", json!({}))]);
    yard.add(workers("a", 8, 1)).wait(31).add([worker("b-0", 1).with(priority(1000))]).wait(5);
    assert_eq!(yard.evicted.len(), 0);
    assert_eq!(yard.add([queue("a", json!({}))]).wait(2).evicted.len(), 1);
}

#[test]
fn a_gang_reclaims_with_a_whole_plan_and_goes_whole_as_a_victim() {
    let mut yard = two_teams(2);
    yard.add([gang("a-one", 2, 4), gang("a-two", 2, 4)].concat()).wait(31).add(gang("b-job", 2, 4)).wait(3);
    assert!(
        yard.evicted == ["a-one-0", "a-one-1"] || yard.evicted == ["a-two-0", "a-two-1"],
        "{:?}",
        yard.evicted
    );
    assert_eq!((yard.bury().wait(3).count("b"), yard.evicted.len()), (2, 2));
}

#[test]
fn siblings_reclaim_their_parents_capability_although_the_nodes_have_room() {
    let under = json!({"parent": "org"});
    let specs = [("org", json!({"capability": of_gpus(4)})), ("a", under.clone()), ("b", under)];
    for taker in [workers("b", 2, 1), gang("b-job", 2, 1)] {
        let mut yard = yard(2, &specs);
        yard.add(workers("a", 6, 1)).run().add(taker).wait(33);
        assert_eq!((yard.evicted.len(), yard.count("b")), (2, 0));
        assert_eq!((yard.bury().wait(3).counts(["a", "b"]), yard.evicted.len()), ([2, 2], 2));
    }
}

#[test]
fn a_strict_budget_stops_reclaim() {
    let mut yard = Yard::configured(
        json!({}),
        Options { respects_budgets: true, ..Options::default() },
        gpu_nodes(1, 8),
    );
    yard.add([queue("a", json!({})), queue("b", json!({})), budget("a", 0)]).add(workers("a", 8, 1)).wait(31);
    assert_eq!(yard.add([worker("b-0", 1)]).wait(3).evicted.len(), 0);
    assert_eq!(yard.add([budget("a", 1)]).wait(3).evicted.len(), 1);
}

#[test]
fn a_queue_that_states_only_gpus_is_not_held_to_a_share_of_cpu() {
    let mut yard = yard(1, &[("a", json!({"weight": 9})), ("b", json!({"deserved": of_gpus(4)}))]);
    let hungry = |name: String, cpu| with_gpus(pod(&name, cpu), 1).with(in_queue(&name[..1]));
    yard.add((0..99).map(|n| hungry(format!("a-{n}"), "10"))).wait(31);
    yard.add((0..4).map(|n| hungry(format!("b-{n}"), "12"))).wait(2).bury().wait(60);
    assert_eq!((yard.counts(["a", "b"]), yard.evicted.len()), ([4, 4], 4));
}

#[test]
fn devices_are_reclaimed_and_waited_for_without_a_second_eviction() {
    let mut yard = Yard::new(gpu_nodes(1, 0));
    yard.add([device_class("gpu", "true"), gpus("n0", 4), queue("a", json!({})), queue("b", json!({}))]);
    let user = |name: &str| {
        [device_claim(name), pod(name, "10m").with(in_queue(&name[..1])).with(uses_device(name))]
    };
    for name in ["a-0", "a-1", "a-2", "a-3"] {
        yard.add(user(name)).run().write_claims();
    }
    assert_eq!(yard.wait(31).add(user("b-0")).wait(2).evicted.len(), 1);
    // The claim controller takes a while.
    assert_eq!((yard.bury().wait(10).evicted.len(), yard.count("b")), (1, 0));
    let freed = crate::support::objects::try_decode(&device_claim(&yard.evicted[0])).unwrap();
    assert!(matches!(freed, Object::DeviceClaim(_)));
    yard.engine.apply(Change::Upsert(freed), yard.now);
    assert_eq!((yard.wait(1).write_claims().count("b"), yard.evicted.len()), (1, 1));
}

#[test]
fn a_victim_that_is_slow_to_go_delays_only_the_pod_that_waits_for_it() {
    let idle = json!({"guarantee": {"resource": of_gpus(8)}});
    let mut yard = yard(5, &[("a", json!({})), ("b", json!({})), ("idle", idle)]);
    assert_eq!(yard.add(workers("a", 5, 8)).wait(31).add(workers("b", 2, 8)).wait(2).evicted.len(), 2);
    let first = yard.evicted[0].clone();
    assert_eq!(yard.delete(&first).wait(2).counts(["a", "b"]), [3, 1]);
    assert_eq!((yard.bury().wait(2).counts(["a", "b"]), yard.evicted.len()), ([2, 2], 2));
}

#[test]
fn the_room_of_one_large_victim_serves_several_small_jobs() {
    for takers in [workers("b", 8, 1), (0..4).flat_map(|n| gang(&format!("b-job{n}"), 2, 1)).collect()] {
        let mut yard = two_teams(20);
        assert_eq!(yard.add(workers("a", 20, 8)).wait(31).add(takers).wait(3).evicted.len(), 1);
        assert_eq!((yard.bury().wait(3).count("b"), yard.evicted.len()), (8, 1));
    }
}

#[test]
fn a_cordon_does_not_make_room_seem_scarce() {
    let idle = json!({"guarantee": {"resource": of_gpus(2)}});
    let mut yard = yard(3, &[("a", json!({})), ("b", json!({})), ("g", idle)]);
    let cordoned = gpu_nodes(1, 8).remove(0).with(json!({"spec": {"unschedulable": true}}));
    yard.add([worker("a-0", 8).with(on("n0")), cordoned]).wait(31).add([worker("b-0", 7)]).wait(3);
    assert_eq!((yard.evicted.len(), yard.count("b")), (0, 1));
}

#[test]
fn a_placeholder_gives_way_together_with_a_borrower() {
    let mut yard = yard(1, &[("a", json!({})), ("b", json!({"deserved": of_gpus(8)}))]);
    yard.add([worker("a-0", 4), with_gpus(pod("spare", "10m"), 4).with(priority(-10))]).wait(31);
    assert_eq!(yard.add([worker("b-0", 8)]).wait(3).evicted.len(), 2);
}
