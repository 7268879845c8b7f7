//! Containers that a snapshot copies by pointer, and sets of nodes.

mod change_log;
mod counts;
mod cow_map;
mod cow_vec;
mod multi_map;
mod node_set;
mod reservations;
mod simd;
mod slot_set;

pub use change_log::{ChangeLog, Checkpoint};
pub use counts::{Counts, Usage};
pub use cow_map::CowMap;
pub use cow_vec::CowVec;
pub use multi_map::MultiMap;
pub use node_set::{NodeSet, WORD, bits};
pub use reservations::Reservations;
pub use simd::vectorised;
pub use slot_set::SlotSet;

/// A node's index into every column.
pub type Slot = usize;
