//! What each node offers and what its pods take, as one column for each resource.

use super::collections::{CowMap, CowVec, Slot};
use crate::model::{CPU, Demand, MEMORY, PODS, Resources, Str};

/// One resource on every node. Both columns are indexed by slot.
#[derive(Clone, Default)]
pub struct Account {
    pub allocatable: CowVec<i64>,
    /// The sum over the node's pods. On overflow it sticks at `i64::MAX`, until the node is summed afresh.
    pub requested: CowVec<i64>,
    /// How many nodes list the resource.
    listings: usize,
}

/// An [`Account`] for each resource. Columns let a filter or a score go through all the nodes with vector
/// instructions.
#[derive(Clone, Default)]
pub struct Ledger {
    pub cpu: Account,
    pub memory: Account,
    pub pods: Account,
    /// Requested CPU and memory, in that order, as the NodeResourcesFit score counts them: with a default
    /// amount for each container that requests none.
    pub scored: [CowVec<i64>; 2],
    /// The other resources. Only those that some node lists are here, so that pods cannot add columns.
    others: CowMap<Str, Account>,
    /// All zeros. It stands in for any resource that no node lists.
    unknown: Account,
    /// The eight columns that nearly every pod reads, once more by node. Columns suit a pass over all nodes, but
    /// for a few scattered ones they cost eight cache misses each, where a row costs one.
    rows: CowVec<Row>,
}

/// One node's entries in [`Ledger::common_columns`], which fill one cache line.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(crate) struct Row(pub [i64; 8]);

/// How many of the common columns, counting from the first, a pod's arrival or departure changes.
const CHANGED_BY_PODS: usize = 5;

impl Ledger {
    #[inline(always)]
    pub(crate) fn common_columns(&self) -> [&CowVec<i64>; 8] {
        let Self { cpu, memory, pods, scored, .. } = self;
        [
            &cpu.requested,
            &memory.requested,
            &pods.requested,
            &scored[0],
            &scored[1],
            &cpu.allocatable,
            &memory.allocatable,
            &pods.allocatable,
        ]
    }

    #[inline(always)]
    pub(crate) fn row(&self, slot: Slot) -> &Row {
        &self.rows[slot]
    }

    /// Whether the node's pods ask for more CPU, memory or places than it has.
    pub(crate) fn is_overfilled(&self, slot: Slot) -> bool {
        let [cpu, memory, pods, _, _, all_cpu, all_memory, all_pods] = self.rows[slot].0;
        cpu > all_cpu || memory > all_memory || pods > all_pods
    }

    /// Copies the node's entries in the first `count` of the common columns to its row.
    fn update_row(&mut self, slot: Slot, count: usize) {
        let mut row = self.rows[slot];
        for (entry, column) in row.0.iter_mut().zip(self.common_columns()).take(count) {
            *entry = column[slot];
        }
        *self.rows.get_mut(slot) = row;
    }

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

    /// Rewrites a node's entries from scratch. `old` and `new` are what it offered and now offers, and
    /// `demands` are those of its pods.
    pub(super) fn restate<'a>(
        &mut self,
        slot: Slot,
        old: &Resources,
        new: &Resources,
        demands: impl Iterator<Item = &'a Demand>,
    ) {
        // The new listings are counted first, so that an account which the node keeps is not dropped in between.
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
        self.update_row(slot, self.common_columns().len());
        for demand in demands {
            self.shift(slot, demand, 1);
        }
    }

    /// Adds one pod if `sign` is 1, and takes it away if it is -1. Returns false if one of the node's sums
    /// had overflowed, in which case subtracting is wrong and the caller must restate the node.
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
        self.update_row(slot, CHANGED_BY_PODS);
        is_exact
    }
}
