//! Decides which workload and which revision each pod belongs to, and what applying a workload over another does.

use std::sync::Arc;

use crate::model::{Anchor, Map, Operator, Pod, Set, Str, hash_of};
use crate::simulate::cluster::{Member, Revision, RosterId};
use crate::simulate::workloads::{Controller, Strategy, Workload};
use crate::simulate::{Cluster, InputError, WorkloadName};

/// The revision of pods whose template the input does not show.
const UNKNOWN_REVISION: &str = "earlier";

/// What is needed while one inventory's pods are given to their workloads.
#[derive(Default)]
pub struct Adoption {
    /// The new rosters, each under one label that its selector requires.
    by_anchor: Map<Anchor, Vec<RosterId>>,
    opened: Vec<RosterId>,
    /// The rosters whose ReplicaSets are in the input, so that the sizes of their revisions are known.
    sized: Set<RosterId>,
    /// Manifests to apply over workloads of the same names.
    updates: Vec<Workload>,
}

impl Adoption {
    pub(crate) fn into_updates(self) -> Vec<Workload> {
        self.updates
    }

    fn file(&mut self, id: RosterId, workload: &Workload) {
        let pairs = workload
            .selector
            .requirements()
            .iter()
            .filter(|r| r.operator == Operator::In && r.values.len() == 1);
        let scope = Anchor::namespace(&workload.name.namespace);
        let anchors = pairs.map(|r| Anchor::label(&r.key, &r.values[0]).within(scope));
        let least_crowded = anchors.min_by_key(|anchor| self.by_anchor.get(anchor).map_or(0, Vec::len));
        self.by_anchor.entry(least_crowded.unwrap_or(Anchor::EVERYTHING.within(scope))).or_default().push(id);
        self.opened.push(id);
    }
}

/// A name for a revision that no cluster has seen. It does not depend on the template, which a snapshot lacks.
fn new_revision(name: &WorkloadName, updates: usize) -> Str {
    format!("{:08x}", hash_of((name, updates)) as u32).into()
}

fn controller_of(pod: &Pod) -> Option<WorkloadName> {
    pod.controller.as_ref().map(|owner| WorkloadName::new(&owner.kind, &pod.key.sibling(&owner.name)))
}

/// What follows the Deployment's name in the name of one of its ReplicaSets.
fn hash_in<'a>(replica_set: &'a str, workload: &Workload) -> Option<&'a str> {
    replica_set
        .strip_prefix(workload.name.name.as_str())?
        .strip_prefix('-')
        .filter(|hash| !hash.contains('-'))
}

/// Whether the workload would take a pod for its own, although no roster has the name of the pod's controller.
fn would_adopt(workload: &Workload, pod: &Pod) -> bool {
    let is_selected = workload.name.namespace == pod.key.namespace && workload.selector.matches(&pod.labels);
    is_selected
        && match &pod.controller {
            _ if workload.name.role.is_some() => true,
            None if workload.name.kind == "StatefulSet" => workload.ordinal_of(&pod.key).is_some(),
            None => !workload.is_periodic,
            Some(owner) => {
                workload.has_replica_sets()
                    && owner.kind == "ReplicaSet"
                    && hash_in(&owner.name, workload).is_some()
            }
        }
}

impl Cluster {
    /// Opens a roster for each workload that answers for its own pods. A stored workload replaces an earlier one
    /// of its name, and a manifest is kept to be applied over it.
    pub(crate) fn open_rosters(&mut self, workloads: Vec<Workload>) -> Adoption {
        let mut adoption = Adoption::default();
        let (mut firsts, mut positions): (Vec<Workload>, Map<WorkloadName, usize>) = Default::default();
        for workload in workloads {
            let known = self.books.roster_ids.get(&workload.name);
            match positions.get(&workload.name) {
                Some(at) if workload.is_stored => {
                    adoption.updates.retain(|update| update.name != workload.name);
                    firsts[*at] = workload;
                }
                None if known.is_none() => {
                    positions.insert(workload.name.clone(), firsts.len());
                    firsts.push(workload);
                }
                _ => adoption.updates.push(workload),
            }
        }
        // A CronJob's Jobs and a RayJob's cluster answer for themselves.
        let parents = firsts.iter().filter(|workload| !workload.is_periodic && !workload.is_delegated);
        let parents: Set<_> =
            parents.map(|workload| WorkloadName { role: None, ..workload.name.clone() }).collect();
        let has_parent =
            |workload: &Workload| workload.parent.as_ref().is_some_and(|name| parents.contains(name));
        let (mut children, heads): (Vec<_>, Vec<_>) = firsts.into_iter().partition(has_parent);
        let is_change = !self.books.pods.is_empty();
        for workload in heads.into_iter().filter(|workload| workload.template.is_some()) {
            let revision =
                workload.observed.revision.clone().unwrap_or_else(|| new_revision(&workload.name, 0));
            let id = self.books.open(workload, revision);
            adoption.file(id, &self.books.roster(id).workload);
            self.agenda.stirred.insert(id);
        }
        children.sort_by_key(|child| child.observed.sequence);
        for child in children {
            self.take_replica_set(child, &mut adoption);
        }
        if is_change {
            self.take_over_unknown_rosters(&adoption);
        }
        adoption
    }

