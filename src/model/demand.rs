//! What a pod asks of a node, summed over its containers.

use super::pod_wire::{Container, PodWire};
use super::{CPU, MEMORY, Quantity, QuantityMap, Resources, Str, internable};

/// What the NodeResourcesFit score assumes for a container that states no request.
const STAND_INS: [(&str, Quantity); 2] =
    [(CPU, Quantity::from_milli(100)), (MEMORY, Quantity::from_whole(200 << 20))];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Demand {
    pub requests: Resources,
    /// What the NodeResourcesFit score counts for the pod being placed. It ignores pod-level requests.
    pub scored_incoming: Resources,
    /// The CPU and memory that the same score counts once the pod is on a node.
    pub scored_placed: [i64; 2],
}
internable!(Demand);

impl Demand {
    pub(super) fn of(pod: &PodWire) -> Self {
        let containers = |stand_ins: &[(&str, Quantity)]| {
            sum_containers(pod, |container, may_resize| {
                let mut requests = resized_requests(pod, container, may_resize);
                for (name, quantity) in stand_ins {
                    requests.entry(Str::new(name)).or_insert(*quantity);
                }
                requests
            })
        };
        let with_overhead = |mut total: QuantityMap| {
            add(&mut total, &pod.spec.overhead);
            total
        };
        let whole_pod = |mut total: QuantityMap| {
            total.extend(pod_level(&pod.spec.resources.requests));
            with_overhead(total)
        };
        let requests = whole_pod(containers(&[]));
        let scored_incoming = Resources::from(with_overhead(containers(&STAND_INS)));
        let placed = if pod_level(&pod.spec.resources.requests).next().is_some() {
            let absent: Vec<_> =
                STAND_INS.into_iter().filter(|(name, _)| !requests.contains_key(*name)).collect();
            whole_pod(containers(&absent)).into()
        } else {
            scored_incoming.clone()
        };
        Self { requests: requests.into(), scored_incoming, scored_placed: [placed.cpu, placed.memory] }
    }

    /// The same demand with one request replaced.
    pub fn with_request(&self, name: &str, amount: i64) -> Self {
        let mut changed = self.clone();
        changed.requests.set(name, amount);
        changed.scored_incoming.set(name, amount);
        changed.scored_placed = [changed.scored_incoming.cpu, changed.scored_incoming.memory];
        changed
    }
}

/// Limits never decide placement. Extenders and `/metrics/resources` need them.
pub(super) fn limits_of(pod: &PodWire) -> Resources {
    let mut total = sum_containers(pod, |container, _| container.resources.limits.clone());
    total.extend(pod_level(&pod.spec.resources.limits));
    for (name, limit) in &mut total {
        *limit = limit.plus(pod.spec.overhead.get(name).copied().unwrap_or_default());
    }
    total.into()
}

fn pod_level(quantities: &QuantityMap) -> impl Iterator<Item = (Str, Quantity)> {
    let applies = |name: &str| matches!(name, CPU | MEMORY) || name.starts_with("hugepages-");
    quantities.iter().filter(move |(name, _)| applies(name)).map(|(name, quantity)| (name.clone(), *quantity))
}

/// Containers and sidecars run together; each other init container runs beside the sidecars before it.
fn sum_containers(pod: &PodWire, amounts: impl Fn(&Container, bool) -> QuantityMap) -> QuantityMap {
    let (mut running, mut init_peak) = (QuantityMap::new(), QuantityMap::new());
    for container in &pod.spec.init_containers {
        let mut own = amounts(container, container.is_sidecar());
        if container.is_sidecar() {
            add(&mut running, &own);
        } else {
            add(&mut own, &running);
            raise(&mut init_peak, &own);
        }
    }
    for container in &pod.spec.containers {
        add(&mut running, &amounts(container, true));
    }
    raise(&mut running, &init_peak);
    running
}

/// While a resize is under way, a container holds the larger of what it has and what it asked for.
fn resized_requests(pod: &PodWire, container: &Container, may_resize: bool) -> QuantityMap {
    let mut statuses = pod.status.container_statuses.iter().chain(&pod.status.init_container_statuses);
    let status = statuses.find(|status| may_resize && status.name == container.name);
    let Some((status, actual)) = status.and_then(|status| Some((status, status.resources.as_ref()?))) else {
        return container.resources.requests.clone();
    };
    let mut requests = actual.requests.clone();
    raise(&mut requests, &status.allocated_resources);
    if pod.status.condition("PodResizePending").is_none_or(|condition| condition.reason != "Infeasible") {
        raise(&mut requests, &container.resources.requests);
    }
    requests
}

fn add(total: &mut QuantityMap, more: &QuantityMap) {
    for (name, quantity) in more {
        let sum = total.entry(name.clone()).or_default();
        *sum = sum.plus(*quantity);
    }
}

fn raise(peak: &mut QuantityMap, other: &QuantityMap) {
    for (name, quantity) in other {
        let largest = peak.entry(name.clone()).or_default();
        *largest = (*largest).max(*quantity);
    }
}
