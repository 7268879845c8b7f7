//! What a pod's queue adds to its explanation.

use std::sync::Arc;

use super::{Explanation, Status};
use crate::engine::{Engine, Outlook, Prospect};
use crate::model::{Change, Kind, Object, Pod};
use crate::simulate::cluster::NOW;
use crate::simulate::{Code, GangStatus, Trouble};

fn outlook(engine: &mut Engine, pod: &Pod) -> Option<Outlook> {
    pod.queue.as_ref()?;
    if engine.state().pods().get(&pod.key).is_some() {
        return engine.outlook(&pod.key, NOW);
    }
    engine.apply(Change::Upsert(Object::Pod(Arc::new(pod.clone()))), NOW);
    let outlook = engine.outlook(&pod.key, NOW);
    engine.apply(Change::Remove(Kind::Pod, pod.key.clone()), NOW);
    outlook
}

impl Explanation {
    /// The nodes do not have the last word: a queue can hold back a pod that fits, and make room for one that does not.
    pub(super) fn follow_queue(&mut self, engine: &mut Engine, pod: &Pod) {
        if self.status == Status::Gated {
            return;
        }
        let Some(outlook) = outlook(engine, pod) else { return };
        let gang = self.gang.as_mut().filter(|gang| gang.status != GangStatus::Running);
        match outlook.prospect {
            Prospect::Limited => {
                if let Some(gang) = gang {
                    (gang.status, gang.message) = (GangStatus::Waits, Some(outlook.message.clone()));
                    (gang.fixes, gang.victims, gang.nodes) = Default::default();
                }
                (self.fixes, self.victims, self.nominated_node, self.message) = Default::default();
                self.overrule(Trouble::new(Code::Queue, outlook.message.clone()));
            }
            // A gang that lacks its `minResources` waits, whatever its members could evict.
            Prospect::Evicts if gang.as_ref().is_none_or(|gang| gang.status != GangStatus::Waits) => {
                if let Some(gang) = gang {
                    (gang.status, gang.message, gang.fixes) = (GangStatus::Preempts, None, Vec::new());
                    (gang.victims, gang.nodes) = (outlook.victims.clone(), outlook.nodes.clone());
                    gang.fitting = outlook.nodes.values().sum();
                } else {
                    self.nominated_node = outlook.nodes.keys().next().cloned();
                }
                (self.status, self.victims) = (Status::Preempts, outlook.victims.clone());
                (self.reason, self.cause, self.advice, self.fixes) = Default::default();
            }
            _ => {}
        }
        self.queue = Some(outlook);
    }
}
