//! SchedulingGates: a pod is not tried until its owner has removed all of its `schedulingGates`.

use super::{Declaration, Enabled};
use crate::model::Pod;
use crate::state::State;

pub(super) const PLUGIN: Declaration = Declaration {
    name: "SchedulingGates",
    enabled: Enabled::ByDefault,
    pre_enqueue: Some(why_gated),
    filter: None,
    score: None,
    other_points: &[],
    // Only a change to the pod itself removes a gate, and the engine always looks again after one.
    wakes: &[],
};

fn why_gated(_: &State, pod: &Pod) -> Option<String> {
    if pod.gates().is_empty() {
        return None;
    }
    Some(format!("waiting for scheduling gates: [{}]", pod.gates().join(" ")))
}
