//! Dumps and folders as they really are.

use super::*;

#[test]
fn a_word_that_kubectl_leaves_unquoted_stays_text() {
    for word in ["123e4567", "1e999", "Infinity", "nan", "oN", "nULL"] {
        let selecting = pod("p", "1").with(json!({"spec": {"nodeSelector": {"sha": word}}}));
        for labels in [format!("{{sha: {word}}}"), format!("\n    sha: {word} # {word}")] {
            let host = format!(
                "apiVersion: v1\nkind: Node\nmetadata:\n  name: a\n  labels: {labels}\nstatus: {{allocatable: {{cpu: 4, pods: 9}}}}"
            );
            let finished = berth("simulate -f INPUT", format!("{host}\n---\n{selecting}"));
            assert_eq!(finished.code, Some(0), "{word}: {}", finished.stderr);
        }
    }
}

#[test]
fn a_folder_may_hold_other_things_but_a_named_file_may_not() {
    let mut files = vec![
        ("repo/cluster.yaml", documents(&[node("a", 4), pod("p", "1")])),
        ("repo/dashboards/api.json", json!({"title": "API", "panels": []}).to_string()),
        ("repo/Chart.yaml", "apiVersion: v2\nname: web\n".into()),
        ("repo/list.yaml", "- one\n- two\n".into()),
    ];
    assert_has(among_files("simulate -f repo", &files, &[]).stdout, "3 other file");
    assert_eq!(among_files("simulate -f repo/Chart.yaml", &files, &[]).code, Some(2));
    files.push(("repo/slip.yaml", "kind: Pod\nmetadata: {name: q}\n".into()));
    assert_has(among_files("simulate -f repo", &files, &[]).stderr, "slip.yaml:1: not a Kubernetes object");
}

#[test]
fn the_beta_default_class_and_a_later_dump_of_a_claim_are_honoured() {
    let beta =
        json!({"metadata": {"annotations": {"storageclass.beta.kubernetes.io/is-default-class": "true"}}});
    let base = vec![
        node("a", 4),
        storage_class("disks", "disk.example.com").with(beta),
        pod("p", "1").with(uses_volume("data")),
    ];
    let dumped = |class, version: &str| {
        stored(volume_claim("data", class)).with(json!({"metadata": {"resourceVersion": version}}))
    };
    for claims in [
        vec![volume_claim("data", "").with(json!({"spec": {"storageClassName": null}}))],
        vec![dumped("absent", "9"), dumped("disks", "1")],
        vec![volume_claim("data", "absent"), volume_claim("data", "disks")],
    ] {
        assert_eq!(answer("simulate", &[base.clone(), claims].concat())["pods"][0]["node"], "a");
    }
}
