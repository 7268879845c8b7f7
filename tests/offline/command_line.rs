//! Flags, configuration errors, and the names that the binary answers to.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::berth;
use crate::support::BERTH;
use crate::support::objects::config_file;
use crate::support::process::{isolated, succeed};

fn written(flags: &str, body: Value) -> Value {
    let finished = berth(&format!("--write-config-to=/dev/stdout {flags}"), config_file(body));
    serde_saphyr::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{}", finished.stderr))
}

#[test]
fn flags_are_read_as_go_reads_them() {
    for (flags, elects) in [
        ("--leader-elect -v=2", true),
        ("--leader_elect=F --v 2", false),
        (
            "--emulated-version=kube=1.36 --min-compatibility-version=1.35 --tls-curve-preferences=29,4588",
            true,
        ),
        ("--leader-elect=false --leader-elect=1 -v2 --profiling=false --vmodule=a=1", true),
    ] {
        assert_eq!(written(flags, json!({}))["leaderElection"]["leaderElect"], elects, "{flags}");
    }
    let overridden = written(
        "--config INPUT --leader-elect-lease-duration=1m --kube-api-qps=7",
        json!({"leaderElection": {"leaseDuration": "20s"}}),
    );
    assert_eq!(
        (&overridden["leaderElection"]["leaseDuration"], overridden["clientConnection"]["qps"].as_f64()),
        (&json!("60s"), Some(0.0))
    );
}

#[test]
fn the_lease_is_named_after_the_first_profile_unless_one_is_the_default() {
    let lease = |names: &[&str]| {
        let profiles: Vec<_> = names.iter().map(|name| json!({"schedulerName": name})).collect();
        written("--config=INPUT", json!({"profiles": profiles}))["leaderElection"]["resourceName"].clone()
    };
    assert_eq!(
        [lease(&[]), lease(&["a", "b"]), lease(&["a", "default-scheduler"])],
        ["kube-berth", "a", "kube-scheduler"]
    );
    assert!(written("--config=examples/config/two-profiles.yaml", json!({}))["profiles"][1].is_object());
}

#[test]
fn what_cannot_be_honoured_stops_start_up_by_name() {
    let refusal = |flags: &str, body: Value| {
        let finished =
            berth(&format!("--config=INPUT --write-config-to=/dev/stdout{flags}"), config_file(body));
        assert_eq!(finished.code, Some(1));
        finished.stderr
    };
    insta::assert_snapshot!([
        refusal(" --feature-gates=ContextualLogging=true,CoordinatedLeaderElection=true", json!({})),
        refusal(" --kubernetes-version=1.37 --feature-gates=PodGroupPreemptionPolicy=true", json!({})),
        refusal(" --kubernetes-version=latest", json!({})),
        refusal(" --kubernetes-version=1.36 --emulated-version=kube=1.35", json!({})),
        refusal(" --min-compatibility-version=1.37", json!({})),
        refusal(" --scheduler-name=b", json!({"profiles": [{"schedulerName": "a"}]})),
        refusal("", json!({"apiVersion": "kubescheduler.config.k8s.io/v1beta3"})),
        refusal("", json!({"profiles": [{"schedularName": "a"}]})),
        refusal("", json!({"profiles": [{"plugins": {"score": {"enabled": [{"name": "ImageLocalty"}]}}}]})),
        refusal("", json!({"profiles": [{"pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "mostAllocated"}}}]}]})),
    ]
    .concat());
}

#[test]
fn as_a_kubectl_plugin_it_never_schedules() {
    let home = tempfile::tempdir().unwrap();
    let link = home.path().join("kubectl-berth");
    std::os::unix::fs::symlink(BERTH, &link).unwrap();
    let help = succeed(&mut isolated(&link, home.path()));
    assert!(help.contains("Usage: kubectl berth") && !help.contains("--leader-elect"), "{help}");
    assert!(berth("completions zsh", "").stdout.contains("--redact-taints"));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (home, (reader, writer)) = (tempfile::tempdir().unwrap(), std::io::pipe().unwrap());
    drop(reader);
    let output = isolated(BERTH, home.path())
        .args(["simulate", "-f", "examples/nodes"])
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}
