//! Why a gang does not fit: how many members do, where, and what stops the next.

use std::fmt;
use std::sync::Arc;

use super::Planner;
use crate::engine::diagnosis::{histogram, unavailable};
use crate::model::{Pod, Str, counted};
use crate::plugins::{self, Eviction, Reason, Sieve};
use crate::state::NodeSet;

/// How near a gang comes to fitting in the free room.
#[derive(Clone, Debug)]
pub struct Shortfall {
    /// How many more members must be placed.
    pub needed: usize,
    /// How many of those fit together.
    pub fitting: usize,
    /// The node label of which the members must share a value.
    pub required_level: Option<Str>,
    /// The domain in which that many fit, such as `block=a, rack=7`.
    pub domain: Option<String>,
    /// The first member that is left over, and why it fits on no node.
    pub next: Option<(Arc<Pod>, String)>,
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "needs room for {}", counted(self.needed, "member"))?;
        match (&self.required_level, &self.domain) {
            (Some(level), Some(domain)) => {
                write!(f, " in one {level}, and there is room for {} in {domain}.", self.fitting)?;
            }
            (Some(level), None) => write!(f, " in one {level}, and no node with that label has any.")?,
            (None, _) => write!(f, ", and there is room for {}.", self.fitting)?,
        }
        match &self.next {
            Some((pod, why)) => write!(f, " For {}, {why}", pod.key.name),
            None => Ok(()),
        }
    }
}

impl Planner<'_> {
    /// Fills the most promising domain, and asks the filters about the first member that is left over.
    pub fn shortfall(&mut self) -> Shortfall {
        let task = self.task;
        let mut region = task.widest_region(self.transaction.state());
        let confinement = task.confinement.as_ref().filter(|confinement| confinement.required > 0);
        let mut is_one_domain = task.open_choice().is_none();
        if let Some(confinement) = confinement.filter(|_| !is_one_domain) {
            let domains = self.free_domains(confinement);
            if let Some(best) = domains.widest().min_by_key(|domain| std::cmp::Reverse(domain.takes)) {
                region = confinement.domain_of(&self.transaction.state().nodes, domains.slots(best)[0]);
                is_one_domain = true;
            }
        }
        let mut domain = None;
        if let Some(confinement) = confinement.filter(|_| is_one_domain) {
            domain = region.first().map(|slot| confinement.describe(&self.transaction.state().nodes, slot));
        }
        let start = self.transaction.savepoint();
        let partial = self.fill(&region);
        let next = partial.stuck.map(|(pod, cohort)| {
            let everywhere = self.transaction.state().nodes.live().clone();
            let why = self.why_not(
                &pod,
                cohort,
                if task.cohorts[cohort].is_confined { region } else { everywhere },
            );
            (pod, why)
        });
        self.transaction.roll_back_to(&start);
        Shortfall {
            needed: task.missing.total,
            fitting: partial.placed,
            required_level: confinement
                .map(|confinement| confinement.levels[confinement.required - 1].clone()),
            domain,
            next,
        }
    }

    fn why_not(&mut self, pod: &Pod, cohort: usize, region: NodeSet) -> String {
        let (task, state) = (self.task, self.transaction.state());
        let cohort = &task.cohorts[cohort];
        if let Some(problem) = plugins::problem_with(state, &task.config.profiles[cohort.profile], pod) {
            return problem;
        }
        let (nodes, outside) = (state.nodes.len(), state.nodes.len() - region.len());
        self.effort.glances += nodes;
        let reasons = self.transaction.inspect(pod, |filters| {
            let mut sieve = Sieve::recording(region);
            filters.sift(&mut sieve);
            if let Some(error) = sieve.error.take() {
                return error;
            }
            let own = |text| Reason::Fixed(text, Eviction::CannotHelp);
            let elsewhere = own("node(s) were outside the pod group's topology domain");
            let refused = own("node(s) were refused by an extender");
            let others = [(&elsewhere, outside), (&refused, sieve.alive.minus(&cohort.reach).len())];
            let rejections = sieve.into_rejections();
            let counts = rejections.iter().map(|rejection| (&rejection.reason, rejection.nodes.len()));
            histogram(counts.chain(others), task.options.redacts_taints)
        });
        unavailable(nodes, &reasons.unwrap_or_else(|refusal| refusal))
    }
}
