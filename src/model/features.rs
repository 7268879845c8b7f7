//! What the cluster offers: its release, the feature gates, and the kinds that the scheduler can see.

use super::{Gates, Kind};

/// A minor release of Kubernetes, such as 1.34.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    minor: u32,
}

impl Release {
    /// The releases whose kube-scheduler kube-berth can follow, oldest first.
    pub const KNOWN: [Self; 4] = [Self::v1(34), Self::v1(35), Self::v1(36), Self::v1(37)];
    /// The oldest known release. It is assumed when a cluster does not state its own.
    pub const DEFAULT: Self = Self::KNOWN[0];
    pub const NEWEST: Self = Self::KNOWN[Self::KNOWN.len() - 1];

    pub const fn v1(minor: u32) -> Self {
        Self { minor }
    }

    /// The known release whose behaviour a cluster of this release gets.
    pub fn followed(self) -> Self {
        self.clamp(Self::DEFAULT, Self::NEWEST)
    }

    /// A warning, if this release is newer than any that we know.
    pub(crate) fn caveat(self) -> Option<String> {
        (self > Self::NEWEST).then(|| {
            format!("Kubernetes {self} is newer than this kube-berth, which decides as {} does", Self::NEWEST)
        })
    }

    /// Reads a version such as `1.34`, `v1.29.4` or `v1.31.2-eks-7f9249a`.
    pub fn parse(version: &str) -> Option<Self> {
        let rest = version.trim_start_matches('v').strip_prefix("1.")?;
        let digits = rest.split(|c: char| !c.is_ascii_digit()).next()?;
        digits.parse().ok().map(Self::v1)
    }
}

impl std::fmt::Display for Release {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "1.{}", self.minor)
    }
}

/// How well the scheduler can see one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    /// The scheduler's copy is complete and is being kept up to date.
    Current,
    /// The watch is failing or is catching up, so the copy may be out of date.
    Interrupted,
    /// The cluster serves this optional kind at no version that we can read.
    Unserved,
    /// The scheduler's role does not let it list and watch this optional kind.
    Forbidden,
}

/// Everything about a cluster, other than its objects, that sways a decision.
///
/// The default is a cluster of the default release in which every kind can be seen, as when objects come from files.
#[derive(Clone, Debug, PartialEq)]
pub struct Features {
    /// The cluster's release, which may be older or newer than any that we know, so compare it with `>=` or `<`.
    /// Change it only through [`Self::set_release`], which keeps the gates in step.
    pub release: Release,
    pub gates: Gates,
    /// Indexed by [`Kind`].
    visibility: [Visibility; Kind::ALL.len()],
}

impl Default for Features {
    fn default() -> Self {
        Self::new(Gates::default())
    }
}

impl Features {
    pub fn new(gates: Gates) -> Self {
        Self { release: Release::DEFAULT, gates, visibility: [Visibility::Current; Kind::ALL.len()] }
    }

    /// A cluster of this release, with settings such as `DRADeviceTaints=true`, in which every kind can be seen.
    pub fn of(release: Release, settings: &[&str]) -> Result<Self, String> {
        let mut features = Self::new(Gates::parse(settings)?);
        features.set_release(release);
        features.check_gates()?;
        Ok(features)
    }

    /// Moves to another release. Gates that the operator did not set take its defaults.
    pub(crate) fn set_release(&mut self, release: Release) {
        self.release = release;
        self.gates = self.gates.in_release(release);
    }

    /// Names a gate that is switched on, would sway placement in this release, and is not implemented.
    pub(crate) fn check_gates(&self) -> Result<(), String> {
        self.gates.check(self.release)
    }

    pub fn visibility(&self, kind: Kind) -> Visibility {
        self.visibility[kind as usize]
    }

    pub fn set_visibility(&mut self, kind: Kind, visibility: Visibility) {
        self.visibility[kind as usize] = visibility;
    }

    /// Whether the scheduler's copy of the kind can be relied on.
    pub fn sees(&self, kind: Kind) -> bool {
        self.visibility(kind) == Visibility::Current
    }

    /// Why the kind cannot be relied on, as a clause for a pod's message.
    pub(crate) fn why_unseen(&self, kind: Kind) -> Option<String> {
        match self.visibility(kind) {
            Visibility::Current => None,
            Visibility::Interrupted => Some(format!("the watch of {} is interrupted", kind.label())),
            Visibility::Unserved => Some(format!("this cluster does not serve {}", kind.api_version())),
            Visibility::Forbidden => Some(format!("the scheduler is forbidden to watch {}", kind.label())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_versions_that_distributions_report() {
        for version in ["1.31", "v1.31.4", "v1.31.2-eks-7f9249a", "v1.31.1+k3s1", "1.31+"] {
            assert_eq!(Release::parse(version), Some(Release::v1(31)), "{version}");
        }
        for version in ["", "v0.0.0-master", "v1.", "v1.x", "v11.31", "v1.99999999999"] {
            assert_eq!(Release::parse(version), None, "{version}");
        }
    }
}
