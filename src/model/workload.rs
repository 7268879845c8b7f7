//! The objects that group pods: namespaces, Services, controllers and disruption budgets.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Envelope, Key, Labels, Pod, Selector, Str};

/// A namespace. Its labels matter to affinity terms that have a `namespaceSelector`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Envelope<IgnoredAny>")]
pub struct Namespace {
    pub name: Str,
    pub labels: Labels,
    /// The queue of those of its pods that name none.
    pub queue: Option<Str>,
}

impl From<Envelope<IgnoredAny>> for Namespace {
    fn from(wire: Envelope<IgnoredAny>) -> Self {
        let queue = wire.metadata.annotations.queue();
        Self { name: wire.metadata.name, labels: wire.metadata.labels, queue }
    }
}

/// A Service or a controller, of which only the selector is kept. A pod with no spread constraints of its own
/// is spread among the pods that its groupings select.
#[derive(Clone, Debug, PartialEq)]
pub struct Grouping {
    pub key: Key,
    pub selector: Selector,
}

/// A spec of which only `selector` is read. Older kinds state it as plain labels.
#[derive(Default, Deserialize)]
pub(super) struct Selecting<S> {
    selector: Option<S>,
}

impl From<Envelope<Selecting<Selector>>> for Grouping {
    fn from(wire: Envelope<Selecting<Selector>>) -> Self {
        Self { key: wire.metadata.key(), selector: wire.spec.selector.unwrap_or_default() }
    }
}

impl From<Envelope<Selecting<Labels>>> for Grouping {
    fn from(wire: Envelope<Selecting<Labels>>) -> Self {
        Self {
            key: wire.metadata.key(),
            selector: Selector::of_labels(&wire.spec.selector.unwrap_or_default()),
        }
    }
}

/// A PodDisruptionBudget. Only its status is read, in which the disruption controller has worked out the
/// spec.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Envelope<Selecting<Selector>, BudgetStatus>")]
pub struct Budget {
    pub key: Key,
    /// `None` covers no pod, and an empty selector covers the whole namespace.
    pub selector: Option<Selector>,
    /// How many more of its healthy pods may be evicted now.
    pub disruptions_allowed: i64,
    pub current_healthy: i64,
    pub desired_healthy: i64,
    /// Sorted names of pods whose eviction the budget has already been charged for.
    pub disrupted_pods: Vec<Str>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetStatus {
    disruptions_allowed: i32,
    current_healthy: i32,
    desired_healthy: i32,
    disrupted_pods: BTreeMap<Str, IgnoredAny>,
}

impl From<Envelope<Selecting<Selector>, BudgetStatus>> for Budget {
    fn from(wire: Envelope<Selecting<Selector>, BudgetStatus>) -> Self {
        Self {
            key: wire.metadata.key(),
            selector: wire.spec.selector,
            disruptions_allowed: wire.status.disruptions_allowed.into(),
            current_healthy: wire.status.current_healthy.into(),
            desired_healthy: wire.status.desired_healthy.into(),
            disrupted_pods: wire.status.disrupted_pods.into_keys().collect(),
        }
    }
}

impl Budget {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.key.namespace == pod.key.namespace
            && self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }
}
