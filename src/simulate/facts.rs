//! What quotas, drains and explanations read of a pod, and the scheduler does not.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{entries, items, text};
use crate::model::{CPU, MEMORY, Quantity, Str};

/// The annotation in which the API server lists the requests that it took from a LimitRange.
pub(super) const LIMIT_RANGER: &str = "kubernetes.io/limit-ranger";
pub(super) const LIMIT_RANGER_PREFIX: &str = "LimitRanger plugin set: ";
/// A field of our own, in which admission notes on a container which of its requests were not stated.
pub(super) const DEFAULTED: &str = "defaultedRequests";
pub(super) const FROM_LIMIT_RANGE: &str = "a LimitRange's default";
/// A pod may have any number of containers. Past this many, nobody would read the list.
const MAX_CONTAINERS_NAMED: usize = 16;

/// The companion of a [`Pod`](crate::model::Pod) in a simulation.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct PodFacts {
    /// Its phase is Pending. It may have a node all the same.
    pub is_starting: bool,
    pub has_empty_dir: bool,
    /// Whoever created it set its `nodeName`, and will do so again for a replacement.
    pub is_pinned: bool,
    pub priority_class: Str,
    pub runtime_class: Str,
    /// It has `activeDeadlineSeconds`, which puts it in a quota's `Terminating` scope.
    pub has_deadline: bool,
    pub has_cross_namespace_affinity: bool,
    /// A ReplicaSet that shrinks deletes the cheaper pods first.
    pub deletion_cost: i32,
    /// The annotation by which it asks autoscalers not to evict it, if it has one.
    #[serde(skip)]
    pub protection: Option<&'static str>,
    /// Each of `requests.cpu`, `limits.memory` and so on that some container leaves out, with that container.
    /// This and `requests` are kept only for pods that have no node.
    pub unstated: Vec<(Str, Str)>,
    pub requests: Vec<RequestPart>,
}

/// One of the amounts that make up a pod's request.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestPart {
    pub resource: Str,
    pub amount: i64,
    /// Such as `init container "migrate"`.
    pub source: String,
    /// An ordinary container states it, so its owner already knows.
    pub is_obvious: bool,
}

impl PodFacts {
    /// Reads a pod's manifest. A part that cannot be read counts as absent.
    pub(super) fn of(pod: &Value) -> Self {
        match text(&pod["spec"]["nodeName"]) {
            "" => Self::of_new(pod),
            _ => Self::deserialize(pod).unwrap_or_default(),
        }
    }

    /// The same for a pod that has yet to be admitted or placed, of which more must be known.
    pub(super) fn of_new(pod: &Value) -> Self {
        let facts = Self::deserialize(pod).unwrap_or_default();
        Self { unstated: unstated(&pod["spec"]), requests: request_parts(pod), ..facts }
    }
}

fn unstated(spec: &Value) -> Vec<(Str, Str)> {
    let mut unstated = Vec::new();
    if spec["resources"].is_object() {
        return unstated;
    }
    for list in ["limits", "requests"] {
        for resource in [CPU, MEMORY] {
            let mut containers = items(&spec["initContainers"]).chain(items(&spec["containers"]));
            if let Some(container) =
                containers.find(|container| container["resources"][list][resource].is_null())
            {
                unstated.push((format!("{list}.{resource}").into(), text(&container["name"]).into()));
            }
        }
    }
    unstated
}

/// Whether the annotation, such as `cpu, memory request for container app; cpu limit for ...`, names this request.
fn is_from_limit_range(annotation: &str, resource: &str, container: &str) -> bool {
    let clauses = annotation.strip_prefix(LIMIT_RANGER_PREFIX).unwrap_or_default().split("; ");
    clauses.filter_map(|clause| clause.split_once(" request for ")).any(|(resources, subject)| {
        subject.rsplit(' ').next() == Some(container) && resources.split(", ").any(|named| named == resource)
    })
}

