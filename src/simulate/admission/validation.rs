//! The API server's checks on the fields that scheduling reads.

use serde::Deserialize;
use serde_json::Value;

use super::Fault;
use crate::model::{
    NAME_FIELD, Quantity, canonical_integer, did_you_mean, is_extended, is_label_key, is_label_value,
    is_scalar, nearest,
};
use crate::simulate::{entries, items, text};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];
const OPERATORS: [&str; 6] = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"];
const RESOURCES: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
/// A pod's spec has many other fields, and gains more, so only near misses of these are refused.
const SPEC_FIELDS: &str = "affinity containers initContainers nodeName nodeSelector priorityClassName resourceClaims \
    runtimeClassName schedulerName schedulingGates tolerations topologySpreadConstraints";

type Checked = Result<(), Fault>;

/// A value and the path to it.
struct At<'a> {
    value: &'a Value,
    path: String,
}

impl<'a> At<'a> {
    fn get(&self, name: &str) -> Self {
        Self {
            value: &self.value[name],
            path: format!("{}.{name}", self.path).trim_start_matches('.').into(),
        }
    }

    fn each(&self, name: &str, check: impl Fn(Self) -> Checked) -> Checked {
        let list = self.get(name);
        items(list.value)
            .enumerate()
            .try_for_each(|(at, value)| check(Self { value, path: format!("{}[{at}]", list.path) }))
    }

    fn is_set(&self) -> bool {
        !self.value.is_null() && self.value != ""
    }

    fn require(&self, holds: bool, cause: impl Into<String>) -> Checked {
        if holds { Ok(()) } else { Err(Fault::new(&self.path, cause)) }
    }

    fn one_of(&self, allowed: &[&str]) -> Checked {
        let (given, hint) = (text(self.value), did_you_mean(text(self.value), allowed.iter().copied()));
        self.require(
            allowed.contains(&given),
            format!("must be one of {}, not {}{hint}", allowed.join(", "), self.value),
        )
    }

    fn optional(&self, allowed: &[&str]) -> Checked {
        if self.is_set() { self.one_of(allowed) } else { Ok(()) }
    }

    fn only(&self, fields: &[&str]) -> Checked {
        let unknown = entries(self.value).find(|(name, _)| !fields.contains(&name.as_str()));
        unknown.map_or(Ok(()), |(name, _)| {
            self.get(name)
                .require(false, format!("unknown field{}", did_you_mean(name, fields.iter().copied())))
        })
    }

    fn label_key(&self) -> Checked {
        self.require(is_label_key(text(self.value)), format!("{} is not a valid label key", self.value))
    }

    fn label_value(&self) -> Checked {
        self.require(
            self.value.is_null() || self.value.is_string(),
            format!("{} must be a string; put it in quotes", self.value),
        )?;
        self.require(is_label_value(text(self.value)), format!("{} is not a valid label value", self.value))
    }

    fn labels(&self) -> Checked {
        entries(self.value).try_for_each(|(key, _)| {
            self.get(key).require(is_label_key(key), "is not a valid label key")?;
            self.get(key).label_value()
        })
    }

    fn within(&self, low: i64, high: i64) -> Checked {
        let range = if high == i64::from(i32::MAX) {
            format!("at least {low}")
        } else {
            format!("from {low} to {high}")
        };
        self.require(
            self.value.as_i64().is_some_and(|n| (low..=high).contains(&n)),
            format!("must be a whole number, {range}"),
        )
    }
}

/// `unique` completes a `generateName`.
pub fn name_of(object: &Value, unique: usize) -> Result<String, Fault> {
    let metadata = &object["metadata"];
    let generated = || metadata["generateName"].as_str().map(|prefix| format!("{prefix}{unique}"));
    let name =
        metadata["name"].as_str().map(str::to_owned).or_else(generated).filter(|name| !name.is_empty());
    name.ok_or_else(|| Fault::new("metadata.name", "is required, and must be a string"))
}

/// Checks a manifest. A stored object has passed the real checks, which in a newer release may allow more.
pub fn validate(kind: &str, value: &Value) -> Checked {
    let object = At { value, path: String::new() };
    let spec = object.get("spec");
    object.get("metadata").get("labels").labels()?;
    match kind {
        "Node" => spec.each("taints", |taint| {
            taint.only(&["key", "value", "effect", "timeAdded"])?;
            taint.get("key").label_key()?;
            taint.get("value").label_value()?;
            taint.get("effect").one_of(&EFFECTS)
        }),
        "Pod" => pod_spec(&spec),
        "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet" | "Job" => {
            label_selector(&spec.get("selector"))?;
            template(&spec.get("template"))
        }
        "ReplicationController" => template(&spec.get("template")),
        "CronJob" => template(&spec.get("jobTemplate").get("spec").get("template")),
        "PodDisruptionBudget" => {
            spec.require(
                !spec.get("minAvailable").is_set() || !spec.get("maxUnavailable").is_set(),
                "cannot have both minAvailable and maxUnavailable",
            )?;
            label_selector(&spec.get("selector"))
        }
        "PersistentVolume" => {
            spec.get("nodeAffinity").get("required").each("nodeSelectorTerms", |term| node_term(&term))
        }
        "StorageClass" => object.get("volumeBindingMode").optional(&["Immediate", "WaitForFirstConsumer"]),
        "PriorityClass" => object.get("value").within(i32::MIN.into(), 2_000_001_000),
        _ => Ok(()),
    }
}

