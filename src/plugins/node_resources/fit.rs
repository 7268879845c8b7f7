//! The NodeResourcesFit filter.

use std::borrow::Borrow;

use smallvec::SmallVec;

use super::kernel::{Batch, Word};

use crate::model::{CPU, Demand, MEMORY, Node, PODS, Pod, format_amount};
use crate::plugins::dynamic_resources::backing_class;
use crate::plugins::{Cycle, Eviction, Filter, Overlay, Plugin, Point, Prepared, Profile, Reason, Reasons};
use crate::plugins::{Sieve, Waiter};
use crate::state::{Account, NodeSet, Nodes, Slot, State, WORD, vectorised};

pub(crate) const TOO_MANY_PODS: Reason = Reason::Fixed("Too many pods", Eviction::CanHelp);

/// Any one resource that no node offers rules out every node. A pod can request thousands, and each
/// would be weighed on every node, so only this many are kept to be named in its message.
const MAX_UNKNOWN_RESOURCES: usize = 32;

/// How much of one resource a pod needs, beside every node's totals of it.
pub struct Need<'a> {
    pub name: &'a str,
    pub amount: i64,
    pub account: &'a Account,
    /// A DeviceClass backs the resource, so a node that does not list it is for DynamicResources to judge.
    is_backed: bool,
}

/// What a node must have free for a pod: a place, and each resource that it requests.
pub struct Needs<'a>(pub SmallVec<[Need<'a>; 4]>);

/// Whether `amount` exceeds what is free. Neither total is ever negative, so this cannot overflow.
#[inline(always)]
fn falls_short(amount: i64, allocatable: i64, requested: i64) -> bool {
    amount > allocatable.wrapping_sub(requested)
}

impl Need<'_> {
    /// What the node has of the resource. A node that would serve it from its devices has no limit here.
    #[inline]
    fn allocatable(&self, slot: Slot) -> i64 {
        match self.account.allocatable[slot] {
            0 if self.is_backed => i64::MAX,
            listed => listed,
        }
    }

    #[inline]
    pub fn free(&self, slot: Slot) -> i64 {
        self.allocatable(slot) - self.account.requested[slot]
    }

    /// The nodes of a batch for which `test(allocatable, requested)` holds, one bit for each.
    #[inline(always)]
    fn mask(&self, batch: impl Batch, test: impl Fn(i64, i64) -> bool) -> u64 {
        let (allocatable, requested) =
            (batch.read(&self.account.allocatable), batch.read(&self.account.requested));
        let (allocatable, requested) = (allocatable.borrow(), requested.borrow());
        let mut mask = 0;
        for bit in 0..WORD {
            mask |= u64::from(test(allocatable[bit], requested[bit])) << bit;
        }
        if self.is_backed {
            for (bit, listed) in allocatable.iter().enumerate() {
                mask &= !(u64::from(*listed == 0) << bit);
            }
        }
        mask
    }

    /// The nodes of a batch that cannot meet it.
    #[inline(always)]
    pub(super) fn unmet(&self, batch: impl Batch) -> u64 {
        self.mask(batch, |allocatable, requested| falls_short(self.amount, allocatable, requested))
    }

    fn reason(&self, eviction: Eviction) -> Reason {
        match self.name {
            PODS => TOO_MANY_PODS,
            name => Reason::Insufficient { resource: name.into(), eviction },
        }
    }
}

impl<'a> Needs<'a> {
    /// Empty if the profile does not filter on resources.
    pub fn new(state: &'a State, profile: &Profile, demand: &'a Demand) -> Self {
        if !profile.runs(Point::Filter, Plugin::NodeResourcesFit) {
            return Self(SmallVec::new());
        }
        let ledger = state.nodes.ledger();
        let requests =
            demand.requests.iter().filter(|(name, _)| *name != PODS && !profile.args.fit.ignores(name));
        let (mut needs, mut unknown) = (SmallVec::new(), 0);
        for (name, amount) in [(PODS, 1)].into_iter().chain(requests) {
            let account = ledger.account(name);
            let is_backed = !matches!(name, PODS | CPU | MEMORY)
                && name.contains('/')
                && backing_class(state, profile, name).is_some();
            if ledger.is_unknown(account) {
                unknown += usize::from(!is_backed);
                if is_backed || unknown > MAX_UNKNOWN_RESOURCES {
                    continue;
                }
            }
            needs.push(Need { name, amount, account, is_backed });
        }
        Self(needs)
    }

    pub(crate) fn are_met(&self, slot: Slot) -> bool {
        self.0.iter().all(|need| need.amount <= need.free(slot))
    }
}

