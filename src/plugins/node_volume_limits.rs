//! NodeVolumeLimits: each CSI driver can attach only so many volumes to a node.

use super::{
    Cycle, Declaration, Enabled, Eviction, Filter, Filtering, ObjectChange, Overlay, Point, Prepared,
};
use super::{Reads, Reason, Reasons, Sieve, Wake};
use crate::model::{Attachment, Disk, Kind, Map, Pod, Set, Str, driver_of_provisioner};
use crate::state::{Slot, Storage};

pub(super) const PLUGIN: Declaration = Declaration {
    name: "NodeVolumeLimits",
    enabled: Enabled::ByDefault,
    pre_enqueue: None,
    filter: Some(Filtering { pre_filter: None, prepare, reads: Reads::Anything, might_pass: None }),
    score: None,
    other_points: &[Point::PreFilter],
    // Another pod's claim counts towards the same limit, so a change to anyone's may help.
    wakes: &[Wake::RoomFreed, Wake::Object(COUNTED_KINDS, ObjectChange::always)],
};

const COUNTED_KINDS: &[Kind] = &[
    Kind::PersistentVolume,
    Kind::PersistentVolumeClaim,
    Kind::StorageClass,
    Kind::CSINode,
    Kind::VolumeAttachment,
];

const OVER_LIMIT: Reason = Reason::Fixed("node(s) exceed max volume count", Eviction::CanHelp);

/// The pod's volumes as drivers count them. A claim without a volume counts as one that its class's provisioner will make.
fn attachments<'a>(storage: &'a Storage, pod: &'a Pod) -> impl Iterator<Item = Attachment> {
    let claimed = pod.volume_claims().filter_map(|(key, _)| {
        let claim = storage.claims.get(&key)?;
        if let Some(volume) = claim.volume_name.as_ref().and_then(|name| storage.volumes().get(name)) {
            return volume.attachment.clone();
        }
        let driver = driver_of_provisioner(&storage.classes.get(&claim.flavor.class)?.provisioner);
        Some(Attachment { driver: driver.into(), handle: format!("\0{key}").into() })
    });
    claimed.chain(pod.disks().filter_map(Disk::attachment))
}

/// Whether some node limits the driver of one of the pod's volumes.
pub(super) fn applies_to(storage: &Storage, pod: &Pod) -> bool {
    attachments(storage, pod).any(|volume| storage.is_limited(&volume.driver))
}

struct Limits<'a> {
    cycle: &'a Cycle<'a>,
    wanted: Set<Attachment>,
    wanted_by_driver: Map<Str, usize>,
}

fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    let storage = &cycle.state.storage;
    if cycle.pod.volumes.is_empty() || storage.csi_nodes.is_empty() {
        return None;
    }
    let wanted: Set<_> = attachments(storage, cycle.pod).collect();
    let mut wanted_by_driver = Map::default();
    for volume in wanted.iter().filter(|volume| storage.is_limited(&volume.driver)) {
        *wanted_by_driver.entry(volume.driver.clone()).or_default() += 1;
    }
    if wanted_by_driver.is_empty() {
        return None;
    }
    Some(Box::new(Limits { cycle, wanted, wanted_by_driver }))
}

impl Limits<'_> {
    /// Each driver whose limit the pod would pass, with the limit and the volumes needed.
    fn exceeded(&self, slot: Slot, overlay: Overlay<'_>) -> Vec<(&Str, usize, usize)> {
        let (nodes, storage) = (&self.cycle.state.nodes, &self.cycle.state.storage);
        let name = nodes.name(slot);
        let Some(csi_node) = storage.csi_nodes.get(name) else { return Vec::new() };
        let added: usize = overlay.added.iter().map(|pod| pod.volumes.len()).sum();
        let most = storage.most_attached(slot, name) + added + self.wanted.len();
        if csi_node.limits.iter().all(|(_, limit)| most <= *limit) {
            return Vec::new();
        }
        let residents = nodes.residents(slot).iter().map(|resident| &*resident.pod);
        let staying = residents.filter(|pod| !overlay.removed.iter().any(|gone| std::ptr::eq(*gone, *pod)));
        let mut used: Set<_> =
            staying.chain(overlay.added.iter().copied()).flat_map(|pod| attachments(storage, pod)).collect();
        let shared: Vec<_> = used.iter().filter_map(|volume| self.wanted.get(volume)).collect();
        used.extend(storage.attachments_on(name).filter_map(|attachment| {
            let volume = storage.volumes().get(attachment.volume.as_ref()?).filter(|volume| volume.is_csi)?;
            Some(Attachment {
                driver: attachment.driver.clone(),
                handle: volume.attachment.as_ref()?.handle.clone(),
            })
        }));
        let over = csi_node.limits.iter().filter_map(|(driver, limit)| {
            let gained = self.wanted_by_driver.get(driver)?
                - shared.iter().filter(|volume| volume.driver == *driver).count();
            let total = gained + used.iter().filter(|volume| volume.driver == *driver).count();
            (gained > 0 && total > *limit).then_some((driver, *limit, total))
        });
        over.collect()
    }
}

impl Filter for Limits<'_> {
    fn sift(&self, sieve: &mut Sieve) {
        sieve.judge_each(self.cycle.state.nodes.live(), |slot| self.judge(slot, Overlay::default()));
    }

    fn judge(&self, slot: Slot, overlay: Overlay<'_>) -> Reasons {
        OVER_LIMIT.when(!self.exceeded(slot, overlay).is_empty())
    }

    fn sums(&self) -> Option<usize> {
        Some(0)
    }

    fn details(&self, slot: Slot) -> Vec<String> {
        let describe = |(driver, limit, total)| {
            format!("would have {total} volumes of {driver}, over its limit of {limit}")
        };
        self.exceeded(slot, Overlay::default()).into_iter().map(describe).collect()
    }
}
