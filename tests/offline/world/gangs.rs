//! Gangs under faults: the jobs that users run, and what the scheduler promises about them.
//!
//! The members of one job are alike, and ask only for CPU, a device and a rack. So plain sums say what fits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube_berth::engine::Action;
use kube_berth::model::{GangForm, Key, Kind, Object, Pod, Str};

use super::server::terminating;
use super::{Mode, World};
use crate::support::gangs::{Job, RACK, SERVED_FORMS, racked, requires};
use crate::support::objects::*;
use crate::twin::Twin;

const NODE_CPU: i64 = 4;
const NODE_DEVICES: usize = 2;

/// A job, whose controller keeps so many members in existence.
#[derive(Clone)]
pub struct Workload {
    job: Job,
    size: usize,
    cpu: i64,
    priority: i32,
    needs_one_rack: bool,
    needs_devices: bool,
    /// It has been deleted, and its pods are going.
    has_ended: bool,
}

impl Workload {
    fn has(&self, pod: &Key) -> bool {
        pod.name.rsplit_once('-').is_some_and(|(job, _)| job == self.job.name)
    }

    fn members<'a>(&'a self, cluster: &'a Twin) -> impl Iterator<Item = &'a Arc<Pod>> {
        cluster.pods().filter(|pod| self.has(&pod.key) && !pod.is_terminating)
    }

    fn succeeded(&self, cluster: &Twin) -> usize {
        let finished =
            cluster.objects.keys().filter(|(kind, key)| *kind == Kind::FinishedPod && self.has(key));
        finished.filter(|(_, key)| !cluster.objects.contains_key(&(Kind::Pod, key.clone()))).count()
    }

    /// The members that have a node or have succeeded, other than those that are being evicted.
    fn strength(&self, cluster: &Twin, evicted: &BTreeSet<Str>) -> usize {
        let placed =
            self.members(cluster).filter(|pod| pod.node_name.is_some() && !evicted.contains(&pod.uid));
        placed.count() + self.succeeded(cluster)
    }

    fn is_known(&self, cluster: &Twin) -> bool {
        self.job
            .form
            .kind()
            .is_none_or(|kind| cluster.objects.contains_key(&(kind, Key::new("default", &self.job.name))))
    }

    /// How many more members the best rack, or the cluster, has room for.
    fn room(&self, cluster: &Twin) -> usize {
        let rack_of = |name: &Str| {
            cluster.nodes().find(|node| node.name == *name).and_then(|node| node.labels.get(RACK))
        };
        let homes: BTreeSet<_> =
            self.members(cluster).filter_map(|pod| rack_of(pod.node_name.as_ref()?)).collect();
        let mut rooms: BTreeMap<_, usize> = BTreeMap::new();
        for node in cluster.nodes() {
            let rack = node.labels.get(RACK).filter(|_| self.needs_one_rack);
            if rack.is_some_and(|rack| !homes.is_empty() && homes != BTreeSet::from([rack])) {
                continue;
            }
            let mut room = (free_cpu(cluster, &node.name, |_| true) / (self.cpu * 1000)).max(0) as usize;
            if self.needs_devices {
                let residents = cluster.pods().filter(|pod| pod.node_name.as_ref() == Some(&node.name));
                room = room.min(
                    NODE_DEVICES
                        .saturating_sub(residents.filter(|pod| !pod.device_claims.is_empty()).count()),
                );
            }
            *rooms.entry(rack).or_default() += room;
        }
        rooms.into_values().max().unwrap_or(0)
    }
}

fn free_cpu(cluster: &Twin, node: &Str, stays: impl Fn(&Pod) -> bool) -> i64 {
    let residents = cluster.pods().filter(|pod| pod.node_name.as_ref() == Some(node) && stays(pod));
    NODE_CPU * 1000 - residents.map(|pod| pod.demand.requests.cpu).sum::<i64>()
}

impl World {
    pub(super) fn add_racked_node(&mut self) {
        let rack = self.random.pick(&["a-1", "a-2"]);
        let name = self.random.name(rack);
        self.server.put(racked(&name, NODE_CPU as u32));
        self.server.put(gpus(&name, NODE_DEVICES));
    }

    fn submit_job(&mut self) {
        let (form, minimum) = (self.random.pick(&SERVED_FORMS), self.random.rng.usize(2..=4));
        let workload = Workload {
            job: Job::new(form, &self.random.name("job").replace('-', ""), minimum),
            size: minimum + usize::from(self.random.chance(25)),
            cpu: self.random.rng.i64(1..=3),
            priority: self.random.pick(&[0, 10, 20]),
            needs_one_rack: self.random.chance(30),
            needs_devices: self.random.chance(30),
            has_ended: false,
        };
        workload.job.group().into_iter().for_each(|group| _ = self.server.put(group));
        self.workloads.push(workload);
    }

