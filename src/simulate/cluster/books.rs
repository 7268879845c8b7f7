//! What the controllers know of the cluster. A clone is cheap, and shares all that neither side changes.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use crate::model::{Key, Object, Pod, Str};
use crate::simulate::facts::PodFacts;
use crate::simulate::workloads::{Controller, Strategy, Template, Workload};
use crate::simulate::{InputError, Trouble, WorkloadName};
use crate::state::{CowMap, MultiMap};

/// Rosters are numbered in the order in which their workloads were read.
pub type RosterId = usize;

/// A pod, with its place in the books.
#[derive(Clone)]
pub struct Member {
    pub pod: Arc<Pod>,
    pub facts: Arc<PodFacts>,
    pub roster: RosterId,
    pub revision: Str,
    pub provenance: Provenance,
    /// It is on a node that has failed or does not exist. If it is terminating, it will stay so.
    pub is_stranded: bool,
    /// It cannot start, because the volume of this claim is attached to another node.
    pub awaited_claim: Option<Key>,
    /// It replaces a pod that was not ready, and is made from the same template, so it will not be ready either.
    pub is_ailing: bool,
}

/// Where a pod came from.
#[derive(Clone, Copy, PartialEq)]
pub enum Provenance {
    Cluster,
    /// A workload from a cluster lacked it.
    Inferred,
    /// It, or its workload, was written by hand.
    Manifest,
}

impl Member {
    pub fn is_running(&self) -> bool {
        self.pod.node_name.is_some()
            && !self.is_stranded
            && !self.pod.is_terminating
            && self.awaited_claim.is_none()
    }

    /// Whether rollouts and budgets count it as available.
    pub fn is_ready(&self) -> bool {
        self.is_running() && self.pod.is_ready
    }

    pub(crate) fn is_pending(&self) -> bool {
        self.pod.node_name.is_none()
    }

    pub(crate) fn is_from_cluster(&self) -> bool {
        self.provenance == Provenance::Cluster
    }

    pub(crate) fn is_from_manifest(&self) -> bool {
        self.provenance == Provenance::Manifest
    }
}

/// One version of a workload's template, with counts of its pods that are not terminating.
#[derive(Clone, Default)]
pub struct Revision {
    pub name: Str,
    /// Absent if the input shows only its pods.
    pub template: Option<Arc<Template>>,
    /// How many pods it should have, as a ReplicaSet's `replicas` says. Other controllers do not use it.
    pub size: usize,
    pub pods: usize,
    pub running: usize,
    pub ready: usize,
    /// Why the real controller last failed to create one of its pods.
    pub failure: Option<Str>,
}

/// An evicted pod that has not been replaced yet.
#[derive(Clone)]
pub struct Vacancy {
    pub member: Arc<Member>,
    /// The claims that went with it, from which a copy of it gets its own.
    pub claims: Vec<Object>,
}

/// Why a workload's next pod cannot be created.
#[derive(Clone)]
pub struct Refusal {
    pub trouble: Trouble,
    /// The same as an error, if the fault is in the workload's own manifest.
    pub error: Option<Arc<InputError>>,
}

impl From<Trouble> for Refusal {
    fn from(trouble: Trouble) -> Self {
        Self { trouble, error: None }
    }
}

/// A workload and its pods.
#[derive(Clone, Default)]
pub struct Roster {
    pub workload: Arc<Workload>,
    pub wanted: usize,
    /// What `wanted` was when the controller last sized the revisions.
    pub sized_for: usize,
    /// Oldest first, and never empty. The last is the one that the workload asks for.
    pub revisions: Vec<Revision>,
    pub members: CowMap<Key, Arc<Member>>,
    /// Its terminating pods.
    pub leaving: CowMap<Key, Arc<Member>>,
    pub vacancies: VecDeque<Vacancy>,
    pub refusal: Option<Arc<Refusal>>,
    /// How many of its pods have been evicted.
    pub disruptions: usize,
    /// The number in the next pod's name.
    pub next_number: usize,
    /// How many times it has been given a new template.
    pub updates: usize,
    /// It has been applied or scaled, so its controller will delete any pods beyond those it wants.
    pub is_changed: bool,
    /// Its controller does nothing, as a CronJob's between runs.
    pub is_dormant: bool,
    /// A real pod and the template that it was made from, which together show what admission adds.
    pub sample: Option<(Arc<Pod>, Arc<Template>)>,
}

impl Roster {
    pub fn current(&self) -> &Revision {
        &self.revisions[self.revisions.len() - 1]
    }

