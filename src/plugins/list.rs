//! The list of plugins.

use super::*;

macro_rules! plugins {
    ($($(#[$condition:meta])* $plugin:ident => $declaration:path,)+) => {
        /// Names one plugin. Everything else about it is in its [`Declaration`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Plugin { $($(#[$condition])* $plugin),+ }

        impl Plugin {
            /// In the order in which they run, unless a profile says otherwise.
            pub const ALL: &[Self] = &[$($(#[$condition])* Self::$plugin),+];

            pub fn declaration(self) -> &'static Declaration {
                self.dispatch(|declaration| declaration)
            }

            /// Lends the declaration to `work`. If `work` is inlined, each plugin gets its own copy in which the
            /// declaration is a constant, so its functions are called directly and the parts that it lacks cost nothing.
            #[inline(always)]
            pub(super) fn dispatch<T>(self, work: impl FnOnce(&'static Declaration) -> T) -> T {
                match self { $($(#[$condition])* Self::$plugin => work(&$declaration)),+ }
            }
        }
    };
}

plugins! {
    SchedulingGates => scheduling_gates::PLUGIN,
    PrioritySort => stand_ins::PRIORITY_SORT,
    NodeUnschedulable => node_unschedulable::PLUGIN,
    NodeName => stand_ins::NODE_NAME,
    TaintToleration => taint_toleration::PLUGIN,
    NodeAffinity => node_affinity::PLUGIN,
    NodePorts => node_ports::PLUGIN,
    NodeResourcesFit => node_resources::FIT,
    VolumeRestrictions => volume_restrictions::PLUGIN,
    NodeVolumeLimits => node_volume_limits::PLUGIN,
    VolumeBinding => volume_binding::PLUGIN,
    VolumeZone => volume_zone::PLUGIN,
    PodTopologySpread => pod_topology_spread::PLUGIN,
    InterPodAffinity => inter_pod_affinity::PLUGIN,
    DynamicResources => dynamic_resources::PLUGIN,
    DefaultPreemption => default_preemption::PLUGIN,
    NodeResourcesBalancedAllocation => node_resources::BALANCED_ALLOCATION,
    ImageLocality => image_locality::PLUGIN,
    DefaultBinder => stand_ins::DEFAULT_BINDER,
    NodeDeclaredFeatures => node_declared_features::PLUGIN,
    Coscheduling => coscheduling::PLUGIN,
    GangScheduling => coscheduling::GANG_SCHEDULING,
    Queues => queues::PLUGIN,
    Fragmentation => fragmentation::PLUGIN,
    Extender => extender::PLUGIN,
    // The example of docs/extending.md.
    #[cfg(test)]
    ExclusiveNode => exclusive_node::PLUGIN,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_plugin_is_listed_under_its_own_name() {
        for plugin in Plugin::ALL {
            assert_eq!(format!("{plugin:?}"), plugin.name());
        }
        assert_eq!(PluginSet::ALL.iter().collect::<Vec<_>>(), Plugin::ALL);
    }
}
