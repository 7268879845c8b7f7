//! The causes and the fixes that `explain` finds.

use super::*;

fn explained(pod: Value, others: &[Value]) -> String {
    shown("explain p", &[nodes(3), others.to_vec(), vec![pod]].concat())
}

#[test]
fn what_a_cluster_holds_is_never_bad_input() {
    let broken = deployment("broken", 1, "1").with(pod_spec(json!({"priorityClassName": "absent"})));
    let odd = [
        stored(broken),
        stored(deployment("huge", 2_000_000_000, "1")),
        stored(deployment("odd", 1, "1")).with(json!({"spec": {"replicas": "many"}})),
        stored(quota(json!({"pods": "plenty"}))),
        stored(guard("odd", "odd", json!({"minAvailable": "half"}))),
        stored(pod("odd", "3").with(on("n1"))).with(json!({"spec": {"priority": "high"}})),
    ];
    let text = explained(pod("p", "2"), &odd);
    assert_has(&text, "default/p fits on 2 of 3 nodes");
    assert_has(&text, "Deployment default/odd was left out: spec.replicas");
    assert_has(&text, "Deployment default/broken cannot create its pods");
    let triage = answer("explain --all", &[nodes(1), odd.to_vec()].concat());
    assert_has(&triage["causes"][0], "there is no PriorityClass \\\"absent\\\"");
    assert_eq!(answer("simulate", &[nodes(1), odd.to_vec()].concat())["summary"]["workloadsDown"], 2);
}

#[test]
fn a_claim_is_followed_to_its_class_its_volumes_and_its_provisioner() {
    let user = pod("p", "1").with(uses_volume("data"));
    let (disks, local) =
        (storage_class("disks", "disk.example.com"), storage_class("local", "kubernetes.io/no-provisioner"));
    let selected = |node: &str| {
        stored(volume_claim("data", "disks"))
            .with(json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": node}}}))
    };
    let volume = |name: &str, more: Value| local_volume(name, "n1").with(more);
    let unsuitable = vec![
        local,
        volume_claim("data", "local"),
        volume(
            "old",
            json!({"spec": {"claimRef": {"namespace": "default", "name": "data", "uid": "gone"}}, "status": {"phase": "Released"}}),
        ),
        volume("tiny", json!({"spec": {"capacity": {"storage": "1Mi"}}})),
        volume("shared", json!({"spec": {"accessModes": ["ReadOnlyMany"]}})),
    ];
    let cases: [(Vec<Value>, &[&str]); 7] = [
        (
            vec![volume_claim("date", "disks")],
            &["the claim default/data does not exist", "did you mean \"date\"?"],
        ),
        (
            vec![disks.clone(), volume_claim("data", "diskz")],
            &["claim default/data names the StorageClass \"diskz\"", "did you mean \"disks\"?"],
        ),
        (vec![volume_claim("data", "")], &["has no storage class"]),
        (
            vec![disks.clone(), selected("gone")],
            &["names the node gone, which is gone", "kubectl annotate pvc -n default data"],
        ),
        (
            vec![disks, selected("n2")],
            &["default/p is Pending.", "waits for its provisioner, disk.example.com"],
        ),
        (
            unsuitable,
            &[
                "volume old is Released",
                "volume tiny is too small",
                "volume shared has the access mode ReadOnlyMany",
            ],
        ),
        (
            vec![local_volume("far", "gone"), volume_claim("data", "local")],
            &["only where kubernetes.io/hostname=gone"],
        ),
    ];
    for (objects, parts) in cases {
        let text = explained(user.clone(), &objects);
        parts.iter().for_each(|part| assert_has(&text, part));
    }
}

#[test]
fn a_pod_whose_node_does_not_exist_is_not_running() {
    let found = answer("explain p", &[node("node-1", 4), pod("p", "1").with(on("node-l"))]);
    assert_eq!(
        [&found["status"], &found["reason"], &found["runningOn"]],
        [&json!("pending"), &json!("node-missing"), &Value::Null]
    );
    assert_eq!(found["advice"], "set nodeName to node-1, or remove it");
}

#[test]
fn it_shows_what_nodes_have_instead() {
    const ROLE: &str = "node-role.kubernetes.io/control-plane";
    let control_plane = node("cp", 4).with(json!({"metadata": {"labels": {ROLE: "true"}}, "spec": {"taints": [{"key": ROLE, "effect": "NoSchedule"}]}}));
    let first_fix = |spec: Value, others: &[Value]| {
        let found = answer(
            "explain p",
            &[nodes(40), others.to_vec(), vec![pod("p", "1").with(json!({"spec": spec}))]].concat(),
        );
        (found["fixes"][0]["steps"].to_string() + &found["hints"].to_string()).replace("\\\"", "'")
    };
    let old_name = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "node-role.kubernetes.io/master", "operator": "Exists"}]}]});
    for (spec, hint) in [
        (json!({"nodeSelector": {ROLE: ""}}), "nodes have 'true'"),
        (json!({"nodeSelector": {"node-role.kubernetes.io/master": ""}}), "this cluster calls it"),
        (json!({"affinity": {"nodeAffinity": {REQUIRED: old_name}}}), "this cluster calls it"),
    ] {
        let text = first_fix(spec, std::slice::from_ref(&control_plane));
        [hint, "'true'", &format!("tolerate {ROLE}:NoSchedule")]
            .iter()
            .for_each(|part| assert_has(&text, part));
        assert!(!text.contains("remove"), "{text}");
    }
    let sliced = node("g", 4)
        .with(json!({"status": {"allocatable": {"nvidia.com/gpu": "0", "nvidia.com/mig-1g.5gb": "7"}}}));
    let text = first_fix(
        json!({"containers": [{"name": "c", "resources": {"limits": {"nvidia.com/gpu": 1}}}]}),
        &[sliced],
    );
    assert_has(&text, "request nvidia.com/mig-1g.5gb instead of nvidia.com/gpu");
    assert_has(&text, "g offers nvidia.com/mig-1g.5gb");
}

