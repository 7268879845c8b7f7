//! Honours `minResources`, which can cover members that are created only once the first ones run.
//!
//! A Spark driver is a gang of one that then creates its executors. If drivers started whenever they fitted, they
//! would fill the cluster and no executor would. So a gang starts only if the whole sum is free, and what it has yet
//! to take is promised to it. A promise is an amount, not a place, and only other gangs respect it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::planner::{Plan, held};
use super::standing::Complaint;
use super::timers::Purpose;
use crate::engine::Engine;
use crate::engine::status::UNSCHEDULABLE;
use crate::model::{GangId, Pod, Str, format_amount};
use crate::plugins::dynamic_resources::backing_class;
use crate::plugins::eviction_policy::EvictionPolicy;

/// How long a promise lasts if the group does not say. The first member may have a large image to pull.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// Pods end in bursts, so gangs that lack only a sum are tried again this long after the first.
const RECOUNT_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Promise {
    /// The gang has not begun.
    #[default]
    NotMade,
    Until(Duration),
    /// The gang has taken its room, or its time has run out.
    Over,
}

fn sum<'a>(pods: impl Iterator<Item = &'a Arc<Pod>>, resource: &str) -> i64 {
    pods.map(|pod| held(pod, resource)).fold(0, i64::saturating_add)
}

impl Engine {
    /// What the gang's placed members leave of its `minResources`.
    fn outstanding(&self, id: &GangId) -> Vec<(Str, i64)> {
        let gang = self.state.gang(id);
        let Some(group) = gang.group.as_ref().filter(|_| gang.succeeded.is_empty()) else {
            return Vec::new();
        };
        let placed = || gang.placed.iter().map(|(pod, _)| pod);
        let rest =
            group.spec.min_resources.iter().map(|(name, amount)| (name.into(), amount - sum(placed(), name)));
        rest.filter(|(_, amount)| *amount > 0).collect()
    }

    /// Makes the promise when the gang begins, and ends it when it has been kept or has run out.
    pub(super) fn review_promise(&mut self, id: &GangId, now: Duration) {
        let group =
            self.state.gangs.group(id).filter(|group| group.spec.min_resources.iter().next().is_some());
        let timeout =
            group.map(|group| group.spec.timeout_seconds.map_or(DEFAULT_TIMEOUT, Duration::from_secs));
        let tracker = self.gangs.tracker(id);
        let (old, is_ours) = (tracker.promise, tracker.is_ours);
        let mut new = match (old, timeout) {
            _ if self.state.gangs.headcount(id).placed == 0 || !is_ours => Promise::NotMade,
            (_, None) => Promise::NotMade,
            (Promise::NotMade, Some(timeout)) => Promise::Until(now + timeout),
            (other, _) => other,
        };
        if matches!(new, Promise::Until(end) if end <= now || self.outstanding(id).is_empty()) {
            new = Promise::Over;
        }
        self.gangs.tracker(id).promise = new;
        if let Promise::Until(end) = new {
            self.gangs.promised.insert(id.clone());
            self.gangs.timers.set_by(id, Purpose::ExpireHolds, end);
        } else if self.gangs.promised.remove(id) {
            self.note_room_for_gangs(now);
        }
    }

    /// There may be more room in the cluster as a whole, even if no waiting member fits where it is.
    pub(in crate::engine) fn note_room_for_gangs(&mut self, now: Duration) {
        if self.gangs.outbid.is_empty() {
            return;
        }
        let delay = if self.judge.options.paces_gangs { RECOUNT_DELAY } else { Duration::ZERO };
        for id in std::mem::take(&mut self.gangs.outbid) {
            self.gangs.timers.set_by(&id, Purpose::Retry, now + delay);
        }
    }

    /// Whether a gang that has a plan may begin, given its own `minResources` and what is promised to others.
    pub(super) fn check_promises(
        &self,
        id: &GangId,
        plan: &Plan,
        policy: Option<&dyn EvictionPolicy>,
    ) -> Result<(), Complaint> {
        let gangs = &self.state.gangs;
        let Some(first) = plan.seats.first().filter(|_| gangs.headcount(id).placed == 0) else {
            return Ok(());
        };
        let mut promised: BTreeMap<Str, i64> = BTreeMap::new();
        for other in self.gangs.promised.iter().filter(|other| gangs.priority(other) >= gangs.priority(id)) {
            for (name, amount) in self.outstanding(other) {
                let total = promised.entry(name).or_default();
                *total = total.saturating_add(amount);
            }
        }
        let own: BTreeMap<Str, i64> = match gangs.group(id) {
            Some(group) if gangs.finished_count(id) == 0 || self.state.gang(id).succeeded.is_empty() => {
                group.spec.min_resources.iter().map(|(name, amount)| (name.into(), amount)).collect()
            }
            _ => BTreeMap::new(),
        };
        for name in own.keys().chain(promised.keys()) {
            let planned = sum(plan.seats.iter().map(|seat| &seat.pod), name);
            let wanted = planned.max(own.get(name).copied().unwrap_or(0));
            let to_others = promised.get(name).copied().unwrap_or(0);
            // The plan itself shows that there is room for the members that it places.
            if wanted == 0 || (wanted == planned && to_others == 0) {
                continue;
            }
            // Nodes do not list what they serve from their devices, so there is no sum to check.
            let profile = &self.config().profiles[self.profile_of(&first.pod).unwrap_or(0)];
            if backing_class(&self.state, profile, name).is_some() {
                continue;
            }
            let needed = wanted.saturating_add(to_others);
            let available = self.available(name, needed, &first.pod, policy);
            if available < needed {
                let [wanted, available, others] =
                    [wanted, available, to_others].map(|n| format_amount(name, n));
                let mut message = format!("{id} needs {wanted} {name} in all, and {available} can be had");
                if to_others > 0 {
                    message += &format!(", of which {others} is promised to pod groups that have begun");
                }
                return Err(Complaint::new(UNSCHEDULABLE, message + "."));
            }
        }
        Ok(())
    }

    /// How much of a resource is free, or held by pods that the member may evict. Counting stops at `enough`.
    ///
    /// Nothing says which nodes the members that do not exist yet will tolerate, so every uncordoned one counts.
    fn available(
        &self,
        resource: &str,
        enough: i64,
        member: &Pod,
        policy: Option<&dyn EvictionPolicy>,
    ) -> i64 {
        let nodes = &self.state.nodes;
        let account = nodes.ledger().account(resource);
        let mut total = 0i64;
        for slot in nodes.live().iter().filter(|slot| !nodes.cordoned().contains(*slot)) {
            let mut free = account.allocatable[slot] - account.requested[slot];
            if let Some(policy) = policy {
                let evictable = policy.evictable(member, nodes.residents(slot));
                free = free.saturating_add(sum(evictable.iter().map(|resident| &resident.pod), resource));
            }
            total = total.saturating_add(free.clamp(0, account.allocatable[slot]));
            if total >= enough {
                break;
            }
        }
        total
    }
}
