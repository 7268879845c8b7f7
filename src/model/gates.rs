//! Feature gates: each release's defaults, the operator's settings, and which values kube-berth implements.

use super::Release;

/// A gate's default in one release.
#[derive(Clone, Copy, PartialEq)]
enum Preset {
    /// The release has no such gate.
    Absent,
    Off,
    On,
}

/// The values of a gate that kube-berth implements. Any other stops start-up.
#[derive(Clone, Copy, PartialEq)]
enum Support {
    Both,
    OnlyOn,
    OnlyOff,
    /// As `OnlyOff`, except that switching it on is ignored for a release that has no such gate.
    OffOnceAdded,
}

macro_rules! gates {
    ($($gate:ident [$($preset:ident)+] $support:ident,)+) => {
        /// A feature gate that sways placement or security, under kube-scheduler's name for it.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Gate { $($gate),+ }

        impl Gate {
            pub const ALL: &[Self] = &[$(Self::$gate),+];

            pub fn name(self) -> &'static str {
                match self { $(Self::$gate => stringify!($gate)),+ }
            }

            fn presets(self) -> [Preset; Release::KNOWN.len()] {
                match self { $(Self::$gate => [$(Preset::$preset),+]),+ }
            }

            fn support(self) -> Support {
                match self { $(Self::$gate => Support::$support),+ }
            }
        }
    };
}

// The defaults are those of 1.34, 1.35, 1.36 and 1.37.
gates! {
    ClearingNominatedNodeNameAfterBinding        [Off    On     On     On    ] Both,
    DRAConsumableCapacity                        [Off    Off    On     On    ] Both,
    DRADeviceBindingConditions                   [Off    Off    On     On    ] Both,
    DRADeviceTaintRules                          [Absent Off    Off    On    ] Both,
    DRADeviceTaints                              [Off    Off    On     On    ] Both,
    DRAExtendedResource                          [Off    Off    On     On    ] Both,
    DRAPartitionableDevices                      [Off    Off    On     On    ] Both,
    DRAResourceClaimGranularStatusAuthorization  [Absent Absent On     On    ] Both,
    GangScheduling                               [Absent Off    Off    Absent] Both,
    GenericWorkload                              [Absent Off    Off    Off   ] Both,
    InPlacePodLevelResourcesVerticalScaling      [Absent Off    On     On    ] Both,
    NodeDeclaredFeatures                         [Absent Off    On     On    ] Both,
    NominatedNodeNameForExpectation              [Off    On     On     On    ] Both,
    StorageCapacityScoring                       [Off    Off    Off    On    ] Both,
    TaintTolerationComparisonOperators           [Absent Off    Off    Off   ] Both,
    TopologyAwareWorkloadScheduling              [Absent Absent Off    Off   ] Both,
    VolumeLimitScaling                           [Absent Off    Off    On    ] Both,
    WorkloadAwarePreemption                      [Absent Absent Off    Absent] Both,

    AnonymousAuthConfigurableEndpoints           [On     On     On     On    ] OnlyOn,
    CSIMigrationPortworx                         [On     On     On     On    ] OnlyOn,
    DRAAdminAccess                               [On     On     On     On    ] OnlyOn,
    DRAPrioritizedList                           [On     On     On     On    ] OnlyOn,
    DRAResourceClaimDeviceStatus                 [On     On     On     On    ] OnlyOn,
    DRASchedulerFilterTimeout                    [On     On     On     On    ] OnlyOn,
    DynamicResourceAllocation                    [On     On     On     On    ] OnlyOn,
    InPlacePodVerticalScaling                    [On     On     On     On    ] OnlyOn,
    MatchLabelKeysInPodAffinity                  [On     On     On     On    ] OnlyOn,
    MatchLabelKeysInPodTopologySpread            [On     On     On     On    ] OnlyOn,
    NodeInclusionPolicyInPodTopologySpread       [On     On     On     On    ] OnlyOn,
    PodLevelResources                            [On     On     On     On    ] OnlyOn,
    SidecarContainers                            [On     On     On     On    ] OnlyOn,
    VolumeAttributesClass                        [On     On     On     On    ] OnlyOn,

    AllAlpha                                     [Off    Off    Off    Off   ] OnlyOff,
    CoordinatedLeaderElection                    [Off    Off    Off    Off   ] OnlyOff,
    DRAFractionalCapacityRange                   [Absent Absent Absent Off   ] OnlyOff,
    VolumeCapacityPriority                       [Absent Absent Absent Absent] OnlyOff,

    CompositePodGroup                            [Absent Absent Absent Off   ] OffOnceAdded,
    InPlacePodVerticalScalingSchedulerPreemption [Absent Absent Absent Off   ] OffOnceAdded,
    PodGroupPreemptionPolicy                     [Absent Absent Absent Off   ] OffOnceAdded,
}

