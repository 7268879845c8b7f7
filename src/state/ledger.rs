//! What each node offers and what its pods take, as one column for each resource.

use super::collections::{CowMap, CowVec, Slot};
use crate::model::{CPU, Demand, MEMORY, PODS, Resources, Str};

#[derive(Clone, Default)]
pub struct Account {
    pub allocatable: CowVec<i64>,
    /// Sticks at `i64::MAX` on overflow, until the node is summed afresh.
    pub requested: CowVec<i64>,
    /// How many nodes list the resource.
    listings: usize,
}

#[derive(Clone, Default)]
pub struct Ledger {
    pub cpu: Account,
    pub memory: Account,
    pub pods: Account,
    /// CPU and memory with the stand-ins that the NodeResourcesFit score uses for absent requests.
    pub scored: [CowVec<i64>; 2],
    /// Only resources that some node lists, so that pods cannot add columns.
    others: CowMap<Str, Account>,
    unknown: Account,
}

impl Ledger {
    pub fn account(&self, name: &str) -> &Account {
        match name {
            CPU => &self.cpu,
            MEMORY => &self.memory,
            PODS => &self.pods,
            _ => self.others.get(name).unwrap_or(&self.unknown),
        }
    }

    /// Whether the account stands in for a resource that no node lists.
    pub(crate) fn is_unknown(&self, account: &Account) -> bool {
        std::ptr::eq(account, &self.unknown)
    }

    /// Rewrites a node's entries from scratch.
    pub(super) fn restate<'a>(
        &mut self,
        slot: Slot,
        old: &Resources,
        new: &Resources,
        demands: impl Iterator<Item = &'a Demand>,
    ) {
        for (resources, by) in [(new, 1), (old, -1)] {
            for (name, _) in resources.others.iter().filter(|(name, _)| name != PODS) {
                let account = self.others.get_or_insert_with(name.clone(), || self.unknown.clone());
                *account.allocatable.get_mut(slot) = new.get(name);
                *account.requested.get_mut(slot) = 0;
                account.listings = account.listings.saturating_add_signed(by);
                if account.listings == 0 {
                    self.others.remove(name);
                }
            }
        }
        for (account, name) in [(&mut self.cpu, CPU), (&mut self.memory, MEMORY), (&mut self.pods, PODS)] {
            *account.allocatable.get_mut(slot) = new.get(name);
            *account.requested.get_mut(slot) = 0;
        }
        self.scored.iter_mut().for_each(|column| *column.get_mut(slot) = 0);
        for demand in demands {
            self.shift(slot, demand, 1);
        }
    }

    /// Adds or takes away one pod. Returns false if a sum has overflowed, and so cannot be undone.
    pub(super) fn shift(&mut self, slot: Slot, demand: &Demand, sign: i64) -> bool {
        let mut is_exact = true;
        let mut shift = |column: &mut CowVec<i64>, amount: i64| {
            let sum = column.get_mut(slot);
            is_exact &= *sum != i64::MAX;
            *sum = sum.saturating_add(sign * amount);
        };
        shift(&mut self.pods.requested, 1);
        shift(&mut self.cpu.requested, demand.requests.cpu);
        shift(&mut self.memory.requested, demand.requests.memory);
        shift(&mut self.scored[0], demand.scored_placed[0]);
        shift(&mut self.scored[1], demand.scored_placed[1]);
        for (name, amount) in &demand.requests.others {
            // A node that offers none of a resource refuses every request for it, whatever its pods take.
            if let Some(account) = self.others.get_mut(name).filter(|account| account.allocatable[slot] > 0) {
                shift(&mut account.requested, *amount);
            }
        }
        is_exact
    }
}
