//! Takes an inventory into a cluster, whether it is the cluster itself or a change to it.

use std::sync::Arc;

use serde_json::json;

use super::books::Provenance;
use super::creation::decode;
use super::{Cluster, Member};
use crate::model::{FinishedPod, Key, Map, Object, Pod, Str};
use crate::simulate::admission::Fault;
use crate::simulate::controllers::Adoption;
use crate::simulate::facts::PodFacts;
use crate::simulate::inventory::{Item, Manifest};
use crate::simulate::workloads::Workload;
use crate::simulate::{Doubt, InputError, Inventory, Trouble, WorkloadName};

/// Keeps only the last of the things that have the same key.
fn latest<T>(things: Vec<T>, key_of: impl Fn(&T) -> Key) -> impl Iterator<Item = T> {
    let last: Map<_, _> = things.iter().enumerate().map(|(at, thing)| (key_of(thing), at)).collect();
    things
        .into_iter()
        .enumerate()
        .filter(move |(at, thing)| last[&key_of(thing)] == *at)
        .map(|(_, thing)| thing)
}

enum ReadPod {
    Stored(Arc<Pod>, Arc<PodFacts>),
    Written(Box<Manifest>),
}

impl ReadPod {
    fn key(&self) -> Key {
        match self {
            Self::Stored(pod, _) => pod.key.clone(),
            Self::Written(manifest) => manifest.key.clone(),
        }
    }
}

fn error_in(manifest: &Manifest, fault: &Fault) -> InputError {
    fault.at(&manifest.origin, manifest.kind, &manifest.key.name)
}

impl Cluster {
    /// Adds the inventory's objects, or replaces those of the same names. Controllers act on them only later.
    pub(crate) fn load(&mut self, inventory: Inventory) -> Result<(), InputError> {
        for (kind, count) in inventory.skipped {
            *self.report.skipped.entry(kind).or_default() += count;
        }
        for name in inventory.not_simulated {
            self.warn(
                Doubt::NotSimulated.about(format!(
                    "{name} is not simulated, so any pods that it would make are not counted."
                )),
            );
            self.report.not_simulated.push(name);
        }
        self.warnings.extend(inventory.warnings);
        Arc::make_mut(&mut self.rules).coverage.merge(inventory.coverage);
        self.models = Default::default();

        let (mut pods, mut claims, mut workloads) = (Vec::new(), Vec::new(), Vec::new());
        let (mut has_budgets, mut edited_namespaces) = (false, Vec::new());
        for item in inventory.items {
            match item {
                Item::Ready(object) => self.add(object),
                Item::StoredPod(pod, facts) => pods.push(ReadPod::Stored(pod, facts)),
                Item::Workload(workload) => {
                    edited_namespaces.extend((!workload.is_stored).then(|| workload.name.namespace.clone()));
                    workloads.push(*workload);
                }
                Item::Manifest(manifest) if manifest.kind == "Pod" => pods.push(ReadPod::Written(manifest)),
                Item::Manifest(manifest) if manifest.kind == "PersistentVolumeClaim" => {
                    claims.push(*manifest)
                }
                Item::Manifest(manifest) => {
                    has_budgets |= manifest.kind == "PodDisruptionBudget";
                    edited_namespaces.extend((!manifest.is_stored()).then(|| manifest.key.namespace.clone()));
                    self.set_policy(*manifest)?;
                }
            }
        }

        let mut adoption = self.open_rosters(workloads);
        let mut written = Vec::new();
        for pod in latest(pods, ReadPod::key) {
            match pod {
                ReadPod::Stored(pod, facts) => self.take_pod(pod, facts, Provenance::Cluster, &mut adoption),
                ReadPod::Written(manifest) => written.push(*manifest),
            }
        }
        self.count_quotas();
        for manifest in latest(claims, |claim| claim.key.clone()) {
            self.take_claim(manifest)?;
        }
        for manifest in written {
            self.take_written_pod(manifest, &mut adoption)?;
        }
        self.notice_awaited_volumes();
        self.close_rosters(adoption, has_budgets)?;
        edited_namespaces.sort();
        edited_namespaces.dedup();
        edited_namespaces.iter().for_each(|namespace| self.warn_of_quotas(namespace));
        Ok(())
    }

    /// Ends a load, once the pods are in. A budget's status is compared with the workloads as they were, and only
    /// then are the manifests applied over them.
    fn close_rosters(&mut self, mut adoption: Adoption, has_budgets: bool) -> Result<(), InputError> {
        self.size_revisions(&mut adoption);
        if has_budgets {
            self.count_budgets();
        }
        adoption.into_updates().into_iter().try_for_each(|workload| self.update(workload))
    }

    fn set_policy(&mut self, manifest: Manifest) -> Result<(), InputError> {
        let result = match manifest.kind {
            "PodDisruptionBudget" => self.set_budget(&manifest),
            "ResourceQuota" => self.set_quota(&manifest),
            kind => {
                Arc::make_mut(&mut self.rules).policies.insert(kind, manifest.key, manifest.value);
                return Ok(());
            }
        };
        match result {
            Err(fault) if manifest.is_stored() => {
                self.warn(
                    Doubt::Unreadable
                        .about(format!("{} {} was left out: {fault}.", manifest.kind, manifest.key)),
                );
                Ok(())
            }
            result => result.map_err(|fault| error_in(&manifest, &fault)),
        }
    }

