//! One attempt's decision. It changes nothing but caches, so a preview costs the cluster nothing.

use std::sync::Arc;

use super::diagnosis::{histogram, unavailable};
use super::preemption::{Evictions, Preemption, Preemptor};
use super::select::best_node;
use super::{Advice, Diagnosis, NodeAdvice, Options, Question};
use crate::config::{Config, Plugin, PluginSet, Point};
use crate::model::{Interned, Pod, SpreadConstraint, Str};
use crate::plugins::node_resources::Columns;
use crate::plugins::pod_topology_spread::Defaults;
use crate::plugins::{
    self, Cycle, Filters, Reason, Refusal, Scores, Sieve, Stopwatch, SupplyCaches, dynamic_resources,
};
use crate::state::{NodeSet, State};

#[derive(Clone, Debug)]
pub enum Verdict {
    Node(Str),
    Unschedulable(Diagnosis),
    Error(String),
    Ask(Question),
}

pub(super) struct Judge {
    pub config: Arc<Config>,
    pub options: Options,
    pub supplies: SupplyCaches,
    pub stopwatch: Stopwatch,
    pub evictions: Evictions,
    columns: Columns,
    defaults: Defaults,
    random: fastrand::Rng,
}

impl Judge {
    pub fn new(config: Arc<Config>, options: Options) -> Self {
        Self {
            config,
            supplies: SupplyCaches::default(),
            stopwatch: Stopwatch { clock: options.stopwatch, ..Stopwatch::default() },
            evictions: Evictions::default(),
            columns: Columns::default(),
            defaults: Defaults::default(),
            random: fastrand::Rng::with_seed(options.seed),
            options,
        }
    }

    pub fn drop_stale_caches(&mut self, state: &State) {
        self.columns.drop_stale(&state.nodes);
        self.defaults = Defaults::default();
    }

    /// Starts tracking whatever the pod's rules count, and returns its spread constraints.
    fn track(&mut self, state: &mut State, profile: usize, pod: &Pod) -> Interned<Vec<SpreadConstraint>> {
        let spread = self.defaults.constraints(state, (profile, &self.config.profiles[profile]), pod);
        plugins::track_selectors(state, pod, &spread, &self.options.tuning);
        spread
    }

