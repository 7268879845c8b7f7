//! What `explain` prints.

use serde_json::{Value, json};

use crate::support::objects::*;
use crate::support::repository;
use crate::{berth, documents};

const NODES: &str = "-f examples/nodes/general.yaml -f examples/nodes/gpu.yaml";

fn explain(spec: Value, others: &[Value]) -> String {
    let objects: Vec<_> =
        others.iter().cloned().chain([pod("web", "1").with(json!({"spec": spec}))]).collect();
    let finished = berth(&format!("explain web {NODES} -f INPUT"), documents(&objects));
    assert_eq!(finished.code, Some(0), "{}", finished.stderr);
    finished.stdout
}

#[test]
fn each_common_mistake_is_named() {
    let gpu = |toleration: Value| json!({"nodeSelector": {"pool": "gpu"}, "tolerations": [toleration]});
    let selector = json!({"matchLabels": {"app": "web"}});
    let spread = |key: &str, more: Value| {
        let constraint = json!({"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector});
        json!({"topologySpreadConstraints": [constraint.with(more)]})
    };
    let replicas =
        ["a", "b", "c"].map(|zone| pod(&format!("web-{zone}"), "1").with(on(&format!("node-{zone}"))));
    let near = |rule: &str, app: &str| json!({"affinity": {rule: {REQUIRED: [{"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": app}}}]}}});
    for (name, id, spec) in [
        (
            "toleration_key",
            "misspelt-toleration",
            gpu(json!({"key": "nvidia.com/GPU", "operator": "Exists"})),
        ),
        (
            "toleration_value",
            "misspelt-toleration",
            gpu(json!({"key": "nvidia.com/gpu", "value": "presnet"})),
        ),
        ("selector_key", "misspelt-selector", json!({"nodeSelector": {"Disk": "ssd"}})),
        ("selector_value", "misspelt-selector", json!({"nodeSelector": {"disk": "SSD"}})),
        ("companion", "misspelt-selector", near("podAffinity", "Web")),
        ("equal", "equal-without-value", gpu(json!({"key": "nvidia.com/gpu"}))),
        (
            "not_held",
            "toleration-without-affinity",
            json!({"tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]}),
        ),
        ("replicas", "more-replicas-than-domains", near("podAntiAffinity", "web")),
        (
            "effect",
            "wrong-effect",
            gpu(json!({"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoExecute"})),
        ),
        (
            "unreachable",
            "not-ready-without-unreachable",
            json!({"tolerations": [{"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 20}]}),
        ),
        ("unknown_selector", "unknown-label", json!({"nodeSelector": {"accelerator": "fpga"}})),
        ("unknown_topology", "unknown-label", spread("rack", json!({}))),
        ("min_domains", "min-domains", spread(ZONE, json!({"minDomains": 4}))),
        ("tainted_domain", "tainted-empty-domain", spread(HOST, json!({}))),
        ("scheduler", "unknown-scheduler", json!({"schedulerName": "kube-birth"})),
    ] {
        let shown = explain(spec, &replicas);
        assert!(shown.contains(&format!("[{id}]")), "{name}: {shown}");
        insta::assert_snapshot!(name, shown);
    }
}

#[test]
fn the_correct_examples_raise_no_hint() {
    let pending_on_purpose = ["typo", "needs-label", "anti-affinity", "spread-min-domains"];
    let mut explained = 0;
    for path in std::fs::read_dir(repository("examples"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
    {
        let inputs = format!("-f examples/nodes -f {} -f INPUT -o json", path.display());
        let urgent = documents(&[priority_class(1000).with(json!({"metadata": {"name": "urgent"}}))]);
        let report: Value = berth(&format!("simulate {inputs}"), &urgent).stdout.parse().unwrap();
        for pod in report["pods"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|_| !pending_on_purpose.iter().any(|name| path.file_stem().unwrap() == *name))
        {
            let answer: Value =
                berth(&format!("explain {} {inputs}", pod["name"].as_str().unwrap()), &urgent)
                    .stdout
                    .parse()
                    .unwrap();
            assert_eq!((&answer["hints"], &answer["status"]), (&json!([]), &json!("fits")), "{path:?}");
            explained += 1;
        }
    }
    assert!(explained > 30);
}

#[test]
fn many_nodes_fit_on_a_screen_and_one_can_be_picked() {
    let nodes: Vec<_> =
        (0..500).map(|n| node(&format!("n{n}"), 1 + n % 7)).chain([pod("web", "20")]).collect();
    let shown =
        |flags: &str| berth(format!("explain web {NODES} -f INPUT {flags}").trim(), documents(&nodes)).stdout;
    insta::assert_snapshot!(shown("") + "\n" + &shown("--node gpu-b"));
}

#[test]
fn the_readme_and_the_tasks_show_real_output() {
    for page in ["README.md", "docs/tasks.md"] {
        let text = std::fs::read_to_string(repository(page)).unwrap();
        let samples: Vec<_> = text.split("$ kube-berth ").skip(1).collect();
        assert!(!samples.is_empty());
        for sample in samples {
            let (command, output) = sample.split_once("```").unwrap().0.split_once('\n').unwrap();
            assert_eq!(berth(command, "").stdout, output);
        }
    }
}
