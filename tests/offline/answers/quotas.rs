//! ResourceQuotas, in each command.

use super::*;

#[test]
fn every_command_knows_what_a_quota_refuses() {
    let web = deployment("web", 5, "1");
    let cluster =
        [nodes(3), running(&web, &["n1", "n2"]), vec![quota(json!({"requests.cpu": "3"}))]].concat();
    let finished = berth("simulate -f INPUT", documents(&cluster));
    assert_eq!(finished.code, Some(0));
    assert!(
        finished.stdout.starts_with("2 pods not created or not started; 1 pod placed, 0 Pending"),
        "{}",
        finished.stdout
    );
    assert_has(
        finished.stdout,
        "quota default/team allows requests.cpu=3, of which 3 is used, and a pod needs 1",
    );
    let room = answer("capacity deploy/web", &cluster);
    assert_eq!((&room["replicas"], &room["reason"]), (&json!(1), &json!("quota")));

    let full = [cluster, vec![quota(json!({"pods": "2"}))]].concat();
    let explained = answer("explain deploy/web", &full);
    assert_eq!(
        (&explained["reason"], &explained["exists"], &explained["replicas"]),
        (&json!("quota"), &json!(false), &json!(3))
    );
    assert_eq!(answer("explain --all", &full)["causes"][0]["reason"], "quota");
    assert_eq!(failures("", &full, &[pod("alone", "1")]), ["alone 0/1 quota"]);
}

#[test]
fn a_quota_counts_only_the_pods_in_its_scopes() {
    let in_class = |operator: &str, values: Value| json!({"scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass", "operator": operator, "values": values}]}});
    let elsewhere =
        json!({"topologyKey": HOST, "namespaces": ["other"], "labelSelector": {"matchLabels": {"a": "b"}}});
    let subjects = [
        deployment("plain", 1, "1m"),
        deployment("idle", 1, "0"),
        deployment("brief", 1, "1m").with(pod_spec(json!({"activeDeadlineSeconds": 9}))),
        deployment("urgent", 1, "1m").with(pod_spec(json!({"priorityClassName": "p9"}))),
        deployment("nosy", 1, "1m")
            .with(pod_spec(json!({"affinity": {"podAntiAffinity": {REQUIRED: [elsewhere]}}}))),
    ];
    for (scope, refused) in [
        (json!({"scopes": ["BestEffort"]}), "idle"),
        (json!({"scopes": ["Terminating"]}), "brief"),
        (json!({"scopes": ["NotTerminating", "NotBestEffort"]}), "nosy plain urgent"),
        (json!({"scopes": ["CrossNamespacePodAffinity"]}), "nosy"),
        (in_class("In", json!(["p9"])), "urgent"),
        (in_class("NotIn", json!(["p9"])), "brief idle nosy plain"),
        (in_class("Exists", json!([])), "urgent"),
    ] {
        let cluster =
            [node("n1", 4), priority_class(9), quota(json!({"pods": "0"})).with(json!({"spec": scope}))];
        assert_eq!(
            column(&checked("", &cluster, &subjects)["failures"], "name").join(" "),
            refused,
            "{scope}"
        );
    }
}

#[test]
fn a_quota_needs_statements_covers_claims_and_believes_its_status() {
    let with = |quota: Value, applied: Value| {
        let check =
            checked("", &[node("n1", 4), storage_class("fast", "disk.example.com"), quota], &[applied]);
        (check["failures"][0]["running"].clone(), check.to_string())
    };
    let (_, text) = with(quota(json!({"limits.memory": "1Gi"})), deployment("web", 1, "1"));
    assert_has(text, "limits limits.memory, which container \\\"main\\\" does not state");
    let claims = json!({"spec": {"volumeClaimTemplates": [volume_claim("data", "fast")]}});
    for limit in ["requests.storage", "fast.storageclass.storage.k8s.io/requests.storage"] {
        assert_eq!(
            with(quota(json!({limit: "2Gi"})), workload("StatefulSet", "db", 3, "1m").with(claims.clone())).0,
            2
        );
    }
    let used =
        stored(quota(json!({"pods": "5", "services": "1"}))).with(json!({"status": {"used": {"pods": "4"}}}));
    let (running, text) = with(used, deployment("web", 3, "1"));
    assert_eq!(running, 1);
    assert_has(text, "also limits services, which is not simulated");
}

#[test]
fn a_full_quota_stalls_a_surge_but_not_a_drain() {
    let web = deployment("web", 2, "1");
    let cluster = [nodes(3), running(&web, &["n1", "n2"]), vec![quota(json!({"pods": "2"}))]].concat();
    let failure = &checked("", &cluster, &[released(&web)])["failures"][0];
    assert_eq!(
        (&failure["underlyingReason"], &failure["fix"]),
        (&json!("quota"), &json!("set maxUnavailable: 1"))
    );
    assert_eq!(failures("--drain n1", &cluster, &[]), NONE);
}
