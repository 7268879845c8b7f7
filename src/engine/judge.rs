//! One attempt's decision. It changes nothing but caches, so a preview costs the cluster nothing.

use std::sync::Arc;

use super::advice::Advice;
use super::preemption::Rankings;
use super::rejection::{self, Rejected};
use super::select::best_node;
use super::{Diagnosis, NodeAdvice, Options, Question};
use crate::config::{Config, Extender};
use crate::model::{Interned, Pod, SpreadConstraint, Str};
use crate::plugins::node_resources::Columns;
use crate::plugins::pod_topology_spread::Defaults;
use crate::plugins::{
    self, Cycle, Eviction, Filters, Plugin, Point, Reason, Scores, Sieve, Stopwatch, SupplyCaches, Tools,
};
use crate::state::{NodeSet, Nodes, Slot, State};

/// How many slices of searching one attempt may have. If changes to the cluster keep undoing a search, the pod
/// then takes the best node found so far, or backs off.
pub(super) const MAX_SLICES: u32 = 1000;

/// What should be done with a pod.
#[derive(Clone, Debug)]
pub enum Verdict {
    /// Place it on this node.
    Node(Str),
    /// It fits nowhere, although the diagnosis may name pods to evict for it.
    Unschedulable(Diagnosis),
    /// It could not be judged.
    Error(String),
    /// The extenders must be asked first.
    Ask(Question),
}

/// What one slice of work on a pod came to.
pub(super) enum Progress {
    Done(Verdict),
    /// A long search has paused. It goes on from where it stopped when the judge is next asked about the pod.
    Unfinished,
}

/// Which of the nodes that fit a pod is given.
#[derive(Clone, Copy)]
pub(super) enum Choice {
    /// The one with the highest score.
    Best,
    /// Always the same one until it is full, which packs pods together.
    First,
}

/// What part the extenders have in a decision.
#[derive(Clone, Copy)]
pub(super) enum Counsel<'a> {
    /// They are not asked about nodes, as in a preview.
    Waived,
    NotYetAsked,
    Given(&'a Advice),
}

/// A pod to decide about.
#[derive(Clone, Copy)]
pub(super) struct Case<'a> {
    pub pod: &'a Pod,
    pub profile: usize,
    /// The only nodes to consider, if not all.
    pub within: Option<&'a NodeSet>,
    pub counsel: Counsel<'a>,
    pub is_last_slice: bool,
}

impl<'a> Case<'a> {
    pub fn advice(&self) -> Option<&'a Advice> {
        if let Counsel::Given(advice) = self.counsel { Some(advice) } else { None }
    }

    /// What the extenders have said about nodes, if they have been asked about any.
    pub fn node_advice(&self) -> Option<&'a NodeAdvice> {
        self.advice().map(|advice| &advice.nodes).filter(|advice| !advice.offered.is_empty())
    }

    /// Runs the plugins' filters, and then takes out the nodes that the extenders did not pass.
    pub fn sift(&self, filters: &Filters<'_>, new_sieve: fn(NodeSet) -> Sieve) -> Sieve {
        let nodes = &filters.cycle.state.nodes;
        let candidates = self.within.map_or_else(|| nodes.live().clone(), |within| within.and(nodes.live()));
        let mut sieve = new_sieve(candidates);
        filters.sift(&mut sieve);
        let Some(advice) = self.node_advice() else { return sieve };
        sieve.hand_to(Plugin::Extender);
        for refused in &advice.refused {
            if let Some(slot) = nodes.slot(&refused.node).filter(|slot| sieve.alive.contains(*slot)) {
                let eviction = if refused.is_unresolvable { Eviction::CannotHelp } else { Eviction::CanHelp };
                sieve.reject_node(slot, Reason::Worded(refused.reason.clone(), eviction).into());
            }
        }
        let offered: NodeSet = advice.offered.iter().filter_map(|name| nodes.slot(name)).collect();
        sieve.alive.subtract(&offered.minus(&passed_nodes(nodes, advice)));
        sieve
    }
}

fn passed_nodes(nodes: &Nodes, advice: &NodeAdvice) -> NodeSet {
    advice.passed.iter().filter_map(|passed| nodes.slot(&passed.node)).collect()
}

