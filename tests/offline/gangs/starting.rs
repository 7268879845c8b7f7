//! All or nothing, and finishing what has begun.

use kube_berth::engine::{Action, Answer, NodeAdvice, Options, Outcome, PassedNode, Question};
use kube_berth::model::GangForm::{self, Coscheduling, Labels, Volcano};
use serde_json::{Value, json};

use super::Yard;
use crate::support::gangs::*;
use crate::support::objects::*;

fn nodes(count: usize, cpu: u32) -> Vec<Value> {
    (0..count).map(|index| node(&format!("n{index}"), cpu)).collect()
}

fn phase(name: &str) -> Value {
    json!({"status": {"phase": name}})
}

#[test]
fn interleaved_gangs_start_one_whole_gang_at_a_time() {
    for form in GangForm::ALL {
        let jobs = ["a", "b", "c"].map(|name| Job::new(form, name, 4));
        let mut yard = Yard::new(nodes(6, 1));
        yard.add(jobs.iter().filter_map(Job::group));
        for index in 0..4 {
            yard.add(jobs.iter().map(|job| job.member(index, "1"))).run();
        }
        assert_eq!(["a", "b", "c"].map(|name| yard.count(name)), [4, 0, 0], "{form:?}");
        for index in 0..4 {
            let message = yard.says(&format!("b-{index}"));
            assert!(message.starts_with("Unschedulable: "), "{message}");
            assert!(message.ends_with(
                "pod group default/b needs room for 4 members, and there is room for 2. For b-2, 0/6 nodes are available: 6 Insufficient cpu."
            ), "{message}");
        }
        // The gangs that wait hold nothing.
        assert_eq!(yard.add([pod("lone", "1")]).run().count("lone"), 1);
        for index in 0..4 {
            yard.delete(&format!("a-{index}"));
        }
        assert_eq!(yard.run().count("b") + yard.count("c"), 4);
    }
}

#[test]
fn a_gang_is_not_refused_because_of_its_own_order() {
    let job = Job::new(Labels, "job", 5);
    // Scores would spread the two largest, and then nothing would add up.
    let sizes = ["2", "2", "2", "3", "3"];
    let mut yard = Yard::new(nodes(2, 6));
    yard.add(sizes.iter().enumerate().map(|(index, cpu)| job.member(index, cpu))).run();
    assert_eq!(yard.count("job"), 5);

    let job = Job::new(Labels, "job", 2);
    let term = json!({"topologyKey": HOST, "labelSelector": {"matchLabels": {"role": "head"}}});
    let follower =
        job.member(0, "2").with(json!({"spec": {"affinity": {"podAffinity": {REQUIRED: [term]}}}}));
    let head = job.member(1, "1").with(json!({"metadata": {"labels": {"role": "head"}}}));
    let mut yard = Yard::new([node("small", 2), node("tight", 3), follower, head]);
    assert_eq!(yard.run().nodes_of("job"), ["tight", "tight"]);
}

#[test]
fn a_missing_group_or_member_is_not_unschedulable() {
    let job = Job::new(Coscheduling, "job", 2);
    let mut yard = Yard::new(nodes(2, 1));
    assert!(yard.add([job.member(0, "1")]).run().statuses.is_empty());
    assert_eq!(
        yard.wait(1).says("job-0"),
        "WaitingForPodGroup: pod group default/job does not exist: there is no such PodGroup in scheduling.x-k8s.io/v1alpha1"
    );
    let gated = job.member(1, "1").with(json!({"spec": {"schedulingGates": [{"name": "quota"}]}}));
    assert_eq!(
        yard.add([job.group().unwrap(), gated]).wait(1).says("job-0"),
        "WaitingForMembers: pod group default/job needs 2 members, and is waiting for 1 more; \
         job-1 cannot be scheduled yet: waiting for scheduling gates: [quota]"
    );
    assert_eq!(yard.add([job.member(1, "1")]).run().count("job"), 2);
}

#[test]
fn each_role_gets_its_minimum() {
    let job = Job::new(Volcano, "job", 3);
    let mut yard = Yard::new(nodes(3, 1));
    yard.add([job.group_with(json!({"minTaskMember": {"head": 1, "worker": 2}}))]);
    yard.add((0..4).map(|index| job.member(index, "1").with(role("worker")))).wait(1);
    assert!(yard.says("job-0").ends_with("is waiting for 1 more; 1 must have the role head"));
    yard.add([job.member(9, "1").with(role("head"))]).run();
    assert_eq!((yard.count("job"), yard.count("job-9")), (3, 1));
}

