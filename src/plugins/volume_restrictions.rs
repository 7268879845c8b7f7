//! VolumeRestrictions: disks that two pods on a node cannot share, and ReadWriteOncePod claims.

use super::{Cycle, Filter, Overlay, Prepared, Reason, Reasons, Sieve};
use crate::model::{Key, Pod, READ_WRITE_ONCE_POD};
use crate::state::{Counts, Slot};

const DISK_CONFLICTS: usize = 0;
const CLAIM_USERS: usize = 1;

pub(super) fn named_claims(pod: &Pod) -> impl Iterator<Item = Key> {
    pod.volume_claims().filter(|(_, is_ephemeral)| !is_ephemeral).map(|(key, _)| key)
}

pub fn pre_filter(cycle: &Cycle<'_>) -> Result<(), String> {
    match named_claims(cycle.pod).find(|key| cycle.state.storage.claims.get(key).is_none()) {
        Some(key) => Err(format!("persistentvolumeclaim {:?} not found", key.name)),
        None => Ok(()),
    }
}

struct Restrictions<'a> {
    cycle: &'a Cycle<'a>,
    exclusive: Vec<Key>,
    exclusive_in_use: i64,
}

pub fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    let storage = &cycle.state.storage;
    let is_exclusive = |key: &Key| {
        storage.claims.get(key).is_some_and(|c| c.access_modes.iter().any(|m| m == READ_WRITE_ONCE_POD))
    };
    let mut exclusive: Vec<_> = named_claims(cycle.pod).filter(is_exclusive).collect();
    exclusive.sort_unstable();
    exclusive.dedup();
    let exclusive_in_use = exclusive.iter().filter(|key| storage.is_claim_used(key)).count() as i64;
    let applies = exclusive_in_use > 0 || cycle.pod.disks().next().is_some();
    applies.then(|| Box::new(Restrictions { cycle, exclusive, exclusive_in_use }) as _)
}

impl Restrictions<'_> {
    fn shares_disk(&self, other: &Pod) -> bool {
        self.cycle.pod.disks().any(|disk| other.disks().any(|used| disk.conflicts_with(used)))
    }

    fn disk_users(&self) -> impl Iterator<Item = &Counts> {
        self.cycle.pod.disks().filter_map(|disk| self.cycle.state.storage.disk_users(disk))
    }

    fn disk_holders(&self, slot: Slot) -> impl Iterator<Item = &Pod> {
        let is_suspect = self.disk_users().any(|users| users.get(slot) > 0);
        let residents = if is_suspect { self.cycle.state.nodes.residents(slot) } else { &[] };
        residents.iter().map(|resident| &*resident.pod).filter(|other| self.shares_disk(other))
    }
}

impl Filter for Restrictions<'_> {
    fn sift(&self, sieve: &mut Sieve) {
        sieve.judge_each(&Counts::holders(self.disk_users()), |slot| self.judge(slot, Overlay::default()));
        if self.exclusive_in_use > 0 {
            sieve.reject(self.cycle.state.nodes.live(), Reason::ClaimInUse);
        }
    }

    fn judge(&self, slot: Slot, overlay: Overlay<'_>) -> Reasons {
        let reason = if self.disk_holders(slot).count() as i64 + overlay.sum(DISK_CONFLICTS) > 0 {
            Some(Reason::DiskConflict)
        } else {
            (self.exclusive_in_use + overlay.sum(CLAIM_USERS) > 0).then_some(Reason::ClaimInUse)
        };
        reason.into_iter().collect()
    }

    fn sums(&self) -> Option<usize> {
        Some(2)
    }

    fn weigh(&self, _: Slot, other: &Pod, add: &mut dyn FnMut(usize, i64)) {
        add(DISK_CONFLICTS, self.shares_disk(other).into());
        add(CLAIM_USERS, named_claims(other).filter(|key| self.exclusive.contains(key)).count() as i64);
    }

    fn details(&self, slot: Slot) -> Vec<String> {
        let disks = self.disk_holders(slot).map(|other| format!("would share a disk with pod {}", other.key));
        let used = self.exclusive.iter().filter(|key| self.cycle.state.storage.is_claim_used(key));
        disks.chain(used.map(|key| format!("the ReadWriteOncePod claim {key} is in use"))).collect()
    }
}
