//! The resources that queues count, how much of each the cluster has, and how much a pod or a claim takes.

use super::Outdated;
use super::amounts::{Amounts, Resource, WHOLE};
use crate::model::{
    CLASS_RESOURCE_PREFIX, CPU, DeviceClaim, DeviceClass, DeviceNeed, MEMORY, Map, PODS, Pod, Quantity,
    QuantityMap, Reach, Resources, Str,
};
use crate::plugins::dynamic_resources::{Cache, devices_of_class};
use crate::state::State;

/// Lists only what a node, a DeviceClass or a Queue names, so that pods cannot make it grow. Nothing is ever removed,
/// so an index stays valid.
#[derive(Default)]
pub(super) struct Catalogue {
    names: Vec<Str>,
    indexes: Map<Str, Resource>,
    classes: Map<Str, Class>,
    on_nodes: Amounts,
    in_devices: Amounts,
}

/// How the devices of one DeviceClass are counted.
#[derive(Default, PartialEq)]
struct Class {
    resource: Resource,
    /// The largest value of each capacity among the devices that can be shared. A share is a part of that.
    capacities: Map<Str, Quantity>,
    /// What a request for all devices is taken to need until it has been allocated.
    most_in_one_slice: usize,
}

/// A capacity may be named with its driver's domain or without.
fn unqualified(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

/// The DeviceClass that a resource's name refers to, as a pod, Volcano or a ResourceQuota would name it.
fn class_in(name: &str) -> Option<&str> {
    name.strip_prefix(CLASS_RESOURCE_PREFIX)
        .or_else(|| name.strip_prefix("deviceclass/"))
        .or_else(|| name.strip_suffix(".deviceclass.resource.k8s.io/devices"))
}

impl Catalogue {
    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn name(&self, resource: Resource) -> &Str {
        &self.names[resource]
    }

    /// What the uncordoned nodes and their devices offer.
    pub fn capacity(&self) -> Amounts {
        let mut total = self.on_nodes.clone();
        total.shift(&self.in_devices, 1);
        total
    }

    fn find(&self, name: &str) -> Option<Resource> {
        let class = class_in(name).and_then(|class| self.classes.get(class));
        class.map(|class| class.resource).or_else(|| self.indexes.get(name).copied())
    }

    fn add(&mut self, name: &str) -> Resource {
        self.indexes.get(name).copied().unwrap_or_else(|| {
            self.names.push(name.into());
            self.indexes.insert(name.into(), self.names.len() - 1);
            self.names.len() - 1
        })
    }

    /// Returns whether pods may now count differently.
    pub fn update(&mut self, state: &State, cache: &Cache, outdated: Outdated) -> bool {
        let known = self.len();
        self.add(CPU);
        self.add(MEMORY);
        let has_new_classes = outdated.devices && self.count_devices(state, cache);
        for queue in state.queues.objects.values().filter(|_| outdated.queues || has_new_classes) {
            let spec = &queue.spec;
            for name in spec.guarantee.keys().chain(spec.deserved.keys()).chain(spec.capability.keys()) {
                if self.find(name).is_none() {
                    self.add(name);
                }
            }
        }
        if outdated.nodes || self.len() > known {
            self.count_nodes(state);
        }
        has_new_classes || self.len() > known
    }

    fn count_nodes(&mut self, state: &State) {
        let mut total = Amounts::default();
        for (_, node) in state.nodes.iter().filter(|(_, node)| !node.unschedulable) {
            for (name, amount) in node.allocatable.iter() {
                // The number of pods is shared out only if some Queue names it.
                if name != PODS || self.indexes.contains_key(PODS) {
                    *total.at(self.add(name)) += thousandths(name, amount);
                }
            }
        }
        self.on_nodes = total;
    }

    /// Returns whether the classes have changed.
    fn count_devices(&mut self, state: &State, cache: &Cache) -> bool {
        let mut classes = Map::default();
        self.in_devices = Amounts::default();
        for class in state.devices.classes().values() {
            classes.insert(class.name.clone(), self.count_class(class, state, cache));
        }
        std::mem::replace(&mut self.classes, classes) != self.classes
    }

    fn count_class(&mut self, class: &DeviceClass, state: &State, cache: &Cache) -> Class {
        let implicit = format!("{CLASS_RESOURCE_PREFIX}{}", class.name);
        let is_backed =
            |name: &&str| state.devices.class_backing(name).is_some_and(|by| by.name == class.name);
        let name = class.extended_resource.as_deref().filter(is_backed).unwrap_or(&implicit);
        let mut counted = Class { resource: self.add(name), ..Class::default() };
        for slice in state.devices.slices().values() {
            let devices = devices_of_class(slice, class, cache);
            counted.most_in_one_slice = counted.most_in_one_slice.max(devices.len());
            for device in devices {
                if let Reach::Node(node) = &device.reach
                    && state.nodes.named(node).is_none_or(|node| node.unschedulable)
                {
                    continue;
                }
                *self.in_devices.at(counted.resource) += WHOLE;
                for (name, capacity) in device.terms.capacities.iter().filter(|_| device.terms.is_shareable) {
                    let largest =
                        counted.capacities.entry(unqualified(name).into()).or_insert(capacity.value);
                    *largest = capacity.value.max(*largest);
                }
            }
        }
        counted
    }

    /// The entries of a Queue's list. A zero is kept, because as a limit it differs from no entry.
    pub fn entries(&self, list: &QuantityMap) -> Vec<(Resource, i128)> {
        list.iter()
            .filter_map(|(name, amount)| Some((self.find(name)?, amount.milli().max(0).into())))
            .collect()
    }

    pub fn of_resources(&self, resources: &Resources) -> Amounts {
        let mut amounts = Amounts::default();
        for (name, amount) in resources.iter() {
            if let Some(resource) = self.find(name) {
                *amounts.at(resource) += thousandths(name, amount);
            }
        }
        amounts
    }

    /// What the pod takes, apart from its claims.
    pub fn of_pod(&self, pod: &Pod) -> Amounts {
        let mut amounts = self.of_resources(&pod.demand.requests);
        if let Some(pods) = self.indexes.get(PODS) {
            *amounts.at(*pods) = WHOLE;
        }
        amounts
    }

    /// What the claim has been given, or until then the most that it could be.
    pub fn of_claim(&self, claim: &DeviceClaim) -> Amounts {
        let mut total = Amounts::default();
        for request in &claim.spec.demand.requests {
            let mut most = Amounts::default();
            for need in request.needs().iter().filter(|need| !need.admin_access) {
                let Some(class) = self.classes.get(&need.device_class_name) else { continue };
                let amount = match &claim.allocation {
                    None => {
                        need.exact_count().unwrap_or(class.most_in_one_slice) as i128 * class.part_for(need)
                    }
                    Some(allocation) => {
                        let name = request.name_of(need);
                        let given = allocation.occupied().filter(|device| device.request == name);
                        given
                            .map(|device| device.share_id.as_ref().map_or(WHOLE, |_| class.part_for(need)))
                            .sum()
                    }
                };
                *most.at(class.resource) = most.get(class.resource).max(amount);
            }
            total.shift(&most, 1);
        }
        total
    }

    pub fn quantity(amount: i128) -> Quantity {
        let narrow = |amount: i128| amount.clamp(0, i64::MAX.into()) as i64;
        if amount % WHOLE == 0 {
            Quantity::from_whole(narrow(amount / WHOLE))
        } else {
            Quantity::from_milli(narrow(amount))
        }
    }

    /// Such as `8 nvidia.com/gpu`.
    pub fn describe(&self, resource: Resource, amount: i128) -> String {
        let name = self.name(resource);
        format!("{} {name}", super::report::format_units(name, amount as f64 / WHOLE as f64))
    }
}

impl Class {
    /// How much of one device the need takes: the largest part that it asks for of any capacity.
    fn part_for(&self, need: &DeviceNeed) -> i128 {
        let parts = need.capacity().iter().filter_map(|(name, asked)| {
            Some(asked.approximate() * WHOLE as f64 / self.capacities.get(unqualified(name))?.approximate())
        });
        parts.map(|part| (part.ceil() as i128).clamp(1, WHOLE)).max().unwrap_or(WHOLE)
    }
}

/// [`Resources`] has CPU in thousandths already.
fn thousandths(name: &str, amount: i64) -> i128 {
    i128::from(amount) * if name == CPU { 1 } else { WHOLE }
}
