//! Devices, their claims, and the ledgers of what is taken.

mod changes;
mod counters;
mod pool;
mod slice_index;
mod view;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use smallvec::SmallVec;

pub(super) use changes::Affected;
pub(crate) use changes::WideChange;
use changes::WideLog;
pub(crate) use pool::DeviceUse;
pub(crate) use view::VisiblePool;

use super::State;
use super::collections::{CowMap, MultiMap};
use crate::model::{
    Allocation, BindingProgress, CLASS_RESOURCE_PREFIX, DeviceClaim, DeviceClass, DeviceRules, DeviceSlice,
    DeviceTaintRule, Key, Pod, PoolId, Reach, Str,
};
use counters::Direction;
use pool::Pool;
use slice_index::SliceIndex;
use view::Sight;

/// The objects of dynamic resource allocation, and what is left of each pool.
///
/// The ledgers count the allocations in claims and those that are only reserved. They are sums over what is stored
/// now, so putting back an earlier claim or reservation restores them exactly.
#[derive(Clone, Default)]
pub struct Devices {
    classes: CowMap<Str, Arc<DeviceClass>>,
    /// The classes' names, by the extended resource that each names.
    classes_by_resource: MultiMap<Str, Str>,
    claims: CowMap<Key, Arc<DeviceClaim>>,
    /// The claims that were made for extended resources, by their pod's UID.
    extended_claims: MultiMap<Str, Key>,
    /// The allocations whose devices did not meet their binding conditions in time.
    timed_out: CowMap<Key, Arc<Allocation>>,
    /// Allocations that have been chosen and may not have been written yet.
    reserved: CowMap<Key, Arc<Allocation>>,
    slices: CowMap<Str, Arc<DeviceSlice>>,
    slice_index: SliceIndex,
    pools: CowMap<PoolId, Arc<Pool>>,
    /// The pools that look broken to a node that sees only their slices of counters.
    incomplete_from_afar: Arc<BTreeSet<PoolId>>,
    invalid_from_afar: Arc<BTreeSet<PoolId>>,
    taint_rules: CowMap<Str, Arc<DeviceTaintRule>>,
    /// The rules' names, by the pool that each selects, if any.
    taint_rules_by_pool: MultiMap<Option<Str>, Str>,
    wide_log: WideLog,
}

fn pool_selected_by(rule: &DeviceTaintRule) -> Option<Str> {
    rule.selector.as_ref()?.pool.clone()
}

/// The UID of the pod whose extended resources the claim serves.
fn extended_owner(claim: &DeviceClaim) -> Option<&Str> {
    claim.controller_uid.as_ref().filter(|_| claim.is_for_extended_resources)
}

impl State {
    /// Whether the claim's devices will never be ready for a pod, so that it must be allocated afresh.
    pub(crate) fn has_failed_binding(&self, claim: &DeviceClaim) -> bool {
        let has_failed = match claim.binding_progress() {
            BindingProgress::Ready => false,
            BindingProgress::Waiting => self.devices.timed_out.get(&claim.key).is_some(),
            BindingProgress::Failed(_) => true,
        };
        has_failed && DeviceRules::of(&self.features).has_binding_conditions
    }
}

impl Devices {
    pub fn classes(&self) -> &CowMap<Str, Arc<DeviceClass>> {
        &self.classes
    }

    /// Of the classes that name the resource, the newest, and among equals the first by name.
    pub(crate) fn class_backing(&self, resource: &str) -> Option<&Arc<DeviceClass>> {
        if let Some(name) = resource.strip_prefix(CLASS_RESOURCE_PREFIX) {
            return self.classes.get(name);
        }
        if self.classes_by_resource.is_empty() {
            return None;
        }
        let classes =
            self.classes_by_resource.get(&resource.into()).filter_map(|name| self.classes.get(name));
        classes.max_by_key(|class| (class.created_at, Reverse(&class.name)))
    }

