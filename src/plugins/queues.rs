//! Queues: switches queues on or off for a profile, and carries their settings.
//!
//! Queues decide which pod is next and who may be evicted, which no plugin that sees one pod can do. So the work is
//! in `engine::shares`.

use std::time::Duration;

use super::{Declaration, Enabled, GangDefault, Plugin, Point, Profile};

pub(super) const PLUGIN: Declaration = Declaration {
    name: "Queues",
    enabled: Enabled::OnRequest,
    pre_enqueue: None,
    filter: None,
    score: None,
    other_points: &[Point::PreEnqueue],
    wakes: &[],
};

/// The settings of Queues.
#[derive(Clone, Debug, Default)]
pub struct QueueArgs {
    /// The profile disables Queues by name.
    pub is_disabled: bool,
    /// A pod that names no queue is in `default`, and not outside the queues.
    pub uses_default_queue: bool,
    /// How long after its binding a job is safe from reclaim.
    pub min_runtime: Duration,
    /// How long a job is blocked before room is held for it.
    pub hold_after: Duration,
    /// How long a hold lasts while none of the pods that it waits for ends.
    pub hold_timeout: Duration,
}

impl Profile {
    /// Whether its pods can be in queues. Like gangs, they are on by default unless we stand in for kube-scheduler.
    pub(crate) fn has_queues(&self, default: GangDefault) -> bool {
        self.runs(Point::PreEnqueue, Plugin::Queues)
            || (default == GangDefault::EveryForm && !self.args.queues.is_disabled)
    }
}
