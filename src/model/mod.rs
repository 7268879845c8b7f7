//! Slim forms of the API objects that scheduling reads, parsed once as they arrive.
//!
//! Start with [`Pod`] and [`Node`]. An [`Object`] is one object of any watched [`Kind`], and a [`Change`] is
//! what a watch or a file tells the engine about it. The rest falls into six groups:
//!
//! - **Amounts.** A [`Quantity`] is parsed exactly, [`Resources`] holds one amount for each resource, and a
//!   [`Demand`] is the sum over a pod's containers.
//! - **Choosing nodes.** [`NodeAffinity`] reads a node's [`Labels`], and a [`Toleration`] its [`Taint`]s.
//! - **Choosing pods.** An [`AffinityTerm`] and a [`SpreadConstraint`] each count the pods of a [`PodQuery`].
//! - **Things that pods claim.** A [`VolumeClaim`] needs a [`Volume`], and a [`DeviceClaim`] needs devices
//!   from a [`DeviceSlice`].
//! - **Batch work.** A pod's [`Membership`] names a gang, and a [`PodGroup`] says what that needs. A [`TeamQueue`]
//!   says what share of the cluster a team is owed.
//! - **The cluster itself.** [`Features`] says what its release and its gates offer.
//!
//! Most types are read in two steps. A private struct, often with a name that ends in `Wire`, mirrors the
//! JSON. A `From` then applies defaults, sums and compiles, so that no filter has to. Parts that replicas
//! have in common are [`Interned`]. Slim objects can be compared, so an update that touches nothing we read
//! stops there.
//!
//! None of these types is ever written back: each lacks fields that a write would erase.

mod container;
mod demand;
mod device;
mod features;
mod gang;
mod gates;
pub(crate) mod intern;
mod json;
mod kind;
mod labels;
mod meta;
mod node;
mod node_features;
mod node_selector;
mod nulls;
mod object;
mod pod;
mod pod_terms;
mod pod_volume;
mod pod_wire;
mod quantity;
mod queue;
mod resize;
mod resources;
mod storage;
mod taint;
mod text;
mod workload;

pub use demand::Demand;
pub use device::*;
pub use features::{Features, Release, Visibility};
pub use gang::*;
pub use gates::{Gate, Gates};
pub use intern::Interned;
pub(crate) use intern::internable;
pub use json::{field, items};
pub use kind::Kind;
pub use labels::*;
pub use meta::*;
pub use node::Node;
pub use node_features::{NodeFeature, NodeFeatures};
pub use node_selector::*;
pub(crate) use nulls::null_as_empty;
pub use object::*;
pub use pod::*;
pub use pod_terms::*;
pub use pod_volume::*;
pub use quantity::Quantity;
pub use queue::{BatchTerms, DEFAULT_QUEUE, QueueSpec, QueueStatus, ROOT_QUEUE, TeamQueue};
pub use resize::Resize;
pub use resources::*;
pub use storage::*;
pub use taint::*;
pub use text::*;
pub use workload::*;

/// Short strings live inline and long ones are shared, so a clone never allocates.
pub type Str = smol_str::SmolStr;

/// A hash map with a fixed seed, which keeps iteration order, and so every decision, the same from run to
/// run.
pub type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;
/// A hash set with a fixed seed, for the same reason as [`Map`].
pub type Set<K> = std::collections::HashSet<K, foldhash::fast::FixedState>;

/// A hash that is the same in every run of one binary.
pub fn hash_of(value: impl std::hash::Hash) -> u64 {
    std::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::default(), value)
}
