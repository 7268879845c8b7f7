//! Makes one more pod of a workload: from its template, or else as a copy of a pod that has gone.

use std::sync::Arc;

use serde_json::Value;

use super::additions::carry_over;
use super::books::{Provenance, Vacancy};
use super::creation::decode;
use super::{Cluster, Member, Refusal, RosterId, unplaced};
use crate::model::{
    DeviceClaim, Effect, Grouping, Key, Kind, Object, Pod, PodDeviceClaim, PodVolume, Requirement, Str,
    VolumeClaim,
};
use crate::plugins::{Overlay, Plugin};
use crate::simulate::admission::{Fault, apply_defaults};
use crate::simulate::facts::PodFacts;
use crate::simulate::workloads::{Controller, Template, Workload, pin_to_node};
use crate::simulate::{Code, Doubt, Trouble, items};

/// What sets one of a workload's pods apart from the others.
#[derive(Clone, Copy)]
pub enum Identity<'a> {
    Any,
    Ordinal(usize),
    Node(&'a Str),
}

/// A pod as admission makes it from a template, before it has a name or claims of its own.
pub(super) struct Draft {
    pod: Pod,
    facts: Arc<PodFacts>,
    /// Its pods differ in more than their names, so each must be made from the template.
    is_unique: bool,
}

pub(super) type Model = Result<Arc<Draft>, Refusal>;

fn refusal(workload: &Workload, template: &Template, fault: Fault) -> Refusal {
    let fault = fault.under(&template.path);
    let error = (!workload.is_stored)
        .then(|| Arc::new(fault.at(&workload.origin, &workload.name.kind, &workload.name.name)));
    Refusal {
        trouble: Trouble::new(
            Code::CannotCreate,
            format!("the API server refuses its pods: {}", fault.cause),
        )
        .with_fix(format!("correct {}, or create what it names", fault.path)),
        error,
    }
}

/// The node that a DaemonSet's pod is on, or is pinned to.
fn node_of(pod: &Pod) -> Option<&Str> {
    let pinned = || pod.node_affinity.required.as_ref()?.terms.first()?.fields.first()?.values.first();
    pod.node_name.as_ref().or_else(pinned)
}

impl Member {
    /// The node that a DaemonSet's pod serves.
    pub(crate) fn served_node(&self) -> Option<&Str> {
        node_of(&self.pod)
    }
}

impl Cluster {
    fn admitted(&self, mut manifest: Value) -> Result<Value, Fault> {
        apply_defaults("Pod", &mut manifest);
        self.rules.policies.admit_pod(&mut manifest)?;
        Ok(manifest)
    }

    /// Gives a new pod whatever admission was seen to add to the workload's real ones.
    fn add_what_webhooks_would(&mut self, id: RosterId, pod: &mut Pod) {
        let roster = Arc::clone(self.books.roster(id));
        let Some((real, template)) = &roster.sample else { return };
        let predicted = self.admitted(template.pod(&roster.workload, "sample", "sample"));
        let Ok(predicted) = predicted.and_then(|mut manifest| decode::<Pod>(&mut manifest)) else { return };
        let before = pod.demand.clone();
        carry_over(pod, real, &predicted);
        if pod.demand != before {
            self.warn(Doubt::NotSimulated.about(format!(
                "The pods of {} request more than their template does, perhaps through a webhook. New ones were given the same extra.",
                roster.workload.name
            )));
        }
    }

    fn draft(&mut self, id: RosterId, revision: &Str, template: &Template) -> Model {
        let workload = Arc::clone(&self.books.roster(id).workload);
        let refuse = |fault| refusal(&workload, template, fault);
        let mut manifest =
            self.admitted(template.pod(&workload, &workload.stem(), revision)).map_err(refuse)?;
        let mut pod: Pod = decode(&mut manifest).map_err(refuse)?;
        let facts = Arc::new(PodFacts { is_pinned: pod.node_name.is_some(), ..PodFacts::of_new(&manifest) });
        self.add_what_webhooks_would(id, &mut pod);
        // Default spreading counts the pods of the ReplicaSet.
        if let Some(label) = workload.revision_label().filter(|_| workload.has_replica_sets()) {
            let key = pod.key.sibling(&format!("{}-{revision}", workload.name.name).into());
            let selector = workload.selector.clone().and([Requirement::equals(&label.into(), revision)]);
            self.add(Object::Grouping(Kind::ReplicaSet, Arc::new(Grouping { key, selector })));
        }
        let is_unique = !matches!(workload.controller, Controller::Replicas(_))
            || !pod.device_claims.is_empty()
            || items(&manifest["spec"]["volumes"]).any(|volume| volume["ephemeral"].is_object());
        Ok(Arc::new(Draft { pod, facts, is_unique }))
    }

