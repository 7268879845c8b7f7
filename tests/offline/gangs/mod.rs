//! Gangs, on an engine whose actions an ideal cluster carries out, and on a clock that the test holds.

mod eviction;
mod exhaustive;
mod forms;
mod questions;
mod starting;
mod topology;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube_berth::engine::{Action, Engine, Options, Outcome, Placement, PodStatus};
use kube_berth::model::{Change, GroupStatus, Key, Kind, Object, Pod};
use serde_json::{Value, json};

use crate::support::objects::{engine, try_decode};

/// An engine, and a record of what it has asked for.
pub struct Yard {
    pub engine: Engine,
    pub now: Duration,
    /// The pods that were bound, in order.
    pub bound: Vec<String>,
    /// The pods that were evicted. They keep terminating until [`Self::bury`].
    pub evicted: Vec<String>,
    pub statuses: BTreeMap<String, PodStatus>,
    pub groups: BTreeMap<String, GroupStatus>,
    /// The bindings of pods whose names start so are refused.
    refused: Option<&'static str>,
    /// The actions that are left for the test to answer.
    pub others: Vec<Action>,
}

impl Yard {
    pub fn new(objects: impl IntoIterator<Item = Value>) -> Self {
        Self::configured(json!({}), Options::default(), objects)
    }

    pub fn configured(config: Value, options: Options, objects: impl IntoIterator<Item = Value>) -> Self {
        // No sweep ever comes, so a gang that nothing wakes is found out.
        let engine = engine(config, Options { max_parked: Duration::from_secs(1 << 40), ..options });
        let (now, bound, evicted, statuses, groups, refused, others) = Default::default();
        let mut yard = Self { engine, now, bound, evicted, statuses, groups, refused, others };
        yard.add(objects);
        yard
    }

    /// Tells the engine of the objects, without letting it schedule.
    pub fn add(&mut self, objects: impl IntoIterator<Item = Value>) -> &mut Self {
        for object in objects {
            self.engine.apply(Change::Upsert(try_decode(&object).unwrap()), self.now);
        }
        self
    }

    pub fn delete(&mut self, pod: &str) -> &mut Self {
        self.engine.apply(Change::Remove(Kind::Pod, Key::new("default", pod)), self.now);
        self
    }

    pub fn pod(&self, name: &str) -> Option<Arc<Pod>> {
        self.engine.state().pods().get(&Key::new("default", name)).map(|record| Arc::clone(&record.pod))
    }

    /// Ends the pods that were evicted.
    pub fn bury(&mut self) -> &mut Self {
        for victim in self.evicted.clone() {
            self.delete(&victim);
        }
        self
    }

    fn bind(&mut self, placement: Placement) {
        let name = placement.pod.key.name.to_string();
        if self.refused.is_some_and(|start| name.starts_with(start)) {
            return self
                .engine
                .conclude(Outcome::BindFailed { placement, cause: "refused".into() }, self.now);
        }
        let pod = Arc::new(placement.pod.placed_on(&placement.node));
        self.engine.apply(Change::Upsert(Object::Pod(pod)), self.now);
        self.bound.push(name);
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Bind(placement) => self.bind(placement),
            Action::Evict { preemptor, victims, .. } => {
                for victim in &victims {
                    self.evicted.push(victim.key.name.to_string());
                    let going = Pod { is_terminating: true, is_preempted: true, ..Pod::clone(victim) };
                    self.engine.apply(Change::Upsert(Object::Pod(Arc::new(going))), self.now);
                }
                self.evicted.sort();
                self.engine
                    .conclude(Outcome::Evicted { preemptor, deleted: victims, spared: Vec::new() }, self.now);
            }
            Action::SetStatus { pod, status } => _ = self.statuses.insert(pod.key.name.to_string(), status),
            Action::SetGroupStatus { group, status } => {
                _ = self.groups.insert(group.id.key.name.to_string(), status)
            }
            Action::Failed { .. } | Action::Await { .. } => {}
            other => self.others.push(other),
        }
    }

    /// Schedules until nothing more can be done at this moment.
    pub fn run(&mut self) -> &mut Self {
        for _ in 0..100_000 {
            self.engine.tick(self.now);
            self.engine.report_groups(self.now);
            let has_tried = self.engine.schedule_next(self.now).is_some();
            let actions: Vec<_> = self.engine.take_actions().collect();
            if !has_tried && actions.is_empty() {
                return self;
            }
            actions.into_iter().for_each(|action| self.perform(action));
        }
        panic!("the engine never came to rest");
    }

    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        self.run();
        for _ in 0..seconds {
            self.now += Duration::from_secs(1);
            self.run();
        }
        self
    }

    /// The nodes of the pods whose names start so, sorted.
    pub fn nodes_of(&self, start: &str) -> Vec<String> {
        let pods = self.engine.state().pods().values().map(|record| &record.pod);
        let named = pods.filter(|pod| pod.key.name.starts_with(start));
        let mut nodes: Vec<_> = named.filter_map(|pod| Some(pod.node_name.as_ref()?.to_string())).collect();
        nodes.sort();
        nodes
    }

    pub fn count(&self, start: &str) -> usize {
        self.nodes_of(start).len()
    }

    /// The pod's reason and message.
    #[track_caller]
    pub fn says(&self, pod: &str) -> String {
        let status = self.statuses.get(pod).unwrap_or_else(|| panic!("{pod} has no status"));
        format!("{}: {}", status.reason, status.message)
    }
}
