//! Looks for the cheapest mix of nodes that passes the proof, for as long as its share of work lasts.

use std::sync::Arc;

use super::packing::pack;
use super::types::NodeType;
use crate::model::{Key, Map, Node, Set};
use crate::simulate::Cluster;
use crate::simulate::cluster::{RosterId, unplaced};
use crate::simulate::plan::cover::{Cover, Offer};
use crate::simulate::plan::prices::is_less;
use crate::simulate::plan::proof::{Prover, QUIETLY, Setback};

/// How much of the stuck pods is given nodes before the scheduler is asked again. What it then does with them shows
/// which zones the rest need.
const SHARE_AT_A_TIME: f64 = 0.4;
/// How often a failing mix is enlarged before the search gives up.
const MAX_REPAIRS: usize = 24;
/// If there are more cheaper mixes than this, they are not all considered.
const MAX_MIXES: usize = 50_000;

/// The state of the search. A mix is how many nodes there are of each type.
pub(super) struct Search<'a, 'p> {
    prover: &'a mut Prover<'p>,
    types: &'a [NodeType],
    /// The workloads that no new node helps, each with how many of its pods may stay Pending.
    hopeless: Map<RosterId, usize>,
    /// Whether each mix that has been played passed.
    verdicts: Map<Vec<usize>, bool>,
    pub best: Vec<usize>,
    pub cost: f64,
    /// The cluster with the best mix, once one has passed.
    pub after: Option<Cluster>,
}

fn add_mix(cluster: &mut Cluster, types: &[NodeType], mix: &[usize]) {
    for (kind, count) in types.iter().zip(mix).filter(|(_, count)| **count > 0) {
        cluster.add_nodes(vec![Node::clone(&kind.offer.node)], *count);
    }
    if mix.iter().any(|count| *count > 0) {
        cluster.start_daemons();
    }
}

impl<'a, 'p> Search<'a, 'p> {
    pub fn new(prover: &'a mut Prover<'p>, types: &'a [NodeType]) -> Self {
        let (hopeless, verdicts) = Default::default();
        Self { prover, types, hopeless, verdicts, best: vec![0; types.len()], cost: 0.0, after: None }
    }

    fn cost_of(&self, mix: &[usize]) -> f64 {
        self.types.iter().zip(mix).map(|(kind, count)| kind.cost * *count as f64).sum()
    }

    /// Plays the mix, and keeps it if it is the best so far.
    fn prove(&mut self, mix: &[usize]) -> Result<(), Box<Setback>> {
        let (types, hopeless) = (self.types, &self.hopeless);
        let outcome = self.prover.prove(|prover, round| {
            let mut cluster = prover.copy(round);
            add_mix(&mut cluster, types, mix);
            cluster.come_through(&[]);
            let cluster = prover.judge(cluster, round, |id| !hopeless.contains_key(&id))?;
            let mut pending = cluster.pending_by_workload();
            pending.retain(|id, pods| *pods > hopeless.get(id).copied().unwrap_or(0));
            if pending.is_empty() {
                Ok(cluster)
            } else {
                Err(Setback::of(cluster, pending.into_keys().collect()))
            }
        });
        self.verdicts.insert(mix.to_vec(), outcome.is_ok());
        let (after, cost) = (outcome?, self.cost_of(mix));
        let is_smaller = !is_less(self.cost, cost) && mix.iter().sum::<usize>() < self.best.iter().sum();
        if self.after.is_none() || is_less(cost, self.cost) || is_smaller {
            (self.best, self.cost, self.after) = (mix.to_vec(), cost, Some(after));
        }
        Ok(())
    }

    fn passes(&mut self, mix: &[usize], cover: &Cover) -> bool {
        self.prover.spend(1);
        match self.verdicts.get(mix) {
            Some(verdict) => *verdict,
            None => cover.is_met(mix) && self.prove(mix).is_ok(),
        }
    }

