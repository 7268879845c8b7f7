//! Preemptions by the other scheduler, held against the ones that we would have made.
//!
//! A victim is marked before it is deleted, but the mark does not say for whom. The preemptor shows itself only by
//! its nomination, which may come before its victims are marked or after they have gone. So the cluster is copied
//! at the first mark, and judged once the rest has had time to arrive.

use std::sync::Arc;
use std::time::Duration;

use super::appraisal::{Intent, Kin};
use super::archive::Archive;
use super::findings::{Disagreement, Topic, names};
use super::history::{Moment, Subject, Window};
use super::races::Decision;
use super::replay::{Fidelity, Scene};
use super::{LAG, Shadow, Sight};
use crate::engine::Engine;
use crate::model::{Key, Pod, Str};
use crate::simulate::gang::why_gang_waits;

/// Each holds a copy of the cluster. So many at once have raced with each other anyway.
const MAX_OPEN_PREEMPTIONS: usize = 8;

/// The evictions from one node that began at one moment.
pub(super) struct Preemption {
    node: Str,
    opened: Moment,
    /// The cluster as it was just before.
    engine: Engine,
    archive: Archive,
    victims: Vec<Arc<Pod>>,
    /// The pods that were nominated for the node at about that time, each with its arrival.
    claimants: Vec<(Key, Moment)>,
}

/// Both schedulers choose by these first. They differ only by chance among victims that are equal in all three.
fn harm(victims: &[Arc<Pod>]) -> (Option<i32>, i64, usize) {
    let priorities = || victims.iter().map(|victim| victim.priority);
    (priorities().max(), priorities().map(i64::from).sum(), victims.len())
}

impl Preemption {
    /// The one pod that the victims can have made way for, as it was before they did, and its arrival.
    fn preemptor(&self) -> Option<(Arc<Pod>, Moment)> {
        let highest = self.victims.iter().map(|victim| victim.priority).max()?;
        let mut able = self.claimants.iter().filter_map(|(key, arrival)| {
            let record = self.engine.state().pods().get(key)?;
            (record.slot.is_none() && record.pod.priority > highest)
                .then(|| (Arc::clone(&record.pod), *arrival))
        });
        able.next().filter(|_| able.next().is_none())
    }

    /// Whether we would have evicted nobody, and what we would have done. `None` if that is much the same.
    fn difference(&self, intent: &Intent) -> Option<(bool, String)> {
        match intent {
            Intent::Place(node) => Some((true, format!("although it fits on {node} as things stood"))),
            Intent::Wait(message) => {
                Some((true, format!("where kube-berth would have left it Pending: {message}")))
            }
            Intent::Preempt { victims, .. } if harm(victims) == harm(&self.victims) => None,
            Intent::Preempt { node, victims } => Some((
                false,
                format!("where kube-berth would have evicted {} from {node}", names(victims).join(", ")),
            )),
        }
    }
}

impl Shadow {
    /// A scheduler has marked the pod as a victim, and the engine has not been told yet.
    pub(super) fn notice_victim(&mut self, victim: &Arc<Pod>, node: &Str, now: Duration) {
        if let Some(open) = self.preemptions.iter_mut().find(|open| open.node == *node) {
            return open.victims.push(Arc::clone(victim));
        }
        if self.sight == Sight::Starting || self.is_closed {
            return;
        }
        if self.sight == Sight::Lost || self.preemptions.len() >= MAX_OPEN_PREEMPTIONS {
            self.tally.evictions.unsure += 1;
            return;
        }
        let nominees =
            self.engine.state().nominations.on(node).iter().filter_map(|pod| self.waiting.get(&pod.key));
        let recent = nominees.filter(|waiter| waiter.nominated_at.is_some_and(|at| at + LAG >= now));
        let claimants = recent.map(|waiter| (waiter.pod.key.clone(), waiter.arrival)).collect();
        self.preemptions.push(Preemption {
            node: node.clone(),
            opened: self.history.moment(now),
            engine: self.engine.fork(),
            archive: self.archive.clone(),
            victims: vec![Arc::clone(victim)],
            claimants,
        });
    }

