//! Offers the answer of `plan room` as a fix.

use super::{Explanation, Fix, Status};
use crate::model::{Key, counted};
use crate::simulate::plan::{Move, Room};
use crate::simulate::{Cluster, GangStatus};

fn describe(moves: &[Move], pod: &Key) -> String {
    let what = match moves {
        [only] => format!("{}/{} off {}", only.namespace, only.name, only.from),
        _ => format!("{} to other nodes", counted(moves.len(), "pod")),
    };
    format!("move {what}, as kube-berth plan room {pod} shows")
}

impl Explanation {
    /// Adds a fix if moving other pods would let this one in. The cluster must be as it was read.
    pub(super) fn offer_room(&mut self, cluster: Cluster) {
        if self.status != Status::Pending || self.feasible_nodes > 0 && self.gang.is_none() {
            return;
        }
        let pod = Key::new(self.namespace.clone(), self.name.clone());
        let Ok(plan) = cluster.plan_room(&format!("pod/{pod}"), &pod.namespace, &|_, _| {}) else { return };
        let Room { moves, nodes, places, .. } = plan.actions;
        if moves.is_empty() {
            return;
        }
        let step = describe(&moves, &pod);
        match &mut self.gang {
            Some(gang) if gang.status != GangStatus::Running => gang.fixes.push(step),
            _ => self.fixes.push(Fix {
                steps: vec![step],
                patch: None,
                node: nodes.into_iter().next().unwrap_or_default(),
                places: places.min(self.replicas),
                edits: Vec::new(),
            }),
        }
    }
}
