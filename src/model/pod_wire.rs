//! A pod's JSON, and its conversion to the slim form.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::demand::limits_of;
use super::pod_terms::AffinityWire;
use super::pod_volume::VolumeWire;
use super::{
    Condition, DEFAULT_SCHEDULER, Demand, Envelope, HostPort, Interned, Labels, NodeAffinity, Operator,
    PendingStatus, Pod, PodAffinity, PodDeviceClaim, QuantityMap, Selector, SpreadSpec, Str, TermKind,
    Toleration, TolerationOperator,
};

pub(super) type PodWire = Envelope<Spec, Status>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub(super) containers: Vec<Container>,
    pub(super) init_containers: Vec<Container>,
    pub(super) overhead: QuantityMap,
    pub(super) resources: Requirements,
    node_name: Str,
    scheduler_name: Str,
    priority: i32,
    preemption_policy: Str,
    node_selector: Labels,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
    topology_spread_constraints: Vec<SpreadSpec>,
    scheduling_gates: Vec<Named>,
    volumes: Vec<VolumeWire>,
    resource_claims: Vec<ClaimReference>,
    scheduling_group: Option<IgnoredAny>,
    workload_ref: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: NodeAffinity,
    pod_affinity: AffinityWire,
    pod_anti_affinity: AffinityWire,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: Str,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimReference {
    name: Str,
    resource_claim_name: Option<Str>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    pub name: Str,
    pub resources: Requirements,
    image: Str,
    ports: Vec<Port>,
    restart_policy: Str,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Requirements {
    pub requests: QuantityMap,
    pub limits: QuantityMap,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    host_port: i32,
    protocol: Str,
    #[serde(rename = "hostIP")]
    host_ip: Str,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub(super) container_statuses: Vec<ContainerStatus>,
    pub(super) init_container_statuses: Vec<ContainerStatus>,
    conditions: Vec<Condition>,
    phase: Str,
    start_time: Option<jiff::Timestamp>,
    nominated_node_name: Str,
    resource_claim_statuses: Vec<ClaimReference>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerStatus {
    pub name: Str,
    pub resources: Option<Requirements>,
    pub allocated_resources: QuantityMap,
}

impl Status {
    pub(super) fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }
}

impl Container {
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }

    fn tagged_image(&self) -> Str {
        if self.image.rfind(':') > self.image.rfind('/') {
            self.image.clone()
        } else {
            smol_str::format_smolstr!("{}:latest", self.image)
        }
    }
}

fn non_empty(text: &Str) -> Option<Str> {
    (!text.is_empty()).then(|| text.clone())
}

fn host_ports(spec: &Spec) -> Vec<HostPort> {
    let running =
        spec.init_containers.iter().filter(|container| container.is_sidecar()).chain(&spec.containers);
    let ports = running.flat_map(|container| &container.ports).filter(|port| port.host_port > 0);
    ports
        .map(|port| HostPort {
            protocol: non_empty(&port.protocol).unwrap_or(Str::new_static("TCP")),
            port: port.host_port,
            ip: non_empty(&port.host_ip).filter(|ip| ip != "0.0.0.0"),
        })
        .collect()
}

fn device_claims(spec: &Spec, status: &Status) -> Box<[PodDeviceClaim]> {
    let resolve = |claim: &ClaimReference| {
        if let Some(name) = &claim.resource_claim_name {
            return Some(PodDeviceClaim::Named(name.clone()));
        }
        match status.resource_claim_statuses.iter().find(|made| made.name == claim.name) {
            // A status without a name means that the pod needs no claim after all.
            Some(made) => made.resource_claim_name.clone().map(PodDeviceClaim::Generated),
            None => Some(PodDeviceClaim::NotCreated(claim.name.clone())),
        }
    };
    spec.resource_claims.iter().filter_map(resolve).collect()
}

/// A scheduling field that a newer Kubernetes has. Ignoring one could break the rule that it states.
fn unsupported_field(pod: &Pod, has_group: bool, has_workload: bool) -> Option<&'static str> {
    let queries =
        pod.pod_affinity.terms.iter().map(|term| &term.when_placed).chain(pod.spread.iter().map(|c| &c.pods));
    let mut requirements = queries.flat_map(|query| query.selectors()).flat_map(Selector::requirements);
    let odd_toleration =
        pod.tolerations.iter().any(|toleration| toleration.operator == TolerationOperator::Unknown);
    [
        (has_group, "spec.schedulingGroup"),
        (has_workload, "spec.workloadRef"),
        (odd_toleration, "a toleration operator other than Equal and Exists"),
        (requirements.any(|r| r.operator == Operator::Unknown), "an unknown label selector operator"),
    ]
    .into_iter()
    .find_map(|(is_used, field)| is_used.then_some(field))
}

impl From<PodWire> for Pod {
    fn from(wire: PodWire) -> Self {
        let (demand, limits) = (Demand::of(&wire), limits_of(&wire));
        let PodWire { metadata, spec, status } = wire;
        let namespace = &metadata.namespace;
        let (ports, device_claims) = (host_ports(&spec), device_claims(&spec, &status));
        let mut terms = spec.affinity.pod_affinity.into_terms(TermKind::Affinity, namespace);
        terms.extend(spec.affinity.pod_anti_affinity.into_terms(TermKind::AntiAffinity, namespace));
        let spread = spec.topology_spread_constraints.iter().map(|c| c.compile(namespace, &metadata.labels));
        let images = spec.init_containers.iter().chain(&spec.containers).map(Container::tagged_image);
        let selector = Selector::of_labels(&spec.node_selector);
        let disruption = status.condition("DisruptionTarget");
        let mut pod = Self {
            key: metadata.key(),
            controller: metadata.controller().cloned().map(Interned::new),
            scheduler_name: non_empty(&spec.scheduler_name).unwrap_or(Str::new_static(DEFAULT_SCHEDULER)),
            node_name: non_empty(&spec.node_name),
            priority: spec.priority,
            start_time: status.start_time.map_or(i64::MAX, |time| time.as_second()),
            never_preempts: spec.preemption_policy == "Never",
            is_terminating: metadata.deletion_timestamp.is_some(),
            is_finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            is_ready: status.condition("Ready").map_or(status.phase != "Pending", |c| c.status == "True"),
            is_preempted: disruption
                .is_some_and(|c| c.status == "True" && c.reason == "PreemptionByScheduler"),
            demand: Interned::new(demand),
            limits: Interned::new(limits),
            tolerations: Interned::new(spec.tolerations),
            node_affinity: Interned::new(NodeAffinity { selector, ..spec.affinity.node_affinity }),
            pod_affinity: Interned::new(PodAffinity::new(terms)),
            spread: Interned::new(spread.collect()),
            ports: Interned::new(ports),
            images: Interned::new(images.collect()),
            volumes: spec
                .volumes
                .into_iter()
                .filter_map(|volume| volume.into_volume(&metadata.name))
                .collect(),
            device_claims,
            pending: None,
            uid: metadata.uid,
            labels: Interned::new(metadata.labels),
        };
        if pod.node_name.is_none() {
            let field = unsupported_field(&pod, spec.scheduling_group.is_some(), spec.workload_ref.is_some());
            pod.pending = Some(Box::new(PendingStatus {
                resource_version: metadata.resource_version,
                generation: metadata.generation,
                gates: spec.scheduling_gates.into_iter().map(|gate| gate.name).collect(),
                nominated_node: non_empty(&status.nominated_node_name),
                condition: status.condition("PodScheduled").cloned(),
                problem: field.map(|field| format!("pod uses {field}, which kube-berth does not implement")),
            }));
        }
        pod
    }
}
