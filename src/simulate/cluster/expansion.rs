//! Makes the pods that each workload lacks, without doubling those that it has.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Cluster;
use crate::model::{Anchor, Key, Map, Node, Operator, Pod, Set, Str};
use crate::plugins::taint_toleration::repelling;
use crate::simulate::admission::{Fault, apply_defaults};
use crate::simulate::workloads::{HASH_LABEL, Workload, pin_to_node};
use crate::simulate::{InputError, SkippedNodes};

const MAX_NEW_PODS: usize = 2_000_000;

/// The pods that were read, by namespace and label.
pub(in crate::simulate) struct Existing {
    by_anchor: Map<Anchor, Vec<Arc<Pod>>>,
    names: Set<Key>,
}

impl Existing {
    pub fn of(&self, workload: &Workload) -> Vec<Arc<Pod>> {
        let scope = Anchor::namespace(&workload.key.namespace);
        let pairs = workload
            .selector
            .requirements()
            .iter()
            .filter(|r| r.operator == Operator::In && r.values.len() == 1);
        let anchors = pairs.map(|r| Anchor::label(&r.key, &r.values[0])).chain([Anchor::EVERYTHING]);
        let candidates = anchors
            .map(|anchor| self.by_anchor.get(&anchor.within(scope)).map_or(&[][..], Vec::as_slice))
            .min_by_key(|pods| pods.len());
        let owner_kind = if workload.kind == "Deployment" { "ReplicaSet" } else { workload.kind };
        let is_its = |pod: &&Arc<Pod>| {
            pod.key.namespace == workload.key.namespace
                && workload.selector.matches(&pod.labels)
                && pod.controller.as_ref().is_none_or(|owner| {
                    owner.kind == owner_kind && owner.name.starts_with(workload.key.name.as_str())
                })
        };
        let mut pods: Vec<_> = candidates.unwrap_or_default().iter().filter(is_its).cloned().collect();
        // Scaling down takes pending pods first, then the newest.
        pods.sort_by(|a, b| {
            (a.node_name.is_none(), a.start_time, &a.key).cmp(&(b.node_name.is_none(), b.start_time, &b.key))
        });
        pods
    }
}

/// Makes a workload's replicas.
pub(in crate::simulate) struct Stamp<'a> {
    workload: &'a Workload,
    revision: Str,
    /// A replica to copy, when replicas differ only in name.
    model: Option<Pod>,
    next: usize,
}

/// The node that a DaemonSet's pod is on, or is pinned to.
fn node_of(pod: &Pod) -> Option<&Str> {
    pod.node_name
        .as_ref()
        .or_else(|| pod.node_affinity.required.as_ref()?.terms.first()?.fields.first()?.values.first())
}

fn skip_reason(pod: &Pod, node: &Node) -> Option<String> {
    if !pod.node_affinity.admits(node) {
        return Some("its node selector or affinity does not match".into());
    }
    repelling(&node.taints, &pod.tolerations).next().map(|(_, taint)| format!("it does not tolerate {taint}"))
}

fn has_same_template(old: &Pod, new: &Pod) -> bool {
    let is_daemon = new.owner_kind() == "DaemonSet";
    let node_affinity = if is_daemon { &new.node_affinity } else { &old.node_affinity };
    let like_new = Pod {
        labels: new.labels.clone(),
        controller: new.controller.clone(),
        volumes: new.volumes.clone(),
        device_claims: new.device_claims.clone(),
        node_affinity: node_affinity.clone(),
        ..old.clone()
    };
    like_new.schedules_like(new) && old.images == new.images
}

impl Cluster {
    pub(in crate::simulate) fn existing(&self) -> Existing {
        let mut existing = Existing { by_anchor: Map::default(), names: Set::default() };
        for pod in self.engine.state().pods().values().map(|record| &record.pod).chain(&self.waiting) {
            existing.names.insert(pod.key.clone());
            let anchors =
                pod.labels.iter().map(|(key, value)| Anchor::label(key, value)).chain([Anchor::EVERYTHING]);
            for anchor in anchors.filter(|_| !pod.is_terminating) {
                existing
                    .by_anchor
                    .entry(anchor.within(Anchor::namespace(&pod.key.namespace)))
                    .or_default()
                    .push(Arc::clone(pod));
            }
        }
        existing
    }

    pub(in crate::simulate) fn expand_workloads(&mut self) -> Result<(), InputError> {
        let workloads = std::mem::take(&mut self.workloads);
        let mut existing = (!workloads.is_empty()).then(|| self.existing());
        for workload in &workloads {
            let expanded = existing.as_mut().map_or(Ok(()), |existing| self.expand(workload, existing));
            expanded.map_err(|fault| fault.at(&workload.origin, workload.kind, &workload.key))?;
        }
        self.workloads = workloads;
        self.finish_budgets()
    }

