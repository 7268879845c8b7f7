//! The defaults that depend on nothing but the object itself.

use serde_json::{Value, json};

use crate::model::{NOT_READY_TAINT, UNREACHABLE_TAINT};
use crate::simulate::facts::DEFAULTED;
use crate::simulate::{entries, field, items, items_mut, push, text};

pub const DEFAULT_TOLERATION_SECONDS: i64 = 300;

/// Copies each entry of `from` that `into` lacks.
pub(super) fn fill(into: &mut Value, from: &Value) {
    for (name, amount) in entries(from) {
        let slot = field(into, &[name]);
        if slot.is_null() {
            *slot = amount.clone();
        }
    }
}

fn fill_at(parent: &mut Value, path: &[&str], from: Value) {
    if from.is_object() {
        fill(field(parent, path), &from);
    }
}

/// Gives the container each request that it lacks, and notes the `source` for the sake of explanations.
pub(super) fn default_requests(container: &mut Value, amounts: &Value, source: &str) {
    for (name, amount) in entries(amounts) {
        if container["resources"]["requests"][name].is_null() {
            *field(container, &["resources", "requests", name]) = amount.clone();
            *field(container, &[DEFAULTED, name]) = source.into();
        }
    }
}

pub(super) fn each_container(pod: &mut Value, mut visit: impl FnMut(&mut Value)) {
    for list in ["/spec/initContainers", "/spec/containers"] {
        items_mut(pod, list).for_each(&mut visit);
    }
}

pub fn apply_defaults(kind: &str, object: &mut Value) {
    match kind {
        "Pod" => pod(object),
        "Node" if object["status"]["allocatable"].is_null() => {
            fill_at(object, &["status", "allocatable"], object["status"]["capacity"].clone())
        }
        "Namespace" => {
            *field(object, &["metadata", "labels", "kubernetes.io/metadata.name"]) =
                object["metadata"]["name"].clone()
        }
        // The volume controller does this as soon as it sees the volume.
        "PersistentVolume" => fill_at(object, &["status"], json!({"phase": "Available"})),
        "LimitRange" => items_mut(object, "/spec/limits").for_each(|limit| {
            for (into, from) in [("default", "max"), ("defaultRequest", "default"), ("defaultRequest", "min")]
            {
                fill_at(limit, &[into], limit[from].clone());
            }
        }),
        _ => {}
    }
}

fn pod(pod: &mut Value) {
    let uses_host_network = pod["spec"]["hostNetwork"] == true;
    let mut requested = json!({});
    each_container(pod, |container| {
        default_requests(
            container,
            &container["resources"]["limits"].clone(),
            "its limit, as it states no request",
        );
        fill(&mut requested, &container["resources"]["requests"]);
        for port in items_mut(container, "/ports")
            .filter(|port| uses_host_network && port["hostPort"].as_i64().unwrap_or(0) == 0)
        {
            *field(port, &["hostPort"]) = port["containerPort"].clone();
        }
    });
    // A pod-level limit stands in for a request only where no container makes one.
    let limits = entries(&pod["spec"]["resources"]["limits"])
        .filter(|(name, _)| requested[name].is_null() || name.starts_with("hugepages-"));
    let limits: serde_json::Map<_, _> = limits.map(|(name, amount)| (name.clone(), amount.clone())).collect();
    if !limits.is_empty() {
        fill_at(pod, &["spec", "resources", "requests"], limits.into());
    }
    for key in [NOT_READY_TAINT, UNREACHABLE_TAINT] {
        let covers = |t: &Value| {
            [key, ""].contains(&text(&t["key"])) && ["NoExecute", ""].contains(&text(&t["effect"]))
        };
        if !items(&pod["spec"]["tolerations"]).any(covers) {
            let toleration = json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": DEFAULT_TOLERATION_SECONDS});
            push(field(pod, &["spec", "tolerations"]), toleration);
        }
    }
    let labels = pod["metadata"]["labels"].clone();
    for rules in ["/spec/affinity/podAffinity", "/spec/affinity/podAntiAffinity"] {
        items_mut(pod, &format!("{rules}/requiredDuringSchedulingIgnoredDuringExecution"))
            .for_each(|term| merge_label_keys(term, &labels));
        let preferred = items_mut(pod, &format!("{rules}/preferredDuringSchedulingIgnoredDuringExecution"));
        preferred
            .filter_map(|entry| entry.get_mut("podAffinityTerm"))
            .for_each(|term| merge_label_keys(term, &labels));
    }
}

fn merge_label_keys(term: &mut Value, labels: &Value) {
    for (list, operator) in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")] {
        for key in items(&term[list].clone()).filter(|key| !labels[text(key)].is_null()) {
            if term["labelSelector"].is_object() {
                push(
                    field(term, &["labelSelector", "matchExpressions"]),
                    json!({"key": key, "operator": operator, "values": [labels[text(key)]]}),
                );
            }
        }
    }
}
