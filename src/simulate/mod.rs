//! Answers "what would happen?" and "why is it Pending?" by running the engine on manifests.

mod admission;
mod capacity;
mod cluster;
mod disruption;
mod drain;
pub mod explain;
mod input;
mod inventory;
mod playback;
mod report;
mod what_if;
mod workloads;

pub use capacity::{Capacity, capacity};
pub use cluster::Cluster;
pub use input::{InputError, Origin};
pub use inventory::{EXTRA_KINDS, Inventory};
pub use report::*;
pub use what_if::{NodeChoice, WhatIf};

use serde_json::Value;

use crate::model::{field, items};

/// Is told, now and then, how many scheduling attempts have been made and how many are expected in all.
pub type Progress<'a> = &'a dyn Fn(usize, usize);

fn items_mut<'a>(parent: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    parent.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) => items.push(item),
        None => *list = Value::Array(vec![item]),
    }
}