/// Runs the plugins for a pod, and owns the caches that make that cheap. None of them can change a decision.
pub(super) struct Judge {
    pub config: Arc<Config>,
    pub options: Options,
    pub supplies: SupplyCaches,
    pub rankings: Rankings,
    pub stopwatch: Stopwatch,
    /// Breaks ties between equal nodes.
    pub random: fastrand::Rng,
    columns: Columns,
    defaults: Defaults,
}

impl Judge {
    pub fn new(config: Arc<Config>, options: Options) -> Self {
        Self {
            config,
            supplies: SupplyCaches::default(),
            rankings: Rankings::default(),
            stopwatch: Stopwatch { clock: options.stopwatch, ..Stopwatch::default() },
            random: fastrand::Rng::with_seed(options.seed),
            columns: Columns::default(),
            defaults: Defaults::default(),
            options,
        }
    }

    pub fn drop_stale_caches(&mut self, state: &State) {
        self.columns.drop_stale(&state.nodes);
        self.rankings.clear();
        self.defaults = Defaults::default();
    }

    /// Starts tracking whatever the pod's rules count, and returns its spread constraints.
    fn track(&mut self, state: &mut State, profile: usize, pod: &Pod) -> Interned<Vec<SpreadConstraint>> {
        let spread = self.defaults.constraints(state, profile, &self.config.profiles[profile], pod);
        plugins::track_selectors(state, pod, &spread, &self.options.tuning);
        spread
    }

