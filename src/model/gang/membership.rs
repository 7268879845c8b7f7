//! What a pod says about the gang that it belongs to.

use serde::Deserialize;

use super::{GangForm, GangId};
use crate::model::{HOSTNAME_LABEL, Key, Labels, Meta, Str, internable};

const COSCHEDULING_LABEL: &str = "scheduling.x-k8s.io/pod-group";
const NAME_LABEL: &str = "pod-group.scheduling.sigs.k8s.io/name";
/// States the minimum of a gang that has no PodGroup.
pub const MIN_AVAILABLE_LABEL: &str = "pod-group.scheduling.sigs.k8s.io/min-available";
const ROLE_LABEL: &str = "volcano.sh/task-spec";
/// Kueue puts this on every pod that it manages for topology. Its older releases use [`KUEUE_TOPOLOGY_LABEL`].
const KUEUE_POD_SET_LABEL: &str = "kueue.x-k8s.io/podset";
const KUEUE_TOPOLOGY_LABEL: &str = "kueue.x-k8s.io/tas";

/// A pod's place in a gang. Most members of one gang share one copy.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Membership {
    pub gang: GangId,
    /// Its task, such as `worker`. Volcano's groups can have a minimum for each.
    pub role: Option<Str>,
    /// Its [`MIN_AVAILABLE_LABEL`] as written, so that a bad value can be quoted.
    pub min_available: Option<Str>,
    pub topology: TopologyWish,
    /// Its `spec.priority`. The engine raises [`Pod::priority`](crate::model::Pod::priority) to the gang's.
    pub own_priority: i32,
    /// When the pod was created, in Unix seconds. It is kept only if no PodGroup gives the gang an age.
    pub created: Option<i64>,
    /// Its `status.phase`, by which the group's status counts it.
    pub phase: Str,
}
internable!(Membership);

/// What a member's annotations ask of the gang's place in the network.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopologyWish {
    None,
    /// Each is the key of a node label. The members must share a value of one, and should share one of the other.
    Levels {
        required: Option<Str>,
        preferred: Option<Str>,
    },
    /// Kueue has chosen the domain and put it in the pod's `nodeSelector`, so there is nothing left to choose.
    ChosenByKueue,
}

/// A pod's `spec.schedulingGroup`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::model) struct SchedulingGroup {
    pod_group_name: Option<Str>,
}

/// A pod can name several gangs. Volcano's comes last, because its controller gives one to every pod of its own.
pub(super) fn gang_of(metadata: &Meta, group: Option<&SchedulingGroup>) -> Option<GangId> {
    let names = [
        (GangForm::Upstream, group.and_then(|group| group.pod_group_name.as_ref())),
        (GangForm::Coscheduling, metadata.labels.get(COSCHEDULING_LABEL)),
        (GangForm::Labels, metadata.labels.get(NAME_LABEL)),
        (GangForm::Volcano, metadata.annotations.group_name.as_ref()),
    ];
    for (form, name) in names {
        if let Some(name) = name.filter(|name| !name.is_empty()) {
            return Some(GangId { form, key: Key::new(metadata.namespace.clone(), name.clone()) });
        }
    }
    None
}

pub(super) fn role_of(metadata: &Meta) -> Option<Str> {
    metadata.annotations.task.as_ref().or_else(|| metadata.labels.get(ROLE_LABEL)).cloned()
}

impl TopologyWish {
    fn read(metadata: &Meta, node_selector: &Labels) -> Self {
        let (labels, annotations) = (&metadata.labels, &metadata.annotations);
        let (required, preferred) = (&annotations.required_topology, &annotations.preferred_topology);
        let names_a_level = required.is_some() || preferred.is_some();
        let is_kueues = annotations.kueue_workload.is_some() || labels.get(KUEUE_POD_SET_LABEL).is_some();
        let is_pinned = node_selector.get(HOSTNAME_LABEL).is_some();
        if labels.get(KUEUE_TOPOLOGY_LABEL).is_some() || (is_kueues && (names_a_level || is_pinned)) {
            Self::ChosenByKueue
        } else if names_a_level {
            Self::Levels { required: required.clone(), preferred: preferred.clone() }
        } else {
            Self::None
        }
    }
}

impl Membership {
    /// `None` for a pod that names no gang.
    pub(in crate::model) fn read(
        metadata: &Meta,
        group: Option<&SchedulingGroup>,
        node_selector: &Labels,
        priority: i32,
        phase: &str,
    ) -> Option<Self> {
        let gang = gang_of(metadata, group)?;
        let has_no_group = gang.form == GangForm::Labels;
        Some(Self {
            gang,
            role: role_of(metadata),
            min_available: metadata.labels.get(MIN_AVAILABLE_LABEL).cloned(),
            topology: TopologyWish::read(metadata, node_selector),
            own_priority: priority,
            created: has_no_group.then(|| metadata.created()),
            phase: phase.into(),
        })
    }

    /// Whether the two ask the same of a plan.
    pub(crate) fn asks_like(&self, other: &Self) -> bool {
        (&self.gang, &self.role, &self.min_available, &self.topology)
            == (&other.gang, &other.role, &other.min_available, &other.topology)
    }

    /// The minimum that the pod's label states, if that is a positive number.
    pub fn minimum(&self) -> Option<usize> {
        let minimum: u32 = self.min_available.as_ref()?.parse().ok()?;
        (minimum > 0).then_some(minimum as usize)
    }
}
