//! A pod's JSON, and its conversion to the slim form.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::container::{Container, ContainerStatus, Requirements};
use super::demand::PodResources;
use super::gang::SchedulingGroup;
use super::pod_terms::AffinityWire;
use super::pod_volume::VolumeWire;
use super::{
    BatchTerms, Condition, DEFAULT_SCHEDULER, Envelope, ExtendedRequests, HostPort, Interned, Labels, Map,
    Membership, NodeAffinity, NodeFeature, NodeFeatures, Operator, PendingStatus, Pod, PodAffinity,
    PodDeviceClaim, PodVolume, QuantityMap, Selector, Set, SpreadSpec, Str, TermKind, Toleration,
    TolerationOperator,
};

pub(super) type PodWire = Envelope<Spec, Status>;

/// The fields of a pod's `spec` that scheduling reads.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    overhead: QuantityMap,
    resources: Requirements,
    node_name: Str,
    scheduler_name: Str,
    priority: i32,
    preemption_policy: Str,
    active_deadline_seconds: Option<i64>,
    node_selector: Labels,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
    topology_spread_constraints: Vec<SpreadSpec>,
    scheduling_gates: Vec<Named>,
    volumes: Vec<VolumeWire>,
    resource_claims: Vec<ClaimReference>,
    host_network: bool,
    host_users: Option<bool>,
    scheduling_group: Option<SchedulingGroup>,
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

/// An entry of `resourceClaims` or of `resourceClaimStatuses`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimReference {
    name: Str,
    resource_claim_name: Option<Str>,
}

/// The fields of a pod's `status` that scheduling reads.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
    conditions: Vec<Condition>,
    phase: Str,
    start_time: Option<jiff::Timestamp>,
    nominated_node_name: Str,
    resource_claim_statuses: Vec<ClaimReference>,
    resources: Option<Requirements>,
    allocated_resources: QuantityMap,
}

impl Status {
    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// A hand-written pod has no conditions, and is taken to be ready unless it says that it is Pending.
    fn is_ready(&self) -> bool {
        match self.condition("Ready") {
            Some(ready) => ready.status == "True",
            None => self.phase != "Pending",
        }
    }

    fn is_preempted(&self) -> bool {
        self.condition("DisruptionTarget")
            .is_some_and(|target| target.status == "True" && target.reason == "PreemptionByScheduler")
    }
}

fn resources<'a>(spec: &'a Spec, status: &'a Status) -> PodResources<'a> {
    let statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
    let reporting =
        statuses.filter(|status| status.resources.is_some() || !status.allocated_resources.is_empty());
    PodResources {
        containers: &spec.containers,
        init_containers: &spec.init_containers,
        overhead: &spec.overhead,
        pod_level: &spec.resources,
        statuses: reporting.map(|status| (&status.name, status)).collect(),
        pod_actuated: status.resources.as_ref().map(|resources| &resources.requests),
        pod_allocated: &status.allocated_resources,
        is_resize_infeasible: status.condition("PodResizePending").is_some_and(|c| c.reason == "Infeasible"),
    }
}

/// One claim may back any number of a pod's volumes. It is listed once, so that it is judged once.
fn volumes(wires: Vec<VolumeWire>, pod_name: &str) -> Box<[PodVolume]> {
    let mut seen = Set::default();
    let is_new = |volume: &PodVolume| match volume {
        PodVolume::Claim { name, is_ephemeral } => seen.insert((name.clone(), *is_ephemeral)),
        PodVolume::Disk(_) => true,
    };
    wires.into_iter().filter_map(|wire| wire.into_volume(pod_name)).filter(is_new).collect()
}

fn non_empty(text: &Str) -> Option<Str> {
    (!text.is_empty()).then(|| text.clone())
}

/// The host ports of the containers that keep running. Those of ordinary init containers do not count.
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

fn needed_features(spec: &Spec) -> NodeFeatures {
    let containers = || spec.init_containers.iter().chain(&spec.containers);
    NodeFeatures::satisfying(|feature| match feature {
        NodeFeature::RestartAllContainers => containers().any(Container::restarts_all),
        NodeFeature::UserNamespacesOnHostNetwork => spec.host_network && spec.host_users == Some(false),
        NodeFeature::BindMountOptions => containers().any(Container::has_bind_mount_options),
    })
}

fn zero_resources(spec: &Spec) -> Vec<Str> {
    let mut names = Vec::new();
    for Container { resources, .. } in spec.init_containers.iter().chain(&spec.containers) {
        for (name, amount) in resources.requests.iter().chain(&resources.limits) {
            if *amount == Default::default() {
                names.push(name.clone());
            }
        }
    }
    names
}