    fn model(&mut self, id: RosterId, revision: &Str, template: &Template) -> Model {
        if let Some(model) = self.models.get(&(id, revision.clone())) {
            return model.clone();
        }
        let model = self.draft(id, revision, template);
        self.models.insert((id, revision.clone()), model.clone());
        model
    }

    fn is_free(&self, key: &Key) -> bool {
        self.books.pods.get(key).is_none()
    }

    fn new_name(&mut self, id: RosterId, identity: Identity<'_>) -> Key {
        let workload = Arc::clone(&self.books.roster(id).workload);
        let named = |name: String| Key::new(workload.name.namespace.clone(), name);
        let stem = match identity {
            Identity::Ordinal(ordinal) => return named(format!("{}-{ordinal}", workload.stem())),
            Identity::Node(node) => format!("{}-{node}", workload.stem()),
            Identity::Any => workload.stem(),
        };
        let mut key = named(stem.clone());
        let mut needs_number = matches!(identity, Identity::Any);
        while needs_number || !self.is_free(&key) {
            let roster = self.books.roster_mut(id);
            key = named(format!("{stem}-{}", roster.next_number));
            roster.next_number += 1;
            needs_number = false;
        }
        key
    }

    /// The position of the vacancy that a new pod would fill.
    fn vacancy_for(&self, id: RosterId, revision: &Str, identity: Identity<'_>) -> Option<usize> {
        let roster = self.books.roster(id);
        let position =
            |test: &dyn Fn(&Member) -> bool| roster.vacancies.iter().position(|gone| test(&gone.member));
        match identity {
            Identity::Ordinal(ordinal) => {
                position(&|gone| roster.workload.ordinal_of(&gone.pod.key) == Some(ordinal))
            }
            Identity::Node(node) => position(&|gone| gone.served_node() == Some(node)),
            Identity::Any if roster.workload.waits_for_termination => {
                position(&|gone| self.is_free(&gone.pod.key))
            }
            Identity::Any => position(&|gone| gone.revision == *revision).or_else(|| position(&|_| true)),
        }
    }

    /// Makes a pod and its claims, if admission and the quotas allow it. The caller then enrols it.
    pub(crate) fn make_replica(
        &mut self,
        id: RosterId,
        revision: &Str,
        identity: Identity<'_>,
    ) -> Result<Member, Refusal> {
        let position = self.vacancy_for(id, revision, identity);
        let roster = self.books.roster(id);
        let (workload, known) =
            (Arc::clone(&roster.workload), roster.revision(revision).cloned().unwrap_or_default());
        let vacancy = position.map(|at| roster.vacancies[at].clone());
        let (mut pod, facts) = match (&known.template, &vacancy) {
            (Some(template), _) => self.instantiate(id, revision, identity, template, known.failure)?,
            (None, Some(vacancy)) => self.copy(vacancy)?,
            (None, None) => {
                return Err(
                    Trouble::new(Code::CannotCreate, "the input lacks the template of its pods").into()
                );
            }
        };
        let mut is_ailing = false;
        if let (Some(at), Some(Vacancy { member: gone, .. })) = (position, vacancy) {
            self.books.roster_mut(id).vacancies.remove(at);
            let was_unwell = gone.is_ailing || (gone.is_running() && !gone.pod.is_ready);
            is_ailing = was_unwell && gone.revision == *revision;
            if self.is_free(&gone.pod.key) {
                pod.key = gone.pod.key.clone();
            }
        }
        if !self.is_free(&pod.key) {
            return Err(
                Trouble::new(Code::CannotCreate, format!("another pod has the name {}", pod.key)).into()
            );
        }
        Ok(Member {
            pod: Arc::new(pod),
            facts,
            roster: id,
            revision: revision.clone(),
            provenance: if workload.is_stored { Provenance::Inferred } else { Provenance::Manifest },
            is_stranded: false,
            awaited_claim: None,
            is_ailing,
        })
    }

