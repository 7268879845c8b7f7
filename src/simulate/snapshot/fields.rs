//! Which fields a snapshot keeps. For pods and other kinds that hold free text, a field is dropped unless it is
//! listed here, so one that Kubernetes adds later cannot leak.

use serde_json::{Map, Value, json};

use crate::config::drop_nulls;
use crate::simulate::facts::{LIMIT_RANGER, LIMIT_RANGER_PREFIX, PodFacts};
use crate::simulate::workloads::digest::{DIGEST_ANNOTATION, Digest, RESTARTED_AT};
use crate::simulate::workloads::is_workload;
use crate::simulate::{entries, field, items, items_mut, text};

// Each of these lists paths. A path keeps all that is below it, and goes through lists as if they were not there.
const METADATA: &str = "name namespace uid resourceVersion generation creationTimestamp deletionTimestamp labels \
    ownerReferences.apiVersion ownerReferences.kind ownerReferences.name ownerReferences.uid ownerReferences.controller";
const POD_SPEC: &str = "nodeName schedulerName priority priorityClassName preemptionPolicy runtimeClassName nodeSelector affinity \
    tolerations topologySpreadConstraints schedulingGates overhead resources resourceClaims schedulingGroup workloadRef \
    hostNetwork hostUsers activeDeadlineSeconds";
const CONTAINER: &str = "name image resources restartPolicy restartPolicyRules.action \
    ports.containerPort ports.hostPort ports.hostIP ports.protocol";
const POD_STATUS: &str = "phase startTime nominatedNodeName resourceClaimStatuses extendedResourceClaimStatus resources \
    allocatedResources conditions.type conditions.status conditions.observedGeneration";
const CONTAINER_STATUS: &str = "name resources allocatedResources";
/// What tells one disk from another, in a pod's volume or in a PersistentVolume.
const DISKS: &str = "awsElasticBlockStore.volumeID awsElasticBlockStore.readOnly gcePersistentDisk.pdName gcePersistentDisk.readOnly \
    azureDisk.diskURI azureDisk.readOnly cinder.volumeID cinder.readOnly portworxVolume.volumeID portworxVolume.readOnly \
    iscsi.iqn iscsi.readOnly rbd.image rbd.pool rbd.monitors rbd.readOnly";
const POD_VOLUME: &str = "persistentVolumeClaim.claimName image.reference";
const CLAIM_SPEC: &str =
    "storageClassName volumeMode volumeAttributesClassName accessModes resources selector volumeName";
const NODE: &str = "spec.taints spec.unschedulable status.allocatable status.capacity status.images status.declaredFeatures \
    status.nodeInfo.kubeletVersion";
const VOLUME: &str = "spec.storageClassName spec.volumeMode spec.volumeAttributesClassName spec.accessModes spec.capacity \
    spec.nodeAffinity spec.claimRef.namespace spec.claimRef.name spec.claimRef.uid spec.csi.driver spec.csi.volumeHandle status.phase";
const WORKLOAD_STATUS: &str = "succeeded failed active.name updateRevision currentPodHash updatedNumberScheduled \
    currentNumberScheduled replicatedJobsStatus.name replicatedJobsStatus.succeeded conditions.type conditions.status";
/// The fields of a workload's spec that are read, at whatever depth its kind keeps them. Numbers and booleans are
/// kept too, and nothing else.
const WORKLOAD_FIELDS: [&str; 12] = [
    "replicas",
    "selector",
    "type",
    "maxSurge",
    "maxUnavailable",
    "podManagementPolicy",
    "podReplacementPolicy",
    "action",
    "groupName",
    "minAvailable",
    "schedulingPolicy",
    "networkTopology",
];
/// In any other kind, these hold free text.
const FREE_TEXT: [&str; 5] = ["message", "description", "opaque", "data", "networkData"];

/// The annotations that are read. One that ends in `/` or `-` stands for all that start with it.
const ANNOTATIONS: [&str; 20] = [
    "pv.kubernetes.io/bind-completed",
    "volume.kubernetes.io/selected-node",
    "volume.beta.kubernetes.io/storage-class",
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "controller.kubernetes.io/pod-deletion-cost",
    "resource.kubernetes.io/extended-resource-claim",
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/group-name",
    "scheduling.volcano.sh/queue-name",
    "volcano.sh/task-spec",
    "kueue.x-k8s.io/podset-",
    "kueue.x-k8s.io/workload",
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
    "karpenter.sh/do-not-evict",
    DIGEST_ANNOTATION,
];

