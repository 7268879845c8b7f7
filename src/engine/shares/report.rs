//! The queues as plain values, for `kube-berth queues` and the metrics.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::Shares;
use super::amounts::{Amounts, WHOLE};
use super::tree::{OUTSIDE, ROOT, TeamId};
use super::waiting::Cause;
use crate::engine::Engine;
use crate::model::{Str, format_amount, is_bytes};

/// Every queue at one moment. Amounts are in cores, bytes and devices.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueReport {
    /// Each is followed by those below it. The first is the root.
    pub queues: Vec<QueueFigures>,
    /// What the uncordoned nodes offer.
    pub capacity: BTreeMap<Str, f64>,
    /// What the pods in no queue use.
    pub outside: BTreeMap<Str, f64>,
    /// Only the scheduler itself knows of this, and of the next.
    #[serde(skip)]
    pub hold: Option<Holding>,
    #[serde(skip)]
    pub expired_holds: u64,
}

/// One queue, with all that is below it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueFigures {
    pub name: Str,
    pub parent: Option<Str>,
    /// 0 for the root.
    pub depth: usize,
    /// `Open`, `Closed`, `Invalid` or `Missing`.
    pub state: &'static str,
    pub weight: i64,
    pub priority: i32,
    pub resources: BTreeMap<Str, ResourceFigures>,
    pub waiting_pods: usize,
    pub problems: Vec<String>,
    /// For how long the oldest of its own jobs that lack only room has waited. Only the scheduler knows.
    #[serde(skip)]
    pub longest_wait: Duration,
    /// How many of its own pods have been reclaimed. Only the scheduler knows.
    #[serde(skip)]
    pub reclaimed_pods: u64,
}

/// One queue's amounts of one resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceFigures {
    pub guarantee: f64,
    pub deserved: f64,
    pub capability: Option<f64>,
    /// What it is owed now.
    pub share: f64,
    pub used: f64,
    /// What it uses beyond its share.
    pub borrowed: f64,
    pub waiting: f64,
}

/// The room that is held for a job that has waited too long.
#[derive(Clone, Debug, PartialEq)]
pub struct Holding {
    pub job: String,
    pub queue: Str,
    pub members: usize,
    /// How many pods must end before it can start.
    pub awaited_pods: usize,
}

/// An amount in cores, bytes or devices, as a manifest would state it.
pub fn format_units(resource: &str, amount: f64) -> String {
    if is_bytes(resource) {
        format_amount(resource, amount as i64)
    } else {
        ((amount * 100.0).round() / 100.0).to_string()
    }
}

fn units(amount: i128) -> f64 {
    amount as f64 / WHOLE as f64
}

impl Shares {
    fn by_name(&self, amounts: &Amounts) -> BTreeMap<Str, f64> {
        amounts
            .iter()
            .map(|(resource, amount)| (self.catalogue.name(resource).clone(), units(amount)))
            .collect()
    }

    /// `waiting` is what the pending pods in and below the queue ask for, and how many they are.
    fn figures(&self, id: TeamId, waiting: &(Amounts, usize), now: Duration) -> QueueFigures {
        let (team, terms) = (&self.tree.teams[id], &self.tree.teams[id].terms);
        let mut resources = BTreeMap::new();
        for resource in 0..self.tree.resources {
            let (used, share) = (team.total.used.get(resource), team.share.get(resource));
            let figures = ResourceFigures {
                guarantee: units(terms.guarantee.get(resource)),
                deserved: units(terms.deserved.get(resource)),
                capability: terms.capability_of(resource).map(units),
                share: units(share),
                used: units(used),
                borrowed: units((used - share).max(0)),
                waiting: units(waiting.0.get(resource)),
            };
            if figures != ResourceFigures::default() {
                resources.insert(self.catalogue.name(resource).clone(), figures);
            }
        }
        let is_closed = |above: TeamId| {
            self.tree.teams[above].object.as_ref().is_some_and(|queue| queue.status.is_closed())
        };
        let waits = self.waits.by_team.get(&id).into_iter().flat_map(|line| line.values());
        let oldest = waits.filter(|wait| wait.cause == Cause::Room).map(|wait| wait.since).min();
        QueueFigures {
            name: Str::clone(&team.name),
            parent: terms.parent.map(|parent| Str::clone(&self.tree.teams[parent].name)),
            depth: self.tree.path(id).count() - 1,
            state: if terms.is_missing() {
                "Missing"
            } else if !terms.is_sound {
                "Invalid"
            } else if self.tree.path(id).any(is_closed) {
                "Closed"
            } else {
                "Open"
            },
            weight: terms.weight as i64,
            priority: terms.priority,
            resources,
            waiting_pods: waiting.1,
            problems: terms.problems.clone(),
            longest_wait: oldest.map_or(Duration::ZERO, |since| now.saturating_sub(since)),
            reclaimed_pods: team.reclaimed,
        }
    }
}

impl Engine {
    /// `None` unless the cluster has a Queue, and some profile has queues.
    pub fn queue_report(&mut self, now: Duration) -> Option<QueueReport> {
        self.refresh_shares(now);
        let shares = self.shares.as_mut()?;
        shares.tree.divide();
        let tree = &shares.tree;
        let order = tree.subtree(ROOT);
        let mut waiting: Vec<_> =
            tree.teams.iter().map(|team| (team.pending.clone(), team.pending_pods)).collect();
        for id in order.iter().rev() {
            if let Some(parent) = tree.teams[*id].terms.parent {
                let (amounts, pods) = waiting[*id].clone();
                waiting[parent].0.shift(&amounts, 1);
                waiting[parent].1 += pods;
            }
        }
        Some(QueueReport {
            queues: order.iter().map(|id| shares.figures(*id, &waiting[*id], now)).collect(),
            capacity: shares.by_name(&tree.capacity),
            outside: shares.by_name(&tree.teams[OUTSIDE].own.used),
            hold: shares.holds.current.as_ref().map(|hold| Holding {
                job: hold.job.to_string(),
                queue: Str::clone(&tree.teams[hold.team].name),
                members: hold.stand_ins.len(),
                awaited_pods: hold.awaited.len(),
            }),
            expired_holds: shares.holds.expired,
        })
    }
}
