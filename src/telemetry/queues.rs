//! The metrics of teams' queues. They are made from a report at each scrape, so a queue that has gone leaves no series.

use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, IntCounter, IntCounterVec, Opts, Registry};

use crate::engine::{QueueReport, ResourceFigures};
use crate::model::clipped;

/// Any pod can name a queue that does not exist, so only this many of those get series.
const MAX_MISSING: usize = 20;
const MAX_NAME_BYTES: usize = 253;

/// A metric's name, its help, and its value for one queue and resource.
type Amount = (&'static str, &'static str, fn(&ResourceFigures) -> Option<f64>);

const AMOUNTS: [Amount; 6] = [
    ("berth_queue_share", "What the queue is owed now.", |figures| Some(figures.share)),
    ("berth_queue_used", "What the queue's pods use.", |figures| Some(figures.used)),
    ("berth_queue_borrowed", "What the queue uses beyond its share.", |figures| Some(figures.borrowed)),
    ("berth_queue_waiting", "What the queue's pending pods ask for.", |figures| Some(figures.waiting)),
    ("berth_queue_guarantee", "What is guaranteed to the queue.", |figures| {
        Some(figures.guarantee).filter(|n| *n > 0.0)
    }),
    ("berth_queue_capability", "The most that the queue may use.", |figures| figures.capability),
];

pub(super) fn families(report: &QueueReport) -> prometheus::Result<Vec<MetricFamily>> {
    let registry = Registry::new();
    let gauges = |name: &str, help: &str, labels: &[&str]| -> prometheus::Result<GaugeVec> {
        let gauges = GaugeVec::new(Opts::new(name, help), labels)?;
        registry.register(Box::new(gauges.clone())).map(|()| gauges)
    };
    let (missing, present): (Vec<_>, Vec<_>) =
        report.queues.iter().partition(|queue| queue.state == "Missing");
    for (name, help, read) in AMOUNTS {
        let gauges = gauges(name, help, &["queue", "resource"])?;
        for queue in &present {
            for (resource, figures) in &queue.resources {
                read(figures).inspect(|value| gauges.with_label_values(&[&queue.name, resource]).set(*value));
            }
        }
    }
    let pods = gauges("berth_queue_waiting_pods", "The queue's pending pods.", &["queue"])?;
    let problems =
        gauges("berth_queue_problems", "Mistakes in the queue, or 1 if it is missing.", &["queue"])?;
    let help = "How long the queue's oldest job that lacks only room has waited.";
    let wait = gauges("berth_queue_longest_wait_seconds", help, &["queue"])?;
    let held = gauges("berth_queue_held_pods", "Pods of a starving job for which room is held.", &["queue"])?;
    let help = "Pods that were evicted to take back what the queue had borrowed.";
    let reclaimed = IntCounterVec::new(Opts::new("berth_queue_reclaimed_pods_total", help), &["queue"])?;
    let expired =
        IntCounter::new("berth_queue_holds_expired_total", "Holds that ended for want of progress.")?;
    for queue in present.iter().chain(missing.iter().take(MAX_MISSING)) {
        let name = [clipped(queue.name.to_string(), MAX_NAME_BYTES)];
        let hold = report.hold.as_ref().filter(|hold| hold.queue == queue.name);
        pods.with_label_values(&name).set(queue.waiting_pods as f64);
        problems.with_label_values(&name).set(queue.problems.len() as f64);
        wait.with_label_values(&name).set(queue.longest_wait.as_secs_f64());
        held.with_label_values(&name).set(hold.map_or(0, |hold| hold.members) as f64);
        reclaimed.with_label_values(&name).inc_by(queue.reclaimed_pods);
    }
    expired.inc_by(report.expired_holds);
    registry.register(Box::new(reclaimed))?;
    registry.register(Box::new(expired))?;
    Ok(registry.gather())
}