impl Gate {
    fn preset(self, release: Release) -> Preset {
        let column = Release::KNOWN.iter().position(|known| *known == release.followed());
        self.presets()[column.unwrap_or(0)]
    }
}

/// The value of every [`Gate`] in one release.
///
/// The operator's settings are kept apart from the values, because the control plane can be upgraded while we run.
/// The defaults then change, and the settings must not.
#[derive(Clone, Debug, PartialEq)]
pub struct Gates {
    /// What `--feature-gates` said. Indexed by [`Gate`].
    settings: [Option<bool>; Gate::ALL.len()],
    /// The setting, or else the release's default. Indexed by [`Gate`].
    values: [bool; Gate::ALL.len()],
}

impl Default for Gates {
    fn default() -> Self {
        let unset = Self { settings: [None; Gate::ALL.len()], values: [false; Gate::ALL.len()] };
        unset.in_release(Release::DEFAULT)
    }
}

impl Gates {
    /// Reads the settings of `--feature-gates`, over the default release's values. Each is `NAME=BOOL`, perhaps
    /// after `kube:`.
    pub fn parse(settings: &[impl AsRef<str>]) -> Result<Self, String> {
        let mut gates = Self::default();
        for setting in settings {
            let setting = setting.as_ref().trim().trim_start_matches("kube:");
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
        Ok(gates.in_release(Release::DEFAULT))
    }

    pub fn is_on(&self, gate: Gate) -> bool {
        self.values[gate as usize]
    }

    /// What the operator asked for, if anything.
    pub fn setting(&self, gate: Gate) -> Option<bool> {
        self.settings[gate as usize]
    }

    /// The same settings, over another release's defaults.
    pub(super) fn in_release(&self, release: Release) -> Self {
        let mut values = [false; Gate::ALL.len()];
        for gate in Gate::ALL.iter().copied() {
            let default = gate.preset(release) == Preset::On;
            values[gate as usize] = match gate.support() {
                Support::Both => self.setting(gate).unwrap_or(default),
                _ => default,
            };
        }
        // Rules are a way to taint devices, so they need taints. In 1.34 the two share one gate.
        let (rules, has_taints) = (Gate::DRADeviceTaintRules, values[Gate::DRADeviceTaints as usize]);
        if rules.preset(release) == Preset::Absent {
            values[rules as usize] = self.setting(rules) != Some(false);
        }
        values[rules as usize] &= has_taints;
        Self { settings: self.settings, values }
    }

    /// Refuses a setting that would sway placement in this release, and that kube-berth does not implement.
    pub(super) fn check(&self, release: Release) -> Result<(), String> {
        for gate in Gate::ALL.iter().copied() {
            let is_ignored = self.setting(gate) == Some(true) && gate.support() == Support::OffOnceAdded;
            if is_ignored && gate.preset(release) != Preset::Absent {
                return Err(unimplemented(gate.name(), true));
            }
        }
        Ok(())
    }

    fn set(&mut self, name: &str, is_on: bool) -> Result<(), String> {
        if name == "AllBeta" {
            return Err("AllBeta would change placement; name the gates one by one".into());
        }
        let Some(gate) = Gate::ALL.iter().copied().find(|gate| gate.name() == name) else {
            // Every gate of dynamic resource allocation sways placement, including those of later releases.
            if name.starts_with("DRA") && is_on {
                return Err(unimplemented(name, is_on));
            }
            // The rest concern things such as logging, and manifests that set them must keep working.
            return Ok(());
        };
        if matches!((gate.support(), is_on), (Support::OnlyOn, false) | (Support::OnlyOff, true)) {
            return Err(unimplemented(name, is_on));
        }
        self.settings[gate as usize] = Some(is_on);
        Ok(())
    }
}

fn unimplemented(name: &str, is_on: bool) -> String {
    format!("kube-berth does not implement {name}={is_on}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Features;

    fn parse(settings: &str) -> Result<Gates, String> {
        Gates::parse(&settings.split(',').collect::<Vec<_>>())
    }

    /// The gate's value in each release from 1.33 to 1.38, reached by upgrading one cluster.
    fn history(gate: Gate, settings: &[&str]) -> [u8; 6] {
        let mut features = Features::of(Release::v1(33), settings).unwrap();
        [33, 34, 35, 36, 37, 38].map(|minor| {
            features.set_release(Release::v1(minor));
            features.gates.is_on(gate).into()
        })
    }

    #[test]
    fn a_gate_is_accepted_only_at_a_value_that_is_implemented() {
        let gates = parse("kube:SidecarContainers=T, GangScheduling = 0,,ContextualLogging=true").unwrap();
        assert!(gates.is_on(Gate::SidecarContainers) && !gates.is_on(Gate::GangScheduling));
        for refused in [
            "SidecarContainers=false",
            "DRAUnheardOf=true",
            "AllBeta=false",
            "GangScheduling",
            "CoordinatedLeaderElection=1",
        ] {
            assert!(parse(refused).is_err(), "{refused}");
        }
    }

    #[test]
    fn defaults_follow_the_release_and_settings_outlast_an_upgrade() {
        let gate = Gate::DRAPartitionableDevices;
        assert_eq!(history(gate, &[]), [0, 0, 0, 1, 1, 1]);
        assert_eq!(history(gate, &["DRAPartitionableDevices=false"]), [0; 6]);
        assert_eq!(history(gate, &["DRAPartitionableDevices=false", "DRAPartitionableDevices=true"]), [1; 6]);
        assert_eq!(history(Gate::NominatedNodeNameForExpectation, &[]), [0, 0, 1, 1, 1, 1]);
        assert_eq!(history(Gate::StorageCapacityScoring, &[]), [0, 0, 0, 0, 1, 1]);
    }

    #[test]
    fn taint_rules_need_taints_and_share_their_gate_in_1_34() {
        let rules = |settings: &[&str]| history(Gate::DRADeviceTaintRules, settings);
        assert_eq!(rules(&[]), [0, 0, 0, 0, 1, 1]);
        assert_eq!(rules(&["DRADeviceTaints=true"]), [1, 1, 0, 0, 1, 1]);
        assert_eq!(rules(&["DRADeviceTaints=false"]), [0; 6]);
        assert_eq!(rules(&["DRADeviceTaintRules=true"]), [0, 0, 0, 1, 1, 1]);
    }

    #[test]
    fn a_later_gate_is_refused_only_by_a_release_that_has_it() {
        let choose = |minor| Features::of(Release::v1(minor), &["PodGroupPreemptionPolicy=true"]);
        assert!(!choose(35).unwrap().gates.is_on(Gate::PodGroupPreemptionPolicy));
        assert_eq!(choose(37).unwrap_err(), "kube-berth does not implement PodGroupPreemptionPolicy=true");
    }
}
