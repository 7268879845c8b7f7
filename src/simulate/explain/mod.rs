//! Why a pod is Pending, and what would let it run.

mod failures;
mod fixes;
mod hints;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

pub use failures::Group;
pub use fixes::{Edit, Fix};
pub use hints::Hint;

use super::disruption::unplaced;
use super::what_if::argument_error;
use super::{Cluster, InputError};
use crate::engine::{Engine, Verdict, rank};
use crate::model::{Key, Pod, Str, did_you_mean};
use crate::plugins::Sieve;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Fits,
    /// It fits once other pods are evicted.
    Preempts,
    Pending,
    Gated,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub namespace: Str,
    pub name: Str,
    pub status: Status,
    /// The release of kube-scheduler whose rules gave the answer.
    pub release: String,
    /// Where it runs now, in which case the rest describes placing it again.
    pub running_on: Option<Str>,
    pub message: Option<String>,
    pub total_nodes: usize,
    pub failures: Vec<Group>,
    /// Every feasible node, best first.
    pub feasible: Vec<Scored>,
    pub nominated_node: Option<Str>,
    pub victims: Vec<String>,
    pub fixes: Vec<Fix>,
    pub hints: Vec<Hint>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Scored {
    pub node: Str,
    pub total: i64,
    /// Weighted.
    pub scores: BTreeMap<&'static str, i64>,
}

/// Explains a pod that is not on any node of this engine. `only` narrows the answer to one node.
pub fn explain_pod(engine: &mut Engine, pod: &Pod, only: Option<&str>) -> Explanation {
    let mut explanation = Explanation {
        namespace: pod.key.namespace.clone(),
        name: pod.key.name.clone(),
        status: Status::Pending,
        release: engine.state().features.release.followed().to_string(),
        running_on: None,
        message: None,
        total_nodes: engine.state().nodes.len(),
        failures: Vec::new(),
        feasible: Vec::new(),
        nominated_node: None,
        victims: Vec::new(),
        fixes: Vec::new(),
        hints: Vec::new(),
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
        let failing = failures::failing_nodes(filters, &sieve.alive, only);
        explanation.hints = hints::find(filters.cycle, &sieve.alive, &failing);
        proposals = fixes::propose(filters, &failing);
        explanation.failures = failures::group(filters, &failing);
    });
    explanation.hints.extend(hints::unknown_scheduler(pod, &configured));
    if matches!(explanation.status, Status::Pending | Status::Gated) {
        explanation.fixes = fixes::verify(engine, pod, proposals, only);
    }
    explanation
}

impl Cluster {
    /// `reference` is a pod's name, perhaps with its namespace, or a workload, of which a Pending pod is taken.
    pub fn explain(
        mut self,
        reference: &str,
        namespace: &str,
        only: Option<&str>,
    ) -> Result<Explanation, InputError> {
        self.expand_workloads()?;
        let nodes = &self.engine.state().nodes;
        if let Some(name) = only.filter(|name| nodes.slot(name).is_none()) {
            return Err(argument_error(format!(
                "there is no node {name:?}{}",
                did_you_mean(name, nodes.iter().map(|(_, n)| n.name.as_str()))
            )));
        }
        let candidates = self.candidates(reference, namespace)?;
        // Pods from manifests are placed, since they compete. A real Pending pod has had its chance.
        let (imagined, real): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.waiting).into_iter().partition(|pod| self.imagined.contains(&pod.key));
        let before = self.engine.fork();
        self.waiting = imagined;
        self.schedule_all(&|_, _| {});
        real.into_iter().for_each(|pod| self.add(crate::model::Object::Pod(pod)));
        let is_placed =
            |pod: &Pod| self.engine.state().pods().get(&pod.key).is_some_and(|record| record.slot.is_some());
        let Some(pod) = candidates.iter().find(|pod| !is_placed(pod)).or(candidates.first()) else {
            return Err(argument_error(format!("{reference} has no pods")));
        };
        if self.reported.get(&pod.key).is_some_and(|at| !self.report.pods[*at].victims.is_empty()) {
            self.engine = before;
        }
        let record = self.engine.state().pods().get(&pod.key).filter(|record| record.slot.is_some()).cloned();
        let subject = record.as_ref().map_or_else(|| Pod::clone(pod), |record| unplaced(&record.pod));
        record.iter().for_each(|record| self.delete_pod(&record.pod));
        Ok(Explanation { running_on: pod.node_name.clone(), ..explain_pod(&mut self.engine, &subject, only) })
    }

    fn candidates(&self, reference: &str, namespace: &str) -> Result<Vec<Arc<Pod>>, InputError> {
        let reference = ["pod/", "pods/", "po/"]
            .iter()
            .find_map(|prefix| reference.strip_prefix(prefix))
            .unwrap_or(reference);
        let key = reference
            .split_once('/')
            .map_or_else(|| Key::new(namespace, reference), |(namespace, name)| Key::new(namespace, name));
        let all = || self.waiting.iter().chain(self.engine.state().pods().values().map(|record| &record.pod));
        let namesakes: Vec<_> = all().filter(|pod| pod.key.name == key.name).cloned().collect();
        if let Some(pod) = namesakes.iter().find(|pod| pod.key == key) {
            return Ok(vec![Arc::clone(pod)]);
        }
        match (self.find_workload(reference), &namesakes[..]) {
            (Ok(at), _) => Ok(self.existing().of(&self.workloads[at])),
            (_, [only]) if self.imagined.contains(&only.key) && !reference.contains('/') => Ok(namesakes),
            (_, [other, ..]) => {
                Err(argument_error(format!("there is no pod {key}; did you mean \"{}\"?", other.key)))
            }
            (Err(error), []) if self.workloads.iter().any(|workload| workload.answers_to(reference)) => {
                Err(error)
            }
            _ => Err(argument_error(format!(
                "there is no pod {key}{}",
                did_you_mean(&key.name, all().map(|pod| pod.key.name.as_str()))
            ))),
        }
    }
}
