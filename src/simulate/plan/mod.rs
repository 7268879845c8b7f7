//! `plan`: which nodes to add, remove or replace, and which pods to move.
//!
//! A plan cannot say where pods go, because the scheduler decides that. So each of `grow`, `shrink`, `room` and
//! `upgrade` only proposes, by arithmetic and by transactions, and `proof` then plays the proposal as `simulate`
//! would, under several seeds. Nothing is offered that has not passed.
//!
//! `prices` says what a node costs, `obstacles` what may not be moved, and `cover` what no plan can beat.

mod cover;
mod grow;
mod obstacles;
mod prices;
mod proof;
mod room;
mod shrink;
mod upgrade;

use std::hash::Hash;

use serde::Serialize;

pub use grow::{Growth, Suppliers};
pub use obstacles::Obstacle;
pub use prices::Price;
pub use room::{Move, Room};
pub use shrink::Shrinkage;
pub use upgrade::{Pace, Upgrade};

use super::usage::pool_of;
use super::{Comparison, Warning};
use crate::model::{Map, Node, Str, ZONE_LABEL};

/// The answer of a `plan` command. Its JSON form is a stable interface.
#[derive(Serialize)]
pub struct Plan<T> {
    /// It does all that was asked. Otherwise `obstacles` says what is left undone, and why.
    pub complete: bool,
    #[serde(flatten)]
    pub actions: T,
    pub obstacles: Vec<Obstacle>,
    /// Those under which it was proved.
    pub seeds: Vec<u64>,
    pub warnings: Vec<Warning>,
    /// The cluster before and after, under the first seed.
    #[serde(skip)]
    pub map: Comparison,
}

/// Some new nodes of one type.
#[derive(Clone, Debug, Serialize)]
pub struct Addition {
    /// The name of the node that they copy.
    pub like: Str,
    pub count: usize,
    pub pool: Option<Str>,
    pub zone: Option<Str>,
}

impl Addition {
    fn of(model: &Node, count: usize) -> Self {
        Self {
            like: model.name.clone(),
            count,
            pool: pool_of(model),
            zone: model.labels.get(ZONE_LABEL).cloned(),
        }
    }
}

/// What a plan costs, and how far that could be from the best.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cost {
    pub cost: f64,
    /// No plan that passes the proof costs less.
    pub lower_bound: f64,
    /// By how much `cost` exceeds the bound. `None` if the bound is 0 and the cost is not.
    pub gap_percent: Option<f64>,
}

impl Cost {
    fn new(cost: f64, lower_bound: f64) -> Self {
        let lower_bound = lower_bound.min(cost);
        let gap_percent = match prices::is_less(lower_bound, cost) {
            false => Some(0.0),
            true => (lower_bound > 0.0).then(|| ((cost / lower_bound - 1.0) * 1000.0).ceil() / 10.0),
        };
        Self { cost: prices::rounded(cost), lower_bound: prices::rounded(lower_bound), gap_percent }
    }
}

/// Gathers the items that have the same key. The groups are in the order of their first items.
fn grouped<'a, T, K: Hash + Eq>(items: &'a [T], key_of: impl Fn(&'a T) -> K) -> Vec<Vec<&'a T>> {
    let (mut groups, mut positions) = (Vec::new(), Map::default());
    for item in items {
        let at = *positions.entry(key_of(item)).or_insert_with(|| {
            groups.push(Vec::new());
            groups.len() - 1
        });
        groups[at].push(item);
    }
    groups
}
