//! Guesses which new nodes some stuck pods need.
//!
//! The real filters say which types would take each pod, and a transaction whether two replicas may share a node.
//! The rest is arithmetic: again and again, the type whose node holds the most for its cost is chosen.

use std::sync::Arc;

use super::types::{NodeType, with_samples};
use crate::engine::Engine;
use crate::model::{Key, Map, Pod, Resources};
use crate::plugins::Sieve;
use crate::simulate::Cluster;
use crate::simulate::cluster::{NOW, RosterId};
use crate::simulate::plan::cover::{load_of, share_of};
use crate::state::{NodeSet, Slot};

/// Stuck replicas that are all alike.
struct Batch {
    roster: RosterId,
    pod: Arc<Pod>,
    load: Resources,
    count: usize,
    /// The types whose new node would take one, by position.
    takers: NodeSet,
    /// No two can share a node.
    is_solitary: bool,
    /// The least that the room of one can cost.
    worth: f64,
}

/// One node to add, and how many pods of each workload it was chosen for.
pub(super) struct Purchase {
    pub kind: usize,
    pub seats: Vec<(RosterId, usize)>,
}

/// What one node of a type would hold.
struct Filling {
    kind: usize,
    /// How many pods of each batch.
    taken: Vec<(usize, usize)>,
    worth: f64,
    /// Their worth for the node's cost. It is kept coarse, so that rounding does not decide between equals.
    value: f32,
}

fn batches_of(cluster: &Cluster, is_wanted: impl Fn(RosterId) -> bool) -> Vec<Batch> {
    let (mut batches, mut known): (Vec<Batch>, Map<_, usize>) = Default::default();
    let is_tried =
        |pod: &Pod| cluster.engine.gate(pod).is_none() && cluster.misspelt_scheduler(pod).is_none();
    for member in cluster.pending_members().filter(|member| is_wanted(member.roster) && is_tried(&member.pod))
    {
        let (roster, pod) = (member.roster, &member.pod);
        // Each pod's volumes may be in another zone.
        let own_name = (!pod.volumes.is_empty()).then_some(&pod.key);
        let at = *known.entry((roster, &pod.demand, &pod.node_affinity, own_name)).or_insert(batches.len());
        if at == batches.len() {
            let (pod, load, takers) = (Arc::clone(pod), load_of([&**pod]), NodeSet::default());
            batches.push(Batch { roster, pod, load, count: 0, takers, is_solitary: false, worth: 0.0 });
        }
        batches[at].count += 1;
    }
    // A StatefulSet makes its next pod only once this one runs, and those will need room too.
    for batch in &mut batches {
        let roster = cluster.books.roster(batch.roster);
        if roster.refusal.is_none() && roster.members.len() == roster.running() + 1 {
            batch.count = batch.count.max(roster.wanted.saturating_sub(roster.running()));
        }
    }
    batches
}

/// Whether a second replica is kept off the first one's node by anti-affinity or by a host port.
fn is_solitary(engine: &mut Engine, pod: &Pod, slot: Slot) -> bool {
    if pod.ports.is_empty() && pod.pod_affinity.terms.is_empty() {
        return false;
    }
    let (mut transaction, within) = (engine.transaction(NOW), NodeSet::from_iter([slot]));
    let mut replicas = ["first", "second"].into_iter().map(|name| {
        let key = Key::new(pod.key.namespace.clone(), format!("{} ({name})", pod.key.name));
        let (demand, spread, volumes, device_claims) = Default::default();
        Pod { uid: key.name.clone(), key, demand, spread, volumes, device_claims, gang: None, ..pod.clone() }
    });
    !replicas.all(|replica| transaction.place_within(&Arc::new(replica), &within).is_some())
}

