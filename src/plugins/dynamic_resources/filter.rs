//! The plugin's Filter and Score.

use super::budget::Budget;
use super::cache::Verdict;
use super::declaration::{
    CANNOT_ALLOCATE, CLAIM_UNAVAILABLE, INVALID_POOLS, LEFTOVER_CLAIM, SEARCH_TOO_LONG,
};
use super::inquiry::Inquiry;
use super::{claims_of, is_available, leftover_claim};
use crate::model::{BindingProgress, DeviceClaim, DeviceRules};
use crate::plugins::{Cycle, Filter, Overlay, Prepared, Reason, Reasons, Scores, Sieve, Tally};
use crate::state::{NodeSet, Slot};

struct Devices<'a> {
    cycle: &'a Cycle<'a>,
    inquiry: Inquiry<'a>,
    /// An earlier attempt's claim for extended resources, which must be deleted first.
    leftover: Option<&'a DeviceClaim>,
    budget: Budget,
}

pub(super) fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    let inquiry = Inquiry::new(cycle.state, cycle.profile, cycle.pod, &cycle.caches.devices)?;
    let leftover =
        if inquiry.has_backed_resources() { leftover_claim(cycle).map(|claim| &**claim) } else { None };
    Some(Box::new(Devices { cycle, inquiry, leftover, budget: Budget::one_slice() }))
}

fn reason_for(verdict: Verdict) -> Option<Reason> {
    match verdict {
        Verdict::Fits(_) => None,
        Verdict::NoFit | Verdict::Error => Some(CANNOT_ALLOCATE),
        Verdict::InvalidPools => Some(INVALID_POOLS),
        Verdict::TooLong => Some(SEARCH_TOO_LONG),
    }
}

fn fails_attempt(verdict: Verdict, rules: DeviceRules) -> bool {
    verdict == Verdict::Error || (verdict == Verdict::TooLong && rules.timeout_is_error)
}

impl Devices<'_> {
    fn sift_by_search(&self, sieve: &mut Sieve) {
        let inquiry = &self.inquiry;
        let is_fatal = |verdict| fails_attempt(verdict, inquiry.rules());
        let first_fatal = |alive: &NodeSet| {
            let known = inquiry.known.borrow();
            let fatal = known.verdicts.iter().filter(|(verdict, _)| is_fatal(*verdict));
            fatal.filter_map(|(_, nodes)| nodes.and(alive).first()).min()
        };
        if first_fatal(&sieve.alive).is_none() && !inquiry.judge_all(&sieve.alive, &self.budget, is_fatal) {
            sieve.mark_unfinished();
        }
        if let Some(slot) = first_fatal(&sieve.alive) {
            sieve.error.get_or_insert_with(|| self.error_on(slot));
        }
        let known = inquiry.known.borrow();
        for (verdict, nodes) in &known.verdicts {
            if let Some(reason) = reason_for(*verdict) {
                sieve.reject(nodes, reason);
            }
        }
        sieve.keep(&known.judged.nodes, SEARCH_TOO_LONG);
    }

    fn error_on(&self, slot: Slot) -> String {
        let nodes = &self.cycle.state.nodes;
        let cause = match self.inquiry.verdict(slot) {
            Verdict::TooLong => format!("node {}: timed out trying to allocate devices", nodes.name(slot)),
            _ => nodes.get(slot).and_then(|node| self.inquiry.plan(node, 0, None).err()).unwrap_or_default(),
        };
        format!("running \"DynamicResources\" filter plugin: {cause}")
    }

    /// Preemption and nominations ask about nodes one at a time, and cannot pause. So the nodes that they may ask
    /// about are judged here, in slices, although other filters have refused them.
    fn judge_ahead(&self, sieve: &mut Sieve) {
        let Cycle { state, pod, policy, .. } = *self.cycle;
        let mut wanted = state.nodes.live().minus(&self.inquiry.known.borrow().judged.nodes);
        for slot in wanted.clone().iter() {
            let has_victims = !pod.never_preempts && policy.may_evict_among(pod, state.nodes.residents(slot));
            wanted.set(slot, has_victims || state.nominations.nodes().contains(slot));
        }
        if !self.inquiry.judge_all(&wanted, &self.budget, |_| false) {
            sieve.mark_unfinished();
        }
    }

    fn stranded_claims(&self, slot: Slot) -> impl Iterator<Item = &DeviceClaim> {
        let state = self.cycle.state;
        let is_stranded = move |claim: &&DeviceClaim| {
            state.nodes.get(slot).is_some_and(|node| !is_available(state, claim, node))
        };
        self.inquiry.allocated.iter().map(|claim| &***claim).filter(is_stranded)
    }
}

