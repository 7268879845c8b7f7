//! What DynamicResources declares about itself.

use crate::model::{Kind, Pod};
use crate::plugins::{
    Declaration, Enabled, Eviction, Filtering, ObjectChange, Point, PreFilter, Reads, Reason, Scoring, Wake,
};
use crate::state::State;

pub(in crate::plugins) const PLUGIN: Declaration = Declaration {
    name: "DynamicResources",
    enabled: Enabled::ByDefault,
    pre_enqueue: Some(why_gated),
    filter: Some(Filtering {
        pre_filter: Some(PreFilter::Checks(super::pre_filter)),
        prepare: super::filter::prepare,
        reads: Reads::Anything,
        might_pass: None,
    }),
    score: Some(Scoring { default_weight: 2, score: super::filter::score }),
    other_points: &[Point::PostFilter, Point::PodGroupPostFilter, Point::Reserve, Point::PreBind],
    wakes: &[Wake::Object(
        &[Kind::DeviceClass, Kind::ResourceSlice, Kind::ResourceClaim, Kind::DeviceTaintRule],
        ObjectChange::concerns,
    )],
};

// A victim's devices are freed only when a controller deallocates its claims, so kube-scheduler evicts for none of these.
pub(super) const SEARCH_TOO_LONG: Reason =
    Reason::Fixed("timed out trying to allocate devices", Eviction::CannotHelp);
pub(super) const CANNOT_ALLOCATE: Reason = Reason::Fixed("cannot allocate all claims", Eviction::CannotHelp);
pub(super) const CLAIM_UNAVAILABLE: Reason =
    Reason::Fixed("resourceclaim not available on the node", Eviction::CannotHelp);
pub(super) const INVALID_POOLS: Reason =
    Reason::Fixed("invalid resource pools were encountered", Eviction::CannotHelp);
/// An earlier attempt left its claim for the pod's extended resources behind.
pub(super) const LEFTOVER_CLAIM: Reason =
    Reason::Fixed("cannot schedule extended resource claim", Eviction::CannotHelp);

/// A pod waits for its claims to exist. If claims cannot be seen at all, it is let through to be told so.
fn why_gated(state: &State, pod: &Pod) -> Option<String> {
    if pod.device_claims.is_empty() || !state.features.sees(Kind::ResourceClaim) {
        return None;
    }
    super::claims_of(state, pod).err()
}
