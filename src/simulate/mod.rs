//! Answers "what would happen?" and "why is it Pending?" by running the engine on a copy of a cluster.
//!
//! `input` reads objects into an [`Inventory`], from which a [`Cluster`] is made. The stand-ins in `controllers`
//! make and delete its pods, and `playback` carries out what the engine decides. `what_if`, `disruption` and
//! `drain` change it. Each command then gives a plain value, which says nothing of how it is shown: a [`Report`],
//! a [`Capacity`], a [`check::Check`], a plan or an explanation. `standing` is how they all judge a workload.

mod admission;
mod capacity;
pub mod check;
mod cluster;
mod controllers;
mod coverage;
mod disruption;
mod drain;
pub mod explain;
mod facts;
mod gang;
mod input;
mod inventory;
mod kinds;
mod layout;
pub(crate) mod plan;
mod playback;
mod queues;
mod report;
pub mod shadow;
mod snapshot;
mod standing;
mod trouble;
mod usage;
mod what_if;
mod workloads;

pub use capacity::{Capacity, capacity};
pub use cluster::Cluster;
pub use coverage::Coverage;
pub use drain::Blocked;
pub use gang::{GangCapacity, GangExplanation, GangStatus};
pub use input::{InputError, Origin};
pub use inventory::{Collection, Inventory};
pub use kinds::ReadKind;
pub use layout::{Comparison, Layout, NodeLayout};
pub use queues::QueueEdit;
pub use report::*;
pub use snapshot::Snapshot;
pub use standing::Standing;
pub use trouble::{Code, Doubt, Trouble, Warning, WorkloadName};
pub use usage::{NodeUse, Share};
pub use what_if::{NodeChoice, WhatIf};

use serde_json::Value;

use crate::model::{field, items};

/// Is told, now and then, how many steps of a long task have been taken and how many are expected in all.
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
