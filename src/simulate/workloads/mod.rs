//! Workloads as their controllers read them: how many pods, from which template, and how a change is rolled out.

pub mod custom;
pub mod digest;
mod strategy;
mod template;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

pub use strategy::{Amount, Controller, Ordering, Pace, Strategy};
pub use template::{Template, pin_to_node};

use super::admission::Fault;
use super::{Origin, Warning, WorkloadName, field, items, text};
use crate::model::{Key, Labels, Selector, Str};

/// Kubernetes' own workloads, each with the short name that kubectl knows.
const BUILTIN: [(&str, &str); 7] = [
    ("Deployment", "deploy"),
    ("ReplicaSet", "rs"),
    ("ReplicationController", "rc"),
    ("StatefulSet", "sts"),
    ("DaemonSet", "ds"),
    ("Job", "job"),
    ("CronJob", "cj"),
];
/// A Job's `backoffLimit`, when it states none.
const DEFAULT_RETRIES: usize = 6;

/// One pod template, and the controller that keeps pods of it running.
#[derive(Clone, Default)]
pub struct Workload {
    pub origin: Origin,
    pub name: WorkloadName,
    pub api_version: Str,
    pub controller: Controller,
    pub selector: Selector,
    /// `None` leaves the number as it is, as a chart does for the sake of an autoscaler.
    pub replicas: Option<usize>,
    pub template: Option<Arc<Template>>,
    /// The workload that controls this one, as a Deployment does a ReplicaSet.
    pub parent: Option<WorkloadName>,
    /// It came from a cluster, not from someone's manifest.
    pub is_stored: bool,
    /// It rolls nothing out, and only keeps up its number of pods.
    pub is_paused: bool,
    /// Its pods run to an end.
    pub is_batch: bool,
    /// Its pods run only now and then, as a CronJob's do.
    pub is_periodic: bool,
    /// Another object has been made from this one, and stands for its pods.
    pub is_delegated: bool,
    /// It replaces a pod only once that pod has quite gone.
    pub waits_for_termination: bool,
    /// How many more of its pods may be disrupted before it gives up, if it ever does.
    pub retries: Option<usize>,
    pub observed: Observed,
}

/// What a stored workload's controller has written on it.
#[derive(Clone, Default)]
pub struct Observed {
    /// What the pods of its newest template have in their revision label.
    pub revision: Option<Str>,
    /// Orders the ReplicaSets of one Deployment.
    pub sequence: i64,
    /// Why its last attempt to create a pod failed.
    pub failure: Option<String>,
}

pub fn is_workload(kind: &str) -> bool {
    BUILTIN.iter().any(|(known, _)| *known == kind) || custom::KINDS.iter().any(|known| known.name == kind)
}

/// The workloads in an object: one for each of its pod templates. There are none if it cannot be simulated.
pub fn read(
    kind: &str,
    key: &Key,
    object: &Value,
    origin: &Origin,
    warnings: &mut BTreeSet<Warning>,
) -> Result<Vec<Workload>, Fault> {
    let metadata = &object["metadata"];
    let parent = items(&metadata["ownerReferences"]).find(|owner| is_workload(text(&owner["kind"])));
    let base = Workload {
        origin: origin.clone(),
        name: WorkloadName::new(kind, key),
        api_version: text(&object["apiVersion"]).into(),
        parent: parent
            .map(|owner| WorkloadName::new(text(&owner["kind"]), &key.sibling(&text(&owner["name"]).into()))),
        is_stored: metadata["uid"].is_string(),
        ..Workload::default()
    };
    let mut workloads = match kind {
        "Job" => vec![job(base, object)?],
        "CronJob" => vec![cron_job(base, object)?],
        _ if BUILTIN.iter().any(|(known, _)| *known == kind) => vec![replicated(base, object)?],
        _ => custom::read(base, object, warnings)?,
    };
    if metadata["deletionTimestamp"].is_string() {
        workloads.iter_mut().for_each(|workload| workload.replicas = Some(0));
    }
    Ok(workloads)
}

/// Reads a field of `parent`, which is at `path`, that holds a number of pods.
fn count(parent: &Value, path: &str, name: &str) -> Result<Option<usize>, Fault> {
    let number = Option::<u32>::deserialize(&parent[name])
        .map_err(|_| Fault::new(format!("{path}.{name}"), "must be a whole number, at least 0"))?;
    Ok(number.map(|number| number as usize))
}

