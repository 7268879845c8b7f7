//! Finding a node with the highest total, without adding up every node's scores.

use std::cmp::Reverse;

use crate::model::Str;
use crate::plugins::node_resources::Leaderboard;
use crate::plugins::{self, Cycle, Plugin, Point, Scores};
use crate::state::{NodeSet, Slot};

/// One plugin's weighted scores, highest first.
type Levels = Vec<(i64, NodeSet)>;

/// Branch and bound over each plugin's levels, ending in a search of the resource column.
struct Search<'a, 'b> {
    board: &'a mut Leaderboard<'b>,
    column_ceiling: i64,
    /// Breaks ties. It is drawn once, so that how much a cache lets the search skip cannot sway later draws.
    draw: u64,
    best: Option<(i64, Slot)>,
}

impl Search<'_, '_> {
    fn descend(&mut self, plugins: &[Levels], nodes: &NodeSet, sum: i64, is_top: bool) {
        let unit = self.board.unit;
        let Some((levels, rest)) = plugins.split_first() else {
            let floor = self.best.map_or(0, |(best, _)| (best - sum).div_euclid(unit.max(1)));
            let found = self.board.best(nodes, if unit == 0 { 0 } else { floor }, self.draw);
            let total = found.map(|(slot, score)| (sum + score * unit, slot));
            self.best =
                total.filter(|(total, _)| self.best.is_none_or(|(best, _)| *total > best)).or(self.best);
            return;
        };
        let ceiling = self.column_ceiling
            + rest.iter().filter_map(|levels| levels.first()).map(|(top, _)| top).sum::<i64>();
        for (score, level) in levels {
            if self.best.is_some_and(|(best, _)| sum + score + ceiling <= best) {
                break;
            }
            // Every level lies within the feasible nodes, so the first plugin needs no intersection.
            if is_top {
                self.descend(rest, level, sum + score, false);
            } else if level.intersects(nodes) {
                self.descend(rest, &level.and(nodes), sum + score, false);
            }
        }
    }
}

/// `bonus` is what the extenders add.
pub(super) fn best_node(
    cycle: &Cycle<'_>,
    board: &mut Leaderboard<'_>,
    feasible: &NodeSet,
    bonus: Option<Scores>,
    random: &mut fastrand::Rng,
) -> Option<Slot> {
    let is_in_column = |plugin| {
        board.unit != 0
            && matches!(plugin, Plugin::NodeResourcesFit | Plugin::NodeResourcesBalancedAllocation)
    };
    let separate = cycle.profile.at(Point::Score).iter().filter(|plugin| !is_in_column(**plugin));
    let scored = separate.filter_map(|plugin| {
        Some((plugins::score(*plugin, cycle, feasible)?, cycle.profile.weight(*plugin)))
    });
    let mut plugins: Vec<Levels> = Vec::new();
    for (scores, weight) in scored.chain(bonus.map(|scores| (scores, 1))) {
        // A score that every node shares cannot change the winner.
        if let Scores::Levels(mut levels) = scores
            && levels.len() > 1
        {
            levels.iter_mut().for_each(|(score, _)| *score *= weight);
            levels.sort_unstable_by_key(|(score, _)| Reverse(*score));
            plugins.push(levels);
        }
    }
    let column_ceiling = board.ceiling() * board.unit;
    let mut search = Search { board, column_ceiling, draw: random.u64(..), best: None };
    cycle.timed(Point::Score, Plugin::NodeResourcesFit, || search.descend(&plugins, feasible, 0, true));
    search.best.map(|(_, slot)| slot)
}

/// A feasible node with each plugin's weighted score.
#[derive(Clone, Debug)]
pub struct Ranked {
    pub node: Str,
    pub total: i64,
    pub scores: Vec<(Plugin, i64)>,
}

/// Every feasible node, best first.
pub fn rank(cycle: &Cycle<'_>, feasible: &NodeSet) -> Vec<Ranked> {
    let opinions = cycle
        .profile
        .at(Point::Score)
        .iter()
        .filter_map(|p| Some((*p, plugins::score(*p, cycle, feasible)?)));
    let opinions: Vec<_> = opinions.collect();
    let ranked = feasible.iter().map(|slot| {
        let scores: Vec<_> = opinions
            .iter()
            .map(|(plugin, scores)| (*plugin, scores.at(slot) * cycle.profile.weight(*plugin)))
            .collect();
        Ranked {
            node: cycle.state.nodes.name(slot).clone(),
            total: scores.iter().map(|(_, score)| score).sum(),
            scores,
        }
    });
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_by(|a, b| b.total.cmp(&a.total).then_with(|| a.node.cmp(&b.node)));
    ranked
}