    /// The pod has been nominated for the node.
    pub(super) fn notice_preemptor(&mut self, pod: &Pod, arrival: Moment, node: &Str) {
        for open in self.preemptions.iter_mut().filter(|open| open.node == *node) {
            if open.claimants.iter().all(|(key, _)| *key != pod.key) {
                open.claimants.push((pod.key.clone(), arrival));
            }
        }
    }

    pub(super) fn conclude_preemptions(&mut self, now: Duration) {
        let due: Vec<_> = self.preemptions.extract_if(.., |open| open.opened.at + LAG <= now).collect();
        due.into_iter().for_each(|preemption| self.judge_preemption(preemption));
    }

    fn judge_preemption(&mut self, mut preemption: Preemption) {
        let evicted = preemption.victims.len() as u64;
        let Some((pod, arrival)) = preemption.preemptor() else {
            self.tally.evictions.unsure += evicted;
            return;
        };
        if !self.schedulers.is_empty() && !self.schedulers.contains(&pod.scheduler_name) {
            return;
        }
        let intent = match why_gang_waits(&mut preemption.engine, &pod) {
            Some(message) => Intent::Wait(message),
            None => Intent::of(&mut preemption.engine, &pod),
        };
        let Some((is_needless, ours)) = preemption.difference(&intent) else {
            self.tally.evictions.agreed += evicted;
            return;
        };
        // A pod that was waiting then and has still had no answer may have been counted on any node.
        let has_company = self.waiting.values().any(|other| {
            other.pod.scheduler_name == pod.scheduler_name
                && other.pod.key != pod.key
                && other.arrival.step < preemption.opened.step
                && other.may_be_in_hand(preemption.opened.at)
        });
        let decision = Decision {
            kin: Kin::of(&mut preemption.engine, &pod),
            pod: Arc::clone(&pod),
            node: preemption.node.clone(),
            // A scheduler acts on a preemption at once, however long the pod has waited.
            window: Window::new(arrival, preemption.opened, LAG),
            has_waiting_kin: false,
            has_company,
            victims: preemption.victims.clone(),
        };
        let our_victims = if let Intent::Preempt { victims, .. } = &intent { &victims[..] } else { &[] };
        let has_new_budget = |victim: &Arc<Pod>| {
            self.history.changed_around(decision.window, Subject::Budgets(victim.key.namespace.clone()))
        };
        // A gang's members evict for each other, so one member's needs do not account for its victims.
        if self.sight != Sight::Live
            || (pod.gang.is_some() && intent.node().is_some())
            || self.may_have_swayed(&decision, intent.node())
            || our_victims.iter().any(has_new_budget)
        {
            self.tally.evictions.unsure += evicted;
            return;
        }
        let (node, victims) = (&preemption.node, names(&preemption.victims));
        let mut finding = Disagreement {
            is_serious: is_needless,
            node: Some(node.clone()),
            our_node: intent.node().cloned(),
            detail: format!("had {} evicted from {node}, {ours}", victims.join(", ")),
            victims,
            our_victims: names(our_victims),
            ..self.disagreement(Topic::Eviction, &pod)
        };
        if self.findings.wants(&finding) {
            let scene = Scene {
                engine: &preemption.engine,
                archive: &preemption.archive,
                pod: &pod,
                kin: &decision.kin,
                nodes: [node].into_iter().chain(intent.node()).cloned().collect(),
                is_refusal: false,
            };
            let check =
                |engine: &mut Engine, pod: &Pod| Fidelity::of_intents(&intent, &Intent::of(engine, pod));
            finding.replay = scene.replay(&self.options, check);
        }
        self.tally.count_disagreement(&finding);
        self.findings.add(finding);
    }
}
