//! NodeUnschedulable: cordoned nodes take only pods that tolerate the cordon.

use super::{Cycle, Declaration, Enabled, Eviction, Filter, Filtering, Overlay, Prepared};
use super::{Reads, Reason, Reasons, Sieve, Waiter};
use crate::model::{Node, Taint};
use crate::state::{Nodes, Slot};

pub(super) const PLUGIN: Declaration = Declaration {
    name: "NodeUnschedulable",
    enabled: Enabled::ByDefault,
    pre_enqueue: None,
    filter: Some(Filtering {
        pre_filter: None,
        prepare,
        reads: Reads::OwnNode,
        might_pass: Some(might_pass),
    }),
    score: None,
    other_points: &[],
    wakes: &[],
};

pub(crate) const CORDONED: Reason = Reason::Fixed("node(s) were unschedulable", Eviction::CannotHelp);

fn might_pass(waiter: &Waiter<'_>, _: Slot, node: &Node) -> bool {
    !node.unschedulable || Taint::cordon().is_tolerated(&waiter.tolerations())
}

/// The filter for a pod that does not tolerate a cordon.
struct Cordons<'a> {
    nodes: &'a Nodes,
}

fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    let nodes = &cycle.state.nodes;
    if nodes.cordoned().is_empty() || Taint::cordon().is_tolerated(&cycle.tolerations()) {
        return None;
    }
    Some(Box::new(Cordons { nodes }))
}

impl Filter for Cordons<'_> {
    fn sift(&self, sieve: &mut Sieve) {
        sieve.reject_stored(self.nodes.cordoned(), CORDONED);
    }

    fn judge(&self, slot: Slot, _: Overlay<'_>) -> Reasons {
        CORDONED.when(self.nodes.get(slot).is_some_and(|node| node.unschedulable))
    }

    fn details(&self, _: Slot) -> Vec<String> {
        vec!["is cordoned".into()]
    }
}
