//! NodeResourcesFit and NodeResourcesBalancedAllocation, which share one cached column of scores.

mod column;
mod columns;
mod estimate;
mod fit;
mod kernel;
mod lanes;
mod loads;
mod scorer;
mod source;

pub(crate) use column::Leaderboard;
pub(crate) use columns::Columns;
pub use fit::Needs;
#[cfg(test)]
pub(crate) use fit::TOO_MANY_PODS;
pub(super) use scorer::percent;

use super::{Cycle, Declaration, Enabled, Filtering, Point, Reads, Scores, Scoring, Wake};
use crate::model::Kind;
use crate::state::NodeSet;
use scorer::{BalanceRule, Scorer};

pub(super) const FIT: Declaration = Declaration {
    name: "NodeResourcesFit",
    enabled: Enabled::ByDefault,
    pre_enqueue: None,
    filter: Some(Filtering {
        pre_filter: None,
        prepare: fit::prepare,
        reads: Reads::OwnNode,
        might_pass: Some(fit::might_pass),
    }),
    score: Some(Scoring { default_weight: 1, score: fit_scores }),
    other_points: &[Point::PreFilter, Point::PreScore, Point::PlacementScore],
    wakes: &[
        Wake::RoomFreed,
        // A class may back an extended resource that the nodes were found to lack.
        Wake::Object(&[Kind::DeviceClass], |waiter, _| !waiter.demand().requests.others.is_empty()),
    ],
};

pub(super) const BALANCED_ALLOCATION: Declaration = Declaration {
    name: "NodeResourcesBalancedAllocation",
    enabled: Enabled::ByDefault,
    pre_enqueue: None,
    filter: None,
    score: Some(Scoring { default_weight: 1, score: balance_scores }),
    other_points: &[Point::PreScore],
    wakes: &[],
};

// These score node by node, for `explain`. Scheduling reads the column instead, whenever it can hold the scores.

fn scorer<'a>(cycle: &Cycle<'a>, feasible: &NodeSet) -> Scorer<'a> {
    let rule = BalanceRule::of(&cycle.state.features);
    let mut scorer = Scorer::new(cycle.state.nodes.ledger(), cycle.profile, &cycle.pod.demand, rule);
    scorer.count_devices(cycle, feasible);
    scorer
}

fn fit_scores(cycle: &Cycle<'_>, feasible: &NodeSet) -> Option<Scores> {
    let scorer = scorer(cycle, feasible);
    Some(Scores::from_nodes(feasible.iter().map(|slot| (slot, scorer.fit(slot)))))
}

fn balance_scores(cycle: &Cycle<'_>, feasible: &NodeSet) -> Option<Scores> {
    let scorer = scorer(cycle, feasible);
    if scorer.balanced.is_empty() {
        return None;
    }
    Some(Scores::from_nodes(feasible.iter().map(|slot| (slot, scorer.balanced(slot)))))
}
