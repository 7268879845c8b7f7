//! Label sets and the selectors that match them.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;

use super::{Str, hash_of, internable};

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// Pairs sorted by key.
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(default)]
pub struct Requirement {
    pub key: Str,
    pub operator: Operator,
    pub values: Vec<Str>,
}

impl Requirement {
    pub fn equals(key: &Str, value: &Str) -> Self {
        Self { key: key.clone(), operator: Operator::In, values: vec![value.clone()] }
    }

    /// Whether a label with this value, or no such label, satisfies the requirement.
    pub fn admits(&self, value: Option<&Str>) -> bool {
        let compared = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator {
            Operator::In => value.is_some_and(|value| self.values.contains(value)),
            Operator::NotIn => !value.is_some_and(|value| self.values.contains(value)),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => compared().is_some_and(|order| order.is_gt()),
            Operator::Lt => compared().is_some_and(|order| order.is_lt()),
            Operator::Unknown => false,
        }
    }

    /// Whether Kubernetes can parse it as a requirement on labels.
    pub fn is_valid(&self) -> bool {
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

pub fn is_label_value(text: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    text.is_empty()
        || (text.len() <= 63
            && text.starts_with(is_edge)
            && text.ends_with(is_edge)
            && text.chars().all(|c| is_edge(c) || matches!(c, '-' | '_' | '.')))
}

pub fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').unwrap_or(("x", text));
    is_subdomain(prefix) && !name.is_empty() && is_label_value(name)
}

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
    pub fn of_labels(labels: &Labels) -> Self {
        Self(labels.iter().map(|(key, value)| Requirement::equals(key, value)).collect())
    }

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

/// An index key that a pod and a selector both derive, so that each can find the other without a scan.
/// Anchors may collide, so a hit is only a candidate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Anchor(u64);

impl Anchor {
    pub const EVERYTHING: Self = Self(0);

    pub fn namespace(namespace: &str) -> Self {
        Self(hash_of(namespace))
    }

    pub fn label(key: &str, value: &str) -> Self {
        Self(hash_of((key, value)))
    }

    pub fn within(self, scope: Self) -> Self {
        Self(self.0 ^ scope.0)
    }

    /// Every anchor under which a selector that matches such a pod may be filed.
    pub fn all_of(namespace: &str, labels: &Labels) -> impl Iterator<Item = Self> {
        let scope = Self::namespace(namespace);
        let pairs = labels.iter().map(|(key, value)| Self::label(key, value));
        pairs.chain([Self::EVERYTHING]).flat_map(move |anchor| [anchor, anchor.within(scope)])
    }
}
