//! The changes that a transaction makes to the state, each with its inverse.

use std::sync::Arc;
use std::time::Duration;

use crate::engine::{Engine, Placement};
use crate::model::{DeviceClaim, Key, Kind, Object, Pod, Str};
use crate::plugins::PluginSet;
use crate::state::{EvictionUndo, Lifted, State};

/// One change, with what it overwrote. Steps must be undone latest first.
pub(super) enum Step {
    Placed(Placed),
    Evicted(Box<Evicted>),
    Nominated(Box<Nominated>),
}

/// Why a pod was not given a node at once.
#[derive(Clone)]
pub(in crate::engine) struct Rejection {
    pub message: String,
    pub by: PluginSet,
}

/// A pod has been put on a node, and its volumes and devices have been reserved.
pub(super) struct Placed {
    pub placement: Placement,
    /// The pod is waiting in our queue. A plan that places any other pod is only a what-if.
    pub is_waiting: bool,
    /// The node for which the pod was nominated until now.
    pub former_nomination: Option<Str>,
    /// The pending pod that the state held under this name.
    former_pod: Option<Arc<Pod>>,
}

/// A victim has been taken off its node, with all that it held.
pub(super) struct Evicted {
    pub victim: Arc<Pod>,
    pub preemptor: Arc<Pod>,
    lifted: Lifted,
    order: EvictionUndo,
    /// The victim's device claims as they were.
    claims: Vec<Arc<DeviceClaim>>,
    /// The victim's own placements whose claims are still being written, and so are only reserved.
    reservations: Vec<Placement>,
}

/// Room on a node is being held for a pod.
pub(super) struct Nominated {
    pub pod: Arc<Pod>,
    pub node: Str,
    pub why: Rejection,
    former_nomination: Option<Str>,
}

impl Placed {
    pub fn apply(state: &mut State, placement: Placement, is_waiting: bool) -> Self {
        let former_nomination = state.nominate(&placement.pod, None);
        let former_pod = state.set_pod(&placement.pod, Some(&placement.node)).map(|record| record.pod);
        placement.reserve_claims(state);
        Self { placement, is_waiting, former_nomination, former_pod }
    }

    fn undo(self, state: &mut State) {
        self.placement.unreserve_claims(state);
        match &self.former_pod {
            Some(pod) => state.set_pod(pod, None),
            None => state.remove_pod(&self.placement.pod.key),
        };
        if let (Some(pod), Some(node)) = (&self.former_pod, &self.former_nomination) {
            state.nominate(pod, Some(node));
        }
    }
}

fn store_claim(state: &mut State, claim: Arc<DeviceClaim>) {
    state.set_object(Kind::ResourceClaim, claim.key.clone(), Some(Object::DeviceClaim(claim)));
}

impl Evicted {
    /// Returns `None` if the victim is on no node.
    pub fn apply(engine: &mut Engine, victim: &Key, preemptor: &Arc<Pod>, now: Duration) -> Option<Self> {
        let state = &mut engine.state;
        let victim = Arc::clone(&state.pods().get(victim)?.pod);
        let lifted = state.lift(&victim.key)?;
        let order = state.order_eviction(&victim, now);
        let claims = state.claims_held_by(&victim);
        for claim in &claims {
            store_claim(state, Arc::new(claim.without_consumer(&victim.uid)));
        }
        let reservations: Vec<_> = engine.preparations.being_written(&victim).cloned().collect();
        for placement in &reservations {
            placement.unreserve_claims(state);
        }
        Some(Self { victim, preemptor: Arc::clone(preemptor), lifted, order, claims, reservations })
    }

    fn undo(self, state: &mut State) {
        for placement in &self.reservations {
            placement.reserve_claims(state);
        }
        for claim in self.claims {
            store_claim(state, claim);
        }
        state.evictions.undo(self.order);
        state.put_back(self.lifted);
    }
}

impl Nominated {
    pub fn apply(state: &mut State, pod: &Arc<Pod>, node: Str, why: Rejection) -> Self {
        let former_nomination = state.nominate(pod, Some(&node));
        Self { pod: Arc::clone(pod), node, why, former_nomination }
    }
}

impl Step {
    pub(crate) fn undo(self, state: &mut State) {
        match self {
            Self::Placed(placed) => placed.undo(state),
            Self::Evicted(evicted) => evicted.undo(state),
            Self::Nominated(nominated) => {
                _ = state.nominate(&nominated.pod, nominated.former_nomination.as_ref())
            }
        }
    }
}
