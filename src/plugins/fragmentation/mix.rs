//! The sizes of the GPU pods that are on nodes, with how many there are of each.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::model::Resources;
use crate::plugins::dynamic_resources::gpus::{Portion, WHOLE};

/// Requests keep this many binary digits, so that pods which differ by a few percent count as one shape.
const REQUEST_DIGITS: u32 = 4;
/// The count of each size keeps this many, so that most arrivals leave the scrap table as it was.
const COUNT_DIGITS: u32 = 3;
const MAX_SIZES: usize = 32;
pub(super) const MAX_SHAPES: usize = 16;

/// Rounds down to so many significant binary digits.
fn rounded(value: u64, digits: u32) -> u64 {
    let dropped = (u64::BITS - value.leading_zeros()).saturating_sub(digits);
    value >> dropped << dropped
}

/// What one GPU pod takes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shape {
    pub cpu: u64,
    pub memory: u64,
    pub gpu: Portion,
}

impl Shape {
    pub fn new(requests: &Resources, gpu: Portion) -> Self {
        let [cpu, memory] =
            [requests.cpu, requests.memory].map(|it| rounded(it.unsigned_abs(), REQUEST_DIGITS));
        Self { cpu, memory, gpu }
    }
}

/// How many pods have each shape.
#[derive(Default)]
pub(super) struct Mix(BTreeMap<Shape, u64>);

impl Mix {
    pub fn add(&mut self, shape: &Shape) {
        *self.0.entry(shape.clone()).or_default() += 1;
    }

    pub fn remove(&mut self, shape: &Shape) {
        match self.0.get_mut(shape) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = self.0.remove(shape),
        }
    }

    /// The commonest amounts that pods take of one GPU, each with about how many take it. They are in order of size.
    pub fn common_sizes(&self) -> Vec<(u16, u64)> {
        let mut counts: BTreeMap<u16, u64> = BTreeMap::new();
        for (Shape { gpu, .. }, count) in &self.0 {
            for size in gpu.parts.iter().copied().chain((gpu.whole > 0).then_some(WHOLE)) {
                *counts.entry(size).or_default() += count;
            }
        }
        let mut sizes: Vec<_> =
            counts.into_iter().map(|(size, count)| (size, rounded(count, COUNT_DIGITS))).collect();
        sizes.sort_by_key(|(_, count)| Reverse(*count));
        sizes.truncate(MAX_SIZES);
        sizes.sort_unstable();
        sizes
    }

    /// The shapes that hold the most GPU between their pods, each with how many pods have it.
    pub fn main_shapes(&self) -> Vec<(Shape, u64)> {
        let mut shapes: Vec<_> = self.0.iter().map(|(shape, count)| (shape, *count)).collect();
        let held = |(shape, count): &(&Shape, u64)| shape.gpu.total() * *count as f32;
        if shapes.len() > MAX_SHAPES {
            shapes.select_nth_unstable_by(MAX_SHAPES, |a, b| {
                held(b).total_cmp(&held(a)).then_with(|| a.cmp(b))
            });
            shapes.truncate(MAX_SHAPES);
            shapes.sort_unstable();
        }
        shapes.into_iter().map(|(shape, count)| (shape.clone(), count)).collect()
    }
}
