//! NodeResourcesFit and NodeResourcesBalancedAllocation, which share one cached column of scores.

mod column;
mod fit;
mod kernel;
mod scorer;

pub use column::{Column, Columns};
pub use fit::Needs;
pub(super) use fit::prepare;

use super::{Cycle, Scores};
use crate::config::Plugin;
use crate::state::NodeSet;
use scorer::{BalanceRule, Scorer};

/// One plugin's scores, node by node. Scheduling reads the column instead.
pub(super) fn score(plugin: Plugin, cycle: &Cycle<'_>, feasible: &NodeSet) -> Option<Scores> {
    let rule = BalanceRule::of(&cycle.state.features);
    let scorer = Scorer::new(cycle.state.nodes.ledger(), cycle.profile, &cycle.pod.demand, rule);
    let is_fit = plugin == Plugin::NodeResourcesFit;
    let of = |slot| (slot, if is_fit { scorer.fit(slot) } else { scorer.balanced(slot) });
    (is_fit || !scorer.balanced.is_empty()).then(|| Scores::from_nodes(feasible.iter().map(of)))
}
