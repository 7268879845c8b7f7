//! A lower bound on the harm of preempting on a node, so that most nodes need no trial.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::{Harm, shifted};
use crate::model::{CPU, MEMORY, PODS};
use crate::plugins::node_resources::Needs;
use crate::state::{Resident, Slot};

/// `None` if evicting every pod below `priority` would still leave the node short of a resource.
/// It reads only the least important residents, since on a large cluster each cache line counts.
pub fn least_harm(needs: &Needs<'_>, slot: Slot, residents: &[Resident], priority: i32) -> Option<Harm> {
    let deficits = needs
        .0
        .iter()
        .map(|need| (need.name, amount_of(need.name), need.amount.saturating_sub(need.free(slot))));
    let deficits: SmallVec<[_; 4]> = deficits.filter(|(.., deficit)| *deficit > 0).collect();
    // Some victim is at least as important as the pod at `first`, and there are at least `count` of them.
    let (mut first, mut count) = (residents.len().checked_sub(1)?, 1);
    for (name, amount, deficit) in &deficits {
        let mut freed = 0i64;
        let enough = residents.iter().rposition(|pod| {
            freed = freed.saturating_add(amount(pod, name));
            freed >= *deficit
        });
        first = first.min(enough?);
    }
    let top = Some(&residents[first]).filter(|top| top.priority < priority)?;
    // The later criteria matter only if no victim has a higher priority than that.
    for (name, amount, deficit) in deficits.iter().filter(|_| first + 1 < residents.len()) {
        let peers = residents.iter().rev().take_while(|pod| pod.priority <= top.priority);
        let largest = peers.map(|pod| amount(pod, name)).max()?.max(1);
        count = count.max((deficit - 1) / largest + 1);
    }
    Some(Harm {
        violations: 0,
        top_priority: top.priority,
        priority_sum: shifted(top.priority) + (count - 1) * shifted(residents.last()?.priority),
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
