//! NodeUnschedulable: cordoned nodes take only pods that tolerate the cordon.

use super::{Cycle, Filter, Overlay, Prepared, Reason, Reasons, Sieve};
use crate::model::Taint;
use crate::state::{Nodes, Slot};

struct Cordons<'a>(&'a Nodes);

pub fn prepare<'a>(cycle: &Cycle<'a>) -> Prepared<'a> {
    let nodes = &cycle.state.nodes;
    let applies = !nodes.cordoned().is_empty() && !Taint::cordon().is_tolerated(&cycle.pod.tolerations);
    applies.then(|| Box::new(Cordons(nodes)) as _)
}

impl Filter for Cordons<'_> {
    fn sift(&self, sieve: &mut Sieve) {
        sieve.reject_stored(self.0.cordoned(), Reason::Cordoned);
    }

    fn judge(&self, slot: Slot, _: Overlay<'_>) -> Reasons {
        self.0.get(slot).filter(|node| node.unschedulable).map(|_| Reason::Cordoned).into_iter().collect()
    }

    fn details(&self, _: Slot) -> Vec<String> {
        vec!["is cordoned".into()]
    }
}
