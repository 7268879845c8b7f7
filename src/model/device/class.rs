//! Device classes, and the selectors and configuration that they share with claims.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use crate::model::Str;

/// A test that a device must pass. CEL is the only kind that Kubernetes has so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct DeviceSelector {
    pub cel: Option<Cel>,
}

/// A selector in CEL, as text. It is compiled when it is first needed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Cel {
    pub expression: Str,
}

/// Parameters for a driver. The scheduler only copies them into the allocation.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DeviceConfig {
    /// The requests that they are for. Empty means all.
    pub requests: Vec<Str>,
    pub opaque: Arc<Value>,
}

/// A DeviceClass: the selectors and configuration that every request naming it gets.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "ClassWire")]
pub struct DeviceClass {
    pub name: Str,
    pub selectors: Vec<DeviceSelector>,
    pub config: Vec<DeviceConfig>,
    /// An extended resource that its devices stand in for.
    pub extended_resource: Option<Str>,
    /// Of the classes that name one resource, the newest backs it.
    pub created_at: Option<jiff::Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClassWire {
    metadata: ClassMeta,
    spec: ClassSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClassMeta {
    name: Str,
    creation_timestamp: Option<jiff::Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClassSpec {
    extended_resource_name: Option<Str>,
    selectors: Vec<DeviceSelector>,
    config: Vec<DeviceConfig>,
}

impl From<ClassWire> for DeviceClass {
    fn from(ClassWire { metadata, spec }: ClassWire) -> Self {
        Self {
            name: metadata.name,
            selectors: spec.selectors,
            config: spec.config,
            extended_resource: spec.extended_resource_name,
            created_at: metadata.creation_timestamp,
        }
    }
}