    /// Lends the pod's prepared filters to `look`, or returns why a PreFilter refuses the pod.
    pub fn with_filters<T>(
        &mut self,
        state: &mut State,
        profile: usize,
        pod: &Pod,
        look: impl FnOnce(&Filters<'_>) -> T,
    ) -> Result<T, String> {
        let spread = self.track(state, profile, pod);
        let (index, profile) = (profile, &self.config.profiles[profile]);
        let board = self.columns.refresh(state, index, profile, &pod.demand, &self.options.tuning);
        let cycle = Cycle::new(
            state,
            profile,
            pod,
            &spread,
            tools(&self.options, &self.stopwatch, board.lacking, &self.supplies),
        );
        let filters = plugins::prepare_filters(&cycle);
        Ok(look(&filters.map_err(|refusal| refusal.reason)?))
    }

    /// A node for the pod among those `within` a set. Unlike [`decide`](Self::decide), it asks no extender and spends
    /// nothing on why there is none, as a search that tries many placements needs.
    pub fn pick(
        &mut self,
        state: &mut State,
        index: usize,
        pod: &Pod,
        within: &NodeSet,
        choice: Choice,
    ) -> Option<Slot> {
        if plugins::problem_with(state, &self.config.profiles[index], pod).is_some() {
            return None;
        }
        let spread = self.track(state, index, pod);
        let (profile, untimed) = (&self.config.profiles[index], Stopwatch::default());
        let mut board = self.columns.refresh(state, index, profile, &pod.demand, &self.options.tuning);
        let cycle = Cycle::new(
            state,
            profile,
            pod,
            &spread,
            tools(&self.options, &untimed, board.lacking, &self.supplies),
        );
        for slice in 1..=MAX_SLICES {
            let mut sieve = Sieve::new(within.and(state.nodes.live()));
            plugins::prepare_filters(&cycle).ok()?.sift(&mut sieve);
            if sieve.is_unfinished() && sieve.error.is_none() && slice < MAX_SLICES {
                continue;
            }
            let first = sieve.alive.first().filter(|_| sieve.error.is_none())?;
            return match choice {
                Choice::Best => best_node(&cycle, &mut board, &sieve.alive, None, &mut self.random),
                Choice::First => Some(first),
            };
        }
        None
    }

    /// Decides without pausing, for callers that keep no other pod waiting.
    pub fn decide_at_once(&mut self, state: &mut State, mut case: Case<'_>) -> Verdict {
        let mut slices = 0;
        loop {
            slices += 1;
            case.is_last_slice = slices >= MAX_SLICES;
            if let Progress::Done(verdict) = self.decide(state, &case) {
                return verdict;
            }
        }
    }

    /// Filters the nodes, and then picks the best that is left or works out why none is.
    pub fn decide(&mut self, state: &mut State, case: &Case<'_>) -> Progress {
        let pod = case.pod;
        if let Some(problem) = plugins::problem_with(state, &self.config.profiles[case.profile], pod) {
            return Progress::Done(Verdict::Error(problem));
        }
        if state.nodes.is_empty() {
            return Progress::Done(Verdict::Unschedulable(rejection::no_nodes()));
        }
        let spread = self.track(state, case.profile, pod);
        let state = &*state;
        let profile = &self.config.profiles[case.profile];
        let mut board = self.stopwatch.timed(Point::PreScore, Plugin::NodeResourcesFit, || {
            self.columns.refresh(state, case.profile, profile, &pod.demand, &self.options.tuning)
        });
        let cycle = Cycle::new(
            state,
            profile,
            pod,
            &spread,
            tools(&self.options, &self.stopwatch, board.lacking, &self.supplies),
        );
        let filters = match plugins::prepare_filters(&cycle) {
            Ok(filters) => filters,
            Err(refusal) => {
                return Progress::Done(Verdict::Unschedulable(rejection::refused(&cycle, refusal)));
            }
        };
        let mut sieve = case.sift(&filters, Sieve::new);
        if let Some(error) = sieve.error.take() {
            return Progress::Done(Verdict::Error(error));
        }
        if sieve.is_unfinished() && !case.is_last_slice {
            return Progress::Unfinished;
        }
        let mut feasible = sieve.alive;
        let mut extenders = self.config.document.extenders.iter().filter(|extender| extender.wants(pod));
        if feasible.is_empty() {
            let asks_extenders = extenders.any(|extender| !extender.preempt_verb.is_empty());
            let rejected = Rejected { case, filters: &filters, options: &self.options, asks_extenders };
            return Progress::Done(rejected.diagnose(&mut self.rankings));
        }
        let nominated = state.nominations.node_of(&pod.key).and_then(|name| state.nodes.slot(name));
        let mut bonus = None;
        if !matches!(case.counsel, Counsel::Waived) && extenders.any(Extender::judges_nodes) {
            let passed =
                case.node_advice().map(|advice| passed_nodes(&state.nodes, advice)).unwrap_or_default();
            // The nodes that they passed may have filled since, and others may have come or been freed. Nobody is
            // evicted, and no pod is turned away, while a node fits that they have not been asked about.
            if !feasible.intersects(&passed) {
                let offer = offer(&cycle, &feasible, nominated, &mut self.random);
                return Progress::Done(Verdict::Ask(Question::Nodes(offer)));
            }
            feasible.intersect(&passed);
            bonus = case.node_advice().map(|advice| bonuses(&state.nodes, advice, &feasible));
        }
        let nominated = nominated.filter(|slot| feasible.contains(*slot));
        Progress::Done(
            match nominated.or_else(|| best_node(&cycle, &mut board, &feasible, bonus, &mut self.random)) {
                Some(slot) => Verdict::Node(state.nodes.name(slot).clone()),
                None => Verdict::Error("no feasible node could be scored".into()),
            },
        )
    }
}

fn tools<'a>(
    options: &'a Options,
    stopwatch: &'a Stopwatch,
    lacking_room: &'a NodeSet,
    caches: &'a SupplyCaches,
) -> Tools<'a> {
    Tools { tuning: &options.tuning, policy: options.eviction_policy, stopwatch, lacking_room, caches }
}

/// The nodes to ask the extenders about: a random sample as large as upstream's, led by the nominated node.
fn offer(
    cycle: &Cycle<'_>,
    feasible: &NodeSet,
    nominated: Option<Slot>,
    random: &mut fastrand::Rng,
) -> Vec<Str> {
    let nodes = &cycle.state.nodes;
    let mut slots: Vec<_> = feasible.iter().collect();
    random.shuffle(&mut slots);
    slots.sort_by_key(|slot| Some(*slot) != nominated);
    slots.truncate(cycle.profile.sample_size(nodes.len()));
    slots.into_iter().map(|slot| nodes.name(slot).clone()).collect()
}

fn bonuses(nodes: &Nodes, advice: &NodeAdvice, feasible: &NodeSet) -> Scores {
    let scores = advice.passed.iter().filter_map(|passed| Some((nodes.slot(&passed.node)?, passed.bonus)));
    Scores::from_nodes(scores.filter(|(slot, _)| feasible.contains(*slot)))
}
