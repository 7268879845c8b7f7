//! What a node costs: the price that was given for it, or else one that follows from its size.

use std::str::FromStr;

use crate::model::{Node, Set, counted};
use crate::simulate::{Cluster, Doubt, InputError, NodeChoice};

/// Clouds charge about as much for this much memory as for one CPU.
const BYTES_PER_UNIT: f64 = (8u64 << 30) as f64;
const UNITS_PER_ACCELERATOR: f64 = 30.0;
/// How the names of accelerators end. Other extended resources, such as addresses, cost nothing.
const ACCELERATORS: [&str; 4] = ["/gpu", "/tpu", "/neuron", "/gaudi"];
const MAX_PRICE: f64 = 1e12;

/// One `--price NODES:COST`.
#[derive(Clone, Debug)]
pub struct Price {
    nodes: NodeChoice,
    cost: f64,
}

impl FromStr for Price {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (nodes, cost) = text.rsplit_once(':').ok_or("expected NODES:COST")?;
        let cost = cost.parse().ok().filter(|cost| (0.0..=MAX_PRICE).contains(cost));
        Ok(Self {
            nodes: nodes.parse()?,
            cost: cost.ok_or("expected NODES:COST, with a number from 0 to 1e12")?,
        })
    }
}

/// In units of one CPU.
pub(super) fn size_of(node: &Node) -> f64 {
    let offered = &node.allocatable;
    let is_accelerator = |name: &str| ACCELERATORS.iter().any(|ending| name.ends_with(ending));
    let accelerators: f64 =
        offered.iter().filter(|(name, _)| is_accelerator(name)).map(|(_, count)| count as f64).sum();
    offered.cpu as f64 / 1000.0
        + offered.memory as f64 / BYTES_PER_UNIT
        + accelerators * UNITS_PER_ACCELERATOR
}

/// Compares two sums of costs, whose last digits depend on the order of their terms.
pub(super) fn is_less(a: f64, b: f64) -> bool {
    a < b - b.abs() * 1e-9
}

pub(super) fn rounded(cost: f64) -> f64 {
    // Adding zero turns the negative zero of an empty sum into an ordinary one.
    (cost * 1e6).round() / 1e6 + 0.0
}

impl Cluster {
    /// The cost of each of the nodes, which need not all be in the cluster. The last price that matches wins.
    pub(super) fn costs_of(&mut self, nodes: &[&Node], prices: &[Price]) -> Result<Vec<f64>, InputError> {
        for price in prices.iter().filter(|price| !nodes.iter().any(|node| price.nodes.matches(node))) {
            self.chosen(Some(&price.nodes), &Set::default())?;
        }
        let given =
            |node: &Node| prices.iter().rfind(|price| price.nodes.matches(node)).map(|price| price.cost);
        let (mut total_cost, mut total_size, mut unpriced) = (0.0, 0.0, 0);
        for node in nodes {
            match given(node) {
                Some(cost) if cost > 0.0 => {
                    (total_cost, total_size) = (total_cost + cost, total_size + size_of(node))
                }
                Some(_) => {}
                None => unpriced += 1,
            }
        }
        if !prices.is_empty() && unpriced > 0 {
            self.warn(Doubt::Incomplete.about(format!(
                "No --price matches {}. Each is priced by its size, at the average rate of the others.",
                counted(unpriced, "node")
            )));
        }
        let rate = if total_size > 0.0 { total_cost / total_size } else { 1.0 };
        Ok(nodes.iter().map(|node| given(node).unwrap_or_else(|| size_of(node) * rate)).collect())
    }
}
