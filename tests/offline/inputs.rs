//! Files as people save them, and files that must be refused.

use serde_json::{Value, json};

use crate::support::objects::{Merge, node, on, pod};
use crate::{berth, documents};

const SIMULATE: &str = "simulate -f INPUT -o json";
const CLEAN: &str = "\
apiVersion: v1
kind: Node
metadata:
  name: a
status:
  allocatable: {cpu: \"2\", memory: \"1073741824\", pods: \"10\"}
---
apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  containers:
    - name: one
      resources: {requests: {cpu: 500m}}
    - name: two
      resources: {requests: {cpu: 500m}}
";

#[test]
fn every_way_of_saving_a_file_gives_the_same_result() {
    let expected = berth(SIMULATE, CLEAN).stdout;
    let report: Value = expected.parse().unwrap();
    assert_eq!(
        report["pods"],
        json!([{"namespace": "default", "name": "web", "node": "a", "message": null, "victims": []}])
    );
    assert_eq!(report["nodes"][0]["cpu"], json!({"requested": 1000, "allocatable": 2000}));
    let objects: Vec<Value> = serde_saphyr::from_multiple(CLEAN).unwrap();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    let anchored = CLEAN
        .replacen("resources: {", "resources: &small {", 1)
        .replace("resources: {requests: {cpu: 500m}}", "resources: {<<: *small}");
    for variant in [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{}", CLEAN.replace("---\n", "---\n\u{feff}")),
        format!(
            "# nodes\n---\n---\n{}\n...\n---\n# nothing\n",
            CLEAN.replace("kind: Pod", "kind: Pod # ours\n\n# more")
        ),
        format!("%YAML 1.1\n---\n{CLEAN}"),
        CLEAN.replace('"', "").replace("500m", "0.5"),
        CLEAN
            .replace("name: web", "name: web\n  labels:\n  annotations: null")
            .replace("  containers:", "  tolerations:\n  containers:"),
        anchored,
        documents(std::slice::from_ref(&list)),
        format!("\u{feff}{list:#}").replace('\n', "\r\n"),
        json!(objects).to_string(),
        format!("{}\n{}", objects[0], objects[1]),
        format!("{}\n---\n{}", objects[0], objects[1]),
    ] {
        let finished = berth(SIMULATE, &variant);
        assert_eq!((finished.stderr.as_str(), &finished.stdout), ("", &expected), "{variant}");
    }
}

#[test]
fn a_list_too_long_to_hold_is_read_in_parts() {
    let padded = |n| {
        pod(&format!("web-{n}"), "1m")
            .with(on("a"))
            .with(json!({"metadata": {"uid": format!("u{n}"), "annotations": {"pad": "x".repeat(50_000)}}}))
    };
    let mut items: Vec<_> = (0..200).map(padded).chain([node("a", 1), pod("new", "801m")]).collect();
    let as_yaml = |items: &[Value]| {
        format!(
            "apiVersion: v1\nitems:\n{}kind: List\n",
            items.iter().map(|item| format!("- {item}\n")).collect::<String>()
        )
    };
    for text in
        [format!("{:#}", json!({"apiVersion": "v1", "items": items, "kind": "List"})), as_yaml(&items)]
    {
        assert!(berth(SIMULATE, text).stdout.contains("1 Insufficient cpu"));
    }
    items[201]["spec"]["priority"] = json!("high");
    assert!(
        berth(SIMULATE, as_yaml(&items))
            .stderr
            .starts_with("error: input.yaml:204: Pod new: spec.priority: ")
    );
}

#[test]
fn pods_that_need_checks_may_stand_anywhere_in_a_long_json_list() {
    let stored = |name: &str| {
        let metadata = json!({"uid": name, "annotations": {"pad": "x".repeat(50_000)}});
        pod(name, "5m").with(on("a")).with(json!({"metadata": metadata}))
    };
    let mut items = vec![node("a", 1)];
    items.extend((0..200).map(|n| stored(&format!("web-{n}"))));
    // The first two take their room as the others do, and so the third finds none.
    items[50]["spec"]["priority"] = json!("high");
    items[51]["spec"]["priorityClassName"] = json!(7);
    items.insert(52, pod("new", "1m"));
    let as_json = |items: &[Value]| {
        let lines: Vec<_> = items.iter().map(Value::to_string).collect();
        format!("{{\"items\": [\n{}\n]}}", lines.join(",\n"))
    };
    let answer = berth(SIMULATE, as_json(&items)).stdout;
    assert!(
        answer.contains("1 Insufficient cpu") && answer.contains("web-49 was read only in part"),
        "{answer}"
    );
    items.insert(190, pod("late", "1m").with(json!({"spec": {"priority": "high"}})));
    let refusal = berth(SIMULATE, as_json(&items)).stderr;
    assert!(refusal.starts_with("error: input.yaml:192: Pod late: spec.priority: "), "{refusal}");
    let whole = as_json(&items[..189]);
    let refusal = berth(SIMULATE, &whole[..whole.len() - 100]).stderr;
    assert!(refusal.starts_with("error: input.yaml:190: invalid JSON"), "{refusal}");
}

#[test]
fn what_the_api_server_would_refuse_is_refused_with_its_line() {
    let refusal = |text: String| {
        let finished = berth(SIMULATE, text);
        assert_eq!((finished.code, finished.stdout.as_str()), (Some(2), ""), "{}", finished.stderr);
        finished.stderr
    };
    let with = |spec: &str| refusal(format!("{CLEAN}  {}\n", spec.replace('\n', "\n  ")));
    insta::assert_snapshot!(
        [
            with("tolerations:\n  - key: a\n    effect: noSchedule"),
            with("tolerations:\n  - key: a\n    operator: Exists\n    value: b"),
            with("tolerations:\n  - key: a\n    value: true"),
            with("nodeselector: {a: b}"),
            with("affinity:\n  nodeAffinity:\n    requiredDuringSchedulingIgnoreDuringExecution: {}"),
            with("topologySpreadConstraints:\n  - maxSkew: 0"),
            with("priorityClassName: unheard"),
            refusal(CLEAN.replace("cpu: 500m", "memory: 1GB")),
            refusal(CLEAN.replace("cpu: 500m", "nvidia.com/gpu: 1")),
            refusal(CLEAN.replace("kind: Pod", "kind: pod")),
            refusal(CLEAN.replace("kind: Node", "kind: Ndoe")),
            refusal(CLEAN.replace("  name: web", "\tname: web")),
            refusal("replicas: 3\n".into()),
            refusal("{\"apiVersion\": \"v1\",\n \"kind\": \"Pod\",\n}".into()),
        ]
        .concat()
    );
}

#[test]
fn bombs_and_oversized_input_are_refused_under_a_memory_cap() {
    let bomb: String =
        (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))).collect();
    for (input, cause) in [
        (format!("a0: &a0 [x]\n{bomb}").into_bytes(), "input.yaml:"),
        (format!("a: {}", "[".repeat(100_000)).into_bytes(), "input.yaml:1"),
        (format!("{{\"a\": {}", "[".repeat(100_000)).into_bytes(), "recursion limit"),
        (format!("a: {}", "x".repeat(9 << 20)).into_bytes(), "larger than 8 MiB"),
        (format!("{{\"a\": \"{}\"}}", "x".repeat(9 << 20)).into_bytes(), "larger than 8 MiB"),
        (b"\xff\xfea\0".to_vec(), "UTF-16"),
    ] {
        let finished = berth(SIMULATE, input);
        assert!(
            finished.code == Some(2) && finished.stderr.contains(cause) && finished.stderr.len() < 400,
            "{cause}: {}",
            finished.stderr
        );
    }
    assert!(berth("simulate -f /dev/zero", "").stderr.contains("larger than 8 MiB"));
}

#[test]
fn control_characters_cannot_reach_the_terminal() {
    let evil = "x\u{1b}[2J\u{9b}\u{7f}\r\u{202e}";
    let host = node("a", 1).with(json!({"metadata": {"name": evil}}));
    let input = json!([host, pod("web", "1").with(json!({"metadata": {"name": evil}})), pod("big", "2"), {"apiVersion": "a.io/v1", "kind": evil}]).to_string();
    let broken = json!([pod("web", evil).with(json!({"metadata": {"name": evil}}))]).to_string();
    for (arguments, input) in [
        ("simulate", &input),
        ("simulate -o json", &input),
        ("simulate -o yaml", &input),
        ("explain big", &input),
        ("simulate", &broken),
    ] {
        let finished = berth(&format!("{arguments} -f INPUT"), input);
        let shown = finished.stdout + &finished.stderr;
        assert!(
            shown.contains("[2J")
                && !shown.contains(|c: char| c != '\n' && (c.is_control() || c == '\u{202e}')),
            "{shown:?}"
        );
    }
}
