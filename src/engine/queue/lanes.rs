//! The pods that are ready to be tried, and which of them is next.
//!
//! Pods that need the same extenders share a lane, so without extenders there is only one. A lane admits only
//! so many calls at once. Its other pods wait here in order of priority, and not in a queue of requests where
//! an urgent pod could not pass them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use smallvec::SmallVec;

use crate::model::Key;

/// How many calls an extender is given at once.
pub const CALLS_PER_EXTENDER: usize = 16;
/// Once a call has taken this long, pods that do not need the extender stop waiting for those that do.
const PATIENCE: Duration = Duration::from_secs(1);

/// A pod's place in line. The least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Order {
    pub priority: Reverse<i32>,
    pub precedence: Precedence,
    pub turn: u64,
}

/// Who goes first among pods of one priority.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Precedence {
    /// It has its node, and only its binding is left to send.
    Cleared,
    /// Part of its gang is running, and holds room that is useless without the rest.
    Begun,
    /// A nominee takes only the room that is held for it, and until it does, other attempts cost more.
    Nominated,
    Active,
    Woken,
    /// Its gang runs without it, so every other gang gets its minimum first.
    Surplus,
}

/// Whether a woken pod whose backoff has not ended goes before an active pod of lower priority.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Overtaking {
    Allowed,
    Suspended,
}

/// What an extender is doing for a pod.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum Errand {
    Consult,
    Bind,
}

struct Call {
    pod: Key,
    priority: i32,
    errand: Errand,
    started: Duration,
}

/// The indexes of the extenders that a pod needs.
pub(in crate::engine) type ExtenderSet = SmallVec<[usize; 2]>;

/// The ready pods that need one set of extenders, and the calls that are under way for others like them.
#[derive(Default)]
pub(super) struct Lane {
    extenders: ExtenderSet,
    pub active: BTreeMap<Order, Key>,
    pub woken: BTreeMap<Order, Key>,
    /// Oldest first.
    calls: Vec<Call>,
    /// A call has outlasted our patience, and none has been prompt since.
    is_slow: bool,
}

/// The first pod of a lane.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Head<'a> {
    /// It is a woken pod while overtaking is suspended, so it comes after every active pod of every lane.
    is_held_back: bool,
    order: Order,
    pod: &'a Key,
}

impl Lane {
    pub fn is_full(&self) -> bool {
        self.calls.len() >= CALLS_PER_EXTENDER
    }

    fn head(&self, overtaking: Overtaking) -> Option<Head<'_>> {
        let head = |(order, pod): (&Order, _), is_held_back| Head { is_held_back, order: *order, pod };
        let active = self.active.first_key_value().map(|first| head(first, false));
        let woken =
            self.woken.first_key_value().map(|first| head(first, overtaking == Overtaking::Suspended));
        active.into_iter().chain(woken).min()
    }

    /// The highest priority among the pods that have no node yet only because of the extenders.
    fn most_urgent_delayed(&self, overtaking: Overtaking) -> Option<i32> {
        let consulting = self.calls.iter().filter(|call| call.errand == Errand::Consult);
        let waiting = if self.is_full() { self.head(overtaking) } else { None };
        let waiting = waiting.filter(|head| !head.is_held_back).map(|head| head.order.priority.0);
        consulting.map(|call| call.priority).chain(waiting).max()
    }

    pub fn begin_call(&mut self, pod: Key, priority: i32, errand: Errand, now: Duration) {
        self.calls.push(Call { pod, priority, errand, started: now });
    }

    pub fn end_call(&mut self, pod: &Key, now: Duration) {
        if let Some(started) = self.forget_call(pod) {
            self.is_slow = now >= started + PATIENCE;
        }
    }

    /// Frees the pod's place, and returns when its call began.
    pub fn forget_call(&mut self, pod: &Key) -> Option<Duration> {
        let index = self.calls.iter().position(|call| call.pod == *pod)?;
        Some(self.calls.remove(index).started)
    }

    fn patience_ends(&self) -> Option<Duration> {
        if self.is_slow { None } else { self.calls.first().map(|call| call.started + PATIENCE) }
    }
}

/// Every lane. None is ever removed, so a lane's index stays valid.
#[derive(Default)]
pub(super) struct Lanes(Vec<Lane>);

impl Lanes {
    /// The lane of the pods that need these extenders.
    pub fn index_for(&mut self, extenders: ExtenderSet) -> usize {
        self.0.iter().position(|lane| lane.extenders == extenders).unwrap_or_else(|| {
            self.0.push(Lane { extenders, ..Lane::default() });
            self.0.len() - 1
        })
    }

    pub fn has_active(&self) -> bool {
        self.0.iter().any(|lane| !lane.active.is_empty())
    }

    /// Whether some lane has ready pods, and is expected to get on with them soon.
    pub fn are_held_up(&self) -> bool {
        self.0.iter().any(|lane| !lane.is_slow && lane.active.len() + lane.woken.len() > 0)
    }

    /// The most urgent pod that may be tried now.
    pub fn next(&self, overtaking: Overtaking) -> Option<&Key> {
        let mut best: Option<Head<'_>> = None;
        for (index, lane) in self.0.iter().enumerate() {
            let Some(head) = lane.head(overtaking) else { continue };
            if !lane.is_full()
                && best.is_none_or(|best| head < best)
                && !self.must_wait(index, head.order.priority.0, overtaking)
            {
                best = Some(head);
            }
        }
        best.map(|head| head.pod)
    }

    /// A pod waits while the extenders delay a more urgent one, whose room it might otherwise take. It does not
    /// wait for a slow lane other than its own.
    fn must_wait(&self, own_lane: usize, priority: i32, overtaking: Overtaking) -> bool {
        self.0.iter().enumerate().any(|(index, lane)| {
            !lane.calls.is_empty()
                && (index == own_lane || !lane.is_slow)
                && lane.most_urgent_delayed(overtaking).is_some_and(|urgent| urgent > priority)
        })
    }

    /// When the next lane will count as slow, unless its calls end first.
    pub fn next_deadline(&self) -> Option<Duration> {
        self.0.iter().filter_map(Lane::patience_ends).min()
    }

    pub fn notice_slow_calls(&mut self, now: Duration) {
        for lane in &mut self.0 {
            if lane.patience_ends().is_some_and(|end| end <= now) {
                lane.is_slow = true;
            }
        }
    }
}

impl std::ops::Index<usize> for Lanes {
    type Output = Lane;

    fn index(&self, index: usize) -> &Lane {
        &self.0[index]
    }
}

impl std::ops::IndexMut<usize> for Lanes {
    fn index_mut(&mut self, index: usize) -> &mut Lane {
        &mut self.0[index]
    }
}