fn has_condition(object: &Value, kinds: &[&str]) -> bool {
    items(&object["status"]["conditions"]).any(|c| c["status"] == "True" && kinds.contains(&text(&c["type"])))
}

/// The pods that a Job wants running now.
fn active_pods(job: &Value) -> Result<usize, Fault> {
    let spec = &job["spec"];
    let succeeded = job["status"]["succeeded"].as_u64().unwrap_or(0) as usize;
    let remaining = match count(spec, "spec", "completions")? {
        Some(completions) => completions.saturating_sub(succeeded),
        None if succeeded > 0 => 0,
        None => usize::MAX,
    };
    let parallelism = count(spec, "spec", "parallelism")?.unwrap_or(1);
    let has_ended = has_condition(job, &["Complete", "Failed", "SuccessCriteriaMet", "FailureTarget"]);
    Ok(if has_ended || spec["suspend"] == true { 0 } else { parallelism.min(remaining) })
}

/// How many of a Job's pods may be evicted before it fails. An eviction is a failure unless a rule ignores it.
fn retries(job: &Value) -> Result<Option<usize>, Fault> {
    let spec = &job["spec"];
    let ignores_disruption = items(&spec["podFailurePolicy"]["rules"]).any(|rule| {
        rule["action"] == "Ignore" && items(&rule["onPodConditions"]).any(|c| c["type"] == "DisruptionTarget")
    });
    if ignores_disruption {
        return Ok(None);
    }
    if let Some(for_each_index) = count(spec, "spec", "backoffLimitPerIndex")? {
        return Ok((for_each_index == 0).then_some(0));
    }
    let failed = job["status"]["failed"].as_u64().unwrap_or(0) as usize;
    Ok(Some(count(spec, "spec", "backoffLimit")?.unwrap_or(DEFAULT_RETRIES).saturating_sub(failed)))
}

fn job(base: Workload, job: &Value) -> Result<Workload, Fault> {
    let spec = &job["spec"];
    let labels = ["job-name", "batch.kubernetes.io/job-name"].map(|key| (key, base.name.name.as_str()));
    let template = Template::read(&spec["template"], "spec.template", &labels)?;
    Ok(Workload {
        // A Job's template cannot be edited, so a Job that changes is deleted and made again.
        controller: Controller::Replicas(Strategy::Recreate),
        selector: Selector::of_labels(&template.labels),
        replicas: Some(active_pods(job)?),
        template: Some(Arc::new(template)),
        is_batch: true,
        waits_for_termination: spec["podReplacementPolicy"] == "Failed"
            || spec["podFailurePolicy"].is_object(),
        retries: retries(job)?,
        ..base
    })
}

fn cron_job(base: Workload, object: &Value) -> Result<Workload, Fault> {
    let next_job = json!({"spec": object["spec"]["jobTemplate"]["spec"]});
    let mut workload = job(base, &next_job).map_err(|fault| fault.under("spec.jobTemplate"))?;
    // A run that is under way is a Job, which answers for itself.
    if object["spec"]["suspend"] == true || items(&object["status"]["active"]).next().is_some() {
        workload.replicas = Some(0);
    }
    Ok(Workload { is_periodic: true, ..workload })
}

fn selector(kind: &str, spec: &Value) -> Result<Option<Selector>, Fault> {
    let selector = if kind == "ReplicationController" {
        Option::<Labels>::deserialize(&spec["selector"])
            .map(|labels| labels.as_ref().map(Selector::of_labels))
    } else {
        Option::<Selector>::deserialize(&spec["selector"])
    };
    selector.map_err(|error| Fault::new("spec.selector", error.to_string()))
}

/// Reads the kinds that have `replicas`, `selector` and `template` where a Deployment has them.
fn replicated(base: Workload, object: &Value) -> Result<Workload, Fault> {
    let (kind, spec) = (base.name.kind.as_str(), &object["spec"]);
    let controller = Controller::read(kind, spec)?;
    let (selector, replicas) = (selector(kind, spec)?, count(spec, "spec", "replicas")?);
    // Such an object is often written down only for the sake of default spreading.
    if spec["template"].is_null() && matches!(kind, "ReplicaSet" | "ReplicationController") {
        return Ok(Workload { selector: selector.unwrap_or_default(), replicas: Some(0), ..base });
    }
    let template =
        Template::read(&spec["template"], "spec.template", &[])?.with_claims(&spec["volumeClaimTemplates"]);
    let selector = selector.unwrap_or_else(|| Selector::of_labels(&template.labels));
    if selector.is_empty() || !selector.matches(&template.labels) {
        return Err(Fault::new("spec.selector", "must select the labels of the template"));
    }
    Ok(Workload {
        controller,
        selector,
        replicas,
        template: Some(Arc::new(template)),
        is_paused: spec["paused"] == true,
        observed: observed(kind, object),
        ..base
    })
}

