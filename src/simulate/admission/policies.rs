//! Admission that consults other objects: LimitRanges, and priority, runtime and storage classes.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::Fault;
use super::defaults::{default_requests, each_container, fill};
use crate::model::{Key, Quantity, did_you_mean};
use crate::simulate::facts::FROM_LIMIT_RANGE;
use crate::simulate::{entries, field, items, push, text};

const SYSTEM_PRIORITIES: [(&str, i64); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];

const DEFAULT_CLASS_ANNOTATIONS: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];

/// The objects that admission consults, by kind.
#[derive(Clone, Default)]
pub struct Policies(BTreeMap<&'static str, BTreeMap<Key, Value>>);

impl Policies {
    pub fn insert(&mut self, kind: &'static str, key: Key, value: Value) {
        self.0.entry(kind).or_default().insert(key, value);
    }

    pub fn get(&self, kind: &str, key: &Key) -> Option<&Value> {
        self.0.get(kind)?.get(key)
    }

    fn all<'a>(&'a self, kind: &str, namespace: &'a str) -> impl Iterator<Item = (&'a Key, &'a Value)> {
        let from =
            self.0.get(kind).into_iter().flat_map(move |objects| objects.range(Key::new(namespace, "")..));
        from.take_while(move |(key, _)| key.namespace == namespace)
    }

    fn class(&self, kind: &str, name: &str, path: &str) -> Result<&Value, Fault> {
        let hint = || did_you_mean(name, self.all(kind, "").map(|(key, _)| key.name.as_str()));
        self.get(kind, &Key::global(name))
            .ok_or_else(|| Fault::new(path, format!("there is no {kind} {name:?}{}", hint())))
    }

    pub(crate) fn admit_pod(&self, pod: &mut Value) -> Result<(), Fault> {
        self.apply_limit_ranges(pod)?;
        self.apply_priority(pod)?;
        self.apply_runtime_class(pod)
    }

    pub(crate) fn admit_claim(&self, claim: &mut Value) {
        let is_default = |class: &Value| {
            DEFAULT_CLASS_ANNOTATIONS.iter().any(|name| class["metadata"]["annotations"][name] == "true")
        };
        let defaults = self.all("StorageClass", "").filter(|(_, class)| is_default(class));
        let newest = defaults
            .min_by_key(|(_, class)| std::cmp::Reverse(text(&class["metadata"]["creationTimestamp"])));
        let names_class = !claim["spec"]["storageClassName"].is_null()
            || !claim["metadata"]["annotations"]["volume.beta.kubernetes.io/storage-class"].is_null();
        if let Some((key, _)) = newest.filter(|_| !names_class) {
            *field(claim, &["spec", "storageClassName"]) = json!(key.name);
        }
    }

    fn apply_limit_ranges(&self, pod: &mut Value) -> Result<(), Fault> {
        let namespace = text(&pod["metadata"]["namespace"]).to_owned();
        let mut fault = None;
        for (key, range) in self.all("LimitRange", &namespace) {
            for limit in items(&range["spec"]["limits"]).filter(|limit| limit["type"] == "Container") {
                each_container(pod, |container| {
                    if limit["default"].is_object() {
                        fill(field(container, &["resources", "limits"]), &limit["default"]);
                    }
                    default_requests(container, &limit["defaultRequest"], FROM_LIMIT_RANGE);
                    let cause = breach(&container["resources"], limit);
                    let name = &container["name"];
                    fault = fault.take().or(cause.map(|cause| {
                        Fault::new("spec.containers", format!("{name} {cause} of LimitRange {key}"))
                    }));
                });
            }
        }
        fault.map_or(Ok(()), Err)
    }

    fn apply_priority(&self, pod: &mut Value) -> Result<(), Fault> {
        if !pod["spec"]["priority"].is_null() {
            return Ok(());
        }
        let name = text(&pod["spec"]["priorityClassName"]);
        let system = SYSTEM_PRIORITIES
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, value)| json!({"value": value}));
        let defaults = self
            .all("PriorityClass", "")
            .map(|(_, class)| class)
            .filter(|class| class["globalDefault"] == true);
        let class = match name {
            "" => defaults.min_by_key(|class| class["value"].as_i64()),
            _ if system.is_some() => system.as_ref(),
            _ => Some(self.class("PriorityClass", name, "spec.priorityClassName")?),
        };
        if let Some(class) = class {
            // Quotas tell pods apart by this name, which a default class fills in.
            if class["metadata"]["name"].is_string() {
                *field(pod, &["spec", "priorityClassName"]) = class["metadata"]["name"].clone();
            }
            *field(pod, &["spec", "priority"]) = class["value"].as_i64().unwrap_or(0).into();
            if class["preemptionPolicy"].is_string() {
                *field(pod, &["spec", "preemptionPolicy"]) = class["preemptionPolicy"].clone();
            }
        }
        Ok(())
    }

    fn apply_runtime_class(&self, pod: &mut Value) -> Result<(), Fault> {
        let Some(name) = pod["spec"]["runtimeClassName"].as_str() else { return Ok(()) };
        let class = self.class("RuntimeClass", name, "spec.runtimeClassName")?;
        if class["overhead"]["podFixed"].is_object() {
            *field(pod, &["spec", "overhead"]) = class["overhead"]["podFixed"].clone();
        }
        for (key, value) in entries(&class["scheduling"]["nodeSelector"]) {
            let own = std::mem::replace(field(pod, &["spec", "nodeSelector", key]), value.clone());
            if !own.is_null() && own != *value {
                return Err(Fault::new(
                    "spec.nodeSelector",
                    format!("{key} conflicts with the RuntimeClass, which selects {value}"),
                ));
            }
        }
        items(&class["scheduling"]["tolerations"])
            .for_each(|toleration| push(field(pod, &["spec", "tolerations"]), toleration.clone()));
        Ok(())
    }
}

fn breach(resources: &Value, limit: &Value) -> Option<String> {
    let amount = |value: &Value| Quantity::deserialize(value).ok();
    let over = entries(&limit["max"]).find(|(name, max)| amount(&resources["limits"][name]) > amount(max));
    let under = entries(&limit["min"]).find(|(name, min)| amount(&resources["requests"][name]) < amount(min));
    let inverted = entries(&limit["default"])
        .find(|(name, _)| amount(&resources["requests"][name]) > amount(&resources["limits"][name]));
    (over.map(|(name, _)| format!("exceeds the {name} maximum")))
        .or(under.map(|(name, _)| format!("is below the {name} minimum")))
        .or(inverted.map(|(name, _)| format!("requests more {name} than the default limit")))
}
