//! Carries out the engine's actions at once and without fail, as an ideal cluster would.

use std::sync::Arc;

use super::cluster::{Cluster, NOW};
use super::{Cause, PodResult, Progress};
use crate::engine::{Action, Outcome, Placement, QueueName};
use crate::model::{
    Change, Condition, DeviceClaim, DeviceReport, Key, Kind, NodeSelector, NodeTerm, Object, Pod,
    Requirement, Str, Volume, ZONE_LABEL,
};

impl Cluster {
    fn result(&mut self, key: &Key) -> &mut PodResult {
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

    /// Schedules until no pod can move.
    pub(super) fn schedule_all(&mut self, progress: Progress<'_>) {
        self.schedule_all_noting(progress, |_| {});
    }

    /// Schedules until no pod can move, and tells `on_bind` of each pod that gets a node.
    pub(super) fn schedule_all_noting(&mut self, progress: Progress<'_>, mut on_bind: impl FnMut(&Pod)) {
        let mut attempts = 0;
        loop {
            for pod in std::mem::take(&mut self.waiting) {
                let gate = self.engine.gate(&pod);
                let result = self.result(&pod.key);
                (result.node, result.message) = (None, gate);
                self.add(Object::Pod(pod));
            }
            let is_idle = self.engine.schedule_next(NOW).is_none();
            loop {
                let actions: Vec<_> = self.engine.take_actions().collect();
                if actions.is_empty() {
                    break;
                }
                for action in actions {
                    if let Action::Bind(placement) = &action {
                        on_bind(&placement.pod);
                    }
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
                self.add(Object::Pod(Arc::new(Pod { is_ready: true, ..pod.placed_on(&node) })));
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
            self.result(&preemptor.key).victims.push(victim.key.to_string());
            self.evict(victim, Cause::Preemption, 0);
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

    /// Removes a pod, and frees the devices that only it was using.
    pub(super) fn delete_pod(&mut self, pod: &Pod) {
        let claims = self.engine.state().claims_held_by(pod);
        self.remove_pod(&pod.key);
        for claim in claims {
            if claim.is_for_extended_resources {
                self.delete_claim(&claim);
            } else {
                self.add(Object::DeviceClaim(Arc::new(claim.without_consumer(&pod.uid))));
            }
        }
    }

    fn delete_claim(&mut self, claim: &DeviceClaim) {
        self.engine.apply(Change::Remove(Kind::ResourceClaim, claim.key.clone()), NOW);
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
