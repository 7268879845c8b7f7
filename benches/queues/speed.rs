//! The engine's CPU time for a reclaim of half a cluster, and for a backlog in a tree of 1,000 queues.

use std::sync::Arc;
use std::time::Duration;

use kube_berth::engine::{Action, Engine, Options, Outcome};
use kube_berth::model::{Change, GangForm, Key, Kind, Object, Pod};
use serde_json::json;

use crate::common::{cpu_time, header, is_quick, median, row, varied_node};
use crate::support::gangs::{Job, with_gpus};
use crate::support::objects::{Merge, decode_pod, engine, pod, try_decode, upsert};
use crate::support::queues::{gpu_nodes, in_queue, of_gpus, queue, worker};

const NODES: usize = 500;
const JOBS: usize = 8 * NODES;

fn show(engine: &mut Engine, pod: Pod, now: Duration) {
    engine.apply(Change::Upsert(Object::Pod(Arc::new(pod))), now);
}

fn renamed(pod: &Pod, name: &str) -> Pod {
    Pod { key: Key::new("default", name), uid: name.into(), ..pod.clone() }
}

/// Does all that can be done, as a prompt API server would. Returns the victims, which are now terminating.
fn work(engine: &mut Engine, now: Duration) -> Vec<Arc<Pod>> {
    let mut all = Vec::new();
    engine.tick(now);
    while engine.schedule_next(now).is_some() {
        for action in engine.take_actions().collect::<Vec<_>>() {
            match action {
                Action::Bind(placement) => show(engine, placement.pod.placed_on(&placement.node), now),
                Action::Evict { preemptor, victims, .. } => {
                    for victim in &victims {
                        show(
                            engine,
                            Pod { is_terminating: true, is_preempted: true, ..Pod::clone(victim) },
                            now,
                        );
                    }
                    all.extend(victims.iter().cloned());
                    engine
                        .conclude(Outcome::Evicted { preemptor, deleted: victims, spared: Vec::new() }, now);
                }
                _ => {}
            }
        }
    }
    all
}

/// A job of one GPU, alone or as a Volcano group of one.
fn job(team: &str, index: usize, is_group: bool) -> (Option<Object>, Arc<Pod>) {
    let name = format!("{team}-{index}");
    if !is_group {
        return (None, decode_pod(&worker(&name, 1)));
    }
    let job = Job::new(GangForm::Volcano, &name, 1);
    (try_decode(&job.group_with(json!({"queue": team}))), decode_pod(&with_gpus(job.member(0, "10m"), 1)))
}

/// `a` has every GPU, and `b`, which deserves so many, submits as many jobs as there are GPUs. The time runs until every
/// victim has gone and been replaced by a pending pod, and every job that reclaimed is bound.
fn reclaim_lap(owed: usize, is_group: bool) -> f64 {
    let mut engine = engine(json!({}), Options::default());
    let queues = [("a", JOBS - owed), ("b", owed)]
        .map(|(name, gpus)| queue(name, json!({"deserved": of_gpus(gpus as u32)})));
    gpu_nodes(NODES, 8).iter().chain(&queues).for_each(|object| upsert(&mut engine, object));
    let submit = |engine: &mut Engine, (group, pod): (Option<Object>, Arc<Pod>), now| {
        group
            .into_iter()
            .chain([Object::Pod(pod)])
            .for_each(|object| engine.apply(Change::Upsert(object), now));
    };
    (0..JOBS).for_each(|index| submit(&mut engine, job("a", index, is_group), Duration::ZERO));
    work(&mut engine, Duration::ZERO);
    let waiting: Vec<_> = (0..JOBS).map(|index| job("b", index, is_group)).collect();
    let (start, mut now) = (cpu_time(), Duration::from_secs(60));
    waiting.into_iter().for_each(|job| submit(&mut engine, job, now));
    let victims = work(&mut engine, now);
    assert_eq!(victims.len(), owed);
    // The victims go one by one over two seconds, and the engine has a turn after each.
    for victim in victims {
        now += Duration::from_secs(2) / owed as u32;
        engine.apply(Change::Remove(Kind::Pod, victim.key.clone()), now);
        let replacement = renamed(&victim, &format!("{}-again", victim.key.name));
        show(&mut engine, Pod { node_name: None, pending: Some(Box::default()), ..replacement }, now);
        assert_eq!(work(&mut engine, now).len(), 0);
    }
    assert_eq!(work(&mut engine, now + Duration::from_secs(2)).len(), 0);
    let seconds = (cpu_time() - start).as_secs_f64();
    let pods = engine.state().pods().values();
    assert_eq!(
        pods.filter(|record| record.pod.key.name.starts_with('b') && record.slot.is_some()).count(),
        owed
    );
    seconds
}

fn rounds() -> std::ops::Range<usize> {
    0..if is_quick() { 1 } else { 3 }
}

pub fn reclaim() {
    header(&[
        "500 nodes of 8 GPUs; 4,000 jobs run and 4,000 wait",
        "Jobs reclaimed",
        "CPU seconds until all is settled",
    ]);
    for (name, is_group) in [("pods", false), ("Volcano groups", true)] {
        for owed in [JOBS / 2, JOBS] {
            let seconds = median(rounds().map(|_| reclaim_lap(owed, is_group)).collect());
            row(&[name.into(), owed.to_string(), format!("{seconds:.3}")]);
        }
    }
}

/// Pods a second, from their arrival to their binding. They arrive so many at a time.
fn tree_lap(has_queues: bool, batch: usize) -> f64 {
    const PODS: usize = 100_000;
    let mut engine = engine(json!({}), Options::default());
    (0..5000).for_each(|index| upsert(&mut engine, &varied_node(index)));
    for digits in (1..=3).filter(|_| has_queues) {
        for number in 0..10usize.pow(digits as u32) {
            let name = format!("q{number:0digits$}");
            let parent = if digits == 1 { "root" } else { &name[..digits] };
            let mut spec = json!({"parent": parent, "weight": 1 + number % 4});
            if digits == 3 {
                spec = spec
                    .with(json!({"guarantee": {"resource": {"cpu": "10"}}, "capability": {"cpu": "1000"}}));
            }
            upsert(&mut engine, &queue(&name, spec));
        }
    }
    let template = |n: usize| {
        decode_pod(&pod("new", &format!("{}m", 100 + n % 6 * 150)).with(in_queue(&format!("q{n:03}"))))
    };
    let templates: Vec<_> = (0..1000).map(template).collect();
    let mut pods = (0..PODS)
        .map(|index| renamed(&templates[index * 7 % 1000], &format!("new-{index}")))
        .collect::<Vec<_>>()
        .into_iter();
    let start = cpu_time();
    while pods.len() > 0 {
        pods.by_ref().take(batch).for_each(|pod| show(&mut engine, pod, Duration::ZERO));
        work(&mut engine, Duration::ZERO);
    }
    assert_eq!(engine.state().placed(), PODS);
    PODS as f64 / (cpu_time() - start).as_secs_f64()
}

pub fn tree() {
    header(&[
        "100,000 pods on 5,000 nodes",
        "Pods a CPU second, without queues",
        "In 1,000 queues of three levels",
    ]);
    for (name, batch) in [("as one backlog", usize::MAX), ("one at a time", 1)] {
        let [without, with] =
            [false, true].map(|has_queues| median(rounds().map(|_| tree_lap(has_queues, batch)).collect()));
        row(&[name.into(), format!("{without:.0}"), format!("{with:.0}")]);
    }
}