    /// Makes a ReplicaSet one of its parent's revisions. They come oldest first.
    fn take_replica_set(&mut self, child: Workload, adoption: &mut Adoption) {
        let Some(id) = child.parent.as_ref().and_then(|name| self.books.roster_ids.get(name)).copied() else {
            return;
        };
        let roster = self.books.roster_mut(id);
        let workload = Arc::clone(&roster.workload);
        if !workload.has_replica_sets() {
            return;
        }
        let name = Str::new(hash_in(&child.name.name, &workload).unwrap_or(&child.name.name));
        let is_current = match (&workload.observed.revision, &workload.template, &child.template) {
            (Some(current), ..) => *current == name,
            (None, Some(wanted), Some(own)) => wanted.digest.matches(&own.digest),
            (None, ..) => child.template.is_none(),
        };
        let revision = Revision {
            name,
            template: if is_current { workload.template.clone() } else { child.template },
            size: child.replicas.unwrap_or(1),
            failure: child.observed.failure.map(Str::from),
            ..Revision::default()
        };
        let last = roster.revisions.len() - 1;
        if !is_current {
            roster.revisions.insert(last, revision);
        } else if roster.current().size == 0 {
            roster.revisions[last] = revision;
        } else {
            roster.revisions.push(revision);
        }
        self.books.roster_ids.insert(child.name, id);
        adoption.sized.insert(id);
    }

    fn adopter(&self, pod: &Pod, adoption: &Adoption) -> Option<RosterId> {
        if adoption.opened.is_empty() {
            return None;
        }
        let candidates = Anchor::all_of(&pod.key.namespace, &pod.labels)
            .filter_map(|anchor| adoption.by_anchor.get(&anchor));
        candidates.flatten().copied().filter(|id| would_adopt(&self.books.roster(*id).workload, pod)).min()
    }

    /// The roster and the revision of a pod that has been read.
    pub(crate) fn adopt(
        &mut self,
        pod: &Arc<Pod>,
        is_real: bool,
        adoption: &mut Adoption,
    ) -> (RosterId, Str) {
        let name = controller_of(pod).unwrap_or_else(|| WorkloadName::new("Pod", &pod.key));
        let id = match self.books.roster_ids.get(&name).copied().or_else(|| self.adopter(pod, adoption)) {
            Some(id) => id,
            None => self.books.open(Workload::unknown(name), UNKNOWN_REVISION.into()),
        };
        let roster = self.books.roster_mut(id);
        let workload = Arc::clone(&roster.workload);
        let label = workload.revision_label().and_then(|label| pod.labels.get(label));
        let revision = match &pod.controller {
            Some(owner) if workload.has_replica_sets() => {
                hash_in(&owner.name, &workload).unwrap_or(&owner.name).into()
            }
            _ => label
                .filter(|_| workload.observed.revision.is_some())
                .unwrap_or(&roster.current().name)
                .clone(),
        };
        if workload.controller == Controller::Unknown && !pod.is_terminating {
            roster.wanted += 1;
        }
        let template = roster.revision(&revision).and_then(|revision| revision.template.clone());
        if let Some(template) = template.filter(|_| is_real && workload.is_stored && roster.sample.is_none())
        {
            roster.sample = Some((Arc::clone(pod), template));
        }
        (id, revision)
    }

