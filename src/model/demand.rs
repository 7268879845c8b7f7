//! What a pod asks of a node, summed over its containers.

use super::container::{Container, ContainerStatus, Requirements};
use super::resize::{Maximum, Resize, ResizeRule};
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
    /// The requests of the pod's own `status.resources`, if it has that field: what is in effect.
    pub pod_actuated: Option<&'a QuantityMap>,
    /// The pod's own `status.allocatedResources`: what the kubelet has set aside.
    pub pod_allocated: &'a QuantityMap,
    /// The kubelet has refused a resize for good, so what the spec asks for will never be held.
    pub is_resize_infeasible: bool,
}

/// One of the three accounts of a container's requests. They differ during a resize.
#[derive(Clone, Copy)]
enum Account {
    Spec,
    /// What the kubelet has set aside.
    Allocated,
    /// What the runtime has put into effect.
    Actuated,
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
    /// The demand as 1.34 counts it, which is right in every release unless [`resize`](Self::resize) says otherwise.
    pub fn demand(&self) -> Demand {
        self.demand_under(ResizeRule::ALL[0])
    }

    /// The demand under each release's rule, if they differ. `demand` is that of 1.34.
    pub fn resize(&self, demand: &Demand) -> Option<Resize> {
        if self.is_at_rest(demand) { None } else { Resize::new(|rule| self.demand_under(rule)) }
    }

    /// A quick way to see that no status can change the demand, as is so for nearly every pod.
    fn is_at_rest(&self, demand: &Demand) -> bool {
        let matches_spec = |container: &Container| {
            let Some(status) = self.statuses.get(&container.name) else { return true };
            let spec = &container.resources.requests;
            status.resources.as_ref().is_none_or(|actual| actual.requests == *spec)
                && (status.allocated_resources.is_empty() || status.allocated_resources == *spec)
        };
        if self.is_resize_infeasible || !self.containers.iter().chain(self.init_containers).all(matches_spec)
        {
            return false;
        }
        let Some(actuated) = self.pod_actuated else { return true };
        let is_within_demand = |status: &QuantityMap| {
            Resources::from(status.clone()).iter().all(|(name, amount)| amount <= demand.requests.get(name))
        };
        self.pod_level.requests.is_empty()
            && self.overhead.is_empty()
            && is_within_demand(actuated)
            && is_within_demand(self.pod_allocated)
    }

    fn demand_under(&self, rule: ResizeRule) -> Demand {
        let with_overhead = |mut total: QuantityMap| {
            add(&mut total, self.overhead);
            total
        };
        let pod_level = self.pod_level_requests(rule);
        let whole_pod = |mut total: QuantityMap| {
            total.extend(pod_level.clone());
            with_overhead(total)
        };
        let requests = whole_pod(self.container_requests(rule, &[]));
        // Upstream scores a pod by its containers while placing it, but by its pod-level requests afterwards.
        let scored_incoming = Resources::from(with_overhead(self.container_requests(rule, &STAND_INS)));
        let placed = if pod_level.is_empty() {
            scored_incoming.clone()
        } else {
            let absent: Vec<_> =
                STAND_INS.into_iter().filter(|(name, _)| !requests.contains_key(*name)).collect();
            whole_pod(self.container_requests(rule, &absent)).into()
        };
        Demand { requests: requests.into(), scored_incoming, scored_placed: [placed.cpu, placed.memory] }
    }

    /// The requests stated for the whole pod, which replace the containers' totals of the same resources.
    fn pod_level_requests(&self, rule: ResizeRule) -> QuantityMap {
        let stated: QuantityMap = pod_level(&self.pod_level.requests).collect();
        let Some(actuated) = self.pod_actuated else { return stated };
        if stated.is_empty() || !rule.reads_pod_status {
            return stated;
        }
        let mut held = actuated.clone();
        raise(&mut held, self.pod_allocated);
        if !self.is_resize_infeasible {
            raise(&mut held, &stated);
        }
        match rule.maximum {
            // These releases look only at the resources that the spec names.
            Maximum::OfEachContainer => stated
                .into_keys()
                .map(|name| (name.clone(), held.get(&name).copied().unwrap_or_default()))
                .collect(),
            Maximum::OfTotals => pod_level(&held).collect(),
        }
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
    fn container_requests(&self, rule: ResizeRule, stand_ins: &[(&str, Quantity)]) -> QuantityMap {
        let completed = |mut requests: QuantityMap| {
            for (name, quantity) in stand_ins {
                requests.entry(Str::new(name)).or_insert(*quantity);
            }
            requests
        };
        if rule.maximum == Maximum::OfEachContainer {
            return self.sum_containers(|container, lifetime| match lifetime {
                Lifetime::Startup => completed(container.resources.requests.clone()),
                Lifetime::WholePod => completed(self.resized_requests(container)),
            });
        }
        let total =
            |account| self.sum_containers(|container, _| completed(self.requests_in(account, container)));
        let mut largest = if self.is_resize_infeasible { QuantityMap::new() } else { total(Account::Spec) };
        match self.pod_actuated {
            Some(actuated)
                if rule.reads_pod_status && !actuated.is_empty() && !self.pod_allocated.is_empty() =>
            {
                raise(&mut largest, self.pod_allocated);
                raise(&mut largest, actuated);
            }
            _ => {
                raise(&mut largest, &total(Account::Allocated));
                raise(&mut largest, &total(Account::Actuated));
            }
        }
        largest
    }

    /// A container's requests in one account. If its status does not give that account, the one before stands in.
    fn requests_in(&self, account: Account, container: &Container) -> QuantityMap {
        let status = self.statuses.get(&container.name);
        let (given, stand_in) = match account {
            Account::Spec if self.is_resize_infeasible => return QuantityMap::new(),
            Account::Spec => return container.resources.requests.clone(),
            Account::Allocated => (status.map(|status| &status.allocated_resources), Account::Spec),
            Account::Actuated => (
                status.and_then(|status| status.resources.as_ref()).map(|actual| &actual.requests),
                Account::Allocated,
            ),
        };
        match given {
            Some(requests) if !requests.is_empty() => requests.clone(),
            _ => self.requests_in(stand_in, container),
        }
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
