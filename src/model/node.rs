//! A node, as far as scheduling reads it.

use serde::Deserialize;

use super::{Envelope, Interned, Labels, Resources, Str, Taint, internable};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Envelope<Spec, Status>")]
pub struct Node {
    pub name: Str,
    pub labels: Labels,
    pub taints: Interned<Vec<Taint>>,
    pub unschedulable: bool,
    pub allocatable: Interned<Resources>,
    /// Each name of each image, with its size in bytes, sorted by name.
    pub images: Interned<Vec<(Str, i64)>>,
}
internable!(Vec<(Str, i64)>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    allocatable: Resources,
    images: Vec<Image>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Image {
    names: Vec<Str>,
    size_bytes: i64,
}

impl From<Envelope<Spec, Status>> for Node {
    fn from(Envelope { metadata, spec, status }: Envelope<Spec, Status>) -> Self {
        let named = |image: Image| image.names.into_iter().map(move |name| (name, image.size_bytes));
        let mut images: Vec<_> = status.images.into_iter().flat_map(named).collect();
        images.sort_by(|a, b| a.0.cmp(&b.0));
        images.dedup_by(|a, b| a.0 == b.0);
        Self {
            name: metadata.name,
            labels: metadata.labels,
            taints: Interned::new(spec.taints),
            unschedulable: spec.unschedulable,
            allocatable: Interned::new(status.allocatable),
            images: Interned::new(images),
        }
    }
}
