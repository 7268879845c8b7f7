//! Tries each proposed fix on all the replicas that are waiting. One that has not worked is never offered.

use std::mem::discriminant;
use std::sync::Arc;

use super::fixes::{Edit, Fix, NEW_NODE, tidy};
use crate::engine::{Engine, Verdict};
use crate::model::{Change, Key, Node, Object, Pod, Str, ZONE_LABEL};
use crate::simulate::cluster::NOW;
use crate::simulate::what_if::copy_of;

const MAX_FIXES: usize = 3;
/// How many fixes that help only some replicas are tried before the search for a better one is given up.
const MAX_PARTIAL: usize = 6;
const MAX_ZONES: usize = 6;

/// What came of one proposal.
pub(super) struct Outcome {
    /// Where the first replica went.
    pub node: Str,
    pub placed: usize,
    /// The model of each node that had to be added.
    pub added: Vec<Str>,
}

/// Whether the pod could go to the one node that was asked about.
fn fits_on(engine: &mut Engine, pod: &Pod, name: &str) -> bool {
    let fits = engine.inspect(pod, |filters| {
        let slot = filters.cycle.state.nodes.slot(name);
        slot.is_some_and(|slot| filters.trial(slot).verdict().is_none())
    });
    fits == Ok(true)
}

/// Places the pods one after another until one does not fit, and takes them all back.
fn place_all(engine: &mut Engine, pods: Vec<Pod>) -> Option<Outcome> {
    let mut transaction = engine.transaction(NOW);
    let mut nodes = pods.into_iter().map_while(|pod| match transaction.place(&Arc::new(pod), None) {
        Verdict::Node(node) => Some(node),
        _ => None,
    });
    let node = nodes.next()?;
    Some(Outcome { node, placed: 1 + nodes.count(), added: Vec::new() })
}

/// Adds a node like `model`, with the pods that DaemonSets would put on it.
fn add_copy(fork: &mut Engine, model: &Node, name: Str) {
    let nodes = &fork.state().nodes;
    let residents = nodes.slot(&model.name).map_or(&[][..], |slot| nodes.residents(slot));
    let daemons: Vec<_> = residents
        .iter()
        .map(|resident| Arc::clone(&resident.pod))
        .filter(|pod| pod.owner_kind() == "DaemonSet")
        .collect();
    fork.apply(Change::Upsert(Object::Node(Arc::new(copy_of(model, name.clone())))), NOW);
    for daemon in daemons {
        let key = Key::new(daemon.key.namespace.clone(), format!("{}-{name}", daemon.key.name));
        fork.apply(Change::Upsert(Object::Pod(Arc::new(Pod { key, ..daemon.placed_on(&name) }))), NOW);
    }
}

/// The model, and one node like it from each other zone, since a spread may need room in all of them.
fn models_across_zones(engine: &Engine, model: &Arc<Node>) -> Vec<Arc<Node>> {
    let mut models = vec![Arc::clone(model)];
    for (_, node) in engine.state().nodes.iter() {
        let is_new_zone =
            models.iter().all(|known| known.labels.get(ZONE_LABEL) != node.labels.get(ZONE_LABEL));
        if is_new_zone && node.allocatable == model.allocatable && models.len() < MAX_ZONES {
            models.push(Arc::clone(node));
        }
    }
    models
}

fn best_node(fork: &mut Engine, pod: &Pod) -> Option<Str> {
    match fork.preview(pod) {
        Verdict::Node(node) => Some(node),
        _ => None,
    }
}

/// Places the pods on a fork that has one new node already, and adds another whenever that lets one more in.
fn place_with_new_nodes(mut fork: Engine, pods: Vec<Pod>, model: &Arc<Node>) -> Option<Outcome> {
    let models = models_across_zones(&fork, model);
    let mut outcome =
        Outcome { node: best_node(&mut fork, &pods[0])?, placed: 0, added: vec![model.name.clone()] };
    for pod in pods {
        let mut node =
            if outcome.placed == 0 { Some(outcome.node.clone()) } else { best_node(&mut fork, &pod) };
        for model in &models {
            if node.is_none() {
                // A node that does not help is replaced by the next, which takes its name.
                add_copy(&mut fork, model, format!("{NEW_NODE}-{}", outcome.added.len() + 1).into());
                node = best_node(&mut fork, &pod);
                outcome.added.extend(node.is_some().then(|| model.name.clone()));
            }
        }
        let Some(node) = node else { break };
        fork.apply(Change::Upsert(Object::Pod(Arc::new(pod.placed_on(&node)))), NOW);
        outcome.placed += 1;
    }
    Some(outcome)
}

