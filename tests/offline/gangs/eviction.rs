//! Gangs as preemptors and as victims.

use kube_berth::engine::{GangVerdict, Options};
use kube_berth::model::GangForm::{self, Labels, Upstream, Volcano};
use kube_berth::model::{GangId, Key, Pod};
use kube_berth::plugins::eviction_policy::EvictionPolicy;
use serde_json::{Value, json};

use super::Yard;
use crate::support::gangs::*;
use crate::support::objects::*;

/// Nodes of one CPU, each with a pod of one of these priorities.
fn filled(priorities: &[i32]) -> Vec<Value> {
    let pair = |(index, level): (usize, &i32)| {
        let name = format!("n{index}");
        [node(&name, 1), pod(&format!("old-{index}"), "1").with(on(&name)).with(priority(*level))]
    };
    priorities.iter().enumerate().flat_map(pair).collect()
}

/// A running gang with one member on each of these nodes.
fn running(job: &Job, nodes: &[&str]) -> Vec<Value> {
    let members = nodes.iter().enumerate().map(|(index, node)| job.member(index, "1").with(on(node)));
    job.group().into_iter().chain(members).collect()
}

fn urgent(count: usize) -> Vec<Value> {
    Job::new(Labels, "job", count).all(count, "1", priority(10))
}

#[test]
fn nobody_is_evicted_for_a_gang_that_could_never_fit() {
    let mut yard = Yard::new(filled(&[0, 0, 0, 20]));
    assert_eq!(yard.add(urgent(4)).wait(60).evicted, [""; 0]);
    assert!(yard.says("job-0").starts_with("Unschedulable"));
}

#[test]
fn the_least_is_evicted_and_the_room_is_held_for_every_member() {
    for form in GangForm::ALL {
        let mut yard = Yard::new(filled(&[3, 1, 2, 5]));
        yard.add([node("free", 1)]).add(Job::new(form, "job", 3).all(3, "1", priority(10))).run();
        assert_eq!(yard.evicted, ["old-1", "old-2"], "{form:?}");
        assert!((0..3).all(|index| yard.statuses[&format!("job-{index}")].nominated_node.is_some()));
        yard.add([pod("newcomer", "1")]).delete("old-1").wait(20);
        assert_eq!((yard.bound.len(), yard.evicted.len()), (0, 2));
        assert_eq!(yard.bury().run().nodes_of("job"), ["free", "n1", "n2"]);
    }
}

#[test]
fn a_successor_waits_for_the_same_victims() {
    let mut yard = Yard::new(filled(&[1, 1, 0, 0]));
    let going = json!({
        "metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"},
        "status": {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]},
    });
    for (index, member) in urgent(2).into_iter().enumerate() {
        let node = format!("n{index}");
        let victim = pod(&format!("old-{index}"), "1").with(on(&node)).with(priority(1)).with(going.clone());
        yard.add([victim, member.with(json!({"status": {"nominatedNodeName": node}}))]);
    }
    assert_eq!(yard.wait(30).evicted, [""; 0]);
    assert_eq!(yard.delete("old-0").delete("old-1").run().nodes_of("job"), ["n0", "n1"]);
}

#[test]
fn a_gang_that_loses_its_plan_gives_up_its_nominations() {
    let mut yard = Yard::new(filled(&[0, 0]));
    yard.add(urgent(2)).run().add([pod("vip", "1").with(priority(99))]).wait(3).bury().wait(3);
    assert_eq!(yard.bound, ["vip"]);
    assert!(yard.engine.state().nominations.is_empty());
    assert!((0..2).all(|index| yard.statuses[&format!("job-{index}")].nominated_node.is_none()));
}

#[test]
fn room_is_freed_where_a_member_can_use_it() {
    let mut yard = Yard::new([node("a", 4), node("b", 4)]);
    yard.add((0..8).map(|index| pod(&format!("old-{index}"), "1").with(on(["a", "b"][index % 2]))));
    yard.add(Job::new(Labels, "job", 1).all(1, "4", priority(10))).run();
    assert_eq!(yard.evicted, ["old-0", "old-2", "old-4", "old-6"]);
}

