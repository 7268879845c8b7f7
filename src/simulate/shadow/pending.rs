//! Pods that the other scheduler leaves Pending, and that we would place.

use std::sync::Arc;
use std::time::Duration;

use super::appraisal::{Intent, Kin};
use super::findings::{Disagreement, Topic, names};
use super::history::Moment;
use super::replay::{Fidelity, Scene};
use super::{LAG, LONGEST_BINDING, Shadow};
use crate::engine::Engine;
use crate::model::{DEFAULT_SCHEDULER, GangId, Key, Map, Pod, Set, Str, clipped};
use crate::plugins::Sieve;
use crate::simulate::gang::why_gang_waits;
use crate::state::NodeSet;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// Each sweep looks at this many pods and the next goes on from there, so a long backlog costs a steady trickle.
const PODS_PER_SWEEP: usize = 200;
/// How long a pod that was turned away must have had room. kube-scheduler backs off for up to ten seconds.
const PATIENCE: Duration = Duration::from_secs(15);
/// The same for a pod that has had no answer at all, and may only be at the end of a queue.
const PATIENCE_WITH_QUEUES: Duration = Duration::from_secs(60);
const MAX_MESSAGE_BYTES: usize = 512;

/// A pod that has no node.
pub(super) struct Waiter {
    pub pod: Arc<Pod>,
    /// No scheduler can have decided about it before this, unless `is_from_list`.
    pub arrival: Moment,
    pub nominated_at: Option<Duration>,
    /// It was already waiting for an answer when we began to watch.
    is_from_list: bool,
    room: Room,
}

/// What the sweeps have found for a pod.
enum Room {
    NotLookedFor,
    Lacking,
    Found {
        since: Duration,
        /// Every look has found room, so the other scheduler had it too when it turned the pod away.
        is_from_start: bool,
    },
    /// It has been reported. The nodes on which it then fitted are kept if the report was serious.
    Reported(Option<NodeSet>),
}

/// Where the round of the waiting pods has got to.
#[derive(Default)]
pub(super) struct Sweep {
    due: Duration,
    remaining: Vec<Key>,
}

/// The scheduler's message, if it has found no node for the pod.
fn refusal_of(pod: &Pod) -> Option<&str> {
    let condition = pod.pending.as_ref()?.condition.as_ref()?;
    (condition.reason == "Unschedulable").then_some(condition.message.as_str())
}

/// Between its scheduler's decision and its binding, such a pod may wait minutes for a volume or a device.
fn has_claims(pod: &Pod) -> bool {
    pod.volume_claims().next().is_some() || !pod.device_claims.is_empty()
}

impl Waiter {
    pub fn new(pod: &Arc<Pod>, arrival: Moment) -> Self {
        Self {
            pod: Arc::clone(pod),
            arrival,
            nominated_at: None,
            is_from_list: false,
            room: Room::NotLookedFor,
        }
    }

    /// The cluster has just come into sight, and what happened until now is not known.
    pub fn start_over(&mut self, moment: Moment) {
        (self.arrival, self.is_from_list) = (moment, refusal_of(&self.pod).is_none());
        if !matches!(self.room, Room::Reported(_)) {
            self.room = Room::NotLookedFor;
        }
    }

    /// Whether a binding that lands now may have been decided before we were watching.
    pub fn was_seen_late(&self, now: Duration) -> bool {
        self.is_from_list && now < self.arrival.at + if has_claims(&self.pod) { LONGEST_BINDING } else { LAG }
    }

    /// Whether its scheduler may be counting it on a node that we cannot know yet.
    pub fn may_be_in_hand(&self, now: Duration) -> bool {
        let pod = &self.pod;
        refusal_of(pod).is_none() && pod.gates().is_empty() && now < self.arrival.at + LONGEST_BINDING
    }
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
            if preparing.contains(&pod.scheduler_name) || !self.is_neglected(&pod) {
                continue;
            }
            let intent = Intent::of(&mut self.engine, &pod);
            let patience = if refusal_of(&pod).is_some() { patience } else { PATIENCE_WITH_QUEUES };
            if self.time_with_room(&pod, &intent, now) < patience {
                continue;
            }
            // Planning for a gang is dear, so it is asked about only now, and once for all of its members.
            let waits_for_gang = pod.gang_id().is_some_and(|id| {
                *gangs_that_wait
                    .entry(id.clone())
                    .or_insert_with(|| why_gang_waits(&mut self.engine, &pod).is_some())
            });
            let room = if waits_for_gang { Room::Lacking } else { self.report_pending(&pod, &intent) };
            self.waiting.entry(pod.key.clone()).and_modify(|waiter| waiter.room = room);
        }
    }

    /// Whether the pod's scheduler is doing nothing for it, and that has not been reported.
    fn is_neglected(&self, pod: &Pod) -> bool {
        let name = &pod.scheduler_name;
        // We would not place a pod whose `schedulerName` is misspelt either.
        let has_scheduler = refusal_of(pod).is_some()
            || name == DEFAULT_SCHEDULER
            || self.schedulers.contains(name)
            || self.tally.schedulers.contains_key(name);
        self.waiting.get(&pod.key).is_some_and(|waiter| !matches!(waiter.room, Room::Reported(_)))
            && self.judges(pod)
            && has_scheduler
            && !pod.is_terminating
            && pod.nominated_node().is_none()
    }

    /// Takes what one look has found, and returns for how long every look has found room.
    fn time_with_room(&mut self, pod: &Pod, intent: &Intent, now: Duration) -> Duration {
        let Some(Waiter { room, .. }) = self.waiting.get_mut(&pod.key) else { return Duration::ZERO };
        match (intent, &*room) {
            (Intent::Wait(_), _) => *room = Room::Lacking,
            (_, Room::Found { since, .. }) => return now.saturating_sub(*since),
            (_, before) => {
                *room = Room::Found { since: now, is_from_start: matches!(before, Room::NotLookedFor) }
            }
        }
        Duration::ZERO
    }

    fn report_pending(&mut self, pod: &Arc<Pod>, intent: &Intent) -> Room {
        let (ours, victims) = match intent {
            Intent::Place(node) => (format!("it fits on {node}"), Vec::new()),
            Intent::Preempt { node, victims } => {
                let victims = names(victims);
                (format!("kube-berth would evict {} from {node} for it", victims.join(", ")), victims)
            }
            Intent::Wait(_) => return Room::Lacking,
        };
        let theirs = match refusal_of(pod) {
            Some(message) => format!("Its scheduler says: {}", clipped(message.into(), MAX_MESSAGE_BYTES)),
            None => "Its scheduler has not turned it away, and may be down or behind".into(),
        };
        let mut finding = Disagreement {
            is_serious: refusal_of(pod).is_some(),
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
        let room = Room::Reported(feasible.ok().filter(|_| finding.is_serious));
        self.tally.count_disagreement(&finding);
        self.findings.add(finding);
        room
    }

    /// If a reported pod ends up where we would have put it, its scheduler was only slow, and has no rule that we lack.
    pub(super) fn notice_late_placement(&mut self, waiter: &Waiter, node: &Str) {
        if let Room::Reported(Some(feasible)) = &waiter.room
            && self.engine.state().nodes.slot(node).is_some_and(|slot| feasible.contains(slot))
        {
            self.tally.pending.placed_later += 1;
            self.findings.note_placed_later(&waiter.pod, node);
        }
    }
}
