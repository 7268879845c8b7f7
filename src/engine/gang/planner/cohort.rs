//! Members that are alike, and how many of them a node could take.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Task;
use crate::engine::Engine;
use crate::engine::gang::standing::Request;
use crate::model::{HOSTNAME_LABEL, Map, PODS, Pod, Str, TermKind};
use crate::plugins::eviction_policy::EvictionPolicy;
use crate::plugins::node_resources::Needs;
use crate::plugins::{Filter, Filters, Plugin, PluginSet, Profile, Reads, Sieve};
use crate::state::{NodeSet, Slot, State};

/// Cohorts are ordered by their room. Counting stops at this many places for each member of the gang.
const AMPLE_ROOM: usize = 4;

/// Members that differ at most in their names, their labels and the names of their claims.
pub(in crate::engine::gang) struct Cohort {
    /// Never empty.
    pub members: Vec<Arc<Pod>>,
    pub profile: usize,
    /// The filters that have something to say about these members.
    pub filters: PluginSet,
    /// The nodes that they could use if those were empty.
    pub reach: NodeSet,
    /// No member fits outside these nodes now, however the others are placed.
    pub(super) open: NodeSet,
    /// The index of their role among those that have a minimum.
    pub(super) role: Option<usize>,
    /// They must be inside the gang's domain.
    pub(super) is_confined: bool,
    /// Any one of them fits wherever another does, so a search need not try them in different orders.
    pub(super) is_uniform: bool,
    /// Nothing but amounts of resources decides whether one of them fits on a node in its reach.
    pub(super) is_plain: bool,
    /// Two of them can never share a node.
    is_one_per_node: bool,
}

pub(in crate::engine::gang) fn has_claims(pod: &Pod) -> bool {
    !pod.volumes.is_empty() || !pod.device_claims.is_empty()
}

/// Whether no eviction could change the filter's verdict. Trials do not model devices, but a transaction frees them.
fn is_fixed(plugin: Plugin, filter: &dyn Filter) -> bool {
    filter.sums().is_none() && plugin != Plugin::DynamicResources && !plugin.reads(Reads::Arrangement)
}

impl Cohort {
    /// The member that stands for them all.
    pub fn sample(&self) -> &Arc<Pod> {
        &self.members[0]
    }

    /// Those of `nodes` that the members may use if the gang takes `region`.
    pub(super) fn confined<'a>(&self, nodes: &'a NodeSet, region: &NodeSet) -> Cow<'a, NodeSet> {
        if self.is_confined { Cow::Owned(nodes.and(region)) } else { Cow::Borrowed(nodes) }
    }

    /// Whether a pod on one node can sway the verdict on another.
    pub(super) fn is_relational(&self) -> bool {
        self.filters.iter().any(|plugin| plugin.reads(Reads::Arrangement))
    }

    /// Adds what one member's filters say.
    fn take_verdicts(&mut self, filters: &Filters<'_>) {
        let mut sieve = Sieve::new(filters.cycle.state.nodes.live().clone());
        for (plugin, filter) in filters.iter() {
            self.filters = self.filters.with(plugin);
            let is_fixed = is_fixed(plugin, filter);
            self.is_plain &= plugin == Plugin::NodeResourcesFit || (is_fixed && plugin.reads(Reads::OwnNode));
            if is_fixed {
                filter.sift(&mut sieve);
            }
        }
        self.reach.unite(&sieve.alive);
        // A relational filter may come to pass a node once other members are placed.
        for (plugin, filter) in filters.iter() {
            if !is_fixed(plugin, filter) && !plugin.reads(Reads::Arrangement) {
                filter.sift(&mut sieve);
            }
        }
        self.open.unite(&sieve.alive);
    }

    fn repels_itself(&self, state: &State) -> bool {
        let sample = self.sample();
        let hostnames = state.nodes.topology(HOSTNAME_LABEL).labelled();
        let repels = sample.pod_affinity.of_kind(TermKind::AntiAffinity).any(|term| {
            term.topology_key == HOSTNAME_LABEL
                && hostnames.len() == state.nodes.len()
                && self.members.iter().all(|member| state.matches.covers(&term.when_incoming, member))
        });
        (repels && self.filters.contains(Plugin::InterPodAffinity))
            || (!sample.ports.is_empty() && self.filters.contains(Plugin::NodePorts))
    }
}

