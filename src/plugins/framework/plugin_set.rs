//! A set of plugins in one word.

use crate::plugins::Plugin;

/// Some plugins, such as those that refused a pod. It iterates in the order of [`Plugin::ALL`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PluginSet(u32);

impl PluginSet {
    /// This stops compiling when there are more plugins than bits.
    pub const ALL: Self = Self(u32::MAX >> (u32::BITS - Plugin::ALL.len() as u32));

    pub const fn only(plugin: Plugin) -> Self {
        Self(1 << plugin as u32)
    }

    pub fn with(self, plugin: Plugin) -> Self {
        self.or(Self::only(plugin))
    }

    pub fn without(self, plugin: Plugin) -> Self {
        Self(self.0 & !Self::only(plugin).0)
    }

    pub fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn contains(self, plugin: Plugin) -> bool {
        self.intersects(Self::only(plugin))
    }

    pub(crate) fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn iter(self) -> impl Iterator<Item = Plugin> {
        crate::state::bits(self.0.into()).map(|position| Plugin::ALL[position])
    }
}

impl FromIterator<Plugin> for PluginSet {
    fn from_iter<I: IntoIterator<Item = Plugin>>(plugins: I) -> Self {
        plugins.into_iter().fold(Self::default(), Self::with)
    }
}