fn device_claims(spec: &Spec, status: &Status) -> Box<[PodDeviceClaim]> {
    let statuses: Map<_, _> = status.resource_claim_statuses.iter().map(|made| (&made.name, made)).collect();
    let resolve = |claim: &ClaimReference| {
        if let Some(name) = &claim.resource_claim_name {
            return Some(PodDeviceClaim::Named(name.clone()));
        }
        match statuses.get(&claim.name) {
            // A status without a name means that the pod needs no claim after all.
            Some(made) => made.resource_claim_name.clone().map(PodDeviceClaim::Generated),
            None => Some(PodDeviceClaim::NotCreated(claim.name.clone())),
        }
    };
    spec.resource_claims.iter().filter_map(resolve).collect()
}

// The next two functions name what a pod uses from a newer Kubernetes. Such a pod is refused, because
// ignoring the field could break the rule that it states.

fn unsupported_field(spec: &Spec) -> Option<&'static str> {
    if spec.workload_ref.is_some() {
        return Some("spec.workloadRef");
    }
    None
}

fn unsupported_operator(pod: &Pod) -> Option<&'static str> {
    if pod.tolerations.iter().any(|toleration| toleration.operator == TolerationOperator::Unknown) {
        return Some("a toleration operator other than Equal, Exists, Gt and Lt");
    }
    let affinity_queries = pod.pod_affinity.terms.iter().map(|term| &term.when_placed);
    let queries = affinity_queries.chain(pod.spread.iter().map(|constraint| &constraint.pods));
    let mut requirements = queries.flat_map(|query| query.selectors()).flat_map(Selector::requirements);
    if requirements.any(|requirement| requirement.operator == Operator::Unknown) {
        return Some("an unknown label selector operator");
    }
    None
}

impl From<PodWire> for Pod {
    fn from(wire: PodWire) -> Self {
        let PodWire { metadata, spec, status } = wire;
        let unsupported_field = unsupported_field(&spec);
        let resources = resources(&spec, &status);
        let (demand, limits) = (resources.demand(), resources.limits());
        let resize = if spec.node_name.is_empty() { None } else { resources.resize(&demand).map(Box::new) };
        let needed_features = needed_features(&spec);
        let zero_resources = if spec.node_name.is_empty() { zero_resources(&spec) } else { Vec::new() };
        let namespace = &metadata.namespace;
        let (ports, device_claims) = (host_ports(&spec), device_claims(&spec, &status));
        let mut terms = spec.affinity.pod_affinity.into_terms(TermKind::Affinity, namespace);
        terms.extend(spec.affinity.pod_anti_affinity.into_terms(TermKind::AntiAffinity, namespace));
        let spread = spec.topology_spread_constraints.iter().map(|c| c.compile(namespace, &metadata.labels));
        let images = spec.init_containers.iter().chain(&spec.containers).map(Container::tagged_image);
        let selector = Selector::of_labels(&spec.node_selector);
        let group = spec.scheduling_group.as_ref();
        let membership =
            Membership::read(&metadata, group, &spec.node_selector, spec.priority, &status.phase);
        let created = if spec.node_name.is_empty() { metadata.created() } else { 0 };
        let mut pod = Self {
            key: metadata.key(),
            controller: metadata.controller().cloned().map(Interned::new),
            scheduler_name: non_empty(&spec.scheduler_name).unwrap_or(Str::new_static(DEFAULT_SCHEDULER)),
            node_name: non_empty(&spec.node_name),
            priority: spec.priority,
            gang: membership.map(Interned::new),
            batch: BatchTerms::read(&metadata, spec.active_deadline_seconds),
            queue: None,
            start_time: status.start_time.map_or(i64::MAX, |time| time.as_second()),
            never_preempts: spec.preemption_policy == "Never",
            is_terminating: metadata.deletion_timestamp.is_some(),
            is_finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            is_ready: status.is_ready(),
            is_preempted: status.is_preempted(),
            demand: Interned::new(demand),
            resize,
            limits: Interned::new(limits),
            tolerations: Interned::new(spec.tolerations),
            node_affinity: Interned::new(NodeAffinity { selector, ..spec.affinity.node_affinity }),
            pod_affinity: Interned::new(PodAffinity::new(terms)),
            spread: Interned::new(spread.collect()),
            ports: Interned::new(ports),
            images: Interned::new(images.collect()),
            image_volumes: spec.volumes.iter().filter_map(VolumeWire::image).collect(),
            needed_features,
            volumes: volumes(spec.volumes, &metadata.name),
            device_claims,
            extended_requests: ExtendedRequests::read(&spec.init_containers, &spec.containers),
            pending: None,
            uid: metadata.uid,
            labels: Interned::new(metadata.labels),
        };
        if pod.node_name.is_none() {
            let field = unsupported_field.or_else(|| unsupported_operator(&pod));
            pod.pending = Some(Box::new(PendingStatus {
                resource_version: metadata.resource_version,
                generation: metadata.generation,
                created,
                gates: spec.scheduling_gates.into_iter().map(|gate| gate.name).collect(),
                nominated_node: non_empty(&status.nominated_node_name),
                condition: status.condition("PodScheduled").cloned(),
                zero_resources,
                problem: field.map(|field| format!("pod uses {field}, which kube-berth does not implement")),
            }));
        }
        pod
    }
}