    /// Sizes the revisions that no ReplicaSet describes by the pods that they have.
    pub(crate) fn size_revisions(&mut self, adoption: &mut Adoption) {
        for id in adoption.opened.iter().copied() {
            let roster = self.books.roster_mut(id);
            let is_sized = adoption.sized.contains(&id);
            if roster.workload.has_replica_sets() && !is_sized && roster.workload.observed.revision.is_none()
            {
                // Without its ReplicaSets, a Deployment's newest pod is the best sign of its current revision.
                let members = roster.members.values().filter(|member| member.revision != UNKNOWN_REVISION);
                let newest = members.max_by_key(|member| (member.pod.start_time, &member.pod.key)).cloned();
                if let Some(newest) = newest.filter(|_| roster.current().pods == 0) {
                    let placeholder = roster.revisions.pop().unwrap_or_default();
                    roster.revisions.sort_by_key(|revision| revision.name == newest.revision);
                    let current = roster.revision_mut(&newest.revision);
                    (current.template, current.failure) = (placeholder.template.clone(), placeholder.failure);
                    let is_real = newest.is_from_cluster() && roster.workload.is_stored;
                    roster.sample = placeholder
                        .template
                        .filter(|_| is_real)
                        .map(|template| (Arc::clone(&newest.pod), template));
                }
            }
            for revision in
                roster.revisions.iter_mut().filter(|revision| !is_sized || revision.template.is_none())
            {
                revision.size = revision.pods;
            }
        }
    }

    /// A change may bring a workload whose pods the cluster showed without it. What they were made from is
    /// unknown, so they count as old.
    fn take_over_unknown_rosters(&mut self, adoption: &Adoption) {
        for id in self.books.ids() {
            let roster = Arc::clone(self.books.roster(id));
            if roster.workload.controller != Controller::Unknown || roster.workload.name.kind == "Pod" {
                continue;
            }
            for member in roster.members_where(|_| true) {
                if let Some(adopter) = self.adopter(&member.pod, adoption) {
                    self.enrol(Member {
                        roster: adopter,
                        revision: UNKNOWN_REVISION.into(),
                        ..Member::clone(&member)
                    });
                    self.books.roster_mut(id).wanted -= 1;
                    self.books.roster_mut(adopter).updates = 1;
                }
            }
        }
    }

    /// Applies a manifest over the workload of the same name.
    pub(crate) fn update(&mut self, mut workload: Workload) -> Result<(), InputError> {
        let Some(id) = self.books.roster_ids.get(&workload.name).copied() else { return Ok(()) };
        let roster = self.books.roster_mut(id);
        let old = Arc::clone(&roster.workload);
        // A ReplicaSet's Deployment would undo the edit.
        let Some(template) = workload.template.clone().filter(|_| old.name == workload.name) else {
            return Ok(());
        };
        let is_fixed = old.is_stored && old.api_version == "apps/v1" && old.template.is_some();
        if is_fixed && old.selector != workload.selector {
            let (kind, name) = (&old.name.kind, &old.name.name);
            let cause = format!(
                "{kind} {name}: spec.selector: cannot be changed, and is {} in the cluster",
                old.selector
            );
            return Err(workload.origin.error(cause));
        }
        let is_same =
            roster.current().template.as_ref().is_some_and(|known| template.digest.matches(&known.digest));
        if is_same && old.is_delegated {
            return Ok(());
        }
        if old.controller == Controller::Unknown {
            roster.sized_for = roster.wanted;
            let current = roster.revision_mut(&UNKNOWN_REVISION.into());
            current.size = current.pods;
        }
        // A ReplicaSet keeps its pods, and only makes new ones differently.
        if workload.controller == Controller::Replicas(Strategy::OnDelete) {
            let current = roster.current().name.clone();
            roster.revision_mut(&current).template = Some(template);
        } else if !is_same {
            roster.updates += 1;
            roster.revisions.retain(|revision| revision.pods > 0 || revision.size > 0);
            let name = new_revision(&workload.name, roster.updates);
            let earlier = roster.revisions.iter().position(|revision| {
                revision.template.as_ref().is_some_and(|known| template.digest.matches(&known.digest))
            });
            // Going back to an earlier template takes up that revision's pods again.
            let revision =
                earlier.map_or(Revision { name, ..Revision::default() }, |at| roster.revisions.remove(at));
            roster.revisions.push(Revision { template: Some(template), ..revision });
            workload.observed = Default::default();
        }
        roster.wanted = workload.replicas.unwrap_or(roster.wanted);
        roster.is_changed = true;
        roster.workload = Arc::new(workload);
        self.agenda.stirred.insert(id);
        Ok(())
    }
}
