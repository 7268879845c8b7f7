//! Whether the engine knows enough of the cluster to schedule.

use crate::model::{Features, Kind, Set};

/// Where the engine's view of the cluster stands, as the watches report on their kinds.
#[derive(Debug, PartialEq)]
pub(super) enum Readiness {
    /// The first lists are being read. A required kind is awaited until it is current. An optional kind is awaited
    /// only until its first report, so that one which is out of reach holds nothing up.
    Syncing {
        awaited: Set<Kind>,
    },
    InSync,
    /// The watch of nodes or of pods broke, so a decision could overfill a node. Whatever broke it has probably
    /// broken the others too, so scheduling resumes only once every required kind has caught up.
    Paused,
}

impl Readiness {
    pub fn new() -> Self {
        Self::Syncing { awaited: Kind::ALL.iter().copied().collect() }
    }

    /// Takes a report on `kind`, which `features` already reflects.
    pub fn update(&mut self, kind: Kind, features: &Features) {
        if let Self::Syncing { awaited } = self {
            if !kind.is_required() || features.sees(kind) {
                awaited.remove(&kind);
            }
            if !awaited.is_empty() {
                return;
            }
        }
        if Kind::ALL.iter().all(|kind| !kind.is_required() || features.sees(*kind)) {
            *self = Self::InSync;
        } else if !features.sees(Kind::Node) || !features.sees(Kind::Pod) {
            *self = Self::Paused;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Visibility::{Current, Forbidden, Interrupted};

    #[test]
    fn scheduling_pauses_for_nodes_and_pods_and_resumes_with_every_required_kind() {
        let (mut readiness, mut features) = (Readiness::new(), Features::default());
        let mut schedules_after = |kind, visibility| {
            features.set_visibility(kind, visibility);
            readiness.update(kind, &features);
            readiness == Readiness::InSync
        };
        assert!(!schedules_after(Kind::Service, Interrupted));
        for kind in Kind::ALL.iter().filter(|kind| **kind != Kind::Service) {
            assert!(!schedules_after(*kind, if kind.is_required() { Current } else { Forbidden }));
        }
        assert!(schedules_after(Kind::Service, Current));
        assert!(schedules_after(Kind::PersistentVolume, Interrupted));
        assert!(!schedules_after(Kind::Pod, Interrupted));
        assert!(!schedules_after(Kind::Pod, Current));
        assert!(schedules_after(Kind::PersistentVolume, Current));
    }
}