#[test]
fn it_says_where_a_request_came_from() {
    let range = object("v1", "LimitRange", "limits")
        .with(json!({"spec": {"limits": [{"type": "Container", "defaultRequest": {"cpu": "2"}}]}}));
    let containers = json!([{"name": "app", "resources": {"limits": {"cpu": "3"}}}, {"name": "proxy"}]);
    let text = explained(pod("p", "1").with(json!({"spec": {"containers": containers}})), &[range]);
    assert_has(
        text,
        "3 from container \"app\" (its limit, as it states no request), 2 from container \"proxy\" (a LimitRange's default)",
    );
}

#[test]
fn a_fix_is_tried_on_the_whole_workload() {
    let cluster = [
        nodes(2),
        vec![pod("busy-1", "2").with(on("n1")), pod("busy-2", "2").with(on("n2")), deployment("web", 8, "3")],
    ]
    .concat();
    let found = answer("explain web-5", &cluster);
    assert_eq!(found["replicas"], 8);
    let fixes: Vec<_> = found["fixes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|fix| (text(&fix["steps"][0]), fix["places"].as_u64().unwrap()))
        .collect();
    assert!(
        fixes.len() == 2 && fixes[0].0.starts_with("lower the pod's cpu request to 0.") && fixes[0].1 == 8,
        "{fixes:?}"
    );
    assert_eq!(fixes[1], ("add 8 nodes like n1", 8));
    let tainted =
        node("spare", 4).with(json!({"spec": {"taints": [{"key": "spot", "effect": "NoSchedule"}]}}));
    assert_has(
        shown("explain web-5", &[cluster, vec![tainted]].concat()),
        "tolerate spot:NoSchedule, which places only 1 of the 8",
    );
}

#[test]
fn asking_about_one_node_does_not_hide_the_others() {
    let text = shown("explain p --node small", &[nodes(18), vec![node("small", 1), pod("p", "2")]].concat());
    assert!(text.starts_with("default/p does not fit small, and fits 18 other nodes."), "{text}");
}

#[test]
fn no_scheduler_takes_a_pod_that_misspells_its_name() {
    let named = |scheduler: &str| pod("p", "1").with(json!({"spec": {"schedulerName": scheduler}}));
    let misspelt = answer("simulate", &[node("n1", 4), named("default-schedular")]);
    assert_has(&misspelt["pods"][0]["message"], "no scheduler will take it");
    assert_has(
        answer("simulate", &[node("n1", 4), named("volcano")])["warnings"].to_string(),
        "no scheduler will take them",
    );
    let at_work = stored(named("volcano").with(on("n1")).with(json!({"metadata": {"name": "other"}})));
    assert_eq!(answer("simulate", &[node("n1", 4), at_work, named("volcano")])["warnings"], json!([]));
}

#[test]
fn explain_takes_the_what_if_flags() {
    let cluster = [nodes(2), running(&deployment("web", 2, "3"), &["n1", "n2"])].concat();
    assert_eq!(answer("explain web-0", &cluster)["runningOn"], "n1");
    assert_eq!(answer("explain web-0 --drain n1", &cluster)["reason"], "resources");
    assert_eq!(answer("explain web-0 --drain n1 --add-nodes 1", &cluster)["status"], "fits");
    assert_eq!(answer("explain --all --scale web=3", &cluster)["summary"]["lackingPods"], 1);
}

#[test]
fn triage_lists_each_stuck_workload_once_and_the_worst_first() {
    let pending = |workload: Value, hosts: &[&str]| {
        let mut objects = running(&workload, hosts);
        objects
            .iter_mut()
            .filter(|pod| pod["spec"]["nodeName"] == "")
            .for_each(|pod| pod["status"]["phase"] = "Pending".into());
        objects
    };
    let mut refused = running(&deployment("api", 2, "1m"), &[]);
    let condition = json!({"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": "a webhook denied the request"});
    refused[1]["status"] = json!({"conditions": [condition]});
    let cluster = [
        nodes(2),
        pending(deployment("web", 4, "3"), &["n1", "n2", "", ""]),
        pending(deployment("fine", 1, "1m"), &["n1"]),
        pending(deployment("fresh", 1, "1m"), &[""]),
        pending(
            deployment("picky", 3, "1m").with(pod_spec(json!({"nodeSelector": {ZONE: "Z1"}}))),
            &["", "", ""],
        ),
        refused,
    ];
    insta::assert_snapshot!(shown("explain --all", &cluster.concat()));
    assert_eq!(answer("explain --all -n other", &cluster.concat())["causes"], json!([]));
}