pub(super) fn might_pass(waiter: &Waiter<'_>, slot: Slot, _: &Node) -> bool {
    let needs = Needs::new(waiter.state, waiter.profile, waiter.demand());
    let fits_when_empty = || needs.0.iter().all(|need| need.amount <= need.allocatable(slot));
    let is_met_beside_rivals = |need: &Need<'_>| {
        let held = waiter.rivals_in_queues(slot).map(|rival| rival.demand.requests.get(need.name));
        held.fold(need.amount, i64::saturating_add) <= need.free(slot)
    };
    needs.0.iter().all(is_met_beside_rivals) || (fits_when_empty() && waiter.would_try_when_full(slot))
}

/// The filter. The overlay keeps one sum for each need.
struct Fit<'a> {
    needs: Needs<'a>,
    lacking: &'a NodeSet,
    nodes: &'a Nodes,
}

pub(super) fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    let needs = Needs::new(cycle.state, cycle.profile, &cycle.pod.demand);
    Some(Box::new(Fit { needs, lacking: cycle.lacking_room, nodes: &cycle.state.nodes }))
}

/// The column knows which nodes fall short, but not of what. This finds those that fall short of one need.
fn note_shortage(need: &Need<'_>, sieve: &mut Sieve) {
    let words = sieve.alive.words().len();
    let (mut too_full, mut too_small) = (vec![0; words], vec![0; words]);
    vectorised(
        #[inline(always)]
        || {
            for word in (0..words).filter(|word| sieve.alive.word(*word) != 0) {
                too_small[word] = need.mask(Word(word), |allocatable, _| need.amount > allocatable);
                too_full[word] = need.unmet(Word(word)) & !too_small[word];
            }
        },
    );
    sieve.note(&NodeSet::from_words(too_full), need.reason(Eviction::CanHelp));
    sieve.note(&NodeSet::from_words(too_small), need.reason(Eviction::CannotHelp));
}

impl Filter for Fit<'_> {
    fn sift(&self, sieve: &mut Sieve) {
        if sieve.is_recording() {
            for need in &self.needs.0 {
                note_shortage(need, sieve);
            }
        }
        sieve.alive.subtract(self.lacking);
    }

    fn judge(&self, slot: Slot, overlay: Overlay<'_>) -> Reasons {
        let mut reasons = Reasons::new();
        for (at, need) in self.needs.0.iter().enumerate() {
            let (allocatable, mut requested) = (need.allocatable(slot), need.account.requested[slot]);
            // An overflowed total cannot be reduced, so the node stays full.
            if requested != i64::MAX {
                requested = requested.saturating_add(overlay.sum(at)).max(0);
            }
            if falls_short(need.amount, allocatable, requested) {
                let eviction =
                    if need.amount > allocatable { Eviction::CannotHelp } else { Eviction::CanHelp };
                reasons.push(need.reason(eviction));
            }
        }
        reasons
    }

    fn sums(&self) -> Option<usize> {
        Some(self.needs.0.len())
    }

    fn weigh(&self, _: Slot, other: &Pod, add: &mut dyn FnMut(usize, i64)) {
        for (at, need) in self.needs.0.iter().enumerate() {
            // The first need is for a place among the node's pods.
            add(at, if at == 0 { 1 } else { other.demand.requests.get(need.name) });
        }
    }

    fn details(&self, slot: Slot) -> Vec<String> {
        let describe = |need: &Need<'_>| {
            let (name, allocatable) = (need.name, need.account.allocatable[slot]);
            let [wanted, free, total] =
                [need.amount, need.free(slot).max(0), allocatable].map(|n| format_amount(name, n));
            match name {
                PODS => format!("is at its limit of {total} pods"),
                _ if allocatable == 0 => format!("needs {wanted} {name}, and the node has none"),
                _ => format!("needs {wanted} {name}, {free} free of {total}"),
            }
        };
        let mut details = Vec::new();
        for need in self.needs.0.iter().filter(|need| need.amount > need.free(slot)) {
            details.push(describe(need));
            // What such a pod holds is not what its spec says, so the total would be hard to account for.
            for resident in self.nodes.residents(slot).iter().filter(|resident| resident.pod.resize.is_some())
            {
                let (pod, held) = (&resident.pod.key, resident.pod.demand.requests.get(need.name));
                if held > 0 {
                    details.push(format!(
                        "has pod {pod}, which holds {} {} while it is resized",
                        format_amount(need.name, held),
                        need.name
                    ));
                }
            }
        }
        details
    }
}
