//! ImageLocality: prefers nodes that already hold the pod's images, the more so the commoner they are.

use smallvec::SmallVec;

use super::{Cycle, Declaration, Enabled, Scores, Scoring, Tally};
use crate::state::NodeSet;

pub(super) const PLUGIN: Declaration = Declaration {
    name: "ImageLocality",
    enabled: Enabled::ByDefault,
    pre_enqueue: None,
    filter: None,
    score: Some(Scoring { default_weight: 1, score: |cycle, feasible| Some(score(cycle, feasible)) }),
    other_points: &[],
    wakes: &[],
};

/// A node with up to this many bytes of the images scores 0.
const LOWEST: i64 = 23 << 20;
/// A node with this many bytes for each container scores 100.
const HIGHEST_PER_CONTAINER: i64 = 1000 << 20;

fn score(cycle: &Cycle<'_>, feasible: &NodeSet) -> Scores {
    let nodes = &cycle.state.nodes;
    let mut tally = Tally::new(feasible, cycle.tuning.max_cells);
    // Any number of containers may run one image, and it counts once for each of them.
    let mut held: SmallVec<[_; 4]> =
        cycle.pod.images.iter().filter_map(|name| Some((name, nodes.image(name)?))).collect();
    held.sort_unstable_by_key(|(name, _)| *name);
    for uses in held.chunk_by(|(a, _), (b, _)| a == b) {
        let (_, image) = uses[0];
        let share = image.holders.len() as f64 / nodes.len() as f64;
        tally.add(&image.holders.to_set(), (image.bytes as f64 * share).trunc() * uses.len() as f64);
    }
    let highest = HIGHEST_PER_CONTAINER * cycle.pod.images.len().max(1) as i64;
    tally.finish(|raw, _, _| 100 * (raw.clamp(LOWEST, highest) - LOWEST) / (highest - LOWEST))
}
