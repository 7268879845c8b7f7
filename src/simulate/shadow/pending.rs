//! Pods that the other scheduler leaves Pending, and that we would place.
//!
//! That is serious if the scheduler turned the pod away while it had room, which shows a rule that we lack. It is
//! minor if the room came later, because kube-scheduler misses some changes and finds them only at its next sweep.

use std::sync::Arc;
use std::time::Duration;

use super::appraisal::{Intent, Kin};
use super::findings::{Disagreement, Topic, names};
use super::replay::{Fidelity, Scene};
use super::waiter::{Reported, Room, Waiter, has_claims, refusal_of};
use super::{LAG, Shadow};
use crate::engine::Engine;
use crate::model::{DEFAULT_SCHEDULER, GangId, Key, Map, Pod, Set, Str, clipped};
use crate::plugins::Sieve;
use crate::simulate::gang::why_gang_waits;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// Each sweep looks at this many pods and the next goes on from there, so a long backlog costs a steady trickle.
const PODS_PER_SWEEP: usize = 200;
/// How long a pod that was turned away must have had room. kube-scheduler backs off for up to ten seconds.
const PATIENCE: Duration = Duration::from_secs(15);
const MAX_MESSAGE_BYTES: usize = 512;

/// Where the round of the waiting pods has got to.
#[derive(Default)]
pub(super) struct Sweep {
    due: Duration,
    remaining: Vec<Key>,
}

impl Shadow {
    pub(super) fn sweep_pending(&mut self, now: Duration) {
        if now < self.sweep.due {
            return;
        }
        self.sweep.due = now + SWEEP_INTERVAL;
        if self.sweep.remaining.is_empty() {
            self.sweep.remaining = self.waiting.keys().cloned().collect();
        }
        let keys = self.sweep.remaining.split_off(self.sweep.remaining.len().saturating_sub(PODS_PER_SWEEP));
        self.look_at(&keys, PATIENCE, now);
    }

    /// A short run would otherwise end before any pod had waited long enough.
    pub(super) fn sweep_pending_at_close(&mut self, now: Duration) {
        let always_fitted = self
            .waiting
            .values()
            .filter(|waiter| matches!(waiter.room, Room::Found { is_from_start: true, .. }));
        let keys: Vec<_> = always_fitted.map(|waiter| waiter.pod.key.clone()).take(PODS_PER_SWEEP).collect();
        self.look_at(&keys, LAG, now);
    }

    fn look_at(&mut self, keys: &[Key], patience: Duration, now: Duration) {
        // While a pod's volume is being made, its scheduler holds room for it that looks free to us.
        let is_preparing = |waiter: &&Waiter| {
            has_claims(&waiter.pod) && waiter.may_be_in_hand(now) && waiter.pod.nominated_node().is_none()
        };
        let preparing: Set<Str> = self
            .waiting
            .values()
            .filter(is_preparing)
            .map(|waiter| waiter.pod.scheduler_name.clone())
            .collect();
        let mut gangs_that_wait: Map<GangId, bool> = Map::default();
        for pod in keys.iter().filter_map(|key| self.stored_pod(key)).collect::<Vec<_>>() {
            if !self.is_neglected(&pod) {
                continue;
            }
            let intent = Intent::of(&mut self.engine, &pod);
            let look =
                self.waiting.get_mut(&pod.key).and_then(|waiter| waiter.take_look(&intent, patience, now));
            let Some(is_serious) = look else { continue };
            // Planning for a gang is dear, so it is asked about only now, and once for all of its members.
            let waits_for_gang = pod.gang_id().is_some_and(|id| {
                *gangs_that_wait
                    .entry(id.clone())
                    .or_insert_with(|| why_gang_waits(&mut self.engine, &pod).is_some())
            });
            if waits_for_gang || self.engine.why_limited(&pod.key, now).is_some() {
                self.waiting.entry(pod.key.clone()).and_modify(|waiter| waiter.room = Room::Lacking);
            } else if preparing.contains(&pod.scheduler_name) {
                self.waiting.entry(pod.key.clone()).and_modify(Waiter::postpone_report);
            } else {
                self.report_pending(&pod, &intent, is_serious);
            }
        }
    }

