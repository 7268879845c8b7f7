//! Which pods belong to which gang, and each gang's PodGroup.

mod gang;
mod units;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use gang::{Gang, Quorum};
pub(crate) use units::Units;

use super::PodRecord;
use super::collections::{CowMap, MultiMap};
use crate::model::{FinishedPod, GangForm, GangId, Key, PodGroup, Str};

/// The index of gangs. A gang is known while it has a member or a PodGroup.
#[derive(Clone, Default)]
pub struct Gangs {
    groups: CowMap<GangId, Arc<PodGroup>>,
    /// The names of the members that have not finished.
    members: MultiMap<GangId, Str>,
    headcounts: CowMap<GangId, Headcount>,
    finished: CowMap<Key, Arc<FinishedPod>>,
    finished_members: MultiMap<GangId, Str>,
    /// The value of each PriorityClass.
    classes: CowMap<Str, i32>,
}

/// How many of a gang's members are in each condition. It answers the usual questions without a look at each pod.
#[derive(Clone, Default)]
pub struct Headcount {
    /// They have no node and no scheduling gate.
    pub waiting: usize,
    /// They are on a node, or assumed onto one, and are not being deleted.
    pub placed: usize,
    /// How many members have each priority of their own, whatever their condition.
    priorities: BTreeMap<i32, usize>,
}

static NOBODY: Headcount = Headcount { waiting: 0, placed: 0, priorities: BTreeMap::new() };

impl Headcount {
    /// Counts a member if `by` is 1, and stops counting it if that is -1.
    fn shift(&mut self, record: &PodRecord, by: isize) {
        let pod = &record.pod;
        if !pod.is_terminating && record.slot.is_some() {
            self.placed = self.placed.saturating_add_signed(by);
        } else if !pod.is_terminating && pod.gates().is_empty() {
            self.waiting = self.waiting.saturating_add_signed(by);
        }
        let peers = self.priorities.entry(pod.own_priority()).or_default();
        *peers = peers.saturating_add_signed(by);
        if *peers == 0 {
            self.priorities.remove(&pod.own_priority());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.priorities.is_empty()
    }
}

impl Gangs {
    pub fn group(&self, id: &GangId) -> Option<&Arc<PodGroup>> {
        self.groups.get(id)
    }

    pub fn groups(&self) -> impl Iterator<Item = &Arc<PodGroup>> {
        self.groups.values()
    }

    pub(crate) fn headcount(&self, id: &GangId) -> &Headcount {
        self.headcounts.get(id).unwrap_or(&NOBODY)
    }

    /// The members that have not finished, in no particular order.
    pub fn members(&self, id: &GangId) -> impl Iterator<Item = Key> {
        self.members.get(id).map(|name| id.key.sibling(name))
    }

    /// How many members have finished, whether or not they succeeded.
    pub(crate) fn finished_count(&self, id: &GangId) -> usize {
        self.finished_members.count(id)
    }

    pub(crate) fn finished(&self, pod: &Key) -> Option<&Arc<FinishedPod>> {
        self.finished.get(pod)
    }

    /// The priority of the gang's highest member or of its group, whichever is more. It is `None` for pods whose
    /// PodGroup is missing, since nothing then says that they depend on each other.
    pub fn priority(&self, id: &GangId) -> Option<i32> {
        let highest = self.headcount(id).priorities.keys().next_back().copied();
        if id.form == GangForm::Labels {
            return highest;
        }
        let spec = &self.group(id)?.spec;
        let of_class = spec.priority_class.as_ref().and_then(|name| self.classes.get(name)).copied();
        highest.max(spec.priority).max(of_class)
    }

    pub(super) fn finished_keys(&self) -> impl Iterator<Item = &Key> {
        self.finished.keys()
    }

    pub(super) fn class_names(&self) -> impl Iterator<Item = &Str> {
        self.classes.keys()
    }

    /// Follows the replacement of one pod's record by another. Either may be absent.
    pub(super) fn follow(&mut self, old: Option<&PodRecord>, new: Option<&PodRecord>) {
        let old = old.and_then(|record| Some((record, record.pod.gang_id()?)));
        let new = new.and_then(|record| Some((record, record.pod.gang_id()?)));
        let stays = old.map(|(_, id)| id) == new.map(|(_, id)| id);
        // Adding first keeps the headcount of a gang of one from being dropped and made again.
        if let Some((record, id)) = new {
            self.headcounts.get_or_insert_with(id.clone(), Headcount::default).shift(record, 1);
            if !stays {
                self.members.insert(id.clone(), record.pod.key.name.clone());
            }
        }
        if let Some((record, id)) = old
            && let Some(headcount) = self.headcounts.get_mut(id)
        {
            headcount.shift(record, -1);
            if headcount.is_empty() {
                self.headcounts.remove(id);
            }
            if !stays {
                self.members.remove(id, &record.pod.key.name);
            }
        }
    }

    // Each of the next three returns whether anything changed.

    pub(super) fn set_group(&mut self, id: GangId, group: Option<Arc<PodGroup>>) -> bool {
        self.groups.set(id, group.clone()) != group
    }

    pub(super) fn set_class(&mut self, name: Str, value: Option<i32>) -> bool {
        self.classes.set(name, value) != value
    }

    pub(super) fn set_finished(&mut self, key: Key, pod: Option<Arc<FinishedPod>>) -> bool {
        let new = pod.filter(|pod| pod.gang.is_some());
        if self.finished.get(&key) == new.as_ref() {
            return false;
        }
        let old = self.finished.set(key.clone(), new.clone());
        if let Some(id) = old.as_ref().and_then(|pod| pod.gang.as_ref()) {
            self.finished_members.remove(id, &key.name);
        }
        if let Some(id) = new.as_ref().and_then(|pod| pod.gang.as_ref()) {
            self.finished_members.insert(id.clone(), key.name);
        }
        true
    }
}
