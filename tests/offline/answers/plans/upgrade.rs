use super::*;

const ALL: &str = "upgrade topology.kubernetes.io/zone";

/// Each step as `+ADDED -DRAINED`.
fn steps(plan: &Value) -> String {
    let brief = |step: &Value| {
        let added: u64 =
            step["add"].as_array().unwrap().iter().map(|new| new["count"].as_u64().unwrap()).sum();
        format!("+{added} -{}", strings(&step["drain"]).len())
    };
    plan["steps"].as_array().unwrap().iter().map(brief).collect::<Vec<_>>().join(", ")
}

#[test]
fn batches_are_as_large_as_the_room_allows() {
    let mut half_full =
        [sized(&[4; 4]), running(&deployment("web", 4, "2"), &["n1", "n2", "n3", "n4"])].concat();
    half_full.push(guard("web", "web", json!({"maxUnavailable": 1})));
    let upgrade = plan(ALL, &half_full);
    assert_eq!(
        (steps(&upgrade).as_str(), &upgrade["spare"], &upgrade["lowerBound"]),
        ("+0 -2, +2 -2, +2 -0", &json!(0), &json!(2))
    );
    assert_eq!(
        steps(&plan(&format!("{ALL} --max-batch 1"), &half_full)),
        "+0 -1, +1 -1, +1 -1, +1 -1, +1 -0"
    );
}

#[test]
fn a_full_pool_needs_a_spare() {
    let full = [sized(&[4; 3]), running(&deployment("web", 3, "3"), &["n1", "n2", "n3"])].concat();
    let upgrade = plan(ALL, &full);
    assert_eq!((steps(&upgrade).as_str(), &upgrade["spare"]), ("+1 -1, +1 -1, +1 -1", &json!(1)));
    assert_eq!(steps(&plan(&format!("{ALL} --spare 2"), &full)), "+2 -2, +1 -1");
    let refused = plan(&format!("{ALL} --spare 0"), &full);
    assert_eq!(reasons(&refused["obstacles"]), ["n1 resources", "n2 resources", "n3 resources"]);
    insta::assert_snapshot!(shown(&format!("plan {ALL} --spare 2"), &full));
}

#[test]
fn no_batch_takes_every_replica_unless_a_budget_paces_it() {
    let web = deployment("web", 2, "100m").with(one_per(HOST, "web"));
    let mut cluster = [sized(&[4, 4]), running(&web, &["n1", "n2"])].concat();
    assert_eq!(steps(&plan(&format!("{ALL} --spare 2"), &cluster)), "+1 -1, +1 -1");
    cluster.push(guard("web", "web", json!({"minAvailable": 1})));
    assert_eq!(steps(&plan(&format!("{ALL} --spare 2"), &cluster)), "+2 -2");
}

#[test]
fn it_names_the_nodes_that_cannot_go_and_the_workloads_that_will_blink() {
    let mut cluster = [sized(&[4, 4]), running(&deployment("solo", 1, "1"), &["n1"])].concat();
    cluster.push(stored(pod("bare", "1").with(on("n2"))));
    let upgrade = plan(ALL, &cluster);
    assert_eq!(
        (steps(&upgrade).as_str(), reasons(&upgrade["obstacles"])),
        ("+0 -1, +1 -0", vec!["n2 lost".into()])
    );
    assert_eq!(column(&upgrade["interrupted"], "name"), ["solo"]);
    assert_has(shown(&format!("plan {ALL}"), &cluster), "1 workload may be down for a moment");
}

#[test]
fn the_control_plane_is_left_alone_and_unlike_nodes_get_their_own_replacements() {
    let labels = ["node-role.kubernetes.io/control-plane", "amd64", "arm64"];
    let labelled = |(node, label): (Value, &str)| node.with(json!({"metadata": {"labels": {label: ""}}}));
    let cluster: Vec<_> = sized(&[4; 3]).into_iter().zip(labels).map(labelled).collect();
    let upgrade = plan(&format!("{ALL} --spare 2"), &cluster);
    assert_eq!(reasons(&upgrade["obstacles"]), ["n1 control-plane"]);
    assert_eq!(column(&upgrade["steps"][0]["add"], "like"), ["n2", "n3"]);
}
