//! What our rules make of one node for one pod. It knows nothing of races, so a replay can ask it too.

use std::sync::Arc;

use crate::engine::{Engine, Ranked, Verdict, rank};
use crate::model::{Interned, Pod, PodQuery, Str};
use crate::plugins::inter_pod_affinity::AFFINITY_UNMET;
use crate::plugins::{self, Filters, Overlay, Plugin, Reason, Sieve};
use crate::state::{Slot, State};

/// Stands in for a plugin's name when the pod uses something that kube-berth does not implement.
const UNSUPPORTED: &str = "Unsupported";

pub(super) enum Appraisal {
    Best,
    Lower(Gap),
    /// It has at least one objection.
    Refused {
        objections: Vec<Objection>,
        instead: Option<Str>,
    },
    /// The node is unknown, or the pod fits there only without a nominee. Whether the other scheduler knew of that
    /// nominee cannot be told.
    Contested,
    /// The pod depends on a kind that cannot be seen.
    Unseen,
}

/// How far a feasible node is behind the best.
pub(super) struct Gap {
    pub best: Str,
    pub points: i64,
    /// The plugins that prefer the best node, each with the points that it makes up, most first.
    pub plugins: Vec<(Plugin, i64)>,
}

/// One rule against the node.
#[derive(Clone, PartialEq)]
pub(super) struct Objection {
    /// `None` if the pod cannot be judged at all.
    pub plugin: Option<Plugin>,
    pub text: String,
    /// The pod lacks the company that its affinity requires.
    pub lacks_company: bool,
}

impl Objection {
    fn new(plugin: Option<Plugin>, text: String) -> Self {
        Self { plugin, text, lacks_company: false }
    }

    pub fn rule(&self) -> &'static str {
        self.plugin.map_or(UNSUPPORTED, Plugin::name)
    }
}

/// Which other pods the spread and affinity rules tie a pod to.
#[derive(Default)]
pub(super) struct Kin {
    queries: Vec<Interned<PodQuery>>,
    /// The topology keys of its spread constraints.
    pub spread_keys: Vec<Str>,
}

impl Kin {
    pub fn of(engine: &mut Engine, pod: &Pod) -> Self {
        let spread = engine.inspect(pod, |filters| filters.cycle.spread.to_vec()).unwrap_or_default();
        let affinity = pod.pod_affinity.terms.iter().map(|term| term.when_incoming.clone());
        Self {
            queries: spread.iter().map(|constraint| constraint.pods.clone()).chain(affinity).collect(),
            spread_keys: spread.iter().map(|constraint| constraint.topology_key.clone()).collect(),
        }
    }

    /// Whether the pod's rules count the other, or the other's count the pod.
    pub fn includes(&self, state: &State, pod: &Pod, other: &Pod) -> bool {
        self.queries.iter().any(|query| state.matches.covers(query, other))
            || other.pod_affinity.terms.iter().any(|term| state.matches.covers(&term.when_placed, pod))
    }
}

/// What we would do with a pod that has no node.
#[derive(Clone, PartialEq)]
pub(super) enum Intent {
    Place(Str),
    Preempt {
        node: Str,
        victims: Vec<Arc<Pod>>,
    },
    /// With the message that the pod would be given.
    Wait(String),
}

impl Intent {
    pub fn of(engine: &mut Engine, pod: &Pod) -> Self {
        match engine.gate(pod).map_or_else(|| engine.preview(pod), Verdict::Error) {
            Verdict::Node(node) => Self::Place(node),
            Verdict::Unschedulable(diagnosis) => match diagnosis.preemption {
                Some(candidate) => Self::Preempt { node: candidate.node, victims: candidate.victims },
                None => Self::Wait(diagnosis.message),
            },
            Verdict::Error(cause) => Self::Wait(cause),
            Verdict::Ask(_) => Self::Wait("an extender must be asked".into()),
        }
    }

    pub fn node(&self) -> Option<&Str> {
        match self {
            Self::Place(node) | Self::Preempt { node, .. } => Some(node),
            Self::Wait(_) => None,
        }
    }
}