#[test]
fn a_victim_gives_up_its_surplus_first_and_otherwise_goes_whole() {
    for form in SERVED_FORMS {
        for preemptor in [urgent(1), vec![pod("lone", "1").with(priority(10))]] {
            let nodes = || ["a", "b", "c"].map(|name| node(name, 1));
            let evicted = |minimum| {
                let mut yard = Yard::new(nodes());
                yard.add(running(&Job::new(form, "victim", minimum), &["a", "b", "c"]))
                    .add(preemptor.clone());
                yard.run().evicted.len()
            };
            assert_eq!([evicted(2), evicted(3)], [1, 3], "{form:?}");

            // Two lone pods cost less than a gang of three, although only one of its members is in the way.
            let mut yard = Yard::new(nodes());
            yard.add(running(&Job::new(form, "victim", 3), &["a", "b", "c"])).add([node("d", 1)]);
            yard.add(["old-0", "old-1"].map(|name| pod(name, "500m").with(on("d")))).add(preemptor.clone());
            assert_eq!(yard.run().evicted, ["old-0", "old-1"], "{form:?}");
        }
    }
}

#[test]
fn one_gang_is_evicted_rather_than_more_pods_that_free_the_same_room() {
    let mut yard = Yard::new(["a", "b", "c", "d", "e", "f"].map(|name| node(name, 1)));
    yard.add(running(&Job::new(Labels, "victim", 3), &["a", "b", "c"]));
    yard.add((0..6).map(|index| pod(&format!("old-{index}"), "500m").with(on(["d", "e", "f"][index / 2]))));
    assert_eq!(yard.add(urgent(3)).run().evicted, ["victim-0", "victim-1", "victim-2"]);
}

#[test]
fn upstreams_disruption_mode_decides_whether_its_gang_goes_whole() {
    for (mode, expected) in
        [(json!(null), 1), (json!("Pod"), 1), (json!("PodGroup"), 3), (json!({"all": {}}), 3)]
    {
        let mut objects = running(&Job::new(Upstream, "victim", 2), &["a", "b", "c"]);
        objects[0]["spec"]["disruptionMode"] = mode;
        let mut yard = Yard::new(["a", "b", "c"].map(|name| node(name, 1)));
        assert_eq!(
            yard.add(objects).add([pod("lone", "1").with(priority(10))]).run().evicted.len(),
            expected
        );
    }
}

#[test]
fn a_gang_has_the_priority_of_its_highest_member_or_of_its_group() {
    let job = Job::new(Volcano, "victim", 2);
    let high_member = vec![job.member(1, "1").with(on("b")).with(priority(20))];
    let high_group = vec![priority_class(20), job.group_with(json!({"priorityClassName": "p20"}))];
    for raise in [high_member, high_group] {
        let mut yard = Yard::new([node("a", 1), node("b", 1)]);
        yard.add(running(&job, &["a", "b"]))
            .add(raise)
            .add([pod("lone", "1").with(priority(10))])
            .add(urgent(1));
        assert_eq!(yard.wait(5).evicted, [""; 0]);
        assert_eq!(yard.pod("victim-0").unwrap().priority, 20);
        // Once it is lowered, those that it kept waiting go ahead.
        assert_eq!(yard.add(running(&job, &["a", "b"])).wait(2).evicted, ["victim-0", "victim-1"]);
    }
}

