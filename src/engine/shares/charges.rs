//! Counts each pod in its queue.
//!
//! Whoever changes a pod's node, nomination or eviction calls [`Engine::recount`]. That reads the pod from the state
//! and replaces its last charge, so calling it once too often does no harm.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use super::amounts::Amounts;
use super::tree::{OUTSIDE, Seniority, TeamId};
use super::{JobId, Shares};
use crate::engine::Engine;
use crate::engine::queue::Ticket;
use crate::model::{Key, Map, Pod, PodDeviceClaim};
use crate::plugins::eviction_policy::WithinQueues;
use crate::state::{MultiMap, NodeSet, State};

/// How a pod counts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// It has a scheduling gate, or is being deleted before it had a node.
    Idle,
    Waiting,
    /// It has a node, or is nominated for one. So its queue is not offered the same room twice.
    Using,
    /// It is being deleted.
    Leaving,
    /// It is being evicted.
    Evicted,
}

impl Phase {
    pub fn is_leaving(self) -> bool {
        matches!(self, Self::Leaving | Self::Evicted)
    }

    fn is_demand(self) -> bool {
        matches!(self, Self::Waiting | Self::Using | Self::Evicted)
    }
}

/// What one pod has added to the tree.
#[derive(Clone, PartialEq)]
pub(super) struct Charge {
    pub team: TeamId,
    pub phase: Phase,
    has_node: bool,
    pub amounts: Amounts,
    /// Each of its ResourceClaims, with the part of `amounts` that is for it.
    pub claims: Vec<(Key, Amounts)>,
    /// When it was bound, in milliseconds on the engine's clock. It is negative if that was before the engine started.
    pub bound_at: Option<i64>,
    priority: i32,
    /// It got its room by reclaim, and is safe from reclaim while its queue's share covers all such pods.
    ///
    /// This is why a fixed workload stops evicting. Each reclaim adds a job to those that are safe, and one leaves
    /// them only for a job of higher priority that is then safe in its place.
    pub is_earned: bool,
    /// If it has reclaimed devices, until when it waits for them once its victims have gone.
    pub devices_due: Option<Duration>,
}

/// Every pod's charge. Pods outside the queues have one only while they are on a node.
#[derive(Default)]
pub(super) struct Charges {
    by_pod: Map<Key, Charge>,
    /// The pods that name each claim.
    users: MultiMap<Key, Key>,
    /// A claim that several pods share is charged only to the first that got a node.
    payers: Map<Key, Key>,
    /// The nodes that pods have begun to leave. One is taken out when its room turns out to be spoken for.
    pub vacated: NodeSet,
    /// The latest time at which a pod in a queue was bound.
    pub last_bound_at: i64,
}

pub(super) fn millis(time: Duration) -> i64 {
    time.as_millis().min(i64::MAX as u128 / 4) as i64
}

impl Charges {
    pub fn get(&self, pod: &Key) -> Option<&Charge> {
        self.by_pod.get(pod)
    }

    pub fn devices_due(&mut self, pod: &Key) -> Option<&mut Option<Duration>> {
        self.by_pod.get_mut(pod).map(|charge| &mut charge.devices_due)
    }
}

fn phase_of(state: &State, pod: &Pod, has_node: bool) -> Phase {
    if has_node && state.is_being_evicted(pod) {
        Phase::Evicted
    } else if has_node && pod.is_terminating {
        Phase::Leaving
    } else if has_node || (!state.nominations.is_empty() && state.nominations.node_of(&pod.key).is_some()) {
        Phase::Using
    } else if pod.is_terminating || !pod.gates().is_empty() {
        Phase::Idle
    } else {
        Phase::Waiting
    }
}

impl Shares {
    /// Adds the charge to the tree if `sign` is 1, and takes it away if that is -1.
    fn post(&mut self, pod: &Key, charge: &Charge, sign: i128) {
        let (tree, amounts) = (&mut self.tree, &charge.amounts);
        if charge.phase == Phase::Using {
            tree.shift_use(charge.team, amounts, sign);
            if !charge.has_node {
                tree.shift(charge.team, |tally| &mut tally.nominated, amounts, sign);
            }
        } else if charge.phase.is_leaving() {
            tree.shift(charge.team, |tally| &mut tally.leaving, amounts, sign);
        }
        let team = &mut tree.teams[charge.team];
        team.pods = team.pods.saturating_add_signed(sign as isize);
        if matches!(charge.phase, Phase::Waiting | Phase::Evicted) {
            team.waiting.shift(amounts, sign);
        }
        if charge.phase == Phase::Waiting {
            team.pending.shift(amounts, sign);
            team.pending_pods = team.pending_pods.saturating_add_signed(sign as isize);
        }
        if charge.phase == Phase::Using && charge.is_earned {
            team.earned.shift(amounts, sign);
        }
        if let Some(at) = charge.bound_at.filter(|_| charge.phase == Phase::Using && charge.team != OUTSIDE) {
            let place = Seniority { priority: charge.priority, bound_at: Reverse(at), pod: pod.clone() };
            _ = if sign > 0 { team.running.insert(place) } else { team.running.remove(&place) };
            self.charges.last_bound_at = self.charges.last_bound_at.max(at);
        }
        for (claim, _) in &charge.claims {
            self.charges.users.set(claim.clone(), pod.clone(), sign > 0);
        }
    }

