//! What queues cost and what they buy: a large reclaim, a large tree, and a day of gangs from several teams.
//!
//! The words `reclaim`, `tree` and `day` each pick one part.

#[path = "../common/mod.rs"]
mod common;
mod day;
mod speed;
#[path = "../../tests/support/mod.rs"]
mod support;

use common::is_wanted;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    support::process::cap_memory(8 << 30);
    if is_wanted("reclaim") {
        speed::reclaim();
    }
    if is_wanted("tree") {
        speed::tree();
    }
    if is_wanted("day") {
        day::run();
    }
}
