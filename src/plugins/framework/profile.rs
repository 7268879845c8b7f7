//! One scheduler name, with the plugins that run for it at each extension point.

use super::{PluginArgs, PluginSet, Point};
use crate::model::Str;
use crate::plugins::Plugin;

/// A profile of the configuration, with every default filled in. A pod chooses one by its `schedulerName`.
#[derive(Clone, Debug)]
pub struct Profile {
    pub name: Str,
    pub args: PluginArgs,
    /// `percentageOfNodesToScore`, where 0 lets it follow the size of the cluster.
    percentage_of_nodes: usize,
    /// Indexed by [`Point`].
    points: [Lineup; Point::COUNT],
    /// Indexed by [`Plugin`]. It is 0 for one that does not score.
    weights: [i64; Plugin::ALL.len()],
}

/// The plugins at one point.
#[derive(Clone, Debug, Default)]
struct Lineup {
    in_order: Vec<Plugin>,
    set: PluginSet,
}

impl Profile {
    /// A profile that has no plugins yet.
    pub(crate) fn new(name: Str, args: PluginArgs, percentage_of_nodes: usize) -> Self {
        Self { name, args, percentage_of_nodes, points: Default::default(), weights: [0; Plugin::ALL.len()] }
    }

    /// Has the plugin run at the point, after those that are already there. The weight matters only at Score.
    pub(crate) fn enable(&mut self, point: Point, plugin: Plugin, weight: i64) {
        let lineup = &mut self.points[point as usize];
        lineup.in_order.push(plugin);
        lineup.set = lineup.set.with(plugin);
        if point == Point::Score {
            self.weights[plugin as usize] = weight;
        }
    }

    /// The plugins that run at a point, in order.
    pub fn at(&self, point: Point) -> &[Plugin] {
        &self.points[point as usize].in_order
    }

    pub(super) fn set_at(&self, point: Point) -> PluginSet {
        self.points[point as usize].set
    }

    pub fn runs(&self, point: Point, plugin: Plugin) -> bool {
        self.set_at(point).contains(plugin)
    }

    pub fn weight(&self, plugin: Plugin) -> i64 {
        self.weights[plugin as usize]
    }

    /// How many feasible nodes an extender is sent. Our own plugins always look at every node.
    pub(crate) fn sample_size(&self, nodes: usize) -> usize {
        let adaptive = 50usize.saturating_sub(nodes / 125).max(5);
        let percentage = if self.percentage_of_nodes == 0 { adaptive } else { self.percentage_of_nodes };
        (nodes * percentage / 100).max(100)
    }
}