    pub fn inspect<T>(
        &mut self,
        state: &mut State,
        index: usize,
        pod: &Pod,
        look: impl FnOnce(&Filters<'_>) -> T,
    ) -> Result<T, String> {
        let spread = self.track(state, index, pod);
        let profile = &self.config.profiles[index];
        let cycle = Cycle::new(state, profile, pod, &spread, &self.options.tuning, &self.stopwatch);
        let filters = plugins::prepare_filters(&cycle, self.columns.refresh(&cycle, index), &self.supplies);
        Ok(look(&filters.map_err(|refusal| refusal.reason)?))
    }

    /// With `advice`, extenders that have not been asked are not asked about nodes.
    pub fn decide(&mut self, state: &mut State, index: usize, pod: &Pod, advice: Option<&Advice>) -> Verdict {
        if let Some(problem) = plugins::problem_with(state, &self.config.profiles[index], pod) {
            return Verdict::Error(problem);
        }
        if state.nodes.is_empty() {
            let message = "no nodes available to schedule pods".into();
            return Verdict::Unschedulable(Diagnosis {
                message,
                rejected_by: PluginSet::ALL,
                ..Diagnosis::default()
            });
        }
        let spread = self.track(state, index, pod);
        let (state, profile) = (&*state, &self.config.profiles[index]);
        let cycle = Cycle::new(state, profile, pod, &spread, &self.options.tuning, &self.stopwatch);
        let column =
            cycle.timed(Point::PreScore, Plugin::NodeResourcesFit, || self.columns.refresh(&cycle, index));
        let filters = match plugins::prepare_filters(&cycle, column, &self.supplies) {
            Ok(filters) => filters,
            Err(refusal) => return Verdict::Unschedulable(refused(&cycle, refusal)),
        };
        let node_advice = advice.and_then(|advice| advice.nodes.as_ref());
        let mut sieve = sift(&filters, node_advice, false);
        if let Some(error) = sieve.error.take() {
            return Verdict::Error(error);
        }
        let feasible = sieve.alive;
        let mut extenders = self.config.document.extenders.iter().filter(|extender| extender.wants(pod));
        if feasible.is_empty() {
            let asks_extenders = extenders.any(|extender| !extender.preempt_verb.is_empty());
            let preemptor = Preemptor {
                filters: &filters,
                evictions: &self.evictions,
                options: &self.options,
                asks_extenders,
            };
            return diagnose(&preemptor, advice);
        }
        let nominated = state.nominations.node_of(&pod.key).and_then(|name| state.nodes.slot(name));
        let nominated = nominated.filter(|slot| feasible.contains(*slot));
        if advice.is_none() && extenders.any(|extender| extender.judges_nodes()) {
            let mut slots: Vec<_> = feasible.iter().collect();
            self.random.shuffle(&mut slots);
            slots.sort_by_key(|slot| Some(*slot) != nominated);
            let sample = slots.into_iter().take(profile.sample_size(state.nodes.len()));
            return Verdict::Ask(Question::Nodes(
                sample.map(|slot| state.nodes.name(slot).clone()).collect(),
            ));
        }
        let bonus = node_advice.map(|advice| {
            let scores =
                advice.passed.iter().filter_map(|(name, score)| Some((state.nodes.slot(name)?, *score)));
            Scores::from_nodes(scores.filter(|(slot, _)| feasible.contains(*slot)))
        });
        match nominated.or_else(|| best_node(&cycle, column, &feasible, bonus, &mut self.random)) {
            Some(slot) => Verdict::Node(state.nodes.name(slot).clone()),
            None => Verdict::Error("no feasible node could be scored".into()),
        }
    }
}

fn sift(filters: &Filters<'_>, advice: Option<&NodeAdvice>, is_recording: bool) -> Sieve {
    let nodes = &filters.cycle.state.nodes;
    let mut sieve = Sieve::new(nodes.live().clone(), is_recording);
    filters.sift(&mut sieve);
    if let Some(advice) = advice {
        sieve.plugin = None;
        for (name, text, is_unresolvable) in &advice.failed {
            if let Some(slot) = nodes.slot(name).filter(|slot| sieve.alive.contains(*slot)) {
                let reason = Reason::Extender { text: text.clone(), is_unresolvable: *is_unresolvable };
                sieve.reject_node(slot, [reason].into_iter().collect());
            }
        }
        sieve.alive.intersect(&advice.passed.iter().filter_map(|(name, _)| nodes.slot(name)).collect());
    }
    sieve
}

fn refused(cycle: &Cycle<'_>, Refusal { plugin, reason }: Refusal) -> Diagnosis {
    let (profile, nodes) = (cycle.profile, cycle.state.nodes.len());
    let mut diagnosis = Diagnosis {
        message: unavailable(nodes, &reason),
        rejected_by: PluginSet::of(&[plugin]),
        keeps_nomination: true,
        ..Diagnosis::default()
    };
    // Upstream's DynamicResources fails in PostFilter when its own PreFilter never ran, which ends PostFilter.
    let position = |wanted| profile.at(Point::PreFilter).iter().position(|plugin| *plugin == wanted);
    let is_cut_short = profile.runs(Point::PostFilter, Plugin::DynamicResources)
        && position(Plugin::DynamicResources).is_none_or(|at| Some(at) > position(plugin));
    if !is_cut_short && profile.runs(Point::PostFilter, Plugin::DefaultPreemption) {
        diagnosis.tried_preemption = true;
        Preemption::unhelpful(cycle.pod, nodes).record(&mut diagnosis, &mut Vec::new());
    }
    diagnosis
}

fn diagnose(preemptor: &Preemptor<'_>, advice: Option<&Advice>) -> Verdict {
    let cycle = preemptor.filters.cycle;
    let rejections =
        sift(preemptor.filters, advice.and_then(|advice| advice.nodes.as_ref()), true).into_rejections();
    let counts = rejections.iter().map(|rejection| (&rejection.reason, rejection.nodes.len()));
    let message = unavailable(cycle.state.nodes.len(), &histogram(counts, preemptor.options.redacts_taints));
    let mut diagnosis = Diagnosis { message, keeps_nomination: true, ..Diagnosis::default() };
    let (mut resolvable, mut unresolvable) = (NodeSet::default(), NodeSet::default());
    for rejection in &rejections {
        diagnosis.rejected_by =
            rejection.plugin.map_or(diagnosis.rejected_by, |plugin| diagnosis.rejected_by.with(plugin));
        (if rejection.reason.is_unresolvable() { &mut unresolvable } else { &mut resolvable })
            .unite(&rejection.nodes);
    }
    if advice.is_some_and(|advice| advice.nodes.is_some()) {
        diagnosis.rejected_by = PluginSet::ALL;
    }
    resolvable.subtract(&unresolvable);
    let mut notes = Vec::new();
    if cycle.profile.runs(Point::PostFilter, Plugin::DynamicResources) {
        diagnosis.deallocation = dynamic_resources::stranding_claim(cycle, &rejections).cloned();
        notes.extend(
            diagnosis.deallocation.as_ref().map(|_| "deallocation of ResourceClaim completed".to_owned()),
        );
    }
    let mut preemption = Preemption::NotRun;
    if cycle.profile.runs(Point::PostFilter, Plugin::DefaultPreemption) {
        diagnosis.tried_preemption = true;
        let victim_advice = advice.and_then(|advice| advice.victims.as_deref());
        preemption = cycle.timed(Point::PostFilter, Plugin::DefaultPreemption, || {
            preemptor.run(&resolvable, victim_advice)
        });
    }
    if let Preemption::Ask(candidates) = preemption {
        return Verdict::Ask(Question::Victims(candidates, advice.cloned().unwrap_or_default()));
    }
    preemption.record(&mut diagnosis, &mut notes);
    Verdict::Unschedulable(diagnosis)
}
