//! The scheduling rules, one module for each upstream plugin. Each is a pure function of the state.

pub mod dynamic_resources;
pub mod eviction_policy;
mod framework;
mod image_locality;
mod inter_pod_affinity;
mod node_affinity;
mod node_ports;
pub mod node_resources;
mod node_unschedulable;
mod node_volume_limits;
pub mod pod_topology_spread;
mod prerequisites;
pub mod taint_toleration;
pub mod volume_binding;
mod volume_restrictions;
mod volume_zone;

pub use framework::*;
pub(crate) use prerequisites::problem_with;

use crate::config::{Plugin, Point};
use crate::state::NodeSet;
use node_resources::Column;

/// Answers that outlive one pod. They belong to whoever is asking, never to the state.
#[derive(Default)]
pub struct SupplyCaches {
    volumes: volume_binding::Cache,
    pub devices: dynamic_resources::Cache,
}

/// Runs the PreFilters, and returns the filters that have something to say about this pod.
pub fn prepare_filters<'a>(
    cycle: &'a Cycle<'a>,
    column: &'a Column,
    caches: &'a SupplyCaches,
) -> Result<Filters<'a>, Refusal> {
    let mut named = None;
    for plugin in cycle.profile.at(Point::PreFilter) {
        let verdict = match plugin {
            Plugin::NodeAffinity => node_affinity::named_nodes(cycle).map(|nodes| named = nodes),
            Plugin::VolumeRestrictions => volume_restrictions::pre_filter(cycle),
            Plugin::VolumeBinding => volume_binding::pre_filter(cycle),
            Plugin::VolumeZone => volume_zone::pre_filter(cycle),
            Plugin::DynamicResources => dynamic_resources::pre_filter(cycle),
            _ => Ok(()),
        };
        verdict.map_err(|reason| Refusal { plugin: *plugin, reason })?;
    }
    let prepare = |plugin: Plugin| match plugin {
        Plugin::NodeUnschedulable => node_unschedulable::prepare(cycle),
        Plugin::TaintToleration => taint_toleration::prepare(cycle),
        Plugin::NodeAffinity => node_affinity::prepare(cycle),
        Plugin::NodePorts => node_ports::prepare(cycle),
        Plugin::NodeResourcesFit => node_resources::prepare(cycle, column),
        Plugin::VolumeRestrictions => volume_restrictions::prepare(cycle),
        Plugin::NodeVolumeLimits => node_volume_limits::prepare(cycle),
        Plugin::VolumeBinding => volume_binding::prepare(cycle, &caches.volumes),
        Plugin::VolumeZone => volume_zone::prepare(cycle),
        Plugin::PodTopologySpread => pod_topology_spread::prepare(cycle),
        Plugin::InterPodAffinity => inter_pod_affinity::prepare(cycle),
        Plugin::DynamicResources => dynamic_resources::prepare(cycle, &caches.devices),
        // NodeName has nothing to do: a pod that names a node is never pending.
        _ => None,
    };
    let timed =
        |plugin: &Plugin| Some((*plugin, cycle.timed(Point::PreFilter, *plugin, || prepare(*plugin))?));
    Ok(Filters::new(cycle, cycle.profile.at(Point::Filter).iter().filter_map(timed).collect(), named))
}

/// A plugin's scores over the feasible nodes, or `None` if it has no opinion on this pod.
pub fn score(plugin: Plugin, cycle: &Cycle<'_>, feasible: &NodeSet) -> Option<Scores> {
    cycle.timed(Point::Score, plugin, || match plugin {
        Plugin::TaintToleration => Some(taint_toleration::score(cycle, feasible)),
        Plugin::NodeAffinity => node_affinity::score(cycle, feasible),
        Plugin::PodTopologySpread => pod_topology_spread::score(cycle, feasible),
        Plugin::InterPodAffinity => inter_pod_affinity::score(cycle, feasible),
        Plugin::ImageLocality => Some(image_locality::score(cycle, feasible)),
        Plugin::NodeResourcesFit | Plugin::NodeResourcesBalancedAllocation => {
            node_resources::score(plugin, cycle, feasible)
        }
        _ => None,
    })
}
