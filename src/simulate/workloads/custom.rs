//! The workloads of popular operators. Each pod template in such an object becomes one [`Workload`], which knows
//! its pods by the labels that the operator gives them.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    Amount, Controller, Pace, Strategy, Template, Workload, active_pods, count, has_condition, replicated,
};
use crate::model::Selector;
use crate::simulate::admission::{Fault, validate_template};
use crate::simulate::kinds::ReadKind;
use crate::simulate::{Doubt, Warning, WorkloadName, entries, items, text};

const KUBEFLOW: &[&str] = &["kubeflow.org/v1"];
const RAY: &[&str] = &["ray.io/v1", "ray.io/v1alpha1"];

pub const KINDS: [ReadKind; 12] = [
    ReadKind::custom(&["argoproj.io/v1alpha1"], "Rollout", "rollouts"),
    ReadKind::custom(&["jobset.x-k8s.io/v1alpha2"], "JobSet", "jobsets"),
    ReadKind::custom(&["leaderworkerset.x-k8s.io/v1"], "LeaderWorkerSet", "leaderworkersets"),
    ReadKind::custom(KUBEFLOW, "PyTorchJob", "pytorchjobs"),
    ReadKind::custom(KUBEFLOW, "TFJob", "tfjobs"),
    ReadKind::custom(KUBEFLOW, "XGBoostJob", "xgboostjobs"),
    ReadKind::custom(KUBEFLOW, "PaddleJob", "paddlejobs"),
    ReadKind::custom(KUBEFLOW, "JAXJob", "jaxjobs"),
    ReadKind::custom(&["kubeflow.org/v2beta1", "kubeflow.org/v1"], "MPIJob", "mpijobs"),
    ReadKind::custom(RAY, "RayCluster", "rayclusters"),
    ReadKind::custom(RAY, "RayJob", "rayjobs"),
    ReadKind::custom(RAY, "RayService", "rayservices"),
];

/// Kinds that make pods from a template which is kept elsewhere, or in a form of their own.
const WITHOUT_TEMPLATE: [&str; 3] = ["TrainJob", "SparkApplication", "ScheduledSparkApplication"];

/// Whether an object of a kind that is not read would make pods.
pub fn makes_pods(kind: &str, object: &Value) -> bool {
    WITHOUT_TEMPLATE.contains(&kind) || holds_containers(&object["spec"])
}

fn holds_containers(value: &Value) -> bool {
    match value {
        Value::Object(fields) => {
            items(&value["containers"]).any(Value::is_object) || fields.values().any(holds_containers)
        }
        Value::Array(items) => items.iter().any(holds_containers),
        _ => false,
    }
}

/// One pod template of an object.
struct Part<'a> {
    role: &'a str,
    template: &'a Value,
    path: String,
    replicas: usize,
    /// The operator gives these to the part's pods, and to no others.
    labels: &'a [(&'a str, &'a str)],
}

impl Part<'_> {
    fn of(self, whole: &Workload) -> Result<Workload, Fault> {
        if !whole.is_stored {
            validate_template(self.template).map_err(|fault| fault.under(&self.path))?;
        }
        let labels = self.labels.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect();
        Ok(Workload {
            name: WorkloadName { role: Some(self.role.into()), ..whole.name.clone() },
            selector: Selector::of_labels(&labels),
            replicas: Some(self.replicas),
            template: Some(Arc::new(Template::read(self.template, &self.path, self.labels)?)),
            ..whole.clone()
        })
    }
}

