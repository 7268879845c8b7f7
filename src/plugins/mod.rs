//! The scheduling rules, one module for each of kube-scheduler's plugins. Each is a pure function of the state.
//!
//! A plugin's module has a [`Declaration`] that says all there is to know about it, and `list` names them all.
//! `node_ports` is a short one to read first, and `docs/extending.md` walks through adding another.

mod coscheduling;
pub(crate) mod default_preemption;
pub mod dynamic_resources;
pub mod eviction_policy;
#[cfg(test)]
mod exclusive_node;
mod extender;
pub(crate) mod fragmentation;
mod framework;
mod image_locality;
pub(crate) mod inter_pod_affinity;
mod list;
pub(crate) mod node_affinity;
mod node_declared_features;
pub(crate) mod node_ports;
pub mod node_resources;
pub(crate) mod node_unschedulable;
mod node_volume_limits;
pub(crate) mod pod_topology_spread;
mod prerequisites;
mod queues;
mod scheduling_gates;
mod stand_ins;
pub(crate) mod taint_toleration;
pub mod volume_binding;
mod volume_restrictions;
mod volume_zone;

pub(crate) use coscheduling::MAX_TOPOLOGY_LEVELS;
pub use coscheduling::{GangArgs, GangDefault};
pub use framework::*;
pub use list::Plugin;
pub(crate) use prerequisites::problem_with;
pub use queues::QueueArgs;
