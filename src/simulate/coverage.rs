//! How much of the cluster the input shows. An answer that leans on a missing part must say so.

use std::collections::BTreeSet;

use super::{Doubt, Warning};
use crate::model::{Release, Str};

#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// The kinds of which the input has an object, or that were listed and had none.
    pub kinds: BTreeSet<Str>,
    /// The resources that the reader was forbidden to list in all namespaces.
    pub forbidden: Vec<String>,
    /// The one namespace whose pods the reader could list, if not all.
    pub only_namespace: Option<Str>,
    /// The release that the API server stated.
    pub release: Option<Release>,
    /// Some nodes or pods came from a real cluster, so there may well be more where they came from.
    pub(super) is_real: bool,
}

impl Coverage {
    pub(super) fn merge(&mut self, other: Self) {
        self.kinds.extend(other.kinds);
        self.forbidden.extend(other.forbidden);
        self.only_namespace = self.only_namespace.take().or(other.only_namespace);
        self.release = self.release.or(other.release);
        self.is_real |= other.is_real;
    }

    pub(super) fn has(&self, kind: &str) -> bool {
        self.kinds.contains(kind)
    }

    /// A warning if a real cluster's objects of this kind were left out. `effect` says why that matters here.
    pub(super) fn lacks(&self, kind: &str, effect: &str) -> Option<Warning> {
        let is_lacking = self.is_real && !self.has(kind);
        is_lacking.then(|| {
            Doubt::Incomplete.about(format!("The input has no {kind}. If the cluster has any, {effect}."))
        })
    }

    /// The warnings that apply to any answer.
    pub(super) fn warnings(&self) -> Vec<Warning> {
        let mut warnings = Vec::from_iter(self.lacks("Pod", "its nodes are fuller than they seem here"));
        if let Some(namespace) = &self.only_namespace {
            warnings.push(Doubt::Incomplete.about(format!(
                "Only the pods of the namespace {namespace} could be read. Others take room too, so a pod that \
                 fits here may not fit the cluster."
            )));
        }
        if !self.forbidden.is_empty() {
            let resources = self.forbidden.join(", ");
            warnings.push(Doubt::Incomplete.about(format!("These could not be listed: {resources}.")));
        }
        warnings
    }
}
