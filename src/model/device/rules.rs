//! Every way in which the release and the feature gates change the allocation of devices.

use crate::model::{Features, Gate, Release};

/// The rules of allocation that are in force. Nothing else about devices reads the release or a gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeviceRules {
    /// Devices may draw on counters, and may each select their own nodes.
    pub has_partitions: bool,
    /// Several requests may share a device, and claims may use `capacity` and `distinctAttribute`.
    pub has_shares: bool,
    pub has_binding_conditions: bool,
    pub has_taints: bool,
    pub has_taint_rules: bool,
    /// A class may back an extended resource.
    pub has_extended_resources: bool,

    // From 1.35.
    /// Incomplete pools are not searched, and invalid ones have a message of their own.
    pub is_strict_about_pools: bool,
    /// Every node sees every slice of counters, and so learns that a pool elsewhere is broken.
    pub shows_counters_to_all: bool,
    pub scores_alternatives: bool,

    // From 1.36.
    pub timeout_is_error: bool,

    // From 1.37.
    /// `distinctAttribute` compares a device with all the others, not only with the last of each request.
    pub compares_all_distinct: bool,
    /// In mode `All`, a device with too little capacity left fails the request instead of being left out.
    /// One that could never be large enough is still left out.
    pub all_needs_capacity: bool,
    /// A DeviceTaintRule with no selector taints nothing instead of everything.
    pub taint_rule_needs_selector: bool,
    /// An entry of `config` appears once, and lists no requests if it covers them all.
    pub has_compact_config: bool,
    pub errors_name_device: bool,
}

impl DeviceRules {
    pub fn of(features: &Features) -> Self {
        let since = |minor| features.release >= Release::v1(minor);
        let is_on = |gate| features.gates.is_on(gate);
        // While these gates are off by default, a taint or a rule can exist only because someone switched them on in
        // the API server. Handing out a device that was marked as broken does harm, so we must be told to ignore them.
        let has_taints = features.gates.setting(Gate::DRADeviceTaints) != Some(false);
        Self {
            has_partitions: is_on(Gate::DRAPartitionableDevices),
            has_shares: is_on(Gate::DRAConsumableCapacity),
            has_binding_conditions: is_on(Gate::DRADeviceBindingConditions),
            has_taints,
            has_taint_rules: has_taints && features.gates.setting(Gate::DRADeviceTaintRules) != Some(false),
            has_extended_resources: is_on(Gate::DRAExtendedResource),
            is_strict_about_pools: since(35),
            shows_counters_to_all: since(35) && is_on(Gate::DRAPartitionableDevices),
            scores_alternatives: since(35),
            timeout_is_error: since(36),
            compares_all_distinct: since(37),
            all_needs_capacity: since(37),
            taint_rule_needs_selector: since(37),
            has_compact_config: since(37),
            errors_name_device: since(37),
        }
    }
}
