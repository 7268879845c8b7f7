//! Failures and drains, as the real controllers and kubectl play them.

use super::*;

fn unready(mut objects: Vec<Value>, phase: &str) -> Vec<Value> {
    let status = json!({"phase": phase, "conditions": [{"type": "Ready", "status": "False"}]});
    objects
        .iter_mut()
        .filter(|object| object["kind"] == "Pod")
        .for_each(|pod| pod["status"] = status.clone());
    objects
}

#[test]
fn a_pod_on_a_failed_node_still_holds_its_zone_its_claim_and_its_devices() {
    let hosts = vec![zoned("a1", "a", 4), zoned("a2", "a", 4), zoned("b1", "b", 4)];
    let apart = running(&deployment("web", 2, "1").with(one_per(ZONE, "web")), &["a1", "b1"]);

    let mut sole_user =
        running(&deployment("web", 1, "1").with(json!({"spec": {"template": uses_volume("data")}})), &["a1"]);
    let only_one = json!({"spec": {"accessModes": ["ReadWriteOncePod"], "nodeAffinity": null}});
    sole_user.push(local_volume("disk", "").with(only_one.clone()));
    sole_user.push(volume_claim("data", "local").with(only_one));

    let own_device =
        pod_spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]}));
    let mut device_user = running(&deployment("web", 1, "1").with(own_device), &["a1"]);
    device_user[2]["status"]["resourceClaimStatuses"] = json!([{"name": "gpu", "resourceClaimName": "held"}]);
    let result = json!({"request": "gpu", "driver": "gpu.example.com", "pool": "shared", "device": "gpu-0"});
    let status =
        json!({"allocation": {"devices": {"results": [result]}}, "reservedFor": [{"uid": "uid-Pod-web-0"}]});
    device_user.extend([
        gpus("shared", 1).with(json!({"spec": {"nodeName": null, "allNodes": true}})),
        device_class("gpu", "true"),
        stored(device_claim("held")).with(json!({"status": status})),
        json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate", "metadata": {"name": "gpu"}, "spec": {"spec": device_claim("")["spec"]}}),
    ]);

    for (objects, reason) in [(apart, "pod-affinity"), (sole_user, "storage"), (device_user, "devices")] {
        let cluster = [hosts.clone(), objects].concat();
        let failed = answer("simulate --fail a1", &cluster);
        assert_eq!(
            (&failed["pods"][0]["node"], &failed["pods"][0]["reason"]),
            (&Value::Null, &json!(reason)),
            "{failed}"
        );
        assert_has(&failed["workloads"][0]["cause"], "while its old pod stays Terminating on a1");
        // Once the pod has really gone, its replacement runs.
        assert_eq!(answer("simulate --drain a1", &cluster)["summary"]["placed"], 1, "{reason}");
        let after_loss = checked("--lose node", &cluster, &[]);
        assert!(
            after_loss["failures"]
                .as_array()
                .unwrap()
                .iter()
                .all(|failure| failure["losses"] == json!(["b1"])),
            "{after_loss}"
        );
    }
}

#[test]
fn a_drain_follows_the_eviction_api() {
    let app = |name: &str| running(&deployment(name, 1, "1m"), &["n1"]);
    let mut sick_sibling = unready(app("sick"), "Running");
    sick_sibling[2]["metadata"]["labels"]["tier"] = "mixed".into();
    sick_sibling
        .iter_mut()
        .take(2)
        .for_each(|owner| owner["spec"]["template"]["metadata"]["labels"]["tier"] = "mixed".into());
    let mut mixed = app("mixed");
    mixed[2]["metadata"]["labels"]["tier"] = "mixed".into();
    let one = json!({"minAvailable": 1});
    let scratch =
        deployment("scratch", 1, "1m").with(pod_spec(json!({"volumes": [{"name": "tmp", "emptyDir": {}}]})));
    let budgets = vec![
        guard("strict", "strict", one.clone()),
        guard("starting", "starting", one.clone()),
        guard("lenient", "lenient", json!({"minAvailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"})),
        object("policy/v1", "PodDisruptionBudget", "mixed")
            .with(json!({"spec": {"minAvailable": 1, "selector": {"matchLabels": {"tier": "mixed"}}}})),
        guard("first", "twice", json!({"minAvailable": 0})),
        guard("second", "twice", json!({"minAvailable": 0})),
    ];
    let apps = [
        unready(app("strict"), "Running"),
        unready(app("lenient"), "Running"),
        unready(app("starting"), "Pending"),
    ];
    let cluster =
        [nodes(2), apps.concat(), mixed, sick_sibling, app("twice"), running(&scratch, &["n1"]), budgets]
            .concat();
    let report = answer("simulate --drain n1", &cluster);
    assert_eq!(column(&report["blocked"], "name"), ["mixed-0", "strict-0", "twice-0"]);
    assert_eq!(column(&report["blocked"], "reason"), ["budget", "budget", "several-budgets"]);
    assert_has(&report["warnings"], "Deployment default/scratch loses the emptyDir of 1 pod");
    assert_eq!(failures("--drain n1", &cluster, &[]).len(), 3);
}

