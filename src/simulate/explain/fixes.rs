//! The smallest changes that would let a pod run. None is offered until it has worked on a fork.

use std::sync::Arc;

use serde::Serialize;

use super::failures::Failing;
use crate::engine::{Engine, Verdict};
use crate::model::{
    AffinityTerm, Change, Interned, Node, NodeAffinity, Object, Pod, PodAffinity, Selector, SpreadConstraint,
    Str, Taint, TermKind, Toleration, TolerationOperator, could_mean, format_amount, is_bytes,
};
use crate::plugins::node_resources::Needs;
use crate::plugins::taint_toleration::repelling;
use crate::plugins::{Filters, Reason};
use crate::plugins::{
    inter_pod_affinity, node_affinity, node_ports, node_unschedulable, pod_topology_spread,
};
use crate::simulate::cluster::NOW;
use crate::simulate::what_if::{copy_of, set_cordon};

const MAX_FIXES: usize = 3;
const MAX_NODES_TRIED: usize = 24;
const NEW_NODE: &str = "new-node";

#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    RemoveGates,
    Tolerate(Taint),
    Request(Str, i64),
    /// Replaces a `nodeSelector` entry, or removes it.
    Select(Str, Option<(Str, Str)>),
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
    /// Where the pod would then go.
    pub node: Str,
    #[serde(skip)]
    pub edits: Vec<Edit>,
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
            Self::Select(_, Some((key, value))) => format!("change the nodeSelector to {key}: {value}"),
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
    fn size(&self) -> usize {
        match self {
            Self::Select(_, Some(_)) | Self::HonorTaints(..) | Self::Uncordon(_) | Self::RemoveGates => 2,
            Self::Tolerate(_) | Self::Request(..) | Self::DropMinDomains(..) => 3,
            _ => 4,
        }
    }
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
fn tidy(name: &str, free: i64) -> i64 {
    let step = [1 << 40, 1 << 30, 1 << 20, 1 << 10]
        .into_iter()
        .find(|step| is_bytes(name) && free >= *step)
        .unwrap_or(1);
    let step = if step > 1 << 20 { step / 4 } else { step };
    free / step * step
}

/// Ways to cure one reason on one node. Each way is a list of edits.
fn cures(filters: &Filters<'_>, slot: usize, node: &Arc<Node>, reason: &Reason) -> Vec<Vec<Edit>> {
    let (cycle, pod) = (filters.cycle, filters.cycle.pod);
    let hard_spreads = || {
        pod.spread.iter().enumerate().filter(|(_, c)| c.is_hard).map(|(at, c)| (at, c.topology_key.clone()))
    };
    match *reason {
        node_unschedulable::CORDONED => vec![vec![Edit::Uncordon(Arc::clone(node))]],
        // Tolerating a node's own troubles would only move the problem.
        Reason::Taint(..) => {
            let taints = repelling(&node.taints, &pod.tolerations).map(|(_, taint)| taint);
            vec![
                taints
                    .filter(|taint| !taint.key.starts_with("node.kubernetes.io/"))
                    .cloned()
                    .map(Edit::Tolerate)
                    .collect(),
            ]
        }
        node_affinity::MISMATCH => {
            let unmet = pod
                .node_affinity
                .selector
                .requirements()
                .iter()
                .filter(|r| !r.admits(node.labels.get(&r.key)));
            let correct = unmet.map(|r| {
                let meant = node.labels.iter().find(|(key, value)| {
                    could_mean(&r.key, key) && r.values.iter().any(|given| could_mean(given, value))
                });
                Edit::Select(r.key.clone(), meant.cloned())
            });
            let required = pod.node_affinity.required.as_ref().filter(|required| !required.matches(node));
            vec![correct.chain(required.map(|_| Edit::DropNodeAffinity)).collect()]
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
    let (mut proposals, mut seen) = (vec![Vec::new()], Vec::new());
    for Failing { slot, reasons, .. } in failing {
        let Some(node) = filters.cycle.state.nodes.get(*slot) else { continue };
        let mut ways = vec![Vec::new()];
        if seen.len() < MAX_NODES_TRIED && (failing.len() <= MAX_NODES_TRIED || !seen.contains(&reasons)) {
            seen.push(reasons);
            for cures in reasons.iter().map(|reason| cures(filters, *slot, node, reason)) {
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

pub(super) fn verify(
    engine: &Engine,
    pod: &Pod,
    mut proposals: Vec<Vec<Edit>>,
    only: Option<&str>,
) -> Vec<Fix> {
    if !pod.gates().is_empty() {
        proposals.iter_mut().for_each(|edits| edits.insert(0, Edit::RemoveGates));
    }
    proposals.sort_by_key(|edits| edits.iter().map(Edit::size).sum::<usize>());
    let mut fixes: Vec<Fix> = Vec::new();
    for edits in proposals.into_iter().filter(|edits| !edits.is_empty()) {
        let is_covered = |fix: &Fix| {
            fix.edits.iter().all(|known| {
                edits.iter().any(|edit| std::mem::discriminant(edit) == std::mem::discriminant(known))
            })
        };
        if fixes.len() == MAX_FIXES || fixes.iter().any(is_covered) {
            continue;
        }
        let (mut fork, mut changed) = (engine.fork(), pod.clone());
        for node in edits.iter().filter_map(|edit| edit.apply(&mut changed)) {
            fork.apply(Change::Upsert(Object::Node(Arc::new(node))), NOW);
        }
        let fits_there = |name: &str, fork: &mut Engine| {
            fork.inspect(&changed, |filters| {
                filters
                    .cycle
                    .state
                    .nodes
                    .slot(name)
                    .is_some_and(|slot| filters.trial(slot).verdict().is_none())
            }) == Ok(true)
        };
        if let (None, Verdict::Node(node)) = (fork.gate(&changed), fork.preview(&changed))
            && only.is_none_or(|name| fits_there(name, &mut fork))
        {
            fixes.push(Fix {
                steps: edits.iter().map(Edit::describe).collect(),
                patch: patch(&edits),
                node: only.map_or(node, Str::new),
                edits,
            });
        }
    }
    fixes
}
