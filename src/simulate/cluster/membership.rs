//! How a pod enters the books and the engine, changes there, and leaves.

use std::sync::Arc;

use super::books::{Member, Vacancy};
use super::{Cluster, Mode};
use crate::model::{
    Effect, Key, Kind, NOT_READY_TAINT, Namespace, Node, Object, PendingStatus, Pod, PodDeviceClaim, Str,
    UNREACHABLE_TAINT,
};
use crate::simulate::workloads::Controller;

/// The pod as its controller would create it again.
pub fn unplaced(pod: &Pod) -> Pod {
    Pod {
        node_name: None,
        pending: Some(Box::new(PendingStatus { created: i64::MAX, ..PendingStatus::default() })),
        start_time: i64::MAX,
        is_preempted: false,
        is_terminating: false,
        ..pod.clone()
    }
}

/// Whether the node's taints show that it has stopped answering.
pub fn has_failed(node: &Node) -> bool {
    let mut evicting = node.taints.iter().filter(|taint| taint.effect == Effect::NoExecute);
    evicting.any(|taint| taint.key == UNREACHABLE_TAINT || taint.key == NOT_READY_TAINT)
}

impl Cluster {
    /// Whether no pod can run on the node, because it has stopped answering or does not exist.
    pub(crate) fn is_down(&self, node: &str) -> bool {
        self.engine.state().nodes.named(node).is_none_or(|node| has_failed(node))
    }

    /// Counts a pod into the books if `by` is 1, and out of them if it is -1.
    fn count(&mut self, member: &Arc<Member>, by: isize) {
        let (key, entry) = (&member.pod.key, (by > 0).then(|| Arc::clone(member)));
        self.books.pods.set(key.clone(), entry.clone());
        let roster = self.books.roster_mut(member.roster);
        if member.pod.is_terminating {
            roster.leaving.set(key.clone(), entry);
        } else {
            roster.members.set(key.clone(), entry);
            let revision = roster.revision_mut(&member.revision);
            let shift =
                |count: usize, applies: bool| count.saturating_add_signed(if applies { by } else { 0 });
            revision.pods = shift(revision.pods, true);
            revision.running = shift(revision.running, member.is_running());
            revision.ready = shift(revision.ready, member.is_ready());
        }
        self.agenda.stirred.insert(member.roster);
        self.charge_for_pod(member, by as i64);
        self.count_health(member, by as i64);
        if member.pod.node_name.is_some() {
            for (claim, _) in member.pod.volume_claims() {
                self.books.claim_users.set(claim, key.clone(), by > 0);
            }
        }
    }

    /// Adds a pod, or replaces the one of its name. A pod with a node is on it at once, and any other waits its turn.
    pub(crate) fn enrol(&mut self, mut member: Member) {
        if let Some(old) = self.books.pods.get(&member.pod.key).cloned() {
            self.count(&old, -1);
        }
        member.is_stranded = member.pod.node_name.as_ref().is_some_and(|node| self.is_down(node));
        let member = Arc::new(member);
        self.count(&member, 1);
        self.ensure_namespace(&member.pod.key.namespace);
        match member.pod.node_name {
            Some(_) => self.add(Object::Pod(Arc::clone(&member.pod))),
            None => self.agenda.waiting.push(member.pod.key.clone()),
        }
    }

    fn ensure_namespace(&mut self, name: &Str) {
        if self.engine.state().matches.namespaces().get(name).is_none() {
            let labels = [("kubernetes.io/metadata.name".into(), name.clone())].into_iter().collect();
            self.add(Object::Namespace(Arc::new(Namespace { name: name.clone(), labels, queue: None })));
        }
    }

    /// Has a Pending pod tried again from the start.
    pub(crate) fn requeue(&mut self, key: &Key) {
        self.remove(Kind::Pod, key);
        self.agenda.waiting.push(key.clone());
    }

