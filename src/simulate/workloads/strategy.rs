//! How each kind of controller replaces its pods when their template changes.

use serde_json::Value;

use super::count;
use crate::simulate::admission::Fault;
use crate::simulate::text;

/// A number of pods, or a percentage of some total.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    Pods(usize),
    Percent(usize),
}

impl Amount {
    /// Reads a field of `parent`, which is at `path`.
    pub fn read(parent: &Value, path: &str, name: &str) -> Result<Option<Self>, Fault> {
        let given = &parent[name];
        let percent = given.as_str().and_then(|text| text.strip_suffix('%')).map(str::parse::<u16>);
        match (count(parent, path, name), percent) {
            (Ok(pods), _) => Ok(pods.map(Self::Pods)),
            (_, Some(Ok(percent))) => Ok(Some(Self::Percent(percent.into()))),
            _ => Err(Fault::new(format!("{path}.{name}"), "must be a whole number or a percentage")),
        }
    }

    pub(crate) fn rounded_up(self, total: usize) -> usize {
        match self {
            Self::Pods(pods) => pods,
            Self::Percent(percent) => percent.saturating_mul(total).div_ceil(100),
        }
    }

    pub(crate) fn rounded_down(self, total: usize) -> usize {
        match self {
            Self::Pods(pods) => pods,
            Self::Percent(percent) => percent.saturating_mul(total) / 100,
        }
    }
}

/// How far a rolling update may stray above and below the number of pods that is wanted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    pub max_surge: Amount,
    pub max_unavailable: Amount,
}

impl Pace {
    const DEPLOYMENT: Self = Self { max_surge: Amount::Percent(25), max_unavailable: Amount::Percent(25) };
    pub const ONE_AT_A_TIME: Self = Self { max_surge: Amount::Pods(0), max_unavailable: Amount::Pods(1) };
    /// Every new pod runs before any old one goes.
    const BLUE_GREEN: Self = Self { max_surge: Amount::Percent(100), max_unavailable: Amount::Pods(0) };

    /// Reads the two fields of `parent`, which is at `path`. This pace supplies the defaults.
    pub(super) fn overridden_by(self, parent: &Value, path: &str) -> Result<Self, Fault> {
        let pace = Self {
            max_surge: Amount::read(parent, path, "maxSurge")?.unwrap_or(self.max_surge),
            max_unavailable: Amount::read(parent, path, "maxUnavailable")?.unwrap_or(self.max_unavailable),
        };
        if pace.max_surge.rounded_up(1) == 0 && pace.max_unavailable.rounded_up(1) == 0 {
            return Err(Fault::new(format!("{path}.maxUnavailable"), "may not be 0 when maxSurge is 0"));
        }
        Ok(pace)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    Rolling(Pace),
    /// Every old pod has gone before any new one is made.
    Recreate,
    /// A pod keeps its template until something else deletes it.
    OnDelete,
}

/// What a StatefulSet says about the order of its pods.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ordering {
    pub first_ordinal: usize,
    /// It creates pods without waiting for the earlier ones to be ready.
    pub is_parallel: bool,
    /// Only pods from this position up are updated. `None` stands for the strategy `OnDelete`.
    pub partition: Option<usize>,
    /// It sets a `maxUnavailable` other than 1, which only clusters with the feature gate for it honour.
    pub has_own_pace: bool,
}

/// Which of the simulated controllers looks after a workload.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Controller {
    /// It keeps a number of interchangeable pods.
    Replicas(Strategy),
    StatefulSet(Ordering),
    DaemonSet(Strategy),
    /// There is no template. Pods that go are replaced by copies, if they have a controller at all.
    #[default]
    Unknown,
}

impl Controller {
    pub(super) fn read(kind: &str, spec: &Value) -> Result<Self, Fault> {
        Ok(match kind {
            "Deployment" => Self::Replicas(strategy(spec, "strategy", "Recreate", Pace::DEPLOYMENT)?),
            "DaemonSet" => {
                Self::DaemonSet(strategy(spec, "updateStrategy", "OnDelete", Pace::ONE_AT_A_TIME)?)
            }
            "StatefulSet" => Self::StatefulSet(ordering(spec)?),
            "Rollout" => Self::Replicas(Strategy::Rolling(argo_pace(&spec["strategy"])?)),
            _ => Self::Replicas(Strategy::OnDelete),
        })
    }
}

/// Reads the strategy in the field `name`. Its type may be `RollingUpdate`, or `other`.
fn strategy(spec: &Value, name: &str, other: &str, default: Pace) -> Result<Strategy, Fault> {
    match text(&spec[name]["type"]) {
        "" | "RollingUpdate" => {
            let pace =
                default.overridden_by(&spec[name]["rollingUpdate"], &format!("spec.{name}.rollingUpdate"));
            pace.map(Strategy::Rolling)
        }
        "Recreate" if other == "Recreate" => Ok(Strategy::Recreate),
        "OnDelete" if other == "OnDelete" => Ok(Strategy::OnDelete),
        given => Err(Fault::new(
            format!("spec.{name}.type"),
            format!("must be RollingUpdate or {other}, not {given:?}"),
        )),
    }
}

fn ordering(spec: &Value) -> Result<Ordering, Fault> {
    let rolling_update = &spec["updateStrategy"]["rollingUpdate"];
    let partition = count(rolling_update, "spec.updateStrategy.rollingUpdate", "partition")?.unwrap_or(0);
    let strategy = strategy(spec, "updateStrategy", "OnDelete", Pace::ONE_AT_A_TIME)?;
    Ok(Ordering {
        first_ordinal: count(&spec["ordinals"], "spec.ordinals", "start")?.unwrap_or(0),
        is_parallel: spec["podManagementPolicy"] == "Parallel",
        partition: (strategy != Strategy::OnDelete).then_some(partition),
        has_own_pace: matches!(strategy, Strategy::Rolling(pace) if pace != Pace::ONE_AT_A_TIME),
    })
}

/// A canary that routes traffic keeps its stable pods to the end, as blue-green does, unless told to shrink them.
fn argo_pace(strategy: &Value) -> Result<Pace, Fault> {
    let canary = &strategy["canary"];
    let keeps_stable = canary["trafficRouting"].is_object() && canary["dynamicStableScale"] != true;
    if strategy["blueGreen"].is_object() || keeps_stable {
        return Ok(Pace::BLUE_GREEN);
    }
    Pace::DEPLOYMENT.overridden_by(canary, "spec.strategy.canary")
}
