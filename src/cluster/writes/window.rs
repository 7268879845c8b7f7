//! The bound on binds in flight. The engine takes a pod only when there is room here, so an urgent pod never waits
//! behind thousands that have already been placed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use prometheus::IntGauge;
use tokio::sync::{Semaphore, mpsc};

use crate::cluster::Input;

/// A bind that a webhook is stalling gives up its place after this, so that it cannot hold up others.
const LONGEST_STAY: Duration = Duration::from_secs(3);
/// How many windows' worth of such binds may be outstanding.
const OVERSTAY_FACTOR: usize = 16;
/// A smaller window is filled by a handful of pods, which is no sign of a backlog.
const SMALLEST_FOR_BACKLOG: usize = 8;
/// How many statuses, and how many Events, may be in flight while binds leave the window mostly empty.
const LESSER_WRITES_WHEN_QUIET: usize = 32;

/// Counts the binds that are under way. The writes to a pod's claims count as a bind too.
pub struct Window {
    size: usize,
    /// Binds that hold a place.
    taken: AtomicUsize,
    /// Binds that have not ended, including those that have overstayed and given up their place.
    unfinished: AtomicUsize,
    /// Binds that an extender makes. They hold no place, because each extender has a bound of its own.
    delegated: AtomicUsize,
    /// The hard bound. Pods that come back from an extender or a wait for volumes do not ask for room first.
    sending: Semaphore,
    is_engine_waiting: AtomicBool,
    /// Replies come in bursts, which empty the window for a moment although pods are still queued for it.
    has_backlog: AtomicBool,
    inputs: mpsc::Sender<Input>,
    /// Shows `taken`.
    gauge: IntGauge,
}

/// Where a bind is sent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Destination {
    ApiServer,
    Extender,
}

/// One bind's share of the window. It is given back only by [`Place::during`].
#[must_use]
pub(super) struct Place {
    window: Arc<Window>,
    destination: Destination,
}

impl Window {
    pub(super) fn new(size: usize, inputs: mpsc::Sender<Input>, gauge: IntGauge) -> Self {
        Self {
            size,
            taken: AtomicUsize::new(0),
            unfinished: AtomicUsize::new(0),
            delegated: AtomicUsize::new(0),
            sending: Semaphore::new(size * OVERSTAY_FACTOR),
            is_engine_waiting: AtomicBool::new(false),
            has_backlog: AtomicBool::new(false),
            inputs,
            gauge,
        }
    }

    /// Whether the engine may take another pod. After a false answer, it is nudged once there is room.
    pub fn has_room(&self) -> bool {
        // The flag is raised before the counts are read, so that a bind which ends in between still nudges.
        self.is_engine_waiting.store(true, SeqCst);
        let has_room =
            self.taken.load(SeqCst) < self.size && self.unfinished.load(SeqCst) < self.size * OVERSTAY_FACTOR;
        self.is_engine_waiting.store(!has_room, SeqCst);
        has_room
    }

    /// A backlog begins when pods find the window full, and ends when none is left to try.
    pub fn note_demand(&self, has_pods: bool) {
        if !has_pods {
            self.has_backlog.store(false, SeqCst);
        } else if self.taken.load(SeqCst) >= self.size {
            self.has_backlog.store(true, SeqCst);
        }
    }

    /// Whether pods are waiting for room, or more than half of the places are taken.
    pub(super) fn is_busy(&self) -> bool {
        self.size >= SMALLEST_FOR_BACKLOG
            && (self.has_backlog.load(SeqCst) || self.taken.load(SeqCst) * 2 > self.size)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.unfinished.load(SeqCst) + self.delegated.load(SeqCst) == 0
    }

    /// How many statuses, or how many Events, may be in flight now without slowing the binds.
    pub(super) fn lesser_writes(&self) -> usize {
        let has_binds = self.has_backlog.load(SeqCst) || self.taken.load(SeqCst) * 4 > self.size;
        if has_binds { 1 } else { LESSER_WRITES_WHEN_QUIET }
    }

    /// Counts a bind at once, whether or not there is room, so that the engine's next question sees it.
    pub(super) fn enter(self: &Arc<Self>, destination: Destination) -> Place {
        match destination {
            Destination::ApiServer => {
                self.unfinished.fetch_add(1, SeqCst);
                self.gauge.set(self.taken.fetch_add(1, SeqCst) as i64 + 1);
            }
            Destination::Extender => {
                self.delegated.fetch_add(1, SeqCst);
            }
        }
        Place { window: Arc::clone(self), destination }
    }

    fn leave(&self, counter: &AtomicUsize) {
        counter.fetch_sub(1, SeqCst);
        self.gauge.set(self.taken.load(SeqCst) as i64);
        if self.is_engine_waiting.swap(false, SeqCst) {
            // A full channel wakes the engine anyway.
            let _ = self.inputs.try_send(Input::Nudge);
        }
    }
}

impl Place {
    /// Does the work to its end. The place is given back then, or after [`LONGEST_STAY`] if that comes first.
    pub async fn during(self, work: impl Future<Output = ()>) {
        let window = &self.window;
        if self.destination == Destination::Extender {
            work.await;
            window.leave(&window.delegated);
            return;
        }
        let _permit = window.sending.acquire().await;
        let mut work = std::pin::pin!(work);
        let is_done = tokio::time::timeout(LONGEST_STAY, &mut work).await.is_ok();
        window.leave(&window.taken);
        if !is_done {
            work.await;
        }
        window.leave(&window.unfinished);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn lesser_writes_give_way_until_the_backlog_ends() {
        let window = Arc::new(Window::new(8, mpsc::channel(1).0, IntGauge::new("taken", "taken").unwrap()));
        window.note_demand(true);
        assert_eq!((window.lesser_writes(), window.is_busy()), (32, false));
        let places: Vec<_> = (0..8).map(|_| window.enter(Destination::ApiServer)).collect();
        window.note_demand(true);
        for place in places {
            place.during(async {}).await;
        }
        window.note_demand(true);
        assert_eq!((window.lesser_writes(), window.is_busy()), (1, true));
        window.note_demand(false);
        assert_eq!((window.lesser_writes(), window.is_busy()), (32, false));
    }
}