/// Asks the filters about each batch, and drops those that no type would take.
fn consult_filters(cluster: &Cluster, types: &[NodeType], batches: &mut Vec<Batch>) {
    let (mut copy, slots) = with_samples(cluster, types.iter().map(|kind| &*kind.offer.node));
    let samples: NodeSet = slots.iter().copied().collect();
    for batch in batches.iter_mut() {
        let feasible = copy.engine.inspect(&batch.pod, |filters| {
            let mut sieve = Sieve::new(samples.clone());
            filters.sift(&mut sieve);
            sieve.alive
        });
        let feasible = feasible.unwrap_or_default();
        batch.takers = (0..slots.len()).filter(|kind| feasible.contains(slots[*kind])).collect();
        batch.is_solitary =
            feasible.first().is_some_and(|slot| is_solitary(&mut copy.engine, &batch.pod, slot));
        let cost_on = |kind: &NodeType| share_of(&batch.load, &kind.offer.room) * kind.cost.max(f64::EPSILON);
        batch.worth = batch.takers.iter().map(|kind| cost_on(&types[kind])).fold(f64::MAX, f64::min);
    }
    batches.retain(|batch| !batch.takers.is_empty());
}

/// Fills one node of a type from the batches, in their order. Returns how many it takes from each.
fn fill(kind: usize, room: &Resources, batches: &[Batch]) -> Vec<(usize, usize)> {
    let (mut left, mut taken): (Vec<_>, Vec<_>) = (room.iter().collect(), Vec::new());
    for (at, batch) in batches.iter().enumerate().filter(|(_, batch)| batch.takers.contains(kind)) {
        let mut count = if batch.is_solitary { 1 } else { batch.count };
        for (name, amount) in &left {
            count = count.min(amount.checked_div(batch.load.get(name)).map_or(count, |most| most as usize));
            if count == 0 {
                break;
            }
        }
        if count > 0 {
            left.iter_mut().for_each(|(name, amount)| *amount -= batch.load.get(name) * count as i64);
            taken.push((at, count));
        }
    }
    taken
}

/// The nodes that would hold a `share` of the stuck pods of the wanted workloads, if those were packed tightly. It
/// is empty if no type would take any. `counts` is how many of each type have been added already.
pub(super) fn pack(
    cluster: &Cluster,
    types: &[NodeType],
    counts: &[usize],
    share: f64,
    is_wanted: impl Fn(RosterId) -> bool,
) -> Vec<Purchase> {
    let mut batches = batches_of(cluster, is_wanted);
    if !batches.is_empty() {
        consult_filters(cluster, types, &mut batches);
    }
    // The pods with the fewest choices go first, and then the largest.
    batches.sort_by(|a, b| a.takers.len().cmp(&b.takers.len()).then(b.worth.total_cmp(&a.worth)));
    // Among equal types, nodes are spread over the zones. A gang may need all of its nodes in one domain.
    let spreads = batches.iter().all(|batch| batch.pod.gang.is_none());
    let mut wanted = share * batches.iter().map(|batch| batch.worth * batch.count as f64).sum::<f64>();
    let (mut counts, mut purchases) = (counts.to_vec(), Vec::new());
    while wanted > 0.0 {
        let fillings = types.iter().enumerate().map(|(kind, NodeType { offer, cost })| {
            let taken = fill(kind, &offer.room, &batches);
            let worth: f64 = taken.iter().map(|(at, count)| batches[*at].worth * *count as f64).sum();
            Filling { kind, taken, worth, value: (worth / cost.max(f64::EPSILON)) as f32 }
        });
        let rank = |kind: usize| if spreads { counts[kind] } else { usize::MAX - counts[kind] };
        let best = fillings.filter(|filling| !filling.taken.is_empty()).min_by(|a, b| {
            b.value
                .total_cmp(&a.value)
                .then(b.worth.total_cmp(&a.worth))
                .then(rank(a.kind).cmp(&rank(b.kind)))
        });
        let Some(Filling { kind, taken, worth, .. }) = best else { break };
        taken.iter().for_each(|(at, count)| batches[*at].count -= count);
        let seats = taken.into_iter().map(|(at, count)| (batches[at].roster, count)).collect();
        batches.retain(|batch| batch.count > 0);
        purchases.push(Purchase { kind, seats });
        counts[kind] += 1;
        wanted -= worth;
    }
    purchases
}
