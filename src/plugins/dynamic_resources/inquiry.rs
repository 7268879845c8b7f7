//! One pod's claims, and the search for their devices over many nodes.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::allocator::{Failure, Fault, Offers, PartCost, Pick, Problem, Search};
use super::budget::Budget;
use super::cache::{Cache, Known, Shape, Verdict};
use super::extended::{self, Backed};
use super::gpus::Portion;
use super::{DevicePlan, claims_of, result};
use crate::model::{DeviceClaim, DeviceRules, Map, Node, Pod};
use crate::plugins::{Profile, fragmentation};
use crate::state::{NodeSet, Slot, State};

/// What it costs to build a problem, for each selector or constraint of each alternative.
const STEPS_TO_BUILD: usize = 8;

/// One pod's claims, split into those that are allocated already and those that need devices.
pub(super) struct Inquiry<'a> {
    pub state: &'a State,
    pub pod: &'a Pod,
    cache: &'a Cache,
    pub allocated: Vec<&'a Arc<DeviceClaim>>,
    open: Vec<&'a Arc<DeviceClaim>>,
    shape: Shape,
    pub known: Rc<RefCell<Known>>,
}

impl<'a> Inquiry<'a> {
    /// `None` if the pod needs no devices, or its claims are missing.
    pub fn new(state: &'a State, profile: &Profile, pod: &'a Pod, cache: &'a Cache) -> Option<Self> {
        let backed = extended::backed_resources(state, profile, pod);
        if pod.device_claims.is_empty() && backed.is_empty() {
            return None;
        }
        let (allocated, open): (Vec<_>, Vec<_>) =
            claims_of(state, pod).ok()?.into_iter().partition(|claim| claim.allocation.is_some());
        let shape = Shape {
            rules: DeviceRules::of(&state.features),
            demands: open.iter().map(|claim| claim.spec.demand.clone()).collect(),
            containers: if backed.is_empty() { None } else { pod.extended_requests.clone() },
            backed,
            measures_gpus: fragmentation::is_on(profile),
        };
        Some(Self { state, pod, cache, allocated, open, known: cache.known(&shape, state), shape })
    }

    pub fn rules(&self) -> DeviceRules {
        self.shape.rules
    }

    pub fn has_open_claims(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn has_backed_resources(&self) -> bool {
        !self.shape.backed.is_empty()
    }

    /// Whether any devices may have to be chosen.
    pub fn needs_search(&self) -> bool {
        self.has_open_claims() || self.has_backed_resources()
    }

    /// The backed resources that the node does not list, and must serve from its devices.
    pub fn lacked_by(&self, node: &Node) -> Vec<&Backed> {
        self.shape.backed.iter().filter(|backed| node.allocatable.get(&backed.resource) == 0).collect()
    }

    fn problem_on(&self, node: &Node, budget: &Budget) -> Rc<Problem> {
        let key =
            self.shape.backed.iter().map(|backed| node.allocatable.get(&backed.resource) == 0).collect();
        let mut known = self.known.borrow_mut();
        Rc::clone(known.problems.entry(key).or_insert_with(|| {
            let (mut demands, lacked) = (self.shape.demands.clone(), self.lacked_by(node));
            if let Some(containers) = &self.shape.containers
                && !lacked.is_empty()
            {
                demands.push(extended::demand(containers, &lacked));
            }
            let problem =
                Problem::new(&demands, &self.state.devices, self.shape.rules, &self.cache.selectors);
            budget.spend_in_slice(STEPS_TO_BUILD * problem.alternatives().len());
            Rc::new(problem)
        }))
    }

    fn offers<'b>(&'b self, node: &Node, budget: &'b Budget) -> Offers<'b> {
        Offers::new(&self.state.devices, node, self.shape.rules, &self.cache.selectors, budget)
    }

    /// Gives a verdict to each of the nodes that has none. Returns false if the slice ended first. It stops
    /// early at a verdict for which `stops_at` holds.
    pub fn judge_all(&self, nodes: &NodeSet, budget: &Budget, stops_at: impl Fn(Verdict) -> bool) -> bool {
        let unjudged = nodes.minus(&self.known.borrow().judged.nodes);
        let mut by_view: Map<(*const Problem, Vec<usize>), Verdict> = Map::default();
        for slot in unjudged.iter() {
            let Some(node) = self.state.nodes.get(slot) else { continue };
            if budget.is_slice_over() {
                return false;
            }
            let (problem, offers) = (self.problem_on(node, budget), self.offers(node, budget));
            let view = offers.shared_view().map(|view| (Rc::as_ptr(&problem), view));
            // Nodes that share a view have no devices of their own, and so no GPUs to measure.
            let (verdict, portion) = match view.as_ref().and_then(|view| by_view.get(view)) {
                Some(verdict) => (*verdict, Portion::default()),
                None => match self.search_once(&problem, offers, node) {
                    Some(answer) => answer,
                    None => return false,
                },
            };
            by_view.extend(view.map(|view| (view, verdict)));
            self.known.borrow_mut().record(slot, verdict, portion);
            if stops_at(verdict) {
                break;
            }
        }
        true
    }

    /// Judges the node now, if that has not been done.
    pub fn verdict(&self, slot: Slot) -> Verdict {
        if !self.known.borrow().judged.nodes.contains(slot) {
            self.judge_all(&[slot].into_iter().collect(), &Budget::unsliced(), |_| false);
        }
        self.known.borrow().verdict(slot).unwrap_or(Verdict::NoFit)
    }

    /// The node's verdict, and how much GPU the pod would take there if that is wanted. `None` if the search paused.
    fn search_once<'b>(
        &self,
        problem: &'b Problem,
        offers: Offers<'b>,
        node: &Node,
    ) -> Option<(Verdict, Portion)> {
        let mut portion = Portion::default();
        let picks = Search::new(problem, offers, node).and_then(|mut search| {
            search.find()?;
            if self.shape.measures_gpus {
                portion = search.portion();
            }
            Ok(search.into_picks())
        });
        Some((verdict_of(picks)?, portion))
    }

