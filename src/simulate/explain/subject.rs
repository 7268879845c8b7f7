//! Finds the pod or the workload that a person means, and explains it with all that the controllers know.

use std::sync::Arc;

use super::fixes::Fix;
use super::{Explanation, Status, explain_replicas, offers};
use crate::engine::Verdict;
use crate::model::{Key, Object, Pod, Str, did_you_mean};
use crate::simulate::cluster::{Member, Mode, Provenance, RosterId, unplaced};
use crate::simulate::gang::named_gang;
use crate::simulate::what_if::argument_error;
use crate::simulate::{Cluster, Code, Doubt, InputError, Standing, Trouble, WhatIf};

/// The most replicas that a fix is tried on.
const MAX_REPLICAS: usize = 10_000;

enum Subject {
    Pod(Key),
    /// The parts of one object.
    Workload(Vec<RosterId>),
}

impl Cluster {
    /// Lets the manifests and the changes take effect. Without changes, what came from a cluster stays as it is.
    pub(in crate::simulate) fn prepare(&mut self, changes: &[WhatIf]) -> Result<(), InputError> {
        if changes.is_empty() {
            self.mode = Mode::Explain;
        }
        self.play(changes, &|_, _| {})?;
        // The engine is shown the real Pending pods, for their nominations. It schedules nothing from here on.
        for key in std::mem::take(&mut self.agenda.held) {
            if let Some(member) = self.books.pods.get(&key).cloned() {
                self.add(Object::Pod(Arc::clone(&member.pod)));
            }
        }
        Ok(())
    }

    /// `reference` is a pod's name, perhaps with its namespace, or a workload, of which a Pending pod is taken.
    pub fn explain(
        self,
        reference: &str,
        namespace: &str,
        only: Option<&str>,
    ) -> Result<Explanation, InputError> {
        self.explain_after(&[], reference, namespace, only)
    }

    /// The same, once some changes have been made.
    pub(crate) fn explain_after(
        mut self,
        changes: &[WhatIf],
        reference: &str,
        namespace: &str,
        only: Option<&str>,
    ) -> Result<Explanation, InputError> {
        let known = self.subject(reference, namespace).ok();
        let mut before = None;
        if let Some(Subject::Workload(ids)) = &known {
            ids.iter().for_each(|id| self.wake(*id));
        }
        // `plan room` knows nothing of other changes or of single nodes, so with those it is not offered.
        let untouched = (changes.is_empty() && only.is_none()).then(|| self.duplicate());
        if changes.is_empty() {
            self.mode = Mode::Explain;
            self.run_controllers();
            before = Some(self.engine.fork());
        }
        self.prepare(changes)?;
        let nodes = &self.engine.state().nodes;
        if let Some(name) = only.filter(|name| nodes.slot(name).is_none()) {
            let hint = did_you_mean(name, nodes.iter().map(|(_, node)| node.name.as_str()));
            return Err(argument_error(format!("there is no node {name:?}{hint}")));
        }
        let subject = known.map_or_else(|| self.subject(reference, namespace), Ok)?;
        let (id, member) = self.pick(&subject, reference)?;
        let was_placed_here = member.as_ref().and_then(|member| self.reported.get(&member.pod.key));
        // A pod that has preempted others is explained as it was before it did.
        if let Some(before) =
            before.filter(|_| was_placed_here.is_some_and(|at| !self.report.pods[*at].victims.is_empty()))
        {
            self.engine = before;
        }
        let mut explanation = match &member {
            Some(member) if !member.is_pending() => self.explain_placed(member, only),
            Some(member) => self.explain_waiting(member, matches!(subject, Subject::Workload(_)), only),
            None => self.explain_absent(id, &subject),
        };
        if let Some(cluster) = untouched.filter(|_| member.is_some_and(|member| member.is_pending())) {
            explanation.offer_room(cluster);
        }
        self.warn_of_broken_workloads(id);
        let owner = Some(self.books.roster(id).workload.name.clone()).filter(|owner| owner.kind != "Pod");
        Ok(Explanation { owner, warnings: self.all_warnings(), ..explanation })
    }

