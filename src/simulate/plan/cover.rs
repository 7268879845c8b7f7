//! The arithmetic that every plan must satisfy: the nodes that some pods could use must offer what those request.
//!
//! It pretends that a pod can be split among nodes, and knows of no rule but node affinity and taints. So it can
//! rule a choice of nodes out at almost no cost, and gives a lower bound, but it can never rule one in.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::grouped;
use crate::model::{Map, Node, PODS, Pod, Resources, Str};
use crate::plugins::taint_toleration::repelling;
use crate::simulate::Cluster;
use crate::simulate::check::Domain;
use crate::state::NodeSet;

/// Only this many of the sets of nodes that pods are confined to are counted by themselves, the busiest first.
const MAX_GROUPS: usize = 32;
/// Sums of floating-point amounts may be off by this share.
const TOLERANCE: f64 = 1e-9;

/// A node, or a type of node, and the room that it has for the pods in question.
#[derive(Clone)]
pub(super) struct Offer {
    pub node: Arc<Node>,
    pub room: Resources,
}

/// What the pods request together, counting each against the node's limit of pods.
pub(super) fn load_of<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> Resources {
    let (mut load, mut count) = (Resources::default(), 0);
    for pod in pods {
        count += 1;
        for (name, amount) in pod.demand.requests.iter() {
            load.set(name, load.get(name).saturating_add(amount));
        }
    }
    load.set(PODS, count);
    load
}

/// The largest share of any resource in `room` that the load takes.
pub(super) fn share_of(load: &Resources, room: &Resources) -> f64 {
    let shares = room.iter().map(|(name, offered)| load.get(name) as f64 / offered as f64);
    shares.fold(0.0, f64::max)
}

impl Offer {
    /// What is left of the node beside these pods.
    pub fn beside<'a>(node: &Arc<Node>, pods: impl IntoIterator<Item = &'a Pod>) -> Self {
        let (load, mut room) = (load_of(pods), Resources::default());
        for (name, offered) in node.allocatable.iter() {
            room.set(name, (offered - load.get(name)).max(0));
        }
        Self { node: Arc::clone(node), room }
    }

    pub fn admits(&self, pod: &Pod) -> bool {
        pod.node_affinity.admits(&self.node)
            && repelling(&self.node.taints, &pod.tolerations).next().is_none()
    }

    /// A resource that the node does not list may come from elsewhere, as a device driver's does.
    fn holds(&self, pod: &Pod) -> bool {
        let fits = |(name, amount)| amount <= self.room.get(name) || self.node.allocatable.get(name) == 0;
        pod.demand.requests.iter().all(fits)
    }
}

/// How much of one resource some pods request, and how much each offer that they could use has of it.
struct Need {
    amount: f64,
    supply: Vec<(usize, f64)>,
    /// The kinds of loss that it must be met after, as positions in [`Cover::losses`].
    outlasts: Vec<usize>,
}

/// The needs of the pods that are confined to some of the offers.
struct Group {
    offers: NodeSet,
    needs: Vec<Need>,
}

/// All the needs of some pods. A choice is given as `counts`: how many there are of each offer.
pub(super) struct Cover {
    /// The group of all the pods is last.
    groups: Vec<Group>,
    /// For each kind of loss, the domain that each offer is in.
    losses: Vec<Vec<Option<usize>>>,
}

/// Sorts the pods by the offers that they could use. A pod that has a node can always stay on it.
fn confinements(pods: &[Arc<Pod>], offers: &[&Offer]) -> Vec<(NodeSet, Resources)> {
    let positions: Map<&Str, usize> =
        offers.iter().enumerate().map(|(at, offer)| (&offer.node.name, at)).collect();
    let alike = grouped(pods, |pod| {
        (&pod.node_affinity, &pod.tolerations, pod.node_name.is_none().then_some(&pod.demand))
    });
    let mut confined = Vec::new();
    for pods in alike {
        let suits =
            |offer: &Offer| (pods[0].node_name.is_some() || offer.holds(pods[0])) && offer.admits(pods[0]);
        let mut usable: NodeSet = (0..offers.len()).filter(|at| suits(offers[*at])).collect();
        usable.extend(pods.iter().filter_map(|pod| positions.get(pod.node_name.as_ref()?).copied()));
        confined.push((usable, pods));
    }
    let mut loads = Vec::new();
    for same in grouped(&confined, |(usable, _)| usable.words()) {
        let pods = same.iter().flat_map(|(_, pods)| pods).map(|pod| &***pod);
        loads.push((same[0].0.clone(), load_of(pods)));
    }
    loads.sort_by_key(|(_, load)| std::cmp::Reverse(load.get(PODS)));
    loads
}

