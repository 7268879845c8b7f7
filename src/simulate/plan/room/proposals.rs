//! Finds, with transactions, sets of pods that could move and would make room. The smallest come first.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Guests;
use super::steps::{force_in, prospects, replace_all, sets_on, swap_in};
use crate::model::{Key, Map, Pod, Set, Str};
use crate::simulate::cluster::{Member, NOW};
use crate::simulate::plan::Obstacle;
use crate::simulate::plan::cover::{load_of, share_of};
use crate::simulate::plan::obstacles::replacement;
use crate::simulate::{Cluster, Code};
use crate::state::{NodeSet, Slot};

/// How many times a node is searched for sets of some size before the search gives up.
const MAX_SEARCHES: usize = 2_000;
/// Making room for a victim in its turn costs a pass over every pod, so it is tried only this often.
const MAX_DETOURS: usize = 64;
/// For a gang, the search ends once this many domains have worked. The emptiest are tried first.
const MAX_DOMAINS: usize = 32;

/// Pods to evict, and the nodes that must stay cordoned until those have been replaced.
pub(super) struct Stage {
    pub victims: Vec<Arc<Member>>,
    pub nodes: Vec<Str>,
}

/// One stage, or two if the first makes room for the victims of the last.
pub(super) type Proposal = Vec<Stage>;

/// A search of one node for sets of one size. Searches are made in the order of these fields.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Errand {
    /// The fewest moves that it could come to.
    moves: usize,
    /// One move is kept for making room for the victims.
    has_detour: bool,
    slot: Slot,
}

/// Gives one proposal after another.
pub(super) struct Proposer {
    cluster: Cluster,
    guests: Guests,
    /// The pods that no rule holds on their nodes.
    evictable: Set<Key>,
    /// Those of them that would each fit on some other node as things are.
    movable: Set<Key>,
    /// For each node that would do if it were empty, the first reason why one of its pods must stay.
    hindrances: BTreeMap<Str, Obstacle>,
    /// For a single pod, the searches that are left.
    agenda: BTreeSet<Errand>,
    detours_left: usize,
    /// By their numbers of moves, and then in the order in which they were found.
    ready: BTreeMap<(usize, usize), Proposal>,
    found: usize,
    pub lower_bound: usize,
}

impl Proposer {
    pub fn new(cluster: &Cluster, guests: Guests) -> Self {
        let (evictable, movable, hindrances, agenda, ready) = Default::default();
        let mut proposer = Self {
            cluster: cluster.fork(),
            guests,
            evictable,
            movable,
            hindrances,
            agenda,
            detours_left: MAX_DETOURS,
            ready,
            found: 0,
            lower_bound: 1,
        };
        if proposer.survey(cluster) {
            proposer.draw_up_agenda();
        }
        proposer
    }

    /// Finds out which pods could leave their nodes. Returns false if no node would do even when empty.
    fn survey(&mut self, before: &Cluster) -> bool {
        let nodes = &before.engine.state().nodes;
        let mut transaction = self.cluster.engine.transaction(NOW);
        let (mut promising, mut shapes) = (NodeSet::default(), Set::default());
        for guest in self.guests.pods.iter().filter(|pod| shapes.insert((&pod.demand, &pod.node_affinity))) {
            let is_guest = |pod: &Pod| !matches!(pod.owner_kind(), "DaemonSet" | "Node");
            promising.extend(
                prospects(&mut transaction, guest, nodes.live(), is_guest).into_iter().map(|(_, slot)| slot),
            );
        }
        if promising.is_empty() {
            return false;
        }
        let (untouched, needs) = (transaction.savepoint(), before.budget_needs());
        for (slot, node) in nodes.iter() {
            for member in
                before.drainable(&[node.name.clone()].into()).iter().filter(|member| member.is_running())
            {
                let hindrance = before.why_immovable(member, node, &needs).or_else(|| {
                    self.evictable.insert(member.pod.key.clone());
                    transaction.evict(&member.pod.key, &member.pod);
                    let fits = replace_all(
                        &mut transaction,
                        &[Arc::clone(&member.pod)],
                        &NodeSet::from_iter([slot]),
                    );
                    transaction.roll_back_to(&untouched);
                    let cause = || format!("no other node can take the pod {}", member.pod.key);
                    let workload = &before.books.workload_of(member).name;
                    (!fits).then(|| {
                        Obstacle::new(Code::Unschedulable.name(), cause()).of(workload).on(&node.name)
                    })
                });
                match hindrance {
                    Some(hindrance) if promising.contains(slot) => {
                        self.hindrances.entry(node.name.clone()).or_insert(hindrance);
                    }
                    Some(_) => {}
                    None => _ = self.movable.insert(member.pod.key.clone()),
                }
            }
        }
        true
    }

