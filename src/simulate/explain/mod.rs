//! Why a pod is Pending, and what would let it run.

mod cause;
mod failures;
mod fixes;
mod hints;
mod offers;
mod queue;
mod rollout;
mod room;
mod storage;
mod subject;
mod triage;
mod trial;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

pub(super) use cause::why_pending;
pub use failures::Group;
pub use fixes::{Edit, Fix};
pub use hints::Hint;
pub(super) use storage::awaited_provisioner;
pub use triage::{CauseGroup, Triage};

use super::gang::{GangExplanation, GangStatus, explain_gang};
use super::{Code, Trouble, Warning, WorkloadName};
use crate::engine::{Engine, Outlook, Verdict, rank};
use crate::model::{Key, Pod, Str, clipped};
use crate::plugins::Sieve;

/// A fix that stands beside its workload in a list is cut here. `explain` gives the whole of it.
const MAX_FIX_BYTES: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Fits,
    /// It fits once other pods are evicted.
    Preempts,
    Pending,
    Gated,
}

/// The answer of `explain`. Its JSON form is a stable interface.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub namespace: Str,
    pub name: Str,
    pub owner: Option<WorkloadName>,
    /// False for a pod that its workload lacks and cannot make. The name is then the workload's.
    pub exists: bool,
    pub status: Status,
    pub reason: Option<Code>,
    /// The reason, as part of a sentence.
    pub cause: Option<String>,
    /// What to do, when that cannot be tried on a copy of the cluster.
    pub advice: Option<String>,
    /// How many replicas like this one are waiting, itself included. Fixes are tried on all of them.
    pub replicas: usize,
    /// The release of kube-scheduler whose rules gave the answer.
    pub release: String,
    /// Where it runs now, in which case the rest describes placing it again.
    pub running_on: Option<Str>,
    pub message: Option<String>,
    pub total_nodes: usize,
    /// How many of them can take it.
    pub feasible_nodes: usize,
    /// The one node that `failures`, `feasible` and `fixes` are about, if they are not about all.
    pub only_node: Option<Str>,
    pub failures: Vec<Group>,
    /// Every feasible node, best first.
    pub feasible: Vec<Scored>,
    pub nominated_node: Option<Str>,
    pub victims: Vec<String>,
    pub fixes: Vec<Fix>,
    pub hints: Vec<Hint>,
    pub warnings: Vec<Warning>,
    /// Set if the pod belongs to a gang. Unless that is running, the gang decides `status`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gang: Option<GangExplanation>,
    /// Set if the pod waits in a queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<Outlook>,
    /// The resources of which some node has too little.
    #[serde(skip)]
    lacking: Vec<Str>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Scored {
    pub node: Str,
    pub total: i64,
    /// Weighted.
    pub scores: BTreeMap<&'static str, i64>,
}

impl Explanation {
    fn blank(engine: &Engine, pod: &Key) -> Self {
        Self {
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            owner: None,
            exists: true,
            status: Status::Pending,
            reason: None,
            cause: None,
            advice: None,
            replicas: 1,
            running_on: None,
            message: None,
            total_nodes: engine.state().nodes.len(),
            feasible_nodes: 0,
            only_node: None,
            release: engine.state().features.release.followed().to_string(),
            failures: Vec::new(),
            feasible: Vec::new(),
            nominated_node: None,
            victims: Vec::new(),
            fixes: Vec::new(),
            hints: Vec::new(),
            warnings: Vec::new(),
            gang: None,
            queue: None,
            lacking: Vec::new(),
        }
    }

    fn blame(&mut self, trouble: Trouble) {
        (self.reason, self.cause, self.advice) = (Some(trouble.reason), Some(trouble.cause), trouble.fix);
    }

    /// The pod cannot run, whatever the scheduling rules make of it.
    fn overrule(&mut self, trouble: Trouble) {
        self.status = Status::Pending;
        self.message.get_or_insert_with(|| trouble.cause.clone());
        self.blame(trouble);
    }