    fn instantiate(
        &mut self,
        id: RosterId,
        revision: &Str,
        identity: Identity<'_>,
        template: &Template,
        failure: Option<Str>,
    ) -> Result<(Pod, Arc<PodFacts>), Refusal> {
        let draft = self.model(id, revision, template)?;
        self.admit_to_quotas(&draft.pod, &draft.facts)?;
        // The real controller has met something that is not simulated, such as a webhook, and would meet it again.
        if let Some(failure) = failure {
            let is_quota = failure.contains(" quota: ");
            if !is_quota || !self.rules.coverage.has("ResourceQuota") {
                let reason = if is_quota { Code::Quota } else { Code::CannotCreate };
                return Err(Trouble::new(reason, format!("its controller reports: {failure}")).into());
            }
        }
        self.admit_to_node(&draft.pod)?;
        if !draft.is_unique {
            let key = self.new_name(id, identity);
            return Ok((
                Pod { uid: format!("simulated-{key}").into(), key, ..draft.pod.clone() },
                Arc::clone(&draft.facts),
            ));
        }
        let (workload, key) = (Arc::clone(&self.books.roster(id).workload), self.new_name(id, identity));
        let refuse = |fault| refusal(&workload, template, fault);
        for claim in template.claims(&workload, &key.name) {
            let claim = self.read_claim(claim).map_err(refuse)?;
            self.create_volume_claim(claim)?;
        }
        let mut manifest = template.pod(&workload, &key.name, revision);
        if let Identity::Node(node) = identity {
            pin_to_node(&mut manifest, node);
        }
        // A StatefulSet makes pods of the same name again and again.
        manifest["metadata"]["uid"] = format!("simulated-{key}-{}", self.books.roster(id).disruptions).into();
        let manifest = self.admitted(manifest).map_err(refuse)?;
        let mut pod = self.create_with_claims(manifest).map_err(refuse)?;
        self.add_what_webhooks_would(id, &mut pod);
        Ok((pod, Arc::clone(&draft.facts)))
    }

    /// A pod like one that has gone, with fresh claims in place of those that were its own.
    fn copy(&mut self, vacancy: &Vacancy) -> Result<(Pod, Arc<PodFacts>), Refusal> {
        let gone = &vacancy.member;
        let mut pod = Pod { uid: format!("{}+", gone.pod.uid).into(), ..unplaced(&gone.pod) };
        if gone.facts.is_pinned {
            (pod.node_name, pod.pending) = (gone.pod.node_name.clone(), None);
        }
        self.admit_to_quotas(&pod, &gone.facts)?;
        self.admit_to_node(&pod)?;
        if !self.is_free(&pod.key) {
            pod.key = self.new_name(gone.roster, Identity::Any);
        }
        self.renew_claims(&mut pod, &vacancy.claims, "next");
        Ok((pod, Arc::clone(&gone.facts)))
    }