    /// Adds nodes to a cluster that has Pending pods, a few at a time, for as long as that helps. Returns the mix.
    fn relieve(&mut self, cluster: &mut Cluster, added_before: &[usize]) -> Vec<usize> {
        let mut added = vec![0; self.types.len()];
        // For each workload, the room that it has been given since a pod of it was last placed.
        let mut wasted: Map<RosterId, usize> = Map::default();
        loop {
            let pending = cluster.pending_by_workload();
            // A gang starts only once it has room for all. Twice that in vain shows that room is not what it lacks.
            let is_wanted = |id: RosterId| wasted.get(&id).is_none_or(|seats| *seats <= 2 * pending[&id] + 1);
            let counts: Vec<_> = added.iter().zip(added_before).map(|(now, before)| now + before).collect();
            let purchases = pack(cluster, self.types, &counts, SHARE_AT_A_TIME, is_wanted);
            if purchases.is_empty() {
                return added;
            }
            let mut mix = vec![0; self.types.len()];
            for purchase in &purchases {
                mix[purchase.kind] += 1;
                added[purchase.kind] += 1;
                purchase.seats.iter().for_each(|(id, seats)| *wasted.entry(*id).or_default() += seats);
            }
            let running: Map<_, _> = wasted.keys().map(|id| (*id, cluster.standing(*id).running)).collect();
            add_mix(cluster, self.types, &mix);
            cluster.settle(QUIETLY);
            wasted.retain(|id, _| cluster.standing(*id).running <= running[id]);
            self.prover.spend(pending.values().sum());
        }
    }

    /// Finds a first mix that passes. The scheduler spreads pods over nodes that come all at once, and so needs more
    /// than when they come a few at a time. Each failure is therefore met with a larger margin.
    fn construct(&mut self) {
        let mut mix = self.best.clone();
        for repair in 0..MAX_REPAIRS {
            let Err(mut setback) = self.prove(&mix) else { return };
            let added = self.relieve(&mut setback.cluster, &mix);
            let (pending, known) = (setback.cluster.pending_by_workload(), self.hopeless.clone());
            for (id, pods) in pending {
                self.hopeless.entry(id).and_modify(|most| *most = pods.max(*most)).or_insert(pods);
            }
            if known == self.hopeless && added.iter().all(|count| *count == 0) {
                // No pod is waiting for room, so one has been preempted or has lost a race. More room spares it.
                let before = &self.prover.rested;
                pack(before, self.types, &mix, SHARE_AT_A_TIME, |_| true)
                    .iter()
                    .for_each(|node| mix[node.kind] += 1);
            }
            let factor = 1 << (repair / 2).min(4);
            mix.iter_mut().zip(added).for_each(|(count, more)| *count += more * factor);
        }
    }

    /// The arithmetic of the pods that the plan must place, on the new nodes and in the room that the old ones have.
    fn cover(&self) -> Cover {
        let rested = &self.prover.rested;
        let tried = rested.report.pods.iter().map(|pod| Key::new(pod.namespace.clone(), pod.name.clone()));
        let members: Vec<_> = tried.filter_map(|key| rested.books.pods.get(&key)).collect();
        let new: Set<_> = members.iter().map(|member| &member.pod.key).collect();
        let needy = members.iter().filter(|member| {
            !self.hopeless.contains_key(&member.roster)
                && !rested.books.workload_of(member).belongs_to_nodes()
        });
        let pods: Vec<_> = needy.map(|member| Arc::new(unplaced(&member.pod))).collect();
        let (nodes, mut given) = (&rested.engine.state().nodes, Vec::new());
        for (slot, node) in nodes.iter() {
            let residents = || nodes.residents(slot).iter().map(|resident| &*resident.pod);
            if !node.unschedulable || residents().any(|pod| new.contains(&pod.key)) {
                given.push(Offer::beside(node, residents().filter(|pod| !new.contains(&pod.key))));
            }
        }
        Cover::new(&pods, &self.types.iter().map(|kind| kind.offer.clone()).collect::<Vec<_>>(), &given)
    }

    /// How many nodes of a type cost less than this. A free type is limited by the pods that there are to place.
    fn most_for(&self, kind: usize, money: f64) -> usize {
        let most = self.prover.rested.report.pods.len() + self.best.iter().sum::<usize>();
        (((money / self.types[kind].cost * (1.0 - 1e-9)).ceil() - 1.0) as usize).min(most)
    }

    /// Takes from the best mix as many nodes of one type as it can spare.
    fn trim(&mut self, kind: usize, cover: &Cover) {
        let mut stride = 1;
        while self.best[kind] > 0 && stride > 0 && !self.prover.is_spent() {
            let mut mix = self.best.clone();
            mix[kind] = mix[kind].saturating_sub(stride);
            stride = if self.passes(&mix, cover) && self.best == mix { stride * 2 } else { stride / 2 };
        }
    }