    /// What holds for a member alone says nothing of whether its gang can start.
    fn follow_gang(&mut self) {
        let Some(gang) = self.gang.clone().filter(|_| self.status != Status::Gated) else { return };
        match gang.status {
            GangStatus::Running => return,
            // The pod may be one of those that the gang can start without.
            GangStatus::Fits if self.status != Status::Fits => return,
            GangStatus::Fits => {}
            GangStatus::Preempts => (self.status, self.reason, self.cause) = (Status::Preempts, None, None),
            GangStatus::Short | GangStatus::Waits => {
                self.status = Status::Pending;
                self.message.clone_from(&gang.message);
                let trouble = Trouble::new(Code::Unschedulable, gang.cause());
                self.blame(Trouble { fix: gang.fixes.first().cloned(), ..trouble });
            }
        }
        (self.victims, self.nominated_node, self.fixes) = (gang.victims, None, Vec::new());
    }

    /// The one thing to do, in words.
    fn best_fix(&self) -> Option<String> {
        let tried = || self.fixes.first().map(|fix| clipped(fix.describe(self.replicas), MAX_FIX_BYTES));
        self.advice.clone().or_else(tried)
    }
}

/// Explains a pod that is not on any node of this engine. `only` narrows the answer to one node.
pub fn explain_pod(engine: &mut Engine, pod: &Pod, only: Option<&str>) -> Explanation {
    explain_replicas(engine, &[Arc::new(pod.clone())], only)
}

/// Explains the first of some replicas, and tries each fix on all of them.
fn explain_replicas(engine: &mut Engine, pods: &[Arc<Pod>], only: Option<&str>) -> Explanation {
    let pod = &*engine.assign_queue(Arc::clone(&pods[0]));
    let mut explanation = Explanation {
        replicas: pods.len(),
        only_node: only.map(Str::new),
        ..Explanation::blank(engine, &pod.key)
    };
    match (engine.gate(pod), engine.preview(pod)) {
        (Some(gate), _) => (explanation.status, explanation.message) = (Status::Gated, Some(gate)),
        (_, Verdict::Node(_) | Verdict::Ask(_)) => explanation.status = Status::Fits,
        (_, Verdict::Error(cause)) => explanation.message = Some(cause),
        (_, Verdict::Unschedulable(diagnosis)) => {
            explanation.message = Some(diagnosis.message);
            if let Some(candidate) = diagnosis.preemption {
                (explanation.status, explanation.nominated_node) = (Status::Preempts, Some(candidate.node));
                explanation.victims = candidate.victims.iter().map(|victim| victim.key.to_string()).collect();
            }
        }
    }
    let configured = engine.config().profile_names();
    let mut proposals = Vec::new();
    // A PreFilter's refusal is in the message already, and leaves nothing to say about single nodes.
    let _ = engine.inspect(pod, |filters| {
        let mut sieve = Sieve::new(filters.cycle.state.nodes.live().clone());
        filters.sift(&mut sieve);
        let ranked = rank(filters.cycle, &sieve.alive)
            .into_iter()
            .filter(|ranked| only.is_none_or(|name| name == ranked.node));
        let scored = ranked.map(|r| Scored {
            node: r.node,
            total: r.total,
            scores: r.scores.iter().map(|(p, s)| (p.name(), *s)).collect(),
        });
        explanation.feasible = scored.collect();
        explanation.feasible_nodes = sieve.alive.len();
        let failing = failures::failing_nodes(filters, &sieve.alive, only);
        explanation.hints = hints::find(filters.cycle, &sieve.alive, &failing);
        if explanation.feasible.is_empty() {
            explanation.lacking = failures::lacking_resources(&failing);
            explanation.hints.extend(offers::unknown_resources(filters.cycle, &explanation.lacking));
        }
        proposals = fixes::propose(filters, &failing);
        explanation.failures = failures::group(filters, &failing);
    });
    explanation.hints.extend(hints::unknown_scheduler(pod, &configured));
    let is_stuck = matches!(explanation.status, Status::Pending | Status::Gated);
    if is_stuck || (explanation.status == Status::Fits && explanation.feasible.is_empty()) {
        explanation.fixes = trial::verify(engine, pods, proposals, only);
    }
    if is_stuck {
        explanation.blame(why_pending(engine, pod));
        let volumes = storage::obstacle(engine.state(), pod)
            .into_iter()
            .flat_map(|finding| finding.volumes(engine.state()));
        explanation.hints.extend(volumes.map(|text| Hint { id: "unsuitable-volume", text }));
    } else if let Some(trouble) = storage::awaited_provisioner(engine.state(), pod) {
        explanation.overrule(trouble);
    }
    explanation.gang = explain_gang(engine, pod);
    explanation.follow_gang();
    explanation.follow_queue(engine, pod);
    explanation
}
