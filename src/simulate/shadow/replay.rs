//! Cuts a small snapshot out of the cluster, and proves that it shows the same disagreement.
//!
//! Few rules read more than one node, so the smallest cut is tried first, and each is loaded as `explain` would
//! load it.

use std::sync::Arc;
use std::time::Duration;

use serde::ser::{Error, Serialize, SerializeMap, Serializer};
use serde_json::{Value, json};

use super::appraisal::{Intent, Kin};
use super::archive::Archive;
use super::excerpt::Excerpt;
use super::findings::names;
use crate::engine::{Engine, Options};
use crate::model::{Change, Object, Pod, Set, Str};
use crate::simulate::{Cluster, Collection, Inventory, ReadKind, Snapshot};
use crate::state::{NodeSet, Slot};

const MAX_NODES: usize = 64;
const MAX_BYTES: usize = 1 << 20;
/// A spread constraint compares a domain with the emptiest, so this many that hold none of the pod's kin are kept.
const EMPTY_DOMAINS: usize = 4;

/// How well a snapshot repeats what was seen in the whole cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Fidelity {
    /// The outcome depends on more of the cluster than a small snapshot holds.
    Partial,
    /// The verdict is the same, but a count or a score differs.
    SameVerdict,
    Exact,
}

impl Fidelity {
    pub(super) fn of(has_same_verdict: bool, has_same_numbers: bool) -> Self {
        match (has_same_verdict, has_same_numbers) {
            (false, _) => Self::Partial,
            (true, false) => Self::SameVerdict,
            (true, true) => Self::Exact,
        }
    }

    pub(super) fn of_intents(seen: &Intent, replayed: &Intent) -> Self {
        match (seen, replayed) {
            (Intent::Place(_), Intent::Place(_)) | (Intent::Wait(_), Intent::Wait(_)) => Self::Exact,
            (Intent::Preempt { victims, .. }, Intent::Preempt { victims: again, .. }) => {
                Self::of(true, names(victims) == names(again))
            }
            _ => Self::Partial,
        }
    }
}

/// A snapshot in the format of `snapshot`. It shares its objects with the archive.
#[derive(Clone, Debug)]
pub struct Replay {
    pub fidelity: Fidelity,
    items: Vec<Arc<str>>,
}

impl Replay {
    pub(super) fn bytes(&self) -> usize {
        self.items.iter().map(|item| item.len()).sum()
    }

    /// The snapshot as a file, with one object to a line.
    pub fn text(&self) -> String {
        format!("{{\"apiVersion\":\"v1\",\"kind\":\"List\",\"items\":[\n{}\n]}}\n", self.items.join(",\n"))
    }
}

impl Serialize for Replay {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let items: Result<Vec<Value>, _> = self.items.iter().map(|item| serde_json::from_str(item)).collect();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items.map_err(S::Error::custom)?});
        let mut fields = serializer.serialize_map(Some(2))?;
        fields.serialize_entry("fidelity", &self.fidelity)?;
        fields.serialize_entry("snapshot", &list)?;
        fields.end()
    }
}

/// The cluster at the moment of a disagreement.
pub(super) struct Scene<'a> {
    pub engine: &'a Engine,
    pub archive: &'a Archive,
    pub pod: &'a Pod,
    pub kin: &'a Kin,
    /// The nodes that the disagreement is about.
    pub nodes: Vec<Str>,
    /// A node is refused whatever the other nodes score, so those need not have all of their pods.
    pub is_refusal: bool,
}

/// How much of the cluster a snapshot holds, least first.
#[derive(Clone, Copy, PartialEq)]
enum Cut {
    /// The scene's nodes, with only the pod's kin.
    Bare,
    /// The scene's nodes, with all of their pods.
    Local,
    /// Also the nodes that hold the pod's kin, and a few domains that hold none.
    Kin,
    Whole,
}