    /// The workload that a reference means, and the pod of it that `explain` would speak of.
    pub(in crate::simulate) fn pod_meant(
        &self,
        reference: &str,
        namespace: &str,
    ) -> Result<(RosterId, Option<Arc<Member>>), InputError> {
        self.pick(&self.subject(reference, namespace)?, reference)
    }

    /// Other workloads whose pods the API server refuses take no room here. Once they are mended, they will.
    fn warn_of_broken_workloads(&mut self, subject: RosterId) {
        for id in self.books.ids().filter(|id| *id != subject) {
            let roster = self.books.roster(id);
            if let Some(refusal) =
                roster.refusal.as_ref().filter(|refusal| refusal.trouble.reason == Code::CannotCreate)
            {
                let (name, cause) = (&roster.workload.name, &refusal.trouble.cause);
                self.warn(
                    Doubt::NotSimulated
                        .about(format!("{name} cannot create its pods, so they take no room here: {cause}.")),
                );
            }
        }
    }

    fn subject(&self, reference: &str, namespace: &str) -> Result<Subject, InputError> {
        let pod_name = ["pod/", "pods/", "po/"].iter().find_map(|prefix| reference.strip_prefix(prefix));
        let name = pod_name.unwrap_or(reference);
        let key = name
            .split_once('/')
            .map_or_else(|| Key::new(namespace, name), |(namespace, name)| Key::new(namespace, name));
        if self.books.pods.get(&key).is_some() {
            return Ok(Subject::Pod(key));
        }
        if let Some(gang) = named_gang(reference, namespace) {
            let members = self
                .books
                .pods
                .values()
                .filter(|member| member.pod.gang_id().is_some_and(|id| id.key == gang));
            if let Some(first) = members.min_by_key(|member| (!member.is_pending(), &member.pod.key)) {
                return Ok(Subject::Pod(first.pod.key.clone()));
            }
        }
        let mut found = self.rosters_named(reference);
        found.retain(|id| {
            let roster = self.books.roster(*id);
            roster.workload.name.kind != "Pod" || roster.refusal.is_some()
        });
        let object = |id: &RosterId| {
            let name = &self.books.roster(*id).workload.name;
            (&name.kind, name.key())
        };
        if found.first().is_some_and(|first| found.iter().all(|id| object(id) == object(first))) {
            return Ok(Subject::Workload(found));
        }
        let all = || self.books.pods.values();
        let mut namesakes: Vec<_> = all().filter(|member| member.pod.key.name == key.name).collect();
        namesakes.sort_by_key(|member| &member.pod.key);
        match &namesakes[..] {
            _ if !found.is_empty() => Err(self.unclear_reference(reference, &found)),
            [only] if only.is_from_manifest() && !name.contains('/') => {
                Ok(Subject::Pod(only.pod.key.clone()))
            }
            [other, ..] => {
                Err(argument_error(format!("there is no pod {key}; did you mean \"{}\"?", other.pod.key)))
            }
            [] => {
                let workloads = self.books.ids().map(|id| self.books.roster(id).workload.name.name.as_str());
                let hint = did_you_mean(
                    &key.name,
                    all().map(|member| member.pod.key.name.as_str()).chain(workloads),
                );
                Err(argument_error(format!("there is no pod or workload {reference:?}{hint}")))
            }
        }
    }