    /// One round of the job controllers and the garbage collector. Unless they are thorough, they do only some of it.
    pub(super) fn run_job_controllers(&mut self, is_thorough: bool) {
        if self.mode != Mode::Gangs {
            return;
        }
        for workload in self.workloads.clone() {
            let truth = &self.server.truth;
            let members: Vec<_> = workload.members(truth).map(|pod| pod.key.clone()).collect();
            let wanted =
                if workload.has_ended { 0 } else { workload.size.saturating_sub(workload.succeeded(truth)) };
            for key in members.iter().skip(wanted) {
                self.server.delete(Kind::Pod, key);
            }
            for _ in members.len()..wanted {
                if is_thorough || self.random.chance(70) {
                    self.create_member(&workload);
                }
            }
        }
        let truth = &self.server.truth;
        let is_stranded = |pod: &&Arc<Pod>| {
            pod.node_name.as_ref().is_some_and(|name| truth.nodes().all(|node| node.name != *name))
        };
        for key in truth.pods().filter(is_stranded).map(|pod| pod.key.clone()).collect::<Vec<_>>() {
            self.server.delete(Kind::Pod, &key);
        }
    }

    fn create_member(&mut self, workload: &Workload) {
        let name = self.random.name(&workload.job.name);
        let mut member = pod(&name, &workload.cpu.to_string())
            .with(workload.job.membership())
            .with(priority(workload.priority));
        if workload.needs_one_rack {
            member = member.with(requires(RACK));
        }
        if workload.needs_devices {
            self.server.put(device_claim(&name));
            member = member.with(uses_device(&name));
        }
        self.server.put(member);
    }

    pub(super) fn disturb_gangs(&mut self) {
        let live: Vec<_> = (0..self.workloads.len()).filter(|at| !self.workloads[*at].has_ended).collect();
        let lone = self.server.truth.pods().filter(|pod| pod.gang.is_none()).count();
        let nodes = self.server.truth.nodes().count();
        match (self.random.rng.u32(..24), self.any(Kind::Pod)) {
            (0..5, _) if live.len() < 7 => self.submit_job(),
            (0..6, _) if !live.is_empty() => self.workloads[self.random.pick(&live)].has_ended = true,
            (6..8, _) if lone < 6 => {
                let level = self.random.pick(&[0, 15]);
                self.server.put(pod(&self.random.name("lone"), "1").with(priority(level)));
            }
            (8..10, Some((key, _))) => self.server.delete(Kind::Pod, &key),
            (10, Some((_, pod))) => _ = self.server.put(pod.with(terminating())),
            (11..13, Some((key, pod))) if pod["spec"]["nodeName"].is_string() => self.server.succeed(&key),
            (13, _) if nodes > 3 && self.random.chance(50) => {
                if let Some((key, _)) = self.any(Kind::Node) {
                    self.server.delete(Kind::Node, &key);
                }
            }
            (14, _) if nodes < 6 => self.add_racked_node(),
            _ => self.run_job_controllers(false),
        }
    }

    /// A gang's members count on their nodes before any action says so, so this reads them from the engine.
    pub(super) fn check_gang_actions(&mut self, actions: &[Action]) {
        let state = self.scheduler.engine.state();
        let assumed = state.pods().values().filter(|record| record.is_assumed());
        let assumed: BTreeMap<_, _> = assumed
            .map(|record| (record.pod.uid.clone(), state.nodes.name(record.slot.unwrap()).clone()))
            .collect();
        let before = std::mem::replace(&mut self.account.assumed, assumed);
        let is_eviction = |action: &Action| matches!(action, Action::Evict { .. });
        if before == self.account.assumed && !actions.iter().any(is_eviction) {
            return;
        }
        let believed = self.account.believed();
        let is_new =
            |pod: &&Arc<Pod>| self.account.assumed.contains_key(&pod.uid) && !before.contains_key(&pod.uid);
        for pod in believed.pods().filter(is_new) {
            assert!(
                free_cpu(&believed, &self.account.assumed[&pod.uid], |_| true) >= 0,
                "{} does not fit",
                pod.key
            );
            let Some(workload) = self.workloads.iter().find(|workload| workload.has(&pod.key)) else {
                continue;
            };
            let strength = workload.strength(&believed, &BTreeSet::new());
            assert!(strength >= workload.job.minimum, "{} is placed in a gang of {strength}", pod.key);
        }
        let mut evictions = Vec::new();
        for action in actions {
            if let Action::Evict { preemptor, victims, .. } = action {
                self.account.ordered.extend(victims.iter().map(|victim| victim.uid.clone()));
                self.account.doomed.extend(victims.iter().map(|victim| victim.uid.clone()));
                evictions.push((preemptor, victims));
            }
        }
        for (preemptor, victims) in evictions {
            self.check_plan_of(preemptor, &believed);
            for victim in victims {
                assert!(victim.priority < preemptor.priority);
                self.check_victim(victim, &believed);
            }
        }
    }

