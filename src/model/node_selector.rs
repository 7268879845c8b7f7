//! Rules that choose nodes by label and name.

use serde::Deserialize;

use super::{Labels, Node, Operator, Requirement, Selector, internable};

/// The only field that `matchFields` may test.
pub const NAME_FIELD: &str = "metadata.name";

/// Requirements that must all hold. A term that is empty or does not parse matches no node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "TermWire")]
pub struct NodeTerm {
    /// From `matchExpressions`.
    pub labels: Vec<Requirement>,
    /// From `matchFields`. They test the node's name.
    pub fields: Vec<Requirement>,
    /// False if the term is empty or one of its requirements is invalid.
    pub can_match: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TermWire {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

impl From<TermWire> for NodeTerm {
    fn from(wire: TermWire) -> Self {
        Self::new(wire.match_expressions, wire.match_fields)
    }
}

impl NodeTerm {
    pub fn new(labels: Vec<Requirement>, fields: Vec<Requirement>) -> Self {
        let is_name_test = |field: &Requirement| {
            field.key == NAME_FIELD
                && matches!(field.operator, Operator::In | Operator::NotIn)
                && field.values.len() == 1
        };
        let can_match = labels.len() + fields.len() > 0
            && labels.iter().all(Requirement::is_valid)
            && fields.iter().all(is_name_test);
        Self { labels, fields, can_match }
    }

    pub fn matches(&self, node: &Node) -> bool {
        self.matches_labels(&node.labels) && self.fields.iter().all(|field| field.admits(Some(&node.name)))
    }

    fn matches_labels(&self, labels: &Labels) -> bool {
        self.can_match && self.labels.iter().all(|label| label.admits(labels.get(&label.key)))
    }
}

/// A list of terms. A node is selected if it matches any one of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct NodeSelector {
    #[serde(default, rename = "nodeSelectorTerms")]
    pub terms: Vec<NodeTerm>,
}

impl NodeSelector {
    pub fn matches(&self, node: &Node) -> bool {
        self.terms.iter().any(|term| term.matches(node))
    }

    /// The selector as it applies to a volume. Upstream tests a volume's affinity against the node's labels
    /// alone, so `matchFields` has no effect there.
    pub(crate) fn without_fields(self) -> Self {
        Self { terms: self.terms.into_iter().map(|term| NodeTerm { fields: Vec::new(), ..term }).collect() }
    }
}

/// A term that adds its weight to the score of each node that matches it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct PreferredNodeTerm {
    pub weight: i32,
    pub preference: NodeTerm,
}

/// All that a pod says about the nodes that it needs or prefers: its `nodeSelector` and its node affinity.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct NodeAffinity {
    /// A pod's `nodeSelector`, which is stated beside its affinity.
    #[serde(skip)]
    pub selector: Selector,
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<NodeSelector>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: Vec<PreferredNodeTerm>,
}
internable!(NodeAffinity, NodeSelector);

impl NodeAffinity {
    /// Whether it can keep the pod off any node.
    pub(crate) fn restricts(&self) -> bool {
        !self.selector.is_empty() || self.required.is_some()
    }

    /// Whether the node meets both the `nodeSelector` and the required terms.
    pub fn admits(&self, node: &Node) -> bool {
        self.selector.matches(&node.labels) && self.required.as_ref().is_none_or(|terms| terms.matches(node))
    }

    /// Every requirement on labels that can keep the pod off a node.
    pub(crate) fn hard_requirements(&self) -> impl Iterator<Item = &Requirement> {
        let terms = self.required.iter().flat_map(|required| &required.terms);
        self.selector.requirements().iter().chain(terms.flat_map(|term| &term.labels))
    }
}
