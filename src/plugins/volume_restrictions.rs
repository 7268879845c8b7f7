//! VolumeRestrictions: disks that two pods on a node cannot share, and ReadWriteOncePod claims.

use super::volume_binding::CLAIM_KINDS;
use super::{
    Cycle, Declaration, Enabled, Eviction, Filter, Filtering, ObjectChange, Overlay, PreFilter, Prepared,
};
use super::{Reads, Reason, Reasons, ResidentCount, Sieve, Wake};
use crate::model::{Disk, DiskKind, Key, Map, Pod, READ_WRITE_ONCE_POD, Str};
use crate::state::{Counts, NodeSet, Slot};

pub(super) const PLUGIN: Declaration = Declaration {
    name: "VolumeRestrictions",
    enabled: Enabled::ByDefault,
    pre_enqueue: None,
    filter: Some(Filtering {
        pre_filter: Some(PreFilter::Checks(pre_filter)),
        prepare,
        reads: Reads::Anything,
        might_pass: None,
    }),
    score: None,
    other_points: &[],
    wakes: &[
        Wake::RoomFreed,
        // A ReadWriteOncePod claim that is given up on one node can be used on any.
        Wake::PodLeft(|_, gone| !gone.volumes.is_empty()),
        Wake::Object(CLAIM_KINDS, ObjectChange::concerns),
    ],
};

const DISK_IN_USE: Reason = Reason::Fixed("node(s) had no available disk", Eviction::CanHelp);
const CLAIM_IN_USE: Reason = Reason::Fixed(
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod",
    Eviction::CanHelp,
);

/// The overlay's sum of pods that use a disk in a way that conflicts with this pod's.
const DISK_CONFLICTS: usize = 0;
/// Its sum of uses of this pod's ReadWriteOncePod claims.
const CLAIM_USERS: usize = 1;

/// The pod's claims, without those of its ephemeral volumes.
pub(super) fn named_claims(pod: &Pod) -> impl Iterator<Item = Key> {
    pod.volume_claims().filter(|(_, is_ephemeral)| !is_ephemeral).map(|(key, _)| key)
}

fn pre_filter(cycle: &Cycle<'_>) -> Result<(), String> {
    match named_claims(cycle.pod).find(|key| cycle.state.storage.claims.get(key).is_none()) {
        Some(key) => Err(format!("persistentvolumeclaim {:?} not found", key.name)),
        None => Ok(()),
    }
}

/// What two pods on a node contend for: a disk or, for RBD, an image as one monitor serves it.
#[derive(PartialEq, Eq, Hash)]
struct Lock<'a> {
    kind: DiskKind,
    id: &'a Str,
    monitor: Option<&'a Str>,
}

fn locks(disk: &Disk) -> Vec<Lock<'_>> {
    let lock = |monitor| Lock { kind: disk.kind, id: &disk.id, monitor };
    match disk.kind {
        DiskKind::Ebs | DiskKind::GcePd | DiskKind::Iscsi => vec![lock(None)],
        DiskKind::Rbd => disk.monitors.iter().map(Some).map(lock).collect(),
        DiskKind::AzureDisk | DiskKind::Cinder | DiskKind::Portworx => Vec::new(),
    }
}

/// Readers may share a disk, except on EBS.
fn is_shareable(disk: &Disk) -> bool {
    disk.read_only && disk.kind != DiskKind::Ebs
}

/// The filter for a pod that has in-tree disks, or a ReadWriteOncePod claim that is in use.
struct Restrictions<'a> {
    cycle: &'a Cycle<'a>,
    /// The pod's locks, and whether it can share each.
    locks: Map<Lock<'a>, bool>,
    /// The nodes on which some pod uses one of the pod's disks, perhaps without conflict.
    suspects: NodeSet,
    disk_holders: ResidentCount,
    /// The pod's ReadWriteOncePod claims, sorted.
    exclusive: Vec<Key>,
    /// How many of those a placed pod uses.
    exclusive_in_use: i64,
}

fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    let storage = &cycle.state.storage;
    let is_exclusive = |key: &Key| {
        storage.claims.get(key).is_some_and(|c| c.access_modes.iter().any(|m| m == READ_WRITE_ONCE_POD))
    };
    let mut exclusive: Vec<_> = named_claims(cycle.pod).filter(is_exclusive).collect();
    exclusive.sort_unstable();
    exclusive.dedup();
    let exclusive_in_use = exclusive.iter().filter(|key| storage.is_claim_used(key)).count() as i64;
    if exclusive_in_use == 0 && cycle.pod.disks().next().is_none() {
        return None;
    }
    let mut own_locks = Map::default();
    for disk in cycle.pod.disks() {
        for lock in locks(disk) {
            *own_locks.entry(lock).or_insert(true) &= is_shareable(disk);
        }
    }
    Some(Box::new(Restrictions {
        cycle,
        locks: own_locks,
        suspects: Counts::holders(cycle.pod.disks().filter_map(|disk| storage.disk_users(disk))),
        disk_holders: ResidentCount::default(),
        exclusive,
        exclusive_in_use,
    }))
}

impl Restrictions<'_> {
    fn shares_disk(&self, other: &Pod) -> bool {
        other.disks().any(|disk| {
            let conflicts = |can_share: &bool| !(*can_share && is_shareable(disk));
            locks(disk).iter().any(|lock| self.locks.get(lock).is_some_and(conflicts))
        })
    }

    fn disk_conflicts(&self, slot: Slot) -> i64 {
        if !self.suspects.contains(slot) {
            return 0;
        }
        self.disk_holders.get(&self.cycle.state.nodes, slot, |other| self.shares_disk(other))
    }
}

impl Filter for Restrictions<'_> {
    fn sift(&self, sieve: &mut Sieve) {
        sieve.judge_each(&self.suspects, |slot| self.judge(slot, Overlay::default()));
        if self.exclusive_in_use > 0 {
            sieve.reject(self.cycle.state.nodes.live(), CLAIM_IN_USE);
        }
    }

    fn judge(&self, slot: Slot, overlay: Overlay<'_>) -> Reasons {
        if self.disk_conflicts(slot) + overlay.sum(DISK_CONFLICTS) > 0 {
            return DISK_IN_USE.into();
        }
        CLAIM_IN_USE.when(self.exclusive_in_use + overlay.sum(CLAIM_USERS) > 0)
    }

    fn sums(&self) -> Option<usize> {
        Some(2)
    }

    fn weigh(&self, _: Slot, other: &Pod, add: &mut dyn FnMut(usize, i64)) {
        add(DISK_CONFLICTS, self.shares_disk(other).into());
        add(
            CLAIM_USERS,
            named_claims(other).filter(|key| self.exclusive.binary_search(key).is_ok()).count() as i64,
        );
    }

    fn details(&self, slot: Slot) -> Vec<String> {
        let residents = self.cycle.state.nodes.residents(slot).iter().map(|resident| &resident.pod);
        let disks = residents
            .filter(|other| self.shares_disk(other))
            .map(|other| format!("would share a disk with pod {}", other.key));
        let used = self.exclusive.iter().filter(|key| self.cycle.state.storage.is_claim_used(key));
        disks.chain(used.map(|key| format!("the ReadWriteOncePod claim {key} is in use"))).collect()
    }
}
