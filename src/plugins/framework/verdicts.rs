//! Remembers which nodes can supply a set of claims, until their volumes change.

use std::cell::RefCell;
use std::hash::Hash;

use crate::model::Map;
use crate::state::{NodeSet, Slot, State};

/// Each entry is two bits for each node.
const MAX_SHAPES: usize = 256;

/// The verdicts for one shape. A node in neither set has not been judged since it last changed.
#[derive(Default)]
struct Known {
    /// How far into the log of changed supplies this is up to date.
    position: u64,
    passing: NodeSet,
    failing: NodeSet,
}

/// A cache of yes or no for each node, so that a pod's replicas judge only the nodes that have changed.
///
/// `Shape` is all that a verdict depends on, besides the node and its supplies.
pub(crate) struct Verdicts<Shape>(RefCell<Map<Shape, Known>>);

impl<Shape> Default for Verdicts<Shape> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<Shape: Clone + Eq + Hash> Verdicts<Shape> {
    /// The nodes that fail among `nodes`. `judge` is asked only about those with no current verdict,
    /// and answers `None` to give up on the rest.
    pub fn failing(
        &self,
        shape: &Shape,
        state: &State,
        nodes: &NodeSet,
        mut judge: impl FnMut(Slot) -> Option<bool>,
    ) -> NodeSet {
        let mut shapes = self.0.borrow_mut();
        if shapes.len() >= MAX_SHAPES && !shapes.contains_key(shape) {
            shapes.clear();
        }
        let known = shapes.entry(shape.clone()).or_default();
        match state.supply_log().since(known.position) {
            Some(changed) => changed.for_each(|slot| {
                known.passing.remove(slot);
                known.failing.remove(slot);
            }),
            None => *known = Known::default(),
        }
        known.position = state.supply_log().position();
        for slot in nodes.minus(&known.passing).minus(&known.failing).iter() {
            let Some(passes) = judge(slot) else { break };
            if passes { known.passing.insert(slot) } else { known.failing.insert(slot) }
        }
        nodes.and(&known.failing)
    }
}
