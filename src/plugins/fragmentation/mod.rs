//! Fragmentation: prefers the node, and the device on it, where a pod strands the least GPU.
//!
//! GPU is stranded when it is free and the pods to come cannot use it, because what is left of a card is too small or
//! its node is out of CPU or memory. The `mix` of GPU pods that are running stands in for the pods to come. From it,
//! `scrap` tells how much of one card's remainder will never be filled, and `outlook` how much of a node's. `survey`
//! keeps all that current. A node scores by how much the pod would add to its waste.
//!
//! Going where the waste grows least is the idea of Fragmentation Gradient Descent (Weng and others, USENIX ATC 2023).
//! That measures waste against the next pod alone, while this estimates how the node will end up.

mod mix;
mod outlook;
mod scrap;
mod survey;

use std::cell::{OnceCell, RefCell, RefMut};
use std::rc::Rc;

use super::dynamic_resources::gpu_portions;
use super::dynamic_resources::gpus::{Portion, names_gpus};
use super::{Cycle, Declaration, Enabled, Plugin, Point, Profile, Scores, Scoring};
use crate::model::{Map, Resources};
use crate::state::{NodeSet, State};
use scrap::ScrapTable;
use survey::Survey;

pub(super) const PLUGIN: Declaration = Declaration {
    name: "Fragmentation",
    enabled: Enabled::OnRequest,
    pre_enqueue: None,
    filter: None,
    score: Some(Scoring { default_weight: 1, score }),
    other_points: &[Point::PreScore],
    wakes: &[],
};

/// All that the plugin keeps from one pod to the next. It follows from the state alone, so it cannot change a decision.
#[derive(Default)]
pub(crate) struct Cache(OnceCell<RefCell<Survey>>);

impl Cache {
    /// The survey is made at first use, so that an engine without the plugin never pays for it.
    fn current_survey(&self, state: &State) -> RefMut<'_, Survey> {
        let mut survey = self.0.get_or_init(RefCell::default).borrow_mut();
        survey.catch_up(state);
        survey
    }
}

/// The extended resources that are GPUs, with their amounts.
fn gpu_resources(resources: &Resources) -> impl Iterator<Item = (&str, i64)> {
    let gpus = resources.others.iter().filter(|(name, _)| names_gpus(name));
    gpus.map(|(name, amount)| (name.as_str(), *amount))
}

/// Whether the profile scores by this plugin, in which case it also has its devices chosen by it.
pub(super) fn is_on(profile: &Profile) -> bool {
    profile.runs(Point::Score, Plugin::Fragmentation)
}

/// What the allocator needs to choose among a node's devices, if the profile has this plugin.
pub(super) fn scrap_table(state: &State, profile: &Profile, cache: &Cache) -> Option<Rc<ScrapTable>> {
    is_on(profile).then(|| Rc::clone(&cache.current_survey(state).outlook().scrap))
}

/// The nodes, grouped by how much GPU the pod would take there, by its claims and its extended resources together.
fn nodes_by_portion(cycle: &Cycle<'_>, nodes: &NodeSet) -> Vec<(Portion, NodeSet)> {
    let mut groups = gpu_portions(cycle, nodes);
    for (name, count) in gpu_resources(&cycle.pod.demand.requests) {
        // Where a node does not list the resource, a claim stands in for it and has been counted already.
        let allocatable = &cycle.state.nodes.ledger().account(name).allocatable;
        let listing: NodeSet = nodes.iter().filter(|slot| allocatable[*slot] > 0).collect();
        for at in 0..groups.len() {
            let (mut portion, nodes) = (groups[at].0.clone(), groups[at].1.split_off(&listing));
            portion.add_whole(count);
            groups.push((portion, nodes));
        }
        groups.retain(|(_, nodes)| !nodes.is_empty());
    }
    groups
}

fn score(cycle: &Cycle<'_>, feasible: &NodeSet) -> Option<Scores> {
    let survey = cycle.caches.fragmentation.current_survey(cycle.state);
    let with_gpus = feasible.and(survey.nodes_with_free_gpu());
    if with_gpus.is_empty() {
        return None;
    }
    let (outlook, requests) = (survey.outlook(), &cycle.pod.demand.requests);
    let mut growths = Vec::with_capacity(with_gpus.len());
    for (portion, nodes) in nodes_by_portion(cycle, &with_gpus) {
        // Many nodes have just the same room, above all the idle ones.
        let mut by_room = Map::default();
        for (slot, room) in nodes.iter().filter_map(|slot| Some((slot, survey.room(slot)?))) {
            let growth =
                by_room.entry(room).or_insert_with(|| outlook.growth_of_waste(room, requests, &portion));
            growths.push((slot, *growth));
        }
    }
    // A node with no GPU free has none to strand.
    let without_gpus = feasible.minus(&with_gpus);
    let elsewhere = if without_gpus.is_empty() { f32::INFINITY } else { 0.0 };
    let least = growths.iter().map(|(_, growth)| *growth).fold(elsewhere, f32::min);
    let scores = growths.iter().map(|(slot, growth)| (*slot, points(growth - least)));
    Some(Scores::from_nodes(scores.chain(without_gpus.iter().map(|slot| (slot, points(-least))))))
}

/// The score of a node that strands so many GPUs more than the best. Most choices differ by hundredths of a GPU, so
/// the square root spends the hundred points where they are needed.
fn points(excess: f32) -> i64 {
    (100.0 * (1.0 - excess.sqrt())).max(0.0) as i64
}
