//! A GPU cluster in fast motion: an engine, jobs that come and end, and controllers that replace what is evicted.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube_berth::engine::{Action, Engine, Options, Outcome};
use kube_berth::model::{Change, GangForm, Key, Kind, Object, Pod};
use serde_json::{Value, json};

use super::gangs::{Job, with_gpus};
use super::objects::{Merge, decode_pod, engine, priority, upsert};
use super::queues::in_queue;

/// How many seconds a victim takes to terminate.
const GRACE: u64 = 5;

/// A job. With more than one member it is a gang. All times are in seconds.
#[derive(Clone, Debug)]
pub struct Work {
    pub queue: String,
    pub members: usize,
    /// For each member, as is the next. A node has 96 cores.
    pub gpus: u32,
    pub millicores: u32,
    pub priority: i32,
    pub arrives: u64,
    /// `None` if it never ends. It starts again from nothing after an eviction.
    pub lasts: Option<u64>,
}

impl Work {
    pub fn size(&self) -> u32 {
        self.members as u32 * self.gpus
    }
}

/// How a job has fared.
pub struct Run {
    pub work: Work,
    pub first_start: Option<u64>,
    /// Since when all of its members have been running.
    pub running_since: Option<u64>,
    pub ended: Option<u64>,
    pub evictions: usize,
    /// For how long it had run, in all, when it was evicted.
    pub lost_seconds: u64,
    template: Arc<Pod>,
    pods: Vec<Key>,
    bound: usize,
}

enum Event {
    Arrives(usize),
    /// The job has run its time, unless it has been evicted since it started at this moment.
    Ends(usize, u64),
    Terminates(usize, Key),
}

pub struct Farm {
    pub engine: Engine,
    pub now: u64,
    pub runs: Vec<Run>,
    pub last_eviction: Option<u64>,
    /// While it is set, one binding or eviction in five fails.
    pub faults: Option<fastrand::Rng>,
    events: BTreeMap<(u64, usize), Event>,
    /// Numbers the events and the pods.
    serial: usize,
}

/// The index of the pod's job.
pub fn run_of(pod: &Pod) -> usize {
    pod.key.name[3..].split('-').next().unwrap().parse().unwrap()
}

impl Farm {
    pub fn new(config: Value, objects: &[Value], work: Vec<Work>) -> Self {
        // No sweep ever comes, so a job that nothing wakes is found out.
        let mut engine =
            engine(config, Options { max_parked: Duration::from_secs(1 << 40), ..Options::default() });
        objects.iter().for_each(|object| upsert(&mut engine, object));
        let mut farm = Self {
            engine,
            now: 0,
            runs: Vec::new(),
            last_eviction: None,
            faults: None,
            events: BTreeMap::new(),
            serial: 0,
        };
        for (index, work) in work.into_iter().enumerate() {
            let mut member = Job::new(GangForm::Labels, &format!("job{index}"), work.members)
                .member(0, &format!("{}m", work.millicores));
            if work.members == 1 {
                member["metadata"]["labels"] = json!({});
            }
            let member =
                with_gpus(member, work.gpus).with(in_queue(&work.queue)).with(priority(work.priority));
            farm.plan(work.arrives, Event::Arrives(index));
            let (first_start, running_since, ended, evictions, lost_seconds, pods, bound) =
                Default::default();
            let template = decode_pod(&member);
            farm.runs.push(Run {
                work,
                first_start,
                running_since,
                ended,
                evictions,
                lost_seconds,
                template,
                pods,
                bound,
            });
        }
        farm
    }

    fn clock(&self) -> Duration {
        Duration::from_secs(self.now)
    }

    fn plan(&mut self, at: u64, event: Event) {
        self.serial += 1;
        self.events.insert((at, self.serial), event);
    }

    fn show(&mut self, pod: Pod) {
        self.engine.apply(Change::Upsert(Object::Pod(Arc::new(pod))), self.clock());
    }

