//! Follows what the watches say about gangs. A change only marks its gang, which is reviewed before the next attempt,
//! so that a burst of changes costs one review.

use std::sync::Arc;
use std::time::Duration;

use super::Progress;
use super::turn::GANG_CHANGED;
use crate::engine::Engine;
use crate::engine::queue::{Rank, Stage};
use crate::model::{Features, GangForm, GangId, Key, Kind, Object, Pod, Str};

/// How long the claim controller is given to free the devices of a victim that has gone.
const DEVICE_GRACE: Duration = Duration::from_secs(30);

impl Engine {
    /// Whether the pod's gang counts. Another scheduler's gang matters as a victim, if any of our profiles has gangs.
    pub(crate) fn honours_gang(&self, pod: &Pod, form: GangForm) -> bool {
        let (profiles, features) = (&self.config().profiles, &self.state.features);
        let profiles = self.profile_of(pod).map_or(&profiles[..], |index| &profiles[index..=index]);
        profiles.iter().any(|profile| profile.has_gangs(form, features, self.judge.options.gang_default))
    }

    /// The member as the engine keeps it. It takes its gang's priority, so that the queue, nominations and preemption
    /// all treat the gang alike.
    pub(in crate::engine) fn admit_member(&self, pod: Arc<Pod>) -> Arc<Pod> {
        let Some(id) = pod.gang_id() else { return pod };
        if !self.honours_gang(&pod, id.form) {
            return Arc::new(Pod { gang: None, ..Pod::clone(&pod) });
        }
        let of_gang = self.gangs.trackers.get(id).and_then(|tracker| tracker.priority);
        let priority = pod.own_priority().max(of_gang.unwrap_or(i32::MIN));
        if priority == pod.priority { pod } else { Arc::new(Pod { priority, ..Pod::clone(&pod) }) }
    }

    /// The state has a new version of a pod that is, or was, a member. `was_placed` says whether it had a node.
    pub(in crate::engine) fn follow_member(
        &mut self,
        old: Option<&Pod>,
        was_placed: bool,
        pod: &Arc<Pod>,
        now: Duration,
    ) {
        let old_id = old.and_then(Pod::gang_id);
        if let Some(left) = old_id.filter(|id| Some(*id) != pod.gang_id()) {
            self.gangs.call_for_attempt(left);
        }
        let Some(id) = pod.gang_id() else {
            return self.release_members(std::slice::from_ref(pod), Rank::Ordinary);
        };
        let is_ours = self.profile_of(pod).is_some();
        self.gangs.tracker(id).is_ours |= is_ours;
        self.note_group_status(id, now);
        let is_alike = |old: &Pod| {
            old.is_terminating == pod.is_terminating
                && old.gang.as_ref().zip(pod.gang.as_ref()).is_some_and(|(old, new)| old.asks_like(new))
        };
        match old {
            // A new member has its own turn coming, which tries the whole gang.
            None if pod.node_name.is_none() && is_ours => _ = self.gangs.changed.insert(id.clone()),
            Some(old) if is_alike(old) && (was_placed || pod.node_name.is_none()) => {
                if old.node_name != pod.node_name && self.gangs.tracker(id).launch.is_some() {
                    self.gangs.changed.insert(id.clone());
                }
            }
            _ => self.gangs.call_for_attempt(id),
        }
    }

    /// A pod has gone from the state, and from this node if it had one. It may have been a member, or a gang's victim.
    pub(in crate::engine) fn note_departure(&mut self, pod: &Pod, node: Option<&Str>, now: Duration) {
        if node.is_some() {
            self.note_room_for_gangs(now);
            self.note_victim_gone(pod, now);
        }
        let Some(id) = pod.gang_id() else { return };
        self.gangs.call_for_attempt(id);
        self.note_group_status(id, now);
        // A victim's room is meant for its preemptor.
        if let Some(node) = node.filter(|_| !self.state.is_being_evicted(pod)) {
            self.keep_vacancy(pod, node, now);
        }
    }

    /// The pod has turned out to be gated when its turn came. If it stood for a gang, another member must.
    pub(in crate::engine) fn note_gated_member(&mut self, pod: &Pod) {
        if let Some(id) = pod.gang_id() {
            self.gangs.call_for_attempt(id);
        }
    }

    /// Replaces the victims that the gang waits for.
    pub(super) fn await_victims(&mut self, id: &GangId, victims: &[Arc<Pod>]) {
        let new = victims.iter().map(|victim| victim.key.clone()).collect();
        for victim in std::mem::replace(&mut self.gangs.tracker(id).victims, new) {
            self.gangs.awaited_victims.remove(&victim, id);
        }
        for victim in victims {
            self.gangs.awaited_victims.insert(victim.key.clone(), id.clone());
        }
    }

    pub(super) fn note_victim_gone(&mut self, victim: &Pod, now: Duration) {
        if self.gangs.awaited_victims.is_empty() {
            return;
        }
        for id in self.gangs.awaited_victims.get(&victim.key).cloned().collect::<Vec<_>>() {
            self.gangs.awaited_victims.remove(&victim.key, &id);
            let holds_devices =
                !self.state.claims_held_by(victim).is_empty() && self.judge.options.paces_gangs;
            let tracker = self.gangs.tracker(&id);
            tracker.victims.remove(&victim.key);
            if holds_devices {
                tracker.devices_due = now + DEVICE_GRACE;
            }
            if tracker.victims.is_empty() {
                self.gangs.call_for_attempt(&id);
            }
        }
    }