    /// The claims that were made for the pod, and that go when it does.
    pub(crate) fn own_claims(&self, pod: &Pod) -> Vec<Object> {
        let state = self.engine.state();
        let mut claims = Vec::new();
        for (key, _) in pod.volume_claims().filter(|(_, is_ephemeral)| *is_ephemeral) {
            claims.extend(state.storage.claims.get(&key).cloned().map(Object::VolumeClaim));
        }
        for claim in &pod.device_claims {
            if let PodDeviceClaim::Generated(name) = claim {
                claims.extend(
                    state.devices.claims().get(&pod.key.sibling(name)).cloned().map(Object::DeviceClaim),
                );
            }
        }
        claims
    }

    /// Takes a pod away for good, and frees all that it held.
    pub(crate) fn delete(&mut self, member: &Arc<Member>) {
        let pod = &member.pod;
        self.count(member, -1);
        self.remove_pod(pod);
        self.withdraw_result(&pod.key);
        for claim in self.own_claims(pod) {
            if let Object::VolumeClaim(claim) = &claim {
                self.charge_for_claim(claim, -1);
            }
            let (kind, key) = claim.id();
            self.remove(kind, &key);
        }
        self.release_volumes(pod);
        self.agenda.has_freed = true;
    }

    /// Asks a pod to stop. It holds its room until its kubelet says that it has, which a failed node never does.
    pub(crate) fn terminate(&mut self, member: &Arc<Member>) {
        self.terminate_as(member, member.pod.key.clone());
    }

    fn terminate_as(&mut self, member: &Arc<Member>, key: Key) {
        if member.is_pending() {
            return self.delete(member);
        }
        self.withdraw_result(&member.pod.key);
        if key != member.pod.key {
            self.count(member, -1);
            self.remove(Kind::Pod, &member.pod.key);
        }
        let pod = Arc::new(Pod { key: key.clone(), is_terminating: true, ..Pod::clone(&member.pod) });
        self.enrol(Member { pod, ..Member::clone(member) });
        self.agenda.dying.push(key);
        self.agenda.has_freed |= member.is_stranded;
    }

    /// Notes that a pod is being evicted, so that its replacement can take after it.
    pub(crate) fn vacate(&mut self, member: &Arc<Member>) {
        let claims = self.own_claims(&member.pod);
        let roster = self.books.roster_mut(member.roster);
        roster.disruptions += 1;
        roster.vacancies.push_back(Vacancy { member: Arc::clone(member), claims });
    }

    /// Terminates an evicted pod. It steps aside from its name if its replacement may come before it has gone.
    pub(crate) fn see_off(&mut self, member: &Arc<Member>) {
        let workload = self.books.workload_of(member);
        let may_overlap = matches!(workload.controller, Controller::Replicas(_) | Controller::Unknown)
            && !workload.waits_for_termination;
        let mut key = member.pod.key.clone();
        while self.mode != Mode::Check && may_overlap && self.books.pods.get(&key).is_some() {
            key.name = format!("{} (terminating)", key.name).into();
        }
        self.terminate_as(member, key);
    }

    /// Lets the terminating pods go, but for those on failed nodes. Returns whether any went.
    pub(crate) fn reap(&mut self) -> bool {
        let mut has_reaped = false;
        for key in std::mem::take(&mut self.agenda.dying) {
            let member = self.books.pods.get(&key).cloned();
            if let Some(member) = member.filter(|member| member.pod.is_terminating && !member.is_stranded) {
                self.delete(&member);
                has_reaped = true;
            }
        }
        has_reaped
    }

    /// The pods on a node, terminating or not, by name.
    pub(crate) fn members_on(&self, node: &str) -> Vec<Arc<Member>> {
        let nodes = &self.engine.state().nodes;
        let residents = nodes.slot(node).map_or(&[][..], |slot| nodes.residents(slot));
        let mut members: Vec<_> =
            residents.iter().filter_map(|resident| self.books.pods.get(&resident.pod.key)).cloned().collect();
        members.sort_by(|a, b| a.pod.key.cmp(&b.pod.key));
        members
    }
}