impl Filter for Devices<'_> {
    fn sift(&self, sieve: &mut Sieve) {
        let state = self.cycle.state;
        if self.leftover.is_some() {
            return sieve.keep(&NodeSet::default(), LEFTOVER_CLAIM);
        }
        if self.inquiry.needs_search() {
            self.sift_by_search(sieve);
            if sieve.alive.is_empty() && sieve.error.is_none() {
                self.judge_ahead(sieve);
            }
        }
        for claim in &self.inquiry.allocated {
            if state.has_failed_binding(claim) {
                sieve.keep(&NodeSet::default(), CLAIM_UNAVAILABLE);
            } else if let Some(selector) = claim.node_selector() {
                sieve.keep(&state.nodes.matching_any(selector), CLAIM_UNAVAILABLE);
            }
        }
    }

    fn judge(&self, slot: Slot, _: Overlay<'_>) -> Reasons {
        let mut reason = self.leftover.map(|_| LEFTOVER_CLAIM);
        if reason.is_none() && self.inquiry.needs_search() {
            reason = reason_for(self.inquiry.verdict(slot));
        }
        reason.or_else(|| self.stranded_claims(slot).next().map(|_| CLAIM_UNAVAILABLE)).into_iter().collect()
    }

    /// The pod's claims have been written by now, among them any for its extended resources.
    fn still_admits(&self, slot: Slot) -> bool {
        let lacks_resource =
            self.cycle.state.nodes.get(slot).is_some_and(|node| !self.inquiry.lacked_by(node).is_empty());
        let is_served = !lacks_resource
            || self
                .cycle
                .state
                .devices
                .extended_claims_of(self.cycle.pod)
                .any(|claim| claim.allocation.is_some());
        is_served && !self.inquiry.has_open_claims() && self.stranded_claims(slot).next().is_none()
    }

    fn details(&self, slot: Slot) -> Vec<String> {
        let Some(node) = self.cycle.state.nodes.get(slot) else { return Vec::new() };
        if let Some(claim) = self.leftover {
            return vec![format!(
                "must wait until the claim {}, left by an earlier attempt, is deleted",
                claim.key
            )];
        }
        let mut details = Vec::new();
        for claim in self.stranded_claims(slot) {
            let key = &claim.key;
            details.push(match claim.binding_progress() {
                _ if !self.cycle.state.has_failed_binding(claim) => {
                    format!("cannot reach the devices of claim {key}")
                }
                BindingProgress::Failed(condition) => {
                    format!(
                        "cannot use claim {key}, whose device reports {}: {}",
                        condition.kind, condition.message
                    )
                }
                _ => format!(
                    "cannot use claim {key}, whose devices did not meet their binding conditions in time"
                ),
            });
        }
        if self.inquiry.needs_search() {
            match self.inquiry.verdict(slot) {
                Verdict::Fits(_) => {}
                Verdict::NoFit | Verdict::InvalidPools => details.extend(self.inquiry.account(node)),
                Verdict::TooLong => details.push("has too many ways to try for the pod's claims".into()),
                Verdict::Error => details.extend(self.inquiry.plan(node, 0, None).err()),
            }
        }
        details
    }
}

/// Prefers the nodes on which `firstAvailable` requests get their earlier alternatives.
pub(super) fn score(cycle: &Cycle<'_>, feasible: &NodeSet) -> Option<Scores> {
    if cycle.pod.device_claims.is_empty() || !DeviceRules::of(&cycle.state.features).scores_alternatives {
        return None;
    }
    let claims = claims_of(cycle.state, cycle.pod).ok()?;
    if claims.iter().flat_map(|claim| &claim.spec.demand.requests).all(|request| request.exactly.is_some()) {
        return None;
    }
    let inquiry = Inquiry::new(cycle.state, cycle.profile, cycle.pod, &cycle.caches.devices)?;
    if !inquiry.needs_search() {
        return None;
    }
    inquiry.judge_all(feasible, &Budget::unsliced(), |_| false);
    let mut tally = Tally::new(feasible, cycle.tuning.max_cells);
    tally.add(feasible, inquiry.allocated.iter().map(|claim| claim.score()).sum::<i64>() as f64);
    let known = inquiry.known.borrow();
    let scored = known.verdicts.iter().filter_map(|(verdict, nodes)| match verdict {
        Verdict::Fits(score) => Some((nodes, *score as f64)),
        _ => None,
    });
    tally.add_layers(scored, 0.0);
    Some(tally.finish(|raw, _, highest| if highest == 0 { 0 } else { 100 * raw / highest }))
}
