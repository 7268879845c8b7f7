//! A PodGroup of any form, as far as scheduling reads it.

use serde::Deserialize;

use super::GangId;
use crate::model::{Meta, Resources, Str};

/// The object that says what a gang needs.
#[derive(Clone, Debug, PartialEq)]
pub struct PodGroup {
    pub id: GangId,
    pub uid: Str,
    pub resource_version: Str,
    pub generation: i64,
    /// Unix seconds.
    pub created: i64,
    pub spec: GroupSpec,
    pub status: GroupStatus,
}

/// What a gang needs in order to start.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupSpec {
    pub min_members: usize,
    /// A minimum for each of some roles. They never add up to more than `min_members`.
    pub role_minimums: Vec<(Str, usize)>,
    /// What the whole gang will need, including members that are created only once the first ones run.
    pub min_resources: Resources,
    /// For how many seconds room is kept for members that do not exist yet.
    pub timeout_seconds: Option<u64>,
    /// Only Volcano's groups name one.
    pub queue: Option<Str>,
    /// Upstream's admission fills this in. Volcano's groups have only the class.
    pub priority: Option<i32>,
    pub priority_class: Option<Str>,
    pub topology: Option<GroupTopology>,
    pub disruption: Disruption,
    /// Why the group cannot be honoured. Its members then wait, and say so.
    pub problem: Option<String>,
}

/// How close together a group wants all of its members.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum GroupTopology {
    /// They must share a value of this node label.
    Key(Str),
    /// They must share a domain of this tier.
    Within(Tier),
    /// As close as there is room for.
    Soft,
}

/// One of the configured topology levels, as Volcano names it.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Tier {
    /// The narrowest level is 1.
    Number(usize),
    Name(Str),
}

/// What happens to a gang when preemption takes one of its members.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Disruption {
    /// It can spare the members beyond its minimum. If it loses any other, all are evicted.
    #[default]
    SurplusFirst,
    /// Each member is a victim of its own.
    Singly,
    /// All are evicted.
    Together,
}

/// What a group's status says, or should say. Each form has only some of the fields.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupStatus {
    pub phase: Str,
    pub running: usize,
    pub succeeded: usize,
    pub failed: usize,
    pub condition: Option<GroupCondition>,
}

/// Whether the gang has been scheduled, and if not, why.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupCondition {
    pub is_scheduled: bool,
    pub reason: Str,
    pub message: String,
}

/// A PriorityClass. Pods arrive with its value filled in, so it is read only for the groups that name one.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "ClassWire")]
pub struct PriorityClass {
    pub name: Str,
    pub value: i32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClassWire {
    metadata: Meta,
    value: i32,
}

impl From<ClassWire> for PriorityClass {
    fn from(wire: ClassWire) -> Self {
        Self { name: wire.metadata.name, value: wire.value }
    }
}
