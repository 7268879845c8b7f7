use kube_berth::model::GangForm::Volcano;

use super::*;
use crate::support::gangs::Job;

#[test]
fn it_removes_the_dearest_set_and_not_the_emptiest_node() {
    let cluster =
        [sized(&[4, 4, 8]), running(&deployment("web", 4, "2"), &["n1", "n3", "n3", "n3"])].concat();
    let shrunk = plan("shrink --price n1:1 --price n2:1 --price n3:5", &cluster);
    assert_eq!(strings(&shrunk["remove"]), ["n3"]);
    assert_eq!([&shrunk["saving"], &shrunk["cost"], &shrunk["lowerBound"]], [5.0, 2.0, 2.0]);
    assert_eq!(reasons(&shrunk["keep"]), ["n1 resources", "n2 resources"]);
    assert_eq!(strings(&plan("shrink", &cluster)["remove"]), ["n1", "n2"]);
    assert_eq!(strings(&plan("shrink --scale web=8", &cluster)["remove"]), NONE);
    insta::assert_snapshot!(shown("plan shrink --price n1:1 --price n2:1 --price n3:5", &cluster));
}

#[test]
fn it_says_what_keeps_each_node_from_files_and_from_a_snapshot() {
    let mut cluster: Vec<_> = ('a'..='l').map(|name| stored(node(&name.to_string(), 4))).collect();
    let mut change = |at: usize, more: Value| cluster[at] = cluster[at].take().with(more);
    change(0, annotated("cluster-autoscaler.kubernetes.io/scale-down-disabled", "true"));
    change(1, annotated("karpenter.sh/do-not-disrupt", "true"));
    change(2, json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}}));
    let small = |app| deployment(app, 1, "100m");
    let marked = |app, key, value| small(app).with(in_template(annotated(key, value)));
    cluster
        .extend(running(&marked("one", "cluster-autoscaler.kubernetes.io/safe-to-evict", "false"), &["d"]));
    cluster.extend(running(&marked("two", "karpenter.sh/do-not-disrupt", "true"), &["e"]));
    cluster.push(stored(pod("bare", "100m").with(on("f"))));
    cluster.extend(running(&small("guarded"), &["g"]));
    cluster.push(guard("guarded", "guarded", json!({"minAvailable": 1})));
    cluster.extend(running(&small("db").with(in_template(uses_volume("data"))), &["h"]));
    let claim = volume_claim("data", "local").with(json!({"spec": {"volumeName": "disk"}}));
    cluster.extend([local_volume("disk", "h"), claim]);
    cluster.extend(Job::new(Volcano, "job", 1).all(1, "100m", on("i")));
    cluster.extend(running(&small("picky").with(pod_spec(json!({"nodeSelector": {HOST: "j"}}))), &["j"]));
    let scratch = pod_spec(json!({"volumes": [{"name": "scratch", "emptyDir": {}}]}));
    cluster.extend(running(&marked("free", "karpenter.sh/do-not-disrupt", "false").with(scratch), &["k"]));

    let snapshot: Value = shown("snapshot", &cluster).parse().unwrap();
    for shrunk in [plan("shrink", &cluster), plan("shrink", &[snapshot])] {
        assert_eq!(strings(&shrunk["remove"]), ["k", "l"]);
        let expected = "a do-not-evict, b do-not-evict, c control-plane, d do-not-evict, e do-not-evict, f lost, \
            g budget, h storage, i gang, j node-affinity";
        assert_eq!(reasons(&shrunk["keep"]).join(", "), expected);
        assert_eq!(shrunk["commands"][1], "kubectl drain --ignore-daemonsets --delete-emptydir-data k l");
    }
}

#[test]
fn it_keeps_room_for_a_cron_jobs_next_run() {
    let job = json!({"spec": {"schedule": "@daily", "jobTemplate": {"spec": {"template": template("report", "3")}}}});
    let cron_job =
        json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "report"}}).with(job);
    let cluster = [sized(&[4, 4, 4]), running(&deployment("web", 1, "2"), &["n1"]), vec![cron_job]].concat();
    assert_eq!(strings(&plan("shrink", &cluster)["remove"]).len(), 1);
}

#[test]
fn with_a_loss_what_is_left_passes_check() {
    let mut cluster: Vec<_> = (0..6).map(|n| zoned(&format!("n{n}"), &format!("z{}", n % 2), 4)).collect();
    cluster.extend(running(&deployment("web", 4, "2"), &["n0", "n1", "n2", "n3"]));
    for (loss, expected) in [("", 4), ("--lose node", 3), (&format!("--lose {ZONE}"), 2)] {
        let shrunk = plan(format!("shrink {loss}").trim(), &cluster);
        let drains: Vec<_> =
            strings(&shrunk["remove"]).iter().map(|node| format!("--drain {node}")).collect();
        assert_eq!((drains.len(), &shrunk["gapPercent"]), (expected, &json!(0.0)));
        assert_eq!(failures(&format!("{} {loss}", drains.join(" ")), &cluster, &[]), NONE);
        assert_eq!(shrunk["keep"][0]["reason"], if loss.is_empty() { "resources" } else { "loss" });
    }
}

#[test]
fn it_warns_of_a_zone_that_it_empties() {
    let cluster = [nodes(2), running(&deployment("web", 2, "1"), &["n1", "n2"])].concat();
    assert_has(
        shown("plan shrink", &cluster),
        "No node is left in z1. To survive losing a zone, give --lose",
    );
    let pooled = zoned("n3", "z1", 1).with(json!({"metadata": {"labels": {"pool": "own"}}}));
    let shown =
        shown("plan shrink --price n3:0 --price n1:2 --price n2:1", &[cluster, vec![pooled]].concat());
    assert!(shown.starts_with("Remove 1 of 3") && !shown.contains("No node is left"), "{shown}");
}

#[test]
fn it_warns_when_every_replica_would_move() {
    let cluster = [sized(&[4, 4, 4]), running(&deployment("web", 2, "1"), &["n1", "n2"])].concat();
    let shrinkage = plan("shrink --price n1:5 --price n2:5 --price n3:1", &cluster);
    assert_eq!(strings(&shrinkage["remove"]), ["n1", "n2"]);
    assert_has(shrinkage["warnings"].to_string(), "every pod of 1 workload");
}
