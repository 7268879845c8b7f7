//! A simulated cluster: the engine, and stand-ins for the controllers that feed it.

mod budgets;
mod creation;
mod expansion;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::admission::Policies;
use super::inventory::{Inventory, Item, Manifest};
use super::workloads::Workload;
use super::{InputError, Report, WhatIf};
use crate::config::Config;
use crate::engine::{Engine, Options};
use crate::model::{Change, Key, Kind, Map, Namespace, Object, Pod, Set};

/// Simulated time stands still, so no backoff ends and no pod is retried without a cause.
pub(super) const NOW: Duration = Duration::ZERO;

pub struct Cluster {
    pub engine: Engine,
    /// Pods that the engine has not been given yet, in the order read.
    pub(super) waiting: Vec<Arc<Pod>>,
    /// Pods that exist only in manifests, not in any cluster.
    pub(super) imagined: Set<Key>,
    pub(super) workloads: Vec<Workload>,
    pub(super) report: Report,
    /// Where each pod is in `report.pods`.
    pub(super) reported: Map<Key, usize>,
    policies: Policies,
    unfinished_budgets: Vec<Manifest>,
    /// The last pod that was read from a file.
    pub(super) last_manifest_pod: Option<Key>,
}

impl Cluster {
    pub fn new(inventory: Inventory, mut config: Config, options: Options) -> Result<Self, InputError> {
        let mut report = Report { skipped: inventory.skipped, ..Report::default() };
        if !std::mem::take(&mut config.document.extenders).is_empty() {
            report.notes.push("The configuration's extenders were not called.".into());
        }
        let mut cluster = Self {
            engine: Engine::new(Arc::new(config), Options { takes_every_pod: true, ..options }),
            waiting: Vec::new(),
            imagined: Set::default(),
            workloads: Vec::new(),
            report,
            reported: Map::default(),
            policies: Policies::default(),
            unfinished_budgets: Vec::new(),
            last_manifest_pod: None,
        };
        let (mut pods, mut claims, mut workloads) = (Vec::new(), Vec::new(), BTreeMap::new());
        for (position, item) in inventory.items.into_iter().enumerate() {
            match item {
                Item::Ready(Object::Pod(_)) => pods.push(item),
                Item::Ready(object) => cluster.add(object),
                Item::Workload(mut workload) => {
                    let id = (workload.kind, workload.key.clone());
                    workload.is_update = !workload.is_stored && workloads.contains_key(&id);
                    workloads.insert(id, (position, *workload));
                }
                Item::Manifest(manifest) => match manifest.kind {
                    "Pod" => pods.push(Item::Manifest(manifest)),
                    "PersistentVolumeClaim" => claims.push(manifest),
                    "PodDisruptionBudget" => cluster.unfinished_budgets.push(*manifest),
                    kind => cluster.policies.insert(kind, manifest.key, manifest.value),
                },
            }
        }
        for claim in claims {
            cluster
                .create_volume_claim(claim.value)
                .map_err(|fault| fault.at(&claim.origin, claim.kind, &claim.key))?;
        }
        cluster.take_pods(pods)?;
        let has_parent = |child: &Workload| {
            child
                .parent
                .as_ref()
                .is_some_and(|name| workloads.contains_key(&("Deployment", child.key.sibling(name))))
        };
        let mut deciding: Vec<_> = workloads.values().filter(|(_, workload)| !has_parent(workload)).collect();
        deciding.sort_by_key(|(position, _)| *position);
        cluster.workloads = deciding.into_iter().map(|(_, workload)| workload.clone()).collect();
        Ok(cluster)
    }

    fn take_pods(&mut self, items: Vec<Item>) -> Result<(), InputError> {
        let mut pods = Vec::with_capacity(items.len());
        for item in items {
            match item {
                Item::Ready(Object::Pod(pod)) => pods.push(pod),
                Item::Manifest(manifest) => {
                    let Manifest { origin, kind, key, value } = *manifest;
                    pods.push(Arc::new(
                        self.create_pod(value).map_err(|fault| fault.at(&origin, kind, &key))?,
                    ));
                    self.imagined.insert(key.clone());
                    self.last_manifest_pod = Some(key);
                }
                _ => {}
            }
        }
        let last: Map<_, _> = pods.iter().enumerate().map(|(at, pod)| (&pod.key, at)).collect();
        for (_, pod) in pods.iter().enumerate().filter(|(at, pod)| last[&pod.key] == *at && !pod.is_finished)
        {
            self.admit(Arc::clone(pod));
        }
        Ok(())
    }

    /// A pod with a node is running there. Any other waits its turn.
    pub(super) fn admit(&mut self, pod: Arc<Pod>) {
        let name = &pod.key.namespace;
        if self.engine.state().matches.namespaces().get(name).is_none() {
            let labels = [("kubernetes.io/metadata.name".into(), name.clone())].into_iter().collect();
            self.add(Object::Namespace(Arc::new(Namespace { name: name.clone(), labels })));
        }
        match pod.node_name {
            Some(_) => self.add(Object::Pod(pod)),
            None if pod.is_terminating => {}
            None => self.waiting.push(pod),
        }
    }

    pub(super) fn add(&mut self, object: Object) {
        self.engine.apply(Change::Upsert(object), NOW);
    }

    pub(super) fn remove_pod(&mut self, key: &Key) {
        self.engine.apply(Change::Remove(Kind::Pod, key.clone()), NOW);
    }

    /// Applies the changes, then places every pod that can be placed. `progress` gets the attempts made and expected.
    pub fn simulate(
        mut self,
        changes: &[WhatIf],
        progress: &dyn Fn(usize, usize),
    ) -> Result<Report, InputError> {
        self.play(changes, progress)?;
        Ok(self.into_report())
    }

    pub(super) fn play(
        &mut self,
        changes: &[WhatIf],
        progress: &dyn Fn(usize, usize),
    ) -> Result<(), InputError> {
        let touched = self.change_nodes(changes)?;
        self.expand_workloads()?;
        self.evict_for_taints(&touched);
        self.drain(touched.iter().filter(|(_, upset)| upset.is_drained).map(|(name, _)| name), progress);
        self.schedule_all(progress);
        Ok(())
    }
}
