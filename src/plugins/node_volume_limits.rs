//! NodeVolumeLimits: each CSI driver can attach only so many volumes to a node, and none where it is not installed.

use std::collections::BTreeMap;

use super::{
    Cycle, Declaration, Enabled, Eviction, Filter, Filtering, ObjectChange, Overlay, Point, Prepared,
};
use super::{Reads, Reason, Reasons, Sieve, Waiter, Wake};
use crate::model::{Attachment, Disk, Gate, Kind, Map, Pod, Release, Set, Str, driver_of_provisioner};
use crate::state::{Slot, State, Storage};

pub(super) const PLUGIN: Declaration = Declaration {
    name: "NodeVolumeLimits",
    enabled: Enabled::ByDefault,
    pre_enqueue: None,
    filter: Some(Filtering { pre_filter: None, prepare, reads: Reads::Anything, might_pass: None }),
    score: None,
    other_points: &[Point::PreFilter],
    wakes: &[
        Wake::RoomFreed,
        Wake::PodArrived(may_bring_volume),
        // Another pod's claim counts towards the same limit, so a change to anyone's may help.
        Wake::Object(COUNTED_KINDS, ObjectChange::always),
    ],
};

const COUNTED_KINDS: &[Kind] = &[
    Kind::PersistentVolume,
    Kind::PersistentVolumeClaim,
    Kind::StorageClass,
    Kind::CSINode,
    Kind::CSIDriver,
    Kind::VolumeAttachment,
];

const OVER_LIMIT: Reason = Reason::Fixed("node(s) exceed max volume count", Eviction::CanHelp);

/// A volume that another pod has brought to a node takes no further place there, even if the node is at its limit.
fn may_bring_volume(waiter: &Waiter<'_>, arrived: &Pod) -> bool {
    arrived.disks().next().is_some() || arrived.volume_claims().any(|(claim, _)| waiter.uses_claim(&claim))
}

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

/// Whether a pod with a volume of this driver must stay off nodes where the driver is not installed.
fn must_be_installed(state: &State, driver: &Str) -> bool {
    // In 1.35 a driver did not have to ask for this.
    let is_opt_in = state.features.release >= Release::v1(36);
    state.features.gates.is_on(Gate::VolumeLimitScaling)
        && state.storage.drivers.get(driver).is_some_and(|driver| driver.must_be_installed || !is_opt_in)
}

/// The filter for a pod with volumes whose drivers have a limit somewhere, or must be installed.
struct Limits<'a> {
    cycle: &'a Cycle<'a>,
    wanted: Set<Attachment>,
    /// How many of those belong to each driver that has a limit.
    wanted_by_driver: Map<Str, usize>,
    /// The drivers that must be installed, by name, each with the reason for a node that lacks it.
    required: BTreeMap<Str, Reason>,
}

/// A driver that would have more volumes on a node than it can attach.
struct Excess<'a> {
    driver: &'a Str,
    limit: usize,
    total: usize,
}

fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    let storage = &cycle.state.storage;
    if cycle.pod.volumes.is_empty() || (storage.csi_nodes.is_empty() && storage.drivers.is_empty()) {
        return None;
    }
    let wanted: Set<_> = attachments(storage, cycle.pod).collect();
    let (mut wanted_by_driver, mut required) = (Map::default(), BTreeMap::new());
    for Attachment { driver, .. } in &wanted {
        if storage.is_limited(driver) {
            *wanted_by_driver.entry(driver.clone()).or_default() += 1;
        }
        if must_be_installed(cycle.state, driver) {
            // No eviction installs a driver, but upstream tries, and its message shows that.
            let text = format!("{driver} CSI driver is not installed on the node");
            required.insert(driver.clone(), Reason::Worded(text.into(), Eviction::CanHelp));
        }
    }
    if wanted_by_driver.is_empty() && required.is_empty() {
        return None;
    }
    Some(Box::new(Limits { cycle, wanted, wanted_by_driver, required }))
}

impl Limits<'_> {
    /// The entries of `required` that the node lacks.
    fn missing(&self, slot: Slot) -> impl Iterator<Item = (&Str, &Reason)> {
        let state = self.cycle.state;
        self.required.iter().filter(move |(driver, _)| {
            state
                .storage
                .csi_nodes
                .get(state.nodes.name(slot))
                .is_none_or(|node| !node.drivers.contains(driver))
        })
    }

    fn exceeded(&self, slot: Slot, overlay: Overlay<'_>) -> Vec<Excess<'_>> {
        let (nodes, storage) = (&self.cycle.state.nodes, &self.cycle.state.storage);
        let name = nodes.name(slot);
        let Some(csi_node) = storage.csi_nodes.get(name) else { return Vec::new() };
        // Most nodes are far from their limits, and then their volumes need not be listed.
        let added: usize = overlay.added.iter().map(|pod| pod.volumes.len()).sum();
        let most = storage.most_attached(slot, name) + added + self.wanted.len();
        if csi_node.limits.iter().all(|(_, limit)| most <= *limit) {
            return Vec::new();
        }
        let residents = nodes.residents(slot).iter().map(|resident| &*resident.pod);
        let staying = residents.filter(|pod| !overlay.removed.iter().any(|gone| std::ptr::eq(*gone, *pod)));
        let mut used: Set<_> =
            staying.chain(overlay.added.iter().copied()).flat_map(|pod| attachments(storage, pod)).collect();
        // A volume that another pod has brought to the node already costs nothing more.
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
            (gained > 0 && total > *limit).then_some(Excess { driver, limit: *limit, total })
        });
        over.collect()
    }
}

impl Filter for Limits<'_> {
    fn sift(&self, sieve: &mut Sieve) {
        sieve.judge_each(self.cycle.state.nodes.live(), |slot| self.judge(slot, Overlay::default()));
    }

    fn judge(&self, slot: Slot, overlay: Overlay<'_>) -> Reasons {
        if let Some((_, reason)) = self.missing(slot).next() {
            return reason.clone().into();
        }
        OVER_LIMIT.when(!self.exceeded(slot, overlay).is_empty())
    }

    // It keeps no sums, but reads the overlay's pods themselves, since volumes may be shared.
    fn sums(&self) -> Option<usize> {
        Some(0)
    }

    fn details(&self, slot: Slot) -> Vec<String> {
        let mut details = Vec::new();
        let state = self.cycle.state;
        for (driver, _) in self.missing(slot) {
            details.push(match state.storage.csi_nodes.get(state.nodes.name(slot)) {
                Some(_) => format!("needs the CSI driver {driver}, which the node's CSINode does not list"),
                None => format!("needs the CSI driver {driver}, and the node has no CSINode"),
            });
        }
        for Excess { driver, limit, total } in self.exceeded(slot, Overlay::default()) {
            details.push(format!("would have {total} volumes of {driver}, over its limit of {limit}"));
        }
        details
    }
}
