//! What nodes have instead of the labels and the resources that a pod asks for.

use super::Hint;
use crate::model::{Node, Operator, Requirement, Str, could_mean, format_amount, is_extended, nearest};
use crate::plugins::Cycle;
use crate::simulate::facts::PodFacts;
use crate::state::Nodes;

/// Labels that Kubernetes or a common add-on has renamed: the old key, and the new.
const RENAMED: [(&str, &str); 7] = [
    ("node-role.kubernetes.io/master", "node-role.kubernetes.io/control-plane"),
    ("beta.kubernetes.io/os", "kubernetes.io/os"),
    ("beta.kubernetes.io/arch", "kubernetes.io/arch"),
    ("beta.kubernetes.io/instance-type", "node.kubernetes.io/instance-type"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("karpenter.sh/provisioner-name", "karpenter.sh/nodepool"),
];
const MAX_VALUES: usize = 6;

/// The name that the cluster's nodes use for a label that none has under this one.
pub(super) fn renamed(nodes: &Nodes, key: &str) -> Option<&'static str> {
    let other = RENAMED
        .iter()
        .find_map(|(old, new)| if key == *old { Some(*new) } else { (key == *new).then_some(*old) })?;
    let is_used = |key| !nodes.topology(key).labelled().is_empty();
    (is_used(other) && !is_used(key)).then_some(other)
}

/// Whether the value only says that the label is there, which people write in several ways.
fn is_flag(value: &str) -> bool {
    ["", "true", "yes", "1"].iter().any(|flag| flag.eq_ignore_ascii_case(value))
}

/// The label of this node that an unmet requirement was probably meant to select.
pub(super) fn meant_label(nodes: &Nodes, wanted: &Requirement, node: &Node) -> Option<(Str, Str)> {
    let new_key = renamed(nodes, &wanted.key);
    let is_meant = |(key, value): &&(Str, Str)| {
        let is_role = key.starts_with("node-role.kubernetes.io/");
        let has_value = wanted.operator == Operator::Exists
            || is_role
            || wanted
                .values
                .iter()
                .any(|given| could_mean(given, value) || (is_flag(given) && is_flag(value)));
        (could_mean(&wanted.key, key) || new_key == Some(key)) && has_value
    };
    node.labels
        .iter()
        .find(is_meant)
        .filter(|_| matches!(wanted.operator, Operator::In | Operator::Exists))
        .cloned()
}

/// For a requirement whose key some nodes have, but with none of its values.
pub(super) fn other_values(nodes: &Nodes, wanted: &Requirement) -> Option<Hint> {
    let mut values: Vec<_> = nodes.topology(&wanted.key).values().map(|value| format!("{value:?}")).collect();
    values.sort_unstable();
    let more = if values.len() > MAX_VALUES { " and others" } else { "" };
    values.truncate(MAX_VALUES);
    let asked: Vec<_> = wanted.values.iter().map(|value| format!("{value:?}")).collect();
    let text = format!(
        "the pod asks for {} to be {}, and nodes have {}{more}",
        wanted.key,
        asked.join(" or "),
        values.join(", ")
    );
    (!values.is_empty()).then_some(Hint { id: "other-label-value", text })
}

/// Whether one extended resource might be what was meant by another: it is from the same vendor, or also a GPU.
pub(super) fn is_akin(wanted: &str, offered: &str) -> bool {
    let vendor = |name: &str| name.split_once('/').map(|(vendor, _)| vendor.to_owned());
    is_extended(offered)
        && offered != wanted
        && (vendor(wanted) == vendor(offered)
            || nearest(wanted, [offered]).is_some()
            || (wanted.contains("gpu") && offered.contains("gpu")))
}

pub(super) fn is_offered(nodes: &Nodes, resource: &str) -> bool {
    nodes.iter().any(|(_, node)| node.allocatable.get(resource) > 0)
}

/// Names each resource that the pod lacks because no node has any, and what nodes have in its place.
pub(super) fn unknown_resources(cycle: &Cycle<'_>, lacking: &[Str]) -> Vec<Hint> {
    let (nodes, mut hints) = (&cycle.state.nodes, Vec::new());
    for name in lacking.iter().filter(|name| is_extended(name) && !is_offered(nodes, name)).take(MAX_VALUES) {
        let mut akin = std::collections::BTreeMap::new();
        for (_, node) in nodes.iter() {
            for (offered, _) in node.allocatable.iter().filter(|(offered, _)| is_akin(name, offered)) {
                let first = akin.entry(offered).or_insert(&node.name);
                *first = (*first).min(&node.name);
            }
        }
        let offers: Vec<_> =
            akin.iter().take(MAX_VALUES).map(|(offered, node)| format!("{node} offers {offered}")).collect();
        let instead = if offers.is_empty() {
            "its device plugin may not be running".into()
        } else {
            offers.join(", and ")
        };
        hints.push(Hint { id: "unknown-resource", text: format!("no node offers {name}; {instead}") });
    }
    hints
}

/// Says where each lacking request came from, unless one container simply states it.
pub(super) fn request_sources(facts: &PodFacts, lacking: &[Str]) -> Vec<Hint> {
    let mut hints = Vec::new();
    for name in lacking {
        let parts: Vec<_> = facts.requests.iter().filter(|part| part.resource == *name).collect();
        // An extended resource is nearly always given as a limit alone, which surprises nobody.
        if !is_extended(name) && (parts.len() > 1 || parts.iter().any(|part| !part.is_obvious)) {
            let parts: Vec<_> = parts
                .iter()
                .map(|part| format!("{} from {}", format_amount(name, part.amount), part.source))
                .collect();
            hints.push(Hint {
                id: "request-source",
                text: format!("the {name} request is made of {}", parts.join(", ")),
            });
        }
    }
    hints
}
