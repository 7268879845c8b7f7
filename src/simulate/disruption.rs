//! Plays out a change: who loses their place to a taint, a failure or a preemption, and what follows.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::cluster::Member;
use super::what_if::Upset;
use super::workloads::Controller;
use super::{Cause, Cluster, Eviction, InputError, Progress, WhatIf};
use crate::model::{Effect, Key, Kind, Node, Pod, Str};

/// kube-controller-manager's default `--node-monitor-grace-period`.
const DETECTION_SECONDS: i64 = 50;

/// How long the pod may stay, or `None` for ever. Each taint is met by the first toleration that matches it.
fn tolerated_seconds(pod: &Pod, node: &Node) -> Option<i64> {
    let taints = node.taints.iter().filter(|taint| taint.effect == Effect::NoExecute);
    let allowed = taints.filter_map(|taint| {
        pod.tolerations.iter().find(|t| t.tolerates(taint)).map_or(Some(0), |t| t.toleration_seconds)
    });
    allowed.min().map(|seconds| seconds.max(0))
}

impl Cluster {
    /// Makes the changes, and lets the cluster come to rest.
    pub(super) fn play(&mut self, changes: &[WhatIf], progress: Progress<'_>) -> Result<(), InputError> {
        let upsets = self.make_changes(changes)?;
        self.evict_for_taints(&upsets);
        self.run_punctual_controllers();
        self.publish_budgets();
        self.settle(progress);
        let drained = upsets.into_iter().filter(|(_, upset)| upset.is_drained).map(|(name, _)| name);
        self.drain(&drained.collect(), progress);
        Ok(())
    }

    /// Fails if a workload that was written by hand asks for pods that the API server would never accept.
    pub(super) fn refuse_faulty_manifests(&self) -> Result<(), InputError> {
        let mut refusals = self.books.ids().filter_map(|id| self.books.roster(id).refusal.as_ref());
        refusals.find_map(|refusal| refusal.error.as_deref()).map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Says what a replacement for this pod depends on that the input lacks.
    fn warn_of_missing_objects(&mut self, member: &Member) {
        let coverage = &self.rules.coverage;
        let mut warnings = vec![coverage.lacks("ResourceQuota", "they may refuse new pods")];
        if let kind @ ("ReplicaSet" | "StatefulSet" | "Job") =
            self.books.workload_of(member).name.kind.as_str()
        {
            warnings.push(
                coverage.lacks(kind, "their templates may differ from the pods, which were copied instead"),
            );
        }
        if member.pod.volume_claims().next().is_some() {
            let kinds = ["PersistentVolumeClaim", "PersistentVolume"];
            warnings.extend(
                kinds.map(|kind| coverage.lacks(kind, "pods with volumes are not placed as they would be")),
            );
        }
        self.warnings.extend(warnings.into_iter().flatten());
    }

    fn record_eviction(&mut self, member: &Arc<Member>, cause: Cause, after_seconds: i64) {
        let workload = self.books.workload_of(member);
        let is_bound_to_node = workload.belongs_to_nodes();
        self.report.evictions.push(Eviction {
            namespace: member.pod.key.namespace.clone(),
            name: member.pod.key.name.clone(),
            owner: workload.name.clone(),
            node: member.pod.node_name.clone().unwrap_or_default(),
            cause,
            after_seconds,
            loses_empty_dir: member.facts.has_empty_dir,
            no_replacement: member.pod.is_terminating.then_some("it was already terminating"),
            replacement_node: None,
            roster: member.roster,
        });
        // A node that sends its own pods away has no more need of them.
        let is_unwanted =
            is_bound_to_node && workload.controller == Controller::Unknown && cause != Cause::Preemption;
        if !member.pod.is_terminating && !is_unwanted {
            self.warn_of_missing_objects(member);
            self.vacate(member);
        }
    }

    pub(super) fn evict(&mut self, member: &Arc<Member>, cause: Cause, after_seconds: i64) {
        self.record_eviction(member, cause, after_seconds);
        self.see_off(member);
    }

    /// The engine waits for a victim to go before it places the preemptor, so here the victim goes at once.
    pub(super) fn remove_victim(&mut self, victim: &Key, preemptor: &Key) {
        let Some(member) = self.books.pods.get(victim).cloned() else { return };
        let budgets = self.engine.state().groupings.budgets_of(&member.pod).map(|budget| budget.key.clone());
        for budget in budgets.collect::<Vec<_>>() {
            self.remember(Kind::PodDisruptionBudget, &budget);
        }
        if !member.pod.is_terminating || !self.agenda.dying.contains(victim) {
            self.result(preemptor).victims.push(victim.to_string());
            self.record_eviction(&member, Cause::Preemption, 0);
        }
        self.delete(&member);
    }

    /// Evicts from the nodes each pod that does not tolerate their taints for ever.
    pub(super) fn evict_for_taints(&mut self, upsets: &BTreeMap<Str, Upset>) {
        let mut due = Vec::new();
        for (name, upset) in upsets {
            let (cause, delay) =
                if upset.has_failed { (Cause::Failure, DETECTION_SECONDS) } else { (Cause::Taint, 0) };
            let Some(node) = self.engine.state().nodes.named(name).cloned() else { continue };
            let is_down = self.is_down(name);
            for member in self.members_on(name) {
                let seconds =
                    tolerated_seconds(&member.pod, &node).filter(|_| upset.is_tainted || upset.has_failed);
                match seconds {
                    Some(seconds) if !member.pod.is_terminating => {
                        due.push((seconds.saturating_add(delay), cause, member))
                    }
                    // It stays, and its node has just gone down or come back.
                    _ if member.is_stranded != is_down => self.enrol(Member::clone(&member)),
                    _ => {}
                }
            }
        }
        due.sort_by_key(|(seconds, ..)| *seconds);
        due.into_iter().for_each(|(seconds, cause, member)| self.evict(&member, cause, seconds));
    }
}
