//! The volumes of a pod that bear on where it may run.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Str;

/// A volume that limits where its pod may run.
#[derive(Clone, Debug, PartialEq)]
pub enum PodVolume {
    /// A PersistentVolumeClaim. That of an ephemeral volume is made for the pod, which must own it.
    Claim {
        name: Str,
        is_ephemeral: bool,
    },
    Disk(Disk),
}

/// The in-tree volume plugins whose disks can conflict, or count against a node's limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DiskKind {
    Ebs,
    GcePd,
    AzureDisk,
    Cinder,
    Portworx,
    Iscsi,
    Rbd,
}

/// Each in-tree kind that has moved to CSI, with its old plugin name and its driver.
const MIGRATED: [(DiskKind, &str, &str); 5] = [
    (DiskKind::Ebs, "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    (DiskKind::GcePd, "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    (DiskKind::AzureDisk, "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    (DiskKind::Cinder, "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    (DiskKind::Portworx, "kubernetes.io/portworx-volume", "pxd.portworx.com"),
];

/// The CSI driver that serves a storage class's provisioner.
pub fn driver_of_provisioner(provisioner: &str) -> &str {
    MIGRATED.iter().find(|(_, plugin, _)| *plugin == provisioner).map_or(provisioner, |(_, _, driver)| driver)
}

/// A volume of an in-tree plugin, which a pod or a PersistentVolume names directly.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Disk {
    pub kind: DiskKind,
    /// Identifies the disk among those of its kind.
    pub id: Str,
    /// For RBD only. Two images of one name are the same disk only if they share a monitor.
    pub monitors: Vec<Str>,
    pub read_only: bool,
}

/// One volume as a CSI driver counts it against a node's limit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attachment {
    pub driver: Str,
    pub handle: Str,
}

impl Disk {
    /// How the disk counts against a node's limit, if its plugin has moved to CSI.
    pub(crate) fn attachment(&self) -> Option<Attachment> {
        let (_, _, driver) = MIGRATED.iter().find(|(kind, ..)| *kind == self.kind)?;
        // An EBS volume may be written as aws://ZONE/ID.
        let handle = if self.kind == DiskKind::Ebs { self.id.rsplit('/').next()? } else { &self.id };
        Some(Attachment { driver: Str::new_static(driver), handle: handle.into() })
    }
}

/// The fields of a pod's volume, which a PersistentVolume's spec shares.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct VolumeWire {
    name: Str,
    persistent_volume_claim: Option<Box<SourceWire>>,
    ephemeral: Option<IgnoredAny>,
    image: Option<Box<ImageWire>>,
    aws_elastic_block_store: Option<Box<SourceWire>>,
    gce_persistent_disk: Option<Box<SourceWire>>,
    azure_disk: Option<Box<SourceWire>>,
    cinder: Option<Box<SourceWire>>,
    portworx_volume: Option<Box<SourceWire>>,
    iscsi: Option<Box<SourceWire>>,
    rbd: Option<Box<SourceWire>>,
}

/// Any one volume source. Each names its disk or claim in a different field, and all are read as `id`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SourceWire {
    #[serde(alias = "claimName", alias = "volumeID", alias = "pdName", alias = "diskURI")]
    #[serde(alias = "iqn", alias = "image")]
    id: Str,
    pool: Option<Str>,
    monitors: Vec<Str>,
    read_only: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ImageWire {
    reference: Str,
}

impl VolumeWire {
    /// The image that the volume mounts, with its tag.
    pub(super) fn image(&self) -> Option<Str> {
        self.image.as_ref().map(|image| super::container::tagged(&image.reference))
    }

    pub(super) fn into_volume(self, pod_name: &str) -> Option<PodVolume> {
        if let Some(claim) = self.persistent_volume_claim {
            return Some(PodVolume::Claim { name: claim.id, is_ephemeral: false });
        }
        if self.ephemeral.is_some() {
            return Some(PodVolume::Claim {
                name: format!("{pod_name}-{}", self.name).into(),
                is_ephemeral: true,
            });
        }
        self.into_disk().map(PodVolume::Disk)
    }

    pub(super) fn into_disk(self) -> Option<Disk> {
        let sources = [
            (DiskKind::Ebs, self.aws_elastic_block_store),
            (DiskKind::GcePd, self.gce_persistent_disk),
            (DiskKind::AzureDisk, self.azure_disk),
            (DiskKind::Cinder, self.cinder),
            (DiskKind::Portworx, self.portworx_volume),
            (DiskKind::Iscsi, self.iscsi),
            (DiskKind::Rbd, self.rbd),
        ];
        let (kind, source) = sources.into_iter().find_map(|(kind, source)| Some((kind, source?)))?;
        let id = match kind {
            DiskKind::Rbd => format!("{}/{}", source.pool.as_deref().unwrap_or("rbd"), source.id).into(),
            _ => source.id,
        };
        Some(Disk { kind, id, monitors: source.monitors, read_only: source.read_only })
    }
}
