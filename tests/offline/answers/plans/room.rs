use kube_berth::model::GangForm::Volcano;

use super::*;
use crate::support::gangs::{Job, RACK, racked, requires, with_gpus};

fn notebook(name: &str, gpus: u32) -> Value {
    let mut notebook = deployment(name, 1, "1");
    notebook["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] =
        json!({"nvidia.com/gpu": gpus});
    notebook["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] =
        gpus.into();
    notebook
}

/// Two nodes of eight GPUs. One holds a notebook, the other two, and a pod waits for all eight.
fn laboratory(first: Value) -> Vec<Value> {
    let mut cluster: Vec<_> = sized(&[16, 16]).into_iter().map(|node| with_gpus(node, 8)).collect();
    cluster.extend(running(&first, &["n1"]));
    cluster.extend(running(&deployment("web", 1, "1"), &["n1"]));
    cluster.extend([running(&notebook("bob", 1), &["n2"]), running(&notebook("eve", 2), &["n2"])].concat());
    cluster.push(stored(with_gpus(pod("train", "4"), 8)));
    cluster
}

#[test]
fn one_notebook_moves_to_free_eight_gpus() {
    let cluster = laboratory(notebook("ann", 1));
    let room = plan("room train", &cluster);
    assert_eq!((column(&room["moves"], "name"), &room["lowerBound"]), (vec!["ann-0"], &json!(1)));
    assert_eq!([&room["moves"][0]["from"], &room["moves"][0]["to"]], ["n1", "n2"]);
    insta::assert_snapshot!(shown("plan room train", &cluster));
    assert_has(
        shown("explain train", &cluster),
        "move default/ann-0 off n1, as kube-berth plan room default/train shows",
    );
    assert_eq!(column(&plan("room web-0", &cluster)["moves"], "name"), NONE);
}

#[test]
fn pods_that_must_stay_are_not_moved() {
    let mut cluster =
        laboratory(notebook("ann", 1).with(in_template(annotated("karpenter.sh/do-not-disrupt", "true"))));
    assert_eq!(column(&plan("room train", &cluster)["moves"], "name"), ["bob-0", "eve-0"]);
    cluster.push(guard("bob", "bob", json!({"maxUnavailable": 0})));
    assert_eq!(reasons(&plan("room train", &cluster)["obstacles"]), ["n1 do-not-evict", "n2 budget"]);
    assert!(!shown("explain train", &cluster).contains("plan room"));
}

#[test]
fn there_is_no_plan_if_the_pods_have_nowhere_to_go_or_the_room_is_taken() {
    let crowded =
        [sized(&[4, 4]), running(&deployment("web", 2, "3"), &["n1", "n2"]), vec![pod("big", "2")]].concat();
    assert_eq!(reasons(&plan("room big", &crowded)["obstacles"]), ["n1 unschedulable", "n2 unschedulable"]);

    let mut cluster = [sized(&[4, 4]), running(&deployment("web", 2, "1"), &["n1", "n2"])].concat();
    cluster.extend([pod("first", "4"), pod("second", "4"), pod("huge", "5")]);
    assert_eq!(column(&plan("room first", &cluster)["moves"], "name").len(), 1);
    assert_eq!(plan("room second", &cluster)["obstacles"][0]["reason"], "room-taken");
    assert_has(&plan("room huge", &cluster)["obstacles"][0]["cause"], "moving other pods does not help");
}

#[test]
fn anti_affinity_is_cleared_as_well_as_room() {
    let shy = pod("shy", "1").with(one_per(HOST, "web")["spec"]["template"].clone());
    let cluster =
        [sized(&[4, 4]), running(&deployment("web", 3, "1"), &["n1", "n1", "n2"]), vec![shy]].concat();
    assert_eq!(column(&plan("room shy", &cluster)["moves"], "name"), ["web-2"]);
}

#[test]
fn a_gang_gets_the_rack_that_takes_the_fewest_moves() {
    let mut cluster = Vec::from(["a-1-x", "a-1-y", "a-2-x", "a-2-y"].map(|name| racked(name, 4)));
    cluster.extend(running(&deployment("web", 5, "1"), &["a-1-x", "a-1-x", "a-1-y", "a-2-x", "a-2-y"]));
    cluster.extend(Job::new(Volcano, "job", 2).all(2, "4", requires(RACK)));
    let room = plan("room gang/job", &cluster);
    assert_eq!(column(&room["moves"], "name"), ["web-3", "web-4"]);
    assert_eq!([&room["places"], &room["lowerBound"]], [2, 2]);
    assert_has(&answer("explain gang/job", &cluster)["gang"]["fixes"], "move 2 pods to other nodes");
}

#[test]
fn a_pod_moves_to_make_room_for_the_one_that_must_move() {
    let mut cluster = sized(&[8, 4, 2]);
    cluster.extend(
        [running(&deployment("large", 1, "3"), &["n1"]), running(&deployment("small", 1, "2"), &["n2"])]
            .concat(),
    );
    cluster.push(pod("big", "8"));
    let room = plan("room big", &cluster);
    assert_eq!(
        (column(&room["moves"], "name"), column(&room["moves"], "to")),
        (vec!["small-0", "large-0"], vec!["n3", "n2"])
    );
    let verbs: Vec<_> =
        strings(&room["commands"]).into_iter().filter_map(|line| line.strip_prefix("kubectl ")).collect();
    assert_eq!(verbs, ["cordon n1", "cordon n2", "uncordon n2", "uncordon n1"]);
}

#[test]
fn it_warns_of_the_data_that_a_move_loses() {
    let scratch = in_template(json!({"spec": {"volumes": [{"name": "scratch", "emptyDir": {}}]}}));
    let room = plan("room train", &laboratory(notebook("ann", 1).with(scratch)));
    assert_has(room["warnings"].to_string(), "default/ann-0 loses its emptyDir");
}