    /// Stores or removes a PodGroup, a PriorityClass or a finished pod.
    pub(in crate::engine) fn set_gang_object(
        &mut self,
        kind: Kind,
        key: Key,
        object: Option<Object>,
        now: Duration,
    ) {
        let gangs = &self.state.gangs;
        let mut concerned = Vec::new();
        if let Some(form) = GangForm::of(kind) {
            let id = GangId { form, key: key.clone() };
            let new = if let Some(Object::PodGroup(_, group)) = &object { Some(group) } else { None };
            let old = gangs.group(&id);
            let is_replaced = old.map(|group| &group.uid) != new.map(|group| &group.uid);
            // An operator that writes the whole object can wipe the status, and then waits for it.
            let is_wiped = old
                .zip(new)
                .is_some_and(|(old, new)| old.status != new.status && new.status == Default::default());
            if is_replaced || is_wiped || old.map(|group| &group.spec) != new.map(|group| &group.spec) {
                concerned.push(id.clone());
            }
            if is_replaced || is_wiped {
                self.gangs.tracker(&id).status = None;
            }
        } else if kind == Kind::FinishedPod {
            let new = if let Some(Object::FinishedPod(pod)) = &object { Some(pod) } else { None };
            concerned.extend(gangs.finished(&key).into_iter().chain(new).filter_map(|pod| pod.gang.clone()));
            concerned.retain(|id| self.gangs.trackers.contains_key(id));
        } else {
            let users = gangs.groups().filter(|group| group.spec.priority_class.as_ref() == Some(&key.name));
            concerned.extend(users.map(|group| group.id.clone()));
        }
        self.state.set_object(kind, key, object);
        for id in concerned {
            if GangForm::of(kind).is_some() {
                self.reassign_members(&id, now);
            }
            self.gangs.call_for_attempt(&id);
            self.note_group_status(&id, now);
        }
    }

    /// Call it before the state takes the new features. A form's API may have come or gone.
    pub(in crate::engine) fn follow_gang_features(&mut self, new: &Features, now: Duration) {
        let old = &self.state.features;
        let has_changed = |kind: Kind| old.visibility(kind) != new.visibility(kind);
        let finished_pods_changed = has_changed(Kind::FinishedPod);
        let forms: Vec<_> =
            GangForm::ALL.into_iter().filter(|form| form.kind().is_some_and(has_changed)).collect();
        if forms.is_empty() && !finished_pods_changed {
            return;
        }
        for id in self.gangs.trackers.keys().cloned().collect::<Vec<_>>() {
            self.note_group_status(&id, now);
            if forms.contains(&id.form) && self.state.gangs.group(&id).is_none() {
                self.gangs.call_for_attempt(&id);
            }
        }
    }

    /// Acts on the changes since the last review.
    #[inline]
    pub(in crate::engine) fn review_gangs(&mut self, now: Duration) {
        while let Some(id) = self.gangs.changed.pop_first() {
            self.review_gang(&id, now);
        }
    }

    fn review_gang(&mut self, id: &GangId, now: Duration) {
        self.review_priority(id, now);
        self.check_launch(id, now);
        self.review_vacancies(id, now);
        let is_due = std::mem::take(&mut self.gangs.tracker(id).is_due);
        if is_due || self.state.gangs.headcount(id).placed == 0 {
            self.review_promise(id, now);
        }
        if self.state.gangs.headcount(id).is_empty() {
            self.await_victims(id, &[]);
            self.gangs.outbid.remove(id);
            if self.state.gangs.group(id).is_none() {
                self.gangs.trackers.remove(id);
            }
        } else if self.why_single(id).is_some() {
            if is_due {
                self.release_members(&self.state.gang(id).pending, Rank::Ordinary);
            }
        } else if is_due || self.has_begun_unplanned(id) {
            self.give_turn(id);
        }
    }

    /// Whether some members run, and the gang is not known to have its minimum. A replacement then goes first.
    fn has_begun_unplanned(&mut self, id: &GangId) -> bool {
        self.state.gangs.headcount(id).placed > 0
            && matches!(self.gangs.tracker(id).progress, Progress::Unknown)
    }

    /// Gives every member the gang's priority, if that has changed.
    fn review_priority(&mut self, id: &GangId, now: Duration) {
        let priority = self.state.gangs.priority(id);
        if std::mem::replace(&mut self.gangs.tracker(id).priority, priority) == priority {
            return;
        }
        let records = self.state.gangs.members(id).filter_map(|key| self.state.pods().get(&key));
        let is_outdated = |pod: &&Arc<Pod>| pod.priority != priority.unwrap_or(pod.own_priority());
        let outdated: Vec<_> = records.map(|record| &record.pod).filter(is_outdated).cloned().collect();
        for pod in outdated {
            self.upsert_pod(pod, now);
        }
    }

    /// Sees that one of the gang's members is in line. A gang that has begun goes to the front of its priority.
    fn give_turn(&mut self, id: &GangId) {
        let headcount = self.state.gangs.headcount(id);
        if headcount.waiting == 0 {
            return;
        }
        let rank = if headcount.placed > 0 { Rank::Begun } else { Rank::Ordinary };
        // One that is backing off after an error keeps its time, so that a refused binding is not sent again at once.
        let is_free = |key: &Key| {
            let entry = self.queue.get(key).filter(|entry| !entry.pod.is_terminating);
            entry.is_some_and(|entry| entry.stage.can_be_placed() && entry.stage != Stage::Backoff)
        };
        let Some(key) = self.state.gangs.members(id).find(is_free) else { return };
        self.queue.set_rank(&key, rank);
        if self.queue.get(&key).is_some_and(|entry| entry.stage != Stage::Active) {
            self.queue.move_to(&key, Stage::Active, GANG_CHANGED);
        }
    }
}