impl Scene<'_> {
    /// The smallest snapshot among those that `check` rates highest. `None` if even the smallest is too large.
    pub fn replay(&self, options: &Options, check: impl Fn(&mut Engine, &Pod) -> Fidelity) -> Option<Replay> {
        let mut best: Option<Replay> = None;
        for cut in [Cut::Bare, Cut::Local, Cut::Kin, Cut::Whole] {
            if cut == Cut::Bare && !self.is_refusal {
                continue;
            }
            let Some(mut replay) = self.cut(cut) else { break };
            if let Some((mut engine, pod)) = self.load(&replay, options) {
                replay.fidelity = check(&mut engine, &pod);
            }
            if replay.fidelity == Fidelity::Exact {
                return Some(replay);
            }
            best = best.filter(|best| best.fidelity >= replay.fidelity).or(Some(replay));
        }
        best
    }

    fn is_kin(&self, other: &Pod) -> bool {
        self.kin.includes(self.engine.state(), self.pod, other)
    }

    fn nodes_of_kin(&self) -> NodeSet {
        let nodes = &self.engine.state().nodes;
        let has_kin = |slot: &Slot| nodes.residents(*slot).iter().any(|resident| self.is_kin(&resident.pod));
        let mut found: NodeSet = nodes.live().iter().filter(has_kin).take(MAX_NODES + 1).collect();
        let admitted = nodes.admitted_by(&self.pod.node_affinity);
        for key in &self.kin.spread_keys {
            let topology = nodes.topology(key);
            let mut domains: Set<_> = found.iter().filter_map(|slot| topology.domain(slot)).collect();
            let is_in_new_domain =
                |slot: &Slot| topology.domain(*slot).is_some_and(|domain| domains.insert(domain));
            admitted.iter().filter(is_in_new_domain).take(EMPTY_DOMAINS).for_each(|slot| found.insert(slot));
        }
        found
    }

    /// `None` if it would not be small.
    fn cut(&self, cut: Cut) -> Option<Replay> {
        let state = self.engine.state();
        let central: NodeSet = self.nodes.iter().filter_map(|name| state.nodes.slot(name)).collect();
        let mut slots = match cut {
            Cut::Bare | Cut::Local => NodeSet::default(),
            Cut::Kin => self.nodes_of_kin(),
            Cut::Whole => state.nodes.live().clone(),
        };
        slots.unite(&central);
        if slots.len() > MAX_NODES {
            return None;
        }
        let mut excerpt = Excerpt::new(state, self.pod);
        for slot in slots.iter() {
            let has_all_pods = match cut {
                Cut::Bare => false,
                Cut::Kin => !self.is_refusal || central.contains(slot),
                Cut::Local | Cut::Whole => true,
            };
            state.nodes.get(slot).into_iter().for_each(|node| excerpt.add_node(node));
            let pods = state.nodes.residents(slot).iter().map(|resident| &resident.pod);
            pods.filter(|pod| has_all_pods || self.is_kin(pod)).for_each(|pod| excerpt.add_pod(pod));
        }
        // The header says that every kind was read, so that a replay does not warn of those that it has no need of.
        let mut header = Snapshot::new(String::new());
        header.coverage().kinds = ReadKind::all().map(|kind| kind.name.into()).collect();
        header.coverage().release = Some(state.features.release);
        let objects = excerpt.objects.iter().filter_map(|(kind, key)| self.archive.get(*kind, key).cloned());
        let items = header.into_items().map(Arc::from).chain(objects).collect();
        Some(Replay { fidelity: Fidelity::Partial, items }).filter(|replay| replay.bytes() <= MAX_BYTES)
    }

    /// An engine that knows only the snapshot, and the pod as the snapshot has it.
    fn load(&self, replay: &Replay, options: &Options) -> Option<(Engine, Arc<Pod>)> {
        let mut inventory = Inventory::new(&self.pod.key.namespace);
        inventory.read("replay", replay.text().as_bytes()).ok()?;
        let options = Options { features: self.engine.state().features.clone(), ..options.clone() };
        let Cluster { mut engine, books, .. } =
            Cluster::new(inventory, self.engine.config().clone(), options).ok()?;
        for member in books.pods.values().filter(|member| member.is_pending()) {
            engine.apply(Change::Upsert(Object::Pod(Arc::clone(&member.pod))), Duration::ZERO);
        }
        let pod = Arc::clone(&engine.state().pods().get(&self.pod.key)?.pod);
        Some((engine, pod))
    }
}
