//! `plan`. The examples pin down what each plan respects, and `random` holds plans against `simulate`.

mod grow;
mod random;
mod room;
mod shrink;
mod upgrade;

use super::*;

/// Nodes `n1`, `n2` and so on, all in one zone, with so many CPUs each.
fn sized(cpus: &[u32]) -> Vec<Value> {
    cpus.iter().enumerate().map(|(at, cpu)| zoned(&format!("n{}", at + 1), "z1", *cpu)).collect()
}

/// A plan as JSON. Its exit code must say whether it is complete.
fn plan(arguments: &str, cluster: &[Value]) -> Value {
    let finished = berth(&format!("plan {arguments} -f INPUT -o json"), documents(cluster));
    let plan: Value = finished.stdout.parse().unwrap_or_else(|_| panic!("{}", finished.stderr));
    assert_eq!(finished.code, Some(i32::from(plan["complete"] == false)), "{plan:#}");
    plan
}

fn strings(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(text).collect()
}

/// Each obstacle as `NODE REASON`.
fn reasons(obstacles: &Value) -> Vec<String> {
    let brief = |obstacle: &Value| format!("{} {}", text(&obstacle["node"]), text(&obstacle["reason"]));
    obstacles.as_array().unwrap().iter().map(brief).collect()
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

/// To be merged into a workload.
fn in_template(more: Value) -> Value {
    json!({"spec": {"template": more}})
}

fn daemon_set(cpu: &str) -> Value {
    workload("DaemonSet", "agent", 0, cpu).with(json!({"spec": {"replicas": null}}))
}

#[test]
fn bad_arguments_are_refused_by_name() {
    let cases = [
        ("shrink --price n1", "expected NODES:COST"),
        ("shrink --price n1:-1", "a number from 0"),
        ("shrink --price n1:NaN", "a number from 0"),
        ("grow --price pool=none:1", "no node has the name or the labels \"pool=none\""),
        ("grow --like n9", "did you mean"),
        ("grow --node-types INPUT", "has a node called \"n1\" already"),
        ("shrink --lose rack", "no node has the label \"rack\""),
        ("room nobody", "there is no pod or workload"),
        ("upgrade pool=none", "no node has the name"),
        ("upgrade n1 --max-batch 0", "--max-batch"),
    ];
    for (arguments, error) in cases {
        let finished = berth(&format!("plan {arguments} -f INPUT"), documents(&nodes(2)));
        assert_eq!((finished.code, finished.stdout.as_str()), (Some(2), ""), "{arguments}");
        assert_has(finished.stderr, error);
    }
}

#[test]
fn a_name_stays_one_word_in_the_commands() {
    let name = "a'; touch taken; '$(touch taken)";
    let commands = plan("shrink", &[stored(node(name, 4))])["commands"].take();
    let home = tempfile::tempdir().unwrap();
    let script = format!("kubectl() {{ printf '%s\\n' \"$@\"; }}\n{}", strings(&commands).join("\n"));
    let finished = finish(isolated("/bin/sh", home.path()).current_dir(home.path()).args(["-c", &script]));
    let words = ["cordon", name, "drain", "--ignore-daemonsets", name, "delete", "node", name];
    assert_eq!(Vec::from_iter(finished.stdout.lines()), words);
}
