//! NodeDeclaredFeatures: a pod that needs something new of its kubelet goes only to a node that declares it.

use super::{Cycle, Declaration, Enabled, Eviction, Filter, Filtering, Overlay, Point, Prepared};
use super::{Reads, Reason, Reasons, Sieve, Waiter};
use crate::model::{Gate, Node, NodeFeature, NodeFeatures, Release};
use crate::state::{Slot, State};

pub(super) const PLUGIN: Declaration = Declaration {
    name: "NodeDeclaredFeatures",
    enabled: Enabled::WithGate(Gate::NodeDeclaredFeatures),
    pre_enqueue: None,
    filter: Some(Filtering {
        pre_filter: None,
        prepare,
        reads: Reads::Anything,
        might_pass: Some(might_pass),
    }),
    score: None,
    other_points: &[Point::PreFilter],
    wakes: &[],
};

const UNDECLARED: Reason =
    Reason::Fixed("node(s) didn't match Pod's required features", Eviction::CannotHelp);

/// Those of a pod's needs that the cluster's release checks.
fn checked(needs: NodeFeatures, state: &State) -> impl Iterator<Item = NodeFeature> {
    needs.iter().filter(|feature| match feature {
        NodeFeature::RestartAllContainers | NodeFeature::UserNamespacesOnHostNetwork => true,
        NodeFeature::BindMountOptions => state.features.release >= Release::v1(37),
    })
}

fn might_pass(waiter: &Waiter<'_>, _: Slot, node: &Node) -> bool {
    checked(waiter.needed_features(), waiter.state).all(|feature| node.declared_features.contains(feature))
}

/// The filter for a pod that needs some feature.
struct Declared<'a> {
    state: &'a State,
    needs: NodeFeatures,
}

fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    let needs = cycle.pod.needed_features;
    if needs.is_empty() {
        return None;
    }
    Some(Box::new(Declared { state: cycle.state, needs }))
}

impl Declared<'_> {
    fn missing(&self, slot: Slot) -> impl Iterator<Item = NodeFeature> {
        let declared = self.state.nodes.get(slot).map(|node| node.declared_features).unwrap_or_default();
        checked(self.needs, self.state).filter(move |feature| !declared.contains(*feature))
    }
}

impl Filter for Declared<'_> {
    fn sift(&self, sieve: &mut Sieve) {
        for feature in checked(self.needs, self.state) {
            sieve.keep(&self.state.nodes.declaring(feature).to_set(), UNDECLARED);
        }
    }

    fn judge(&self, slot: Slot, _: Overlay<'_>) -> Reasons {
        UNDECLARED.when(self.missing(slot).next().is_some())
    }

    fn details(&self, slot: Slot) -> Vec<String> {
        let describe = |feature: NodeFeature| {
            let (others, all) = (self.state.nodes.declaring(feature).len(), self.state.nodes.len());
            format!("does not declare the feature {}, which {others} of {all} nodes do", feature.name())
        };
        self.missing(slot).map(describe).collect()
    }
}
