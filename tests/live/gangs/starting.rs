//! All or nothing, and finishing what has begun.

use http::Method;
use kube_berth::model::GangForm;
use serde_json::json;

use super::*;
use crate::support::client::name;
use crate::support::gangs::with_gpus;
use crate::support::objects::{Merge, device_claim, device_class, gpus, object, on, pod, uses_device};
use crate::support::plane::node_of;

/// Also: a gang that does not fit holds nothing, tells autoscalers, and says why in an Event.
fn interleaved_gangs_do_not_deadlock(plane: &Plane, form: GangForm) {
    plane.api.create_all((0..6).map(|index| with_gpus(node(&format!("n{index}"), 8), 1)));
    let jobs = ["a", "b", "c"].map(|name| Job::new(form, name, 4));
    plane.api.create_all(jobs.iter().filter_map(Job::group));
    for index in 0..4 {
        for job in &jobs {
            plane.api.create(&with_gpus(job.member(index, "1"), 1));
        }
    }
    // The nodes and the groups have watches of their own, so any of the three may be the first to be complete.
    let is_bound = |job: &&Job| plane.replicas(&job.name).iter().any(|pod| node_of(pod).is_some());
    let first = eventually("a gang to start", || jobs.iter().find(is_bound));
    for job in &jobs {
        let (bound, refused) = if job.name == first.name { (4, 0) } else { (0, 4) };
        plane.await_replicas(&job.name, bound, refused);
    }
    let waiting = plane.replicas(&jobs.iter().find(|job| job.name != first.name).unwrap().name).remove(3);
    let is_about_it = |event: &Value| event["regarding"]["uid"] == waiting["metadata"]["uid"];
    let tells_why = |event: &Value| text(&event["note"]).contains("needs room for 4 members");
    until("the Event", || {
        plane.events("FailedScheduling").iter().any(|event| is_about_it(event) && tells_why(event))
    });
    plane.api.create_all(["lone-0", "lone-1"].map(|name| with_gpus(pod(name, "1"), 1)));
    plane.await_replicas("lone", 2, 0);
    plane.api.create_all((6..14).map(|index| with_gpus(node(&format!("n{index}"), 8), 1)));
    jobs.iter().for_each(|job| _ = plane.await_replicas(&job.name, 4, 0));
}

fn half_of_a_pair_is_never_bound(plane: &Plane, form: GangForm) {
    add_nodes(plane, 1, 4);
    let job = Job::new(form, "job", 2);
    plane.api.create_all(job.group().into_iter().chain([job.member(0, "1"), job.member(1, "4")]));
    plane.await_replicas("job", 0, 2);
    plane.await_message("job-0", "needs room for 2 members, and there is room for 1.");
}

/// The launcher of an MPI job can be set to wait for workers that in turn wait for it.
fn a_member_that_waits_for_the_others_is_named_as_missing(plane: &Plane, form: GangForm) {
    add_nodes(plane, 3, 1);
    plane.api.create_all(Job::new(form, "job", 3).all(2, "1", json!({})));
    let message = await_reason(plane, "job-0", "WaitingForMembers");
    assert_eq!(message, "pod group default/job needs 3 members, and is waiting for 1 more");
    let lowered = Job::new(form, "job", 2);
    match lowered.group() {
        Some(group) => {
            crate::support::client::RUNTIME.block_on(plane.api.0.merge(&path_of(&group), &group)).unwrap()
        }
        None => {
            (0..2).for_each(|index| _ = plane.api.patch(&format!("{PODS}/job-{index}"), lowered.membership()))
        }
    }
    plane.await_replicas("job", 2, 0);
    plane.api.create(&lowered.member(2, "1"));
    plane.await_replicas("job", 3, 0);
}

fn a_lost_members_room_goes_to_its_replacement(plane: &Plane, form: GangForm) {
    add_nodes(plane, 2, 1);
    let job = Job::new(form, "job", 2);
    plane.api.create_all(job.all(2, "1", json!({})));
    plane.await_replicas("job", 2, 0);
    plane.api.delete(&format!("{PODS}/job-1"));
    assert_eq!(node_of(&plane.await_decision(&plane.api.create(&pod("lone", "1")))), None);
    plane.api.create(&job.member(2, "1"));
    plane.await_node("job-2");
}

