//! Which of a pod's containers ask for which extended resources. A claim that stands in for such a resource has a
//! request for each container, so the pod's totals are not enough.

use std::collections::BTreeMap;

use crate::model::container::Container;
use crate::model::{Interned, Str, internable, is_extended};

/// Every DeviceClass backs the resource that has this before the class's name.
pub(crate) const CLASS_RESOURCE_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

/// How much of each extended resource each container asks for, in case a DeviceClass backs the resource.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ExtendedRequests {
    /// Each list is in the order in which the containers start.
    pub(crate) by_resource: BTreeMap<Str, Vec<ContainerRequest>>,
}
internable!(ExtendedRequests);

/// One container's request for one resource.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ContainerRequest {
    pub name: Str,
    /// The container's place among the init containers and then the others.
    pub index: usize,
    /// The resource's place among all that the container requests, sorted by name.
    pub position: usize,
    pub amount: i64,
    /// It is an ordinary container or a sidecar.
    pub keeps_running: bool,
}

impl ExtendedRequests {
    /// `None` if no container asks for an extended resource.
    pub(in crate::model) fn read(
        init_containers: &[Container],
        containers: &[Container],
    ) -> Option<Interned<Self>> {
        let mut by_resource: BTreeMap<Str, Vec<ContainerRequest>> = BTreeMap::new();
        for (index, container) in init_containers.iter().chain(containers).enumerate() {
            let keeps_running = index >= init_containers.len() || container.is_sidecar();
            for (position, (resource, amount)) in container.resources.requests.iter().enumerate() {
                if (is_extended(resource) || resource.starts_with(CLASS_RESOURCE_PREFIX))
                    && amount.whole() > 0
                {
                    let (name, amount) = (container.name.clone(), amount.whole());
                    let request = ContainerRequest { name, index, position, amount, keeps_running };
                    by_resource.entry(resource.clone()).or_default().push(request);
                }
            }
        }
        (!by_resource.is_empty()).then(|| Interned::new(Self { by_resource }))
    }

    pub(crate) fn of(&self, resource: &str) -> &[ContainerRequest] {
        self.by_resource.get(resource).map_or(&[], Vec::as_slice)
    }
}