    /// The claims that a scheduler has made for the pod's extended resources.
    pub(crate) fn extended_claims_of<'a>(
        &'a self,
        pod: &Pod,
    ) -> impl Iterator<Item = &'a Arc<DeviceClaim>> + use<'a> {
        let namespace = pod.key.namespace.clone();
        let keys = self.extended_claims.get(&pod.uid).filter(move |key| key.namespace == namespace);
        keys.filter_map(|key| self.claims.get(key))
    }

    /// The mark lasts until the claim's allocation changes.
    pub(crate) fn mark_timed_out(&mut self, claim: &DeviceClaim) {
        self.timed_out.set(claim.key.clone(), claim.allocation.clone());
    }

    pub fn claims(&self) -> &CowMap<Key, Arc<DeviceClaim>> {
        &self.claims
    }

    pub fn slices(&self) -> &CowMap<Str, Arc<DeviceSlice>> {
        &self.slices
    }

    pub(crate) fn taint_rules(&self) -> &CowMap<Str, Arc<DeviceTaintRule>> {
        &self.taint_rules
    }

    /// The rules that name this pool or no pool. Their other fields still have to be tested.
    pub(crate) fn taint_rules_for(&self, pool: &PoolId) -> impl Iterator<Item = &DeviceTaintRule> + use<'_> {
        let names =
            self.taint_rules_by_pool.get(&Some(pool.name.clone())).chain(self.taint_rules_by_pool.get(&None));
        names.filter_map(|name| self.taint_rules.get(name)).map(|rule| &**rule)
    }

    /// The devices that the claim has, whether they are written to it or only reserved.
    pub(crate) fn allocation_of(&self, claim: &Key) -> Option<&Arc<Allocation>> {
        self.claims.get(claim).and_then(|claim| claim.allocation.as_ref()).or(self.reserved.get(claim))
    }

    pub(crate) fn is_reserved(&self, claim: &Key) -> bool {
        self.reserved.get(claim).is_some()
    }

    pub fn reservations(&self) -> usize {
        self.reserved.len()
    }

    pub(crate) fn wide_log(&self) -> &WideLog {
        &self.wide_log
    }

    pub(super) fn set_class(&mut self, name: &Str, new: Option<Arc<DeviceClass>>) -> Affected {
        let old = self.classes.set(name.clone(), new.clone());
        if let Some(resource) = old.as_ref().and_then(|class| class.extended_resource.as_ref()) {
            self.classes_by_resource.remove(resource, name);
        }
        if let Some(resource) = new.and_then(|class| class.extended_resource.clone()) {
            self.classes_by_resource.insert(resource, name.clone());
        }
        let mut affected = Affected::default();
        affected.add_reach(&Reach::AllNodes);
        self.logged(affected)
    }

    pub(super) fn set_slice(&mut self, name: &Str, new: Option<Arc<DeviceSlice>>) -> Affected {
        let mut affected = Affected::default();
        // Whether a pool is complete and valid depends on all its slices, so a change to one concerns all its nodes.
        let old = self.slices.set(name.clone(), new.clone());
        if let Some(slice) = &old {
            self.slice_index.remove(slice);
            self.edit_pool(slice.pool.clone(), |pool| {
                pool.affect_all(&mut affected);
                pool.remove_slice(slice);
            });
        }
        if let Some(slice) = &new {
            self.slice_index.add(slice);
            self.edit_pool(slice.pool.clone(), |pool| {
                pool.add_slice(slice);
                pool.affect_all(&mut affected);
            });
        }
        for slice in old.iter().chain(&new) {
            self.review_from_afar(&slice.pool, &mut affected);
        }
        self.logged(affected)
    }

    pub(super) fn set_taint_rule(&mut self, name: &Str, new: Option<Arc<DeviceTaintRule>>) -> Affected {
        let old = self.taint_rules.set(name.clone(), new.clone());
        if let Some(rule) = &old {
            self.taint_rules_by_pool.remove(&pool_selected_by(rule), name);
        }
        if let Some(rule) = &new {
            self.taint_rules_by_pool.insert(pool_selected_by(rule), name.clone());
        }
        let mut affected = Affected::default();
        for rule in old.iter().chain(&new) {
            let driver = rule.selector.as_ref().and_then(|selector| selector.driver.clone());
            let Some((driver, name)) = driver.zip(pool_selected_by(rule)) else {
                affected.add_reach(&Reach::AllNodes);
                continue;
            };
            if let Some(pool) = self.pools.get(&PoolId { driver, name }) {
                pool.affect_all(&mut affected);
            }
        }
        self.logged(affected)
    }

    pub(super) fn set_claim(&mut self, key: &Key, new: Option<Arc<DeviceClaim>>) -> Affected {
        let before = self.holdings(key);
        let allocation = new.as_ref().and_then(|claim| claim.allocation.as_ref());
        if self.timed_out.get(key).is_some_and(|timed_out| Some(timed_out) != allocation) {
            self.timed_out.remove(key);
        }
        let old = self.claims.set(key.clone(), new.clone());
        if let Some(owner) = old.as_deref().and_then(extended_owner) {
            self.extended_claims.remove(owner, key);
        }
        if let Some(owner) = new.as_deref().and_then(extended_owner) {
            self.extended_claims.insert(owner.clone(), key.clone());
        }
        self.update_ledgers(key, &before)
    }

    pub(super) fn reserve(&mut self, claim: &Key, allocation: Option<Arc<Allocation>>) -> Affected {
        let before = self.holdings(claim);
        self.reserved.set(claim.clone(), allocation);
        self.update_ledgers(claim, &before)
    }

    /// The allocations that count for a claim. From the moment that ours is written until its reservation ends, it
    /// is stored twice, and its shares must still count once.
    fn holdings(&self, claim: &Key) -> SmallVec<[Arc<Allocation>; 2]> {
        let written = self.claims.get(claim).and_then(|claim| claim.allocation.as_ref());
        let mut holdings: SmallVec<_> = written.into_iter().cloned().collect();
        if let Some(reserved) = self.reserved.get(claim)
            && !written.is_some_and(|written| written.occupies_the_same_as(reserved))
        {
            holdings.push(Arc::clone(reserved));
        }
        holdings
    }

    fn update_ledgers(&mut self, claim: &Key, before: &[Arc<Allocation>]) -> Affected {
        let after = self.holdings(claim);
        let mut affected = Affected::default();
        for (allocations, others, direction) in
            [(&after[..], before, Direction::In), (before, &after[..], Direction::Out)]
        {
            for allocation in allocations {
                if others.iter().any(|other| other.occupies_the_same_as(allocation)) {
                    continue;
                }
                for result in allocation.occupied() {
                    self.edit_pool(result.pool_id(), |pool| pool.shift_use(result, direction, &mut affected));
                }
            }
        }
        self.logged(affected)
    }

    fn edit_pool(&mut self, id: PoolId, change: impl FnOnce(&mut Pool)) {
        let pool = Arc::make_mut(self.pools.get_or_insert_with(id.clone(), Arc::default));
        change(pool);
        if pool.is_empty() {
            self.pools.remove(&id);
        }
    }

    fn review_from_afar(&mut self, id: &PoolId, affected: &mut Affected) {
        let seen = self.pools.get(id).and_then(|pool| pool.seen(id, &[], Sight::FROM_AFAR));
        let health = seen.map(|pool| pool.health).unwrap_or_default();
        for (broken, is_broken) in [
            (&mut self.incomplete_from_afar, health.wrong_count.is_some()),
            (&mut self.invalid_from_afar, health.flaw.is_some()),
        ] {
            if broken.contains(id) == is_broken {
                continue;
            }
            if is_broken {
                Arc::make_mut(broken).insert(id.clone());
            } else {
                Arc::make_mut(broken).remove(id);
            }
            affected.add_wide(WideChange::Health);
        }
    }

    /// Logs the wide changes, and leaves the single nodes for the state to log.
    fn logged(&mut self, mut affected: Affected) -> Affected {
        affected.wide.drain(..).for_each(|change| self.wide_log.push(change));
        affected
    }
}
