//! Which pods must leave one node for another pod to fit there.

use std::sync::Arc;

use crate::model::{PODS, Pod, Str};
use crate::plugins::node_resources::Needs;
use crate::plugins::{Filters, Trial};
use crate::state::Slot;

/// How many sets of one size are looked at on one node. The likeliest come first.
const MAX_STEPS: usize = 2_000;

fn request(pod: &Pod, resource: &str) -> i64 {
    if resource == PODS { 1 } else { pod.demand.requests.get(resource) }
}

/// One node, and the pods that may leave it.
pub(super) struct Clearing<'a> {
    filters: &'a Filters<'a>,
    slot: Slot,
    /// Those that free the most of what is lacking come first.
    movable: Vec<&'a Arc<Pod>>,
    /// How much more of each resource must be free.
    deficits: Vec<(Str, i64)>,
}

impl<'a> Clearing<'a> {
    /// `None` if the filters' pod would not fit even with all the pods gone that `may_leave`.
    pub fn of(filters: &'a Filters<'a>, slot: Slot, may_leave: impl Fn(&Pod) -> bool) -> Option<Self> {
        let cycle = filters.cycle;
        // A plan ends by lifting its cordons, which must not undo one that somebody else has set.
        if cycle.state.nodes.get(slot)?.unschedulable {
            return None;
        }
        let residents = cycle.state.nodes.residents(slot).iter().map(|resident| &resident.pod);
        let mut movable: Vec<_> = residents.filter(|pod| may_leave(pod)).collect();
        let mut trial = filters.trial(slot);
        movable.iter().for_each(|pod| trial.remove(pod));
        if trial.verdict().is_some() {
            return None;
        }
        let needs = Needs::new(cycle.state, cycle.profile, &cycle.pod.demand);
        let deficit = |name: &str, free: i64| (Str::new(name), request(cycle.pod, name).saturating_sub(free));
        let deficits = needs.0.iter().map(|need| deficit(need.name, need.free(slot)));
        let deficits: Vec<_> = deficits.filter(|(_, amount)| *amount > 0).collect();
        let help = |pod: &Pod| -> f64 {
            deficits
                .iter()
                .map(|(name, amount)| request(pod, name).min(*amount) as f64 / *amount as f64)
                .sum()
        };
        // Of two pods that help as much, the smaller is easier to place and the less important is better to disturb.
        let burden = |pod: &Pod| (pod.demand.requests.cpu, pod.demand.requests.memory, pod.priority);
        movable.sort_by(|a, b| {
            help(b).total_cmp(&help(a)).then(burden(a).cmp(&burden(b))).then(a.key.cmp(&b.key))
        });
        Some(Self { filters, slot, movable, deficits })
    }

    /// At least this many must leave, and at most this many can.
    pub fn sizes(&self) -> std::ops::RangeInclusive<usize> {
        let fewest_for = |(name, deficit): &(Str, i64)| {
            let mut amounts: Vec<_> = self.movable.iter().map(|pod| request(pod, name)).collect();
            amounts.sort_unstable_by(|a, b| b.cmp(a));
            let mut left = *deficit;
            let is_enough = |amount: &i64| {
                left = left.saturating_sub(*amount);
                left <= 0
            };
            1 + amounts.iter().position(is_enough).unwrap_or(0)
        };
        self.deficits.iter().map(fewest_for).max().unwrap_or(1)..=self.movable.len()
    }

    /// Up to `most` sets of this size whose leaving lets the pod in.
    pub fn sets(&self, size: usize, most: usize) -> Vec<Vec<Arc<Pod>>> {
        let mut walk = Walk {
            trial: self.filters.trial(self.slot),
            chosen: Vec::new(),
            found: Vec::new(),
            most,
            steps: 0,
        };
        self.extend(&mut walk, &self.movable, size);
        walk.found
    }

    /// Whether `more` of the `rest`, with those that are chosen, could free enough.
    fn could_suffice(&self, chosen: &[&Arc<Pod>], rest: &[&Arc<Pod>], more: usize) -> bool {
        self.deficits.iter().all(|(name, deficit)| {
            let largest = rest.iter().map(|pod| request(pod, name)).max().unwrap_or(0);
            let freed = chosen.iter().map(|pod| request(pod, name)).fold(0, i64::saturating_add);
            freed.saturating_add(largest.saturating_mul(more as i64)) >= *deficit
        })
    }

    fn extend(&self, walk: &mut Walk<'a>, mut rest: &[&'a Arc<Pod>], more: usize) {
        if more == 0 {
            if walk.trial.verdict().is_none() {
                walk.found.push(walk.chosen.iter().copied().cloned().collect());
            }
            return;
        }
        while rest.len() >= more && walk.found.len() < walk.most && walk.steps < MAX_STEPS {
            if !self.could_suffice(&walk.chosen, rest, more) {
                return;
            }
            let pod = rest[0];
            rest = &rest[1..];
            walk.steps += 1;
            walk.chosen.push(pod);
            walk.trial.remove(pod);
            self.extend(walk, rest, more - 1);
            walk.trial.put_back(pod);
            walk.chosen.pop();
        }
    }
}

/// A search through the sets of one size.
struct Walk<'a> {
    /// The node without the `chosen` pods.
    trial: Trial<'a>,
    chosen: Vec<&'a Arc<Pod>>,
    found: Vec<Vec<Arc<Pod>>>,
    most: usize,
    steps: usize,
}