    /// Gives the pod unused copies of these claims, whose names gain a suffix.
    fn renew_claims(&mut self, pod: &mut Pod, claims: &[Object], suffix: &str) {
        let rename = |name: &Str| Str::from(format!("{name}-{suffix}"));
        for volume in &mut pod.volumes {
            if let PodVolume::Claim { name, is_ephemeral: true } = volume {
                *name = rename(name);
            }
        }
        for claim in &mut pod.device_claims {
            if let PodDeviceClaim::Generated(name) = claim {
                *name = rename(name);
            }
        }
        let controller_uid = Some(pod.uid.clone());
        for claim in claims {
            let key = pod.key.sibling(&rename(&claim.id().1.name));
            let (uid, controller_uid) = (format!("simulated-{key}").into(), controller_uid.clone());
            match claim {
                Object::VolumeClaim(old) => {
                    let unbound = VolumeClaim {
                        volume_name: None,
                        selected_node: None,
                        is_bound: false,
                        ..VolumeClaim::clone(old)
                    };
                    self.create_ephemeral_claim(VolumeClaim { key, uid, controller_uid, ..unbound });
                }
                Object::DeviceClaim(old) => {
                    let unused = DeviceClaim {
                        allocation: None,
                        reserved_for: Vec::new(),
                        reports: Vec::new(),
                        ..DeviceClaim::clone(old)
                    };
                    self.add(Object::DeviceClaim(Arc::new(DeviceClaim {
                        key,
                        uid,
                        controller_uid,
                        ..unused
                    })));
                }
                _ => {}
            }
        }
    }

    /// Another pod like one that has no workload, told apart by `number`.
    pub(crate) fn make_twin(
        &mut self,
        model: &Member,
        claims: &[Object],
        number: usize,
    ) -> Result<Member, Refusal> {
        self.admit_to_quotas(&model.pod, &model.facts)?;
        let key = model.pod.key.sibling(&format!("{}#{number}", model.pod.key.name).into());
        let mut pod = Pod { uid: format!("simulated-{key}").into(), key, ..unplaced(&model.pod) };
        self.renew_claims(&mut pod, claims, &number.to_string());
        Ok(Member { pod: Arc::new(pod), ..model.clone() })
    }

    /// A pod that names its node meets no scheduler. That node's kubelet makes a few checks of its own.
    fn admit_to_node(&mut self, pod: &Pod) -> Result<(), Trouble> {
        const CHECKS: [Plugin; 3] = [Plugin::NodeAffinity, Plugin::NodePorts, Plugin::NodeResourcesFit];
        let Some(name) = &pod.node_name else { return Ok(()) };
        let refuse = |reason, why: &str| {
            let cause = format!("its pods are created with nodeName {name}, and that node {why}");
            Err(Trouble::new(reason, cause).with_fix("remove nodeName, and let the scheduler choose"))
        };
        let nodes = &self.engine.state().nodes;
        let (Some(slot), Some(node)) = (nodes.slot(name), nodes.named(name)) else {
            return refuse(Code::NodeMissing, "does not exist");
        };
        if self.is_down(name) {
            return refuse(Code::NodeFailed, "has failed");
        }
        let mut evicting = node.taints.iter().filter(|taint| taint.effect == Effect::NoExecute);
        if let Some(taint) = evicting.find(|taint| !taint.is_tolerated(&pod.tolerations)) {
            return refuse(Code::NodeRefuses, &format!("has the taint {taint}"));
        }
        let bare = Pod { volumes: Box::default(), device_claims: Box::default(), ..unplaced(pod) };
        let objection = self.engine.inspect(&bare, |filters| {
            let checks = filters.iter().filter(|(plugin, _)| CHECKS.contains(plugin));
            checks.flat_map(|(_, filter)| filter.judge(slot, Overlay::default())).next()
        });
        match objection {
            Ok(Some(reason)) => refuse(Code::NodeRefuses, &format!("refuses them: {}", reason.text())),
            _ => Ok(()),
        }
    }

    /// Creates one pod, or notes why it cannot. Returns whether it did.
    pub(crate) fn create_replica(&mut self, id: RosterId, revision: &Str, identity: Identity<'_>) -> bool {
        match self.make_replica(id, revision, identity) {
            Ok(member) if member.is_pending() => self.enrol(member),
            Ok(member) => {
                self.result(&member.pod.key).node = member.pod.node_name.clone();
                self.start(&member, Pod::clone(&member.pod));
            }
            Err(refusal) => {
                self.refuse(id, refusal);
                return false;
            }
        }
        true
    }

    pub(crate) fn refuse(&mut self, id: RosterId, refusal: Refusal) {
        if matches!(refusal.trouble.reason, Code::Quota | Code::NodeRefuses) {
            self.books.starved.insert(id);
        }
        self.books.roster_mut(id).refusal = Some(Arc::new(refusal));
    }
}