    /// Whether the pod's scheduler is doing nothing for it, and there may be more to say about that.
    fn is_neglected(&self, pod: &Pod) -> bool {
        let name = &pod.scheduler_name;
        // We would not place a pod whose `schedulerName` is misspelt either.
        let has_scheduler = refusal_of(pod).is_some()
            || name == DEFAULT_SCHEDULER
            || self.schedulers.contains(name)
            || self.tally.schedulers.contains_key(name);
        self.waiting.get(&pod.key).is_some_and(|waiter| !matches!(waiter.reported, Reported::Serious(_)))
            && self.judges(pod)
            && has_scheduler
            && !pod.is_terminating
            && pod.nominated_node().is_none()
    }

    fn report_pending(&mut self, pod: &Arc<Pod>, intent: &Intent, is_serious: bool) {
        let (ours, victims) = match intent {
            Intent::Place(node) => (format!("it fits on {node}"), Vec::new()),
            Intent::Preempt { node, victims } => {
                let victims = names(victims);
                (format!("kube-berth would evict {} from {node} for it", victims.join(", ")), victims)
            }
            Intent::Wait(_) => return,
        };
        let theirs = match refusal_of(pod) {
            Some(message) => format!("Its scheduler says: {}", clipped(message.into(), MAX_MESSAGE_BYTES)),
            None => "Its scheduler has not turned it away, and may be down or behind".into(),
        };
        let mut finding = Disagreement {
            is_serious,
            our_node: intent.node().cloned(),
            our_victims: victims,
            detail: format!("was left Pending, although {ours}. {theirs}"),
            ..self.disagreement(Topic::Pending, pod)
        };
        if self.findings.wants(&finding) {
            let (kin, nodes) = (Kin::of(&mut self.engine, pod), intent.node().into_iter().cloned().collect());
            let scene = Scene {
                engine: &self.engine,
                archive: &self.archive,
                pod,
                kin: &kin,
                nodes,
                is_refusal: false,
            };
            let check =
                |engine: &mut Engine, pod: &Pod| Fidelity::of_intents(intent, &Intent::of(engine, pod));
            finding.replay = scene.replay(&self.options, check);
        }
        let feasible = self.engine.inspect(pod, |filters| {
            let mut sieve = Sieve::new(filters.cycle.state.nodes.live().clone());
            filters.sift(&mut sieve);
            sieve.alive
        });
        let reported =
            if is_serious { Reported::Serious(feasible.unwrap_or_default()) } else { Reported::Minor };
        self.waiting.entry(pod.key.clone()).and_modify(|waiter| waiter.reported = reported);
        self.tally.count_disagreement(&finding);
        self.findings.add(finding);
    }

    /// The next node to arrive may be given the slot of this one, which is going, and must not pass for it.
    pub(super) fn forget_room_on(&mut self, node: &Str) {
        let Some(slot) = self.engine.state().nodes.slot(node) else { return };
        for waiter in self.waiting.values_mut() {
            if let Reported::Serious(feasible) = &mut waiter.reported {
                feasible.remove(slot);
            }
        }
    }

    /// If a reported pod ends up where we would have put it, its scheduler was only slow, and has no rule that we lack.
    pub(super) fn notice_late_placement(&mut self, waiter: &Waiter, node: &Str) {
        if let Reported::Serious(feasible) = &waiter.reported
            && self.engine.state().nodes.slot(node).is_some_and(|slot| feasible.contains(slot))
        {
            self.tally.pending.placed_later += 1;
            self.findings.note_placed_later(&waiter.pod, node);
        }
    }
}