impl Need {
    fn is_met(&self, counts: &[usize], domains: Option<&[Option<usize>]>) -> bool {
        let (mut total, mut by_domain) = (0.0, vec![0.0; domains.map_or(0, <[_]>::len)]);
        for (offer, amount) in &self.supply {
            let supplied = counts[*offer] as f64 * amount;
            total += supplied;
            if let Some(domain) = domains.and_then(|domains| domains[*offer]) {
                by_domain[domain] += supplied;
            }
        }
        total - by_domain.into_iter().fold(0.0, f64::max) >= self.amount * (1.0 - TOLERANCE)
    }

    /// The least that meeting it can cost, with at most so many of each offer.
    fn least_cost(&self, amount: f64, costs: &[f64], most: f64) -> f64 {
        let (free, mut supply): (Vec<_>, Vec<(usize, f64)>) =
            self.supply.iter().partition(|(offer, _)| costs[*offer] == 0.0);
        let amount = (amount - free.iter().map(|(_, each): &(usize, f64)| each * most).sum::<f64>()).max(0.0);
        supply.sort_by(|(a, of_a), (b, of_b)| (costs[*a] / of_a).total_cmp(&(costs[*b] / of_b)));
        let (mut left, mut in_parts) = (amount, 0.0);
        for (offer, each) in &supply {
            let taken = (left / each).clamp(0.0, most);
            (left, in_parts) = (left - taken * each, in_parts + taken * costs[*offer]);
        }
        // Nodes come whole, so it also takes at least this many, each at the lowest price.
        let largest = supply.iter().map(|(_, each)| *each).fold(1.0, f64::max);
        let cheapest = supply.iter().map(|(offer, _)| costs[*offer]).reduce(f64::min).unwrap_or(0.0);
        in_parts.max((amount / largest - TOLERANCE).ceil() * cheapest)
    }
}

impl Cover {
    /// `given` is room that the pods have in any case.
    pub fn new(pods: &[Arc<Pod>], offers: &[Offer], given: &[Offer]) -> Self {
        let all: Vec<_> = offers.iter().chain(given).collect();
        let confined = confinements(pods, &all);
        let mut anywhere = NodeSet::default();
        confined.iter().for_each(|(usable, _)| anywhere.unite(usable));
        let resources: BTreeSet<_> =
            all.iter().flat_map(|offer| offer.room.iter()).map(|(name, _)| name).collect();
        let mut groups = Vec::new();
        for usable in confined.iter().take(MAX_GROUPS).map(|(usable, _)| usable).chain([&anywhere]) {
            let loads: Vec<_> = confined.iter().filter(|(own, _)| own.is_subset(usable)).collect();
            let mut needs = Vec::new();
            for name in &resources {
                let room = |at: usize| (at, all[at].room.get(name) as f64);
                let (supply, free): (Vec<_>, Vec<_>) = usable
                    .iter()
                    .map(room)
                    .filter(|(_, room)| *room > 0.0)
                    .partition(|(at, _)| *at < offers.len());
                let requested: f64 = loads.iter().map(|(_, load)| load.get(name) as f64).sum();
                let amount = requested - free.iter().map(|(_, room)| room).sum::<f64>();
                if amount > 0.0 && !supply.is_empty() {
                    needs.push(Need { amount, supply, outlasts: Vec::new() });
                }
            }
            groups.push(Group { offers: usable.iter().filter(|at| *at < offers.len()).collect(), needs });
        }
        Self { groups, losses: Vec::new() }
    }

