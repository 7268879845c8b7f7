//! Feature gates. One that would change placement or security is accepted only at the value we implement.

macro_rules! gates {
    ($($gate:ident = $default:literal,)+) => {
        /// A feature gate that sways placement or security, under kube-scheduler's name for it.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Gate { $($gate),+ }

        /// The gates' names and default values, both indexed by [`Gate`].
        const NAMES: &[&str] = &[$(stringify!($gate)),+];
        const DEFAULTS: [bool; NAMES.len()] = [$($default),+];
    };
}

gates! {
    AllAlpha = false,
    AnonymousAuthConfigurableEndpoints = true,
    CSIMigrationPortworx = true,
    CoordinatedLeaderElection = false,
    DRAAdminAccess = true,
    DRAPrioritizedList = true,
    DRAResourceClaimDeviceStatus = true,
    DRASchedulerFilterTimeout = true,
    DynamicResourceAllocation = true,
    GangScheduling = false,
    GenericWorkload = false,
    InPlacePodLevelResourcesVerticalScaling = false,
    InPlacePodVerticalScaling = true,
    MatchLabelKeysInPodAffinity = true,
    MatchLabelKeysInPodTopologySpread = true,
    NodeDeclaredFeatures = false,
    NodeInclusionPolicyInPodTopologySpread = true,
    NominatedNodeNameForExpectation = false,
    PodLevelResources = true,
    SidecarContainers = true,
    StorageCapacityScoring = false,
    TaintTolerationComparisonOperators = false,
    VolumeAttributesClass = true,
    VolumeCapacityPriority = false,
}

/// The value of every [`Gate`].
#[derive(Clone, Debug, PartialEq)]
pub struct Gates([bool; NAMES.len()]);

impl Default for Gates {
    fn default() -> Self {
        Self(DEFAULTS)
    }
}

impl Gates {
    /// Reads the settings of `--feature-gates`. Each is `NAME=BOOL`, perhaps after `kube:`.
    pub fn parse(settings: &[String]) -> Result<Self, String> {
        let mut gates = Self::default();
        for setting in settings {
            let setting = setting.trim().trim_start_matches("kube:");
            if setting.is_empty() {
                continue;
            }
            let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
            let is_on = match value.trim().to_lowercase().as_str() {
                "true" | "t" | "1" => true,
                "false" | "f" | "0" => false,
                _ => return Err(format!("{name} needs =true or =false")),
            };
            gates.set(name.trim(), is_on)?;
        }
        Ok(gates)
    }

    pub fn is_on(&self, gate: Gate) -> bool {
        self.0[gate as usize]
    }

    fn set(&mut self, name: &str, is_on: bool) -> Result<(), String> {
        if name == "AllBeta" {
            return Err("AllBeta would change placement; name the gates one by one".into());
        }
        let unimplemented = || Err(format!("kube-berth does not implement {name}={is_on}"));
        match NAMES.iter().position(|known| *known == name) {
            Some(index) if DEFAULTS[index] != is_on => return unimplemented(),
            Some(index) => self.0[index] = is_on,
            // Every gate of dynamic resource allocation sways placement, including those of later releases.
            None if name.starts_with("DRA") && is_on => return unimplemented(),
            // The rest concern things such as logging, and manifests that set them must keep working.
            None => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(settings: &str) -> Result<Gates, String> {
        Gates::parse(&settings.split(',').map(String::from).collect::<Vec<_>>())
    }

    #[test]
    fn a_gate_is_accepted_only_at_a_value_that_is_implemented() {
        let gates = parse("kube:SidecarContainers=T, GangScheduling = 0,,ContextualLogging=true").unwrap();
        assert!(gates.is_on(Gate::SidecarContainers) && !gates.is_on(Gate::GangScheduling));
        for refused in ["SidecarContainers=false", "DRAUnheardOf=true", "AllBeta=false", "GangScheduling"] {
            assert!(parse(refused).is_err(), "{refused}");
        }
    }
}
