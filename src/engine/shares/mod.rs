//! Teams' queues: what each is owed, whose turn it is, and what may be taken back.
//!
//! None of this exists until the cluster has a Queue object. From then on:
//!
//! 1. `assignment` gives each pod its queue, and `charges` counts it there, in the units of the `catalogue`.
//! 2. `layout` arranges the queues in a `tree`, and `division` works out their shares and who is next.
//! 3. When a job's turn comes it makes a `bid`, which `limits` may refuse. `turn` does that for a single pod, and
//!    `gang::queued` for a gang.
//! 4. A job that does not fit may evict others: `planning` and `relief` find victims, on the `grounds` that allow it.
//! 5. Otherwise it is `waiting` until a `review` or a change wakes it, and if that lasts, a `hold` keeps room for it.
//!
//! `report`, `outlook` and `status` tell people about it.

mod amounts;
mod assignment;
mod bid;
mod catalogue;
mod charges;
mod division;
mod grounds;
mod hold;
mod layout;
mod limits;
mod outlook;
mod planning;
mod relief;
mod report;
mod review;
mod status;
mod tree;
mod turn;
mod waiting;

use std::fmt;
use std::time::Duration;

pub(super) use bid::Bid;
pub use outlook::{Outlook, Prospect};
pub use report::{Holding, QueueFigures, QueueReport, ResourceFigures, format_units};

use super::Engine;
use crate::model::{GangId, Key};
use crate::plugins::QueueArgs;
use crate::plugins::eviction_policy::EvictionPolicy;
use catalogue::Catalogue;
use charges::Charges;
use hold::Holds;
use tree::Tree;
use turn::Refusals;
use waiting::Waits;

/// The cause under which metrics count a pod that is requeued because of its team's queue.
pub(super) const QUEUE_CHANGED: &str = "QueueUpdate";

/// What starts as one: a gang's minimum, or any other pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum JobId {
    Gang(GangId),
    Pod(Key),
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gang(id) => id.fmt(f),
            Self::Pod(key) => write!(f, "pod {key}"),
        }
    }
}

/// What the engine keeps about queues.
pub(super) struct Shares {
    settings: QueueArgs,
    /// The policy that the engine had before there were queues, and gets back when the last one goes.
    former_policy: &'static dyn EvictionPolicy,
    catalogue: Catalogue,
    tree: Tree,
    charges: Charges,
    waits: Waits,
    holds: Holds,
    refusals: Refusals,
    outdated: Outdated,
    next_status: Duration,
}

/// What must be worked out again before the next decision. Changes come in bursts, so that is not done for each.
#[derive(Clone, Copy, Default, PartialEq)]
struct Outdated {
    queues: bool,
    nodes: bool,
    devices: bool,
    /// No pod has been counted yet.
    pods: bool,
}

impl Shares {
    fn new(settings: QueueArgs, former_policy: &'static dyn EvictionPolicy) -> Box<Self> {
        Box::new(Self {
            settings,
            former_policy,
            catalogue: Catalogue::default(),
            tree: Tree::default(),
            charges: Charges::default(),
            waits: Waits::default(),
            holds: Holds::default(),
            refusals: Refusals::default(),
            outdated: Outdated { queues: true, nodes: true, devices: true, pods: true },
            next_status: Duration::ZERO,
        })
    }

    /// For a fork of the engine, which counts its own pods when it first needs to.
    pub fn blank_copy(&self) -> Box<Self> {
        Self::new(self.settings.clone(), self.former_policy)
    }
}

impl Engine {
    /// Takes in the changes to queues, nodes and devices since the last call.
    fn refresh_shares(&mut self, now: Duration) {
        let Some(shares) = &mut self.shares else { return };
        let outdated = std::mem::take(&mut shares.outdated);
        if outdated == Outdated::default() {
            return;
        }
        let has_new_units = shares.catalogue.update(&self.state, &self.judge.supplies.devices, outdated);
        shares.tree.lay_out(&self.state.queues, &shares.catalogue);
        shares.waits.stir();
        if has_new_units || outdated.pods {
            self.recount_all(now);
        }
        if let Some(shares) = &mut self.shares {
            // A cordoned node offers nothing more, but its pods take no room on the others either.
            let nodes = &self.state.nodes;
            let cordoned = nodes.iter().filter(|(_, node)| node.unschedulable);
            let residents = cordoned.flat_map(|(slot, _)| nodes.residents(slot));
            for charge in residents.filter_map(|resident| shares.charges.get(&resident.pod.key)) {
                shares.tree.capacity.shift(&charge.amounts, 1);
            }
        }
        if outdated.queues || has_new_units {
            self.wake_all_limited(now);
            self.note_volcano_groups(now);
        }
    }

    /// If no pod outside the queues is ready, gives the turn to the first pod of the queue that is next.
    pub(super) fn call_next_in_line(&mut self, now: Duration) {
        self.refresh_shares(now);
        self.wake_limited(now);
        self.review_gangs(now);
        let Some(shares) = &mut self.shares else { return };
        while self.queue.wants_pod_from_line() {
            while let Some((line, has_pods)) = self.queue.take_changed_line() {
                shares.tree.set_ready(line, has_pods);
            }
            shares.tree.divide();
            let Some(line) = shares.tree.next_in_line() else { return };
            if self.queue.call_from_line(line, self.judge.options.paces_gangs, now) {
                return;
            }
        }
    }
}
