//! Gathers replies into batches while a backlog is being written. Waking for each one, with cold
//! caches, costs more than all the scheduling, and a busy API server does not notice the pause.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// As a share of a write's round trip, so that a fast server is never kept waiting.
const PAUSES_IN_A_ROUND_TRIP: u32 = 8;
const LONGEST_PAUSE: Duration = Duration::from_millis(8);

/// The next pause, in microseconds.
#[derive(Default)]
pub struct Pace(AtomicU64);

impl Pace {
    /// A write has ended, and more are waiting for its place.
    pub(super) fn note_backlog(&self, round_trip: Duration) {
        let pause = (round_trip / PAUSES_IN_A_ROUND_TRIP).min(LONGEST_PAUSE);
        self.0.store(pause.as_micros() as u64, Relaxed);
    }

    /// For the thread that talks to the API server to call when it runs out of work.
    pub fn pause(&self) {
        if let micros @ 1.. = self.0.swap(0, Relaxed) {
            std::thread::sleep(Duration::from_micros(micros));
        }
    }
}