    fn replace_charge(&mut self, pod: &Key, new: Option<Charge>) {
        let old = self.charges.by_pod.remove(pod);
        let keeps_demand = old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| {
            let is_open = self.tree.teams[old.team].terms.bar.is_none() && old.team != OUTSIDE;
            let counts_alike =
                old.phase == new.phase || (is_open && old.phase.is_demand() && new.phase.is_demand());
            old.team == new.team && old.amounts == new.amounts && counts_alike
        });
        if let Some(old) = &old {
            self.post(pod, old, -1);
            let is_same =
                |new: &Charge| (new.team, new.phase) == (old.team, old.phase) && new.amounts == old.amounts;
            if (old.phase == Phase::Using || old.phase.is_leaving()) && !new.as_ref().is_some_and(is_same) {
                self.waits.stir();
            }
        }
        if !keeps_demand {
            old.iter().chain(&new).for_each(|charge| self.tree.mark_stale(charge.team));
        }
        if let Some(new) = new {
            self.post(pod, &new, 1);
            self.charges.by_pod.insert(pod.clone(), new);
        }
        self.waits.note_change();
    }

    /// Marks the pod as one that got its room by reclaim, or clears the mark.
    pub(super) fn set_earned(&mut self, pod: &Key, is_earned: bool) {
        if let Some(charge) = self.charges.get(pod).filter(|charge| charge.is_earned != is_earned) {
            let new = Charge { is_earned, devices_due: None, ..charge.clone() };
            self.replace_charge(pod, Some(new));
        }
    }

    /// The pod's claims, each with what the pod is charged for it.
    fn charge_for_claims(&mut self, state: &State, pod: &Pod, phase: Phase) -> Vec<(Key, Amounts)> {
        let mut claims: Vec<(Key, Amounts)> = Vec::new();
        for reference in &pod.device_claims {
            let (PodDeviceClaim::Named(name) | PodDeviceClaim::Generated(name)) = reference else { continue };
            let key = pod.key.sibling(name);
            if claims.iter().any(|(known, _)| *known == key) {
                continue;
            }
            let payers = &mut self.charges.payers;
            if phase == Phase::Using || phase.is_leaving() {
                payers.entry(key.clone()).or_insert_with(|| pod.key.clone());
            }
            let pays = payers.get(&key).is_none_or(|payer| *payer == pod.key);
            let claim = state.devices.claims().get(&key).filter(|_| pays);
            claims.push((key, claim.map(|claim| self.catalogue.of_claim(claim)).unwrap_or_default()));
        }
        claims
    }

    /// `None` for a pod that counts nowhere.
    fn charge_for(
        &mut self,
        state: &State,
        pod: &Pod,
        has_node: bool,
        bound_at: Option<i64>,
    ) -> Option<Charge> {
        let phase = phase_of(state, pod, has_node);
        let team = match &pod.queue {
            Some(name) => self.tree.find_or_add(name),
            None if has_node && !WithinQueues::is_expendable(pod) => OUTSIDE,
            None => return None,
        };
        let mut amounts = self.catalogue.of_pod(pod);
        let claims = self.charge_for_claims(state, pod, phase);
        claims.iter().for_each(|(_, part)| amounts.shift(part, 1));
        let old = self.charges.get(&pod.key);
        Some(Charge {
            team,
            phase,
            has_node,
            amounts,
            claims,
            bound_at,
            priority: pod.priority,
            is_earned: old.is_some_and(|old| old.is_earned && old.team == team),
            devices_due: old.and_then(|old| old.devices_due),
        })
    }
}

impl Engine {
    /// Brings the pod's charge, and the line that it waits in, up to date with the state.
    #[inline]
    pub(in crate::engine) fn recount(&mut self, pod: &Pod, now: Duration) {
        if self.shares.as_ref().is_some_and(|shares| !shares.outdated.pods) && !pod.is_hold() {
            for claim in self.recount_one(pod, now) {
                self.recount_users(&claim, now);
            }
        }
    }