/// Checks a pod template, wherever its object keeps it.
pub fn validate_template(value: &Value) -> Checked {
    template(&At { value, path: String::new() })
}

fn template(at: &At<'_>) -> Checked {
    at.get("metadata").get("labels").labels()?;
    pod_spec(&at.get("spec"))
}

fn pod_spec(spec: &At<'_>) -> Checked {
    for (name, _) in entries(spec.value) {
        let right = nearest(name, SPEC_FIELDS.split(' '))
            .filter(|_| !SPEC_FIELDS.split(' ').any(|known| known == name));
        spec.get(name).require(right.is_none(), format!("unknown field{}", did_you_mean(name, right)))?;
        let is_misplaced = matches!(name.as_str(), "nodeAffinity" | "podAffinity" | "podAntiAffinity");
        spec.get(name).require(!is_misplaced, "unknown field; it belongs under affinity")?;
    }
    spec.get("nodeSelector").labels()?;
    spec.get("preemptionPolicy").optional(&["PreemptLowerPriority", "Never"])?;
    spec.each("tolerations", |entry| toleration(&entry))?;
    spec.each("topologySpreadConstraints", |entry| spread(&entry))?;
    let mut spreads: Vec<_> = items(spec.get("topologySpreadConstraints").value)
        .map(|c| (text(&c["topologyKey"]), text(&c["whenUnsatisfiable"])))
        .collect();
    spreads.sort_unstable();
    spec.get("topologySpreadConstraints").require(
        spreads.is_sorted_by(|a, b| a != b),
        "repeats a topologyKey with the same whenUnsatisfiable",
    )?;
    resources(&spec.get("resources"))?;
    for list in ["initContainers", "containers"] {
        spec.each(list, |container| {
            container.each("ports", |port| {
                if port.get("hostPort").is_set() { port.get("hostPort").within(0, 65535) } else { Ok(()) }
            })?;
            container.each("ports", |port| port.get("protocol").optional(&["TCP", "UDP", "SCTP"]))?;
            resources(&container.get("resources"))
        })?;
    }
    affinity(&spec.get("affinity"))
}

fn toleration(at: &At<'_>) -> Checked {
    at.only(&["key", "operator", "value", "effect", "tolerationSeconds"])?;
    at.get("operator").optional(&["Equal", "Exists", "Gt", "Lt"])?;
    at.get("effect").optional(&EFFECTS)?;
    if matches!(text(at.get("operator").value), "Gt" | "Lt") {
        let is_number = canonical_integer(text(at.get("value").value)).is_some();
        at.get("value").require(is_number, "must be a whole number in quotes, with no + or leading zero")?;
    } else {
        at.get("value").label_value()?;
    }
    let exists = at.get("operator").value == "Exists";
    at.get("value").require(
        !exists || !at.get("value").is_set(),
        "must be empty with operator Exists; remove it, or use Equal",
    )?;
    at.get("operator").require(exists || at.get("key").is_set(), "must be Exists when there is no key")?;
    at.get("effect").require(
        !at.get("tolerationSeconds").is_set() || at.get("effect").value == "NoExecute",
        "must be NoExecute with tolerationSeconds",
    )?;
    if at.get("key").is_set() { at.get("key").label_key() } else { Ok(()) }
}

fn resources(at: &At<'_>) -> Checked {
    at.only(&["requests", "limits", "claims"])?;
    let amount = |at: &At<'_>| {
        Option::<Quantity>::deserialize(at.value).map_err(|error| Fault::new(&at.path, error.to_string()))
    };
    for (name, _) in entries(at.get("requests").value).chain(entries(at.get("limits").value)) {
        let (request, limit) = (at.get("requests").get(name), at.get("limits").get(name));
        let (stated, requested, limited) =
            (if request.is_set() { &request } else { &limit }, amount(&request)?, amount(&limit)?);
        stated.require(
            RESOURCES.contains(&name.as_str()) || is_scalar(name),
            format!("is not a resource{}", did_you_mean(name, RESOURCES)),
        )?;
        stated.require(requested.or(limited) >= Some(Quantity::default()), "must not be negative")?;
        request.require(limited.is_none() || requested <= limited, "must not exceed the limit")?;
        if is_extended(name) || name.starts_with("hugepages-") {
            request.require(
                requested.is_none() || requested == limited,
                "needs an equal limit, since it cannot be overcommitted",
            )?;
            limit.require(limited.is_none_or(Quantity::is_whole), "must be a whole number")?;
        }
    }
    Ok(())
}

