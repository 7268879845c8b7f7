//! Tries something on a cluster and takes it back, with the engine's caches still warm.
//!
//! The engine's own transactions place and evict, but cannot take a node away or pass pods through the queue,
//! where priorities and gangs are settled. So the journal notes what each object was before its first change.

use std::sync::Arc;

use super::{Cluster, NOW};
use crate::model::{Change, Key, Kind, Object, Set};

#[derive(Default)]
pub(super) struct Journal {
    seen: Set<(Kind, Key)>,
    /// Oldest first. `None` means that the object did not exist.
    originals: Vec<(Kind, Key, Option<Object>)>,
}

impl Cluster {
    /// Runs `work` on a cluster that is at rest, and then puts everything back but the warnings. `work` starts
    /// with an empty report, and must not read or apply objects.
    pub(crate) fn tentatively<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let books = self.books.clone();
        let agenda = std::mem::take(&mut self.agenda);
        let report = (std::mem::take(&mut self.report), std::mem::take(&mut self.reported));
        let outer = self.journal.replace(Journal::default());
        let result = work(self);
        let mut originals = std::mem::replace(&mut self.journal, outer).unwrap_or_default().originals;
        // Latest first, so that nodes get their slots back, and nodes before the pods that stand on them.
        originals.reverse();
        originals.sort_by_key(|(kind, ..)| *kind != Kind::Node);
        for (kind, key, original) in originals {
            // Removing a budget also clears what preemptions have charged to it.
            if original.is_none() || kind == Kind::PodDisruptionBudget {
                self.engine.apply(Change::Remove(kind, key), NOW);
            }
            if let Some(object) = original {
                self.engine.apply(Change::Upsert(object), NOW);
            }
        }
        self.engine.take_actions();
        (self.books, self.agenda, (self.report, self.reported)) = (books, agenda, report);
        result
    }

    /// Call it before the object changes.
    pub(crate) fn remember(&mut self, kind: Kind, key: &Key) {
        let Some(journal) = &mut self.journal else { return };
        if !journal.seen.insert((kind, key.clone())) {
            return;
        }
        let state = self.engine.state();
        let original = match kind {
            Kind::Pod => state.pods().get(key).map(|record| Object::Pod(Arc::clone(&record.pod))),
            Kind::Node => state.nodes.named(&key.name).cloned().map(Object::Node),
            Kind::PersistentVolume => state.storage.volumes().get(&key.name).cloned().map(Object::Volume),
            Kind::PersistentVolumeClaim => state.storage.claims.get(key).cloned().map(Object::VolumeClaim),
            Kind::ResourceClaim => state.devices.claims().get(key).cloned().map(Object::DeviceClaim),
            Kind::PodDisruptionBudget => state.groupings.budgets().get(key).cloned().map(Object::Budget),
            Kind::Queue => state.queues.objects.get(&key.name).cloned().map(Object::Queue),
            // Controllers make only namespaces and ReplicaSets besides, which do nothing without their pods.
            _ => return,
        };
        journal.originals.push((kind, key.clone(), original));
    }
}
