//! ImageLocality: prefers nodes that already hold the pod's images, the more so the commoner they are.

use smallvec::SmallVec;

use super::{Cycle, Declaration, Enabled, Scores, Scoring, Tally};
use crate::model::Release;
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
    let (nodes, pod, release) = (&cycle.state.nodes, cycle.pod, cycle.state.features.release);
    // Images that are mounted as volumes count from 1.36, and raise the highest sum from 1.37.
    let mounted = if release >= Release::v1(36) { &pod.image_volumes[..] } else { &[] };
    let wanted = pod.images.len() + if release >= Release::v1(37) { mounted.len() } else { 0 };
    let mut tally = Tally::new(feasible, cycle.tuning.max_cells);
    // Any number of containers may run one image, and it counts once for each of them.
    let mut held: SmallVec<[_; 4]> =
        pod.images.iter().chain(mounted).filter_map(|name| Some((name, nodes.image(name)?))).collect();
    held.sort_unstable_by_key(|(name, _)| *name);
    for uses in held.chunk_by(|(a, _), (b, _)| a == b) {
        let (_, image) = uses[0];
        let share = image.holders.len() as f64 / nodes.len() as f64;
        tally.add(&image.holders.to_set(), (image.bytes as f64 * share).trunc() * uses.len() as f64);
    }
    let highest = HIGHEST_PER_CONTAINER * wanted.max(1) as i64;
    tally.finish(|raw, _, _| 100 * (raw.clamp(LOWEST, highest) - LOWEST) / (highest - LOWEST))
}
