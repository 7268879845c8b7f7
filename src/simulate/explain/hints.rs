//! The mistakes that people commonly make, each by name.

use serde::Serialize;

use super::failures::Failing;
use super::offers;
use crate::model::{
    DEFAULT_SCHEDULER, Effect, NOT_READY_TAINT, Operator, Pod, Str, Taint, TermKind, Toleration,
    TolerationOperator, UNREACHABLE_TAINT, could_mean, counted, did_you_mean, nearest,
};
use crate::plugins::Cycle;
use crate::plugins::pod_topology_spread::{SKEWED, compared_nodes};
use crate::plugins::taint_toleration::repelling;
use crate::simulate::admission::DEFAULT_TOLERATION_SECONDS;
use crate::state::NodeSet;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Hint {
    pub id: &'static str,
    pub text: String,
}

fn hint(id: &'static str, text: String) -> Hint {
    Hint { id, text }
}

pub(super) fn unknown_scheduler(pod: &Pod, configured: &[Str]) -> Option<Hint> {
    let (name, known) =
        (pod.scheduler_name.as_str(), || configured.iter().map(Str::as_str).chain([DEFAULT_SCHEDULER]));
    let text = format!(
        "schedulerName {name:?} is neither configured nor {DEFAULT_SCHEDULER}, so perhaps nothing will ever try this pod"
    );
    known().all(|known| known != name).then(|| hint("unknown-scheduler", text + &did_you_mean(name, known())))
}

pub(super) fn find(cycle: &Cycle<'_>, feasible: &NodeSet, failing: &[Failing]) -> Vec<Hint> {
    let mut taints: Vec<_> = cycle.state.nodes.iter().flat_map(|(_, node)| node.taints.iter()).collect();
    taints.sort_unstable();
    taints.dedup();
    let mut hints: Vec<_> = cycle
        .pod
        .tolerations
        .iter()
        // The details of a node say why a comparison fails there.
        .filter(|toleration| !toleration.compares())
        .filter_map(|toleration| near_miss(toleration, cycle.pod, &taints))
        .collect();
    hints.extend(not_held(cycle, &taints, feasible));
    hints.extend(half_tolerated_outage(cycle.pod));
    hints.extend(unknown_labels(cycle));
    if feasible.is_empty() {
        hints.extend(too_many_replicas(cycle));
        hints.extend(misspelt_companion(cycle));
    }
    if feasible.is_empty() && failing.iter().any(|node| node.reasons.contains(&SKEWED)) {
        hints.extend(spread_held_back(cycle));
    }
    hints.dedup();
    hints
}

/// A toleration that almost matches a taint that the pod does not tolerate.
fn near_miss(toleration: &Toleration, pod: &Pod, taints: &[&Taint]) -> Option<Hint> {
    let Toleration { key, value, effect, .. } = toleration;
    // The API server adds those for a node's conditions, so they are nobody's mistake.
    let is_automatic = toleration.toleration_seconds == Some(DEFAULT_TOLERATION_SECONDS)
        && key.starts_with("node.kubernetes.io/");
    let is_useful = taints.iter().any(|taint| toleration.tolerates(taint));
    taints.iter().filter(|taint| !is_automatic && !taint.is_tolerated(&pod.tolerations)).find_map(|taint| {
        let has_value = toleration.operator == TolerationOperator::Exists || *value == taint.value;
        let (id, text) = match (*key == taint.key, has_value) {
            (true, true) if taint.is_hard() => ("wrong-effect", format!("the toleration for {key} has effect {effect:?}, but the taint is {taint}")),
            (true, false) if value.is_empty() => {
                ("equal-without-value", format!("the toleration for {key} is Equal with no value, so it misses {taint}; did you mean operator Exists?"))
            }
            (true, false) if !is_useful => {
                let meant = nearest(value, [taint.value.as_str()])?;
                ("misspelt-toleration", format!("the toleration for {key} has the value {value:?}; did you mean {meant:?}?"))
            }
            (false, _) if !is_useful => {
                let meant = nearest(key, [taint.key.as_str()])?;
                ("misspelt-toleration", format!("no node has a taint {key:?}; did you mean {meant:?}?"))
            }
            _ => return None,
        };
        Some(hint(id, text))
    })
}

