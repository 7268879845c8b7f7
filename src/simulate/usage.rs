//! How full each node is.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Cluster;
use crate::model::{Node, Str, ZONE_LABEL, is_extended};
use crate::state::Account;

/// The labels by which providers name a node's pool. The first that a node has is taken.
const POOL_LABELS: [&str; 12] = [
    "karpenter.sh/nodepool",
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "kubernetes.azure.com/agentpool",
    "doks.digitalocean.com/node-pool",
    "kops.k8s.io/instancegroup",
    "agentpool",
    "nodepool",
    "node-pool",
    "pool",
    "node.kubernetes.io/instance-type",
];

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeUse {
    pub name: Str,
    pub zone: Option<Str>,
    pub pool: Option<Str>,
    /// It has failed, so its room is of no use.
    pub is_down: bool,
    pub is_cordoned: bool,
    /// In thousandths.
    pub cpu: Share,
    pub memory: Share,
    pub pods: Share,
    /// GPUs, and the other extended resources that it offers.
    pub extended: BTreeMap<Str, Share>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Share {
    pub requested: i64,
    pub allocatable: i64,
}

pub(super) fn pool_of(node: &Node) -> Option<Str> {
    POOL_LABELS.iter().find_map(|label| node.labels.get(label)).cloned()
}

impl Cluster {
    /// By the nodes' names.
    pub(super) fn usage(&self) -> Vec<NodeUse> {
        let nodes = &self.engine.state().nodes;
        let (ledger, mut usage) = (nodes.ledger(), Vec::new());
        for (slot, node) in nodes.iter() {
            let share = |account: &Account| Share {
                requested: account.requested[slot],
                allocatable: account.allocatable[slot],
            };
            let extended = node.allocatable.iter().filter(|(name, _)| is_extended(name));
            usage.push(NodeUse {
                name: node.name.clone(),
                zone: node.labels.get(ZONE_LABEL).cloned(),
                pool: pool_of(node),
                is_down: self.is_down(&node.name),
                is_cordoned: node.unschedulable,
                cpu: share(&ledger.cpu),
                memory: share(&ledger.memory),
                pods: share(&ledger.pods),
                extended: extended.map(|(name, _)| (name.into(), share(ledger.account(name)))).collect(),
            });
        }
        usage.sort_by(|a, b| a.name.cmp(&b.name));
        usage
    }
}
