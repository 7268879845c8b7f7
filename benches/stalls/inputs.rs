//! Pods that are legal but costly to schedule, and the clusters in which they cost the most.

use serde_json::{Value, json};

use crate::support::objects::*;

/// A cluster, and the costly inputs that are tried in it one after another.
pub struct Scene {
    pub cluster: fn(usize) -> Vec<Value>,
    pub cases: &'static [Case],
}

pub struct Case {
    pub name: &'static str,
    /// Makes the input, whose last object is a pod. The word is different each time. It goes into
    /// names and selectors, so that nothing which the scheduler cached in one round serves the next.
    pub objects: fn(&str) -> Vec<Value>,
    pub outcome: Outcome,
}

/// What must become of the last pod, so that ignoring it cannot pass as serving others quickly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Bound,
    Refused,
}

const fn bound(name: &'static str, objects: fn(&str) -> Vec<Value>) -> Case {
    Case { name, objects, outcome: Outcome::Bound }
}

const fn refused(name: &'static str, objects: fn(&str) -> Vec<Value>) -> Case {
    Case { name, objects, outcome: Outcome::Refused }
}

/// How many terms, containers, tolerations or ports a large pod has.
const MANY: usize = 10_000;
const SPREAD_CONSTRAINTS: usize = 8_000;
/// Only this many nodes, the last ones, have what the pickiest claims ask for.
const RARE_NODES: usize = 10;
const GPU: &str = "device.attributes['gpu.example.com']";

pub const SCENES: [Scene; 6] = [
    Scene {
        cluster: |nodes| gpu_cluster(nodes, 8, 8),
        cases: &[
            bound("plain-selector", |word| selecting(word, &format!("{GPU}.model == 'a100'"))),
            bound("regex", |word| {
                selecting(
                    word,
                    &format!(r"{GPU}.uuid.matches('^GPU-\\w{{8}}-\\w{{4}}-\\w{{4}}-\\w{{4}}-\\w{{12}}$')"),
                )
            }),
            bound("regex-ascii", |word| {
                selecting(word, &format!("{GPU}.uuid.matches('^GPU-[0-9a-f-]{{36}}$')"))
            }),
            bound("exists", |word| selecting(word, &format!("['h100', 'h200'].exists(m, {GPU}.model == m)"))),
            bound("in-list", |word| selecting(word, &format!("{GPU}.model in ['h100', 'h200']"))),
            bound("shapes", many_selectors),
        ],
    },
    Scene {
        cluster: |nodes| gpu_cluster(nodes, 128, 128),
        cases: &[bound("slices", |word| selecting(word, &format!("{GPU}.model == 'h100'")))],
    },
    Scene { cluster: |nodes| gpu_cluster(nodes, 7, 8), cases: &[bound("seven-free", eight_requests)] },
    Scene {
        cluster: busy_cluster,
        cases: &[
            refused("spread-required", |word| spreading(word, "DoNotSchedule")),
            bound("spread-preferred", |word| spreading(word, "ScheduleAnyway")),
            refused("affinity", |word| {
                let selector = |n| json!({"matchLabels": {"app": format!("{word}{n}")}});
                let terms = many(|n| json!({"topologyKey": ZONE, "labelSelector": selector(n)}));
                with_spec(word, json!({"affinity": {"podAffinity": {REQUIRED: terms}}}))
            }),
            refused("notin", |word| {
                let other_apps =
                    |n| json!({"key": "app", "operator": "NotIn", "values": [format!("{word}{n}")]});
                let terms = many(
                    |n| json!({"topologyKey": HOST, "labelSelector": {"matchExpressions": [other_apps(n)]}}),
                );
                with_spec(word, json!({"affinity": {"podAntiAffinity": {REQUIRED: terms}}}))
            }),
            bound("node-terms", |word| {
                let avoiding =
                    |n| json!({"key": HOST, "operator": "NotIn", "values": [format!("node-{}", n % 2000)]});
                let terms = many(
                    |n| json!({"weight": 1 + n % 100, "preference": {"matchExpressions": [avoiding(n)]}}),
                );
                with_spec(word, json!({"affinity": {"nodeAffinity": {PREFERRED: terms}}}))
            }),
            refused("containers", |word| {
                with_spec(word, json!({"containers": many(|n| container(word, n))}))
            }),
            refused("sidecars", |word| {
                let policy = |n| if n % 2 == 1 { json!({"restartPolicy": "Always"}) } else { json!({}) };
                with_spec(word, json!({"initContainers": many(|n| container(word, n).with(policy(n)))}))
            }),
            refused("huge-quantities", |word| {
                let huge = |name: String| pod(&name, &i64::MAX.to_string());
                let running = (0..3).map(|n| huge(format!("{word}-{n}")).with(on("node-0")));
                running.chain([huge(word.into())]).collect()
            }),
        ],
    },
    Scene {
        cluster: |nodes| {
            let taint = |n| json!({"key": "team", "value": format!("t{n}"), "effect": "NoSchedule"});
            (0..nodes).map(|n| zoned_node(n).with(json!({"spec": {"taints": [taint(n)]}}))).collect()
        },
        cases: &[refused("tolerations", |word| {
            with_spec(
                word,
                json!({"tolerations": many(|n| json!({"key": "team", "value": format!("{word}{n}")}))}),
            )
        })],
    },
    Scene {
        cluster: |_| {
            let holders =
                (0..10).map(|n| with_many_ports(&format!("holder-{n}")).with(on(&format!("node-{n}"))));
            (0..10).map(zoned_node).chain(holders).chain([priority_class(10)]).collect()
        },
        // It preempts a holder, which never finishes terminating, since there is no kubelet.
        cases: &[refused("ports", |word| vec![with_many_ports(word).with(priority(10))])],
    },
];

