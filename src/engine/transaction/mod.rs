//! Tries several placements and evictions, and then keeps all of them or none.
//!
//! A [`Transaction`] changes the engine's own state in place, so every answer inside it comes from warm caches.
//! Each change leaves a [`Step`] that can undo it. Until [`Transaction::commit`], the queue is not touched, no pod
//! is woken and no action is emitted.

mod commit;
mod step;

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

pub use commit::CommitError;
pub(super) use step::Rejection;

use super::judge::{Case, Choice, Counsel};
use super::{Engine, Placement, Verdict};
use crate::model::{Key, Pod, Str};
use crate::plugins::{Filters, Plugin, Point, dynamic_resources, volume_binding};
use crate::state::{LogCheckpoints, NodeSet, Slot, State};
use step::{Evicted, Nominated, Placed, Step};

/// After this many steps the change logs are copied, so that a rollback can rewind them. Otherwise the steps and
/// their undoing would overflow the logs, and every cache would have to be rebuilt for a state that is unchanged.
const STEPS_BEFORE_CHECKPOINT: usize = 16;

/// A plan in the making. Dropping it rolls it back.
///
/// ```
/// # use std::sync::Arc;
/// # use kube_berth::engine::{CommitError, Engine, Verdict};
/// # use kube_berth::model::Pod;
/// # use kube_berth::state::NodeSet;
/// /// Places all of the pods in the first rack that holds them all.
/// fn place_together(engine: &mut Engine, pods: &[Arc<Pod>], racks: &[NodeSet]) -> Result<bool, CommitError> {
///     let mut transaction = engine.transaction(std::time::Duration::ZERO);
///     let empty = transaction.savepoint();
///     for rack in racks {
///         if pods.iter().all(|pod| matches!(transaction.place(pod, Some(rack)), Verdict::Node(_))) {
///             return transaction.commit().map(|()| true);
///         }
///         transaction.roll_back_to(&empty);
///     }
///     Ok(false)
/// }
/// ```
pub struct Transaction<'a> {
    engine: &'a mut Engine,
    now: Duration,
    steps: SmallVec<[Step; 1]>,
    start: Savepoint,
    /// The logs as they stood after `STEPS_BEFORE_CHECKPOINT` steps.
    checkpoints: Option<Box<LogCheckpoints>>,
}

/// A moment in a transaction, to which it can be rolled back. A rollback to an earlier one makes it void.
#[derive(Clone)]
pub struct Savepoint {
    steps: usize,
    /// Restoring the generator that breaks ties means that a plan which is dropped sways no later decision.
    random: fastrand::Rng,
}

impl Engine {
    pub fn transaction(&mut self, now: Duration) -> Transaction<'_> {
        let start = Savepoint { steps: 0, random: self.judge.random.clone() };
        Transaction { engine: self, now, steps: SmallVec::new(), start, checkpoints: None }
    }
}

