//! One gang, with all of its members gathered.

use std::sync::Arc;

use crate::model::{FinishedPod, GangForm, GangId, Pod, PodGroup, Str};
use crate::state::{Slot, State};

/// A gang as it stands at one moment. Members that are being deleted or evicted are left out.
#[derive(Clone, Debug)]
pub struct Gang {
    pub id: GangId,
    pub group: Option<Arc<PodGroup>>,
    /// The members that have a node, with that node. Like the next list, it is in order of name.
    pub placed: Vec<(Arc<Pod>, Slot)>,
    pub pending: Vec<Arc<Pod>>,
    pub succeeded: Vec<Arc<FinishedPod>>,
    pub failed: usize,
}

/// A number of members, and how many of those must have each of some roles.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quorum {
    /// It is never less than the sum over the roles.
    pub total: usize,
    pub roles: Vec<(Str, usize)>,
}

impl Quorum {
    /// What is still missing once members with these roles are counted.
    pub fn less<'a>(mut self, roles: impl Iterator<Item = Option<&'a Str>>) -> Self {
        for role in roles {
            self.total = self.total.saturating_sub(1);
            if let Some((_, count)) = self.roles.iter_mut().find(|(name, _)| Some(name) == role) {
                *count = count.saturating_sub(1);
            }
        }
        self.total = self.total.max(self.roles.iter().map(|(_, count)| count).sum());
        self
    }
}

impl Gang {
    /// The queue that the gang is charged to. Only Volcano's groups name one.
    pub fn queue(&self) -> Option<&Str> {
        self.group.as_ref()?.spec.queue.as_ref()
    }

    /// When its PodGroup was created, or else its oldest member, in Unix seconds.
    pub fn created(&self) -> i64 {
        match &self.group {
            Some(group) => group.created,
            None => self.members().filter_map(|pod| pod.gang.as_ref()?.created).min().unwrap_or(i64::MAX),
        }
    }

    /// The placed members, and then the pending ones.
    pub fn members(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.placed.iter().map(|(pod, _)| pod).chain(&self.pending)
    }

    /// How many members must run together. It is `None` if nothing says, as when the PodGroup is missing.
    pub fn minimum(&self) -> Option<Quorum> {
        if self.id.form == GangForm::Labels {
            // When a rollout changes the label, the new pods have the last word.
            let stated = |pod: &Arc<Pod>| pod.gang.as_ref()?.minimum();
            let total = self.pending.iter().find_map(stated).or_else(|| self.members().find_map(stated))?;
            return Some(Quorum { total, roles: Vec::new() });
        }
        let spec = &self.group.as_ref()?.spec;
        // A group with no minimum still has a first member, which decides its domain.
        Some(Quorum { total: spec.min_members.max(1), roles: spec.role_minimums.clone() })
    }

    /// The role of each member that counts towards the minimum: those that are placed or have succeeded.
    pub(crate) fn counted_roles(&self) -> impl Iterator<Item = Option<&Str>> {
        let placed = self.placed.iter().map(|(pod, _)| pod.role());
        placed.chain(self.succeeded.iter().map(|pod| pod.role.as_ref()))
    }

    /// How many more members must be placed to reach the minimum.
    pub fn missing(&self) -> Option<Quorum> {
        Some(self.minimum()?.less(self.counted_roles()))
    }

    /// Labels can repeat, as with each run of a CronJob. The pods of an earlier run must not count for a new one,
    /// or its members would start one by one.
    fn is_new_run(&self) -> bool {
        if self.id.form != GangForm::Labels || !self.placed.is_empty() {
            return false;
        }
        let mut controllers: Vec<_> =
            self.pending.iter().map(|pod| pod.controller.as_ref().map(|owner| &owner.uid)).collect();
        controllers.dedup();
        !self.succeeded.iter().any(|pod| controllers.contains(&pod.controller.as_ref()))
    }
}

impl State {
    /// Gathers the gang's members. It takes time in proportion to their number.
    pub fn gang(&self, id: &GangId) -> Gang {
        let mut gang = Gang {
            id: id.clone(),
            group: self.gangs.group(id).cloned(),
            placed: Vec::new(),
            pending: Vec::new(),
            succeeded: Vec::new(),
            failed: 0,
        };
        let mut records: Vec<_> = self.gangs.members(id).filter_map(|key| self.pods().get(&key)).collect();
        // Shorter names come first, so that `worker-2` is before `worker-10`.
        records.sort_unstable_by_key(|record| (record.pod.key.name.len(), record.pod.key.name.as_str()));
        for record in records {
            let pod = &record.pod;
            match record.slot {
                _ if pod.is_terminating || self.evictions.is_ordered(pod) => {}
                Some(slot) => gang.placed.push((Arc::clone(pod), slot)),
                None => gang.pending.push(Arc::clone(pod)),
            }
        }
        for key in self.gangs.finished_members.get(id).map(|name| id.key.sibling(name)) {
            // Finished pods have a watch of their own, which may be ahead of the other or behind it.
            let Some(pod) = self.gangs.finished(&key).filter(|_| self.pods().get(&key).is_none()) else {
                continue;
            };
            if pod.has_succeeded {
                gang.succeeded.push(Arc::clone(pod));
            } else {
                gang.failed += 1;
            }
        }
        if !gang.succeeded.is_empty() && gang.is_new_run() {
            gang.succeeded.clear();
        }
        gang
    }
}
