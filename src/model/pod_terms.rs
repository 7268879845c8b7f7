//! Rules that relate a pod to other pods: affinity terms and spread constraints.

use serde::Deserialize;

use super::{Interned, Labels, Requirement, Selector, Str, internable};

/// Chooses pods by namespace and labels. A pod's namespace must be listed or match `namespace_selector`, and
/// the pod itself must match `selector`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Matcher {
    pub namespaces: Vec<Str>,
    pub namespace_selector: Option<Selector>,
    /// `None` matches no pod.
    pub selector: Option<Selector>,
}

/// A set of pods that some rule counts: those that every matcher accepts.
///
/// Queries are interned, so the state keeps one count for all the pods and rules that ask the same question.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodQuery {
    pub matchers: Vec<Matcher>,
    /// Spreading and disruption budgets do not count pods that are being deleted. Affinity does.
    pub skips_terminating: bool,
}

impl PodQuery {
    pub fn in_namespace(namespace: &Str, selector: Option<Selector>, skips_terminating: bool) -> Self {
        let matcher = Matcher { namespaces: vec![namespace.clone()], namespace_selector: None, selector };
        Self { matchers: vec![matcher], skips_terminating }
    }

    /// Whether a pod with this namespace and these labels is chosen, terminating or not. `namespace_matches`
    /// tests a selector against the labels of that namespace.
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

    /// Whether relabelling a namespace can change which pods it chooses.
    pub(crate) fn reads_namespace_labels(&self) -> bool {
        self.matchers
            .iter()
            .flat_map(|matcher| &matcher.namespace_selector)
            .any(|selector| !selector.is_empty())
    }

    pub(crate) fn selectors(&self) -> impl Iterator<Item = &Selector> {
        self.matchers.iter().flat_map(|matcher| &matcher.selector)
    }
}

/// What an [`AffinityTerm`] asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TermKind {
    /// Required: the pod must share a domain with a matching pod.
    Affinity,
    /// Required: the pod must not share a domain with any matching pod.
    AntiAffinity,
    /// Each matching pod in a domain adds this weight to its score. It is negative for anti-affinity.
    Preferred(i32),
}

/// One term of a pod's affinity or anti-affinity. A domain is the nodes that share a value of `topology_key`.
///
/// A term works in both directions: it limits where its own pod goes, and later where others go. Upstream
/// reads the namespace selector slightly differently in the two, so there is a query for each.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AffinityTerm {
    pub kind: TermKind,
    pub topology_key: Str,
    /// The pods that it covers while its owner is being placed.
    pub when_incoming: Interned<PodQuery>,
    /// The pods that it covers once its owner is on a node.
    pub when_placed: Interned<PodQuery>,
}

/// All of a pod's affinity and anti-affinity terms, required and preferred.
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

/// The JSON of `podAffinity` or of `podAntiAffinity`.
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
    /// `required` is the kind of the required terms, and so says which of the two fields this is.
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
        // For the pod being placed, upstream also tests the namespace selector against an empty set of
        // labels. So a selector that passes that test, such as a `NotIn`, selects every namespace.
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

/// An entry of `topologySpreadConstraints`, with its defaults applied and its selector compiled.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SpreadConstraint {
    pub topology_key: Str,
    /// How many more matching pods one domain may hold than the emptiest.
    pub max_skew: i64,
    /// True for `DoNotSchedule`, which filters. `ScheduleAnyway` only scores.
    pub is_hard: bool,
    /// With fewer domains than this, the emptiest is taken to hold no pods.
    pub min_domains: usize,
    /// Only nodes that the pod's node affinity admits are counted.
    pub honors_affinity: bool,
    /// Only nodes whose taints the pod tolerates are counted.
    pub honors_taints: bool,
    /// The pods that are to be spread.
    pub pods: Interned<PodQuery>,
}

impl SpreadConstraint {
    /// Whether any pod can count towards the skew. Upstream counts none for an empty selector, although every
    /// pod matches one.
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
    /// The constraint for a pod with these labels. Each of `matchLabelKeys` requires the pod's own value.
    pub(super) fn compile(&self, namespace: &Str, labels: &Labels) -> SpreadConstraint {
        let own =
            self.match_label_keys.iter().filter_map(|key| Some(Requirement::equals(key, labels.get(key)?)));
        let selector = self.label_selector.clone().map(|selector| selector.and(own));
        self.over(Interned::new(PodQuery::in_namespace(namespace, selector, true)))
    }

    /// The constraint over the given pods. A profile's default constraints have no selector of their own.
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