    /// Learns from a pod what the input may have left out: that its classes exist, and that its scheduler does.
    fn learn_from(&mut self, pod: &Pod, facts: &PodFacts) {
        let classes = [("PriorityClass", &facts.priority_class), ("RuntimeClass", &facts.runtime_class)];
        for (kind, name) in classes.into_iter().filter(|(_, name)| !name.is_empty()) {
            let key = Key::global(name.clone());
            if !self.rules.coverage.has(kind) && self.rules.policies.get(kind, &key).is_none() {
                let mut class = json!({"value": pod.priority});
                class["preemptionPolicy"] = if pod.never_preempts { "Never".into() } else { json!(null) };
                Arc::make_mut(&mut self.rules).policies.insert(kind, key, class);
            }
        }
        let was_tried = pod
            .pending
            .as_ref()
            .is_none_or(|pending| pending.condition.is_some() && pending.gates.is_empty());
        if was_tried && !facts.is_pinned && !self.rules.schedulers.contains(&pod.scheduler_name) {
            Arc::make_mut(&mut self.rules).schedulers.insert(pod.scheduler_name.clone());
        }
    }

    fn take_pod(
        &mut self,
        pod: Arc<Pod>,
        facts: Arc<PodFacts>,
        provenance: Provenance,
        adoption: &mut Adoption,
    ) {
        if let Some(member) = FinishedPod::of(&pod).filter(|_| pod.is_finished) {
            self.add(Object::FinishedPod(Arc::new(member)));
        }
        if pod.is_finished || (pod.is_terminating && pod.node_name.is_none()) {
            return;
        }
        self.learn_from(&pod, &facts);
        let (roster, revision) = self.adopt(&pod, provenance == Provenance::Cluster, adoption);
        let is_leaving_stateful_pod = pod.is_terminating && pod.owner_kind() == "StatefulSet";
        if is_leaving_stateful_pod {
            // Others stay, as the scheduler sees them now. This one holds up its successor.
            self.agenda.dying.push(pod.key.clone());
        }
        self.enrol(Member {
            pod,
            facts,
            roster,
            revision,
            provenance,
            is_stranded: false,
            awaited_claim: None,
            is_ailing: false,
        });
    }

    fn take_written_pod(
        &mut self,
        mut manifest: Manifest,
        adoption: &mut Adoption,
    ) -> Result<(), InputError> {
        let mut value = manifest.value.take();
        self.rules.policies.admit_pod(&mut value).map_err(|fault| error_in(&manifest, &fault))?;
        let facts = Arc::new(PodFacts::of(&value));
        let pod: Pod = decode(&mut value).map_err(|fault| error_in(&manifest, &fault))?;
        if let Some(old) = self.books.pods.get(&pod.key).cloned() {
            if (&old.pod.demand, &old.pod.node_affinity, &old.pod.images)
                == (&pod.demand, &pod.node_affinity, &pod.images)
            {
                return Ok(());
            }
            self.delete(&old);
            let roster = self.books.roster_mut(old.roster);
            roster.wanted -= usize::from(roster.workload.template.is_none() && roster.wanted > 0);
        }
        if pod.node_name.is_none() {
            if let Err(trouble) = self.admit_to_quotas(&pod, &facts) {
                self.refuse_object(WorkloadName::new("Pod", &pod.key), trouble);
                return Ok(());
            }
            Arc::make_mut(&mut self.rules).last_manifest_pod = Some(pod.key.clone());
        }
        let pod = self.create_with_claims(value).map_err(|fault| error_in(&manifest, &fault))?;
        self.take_pod(Arc::new(pod), facts, Provenance::Manifest, adoption);
        Ok(())
    }

    fn take_claim(&mut self, mut manifest: Manifest) -> Result<(), InputError> {
        let claim = self.read_claim(manifest.value.take()).map_err(|fault| error_in(&manifest, &fault))?;
        if let Err(trouble) = self.create_volume_claim(claim) {
            self.refuse_object(WorkloadName::new(manifest.kind, &manifest.key), trouble);
        }
        Ok(())
    }

    /// Records that a lone object could not be created, as a workload that lacks its one member.
    fn refuse_object(&mut self, name: WorkloadName, trouble: Trouble) {
        let id = self.books.open(Workload::unknown(name), Str::default());
        let roster = self.books.roster_mut(id);
        (roster.wanted, roster.refusal) = (1, Some(Arc::new(trouble.into())));
        self.agenda.touched.insert(id);
    }

    /// Finds the real pods that have a node, and cannot start because their volume is attached to another.
    fn notice_awaited_volumes(&mut self) {
        let starting =
            self.books.pods.values().filter(|member| member.facts.is_starting && member.is_running());
        let mut starting: Vec<_> =
            starting.filter(|member| !member.pod.volumes.is_empty()).cloned().collect();
        starting.sort_by(|a, b| a.pod.key.cmp(&b.pod.key));
        for member in starting {
            if let Some(claim) = self.awaited_claim(&member.pod) {
                self.enrol(Member { awaited_claim: Some(claim), ..Member::clone(&member) });
            }
        }
    }
}
