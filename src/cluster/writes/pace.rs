//! Gathers replies into batches while a backlog is being written. Waking for each one, with cold
//! caches, costs more than all the scheduling, and a busy API server does not notice the pause.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// A pause is this fraction of a write's round trip, so that a fast server is never kept waiting.
const PAUSES_IN_A_ROUND_TRIP: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_millis(24);

/// The pauses that the two busy threads owe. Writes set them during a backlog, and each is taken at most once.
#[derive(Default)]
pub struct Pace {
    /// For the thread that talks to the API server, when it runs out of work.
    pub traffic: Pause,
    /// For the engine's thread, when it runs out of room in the window.
    pub engine: Pause,
}

/// A thread's next pause, in microseconds.
#[derive(Default)]
pub struct Pause(AtomicU64);

impl Pace {
    /// A write has ended, and more are waiting for its place.
    pub(super) fn note_backlog(&self, round_trip: Duration) {
        let micros = (round_trip / PAUSES_IN_A_ROUND_TRIP).min(LONGEST_PAUSE).as_micros() as u64;
        self.traffic.0.store(micros, Relaxed);
        self.engine.0.store(micros, Relaxed);
    }
}

impl Pause {
    /// Blocks the calling thread for the pause that it owes, if any.
    pub fn take(&self) {
        let micros = self.0.swap(0, Relaxed);
        if micros > 0 {
            std::thread::sleep(Duration::from_micros(micros));
        }
    }
}
