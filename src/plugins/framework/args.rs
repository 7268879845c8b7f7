//! The settings that a profile gives its plugins. `config` reads and checks them.

use std::time::Duration;

use serde::Deserialize;

use crate::model::{NodeAffinity, SpreadSpec, Str, is_extended};
use crate::plugins::{GangArgs, QueueArgs};

/// The `pluginConfig` of one profile, with every default filled in.
#[derive(Clone, Debug, Default)]
pub struct PluginArgs {
    pub fit: FitArgs,
    /// The resources whose use NodeResourcesBalancedAllocation keeps even.
    pub balanced_resources: Vec<Str>,
    /// Node affinity that every pod of the profile has, besides its own.
    pub added_affinity: NodeAffinity,
    /// The constraints for a pod that has none of its own.
    pub default_spread: Vec<SpreadSpec>,
    /// `default_spread` is kube-scheduler's built-in list, which also scores nodes that lack its labels.
    pub is_system_spread: bool,
    /// How strongly a placed pod's required affinity attracts the pods that it selects.
    pub hard_pod_affinity_weight: i64,
    /// Placed pods' preferred terms count only for a pod that has preferred terms itself.
    pub ignores_existing_preferences: bool,
    /// How long a pod may wait for its volumes to be bound or provisioned.
    pub volume_bind_timeout: Duration,
    /// How VolumeBinding scores the use of storage.
    pub storage_shape: Curve,
    /// How long a device may take to meet its binding conditions.
    pub device_binding_timeout: Duration,
    pub gangs: GangArgs,
    pub queues: QueueArgs,
}

/// The settings of NodeResourcesFit.
#[derive(Clone, Debug, Default)]
pub struct FitArgs {
    pub ignored_resources: Vec<Str>,
    /// Prefixes of resources to ignore, such as `example.com`.
    pub ignored_groups: Vec<Str>,
    pub strategy: Strategy,
    pub resources: Vec<ScoredResource>,
    /// Only [`Strategy::RequestedToCapacityRatio`] reads it.
    pub shape: Curve,
}

impl FitArgs {
    /// Whether the filter takes no notice of the resource. Only an extended resource can be ignored.
    #[inline]
    pub(crate) fn ignores(&self, resource: &str) -> bool {
        let is_named = self.ignored_resources.iter().any(|name| name == resource);
        let is_in_group = self.ignored_groups.iter().any(|group| resource.split('/').next() == Some(group));
        (is_named || is_in_group) && is_extended(resource)
    }
}

/// A resource that counts towards a score, and how much.
#[derive(Clone, Debug)]
pub struct ScoredResource {
    pub name: Str,
    pub weight: i64,
}

/// Which nodes NodeResourcesFit prefers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum Strategy {
    /// The emptiest.
    #[default]
    LeastAllocated,
    /// The fullest.
    MostAllocated,
    /// Those that do best on the profile's [`Curve`].
    RequestedToCapacityRatio,
}

/// Turns a percentage in use into a score. The configuration calls it a `shape`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Curve {
    /// In order of utilization, with no two at the same.
    pub points: Vec<CurvePoint>,
}

/// A corner of a [`Curve`]. Both numbers are from 0 to 100.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CurvePoint {
    pub utilization: i64,
    pub score: i64,
}

impl Curve {
    /// Reads a score off the straight lines between the points. The curve is level beyond both ends.
    pub(in crate::plugins) fn score(&self, utilization: i64) -> i64 {
        match self.points.iter().position(|point| utilization <= point.utilization) {
            Some(0) => self.points[0].score,
            Some(next) => {
                let (left, right) = (self.points[next - 1], self.points[next]);
                let (rise, run) = (right.score - left.score, right.utilization - left.utilization);
                left.score + rise * (utilization - left.utilization) / run
            }
            None => self.points.last().map_or(0, |last| last.score),
        }
    }
}
