//! Remembers each node's verdict on a set of claims, until its devices change.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use smallvec::SmallVec;

use super::allocator::Problem;
use super::budget::Budget;
use super::census::Census;
use super::extended::Backed;
use super::gpus::Portion;
use super::selectors::Selectors;
use crate::model::{DeviceDemand, DeviceRules, DeviceTraits, ExtendedRequests, Interned, Map, Reach, Str};
use crate::state::{NodeSet, Slot, State, WideChange};

/// A shape takes a few bits for each node.
const MAX_SHAPES: usize = 1024;
const MAX_SELECTOR_BYTES: usize = 64 << 20;

/// All that the plugin keeps from one pod to the next. None of it can change a decision.
#[derive(Default)]
pub struct Cache {
    pub(super) selectors: Selectors,
    shapes: RefCell<Map<Shape, Rc<RefCell<Known>>>>,
    /// By class.
    pub(super) censuses: RefCell<Map<Str, Census>>,
    uses: Cell<u64>,
}

/// All that a verdict depends on, besides the node, the classes and the devices. Replicas have the same shape.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub rules: DeviceRules,
    pub demands: SmallVec<[Interned<DeviceDemand>; 2]>,
    /// Both are empty unless the pod asks for an extended resource that a class backs.
    pub containers: Option<Interned<ExtendedRequests>>,
    pub backed: Vec<Backed>,
    /// The profile runs the Fragmentation plugin, so each search also notes how much GPU its solution takes.
    pub measures_gpus: bool,
}

/// What the search for devices came to on one node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    /// With the raw score of the alternatives that the pod would get.
    Fits(i64),
    NoFit,
    InvalidPools,
    TooLong,
    /// The text names the claim, so it is worked out again when it is needed.
    Error,
}

/// What is known about one shape.
#[derive(Default)]
pub(super) struct Known {
    last_use: u64,
    /// Keyed by which of the shape's backed resources a node lacks.
    pub problems: Map<Vec<bool>, Rc<Problem>>,
    pub judged: Judged,
    /// Each judged node is in one of these sets.
    pub verdicts: Vec<(Verdict, NodeSet)>,
    /// How much GPU the shape takes on each judged node where it takes any, if it [`Shape::measures_gpus`].
    pub portions: Vec<(Portion, NodeSet)>,
}

/// The nodes for which a cached answer is still right.
#[derive(Default)]
pub(crate) struct Judged {
    pub nodes: NodeSet,
    /// How far the state's two logs have been read.
    position: u64,
    wide_stamp: u64,
}

impl Judged {
    /// Takes out the nodes whose devices have changed, unless only in the use of devices that cannot be selected.
    pub fn catch_up(&mut self, state: &State, may_select: impl Fn(&Interned<DeviceTraits>) -> bool) {
        let (log, wide_log) = (state.supply_log(), state.devices.wide_log());
        let logs = log.since(self.position).zip(wide_log.since(self.wide_stamp));
        (self.position, self.wide_stamp) = (log.position(), wide_log.stamp());
        let Some((changed, wide_changes)) = logs else {
            self.nodes = NodeSet::default();
            return;
        };
        changed.for_each(|slot| self.nodes.remove(slot));
        for change in wide_changes {
            if self.nodes.is_empty() {
                return;
            }
            let reach = match change {
                WideChange::Use { traits, .. } if !may_select(traits) => continue,
                WideChange::Use { reach, .. } | WideChange::Supply(reach) => reach,
                WideChange::Health => &Reach::AllNodes,
            };
            match reach {
                Reach::Selected(selector) => self.nodes.subtract(&state.nodes.matching_any(selector)),
                Reach::Node(_) | Reach::AllNodes => self.nodes = NodeSet::default(),
            }
        }
    }
}

/// Adds the node to the set of those that have this answer.
fn file_under<T: PartialEq>(sets: &mut Vec<(T, NodeSet)>, answer: T, slot: Slot) {
    match sets.iter_mut().find(|(known, _)| *known == answer) {
        Some((_, nodes)) => nodes.insert(slot),
        None => sets.push((answer, [slot].into_iter().collect())),
    }
}

impl Known {
    pub fn verdict(&self, slot: Slot) -> Option<Verdict> {
        self.verdicts.iter().find(|(_, nodes)| nodes.contains(slot)).map(|(verdict, _)| *verdict)
    }

    pub fn record(&mut self, slot: Slot, verdict: Verdict, portion: Portion) {
        self.judged.nodes.insert(slot);
        file_under(&mut self.verdicts, verdict, slot);
        if !portion.is_empty() {
            file_under(&mut self.portions, portion, slot);
        }
    }

    fn catch_up(&mut self, state: &State) {
        if !self.problems.values().all(|problem| problem.is_current(&state.devices)) {
            self.problems.clear();
            self.judged = Judged::default();
        }
        let (problems, budget) = (&self.problems, Budget::one_slice());
        self.judged.catch_up(state, |traits| problems.values().any(|it| it.may_select(traits, &budget)));
        for (_, nodes) in &mut self.verdicts {
            nodes.intersect(&self.judged.nodes);
        }
        self.portions.retain_mut(|(_, nodes)| {
            nodes.intersect(&self.judged.nodes);
            !nodes.is_empty()
        });
    }
}

impl Cache {
    /// What is known about the shape, less whatever the state has since outdated.
    pub(super) fn known(&self, shape: &Shape, state: &State) -> Rc<RefCell<Known>> {
        let mut shapes = self.shapes.borrow_mut();
        if self.selectors.bytes() > MAX_SELECTOR_BYTES {
            // Problems hold on to their selectors, so they must go too.
            self.selectors.clear();
            self.censuses.take();
            shapes.clear();
        }
        self.uses.update(|uses| uses + 1);
        if shapes.len() >= MAX_SHAPES {
            let oldest_kept = self.uses.get() - MAX_SHAPES as u64 / 2;
            shapes.retain(|_, known| known.borrow().last_use >= oldest_kept);
        }
        let known = match shapes.get(shape) {
            Some(known) => Rc::clone(known),
            None => Rc::clone(shapes.entry(shape.clone()).or_default()),
        };
        known.borrow_mut().last_use = self.uses.get();
        known.borrow_mut().catch_up(state);
        known
    }
}
