//! Notices a node that has been given more than it has. Bindings have no fencing, so two schedulers can fill
//! the same room, and a pod that names its node is checked by nobody.

use std::sync::Arc;

use super::{Action, Engine};
use crate::model::{PODS, Pod, Str};
use crate::plugins::node_resources::Needs;

impl Engine {
    /// Reports the first resource that the arrival overfills, if the node holds a pod of ours.
    pub(super) fn check_overcommit(&mut self, arrived: &Arc<Pod>, node: &Str) {
        if !self.has_started {
            return;
        }
        let nodes = &self.state.nodes;
        let Some(slot) = nodes.slot(node) else { return };
        if arrived.demand.requests.others.is_empty() && !nodes.ledger().is_overfilled(slot) {
            return;
        }
        let profile = &self.judge.config.profiles[self.profile_of(arrived).unwrap_or(0)];
        // An assumed pod may yet be recalled, so only bound pods count.
        let residents = nodes.residents(slot).iter().map(|resident| &resident.pod);
        let bound = residents.filter(|pod| pod.node_name.is_some());
        for need in &Needs::new(&self.state, profile, &arrived.demand).0 {
            if need.free(slot) >= 0 {
                continue;
            }
            let amount =
                |pod: &Arc<Pod>| if need.name == PODS { 1 } else { pod.demand.requests.get(need.name) };
            if bound.clone().map(amount).fold(0, i64::saturating_add) <= need.account.allocatable[slot] {
                continue;
            }
            for pod in [arrived].into_iter().chain(bound.clone()) {
                if let Some(profile) = self.profile_of(pod) {
                    let (pod, node, resource) = (Arc::clone(pod), node.clone(), need.name.into());
                    return self.actions.push(Action::Overcommitted { pod, profile, node, resource });
                }
            }
        }
    }
}
