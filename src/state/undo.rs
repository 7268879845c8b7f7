//! What a transaction needs from the state in order to leave no trace.

use std::sync::Arc;

use super::collections::Checkpoint;
use super::{PodRecord, State};
use crate::model::{Key, Pod, Str};

/// A pod that has been taken off its node, with all that is needed to put it back exactly as it was.
pub(crate) struct Lifted {
    pod: Arc<Pod>,
    node: Str,
    /// Its index among the node's residents. Equally important pods are spared in this order by preemption, so
    /// putting the pod back at the end of its peers would change later victims.
    index: usize,
}

/// The state's change logs at one moment.
pub(crate) struct LogCheckpoints {
    nodes: Checkpoint,
    supplies: Checkpoint,
}

impl State {
    /// Takes a pod off its node, and leaves it recorded as pending. Returns `None` if it is on no node.
    pub(crate) fn lift(&mut self, key: &Key) -> Option<Lifted> {
        let PodRecord { pod, slot } = self.pods.get(key)?.clone();
        let slot = slot?;
        let index = self.nodes.residents(slot).iter().position(|other| Arc::ptr_eq(&other.pod, &pod))?;
        let node = self.nodes.name(slot).clone();
        self.set_pod(&pod, None);
        Some(Lifted { pod, node, index })
    }

    /// Undoes [`lift`](Self::lift). Every later change to that node must have been undone first.
    pub(crate) fn put_back(&mut self, Lifted { pod, node, index }: Lifted) {
        self.set_pod(&pod, Some(&node));
        let slot = self.nodes.claim_slot(&node);
        self.nodes.move_resident(slot, &pod, index);
    }

    pub(crate) fn checkpoint_logs(&self) -> LogCheckpoints {
        LogCheckpoints { nodes: self.nodes.log().checkpoint(), supplies: self.supply_log.checkpoint() }
    }

    /// Call it only when every change since the checkpoints has been undone.
    pub(crate) fn rewind_logs(&mut self, checkpoints: LogCheckpoints) {
        self.nodes.rewind_log(checkpoints.nodes);
        self.supply_log.rewind(checkpoints.supplies);
    }
}
