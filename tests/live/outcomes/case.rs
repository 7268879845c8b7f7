//! A random little cluster, and a random change to it.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::objects::{HOST, Merge, REQUIRED, ZONE, node, object};

/// What happens to some nodes, along with whatever is applied.
#[derive(Debug)]
pub enum Mishap {
    None,
    Drain(String),
    Failure(String),
    /// A failure of every node in this zone, followed by their deletion.
    ZoneLoss(String),
    NodeLoss(String),
}

/// Cases share a control plane. Each has a namespace, and nodes with the label `case` that only its pods select.
#[derive(Debug)]
pub struct Case {
    pub name: String,
    pub nodes: Vec<Value>,
    pub workloads: Vec<Value>,
    /// Budgets and quotas.
    pub policies: Vec<Value>,
    pub applied: Vec<Value>,
    pub mishap: Mishap,
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn placement_rule(rng: &mut Rng, app: &str) -> Value {
    let term = |key| json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}});
    let apart = |key| json!({"affinity": {"podAntiAffinity": {REQUIRED: [term(key)]}}});
    let spread = term(ZONE).with(json!({"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}));
    pick(
        rng,
        &[
            json!({}),
            json!({}),
            json!({}),
            apart(HOST),
            apart(ZONE),
            json!({"topologySpreadConstraints": [spread]}),
        ],
    )
}

fn strategy(rng: &mut Rng, kind: &str) -> Value {
    let pace = |surge: Value, unavailable: Value| json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
    let (surging, one_by_one) = (pace(json!(1), json!(0)), pace(json!(0), json!(1)));
    match kind {
        "StatefulSet" => json!({"podManagementPolicy": pick(rng, &["OrderedReady", "Parallel"])}),
        "DaemonSet" => {
            json!({"updateStrategy": pick(rng, &[surging, one_by_one, pace(json!(0), json!("50%"))])})
        }
        _ => {
            let others = [
                json!({}),
                json!({"type": "Recreate"}),
                pace(json!("50%"), json!("50%")),
                pace(json!(2), json!(1)),
            ];
            json!({"strategy": pick(rng, &[&others[..], &[surging, one_by_one]].concat())})
        }
    }
}

/// Gives the workload a new template, whose pods can be told from the old by their label `version`.
fn set_template(workload: &mut Value, version: &str, millicores: u32) {
    let container = json!({"name": "main", "image": format!("app:{version}"), "resources": {"requests": {"cpu": format!("{millicores}m")}}});
    let template = &mut workload["spec"]["template"];
    template["metadata"]["labels"]["version"] = version.into();
    template["spec"]["containers"] = json!([container]);
}

impl Case {
    pub fn new(seed: u64) -> Self {
        let (mut rng, name) = (Rng::with_seed(seed), format!("case-{seed}"));
        let zones = rng.usize(2..=3);
        let host = |n: usize| {
            let labels = json!({"case": name, ZONE: format!("{name}-zone-{}", n % zones)});
            node(&format!("{name}-{n}"), 4).with(json!({"metadata": {"labels": labels}}))
        };
        let nodes = (0..rng.usize(2..=4)).map(host).collect();
        let mut case = Self {
            name,
            nodes,
            workloads: Vec::new(),
            policies: Vec::new(),
            applied: Vec::new(),
            mishap: Mishap::None,
        };
        let (mut pods, mut millicores) = (0, 0);
        for app in ["web", "api", "db"].into_iter().take(rng.usize(1..=3)) {
            let (count, each) = case.add_workload(&mut rng, app);
            (pods, millicores) = (pods + count, millicores + count * each);
        }
        if rng.u8(..3) == 0 {
            let slack = rng.u32(0..3);
            let hard = pick(
                &mut rng,
                &[
                    json!({"pods": (pods + slack).to_string()}),
                    json!({"requests.cpu": format!("{}m", millicores + 500 * slack)}),
                ],
            );
            case.policies
                .push(case.namespaced("v1", "ResourceQuota", "team").with(json!({"spec": {"hard": hard}})));
        }
        let victim = pick(&mut rng, &case.nodes)["metadata"].clone();
        let (node, zone) = (
            victim["name"].as_str().unwrap().to_owned(),
            victim["labels"][ZONE].as_str().unwrap().to_owned(),
        );
        case.mishap = match rng.u8(..if case.applied.is_empty() { 6 } else { 12 }) {
            0..=2 => Mishap::Drain(node),
            3 => Mishap::Failure(node),
            4 => Mishap::NodeLoss(node),
            5 => Mishap::ZoneLoss(zone),
            _ => Mishap::None,
        };
        case
    }

    fn namespaced(&self, api_version: &str, kind: &str, name: &str) -> Value {
        object(api_version, kind, name).with(json!({"metadata": {"namespace": self.name}}))
    }

    /// Perhaps with a budget, and perhaps with a change. Returns its number of pods and the size of each.
    fn add_workload(&mut self, rng: &mut Rng, app: &str) -> (u32, u32) {
        let kind = pick(
            rng,
            &[
                "Deployment",
                "Deployment",
                "Deployment",
                "Deployment",
                "StatefulSet",
                "StatefulSet",
                "DaemonSet",
            ],
        );
        let is_daemon = kind == "DaemonSet";
        let (selector, size) =
            (json!({"matchLabels": {"app": app}}), pick(rng, &[500, 500, 1000, 1000, 1500, 2000]));
        let replicas = if is_daemon { self.nodes.len() as u32 } else { rng.u32(1..=4) };
        let rule = if is_daemon { json!({}) } else { placement_rule(rng, app) };
        let pod = rule.with(json!({"nodeSelector": {"case": self.name}, "terminationGracePeriodSeconds": 1}));
        let spec =
            json!({"selector": selector, "template": {"metadata": {"labels": {"app": app}}, "spec": pod}});
        let mut workload =
            self.namespaced("apps/v1", kind, app).with(json!({"spec": spec.with(strategy(rng, kind))}));
        set_template(&mut workload, "1", size);
        if !is_daemon {
            workload["spec"]["replicas"] = replicas.into();
        }
        if !is_daemon && rng.bool() {
            let limits = [
                json!({"maxUnavailable": 1}),
                json!({"minAvailable": "50%"}),
                json!({"minAvailable": rng.u32(1..=replicas)}),
            ];
            let spec = pick(rng, &limits).with(json!({"selector": selector}));
            self.policies
                .push(self.namespaced("policy/v1", "PodDisruptionBudget", app).with(json!({"spec": spec})));
        }
        let mut changed = workload.clone();
        if rng.bool() {
            set_template(&mut changed, "2", pick(rng, &[size, size, size, 500, 1000, 2000, 3000]));
        }
        if !is_daemon && rng.u8(..5) == 0 {
            changed["spec"]["replicas"] = rng.u32(1..=5).into();
        }
        self.applied.extend((changed != workload).then_some(changed));
        self.workloads.push(workload);
        (replicas, size)
    }
}
