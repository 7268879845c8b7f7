//! Coscheduling: switches gangs on or off for a profile, and carries their settings.
//!
//! A gang is planned as a whole, which no plugin that sees one pod can do, so the work is in `engine::gang`. The
//! names and the points are those of scheduler-plugins and of kube-scheduler, so that their configurations load.

use super::{Declaration, Enabled, Plugin, Point, Profile};
use crate::model::{Features, GangForm, Gate, Release, Str};

/// The most levels that a configuration may list.
pub(crate) const MAX_TOPOLOGY_LEVELS: usize = 8;
/// Until this release, Kubernetes' own gangs also need the gate GangScheduling.
const FIRST_WITH_ONE_GATE: Release = Release::v1(37);

pub(super) const PLUGIN: Declaration = Declaration {
    name: "Coscheduling",
    enabled: Enabled::OnRequest,
    pre_enqueue: None,
    filter: None,
    score: None,
    other_points: &[
        Point::PreEnqueue,
        Point::QueueSort,
        Point::PreFilter,
        Point::PostFilter,
        Point::Reserve,
        Point::Permit,
        Point::PostBind,
    ],
    wakes: &[],
};

/// kube-scheduler's own plugin for gangs. The feature gates say whether those are on, so naming it changes nothing.
pub(super) const GANG_SCHEDULING: Declaration =
    Declaration { name: "GangScheduling", other_points: &[Point::PreEnqueue, Point::Permit], ..PLUGIN };

/// The settings of Coscheduling.
#[derive(Clone, Debug, Default)]
pub struct GangArgs {
    /// The profile disables Coscheduling by name.
    pub is_disabled: bool,
    /// The keys of the node labels that describe the network, widest first.
    pub topology_levels: Vec<Str>,
}

/// Which gangs a profile has if it does not mention Coscheduling.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GangDefault {
    EveryForm,
    /// As kube-scheduler: only Kubernetes' own, and only if their gate is on.
    ByGate,
}

impl Profile {
    /// Whether gangs of this form are kept together. Otherwise their members are ordinary pods.
    pub(crate) fn has_gangs(&self, form: GangForm, features: &Features, default: GangDefault) -> bool {
        let gates = &features.gates;
        match gates.setting(Gate::GenericWorkload).filter(|_| form == GangForm::Upstream) {
            Some(false) => return false,
            Some(true) if features.release >= FIRST_WITH_ONE_GATE || gates.is_on(Gate::GangScheduling) => {
                return true;
            }
            Some(true) | None => {}
        }
        self.runs(Point::Permit, Plugin::Coscheduling)
            || (default == GangDefault::EveryForm && !self.args.gangs.is_disabled)
    }
}
