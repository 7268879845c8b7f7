//! Everything that has been read, checked but not yet admitted.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::admission::{self, Fault};
use super::facts::PodFacts;
use super::input::{self, InputError, Origin, Sink, Source};
use super::kinds::{ReadKind, is_builtin};
use super::workloads::{self, Workload};
use super::{Coverage, Doubt, Warning, WorkloadName, field, snapshot, text};
use crate::config::drop_nulls;
use crate::model::{Key, Object, Pod, Release, did_you_mean, nearest};

/// Stands in for a kind, among the things that were skipped.
const OTHER_FILE: &str = "other file";

/// Something that objects are read into: an [`Inventory`] or a [`Snapshot`](super::Snapshot).
pub trait Collection: Sized {
    /// Another of the same sort, with nothing in it.
    fn empty(&self) -> Self;

    /// Reads YAML or JSON. `file` is only for messages.
    fn read(&mut self, file: &str, reader: impl Read) -> Result<(), InputError>;

    /// Takes one item of an API server's list.
    fn read_listed(&mut self, api_version: &str, kind: &str, json: &str) -> Result<(), InputError>;

    /// How many objects it has taken, or some number that rises with each.
    fn count(&self) -> usize;

    /// Counts a file that was found in a folder, and holds something other than objects.
    fn skip_file(&mut self) {}

    /// Lays `top` over this one.
    fn overlay(&mut self, top: Self);

    fn coverage(&mut self) -> &mut Coverage;
}

/// An object that cannot be finished until everything has been read.
#[derive(Clone)]
pub(super) struct Manifest {
    pub origin: Origin,
    pub kind: &'static str,
    pub key: Key,
    pub value: Value,
}

impl Manifest {
    /// It came from a cluster, and not from someone's editor.
    pub fn is_stored(&self) -> bool {
        self.value["metadata"]["uid"].is_string()
    }
}

#[derive(Clone)]
pub(super) enum Item {
    Ready(Object),
    StoredPod(Arc<Pod>, Arc<PodFacts>),
    Manifest(Box<Manifest>),
    Workload(Box<Workload>),
}

/// The objects of some files or of a cluster.
#[derive(Clone, Default)]
pub struct Inventory {
    /// For objects that name none.
    pub(super) namespace: String,
    /// The objects are to be applied, so they are manifests even if they were once read from a cluster.
    is_change: bool,
    /// A later item replaces an earlier one of the same kind and name.
    pub(super) items: Vec<Item>,
    pub(super) skipped: BTreeMap<String, usize>,
    /// The objects of unknown kinds that would make pods.
    pub(super) not_simulated: BTreeSet<WorkloadName>,
    pub(super) warnings: BTreeSet<Warning>,
    pub(super) coverage: Coverage,
    /// The facts of the last pod. Its replicas usually follow it, and share them.
    last_facts: Arc<PodFacts>,
}

