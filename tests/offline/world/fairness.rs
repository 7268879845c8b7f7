//! The promises about priority: who is tried first, and who may be evicted.

use std::sync::Arc;

use kube_berth::engine::{Action, Placement, Question};
use kube_berth::model::{Change, Kind, Object, Pod, Str};

use super::{Mode, Twist, World, extender};
use crate::twin::Twin;

impl World {
    /// A node that the pod could have without evicting anyone, as far as the scheduler has been told.
    fn free_node_for(&self, pod: &Pod, believed: &Twin) -> Option<Str> {
        let nominations = &self.scheduler.engine.state().nominations;
        for node in believed.view(pod).totals().into_keys().filter(|node| extender::allows(pod, node)) {
            let mut held = believed.clone();
            for nominee in nominations.on(&node).iter().filter(|nominee| nominee.priority >= pod.priority) {
                held.apply(&Change::Upsert(Object::Pod(Arc::new(nominee.placed_on(&node)))));
            }
            if held.view(pod).fits(&node) {
                return Some(node);
            }
        }
        None
    }

    /// These are the actions of a pod that has just been taken from the queue. If it has a chance of a node, then no
    /// pod of higher priority that fits somewhere may have been passed over.
    pub(super) fn check_order(&mut self, actions: &[Action]) {
        let taken = actions.iter().find_map(|action| match action {
            Action::Bind(Placement { pod, .. }) | Action::Consult { pod, question: Question::Nodes(_) } => {
                Some(pod)
            }
            _ => None,
        });
        let Some(taken) = taken.filter(|_| self.mode == Mode::Preemption) else { return };
        let believed = self.account.believed();
        for pod in believed.pods().filter(|pod| pod.node_name.is_none() && pod.priority > taken.priority) {
            // A pod that needs no extender stops waiting for one that is slow, which the model's often is.
            let is_held_up = extender::is_involved(pod) && !extender::is_involved(taken);
            if pod.is_terminating || is_held_up || self.account.unready.contains(&pod.uid) {
                continue;
            }
            let node = self.free_node_for(pod, &believed);
            assert!(node.is_none(), "{} went before {}, which fits {node:?}", taken.key, pod.key);
            self.tally.overtakings += 1;
        }
    }

    pub(super) fn check_eviction(&mut self, preemptor: &Pod, victims: &[Arc<Pod>], node: &Str) {
        for victim in victims {
            assert!(victim.priority < preemptor.priority, "{} outranks its preemptor", victim.key);
            let is_first = self.account.ordered.insert(victim.uid.clone());
            assert!(is_first || self.twist == Twist::Restores, "{} was evicted twice", victim.key);
        }
        let believed = self.account.believed();
        let free = self.free_node_for(preemptor, &believed);
        assert!(free.is_none(), "{} evicts although it fits {free:?}", preemptor.key);
        assert!(extender::allows(preemptor, node), "the extender did not approve of {node}");

        // An earlier preemptor may have ordered some of the evictions that this one counts on.
        let is_ordered = |pod: &Pod| self.account.ordered.contains(&pod.uid);
        let mut after = believed.clone();
        for pod in believed.pods().filter(|pod| pod.node_name.as_ref() == Some(node)) {
            let is_leaving = is_ordered(pod)
                || (pod.is_terminating && (pod.is_preempted || self.twist == Twist::NewestRelease));
            if is_leaving && pod.priority < preemptor.priority {
                after.apply(&Change::Remove(Kind::Pod, pod.key.clone()));
            }
        }
        assert!(after.view(preemptor).fits(node), "the evictions make no room");

        for object in believed.objects.values().filter(|_| self.twist == Twist::StrictBudgets) {
            let Object::Budget(budget) = object else { continue };
            let counts = |pod: &Pod| budget.covers(pod) && pod.is_ready && !pod.is_terminating;
            let left = believed.pods().filter(|pod| counts(pod) && !is_ordered(pod)).count();
            let is_touched = victims.iter().any(|victim| counts(victim));
            assert!(!is_touched || left as i64 >= budget.desired_healthy, "{} was overdrawn", budget.key);
        }
    }
}
