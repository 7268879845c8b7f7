//! What admission webhooks add to a workload's pods, such as a mesh's sidecar.
//!
//! Webhooks cannot be called. But a running pod shows what they did to its template, and they will very likely
//! do the same to the next pod.

use crate::model::{Interned, NodeAffinity, Pod, Resources};

/// Adds to `amounts` whatever `real` has beyond `predicted`.
fn add_excess(amounts: &mut Resources, real: &Resources, predicted: &Resources) {
    for (name, amount) in real.iter() {
        let excess = amount - predicted.get(name);
        if excess > 0 {
            amounts.set(name, amounts.get(name).saturating_add(excess));
        }
    }
}

/// Gives `pod` what the `real` pod has, and the pod `predicted` from the real one's template has not.
pub(super) fn carry_over(pod: &mut Pod, real: &Pod, predicted: &Pod) {
    let mut requests = pod.demand.requests.clone();
    add_excess(&mut requests, &real.demand.requests, &predicted.demand.requests);
    for (name, amount) in requests.iter() {
        if amount != pod.demand.requests.get(name) {
            pod.demand = Interned::new(pod.demand.with_request(name, amount));
        }
    }
    let mut limits = Resources::clone(&pod.limits);
    add_excess(&mut limits, &real.limits, &predicted.limits);
    pod.limits = Interned::new(limits);

    // The first toleration that matches a taint decides, so the real pod's go before the defaults.
    let added = real.tolerations.iter().filter(|toleration| !predicted.tolerations.contains(toleration));
    pod.tolerations = Interned::new(added.chain(pod.tolerations.iter()).cloned().collect());

    let known = predicted.node_affinity.selector.requirements();
    let added =
        real.node_affinity.selector.requirements().iter().filter(|requirement| !known.contains(requirement));
    let selector = pod.node_affinity.selector.clone().and(added.cloned());
    pod.node_affinity = Interned::new(NodeAffinity { selector, ..NodeAffinity::clone(&pod.node_affinity) });
}
