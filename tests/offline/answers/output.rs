//! The rules that all output follows.

use super::*;

#[test]
fn text_fits_the_terminal() {
    let cluster =
        [nodes(2), running(&deployment("a-workload-with-a-long-name", 2, "3"), &["n1", "n2"])].concat();
    for command in [
        "simulate --fail n1",
        "check --lose node",
        "explain --all --drain n1",
        "capacity a-workload-with-a-long-name",
    ] {
        let finished = among_files(
            &format!("{command} -f c.yaml"),
            &[("c.yaml", documents(&cluster))],
            &[("COLUMNS", "60")],
        );
        let longest = finished.stdout.lines().map(|line| line.chars().count()).max().unwrap();
        assert!((40..=60).contains(&longest), "{}", finished.stdout);
    }
}

#[test]
fn use_is_shown_by_zone_and_by_pool_with_gpus() {
    let mut cluster = Vec::new();
    for n in 0..16 {
        let (pool, gpus) = if n < 4 { ("gpu", "8") } else { ("general", "0") };
        let more = json!({"metadata": {"labels": {"karpenter.sh/nodepool": pool}}, "status": {"allocatable": {"nvidia.com/gpu": gpus}}});
        cluster.push(zoned(&format!("n{n}"), ["a", "b"][n % 2], 4).with(more));
    }
    let trainer =
        json!({"containers": [{"name": "c", "resources": {"limits": {"nvidia.com/gpu": 8, "cpu": 2}}}]});
    cluster.push(deployment("train", 3, "1").with(pod_spec(trainer)));
    insta::assert_snapshot!(shown("simulate --fail n0", &cluster));
}

#[test]
fn help_starts_with_examples_and_keeps_the_schedulers_flags_apart() {
    for command in ["", "explain ", "simulate ", "check ", "capacity ", "snapshot "] {
        let help = berth(&format!("{command}--help"), "").stdout;
        assert!(help.starts_with("Examples:") && !help.contains("--leader-elect"), "{help}");
    }
    assert_has(berth("--help-all", "").stdout, "--leader-elect-lease-duration");
}

#[test]
fn the_manual_lists_every_reason_code() {
    let manual = std::fs::read_to_string(crate::support::repository("docs/troubleshooting.md")).unwrap();
    for code in kube_berth::simulate::Code::ALL {
        assert!(manual.contains(&format!("`{}`", code.name())), "{code:?}");
    }
}
