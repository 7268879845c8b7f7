//! Scores as sets of nodes. Few distinct values occur, so a sum over all nodes is a few word operations.

use smallvec::SmallVec;

use crate::state::{NodeSet, Slot, WORD};

/// A plugin's score for each feasible node.
#[derive(Clone, Debug)]
pub enum Scores {
    /// Every node has this score.
    Flat(i64),
    /// Distinct scores, each with its nodes. Together they hold every feasible node once.
    Levels(Vec<(i64, NodeSet)>),
}

impl Scores {
    pub(crate) fn from_nodes(scores: impl Iterator<Item = (Slot, i64)>) -> Self {
        Self::Levels(crate::state::layers(scores, |slot, nodes| nodes.insert(slot)))
    }

    pub fn at(&self, slot: Slot) -> i64 {
        match self {
            Self::Flat(score) => *score,
            Self::Levels(levels) => {
                levels.iter().find(|(_, nodes)| nodes.contains(slot)).map_or(0, |(score, _)| *score)
            }
        }
    }

    /// Gives 0 to the nodes of `zeros`, which were left out of a tally over `scored`.
    pub(crate) fn with_zeros(self, scored: NodeSet, zeros: NodeSet) -> Self {
        if zeros.is_empty() {
            return self;
        }
        let mut levels = match self {
            Self::Flat(score) => vec![(score, scored)],
            Self::Levels(levels) => levels,
        };
        merge_level(&mut levels, 0, zeros);
        Self::Levels(levels)
    }
}

fn merge_level(levels: &mut Vec<(i64, NodeSet)>, score: i64, nodes: NodeSet) {
    match levels.iter_mut().find(|(known, _)| *known == score) {
        Some((_, known)) => known.unite(&nodes),
        None => levels.push((score, nodes)),
    }
}

/// The sums so far, in the smallest form that holds them.
enum Sums {
    /// Every node has the same sum.
    Uniform(f64),
    /// Each cell is a sum and the nodes that have it. An addition to only some of a cell's nodes splits it.
    Cells(Vec<(f64, NodeSet)>),
    /// Indexed by slot.
    PerNode(Vec<f64>),
}

/// Does [`Tally::add_layers`] for one cell. The nodes that it must give up go to new cells at the end.
fn add_to_cell(cells: &mut Vec<(f64, NodeSet)>, at: usize, layers: &[(&NodeSet, f64)], otherwise: f64) {
    for (to, amount) in layers {
        let (sum, nodes) = &mut cells[at];
        if !nodes.intersects(to) {
            continue;
        }
        if nodes.is_subset(to) {
            *sum += amount;
            return;
        }
        let split = (*sum + amount, nodes.split_off(to));
        cells.push(split);
    }
    cells[at].0 += otherwise;
}

/// Adds up a plugin's raw score for some nodes, a set at a time, and then scales it to [`Scores`].
///
/// The sums are floats because PodTopologySpread's are. They hold exactly every integer that a plugin can reach.
pub(crate) struct Tally<'a> {
    nodes: &'a NodeSet,
    max_cells: usize,
    sums: Sums,
}

impl<'a> Tally<'a> {
    pub fn new(nodes: &'a NodeSet, max_cells: usize) -> Self {
        Self { nodes, max_cells, sums: Sums::Uniform(0.0) }
    }

    pub fn add(&mut self, to: &NodeSet, amount: f64) {
        self.add_layers([(to, amount)], 0.0);
    }

    /// Adds each amount to its nodes, and `otherwise` to the nodes of no layer. No node may be in two layers.
    pub fn add_layers<'b>(&mut self, layers: impl IntoIterator<Item = (&'b NodeSet, f64)>, otherwise: f64) {
        let matters = |(to, amount): &(&NodeSet, f64)| *amount != otherwise && self.nodes.intersects(to);
        let layers: SmallVec<[_; 4]> = layers.into_iter().filter(matters).collect();
        // The sums move on to the next form whenever the one that they have cannot take the addition.
        if let Sums::Uniform(sum) = &mut self.sums {
            match layers[..] {
                [] => *sum += otherwise,
                [(to, amount)] if self.nodes.is_subset(to) => *sum += amount,
                _ => self.sums = Sums::Cells(vec![(*sum, self.nodes.clone())]),
            }
        }
        if let Sums::Cells(cells) = &mut self.sums {
            if cells.len() * layers.len() <= self.max_cells {
                return (0..cells.len()).for_each(|at| add_to_cell(cells, at, &layers, otherwise));
            }
            let mut sums = vec![0.0; self.nodes.words().len() * WORD];
            cells.iter().for_each(|(sum, nodes)| nodes.iter().for_each(|slot| sums[slot] = *sum));
            self.sums = Sums::PerNode(sums);
        }
        if let Sums::PerNode(sums) = &mut self.sums {
            let mut rest = self.nodes.clone();
            for (to, amount) in layers {
                rest.split_off(to).iter().for_each(|slot| sums[slot] += amount);
            }
            if otherwise != 0.0 {
                rest.iter().for_each(|slot| sums[slot] += otherwise);
            }
        }
    }

    /// Rounds each sum, then maps it with `normalize(raw, lowest, highest)`.
    pub fn finish(self, normalize: impl Fn(i64, i64, i64) -> i64) -> Scores {
        let raw = |sum: f64| sum.round() as i64;
        let range = |sums: &mut dyn Iterator<Item = f64>| {
            let (low, high) =
                sums.fold((f64::MAX, f64::MIN), |(low, high), sum| (low.min(sum), high.max(sum)));
            (raw(low), raw(high))
        };
        match self.sums {
            Sums::Uniform(sum) => Scores::Flat(normalize(raw(sum), raw(sum), raw(sum))),
            Sums::Cells(cells) => {
                let (low, high) = range(&mut cells.iter().map(|(sum, _)| *sum));
                let mut levels = Vec::with_capacity(cells.len());
                for (sum, nodes) in cells {
                    merge_level(&mut levels, normalize(raw(sum), low, high), nodes);
                }
                Scores::Levels(levels)
            }
            Sums::PerNode(sums) => {
                let (low, high) = range(&mut self.nodes.iter().map(|slot| sums[slot]));
                Scores::from_nodes(
                    self.nodes.iter().map(|slot| (slot, normalize(raw(sums[slot]), low, high))),
                )
            }
        }
    }
}