impl Transaction<'_> {
    /// The cluster as it would be if the plan so far were carried out.
    pub fn state(&self) -> &State {
        &self.engine.state
    }

    /// What an attempt would decide if the plan so far were carried out. See [`Engine::preview`].
    pub fn preview(&mut self, pod: &Pod) -> Verdict {
        self.engine.preview(pod)
    }

    /// See [`Engine::inspect`].
    pub fn inspect<T>(&mut self, pod: &Pod, look: impl FnOnce(&Filters<'_>) -> T) -> Result<T, String> {
        self.engine.inspect(pod, look)
    }

    /// Puts the pod on its best node, among those `within` a set if one is given, and reserves its volumes and
    /// devices. Any verdict but [`Verdict::Node`] means that nothing was changed.
    pub fn place(&mut self, pod: &Arc<Pod>, within: Option<&NodeSet>) -> Verdict {
        let engine = &mut *self.engine;
        let profile = engine.profile_of(pod).unwrap_or(0);
        let case = Case { pod, profile, within, counsel: Counsel::NotYetAsked, is_last_slice: false };
        let verdict = engine.judge.decide_at_once(&mut engine.state, case);
        if let Verdict::Node(node) = &verdict
            && let Err(cause) = self.place_on(pod, node.clone())
        {
            return Verdict::Error(cause);
        }
        verdict
    }

    /// Like [`place`](Self::place), but it asks no extender, and does not say why the pod fits nowhere.
    pub(super) fn try_place(&mut self, pod: &Arc<Pod>, within: &NodeSet, choice: Choice) -> Option<Slot> {
        let engine = &mut *self.engine;
        let profile = engine.profile_of(pod).unwrap_or(0);
        let slot = engine.judge.pick(&mut engine.state, profile, pod, within, choice)?;
        let node = engine.state.nodes.name(slot).clone();
        self.place_on(pod, node).ok().map(|()| slot)
    }

    /// Puts the pod on its best node `within` a set, and spends nothing on saying why there is none.
    pub(crate) fn place_within(&mut self, pod: &Arc<Pod>, within: &NodeSet) -> Option<Slot> {
        self.try_place(pod, within, Choice::Best)
    }

    /// Puts the pod on a node that the judge has just chosen for it.
    pub(super) fn place_on(&mut self, pod: &Arc<Pod>, node: Str) -> Result<(), String> {
        let engine = &mut *self.engine;
        let entry = engine.queue.entry_of(pod);
        let is_waiting = entry.is_some_and(|entry| entry.stage.can_be_placed());
        // A waiting pod has no node unless an earlier step gave it one, which spares the usual case a lookup.
        let may_have_node = !is_waiting || !self.steps.is_empty();
        if may_have_node && engine.state.pods().get(&pod.key).is_some_and(|record| record.slot.is_some()) {
            return Err(format!("{} is on a node already", pod.key));
        }
        engine.placements += 1;
        let mut placement = Placement {
            id: engine.placements,
            pod: Arc::clone(pod),
            node,
            profile: entry.map(|entry| entry.profile).or_else(|| engine.profile_of(pod)).unwrap_or(0),
            volumes: Default::default(),
            devices: Vec::new(),
            attempts: entry.map_or(0, |entry| entry.attempts),
            first_attempt_at: entry.map_or(self.now, |entry| entry.first_attempt_at),
            decided_at: self.now,
        };
        if !pod.volumes.is_empty() || !pod.device_claims.is_empty() || pod.extended_requests.is_some() {
            engine.plan_claims(&mut placement)?;
        }
        self.checkpoint_if_due();
        let placed = Placed::apply(&mut self.engine.state, placement, is_waiting);
        self.steps.push(Step::Placed(placed));
        Ok(())
    }

    /// Takes the victim off its node to make room for the preemptor, and frees all that it holds. Returns false,
    /// having changed nothing, if it is on no node or this transaction put it there.
    pub fn evict(&mut self, victim: &Key, preemptor: &Arc<Pod>) -> bool {
        let is_victim = |placed: &Placed| placed.placement.pod.key == *victim;
        let is_assumed = self.state().pods().get(victim).is_some_and(|record| record.is_assumed());
        if is_assumed
            && self.steps.iter().any(|step| matches!(step, Step::Placed(placed) if is_victim(placed)))
        {
            return false;
        }
        self.checkpoint_if_due();
        let Some(evicted) = Evicted::apply(self.engine, victim, preemptor, self.now) else { return false };
        self.steps.push(Step::Evicted(Box::new(evicted)));
        true
    }

    /// Holds room on the node for a pod that cannot be placed there until its victims have gone.
    pub(super) fn nominate(&mut self, pod: &Arc<Pod>, node: Str, why: Rejection) {
        self.checkpoint_if_due();
        let nominated = Nominated::apply(&mut self.engine.state, pod, node, why);
        self.steps.push(Step::Nominated(Box::new(nominated)));
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint { steps: self.steps.len(), random: self.engine.judge.random.clone() }
    }

    /// Undoes every step since the savepoint, latest first.
    pub fn roll_back_to(&mut self, savepoint: &Savepoint) {
        while self.steps.len() > savepoint.steps
            && let Some(step) = self.steps.pop()
        {
            step.undo(&mut self.engine.state);
            if self.steps.len() == STEPS_BEFORE_CHECKPOINT
                && let Some(checkpoints) = self.checkpoints.take()
            {
                self.engine.state.rewind_logs(*checkpoints);
            }
        }
        self.engine.judge.random = savepoint.random.clone();
    }

    /// Call it before each step.
    fn checkpoint_if_due(&mut self) {
        if self.steps.len() == STEPS_BEFORE_CHECKPOINT {
            self.checkpoints = Some(Box::new(self.engine.state.checkpoint_logs()));
        }
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.roll_back_to(&self.start.clone());
    }
}

impl Engine {
    /// Chooses the volumes and devices that the pod will have on its node.
    fn plan_claims(&self, placement: &mut Placement) -> Result<(), String> {
        let profile = &self.config().profiles[placement.profile];
        let node = self.state.nodes.named(&placement.node).ok_or("the node has gone")?;
        if profile.runs(Point::Reserve, Plugin::VolumeBinding) {
            placement.volumes = volume_binding::plan(&self.state, &placement.pod, node);
        }
        if profile.runs(Point::Reserve, Plugin::DynamicResources) {
            // The seed tells this process's placements from those of an earlier leader.
            let (caches, nonce) = (&self.judge.supplies, self.judge.options.seed.wrapping_add(placement.id));
            placement.devices =
                dynamic_resources::plan(&self.state, profile, &placement.pod, node, caches, nonce)
                    .map_err(|cause| format!("running Reserve plugin \"DynamicResources\": {cause}"))?;
        }
        Ok(())
    }
}