fn zoned_node(n: usize) -> Value {
    node(&format!("node-{n}"), 16).with(json!({"metadata": {"labels": {ZONE: format!("zone-{}", n % 3)}}}))
}

/// Nodes with five running pods each, from 200 apps.
fn busy_cluster(nodes: usize) -> Vec<Value> {
    let running = (0..5 * nodes).map(|n| {
        let id = json!({"metadata": {"labels": {"id": format!("i{n}")}}});
        pod(&format!("app{}-{n}", n % 200), "100m").with(id).with(on(&format!("node-{}", n % nodes)))
    });
    (0..nodes).map(zoned_node).chain(running).collect()
}

/// Nodes with `usual` GPUs of one model, and at the end a few with `rare` GPUs of another.
fn gpu_cluster(nodes: usize, usual: usize, rare: usize) -> Vec<Value> {
    let mut objects = vec![device_class("gpu", "device.driver == 'gpu.example.com'")];
    for n in 0..nodes {
        let (model, count) = if n + RARE_NODES < nodes { ("a100", usual) } else { ("h100", rare) };
        let device = |index: usize| {
            let uuid = format!("GPU-{n:08x}-{index:04x}-4000-8000-{:012x}", n * 1000 + index);
            json!({
                "name": format!("gpu-{index}"),
                "attributes": {"uuid": {"string": uuid}, "model": {"string": model}},
                "capacity": {"memory": {"value": "80Gi"}},
            })
        };
        let devices: Vec<_> = (0..count).map(device).collect();
        objects.push(zoned_node(n));
        objects.push(gpus(&format!("node-{n}"), 0).with(json!({"spec": {"devices": devices}})));
    }
    objects
}

/// A claim with these requests, and its pod.
fn claiming(name: &str, requests: Vec<Value>) -> Vec<Value> {
    let claim = device_claim(name).with(json!({"spec": {"devices": {"requests": requests}}}));
    vec![claim, pod(name, "100m").with(uses_device(name))]
}

fn request(name: &str, expression: &str) -> Value {
    json!({"name": name, "exactly": {"deviceClassName": "gpu", "selectors": [{"cel": {"expression": expression}}]}})
}

fn selecting(word: &str, expression: &str) -> Vec<Value> {
    claiming(word, vec![request("gpu", &format!("{expression} && device.driver != '{word}'"))])
}

/// 600 pods that have 300 different selectors between them.
fn many_selectors(word: &str) -> Vec<Value> {
    let selector = |n: usize| format!("{GPU}.model != '{word}-{}'", n % 300);
    (0..600).flat_map(|n| claiming(&format!("{word}-{n}"), vec![request("gpu", &selector(n))])).collect()
}

/// Eight requests for one GPU each. On a node with seven, a naive search tries every order of them.
fn eight_requests(word: &str) -> Vec<Value> {
    let selector = format!("device.driver != '{word}'");
    claiming(word, (0..8).map(|n| request(&format!("gpu-{n}"), &selector)).collect())
}

fn many(item: impl Fn(usize) -> Value) -> Vec<Value> {
    (0..MANY).map(item).collect()
}

fn with_spec(name: &str, spec: Value) -> Vec<Value> {
    vec![pod(name, "100m").with(json!({"spec": spec}))]
}

fn spreading(word: &str, when_unsatisfiable: &str) -> Vec<Value> {
    let constraint = |n| json!({"maxSkew": 1, "topologyKey": format!("{word}{n}"), "whenUnsatisfiable": when_unsatisfiable});
    let constraints: Vec<_> = (0..SPREAD_CONSTRAINTS).map(constraint).collect();
    with_spec(word, json!({"topologySpreadConstraints": constraints}))
}

/// A container that asks for an extended resource of its own.
fn container(word: &str, n: usize) -> Value {
    json!({"name": format!("c{n}"), "image": format!("i{n}"), "resources": {"limits": {format!("x.io/{word}{n}"): "1"}}})
}

fn with_many_ports(name: &str) -> Value {
    let mut pod = pod(name, "100m");
    pod["spec"]["containers"][0]["ports"] =
        many(|n| json!({"containerPort": n + 1, "hostPort": n + 1})).into();
    pod
}
