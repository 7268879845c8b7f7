//! Turns a plan into actions. This is the only part of a transaction that the cluster can notice.

use std::sync::Arc;

use super::Transaction;
use super::step::{Placed, Rejection, Step};
use crate::engine::Engine;
use crate::model::{Key, Map, Pod, Str};
use crate::plugins::{Plugin, PluginSet};

/// Why a plan cannot be carried out. It has been rolled back.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CommitError {
    #[error("{0} is not waiting for this scheduler")]
    NotWaiting(Key),
    #[error("the plan evicts pods for {0}, and gives it no node")]
    UselessEviction(Key),
}

/// A pod that gets its node only once the plan's victims have gone.
struct Nominee {
    pod: Arc<Pod>,
    node: Str,
    why: Rejection,
}

impl Transaction<'_> {
    /// Carries out the plan.
    ///
    /// If it only places pods, they are all bound. Victims take time to terminate, so if it evicts anyone, the
    /// victims are deleted and all of its pods are nominated for their nodes, to be bound by later attempts.
    pub fn commit(mut self) -> Result<(), CommitError> {
        let mut must_wait = false;
        for step in &self.steps {
            match step {
                Step::Placed(placed) if placed.is_waiting => {}
                Step::Placed(placed) => {
                    return Err(CommitError::NotWaiting(placed.placement.pod.key.clone()));
                }
                Step::Evicted(_) | Step::Nominated(_) => must_wait = true,
            }
        }
        if must_wait {
            return self.commit_preemption();
        }
        // With the steps taken and the start moved here, dropping the transaction undoes nothing.
        self.start.random = self.engine.judge.random.clone();
        for step in self.steps.drain(..) {
            if let Step::Placed(placed) = step {
                self.engine.commit_placement(placed, self.now);
            }
        }
        Ok(())
    }

    fn commit_preemption(mut self) -> Result<(), CommitError> {
        let mut nominees = Vec::new();
        let mut victims_of: Map<Key, Vec<Arc<Pod>>> = Map::default();
        for step in &self.steps {
            match step {
                Step::Placed(Placed { placement, .. }) => nominees.push(Nominee {
                    pod: Arc::clone(&placement.pod),
                    node: placement.node.clone(),
                    why: Rejection {
                        message: "waiting for preempted pods to terminate".into(),
                        by: PluginSet::only(Plugin::DefaultPreemption),
                    },
                }),
                Step::Nominated(nominated) => nominees.push(Nominee {
                    pod: Arc::clone(&nominated.pod),
                    node: nominated.node.clone(),
                    why: nominated.why.clone(),
                }),
                Step::Evicted(evicted) => {
                    let victims = victims_of.entry(evicted.preemptor.key.clone()).or_default();
                    victims.push(Arc::clone(&evicted.victim));
                }
            }
        }
        let mut plan = Vec::new();
        for nominee in nominees {
            let victims = victims_of.remove(&nominee.pod.key).unwrap_or_default();
            plan.push((nominee, victims));
        }
        if let Some(preemptor) = victims_of.into_keys().min() {
            return Err(CommitError::UselessEviction(preemptor));
        }
        // The victims keep their room until the watch shows them gone, so the state goes back to how it is.
        self.roll_back_to(&self.start.clone());
        for (Nominee { pod, node, why }, victims) in plan {
            self.engine.begin_evicting(&pod, node, victims, why, self.now);
        }
        Ok(())
    }
}

impl Engine {
    /// The state already counts the pod on its node. This does the rest.
    fn commit_placement(&mut self, placed: Placed, now: std::time::Duration) {
        let Placed { placement, former_nomination, .. } = placed;
        let pod = Arc::clone(&placement.pod);
        // If the pod was nominated for the node that it now occupies, clearing the nomination frees nothing.
        let freed = former_nomination.filter(|node| *node != placement.node);
        self.begin_binding(placement, now);
        self.recount(&pod, now);
        if let Some(node) = freed {
            self.wake_for_room(&node, &pod, now);
        }
        self.wake_for_arrival(&pod, now);
    }
}