fn expression(at: &At<'_>, operators: &[&str]) -> Checked {
    at.only(&["key", "operator", "values"])?;
    at.get("key").label_key()?;
    at.get("operator").one_of(operators)?;
    at.each("values", |value| value.label_value())?;
    let (operator, values) = (text(at.get("operator").value), items(at.get("values").value).count());
    match operator {
        "In" | "NotIn" => {
            at.get("values").require(values > 0, format!("must not be empty with operator {operator}"))
        }
        "Gt" | "Lt" => {
            at.get("values").require(values == 1, format!("must hold one value with operator {operator}"))
        }
        _ => at.get("values").require(values == 0, format!("must be empty with operator {operator}")),
    }
}

fn label_selector(at: &At<'_>) -> Checked {
    at.only(&["matchLabels", "matchExpressions"])?;
    at.get("matchLabels").labels()?;
    at.each("matchExpressions", |entry| expression(&entry, &OPERATORS[..4]))
}

fn node_term(at: &At<'_>) -> Checked {
    at.only(&["matchExpressions", "matchFields"])?;
    at.each("matchExpressions", |entry| expression(&entry, &OPERATORS))?;
    at.each("matchFields", |entry| {
        entry.get("key").one_of(&[NAME_FIELD])?;
        entry.get("operator").one_of(&OPERATORS[..2])?;
        entry.get("values").require(items(entry.get("values").value).count() == 1, "must hold one node name")
    })
}

fn pod_term(at: &At<'_>) -> Checked {
    at.only(&[
        "labelSelector",
        "namespaces",
        "namespaceSelector",
        "topologyKey",
        "matchLabelKeys",
        "mismatchLabelKeys",
    ])?;
    label_selector(&at.get("labelSelector"))?;
    label_selector(&at.get("namespaceSelector"))?;
    at.get("topologyKey").require(at.get("topologyKey").is_set(), "is required")?;
    at.get("topologyKey").label_key()
}

fn affinity(at: &At<'_>) -> Checked {
    at.only(&["nodeAffinity", "podAffinity", "podAntiAffinity"])?;
    let preferred = |rules: &At<'_>, name: &str, term: fn(&At<'_>) -> Checked| {
        rules.only(&[REQUIRED, PREFERRED])?;
        rules.each(PREFERRED, |entry| {
            entry.only(&["weight", name])?;
            entry.get("weight").within(1, 100)?;
            term(&entry.get(name))
        })
    };
    preferred(&at.get("nodeAffinity"), "preference", node_term)?;
    let required = at.get("nodeAffinity").get(REQUIRED);
    required.only(&["nodeSelectorTerms"])?;
    required.require(
        !required.is_set() || items(required.get("nodeSelectorTerms").value).next().is_some(),
        "needs at least one of nodeSelectorTerms",
    )?;
    required.each("nodeSelectorTerms", |term| node_term(&term))?;
    for name in ["podAffinity", "podAntiAffinity"] {
        preferred(&at.get(name), "podAffinityTerm", pod_term)?;
        at.get(name).each(REQUIRED, |term| pod_term(&term))?;
    }
    Ok(())
}

fn spread(at: &At<'_>) -> Checked {
    at.only(&[
        "maxSkew",
        "topologyKey",
        "whenUnsatisfiable",
        "labelSelector",
        "minDomains",
        "nodeAffinityPolicy",
        "nodeTaintsPolicy",
        "matchLabelKeys",
    ])?;
    at.get("maxSkew").within(1, i32::MAX.into())?;
    at.get("topologyKey").require(at.get("topologyKey").is_set(), "is required")?;
    at.get("whenUnsatisfiable").one_of(&["DoNotSchedule", "ScheduleAnyway"])?;
    at.get("nodeAffinityPolicy").optional(&["Honor", "Ignore"])?;
    at.get("nodeTaintsPolicy").optional(&["Honor", "Ignore"])?;
    if at.get("minDomains").is_set() {
        at.get("minDomains").within(1, i32::MAX.into())?;
        at.get("minDomains").require(
            at.get("whenUnsatisfiable").value == "DoNotSchedule",
            "needs whenUnsatisfiable: DoNotSchedule",
        )?;
    }
    label_selector(&at.get("labelSelector"))
}