/// Judges a node for a pod that is on none.
pub(super) fn appraise(engine: &mut Engine, pod: &Pod, node: &Str) -> Appraisal {
    let refused =
        |plugin, text| Appraisal::Refused { objections: vec![Objection::new(plugin, text)], instead: None };
    if let Some(problem) = pod.problem() {
        return refused(None, problem.into());
    }
    let (state, profile) = (engine.state(), &engine.config().profiles[engine.profile_of(pod).unwrap_or(0)]);
    if plugins::problem_with(state, profile, pod).is_some() {
        return Appraisal::Unseen;
    }
    let Some(slot) = state.nodes.slot(node).filter(|slot| state.nodes.live().contains(*slot)) else {
        return Appraisal::Contested;
    };
    engine.inspect(pod, |filters| appraise_with(filters, slot)).unwrap_or_else(|reason| {
        // A PreFilter has turned the pod away from every node, and only a diagnosis says which one it was.
        let Verdict::Unschedulable(diagnosis) = engine.preview(pod) else { return refused(None, reason) };
        refused(diagnosis.rejected_by.iter().next(), reason)
    })
}

fn appraise_with(filters: &Filters<'_>, slot: Slot) -> Appraisal {
    let (state, pod) = (filters.cycle.state, filters.cycle.pod);
    let mut sieve = Sieve::new(state.nodes.live().clone());
    filters.sift(&mut sieve);
    if let Some(error) = sieve.error.take() {
        let objections = vec![Objection::new(Some(Plugin::DynamicResources), error)];
        return Appraisal::Refused { objections, instead: None };
    }
    let (node, ranked) = (state.nodes.name(slot), rank(filters.cycle, &sieve.alive));
    match (ranked.first(), ranked.iter().find(|ranked| ranked.node == *node)) {
        // A pod goes to its nominated node if it can, whatever the scores.
        (Some(best), Some(chosen)) if best.total > chosen.total && pod.nominated_node() != Some(node) => {
            Appraisal::Lower(gap(best, chosen))
        }
        (_, Some(_)) => Appraisal::Best,
        (best, None) => match objections(filters, slot) {
            objections if objections.is_empty() => Appraisal::Contested,
            objections => Appraisal::Refused { objections, instead: best.map(|best| best.node.clone()) },
        },
    }
}

fn gap(best: &Ranked, chosen: &Ranked) -> Gap {
    let leads =
        best.scores.iter().zip(&chosen.scores).map(|((plugin, ours), (_, theirs))| (*plugin, ours - theirs));
    let mut plugins: Vec<_> = leads.filter(|(_, lead)| *lead > 0).collect();
    plugins.sort_by_key(|(_, lead)| -lead);
    Gap { best: best.node.clone(), points: best.total - chosen.total, plugins }
}

/// Every filter is asked, and not only the first that fails, because a race may excuse one and not another.
fn objections(filters: &Filters<'_>, slot: Slot) -> Vec<Objection> {
    let mut objections = Vec::new();
    for (plugin, filter) in filters.iter() {
        let reasons = filter.judge(slot, Overlay::default());
        if !reasons.is_empty() {
            let mut texts = filter.details(slot);
            if texts.is_empty() {
                texts = reasons.iter().map(Reason::text).map(String::from).collect();
            }
            let lacks_company = reasons.contains(&AFFINITY_UNMET);
            objections.push(Objection { plugin: Some(plugin), text: texts.join("; "), lacks_company });
        }
    }
    // What is left is a PreFilter's shortlist, unless a nominee is in the way.
    if objections.is_empty() && filters.rivals(slot).next().is_none() {
        let mut sieve = Sieve::recording([slot].into_iter().collect());
        filters.sift(&mut sieve);
        let rejections = sieve.into_rejections().into_iter();
        objections
            .extend(rejections.map(|found| Objection::new(Some(found.plugin), found.reason.text().into())));
    }
    objections
}
