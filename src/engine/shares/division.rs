//! Divides the cluster among the queues, and says whose turn it is.
//!
//! Each resource is divided on its own, from the root down. A queue's children first get their guarantees, then what
//! they deserve, and then the rest by weight. None gets more than its demand.

use std::cmp::Ordering;

use super::amounts::{Amounts, Resource};
use super::tree::{OUTSIDE, ROOT, Team, TeamId, Tree};

/// Gives how much a child may come to in one round, and its weight if there is too little for all.
type Round = fn(&Team, Resource) -> (i128, i128);

/// One child's part in the division of one resource.
struct Portion {
    child: usize,
    wanted: i128,
    weight: i128,
}

/// Adds to `shares` in proportion to the weights, but to none more than it wants. Returns what is left.
fn hand_out(mut available: i128, portions: &mut [Portion], shares: &mut [i128]) -> i128 {
    let wanted: i128 = portions.iter().map(|portion| portion.wanted).sum();
    if wanted <= available {
        portions.iter().for_each(|portion| shares[portion.child] += portion.wanted);
        return available - wanted;
    }
    // Those that want least for their weight go first, so that what they leave is shared among the others.
    let appetite = |portion: &Portion| portion.wanted as f64 / portion.weight as f64;
    portions.sort_by(|a, b| appetite(a).total_cmp(&appetite(b)));
    let mut weights: i128 = portions.iter().map(|portion| portion.weight).sum();
    for portion in portions {
        let exact = available.checked_mul(portion.weight).map(|product| product / weights);
        let given = exact.unwrap_or(available / weights * portion.weight).min(portion.wanted);
        shares[portion.child] += given;
        available -= given;
        weights -= portion.weight;
    }
    available
}

/// Which of two siblings goes first. Everything that it reads comes from the API, so a new leader agrees.
pub(super) fn precedence(a: &Team, b: &Team) -> Ordering {
    (b.terms.priority.cmp(&a.terms.priority))
        .then(a.ratio.total_cmp(&b.ratio))
        .then_with(|| a.name.cmp(&b.name))
}

impl Tree {
    /// Brings the shares up to date. It visits only the parts of the tree where something has changed.
    pub fn divide(&mut self) {
        if !self.teams[ROOT].is_stale {
            return;
        }
        self.add_up_demand(ROOT);
        let mut share = Amounts::default();
        for resource in 0..self.resources {
            let left = (self.capacity.get(resource) - self.teams[OUTSIDE].own.used.get(resource)).max(0);
            *share.at(resource) = left.min(self.teams[ROOT].terms.capability_of(resource).unwrap_or(left));
        }
        self.set_share(ROOT, share);
    }

    fn add_up_demand(&mut self, id: TeamId) {
        let team = &self.teams[id];
        let mut demand = team.own.used.clone();
        if team.terms.bar.is_none() {
            demand.shift(&team.waiting, 1);
        }
        for at in 0..team.terms.children.len() {
            let child = self.teams[id].terms.children[at];
            if self.teams[child].is_stale {
                self.add_up_demand(child);
            }
            demand.shift(&self.teams[child].demand, 1);
        }
        let team = &mut self.teams[id];
        demand.raise_to(&team.terms.kept);
        for (resource, limit) in &team.terms.capability {
            *demand.at(*resource) = demand.get(*resource).min(*limit);
        }
        team.demand = demand;
    }

    fn set_share(&mut self, id: TeamId, share: Amounts) {
        let team = &mut self.teams[id];
        if !std::mem::take(&mut team.is_stale) && team.share == share {
            return;
        }
        team.share = share;
        self.update_ratio(id);
        let children = self.teams[id].terms.children.clone();
        if children.is_empty() {
            return;
        }
        let mut shares = vec![Amounts::default(); children.len()];
        for resource in 0..self.resources {
            for (share, amount) in shares.iter_mut().zip(self.divide_among_children(id, resource)) {
                *share.at(resource) = amount;
            }
        }
        children.into_iter().zip(shares).for_each(|(child, share)| self.set_share(child, share));
    }

    fn divide_among_children(&self, id: TeamId, resource: Resource) -> Vec<i128> {
        let parent = &self.teams[id];
        let children = || parent.terms.children.iter().map(|child| &self.teams[*child]).enumerate();
        let mut shares = vec![0; parent.terms.children.len()];
        // Pods can be running in a queue that has since been given children, or has broken. They come off the top.
        let mut available = parent.share.get(resource) - parent.own.used.get(resource);
        for (at, child) in children().filter(|(_, child)| !child.terms.is_sound) {
            shares[at] = child.demand.get(resource);
            available -= shares[at];
        }
        let rounds: [Round; 3] = [
            |child, resource| (child.terms.guarantee.get(resource), child.terms.guarantee.get(resource)),
            |child, resource| (child.terms.deserved.get(resource), child.terms.deserved.get(resource)),
            |child, _| (i128::MAX, child.terms.weight),
        ];
        let mut portions = Vec::new();
        for round in rounds {
            portions.clear();
            for (at, child) in children() {
                let (most, weight) = round(child, resource);
                let wanted = most.min(child.demand.get(resource)) - shares[at];
                if wanted > 0 {
                    portions.push(Portion { child: at, wanted, weight });
                }
            }
            available = hand_out(available.max(0), &mut portions, &mut shares);
        }
        shares
    }

    /// The queue whose turn it is, among those that have a ready pod.
    pub fn next_in_line(&self) -> Option<TeamId> {
        let mut id = ROOT;
        while !self.teams[id].has_line {
            let ready = self.teams[id].terms.children.iter().filter(|child| self.teams[**child].lines > 0);
            id = *ready.min_by(|a, b| precedence(&self.teams[**a], &self.teams[**b]))?;
        }
        Some(id)
    }

    /// Every queue without children, in the order in which they would be served if none gained anything.
    pub fn serving_order(&self) -> Vec<TeamId> {
        let (mut order, mut stack) = (Vec::new(), vec![ROOT]);
        while let Some(id) = stack.pop() {
            let mut children = self.teams[id].terms.children.clone();
            if children.is_empty() {
                order.push(id);
            }
            children.sort_by(|a, b| precedence(&self.teams[*b], &self.teams[*a]));
            stack.extend(children);
        }
        order
    }

    /// Whether the queue `above` would be at or under its share with this job of the queue `id`.
    pub fn is_within_share(&self, id: TeamId, above: TeamId, job: &Amounts) -> bool {
        let team = &self.teams[above];
        (self.teams[id].measures(job))
            .all(|(resource, amount)| team.total.used.get(resource) + amount <= team.share.get(resource))
    }
}