fn not_held(cycle: &Cycle<'_>, taints: &[&Taint], feasible: &NodeSet) -> Option<Hint> {
    let pod = cycle.pod;
    let is_daemon = pod.owner_kind() == "DaemonSet";
    if is_daemon || pod.node_affinity.restricts() || !pod.node_affinity.preferred.is_empty() {
        return None;
    }
    let is_named = |taint: &Taint| {
        pod.tolerations.iter().any(|toleration| !toleration.key.is_empty() && toleration.tolerates(taint))
    };
    let mut dedicated = taints
        .iter()
        .filter(|taint| taint.effect == Effect::NoSchedule && !taint.key.starts_with("node.kubernetes.io/"));
    let strays = |taint: &Taint| {
        feasible
            .iter()
            .filter_map(|slot| cycle.state.nodes.get(slot))
            .filter(|node| !node.taints.contains(taint))
            .count()
    };
    let taint = dedicated.find(|taint| is_named(taint) && strays(taint) > 0)?;
    let elsewhere = counted(strays(taint), "other node");
    Some(hint(
        "toleration-without-affinity",
        format!(
            "tolerating {taint} does not hold the pod on those nodes, and it also fits {elsewhere}; add a nodeSelector or node affinity"
        ),
    ))
}

fn half_tolerated_outage(pod: &Pod) -> Option<Hint> {
    let seconds = |key| {
        pod.tolerations
            .iter()
            .find(|t| t.tolerates(&Taint::new(key, Effect::NoExecute)))
            .map(|t| t.toleration_seconds)
    };
    let is_default = |key| seconds(key).is_none_or(|seconds| seconds == Some(DEFAULT_TOLERATION_SECONDS));
    let text = format!(
        "the pod has its own toleration for {NOT_READY_TAINT} but not for {UNREACHABLE_TAINT}, which is what a silent node gets"
    );
    (!is_default(NOT_READY_TAINT) && is_default(UNREACHABLE_TAINT))
        .then(|| hint("not-ready-without-unreachable", text))
}

fn unknown_labels(cycle: &Cycle<'_>) -> Vec<Hint> {
    let (nodes, pod) = (&cycle.state.nodes, cycle.pod);
    let keys = || nodes.label_keys().map(Str::as_str);
    let unknown_key =
        |key: &Str, use_: &str| {
            if let Some(new) = offers::renamed(nodes, key) {
                return Some(hint(
                    "renamed-label",
                    format!("no node has the label {key:?}, {use_}; this cluster calls it {new:?}"),
                ));
            }
            let id = if nearest(key, keys()).is_some() { "misspelt-selector" } else { "unknown-label" };
            nodes.topology(key).labelled().is_empty().then(|| {
                hint(id, format!("no node has the label {key:?}, {use_}{}", did_you_mean(key, keys())))
            })
        };
    let preferred = pod.node_affinity.preferred.iter().flat_map(|term| &term.preference.labels);
    let wanted = pod
        .node_affinity
        .hard_requirements()
        .chain(preferred)
        .filter(|r| !matches!(r.operator, Operator::NotIn | Operator::DoesNotExist));
    let mut hints = Vec::new();
    for requirement in wanted {
        let (key, topology) = (&requirement.key, nodes.topology(&requirement.key));
        hints.extend(unknown_key(key, "which the pod selects"));
        if requirement.operator == Operator::In
            && requirement.values.iter().all(|value| topology.nodes_with(value).is_none())
        {
            let slips = requirement
                .values
                .iter()
                .filter_map(|value| Some((value, nearest(value, topology.values().map(Str::as_str))?)));
            let before = hints.len();
            hints.extend(slips.map(|(value, meant)| {
                hint("misspelt-selector", format!("no node has {key}={value}; did you mean {meant:?}?"))
            }));
            // A preference for what no node has is often meant, as in a chart that suits several clouds.
            if hints.len() == before && cycle.admitted().is_empty() {
                hints.extend(offers::other_values(nodes, requirement));
            }
        }
    }
    let topology_keys = pod
        .pod_affinity
        .terms
        .iter()
        .map(|term| &term.topology_key)
        .chain(pod.spread.iter().map(|c| &c.topology_key));
    hints.extend(topology_keys.filter_map(|key| unknown_key(key, "which the pod uses as a topologyKey")));
    hints
}

