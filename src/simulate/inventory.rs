//! Everything that has been read, checked but not yet admitted.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::admission::{self, Fault};
use super::input::{self, InputError, Origin, Sink, Source, inherit_type};
use super::workloads::Workload;
use super::{field, text};
use crate::config::drop_nulls;
use crate::model::{Key, Kind, Object, Pod, Release, did_you_mean, nearest};

/// Kinds that the scheduler never watches but that decide which pods it sees: version, kind and plural.
pub const EXTRA_KINDS: [(&str, &str, &str); 7] = [
    ("apps/v1", "Deployment", "deployments"),
    ("apps/v1", "DaemonSet", "daemonsets"),
    ("batch/v1", "Job", "jobs"),
    ("v1", "LimitRange", "limitranges"),
    ("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses"),
    ("node.k8s.io/v1", "RuntimeClass", "runtimeclasses"),
    ("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates"),
];

/// An object that cannot be finished until everything has been read.
#[derive(Clone)]
pub(super) struct Manifest {
    pub origin: Origin,
    pub kind: &'static str,
    pub key: Key,
    pub value: Value,
}

pub(super) enum Item {
    Ready(Object),
    Manifest(Box<Manifest>),
    Workload(Box<Workload>),
}

pub struct Inventory {
    /// For objects that name none.
    namespace: String,
    /// A later item replaces an earlier one of the same kind and name.
    pub(super) items: Vec<Item>,
    pub(super) skipped: BTreeMap<String, usize>,
    has_nodes: bool,
}

fn known_kinds() -> impl Iterator<Item = (&'static str, &'static str)> {
    let watched = Kind::ALL.iter().map(|kind| (kind.api_version(), kind.name()));
    watched.chain(EXTRA_KINDS.map(|(version, name, _)| (version, name)))
}

impl Inventory {
    pub fn new(namespace: &str) -> Self {
        Self { namespace: namespace.into(), items: Vec::new(), skipped: BTreeMap::new(), has_nodes: false }
    }

    /// The release of the newest kubelet, which is never newer than the control plane.
    pub fn newest_kubelet(&self) -> Option<Release> {
        let release = |item: &Item| match item {
            Item::Ready(Object::Node(node)) => node.kubelet_release,
            _ => None,
        };
        self.items.iter().filter_map(release).max()
    }

    pub fn has_nodes(&self) -> bool {
        self.has_nodes
    }

    /// Reads YAML or JSON. `file` is only for messages.
    pub fn read(&mut self, file: &str, reader: impl Read) -> Result<(), InputError> {
        input::read(file, reader, self)
    }

    /// Takes one item of an API server's list.
    pub fn read_listed(&mut self, api_version: &str, kind: &str, json: &str) -> Result<(), InputError> {
        if let Some(pod) = (kind == "Pod").then(|| serde_json::from_str::<Pod>(json).ok()).flatten() {
            self.running_pod(pod);
            return Ok(());
        }
        let origin = Origin { file: "the cluster".into(), line: 0 };
        let mut fields: Map<String, Value> =
            serde_json::from_str(json).map_err(|error| origin.error(error))?;
        fields.extend([("apiVersion".into(), api_version.into()), ("kind".into(), kind.into())]);
        self.document(fields.into(), Source { origin: &origin, text: "", prefix: "" })
    }

    /// Lays `top` over this one.
    pub fn overlay(&mut self, top: Self) {
        self.items.extend(top.items);
        self.skipped.extend(top.skipped);
        self.has_nodes |= top.has_nodes;
    }