impl Inventory {
    pub fn new(namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..Self::default() }
    }

    /// An inventory for the files that `check` is to apply.
    pub fn for_change(namespace: &str) -> Self {
        Self { is_change: true, ..Self::new(namespace) }
    }

    /// The cluster's release: its API server's, or else that of its newest kubelet, which is never newer.
    pub fn release(&self) -> Option<Release> {
        let kubelet = |item: &Item| match item {
            Item::Ready(Object::Node(node)) => node.kubelet_release,
            _ => None,
        };
        self.coverage.release.or_else(|| self.items.iter().filter_map(kubelet).max())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.items.is_empty() && self.skipped.keys().all(|kind| kind == OTHER_FILE)
    }

    /// Reads YAML or JSON. `file` is only for messages.
    pub fn read(&mut self, file: &str, reader: impl Read) -> Result<(), InputError> {
        input::read(file, reader, self)
    }

    fn note_kind(&mut self, kind: &'static str, is_stored: bool) {
        if !self.coverage.has(kind) {
            self.coverage.kinds.insert(kind.into());
        }
        self.coverage.is_real |= is_stored && matches!(kind, "Node" | "Pod");
    }

    fn key_of(&self, value: &Value, is_namespaced: bool) -> Result<Key, Fault> {
        let name = admission::name_of(value, self.items.len())?;
        let namespace = match &value["metadata"]["namespace"] {
            _ if !is_namespaced => return Ok(Key::global(name)),
            Value::Null => "",
            given => given.as_str().ok_or_else(|| Fault::new("metadata.namespace", "must be a string"))?,
        };
        Ok(Key::new(if namespace.is_empty() { &self.namespace } else { namespace }, name))
    }

    fn accept(&mut self, kind: ReadKind, value: &mut Value, origin: &Origin) -> Result<(), Fault> {
        let is_stored = value["metadata"]["uid"].is_string();
        let key = self.key_of(value, kind.is_namespaced)?;
        *field(value, &["metadata", "name"]) = json!(key.name);
        *field(value, &["metadata", "namespace"]) = json!(key.namespace);
        self.note_kind(kind.name, is_stored);
        if !is_stored {
            admission::validate(kind.name, value)?;
            admission::apply_defaults(kind.name, value);
        }
        let object = kind.watched.map(|kind| Object::from_value(kind, value));
        let object = object.transpose().map_err(Fault::from_decoding)?;
        let is_workload = workloads::is_workload(kind.name);
        let keeps_manifest = match kind.name {
            "Pod" | "PersistentVolumeClaim" => !is_stored,
            "PodDisruptionBudget" | "StorageClass" | "PriorityClass" => true,
            _ => object.is_none() && !is_workload,
        };
        match object {
            Some(Object::Pod(pod)) if is_stored => self.stored_pod(pod, PodFacts::of(value)),
            Some(Object::Pod(_) | Object::VolumeClaim(_)) if !is_stored => {}
            Some(object) => self.items.push(Item::Ready(object)),
            None => {}
        }
        if is_workload {
            let read = workloads::read(kind.name, &key, value, origin, &mut self.warnings)?;
            if read.is_empty() {
                self.not_simulated.insert(WorkloadName::new(kind.name, &key));
            }
            self.items.extend(read.into_iter().map(|workload| Item::Workload(Box::new(workload))));
        } else if keeps_manifest {
            let manifest = Manifest { origin: origin.clone(), kind: kind.name, key, value: value.take() };
            self.items.push(Item::Manifest(Box::new(manifest)));
        }
        Ok(())
    }

    /// What a cluster holds is never bad input, so an object of its that cannot be read costs only a warning.
    fn salvage(&mut self, kind: &str, value: &Value, problem: &str) {
        let salvaged = if kind == "Pod" { Object::salvage_pod(value, problem) } else { None };
        let fate = if salvaged.is_some() { "was read only in part" } else { "was left out" };
        if let Some(Object::Pod(pod)) = salvaged {
            self.stored_pod(pod, PodFacts::of(value));
        }
        let metadata = &value["metadata"];
        let key = Key::new(text(&metadata["namespace"]), text(&metadata["name"]));
        self.warnings.insert(Doubt::Unreadable.about(format!("{kind} {key} {fate}: {problem}.")));
    }

    /// Counts an object of a kind that is not read, unless that kind looks like a slip for one that is. Skipping
    /// a misspelt kind would silently lose the object.
    fn skip(&mut self, version: &str, kind: &str, value: &Value) -> Result<(), Fault> {
        if !kind.chars().all(|c| c.is_ascii_alphanumeric()) && is_builtin(version) {
            return Err(Fault::new("kind", format!("there is no {kind:?}")));
        }
        let builtin = || ReadKind::all().filter(|known| is_builtin(known.api_versions[0]));
        let is_exact = builtin().any(|known| known.name == kind);
        let is_meant = |known: &ReadKind| {
            known.name.eq_ignore_ascii_case(kind)
                || (!is_exact && known.api_versions[0] == version && nearest(kind, [known.name]).is_some())
        };
        // Other projects have PodGroups of their own.
        let is_foreign = kind == "PodGroup" && !version.starts_with("scheduling.k8s.io/");
        let meant = builtin().find(is_meant).filter(|_| is_builtin(version) && !is_foreign);
        match meant {
            Some(known) if known.name != kind => {
                return Err(Fault::new(
                    "kind",
                    format!("there is no {kind:?}{}", did_you_mean(kind, [known.name])),
                ));
            }
            Some(known) => {
                let right = known.api_versions[0];
                let fault = Fault::new("apiVersion", format!("a {kind} must be {right}, not {version:?}"));
                if !value["metadata"]["uid"].is_string() {
                    return Err(fault);
                }
                self.salvage(kind, value, &fault.to_string());
            }
            None => {}
        }
        if workloads::custom::makes_pods(kind, value) {
            let key = self.key_of(value, true).unwrap_or_default();
            self.not_simulated.insert(WorkloadName::new(kind, &key));
        }
        *self.skipped.entry(kind.into()).or_default() += 1;
        Ok(())
    }
}

