//! Plugins of kube-scheduler that have no rule of their own here. They exist so that a configuration may name them.

use super::{Declaration, Enabled, Point};

const fn stand_in(name: &'static str, other_points: &'static [Point]) -> Declaration {
    Declaration {
        name,
        enabled: Enabled::ByDefault,
        pre_enqueue: None,
        filter: None,
        score: None,
        other_points,
        wakes: &[],
    }
}

/// The engine's queue always sorts by priority.
pub(super) const PRIORITY_SORT: Declaration = stand_in("PrioritySort", &[Point::QueueSort]);
/// A pod that names its node is never pending, so there is nothing to filter.
pub(super) const NODE_NAME: Declaration = stand_in("NodeName", &[Point::Filter]);
/// The engine's caller sends the Binding.
pub(super) const DEFAULT_BINDER: Declaration = stand_in("DefaultBinder", &[Point::Bind]);
