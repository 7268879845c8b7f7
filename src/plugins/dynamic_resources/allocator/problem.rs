//! A pod's open claims, flattened into the form that the search reads.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use crate::model::{
    DeviceClass, DeviceConstraint, DeviceDemand, DeviceNeed, DeviceRules, DeviceTraits, Interned, Map, Str,
};
use crate::plugins::dynamic_resources::budget::Budget;
use crate::plugins::dynamic_resources::selectors::{Selector, Selectors};
use crate::state::Devices;

/// The requests of all the claims in order, with each one's alternatives.
pub struct Problem {
    pub rules: DeviceRules,
    pub(super) requests: Vec<Request>,
    pub(super) alternatives: Vec<Alternative>,
    pub(super) constraints: Vec<Constraint>,
    /// How many different [`Alternative::row`]s there are.
    pub(super) rows: usize,
    /// Before 1.37, `distinctAttribute` sees only the last device of each request. Whether a set of devices will do
    /// then depends on their order, which most of the pruning cannot allow for.
    pub(super) is_order_dependent: bool,
}

/// One request of a claim. Any one of its alternatives will satisfy it.
pub(super) struct Request {
    pub claim: usize,
    pub alternatives: Range<usize>,
    /// It could swap its devices with those of the request before it.
    pub is_twin: bool,
}

/// One way to meet a request.
pub struct Alternative {
    pub claim: usize,
    pub(super) request: usize,
    /// As results name it.
    pub name: Str,
    pub need: DeviceNeed,
    /// `None` if it has been deleted, which PreFilter reports.
    pub class: Option<Arc<DeviceClass>>,
    /// What choosing it adds to a node's raw score.
    pub score: i64,
    /// The class's, and then the request's own.
    pub(super) selectors: Vec<Rc<Selector>>,
    pub(super) constraints: Vec<usize>,
    /// Alternatives that accept the same devices have the same row, so that each device is tested once for them all.
    pub(super) row: usize,
}

/// A `matchAttribute` or a `distinctAttribute`.
#[derive(Debug)]
pub(super) struct Constraint {
    pub domain: Str,
    pub name: Str,
    pub must_differ: bool,
}

impl Constraint {
    fn new(constraint: &DeviceConstraint) -> Self {
        let attribute = constraint.match_attribute.as_ref().or(constraint.distinct_attribute.as_ref());
        let (domain, name) = attribute.and_then(|attribute| attribute.split_once('/')).unwrap_or_default();
        Self { domain: domain.into(), name: name.into(), must_differ: constraint.match_attribute.is_none() }
    }
}

impl Alternative {
    /// Whether a constraint's or a configuration's list of requests includes it. An empty list includes all.
    pub(crate) fn is_among(&self, listed: &[Str]) -> bool {
        let parent = self.name.split('/').next().unwrap_or_default();
        listed.is_empty() || listed.iter().any(|name| *name == self.name || name == parent)
    }

    pub(super) fn wants_all(&self) -> bool {
        self.need.exact_count().is_none()
    }
}

impl Problem {
    pub fn new(
        demands: &[Interned<DeviceDemand>],
        devices: &Devices,
        rules: DeviceRules,
        cache: &Selectors,
    ) -> Self {
        let (requests, alternatives, constraints) = Default::default();
        let mut problem =
            Self { rules, requests, alternatives, constraints, rows: 0, is_order_dependent: false };
        for (claim, demand) in demands.iter().enumerate() {
            problem.add_claim(claim, demand, devices, cache);
        }
        problem.assign_rows();
        problem.is_order_dependent = !rules.compares_all_distinct
            && problem.alternatives.iter().any(|alternative| {
                alternative.need.exact_count() != Some(1)
                    && alternative.constraints.iter().any(|at| problem.constraints[*at].must_differ)
            });
        for at in 1..problem.requests.len() {
            problem.requests[at].is_twin =
                problem.are_twins(&problem.requests[at - 1], &problem.requests[at]);
        }
        problem
    }

    /// Whether it was built from the classes that exist now.
    pub fn is_current(&self, devices: &Devices) -> bool {
        self.alternatives.iter().all(|alternative| {
            let class = devices.classes().get(&alternative.need.device_class_name);
            class.map(Arc::as_ptr) == alternative.class.as_ref().map(Arc::as_ptr)
        })
    }

    pub fn alternatives(&self) -> &[Alternative] {
        &self.alternatives
    }

    /// Whether any request may select a device with these traits. Taking or freeing any other is nothing to it.
    pub(crate) fn may_select(&self, traits: &Interned<DeviceTraits>, budget: &Budget) -> bool {
        budget.begin_node();
        self.alternatives.iter().any(|alternative| {
            let mut results = alternative.selectors.iter().map(|selector| selector.test(traits, budget));
            !matches!(results.find(|result| !matches!(result, Ok(Ok(true)))), Some(Ok(Ok(false))))
        })
    }

    fn add_claim(&mut self, claim: usize, demand: &DeviceDemand, devices: &Devices, cache: &Selectors) {
        let first_constraint = self.constraints.len();
        self.constraints.extend(demand.constraints.iter().map(Constraint::new));
        for request in &demand.requests {
            let first = self.alternatives.len();
            for (rank, need) in request.needs().iter().enumerate() {
                let class = devices.classes().get(&need.device_class_name).cloned();
                let of_class = class.iter().flat_map(|class| &class.selectors);
                let mut alternative = Alternative {
                    claim,
                    request: self.requests.len(),
                    name: request.name_of(need),
                    need: need.clone(),
                    score: request.score_of(rank),
                    selectors: of_class.chain(&need.selectors).map(|selector| cache.get(selector)).collect(),
                    class,
                    constraints: Vec::new(),
                    row: 0,
                };
                for (at, constraint) in demand.constraints.iter().enumerate() {
                    if alternative.is_among(&constraint.requests) {
                        alternative.constraints.push(first_constraint + at);
                    }
                }
                self.alternatives.push(alternative);
            }
            let alternatives = first..self.alternatives.len();
            self.requests.push(Request { claim, alternatives, is_twin: false });
        }
    }

    fn assign_rows(&mut self) {
        let mut rows = Map::default();
        for Alternative { need, selectors, row, .. } in &mut self.alternatives {
            let selectors: Vec<_> = selectors.iter().map(Rc::as_ptr).collect();
            let wants_all = need.exact_count().is_none();
            let next = rows.len();
            *row = *rows
                .entry((selectors, &need.tolerations, need.capacity(), need.admin_access, wants_all))
                .or_insert(next);
        }
        self.rows = rows.len();
    }

    fn are_twins(&self, earlier: &Request, later: &Request) -> bool {
        let ([a], [b]) = (
            &self.alternatives[earlier.alternatives.clone()],
            &self.alternatives[later.alternatives.clone()],
        ) else {
            return false;
        };
        !self.is_order_dependent
            && a.row == b.row
            && a.need.exact_count() == b.need.exact_count()
            && a.constraints == b.constraints
            && !a.need.admin_access
    }
}