/// Takes from an object what only a cluster can give it, as applying it would.
fn forget_cluster(object: &mut Value) {
    if let Some(metadata) = object["metadata"].as_object_mut()
        && metadata.remove("uid").is_some()
        && object["kind"] != "Node"
    {
        object["status"] = Value::Null;
    }
}

impl Sink for Inventory {
    fn takes_stored_pods(&self) -> bool {
        !self.is_change
    }

    fn stored_pod(&mut self, pod: Arc<Pod>, facts: PodFacts) {
        if *self.last_facts != facts {
            self.last_facts = Arc::new(facts);
        }
        self.note_kind("Pod", true);
        self.items.push(Item::StoredPod(pod, Arc::clone(&self.last_facts)));
    }

    fn object(&mut self, mut value: Value, source: Source<'_>) -> Result<(), InputError> {
        if let Some(coverage) = snapshot::read_header(&value) {
            self.coverage.merge(coverage.map_err(|cause| source.locate("data").error(cause))?);
            return Ok(());
        }
        if self.is_change {
            forget_cluster(&mut value);
        }
        let (version, name) = (text(&value["apiVersion"]), text(&value["kind"]));
        let Some(kind) = ReadKind::find(version, name) else {
            return self.skip(version, name, &value).map_err(|fault| source.locate(&fault.path).error(fault));
        };
        drop_nulls(&mut value);
        let name = text(&value["metadata"]["name"]).to_owned();
        match self.accept(kind, &mut value, source.origin) {
            Ok(()) => {}
            Err(fault) if value["metadata"]["uid"].is_string() => {
                self.salvage(kind.name, &value, &fault.to_string())
            }
            Err(fault) => {
                return Err(source.locate(&fault.path).error(format!("{} {name}: {fault}", kind.name)));
            }
        }
        Ok(())
    }
}

impl Collection for Inventory {
    fn empty(&self) -> Self {
        Self { is_change: self.is_change, ..Self::new(&self.namespace) }
    }

    fn read(&mut self, file: &str, reader: impl Read) -> Result<(), InputError> {
        Self::read(self, file, reader)
    }

    fn read_listed(&mut self, api_version: &str, kind: &str, json: &str) -> Result<(), InputError> {
        if kind == "Pod"
            && let Ok(pod) = serde_json::from_str::<Pod>(json)
            && pod.node_name.is_some()
            && let Ok(facts) = serde_json::from_str(json)
        {
            self.stored_pod(Arc::new(pod), facts);
            return Ok(());
        }
        let origin = Origin::cluster();
        let mut fields: Map<String, Value> =
            serde_json::from_str(json).map_err(|error| origin.error(error))?;
        fields.extend([("apiVersion".into(), api_version.into()), ("kind".into(), kind.into())]);
        self.object(fields.into(), Source { origin: &origin, text: "", prefix: "" })
    }

    fn count(&self) -> usize {
        self.items.len() + self.skipped.values().sum::<usize>()
    }

    fn skip_file(&mut self) {
        *self.skipped.entry(OTHER_FILE.into()).or_default() += 1;
    }

    fn overlay(&mut self, top: Self) {
        self.items.extend(top.items);
        for (kind, count) in top.skipped {
            *self.skipped.entry(kind).or_default() += count;
        }
        self.not_simulated.extend(top.not_simulated);
        self.warnings.extend(top.warnings);
        self.coverage.merge(top.coverage);
    }

    fn coverage(&mut self) -> &mut Coverage {
        &mut self.coverage
    }
}