fn too_many_replicas(cycle: &Cycle<'_>) -> Option<Hint> {
    let (state, pod) = (cycle.state, cycle.pod);
    let mut usable = cycle.admitted().clone();
    state.nodes.hard_taints().retain_tolerated(&cycle.tolerations(), &mut usable);
    let mut own = pod
        .pod_affinity
        .of_kind(TermKind::AntiAffinity)
        .filter(|term| state.matches.covers(&term.when_incoming, pod));
    own.find_map(|term| {
        let others = state.pods().values().filter(|other| {
            other.pod.key != pod.key && state.matches.covers(&term.when_incoming, &other.pod)
        });
        let (replicas, domains) =
            (1 + others.count(), state.nodes.topology(&term.topology_key).domains_among(&usable));
        let text = format!(
            "{replicas} replicas each need a {} of their own, and the pod can use only {domains}",
            term.topology_key
        );
        (domains > 0 && replicas > domains).then(|| hint("more-replicas-than-domains", text))
    })
}

fn misspelt_companion(cycle: &Cycle<'_>) -> Option<Hint> {
    let pairs = || cycle.state.pods().values().flat_map(|record| record.pod.labels.iter());
    let wanted = cycle
        .pod
        .pod_affinity
        .companions
        .iter()
        .flat_map(|query| query.selectors())
        .flat_map(|selector| selector.requirements());
    let mut unmet = wanted.filter(|r| {
        r.operator == Operator::In && !pairs().any(|(key, value)| r.key == *key && r.values.contains(value))
    });
    unmet.find_map(|r| {
        let (key, value) = pairs()
            .filter(|(key, value)| {
                could_mean(&r.key, key) && r.values.iter().any(|given| could_mean(given, value))
            })
            .min()?;
        Some(hint(
            "misspelt-selector",
            format!("no pod has {r}, which pod affinity needs; did you mean \"{key}={value}\"?"),
        ))
    })
}

fn spread_held_back(cycle: &Cycle<'_>) -> Vec<Hint> {
    let (nodes, mut hints) = (&cycle.state.nodes, Vec::new());
    for constraint in cycle.spread.iter().filter(|constraint| constraint.is_hard) {
        let (key, compared) = (&constraint.topology_key, compared_nodes(cycle, constraint));
        let (topology, least) = (nodes.topology(key), constraint.min_domains);
        let domains = topology.domains_among(&compared);
        if domains < least {
            let text = format!(
                "minDomains is {least} but {key} has {}, so none may hold more than maxSkew pods",
                counted(domains, "domain")
            );
            hints.push(hint("min-domains", text));
        }
        let is_tainted = |slot| {
            nodes.get(slot).is_some_and(|node| repelling(&node.taints, &cycle.tolerations()).next().is_some())
        };
        let usable: NodeSet = compared.iter().filter(|slot| !is_tainted(*slot)).collect();
        let is_barred = |value: &&Str| {
            topology
                .nodes_with(value)
                .is_some_and(|members| members.intersects(&compared) && !members.intersects(&usable))
        };
        if let Some(value) = topology.values().filter(is_barred).min() {
            let text = format!(
                "{value} has only nodes whose taints the pod does not tolerate, yet it counts as an empty domain of {key}; set nodeTaintsPolicy: Honor"
            );
            hints.push(hint("tainted-empty-domain", text));
        }
    }
    hints
}
