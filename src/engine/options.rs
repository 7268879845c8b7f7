//! The engine's settings that are not part of a KubeSchedulerConfiguration.

use std::time::Duration;

use crate::config::Profile;
use crate::model::{Features, Pod, SpreadConstraint};
use crate::plugins::eviction_policy::{ByPriority, EvictionPolicy};
use crate::plugins::{Cycle, Stopwatch, Tuning};
use crate::state::State;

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
    /// How long a pod stays parked when nothing wakes it.
    pub max_parked: Duration,
    pub tuning: Tuning,
    /// Times plugins for the metrics. It never sways a decision.
    pub stopwatch: Option<fn() -> Duration>,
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
            max_parked: Duration::from_secs(300),
            tuning: Tuning::default(),
            stopwatch: None,
        }
    }
}

impl Options {
    pub(super) fn cycle<'a>(
        &'a self,
        state: &'a State,
        profile: &'a Profile,
        pod: &'a Pod,
        spread: &'a [SpreadConstraint],
        stopwatch: &'a Stopwatch,
    ) -> Cycle<'a> {
        Cycle::new(state, profile, pod, spread, &self.tuning, self.eviction_policy, stopwatch)
    }
}
