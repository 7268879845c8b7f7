//! `explain --all`: every stuck workload, once, under its cause.

use serde::Serialize;

use super::Status;
use crate::simulate::cluster::{Mode, RosterId};
use crate::simulate::{
    Cluster, Code, InputError, Progress, Standing, Trouble, Warning, WhatIf, WorkloadName,
};

/// The answer of `explain --all`. Its JSON form is a stable interface.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Triage {
    pub summary: Summary,
    /// The one with the worst workload is first.
    pub causes: Vec<CauseGroup>,
    pub not_simulated: Vec<WorkloadName>,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub workloads: usize,
    pub stuck: usize,
    /// The stuck workloads that have no pod running.
    pub down: usize,
    pub lacking_pods: usize,
}

/// The workloads that are stuck for the same reason, the worst first.
#[derive(Clone, Debug, Serialize)]
pub struct CauseGroup {
    pub reason: Code,
    pub workloads: Vec<Standing>,
}

impl Cluster {
    /// How the workload fares, with its cause and its fix, unless it is fine or is only half way through a rollout.
    fn examine(&mut self, id: RosterId) -> Option<Standing> {
        let mut standing = self.diagnosis(id);
        let found = standing.trouble.clone()?;
        let controller = self.books.roster(id).workload.controller;
        if self.mode == Mode::Explain
            && standing.outdated > 0
            && standing.shortfall() == 0
            && self.ends_under(id, controller)
        {
            return None;
        }
        let waiting = self.stuck_member(id).filter(|member| member.is_pending());
        let Some(member) = waiting
            .filter(|_| found.reason != Code::RolloutStalled && self.books.roster(id).refusal.is_none())
        else {
            self.advise(id, &mut standing);
            return Some(standing);
        };
        let explanation = self.explain_waiting(&member, true, None);
        let fix = explanation.best_fix();
        standing.trouble = Some(match (explanation.status, explanation.reason, explanation.cause) {
            (Status::Preempts, ..) => {
                let cause = format!("it fits only once it has preempted {}", explanation.victims.join(", "));
                Trouble::new(Code::NotScheduled, cause)
                    .with_fix("if that lasts, check that the victims are terminating")
            }
            (_, Some(reason), Some(cause)) => Trouble { reason, underlying_reason: None, cause, fix },
            _ => found,
        });
        Some(standing)
    }

    /// `namespace` narrows the answer, and not the cluster.
    pub fn triage(
        mut self,
        changes: &[WhatIf],
        namespace: Option<&str>,
        progress: Progress<'_>,
    ) -> Result<Triage, InputError> {
        self.triage_in_place(changes, namespace, progress)
    }

    /// The same, for a caller that wants to look at the cluster afterwards.
    pub(crate) fn triage_in_place(
        &mut self,
        changes: &[WhatIf],
        namespace: Option<&str>,
        progress: Progress<'_>,
    ) -> Result<Triage, InputError> {
        for id in self.periodic() {
            if !self.books.roster(id).workload.is_stored {
                self.wake(id);
            }
        }
        self.prepare(changes)?;
        let is_asked_about = |id: &RosterId| {
            namespace.is_none_or(|name| self.books.roster(*id).workload.name.namespace == name)
        };
        let ids: Vec<_> = self.books.ids().filter(is_asked_about).collect();
        let troubled: Vec<_> = ids.iter().copied().filter(|id| self.standing(*id).is_troubled()).collect();
        let mut stuck = Vec::new();
        for (done, id) in troubled.iter().enumerate() {
            progress(done, troubled.len());
            stuck.extend(self.examine(*id));
        }
        stuck.sort_by_cached_key(Standing::severity);
        let summary = Summary {
            workloads: ids.len(),
            stuck: stuck.len(),
            down: stuck.iter().filter(|standing| standing.is_down()).count(),
            lacking_pods: stuck.iter().map(Standing::shortfall).sum(),
        };
        let mut causes: Vec<CauseGroup> = Vec::new();
        for standing in stuck {
            let reason = standing.trouble.as_ref().map_or(Code::Unschedulable, |trouble| trouble.reason);
            match causes.iter_mut().find(|group| group.reason == reason) {
                Some(group) => group.workloads.push(standing),
                None => causes.push(CauseGroup { reason, workloads: vec![standing] }),
            }
        }
        Ok(Triage {
            summary,
            causes,
            warnings: self.all_warnings(),
            not_simulated: self.report.not_simulated.clone(),
        })
    }
}
