//! ImageLocality: prefers nodes that already hold the pod's images, the more so the commoner they are.

use super::{Cycle, Scores, Tally};
use crate::state::NodeSet;

const LOWEST: i64 = 23 << 20;
const HIGHEST_PER_CONTAINER: i64 = 1000 << 20;

pub fn score(cycle: &Cycle<'_>, feasible: &NodeSet) -> Scores {
    let nodes = &cycle.state.nodes;
    let mut tally = Tally::new(feasible, cycle.tuning.max_cells);
    for image in cycle.pod.images.iter().filter_map(|name| nodes.image(name)) {
        let share = image.holders.len() as f64 / nodes.len() as f64;
        tally.add(&image.holders.to_set(), (image.bytes as f64 * share).trunc());
    }
    let highest = HIGHEST_PER_CONTAINER * cycle.pod.images.len().max(1) as i64;
    tally.finish(|raw, _, _| 100 * (raw.clamp(LOWEST, highest) - LOWEST) / (highest - LOWEST))
}
