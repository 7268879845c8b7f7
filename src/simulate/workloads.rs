//! Controllers, and the pod manifests that each would create.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::admission::Fault;
use super::{Origin, field, items, push, text};
use crate::model::{Grouping, Key, Kind, Labels, NAME_FIELD, Object, Selector, Str, hash_of};

pub const HASH_LABEL: &str = "pod-template-hash";

/// What the DaemonSet controller adds to each of its pods. The last is only for the host's network.
const DAEMON_TOLERATIONS: [(&str, &str); 7] = [
    ("not-ready", "NoExecute"),
    ("unreachable", "NoExecute"),
    ("disk-pressure", "NoSchedule"),
    ("memory-pressure", "NoSchedule"),
    ("pid-pressure", "NoSchedule"),
    ("unschedulable", "NoSchedule"),
    ("network-unavailable", "NoSchedule"),
];

#[derive(Clone)]
pub struct Workload {
    pub origin: Origin,
    pub kind: &'static str,
    pub key: Key,
    pub selector: Selector,
    pub replicas: usize,
    pub first_ordinal: usize,
    /// The Deployment that decides for this ReplicaSet.
    pub parent: Option<Str>,
    /// It came from a cluster, not from someone's manifest.
    pub is_stored: bool,
    /// It is laid over a stored one, whose pods it replaces if they differ.
    pub is_update: bool,
    pub is_rescaled: bool,
    /// The pod template and the claim templates. As text they take a fraction of the memory.
    templates: String,
}

fn count(spec: &Value, name: &str) -> Result<Option<usize>, Fault> {
    let number = Option::<u32>::deserialize(&spec[name])
        .map_err(|_| Fault::new(format!("spec.{name}"), "must be a whole number, at least 0"))?;
    Ok(number.map(|number| number as usize))
}

/// The pods that a Job wants running now.
fn active_pods(job: &Value) -> Result<usize, Fault> {
    let (spec, status) = (&job["spec"], &job["status"]);
    let has_ended = items(&status["conditions"]).any(|c| c["status"] == "True" && c["type"] != "Suspended");
    let succeeded = status["succeeded"].as_u64().unwrap_or(0) as usize;
    let remaining = count(spec, "completions")?
        .map_or(if succeeded > 0 { 0 } else { usize::MAX }, |all| all.saturating_sub(succeeded));
    Ok(if has_ended || spec["suspend"] == true {
        0
    } else {
        count(spec, "parallelism")?.unwrap_or(1).min(remaining)
    })
}

impl Workload {
    pub const KINDS: [&str; 5] = ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job"];

    pub fn read(kind: &'static str, key: Key, value: &Value, origin: Origin) -> Result<Self, Fault> {
        let (spec, mut template) = (&value["spec"], value["spec"]["template"].clone());
        if !template.is_object() && kind != "ReplicaSet" {
            return Err(Fault::new("spec.template", "is required"));
        }
        for label in ["job-name", "batch.kubernetes.io/job-name"].into_iter().filter(|_| kind == "Job") {
            *field(&mut template, &["metadata", "labels", label]) = json!(key.name);
        }
        let is_empty = template.is_null();
        let template = if is_empty { json!({}) } else { template };
        let Object::Pod(pod) = Object::from_value(Kind::Pod, &template)
            .map_err(|e| Fault::from_decoding(e).under("spec.template"))?
        else {
            return Err(Fault::new("spec.template", "is not a pod"));
        };
        let selector = Option::<Selector>::deserialize(&spec["selector"])
            .map_err(|error| Fault::new("spec.selector", error.to_string()))?;
        let selector = selector.unwrap_or_else(|| Selector::of_labels(&pod.labels));
        if !is_empty && (selector.is_empty() || !selector.matches(&pod.labels)) {
            return Err(Fault::new("spec.selector", "must select the labels of the template"));
        }
        let owner = items(&value["metadata"]["ownerReferences"]).find(|owner| owner["kind"] == "Deployment");
        let replicas =
            if kind == "Job" { active_pods(value)? } else { count(spec, "replicas")?.unwrap_or(1) };
        Ok(Self {
            origin,
            kind,
            key,
            selector,
            replicas: if is_empty || value["metadata"]["deletionTimestamp"].is_string() {
                0
            } else {
                replicas
            },
            first_ordinal: count(&spec["ordinals"], "start")?.unwrap_or(0),
            parent: owner.map(|owner| text(&owner["name"]).into()),
            is_stored: value["metadata"]["uid"].is_string(),
            is_update: false,
            is_rescaled: false,
            templates: json!([template, spec["volumeClaimTemplates"]]).to_string(),
        })
    }

