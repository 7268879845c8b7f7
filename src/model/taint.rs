//! Taints and tolerations.

use std::cmp::Ordering;
use std::fmt;

use serde::Deserialize;

use super::{Features, Gate, Str, internable};

pub const UNSCHEDULABLE_TAINT: &str = "node.kubernetes.io/unschedulable";
pub const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";
pub const UNREACHABLE_TAINT: &str = "node.kubernetes.io/unreachable";

/// What a taint does to pods that do not tolerate it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub enum Effect {
    /// For tolerations only: one that names no effect tolerates them all.
    #[default]
    #[serde(rename = "")]
    Any,
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
    /// Any other word. A taint with such an effect does nothing.
    #[serde(other)]
    Unknown,
}

/// A mark on a node that keeps pods away, unless they tolerate it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: Str,
    pub value: Str,
    pub effect: Effect,
}

/// How a toleration's value must compare with the taint's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub enum TolerationOperator {
    #[default]
    #[serde(alias = "")]
    Equal,
    /// Any value will do.
    Exists,
    /// The taint's value is a number greater than the toleration's.
    Gt,
    /// The taint's value is a number less than the toleration's.
    Lt,
    /// Any other word, such as one from a newer release. It tolerates nothing.
    #[serde(other)]
    Unknown,
}

/// A pod's permission to ignore some taints. An empty key stands for every key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    pub key: Str,
    pub operator: TolerationOperator,
    pub value: Str,
    pub effect: Effect,
    /// How long the pod may stay after a `NoExecute` taint appears. `None` is for ever.
    pub toleration_seconds: Option<i64>,
}

internable!(Vec<Taint>, Vec<Toleration>);

impl Taint {
    pub fn new(key: &str, effect: Effect) -> Self {
        Self { key: key.into(), value: Str::default(), effect }
    }

    /// The taint that a pod must tolerate in order to be placed on a cordoned node.
    pub const fn cordon() -> Self {
        Self {
            key: Str::new_static(UNSCHEDULABLE_TAINT),
            value: Str::new_static(""),
            effect: Effect::NoSchedule,
        }
    }

    /// Whether it keeps pods off the node, and does not merely lower its score.
    pub fn is_hard(&self) -> bool {
        matches!(self.effect, Effect::NoSchedule | Effect::NoExecute)
    }

    pub fn is_tolerated(&self, tolerations: &[Toleration]) -> bool {
        tolerations.iter().any(|toleration| toleration.tolerates(self))
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{:?}", self.key, self.value, self.effect)
    }
}

/// Reads a whole number that is written in the one way that `Gt` and `Lt` accept: with no `+` and no leading zero.
pub(crate) fn canonical_integer(text: &str) -> Option<i64> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let is_canonical = text == "0" || digits.starts_with(|first| matches!(first, '1'..='9'));
    if is_canonical { text.parse().ok() } else { None }
}

impl Toleration {
    /// Whether its operator is `Gt` or `Lt`.
    pub(crate) fn compares(&self) -> bool {
        matches!(self.operator, TolerationOperator::Gt | TolerationOperator::Lt)
    }

    /// `Gt` and `Lt` match nothing while their gate is off.
    pub(crate) fn is_in_force(&self, features: &Features) -> bool {
        !self.compares() || features.gates.is_on(Gate::TaintTolerationComparisonOperators)
    }

    /// Whether its key and effect match the taint's, whatever the values.
    pub(crate) fn is_aimed_at(&self, taint: &Taint) -> bool {
        (self.effect == Effect::Any || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
    }

    pub(crate) fn tolerates(&self, taint: &Taint) -> bool {
        let order = || Some(canonical_integer(&taint.value)?.cmp(&canonical_integer(&self.value)?));
        self.is_aimed_at(taint)
            && match self.operator {
                TolerationOperator::Equal => self.value == taint.value,
                TolerationOperator::Exists => true,
                TolerationOperator::Gt => order() == Some(Ordering::Greater),
                TolerationOperator::Lt => order() == Some(Ordering::Less),
                TolerationOperator::Unknown => false,
            }
    }
}
