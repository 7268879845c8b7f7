//! Every kind that the read-only commands read.

use super::workloads::custom;
use crate::model::Kind;

/// Kinds of Kubernetes' own that the scheduler never watches, but that decide which pods it sees.
const UNWATCHED: [ReadKind; 8] = [
    ReadKind::namespaced(&["apps/v1"], "Deployment", "deployments"),
    ReadKind::namespaced(&["apps/v1"], "DaemonSet", "daemonsets"),
    ReadKind::namespaced(&["batch/v1"], "Job", "jobs"),
    ReadKind::namespaced(&["batch/v1"], "CronJob", "cronjobs"),
    ReadKind::namespaced(&["v1"], "LimitRange", "limitranges"),
    ReadKind::namespaced(&["v1"], "ResourceQuota", "resourcequotas"),
    ReadKind::namespaced(&["resource.k8s.io/v1"], "ResourceClaimTemplate", "resourceclaimtemplates"),
    ReadKind::global(&["node.k8s.io/v1"], "RuntimeClass", "runtimeclasses"),
];

/// A kind, and where an API server keeps it.
#[derive(Clone, Copy)]
pub struct ReadKind {
    /// The preferred one is first.
    pub api_versions: &'static [&'static str],
    pub name: &'static str,
    pub plural: &'static str,
    pub is_namespaced: bool,
    /// Some clusters do not serve it.
    pub is_optional: bool,
    pub(super) watched: Option<Kind>,
}

impl ReadKind {
    const fn namespaced(versions: &'static [&'static str], name: &'static str, plural: &'static str) -> Self {
        Self { api_versions: versions, name, plural, is_namespaced: true, is_optional: false, watched: None }
    }

    const fn global(versions: &'static [&'static str], name: &'static str, plural: &'static str) -> Self {
        Self { is_namespaced: false, ..Self::namespaced(versions, name, plural) }
    }

    /// A kind that an operator installs.
    pub(super) const fn custom(
        versions: &'static [&'static str],
        name: &'static str,
        plural: &'static str,
    ) -> Self {
        Self { is_optional: true, ..Self::namespaced(versions, name, plural) }
    }

    /// In the order in which a cluster is read.
    pub fn all() -> impl Iterator<Item = Self> {
        let watched = Kind::ALL.iter().filter(|kind| **kind != Kind::FinishedPod).map(|kind| Self {
            api_versions: kind.api_versions(),
            name: kind.name(),
            plural: kind.plural(),
            is_namespaced: kind.is_namespaced(),
            is_optional: !kind.is_required(),
            watched: Some(*kind),
        });
        watched.chain(UNWATCHED).chain(custom::KINDS)
    }

    /// The kind that a manifest's `apiVersion` and `kind` name.
    pub(super) fn find(api_version: &str, name: &str) -> Option<Self> {
        Self::all().find(|kind| kind.name == name && kind.api_versions.contains(&api_version))
    }

    /// As roles and kubectl spell it, such as `deployments.apps`.
    pub fn resource(self) -> String {
        match self.api_versions[0].split_once('/') {
            Some((group, _)) => format!("{}.{group}", self.plural),
            None => self.plural.into(),
        }
    }
}

/// Whether the API group belongs to Kubernetes itself, so that an unknown kind in it is probably a slip.
pub(super) fn is_builtin(api_version: &str) -> bool {
    !api_version.contains('.') || api_version.contains(".k8s.io/")
}
