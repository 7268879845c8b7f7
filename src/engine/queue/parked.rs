//! The pods that fitted nowhere, in groups that every change helps alike, so that one check serves a group.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Entry;
use crate::model::{Key, Map, Pod, hash_of};
use crate::plugins::{Plugin, PluginSet, Waiter};

struct Group {
    /// Any one of the members, which stands for them all.
    sample: Arc<Pod>,
    profile: usize,
    rejected_by: PluginSet,
    /// By turn.
    members: BTreeMap<u64, Key>,
}

/// An index over the entries that are in the stage `Parked`.
#[derive(Default)]
pub(super) struct Parked {
    groups: Map<u64, Group>,
    /// How many pods each plugin of each profile rejected.
    pub by_plugin: BTreeMap<(usize, Plugin), usize>,
}

/// Names the entry's group by everything that the check for a wake-up may read.
pub(super) fn group_of(Entry { pod, profile, rejected_by, .. }: &Entry) -> u64 {
    hash_of((Waiter::likeness(pod), profile, rejected_by))
}

impl Parked {
    pub fn insert(&mut self, group: u64, entry: &Entry) {
        let group = self.groups.entry(group).or_insert_with(|| Group {
            sample: Arc::clone(&entry.pod),
            profile: entry.profile,
            rejected_by: entry.rejected_by,
            members: BTreeMap::new(),
        });
        group.members.insert(entry.turn, entry.pod.key.clone());
        for plugin in entry.rejected_by.iter() {
            *self.by_plugin.entry((entry.profile, plugin)).or_default() += 1;
        }
    }

    pub fn remove(&mut self, group: u64, entry: &Entry) {
        if let Some(Group { members, .. }) = self.groups.get_mut(&group) {
            members.remove(&entry.turn);
            if members.is_empty() {
                self.groups.remove(&group);
            }
        }
        for plugin in entry.rejected_by.iter() {
            if let Some(count) = self.by_plugin.get_mut(&(entry.profile, plugin)) {
                *count -= 1;
            }
        }
    }

    /// The pods that one of `plugins` rejected, and for which `helps(pod, profile, rejected_by)` holds.
    pub fn helped(&self, plugins: PluginSet, helps: impl Fn(&Pod, usize, PluginSet) -> bool) -> Vec<Key> {
        let mut helped = Vec::new();
        if self.by_plugin.iter().any(|((_, plugin), count)| *count > 0 && plugins.contains(*plugin)) {
            for group in self.groups.values() {
                if group.rejected_by.intersects(plugins)
                    && helps(&group.sample, group.profile, group.rejected_by)
                {
                    helped.extend(group.members.values().cloned());
                }
            }
        }
        helped
    }
}