#[test]
fn budgets_cover_every_member_of_a_victim() {
    for preemptor in [urgent(1), vec![pod("lone", "1").with(priority(10))]] {
        for (allowed, expected) in [(1, 0), (2, 2)] {
            let options = Options { respects_budgets: true, ..Options::default() };
            let mut yard = Yard::configured(json!({}), options, [node("a", 1), node("b", 1)]);
            yard.add([budget("victim", allowed).with(json!({"status": {"currentHealthy": 2}}))]);
            yard.add(running(&Job::new(Labels, "victim", 2), &["a", "b"])).add(preemptor.clone());
            assert_eq!(yard.run().evicted.len(), expected);
        }
    }
}

#[test]
fn one_budget_is_not_spent_twice_by_two_members() {
    let options = Options { respects_budgets: true, ..Options::default() };
    let mut yard = Yard::configured(json!({}), options, filled(&[0, 0]));
    yard.add([budget("old", 1).with(json!({"status": {"currentHealthy": 2}}))]).add(urgent(2));
    assert_eq!(yard.run().evicted, [""; 0]);
    yard.add([node("c", 1), pod("dear", "1").with(on("c")).with(priority(5))]);
    assert_eq!(yard.run().evicted, ["dear", "old-0"]);
}

#[test]
fn the_block_with_the_cheapest_victims_is_cleared() {
    let mut yard = Yard::configured(with_levels(&["kube-berth"]), Options::default(), []);
    for (name, level) in [("a-1", 0), ("a-2", 5), ("b-1", 1), ("b-2", 1), ("c-1", 0), ("c-2", 20)] {
        yard.add([racked(name, 1), pod(&format!("old-{name}"), "1").with(on(name)).with(priority(level))]);
    }
    yard.add(Job::new(Labels, "job", 2).all(2, "1", priority(10).with(requires(BLOCK)))).run();
    assert_eq!(yard.evicted, ["old-b-1", "old-b-2"]);
    assert_eq!(yard.bury().run().nodes_of("job"), ["b-1", "b-2"]);
}

#[test]
fn eviction_frees_devices_and_takes_only_their_holder() {
    let held = device_claim("held").with(json!({"status": {
        "allocation": {"devices": {"results": [{"request": "gpu", "driver": "gpu.example.com", "pool": "a", "device": "gpu-0"}]}},
        "reservedFor": [{"resource": "pods", "name": "holder", "uid": "holder"}],
    }}));
    let mut yard =
        Yard::new([node("a", 8), device_class("gpu", "true"), gpus("a", 1), held, device_claim("wanted")]);
    yard.add([
        pod("bystander", "1").with(on("a")),
        pod("holder", "1").with(on("a")).with(priority(5)).with(uses_device("held")),
    ]);
    yard.add(Job::new(Labels, "job", 1).all(1, "1", priority(10).with(uses_device("wanted"))));
    assert_eq!(yard.run().evicted, ["holder"]);
    // The claim controller takes a moment to free the device. The gang keeps its place meanwhile.
    yard.bury().wait(5);
    assert_eq!((yard.evicted.len(), yard.statuses["job-0"].nominated_node.as_deref()), (1, Some("a")));
    assert_eq!(yard.add([device_claim("held")]).wait(1).others.len(), 1);
}

#[test]
fn the_planner_takes_another_policy() {
    #[derive(Debug)]
    struct Borrowers;
    impl EvictionPolicy for Borrowers {
        fn may_evict(&self, _: &Pod, other: &Pod) -> bool {
            other.key.name == "old-1"
        }
    }
    let mut yard = Yard::new(filled(&[50, 50]));
    yard.add(urgent(1));
    let id = GangId { form: Labels, key: Key::new("default", "job") };
    assert!(matches!(yard.engine.preview_gang(&id, None, yard.now), GangVerdict::Short(_)));
    let GangVerdict::Fits(plan) = yard.engine.preview_gang(&id, Some(&Borrowers), yard.now) else {
        panic!("no plan")
    };
    assert_eq!(plan.victims.iter().map(|victim| victim.key.name.as_str()).collect::<Vec<_>>(), ["old-1"]);
    assert_eq!(yard.run().evicted, [""; 0]);
}