    /// The needs of the pods that run in a cluster, and each of its nodes as an offer, in order of name.
    pub fn of_running_pods(cluster: &Cluster) -> (Self, Vec<Offer>) {
        let (mut pods, mut offers) = (Vec::new(), Vec::new());
        let mut nodes: Vec<_> = cluster.engine.state().nodes.iter().map(|(_, node)| node).collect();
        nodes.sort_by_key(|node| &node.name);
        for node in nodes {
            let members = cluster.members_on(&node.name);
            let (own, guests): (Vec<_>, Vec<_>) = members
                .iter()
                .filter(|member| member.is_running())
                .partition(|member| cluster.books.workload_of(member).belongs_to_nodes());
            let mut offer = Offer::beside(node, own.iter().map(|member| &*member.pod));
            // A node that holds more than it offers may go on doing so.
            for (name, amount) in load_of(guests.iter().map(|member| &*member.pod)).iter() {
                offer.room.set(name, offer.room.get(name).max(amount));
            }
            offers.push(offer);
            pods.extend(guests.into_iter().map(|member| Arc::clone(&member.pod)));
        }
        (Self::new(&pods, &offers, &[]), offers)
    }

    /// From now on a need must be met after the loss of any one domain, if one of each offer meets it so.
    pub fn insure_against(&mut self, domains: &[Domain], offers: &[Offer]) {
        let mut domain_of: Map<&Str, usize> = Map::default();
        for (at, domain) in domains.iter().enumerate() {
            domain_of.extend(domain.nodes.iter().map(|node| (&node.name, at)));
        }
        let domains: Vec<_> = offers.iter().map(|offer| domain_of.get(&offer.node.name).copied()).collect();
        let everything = vec![1; offers.len()];
        for need in self.groups.iter_mut().flat_map(|group| &mut group.needs) {
            if need.is_met(&everything, Some(&domains)) {
                need.outlasts.push(self.losses.len());
            }
        }
        self.losses.push(domains);
    }

    fn needs(&self) -> impl Iterator<Item = &Need> {
        self.groups.iter().flat_map(|group| &group.needs)
    }

    pub fn is_met(&self, counts: &[usize]) -> bool {
        self.needs().all(|need| {
            need.is_met(counts, None)
                && need.outlasts.iter().all(|loss| need.is_met(counts, Some(&self.losses[*loss])))
        })
    }

    /// The supply that a need takes with its losses. The largest of N domains holds an Nth of it at least.
    fn insured_amount(&self, need: &Need) -> f64 {
        let mut amount = need.amount;
        for loss in &need.outlasts {
            let domains: BTreeSet<_> =
                need.supply.iter().map(|(offer, _)| self.losses[*loss][*offer]).collect();
            if domains.len() > 1 && !domains.contains(&None) {
                amount = amount.max(need.amount * domains.len() as f64 / (domains.len() - 1) as f64);
            }
        }
        amount
    }

    /// No choice with at most so many of each offer meets the needs for less.
    pub fn least_cost(&self, costs: &[f64], most: f64) -> f64 {
        let least = |group: &Group| {
            group
                .needs
                .iter()
                .map(|need| need.least_cost(self.insured_amount(need), costs, most))
                .fold(0.0, f64::max)
        };
        let mut bounds: Vec<_> = self.groups.iter().map(|group| (&group.offers, least(group))).collect();
        let highest = bounds.iter().map(|(_, bound)| *bound).fold(0.0, f64::max);
        // Groups that share no offer must each pay for themselves.
        bounds.sort_by_key(|(offers, _)| offers.len());
        let (mut counted, mut sum) = (NodeSet::default(), 0.0);
        for (offers, bound) in bounds {
            if bound > 0.0 && !offers.intersects(&counted) {
                counted.unite(offers);
                sum += bound;
            }
        }
        highest.max(sum)
    }

    /// How many of these offers could at most be away at one time, with one of every other and some spares.
    pub fn most_away(&self, candidates: &NodeSet, spares: usize) -> usize {
        let allowed = |need: &Need| {
            let own = need.supply.iter().filter(|(offer, _)| candidates.contains(*offer));
            let mut sizes: Vec<_> = own.map(|(_, each)| *each).collect();
            sizes.sort_by(f64::total_cmp);
            let total: f64 = need.supply.iter().map(|(_, each)| each).sum();
            let mut slack =
                total * (1.0 + TOLERANCE) - need.amount + spares as f64 * sizes.last().unwrap_or(&0.0);
            let fitting = sizes.iter().take_while(|size| {
                slack -= **size;
                slack >= 0.0
            });
            fitting.count() + candidates.len() - sizes.len()
        };
        self.needs().map(allowed).min().unwrap_or(candidates.len())
    }
}
