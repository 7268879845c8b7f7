//! Pod templates, and the manifests that controllers make from them.

use serde_json::{Value, json};

use super::digest::Digest;
use super::{Workload, add_labels};
use crate::model::{Interned, Kind, Labels, NAME_FIELD, Object};
use crate::simulate::admission::Fault;
use crate::simulate::{entries, field, items, push, text};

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

/// What a controller makes its pods from.
pub struct Template {
    /// As text, the template and a StatefulSet's claim templates take a fraction of the memory.
    pod: String,
    claims: String,
    pub labels: Interned<Labels>,
    pub digest: Digest,
    /// Where the template is in its object, for messages.
    pub path: String,
}

impl Template {
    /// Reads the template at `path`. Its controller adds `labels` to every pod.
    pub(super) fn read(template: &Value, path: &str, labels: &[(&str, &str)]) -> Result<Self, Fault> {
        if !template.is_object() {
            return Err(Fault::new(path, "is required"));
        }
        let mut pod = json!({"metadata": template["metadata"], "spec": template["spec"]});
        add_labels(&mut pod, labels);
        match Object::from_value(Kind::Pod, &pod) {
            Ok(Object::Pod(read)) => Ok(Self {
                pod: pod.to_string(),
                claims: String::new(),
                labels: read.labels.clone(),
                digest: Digest::of(template),
                path: path.into(),
            }),
            Ok(_) => Err(Fault::new(path, "is not a pod")),
            Err(cause) => Err(Fault::from_decoding(cause).under(path)),
        }
    }

    pub(super) fn with_claims(self, claims: &Value) -> Self {
        Self { claims: claims.to_string(), ..self }
    }

    /// The manifest of the pod that the workload's controller would make under this name.
    pub fn pod(&self, workload: &Workload, name: &str, revision: &str) -> Value {
        let mut pod = serde_json::from_str(&self.pod).unwrap_or_else(|_| json!({}));
        let (kind, parent) = (workload.name.kind.as_str(), &workload.name.name);
        if let Some(label) = workload.revision_label() {
            add_labels(&mut pod, &[(label, revision)]);
        }
        match kind {
            "StatefulSet" => self.add_identity(&mut pod, name),
            "DaemonSet" => add_daemon_tolerations(&mut pod),
            _ => {}
        }
        let mut owner = json!({"apiVersion": workload.api_version, "kind": kind, "name": parent});
        if workload.has_replica_sets() {
            owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{parent}-{revision}")});
        }
        owner["controller"] = true.into();
        let written = field(&mut pod, &["metadata"]).take();
        pod["metadata"] = json!({
            "name": name, "namespace": workload.name.namespace, "ownerReferences": [owner],
            "labels": written["labels"], "annotations": written["annotations"],
        });
        crate::config::drop_nulls(&mut pod);
        pod
    }

    fn claim_templates(&self) -> Value {
        serde_json::from_str(&self.claims).unwrap_or_default()
    }

    /// Gives a StatefulSet's pod its labels and its own volumes, which replace any of the same name.
    fn add_identity(&self, pod: &mut Value, name: &str) {
        let index = name.rsplit('-').next().unwrap_or_default();
        add_labels(
            pod,
            &[("statefulset.kubernetes.io/pod-name", name), ("apps.kubernetes.io/pod-index", index)],
        );
        for template in items(&self.claim_templates()) {
            let volume = text(&template["metadata"]["name"]);
            let volumes = field(pod, &["spec", "volumes"]);
            if let Some(own) = volumes.as_array_mut() {
                own.retain(|other| other["name"] != volume);
            }
            push(
                volumes,
                json!({"name": volume, "persistentVolumeClaim": {"claimName": format!("{volume}-{name}")}}),
            );
        }
    }

    /// The manifests of the claims that a StatefulSet makes for the pod of this name.
    pub fn claims(&self, workload: &Workload, pod: &str) -> Vec<Value> {
        let mut claims = Vec::new();
        for template in items(&self.claim_templates()) {
            let name = format!("{}-{pod}", text(&template["metadata"]["name"]));
            let mut claim = json!({"metadata": {"name": name, "namespace": workload.name.namespace}, "spec": template["spec"]});
            for (key, value) in entries(&template["metadata"]["annotations"]) {
                *field(&mut claim, &["metadata", "annotations", key]) = value.clone();
            }
            claims.push(claim);
        }
        claims
    }
}

fn add_daemon_tolerations(pod: &mut Value) {
    let count = DAEMON_TOLERATIONS.len() - usize::from(pod["spec"]["hostNetwork"] != true);
    let tolerations = field(pod, &["spec", "tolerations"]);
    for (key, effect) in &DAEMON_TOLERATIONS[..count] {
        let key = format!("node.kubernetes.io/{key}");
        if let Some(own) = tolerations.as_array_mut() {
            own.retain(|toleration| toleration["key"] != key || toleration["effect"] != *effect);
        }
        push(tolerations, json!({"key": key, "operator": "Exists", "effect": effect}));
    }
}

/// The DaemonSet controller replaces a pod's required node affinity with the name of its node.
pub fn pin_to_node(pod: &mut Value, node: &str) {
    let term = json!({"matchFields": [{"key": NAME_FIELD, "operator": "In", "values": [node]}]});
    *field(pod, &["spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"]) =
        json!({"nodeSelectorTerms": [term]});
}
