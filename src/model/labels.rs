//! Label sets and the selectors that match them.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;

use super::{Str, hash_of, internable};

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// An object's labels, as pairs of key and value that are sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "Option<BTreeMap<Str, Str>>")]
pub struct Labels(Box<[(Str, Str)]>);
internable!(Labels);

impl From<Option<BTreeMap<Str, Str>>> for Labels {
    fn from(pairs: Option<BTreeMap<Str, Str>>) -> Self {
        Self(pairs.unwrap_or_default().into_iter().collect())
    }
}

impl FromIterator<(Str, Str)> for Labels {
    /// A later pair replaces an earlier one with the same key.
    fn from_iter<I: IntoIterator<Item = (Str, Str)>>(pairs: I) -> Self {
        Some(pairs.into_iter().collect::<BTreeMap<_, _>>()).into()
    }
}

impl Labels {
    pub fn get(&self, key: &str) -> Option<&Str> {
        let at = self.0.binary_search_by(|(known, _)| known.as_str().cmp(key)).ok()?;
        Some(&self.0[at].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Str, Str)> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// How a [`Requirement`] tests a label. `Gt` and `Lt` compare integers, and are legal only for nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    /// Any other word, such as one from a newer release. It matches nothing.
    #[default]
    #[serde(other)]
    Unknown,
}

/// One test of one label, as in an entry of `matchExpressions`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(default)]
pub struct Requirement {
    pub key: Str,
    pub operator: Operator,
    pub values: Vec<Str>,
}

impl Requirement {
    /// The requirement that an entry of `matchLabels` stands for.
    pub(crate) fn equals(key: &Str, value: &Str) -> Self {
        Self { key: key.clone(), operator: Operator::In, values: vec![value.clone()] }
    }

    /// Whether a label with this value, or no such label, satisfies the requirement.
    pub fn admits(&self, value: Option<&Str>) -> bool {
        match self.operator {
            Operator::In => value.is_some_and(|value| self.values.contains(value)),
            Operator::NotIn => !value.is_some_and(|value| self.values.contains(value)),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => self.compare_with_bound(value) == Some(Ordering::Greater),
            Operator::Lt => self.compare_with_bound(value) == Some(Ordering::Less),
            Operator::Unknown => false,
        }
    }

    /// How a label's value compares with the bound of a `Gt` or `Lt`, if both are integers.
    fn compare_with_bound(&self, value: Option<&Str>) -> Option<Ordering> {
        let value: i64 = value?.parse().ok()?;
        let bound: i64 = self.values.first()?.parse().ok()?;
        Some(value.cmp(&bound))
    }

    /// Whether Kubernetes can parse it as a requirement on labels.
    pub(crate) fn is_valid(&self) -> bool {
        let count_is_right = match self.operator {
            Operator::In | Operator::NotIn => !self.values.is_empty(),
            Operator::Exists | Operator::DoesNotExist => self.values.is_empty(),
            Operator::Gt | Operator::Lt => matches!(&self.values[..], [one] if one.parse::<i64>().is_ok()),
            Operator::Unknown => false,
        };
        count_is_right && is_label_key(&self.key) && self.values.iter().all(|value| is_label_value(value))
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, values) = (&self.key, self.values.join(","));
        match self.operator {
            Operator::In if self.values.len() == 1 => write!(f, "{key}={values}"),
            Operator::In => write!(f, "{key} in ({values})"),
            Operator::NotIn => write!(f, "{key} notin ({values})"),
            Operator::Exists => write!(f, "{key}"),
            Operator::DoesNotExist => write!(f, "!{key}"),
            Operator::Gt => write!(f, "{key}>{values}"),
            Operator::Lt => write!(f, "{key}<{values}"),
            Operator::Unknown => write!(f, "{key} (unknown operator)"),
        }
    }
}

/// Whether the API server would accept the text as a label's value.
pub fn is_label_value(text: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    text.is_empty()
        || (text.len() <= 63
            && text.starts_with(is_edge)
            && text.ends_with(is_edge)
            && text.chars().all(|c| is_edge(c) || matches!(c, '-' | '_' | '.')))
}

/// Whether the text is a name with an optional DNS prefix, such as `example.com/team`.
pub fn is_label_key(text: &str) -> bool {
    let is_name = |name: &str| !name.is_empty() && is_label_value(name);
    match text.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_name(name),
        None => is_name(text),
    }
}

/// Whether the text is a lower-case DNS name, as the names of most objects must be.
pub fn is_subdomain(text: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253
        && text.split('.').all(|part| {
            part.starts_with(is_edge)
                && part.ends_with(is_edge)
                && part.chars().all(|c| is_edge(c) || c == '-')
        })
}

/// Requirements that must all hold. An empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "SelectorWire")]
pub struct Selector(Vec<Requirement>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SelectorWire {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

impl From<SelectorWire> for Selector {
    fn from(wire: SelectorWire) -> Self {
        Self::of_labels(&wire.match_labels).and(wire.match_expressions)
    }
}

impl Selector {
    /// The selector that asks for each of these labels.
    pub(crate) fn of_labels(labels: &Labels) -> Self {
        Self(labels.iter().map(|(key, value)| Requirement::equals(key, value)).collect())
    }

    /// Adds requirements. They are kept sorted, so selectors that differ only in order are equal.
    pub fn and(mut self, more: impl IntoIterator<Item = Requirement>) -> Self {
        self.0.extend(more);
        self.0.sort_unstable();
        self.0.dedup();
        self
    }

    pub fn requirements(&self) -> &[Requirement] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.admits(labels.get(&requirement.key)))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Requirement::to_string).collect::<Vec<_>>().join(","))
    }
}

/// An index key by which a pod and a selector find each other without a scan.
///
/// The selector `app=web` in the namespace `shop` is filed under a hash of that label and that namespace. A
/// pod computes such a hash for each of its labels ([`Anchor::all_of`]), and looks each one up. Hashes may
/// collide, and a selector may ask for more than its anchor says, so what is found must still be tested.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Anchor(u64);

impl Anchor {
    /// The anchor that every object has. It is for selectors that require no particular label.
    pub const EVERYTHING: Self = Self(0);

    pub fn namespace(namespace: &str) -> Self {
        Self(hash_of(namespace))
    }

    pub(crate) fn label(key: &str, value: &str) -> Self {
        Self(hash_of((key, value)))
    }

    /// Narrows a label's anchor to one namespace. Narrowing to [`Self::EVERYTHING`] changes nothing.
    pub(crate) fn within(self, scope: Self) -> Self {
        Self(self.0 ^ scope.0)
    }

    /// Every anchor under which a selector that matches these labels may be filed, leaving namespaces aside.
    pub(crate) fn all_of_labels(labels: &Labels) -> impl Iterator<Item = Self> {
        labels.iter().map(|(key, value)| Self::label(key, value)).chain([Self::EVERYTHING])
    }

    /// Every anchor under which a selector that matches such a pod may be filed.
    pub(crate) fn all_of(namespace: &str, labels: &Labels) -> impl Iterator<Item = Self> {
        let scope = Self::namespace(namespace);
        let pairs = labels.iter().map(|(key, value)| Self::label(key, value));
        pairs.chain([Self::EVERYTHING]).flat_map(move |anchor| [anchor, anchor.within(scope)])
    }
}
