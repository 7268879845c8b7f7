//! `check`, held against what the real controllers and kube-scheduler make of the same change.

mod case;
mod stage;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use kube_berth::config::Config;
use kube_berth::engine::Options;
use kube_berth::simulate::check::{Change, Check, Failure, Loss};
use kube_berth::simulate::{Cluster, Inventory, WhatIf};
use serde_json::json;

use crate::support::client::name;
use crate::support::objects::ZONE;
use crate::support::plane::Plane;
use crate::support::size;
use case::{Case, Mishap};
use stage::{Counts, Stage};

const AT_ONCE: usize = 8;
/// How long nothing must happen before a cluster that is expected to stick is taken to have stuck.
const QUIET: Duration = Duration::from_secs(4);
/// The same for one that is expected to finish. kube-scheduler retries forgotten pods every 30 seconds.
const PATIENT: Duration = Duration::from_secs(45);

fn cluster(dump: &str) -> Cluster {
    let mut inventory = Inventory::new("default");
    inventory.read("dump", dump.as_bytes()).unwrap();
    Cluster::new(inventory, Config::named("default-scheduler").unwrap(), Options::default()).unwrap()
}

fn check(dump: &str, applied: &[serde_json::Value], mishap: &Mishap) -> Check {
    let mut change = Change::default();
    if !applied.is_empty() {
        let manifests = change.manifests.insert(Inventory::for_change("default"));
        manifests.read("change", json!(applied).to_string().as_bytes()).unwrap();
    }
    match mishap {
        Mishap::None => {}
        Mishap::Drain(node) => change.what_ifs.push(WhatIf::Drain(node.parse().unwrap())),
        Mishap::Failure(node) => change.what_ifs.push(WhatIf::Fail(node.parse().unwrap())),
        Mishap::NodeLoss(_) => change.losses.push(Loss::Node),
        Mishap::ZoneLoss(_) => change.losses.push(Loss::Domain(ZONE.into())),
    }
    cluster(dump).check(&change, &|_, _| {}).unwrap()
}

/// What `check` foresees of one step.
struct Forecast {
    failures: Vec<Failure>,
    /// It says that the step fails however the races go.
    is_certain: bool,
}

impl Forecast {
    fn new(dump: &str, applied: &[serde_json::Value], mishap: &Mishap) -> Self {
        let mut failures = check(dump, applied, mishap).failures;
        // `check` tries every loss, and the real cluster suffers one.
        if let Mishap::NodeLoss(lost) | Mishap::ZoneLoss(lost) = mishap {
            failures
                .retain(|failure| failure.losses.iter().any(|name| name.rsplit('=').next() == Some(lost)));
        }
        let is_certain = failures
            .iter()
            .any(|failure| failure.failed_attempts == failure.attempts && failure.losses.len() <= 1);
        Self { failures, is_certain }
    }

    fn patience(&self) -> Duration {
        if self.failures.is_empty() { PATIENT } else { QUIET }
    }
}

/// How a forecast compares with what happened.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Agreement {
    BothFinished,
    BothStuck,
    /// It warned that the change might stick, and this time it did not.
    Lucky,
    FalseAlarm,
    FalseComfort,
}

fn compare(case: &Case, forecast: &Forecast, stage: &Stage<'_>, before: &Counts, dump: &str) -> Agreement {
    let stuck = stage.stuck(before);
    let agreement = match (forecast.failures.is_empty(), stuck.is_empty()) {
        (true, true) => Agreement::BothFinished,
        (false, false) => Agreement::BothStuck,
        (false, true) if forecast.is_certain => Agreement::FalseAlarm,
        (false, true) => Agreement::Lucky,
        (true, false) => Agreement::FalseComfort,
    };
    if matches!(agreement, Agreement::FalseAlarm | Agreement::FalseComfort) {
        let (foreseen, applied, after) = (json!(forecast.failures), json!(case.applied), stage.counts());
        eprintln!(
            "{}: {agreement:?} with {:?}\nstuck: {stuck:?}, from {before:?} to {after:?}",
            case.name, case.mishap
        );
        eprintln!("foreseen: {foreseen}\napplied: {applied}\nbefore: {dump}\nafter: {}", stage.dump());
    }
    agreement
}

