//! How much 1,000 gangs that do not fit slow down ordinary pods, while pods keep ending and waking them.

use std::sync::Arc;
use std::time::Duration;

use kube_berth::engine::{Action, Engine};
use kube_berth::model::{Change, GangForm, Key, Kind, Object};

use crate::common::{header, is_quick, replica, row};
use crate::planning::{add_copy, gpu_cluster};
use crate::support::gangs::{Job, RACK, requires, with_gpus};
use crate::support::objects::{Merge, decode_pod, pod};
use crate::{cpu_time, median};

const NODES: usize = 5000;
/// Each pod ends when this many more have started.
const LIFETIME: usize = 2000;

/// Binds all that can be bound, as a prompt API server would.
fn work(engine: &mut Engine, now: Duration) {
    engine.tick(now);
    while engine.schedule_next(now).is_some() {
        for action in engine.take_actions().collect::<Vec<_>>() {
            if let Action::Bind(placement) = action {
                engine.apply(
                    Change::Upsert(Object::Pod(Arc::new(placement.pod.placed_on(&placement.node)))),
                    now,
                );
            }
        }
    }
}

/// A fifth of each rack is free. So there is room for any gang in the cluster, and for none in one rack.
fn cluster(gangs: usize) -> Engine {
    let mut engine = gpu_cluster(NODES);
    let holder = decode_pod(&with_gpus(pod("old", "4"), 8));
    for node in (0..NODES).filter(|node| !node.is_multiple_of(5)) {
        add_copy(&mut engine, &holder, &format!("old-{node}"), Some(node), Duration::ZERO);
    }
    for gang in 0..gangs {
        let job = Job::new(GangForm::Labels, &format!("job{gang}"), 8 + gang % 17);
        let member =
            decode_pod(&with_gpus(job.member(0, &(4 + gang % 8).to_string()), 8).with(requires(RACK)));
        (0..job.minimum)
            .for_each(|at| add_copy(&mut engine, &member, &format!("job{gang}-{at}"), None, Duration::ZERO));
    }
    work(&mut engine, Duration::ZERO);
    assert_eq!(engine.state().placed(), NODES / 5 * 4);
    engine
}

/// The microseconds for each pod's whole life in the engine. The engine's clock is its own CPU time, so it is never idle.
fn lap(gangs: usize, pods: usize) -> f64 {
    let mut engine = cluster(gangs);
    let templates: Vec<_> = (0..36).map(|app| decode_pod(&replica("plain", app, "new"))).collect();
    let start = cpu_time();
    let mut now = Duration::ZERO;
    for index in 0..pods {
        if index.is_multiple_of(64) {
            now = cpu_time() - start;
        }
        add_copy(&mut engine, &templates[index / 50 % 36], &format!("new-{index}"), None, now);
        if let Some(old) = index.checked_sub(LIFETIME) {
            engine.apply(Change::Remove(Kind::Pod, Key::new("default", format!("new-{old}"))), now);
        }
        work(&mut engine, now);
    }
    assert_eq!(engine.state().placed(), NODES / 5 * 4 + LIFETIME);
    (cpu_time() - start).as_secs_f64() * 1e6 / pods as f64
}

pub fn run() {
    let (rounds, pods) = if is_quick() { (1, 300_000) } else { (5, 1_000_000) };
    let laps: Vec<_> = (0..rounds).map(|_| [lap(0, pods), lap(1000, pods)]).collect();
    let [alone, beside] = [0, 1].map(|at| median(laps.iter().map(|lap| lap[at]).collect()));
    header(&["Ordinary pods on 5,000 nodes", "CPU µs a pod", "Slower by"]);
    row(&["no gang waiting".into(), format!("{alone:.2}"), String::new()]);
    row(&[
        "1,000 gangs waiting".into(),
        format!("{beside:.2}"),
        format!("{:.1}%", 100.0 * (beside / alone - 1.0)),
    ]);
}
