//! Who loses their place to a taint, a failure or a drain, and when.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::what_if::Upset;
use super::{Cause, Cluster, Eviction};
use crate::model::{Effect, Key, Node, Pod, Str};

/// kube-controller-manager's default `--node-monitor-grace-period`.
const DETECTION_SECONDS: i64 = 50;

/// How long the pod may stay, or `None` for ever. Each taint is met by the first toleration that matches it.
fn tolerated_seconds(pod: &Pod, node: &Node) -> Option<i64> {
    let taints = node.taints.iter().filter(|taint| taint.effect == Effect::NoExecute);
    let allowed = taints.filter_map(|taint| {
        pod.tolerations.iter().find(|t| t.tolerates(taint)).map_or(Some(0), |t| t.toleration_seconds)
    });
    allowed.min().map(|seconds| seconds.max(0))
}

/// Whether it is a DaemonSet's pod or a static one, which nothing would make again on another node.
pub(super) fn belongs_to_its_node(pod: &Pod) -> bool {
    matches!(pod.owner_kind(), "DaemonSet" | "Node")
}

/// The pod as its controller would create it again. It keeps its name, so that it can be followed.
pub(super) fn unplaced(pod: &Pod) -> Pod {
    Pod {
        node_name: None,
        pending: Some(Box::default()),
        start_time: i64::MAX,
        is_preempted: false,
        is_terminating: false,
        ..pod.clone()
    }
}

impl Cluster {
    pub(super) fn running_on(&self, node: &str) -> Vec<Arc<Pod>> {
        let nodes = &self.engine.state().nodes;
        let residents = nodes.slot(node).map_or(&[][..], |slot| nodes.residents(slot));
        let mut pods: Vec<_> = residents
            .iter()
            .filter(|r| !r.pod.is_terminating)
            .map(|resident| Arc::clone(&resident.pod))
            .collect();
        pods.sort_by(|a, b| a.key.cmp(&b.key));
        pods
    }

    pub(super) fn evict(&mut self, pod: &Pod, cause: Cause, after_seconds: i64) {
        let no_replacement = match pod.owner_kind() {
            _ if pod.is_terminating => Some("it was already terminating"),
            "" => Some("it has no controller"),
            "DaemonSet" | "Node" => Some("it belongs to its node"),
            "StatefulSet" if cause == Cause::Failure => Some("a StatefulSet waits until the node is deleted"),
            _ => None,
        };
        self.delete_pod(pod);
        // A pod that was placed in this very run has no controller to lose.
        if no_replacement.is_none() || self.reported.contains_key(&pod.key) {
            self.waiting.push(Arc::new(unplaced(pod)));
        }
        let (Key { namespace, name }, node) = (pod.key.clone(), pod.node_name.clone().unwrap_or_default());
        self.report.evictions.push(Eviction {
            namespace,
            name,
            node,
            cause,
            after_seconds,
            no_replacement,
            replacement_node: None,
        });
    }

    pub(super) fn evict_for_taints(&mut self, upsets: &BTreeMap<Str, Upset>) {
        let mut due = Vec::new();
        for (name, upset) in upsets.iter().filter(|(_, upset)| upset.is_tainted || upset.has_failed) {
            let Some(node) = self.engine.state().nodes.named(name) else { continue };
            let (cause, delay) =
                if upset.has_failed { (Cause::Failure, DETECTION_SECONDS) } else { (Cause::Taint, 0) };
            for pod in self.running_on(name) {
                match tolerated_seconds(&pod, node) {
                    Some(seconds) => due.push((seconds.saturating_add(delay), cause, pod)),
                    None if upset.has_failed && !belongs_to_its_node(&pod) => {
                        self.report.notes.push(format!(
                            "Pod {} tolerates the failure of {name} for ever, so it is never replaced.",
                            pod.key
                        ));
                    }
                    None => {}
                }
            }
        }
        due.sort_by_key(|(seconds, ..)| *seconds);
        due.into_iter().for_each(|(seconds, cause, pod)| self.evict(&pod, cause, seconds));
    }
}
