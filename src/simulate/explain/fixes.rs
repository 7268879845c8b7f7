//! The small changes that might let a pod run. `trial` finds out which of them do.

use std::sync::Arc;

use serde::Serialize;

use super::failures::Failing;
use super::offers;
use super::trial::Outcome;
use crate::model::{
    AffinityTerm, CPU, Interned, Node, NodeAffinity, NodeTerm, Pod, PodAffinity, Requirement, Selector,
    SpreadConstraint, Str, Taint, TermKind, Toleration, TolerationOperator, counted, format_amount, is_bytes,
};
use crate::plugins::node_resources::Needs;
use crate::plugins::taint_toleration::repelling;
use crate::plugins::{Filters, Reason};
use crate::plugins::{
    inter_pod_affinity, node_affinity, node_ports, node_unschedulable, pod_topology_spread,
};
use crate::simulate::what_if::{copy_of, is_passing, set_cordon};
use crate::state::Nodes;

const MAX_NODES_TRIED: usize = 24;
/// Each is compared with every label of every node.
const MAX_SLIPS: usize = 4;
pub(super) const NEW_NODE: &str = "new-node";

#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    RemoveGates,
    Tolerate(Taint),
    Request(Str, i64),
    /// Replaces a `nodeSelector` entry, or removes it.
    Select(Str, Option<(Str, Str)>),
    /// Replaces a requirement of the required node affinity with one for this label.
    Require(Requirement, (Str, Str)),
    /// Asks for the same amount of another resource.
    Swap(Str, Str),
    DropNodeAffinity,
    DropHostPorts,
    /// The position of a spread constraint, and its key.
    SoftenSpread(usize, Str),
    HonorTaints(usize, Str),
    DropMinDomains(usize, Str),
    Prefer(TermKind),
    Uncordon(Arc<Node>),
    AddNodeLike(Arc<Node>),
}

#[derive(Clone, Debug, Serialize)]
pub struct Fix {
    pub steps: Vec<String>,
    /// Part of a pod's spec, ready to paste.
    pub patch: Option<String>,
    /// Where the pod would then go. It is empty for a fix to a rollout.
    pub node: Str,
    /// How many of the waiting replicas it lets run.
    pub places: usize,
    #[serde(skip)]
    pub edits: Vec<Edit>,
}

impl Fix {
    pub(super) fn new(edits: Vec<Edit>, Outcome { node, placed, mut added }: Outcome) -> Self {
        let count = added.len();
        added.sort();
        added.dedup();
        let describe = |edit: &Edit| match edit {
            Edit::AddNodeLike(_) if count > 1 => {
                format!("add {} like {}", counted(count, "node"), added.join(", "))
            }
            _ => edit.describe(),
        };
        Self {
            steps: edits.iter().map(describe).collect(),
            patch: patch(&edits),
            node,
            places: placed,
            edits,
        }
    }

    /// The steps, and how far they fall short when so many replicas wait.
    pub(crate) fn describe(&self, replicas: usize) -> String {
        let steps = self.steps.join(", and ");
        if self.places < replicas {
            format!("{steps}, which places only {} of the {replicas}", self.places)
        } else {
            steps
        }
    }
}