    fn trim_all(&mut self, cover: &Cover) {
        let mut kinds: Vec<_> = (0..self.types.len()).collect();
        kinds.sort_by(|a, b| self.types[*b].cost.total_cmp(&self.types[*a].cost));
        kinds.into_iter().for_each(|kind| self.trim(kind, cover));
    }

    /// Adds to what is `kept` as many nodes of one type as still make a cheaper mix, and trims them if that passes.
    fn try_instead(&mut self, kept: &[usize], kind: usize, cover: &Cover) {
        let mut mix = kept.to_vec();
        mix[kind] += self.most_for(kind, self.cost - self.cost_of(kept));
        if !self.prover.is_spent() && is_less(self.cost_of(&mix), self.cost) && self.passes(&mix, cover) {
            self.trim(kind, cover);
        }
    }

    /// Tries each type alone, the most promising first.
    fn try_single_types(&mut self, cover: &Cover) {
        let none = vec![0; self.types.len()];
        let least_cost = |kind: usize| {
            let mut mix = none.clone();
            let count = (0..=self.most_for(kind, self.cost)).find(|count| {
                mix[kind] = *count;
                cover.is_met(&mix)
            })?;
            Some((self.types[kind].cost * count as f64, kind))
        };
        let mut kinds: Vec<_> = (0..self.types.len()).filter_map(least_cost).collect();
        kinds.sort_by(|a, b| a.0.total_cmp(&b.0));
        kinds.into_iter().for_each(|(_, kind)| self.try_instead(&none, kind, cover));
    }

    /// Gives up one or two nodes of the best mix for cheaper ones. Returns whether that helped.
    fn exchange(&mut self, cover: &Cover) -> bool {
        let (before, best) = (self.cost, self.best.clone());
        let used: Vec<_> = (0..best.len()).filter(|kind| best[*kind] > 0).collect();
        let pairs = used.iter().flat_map(|a| used.iter().filter(move |b| a <= *b).map(move |b| vec![*a, *b]));
        for given_up in used.iter().map(|kind| vec![*kind]).chain(pairs) {
            let mut kept = best.clone();
            given_up.into_iter().for_each(|kind| kept[kind] = kept[kind].saturating_sub(1));
            for kind in 0..best.len() {
                self.try_instead(&kept, kind, cover);
                if is_less(self.cost, before) || self.prover.is_spent() {
                    return is_less(self.cost, before);
                }
            }
        }
        false
    }

    /// Every mix that costs less than the best, unless there are too many.
    fn cheaper_mixes(&self) -> Option<Vec<Vec<usize>>> {
        let mut mixes = vec![vec![0; self.types.len()]];
        for kind in 0..self.types.len() {
            for at in 0..mixes.len() {
                for count in 1..=self.most_for(kind, self.cost - self.cost_of(&mixes[at])) {
                    if mixes.len() >= MAX_MIXES {
                        return None;
                    }
                    let mut mix = mixes[at].clone();
                    mix[kind] = count;
                    mixes.push(mix);
                }
            }
        }
        Some(mixes)
    }

    /// Plays every cheaper mix, the cheapest first. Returns the cost that it got to, below which none passes.
    fn exhaust(&mut self, cover: &Cover) -> Option<f64> {
        let mut mixes = self.cheaper_mixes()?;
        mixes.retain(|mix| cover.is_met(mix));
        mixes.sort_by(|a, b| self.cost_of(a).total_cmp(&self.cost_of(b)));
        let last = mixes.into_iter().find(|mix| self.prover.is_spent() || self.passes(mix, cover));
        Some(last.map_or(self.cost, |mix| self.cost_of(&mix)))
    }

    /// Returns a lower bound on the cost.
    pub fn run(&mut self) -> f64 {
        self.construct();
        if self.best.iter().all(|count| *count == 0) {
            return 0.0;
        }
        // A mix that failed earlier may only have lacked pods that have since been given up.
        self.verdicts.retain(|_, has_passed| *has_passed);
        let cover = self.cover();
        self.try_single_types(&cover);
        self.trim_all(&cover);
        while self.exchange(&cover) {
            self.trim_all(&cover);
        }
        let costs: Vec<_> = self.types.iter().map(|kind| kind.cost).collect();
        cover.least_cost(&costs, f64::MAX).max(self.exhaust(&cover).unwrap_or(0.0))
    }
}