/// Copies into `kept` what `value` has at the path.
fn copy(value: &Value, path: &[&str], kept: &mut Value) {
    match (value, path) {
        (_, []) => *kept = value.clone(),
        (Value::Array(all), _) => {
            if !kept.is_array() {
                *kept = vec![json!({}); all.len()].into();
            }
            for (item, kept) in all.iter().zip(kept.as_array_mut().into_iter().flatten()) {
                copy(item, path, kept);
            }
        }
        (Value::Object(fields), [name, rest @ ..]) => {
            if let Some(inner) = fields.get(*name) {
                copy(inner, rest, field(kept, &[name]));
            }
        }
        _ => {}
    }
}

/// The parts of `value` at the paths in a list, or null if it has none.
fn only(value: &Value, paths: &str) -> Value {
    let mut kept = Value::Null;
    for path in paths.split_whitespace() {
        copy(value, &path.split('.').collect::<Vec<_>>(), &mut kept);
    }
    kept
}

/// Adds the fields of `more` to those of `value`.
fn joined(mut value: Value, more: Value) -> Value {
    for (name, content) in entries(&more) {
        *field(&mut value, &[name]) = content.clone();
    }
    value
}

fn each(list: &Value, strip: impl Fn(&Value) -> Value) -> Value {
    list.as_array().map_or(Value::Null, |all| all.iter().map(strip).collect())
}

fn is_read(name: &str, value: &str) -> bool {
    match name {
        LIMIT_RANGER => value.starts_with(LIMIT_RANGER_PREFIX),
        RESTARTED_AT => value.parse::<jiff::Timestamp>().is_ok(),
        _ => ANNOTATIONS
            .iter()
            .any(|known| *known == name || (known.ends_with(['/', '-']) && name.starts_with(known))),
    }
}

fn metadata(object: &Value) -> Value {
    let annotations =
        entries(&object["metadata"]["annotations"]).filter(|(name, value)| is_read(name, text(value)));
    let annotations: Map<_, _> = annotations.map(|(name, value)| (name.clone(), value.clone())).collect();
    let mut kept = only(&object["metadata"], METADATA);
    if kept["name"].is_null() {
        kept = joined(kept, only(&object["metadata"], "generateName"));
    }
    if annotations.is_empty() { kept } else { joined(kept, json!({"annotations": annotations})) }
}

fn claim(claim: &Value) -> Value {
    json!({"metadata": metadata(claim), "spec": only(&claim["spec"], CLAIM_SPEC)})
}

/// A pod's volume, or null if it has no bearing on where the pod runs or on what a drain costs.
fn pod_volume(volume: &Value) -> Value {
    if volume["emptyDir"].is_object() {
        return json!({"name": volume["name"], "emptyDir": {}});
    }
    if volume["ephemeral"].is_object() {
        let template = json!({"spec": only(&volume["ephemeral"]["volumeClaimTemplate"]["spec"], CLAIM_SPEC)});
        return json!({"name": volume["name"], "ephemeral": {"volumeClaimTemplate": template}});
    }
    match joined(only(volume, POD_VOLUME), only(volume, DISKS)) {
        Value::Null => Value::Null,
        source => joined(source, json!({"name": volume["name"]})),
    }
}

fn container(container: &Value) -> Value {
    // A mount with options needs a node that declares that feature. Which options they are does not matter.
    let has_options =
        items(&container["volumeMounts"]).any(|mount| items(&mount["bindMountOptions"]).count() > 0);
    let mounts = has_options.then(|| json!([{"bindMountOptions": ["withheld"]}]));
    joined(only(container, CONTAINER), json!({"volumeMounts": mounts}))
}

fn pod_spec(spec: &Value) -> Value {
    let containers = |list: &str| each(&spec[list], container);
    let volumes: Vec<_> =
        items(&spec["volumes"]).map(pod_volume).filter(|volume| !volume.is_null()).collect();
    let volumes = Some(volumes).filter(|volumes| !volumes.is_empty());
    let lists = json!({"containers": containers("containers"), "initContainers": containers("initContainers"), "volumes": volumes});
    joined(only(spec, POD_SPEC), lists)
}

fn without_free_text(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(name, _)| !FREE_TEXT.contains(&name.as_str()));
            let strip = |name: &str, field: &Value| match name {
                "metadata" => metadata(&json!({"metadata": field})),
                // The keys of these are names that a driver or a person chose.
                "attributes" | "capacity" | "labels" | "matchLabels" | "counters" => field.clone(),
                _ => without_free_text(field),
            };
            kept.map(|(name, field)| (name.clone(), strip(name, field))).collect()
        }
        Value::Array(_) => each(value, without_free_text),
        _ => value.clone(),
    }
}

/// Takes from objects all that the commands do not read.
pub(in crate::simulate) struct Stripper<'a> {
    pub salt: &'a str,
    /// Keeps what the scheduler said of each Pending pod, which is read only when most pods cannot be.
    pub keeps_verdicts: bool,
}

