//! Rules that relate a pod to other pods: affinity terms and spread constraints.

use serde::Deserialize;

use super::{Interned, Labels, Requirement, Selector, Str, internable};

/// Pods in certain namespaces with certain labels.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Matcher {
    pub namespaces: Vec<Str>,
    pub namespace_selector: Option<Selector>,
    /// `None` matches no pod.
    pub selector: Option<Selector>,
}

/// The pods that every matcher accepts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodQuery {
    pub matchers: Vec<Matcher>,
    pub skips_terminating: bool,
}

impl PodQuery {
    pub fn in_namespace(namespace: &Str, selector: Option<Selector>, skips_terminating: bool) -> Self {
        let matcher = Matcher { namespaces: vec![namespace.clone()], namespace_selector: None, selector };
        Self { matchers: vec![matcher], skips_terminating }
    }

    /// `namespace_matches` tests a selector against the labels of the pod's namespace.
    pub fn matches(
        &self,
        namespace: &Str,
        labels: &Labels,
        namespace_matches: impl Fn(&Selector) -> bool,
    ) -> bool {
        self.matchers.iter().all(|matcher| {
            (matcher.namespaces.contains(namespace)
                || matcher.namespace_selector.as_ref().is_some_and(&namespace_matches))
                && matcher.selector.as_ref().is_some_and(|selector| selector.matches(labels))
        })
    }

    pub fn reads_namespace_labels(&self) -> bool {
        self.matchers
            .iter()
            .flat_map(|matcher| &matcher.namespace_selector)
            .any(|selector| !selector.is_empty())
    }

    pub fn selectors(&self) -> impl Iterator<Item = &Selector> {
        self.matchers.iter().flat_map(|matcher| &matcher.selector)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TermKind {
    Affinity,
    AntiAffinity,
    /// The weight is negative for anti-affinity.
    Preferred(i32),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AffinityTerm {
    pub kind: TermKind,
    pub topology_key: Str,
    /// The pods that it covers while its owner is being placed.
    pub when_incoming: Interned<PodQuery>,
    /// The pods that it covers once its owner is on a node.
    pub when_placed: Interned<PodQuery>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodAffinity {
    pub terms: Vec<Interned<AffinityTerm>>,
    /// The pods that match all the required affinity terms, if there are any such terms.
    pub companions: Option<Interned<PodQuery>>,
}

impl PodAffinity {
    pub fn new(terms: Vec<Interned<AffinityTerm>>) -> Self {
        let required = terms.iter().filter(|term| term.kind == TermKind::Affinity);
        let matchers: Vec<_> = required.flat_map(|term| term.when_incoming.matchers.clone()).collect();
        let companions =
            (!matchers.is_empty()).then(|| Interned::new(PodQuery { matchers, skips_terminating: false }));
        Self { terms, companions }
    }

    pub fn of_kind(&self, kind: TermKind) -> impl Iterator<Item = &Interned<AffinityTerm>> {
        self.terms.iter().filter(move |term| term.kind == kind)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct AffinityWire {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Vec<TermWire>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<WeightedTermWire>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WeightedTermWire {
    weight: i32,
    pod_affinity_term: TermWire,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TermWire {
    label_selector: Option<Selector>,
    namespaces: Vec<Str>,
    namespace_selector: Option<Selector>,
    topology_key: Str,
}

impl AffinityWire {
    pub(super) fn into_terms(self, required: TermKind, namespace: &Str) -> Vec<Interned<AffinityTerm>> {
        let sign = if required == TermKind::Affinity { 1 } else { -1 };
        let soft = |term: WeightedTermWire| {
            term.pod_affinity_term.compile(TermKind::Preferred(term.weight.saturating_mul(sign)), namespace)
        };
        let hard = self.required.into_iter().map(|term| term.compile(required, namespace));
        hard.chain(self.preferred.into_iter().map(soft)).collect()
    }
}

impl TermWire {
    fn compile(mut self, kind: TermKind, namespace: &Str) -> Interned<AffinityTerm> {
        if self.namespaces.is_empty() && self.namespace_selector.is_none() {
            self.namespaces.push(namespace.clone());
        }
        self.namespaces.sort_unstable();
        self.namespaces.dedup();
        let query = |matcher| Interned::new(PodQuery { matchers: vec![matcher], skips_terminating: false });
        let placed = Matcher {
            namespaces: self.namespaces,
            namespace_selector: self.namespace_selector,
            selector: self.label_selector,
        };
        // Upstream also tries an incoming pod's namespace selector against no labels at all.
        let mut incoming = placed.clone();
        if incoming.namespace_selector.as_ref().is_some_and(|selector| selector.matches(&Labels::default())) {
            incoming.namespace_selector = Some(Selector::default());
        }
        Interned::new(AffinityTerm {
            kind,
            topology_key: self.topology_key,
            when_incoming: query(incoming),
            when_placed: query(placed),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SpreadConstraint {
    pub topology_key: Str,
    pub max_skew: i64,
    pub is_hard: bool,
    pub min_domains: usize,
    pub honors_affinity: bool,
    pub honors_taints: bool,
    pub pods: Interned<PodQuery>,
}

impl SpreadConstraint {
    /// Upstream counts no pod for an empty selector, although every pod matches one.
    pub fn counts_pods(&self) -> bool {
        self.pods.selectors().any(|selector| !selector.is_empty())
    }
}

/// A spread constraint as a manifest or a profile states it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SpreadSpec {
    pub max_skew: i32,
    pub topology_key: Str,
    pub when_unsatisfiable: Str,
    pub label_selector: Option<Selector>,
    pub min_domains: Option<u32>,
    pub node_affinity_policy: Option<Str>,
    pub node_taints_policy: Option<Str>,
    pub match_label_keys: Vec<Str>,
}

impl SpreadSpec {
    pub(super) fn compile(&self, namespace: &Str, labels: &Labels) -> SpreadConstraint {
        let own =
            self.match_label_keys.iter().filter_map(|key| Some(Requirement::equals(key, labels.get(key)?)));
        let selector = self.label_selector.clone().map(|selector| selector.and(own));
        self.over(Interned::new(PodQuery::in_namespace(namespace, selector, true)))
    }

    pub fn over(&self, pods: Interned<PodQuery>) -> SpreadConstraint {
        SpreadConstraint {
            topology_key: self.topology_key.clone(),
            max_skew: self.max_skew.into(),
            is_hard: self.when_unsatisfiable != "ScheduleAnyway",
            min_domains: self.min_domains.unwrap_or(1) as usize,
            honors_affinity: self.node_affinity_policy.as_deref() != Some("Ignore"),
            honors_taints: self.node_taints_policy.as_deref() == Some("Honor"),
            pods,
        }
    }
}

internable!(PodQuery, AffinityTerm, PodAffinity, Vec<SpreadConstraint>);