#[test]
fn members_beyond_the_minimum_come_after_every_minimum() {
    let (elastic, rigid) = (Job::new(Labels, "elastic", 2), Job::new(Labels, "rigid", 3));
    let mut yard = Yard::new(nodes(6, 1));
    yard.add(elastic.all(6, "1", json!({}))).add(rigid.all(3, "1", json!({}))).run();
    assert_eq!((yard.count("elastic"), yard.count("rigid")), (3, 3));
    assert_eq!(yard.add([node("more", 2)]).run().count("elastic"), 5);
}

#[test]
fn a_gang_that_has_begun_goes_first_after_a_restart() {
    for form in GangForm::ALL {
        let (begun, other) = (Job::new(form, "begun", 3), Job::new(form, "other", 2));
        let mut yard = Yard::new(nodes(3, 1));
        yard.add([pod("lone", "1")]).add(other.all(2, "1", json!({}))).add(begun.group());
        yard.add([begun.member(1, "1"), begun.member(2, "1"), begun.member(0, "1").with(on("n0"))]).run();
        assert_eq!(yard.bound, ["begun-1", "begun-2"], "{form:?}");
    }
}

#[test]
fn a_refused_binding_keeps_its_room_for_a_while() {
    let job = Job::new(Labels, "job", 2);
    let mut yard = Yard::new(nodes(2, 1));
    yard.refused = Some("job-1");
    yard.add(job.all(2, "1", json!({}))).add([pod("lone", "1")]).wait(2);
    assert_eq!(yard.bound, ["job-0"]);
    yard.refused = None;
    assert_eq!(yard.wait(10).bound, ["job-0", "job-1"]);

    let mut yard = Yard::new(nodes(2, 1));
    yard.refused = Some("job-1");
    yard.add(job.all(2, "1", json!({}))).add([pod("lone", "1")]).wait(30);
    assert_eq!(yard.bound, ["job-0", "lone"]);
}

#[test]
fn a_gang_whose_every_binding_is_refused_blocks_nobody() {
    let (bad, good) = (Job::new(Labels, "bad", 2), Job::new(Labels, "good", 2));
    let mut yard = Yard::new(nodes(2, 1));
    yard.refused = Some("bad");
    assert_eq!(yard.add(bad.all(2, "1", json!({}))).add(good.all(2, "1", json!({}))).run().count("good"), 2);
}

#[test]
fn a_lost_members_room_waits_a_minute_for_its_replacement() {
    let job = Job::new(Labels, "job", 2);
    let mut yard = Yard::new(nodes(2, 1));
    yard.add(job.all(2, "1", json!({}))).add([pod("lone", "1")]).run();
    assert_eq!(yard.delete("job-1").wait(20).count("lone"), 0);
    assert_eq!(yard.add([job.member(2, "1")]).run().count("job"), 2);
    assert_eq!(yard.delete("job-2").wait(59).count("lone"), 0);
    assert_eq!(yard.wait(1).count("lone"), 1);
}

#[test]
fn members_that_succeeded_count_and_those_that_failed_do_not() {
    for form in GangForm::ALL {
        let job = Job::new(form, "job", 3);
        let mut yard = Yard::new(nodes(3, 1));
        yard.add(job.all(3, "1", json!({}))).add([pod("lone", "1")]).run();
        // The room of a member that succeeded is not kept.
        yard.add([job.member(0, "1").with(phase("Succeeded"))]).run();
        assert_eq!(yard.count("lone"), 1);
        yard.add([1, 2].map(|index| job.member(index, "1").with(phase("Failed"))));
        assert_eq!(yard.add([job.member(3, "1")]).wait(5).count("job"), 0, "{form:?}");
        assert_eq!(yard.add([job.member(4, "1")]).run().count("job"), 2, "{form:?}");
    }
}

#[test]
fn an_earlier_run_under_the_same_labels_does_not_count() {
    let job = Job::new(Labels, "job", 2);
    let run = |uid: &str| json!({"metadata": {"ownerReferences": [{"uid": uid, "controller": true}]}});
    let mut yard = Yard::new(nodes(2, 1));
    yard.add([0, 1].map(|index| job.member(index, "1").with(run("monday")).with(phase("Succeeded"))));
    assert_eq!(yard.add([job.member(2, "1").with(run("tuesday"))]).wait(2).count("job"), 0);
    assert_eq!(yard.add([job.member(3, "1").with(run("tuesday"))]).run().count("job"), 2);
}