#[test]
fn a_pod_that_names_its_node_or_tolerates_the_cordon_comes_back() {
    let pinned = running(&deployment("web", 1, "1").with(pod_spec(json!({"nodeName": "n1"}))), &["n1"]);
    let by_operator = stored(pod("web-0", "1").with(on("n1"))).with(json!({"metadata": {
        "ownerReferences": [{"apiVersion": "example.com/v1", "kind": "Cache", "name": "web", "controller": true}],
        "managedFields": [{"manager": "operator", "fieldsV1": {"f:spec": {"f:nodeName": {}}}}],
    }}));
    let tolerant = deployment("web", 1, "1")
        .with(pod_spec(json!({"tolerations": [{"operator": "Exists"}], "nodeSelector": {ZONE: "z1"}})));
    for objects in [pinned, vec![by_operator], running(&tolerant, &["n1"])] {
        let cluster = [nodes(2), objects].concat();
        let report = answer("simulate --drain n1", &cluster);
        assert_eq!(
            (&report["evictions"][0]["replacementNode"], &report["returned"][0]["reason"]),
            (&json!("n1"), &json!("comes-back"))
        );
        assert_eq!(failures("--drain n1", &cluster, &[]), ["web 1/1 comes-back"]);
        assert_eq!(checked("--lose node", &cluster, &[])["failures"][0]["losses"], json!(["n1"]));
    }
}

#[test]
fn every_lost_workload_is_named_and_leads_the_summary() {
    let databases =
        (0..24).flat_map(|n| running(&workload("StatefulSet", &format!("db{n}"), 1, "1m"), &["n1"]));
    let cluster: Vec<_> = nodes(2)
        .into_iter()
        .chain(running(&deployment("web", 3, "1m"), &["n1"; 3]))
        .chain(databases)
        .collect();
    let finished = berth("simulate --fail n1 -f INPUT", documents(&cluster));
    assert!(
        finished.code == Some(0) && finished.stdout.starts_with("24 pods lost; 3 pods placed, 0 Pending"),
        "{}",
        finished.stdout
    );
    (0..24).for_each(|n| assert_has(&finished.stdout, &format!("StatefulSet default/db{n} 0 of 1")));
    assert_eq!(failures("--fail n1", &cluster, &[]).len(), 24);
    assert_eq!(failures("--lose node", &cluster, &[]), NONE);
}

#[test]
fn a_job_that_allows_no_retry_fails_with_its_node() {
    let job = |spec: Value| {
        let spec = spec.with(json!({"backoffLimit": 0, "template": template("train", "3")}));
        vec![node("n1", 4), node("n2", 3), object("batch/v1", "Job", "train").with(json!({"spec": spec}))]
    };
    assert_eq!(failures("--drain n1", &job(json!({})), &[]), ["train 0/1 job-failed"]);
    let rule = json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]});
    assert_eq!(failures("--drain n1", &job(json!({"podFailurePolicy": {"rules": [rule]}})), &[]), NONE);
}

#[test]
fn new_nodes_are_spread_over_zones_and_outlive_a_drain_of_their_pool() {
    let in_pool =
        |name: &str| zoned(name, &name[..1], 4).with(json!({"metadata": {"labels": {"pool": "x"}}}));
    let cluster = ["a1", "a2", "a3", "b1", "c1", "c2"].map(in_pool).to_vec();
    let grown = answer("simulate --add-nodes pool=x:3", &cluster);
    assert_eq!(column(&grown["nodes"], "zone")[6..], ["a", "b", "c"]);
    let cluster = [cluster, running(&deployment("web", 2, "3"), &["a1", "b1"])].concat();
    assert_eq!(failures("--add-nodes pool=x:2 --drain pool=x", &cluster, &[]), NONE);
    assert_eq!(failures("--add-nodes pool=x:1 --drain pool=x", &cluster, &[]), ["web 1/2 resources"]);
}

#[test]
fn a_dump_that_lacks_a_kind_that_matters_gets_a_warning() {
    let cluster = [nodes(2), running(&deployment("web", 1, "1"), &["n1"])].concat();
    let lacks_budgets = |flags: &str, cluster: &[Value]| {
        answer(flags, cluster)["warnings"].to_string().contains("no PodDisruptionBudget")
    };
    assert!(lacks_budgets("simulate --drain n1", &cluster) && !lacks_budgets("simulate --fail n1", &cluster));
    assert!(!lacks_budgets(
        "simulate --drain n1",
        &[cluster, vec![guard("other", "other", json!({"minAvailable": 1}))]].concat()
    ));
}
