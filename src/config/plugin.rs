//! Upstream's plugins and the extension points that each implements.

/// An extension point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Point {
    PreEnqueue,
    QueueSort,
    PreFilter,
    Filter,
    PostFilter,
    PreScore,
    Score,
    Reserve,
    Permit,
    PreBind,
    Bind,
    PostBind,
}

macro_rules! plugins {
    ($($name:ident $weight:literal [$($point:ident)*],)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Plugin { $($name),+ }

        impl Plugin {
            /// In the default order.
            pub const ALL: &[Self] = &[$(Self::$name),+];

            pub fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name)),+ }
            }

            pub(super) fn default_weight(self) -> i32 {
                match self { $(Self::$name => $weight),+ }
            }

            pub(super) fn implements(self, point: Point) -> bool {
                match self { $(Self::$name => matches!(point, $(Point::$point)|*)),+ }
            }
        }
    };
}

plugins! {
    SchedulingGates 0 [PreEnqueue],
    PrioritySort 0 [QueueSort],
    NodeUnschedulable 0 [Filter],
    NodeName 0 [Filter],
    TaintToleration 3 [Filter PreScore Score],
    NodeAffinity 2 [PreFilter Filter PreScore Score],
    NodePorts 0 [PreFilter Filter],
    NodeResourcesFit 1 [PreFilter Filter PreScore Score],
    VolumeRestrictions 0 [PreFilter Filter],
    NodeVolumeLimits 0 [PreFilter Filter],
    VolumeBinding 0 [PreFilter Filter PreScore Score Reserve PreBind],
    VolumeZone 0 [PreFilter Filter],
    PodTopologySpread 2 [PreFilter Filter PreScore Score],
    InterPodAffinity 2 [PreFilter Filter PreScore Score],
    DynamicResources 0 [PreEnqueue PreFilter Filter PostFilter Reserve PreBind],
    DefaultPreemption 0 [PreEnqueue PostFilter],
    NodeResourcesBalancedAllocation 1 [PreScore Score],
    ImageLocality 1 [Score],
    DefaultBinder 0 [Bind],
}

impl Plugin {
    pub fn find(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|plugin| plugin.name() == name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PluginSet(u32);

impl PluginSet {
    pub const ALL: Self = Self(u32::MAX);

    pub const fn of(plugins: &[Plugin]) -> Self {
        match plugins {
            [] => Self(0),
            [first, rest @ ..] => Self::of(rest).with(*first),
        }
    }

    pub const fn with(self, plugin: Plugin) -> Self {
        Self(self.0 | 1 << plugin as u32)
    }

    pub const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn contains(self, plugin: Plugin) -> bool {
        self.0 >> plugin as u32 & 1 == 1
    }

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn iter(self) -> impl Iterator<Item = Plugin> {
        Plugin::ALL.iter().copied().filter(move |plugin| self.contains(*plugin))
    }
}
