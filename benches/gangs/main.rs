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

use common::{cpu_time, is_wanted, median};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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
