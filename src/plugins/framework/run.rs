//! Runs a profile's plugins at each point, from their declarations.

use super::{
    Cycle, Declaration, Filtering, Filters, Point, PreFilter, Prepared, Profile, Reads, Refusal, Scores,
    Shortlist, Waiter,
};
use crate::model::{Features, Node, Pod};
use crate::plugins::Plugin;
use crate::state::{NodeSet, Slot, State};

/// Why a PreEnqueue plugin will not let the pod be tried yet.
pub(crate) fn why_gated(state: &State, profile: &Profile, pod: &Pod) -> Option<String> {
    profile.at(Point::PreEnqueue).iter().find_map(|plugin| plugin.pre_enqueue(state, pod))
}

/// Runs the PreFilters, and returns the filters that have something to say about this pod.
pub(crate) fn prepare_filters<'a>(cycle: &'a Cycle<'a>) -> Result<Filters<'a>, Refusal> {
    let mut filters = Filters::new(cycle);
    for plugin in cycle.profile.at(Point::PreFilter).iter().copied() {
        match plugin.pre_filter(cycle) {
            Ok(None) => {}
            Ok(Some(shortlist)) => filters.narrow(plugin, shortlist),
            Err(reason) => return Err(Refusal { plugin, reason }),
        }
    }
    for plugin in cycle.profile.at(Point::Filter).iter().copied() {
        if let Some(filter) = cycle.timed(Point::PreFilter, plugin, || plugin.prepare(cycle)) {
            filters.push(plugin, filter);
        }
    }
    Ok(filters)
}

/// A plugin's scores over the feasible nodes, or `None` if it has no opinion on this pod.
pub(crate) fn score(plugin: Plugin, cycle: &Cycle<'_>, feasible: &NodeSet) -> Option<Scores> {
    cycle.timed(Point::Score, plugin, || {
        plugin.dispatch(
            #[inline(always)]
            |declaration| match &declaration.score {
                Some(scoring) if declaration.is_available(&cycle.state.features) => {
                    (scoring.score)(cycle, feasible)
                }
                _ => None,
            },
        )
    })
}

#[inline(always)]
fn filtering<'a>(declaration: &'a Declaration, features: &Features) -> Option<&'a Filtering> {
    if declaration.is_available(features) { declaration.filter.as_ref() } else { None }
}

impl Plugin {
    pub fn name(self) -> &'static str {
        self.declaration().name
    }

    /// The plugin that a profile means by this name.
    pub fn find(name: &str) -> Option<Self> {
        Self::in_profiles().find(|plugin| plugin.name() == name)
    }

    /// The plugins that a profile may name.
    pub fn in_profiles() -> impl Iterator<Item = Self> {
        Self::ALL
            .iter()
            .copied()
            .filter(|plugin| plugin.declaration().enabled != super::Enabled::OutsideProfiles)
    }

    /// Whether it is a filter that reads just this much.
    pub(crate) fn reads(self, reads: Reads) -> bool {
        self.declaration().filter.as_ref().is_some_and(|filter| filter.reads == reads)
    }

    fn pre_enqueue(self, state: &State, pod: &Pod) -> Option<String> {
        self.dispatch(
            #[inline(always)]
            |declaration| match declaration.pre_enqueue {
                Some(why_gated) if declaration.is_available(&state.features) => why_gated(state, pod),
                _ => None,
            },
        )
    }

    #[inline]
    fn pre_filter(self, cycle: &Cycle<'_>) -> Result<Option<Shortlist>, String> {
        self.dispatch(
            #[inline(always)]
            |declaration| {
                let filter = filtering(declaration, &cycle.state.features);
                match filter.and_then(|filter| filter.pre_filter.as_ref()) {
                    Some(PreFilter::Checks(check)) => check(cycle).map(|()| None),
                    Some(PreFilter::Narrows(narrow)) => narrow(cycle),
                    None => Ok(None),
                }
            },
        )
    }

    fn prepare<'a>(self, cycle: &'a Cycle<'a>) -> Prepared<'a> {
        self.dispatch(
            #[inline(always)]
            |declaration| (filtering(declaration, &cycle.state.features)?.prepare)(cycle),
        )
    }

    #[inline]
    pub(super) fn might_pass(self, waiter: &Waiter<'_>, slot: Slot, node: &Node) -> bool {
        self.dispatch(
            #[inline(always)]
            |declaration| {
                let test =
                    filtering(declaration, &waiter.state.features).and_then(|filter| filter.might_pass);
                test.is_none_or(|might_pass| might_pass(waiter, slot, node))
            },
        )
    }
}