/// Plays one step: the manifests, with a drain or a failure if there is one, or else a loss.
fn play_step(
    stage: &mut Stage<'_>,
    case: &Case,
    applied: &[serde_json::Value],
    mishap: &Mishap,
) -> Agreement {
    // The cluster must have done all that it can. Where it has not, a simulation would place a pod.
    stage.play(QUIET / 2, Stage::is_whole);
    for _ in 0..10 {
        if stage.is_whole() || cluster(&stage.dump()).simulate(&[], &|_, _| {}).unwrap().summary.placed == 0 {
            break;
        }
        stage.play(QUIET, Stage::is_whole);
    }
    let (before, dump) = (stage.counts(), stage.dump());
    let forecast = Forecast::new(&dump, applied, mishap);
    let is_over = |stage: &Stage<'_>| stage.stuck(&before).is_empty();
    match mishap {
        Mishap::None => stage.apply(),
        Mishap::Failure(node) => {
            stage.fail(node);
            stage.apply();
        }
        Mishap::Drain(node) => {
            stage.cordon(node);
            stage.apply();
            stage.play(QUIET, |stage| applied.is_empty() || stage.is_whole());
            stage.begin_drain(node);
        }
        Mishap::NodeLoss(lost) | Mishap::ZoneLoss(lost) => {
            let nodes = case
                .nodes
                .iter()
                .filter(|node| name(node) == lost || node["metadata"]["labels"][ZONE] == **lost);
            nodes.for_each(|node| stage.fail(name(node)));
            stage.play(QUIET / 4, is_over);
            stage.delete_failed_nodes();
        }
    }
    // A workload can pass through a good state on its way to a bad one, so an expected failure is waited out.
    stage.play(forecast.patience(), |stage| {
        is_over(stage) && (forecast.failures.is_empty() || stage.is_whole())
    });
    compare(case, &forecast, stage, &before, &dump)
}

fn play_case(plane: &Plane, seed: u64) -> Vec<Agreement> {
    let case = Case::new(seed);
    let mut stage = Stage::set_up(plane, &case);
    // A loss is judged from where the pods are, so the manifests before it are a step of their own.
    let steps = match &case.mishap {
        Mishap::NodeLoss(_) | Mishap::ZoneLoss(_) if !case.applied.is_empty() => {
            vec![(&case.applied[..], &Mishap::None), (&[], &case.mishap)]
        }
        mishap => vec![(&case.applied[..], mishap)],
    };
    let agreements =
        steps.into_iter().map(|(applied, mishap)| play_step(&mut stage, &case, applied, mishap)).collect();
    stage.clear();
    agreements
}

/// `OUTCOME_CASES` makes a longer run, and `FIRST_OUTCOME_CASE` starts it elsewhere.
#[test]
fn check_foresees_what_the_real_controllers_do() {
    let plane = Plane::with("1.34.3", &["--default-unreachable-toleration-seconds=0"]);
    let _controllers = plane.controllers(
        "deployment,replicaset,statefulset,daemonset,disruption,resourcequota,taint-eviction-controller",
        &["--resource-quota-sync-period=1s"],
    );
    let _scheduler = plane.spawn(
        plane.upstream_command(json!({"podInitialBackoffSeconds": 1, "podMaxBackoffSeconds": 1}), &[]),
    );
    let first = size("FIRST_OUTCOME_CASE", 0);
    let (next, end) = (AtomicU64::new(first), first + size("OUTCOME_CASES", 12));
    let work = || {
        let seeds =
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < end);
        seeds
            .flat_map(|seed| play_case(&plane, seed).into_iter().map(move |agreement| (seed, agreement)))
            .collect::<Vec<_>>()
    };
    let results: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..AT_ONCE).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    let steps =
        |wanted| results.iter().filter(move |(_, agreement)| *agreement == wanted).map(|(seed, _)| *seed);
    let [finished, stuck, lucky] =
        [Agreement::BothFinished, Agreement::BothStuck, Agreement::Lucky].map(|kind| steps(kind).count());
    let [comforts, alarms] =
        [Agreement::FalseComfort, Agreement::FalseAlarm].map(|kind| steps(kind).collect::<BTreeSet<_>>());
    eprintln!(
        "{} steps: {finished} finished and {stuck} stuck as foreseen, and {lucky} finished by luck",
        results.len()
    );
    assert_eq!((comforts, alarms), Default::default(), "false comforts, and false alarms");
    assert!(finished > 0 && stuck > 0 && lucky * 8 <= results.len());
}
