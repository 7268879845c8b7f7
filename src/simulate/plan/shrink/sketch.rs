//! Empties nodes one after another with transactions alone, to guess how many can go.
//!
//! No controller, budget or queue takes part, so it is several times cheaper than a drain. It is also more hopeful,
//! since a node whose pods do not fit is simply passed over, which a real drain of many nodes cannot do.

use std::sync::Arc;

use super::Site;
use crate::engine::Engine;
use crate::model::{Change, Object, Pod};
use crate::simulate::Cluster;
use crate::simulate::cluster::NOW;
use crate::simulate::plan::cover::Cover;
use crate::simulate::plan::obstacles::replacement;
use crate::state::{NodeSet, Slot};

/// Finds another node for each pod that a drain of this one would evict, in the first of the `targets` that has one.
/// Returns the pods on their new nodes, or the first for which there is none. The engine is left as it was.
pub(super) fn rehouse(engine: &mut Engine, slot: Slot, targets: &[&NodeSet]) -> Result<Vec<Pod>, Arc<Pod>> {
    let residents = engine.state().nodes.residents(slot).iter().map(|resident| &resident.pod);
    let guests =
        residents.filter(|pod| !pod.is_terminating && !matches!(pod.owner_kind(), "DaemonSet" | "Node"));
    let pods: Vec<_> = guests.map(|pod| replacement(pod)).collect();
    let mut transaction = engine.transaction(NOW);
    for pod in &pods {
        transaction.evict(&pod.key, pod);
    }
    let mut moved = Vec::new();
    for pod in pods {
        match targets.iter().find_map(|within| transaction.place_within(&pod, within)) {
            Some(target) => moved.push(pod.placed_on(transaction.state().nodes.name(target))),
            None => return Err(pod),
        }
    }
    Ok(moved)
}

/// Tries the sites in this order, and returns those that could be emptied, and how many pods it moved.
pub(super) fn sketch(
    cluster: &Cluster,
    sites: &[Site],
    order: &[usize],
    cover: &Cover,
) -> (Vec<usize>, usize) {
    let nodes = &cluster.engine.state().nodes;
    let slots = || order.iter().filter_map(|at| Some((*at, nodes.slot(&sites[*at].node.name)?)));
    // The scheduler favours empty nodes, which are the next to go. So that pods are not moved again and again,
    // they are first offered the nodes that arithmetic says must stay.
    let (mut likely_to_stay, mut counts) = (nodes.live().clone(), vec![1; sites.len()]);
    for (at, slot) in slots() {
        counts[at] = 0;
        if cover.is_met(&counts) { likely_to_stay.remove(slot) } else { counts[at] = 1 }
    }
    counts.fill(1);
    let (mut engine, mut staying) = (cluster.engine.fork(), nodes.live().clone());
    let (mut emptied, mut effort) = (Vec::new(), 0);
    for (at, slot) in slots() {
        counts[at] = 0;
        staying.remove(slot);
        likely_to_stay.remove(slot);
        if cover.is_met(&counts)
            && let Ok(moved) = rehouse(&mut engine, slot, &[&likely_to_stay, &staying])
        {
            effort += moved.len();
            moved.into_iter().for_each(|pod| engine.apply(Change::Upsert(Object::Pod(Arc::new(pod))), NOW));
            emptied.push(at);
        } else {
            counts[at] = 1;
            staying.insert(slot);
            likely_to_stay.insert(slot);
        }
    }
    (emptied, effort)
}
