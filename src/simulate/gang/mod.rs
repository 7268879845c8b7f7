//! What `explain` and `capacity` say about gangs. Both put the question to the engine's own planner.

mod capacity;
mod fixes;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

pub use capacity::GangCapacity;
pub(super) use capacity::count_gangs;

use super::cluster::NOW;
use crate::engine::{Engine, GangVerdict};
use crate::model::{Change, GangId, Key, Kind, Object, Pod, Str};

/// Where a gang stands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum GangStatus {
    /// It has its minimum, so its other members are scheduled one by one.
    Running,
    Fits,
    /// It fits once other pods are evicted.
    Preempts,
    /// The nodes have too little room.
    Short,
    /// It lacks its PodGroup, some members or its `minResources`, or is malformed.
    Waits,
}

/// The part of an explanation that is about the pod's gang.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GangExplanation {
    pub namespace: Str,
    pub name: Str,
    pub status: GangStatus,
    /// `None` if nothing states it.
    pub minimum: Option<usize>,
    pub placed: usize,
    pub succeeded: usize,
    pub pending: usize,
    /// How many of the missing members fit together.
    pub fitting: usize,
    /// The required domain that comes nearest to holding them, as a label selector.
    pub best_domain: Option<String>,
    /// Why it does not start.
    pub message: Option<String>,
    /// How many of the missing members each node would get.
    pub nodes: BTreeMap<Str, usize>,
    pub victims: Vec<String>,
    /// Each of these was tried, and let it start without evicting anyone.
    pub fixes: Vec<String>,
}

impl GangExplanation {
    /// Its message, as part of a sentence.
    pub(super) fn cause(&self) -> &str {
        self.message.as_deref().unwrap_or_default().trim_end_matches('.')
    }
}

/// Why the pod's gang cannot start, if that is so.
pub(super) fn why_gang_waits(engine: &mut Engine, pod: &Pod) -> Option<String> {
    let id = engine.state().pods().get(&pod.key)?.pod.gang_id()?.clone();
    let message = match engine.preview_gang(&id, Some(engine.eviction_policy()), NOW) {
        GangVerdict::Waits(complaint) => complaint.message,
        GangVerdict::Short(shortfall) => format!("{id} {shortfall}"),
        GangVerdict::Singly(_) | GangVerdict::Running | GangVerdict::Fits(_) => return None,
    };
    Some(message.trim_end_matches('.').into())
}

/// The gang that a reference such as `podgroup/train` names, if it has that shape.
pub(super) fn named_gang(reference: &str, namespace: &str) -> Option<Key> {
    let name =
        ["podgroup/", "podgroups/", "pg/", "gang/"].iter().find_map(|start| reference.strip_prefix(start))?;
    Some(
        name.split_once('/')
            .map_or_else(|| Key::new(namespace, name), |(namespace, name)| Key::new(namespace, name)),
    )
}

fn upsert(engine: &mut Engine, pod: Pod) {
    engine.apply(Change::Upsert(Object::Pod(Arc::new(pod))), NOW);
}

/// Explains the gang of a pod that is not on any node of this engine. `None` if it is scheduled alone.
pub(super) fn explain_gang(engine: &mut Engine, pod: &Pod) -> Option<GangExplanation> {
    let id = pod.gang_id()?;
    let is_known = engine.state().pods().get(&pod.key).is_some();
    if !is_known {
        upsert(engine, pod.clone());
    }
    let is_honoured = engine.state().pods().get(&pod.key).is_some_and(|record| record.pod.gang.is_some());
    let explanation = if is_honoured { explain(engine, id) } else { None };
    if !is_known {
        engine.apply(Change::Remove(Kind::Pod, pod.key.clone()), NOW);
    }
    explanation
}

fn explain(engine: &mut Engine, id: &GangId) -> Option<GangExplanation> {
    let gang = engine.state().gang(id);
    let mut answer = GangExplanation {
        namespace: id.key.namespace.clone(),
        name: id.key.name.clone(),
        status: GangStatus::Running,
        minimum: gang.minimum().map(|minimum| minimum.total),
        placed: gang.placed.len(),
        succeeded: gang.succeeded.len(),
        pending: gang.pending.len(),
        fitting: 0,
        best_domain: None,
        message: None,
        nodes: BTreeMap::new(),
        victims: Vec::new(),
        fixes: Vec::new(),
    };
    match engine.preview_gang(id, Some(engine.eviction_policy()), NOW) {
        GangVerdict::Singly(_) => return None,
        GangVerdict::Running => {}
        GangVerdict::Fits(plan) => {
            answer.status = if plan.victims.is_empty() { GangStatus::Fits } else { GangStatus::Preempts };
            answer.fitting = plan.seats.len();
            for seat in &plan.seats {
                *answer.nodes.entry(engine.state().nodes.name(seat.slot).clone()).or_default() += 1;
            }
            answer.victims = plan.victims.iter().map(|victim| victim.key.to_string()).collect();
        }
        GangVerdict::Waits(complaint) => {
            (answer.status, answer.message) = (GangStatus::Waits, Some(complaint.message));
            answer.fixes.extend(fixes::lower_minimum(engine, &gang, gang.pending.len()));
        }
        GangVerdict::Short(shortfall) => {
            (answer.status, answer.message) = (GangStatus::Short, Some(format!("{id} {shortfall}")));
            (answer.fitting, answer.best_domain) = (shortfall.fitting, shortfall.domain.clone());
            answer.fixes.extend(fixes::add_nodes(engine, &gang, &shortfall));
            answer.fixes.extend(fixes::relax_topology(engine, &gang, &shortfall));
            answer.fixes.extend(fixes::lower_minimum(engine, &gang, shortfall.fitting));
        }
    }
    Some(answer)
}
