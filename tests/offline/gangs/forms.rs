//! The ways to declare a gang, their statuses, and what happens when they are wrong or switched off.

use kube_berth::engine::{Action, Options};
use kube_berth::model::GangForm::{self, Coscheduling, Labels, Upstream, Volcano};
use kube_berth::model::{Features, GangId, Key, Kind, Release, Visibility};
use kube_berth::plugins::GangDefault;
use serde_json::{Value, json};

use super::Yard;
use crate::support::gangs::*;
use crate::support::objects::*;

/// Whether one member of a gang of two is held back.
fn is_kept_together(form: GangForm, config: &Value, options: &Options) -> bool {
    let mut yard = Yard::configured(config.clone(), options.clone(), [node("a", 8)]);
    yard.add(Job::new(form, "job", 2).all(1, "1", json!({}))).run().bound.is_empty()
}

#[test]
fn as_kube_scheduler_only_the_gate_or_the_plugin_switches_gangs_on() {
    let forms = |config: Value, gang_default, minor, gates: &[&str]| {
        let features = Features::of(Release::v1(minor), gates).unwrap();
        let options = Options { gang_default, features, ..Options::default() };
        GangForm::ALL
            .into_iter()
            .filter(|form| is_kept_together(*form, &config, &options))
            .collect::<Vec<_>>()
    };
    let plugins = |plugins: Value| json!({"profiles": [{"plugins": plugins}]});
    let gate = ["GenericWorkload=true"];
    assert_eq!(forms(json!({}), GangDefault::EveryForm, 34, &[]), GangForm::ALL);
    assert_eq!(forms(json!({}), GangDefault::ByGate, 37, &[]), []);
    assert_eq!(forms(json!({}), GangDefault::ByGate, 37, &gate), [Upstream]);
    assert_eq!(forms(json!({}), GangDefault::ByGate, 36, &gate), []);
    assert_eq!(forms(json!({}), GangDefault::ByGate, 36, &[gate[0], "GangScheduling=true"]), [Upstream]);
    let off = plugins(json!({"multiPoint": {"disabled": [{"name": "Coscheduling"}]}}));
    assert_eq!(forms(off, GangDefault::EveryForm, 34, &[]), []);
    // This is the shape of the file that scheduler-plugins documents.
    let theirs = json!({"profiles": [{
        "plugins": {
            "multiPoint": {"enabled": [{"name": "Coscheduling"}]},
            "queueSort": {"enabled": [{"name": "Coscheduling"}], "disabled": [{"name": "*"}]},
        },
        "pluginConfig": [{"name": "Coscheduling", "args": {"permitWaitingTimeSeconds": 10, "podGroupBackoffSeconds": 0}}],
    }]});
    assert_eq!(forms(theirs, GangDefault::ByGate, 34, &[]), GangForm::ALL);
}

#[test]
fn without_its_crd_a_member_goes_alone_and_with_it_forbidden_it_waits() {
    let job = Job::new(Volcano, "job", 2);
    let mut yard = Yard::new([node("a", 8)]);
    let see = |yard: &mut Yard, visibility| {
        let mut features = Features::default();
        features.set_visibility(Kind::VolcanoPodGroup, visibility);
        yard.engine.set_features(features, yard.now);
    };
    see(&mut yard, Visibility::Forbidden);
    yard.add([job.member(0, "1"), job.member(1, "1")]).wait(1);
    assert!(
        yard.says("job-1").ends_with("the scheduler is forbidden to watch podgroups.scheduling.volcano.sh")
    );
    see(&mut yard, Visibility::Unserved);
    yard.add([job.member(2, "1")]).run();
    assert_eq!(yard.count("job"), 3);
    assert_eq!(yard.others.iter().filter(|action| matches!(action, Action::Ungrouped { .. })).count(), 3);
}

