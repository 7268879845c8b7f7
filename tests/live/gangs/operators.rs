//! What operators rely on: the CRDs and names that the chart can supply, phases, `minResources` and topology. The
//! operators themselves do not run here. These tests write the objects that they write.

use kube_berth::model::GangForm::{Coscheduling, Volcano};

use super::*;
use crate::support::gangs::{BLOCK, RACK, racked, role};
use crate::support::objects::Merge;
use crate::support::process::{binaries, succeed};

#[test]
fn the_chart_serves_an_operator_that_forces_volcano_and_waits_for_its_phase() {
    let plane = Plane::start();
    let values = format!(
        "gangs.answerTo={{volcano}},gangs.topologyLevels={{{BLOCK},{RACK}}},gangs.installCRDs.volcano=true"
    );
    let mut helm = plane.command(binaries("tools").join("helm"));
    let rendered = succeed(
        helm.args("template kube-berth deploy/helm/kube-berth -n kube-system --set".split(' ')).arg(values),
    );
    let objects = serde_saphyr::from_multiple::<Value>(&rendered).unwrap();
    let crds: Vec<_> = objects.iter().filter(|object| object["kind"] == "CustomResourceDefinition").collect();
    assert_eq!(
        (crds.len(), text(&crds[0]["metadata"]["annotations"]["helm.sh/resource-policy"])),
        (1, "keep")
    );
    plane.api.create(crds[0]);
    until("the CRD", || plane.api.try_get(&groups(Volcano)).is_ok());
    let config = objects.iter().find_map(|object| object["data"]["config.yaml"].as_str()).unwrap();
    let berth = plane.berth(&[&format!("--config={}", plane.file("config.yaml", config).display())]);

    let job = Job::new(Volcano, "job", 3);
    plane.api.create_all([racked("a-1", 2), racked("b-1", 2)]);
    plane.api.create(&job.group_with(json!({
        "minTaskMember": {"master": 1, "worker": 2}, "minResources": {"cpu": "3"},
        "networkTopology": {"mode": "hard", "highestTierAllowed": 2},
    })));
    await_phase(&plane, &job, "Inqueue");
    let member = |(index, task)| {
        job.member(index, "1").with(role(task)).with(json!({"spec": {"schedulerName": "volcano"}}))
    };
    plane.api.create_all(["master", "worker", "worker"].into_iter().enumerate().map(member));
    let reason = || await_phase(&plane, &job, "Inqueue")["status"]["conditions"][0]["reason"].clone();
    until("the group's condition", || reason() == "NotEnoughResources");
    plane.api.create(&racked("b-2", 1));
    assert_eq!(plane.await_replicas("job", 3, 0), ["b-1", "b-1", "b-2"]);
    await_phase(&plane, &job, "Running");
    (0..3).for_each(|index| set_phase(&plane, &format!("job-{index}"), "Succeeded"));
    assert_eq!(await_phase(&plane, &job, "Completed")["status"]["succeeded"], 3);
    assert_no_warnings(&berth);
}

#[test]
fn a_member_goes_alone_until_its_crd_is_installed_and_then_drivers_leave_room_for_executors() {
    let plane = Plane::start();
    let berth = plane.berth(&[]);
    add_nodes(&plane, 2, 4);
    plane.api.create(&Job::new(Coscheduling, "early", 2).member(0, "0"));
    plane.await_node("early-0");
    let event = eventually("the warning", || plane.events("PodGroupIgnored").pop());
    assert!(event["type"] == "Warning" && text(&event["note"]).contains("podgroups.scheduling.x-k8s.io"));

    install_crds(&plane);
    // The scheduler looks again when a pod names the kind, but at most once a second.
    crate::support::pause(1100);
    for form in [Coscheduling, Volcano] {
        let jobs = ["a", "b", "c"].map(|name| Job::new(form, name, 1));
        for job in &jobs {
            plane.api.create(&job.group_with(json!({"minResources": {"cpu": "4"}})));
            plane.await_decision(&plane.api.create(&job.member(0, "1")));
        }
        plane.await_message("c-0", "promised to pod groups that have begun");
        for job in &jobs[..2] {
            plane.api.create_all((1..4).map(|index| job.member(index, "1")));
            plane.await_replicas(&job.name, 4, 0);
        }
        plane.play_kubelet();
        await_phase(&plane, &jobs[0], "Running");
        plane.api.delete(&format!("{PODS}?labelSelector=app%3Da"));
        plane.await_node("c-0");
        plane.api.delete(PODS);
    }
    assert_no_warnings(&berth);
}
