//! The steps in a transaction from which proposals are made.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::clearing::Clearing;
use crate::engine::Transaction;
use crate::model::{Key, Pod, Set};
use crate::simulate::plan::obstacles::replacement;
use crate::state::{NodeSet, Slot};

/// How many sets of one size are tried on each node.
const SETS_PER_NODE: usize = 8;
/// How many of the likeliest nodes are searched when any one will do.
const MAX_NODES_SEARCHED: usize = 16;

/// How many pods must and can leave each of the nodes that could take the pod.
pub(super) fn prospects(
    transaction: &mut Transaction<'_>,
    pod: &Pod,
    within: &NodeSet,
    may_leave: impl Fn(&Pod) -> bool,
) -> Vec<(RangeInclusive<usize>, Slot)> {
    let found = transaction.inspect(pod, |filters| {
        within
            .iter()
            .filter_map(|slot| Some((Clearing::of(filters, slot, &may_leave)?.sizes(), slot)))
            .collect()
    });
    let mut prospects: Vec<(RangeInclusive<usize>, Slot)> = found.unwrap_or_default();
    prospects.sort_by_key(|(sizes, _)| *sizes.start());
    prospects
}

pub(super) fn sets_on(
    transaction: &mut Transaction<'_>,
    pod: &Pod,
    (size, slot): (usize, Slot),
    movable: &Set<Key>,
) -> Vec<Vec<Arc<Pod>>> {
    let sets = transaction.inspect(pod, |filters| {
        Some(Clearing::of(filters, slot, |pod| movable.contains(&pod.key))?.sets(size, SETS_PER_NODE))
    });
    sets.ok().flatten().unwrap_or_default()
}

/// Places the replacements of pods that have been evicted, on any node but those `taken`.
pub(super) fn replace_all(transaction: &mut Transaction<'_>, victims: &[Arc<Pod>], taken: &NodeSet) -> bool {
    let others = transaction.state().nodes.live().minus(taken);
    victims.iter().all(|victim| transaction.place_within(&replacement(victim), &others).is_some())
}

/// Evicts the victims and puts the guest in their place. Returns whether it fits.
pub(super) fn swap_in(
    transaction: &mut Transaction<'_>,
    guest: &Arc<Pod>,
    victims: &[Arc<Pod>],
    slot: Slot,
) -> bool {
    victims.iter().all(|victim| transaction.evict(&victim.key, guest))
        && transaction.place_within(guest, &NodeSet::from_iter([slot])).is_some()
}

/// Places the pod on the node from which the fewest must be evicted, and evicts them. Among equals, a node that is
/// `taken` already is best, since every other is left for the victims' replacements.
pub(super) fn force_in(
    transaction: &mut Transaction<'_>,
    pod: &Arc<Pod>,
    within: &NodeSet,
    taken: &NodeSet,
    movable: &Set<Key>,
) -> Option<(Vec<Arc<Pod>>, Slot)> {
    let mut found = prospects(transaction, pod, within, |pod| movable.contains(&pod.key));
    found.sort_by_key(|(sizes, slot)| (*sizes.start(), !taken.contains(*slot)));
    found.truncate(MAX_NODES_SEARCHED);
    let mut searches: Vec<_> =
        found.into_iter().flat_map(|(sizes, slot)| sizes.map(move |size| (size, slot))).collect();
    searches.sort_by_key(|(size, _)| *size);
    let first_set = |search: (usize, Slot)| {
        Some((sets_on(transaction, pod, search, movable).into_iter().next()?, search.1))
    };
    let (victims, slot) = searches.into_iter().find_map(first_set)?;
    swap_in(transaction, pod, &victims, slot).then_some((victims, slot))
}
