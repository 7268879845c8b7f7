//! A lower bound on the harm of preempting on a node, so that most nodes need no trial.

use std::cmp::Reverse;

use super::{Harm, shifted};
use crate::model::{CPU, MEMORY, PODS};
use crate::plugins::node_resources::Needs;
use crate::state::{Resident, Slot};

/// `None` if evicting every outranked pod would still leave the node short of a resource.
pub fn least_harm(needs: &Needs<'_>, slot: Slot, outranked: &[Resident]) -> Option<Harm> {
    // Some victim is at least as important as the pod at `first`, and there are at least `count` of them.
    let (mut first, mut count) = (outranked.len().checked_sub(1)?, 1);
    let deficits = || {
        needs
            .0
            .iter()
            .map(|need| (need.name, need.amount.saturating_sub(need.free(slot))))
            .filter(|(_, d)| *d > 0)
    };
    for (name, deficit) in deficits() {
        let (amount, mut freed) = (amount_of(name), 0i64);
        let enough = outranked.iter().rposition(|pod| {
            freed = freed.saturating_add(amount(pod, name));
            freed >= deficit
        });
        first = first.min(enough?);
    }
    let top = &outranked[first];
    // The later criteria matter only if no victim has a higher priority than that.
    let peers = &outranked[outranked[..first].partition_point(|pod| pod.priority > top.priority)..];
    for (name, deficit) in deficits() {
        let amount = amount_of(name);
        let largest = peers.iter().map(|pod| amount(pod, name)).max()?.max(1);
        count = count.max(((deficit - 1) / largest + 1).min(peers.len() as i64));
    }
    Some(Harm {
        violations: 0,
        top_priority: top.priority,
        priority_sum: shifted(top.priority) + (count - 1) * shifted(outranked.last()?.priority),
        victims: count as usize,
        start: Reverse(top.start_time),
    })
}

fn amount_of(name: &str) -> fn(&Resident, &str) -> i64 {
    match name {
        PODS => |_, _| 1,
        CPU => |pod, _| pod.cpu,
        MEMORY => |pod, _| pod.memory,
        _ => |resident, name| resident.pod.demand.requests.get(name),
    }
}
