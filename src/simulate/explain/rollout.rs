//! Finds the smallest change of strategy that lets a stalled rollout end.

use std::sync::Arc;

use crate::simulate::cluster::{Mode, RosterId};
use crate::simulate::workloads::{Amount, Controller, Pace, Strategy, Workload};
use crate::simulate::{Cluster, Code, Standing, Trouble};

/// Bolder strategies than `pace`, the mildest first, each with the words for it.
fn bolder_than(pace: Pace, wanted: usize) -> Vec<(Strategy, String)> {
    let mut strategies = Vec::new();
    let mut pods = pace.max_unavailable.rounded_down(wanted) + 1;
    while pods <= wanted.div_ceil(2) {
        let max_unavailable = Amount::Pods(pods);
        strategies.push((
            Strategy::Rolling(Pace { max_unavailable, ..pace }),
            format!("set maxUnavailable: {pods}"),
        ));
        let without_surge = Pace { max_unavailable, max_surge: Amount::Pods(0) };
        strategies
            .push((Strategy::Rolling(without_surge), format!("set maxSurge: 0 and maxUnavailable: {pods}")));
        pods *= 2;
    }
    strategies
}

impl Cluster {
    /// A copy on which the workload's Pending pods are tried again, and every controller may act.
    pub(super) fn fork_for(&self, id: RosterId) -> Self {
        let mut fork = self.fork();
        fork.mode = Mode::Check;
        for member in self.books.roster(id).members_where(|member| member.is_pending()) {
            fork.requeue(&member.pod.key);
        }
        fork
    }

    /// Whether the workload would get all of its pods under this controller.
    pub(super) fn ends_under(&self, id: RosterId, controller: Controller) -> bool {
        let mut fork = self.fork_for(id);
        let roster = fork.books.roster_mut(id);
        roster.workload = Arc::new(Workload { controller, ..Workload::clone(&roster.workload) });
        fork.agenda.stirred.insert(id);
        fork.settle(&|_, _| {});
        !fork.standing(id).is_troubled()
    }

    /// A better account of a stall, if it is only the old pods that stand in the way of the new.
    pub(super) fn deadlock(&self, id: RosterId, standing: &Standing) -> Option<Trouble> {
        let stall = standing.trouble.as_ref().filter(|trouble| trouble.reason == Code::RolloutStalled)?;
        let workload = &self.books.roster(id).workload;
        // A bolder strategy would also "end" a rollout of pods that never become ready.
        if matches!(stall.underlying_reason?, Code::NotReady | Code::NodeFailed)
            || workload.name.role.is_some()
        {
            return None;
        }
        let (fix, limit) = match workload.controller {
            Controller::Replicas(Strategy::Rolling(pace)) => {
                // If the new pods do not fit even when every old one has gone, the strategy is not to blame.
                if !self.ends_under(id, Controller::Replicas(Strategy::Recreate)) {
                    return None;
                }
                let mut strategies = bolder_than(pace, standing.wanted).into_iter();
                let found =
                    strategies.find(|(strategy, _)| self.ends_under(id, Controller::Replicas(*strategy)));
                let fix = found.map_or(
                    "use the strategy Recreate, which stops every old pod first".into(),
                    |(_, words)| words,
                );
                let limit = match (pace.max_unavailable, pace.max_unavailable.rounded_down(standing.wanted)) {
                    (Amount::Percent(percent), pods) => {
                        format!("maxUnavailable, {percent}% of {}, rounds to {pods}", standing.wanted)
                    }
                    (Amount::Pods(pods), _) => format!("maxUnavailable is {pods}"),
                };
                (fix, limit)
            }
            Controller::DaemonSet(Strategy::Rolling(pace))
                if pace.max_surge.rounded_up(1) > 0
                    && self.ends_under(id, Controller::DaemonSet(Strategy::Rolling(Pace::ONE_AT_A_TIME))) =>
            {
                (
                    "set maxSurge: 0 and maxUnavailable: 1".into(),
                    "a surge keeps it until the new pod is ready".into(),
                )
            }
            _ => return None,
        };
        let held = match stall.underlying_reason? {
            Code::Quota => "the quota",
            Code::VolumeInUse | Code::Storage => "the volume",
            Code::Ports => "the host ports",
            _ => "the room",
        };
        let cause = format!(
            "the rollout stalls, as the old revision holds {held} that the new one needs, and {limit}"
        );
        Some(Trouble { cause, fix: Some(fix), ..stall.clone() })
    }
}