impl Edit {
    /// Edits the pod, or returns the node to add or replace.
    pub fn apply(&self, pod: &mut Pod) -> Option<Node> {
        let mut edit_spread = |at: usize, change: fn(&mut SpreadConstraint)| {
            let mut constraints = pod.spread.to_vec();
            constraints.get_mut(at).map(change);
            pod.spread = Interned::new(constraints);
        };
        match self {
            Self::SoftenSpread(at, _) => {
                edit_spread(*at, |constraint| (constraint.is_hard, constraint.min_domains) = (false, 1))
            }
            Self::HonorTaints(at, _) => edit_spread(*at, |constraint| constraint.honors_taints = true),
            Self::DropMinDomains(at, _) => edit_spread(*at, |constraint| constraint.min_domains = 1),
            Self::RemoveGates => pod.pending.iter_mut().for_each(|pending| pending.gates.clear()),
            Self::Tolerate(Taint { key, value, effect }) => {
                let operator =
                    if value.is_empty() { TolerationOperator::Exists } else { TolerationOperator::Equal };
                let toleration = Toleration {
                    key: key.clone(),
                    operator,
                    value: value.clone(),
                    effect: *effect,
                    toleration_seconds: None,
                };
                pod.tolerations =
                    Interned::new(pod.tolerations.iter().cloned().chain([toleration]).collect());
            }
            Self::Request(name, amount) => pod.demand = Interned::new(pod.demand.with_request(name, *amount)),
            Self::Select(key, new) => {
                let kept =
                    pod.node_affinity.selector.requirements().iter().filter(|r| r.key != *key).cloned();
                let selector = Selector::of_labels(&new.iter().cloned().collect()).and(kept);
                pod.node_affinity =
                    Interned::new(NodeAffinity { selector, ..NodeAffinity::clone(&pod.node_affinity) });
            }
            Self::Require(old, (key, value)) => {
                let mut affinity = NodeAffinity::clone(&pod.node_affinity);
                for term in affinity.required.iter_mut().flat_map(|required| &mut required.terms) {
                    let correct =
                        |r: &Requirement| if r == old { Requirement::equals(key, value) } else { r.clone() };
                    *term = NodeTerm::new(term.labels.iter().map(correct).collect(), term.fields.clone());
                }
                pod.node_affinity = Interned::new(affinity);
            }
            Self::Swap(old, new) => {
                let amount = pod.demand.requests.get(old);
                pod.demand = Interned::new(pod.demand.with_request(old, 0).with_request(new, amount));
            }
            Self::DropNodeAffinity => {
                pod.node_affinity =
                    Interned::new(NodeAffinity { required: None, ..NodeAffinity::clone(&pod.node_affinity) })
            }
            Self::DropHostPorts => pod.ports = Interned::default(),
            Self::Prefer(kind) => {
                let soft = TermKind::Preferred(if *kind == TermKind::Affinity { 100 } else { -100 });
                let soften = |term: &Interned<AffinityTerm>| match term.kind == *kind {
                    true => Interned::new(AffinityTerm { kind: soft, ..AffinityTerm::clone(term) }),
                    false => term.clone(),
                };
                pod.pod_affinity =
                    Interned::new(PodAffinity::new(pod.pod_affinity.terms.iter().map(soften).collect()));
            }
            Self::Uncordon(node) => {
                let mut node = Node::clone(node);
                set_cordon(&mut node, false);
                return Some(node);
            }
            Self::AddNodeLike(model) => return Some(copy_of(model, NEW_NODE.into())),
        }
        None
    }

    fn describe(&self) -> String {
        match self {
            Self::RemoveGates => "remove the scheduling gates".into(),
            Self::Tolerate(taint) => format!("tolerate {taint}"),
            Self::Request(name, amount) => {
                format!("lower the pod's {name} request to {}", format_amount(name, *amount))
            }
            Self::Select(_, Some((key, value))) => {
                format!("change the nodeSelector to {key}: {}", as_yaml(value))
            }
            Self::Require(old, (key, value)) => {
                format!("change {old} in the node affinity to {key} In [{}]", as_yaml(value))
            }
            Self::Swap(old, new) => format!("request {new} instead of {old}"),
            Self::Select(key, None) => format!("remove {key} from the nodeSelector"),
            Self::DropNodeAffinity => "remove the required node affinity, or make it preferred".into(),
            Self::DropHostPorts => "remove the host ports".into(),
            Self::SoftenSpread(_, key) => {
                format!("set whenUnsatisfiable: ScheduleAnyway on the spread over {key}")
            }
            Self::HonorTaints(_, key) => format!("set nodeTaintsPolicy: Honor on the spread over {key}"),
            Self::DropMinDomains(_, key) => format!("remove minDomains from the spread over {key}"),
            Self::Prefer(TermKind::Affinity) => "make the required pod affinity preferred".into(),
            Self::Prefer(_) => "make the required pod anti-affinity preferred".into(),
            Self::Uncordon(node) => format!("run kubectl uncordon {}", node.name),
            Self::AddNodeLike(model) => format!("add a node like {}", model.name),
        }
    }

