//! Finds devices on one node for all of a pod's open claims.
//!
//! A [`Problem`] is what the claims ask for, and is shared by replicas. [`Offers`] are the devices that the node can
//! reach. The search is upstream's, depth first, and finds the same first solution. It only skips what cannot work.

mod account;
mod objection;
mod offers;
mod packing;
mod problem;
mod pruning;
mod search;

pub use offers::Offers;
pub(crate) use packing::PartCost;
pub use problem::{Alternative, Problem};
pub use search::{Pick, Search};

/// The most devices that one claim's allocation can list.
const MAX_DEVICES_PER_CLAIM: usize = 32;

/// Why a search gave no devices.
#[derive(Clone, Debug)]
pub enum Failure {
    NoFit,
    /// There is no fit, and the node sees a pool that could not be searched.
    InvalidPools,
    TooLong,
    /// The pod's slice of work is over. The node has no verdict yet.
    Paused,
    /// It fails the pod's whole attempt, not only this node.
    Error(Box<Fault>),
}

/// An error's text. Replicas share a problem, so the name of the claim is added last.
#[derive(Clone, Debug)]
pub struct Fault {
    /// The position of the claim that `text` follows the name of, if any.
    pub claim: Option<usize>,
    pub text: String,
}

impl Failure {
    fn of_claim(claim: usize, text: String) -> Self {
        Self::Error(Box::new(Fault { claim: Some(claim), text }))
    }
}