    /// How much GPU the pod would be given on each of the nodes. Every one of them is in one of the sets.
    pub fn portions(&self, nodes: &NodeSet) -> Vec<(Portion, NodeSet)> {
        // This finds nothing left to do, unless the profile has switched the filter off.
        self.judge_all(nodes, &Budget::unsliced(), |_| false);
        let (mut groups, mut rest) = (Vec::new(), nodes.clone());
        for (portion, measured) in &self.known.borrow().portions {
            groups.push((portion.clone(), rest.split_off(measured)));
        }
        groups.push((Portion::default(), rest));
        groups
    }

    /// How messages name each claim of a problem. The made-up one is last.
    fn claim_names(&self) -> Vec<String> {
        let made_up = self.pod.key.sibling(&"<extended-resources>".into());
        self.open.iter().map(|claim| &claim.key).chain([&made_up]).map(|key| format!("claim {key}")).collect()
    }

    fn describe(&self, failure: Failure) -> String {
        match failure {
            Failure::Error(fault) => match *fault {
                Fault { claim: Some(claim), text } => self.claim_names().swap_remove(claim) + &text,
                Fault { claim: None, text } => text,
            },
            Failure::TooLong | Failure::Paused => "timed out trying to allocate devices".into(),
            Failure::NoFit | Failure::InvalidPools => "cannot allocate all claims".into(),
        }
    }

    /// Why the node has no devices for the pod.
    pub fn account(&self, node: &Node) -> Vec<String> {
        let budget = Budget::unsliced();
        let problem = self.problem_on(node, &budget);
        let search = Search::new(&problem, self.offers(node, &budget), node);
        let lines = search.and_then(|search| search.account(&self.claim_names()));
        lines.unwrap_or_else(|failure| vec![self.describe(failure)])
    }

    /// Every claim that the pod will have on the node, with the devices for those that have none yet. Without a
    /// `cost`, those are the first devices that will do.
    pub fn plan(
        &self,
        node: &Node,
        nonce: u64,
        cost: Option<PartCost<'_>>,
    ) -> Result<Vec<DevicePlan>, String> {
        let plan_for = |claim: &Arc<DeviceClaim>| DevicePlan {
            claim: Arc::clone(claim),
            allocation: None,
            creation: None,
        };
        let mut plans: Vec<_> = self.open.iter().copied().map(plan_for).collect();
        let lacked = self.lacked_by(node);
        if self.has_open_claims() || !lacked.is_empty() {
            let budget = Budget::unsliced();
            let problem = self.problem_on(node, &budget);
            let picks = Search::new(&problem, self.offers(node, &budget), node).and_then(|mut search| {
                search.find()?;
                if let Some(cost) = cost {
                    search.pack(node, cost)?;
                }
                Ok(search.into_picks())
            });
            let picks = picks.map_err(|failure| self.describe(failure))?;
            if let Some(containers) = &self.shape.containers
                && !lacked.is_empty()
            {
                let (claim, creation) = extended::made_up_claim(self.pod, containers, &lacked, nonce);
                plans.push(DevicePlan {
                    claim: Arc::new(claim),
                    allocation: None,
                    creation: Some(Arc::new(creation)),
                });
            }
            let mut rest = &picks[..];
            for (at, plan) in plans.iter_mut().enumerate() {
                let (own, later) = rest.split_at(rest.partition_point(|pick| pick.alternative.claim == at));
                plan.allocation =
                    Some(Arc::new(result::allocation(&plan.claim, own, &node.name, self.shape.rules)));
                rest = later;
            }
        }
        plans.extend(self.allocated.iter().copied().map(plan_for));
        Ok(plans)
    }
}

/// `None` if the search paused.
fn verdict_of(picks: Result<Vec<Pick<'_>>, Failure>) -> Option<Verdict> {
    Some(match picks {
        Ok(picks) => {
            let by_request = picks.chunk_by(|a, b| std::ptr::eq(a.alternative, b.alternative));
            Verdict::Fits(by_request.map(|picks| picks[0].alternative.score).sum())
        }
        Err(Failure::NoFit) => Verdict::NoFit,
        Err(Failure::InvalidPools) => Verdict::InvalidPools,
        Err(Failure::TooLong) => Verdict::TooLong,
        Err(Failure::Error(_)) => Verdict::Error,
        Err(Failure::Paused) => return None,
    })
}