    /// Whether a reference such as `web`, `shop/web` or `deploy/web` could mean this workload.
    pub fn answers_to(&self, reference: &str) -> bool {
        let Some((qualifier, name)) = reference.rsplit_once('/') else { return reference == self.key.name };
        let (kind, short) = (self.kind.to_lowercase(), ["deploy", "rs", "sts", "ds", "job"]);
        let is_short = Self::KINDS.into_iter().zip(short).any(|pair| pair == (self.kind, qualifier));
        name == self.key.name
            && (is_short
                || qualifier == self.key.namespace
                || qualifier.to_lowercase().trim_end_matches('s') == kind)
    }

    pub fn revision(&self) -> Str {
        format!("{:08x}", hash_of(&self.templates) as u32).into()
    }

    /// The ReplicaSet that a Deployment would make, which default spreading reads.
    pub fn replica_set(&self, revision: &Str) -> Option<Object> {
        let label: Labels = [(HASH_LABEL.into(), revision.clone())].into_iter().collect();
        let selector = Selector::of_labels(&label).and(self.selector.requirements().iter().cloned());
        let key = self.key.sibling(&format!("{}-{revision}", self.key.name).into());
        (self.kind == "Deployment")
            .then(|| Object::Grouping(Kind::ReplicaSet, Arc::new(Grouping { key, selector })))
    }

    /// A pod's manifest, and those of a StatefulSet's claims for it.
    pub fn pod(&self, name: &str, revision: &str) -> (Value, Vec<Value>) {
        let [mut pod, templates] = serde_json::from_str::<[Value; 2]>(&self.templates).unwrap_or_default();
        let (mut owner, mut claims) = (
            json!({"apiVersion": "apps/v1", "kind": self.kind, "name": self.key.name, "controller": true}),
            Vec::new(),
        );
        let mut label =
            |key: &str, value: &str| *field(&mut pod, &["metadata", "labels", key]) = value.into();
        match self.kind {
            "Deployment" => {
                label(HASH_LABEL, revision);
                (owner["kind"], owner["name"]) =
                    (json!("ReplicaSet"), json!(format!("{}-{revision}", self.key.name)));
            }
            "StatefulSet" => {
                label("statefulset.kubernetes.io/pod-name", name);
                label("apps.kubernetes.io/pod-index", name.rsplit('-').next().unwrap_or_default());
                label("controller-revision-hash", revision);
                for template in items(&templates) {
                    let (volume, namespace) = (text(&template["metadata"]["name"]), &self.key.namespace);
                    let claim = format!("{volume}-{name}");
                    claims.push(json!({"metadata": {"name": claim, "namespace": namespace}, "spec": template["spec"]}));
                    push(
                        field(&mut pod, &["spec", "volumes"]),
                        json!({"name": volume, "persistentVolumeClaim": {"claimName": claim}}),
                    );
                }
            }
            "DaemonSet" => {
                let count = DAEMON_TOLERATIONS.len() - usize::from(pod["spec"]["hostNetwork"] != true);
                for (key, effect) in &DAEMON_TOLERATIONS[..count] {
                    let key = format!("node.kubernetes.io/{key}");
                    let tolerations = field(&mut pod, &["spec", "tolerations"]);
                    tolerations
                        .as_array_mut()
                        .into_iter()
                        .for_each(|own| own.retain(|t| t["key"] != key || t["effect"] != *effect));
                    push(tolerations, json!({"key": key, "operator": "Exists", "effect": effect}));
                }
            }
            _ => {}
        }
        let labels = field(&mut pod, &["metadata", "labels"]).take();
        pod["metadata"] = json!({"name": name, "namespace": self.key.namespace, "labels": labels, "ownerReferences": [owner]});
        (pod, claims)
    }
}

/// The DaemonSet controller replaces a pod's required node affinity with the name of its node.
pub fn pin_to_node(pod: &mut Value, node: &str) {
    let term = json!({"matchFields": [{"key": NAME_FIELD, "operator": "In", "values": [node]}]});
    *field(pod, &["spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"]) =
        json!({"nodeSelectorTerms": [term]});
}