#[test]
fn drivers_start_only_while_their_executors_would_fit() {
    for form in [Coscheduling, Volcano] {
        let jobs = ["a", "b", "c"].map(|name| Job::new(form, name, 1));
        let mut yard = Yard::new(nodes(2, 4));
        for job in &jobs {
            yard.add([
                job.group_with(json!({"minResources": {"cpu": "4", "count/pods": "4"}})),
                job.member(0, "1"),
            ]);
        }
        assert_eq!(yard.run().bound, ["a-0", "b-0"]);
        assert_eq!(
            yard.says("c-0"),
            "Unschedulable: pod group default/c needs 4 cpu in all, and 6 can be had, of which 6 is promised to pod groups that have begun."
        );
        assert_eq!(yard.add((1..4).map(|index| jobs[0].member(index, "1"))).wait(200).count("a"), 4);
        assert_eq!(yard.count("c"), 0);
        // The executors of b never come, and its promise runs out. Its driver still takes one of the four.
        assert_eq!(yard.wait(110).count("c"), 0);
        assert_eq!(yard.delete("a-3").wait(2).count("c"), 1);
    }
}

fn take_preparations(yard: &mut Yard) -> Vec<std::sync::Arc<kube_berth::model::Pod>> {
    let prepared = yard.others.extract_if(.., |action| matches!(action, Action::Prepare(_)));
    prepared
        .filter_map(|action| if let Action::Prepare(placement) = action { Some(placement.pod) } else { None })
        .collect()
}

#[test]
fn no_member_is_bound_until_every_claim_is_written() {
    let job = Job::new(Labels, "job", 3);
    let mut yard = Yard::new([node("a", 8), device_class("gpu", "true"), gpus("a", 2), job.member(2, "1")]);
    for index in 0..2 {
        let claim = format!("gpu{index}");
        yard.add([device_claim(&claim), job.member(index, "1").with(uses_device(&claim))]);
    }
    let pods = take_preparations(yard.run());
    assert_eq!(pods.len(), 2);
    let results = json!([{"request": "gpu", "driver": "gpu.example.com", "pool": "a", "device": "gpu-0"}]);
    yard.add([
        device_claim("gpu0").with(json!({"status": {"allocation": {"devices": {"results": results}}}}))
    ]);
    yard.engine.conclude(Outcome::Prepared { pod: pods[0].clone(), result: Ok(()) }, yard.now);
    assert_eq!(yard.run().bound, [""; 0]);
    yard.engine.conclude(Outcome::Prepared { pod: pods[1].clone(), result: Err("refused".into()) }, yard.now);
    assert_eq!((yard.run().bound.len(), yard.engine.state().placed()), (0, 0));
    assert_eq!(yard.others.iter().filter(|action| matches!(action, Action::Release(_))).count(), 2);
    assert!(
        yard.says("job-2")
            .ends_with("pod group default/job was not started, because its member job-1 dropped out")
    );
    assert_eq!(take_preparations(yard.wait(1)).len(), 2);
}

#[test]
fn an_urgent_pod_does_not_wait_for_a_large_gangs_bindings() {
    let mut yard = Yard::new(nodes(101, 1));
    yard.add(Job::new(Labels, "job", 100).all(100, "1", json!({})));
    for _ in 0..10 {
        yard.engine.schedule_next(yard.now);
    }
    assert_eq!(yard.engine.take_actions().count(), 9);
    yard.add([pod("plain", "1"), pod("urgent", "1").with(priority(5))]).run();
    assert_eq!((yard.bound[0].as_str(), yard.bound.len()), ("urgent", 92));
}

#[test]
fn an_extender_is_asked_once_for_members_that_are_alike() {
    let config = json!({"extenders": [{"urlPrefix": "http://127.0.0.1:1", "filterVerb": "filter"}]});
    let mut yard = Yard::configured(config, Options::default(), nodes(4, 1));
    yard.add(Job::new(Labels, "job", 2).all(2, "1", json!({}))).run();
    let Some(Action::Consult { pod, question: Question::Nodes(offered) }) = yard.others.pop() else {
        panic!("the extender was not asked");
    };
    let passed = ["n1", "n3"].map(|node| PassedNode { node: node.into(), bonus: 0 }).into();
    let answer = Ok(Answer::Nodes(NodeAdvice { offered, passed, refused: Vec::new() }));
    yard.engine.conclude(Outcome::Advised { pod, answer }, yard.now);
    assert_eq!(yard.run().nodes_of("job"), ["n1", "n3"]);
    assert!(!yard.others.iter().any(|action| matches!(action, Action::Consult { .. })));
}

#[test]
fn gangs_that_are_woken_in_vain_are_put_off_but_not_forgotten() {
    let mut yard = Yard::new(nodes(3, 1));
    for index in 0..300 {
        yard.add(Job::new(Labels, &format!("g{index}"), 4).all(4, "1", json!({})));
    }
    for _ in 0..200 {
        yard.add([pod("lone", "1")]).run().delete("lone").run();
    }
    let tries: u64 = yard.engine.queue().arrivals().values().sum();
    assert!(tries < 30_000, "{tries}");
    assert_eq!(yard.add([node("more", 1)]).wait(3).count("g"), 4);
}