impl Engine {
    /// Groups the request's members, and runs their filters over the cluster as it is.
    pub(in crate::engine::gang) fn survey(&mut self, request: Request, nominations: Map<Str, Slot>) -> Task {
        let mut cohorts = self.group_members(&request);
        for cohort in &mut cohorts {
            // Claims have their own verdicts, so each member that has any is asked.
            let asked = if has_claims(cohort.sample()) { cohort.members.len() } else { 1 };
            for index in 0..asked {
                let member = Arc::clone(&cohort.members[index]);
                if self.inspect(&member, |filters| cohort.take_verdicts(filters)).is_err() {
                    cohort.filters = PluginSet::ALL.without(Plugin::Extender);
                }
            }
            cohort.is_one_per_node = cohort.repels_itself(&self.state);
            if let Some(approved) = self.approved_nodes(cohort.sample()) {
                cohort.reach.intersect(&approved);
                cohort.open.intersect(&approved);
            }
        }
        let mut task = Task {
            id: request.id,
            cohorts: Vec::new(),
            missing: request.missing,
            confinement: request.confinement,
            nominations,
            config: Arc::clone(&self.judge.config),
            options: self.judge.options.clone(),
        };
        let reads_labels = cohorts.iter().any(Cohort::is_relational);
        for cohort in &mut cohorts {
            let sample = cohort.sample();
            let is_alike = |member: &Arc<Pod>| member.labels == sample.labels;
            cohort.is_uniform = !has_claims(sample) && (!reads_labels || cohort.members.iter().all(is_alike));
        }
        // Of two cohorts with ample room, the one with the larger pods goes first.
        cohorts.sort_by_cached_key(|cohort| {
            let room = task.room(&self.state, cohort).total(&cohort.open, AMPLE_ROOM * request.members.len());
            let requests = &cohort.sample().demand.requests;
            let extended = requests.others.iter().filter(|(name, _)| name.contains('/'));
            (room, Reverse((extended.map(|(_, amount)| *amount).max(), requests.cpu, requests.memory)))
        });
        task.cohorts = cohorts;
        task
    }

    fn group_members(&self, request: &Request) -> Vec<Cohort> {
        let mut cohorts: Vec<Cohort> = Vec::new();
        let mut indexes = Map::default();
        for pod in &request.members {
            let profile = self.profile_of(pod).unwrap_or(0);
            let role = request.missing.roles.iter().position(|(role, _)| Some(role) == pod.role());
            let is_confined = request.confinement.as_ref().is_some_and(|confinement| confinement.covers(pod));
            let rules = (&pod.tolerations, &pod.node_affinity, &pod.pod_affinity, &pod.spread, &pod.ports);
            let shape = (
                &pod.demand,
                &pod.extended_requests,
                pod.needed_features,
                rules,
                has_claims(pod),
                profile,
                role,
                is_confined,
            );
            let index = *indexes.entry(shape).or_insert(cohorts.len());
            if index == cohorts.len() {
                cohorts.push(Cohort {
                    members: Vec::new(),
                    profile,
                    filters: PluginSet::default(),
                    reach: NodeSet::default(),
                    open: NodeSet::default(),
                    role,
                    is_confined,
                    is_uniform: false,
                    is_plain: true,
                    is_one_per_node: false,
                });
            }
            cohorts[index].members.push(Arc::clone(pod));
        }
        cohorts
    }

    /// The nodes that the extenders have passed for the pod, if they have been asked.
    fn approved_nodes(&self, pod: &Pod) -> Option<NodeSet> {
        let passed = &self.queue.get(&pod.key)?.advice.as_ref()?.nodes.passed;
        Some(passed.iter().filter_map(|passed| self.state.nodes.slot(&passed.node)).collect())
    }
}

/// An amount for each of a cohort's needs, in their order.
pub(super) type Amounts = SmallVec<[i64; 4]>;

/// Counts how many members of one cohort the resources of a node allow. The count is never too low.
pub(super) struct Room<'a> {
    state: &'a State,
    cohort: &'a Cohort,
    policy: &'a dyn EvictionPolicy,
    pub needs: Needs<'a>,
}

/// How much of the resource with this name the pod takes.
pub(in crate::engine::gang) fn held(pod: &Pod, name: &str) -> i64 {
    if name == PODS { 1 } else { pod.demand.requests.get(name) }
}

impl<'a> Room<'a> {
    pub fn new(
        state: &'a State,
        profile: &Profile,
        cohort: &'a Cohort,
        policy: &'a dyn EvictionPolicy,
    ) -> Self {
        Self { state, cohort, policy, needs: Needs::new(state, profile, &cohort.sample().demand) }
    }

    /// What the node has free, less what it holds for nominees.
    pub fn free(&self, slot: Slot) -> Amounts {
        let mut free: Amounts = self.needs.0.iter().map(|need| need.free(slot)).collect();
        let nominations = &self.state.nominations;
        if nominations.nodes().contains(slot) {
            for nominee in nominations.on(self.state.nodes.name(slot)) {
                if !self.policy.may_evict(self.cohort.sample(), nominee) {
                    self.shift(&mut free, nominee, -1);
                }
            }
        }
        free
    }

    /// Adds what the pod takes to the amounts if `sign` is 1, and subtracts it if that is -1.
    pub fn shift(&self, free: &mut Amounts, pod: &Pod, sign: i64) {
        for (amount, need) in free.iter_mut().zip(&self.needs.0) {
            *amount = amount.saturating_add(sign * held(pod, need.name));
        }
    }

    /// How many members these amounts are enough for.
    pub fn within(&self, free: &Amounts) -> usize {
        let mut count = if self.cohort.is_one_per_node { 1 } else { i64::from(i32::MAX) };
        for (amount, need) in free.iter().zip(&self.needs.0) {
            count = count.min(amount / need.amount.max(1));
        }
        count.max(0) as usize
    }

    pub fn on(&self, slot: Slot) -> usize {
        self.within(&self.free(slot))
    }

    /// The room on all of these nodes, up to `limit`.
    pub fn total(&self, nodes: &NodeSet, limit: usize) -> usize {
        let mut total = 0;
        for slot in nodes.iter() {
            total += self.on(slot);
            if total >= limit {
                return limit;
            }
        }
        total
    }
}
