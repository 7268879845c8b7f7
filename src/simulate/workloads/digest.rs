//! Tells whether applying one pod template over another would start a rollout.
//!
//! A stored template has the API server's defaults and a manifest's has not, so both are first reduced to what
//! they say beyond the defaults. A snapshot keeps only a salted hash of that reduced form. Snapshots outlive
//! releases, so any change to the form needs a new snapshot format.

use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::model::{Quantity, Str};
use crate::simulate::text;

/// The annotation of a template in a snapshot. Its value is `SALT:HASH`.
pub const DIGEST_ANNOTATION: &str = "kube-berth/template-digest";
/// Set by `kubectl rollout restart`. Applying a manifest that lacks it leaves it in place.
pub const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

/// Fields with the value that the API server gives them, or drops them for, as JSON.
const DEFAULTS: [(&str, &str); 31] = [
    ("dnsPolicy", "\"ClusterFirst\""),
    ("schedulerName", "\"default-scheduler\""),
    ("terminationGracePeriodSeconds", "30"),
    ("terminationMessagePath", "\"/dev/termination-log\""),
    ("terminationMessagePolicy", "\"File\""),
    ("protocol", "\"TCP\""),
    ("apiVersion", "\"v1\""),
    ("divisor", "\"0\""),
    ("scheme", "\"HTTP\""),
    ("timeoutSeconds", "1"),
    ("periodSeconds", "10"),
    ("successThreshold", "1"),
    ("failureThreshold", "3"),
    ("initialDelaySeconds", "0"),
    ("defaultMode", "420"),
    ("expirationSeconds", "3600"),
    ("volumeMode", "\"Filesystem\""),
    ("iscsiInterface", "\"default\""),
    ("keyring", "\"/etc/ceph/keyring\""),
    ("cachingMode", "\"ReadWrite\""),
    ("partition", "0"),
    ("hostPort", "0"),
    ("hostNetwork", "false"),
    ("hostPID", "false"),
    ("hostIPC", "false"),
    ("readOnly", "false"),
    ("stdin", "false"),
    ("stdinOnce", "false"),
    ("tty", "false"),
    ("chapAuthDiscovery", "false"),
    ("chapAuthSession", "false"),
];
/// Maps whose keys and values are the user's own, so that nothing in them is a default.
const VERBATIM: [&str; 5] = ["labels", "annotations", "nodeSelector", "matchLabels", "volumeAttributes"];
const QUANTITY_MAPS: [&str; 3] = ["requests", "limits", "overhead"];
/// Labels that a controller adds to the template which it stores.
const CONTROLLERS_LABELS: [&str; 6] = [
    "pod-template-hash",
    "rollouts-pod-template-hash",
    "job-name",
    "controller-uid",
    "batch.kubernetes.io/job-name",
    "batch.kubernetes.io/controller-uid",
];

/// Stands for all that a template says.
#[derive(Clone, Debug)]
pub struct Digest {
    /// Empty unless the template came from a snapshot.
    salt: Str,
    hash: String,
    restarted_at: Str,
}

fn sha256(text: &str) -> String {
    digest(&SHA256, text.as_bytes()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Digest {
    pub fn of(template: &Value) -> Self {
        let annotations = &template["metadata"]["annotations"];
        let restarted_at = text(&annotations[RESTARTED_AT]).into();
        match text(&annotations[DIGEST_ANNOTATION]).split_once(':') {
            Some((salt, hash)) => Self { salt: salt.into(), hash: hash.into(), restarted_at },
            None => Self { salt: Str::default(), hash: sha256(&essence(template).to_string()), restarted_at },
        }
    }

    /// The value of the annotation for a snapshot. A digest that has a salt already keeps it.
    pub(crate) fn salted(&self, salt: &str) -> String {
        match self.salt.as_str() {
            "" => format!("{salt}:{}", sha256(&format!("{salt}{}", self.hash))),
            own => format!("{own}:{}", self.hash),
        }
    }

    /// Whether applying this template over a stored one would leave its pods alone.
    pub fn matches(&self, stored: &Self) -> bool {
        let salt = self.salt.as_str().max(stored.salt.as_str());
        (self.restarted_at.is_empty() || self.restarted_at == stored.restarted_at)
            && self.salted(salt) == stored.salted(salt)
    }
}

/// What the template says beyond the defaults.
fn essence(template: &Value) -> Value {
    let (mut metadata, mut spec) = (template["metadata"].clone(), template["spec"].clone());
    if let Some(labels) = metadata.get_mut("labels").and_then(Value::as_object_mut) {
        labels.retain(|key, _| !CONTROLLERS_LABELS.contains(&key.as_str()));
    }
    if let Some(annotations) = metadata.get_mut("annotations").and_then(Value::as_object_mut) {
        annotations.remove(RESTARTED_AT);
    }
    if let Some(fields) = spec.as_object_mut() {
        // The server keeps the old name of this field in step with the new one.
        if let Some(account) = fields.remove("serviceAccount") {
            fields.entry("serviceAccountName").or_insert(account);
        }
        // In a container, the same words make a sidecar.
        fields.retain(|name, value| name != "restartPolicy" || value != "Always");
    }
    Value::Array(vec![reduce("metadata", &metadata), reduce("spec", &spec)])
}

fn default_pull_policy(image: &str) -> &'static str {
    let (name, has_digest) = image.split_once('@').map_or((image, false), |(name, _)| (name, true));
    let tag = name.rsplit('/').next().and_then(|last| last.split_once(':')).map(|(_, tag)| tag);
    if tag == Some("latest") || (tag.is_none() && !has_digest) { "Always" } else { "IfNotPresent" }
}

fn is_default(parent_name: &str, parent: &Value, name: &str, value: &Value) -> bool {
    match name {
        "imagePullPolicy" => value == default_pull_policy(text(&parent["image"])),
        "pullPolicy" => value == default_pull_policy(text(&parent["reference"])),
        "path" => parent_name == "httpGet" && value == "/",
        _ => DEFAULTS.iter().any(|(known, default)| {
            *known == name && default.parse().is_ok_and(|default: Value| default == *value)
        }),
    }
}

fn quantity(value: &Value) -> Value {
    Quantity::deserialize(value)
        .map_or(value.clone(), |amount| format!("{}/{}", amount.whole(), amount.milli()).into())
}

/// The field called `name` without its defaults, or null if nothing is left. Keys come out sorted.
fn reduce(name: &str, value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let mut kept = Map::new();
            for (key, field) in fields {
                let reduced = match field {
                    Value::Null if VERBATIM.contains(&name) => "".into(),
                    _ if VERBATIM.contains(&name) => field.clone(),
                    Value::Null => continue,
                    _ if is_default(name, value, key, field) => continue,
                    _ if QUANTITY_MAPS.contains(&name) || matches!(key.as_str(), "sizeLimit" | "divisor") => {
                        quantity(field)
                    }
                    _ => reduce(key, field),
                };
                if !reduced.is_null() {
                    kept.insert(key.clone(), reduced);
                }
            }
            kept.sort_keys();
            // An empty selector selects everything, and an absent one nothing.
            let is_meaningful = matches!(name, "labelSelector" | "namespaceSelector");
            if kept.is_empty() && !is_meaningful { Value::Null } else { kept.into() }
        }
        Value::Array(items) if items.is_empty() => Value::Null,
        Value::Array(items) => items.iter().map(|item| reduce("", item)).collect(),
        Value::String(text) if text.is_empty() => Value::Null,
        _ => value.clone(),
    }
}