#[test]
fn a_malformed_gang_says_what_is_wrong_and_affects_no_other() {
    let [labels, volcano, upstream] = [Labels, Volcano, Upstream].map(|form| Job::new(form, "bad", 2));
    let members = |job: &Job, more: Value| vec![job.member(0, "1"), job.member(1, "1").with(more)];
    let minimum = |value: Value| members(&labels, json!({"metadata": {"labels": {MIN_AVAILABLE: value}}}));
    let group = |job: &Job, spec: Value| [vec![job.group_with(spec)], members(job, json!({}))].concat();
    let pod_of = |job: &Job, more: Value| [vec![job.group().unwrap()], members(job, more)].concat();
    let mut two_levels = members(&labels, requires("a"));
    two_levels[0] = two_levels[0].clone().with(requires("b"));
    for (objects, expected) in [
        (minimum(json!("two")), "must be a positive number, and bad-1 has \"two\""),
        (
            minimum(json!("3")),
            "its members disagree on pod-group.scheduling.sigs.k8s.io/min-available: 2 and 3",
        ),
        (members(&labels, json!({"spec": {"schedulerName": "other"}})), "bad-1 is for the scheduler other"),
        (two_levels, "it asks for both b and a"),
        (members(&labels, requires("not a key")), "\"not a key\" is not a label key"),
        (group(&volcano, json!({"minMember": -1})), "spec.minMember: invalid value: integer `-1`"),
        (group(&volcano, json!({"minResources": {"cpu": "lots"}})), "spec.minResources.cpu: "),
        (group(&volcano, json!({"networkTopology": {"mode": "firm"}})), "must be hard or soft, not \"firm\""),
        (group(&volcano, json!({"networkTopology": {"highestTierAllowed": 1}})), "has no topologyLevels"),
        (group(&volcano, json!({"subGroupPolicy": [{}]})), "spec.subGroupPolicy, which kube-berth does not"),
        (group(&upstream, json!({"priority": 7})), "same priority as the pod group's priority, got 0 and 7"),
        (
            pod_of(&upstream, json!({"spec": {"preemptionPolicy": "Never"}})),
            "got PreemptLowerPriority and Never",
        ),
    ] {
        let mut yard = Yard::new([node("a", 2)]);
        yard.add(objects).add(Job::new(Labels, "good", 2).all(2, "1", json!({}))).wait(1);
        let said = yard.says("bad-0");
        assert!(said.contains(expected) && !said.starts_with("Unschedulable"), "{said}");
        assert_eq!(yard.bound, ["good-0", "good-1"]);
    }
}

#[test]
fn a_group_goes_through_the_phases_that_operators_wait_for() {
    let config = json!({"profiles": [{"schedulerName": "kube-berth"}, {"schedulerName": "volcano"}]});
    for (form, expected) in [
        (Volcano, ["Inqueue", "Inqueue", "Inqueue", "Running", "Running", "Completed"]),
        (Coscheduling, ["", "Pending", "Scheduling", "Scheduling", "Running", "Finished"]),
    ] {
        let job = Job::new(form, "job", 2);
        let both = |phase: &str| {
            [0, 1].map(|at| job.member(at, "1").with(on("a")).with(json!({"status": {"phase": phase}})))
        };
        let steps = [
            vec![job.group().unwrap()],
            vec![job.member(0, "1")],
            vec![job.member(1, "1")],
            vec![node("a", 2)],
            both("Running").into(),
            both("Succeeded").into(),
        ];
        let mut yard = Yard::configured(config.clone(), Options::default(), []);
        let phases =
            steps.map(|step| yard.add(step).wait(3).groups.get("job").cloned().unwrap_or_default().phase);
        assert_eq!(phases, expected);
    }
}

#[test]
fn a_group_that_may_be_another_schedulers_is_left_alone() {
    let job = Job::new(Volcano, "job", 1);
    let mut yard = Yard::new([node("a", 2), job.group().unwrap()]);
    yard.wait(2).add([job.member(0, "1").with(json!({"spec": {"schedulerName": "volcano"}}))]).wait(2);
    assert!(yard.groups.is_empty());
}

#[test]
fn kubernetes_own_groups_gate_their_members_and_keep_a_true_condition() {
    let job = Job::new(Upstream, "job", 2);
    let mut yard = Yard::new([node("a", 1), job.member(0, "1")]);
    yard.wait(3).add(job.group()).wait(3);
    assert!(yard.statuses.is_empty() && yard.groups.is_empty());
    yard.add([job.member(1, "1")]).wait(2);
    let words = "minCount (2) cannot be satisfied: 1 scheduled, 0 remaining";
    assert!(yard.says("job-0").starts_with(&format!("Unschedulable: pod group is unschedulable, {words}")));
    let condition = yard.groups["job"].condition.clone().unwrap();
    assert!(
        !condition.is_scheduled
            && condition.reason == "Unschedulable"
            && condition.message.starts_with(words)
    );
    yard.add([node("b", 1)]).wait(2).delete("job-0").add([job.member(2, "9")]).wait(2);
    assert!(yard.groups["job"].condition.as_ref().unwrap().is_scheduled);
}

#[test]
fn a_gang_knows_its_queue_and_its_age() {
    let born = |time: &str| json!({"metadata": {"creationTimestamp": time}});
    let (volcano, labels) = (Job::new(Volcano, "v", 1), Job::new(Labels, "l", 2));
    let yard = Yard::new([
        volcano.group_with(json!({"queue": "research"})).with(born("1970-01-01T00:01:00Z")),
        labels.member(0, "1").with(born("1970-01-01T00:00:09Z")),
        labels.member(1, "1").with(born("1970-01-01T00:00:07Z")),
    ]);
    let gang =
        |job: &Job| yard.engine.state().gang(&GangId { form: job.form, key: Key::new("default", &job.name) });
    assert_eq!(
        (gang(&volcano).queue().map(|name| name.as_str()), gang(&volcano).created()),
        (Some("research"), 60)
    );
    assert_eq!((gang(&labels).queue(), gang(&labels).created()), (None, 7));
}