    fn create_pod(&mut self, index: usize) {
        self.serial += 1;
        let (run, name) = (&mut self.runs[index], format!("job{index}-{}", self.serial));
        let mut pod = Pod { key: Key::new("default", &name), uid: name.into(), ..Pod::clone(&run.template) };
        pod.pending.as_mut().unwrap().created = run.work.arrives as i64;
        run.pods.push(pod.key.clone());
        self.show(pod);
    }

    fn happen(&mut self, event: Event) {
        match event {
            Event::Arrives(index) => (0..self.runs[index].work.members).for_each(|_| self.create_pod(index)),
            Event::Ends(index, start) if self.runs[index].running_since == Some(start) => {
                (self.runs[index].ended, self.runs[index].running_since) = (Some(self.now), None);
                for key in std::mem::take(&mut self.runs[index].pods) {
                    self.engine.apply(Change::Remove(Kind::Pod, key), self.clock());
                }
            }
            Event::Ends(..) => {}
            Event::Terminates(index, key) => {
                self.runs[index].pods.retain(|other| *other != key);
                self.engine.apply(Change::Remove(Kind::Pod, key), self.clock());
                self.create_pod(index);
            }
        }
    }

    fn evict(&mut self, victim: &Pod) {
        let index = run_of(victim);
        let run = &mut self.runs[index];
        run.bound -= 1;
        if let Some(start) = run.running_since.take() {
            run.evictions += 1;
            run.lost_seconds += self.now - start;
        }
        self.last_eviction = Some(self.now);
        self.plan(self.now + GRACE, Event::Terminates(index, victim.key.clone()));
        self.show(Pod { is_terminating: true, is_preempted: true, ..victim.clone() });
    }

    fn perform(&mut self, action: Action) {
        let fails = self.faults.as_mut().is_some_and(|faults| faults.u8(..5) == 0);
        match action {
            Action::Bind(placement) if fails => {
                self.engine
                    .conclude(Outcome::BindFailed { placement, cause: "refused".into() }, self.clock());
            }
            Action::Evict { preemptor, victims, .. } if fails => {
                self.engine.conclude(
                    Outcome::Evicted { preemptor, deleted: Vec::new(), spared: victims },
                    self.clock(),
                );
            }
            Action::Bind(placement) => {
                let (index, now) = (run_of(&placement.pod), self.now);
                self.show(Pod { start_time: now as i64, ..placement.pod.placed_on(&placement.node) });
                let run = &mut self.runs[index];
                run.bound += 1;
                if run.bound == run.work.members {
                    run.running_since = Some(now);
                    run.first_start.get_or_insert(now);
                    if let Some(lasts) = run.work.lasts {
                        self.plan(now + lasts, Event::Ends(index, now));
                    }
                }
            }
            Action::Evict { preemptor, victims, .. } => {
                victims.iter().for_each(|victim| self.evict(victim));
                self.engine.conclude(
                    Outcome::Evicted { preemptor, deleted: victims, spared: Vec::new() },
                    self.clock(),
                );
            }
            _ => {}
        }
    }

    /// Plays up to that second. `watch` is shown the actions of each attempt that has any, before they are carried out.
    pub fn play_until(&mut self, end: u64, mut watch: impl FnMut(&Self, &[Action])) {
        loop {
            while let Some(first) = self.events.first_entry().filter(|first| first.key().0 <= self.now) {
                let event = first.remove();
                self.happen(event);
            }
            self.engine.tick(self.clock());
            for attempts in 0.. {
                assert!(attempts < 1_000_000, "the engine never came to rest");
                let has_tried = self.engine.schedule_next(self.clock()).is_some();
                let actions: Vec<_> = self.engine.take_actions().collect();
                if actions.is_empty() && !has_tried {
                    break;
                }
                if !actions.is_empty() {
                    watch(self, &actions);
                }
                actions.into_iter().for_each(|action| self.perform(action));
            }
            if self.now >= end {
                return;
            }
            let event = self.events.keys().next().map_or(end, |(at, _)| *at);
            self.now = event.min(self.engine.next_deadline().as_secs()).clamp(self.now + 1, end);
        }
    }
}