fn try_out(engine: &mut Engine, pods: &[Arc<Pod>], edits: &[Edit], only: Option<&str>) -> Option<Outcome> {
    let edited = |pod: &Arc<Pod>| {
        let mut pod = Pod::clone(pod);
        let nodes: Vec<_> = edits.iter().filter_map(|edit| edit.apply(&mut pod)).collect();
        (pod, nodes)
    };
    let (first, nodes) = edited(&pods[0]);
    let mut fork = (!nodes.is_empty()).then(|| engine.fork());
    let model =
        edits.iter().find_map(|edit| if let Edit::AddNodeLike(model) = edit { Some(model) } else { None });
    let engine = fork.as_mut().unwrap_or(engine);
    match model {
        Some(model) => add_copy(engine, model, NEW_NODE.into()),
        None => {
            nodes.into_iter().for_each(|node| engine.apply(Change::Upsert(Object::Node(Arc::new(node))), NOW))
        }
    }
    if engine.gate(&first).is_some() || only.is_some_and(|name| !fits_on(engine, &first, name)) {
        return None;
    }
    // Most proposals fail on the first pod, so the others are not edited until it is known to fit.
    if pods.len() > 1 {
        best_node(engine, &first)?;
    }
    let all = pods.iter().map(|pod| edited(pod).0).collect();
    let outcome = match model {
        Some(model) => place_with_new_nodes(fork?, all, model),
        None => place_all(engine, all),
    }?;
    Some(Outcome { node: only.map_or(outcome.node, Str::new), ..outcome })
}

/// A request that is low enough for one replica is seldom low enough for all. This looks for one that is.
fn lower_for_all(engine: &mut Engine, pods: &[Arc<Pod>], edits: &[Edit]) -> Option<(Vec<Edit>, Outcome)> {
    if !edits.iter().any(|edit| matches!(edit, Edit::Request(..))) {
        return None;
    }
    // The room that was found for one replica is shared among more and more of them.
    let mut try_sharing = |ways: usize| {
        let mut shared = edits.to_vec();
        for edit in &mut shared {
            if let Edit::Request(name, amount) = edit {
                *amount = Some(tidy(name, *amount / ways as i64)).filter(|amount| *amount > 0)?;
            }
        }
        let outcome = try_out(engine, pods, &shared, None).filter(|outcome| outcome.placed == pods.len())?;
        Some((shared, outcome))
    };
    let (mut too_few, mut enough) = (1_usize, pods.len());
    let mut best = try_sharing(enough)?;
    while too_few + 1 < enough {
        let middle = too_few.midpoint(enough);
        match try_sharing(middle) {
            Some(better) => (best, enough) = (better, middle),
            None => too_few = middle,
        }
    }
    Some(best)
}

/// Whether `edits` does all that `known` does, so that offering both would be no help.
fn includes(edits: &[Edit], known: &[Edit]) -> bool {
    known.iter().all(|known| edits.iter().any(|edit| discriminant(edit) == discriminant(known)))
}

/// The smallest proposals that work. Those that place only some of the pods come last.
pub(super) fn verify(
    engine: &mut Engine,
    pods: &[Arc<Pod>],
    mut proposals: Vec<Vec<Edit>>,
    only: Option<&str>,
) -> Vec<Fix> {
    if !pods[0].gates().is_empty() {
        proposals.iter_mut().for_each(|edits| edits.insert(0, Edit::RemoveGates));
    }
    proposals.sort_by_key(|edits| edits.iter().map(Edit::size).sum::<usize>());
    proposals.dedup();
    let (mut whole, mut partial): (Vec<Fix>, Vec<Fix>) = Default::default();
    for edits in proposals.into_iter().filter(|edits| !edits.is_empty()) {
        let is_stale = partial.len() >= MAX_PARTIAL && partial.iter().any(|fix| includes(&edits, &fix.edits));
        if whole.len() == MAX_FIXES || is_stale || whole.iter().any(|fix| includes(&edits, &fix.edits)) {
            continue;
        }
        let Some(outcome) = try_out(engine, pods, &edits, only) else { continue };
        if outcome.placed == pods.len() {
            whole.push(Fix::new(edits, outcome));
        } else if let Some((edits, outcome)) = lower_for_all(engine, pods, &edits) {
            whole.push(Fix::new(edits, outcome));
        } else {
            partial.push(Fix::new(edits, outcome));
        }
    }
    partial.sort_by_key(|fix| std::cmp::Reverse(fix.places));
    for fix in partial {
        if whole.len() < MAX_FIXES && !whole.iter().any(|known| includes(&fix.edits, &known.edits)) {
            whole.push(fix);
        }
    }
    whole
}
