//! How much of a node's free GPU the mix is expected to leave unused.

use std::rc::Rc;

use super::mix::{MAX_SHAPES, Mix, Shape};
use super::scrap::ScrapTable;
use crate::model::{Resources, internable};
use crate::plugins::dynamic_resources::gpus::{Portion, WHOLE};

/// The weight of the GPU that would be left over if pods of one shape used up the node's CPU or memory. It is less
/// than 1, because such a node will rather be given leaner pods.
const SHORTAGE_WEIGHT: f32 = 0.3;
/// The weight of the GPU that is of no use to a shape, because not even one such pod fits.
const REFUSAL_WEIGHT: f32 = 0.5;
/// The share of pods that is assumed to want all of a node's GPUs. Such a pod joins the mix only once it has been
/// placed, which would never happen if no node were kept free for it.
const WHOLE_NODE_SHARE: f32 = 0.02;

/// What one node has free.
#[derive(Default, PartialEq, Eq, Hash)]
pub(super) struct Room {
    pub cpu: i64,
    pub memory: i64,
    pub gpu: Portion,
    /// Some of the node's GPU is in use.
    pub is_started: bool,
}
internable!(Room);

/// The main shapes of the mix. Each field is a column with an entry for each shape, so that the sum over them becomes
/// vector code. Unused entries are zero, and so add nothing.
#[derive(Default)]
struct ShapeColumns {
    /// The shape's share of all the GPU that the main shapes hold.
    gpu_share: [f32; MAX_SHAPES],
    /// Its share of their pods.
    pod_share: [f32; MAX_SHAPES],
    cpu: [f32; MAX_SHAPES],
    memory: [f32; MAX_SHAPES],
    gpu_per_cpu: [f32; MAX_SHAPES],
    gpu_per_memory: [f32; MAX_SHAPES],
    /// How many whole GPUs it needs, if more than one. The scrap table accounts for pods that need less.
    several: [f32; MAX_SHAPES],
}

impl ShapeColumns {
    fn new(shapes: &[(Shape, u64)]) -> Self {
        let pods: f32 = shapes.iter().map(|(_, count)| *count as f32).sum();
        let gpus: f32 = shapes.iter().map(|(shape, count)| shape.gpu.total() * *count as f32).sum();
        // A shape that asks for none of a resource is not limited by it.
        let ratio = |gpu: f32, request: u64| if request == 0 { f32::MAX } else { gpu / request as f32 };
        let mut columns = Self::default();
        for (at, (Shape { cpu, memory, gpu }, count)) in shapes.iter().enumerate() {
            columns.gpu_share[at] = gpu.total() * *count as f32 / gpus;
            columns.pod_share[at] = *count as f32 / pods;
            (columns.cpu[at], columns.memory[at]) = (*cpu as f32, *memory as f32);
            columns.gpu_per_cpu[at] = ratio(gpu.total(), *cpu);
            columns.gpu_per_memory[at] = ratio(gpu.total(), *memory);
            columns.several[at] = if gpu.whole > 1 { gpu.whole as f32 } else { 0.0 };
        }
        columns
    }
}

/// The mix, in the form in which it is held against each node.
pub(super) struct Outlook {
    pub scrap: Rc<ScrapTable>,
    columns: ShapeColumns,
    /// What the scrap table was made from.
    sizes: Vec<(u16, u64)>,
}

/// The outlook for a cluster that runs no GPU pods.
impl Default for Outlook {
    fn default() -> Self {
        let (scrap, columns) = (Rc::new(ScrapTable::new(&[])), ShapeColumns::default());
        Self { scrap, columns, sizes: Vec::new() }
    }
}

impl Outlook {
    /// Takes in a mix that has changed. The scrap table is costly, so it is made again only if it would differ.
    pub fn follow(&mut self, mix: &Mix) {
        let sizes = mix.common_sizes();
        if sizes != self.sizes {
            (self.scrap, self.sizes) = (Rc::new(ScrapTable::new(&sizes)), sizes);
        }
        self.columns = ShapeColumns::new(&mix.main_shapes());
    }

    /// How much a node's waste grows if a pod takes this from it. It is negative if the pod uses what would be wasted.
    pub fn growth_of_waste(&self, room: &Room, requests: &Resources, taken: &Portion) -> f32 {
        self.waste(&self.room_after(room, requests, taken)) - self.waste(room)
    }

    /// The room that is left once a pod has taken its share, with each part from the GPU where it costs the least.
    fn room_after(&self, room: &Room, requests: &Resources, taken: &Portion) -> Room {
        let mut gpu =
            Portion { whole: room.gpu.whole.saturating_sub(taken.whole), parts: room.gpu.parts[..].into() };
        for &size in &taken.parts {
            let remainders = gpu.parts.iter().copied().chain((gpu.whole > 0).then_some(WHOLE)).enumerate();
            let large_enough = remainders.filter(|(_, free)| *free >= size);
            let Some((at, free)) = large_enough.min_by_key(|(_, free)| (self.scrap.cost(*free, size), *free))
            else {
                continue;
            };
            if free == WHOLE {
                gpu.whole -= 1;
            } else {
                gpu.parts.remove(at);
            }
            gpu.add(free - size);
        }
        Room {
            cpu: room.cpu.saturating_sub(requests.cpu),
            memory: room.memory.saturating_sub(requests.memory),
            gpu,
            is_started: room.is_started || !taken.is_empty(),
        }
    }

    /// How many of the node's free GPUs are expected to stay unused.
    fn waste(&self, room: &Room) -> f32 {
        let whole = room.gpu.whole as f32;
        let scrap = whole * self.scrap.of(WHOLE)
            + room.gpu.parts.iter().map(|free| self.scrap.of(*free)).sum::<f32>();
        let usable = (room.gpu.total() - scrap).max(0.0);
        // Half a unit keeps a node with none left from limiting a shape that asks for none.
        let [cpu, memory] = [room.cpu, room.memory].map(|free| (free as f32).max(0.5));
        let shapes = &self.columns;
        let mut lost = [0.0; MAX_SHAPES];
        for (at, lost) in lost.iter_mut().enumerate() {
            // Pods of this shape could use this much GPU before the node's CPU or memory ran out.
            let fed = (cpu * shapes.gpu_per_cpu[at]).min(memory * shapes.gpu_per_memory[at]).min(usable);
            let is_refused =
                (cpu < shapes.cpu[at]) | (memory < shapes.memory[at]) | (whole < shapes.several[at]);
            let refused = if is_refused { usable } else { 0.0 };
            *lost = SHORTAGE_WEIGHT * shapes.gpu_share[at] * (usable - fed)
                + REFUSAL_WEIGHT * shapes.pod_share[at] * refused;
        }
        let lost_to_whole_node =
            if room.is_started { REFUSAL_WEIGHT * WHOLE_NODE_SHARE * usable } else { 0.0 };
        scrap + lost.iter().sum::<f32>() + lost_to_whole_node
    }
}