    /// Every member that the preemptor's gang is missing must have a node with room, once the victims have gone.
    fn check_plan_of(&mut self, preemptor: &Pod, believed: &Twin) {
        let Some(workload) = self.workloads.iter().find(|workload| workload.has(&preemptor.key)) else {
            return;
        };
        let nominations = &self.scheduler.engine.state().nominations;
        let nodes: Vec<_> =
            workload.members(believed).filter_map(|pod| nominations.node_of(&pod.key)).collect();
        let strength = workload.strength(believed, &BTreeSet::new()) + nodes.len();
        assert!(strength >= workload.job.minimum, "{} evicts with a plan for {strength}", preemptor.key);
        for node in &nodes {
            let free = free_cpu(believed, node, |pod| {
                !pod.is_terminating && !self.account.ordered.contains(&pod.uid)
            });
            let wanted = nodes.iter().filter(|other| *other == node).count() as i64 * workload.cpu * 1000;
            // Members beyond the minimum preempt each for itself, and may have lost their room since.
            assert!(
                free >= wanted || strength > workload.job.minimum,
                "the plan of {} overfills {node}",
                preemptor.key
            );
        }
        self.tally.plans_with_victims += 1;
    }

    fn check_victim(&mut self, victim: &Pod, believed: &Twin) {
        let workload =
            self.workloads.iter().find(|workload| workload.has(&victim.key) && workload.is_known(believed));
        let Some(workload) = workload.filter(|_| !victim.is_terminating) else { return };
        let strength = workload.strength(believed, &self.account.ordered);
        let is_gone = strength == workload.succeeded(believed);
        assert!(
            is_gone || strength >= workload.job.minimum,
            "without {}, {strength} of its gang are left",
            victim.key
        );
        self.tally.fallen_gangs += usize::from(is_gone);
    }

    /// With the faults over, a gang is below its minimum only if the rest of it does not fit.
    pub(super) fn check_gangs_at_rest(&mut self) {
        let (engine, truth) = (&self.scheduler.engine, &self.server.truth);
        assert_eq!((self.account.assumed.len(), engine.queue().in_flight()), (0, 0), "a placement leaked");
        assert_eq!(engine.state().devices.reservations(), 0, "a reservation leaked");
        assert!(engine.state().nominations.is_empty(), "a nomination leaked");
        for pod in truth.pods().filter(|pod| pod.node_name.is_none()) {
            let said = pod.pending.as_ref().and_then(|pending| pending.condition.as_ref());
            assert!(said.is_some_and(|said| said.reason == "Unschedulable"), "{} says {said:?}", pod.key);
            assert!(pod.nominated_node().is_none(), "{} is still shown as nominated", pod.key);
        }
        for workload in self.workloads.iter().filter(|workload| !workload.has_ended) {
            let (job, strength) = (&workload.job, workload.strength(truth, &BTreeSet::new()));
            let has_pending = workload.members(truth).any(|pod| pod.node_name.is_none());
            let (missing, room) = (job.minimum.saturating_sub(strength), workload.room(truth));
            assert!(
                !has_pending || room < missing.max(1),
                "{} lacks {missing}, and has room for {room}",
                job.name
            );
            self.tally.gangs_started += usize::from(missing == 0);
            self.tally.gangs_stranded += usize::from(missing > 0 && strength > 0);
            let group = truth.objects.get(&(Kind::VolcanoPodGroup, Key::new("default", &job.name)));
            if let (GangForm::Volcano, Some(Object::PodGroup(_, group))) = (job.form, group)
                && workload.members(truth).next().is_some()
            {
                assert_eq!(
                    group.status.phase == "Running",
                    missing == 0,
                    "{} is {}",
                    job.name,
                    group.status.phase
                );
            }
        }
    }
}
