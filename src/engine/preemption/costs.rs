//! What a set of victims costs once their budgets and their gangs are counted.

use std::cmp::Reverse;
use std::sync::Arc;

use super::budgets::Budgets;
use crate::engine::Options;
use crate::model::{Budget, GangId, Map, Pod};
use crate::plugins::eviction_policy::{Allowance, EvictionPolicy, Harm};
use crate::state::{State, Units};

/// Weighs victims during one search. A gang's cost is worked out once, although each of its nodes asks for it.
pub(in crate::engine) struct Costs<'a> {
    pub budgets: Budgets<'a>,
    pub units: Units<'a>,
    policy: &'a dyn EvictionPolicy,
    tolls: Map<GangId, Toll<'a>>,
}

/// The cost of evicting one whole gang.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Toll<'a> {
    pub harm: Harm,
    /// How many nodes it frees room on.
    pub nodes: usize,
    overdrawn: Option<&'a Budget>,
    /// Some budget covers one of its members.
    is_budgeted: bool,
}

/// The cost of some victims.
pub(in crate::engine) struct Bill<'a> {
    /// For those that go alone.
    pub for_single_pods: Harm,
    /// For each gang that goes whole because of the others.
    pub for_gangs: Vec<Toll<'a>>,
    /// A budget that the evictions would overdraw.
    pub overdrawn: Option<&'a Budget>,
}

impl Bill<'_> {
    pub fn total(&self) -> Harm {
        self.for_gangs.iter().fold(self.for_single_pods, |sum, gang| sum.plus(gang.harm))
    }
}

impl<'a> Costs<'a> {
    pub fn new(state: &'a State, options: &Options, policy: &'a dyn EvictionPolicy) -> Self {
        Self {
            budgets: Budgets::new(state, options),
            units: Units::new(state),
            policy,
            tolls: Map::default(),
        }
    }

    /// The harm of evicting exactly these pods, and the first budget that it would overdraw.
    fn weigh(&mut self, victims: &[Arc<Pod>]) -> (Harm, Option<&'a Budget>) {
        let overdrafts = self.budgets.overdrafts(victims.iter().map(|victim| &**victim));
        let violations = overdrafts.iter().flatten().count();
        (self.policy.harm(victims, violations), overdrafts.into_iter().flatten().next())
    }

    fn toll(&mut self, id: &GangId) -> Option<Toll<'a>> {
        if let Some(toll) = self.tolls.get(id) {
            return Some(*toll);
        }
        let unit = self.units.get(id)?.clone();
        let (harm, overdrawn) = self.weigh(&unit.pods);
        let is_budgeted = unit.pods.iter().any(|pod| self.budgets.cover(pod));
        let toll = Toll { harm, nodes: unit.nodes, overdrawn, is_budgeted };
        self.tolls.insert(id.clone(), toll);
        Some(toll)
    }

    pub fn bill(&mut self, victims: &[Arc<Pod>]) -> Bill<'a> {
        let fallen = self.units.brought_down_by(victims);
        if fallen.is_empty() {
            let (for_single_pods, overdrawn) = self.weigh(victims);
            return Bill { for_single_pods, for_gangs: Vec::new(), overdrawn };
        }
        let goes_alone = |pod: &&Arc<Pod>| self.units.gang_of(pod).is_none_or(|id| !fallen.contains(id));
        let singles: Vec<_> = victims.iter().filter(goes_alone).cloned().collect();
        let (for_single_pods, mut overdrawn) = self.weigh(&singles);
        let for_gangs: Vec<_> = fallen.iter().filter_map(|id| self.toll(id)).collect();
        overdrawn = overdrawn.or(for_gangs.iter().find_map(|gang| gang.overdrawn));
        // One budget may cover several of the parts, and bear each of them but not all.
        let has_parts = for_gangs.len() > 1 || !singles.is_empty();
        if overdrawn.is_none() && has_parts && for_gangs.iter().any(|gang| gang.is_budgeted) {
            let everyone = self.with_their_gangs(victims);
            overdrawn = self.weigh(&everyone).1;
        }
        Bill { for_single_pods, for_gangs, overdrawn }
    }

    /// The victims and the other members of the gangs that they bring down, most important first.
    pub fn with_their_gangs(&mut self, victims: &[Arc<Pod>]) -> Vec<Arc<Pod>> {
        let fallen = self.units.brought_down_by(victims);
        let mut everyone = victims.to_vec();
        everyone.retain(|pod| self.units.gang_of(pod).is_none_or(|id| !fallen.contains(id)));
        for id in &fallen {
            everyone.extend(self.units.get(id).iter().flat_map(|unit| unit.pods.iter()).cloned());
        }
        everyone.sort_by_key(|victim| victim.importance());
        everyone
    }

    /// Whether the allowance covers the victims, with each gang that they bring down as one unit.
    pub fn are_within(&mut self, allowance: &dyn Allowance, victims: &[Arc<Pod>]) -> bool {
        let fallen = self.units.brought_down_by(victims);
        let gangs: Vec<_> = fallen.iter().filter_map(|id| Some(self.units.get(id)?.pods.clone())).collect();
        let singles = victims.iter().filter(|pod| pod.gang_id().is_none_or(|id| !fallen.contains(id)));
        let units: Vec<_> =
            singles.map(std::slice::from_ref).chain(gangs.iter().map(|pods| &**pods)).collect();
        allowance.covers(&units)
    }

    /// Puts first the pods that should get the first chance to stay: those that a budget protects, and then those of
    /// the highest priority, and among these the ones whose gang would fall. The pods must come most important first.
    pub fn sort_dearest_first(&mut self, pods: &mut Vec<Arc<Pod>>, is_free: impl Fn(&Pod) -> bool) {
        let overdrafts = self.budgets.overdrafts(pods.iter().map(|pod| &**pod));
        let mut ranked = Vec::with_capacity(pods.len());
        for (pod, overdraft) in pods.drain(..).zip(overdrafts) {
            let mut is_protected = overdraft.is_some();
            let is_essential = self.units.is_essential(&pod);
            if let Some(id) = pod.gang_id().filter(|_| is_essential) {
                is_protected |= self.toll(id).is_some_and(|toll| toll.overdrawn.is_some());
            }
            ranked.push(((is_free(&pod), !is_protected, Reverse(pod.priority), !is_essential), pod));
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        pods.extend(ranked.into_iter().map(|(_, pod)| pod));
    }

    /// A plan has taken this victim, which leaves less for the next.
    pub fn note_loss(&mut self, victim: &Pod) {
        self.units.note_loss(victim);
        if self.budgets.spend(victim) {
            self.tolls.retain(|_, toll| !toll.is_budgeted);
        }
    }
}
