//! Feature gates. One that would change placement or security is accepted only at the value we implement.

use anyhow::{Result, bail, ensure};

const FIXED: &[(&str, bool)] = &[
    ("AllAlpha", false),
    ("AnonymousAuthConfigurableEndpoints", true),
    ("CSIMigrationPortworx", true),
    ("CoordinatedLeaderElection", false),
    ("DRAAdminAccess", true),
    ("DRAPrioritizedList", true),
    ("DRAResourceClaimDeviceStatus", true),
    ("DRASchedulerFilterTimeout", true),
    ("DynamicResourceAllocation", true),
    ("GangScheduling", false),
    ("GenericWorkload", false),
    ("InPlacePodLevelResourcesVerticalScaling", false),
    ("InPlacePodVerticalScaling", true),
    ("MatchLabelKeysInPodAffinity", true),
    ("MatchLabelKeysInPodTopologySpread", true),
    ("NodeDeclaredFeatures", false),
    ("NodeInclusionPolicyInPodTopologySpread", true),
    ("NominatedNodeNameForExpectation", false),
    ("PodLevelResources", true),
    ("SidecarContainers", true),
    ("StorageCapacityScoring", false),
    ("TaintTolerationComparisonOperators", false),
    ("VolumeAttributesClass", true),
    ("VolumeCapacityPriority", false),
];

/// Each setting is `NAME=BOOL`, perhaps after `kube:`.
pub fn check(settings: &[String]) -> Result<()> {
    for setting in
        settings.iter().map(|setting| setting.trim().trim_start_matches("kube:")).filter(|s| !s.is_empty())
    {
        let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
        let is_on = match value.trim().to_lowercase().as_str() {
            "true" | "t" | "1" => true,
            "false" | "f" | "0" => false,
            _ => bail!("--feature-gates: {name} needs =true or =false"),
        };
        ensure!(
            name != "AllBeta",
            "--feature-gates: AllBeta would change placement; name the gates one by one"
        );
        let listed = FIXED.iter().find(|(known, _)| *known == name.trim()).map(|(_, ours)| *ours);
        let ours = listed.or(name.starts_with("DRA").then_some(false));
        ensure!(
            ours.is_none_or(|ours| ours == is_on),
            "--feature-gates: kube-berth does not implement {name}={is_on}"
        );
    }
    Ok(())
}