impl Stripper<'_> {
    pub fn object(&self, object: &Value) -> Value {
        let kind = text(&object["kind"]);
        let body = match kind {
            "Pod" => self.pod(object),
            "Node" => only(object, NODE),
            "Namespace" => Value::Null,
            "Service" => only(object, "spec.selector"),
            "PersistentVolumeClaim" => joined(claim(object), only(object, "status.phase")),
            "PersistentVolume" => {
                let mut volume = joined(json!({}), only(object, VOLUME));
                volume["spec"] = joined(volume["spec"].take(), only(&object["spec"], DISKS));
                volume
            }
            "StorageClass" => only(object, "provisioner volumeBindingMode allowedTopologies"),
            "VolumeAttachment" => {
                only(object, "spec.attacher spec.nodeName spec.source.persistentVolumeName")
            }
            _ if is_workload(kind) => self.workload(object),
            _ => without_free_text(object),
        };
        let head = json!({"apiVersion": object["apiVersion"], "kind": kind, "metadata": metadata(object)});
        let mut stripped = joined(body, head);
        if let Some(Value::Array(owners)) = stripped.pointer_mut("/metadata/ownerReferences") {
            owners.retain(|owner| owner["controller"] == true || kind != "Pod");
        }
        if kind == "Pod" && PodFacts::of(object).is_pinned {
            let fields = json!({"f:spec": {"f:nodeName": {}}});
            *field(&mut stripped, &["metadata", "managedFields"]) = json!([{"fieldsV1": fields}]);
        }
        drop_nulls(&mut stripped);
        stripped
    }

    fn pod(&self, pod: &Value) -> Value {
        let given = &pod["status"];
        let containers =
            |list: &str| each(&given[list], |container| joined(json!({}), only(container, CONTAINER_STATUS)));
        let lists = json!({"containerStatuses": containers("containerStatuses"), "initContainerStatuses": containers("initContainerStatuses")});
        let mut status = joined(only(given, POD_STATUS), lists);
        let kept = status.get_mut("conditions").and_then(Value::as_array_mut);
        for (kept, condition) in kept.into_iter().flatten().zip(items(&given["conditions"])) {
            let reason = text(&condition["reason"]);
            if matches!(reason, "Unschedulable" | "PreemptionByScheduler" | "Infeasible") {
                kept["reason"] = reason.into();
            }
            if reason == "Unschedulable" && self.keeps_verdicts {
                kept["message"] = condition["message"].clone();
            }
        }
        // A readiness gate's condition has a name that its owner chose.
        if let Some(conditions) = status.get_mut("conditions").and_then(Value::as_array_mut) {
            conditions.retain(|c| {
                matches!(text(&c["type"]), "Ready" | "PodScheduled" | "DisruptionTarget" | "PodResizePending")
            });
        }
        // A volume's name is read only to name an ephemeral claim, or in a StatefulSet's template.
        let mut spec = pod_spec(&pod["spec"]);
        for (position, volume) in items_mut(&mut spec, "/volumes").enumerate() {
            if volume["ephemeral"].is_null() {
                volume["name"] = format!("volume-{position}").into();
            }
        }
        json!({"spec": spec, "status": status})
    }

    fn workload(&self, object: &Value) -> Value {
        let mut status = only(&object["status"], WORKLOAD_STATUS);
        let kept = status.get_mut("conditions").and_then(Value::as_array_mut);
        for (kept, condition) in kept.into_iter().flatten().zip(items(&object["status"]["conditions"])) {
            // It is the only record of why a webhook refuses the workload's pods.
            if condition["type"] == "ReplicaFailure" {
                *kept = joined(kept.take(), only(condition, "reason message"));
            }
        }
        json!({"spec": self.workload_part("spec", &object["spec"]), "status": status})
    }

    /// Strips the field of a workload that is called `name`.
    fn workload_part(&self, name: &str, value: &Value) -> Value {
        match value {
            _ if WORKLOAD_FIELDS.contains(&name) => value.clone(),
            _ if name == "volumeClaimTemplates" => each(value, claim),
            _ if value["spec"]["containers"].is_array() => {
                let mut template = json!({"metadata": metadata(value), "spec": pod_spec(&value["spec"])});
                *field(&mut template, &["metadata", "annotations", DIGEST_ANNOTATION]) =
                    Digest::of(value).salted(self.salt).into();
                template
            }
            Value::Object(fields) => {
                let mut kept: Map<_, _> = fields
                    .iter()
                    .map(|(name, field)| (name.clone(), self.workload_part(name, field)))
                    .collect();
                if name == "replicatedJobs" {
                    kept.insert("name".into(), value["name"].clone());
                }
                kept.into()
            }
            Value::Array(_) => each(value, |item| self.workload_part(name, item)),
            Value::String(_) => Value::Null,
            _ => value.clone(),
        }
    }
}