    /// The workload to speak of, and the pod that best shows how it fares. There is none if it lacks a pod that
    /// does not exist.
    fn pick(
        &self,
        subject: &Subject,
        reference: &str,
    ) -> Result<(RosterId, Option<Arc<Member>>), InputError> {
        let ids = match subject {
            Subject::Workload(ids) => ids,
            Subject::Pod(key) => {
                if let Some(member) = self
                    .books
                    .pods
                    .get(key)
                    .filter(|member| !member.pod.is_terminating || !member.is_stranded)
                {
                    return Ok((member.roster, Some(Arc::clone(member))));
                }
                let gone =
                    self.report.evictions.iter().find(|e| e.name == key.name && e.namespace == key.namespace);
                let id = gone.map(|eviction| eviction.roster).or(self
                    .books
                    .pods
                    .get(key)
                    .map(|member| member.roster));
                let id =
                    id.ok_or_else(|| argument_error(format!("{key} would be deleted by its controller")))?;
                &vec![id]
            }
        };
        if let Some(id) = ids.iter().copied().find(|id| self.standing(*id).is_troubled()) {
            return Ok((id, self.stuck_member(id)));
        }
        let members = ids.iter().flat_map(|id| self.books.roster(*id).members.values());
        let first =
            members.min_by_key(|member| (!member.is_pending(), member.pod.start_time, &member.pod.key));
        first
            .map(|member| (member.roster, Some(Arc::clone(member))))
            .ok_or_else(|| argument_error(format!("{reference} has no pods")))
    }

    fn explain_absent(&mut self, id: RosterId, subject: &Subject) -> Explanation {
        let mut standing = self.diagnosis(id);
        self.advise(id, &mut standing);
        let key = if let Subject::Pod(key) = subject { key.clone() } else { standing.workload.key() };
        let mut explanation = Explanation {
            exists: false,
            replicas: standing.shortfall(),
            ..Explanation::blank(&self.engine, &key)
        };
        standing.trouble.into_iter().for_each(|trouble| explanation.blame(trouble));
        explanation
    }

    /// A pod that has a node is explained as if it were placed again.
    fn explain_placed(&mut self, member: &Member, only: Option<&str>) -> Explanation {
        let trouble =
            (member.is_stranded || member.awaited_claim.is_some()).then(|| self.why_not_running(member));
        let deadlock = trouble.as_ref().and_then(|_| self.deadlock_of(member.roster));
        self.remove_pod(&member.pod);
        let mut explanation = explain_replicas(&mut self.engine, &[Arc::new(unplaced(&member.pod))], only);
        match deadlock.or(trouble) {
            Some(trouble) => explanation.overrule(trouble),
            None if !self.reported.contains_key(&member.pod.key) => {
                explanation.running_on = member.pod.node_name.clone()
            }
            None => {}
        }
        explanation
    }

    fn deadlock_of(&mut self, id: RosterId) -> Option<Trouble> {
        if self.standing(id).outdated == 0 {
            return None;
        }
        let standing = self.diagnosis(id);
        self.deadlock(id, &standing)
    }

    /// The pod, and then the other replicas like it that its workload lacks.
    fn replicas_like(&self, member: &Member) -> Vec<Arc<Pod>> {
        let (roster, pod) = (self.books.roster(member.roster), &member.pod);
        let is_sibling = |other: &Member| {
            other.is_pending()
                && other.pod.key != pod.key
                && other.revision == member.revision
                && other.pod.demand == pod.demand
        };
        let mut pods = vec![Arc::clone(pod)];
        pods.extend(roster.members_where(is_sibling).iter().map(|other| Arc::clone(&other.pod)));
        // A StatefulSet makes no more while one is Pending. They can be imagined, unless each needs claims.
        if pod.volumes.is_empty() && pod.device_claims.is_empty() && !roster.workload.belongs_to_nodes() {
            for number in (roster.members.len()..roster.wanted).take(MAX_REPLICAS) {
                let key = pod.key.sibling(&format!("{}#{number}", pod.key.name).into());
                pods.push(Arc::new(Pod { uid: key.name.clone(), key, ..Pod::clone(pod) }));
            }
        }
        pods.truncate(MAX_REPLICAS);
        pods
    }