pub(super) fn read(
    base: Workload,
    object: &Value,
    warnings: &mut BTreeSet<Warning>,
) -> Result<Vec<Workload>, Fault> {
    let whole = Workload { controller: Controller::Replicas(Strategy::Recreate), ..base };
    let (name, is_stored) = (whole.name.clone(), whole.is_stored);
    let (parts, left_out) = match name.kind.as_str() {
        // It borrows the template of a Deployment, with which it shares the pods during a migration.
        "Rollout" if object["spec"]["template"].is_null() => return Ok(Vec::new()),
        "Rollout" => {
            if !is_stored {
                validate_template(&object["spec"]["template"])
                    .map_err(|fault| fault.under("spec.template"))?;
            }
            (vec![replicated(whole, object)?], "its steps, pauses and analyses are taken to pass")
        }
        "JobSet" => {
            (job_set(whole, object)?, "its Jobs all start at once, and exclusive placement is ignored")
        }
        "LeaderWorkerSet" => {
            (leader_worker_set(whole, object)?, "its pods are placed and updated singly, not as groups")
        }
        "RayCluster" | "RayJob" | "RayService" => (ray(whole, object)?, "Ray's autoscaler is ignored"),
        _ => (kubeflow_job(whole, object)?, "containers that its operator adds are ignored"),
    };
    if !is_stored && !parts.is_empty() {
        warnings.insert(
            Doubt::NotSimulated.about(format!("{name} is simulated without its operator: {left_out}.")),
        );
    }
    Ok(parts)
}

fn kubeflow_job(base: Workload, object: &Value) -> Result<Vec<Workload>, Fault> {
    let spec = &object["spec"];
    let is_idle = spec["runPolicy"]["suspend"] == true || has_condition(object, &["Succeeded", "Failed"]);
    let role_label = match text(&object["apiVersion"]) {
        "kubeflow.org/v2beta1" => "training.kubeflow.org/job-role",
        _ => "training.kubeflow.org/replica-type",
    };
    let whole = Workload { is_batch: true, waits_for_termination: true, ..base };
    let mut parts = Vec::new();
    for (list, roles) in entries(spec).filter(|(name, _)| name.ends_with("ReplicaSpecs")) {
        for (role, replica) in entries(roles) {
            let (path, role) = (format!("spec.{list}.{role}"), role.to_lowercase());
            let part = Part {
                role: &role,
                template: &replica["template"],
                replicas: if is_idle { 0 } else { count(replica, &path, "replicas")?.unwrap_or(1) },
                path: format!("{path}.template"),
                labels: &[("training.kubeflow.org/job-name", &whole.name.name), (role_label, &role)],
            };
            parts.push(part.of(&whole)?);
        }
    }
    Ok(parts)
}

fn job_set(base: Workload, object: &Value) -> Result<Vec<Workload>, Fault> {
    let is_idle = object["spec"]["suspend"] == true || has_condition(object, &["Completed", "Failed"]);
    let whole = Workload { is_batch: true, ..base };
    let mut parts = Vec::new();
    for (at, entry) in items(&object["spec"]["replicatedJobs"]).enumerate() {
        let (path, role) = (format!("spec.replicatedJobs[{at}]"), text(&entry["name"]));
        let job = json!({"spec": entry["template"]["spec"]});
        let pods = active_pods(&job).map_err(|fault| fault.under(&format!("{path}.template")))?;
        let status = items(&object["status"]["replicatedJobsStatus"]).find(|status| status["name"] == role);
        let finished = status.and_then(|status| status["succeeded"].as_u64()).unwrap_or(0) as usize;
        let jobs = count(entry, &path, "replicas")?.unwrap_or(1).saturating_sub(finished);
        let part = Part {
            role,
            template: &job["spec"]["template"],
            path: format!("{path}.template.spec.template"),
            replicas: if is_idle { 0 } else { jobs.saturating_mul(pods) },
            labels: &[
                ("jobset.sigs.k8s.io/jobset-name", &whole.name.name),
                ("jobset.sigs.k8s.io/replicatedjob-name", role),
            ],
        };
        parts.push(part.of(&whole)?);
    }
    Ok(parts)
}