fn observed(kind: &str, object: &Value) -> Observed {
    let (annotations, status) = (&object["metadata"]["annotations"], &object["status"]);
    // A DaemonSet that has been rolled back has a new generation, and pods that are right for all that.
    let is_updating = status["updatedNumberScheduled"].as_i64() < status["currentNumberScheduled"].as_i64();
    let revision = match kind {
        "StatefulSet" => &status["updateRevision"],
        "Rollout" => &status["currentPodHash"],
        "DaemonSet" if is_updating => &annotations["deprecated.daemonset.template.generation"],
        _ => &Value::Null,
    };
    let failure = items(&status["conditions"])
        .find(|c| c["type"] == "ReplicaFailure" && c["status"] == "True" && c["reason"] == "FailedCreate");
    Observed {
        revision: revision.as_str().map(Str::new),
        sequence: text(&annotations["deployment.kubernetes.io/revision"]).parse().unwrap_or(0),
        failure: failure.map(|condition| text(&condition["message"]).to_owned()),
    }
}

impl Workload {
    /// The stand-in for a controller that the input does not hold, or for a pod that has none.
    pub fn unknown(name: WorkloadName) -> Self {
        let waits_for_termination = name.kind == "StatefulSet";
        Self { is_batch: name.kind == "Job", name, is_stored: true, waits_for_termination, ..Self::default() }
    }

    /// Whether its pods are a DaemonSet's or static ones, which nothing would make again on another node.
    pub(crate) fn belongs_to_nodes(&self) -> bool {
        matches!(self.name.kind.as_str(), "DaemonSet" | "Node")
    }

    /// The label in which its pods carry their revision, if they do.
    pub(crate) fn revision_label(&self) -> Option<&'static str> {
        match self.name.kind.as_str() {
            "Deployment" => Some("pod-template-hash"),
            "Rollout" => Some("rollouts-pod-template-hash"),
            "StatefulSet" => Some("controller-revision-hash"),
            "DaemonSet" => Some("pod-template-generation"),
            _ => None,
        }
    }

    /// Whether it keeps a ReplicaSet for each revision.
    pub(crate) fn has_replica_sets(&self) -> bool {
        matches!(self.name.kind.as_str(), "Deployment" | "Rollout")
    }

    /// What the names of its pods start with.
    pub fn stem(&self) -> String {
        match &self.name.role {
            Some(role) => format!("{}-{role}", self.name.name),
            None => self.name.name.to_string(),
        }
    }

    /// The ordinal in the name of one of a StatefulSet's pods.
    pub(crate) fn ordinal_of(&self, pod: &Key) -> Option<usize> {
        pod.name.strip_prefix(self.name.name.as_str())?.strip_prefix('-')?.parse().ok()
    }

    /// Whether a reference such as `web`, `shop/web`, `deploy/web` or `shop/deploy/web` could mean this workload.
    pub(crate) fn answers_to(&self, reference: &str) -> bool {
        let WorkloadName { namespace, name, kind, role } = &self.name;
        let is_kind = |word: &str| {
            let word = word.split('.').next().unwrap_or_default();
            BUILTIN.contains(&(kind, word)) || word.trim_end_matches('s').eq_ignore_ascii_case(kind)
        };
        let is_name = |word: &str| word == name || (role.is_some() && word == self.stem());
        match reference.split('/').collect::<Vec<_>>()[..] {
            [given] => is_name(given),
            [qualifier, given] => is_name(given) && (qualifier == namespace || is_kind(qualifier)),
            [first, second, given] => is_name(given) && first == namespace && is_kind(second),
            _ => false,
        }
    }
}

/// Sets labels in a pod or a pod template.
fn add_labels(pod: &mut Value, labels: &[(&str, &str)]) {
    for (key, value) in labels {
        *field(pod, &["metadata", "labels", key]) = json!(value);
    }
}
