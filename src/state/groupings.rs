//! Services, controllers and disruption budgets, indexed so that a pod finds its own.

use std::sync::Arc;

use super::collections::{CowMap, MultiMap};
use crate::model::{Anchor, Budget, Grouping, Key, Kind, Operator, Pod, Selector};

#[derive(Clone, Default)]
pub struct Groupings {
    selectors: CowMap<(Kind, Key), Arc<Grouping>>,
    services_by_anchor: MultiMap<Anchor, Key>,
    budgets: CowMap<Key, Arc<Budget>>,
    budgets_by_anchor: MultiMap<Anchor, Key>,
    version: u64,
}

/// Where to file a selector.
fn anchor(key: &Key, selector: &Selector) -> Anchor {
    let pairs = selector.requirements().iter().filter(|r| r.operator == Operator::In && r.values.len() == 1);
    // Picking by hash keeps a label that a whole namespace shares from gathering every selector.
    let pair = pairs
        .map(|r| Anchor::label(&r.key, &r.values[0]))
        .min_by_key(|pair| crate::model::hash_of((pair, key)));
    pair.unwrap_or(Anchor::EVERYTHING).within(Anchor::namespace(&key.namespace))
}

impl Groupings {
    /// Changes whenever a Service or a controller does.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub(super) fn keys(&self, kind: Kind) -> impl Iterator<Item = &Key> {
        self.selectors.keys().filter(move |(known, _)| *known == kind).map(|(_, key)| key)
    }

    pub fn budgets(&self) -> &CowMap<Key, Arc<Budget>> {
        &self.budgets
    }

    /// Returns whether anything changed.
    pub(super) fn set(&mut self, kind: Kind, key: Key, new: Option<Arc<Grouping>>) -> bool {
        let old = self.selectors.set((kind, key.clone()), new.clone());
        if old == new {
            return false;
        }
        for (service, is_present) in [(old, false), (new, true)] {
            if let Some(service) =
                service.filter(|service| kind == Kind::Service && !service.selector.is_empty())
            {
                self.services_by_anchor.set(anchor(&key, &service.selector), key.clone(), is_present);
            }
        }
        self.version += 1;
        true
    }

    /// Returns whether anything changed.
    pub(super) fn set_budget(&mut self, key: Key, new: Option<Arc<Budget>>) -> bool {
        let old = self.budgets.set(key.clone(), new.clone());
        for (budget, is_present) in [(&old, false), (&new, true)] {
            if let Some(selector) = budget.as_ref().and_then(|budget| budget.selector.as_ref()) {
                self.budgets_by_anchor.set(anchor(&key, selector), key.clone(), is_present);
            }
        }
        old != new
    }

    pub fn budgets_of<'a>(&'a self, pod: &Pod) -> impl Iterator<Item = &'a Arc<Budget>> {
        Anchor::all_of(&pod.key.namespace, &pod.labels)
            .flat_map(|anchor| self.budgets_by_anchor.get(&anchor))
            .filter_map(|key| self.budgets.get(key))
            .filter(|budget| budget.covers(pod))
    }

    /// What default spreading counts: the pods that share this one's Services and controller.
    pub fn default_selector(&self, pod: &Pod) -> Selector {
        let services = Anchor::all_of(&pod.key.namespace, &pod.labels)
            .flat_map(|anchor| self.services_by_anchor.get(&anchor))
            .filter_map(|key| self.selectors.get(&(Kind::Service, key.clone())))
            .filter(|service| {
                service.key.namespace == pod.key.namespace && service.selector.matches(&pod.labels)
            });
        let controller = pod.controller.as_ref().and_then(|owner| {
            let kind = Kind::find(&owner.api_version, &owner.kind).filter(|kind| *kind != Kind::Service)?;
            self.selectors.get(&(kind, pod.key.sibling(&owner.name)))
        });
        let selectors = services.chain(controller).map(|grouping| &grouping.selector);
        Selector::default().and(selectors.flat_map(Selector::requirements).cloned())
    }
}
