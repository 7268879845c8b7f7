//! The flags that choose which release of kube-scheduler to follow, and its feature gates.

use anyhow::{Result, anyhow, bail};

use crate::model::{Features, Gate, Gates, Release};

/// They mean the same to the scheduler and to the read-only commands.
#[derive(clap::Args)]
pub struct ReleaseFlags {
    /// Decide as this release of kube-scheduler does, such as 1.36 [default: the API server's, or else the
    /// newest kubelet's]
    #[arg(long, global = true, value_name = "VERSION")]
    kubernetes_version: Option<String>,
    /// NAME=BOOL pairs, over that release's defaults. One that is not implemented and would change placement is
    /// refused
    #[arg(long, global = true, value_name = "GATES", value_delimiter = ',')]
    feature_gates: Vec<String>,
    /// The same as --kubernetes-version
    #[arg(long, global = true, value_name = "VERSION", value_delimiter = ',', hide_short_help = true)]
    emulated_version: Vec<String>,
    /// Refused from 1.37 up, unless DRAFractionalCapacityRange is switched off. Otherwise it has no effect
    #[arg(long, global = true, value_name = "VERSION", value_delimiter = ',', hide_short_help = true)]
    min_compatibility_version: Vec<String>,
}

/// Reads a version as kube-scheduler's flags give it, which may start with `kube=`. An empty one is no version.
fn parse(flag: &str, value: &str) -> Result<Option<Release>> {
    let version = value.trim().trim_start_matches("kube=");
    match Release::parse(version) {
        None if !version.is_empty() => {
            bail!("{flag}: {value:?} is not a version such as {}", Release::NEWEST)
        }
        release => Ok(release),
    }
}

impl ReleaseFlags {
    /// The release that the operator has named, if any.
    pub fn pinned(&self) -> Result<Option<Release>> {
        let mut pinned =
            parse("--kubernetes-version", self.kubernetes_version.as_deref().unwrap_or_default())?;
        for value in &self.emulated_version {
            match (pinned, parse("--emulated-version", value)?) {
                (Some(first), Some(second)) if first != second => {
                    bail!("--emulated-version: {second} contradicts {first}, which is also asked for")
                }
                (first, second) => pinned = first.or(second),
            }
        }
        Ok(pinned)
    }

    /// The flags that give another command the same gates.
    pub fn as_arguments(&self) -> Vec<String> {
        self.feature_gates.iter().map(|gate| format!("--feature-gates={gate}")).collect()
    }

    /// The features of a cluster whose own release is `found`, as these flags amend them.
    pub fn features(&self, found: Option<Release>) -> Result<Features> {
        let in_gates = |cause| anyhow!("--feature-gates: {cause}");
        let mut features = Features::new(Gates::parse(&self.feature_gates).map_err(in_gates)?);
        features.set_release(self.pinned()?.or(found).unwrap_or(Release::DEFAULT));
        features.check_gates().map_err(in_gates)?;
        let gate = Gate::DRAFractionalCapacityRange;
        for value in &self.min_compatibility_version {
            let least = parse("--min-compatibility-version", value)?;
            if least >= Some(Release::v1(37)) && features.gates.setting(gate) != Some(false) {
                bail!(
                    "--min-compatibility-version: {value} switches on {0}, which kube-berth does not implement; \
                     add --feature-gates={0}=false",
                    gate.name()
                );
            }
        }
        Ok(features)
    }
}