    pub(in crate::simulate) fn stamp<'a>(&self, workload: &'a Workload, existing: &Existing) -> Stamp<'a> {
        let revision = existing.of(workload).iter().rev().find_map(|pod| pod.labels.get(HASH_LABEL).cloned());
        Stamp {
            workload,
            revision: revision.unwrap_or_else(|| workload.revision()),
            model: None,
            next: workload.first_ordinal,
        }
    }

    fn instantiate(&mut self, stamp: &Stamp<'_>, name: &str, node: Option<&str>) -> Result<Pod, Fault> {
        let (mut manifest, claims) = stamp.workload.pod(name, &stamp.revision);
        node.into_iter().for_each(|node| pin_to_node(&mut manifest, node));
        apply_defaults("Pod", &mut manifest);
        claims.into_iter().try_for_each(|claim| self.create_volume_claim(claim))?;
        self.create_pod(manifest).map_err(|fault| fault.under("spec.template"))
    }

    /// A new replica, under the first name that is free.
    pub(in crate::simulate) fn next_replica(
        &mut self,
        stamp: &mut Stamp<'_>,
        existing: &mut Existing,
    ) -> Result<Pod, Fault> {
        let key = loop {
            let key =
                stamp.workload.key.sibling(&format!("{}-{}", stamp.workload.key.name, stamp.next).into());
            stamp.next += 1;
            if existing.names.insert(key.clone()) {
                break key;
            }
        };
        if let Some(model) = &stamp.model {
            return Ok(Pod { uid: format!("simulated-{key}").into(), key, ..model.clone() });
        }
        stamp.workload.replica_set(&stamp.revision).into_iter().for_each(|replica_set| self.add(replica_set));
        let pod = self.instantiate(stamp, &key.name, None)?;
        let is_unique = stamp.workload.kind == "StatefulSet"
            || !pod.device_claims.is_empty()
            || pod.volume_claims().any(|(_, is_own)| is_own);
        stamp.model = (!is_unique).then(|| pod.clone());
        Ok(pod)
    }

    fn retire(&mut self, pods: &[Arc<Pod>], existing: &mut Existing) {
        for pod in pods {
            self.delete_pod(pod);
            existing.names.remove(&pod.key);
        }
        if pods.iter().any(|pod| pod.node_name.is_none()) {
            self.waiting.retain(|pod| existing.names.contains(&pod.key));
        }
    }

    fn create(&mut self, pod: Pod, workload: &Workload) {
        if !workload.is_stored {
            self.imagined.insert(pod.key.clone());
        }
        self.admit(Arc::new(pod));
    }

    fn expand(&mut self, workload: &Workload, existing: &mut Existing) -> Result<(), Fault> {
        let (mut pods, mut stamp) = (existing.of(workload), self.stamp(workload, existing));
        if workload.is_update && !pods.is_empty() {
            let new = self.instantiate(&stamp, &pods[0].key.name, None)?;
            if pods.iter().any(|old| !has_same_template(old, &new)) {
                self.report.notes.push(format!(
                    "{} {} has changed, so its pods were replaced.",
                    workload.kind, workload.key
                ));
                self.retire(&std::mem::take(&mut pods), existing);
                stamp.revision = workload.revision();
            }
        }
        if workload.kind == "DaemonSet" {
            return self.expand_daemons(&stamp, &pods);
        }
        // Unless a change asks for fewer, extra pods are real: a rollout may be under way.
        if (workload.is_update || workload.is_rescaled) && pods.len() > workload.replicas {
            if workload.kind == "StatefulSet" {
                pods.sort_by_key(|pod| (pod.key.name.len(), pod.key.clone()));
            }
            self.retire(&pods.split_off(workload.replicas), existing);
        }
        if self.waiting.len() + workload.replicas > MAX_NEW_PODS {
            return Err(Fault::new(
                "spec.replicas",
                format!("would make more than {MAX_NEW_PODS} pods to place"),
            ));
        }
        for _ in pods.len()..workload.replicas {
            let pod = self.next_replica(&mut stamp, existing)?;
            self.create(pod, workload);
        }
        Ok(())
    }

    fn expand_daemons(&mut self, stamp: &Stamp<'_>, pods: &[Arc<Pod>]) -> Result<(), Fault> {
        let key = &stamp.workload.key;
        let model = self.instantiate(stamp, &key.name, None)?;
        let served: Set<_> = pods.iter().filter_map(|pod| node_of(pod)).collect();
        let mut nodes: Vec<_> = self
            .engine
            .state()
            .nodes
            .iter()
            .map(|(_, node)| Arc::clone(node))
            .filter(|node| !served.contains(&node.name))
            .collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        let mut skipped: BTreeMap<String, Vec<Str>> = BTreeMap::new();
        for node in nodes {
            match skip_reason(&model, &node) {
                Some(reason) => skipped.entry(reason).or_default().push(node.name.clone()),
                None => {
                    let pod =
                        self.instantiate(stamp, &format!("{}-{}", key.name, node.name), Some(&node.name))?;
                    self.create(pod, stamp.workload);
                }
            }
        }
        let entries = skipped.into_iter().map(|(reason, nodes)| SkippedNodes {
            daemon_set: key.to_string(),
            reason,
            nodes,
        });
        self.report.skipped_nodes.extend(entries);
        Ok(())
    }
}