    fn accept(&mut self, kind: &'static str, mut value: Value, origin: Origin) -> Result<(), Fault> {
        let watched = Kind::find(text(&value["apiVersion"]), kind);
        let is_namespaced =
            watched.map_or(!matches!(kind, "PriorityClass" | "RuntimeClass"), Kind::is_namespaced);
        let is_stored = value["metadata"]["uid"].is_string();
        let name = admission::name_of(&value, self.items.len())?;
        let namespace = match &value["metadata"]["namespace"] {
            _ if !is_namespaced => "",
            Value::Null => &self.namespace,
            given => given.as_str().ok_or_else(|| Fault::new("metadata.namespace", "must be a string"))?,
        };
        let key =
            Key::new(if is_namespaced && namespace.is_empty() { &self.namespace } else { namespace }, name);
        *field(&mut value, &["metadata", "name"]) = json!(key.name);
        *field(&mut value, &["metadata", "namespace"]) = json!(key.namespace);
        if origin.line > 0 {
            admission::validate(kind, &value)?;
        }
        if !is_stored {
            admission::apply_defaults(kind, &mut value);
        }
        self.has_nodes |= kind == "Node";
        if Workload::KINDS.contains(&kind) {
            self.items.push(Item::Workload(Box::new(Workload::read(
                kind,
                key.clone(),
                &value,
                origin.clone(),
            )?)));
        }
        let object =
            watched.map(|kind| Object::from_value(kind, &value)).transpose().map_err(Fault::from_decoding)?;
        let needs_context =
            !is_stored && matches!(kind, "Pod" | "PersistentVolumeClaim" | "PodDisruptionBudget");
        self.items.extend(object.filter(|_| !needs_context).map(Item::Ready));
        if needs_context || kind == "StorageClass" || (watched.is_none() && !Workload::KINDS.contains(&kind))
        {
            self.items.push(Item::Manifest(Box::new(Manifest { origin, kind, key, value })));
        }
        Ok(())
    }
}

impl Sink for Inventory {
    fn running_pod(&mut self, pod: Pod) {
        self.items.push(Item::Ready(Object::Pod(Arc::new(pod))));
    }

    fn document(&mut self, mut value: Value, source: Source<'_>) -> Result<(), InputError> {
        let fail = |path: &str, cause: String| Err(source.locate(path).error(cause));
        let (version, kind) = (text(&value["apiVersion"]).to_owned(), text(&value["kind"]).to_owned());
        let is_list = kind.ends_with("List") || (kind.is_empty() && value.get("items").is_some());
        let (items, list, path) = match value {
            Value::Null => return Ok(()),
            Value::Array(items) => (items, Map::new(), ""),
            Value::Object(mut list)
                if is_list && list.get("items").is_none_or(|items| items.is_array() || items.is_null()) =>
            {
                (
                    list.remove("items")
                        .and_then(|items| serde_json::from_value(items).ok())
                        .unwrap_or_default(),
                    list,
                    "items",
                )
            }
            _ if kind.is_empty() || version.is_empty() => {
                return fail("", "not a Kubernetes object: it needs apiVersion and kind".into());
            }
            _ => {
                // Skipping a misspelt kind as some other kind would silently lose the object.
                let is_exact = known_kinds().any(|(_, known)| known == kind);
                let is_meant = |right: &str, known: &str| {
                    known.eq_ignore_ascii_case(&kind)
                        || (!is_exact && right == version && nearest(&kind, [known]).is_some())
                };
                if !kind.chars().all(|c| c.is_ascii_alphanumeric()) && !version.contains('/') {
                    return fail("kind", format!("kind: there is no {kind:?}"));
                }
                let is_builtin = !version.contains('.') || version.contains(".k8s.io/");
                let Some((right, known)) =
                    known_kinds().find(|(right, known)| is_meant(right, known)).filter(|_| is_builtin)
                else {
                    *self.skipped.entry(kind).or_default() += 1;
                    return Ok(());
                };
                if known != kind {
                    return fail(
                        "kind",
                        format!("kind: there is no {kind:?}{}", did_you_mean(&kind, [known])),
                    );
                }
                if right != version && Kind::find(&version, known).is_none() {
                    return fail(
                        "apiVersion",
                        format!("apiVersion: a {kind} must be {right}, not {version:?}"),
                    );
                }
                drop_nulls(&mut value);
                let name = text(&value["metadata"]["name"]).to_owned();
                let accepted = self.accept(known, value, source.origin.clone());
                return accepted
                    .or_else(|Fault { path, cause }| fail(&path, format!("{kind} {name}: {path}: {cause}")));
            }
        };
        for (index, mut item) in items.into_iter().enumerate() {
            inherit_type(&mut item, &list);
            let prefix = format!("{}{path}[{index}].", source.prefix);
            self.document(item, Source { prefix: prefix.trim_start_matches('['), ..source })?;
        }
        Ok(())
    }
}
