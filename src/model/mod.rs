//! Slim forms of the API objects that scheduling reads, parsed once as they arrive.
//!
//! None of these types is ever written back: each lacks fields that a write would erase.

mod container;
mod demand;
mod device;
mod features;
mod gates;
pub(crate) mod intern;
mod json;
mod kind;
mod labels;
mod meta;
mod node;
mod node_selector;
mod nulls;
mod object;
mod pod;
mod pod_terms;
mod pod_volume;
mod pod_wire;
mod quantity;
mod resources;
mod storage;
mod taint;
mod text;
mod workload;

pub use demand::Demand;
pub use device::*;
pub use features::{Features, Release, Visibility};
pub use gates::{Gate, Gates};
pub use intern::Interned;
pub(crate) use intern::internable;
pub use json::{field, items};
pub use kind::Kind;
pub use labels::*;
pub use meta::*;
pub use node::Node;
pub use node_selector::*;
pub(crate) use nulls::null_as_empty;
pub use object::*;
pub use pod::*;
pub use pod_terms::*;
pub use pod_volume::*;
pub use quantity::Quantity;
pub use resources::*;
pub use storage::*;
pub use taint::*;
pub use text::*;
pub use workload::*;

/// Short strings live inline and long ones are shared, so a clone never allocates.
pub type Str = smol_str::SmolStr;

/// A fixed seed keeps iteration order, and so every decision, the same from run to run.
pub type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;
pub type Set<K> = std::collections::HashSet<K, foldhash::fast::FixedState>;

pub fn hash_of(value: impl std::hash::Hash) -> u64 {
    std::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::default(), value)
}