fn request_parts(pod: &Value) -> Vec<RequestPart> {
    let (spec, annotation) = (&pod["spec"], text(&pod["metadata"]["annotations"][LIMIT_RANGER]));
    let mut parts = Vec::new();
    let mut add = |resource: &str, amount: &Value, source: String, is_obvious: bool| {
        let quantity = Quantity::deserialize(amount).unwrap_or_default();
        let amount = if resource == CPU { quantity.milli() } else { quantity.whole() };
        parts.push(RequestPart { resource: resource.into(), amount, source, is_obvious });
    };
    for (list, noun) in [("containers", "container"), ("initContainers", "init container")] {
        for container in items(&spec[list]).take(MAX_CONTAINERS_NAMED) {
            let name = text(&container["name"]);
            let noun = if container["restartPolicy"] == "Always" { "sidecar" } else { noun };
            for (resource, amount) in entries(&container["resources"]["requests"]) {
                let mut default = text(&container[DEFAULTED][resource]);
                if is_from_limit_range(annotation, resource, name) {
                    default = FROM_LIMIT_RANGE;
                }
                match default {
                    "" => add(resource, amount, format!("{noun} {name:?}"), list == "containers"),
                    _ => add(resource, amount, format!("{noun} {name:?} ({default})"), false),
                }
            }
        }
    }
    for (resource, amount) in entries(&spec["resources"]["requests"]) {
        add(resource, amount, "the pod's own resources, which replace the containers' sum".into(), false);
    }
    for (resource, amount) in entries(&spec["overhead"]) {
        add(resource, amount, "its RuntimeClass's overhead".into(), false);
    }
    parts
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    annotations: Annotations,
    managed_fields: Vec<Manager>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "controller.kubernetes.io/pod-deletion-cost")]
    deletion_cost: Option<Str>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict")]
    safe_to_evict: Option<Str>,
    #[serde(rename = "karpenter.sh/do-not-disrupt")]
    do_not_disrupt: Option<Str>,
    /// The older name of `do-not-disrupt`.
    #[serde(rename = "karpenter.sh/do-not-evict")]
    do_not_evict: Option<Str>,
}

impl Annotations {
    fn protection(&self) -> Option<&'static str> {
        let is_set = |value: &Option<Str>| value.as_ref().is_some_and(|value| value != "false");
        if self.safe_to_evict.as_deref() == Some("false") {
            Some("cluster-autoscaler.kubernetes.io/safe-to-evict=false")
        } else if is_set(&self.do_not_disrupt) {
            Some("karpenter.sh/do-not-disrupt")
        } else if is_set(&self.do_not_evict) {
            Some("karpenter.sh/do-not-evict")
        } else {
            None
        }
    }
}

/// An entry of `managedFields`. A scheduler's binding leaves no trace there, so an entry that owns `nodeName`
/// is that of whoever created the pod.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Manager {
    subresource: Str,
    #[serde(rename = "fieldsV1")]
    fields: ManagedFields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ManagedFields {
    #[serde(rename = "f:spec")]
    spec: ManagedSpec,
}

#[derive(Default, Deserialize)]
struct ManagedSpec {
    #[serde(rename = "f:nodeName")]
    node_name: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    volumes: Vec<Volume>,
    priority_class_name: Str,
    runtime_class_name: Str,
    active_deadline_seconds: Option<IgnoredAny>,
    affinity: Affinity,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    empty_dir: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    pod_affinity: Terms,
    pod_anti_affinity: Terms,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Terms {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Vec<Term>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<WeightedTerm>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WeightedTerm {
    pod_affinity_term: Term,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    namespaces: Vec<IgnoredAny>,
    namespace_selector: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: Str,
}

impl Terms {
    fn cross_namespaces(&self) -> bool {
        let mut terms = self.required.iter().chain(self.preferred.iter().map(|term| &term.pod_affinity_term));
        terms.any(|term| !term.namespaces.is_empty() || term.namespace_selector.is_some())
    }
}

impl From<Wire> for PodFacts {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let pins =
            |manager: &Manager| manager.subresource.is_empty() && manager.fields.spec.node_name.is_some();
        Self {
            is_starting: status.phase == "Pending",
            has_empty_dir: spec.volumes.iter().any(|volume| volume.empty_dir.is_some()),
            is_pinned: metadata.managed_fields.iter().any(pins),
            priority_class: spec.priority_class_name,
            runtime_class: spec.runtime_class_name,
            has_deadline: spec.active_deadline_seconds.is_some(),
            has_cross_namespace_affinity: spec.affinity.pod_affinity.cross_namespaces()
                || spec.affinity.pod_anti_affinity.cross_namespaces(),
            protection: metadata.annotations.protection(),
            deletion_cost: metadata.annotations.deletion_cost.and_then(|cost| cost.parse().ok()).unwrap_or(0),
            unstated: Vec::new(),
            requests: Vec::new(),
        }
    }
}
