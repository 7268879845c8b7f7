//! Rollouts, a step at a time.

use super::*;

fn paced(surge: Value, unavailable: Value) -> Value {
    json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}}})
}

#[test]
fn a_rollout_that_needs_the_old_pods_room_stalls_and_the_fix_ends_it() {
    let web = deployment("web", 3, "1").with(one_per(HOST, "web"));
    let cluster = [nodes(3), running(&web, &["n1", "n2", "n3"])].concat();
    let failure = &checked("", &cluster, &[released(&web)])["failures"][0];
    assert_eq!((&failure["reason"], &failure["updated"]), (&json!("rollout-stalled"), &json!(0)));
    assert_eq!(failure["fix"], "set maxUnavailable: 1");
    assert_has(&failure["cause"], "25% of 3, rounds to 0");
    for cure in [paced(json!("25%"), json!(1)), json!({"spec": {"strategy": {"type": "Recreate"}}})] {
        assert_eq!(failures("", &cluster, &[released(&web).with(cure)]), NONE);
    }
    assert_eq!(failures("--add-nodes 1", &cluster, &[released(&web)]), NONE);
    assert!(shown("simulate", &[cluster, vec![released(&web)]].concat()).starts_with("1 rollout stalled; "));
}

#[test]
fn explain_blames_the_old_revision_of_a_rollout_that_has_stalled() {
    let web = deployment("web", 3, "1").with(one_per(HOST, "web"));
    let mut cluster = [nodes(3), running(&web, &["n1", "n2", "n3"])].concat();
    let mut next = running(&released(&web), &["none"]);
    next[1] = next[1].take().with(json!({"metadata": {"name": "web-v2"}, "spec": {"replicas": 1}}));
    next[2]["metadata"]["ownerReferences"][0]["name"] = "web-v2".into();
    next[2] = next[2]
        .take()
        .with(json!({"metadata": {"name": "web-new", "uid": "new"}, "spec": {"nodeName": null}}));
    cluster.extend(next);
    for subject in ["deploy/web", "web-new"] {
        let explained = answer(&format!("explain {subject}"), &cluster);
        assert_eq!((&explained["reason"], &explained["hints"]), (&json!("rollout-stalled"), &json!([])));
        assert_eq!(explained["fixes"][0]["steps"], json!(["set maxUnavailable: 1"]));
    }
    assert_eq!(
        answer("explain --all", &cluster)["causes"][0]["workloads"][0]["fix"],
        "set maxUnavailable: 1"
    );
    // It was stuck before, so only a change that starts another rollout is to blame.
    assert_eq!(failures("", &cluster, &[deployment("other", 1, "1")]), NONE);
    assert_eq!(failures("", &cluster, &[web]), NONE);
}

#[test]
fn a_rollout_stops_where_the_room_runs_out() {
    let web = deployment("web", 8, "1").with(paced(json!(0), json!(2)));
    let cluster = [nodes(2), running(&web, &["n1", "n1", "n1", "n1", "n2", "n2", "n2", "n2"])].concat();
    let larger = deployment("web", 8, "2").with(paced(json!(0), json!(2)));
    let failure = &checked("", &cluster, &[larger])["failures"][0];
    assert_eq!((&failure["underlyingReason"], &failure["running"]), (&json!("resources"), &json!(6)));
}

#[test]
fn only_a_real_difference_starts_a_rollout() {
    let written = deployment("web", 3, "1000m").with(one_per(HOST, "web"));
    let mut defaulted = written.clone().with(pod_spec(json!({
        "dnsPolicy": "ClusterFirst", "restartPolicy": "Always", "securityContext": {}, "terminationGracePeriodSeconds": 30,
    })));
    defaulted["spec"]["template"]["metadata"]["annotations"] =
        json!({"kubectl.kubernetes.io/restartedAt": "2025-01-01T00:00:00Z"});
    let container = &mut defaulted["spec"]["template"]["spec"]["containers"][0];
    *container = container
        .take()
        .with(json!({"imagePullPolicy": "IfNotPresent", "resources": {"requests": {"cpu": "1"}}}));
    let cluster = [nodes(3), running(&defaulted, &["n1", "n2", "n3"])].concat();
    assert_eq!(failures("", &cluster, std::slice::from_ref(&written)), NONE);
    let mut with_variable = written.clone();
    with_variable["spec"]["template"]["spec"]["containers"][0]["env"] =
        json!([{"name": "MODE", "value": "fast"}]);
    let annotated =
        written.with(json!({"spec": {"template": {"metadata": {"annotations": {"checksum": "1"}}}}}));
    for changed in [with_variable, annotated] {
        assert_eq!(failures("", &cluster, &[changed]), ["web 3/3 rollout-stalled"]);
    }
}