    /// Explains a pod that has no node. If it fits and `is_for_workload`, one of its siblings that would be left
    /// over is explained instead.
    pub(super) fn explain_waiting(
        &mut self,
        member: &Member,
        is_for_workload: bool,
        only: Option<&str>,
    ) -> Explanation {
        let pods = if only.is_some() { vec![Arc::clone(&member.pod)] } else { self.replicas_like(member) };
        if is_for_workload
            && pods.len() > 1
            && self.mode == Mode::Explain
            && matches!(self.engine.preview(&member.pod), Verdict::Node(_))
        {
            let mut fork = self.fork_for(member.roster);
            fork.schedule_all(&|_, _| {});
            if let Some(left_over) = fork.stuck_member(member.roster).filter(|other| other.is_pending()) {
                return fork.explain_waiting(&left_over, false, only);
            }
        }
        let mut explanation = explain_replicas(&mut self.engine, &pods, only);
        explanation.hints.extend(offers::request_sources(&member.facts, &explanation.lacking));
        if let Some(trouble) =
            self.misspelt_scheduler(&member.pod).or_else(|| self.unseen_cause(member, &explanation))
        {
            explanation.overrule(trouble);
        } else if self.rules.schedulers.contains(&member.pod.scheduler_name) {
            explanation.hints.retain(|hint| hint.id != "unknown-scheduler");
        }
        if explanation.status == Status::Pending
            && let Some(deadlock) = self.deadlock_of(member.roster)
        {
            // These count the old pods as replicas, or cure what will pass once the old pods have gone.
            explanation.hints.retain(|hint| hint.id != "more-replicas-than-domains");
            let steps = deadlock.fix.iter().cloned().collect();
            explanation.fixes =
                vec![Fix { steps, patch: None, node: Str::default(), places: pods.len(), edits: Vec::new() }];
            explanation.blame(Trouble { fix: None, ..deadlock });
        }
        explanation
    }

    /// Why a pod that fits here has no node in the real cluster, when that is for a reason that the input only hints at.
    fn unseen_cause(&self, member: &Member, explanation: &Explanation) -> Option<Trouble> {
        if explanation.status != Status::Fits || self.mode != Mode::Explain {
            return None;
        }
        let workload = self.books.workload_of(member);
        if member.provenance == Provenance::Inferred
            && !workload.is_periodic
            && self.rules.coverage.has("Pod")
        {
            let (kind, namespace, name) =
                (workload.name.kind.to_lowercase(), &workload.name.namespace, &workload.name.name);
            return Some(
                Trouble::new(
                    Code::CannotCreate,
                    "its controller has not created the pod, although it would fit",
                )
                .with_fix(format!(
                    "if that lasts, read the events with kubectl describe {kind} -n {namespace} {name}"
                )),
            );
        }
        self.rules.coverage.only_namespace.as_ref()?;
        let condition = member
            .pod
            .pending
            .as_ref()?
            .condition
            .as_ref()
            .filter(|condition| condition.reason == "Unschedulable")?;
        let cause = format!(
            "pods of other namespaces must be in its way, as its scheduler says: {}",
            condition.message.trim_end_matches('.')
        );
        Some(Trouble::new(Code::Unschedulable, cause))
    }

    /// Adds to a workload's trouble the best fix that has been tried, unless it has one already.
    pub(in crate::simulate) fn advise(&mut self, id: RosterId, standing: &mut Standing) {
        if let Some(deadlock) = self.deadlock(id, standing) {
            standing.trouble = Some(deadlock);
        }
        let Some(trouble) = standing.trouble.as_mut().filter(|trouble| trouble.fix.is_none()) else { return };
        if let Some(member) = self.stuck_member(id).filter(|member| member.is_pending()) {
            let pods = self.replicas_like(&member);
            trouble.fix = explain_replicas(&mut self.engine, &pods, None).best_fix();
        }
    }
}
