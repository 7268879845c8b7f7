//! kube-scheduler's rule: a pod may evict pods of lower priority, one at a time.

use std::borrow::Cow;
use std::cmp::Reverse;

use smallvec::SmallVec;

use super::{EvictionPolicy, Harm};
use crate::model::{CPU, MEMORY, PODS, Pod};
use crate::plugins::node_resources::Needs;
use crate::state::{Resident, Slot, State};

/// The default policy. A node's residents are sorted by priority, so the possible victims are the last few.
#[derive(Debug)]
pub struct ByPriority;

/// How much of one resource a node lacks for the preemptor.
struct Deficit<'a> {
    name: &'a str,
    amount: i64,
    /// Reads how much of it a resident holds.
    held: fn(&Resident, &str) -> i64,
}

impl EvictionPolicy for ByPriority {
    fn may_evict(&self, preemptor: &Pod, other: &Pod) -> bool {
        other.priority < preemptor.priority
    }

    fn evictable<'a>(&self, preemptor: &Pod, residents: &'a [Resident]) -> Cow<'a, [Resident]> {
        Cow::Borrowed(&residents[residents.partition_point(|other| other.priority >= preemptor.priority)..])
    }

    fn may_evict_among(&self, preemptor: &Pod, residents: &[Resident]) -> bool {
        residents.last().is_some_and(|least| least.priority < preemptor.priority)
    }

    fn may_evict_anywhere(&self, preemptor: &Pod, state: &State) -> bool {
        state.lowest_priority().is_some_and(|lowest| lowest < preemptor.priority)
    }

    /// This reads only the least important residents, since on a large cluster each cache line counts.
    fn least_harm(
        &self,
        preemptor: &Pod,
        needs: &Needs<'_>,
        slot: Slot,
        residents: &[Resident],
    ) -> Option<Harm> {
        let mut deficits: SmallVec<[Deficit<'_>; 4]> = SmallVec::new();
        for need in &needs.0 {
            let amount = need.amount.saturating_sub(need.free(slot));
            if amount > 0 {
                deficits.push(Deficit { name: need.name, amount, held: reader_of(need.name) });
            }
        }
        // The residents after `first` do not hold enough between them, so some victim is at least as important
        // as the one at `first`.
        let mut first = residents.len().checked_sub(1)?;
        for deficit in &deficits {
            let mut freed = 0i64;
            let enough = residents.iter().rposition(|resident| {
                freed = freed.saturating_add((deficit.held)(resident, deficit.name));
                freed >= deficit.amount
            });
            first = first.min(enough?);
        }
        let top = &residents[first];
        if top.priority >= preemptor.priority {
            return None;
        }
        // The later criteria matter only if no victim has a higher priority than `top`. It then takes at least
        // as many victims as it would if each were as large as the largest such resident.
        let mut victims = 1;
        if first + 1 < residents.len() {
            for deficit in &deficits {
                let peers = residents.iter().rev().take_while(|resident| resident.priority <= top.priority);
                let largest = peers.map(|resident| (deficit.held)(resident, deficit.name)).max()?.max(1);
                victims = victims.max((deficit.amount - 1) / largest + 1);
            }
        }
        Some(Harm {
            violations: 0,
            top_priority: top.priority,
            priority_sum: Harm::weight(top.priority)
                + (victims - 1) * Harm::weight(residents.last()?.priority),
            victims: victims as usize,
            start: Reverse(top.start_time),
        })
    }

    fn is_local(&self) -> bool {
        true
    }
}

fn reader_of(resource: &str) -> fn(&Resident, &str) -> i64 {
    match resource {
        PODS => |_, _| 1,
        CPU => |resident, _| resident.cpu,
        MEMORY => |resident, _| resident.memory,
        _ => |resident, name| resident.pod.demand.requests.get(name),
    }
}
