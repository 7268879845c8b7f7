//! What gangs cost: planning a large one, the drag of waiting ones on other pods, and a backlog on a real API server.
//!
//! The words `plan`, `preempt`, `waiting` and `backlog` each pick one part.

mod backlog;
#[path = "../common/mod.rs"]
mod common;
#[path = "../race/lap.rs"]
#[allow(dead_code, reason = "only one kind of lap is run here")]
mod lap;
mod planning;
#[path = "../../tests/support/mod.rs"]
mod support;
mod waiting;

use std::time::Duration;

use common::is_wanted;

/// The CPU time of this thread, which other work on the machine sways less than the time on a clock.
fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live timespec.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

fn main() {
    support::process::cap_memory(16 << 30);
    planning::run();
    if is_wanted("waiting") {
        waiting::run();
    }
    if is_wanted("backlog") {
        backlog::run();
    }
}