    /// Works out the lower bound, and which searches to make.
    fn draw_up_agenda(&mut self) {
        let (guest, all) =
            (Arc::clone(&self.guests.pods[0]), self.cluster.engine.state().nodes.live().clone());
        let [direct, possible] = [&self.movable, &self.evictable].map(|free| {
            prospects(&mut self.cluster.engine.transaction(NOW), &guest, &all, |pod| free.contains(&pod.key))
        });
        if self.guests.pods.iter().all(|pod| pod.demand == guest.demand) {
            // One node can admit only so many more guests, and none for fewer moves than the easiest does.
            let (nodes, load) = (&self.cluster.engine.state().nodes, load_of([&*guest]));
            let seats = |slot: Slot| {
                nodes.get(slot).map_or(1, |node| (1.000_001 / share_of(&load, &node.allocatable)) as usize)
            };
            let most = possible.iter().map(|(_, slot)| seats(*slot)).max().unwrap_or(1).max(1);
            let fewest = possible.first().map_or(1, |(sizes, _)| *sizes.start());
            self.lower_bound = fewest * self.guests.left_over.div_ceil(most);
        }
        if self.guests.pods.len() > 1 || self.guests.level.is_some() {
            return self.propose_for_gang();
        }
        let mut errands = BTreeSet::new();
        for (found, has_detour) in [(direct, false), (possible, true)] {
            for (sizes, slot) in found {
                errands.extend(sizes.map(|size| Errand {
                    moves: size + usize::from(has_detour),
                    has_detour,
                    slot,
                }));
            }
        }
        self.agenda = errands.into_iter().take(MAX_SEARCHES).collect();
    }

    /// Each stage is given as its victims, and the nodes to cordon.
    fn propose(&mut self, stages: &[(Vec<Arc<Pod>>, NodeSet)]) {
        let stage = |(victims, taken): &(Vec<Arc<Pod>>, NodeSet)| {
            let mut victims: Vec<_> =
                victims.iter().filter_map(|pod| self.cluster.books.pods.get(&pod.key).cloned()).collect();
            victims.sort_by(|a, b| a.pod.key.cmp(&b.pod.key));
            let mut nodes: Vec<_> =
                taken.iter().map(|slot| self.cluster.engine.state().nodes.name(slot).clone()).collect();
            nodes.sort();
            Stage { victims, nodes }
        };
        let moves = stages.iter().map(|(victims, _)| victims.len()).sum();
        self.ready.insert((moves, self.found), stages.iter().map(stage).collect());
        self.found += 1;
    }

    fn note_crowding(&mut self, slot: Slot) {
        let node = self.cluster.engine.state().nodes.name(slot);
        let obstacle = Obstacle::new(
            Code::Resources.name(),
            "the other nodes cannot take all the pods that would have to leave",
        );
        self.hindrances
            .entry(node.clone())
            .or_insert_with(|| obstacle.with_fix("add nodes, as plan grow shows").on(node));
    }