    /// Giving up a rule is a larger change than correcting one.
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Select(_, Some(_))
            | Self::Require(..)
            | Self::HonorTaints(..)
            | Self::Uncordon(_)
            | Self::RemoveGates => 2,
            Self::Tolerate(_) | Self::Request(..) | Self::Swap(..) | Self::DropMinDomains(..) => 3,
            _ => 4,
        }
    }
}

/// A label's value, in quotes if YAML would not take it for text.
fn as_yaml(value: &str) -> String {
    let is_plain = serde_saphyr::from_str(value).is_ok_and(|read: serde_json::Value| read == value);
    if is_plain && !value.is_empty() { value.into() } else { format!("{value:?}") }
}

fn patch(edits: &[Edit]) -> Option<String> {
    let entry = |edit: &Edit| match edit {
        Edit::Tolerate(Taint { key, value, effect }) if value.is_empty() => {
            Some(format!("- {{key: {key:?}, operator: Exists, effect: {effect:?}}}\n"))
        }
        Edit::Tolerate(Taint { key, value, effect }) => {
            Some(format!("- {{key: {key:?}, value: {value:?}, effect: {effect:?}}}\n"))
        }
        _ => None,
    };
    Some(edits.iter().filter_map(entry).collect::<String>())
        .filter(|list| !list.is_empty())
        .map(|list| format!("tolerations:\n{list}"))
}

/// The largest amount within `free` that is written exactly in a few digits.
pub(super) fn tidy(name: &str, free: i64) -> i64 {
    let step = [1 << 40, 1 << 30, 1 << 20, 1 << 10]
        .into_iter()
        .find(|step| is_bytes(name) && free >= *step)
        .unwrap_or(1);
    let step = match step {
        _ if name == CPU && free >= 100 => 10,
        _ if step > 1 << 20 => step / 4,
        _ => step,
    };
    free / step * step
}

/// The pod's requirements that no node meets, while some node shows what each was meant to be.
fn slips<'a>(nodes: &Nodes, pod: &'a Pod) -> Vec<&'a Requirement> {
    let unmet = pod
        .node_affinity
        .hard_requirements()
        .filter(|r| nodes.matching_all(std::slice::from_ref(r)).is_empty());
    let has_lookalike =
        |r: &&Requirement| nodes.iter().any(|(_, node)| offers::meant_label(nodes, r, node).is_some());
    unmet.take(MAX_SLIPS).filter(has_lookalike).collect()
}

/// Ways to make the pod select the node. A rule is never given up if another node shows what it was meant to be.
fn label_cures(nodes: &Nodes, pod: &Pod, node: &Node, slips: &[&Requirement]) -> Vec<Vec<Edit>> {
    let is_unmet = |r: &&Requirement| !r.admits(node.labels.get(&r.key));
    let is_slip = |r: &Requirement| slips.contains(&r);
    let mut edits = Vec::new();
    for requirement in pod.node_affinity.selector.requirements().iter().filter(is_unmet) {
        match offers::meant_label(nodes, requirement, node) {
            None if is_slip(requirement) => return Vec::new(),
            meant => edits.push(Edit::Select(requirement.key.clone(), meant)),
        }
    }
    let Some(required) = pod.node_affinity.required.as_ref().filter(|required| !required.matches(node))
    else {
        return vec![edits];
    };
    let correct = |term: &NodeTerm| -> Option<Vec<Edit>> {
        let unmet = term.labels.iter().filter(is_unmet);
        let corrections: Option<Vec<_>> =
            unmet.map(|r| Some(Edit::Require(r.clone(), offers::meant_label(nodes, r, node)?))).collect();
        corrections.filter(|corrections| !corrections.is_empty())
    };
    match required.terms.iter().find_map(correct) {
        Some(corrections) => edits.extend(corrections),
        // A DaemonSet's pod is for one node, and is of no use on another.
        None if pod.owner_kind() == "DaemonSet" => return Vec::new(),
        None if required.terms.iter().flat_map(|term| &term.labels).any(is_slip) => return Vec::new(),
        None => edits.push(Edit::DropNodeAffinity),
    }
    vec![edits]
}

