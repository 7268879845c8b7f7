//! InterPodAffinity: places pods near some pods and away from others.

mod filter;
mod score;

pub use filter::prepare;
pub use score::score;

use super::Cycle;
use crate::model::AffinityTerm;
use crate::state::{Counts, DomainCounts};

fn by_domain<'a>(cycle: &Cycle<'a>, term: &AffinityTerm, pods: &Counts) -> DomainCounts<'a> {
    cycle.state.nodes.topology(&term.topology_key).sum_loosely(pods, cycle.state.nodes.len())
}
