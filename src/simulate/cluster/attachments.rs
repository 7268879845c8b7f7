//! A ReadWriteOnce disk is attached to one node at a time. The scheduler does not know this, so it may place a pod
//! that then cannot start until the disk's other user has gone.

use std::sync::Arc;

use super::{Cluster, Member};
use crate::model::{Key, Pod, Str};

impl Cluster {
    fn attaches_to_one_node(&self, claim: &Key) -> bool {
        let storage = &self.engine.state().storage;
        let name = storage.claims.get(claim).and_then(|claim| claim.volume_name.as_ref());
        name.and_then(|name| storage.volumes().get(name)).is_some_and(|volume| {
            volume.attachment.is_some() && !volume.access_modes.iter().any(|mode| mode.ends_with("Many"))
        })
    }

    /// The pod that keeps the claim's volume on some node other than `node`, if one does.
    pub(crate) fn holder_elsewhere(&self, claim: &Key, node: &Str) -> Option<&Arc<Member>> {
        if !self.attaches_to_one_node(claim) {
            return None;
        }
        let users = self.books.claim_users.get(claim).filter_map(|user| self.books.pods.get(user));
        let holders =
            users.filter(|user| user.awaited_claim.is_none() && user.pod.node_name.as_ref() != Some(node));
        holders.min_by_key(|holder| &holder.pod.key)
    }

    /// The first of a pod's claims that cannot be attached to its node yet.
    pub(super) fn awaited_claim(&self, pod: &Pod) -> Option<Key> {
        let node = pod.node_name.as_ref()?;
        pod.volume_claims().map(|(claim, _)| claim).find(|claim| self.holder_elsewhere(claim, node).is_some())
    }

    /// Does what the kubelet does with a pod that has just got its node.
    pub(crate) fn start(&mut self, member: &Member, pod: Pod) {
        let awaited_claim = self.awaited_claim(&pod);
        let mut facts = Arc::clone(&member.facts);
        if facts.is_starting {
            Arc::make_mut(&mut facts).is_starting = false;
        }
        let pod = Arc::new(Pod { is_ready: !member.is_ailing && awaited_claim.is_none(), ..pod });
        self.enrol(Member { pod, facts, awaited_claim, ..member.clone() });
    }

    /// Starts the pods that were waiting for the volumes of one that has gone.
    pub(super) fn release_volumes(&mut self, gone: &Pod) {
        for (claim, _) in gone.volume_claims() {
            if !self.attaches_to_one_node(&claim) {
                continue;
            }
            let users = self.books.claim_users.get(&claim).filter_map(|user| self.books.pods.get(user));
            let mut waiting: Vec<_> = users.filter(|user| user.awaited_claim.is_some()).cloned().collect();
            waiting.sort_by(|a, b| a.pod.key.cmp(&b.pod.key));
            for member in waiting {
                self.start(&member, Pod::clone(&member.pod));
            }
        }
    }
}
