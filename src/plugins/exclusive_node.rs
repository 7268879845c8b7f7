//! ExclusiveNode: a pod with the label `example.com/exclusive` goes only to a node that holds no other pod.

use super::{Cycle, Declaration, Enabled, Eviction, Filter, Filtering, Overlay, Prepared};
use super::{Reads, Reason, Reasons, Sieve, Wake};
use crate::model::Pod;
use crate::state::{Nodes, Slot};

pub(super) const PLUGIN: Declaration = Declaration {
    name: "ExclusiveNode",
    enabled: Enabled::OnRequest,
    pre_enqueue: None,
    filter: Some(Filtering { pre_filter: None, prepare, reads: Reads::Anything, might_pass: None }),
    score: None,
    other_points: &[],
    wakes: &[Wake::RoomFreed],
};

const OCCUPIED: Reason = Reason::Fixed("node(s) were not empty", Eviction::CanHelp);

struct Emptiness<'a> {
    nodes: &'a Nodes,
}

fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    cycle.pod.labels.get("example.com/exclusive")?;
    Some(Box::new(Emptiness { nodes: &cycle.state.nodes }))
}

impl Filter for Emptiness<'_> {
    fn sift(&self, sieve: &mut Sieve) {
        sieve.judge_each(self.nodes.live(), |slot| self.judge(slot, Overlay::default()));
    }

    fn judge(&self, slot: Slot, overlay: Overlay<'_>) -> Reasons {
        let pods = self.nodes.residents(slot).len() as i64 + overlay.sum(0);
        OCCUPIED.when(pods > 0)
    }

    // Preemption imagines pods off the node. One sum counts them.
    fn sums(&self) -> Option<usize> {
        Some(1)
    }

    fn weigh(&self, _: Slot, _: &Pod, add: &mut dyn FnMut(usize, i64)) {
        add(0, 1);
    }
}
