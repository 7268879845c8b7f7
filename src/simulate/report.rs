//! The result of a simulation. Its JSON form is a stable interface.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Cluster;
use crate::model::{Key, Str, ZONE_LABEL};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The pods that it tried to place.
    pub pods: Vec<PodResult>,
    pub evictions: Vec<Eviction>,
    pub blocked: Vec<Blocked>,
    pub skipped_nodes: Vec<SkippedNodes>,
    pub nodes: Vec<NodeUse>,
    /// How many objects of each other kind were read and left out.
    pub skipped: BTreeMap<String, usize>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct PodResult {
    pub namespace: Str,
    pub name: Str,
    pub node: Option<Str>,
    pub message: Option<String>,
    pub victims: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Taint,
    Failure,
    Drain,
    Preemption,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Eviction {
    pub namespace: Str,
    pub name: Str,
    pub node: Str,
    pub cause: Cause,
    pub after_seconds: i64,
    /// Why no new pod takes its place.
    pub no_replacement: Option<&'static str>,
    pub replacement_node: Option<Str>,
}

/// A pod that a drain cannot evict.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Blocked {
    pub namespace: Str,
    pub name: Str,
    pub node: Str,
    pub budgets: Vec<String>,
}

/// Nodes for which a DaemonSet makes no pod, so that nothing is ever Pending to show it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SkippedNodes {
    pub daemon_set: String,
    pub reason: String,
    pub nodes: Vec<Str>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct NodeUse {
    pub name: Str,
    pub zone: Option<Str>,
    /// In thousandths.
    pub cpu: Share,
    pub memory: Share,
    pub pods: Share,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Share {
    pub requested: i64,
    pub allocatable: i64,
}

impl Report {
    pub fn pending(&self) -> impl Iterator<Item = &PodResult> {
        self.pods.iter().filter(|pod| pod.node.is_none())
    }
}

impl Cluster {
    pub(super) fn into_report(self) -> Report {
        let (mut report, nodes) = (self.report, &self.engine.state().nodes);
        for eviction in &mut report.evictions {
            let at = self.reported.get(&Key::new(eviction.namespace.clone(), eviction.name.clone()));
            eviction.replacement_node = at.and_then(|at| report.pods[*at].node.clone());
        }
        for (slot, node) in nodes.iter() {
            let ledger = nodes.ledger();
            let [cpu, memory, pods] = [&ledger.cpu, &ledger.memory, &ledger.pods]
                .map(|a| Share { requested: a.requested[slot], allocatable: a.allocatable[slot] });
            report.nodes.push(NodeUse {
                name: node.name.clone(),
                zone: node.labels.get(ZONE_LABEL).cloned(),
                cpu,
                memory,
                pods,
            });
        }
        report.nodes.sort_by(|a, b| a.name.cmp(&b.name));
        report
    }
}
