//! What each GPU node has free, and the mix of the pods on them all, repaired from the logs of changed nodes.

use super::gpu_resources;
use super::mix::{Mix, Shape};
use super::outlook::{Outlook, Room};
use crate::model::{DeviceRules, Interned};
use crate::plugins::dynamic_resources::Judged;
use crate::plugins::dynamic_resources::gpus::{NodeGpus, WHOLE};
use crate::state::{NodeSet, Slot, State};

/// What is known about one node. It is all empty for a node that has no GPUs.
#[derive(Default)]
struct Entry {
    /// `None` unless some GPU is free.
    room: Option<Interned<Room>>,
    /// One for each of its pods that has any GPU.
    shapes: Vec<Shape>,
}

impl Entry {
    fn read(state: &State, slot: Slot) -> Self {
        let Some(node) = state.nodes.get(slot) else { return Self::default() };
        let (ledger, devices) = (state.nodes.ledger(), NodeGpus::new(state, node));
        let mut room = Room {
            cpu: ledger.cpu.allocatable[slot] - ledger.cpu.requested[slot],
            memory: ledger.memory.allocatable[slot] - ledger.memory.requested[slot],
            ..Room::default()
        };
        for (name, count) in gpu_resources(&node.allocatable) {
            let requested = ledger.account(name).requested[slot];
            room.gpu.add_whole(count - requested);
            room.is_started |= requested > 0;
        }
        for free in devices.remainders() {
            room.gpu.add(free);
            room.is_started |= free < WHOLE;
        }
        if room.gpu.is_empty() && !room.is_started {
            return Self::default();
        }
        let mut shapes = Vec::new();
        for resident in state.nodes.residents(slot) {
            let (requests, mut gpu) = (&resident.pod.demand.requests, devices.held_by(&resident.pod));
            gpu_resources(requests).for_each(|(_, count)| gpu.add_whole(count));
            if !gpu.is_empty() {
                shapes.push(Shape::new(requests, gpu));
            }
        }
        Self { room: (!room.gpu.is_empty()).then(|| Interned::new(room)), shapes }
    }
}

/// The whole cluster, as the plugin sees it.
#[derive(Default)]
pub(super) struct Survey {
    /// Indexed by slot.
    entries: Vec<Entry>,
    nodes_with_free_gpu: NodeSet,
    mix: Mix,
    outlook: Outlook,
    /// The nodes that have been read since their devices last changed.
    read: Judged,
    /// How far the log of changed nodes has been read, and under which rules.
    node_position: u64,
    rules: Option<DeviceRules>,
}

impl Survey {
    pub fn outlook(&self) -> &Outlook {
        &self.outlook
    }

    pub fn nodes_with_free_gpu(&self) -> &NodeSet {
        &self.nodes_with_free_gpu
    }

    /// `None` unless the node has some GPU free.
    pub fn room(&self, slot: Slot) -> Option<&Interned<Room>> {
        self.entries.get(slot)?.room.as_ref()
    }

    pub fn catch_up(&mut self, state: &State) {
        let mut has_mix_changed = false;
        for slot in self.take_changes(state).iter() {
            let entry = Entry::read(state, slot);
            self.entries.resize_with(self.entries.len().max(slot + 1), Entry::default);
            if entry.shapes != self.entries[slot].shapes {
                entry.shapes.iter().for_each(|shape| self.mix.add(shape));
                self.entries[slot].shapes.iter().for_each(|shape| self.mix.remove(shape));
                has_mix_changed = true;
            }
            self.nodes_with_free_gpu.set(slot, entry.room.is_some());
            self.entries[slot] = entry;
        }
        if has_mix_changed {
            self.outlook.follow(&self.mix);
        }
    }

    /// The nodes that must be read again.
    fn take_changes(&mut self, state: &State) -> NodeSet {
        let (log, live) = (state.nodes.log(), state.nodes.live());
        // A node that has gone is among those that were read, and its entry must be emptied.
        let mut changed = self.read.nodes.clone();
        changed.unite(live);
        // Taking a device that several nodes can reach changes no node's own GPUs.
        self.read.catch_up(state, |_| false);
        let rules = Some(DeviceRules::of(&state.features));
        if let Some(slots) = log.since(self.node_position)
            && rules == self.rules
        {
            slots.for_each(|slot| self.read.nodes.remove(slot));
            changed.subtract(&self.read.nodes);
        }
        (self.read.nodes, self.node_position, self.rules) = (live.clone(), log.position(), rules);
        changed
    }
}
