//! Gangs: pods that start together or not at all.
//!
//! Members wait in the ordinary queue. When the turn of any of them comes, the whole gang is tried:
//!
//! 1. `standing`: does the gang have its PodGroup and enough members, and do they agree?
//! 2. `planner`: where would each go, and who would have to be evicted? A gang without a plan holds nothing.
//! 3. `launch` binds a plan, and `turn` carries out one that has victims.
//! 4. Otherwise `report` tells the members why. One of each sort is parked, and the others follow those.
//!
//! Once a gang has its minimum, its other members are scheduled one by one. `members` follows the watches,
//! `vacancy` keeps a lost member's room, and `promise` keeps room for members that do not exist yet.

mod confinement;
mod group_status;
mod launch;
mod members;
mod planner;
mod promise;
mod queued;
mod report;
mod standing;
mod timers;
mod turn;
mod vacancy;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

pub(super) use planner::{Leads, Planner, Task};
pub use planner::{Plan, Seat, Shortfall};
pub use standing::{Complaint, GangVerdict};
pub(super) use turn::Turn;

use crate::model::{GangId, GroupStatus, Key, Map};
use crate::state::MultiMap;
use confinement::Confinement;
use launch::Launch;
use promise::Promise;
use timers::Timers;
use vacancy::Vacancy;

/// What the engine remembers about gangs, beyond what the state says.
#[derive(Default)]
pub(super) struct Gangs {
    trackers: Map<GangId, Tracker>,
    /// The gangs that have changed since they were last reviewed.
    changed: BTreeSet<GangId>,
    timers: Timers,
    /// For each victim that has yet to go, the gangs that wait for it.
    awaited_victims: MultiMap<Key, GangId>,
    /// The gangs for which room is promised, and those that wait because too little is left.
    promised: BTreeSet<GangId>,
    outbid: BTreeSet<GangId>,
    /// The gangs whose PodGroup may need a new status, each with the moment from which to work that out.
    unreported: VecDeque<(Duration, GangId)>,
    /// When the attempts of gangs that were woken in vain will have been paid for. See `turn`.
    debt_until: Duration,
}

/// What the engine remembers about one gang.
#[derive(Default)]
struct Tracker {
    /// The priority that its members have been given.
    priority: Option<i32>,
    progress: Progress,
    /// Something has changed that calls for a new attempt.
    is_due: bool,
    /// A member that was last seen waiting for an extender, or for the deletion of its victims.
    busy_member: Option<Key>,
    launch: Option<Launch>,
    vacancies: Vec<Vacancy>,
    promise: Promise,
    /// The victims of its plan that have yet to go.
    victims: BTreeSet<Key>,
    /// Until then, devices that its victims held may still be on their way back, so it evicts nobody else.
    devices_due: Duration,
    /// What its members were last told, and how long they are then left in peace.
    complaint: Option<Complaint>,
    quiet_until: Duration,
    /// What its PodGroup was last told.
    status: Option<GroupStatus>,
    is_unreported: bool,
    /// One of our profiles answers for its members, or did when it last had any.
    is_ours: bool,
}

/// What the last attempt found. It holds until the gang itself changes.
#[derive(Default)]
enum Progress {
    #[default]
    Unknown,
    /// It did not fit, and finding that out took about this long.
    Refused { cost: Duration },
    /// It has been woken since, and its next attempt is put off.
    Deferred,
    /// It has a plan, and waits for its victims. It is not planned again before this moment, unless they all go.
    Nominated { rests_until: Duration },
    /// It has its minimum. Further members must join the others, if it has a confinement.
    Running(Option<Confinement>),
}

impl Gangs {
    fn tracker(&mut self, id: &GangId) -> &mut Tracker {
        self.trackers.entry(id.clone()).or_default()
    }

    /// The gang itself has changed, so what its last attempt found is void.
    pub fn call_for_attempt(&mut self, id: &GangId) {
        let tracker = self.tracker(id);
        (tracker.progress, tracker.is_due) = (Progress::Unknown, true);
        self.changed.insert(id.clone());
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.timers.next_deadline()
    }
}