    /// Puts the guest in the victims' place, and finds them other nodes. With a detour, other pods may be evicted to
    /// make room for them. Returns those, and all the nodes that must then be cordoned.
    fn try_victims(&mut self, victims: &[Arc<Pod>], errand: Errand) -> Option<(Vec<Arc<Pod>>, NodeSet)> {
        let mut transaction = self.cluster.engine.transaction(NOW);
        swap_in(&mut transaction, &self.guests.pods[0], victims, errand.slot).then_some(())?;
        let (mut pushed, mut taken) = (Vec::new(), NodeSet::from_iter([errand.slot]));
        let others = transaction.state().nodes.live().minus(&taken);
        for victim in victims.iter().map(|victim| replacement(victim)) {
            if transaction.place_within(&victim, &others).is_none() {
                self.detours_left = self.detours_left.checked_sub(1).filter(|_| errand.has_detour)?;
                let (more, slot) = force_in(&mut transaction, &victim, &others, &taken, &self.movable)?;
                pushed.extend(more);
                taken.insert(slot);
            }
        }
        replace_all(&mut transaction, &pushed, &taken).then_some((pushed, taken))
    }

    fn propose_for_pod(&mut self, errand: Errand) {
        let (size, slot) = (errand.moves - usize::from(errand.has_detour), errand.slot);
        let free = if errand.has_detour { &self.evictable } else { &self.movable };
        let sets =
            sets_on(&mut self.cluster.engine.transaction(NOW), &self.guests.pods[0], (size, slot), free);
        for victims in sets {
            match self.try_victims(&victims, errand) {
                None => self.note_crowding(slot),
                Some(first) if !first.0.is_empty() => {
                    self.propose(&[first, (victims, NodeSet::from_iter([slot]))])
                }
                // The search without a detour has found this one already.
                Some(_) if errand.has_detour => {}
                Some((_, taken)) => self.propose(&[(victims, taken)]),
            }
        }
    }

    /// Seats the guests one by one, each where the fewest must leave. Returns those, and the nodes that the guests take.
    fn seat_gang(&mut self, domain: &NodeSet) -> Option<(Vec<Arc<Pod>>, NodeSet)> {
        let mut transaction = self.cluster.engine.transaction(NOW);
        let (mut victims, mut taken) = (Vec::new(), NodeSet::default());
        for guest in &self.guests.pods {
            let (evicted, slot) = match transaction
                .place_within(guest, &taken)
                .or_else(|| transaction.place_within(guest, domain))
            {
                Some(slot) => (Vec::new(), slot),
                None => force_in(&mut transaction, guest, domain, &taken, &self.movable)?,
            };
            victims.extend(evicted);
            taken.insert(slot);
        }
        let fits = replace_all(&mut transaction, &victims, &taken);
        drop(transaction);
        if !fits {
            taken.iter().for_each(|slot| self.note_crowding(slot));
        }
        (fits && !victims.is_empty()).then_some((victims, taken))
    }

    /// Makes one proposal for each domain that the gang could have.
    fn propose_for_gang(&mut self) {
        let nodes = &self.cluster.engine.state().nodes;
        let mut domains: Map<Option<&Str>, (NodeSet, i64)> = Map::default();
        for (slot, node) in nodes.iter() {
            let value = self.guests.level.as_ref().map(|level| node.labels.get(level));
            if value != Some(None) {
                let (members, free) = domains.entry(value.flatten()).or_default();
                members.insert(slot);
                *free = free.saturating_add(node.allocatable.cpu - nodes.ledger().cpu.requested[slot]);
            }
        }
        let mut domains: Vec<_> = domains.into_values().collect();
        domains.sort_by_key(|(members, free)| (std::cmp::Reverse(*free), members.first()));
        for (domain, _) in domains {
            if self.ready.len() < MAX_DOMAINS
                && let Some(stage) = self.seat_gang(&domain)
            {
                self.propose(&[stage]);
            }
        }
    }

    /// What is in the way on each node that would do if it were empty.
    pub fn obstacles(self) -> impl Iterator<Item = Obstacle> {
        self.hindrances.into_values()
    }
}

impl Iterator for Proposer {
    type Item = Proposal;

    fn next(&mut self) -> Option<Proposal> {
        // A proposal is held back for as long as some search might still find a smaller one.
        while let Some(errand) = self.agenda.first().copied()
            && self.ready.keys().next().is_none_or(|(moves, _)| errand.moves < *moves)
        {
            self.agenda.remove(&errand);
            if !errand.has_detour || self.detours_left > 0 {
                self.propose_for_pod(errand);
            }
        }
        self.ready.pop_first().map(|(_, proposal)| proposal)
    }
}