#[test]
fn a_gang_starts_whole_or_holds_nothing() {
    let cases = [
        interleaved_gangs_do_not_deadlock,
        half_of_a_pair_is_never_bound,
        a_member_that_waits_for_the_others_is_named_as_missing,
        a_lost_members_room_goes_to_its_replacement,
    ];
    in_every_form(&plane(), &cases);
}

#[test]
fn a_successor_finishes_a_gang_first_and_counts_the_members_that_succeeded() {
    let plane = plane();
    for form in SERVED_FORMS {
        add_nodes(&plane, 3, 1);
        let (begun, late) = (Job::new(form, "begun", 3), Job::new(form, "late", 3));
        plane.api.create_all(Job::new(form, "a", 2).all(2, "1", json!({})));
        plane.api.create_all(
            begun.all(1, "1", on("n0")).into_iter().chain([begun.member(1, "1"), begun.member(2, "1")]),
        );
        plane.api.create_all(late.all(2, "0", on("n0")).into_iter().chain([late.member(2, "0")]));
        ["late-0", "late-1"].iter().for_each(|pod| set_phase(&plane, pod, "Succeeded"));
        let berth = plane.berth(&[]);
        plane.await_replicas("begun", 3, 0);
        plane.await_node("late-2");
        plane.await_replicas("a", 0, 2);
        // As members succeed, their room goes to others, and the rest of their gang is left alone.
        ["begun-0", "begun-1"].iter().for_each(|pod| set_phase(&plane, pod, "Succeeded"));
        plane.await_replicas("a", 2, 0);
        assert!(plane.pod("begun-2")["metadata"]["deletionTimestamp"].is_null());
        assert_no_warnings(&berth);
        empty(&plane);
    }
}

#[test]
fn a_gang_whose_bindings_a_webhook_refuses_blocks_no_other() {
    let plane = plane();
    let rules = json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}]);
    let kind = |kind| object("admissionregistration.k8s.io/v1", kind, "refuse");
    plane.api.create_all([
        kind("ValidatingAdmissionPolicy").with(json!({"spec": {
            "matchConstraints": {"resourceRules": rules}, "validations": [{"expression": "!request.name.startsWith('bad')"}],
        }})),
        kind("ValidatingAdmissionPolicyBinding").with(json!({"spec": {"policyName": "refuse", "validationActions": ["Deny"]}})),
    ]);
    plane.api.create(&pod("bad-probe", "1"));
    let binding = json!({"metadata": {"name": "bad-probe"}, "target": {"name": "n0"}});
    let try_binding =
        || plane.api.try_send(Method::POST, &format!("{PODS}/bad-probe/binding?dryRun=All"), &binding);
    until("the policy", || try_binding().is_err());
    empty(&plane);
    in_every_form(
        &plane,
        &[|plane, form| {
            add_nodes(plane, 2, 1);
            plane.api.create_all(Job::new(form, "bad", 2).all(2, "1", json!({})));
            plane.await_message("bad-0", "ValidatingAdmissionPolicy");
            plane.api.create_all(Job::new(form, "good", 2).all(2, "1", json!({})));
            plane.await_replicas("good", 2, 0);
        }],
    );
}

#[test]
fn a_gang_with_claims_starts_as_soon_as_its_devices_exist() {
    let plane = plane();
    plane.api.create(&device_class("gpu", "true"));
    in_every_form(
        &plane,
        &[|plane, form| {
            const CLAIMS: &str = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";
            let job = Job::new(form, "job", 3);
            let claim = |index| format!("{form:?}-{index}").to_lowercase();
            let (first, second) = (claim(0), claim(1));
            plane.api.create_all(
                [node(&first, 8), node(&second, 8), gpus(&first, 2)].into_iter().chain(job.group()),
            );
            plane.api.create_all((0..3).flat_map(|at| {
                [device_claim(&claim(at)), job.member(at, "1").with(uses_device(&claim(at)))]
            }));
            plane.await_message("job-0", "there is room for 2.");
            let allocated = || {
                let claims = plane.api.list(CLAIMS);
                (0..3)
                    .filter(|at| {
                        claims
                            .iter()
                            .any(|it| name(it) == claim(*at) && it["status"]["allocation"].is_object())
                    })
                    .count()
            };
            assert_eq!(allocated(), 0);
            plane.api.create(&gpus(&second, 1));
            assert_eq!(plane.await_replicas("job", 3, 0), [first.as_str(), &first, &second]);
            assert_eq!(allocated(), 3);
        }],
    );
}
