//! Devices, their claims, and which are taken or reserved.

use std::sync::Arc;

use super::collections::{CowMap, MultiMap};
use crate::model::{Allocation, DeviceClaim, DeviceClass, DeviceSlice, Key, Node, PoolId, Reach, Str};

#[derive(Clone, Default)]
pub struct Devices {
    pub classes: CowMap<Str, Arc<DeviceClass>>,
    claims: CowMap<Key, Arc<DeviceClaim>>,
    slices: CowMap<Str, Arc<DeviceSlice>>,
    /// Each pool's slices of every generation, sorted by name.
    pools: CowMap<PoolId, Vec<Arc<DeviceSlice>>>,
    /// Slices by the node that they belong to, or under `None` if they reach further.
    slices_by_node: MultiMap<Option<Str>, Str>,
    /// Allocations that have been chosen and may not have been written yet.
    reserved: CowMap<Key, Arc<Allocation>>,
    holders: CowMap<(PoolId, Str), i32>,
}

/// The current slices of one pool that a node can reach.
pub struct VisiblePool<'a> {
    pub id: &'a PoolId,
    pub slices: Vec<&'a DeviceSlice>,
    pub is_complete: bool,
}

impl Devices {
    pub fn claims(&self) -> &CowMap<Key, Arc<DeviceClaim>> {
        &self.claims
    }

    pub fn slices(&self) -> &CowMap<Str, Arc<DeviceSlice>> {
        &self.slices
    }

    pub fn is_reserved(&self, claim: &Key) -> bool {
        self.reserved.get(claim).is_some()
    }

    pub fn reservations(&self) -> usize {
        self.reserved.len()
    }

    pub fn is_taken(&self, pool: &PoolId, device: &Str) -> bool {
        self.holders.get(&(pool.clone(), device.clone())).is_some()
    }

    pub(super) fn slices_of(&self, pool: &PoolId) -> &[Arc<DeviceSlice>] {
        self.pools.get(pool).map_or(&[], Vec::as_slice)
    }

    pub fn pools_visible_from(&self, node: &Node) -> Vec<VisiblePool<'_>> {
        let reaches = |slice: &DeviceSlice| match &slice.reach {
            Reach::Node(name) => *name == node.name,
            Reach::Selected(selector) => selector.matches(node),
            Reach::AllNodes => true,
        };
        let near = self.slices_by_node.get(&Some(node.name.clone())).chain(self.slices_by_node.get(&None));
        let mut ids: Vec<_> =
            near.filter_map(|name| self.slices.get(name)).filter(|s| reaches(s)).map(|s| &s.pool).collect();
        ids.sort_unstable();
        ids.dedup();
        let pools = ids.into_iter().map(|id| {
            let newest = self.slices_of(id).iter().map(|slice| slice.generation).max();
            let current = || self.slices_of(id).iter().filter(|slice| Some(slice.generation) == newest);
            let is_complete = current().next().is_some_and(|slice| slice.slices_in_pool == current().count());
            VisiblePool {
                id,
                slices: current().map(|slice| &**slice).filter(|slice| reaches(slice)).collect(),
                is_complete,
            }
        });
        pools.filter(|pool| !pool.slices.is_empty()).collect()
    }

    pub(super) fn set_slice(
        &mut self,
        name: &Str,
        new: Option<Arc<DeviceSlice>>,
    ) -> Option<Arc<DeviceSlice>> {
        let old = self.slices.set(name.clone(), new.clone());
        for (slice, is_present) in old.iter().map(|old| (old, false)).chain(new.iter().map(|new| (new, true)))
        {
            let node = if let Reach::Node(node) = &slice.reach { Some(node.clone()) } else { None };
            self.slices_by_node.set(node, name.clone(), is_present);
            let pool = self.pools.get_or_insert_with(slice.pool.clone(), Vec::new);
            pool.retain(|other| other.name != *name);
            if is_present {
                pool.insert(pool.partition_point(|other| other.name < *name), Arc::clone(slice));
            } else if pool.is_empty() {
                self.pools.remove(&slice.pool);
            }
        }
        old
    }

    /// Returns the pools in which a device was taken or freed.
    fn rehold(&mut self, old: Option<&Allocation>, new: Option<&Allocation>) -> Vec<PoolId> {
        let mut changed = Vec::new();
        for (allocation, by) in [(new, 1), (old, -1)] {
            for device in allocation.into_iter().flat_map(Allocation::occupied) {
                let id = (device.pool_id(), device.device.clone());
                let holders = self.holders.get_or_insert_with(id.clone(), || 0);
                *holders += by;
                if *holders == by.max(0) {
                    changed.push(device.pool_id());
                }
                if *holders == 0 {
                    self.holders.remove(&id);
                }
            }
        }
        changed.dedup();
        changed
    }

    pub(super) fn set_claim(&mut self, key: Key, new: Option<Arc<DeviceClaim>>) -> Vec<PoolId> {
        let old = self.claims.set(key, new.clone());
        self.rehold(
            old.as_ref().and_then(|c| c.allocation.as_ref()),
            new.as_ref().and_then(|c| c.allocation.as_ref()),
        )
    }

    pub(super) fn reserve(&mut self, claim: Key, allocation: Option<Arc<Allocation>>) -> Vec<PoolId> {
        let old = self.reserved.set(claim, allocation.clone());
        self.rehold(old.as_deref(), allocation.as_deref())
    }
}
