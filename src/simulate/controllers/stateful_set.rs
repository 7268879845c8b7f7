//! StatefulSets: pods are created from the lowest ordinal up, and updated or removed from the highest down.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::simulate::Cluster;
use crate::simulate::cluster::{Identity, Member, RosterId};
use crate::simulate::workloads::Ordering;

impl Cluster {
    pub(super) fn reconcile_stateful_set(&mut self, id: RosterId, ordering: Ordering) {
        let roster = self.books.roster(id);
        let mut pods: BTreeMap<usize, Arc<Member>> = BTreeMap::new();
        for member in roster.members.values().chain(roster.leaving.values()) {
            if let Some(ordinal) = roster.workload.ordinal_of(&member.pod.key) {
                pods.insert(ordinal, Arc::clone(member));
            }
        }
        let ordinals = ordering.first_ordinal..ordering.first_ordinal + roster.wanted;
        let first_updated = ordinals.start + ordering.partition.unwrap_or(0);
        let (oldest, current) = (roster.revisions[0].clone(), roster.current().name.clone());
        let may_roll = self.may_delete(id) && !roster.workload.is_paused;

        for ordinal in ordinals.clone() {
            let is_ready = match pods.get(&ordinal) {
                Some(member) => member.is_ready(),
                None => {
                    let stays_old = ordinal < first_updated && oldest.template.is_some();
                    let revision = if stays_old { &oldest.name } else { &current };
                    if !self.create_replica(id, revision, Identity::Ordinal(ordinal)) {
                        return;
                    }
                    false
                }
            };
            if !is_ready && !ordering.is_parallel {
                return;
            }
        }
        if !may_roll {
            return;
        }

        // Unless a change asks for fewer, extra pods are real.
        let is_changed = self.books.roster(id).is_changed;
        for (_, member) in pods.iter().rev().filter(|(ordinal, _)| is_changed && !ordinals.contains(ordinal))
        {
            if !member.pod.is_terminating {
                self.terminate(member);
            }
            if !ordering.is_parallel {
                return;
            }
        }

        if ordering.partition.is_none() {
            return;
        }
        for ordinal in (first_updated..ordinals.end).rev() {
            let Some(member) = pods.get(&ordinal) else { return };
            if member.revision != current && !member.pod.is_terminating {
                return self.terminate(member);
            }
            if !member.is_ready() {
                return;
            }
        }
    }
}
