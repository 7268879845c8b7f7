//! Carries out the engine's actions at once and without fail, as an ideal cluster would.

use std::sync::Arc;

use super::cluster::{Cluster, Mode, NOW};
use super::explain::awaited_provisioner;
use super::{Doubt, PodResult, Progress};
use crate::engine::{Action, Outcome, Placement, QueueName};
use crate::model::{
    Condition, DeviceClaim, DeviceReport, Key, Kind, NodeSelector, NodeTerm, Object, Pod, Requirement, Str,
    Volume, ZONE_LABEL,
};

impl Cluster {
    /// The pod's entry in the report, which is made if there is none.
    pub(super) fn result(&mut self, key: &Key) -> &mut PodResult {
        let pods = &mut self.report.pods;
        let at = *self.reported.entry(key.clone()).or_insert_with(|| {
            pods.push(PodResult {
                namespace: key.namespace.clone(),
                name: key.name.clone(),
                ..PodResult::default()
            });
            pods.len() - 1
        });
        &mut pods[at]
    }

    /// Takes a pod that has gone out of the report. It leaves a blank, which the finished report drops.
    pub(super) fn withdraw_result(&mut self, key: &Key) -> Option<PodResult> {
        let at = self.reported.remove(key)?;
        Some(std::mem::take(&mut self.report.pods[at]))
    }

    /// Hands the engine the pods that have been made since it was last given any.
    fn submit_waiting(&mut self) {
        let mut waiting = std::mem::take(&mut self.agenda.waiting);
        self.shuffle(&mut waiting);
        for key in waiting {
            let Some(member) = self.books.pods.get(&key).filter(|member| member.is_pending()).cloned() else {
                continue;
            };
            let has_had_its_chance = || {
                !member.is_from_manifest() || awaited_provisioner(self.engine.state(), &member.pod).is_some()
            };
            if self.mode == Mode::Explain && has_had_its_chance() {
                self.agenda.held.push(key);
                continue;
            }
            if let Some(trouble) = self.misspelt_scheduler(&member.pod) {
                self.result(&key).message = Some(trouble.cause);
                continue;
            }
            self.warn(self.unknown_scheduler(&member.pod));
            let gate = self.engine.gate(&member.pod);
            let result = self.result(&key);
            (result.node, result.message) = (None, gate);
            self.add(Object::Pod(Arc::clone(&member.pod)));
        }
    }

    /// Schedules until no pod can move. Controllers do nothing meanwhile.
    pub(super) fn schedule_all(&mut self, progress: Progress<'_>) {
        self.submit_waiting();
        let mut attempts = 0;
        loop {
            self.engine.tick(NOW);
            let is_idle = self.engine.schedule_next(NOW).is_none();
            loop {
                let actions: Vec<_> = self.engine.take_actions().collect();
                if actions.is_empty() {
                    break;
                }
                for action in actions {
                    self.perform(action);
                }
            }
            if is_idle {
                return;
            }
            attempts += 1;
            if attempts % 256 == 0 {
                progress(attempts, attempts + self.engine.queue().size(QueueName::Active));
            }
        }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Prepare(placement) => {
                self.write_claims(&placement);
                self.engine.conclude(Outcome::Prepared { pod: placement.pod, result: Ok(()) }, NOW);
            }
            Action::Bind(Placement { pod, node, .. }) => {
                if let Some(member) = self.books.pods.get(&pod.key).cloned() {
                    self.start(&member, pod.placed_on(&node));
                }
                let result = self.result(&pod.key);
                (result.node, result.message) = (Some(node), None);
            }
            Action::Failed { pod, message, .. } => self.result(&pod.key).message = Some(message),
            Action::Evict { preemptor, victims, .. } => {
                self.preempt(&preemptor, &victims);
                self.engine
                    .conclude(Outcome::Evicted { preemptor, deleted: victims, spared: Vec::new() }, NOW);
            }
            Action::Await { preemptor, victims } => self.preempt(&preemptor, &victims),
            Action::Deallocate { claim, .. } if claim.is_for_extended_resources => self.delete_claim(&claim),
            Action::Deallocate { claim, .. } => {
                self.add(Object::DeviceClaim(Arc::new(DeviceClaim {
                    allocation: None,
                    reserved_for: Vec::new(),
                    reports: Vec::new(),
                    ..DeviceClaim::clone(&claim)
                })));
            }
            _ => {}
        }
    }

    fn preempt(&mut self, preemptor: &Pod, victims: &[Arc<Pod>]) {
        for victim in victims {
            self.remove_victim(&victim.key, &preemptor.key);
        }
    }

    fn write_claims(&mut self, Placement { pod, node, volumes, devices, .. }: &Placement) {
        for (claim, volume) in &volumes.bindings {
            self.bind_volume(claim, Volume::clone(volume));
        }
        // Most provisioners make a volume that reaches one zone.
        let zone = self.engine.state().nodes.named(node).and_then(|node| node.labels.get(ZONE_LABEL));
        let reach = zone.map(|zone| NodeSelector {
            terms: vec![NodeTerm::new(vec![Requirement::equals(&ZONE_LABEL.into(), zone)], Vec::new())],
        });
        for claim in &volumes.provisions {
            let key = &claim.key;
            self.warn(Doubt::NotSimulated.about(match claim.selected_node {
                Some(_) => format!(
                    "The claim {key} is already waiting for its provisioner, which is assumed to answer."
                ),
                None => {
                    "New volumes are assumed to be provisioned, each in the zone of its pod's node.".into()
                }
            }));
            if let Some(volume) = self.provision(claim, reach.clone()) {
                self.bind_volume(claim, volume);
            }
        }
        for plan in devices {
            let mut claim = DeviceClaim::clone(&plan.claim);
            claim.allocation = claim.allocation.or_else(|| plan.allocation.clone());
            claim.reports = ready_reports(&claim);
            claim.reserved_for.push(pod.uid.clone());
            self.add(Object::DeviceClaim(Arc::new(claim)));
        }
    }

    /// Takes a pod out of the engine, and frees the devices that only it was using.
    pub(super) fn remove_pod(&mut self, pod: &Pod) {
        let claims = self.engine.state().claims_held_by(pod);
        self.remove(Kind::Pod, &pod.key);
        for claim in claims {
            if claim.is_for_extended_resources {
                self.delete_claim(&claim);
            } else {
                self.add(Object::DeviceClaim(Arc::new(claim.without_consumer(&pod.uid))));
            }
        }
    }

    fn delete_claim(&mut self, claim: &DeviceClaim) {
        self.remove(Kind::ResourceClaim, &claim.key);
    }
}

/// What drivers write once the claim's devices have met their binding conditions.
fn ready_reports(claim: &DeviceClaim) -> Vec<DeviceReport> {
    let met = |kind: &Str| Condition { kind: kind.clone(), status: "True".into(), ..Condition::default() };
    let mut reports = Vec::new();
    for result in claim.conditional_devices() {
        reports.push(DeviceReport {
            driver: result.driver.clone(),
            pool: result.pool.clone(),
            device: result.device.clone(),
            conditions: result.binding_conditions.iter().map(met).collect(),
        });
    }
    reports
}
