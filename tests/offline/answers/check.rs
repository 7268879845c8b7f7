//! `check`: what counts as worse, and the loss of nodes.

use super::*;

#[test]
fn only_what_the_change_makes_worse_is_a_failure() {
    let cluster = [nodes(2), vec![deployment("web", 3, "3"), deployment("hopeless", 1, "9")]].concat();
    let check = checked("", &cluster, &[deployment("small", 2, "1")]);
    assert_eq!((&check["passed"], &check["summary"]["alreadyInTrouble"]), (&json!(true), &json!(2)));
    assert_eq!(failures("--scale web=4", &cluster, &[]), ["web 2/4 resources"]);
    assert_eq!(failures("--scale web=1", &cluster, &[]), NONE);
    let urgent = deployment("urgent", 1, "3").with(pod_spec(json!({"priorityClassName": "p9"})));
    assert_eq!(failures("", &cluster, &[priority_class(9), urgent.clone()]), ["web 1/3 resources"]);
    assert_eq!(failures("", &cluster, &[urgent]), ["urgent 0/1 cannot-create"]);
}

#[test]
fn an_empty_change_or_one_that_would_be_refused_is_bad_input() {
    let web = deployment("web", 1, "1");
    let cluster = documents(&[nodes(1), running(&web, &["n1"])].concat());
    let relabelled = deployment("other", 1, "1").with(json!({"metadata": {"name": "web"}}));
    for (flags, change, cause) in [
        ("", String::new(), "there is no change to check"),
        ("--apply change.yaml", "# helm printed nothing\n---\n".into(), "hold no objects"),
        (
            "--apply change.yaml",
            documents(&[relabelled]),
            "change.yaml:1: Deployment web: spec.selector: cannot be changed",
        ),
        ("--apply change.yaml", documents(&[object("apps/v1", "Ｊｏｂ", "web")]), "kind: there is no"),
        ("--lose zone", String::new(), "did you mean \"topology.kubernetes.io/zone\"?"),
        ("--scale wep=2", String::new(), "did you mean \"web\"?"),
        (
            "--drain topology.kubernetes.io/zone=z7",
            String::new(),
            "did you mean \"topology.kubernetes.io/zone=z1\"?",
        ),
    ] {
        let finished = among_files(
            &format!("check -f cluster.yaml {flags}"),
            &[("cluster.yaml", cluster.clone()), ("change.yaml", change)],
            &[],
        );
        assert_eq!((finished.code, finished.stdout.as_str()), (Some(2), ""));
        assert_has(finished.stderr, cause);
    }
}

#[test]
fn each_loss_is_tried_on_the_whole_cluster_and_leaves_no_trace() {
    let hosts = vec![zoned("a1", "a", 4), zoned("a2", "a", 4), zoned("b1", "b", 4), zoned("b2", "b", 2)];
    let apps = [
        running(&deployment("web", 2, "3"), &["a1", "a2"]),
        running(&deployment("api", 2, "100m"), &["a1", "b1"]),
    ];
    let cluster = [hosts, apps.concat(), vec![workload("DaemonSet", "agent", 0, "1m")]].concat();
    assert_eq!(failures("--lose node", &cluster, &[]), NONE);
    let check = checked(&format!("--lose {ZONE}"), &cluster, &[]);
    assert_eq!(
        (column(&check["failures"], "name"), &check["failures"][0]["losses"]),
        (vec!["web"], &json!([format!("{ZONE}=a")]))
    );
    assert_has(&check["warnings"], "Deployment default/web would lose all 2 of its replicas at once");
    assert!(!check["warnings"].to_string().contains("default/api"));
    assert_eq!(
        checked("--lose node", &cluster, &[deployment("more", 1, "3")])["failures"].as_array().unwrap().len(),
        2
    );
}

#[test]
fn a_failure_that_depends_on_chance_is_a_failure() {
    // If the small pods are spread before the large one comes, it has nowhere to go.
    let check = checked(
        "",
        &[node("n1", 4), node("n2", 4)],
        &[deployment("large", 1, "4"), deployment("small", 2, "1")],
    );
    let failure = &check["failures"][0];
    assert!(
        failure["name"] == "large" && failure["failedAttempts"].as_u64() < failure["attempts"].as_u64(),
        "{check}"
    );
}

#[test]
fn one_rollout_may_overtake_another_and_leave_it_the_wrong_room() {
    // If db-1 comes back between the two new pods of web, they can end on one node, and then db-0 fits on neither.
    let one_by_one = json!({"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
    let web = |replicas| deployment("web", replicas, "500m").with(json!({"spec": {"strategy": one_by_one}}));
    let cluster = [
        nodes(2),
        running(&web(4), &["n1", "n2", "n1", "n2"]),
        running(&workload("StatefulSet", "db", 2, "1"), &["n2", "n1"]),
        running(&deployment("api", 2, "500m"), &["n1", "n2"]),
    ]
    .concat();
    let change = [released(&web(2)), workload("StatefulSet", "db", 2, "3")];
    for seed in [0, 1000, 2000] {
        assert_eq!(failures(&format!("--seed {seed}"), &cluster, &change), ["db 1/2 resources"]);
    }
}

#[test]
fn the_text_and_the_markdown() {
    let web = deployment("web", 3, "1").with(one_per(HOST, "web"));
    let cache = workload("StatefulSet", "cache", 1, "1");
    let cluster = [
        nodes(3),
        running(&web, &["n1", "n2", "n3"]),
        running(&cache, &["n2"]),
        vec![quota(json!({"pods": "99"}))],
    ]
    .concat();
    let change = [
        released(&web),
        deployment("@a|<b>", 1, "9").with(
            json!({"spec": {"selector": {"matchLabels": {"app": "x"}}, "template": template("x", "9")}}),
        ),
    ];
    let [text, markdown] = ["", "-o markdown"].map(|format| run_check(format, &cluster, &change).stdout);
    insta::assert_snapshot!([text, markdown, run_check("--lose node", &cluster, &[]).stdout].join("\n"));
}