#[test]
fn a_manifest_without_replicas_keeps_the_number_that_the_cluster_has() {
    let web = deployment("web", 24, "100m");
    let mut chart = released(&web);
    chart["spec"].as_object_mut().unwrap().remove("replicas");
    let cluster = [nodes(1), running(&web, &["n1"; 24]), vec![chart]].concat();
    let result = &answer("simulate", &cluster)["workloads"][0];
    assert_eq!([&result["wanted"], &result["updated"], &result["placed"]], [24, 24, 24]);
}

#[test]
fn a_stateful_set_goes_in_order() {
    let ordered = workload("StatefulSet", "db", 4, "3");
    assert_eq!(
        column(&answer("simulate", &[nodes(2), vec![ordered.clone()]].concat())["pods"], "name"),
        ["db-0", "db-1", "db-2"]
    );
    let parallel = ordered.with(json!({"spec": {"podManagementPolicy": "Parallel"}}));
    assert_eq!(answer("simulate", &[nodes(2), vec![parallel]].concat())["summary"]["pending"], 2);

    let cluster = [nodes(3), running(&workload("StatefulSet", "db", 3, "3"), &["n1", "n2", "n3"])].concat();
    let too_large = workload("StatefulSet", "db", 3, "5");
    assert_eq!(
        column(&answer("simulate", &[cluster.clone(), vec![too_large.clone()]].concat())["pods"], "name"),
        ["db-2"]
    );
    assert_eq!(failures("", &cluster, std::slice::from_ref(&too_large)), ["db 2/3 rollout-stalled"]);
    let faster = json!({"spec": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": 2}}}});
    assert_has(
        &checked("", &cluster, &[too_large.clone().with(faster)])["warnings"],
        "StatefulSet default/db sets maxUnavailable, which is not simulated",
    );
    let held =
        checked("", &cluster, &[too_large.with(json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}))]);
    assert_eq!(held["passed"], true);
    assert_has(&held["warnings"], "its new template was not tried on 3 of its pods");
}

#[test]
fn a_daemon_set_stops_at_the_first_node_that_has_no_room() {
    let cluster =
        [nodes(3), vec![workload("DaemonSet", "agent", 0, "1"), pod("big", "3").with(on("n2"))]].concat();
    assert_eq!(failures("", &cluster, &[workload("DaemonSet", "agent", 0, "500m")]), NONE);
    let stalled = failures("", &cluster, &[workload("DaemonSet", "agent", 0, "2")]);
    assert!(stalled == ["agent 2/3 rollout-stalled"] || stalled == ["agent 2/3 resources"], "{stalled:?}");
    let surging =
        json!({"spec": {"updateStrategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}}});
    let check = checked("", &cluster, &[released(&workload("DaemonSet", "agent", 0, "1")).with(surging)]);
    assert_eq!(check["failures"][0]["fix"], "set maxSurge: 0 and maxUnavailable: 1");
}

#[test]
fn a_disk_that_attaches_to_one_node_stalls_a_surge_onto_another() {
    let web = deployment("web", 1, "3").with(json!({"spec": {"template": uses_volume("data")}}));
    let storage = vec![storage_class("disks", "disk.example.com"), volume_claim("data", "disks")];
    let cluster = [vec![node("a", 4), node("b", 4), web.clone()], storage].concat();
    let failure = &checked("", &cluster, &[released(&web)])["failures"][0];
    assert_eq!(
        (&failure["underlyingReason"], &failure["fix"]),
        (&json!("volume-in-use"), &json!("set maxUnavailable: 1"))
    );
    assert_eq!(failures("--drain a", &cluster, &[]), NONE);
}

#[test]
fn new_pods_get_what_a_webhook_added_to_the_old() {
    let web = deployment("web", 2, "1");
    let mut cluster = [nodes(1), running(&web, &["n1", "n1"])].concat();
    for pod in cluster.iter_mut().filter(|object| object["kind"] == "Pod") {
        let sidecar = json!({"name": "proxy", "resources": {"requests": {"cpu": "500m"}}});
        pod["spec"]["containers"].as_array_mut().unwrap().push(sidecar);
    }
    assert_eq!(failures("--scale web=3", &cluster, &[]), ["web 2/3 resources"]);
}