    pub(super) fn recount_all(&mut self, now: Duration) {
        let pods: Vec<_> = self.state.pods().values().map(|record| Arc::clone(&record.pod)).collect();
        pods.iter().for_each(|pod| self.recount(pod, now));
    }

    /// The claim has changed, or has another payer.
    pub(super) fn recount_users(&mut self, claim: &Key, now: Duration) {
        let users = self.shares.iter().flat_map(|shares| shares.charges.users.get(claim));
        let pods: Vec<_> =
            users.filter_map(|key| Some(Arc::clone(&self.state.pods().get(key)?.pod))).collect();
        pods.iter().for_each(|pod| self.recount(pod, now));
    }

    /// Returns the shared claims whose payer has changed.
    fn recount_one(&mut self, given: &Pod, now: Duration) -> Vec<Key> {
        let (state, key) = (&self.state, &given.key);
        let Some(shares) = &mut self.shares else { return Vec::new() };
        let (pod, has_node) = match state.pods().get(key) {
            Some(record) => (Some(&*record.pod), record.slot.is_some()),
            // The stand-in for a gang's lost member is in no state, and keeps that member's part of the queue.
            None => (state.nominations.node_of(key).map(|_| given), false),
        };
        let old = shares.charges.get(key);
        let (old_team, known_binding) = (old.map(|old| old.team), old.and_then(|old| old.bound_at));
        let named = old.into_iter().flat_map(|old| &old.claims).map(|(claim, _)| claim);
        let mut claims: Vec<_> =
            named.map(|claim| (claim.clone(), shares.charges.payers.get(claim).cloned())).collect();
        for (claim, _) in claims.iter().filter(|(_, payer)| payer.as_ref() == Some(key)) {
            shares.charges.payers.remove(claim);
        }
        let bound_at = pod.filter(|pod| pod.node_name.is_some()).map(|pod| {
            // A pod that was bound before we first saw it has run since its start, if it has had one.
            let clock =
                self.judge.options.wall_clock.filter(|_| old_team.is_none() && known_binding.is_none());
            let age =
                clock.map_or(0, |clock| clock().as_second().saturating_sub(pod.start_time).saturating_sub(1));
            known_binding.unwrap_or(millis(now) - 1000 * age.clamp(0, u32::MAX.into()))
        });
        let new = pod.and_then(|pod| shares.charge_for(state, pod, has_node, bound_at));
        let team = new.as_ref().map(|new| new.team);
        if new.as_ref() != shares.charges.get(key) {
            if new.as_ref().is_some_and(|new| new.phase.is_leaving()) {
                shares.charges.vacated.extend(state.pods().get(key).and_then(|record| record.slot));
            }
            shares.replace_charge(key, new);
            shares.outdated.nodes |= is_on_cordoned_node(state, given);
        }
        if let Some(pod) = pod.filter(|_| !has_node) {
            let ticket = team.map(|line| Ticket { line, created: job_created(state, pod) });
            self.queue.set_ticket(key, ticket);
        } else if pod.is_some_and(|pod| pod.node_name.is_none()) && team != old_team {
            self.queue.set_ticket(key, None);
        }
        let charges = &shares.charges;
        claims.retain(|(claim, payer)| {
            charges.payers.get(claim) != payer.as_ref() && charges.users.count(claim) > 0
        });
        let (is_gone, has_moved) = (pod.is_none(), old_team.is_some() && team != old_team);
        if is_gone {
            shares.holds.note_departure(key, now);
        }
        if !shares.waits.is_empty() && (has_node || is_gone || has_moved) {
            self.stop_waiting(&JobId::Pod(key.clone()), now);
            if let Some(id) = given.gang_id()
                && ((has_moved && !is_gone) || self.state.gangs.headcount(id).waiting == 0)
            {
                self.stop_waiting(&JobId::Gang(id.clone()), now);
            }
        }
        if let Some((shares, old_team)) = self.shares.as_mut().zip(old_team.filter(|_| has_moved)) {
            shares.tree.drop_if_unused(old_team);
        }
        claims.into_iter().map(|(claim, _)| claim).collect()
    }
}

/// When the pod's PodGroup was created, or else the pod itself, in Unix seconds.
pub(super) fn job_created(state: &State, pod: &Pod) -> i64 {
    let group = pod.gang_id().and_then(|id| state.gangs.group(id));
    group.map_or_else(
        || pod.pending.as_ref().map_or(i64::MAX, |pending| pending.created),
        |group| group.created,
    )
}

pub(super) fn is_on_cordoned_node(state: &State, pod: &Pod) -> bool {
    pod.node_name.as_ref().and_then(|name| state.nodes.named(name)).is_some_and(|node| node.unschedulable)
}