    pub(crate) fn revision(&self, name: &str) -> Option<&Revision> {
        self.revisions.iter().find(|revision| revision.name == name)
    }

    /// The revision of this name. An unknown one is taken to be older than all the others.
    pub(crate) fn revision_mut(&mut self, name: &Str) -> &mut Revision {
        let at = self.revisions.iter().position(|revision| revision.name == *name).unwrap_or_else(|| {
            self.revisions.insert(0, Revision { name: name.clone(), ..Revision::default() });
            0
        });
        &mut self.revisions[at]
    }

    pub fn running(&self) -> usize {
        self.revisions.iter().map(|revision| revision.running).sum()
    }

    /// How many pods still have an old template.
    pub(crate) fn old_pods(&self) -> usize {
        self.members.len() - self.current().pods
    }

    /// How many of those its controller means to replace.
    pub fn outdated(&self) -> usize {
        let workload = &self.workload;
        let old = || self.members.values().filter(|member| member.revision != self.current().name);
        match workload.controller {
            _ if self.old_pods() == 0 || workload.is_paused => 0,
            Controller::Unknown
            | Controller::Replicas(Strategy::OnDelete)
            | Controller::DaemonSet(Strategy::OnDelete) => 0,
            Controller::Replicas(_) => self.old_pods(),
            Controller::DaemonSet(_) => old().filter(|member| !member.is_stranded).count(),
            Controller::StatefulSet(ordering) => {
                let Some(partition) = ordering.partition else { return 0 };
                let first = ordering.first_ordinal + partition;
                old().filter(|member| workload.ordinal_of(&member.pod.key) >= Some(first)).count()
            }
        }
    }

    /// Whether it is a Job that has had more pods evicted than it allows.
    pub(crate) fn has_given_up(&self) -> bool {
        self.workload.retries.is_some_and(|retries| self.disruptions > retries)
    }

    /// Its pods that pass a test, by name.
    pub(crate) fn members_where(&self, test: impl Fn(&Member) -> bool) -> Vec<Arc<Member>> {
        let mut members: Vec<_> = self.members.values().filter(|member| test(member)).cloned().collect();
        members.sort_by(|a, b| a.pod.key.cmp(&b.pod.key));
        members
    }
}

#[derive(Clone, Default)]
pub struct Books {
    /// Every pod that has not finished, terminating or not.
    pub pods: CowMap<Key, Arc<Member>>,
    rosters: CowMap<RosterId, Arc<Roster>>,
    /// The roster of each workload, and of each ReplicaSet or other go-between that it controls.
    pub roster_ids: CowMap<WorkloadName, RosterId>,
    /// The workloads whose last creation was refused for want of room, in a quota or on a node.
    pub starved: BTreeSet<RosterId>,
    /// How much of each of its limits each quota has given out.
    pub quota_used: CowMap<Key, Vec<i64>>,
    /// How many ready pods each disruption budget covers.
    pub healthy: CowMap<Key, i64>,
    /// The pods on nodes that use each volume claim.
    pub claim_users: MultiMap<Key, Key>,
}

impl Books {
    pub(crate) fn roster(&self, id: RosterId) -> &Arc<Roster> {
        self.rosters.get(&id).expect("rosters are never removed")
    }

    pub(crate) fn roster_mut(&mut self, id: RosterId) -> &mut Roster {
        Arc::make_mut(self.rosters.get_or_insert_with(id, Arc::default))
    }

    pub fn ids(&self) -> std::ops::Range<RosterId> {
        0..self.rosters.len()
    }

    pub(crate) fn workload_of(&self, member: &Member) -> &Arc<Workload> {
        &self.roster(member.roster).workload
    }

    /// Opens a roster with no pods, whose one revision has this name.
    pub fn open(&mut self, workload: Workload, revision: Str) -> RosterId {
        let id = self.rosters.len();
        self.roster_ids.insert(workload.name.clone(), id);
        let wanted = workload.replicas.unwrap_or(usize::from(workload.template.is_some()));
        let failure = workload.observed.failure.as_deref().map(Str::new);
        let current =
            Revision { name: revision, template: workload.template.clone(), failure, ..Revision::default() };
        let roster = Roster {
            wanted,
            sized_for: wanted,
            revisions: vec![current],
            is_dormant: workload.is_periodic,
            workload: Arc::new(workload),
            ..Roster::default()
        };
        self.rosters.insert(id, Arc::new(roster));
        id
    }
}
