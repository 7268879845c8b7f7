//! Which block and which rack a gang is given.

use kube_berth::engine::Options;
use kube_berth::model::GangForm::{Labels, Upstream, Volcano};
use serde_json::{Value, json};

use super::Yard;
use crate::support::gangs::*;
use crate::support::objects::*;

/// Each rack is one node, with room for this many members. Rack names repeat across blocks.
const ROOM: [(&str, u32); 8] =
    [("a-1", 3), ("a-2", 3), ("a-3", 2), ("a-4", 1), ("b-1", 5), ("b-2", 4), ("b-3", 4), ("c-1", 6)];

fn yard() -> Yard {
    Yard::configured(
        with_levels(&["kube-berth"]),
        Options::default(),
        ROOM.map(|(name, cpu)| racked(name, cpu)),
    )
}

fn racks(yard: &Yard) -> Vec<String> {
    let mut racks = yard.nodes_of("job");
    racks.dedup();
    racks
}

fn racks_for(count: usize, wish: Value) -> Vec<String> {
    racks(yard().add(Job::new(Labels, "job", count).all(count, "1", wish)).run())
}

#[test]
fn the_narrowest_level_then_the_tightest_domain_then_the_fewest_children() {
    assert_eq!(racks_for(2, requires(BLOCK)), ["a-3"]);
    assert_eq!(racks_for(5, requires(BLOCK)), ["b-1"]);
    assert_eq!(racks_for(7, requires(BLOCK)), ["a-1", "a-2", "a-4"]);
    assert_eq!(racks_for(10, requires(BLOCK)), ["b-1", "b-2", "b-3"]);
    assert_eq!(racks_for(7, requires(RACK)), [""; 0]);
    assert_eq!(racks_for(7, prefers(RACK)), ["a-1", "a-2", "a-4"]);
    assert_eq!(racks_for(14, requires(BLOCK)), [""; 0]);
    assert_eq!(racks_for(19, prefers(RACK)), ["b-1", "b-2", "b-3", "c-1"]);
}

#[test]
fn a_required_key_needs_no_configuration_and_says_which_domain_came_nearest() {
    let mut yard = Yard::new(ROOM.map(|(name, cpu)| racked(name, cpu)));
    yard.add([node("unlabelled", 99)]).add(Job::new(Labels, "big", 14).all(14, "1", requires(BLOCK))).run();
    assert_eq!(
        yard.says("big-0"),
        "Unschedulable: pod group default/big needs room for 14 members in one example.com/block, and there is room for 13 in \
         example.com/block=b. For big-13, 0/9 nodes are available: 3 Insufficient cpu, 6 node(s) were outside the pod \
         group's topology domain."
    );
    assert_eq!(racks(yard.add(Job::new(Labels, "job", 6).all(6, "1", requires(BLOCK))).run()), ["c-1"]);
    assert_eq!(yard.add([racked("b-4", 1)]).run().count("big"), 14);
}

#[test]
fn volcanos_tiers_and_upstreams_key_name_the_same_levels() {
    let volcano =
        |topology: Value| Job::new(Volcano, "job", 7).group_with(json!({"networkTopology": topology}));
    let upstream = |key: &str| {
        Job::new(Upstream, "job", 7)
            .group_with(json!({"schedulingConstraints": {"topology": [{"key": key}]}}))
    };
    for (form, group, fits) in [
        (Volcano, volcano(json!({"highestTierAllowed": 1})), false),
        (Volcano, volcano(json!({"mode": "hard", "highestTierAllowed": 2})), true),
        (Volcano, volcano(json!({"highestTierAllowed": 9})), true),
        (Volcano, volcano(json!({"highestTierName": "rack"})), false),
        (Volcano, volcano(json!({"highestTierName": "block"})), true),
        (Volcano, volcano(json!({"mode": "soft", "highestTierAllowed": 1})), true),
        (Upstream, upstream(RACK), false),
        (Upstream, upstream(BLOCK), true),
    ] {
        let mut yard = yard();
        yard.add([group.clone()]).add((0..7).map(|index| Job::new(form, "job", 7).member(index, "1"))).run();
        assert_eq!(racks(&yard), if fits { vec!["a-1", "a-2", "a-4"] } else { vec![] }, "{group}");
    }
}

#[test]
fn replacements_and_further_members_stay_in_the_domain() {
    let job = Job::new(Labels, "job", 2);
    let member = |index| job.member(index, "1").with(requires(BLOCK));
    let mut yard = yard();
    yard.add([member(0).with(on("a-3")), member(1)]).run();
    assert_eq!(racks(&yard), ["a-3"]);
    yard.add((2..12).map(member)).run();
    assert_eq!((yard.count("job"), racks(&yard).len()), (9, 4));
    assert!(racks(&yard).iter().all(|rack| rack.starts_with("a-")));
}

#[test]
fn an_elastic_gang_takes_a_domain_that_holds_its_surplus_too() {
    assert_eq!(racks(yard().add(Job::new(Labels, "job", 2).all(6, "1", requires(RACK))).run()), ["c-1"]);
}

#[test]
fn only_the_members_that_ask_are_confined() {
    let job = Job::new(Labels, "job", 7);
    let mut yard = yard();
    yard.add(job.all(6, "1", requires(RACK))).add([job.member(6, "1")]).run();
    assert_eq!(yard.nodes_of("job").iter().filter(|node| *node == "c-1").count(), 6);
    assert_eq!(yard.count("job"), 7);
}

#[test]
fn where_kueue_has_chosen_no_other_domain_is_chosen() {
    let job = Job::new(Labels, "job", 2);
    let admitted = |index, node: &str| {
        let kueue = json!({"metadata": {"annotations": {"kueue.x-k8s.io/workload": "job"}}, "spec": {"nodeSelector": {HOST: node}}});
        job.member(index, "1").with(requires(RACK)).with(kueue)
    };
    assert_eq!(racks(yard().add([admitted(0, "a-1"), admitted(1, "b-1")]).run()), ["a-1", "b-1"]);
}