fn leader_worker_set(base: Workload, object: &Value) -> Result<Vec<Workload>, Fault> {
    const PATH: &str = "spec.leaderWorkerTemplate";
    const INDEX: &str = "leaderworkerset.sigs.k8s.io/worker-index";
    let (spec, group) = (&object["spec"], &object["spec"]["leaderWorkerTemplate"]);
    let groups = count(spec, "spec", "replicas")?.unwrap_or(1);
    let workers = count(group, PATH, "size")?.unwrap_or(1).saturating_sub(1);
    let update = &spec["rolloutStrategy"]["rollingUpdateConfiguration"];
    let pace =
        Pace::ONE_AT_A_TIME.overridden_by(update, "spec.rolloutStrategy.rollingUpdateConfiguration")?;
    let leader = if group["leaderTemplate"].is_object() { "leaderTemplate" } else { "workerTemplate" };
    let mut parts = Vec::new();
    for (role, template, index, each) in
        [("leader", leader, "0", 1), ("worker", "workerTemplate", "1", workers)]
    {
        // The pace is stated in groups.
        let pace = Pace {
            max_surge: Amount::Pods(pace.max_surge.rounded_up(groups).saturating_mul(each)),
            max_unavailable: Amount::Pods(pace.max_unavailable.rounded_down(groups).saturating_mul(each)),
        };
        let controller = Controller::Replicas(Strategy::Rolling(pace));
        let whole = Workload { controller, waits_for_termination: true, ..base.clone() };
        let part = Part {
            role,
            template: &group[template],
            path: format!("{PATH}.{template}"),
            replicas: groups.saturating_mul(each),
            labels: &[("leaderworkerset.sigs.k8s.io/name", &base.name.name), (INDEX, index)],
        };
        let mut part = part.of(&whole)?;
        if role == "worker" {
            // Real workers have every index but the leader's.
            let mut requirements = part.selector.requirements().to_vec();
            for requirement in requirements.iter_mut().filter(|requirement| requirement.key == INDEX) {
                (requirement.operator, requirement.values) =
                    (crate::model::Operator::NotIn, vec!["0".into()]);
            }
            part.selector = Selector::default().and(requirements);
        }
        parts.push(part);
    }
    Ok(parts)
}

fn ray(base: Workload, object: &Value) -> Result<Vec<Workload>, Fault> {
    let (path, cluster) = match base.name.kind.as_str() {
        "RayJob" => ("spec.rayClusterSpec", &object["spec"]["rayClusterSpec"]),
        "RayService" => ("spec.rayClusterConfig", &object["spec"]["rayClusterConfig"]),
        _ => ("spec", &object["spec"]),
    };
    // A RayJob may borrow a cluster that exists.
    if cluster.is_null() {
        return Ok(Vec::new());
    }
    let is_delegated = base.is_stored && base.name.kind != "RayCluster";
    let is_idle = is_delegated || object["spec"]["suspend"] == true;
    let whole = Workload { is_delegated, ..base };
    let part = |role: &str, group: &Value, path: String, replicas: usize| {
        let labels = [("ray.io/cluster", whole.name.name.as_str()), ("ray.io/group", role)];
        let replicas = if is_idle || group["suspend"] == true { 0 } else { replicas };
        Part { role, template: &group["template"], path: path + ".template", replicas, labels: &labels }
            .of(&whole)
    };
    let mut parts = vec![part("headgroup", &cluster["headGroupSpec"], format!("{path}.headGroupSpec"), 1)?];
    for (at, group) in items(&cluster["workerGroupSpecs"]).enumerate() {
        let path = format!("{path}.workerGroupSpecs[{at}]");
        let number = |name| count(group, &path, name);
        let (least, most) =
            (number("minReplicas")?.unwrap_or(0), number("maxReplicas")?.unwrap_or(usize::MAX));
        let replicas = number("replicas")?.unwrap_or(0).min(most).max(least);
        let pods = replicas.saturating_mul(number("numOfHosts")?.unwrap_or(1));
        parts.push(part(text(&group["groupName"]), group, path, pods)?);
    }
    Ok(parts)
}
