//! `queues`, and the changes to a Queue that can be tried.

use std::str::FromStr;
use std::sync::Arc;

use super::cluster::NOW;
use super::what_if::argument_error;
use super::{Cluster, InputError, WhatIf};
use crate::engine::QueueReport;
use crate::model::{DEFAULT_QUEUE, Object, Quantity, QueueSpec, ROOT_QUEUE, Str, TeamQueue, did_you_mean};

const FORM: &str = "expected NAME:FIELD=VALUE";
const FIELDS: [&str; 8] =
    ["weight", "priority", "reclaimable", "parent", "state", "guarantee", "deserved", "capability"];

/// A new value for one field of one Queue.
#[derive(Clone, Debug)]
pub struct QueueEdit {
    name: Str,
    field: Field,
}

#[derive(Clone, Debug)]
enum Field {
    Weight(i64),
    Priority(i32),
    Reclaimable(bool),
    Parent(Str),
    State(Str),
    /// One resource in the list with this name. No amount removes the entry.
    Amount(Str, Str, Option<Quantity>),
}

impl FromStr for QueueEdit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, rest) = text.split_once(':').ok_or(FORM)?;
        let (path, value) = rest.split_once('=').ok_or(FORM)?;
        let wrong = |expected: &str| format!("{path} must be {expected}, not {value:?}");
        let field = match path.split_once('.').unwrap_or((path, "")) {
            ("weight", "") => {
                let weight = value.parse::<u32>().ok().filter(|weight| *weight > 0);
                Field::Weight(weight.ok_or_else(|| wrong("a positive number"))?.into())
            }
            ("priority", "") => Field::Priority(value.parse().map_err(|_| wrong("a whole number"))?),
            ("reclaimable", "") => Field::Reclaimable(value.parse().map_err(|_| wrong("true or false"))?),
            ("parent", "") => Field::Parent(if value.is_empty() { ROOT_QUEUE } else { value }.into()),
            ("state", "") if matches!(value, "Open" | "Closed") => Field::State(value.into()),
            ("state", "") => return Err(wrong("Open or Closed")),
            (list @ ("guarantee" | "deserved" | "capability"), "") => {
                return Err(format!("name a resource, as in {list}.nvidia.com/gpu=8"));
            }
            (list @ ("guarantee" | "deserved" | "capability"), resource) => {
                let amount = value.parse().ok().filter(|amount| *amount >= Quantity::ZERO);
                if amount.is_none() && !value.is_empty() {
                    return Err(wrong("a quantity such as 8 or 64Gi"));
                }
                Field::Amount(list.into(), resource.into(), amount)
            }
            _ => return Err(format!("a queue has no field {path:?}{}", did_you_mean(path, FIELDS))),
        };
        Ok(Self { name: name.into(), field })
    }
}

impl Field {
    fn set(&self, TeamQueue { spec, status, .. }: &mut TeamQueue) {
        match self {
            Self::Weight(weight) => spec.weight = *weight,
            Self::Priority(priority) => spec.priority = *priority,
            Self::Reclaimable(is_reclaimable) => spec.is_reclaimable = *is_reclaimable,
            Self::Parent(parent) => spec.parent = parent.clone(),
            Self::State(state) => status.state = state.clone(),
            Self::Amount(list, resource, amount) => {
                let list = match list.as_str() {
                    "guarantee" => &mut spec.guarantee,
                    "deserved" => &mut spec.deserved,
                    _ => &mut spec.capability,
                };
                match amount {
                    Some(amount) => list.insert(resource.clone(), *amount),
                    None => list.remove(resource),
                };
            }
        }
    }
}

impl Cluster {
    pub(super) fn edit_queue(&mut self, QueueEdit { name, field }: &QueueEdit) -> Result<(), InputError> {
        let queues = &self.engine.state().queues.objects;
        let mut queue = match queues.get(name) {
            Some(queue) => TeamQueue::clone(queue),
            None if [ROOT_QUEUE, DEFAULT_QUEUE].contains(&name.as_str()) => TeamQueue {
                name: name.clone(),
                uid: Str::default(),
                resource_version: Str::default(),
                spec: QueueSpec::default(),
                status: Default::default(),
            },
            None => {
                let hint = did_you_mean(name, queues.keys().map(Str::as_str));
                return Err(argument_error(format!("there is no queue {name:?}{hint}")));
            }
        };
        field.set(&mut queue);
        self.add(Object::Queue(Arc::new(queue)));
        Ok(())
    }

    /// The queues as they are or, if there are changes, as they come to rest after those. It has none if there is no Queue.
    pub fn queues(mut self, changes: &[WhatIf]) -> Result<QueueReport, InputError> {
        self.prepare(changes)?;
        Ok(self.engine.queue_report(NOW).unwrap_or_default())
    }
}
