//! The containers that the state is built from.
//!
//! - **Sets of nodes.** Each node has a number, its [`Slot`]. A [`NodeSet`] is a bitset of slots, for working
//!   out an answer. A [`SlotSet`] holds the same thing compactly, for storing in an index. [`Counts`] gives
//!   each node a number, as a few such sets.
//! - **Copy on write.** [`CowVec`], [`CowMap`] and [`MultiMap`] are cut into pieces behind `Arc`. A clone
//!   copies only pointers, and the next write copies only its own piece, which is what makes a snapshot
//!   cheap. A [`NameIndex`] finds a pod or a node in its [`CowVec`].
//! - **Bookkeeping.** A [`ChangeLog`] tells a cache which nodes to repair, and [`Reservations`] holds what
//!   has been promised to pods that are not bound yet.

mod change_log;
mod counts;
mod cow_map;
mod cow_vec;
mod multi_map;
mod name_index;
mod node_set;
mod reservations;
mod simd;
mod slot_set;

pub use change_log::{ChangeLog, Checkpoint};
pub use counts::{Counts, Usage};
pub use cow_map::CowMap;
pub use cow_vec::CowVec;
pub use multi_map::MultiMap;
pub(super) use name_index::NameIndex;
pub use node_set::{NodeSet, WORD, bits};
pub use reservations::Reservations;
pub use simd::vectorised;
pub use slot_set::SlotSet;

/// A node's number: its index in every column, and its bit in every set. It is reused once the node and all
/// its pods have gone.
pub type Slot = usize;
