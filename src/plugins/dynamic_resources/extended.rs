//! Extended resources that a DeviceClass backs, such as `example.com/gpu`.
//!
//! On a node that lists such a resource it is an ordinary one. On any other, the scheduler makes up a claim for it.

use std::sync::Arc;

use serde::Serialize;

use crate::model::{
    ContainerRequest, DeviceClaim, DeviceClaimSpec, DeviceClass, DeviceDemand, DeviceRequest, DeviceRules,
    ExtendedRequests, Interned, Pod, Str, hash_of,
};
use crate::plugins::{Plugin, Point, Profile};
use crate::state::State;

/// As the API server makes names: a prefix of at most this length, and five characters without vowels.
const MAX_PREFIX: usize = 58;
const SUFFIX_CHARACTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

/// A resource that a pod asks for, with the class that backs it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Backed {
    pub resource: Str,
    class: Str,
}

/// Tells the kubelet which request of the made-up claim serves a container.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestMapping {
    pub container_name: Str,
    pub resource_name: Str,
    pub request_name: Str,
}

/// What it takes to create the made-up claim, and to record it in the pod's status.
#[derive(Clone, Debug)]
pub struct ClaimCreation {
    pub generate_name: Str,
    pub mappings: Vec<RequestMapping>,
}

/// The class whose devices stand in for the resource on nodes that do not list it.
pub fn backing_class<'a>(
    state: &'a State,
    profile: &Profile,
    resource: &str,
) -> Option<&'a Arc<DeviceClass>> {
    let class = state.devices.class_backing(resource)?;
    let is_allocated = profile.runs(Point::Filter, Plugin::DynamicResources);
    (is_allocated && DeviceRules::of(&state.features).has_extended_resources).then_some(class)
}

/// Sorted by name.
pub(super) fn backed_resources(state: &State, profile: &Profile, pod: &Pod) -> Vec<Backed> {
    let mut backed = Vec::new();
    for (resource, _) in pod.extended_requests.iter().flat_map(|requests| &requests.by_resource) {
        if let Some(class) = backing_class(state, profile, resource) {
            backed.push(Backed { resource: resource.clone(), class: class.name.clone() });
        }
    }
    backed
}

fn request_name(container: &ContainerRequest) -> Str {
    format!("container-{}-request-{}", container.index, container.position).into()
}

/// An init container ends before the later containers start, so it can borrow their devices. This finds the one
/// that is left furthest short, and by how much. All that fall short share its request.
fn largest_shortfall(containers: &[ContainerRequest]) -> Option<(&ContainerRequest, i64)> {
    let (mut largest, mut later) = (None, 0i64);
    for container in containers.iter().rev() {
        if container.keeps_running {
            later = later.saturating_add(container.amount);
        } else if container.amount - later >= largest.map_or(1, |(_, shortfall)| shortfall) {
            largest = Some((container, container.amount - later));
        }
    }
    largest
}

/// The made-up claim's requests, for these of the pod's resources.
pub(super) fn demand(requests: &ExtendedRequests, resources: &[&Backed]) -> Interned<DeviceDemand> {
    let mut demand = DeviceDemand::default();
    for Backed { resource, class } in resources {
        let containers = requests.of(resource);
        let running = containers.iter().filter(|it| it.keeps_running).map(|it| (it, it.amount));
        for (container, count) in running.chain(largest_shortfall(containers)) {
            demand.requests.push(DeviceRequest::exact(
                request_name(container),
                class.clone(),
                count as usize,
            ));
        }
    }
    demand.requests.sort_by(|a, b| a.name.cmp(&b.name));
    Interned::new(demand)
}

fn mappings(requests: &ExtendedRequests, resources: &[&Backed]) -> Vec<RequestMapping> {
    let mut mappings = Vec::new();
    for Backed { resource, .. } in resources {
        let containers = requests.of(resource);
        let mut map = |container: &ContainerRequest, owner: &ContainerRequest| {
            let (container_name, request_name) = (container.name.clone(), request_name(owner));
            mappings.push(RequestMapping { container_name, resource_name: resource.clone(), request_name });
        };
        let running: Vec<_> = containers.iter().filter(|container| container.keeps_running).collect();
        running.iter().for_each(|container| map(container, container));
        let shared = largest_shortfall(containers).map(|(container, _)| container);
        for container in containers.iter().filter(|container| !container.keeps_running) {
            let mut missing = container.amount;
            for lender in running.iter().copied().filter(|other| other.index > container.index).chain(shared)
            {
                if missing > 0 {
                    map(container, lender);
                    missing -= lender.amount;
                }
            }
        }
    }
    mappings
}

/// The claim to create for a pod. We choose its name, where upstream leaves that to the API server, so that its
/// devices can be reserved under that name and a repeated POST cannot make two. `nonce` differs with each placement.
pub(super) fn made_up_claim(
    pod: &Pod,
    requests: &ExtendedRequests,
    resources: &[&Backed],
    nonce: u64,
) -> (DeviceClaim, ClaimCreation) {
    let generate_name = format!("{}-extended-resources-", pod.key.name);
    let mut name = generate_name[..generate_name.floor_char_boundary(MAX_PREFIX)].to_owned();
    let mut random = fastrand::Rng::with_seed(hash_of((&pod.key, &pod.uid, nonce)));
    name.extend((0..5).map(|_| char::from(SUFFIX_CHARACTERS[random.usize(..SUFFIX_CHARACTERS.len())])));
    let claim = DeviceClaim {
        key: pod.key.sibling(&name.into()),
        controller_uid: Some(pod.uid.clone()),
        is_for_extended_resources: true,
        spec: DeviceClaimSpec { demand: demand(requests, resources), config: Vec::new() },
        ..DeviceClaim::default()
    };
    (claim, ClaimCreation { generate_name: generate_name.into(), mappings: mappings(requests, resources) })
}
