//! Services, controllers and disruption budgets, indexed so that a pod finds its own.

use std::sync::Arc;

use super::collections::{CowMap, MultiMap};
use crate::model::{Anchor, Budget, Grouping, Key, Kind, Operator, Pod, Selector, hash_of};

/// The objects that select pods by label: Services and controllers, which default spreading reads, and
/// disruption budgets, which preemption reads. A pod finds those that select it through its [`Anchor`]s.
#[derive(Clone, Default)]
pub struct Groupings {
    /// Services and controllers.
    selectors: CowMap<(Kind, Key), Arc<Grouping>>,
    services_by_anchor: MultiMap<Anchor, Key>,
    budgets: CowMap<Key, Arc<Budget>>,
    budgets_by_anchor: MultiMap<Anchor, Key>,
    version: u64,
}

/// Where to file the selector of the object with this key: under one label that it requires, in its namespace.
fn anchor(key: &Key, selector: &Selector) -> Anchor {
    let required_labels = selector.requirements().iter().filter_map(|requirement| {
        match (requirement.operator, &requirement.values[..]) {
            (Operator::In, [value]) => Some(Anchor::label(&requirement.key, value)),
            _ => None,
        }
    });
    // Every selector of a namespace may share one label, such as that of a Helm release. Picking by hash
    // keeps them from all being filed under it.
    let pair = required_labels.min_by_key(|label| hash_of((label, key)));
    pair.unwrap_or(Anchor::EVERYTHING).within(Anchor::namespace(&key.namespace))
}

impl Groupings {
    /// A number that changes whenever a Service or a controller does, so that a cache can tell that it is
    /// stale.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub(super) fn keys(&self, kind: Kind) -> impl Iterator<Item = &Key> {
        self.selectors.keys().filter(move |(known, _)| *known == kind).map(|(_, key)| key)
    }

    pub(crate) fn budgets(&self) -> &CowMap<Key, Arc<Budget>> {
        &self.budgets
    }

    /// Stores or removes a Service or a controller. Returns whether anything changed.
    pub(super) fn set(&mut self, kind: Kind, key: Key, new: Option<Arc<Grouping>>) -> bool {
        let old = self.selectors.set((kind, key.clone()), new.clone());
        if old == new {
            return false;
        }
        // A pod names its controller, so only Services need the index. One without a selector selects no pod.
        if kind == Kind::Service {
            if let Some(old) = old.filter(|service| !service.selector.is_empty()) {
                self.services_by_anchor.remove(&anchor(&key, &old.selector), &key);
            }
            if let Some(new) = new.filter(|service| !service.selector.is_empty()) {
                self.services_by_anchor.insert(anchor(&key, &new.selector), key);
            }
        }
        self.version += 1;
        true
    }

    /// Stores or removes a budget. Returns whether anything changed.
    pub(super) fn set_budget(&mut self, key: Key, new: Option<Arc<Budget>>) -> bool {
        let old = self.budgets.set(key.clone(), new.clone());
        if let Some(selector) = old.as_ref().and_then(|budget| budget.selector.as_ref()) {
            self.budgets_by_anchor.remove(&anchor(&key, selector), &key);
        }
        if let Some(selector) = new.as_ref().and_then(|budget| budget.selector.as_ref()) {
            self.budgets_by_anchor.insert(anchor(&key, selector), key);
        }
        old != new
    }

    /// The budgets that cover the pod.
    pub(crate) fn budgets_of<'a>(&'a self, pod: &Pod) -> impl Iterator<Item = &'a Arc<Budget>> {
        Anchor::all_of(&pod.key.namespace, &pod.labels)
            .flat_map(|anchor| self.budgets_by_anchor.get(&anchor))
            .filter_map(|key| self.budgets.get(key))
            .filter(|budget| budget.covers(pod))
    }

    /// The pod's Services, and its controller.
    pub(crate) fn selecting<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = (Kind, &'a Arc<Grouping>)> {
        let services = Anchor::all_of(&pod.key.namespace, &pod.labels)
            .flat_map(|anchor| self.services_by_anchor.get(&anchor))
            .filter_map(|key| self.selectors.get(&(Kind::Service, key.clone())))
            .filter(|service| {
                service.key.namespace == pod.key.namespace && service.selector.matches(&pod.labels)
            });
        let controller = pod.controller.as_ref().and_then(|owner| {
            let kind = Kind::find(&owner.api_version, &owner.kind).filter(|kind| *kind != Kind::Service)?;
            Some((kind, self.selectors.get(&(kind, pod.key.sibling(&owner.name)))?))
        });
        services.map(|service| (Kind::Service, service)).chain(controller)
    }

    /// What default spreading counts: the pods that share this one's Services and controller.
    pub(crate) fn default_selector(&self, pod: &Pod) -> Selector {
        let selectors = self.selecting(pod).map(|(_, grouping)| &grouping.selector);
        Selector::default().and(selectors.flat_map(Selector::requirements).cloned())
    }
}