/// Ways to cure one reason on one node. Each way is a list of edits.
fn cures(
    filters: &Filters<'_>,
    slot: usize,
    node: &Arc<Node>,
    reason: &Reason,
    slips: &[&Requirement],
) -> Vec<Vec<Edit>> {
    let (cycle, pod) = (filters.cycle, filters.cycle.pod);
    let hard_spreads = || {
        pod.spread.iter().enumerate().filter(|(_, c)| c.is_hard).map(|(at, c)| (at, c.topology_key.clone()))
    };
    match *reason {
        node_unschedulable::CORDONED => vec![vec![Edit::Uncordon(Arc::clone(node))]],
        // Tolerating a node's own troubles would only move the problem.
        Reason::Taint(..) => {
            let taints = repelling(&node.taints, &pod.tolerations).map(|(_, taint)| taint);
            vec![taints.filter(|taint| !is_passing(taint)).cloned().map(Edit::Tolerate).collect()]
        }
        node_affinity::MISMATCH => label_cures(&cycle.state.nodes, pod, node, slips),
        Reason::Insufficient { ref resource, .. } if !offers::is_offered(&cycle.state.nodes, resource) => {
            let akin = node.allocatable.iter().filter(|(offered, _)| offers::is_akin(resource, offered));
            akin.take(2).map(|(offered, _)| vec![Edit::Swap(resource.clone(), offered.into())]).collect()
        }
        Reason::Insufficient { ref resource, .. } => {
            let needs = Needs::new(cycle.state, cycle.profile, &pod.demand);
            let free = needs
                .0
                .iter()
                .find(|need| need.name == resource)
                .map(|need| tidy(resource, need.free(slot)))
                .filter(|free| *free > 0);
            free.map(|free| vec![Edit::Request(resource.clone(), free)]).into_iter().collect()
        }
        node_ports::TAKEN => vec![vec![Edit::DropHostPorts]],
        pod_topology_spread::SKEWED | pod_topology_spread::LABEL_MISSING => {
            let edits: [fn(usize, Str) -> Edit; 3] =
                [Edit::HonorTaints, Edit::DropMinDomains, Edit::SoftenSpread];
            let single = edits
                .into_iter()
                .flat_map(|edit| hard_spreads().take(4).map(move |(at, key)| vec![edit(at, key)]));
            single.chain([hard_spreads().map(|(at, key)| Edit::SoftenSpread(at, key)).collect()]).collect()
        }
        inter_pod_affinity::AFFINITY_UNMET => vec![
            vec![Edit::Prefer(TermKind::Affinity)],
            vec![Edit::Prefer(TermKind::Affinity), Edit::Prefer(TermKind::AntiAffinity)],
        ],
        inter_pod_affinity::ANTI_AFFINITY_UNMET => vec![vec![Edit::Prefer(TermKind::AntiAffinity)]],
        _ => Vec::new(),
    }
}

/// Guesses, from the closest node of each kind of failure.
pub(super) fn propose(filters: &Filters<'_>, failing: &[Failing]) -> Vec<Vec<Edit>> {
    let (nodes, mut proposals, mut seen) = (&filters.cycle.state.nodes, vec![Vec::new()], Vec::new());
    let slips = slips(nodes, filters.cycle.pod);
    for Failing { slot, reasons, .. } in failing {
        let Some(node) = nodes.get(*slot) else { continue };
        let mut ways = vec![Vec::new()];
        // Among nodes that fail alike, one that has a label like the pod's selector is worth a guess of its own.
        let is_lookalike = slips.iter().any(|r| offers::meant_label(nodes, r, node).is_some());
        let likeness = (reasons, is_lookalike);
        if seen.len() < MAX_NODES_TRIED && (failing.len() <= MAX_NODES_TRIED || !seen.contains(&likeness)) {
            seen.push(likeness);
            for cures in reasons.iter().map(|reason| cures(filters, *slot, node, reason, &slips)) {
                ways = ways
                    .iter()
                    .flat_map(|way| cures.iter().map(move |cure| [&way[..], cure].concat()))
                    .collect();
            }
            proposals.extend(ways.into_iter().chain([vec![Edit::AddNodeLike(Arc::clone(node))]]));
        }
    }
    proposals
}
