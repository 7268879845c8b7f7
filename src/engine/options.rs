//! The engine's settings that are not part of a KubeSchedulerConfiguration.

use std::time::Duration;

use crate::model::Features;
use crate::plugins::eviction_policy::{ByPriority, EvictionPolicy};
use crate::plugins::{GangDefault, Tuning};

/// What flags, or the caller's own needs, say about how the engine runs.
#[derive(Clone, Debug)]
pub struct Options {
    /// Seeds the choice among equal nodes.
    pub seed: u64,
    /// What the cluster offers at the start. [`Engine::set_features`](super::Engine::set_features) brings the news.
    pub features: Features,
    /// Messages leave out which taint refused a pod.
    pub redacts_taints: bool,
    /// A preemption never violates a disruption budget. Otherwise budgets only steer it.
    pub respects_budgets: bool,
    pub eviction_policy: &'static dyn EvictionPolicy,
    /// Gives the first profile every pod that names no other, as simulation needs.
    pub takes_every_pod: bool,
    pub gang_default: GangDefault,
    /// Spreads the attempts and the messages of waiting gangs over time. Switch it off if time stands still.
    pub paces_gangs: bool,
    /// How long a pod stays parked when nothing wakes it.
    pub max_parked: Duration,
    pub tuning: Tuning,
    /// Times plugins for the metrics. It never sways a decision.
    pub stopwatch: Option<fn() -> Duration>,
    /// Tells the age of an allocation. Without it, a wait for binding conditions is timed from its own start.
    pub wall_clock: Option<fn() -> jiff::Timestamp>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            seed: 0,
            features: Features::default(),
            redacts_taints: false,
            respects_budgets: false,
            eviction_policy: &ByPriority,
            takes_every_pod: false,
            gang_default: GangDefault::EveryForm,
            paces_gangs: true,
            max_parked: Duration::from_secs(300),
            tuning: Tuning::default(),
            stopwatch: None,
            wall_clock: None,
        }
    }
}
