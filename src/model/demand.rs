//! What a pod asks of a node, summed over its containers.

use super::container::{Container, ContainerStatus, Requirements};
use super::{CPU, MEMORY, Map, Quantity, QuantityMap, Resources, Str, internable};

/// What the NodeResourcesFit score assumes for a container that states no request.
const STAND_INS: [(&str, Quantity); 2] =
    [(CPU, Quantity::from_milli(100)), (MEMORY, Quantity::from_whole(200 << 20))];

/// A pod's requests, in each of the forms that filters and scores read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Demand {
    /// What must be free on a node for the pod to fit.
    pub requests: Resources,
    /// What the NodeResourcesFit score counts for the pod being placed. It ignores pod-level requests.
    pub scored_incoming: Resources,
    /// What the same score counts once the pod is on a node: CPU first, then memory.
    pub scored_placed: [i64; 2],
}
internable!(Demand);

impl Demand {
    /// The same demand with one request replaced.
    pub fn with_request(&self, name: &str, amount: i64) -> Self {
        let mut changed = self.clone();
        changed.requests.set(name, amount);
        changed.scored_incoming.set(name, amount);
        changed.scored_placed = [changed.scored_incoming.cpu, changed.scored_incoming.memory];
        changed
    }
}

/// The parts of a pod's JSON that bear on its resources.
pub(super) struct PodResources<'a> {
    pub containers: &'a [Container],
    pub init_containers: &'a [Container],
    pub overhead: &'a QuantityMap,
    pub pod_level: &'a Requirements,
    /// By container name. Only the statuses that report resources are needed.
    pub statuses: Map<&'a Str, &'a ContainerStatus>,
    /// The kubelet has refused a resize for good, so what the spec asks for will never be held.
    pub is_resize_infeasible: bool,
}

/// For how long a container holds its resources.
#[derive(Clone, Copy, PartialEq)]
enum Lifetime {
    /// An init container that ends before the next one starts. It cannot be resized.
    Startup,
    /// An ordinary container or a sidecar.
    WholePod,
}

impl PodResources<'_> {
    pub fn demand(&self) -> Demand {
        let with_overhead = |mut total: QuantityMap| {
            add(&mut total, self.overhead);
            total
        };
        let whole_pod = |mut total: QuantityMap| {
            total.extend(pod_level(&self.pod_level.requests));
            with_overhead(total)
        };
        let requests = whole_pod(self.container_requests(&[]));
        // Upstream scores a pod by its containers while placing it, but by its pod-level requests afterwards.
        let scored_incoming = Resources::from(with_overhead(self.container_requests(&STAND_INS)));
        let placed = if pod_level(&self.pod_level.requests).next().is_some() {
            let absent: Vec<_> =
                STAND_INS.into_iter().filter(|(name, _)| !requests.contains_key(*name)).collect();
            whole_pod(self.container_requests(&absent)).into()
        } else {
            scored_incoming.clone()
        };
        Demand { requests: requests.into(), scored_incoming, scored_placed: [placed.cpu, placed.memory] }
    }

    /// Limits never decide placement. Extenders and `/metrics/resources` need them.
    pub fn limits(&self) -> Resources {
        let mut total = self.sum_containers(|container, _| container.resources.limits.clone());
        total.extend(pod_level(&self.pod_level.limits));
        for (name, limit) in &mut total {
            *limit = limit.plus(self.overhead.get(name).copied().unwrap_or_default());
        }
        total.into()
    }

    /// The containers' requests, with `stand_ins` for those that a container leaves out.
    fn container_requests(&self, stand_ins: &[(&str, Quantity)]) -> QuantityMap {
        self.sum_containers(|container, lifetime| {
            let mut requests = match lifetime {
                Lifetime::Startup => container.resources.requests.clone(),
                Lifetime::WholePod => self.resized_requests(container),
            };
            for (name, quantity) in stand_ins {
                requests.entry(Str::new(name)).or_insert(*quantity);
            }
            requests
        })
    }

    /// Containers and sidecars run together; each other init container runs beside the sidecars before it.
    fn sum_containers(&self, amounts: impl Fn(&Container, Lifetime) -> QuantityMap) -> QuantityMap {
        let (mut running, mut init_peak) = (QuantityMap::new(), QuantityMap::new());
        for container in self.init_containers {
            if container.is_sidecar() {
                add(&mut running, &amounts(container, Lifetime::WholePod));
                continue;
            }
            // The sidecars never take more than they do at the end, so this container can set
            // the peak only for the resources that it names itself.
            let mut own = amounts(container, Lifetime::Startup);
            for (name, quantity) in &mut own {
                *quantity = quantity.plus(running.get(name).copied().unwrap_or_default());
            }
            raise(&mut init_peak, &own);
        }
        for container in self.containers {
            add(&mut running, &amounts(container, Lifetime::WholePod));
        }
        raise(&mut running, &init_peak);
        running
    }

    /// While a resize is under way, a container holds the larger of what it has and what it asked for.
    fn resized_requests(&self, container: &Container) -> QuantityMap {
        let Some(ContainerStatus { resources: Some(actual), allocated_resources, .. }) =
            self.statuses.get(&container.name)
        else {
            return container.resources.requests.clone();
        };
        let mut requests = actual.requests.clone();
        raise(&mut requests, allocated_resources);
        if !self.is_resize_infeasible {
            raise(&mut requests, &container.resources.requests);
        }
        requests
    }
}

/// The quantities that may be stated for a whole pod: CPU, memory and huge pages.
fn pod_level(quantities: &QuantityMap) -> impl Iterator<Item = (Str, Quantity)> {
    let applies = |name: &str| matches!(name, CPU | MEMORY) || name.starts_with("hugepages-");
    quantities.iter().filter(move |(name, _)| applies(name)).map(|(name, quantity)| (name.clone(), *quantity))
}

fn add(total: &mut QuantityMap, more: &QuantityMap) {
    for (name, quantity) in more {
        let sum = total.entry(name.clone()).or_default();
        *sum = sum.plus(*quantity);
    }
}

/// Raises each amount in `peak` to at least the one in `other`.
fn raise(peak: &mut QuantityMap, other: &QuantityMap) {
    for (name, quantity) in other {
        let largest = peak.entry(name.clone()).or_default();
        *largest = (*largest).max(*quantity);
    }
}
