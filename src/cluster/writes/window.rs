//! The bound on binds in flight. The engine takes a pod only when there is room here.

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

pub struct Window {
    size: usize,
    taken: AtomicUsize,
    unfinished: AtomicUsize,
    /// Binds that an extender makes. It has its own bound.
    delegated: AtomicUsize,
    /// The hard bound. Pods that come back from an extender or a wait for volumes do not ask for room first.
    sending: Semaphore,
    is_engine_waiting: AtomicBool,
    /// Replies come in bursts, which empty the window for a moment although pods are still queued for it.
    has_backlog: AtomicBool,
    inputs: mpsc::Sender<Input>,
    gauge: IntGauge,
}

pub struct Place {
    window: Arc<Window>,
    is_ours: bool,
}

impl Window {
    pub fn new(size: usize, inputs: mpsc::Sender<Input>, gauge: IntGauge) -> Self {
        let [taken, unfinished, delegated] = [0; 3].map(AtomicUsize::new);
        let sending = Semaphore::new(size * OVERSTAY_FACTOR);
        let [is_engine_waiting, has_backlog] = [false; 2].map(AtomicBool::new);
        Self { size, taken, unfinished, delegated, sending, is_engine_waiting, has_backlog, inputs, gauge }
    }

    /// After a false answer, the engine is nudged once there is room.
    pub fn has_room(&self) -> bool {
        self.is_engine_waiting.store(true, SeqCst);
        let has_room =
            self.taken.load(SeqCst) < self.size && self.unfinished.load(SeqCst) < self.size * OVERSTAY_FACTOR;
        self.is_engine_waiting.store(!has_room, SeqCst);
        has_room
    }

    /// A backlog begins when pods find the window full, and ends when none is left to try.
    pub fn note_demand(&self, has_pods: bool) {
        if !has_pods || self.taken.load(SeqCst) >= self.size {
            self.has_backlog.store(has_pods, SeqCst);
        }
    }

    /// Whether pods are waiting for room, or were a moment ago.
    pub fn is_full(&self) -> bool {
        self.size >= 8 && (self.has_backlog.load(SeqCst) || self.taken.load(SeqCst) * 2 > self.size)
    }

    pub fn is_idle(&self) -> bool {
        self.unfinished.load(SeqCst) + self.delegated.load(SeqCst) == 0
    }

    /// How many writes of one lesser kind may be in flight now.
    pub fn spare(&self) -> usize {
        if self.has_backlog.load(SeqCst) || self.taken.load(SeqCst) * 4 > self.size { 1 } else { 32 }
    }

    pub fn enter(self: &Arc<Self>, is_ours: bool) -> Place {
        if is_ours {
            self.unfinished.fetch_add(1, SeqCst);
            self.gauge.set(self.taken.fetch_add(1, SeqCst) as i64 + 1);
        } else {
            self.delegated.fetch_add(1, SeqCst);
        }
        Place { window: Arc::clone(self), is_ours }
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
    pub async fn during(self, work: impl Future<Output = ()>) {
        let window = &self.window;
        if !self.is_ours {
            work.await;
            return window.leave(&window.delegated);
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
        assert_eq!((window.spare(), window.is_full()), (32, false));
        let places: Vec<_> = (0..8).map(|_| window.enter(true)).collect();
        window.note_demand(true);
        for place in places {
            place.during(async {}).await;
        }
        window.note_demand(true);
        assert_eq!((window.spare(), window.is_full()), (1, true));
        window.note_demand(false);
        assert_eq!((window.spare(), window.is_full()), (32, false));
    }
}
