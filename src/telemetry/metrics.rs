//! kube-scheduler's metrics under their own names and buckets, and finer `berth_` ones.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder, exponential_buckets,
};

use crate::engine::{
    Attempt, AttemptResult, DeviceWait, Engine, Placement, QueueName, QueueReport, WaitEnding,
};
use crate::model::{Kind, Release, Str, Visibility};
use crate::plugins::{Plugin, Point, Timing};

const QUEUES: [QueueName; 4] =
    [QueueName::Active, QueueName::Backoff, QueueName::Unschedulable, QueueName::Gated];
/// Plugins' durations are recorded for one attempt in this many, as upstream does.
const PLUGIN_SAMPLING: u64 = 10;

/// Every metric of `/metrics`. They are only ever written: no decision depends on reading one back.
pub struct Metrics {
    pub(super) registry: Registry,
    /// The names of the profiles, by index.
    profiles: Vec<Str>,
    attempts_observed: AtomicU64,
    attempts: IntCounterVec,
    attempt_duration: HistogramVec,
    pending: IntGaugeVec,
    incoming: IntCounterVec,
    queued_entities: IntGaugeVec,
    incoming_entities: IntCounterVec,
    scheduled_after_flush: IntCounter,
    attempts_per_pod: Histogram,
    preemption_attempts: IntCounter,
    pub preemption_victims: Histogram,
    extension_points: HistogramVec,
    sli_duration: HistogramVec,
    algorithm_duration: Histogram,
    plugin_duration: HistogramVec,
    unschedulable: IntGaugeVec,
    cache_size: IntGaugeVec,
    device_waits: IntCounterVec,
    device_wait_duration: HistogramVec,
    pub claim_creations: IntCounterVec,
    pub leader: IntGaugeVec,
    requests: IntCounterVec,
    request_duration: HistogramVec,
    pub rate_limiter_duration: HistogramVec,
    decision_duration: HistogramVec,
    bind_duration: HistogramVec,
    pub binds_in_flight: IntGauge,
    pub write_backlog: IntGaugeVec,
    pub events_dropped: IntCounter,
    pub overcommits: IntCounter,
    watch_up: IntGaugeVec,
    unavailable: IntGaugeVec,
    release: IntGaugeVec,
    unreadable: IntCounterVec,
    log_lines_dropped: IntCounter,
    queues: ArcSwapOption<QueueReport>,
}

/// Makes metrics and registers them.
pub(super) struct Builder(pub Registry);

impl Builder {
    pub fn add<C: Collector + Clone + 'static>(
        &self,
        collector: prometheus::Result<C>,
    ) -> prometheus::Result<C> {
        let collector = collector?;
        self.0.register(Box::new(collector.clone()))?;
        Ok(collector)
    }

    pub fn counters(&self, name: &str, help: &str, labels: &[&str]) -> prometheus::Result<IntCounterVec> {
        self.add(IntCounterVec::new(Opts::new(name, help), labels))
    }

    pub fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> prometheus::Result<IntGaugeVec> {
        self.add(IntGaugeVec::new(Opts::new(name, help), labels))
    }

    fn histograms(
        &self,
        name: &str,
        help: &str,
        labels: &[&str],
        buckets: Vec<f64>,
    ) -> prometheus::Result<HistogramVec> {
        self.add(HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets), labels))
    }

    fn histogram(&self, name: &str, help: &str, buckets: Vec<f64>) -> prometheus::Result<Histogram> {
        self.add(Histogram::with_opts(HistogramOpts::new(name, help).buckets(buckets)))
    }
}

fn result_label(result: AttemptResult) -> &'static str {
    match result {
        AttemptResult::Assumed => "scheduled",
        AttemptResult::Unschedulable => "unschedulable",
        AttemptResult::Error | AttemptResult::Undecided => "error",
    }
}

fn queue_label(queue: QueueName) -> &'static str {
    match queue {
        QueueName::Active => "active",
        QueueName::Backoff => "backoff",
        QueueName::Unschedulable => "unschedulable",
        QueueName::Gated => "gated",
    }
}

fn point_label(point: Point) -> &'static str {
    match point {
        Point::PreEnqueue => "PreEnqueue",
        Point::QueueSort => "QueueSort",
        Point::PreFilter => "PreFilter",
        Point::Filter => "Filter",
        Point::PostFilter => "PostFilter",
        Point::PreScore => "PreScore",
        Point::Score => "Score",
        Point::Reserve => "Reserve",
        Point::Permit => "Permit",
        Point::PreBind => "PreBind",
        Point::Bind => "Bind",
        Point::PostBind => "PostBind",
        Point::PlacementGenerate => "PlacementGenerate",
        Point::PlacementScore => "PlacementScore",
        Point::PodGroupPostFilter => "PodGroupPostFilter",
    }
}

/// Mirrors a total that is counted elsewhere. A counter cannot be set, only added to.
pub(super) fn raise_to(counter: &IntCounter, total: u64) {
    counter.inc_by(total.saturating_sub(counter.get()));
}

/// Prometheus's text format.
pub fn encode(families: &[MetricFamily]) -> String {
    TextEncoder::new().encode_to_string(families).unwrap_or_default()
}

impl Metrics {
    pub fn new(profiles: Vec<Str>) -> prometheus::Result<Self> {
        let b = Builder(Registry::new());
        #[cfg(target_os = "linux")]
        b.0.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        b.gauges("berth_build_info", "Always 1.", &["version"])?
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);
        let doubling = |start, count| exponential_buckets(start, 2.0, count);
        let rest = || vec![0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0];
        let by_result = ["result", "profile"];
        let metrics = Self {
            attempts: b.counters(
                "scheduler_schedule_attempts_total",
                "Attempts to schedule a pod.",
                &by_result,
            )?,
            attempt_duration: b.histograms(
                "scheduler_scheduling_attempt_duration_seconds",
                "An attempt and its binding.",
                &by_result,
                doubling(0.001, 15)?,
            )?,
            pending: b.gauges("scheduler_pending_pods", "Pods in each queue.", &["queue"])?,
            incoming: b.counters(
                "scheduler_queue_incoming_pods_total",
                "Pods that entered each queue, by cause.",
                &["queue", "event"],
            )?,
            queued_entities: b.gauges(
                "scheduler_queued_entities",
                "Entries in each queue.",
                &["queue", "type"],
            )?,
            incoming_entities: b.counters(
                "scheduler_queue_incoming_entities_total",
                "Entries that joined each queue, by cause.",
                &["queue", "event", "type"],
            )?,
            scheduled_after_flush: b.add(IntCounter::new(
                "scheduler_pod_scheduled_after_flush_total",
                "Pods that found a node after being parked for too long, with no change to wake them.",
            ))?,
            attempts_per_pod: b.histogram(
                "scheduler_pod_scheduling_attempts",
                "Attempts that a bound pod took.",
                doubling(1.0, 5)?,
            )?,
            preemption_attempts: b.add(IntCounter::new(
                "scheduler_preemption_attempts_total",
                "Attempts that considered preemption.",
            ))?,
            preemption_victims: b.histogram(
                "scheduler_preemption_victims",
                "Victims of each preemption.",
                doubling(1.0, 7)?,
            )?,
            extension_points: b.histograms(
                "scheduler_framework_extension_point_duration_seconds",
                "All plugins at an extension point.",
                &["extension_point", "status", "profile"],
                doubling(0.0001, 12)?,
            )?,
            sli_duration: b.histograms(
                "scheduler_pod_scheduling_sli_duration_seconds",
                "From a pod's first attempt to its binding.",
                &["attempts"],
                doubling(0.01, 20)?,
            )?,
            algorithm_duration: b.histogram(
                "scheduler_scheduling_algorithm_duration_seconds",
                "Filtering and scoring.",
                doubling(0.001, 15)?,
            )?,
            plugin_duration: b.histograms(
                "scheduler_plugin_execution_duration_seconds",
                "One plugin at an extension point, over all nodes.",
                &["plugin", "extension_point", "status"],
                exponential_buckets(0.00001, 1.5, 20)?,
            )?,
            unschedulable: b.gauges(
                "scheduler_unschedulable_pods",
                "Parked pods that each plugin rejected.",
                &["plugin", "profile"],
            )?,
            device_waits: b.counters(
                "scheduler_dra_bindingconditions_allocations_total",
                "Waits for devices' binding conditions that have ended.",
                &["profile", "driver", "status"],
            )?,
            device_wait_duration: b.histograms(
                "scheduler_dra_bindingconditions_wait_duration_seconds",
                "A wait for devices' binding conditions.",
                &["profile", "driver", "status"],
                doubling(0.1, 14)?,
            )?,
            claim_creations: b.counters(
                "scheduler_resourceclaim_creates_total",
                "ResourceClaims that were created for extended resources.",
                &["status"],
            )?,
            cache_size: b.gauges("scheduler_cache_size", "Objects in the cache.", &["type"])?,
            leader: b.gauges(
                "leader_election_master_status",
                "1 while this process holds the lease.",
                &["name"],
            )?,
            requests: b.counters(
                "rest_client_requests_total",
                "Requests to the API server.",
                &["code", "method", "host"],
            )?,
            request_duration: b.histograms(
                "rest_client_request_duration_seconds",
                "Requests to the API server, until the reply's headers.",
                &["verb", "host"],
                rest(),
            )?,
            rate_limiter_duration: b.histograms(
                "rest_client_rate_limiter_duration_seconds",
                "Waits for the configured QPS.",
                &["verb", "host"],
                rest(),
            )?,
            decision_duration: b.histograms(
                "berth_decision_duration_seconds",
                "The engine's time for one attempt.",
                &by_result,
                doubling(0.000_001, 21)?,
            )?,
            bind_duration: b.histograms(
                "berth_bind_duration_seconds",
                "From a decision to the reply to its binding.",
                &["profile"],
                doubling(0.000_25, 18)?,
            )?,
            binds_in_flight: b
                .add(IntGauge::new("berth_binds_in_flight", "Places taken in the window of binds."))?,
            write_backlog: b.gauges("berth_write_backlog", "Writes waiting behind binds.", &["kind"])?,
            events_dropped: b
                .add(IntCounter::new("berth_events_dropped_total", "Events that were never written."))?,
            overcommits: b.add(IntCounter::new(
                "berth_overcommits_total",
                "Bindings that gave a node with one of our pods more than it has.",
            ))?,
            watch_up: b.gauges("berth_watch_up", "1 while the watch of a resource works.", &["resource"])?,
            unavailable: b.gauges(
                "berth_resource_unavailable",
                "1 while scheduling goes on without an optional resource.",
                &["resource", "reason"],
            )?,
            release: b.gauges(
                "berth_release_info",
                "Always 1. Names the release of kube-scheduler that is followed, and the API server's.",
                &["release", "server"],
            )?,
            log_lines_dropped: b.add(IntCounter::new(
                "berth_log_lines_dropped_total",
                "Log lines lost because standard error was not read fast enough.",
            ))?,
            unreadable: b.counters(
                "berth_unreadable_objects_total",
                "Objects that could not be decoded.",
                &["resource"],
            )?,
            queues: ArcSwapOption::empty(),
            registry: b.0,
            profiles,
            attempts_observed: AtomicU64::new(0),
        };
        // Prometheus sees no increase in a series whose first sample is 1, so these start at 0.
        for profile in &metrics.profiles {
            for result in ["scheduled", "unschedulable", "error"] {
                metrics.attempts.with_label_values(&[result, profile]);
                metrics.decision_duration.with_label_values(&[result, profile]);
            }
            metrics.bind_duration.with_label_values(&[profile]);
        }
        Ok(metrics)
    }

    pub(crate) fn gather(&self) -> Vec<MetricFamily> {
        let mut families = self.registry.gather();
        if let Some(report) = self.queues.load_full() {
            families.extend(super::queues::families(&report).unwrap_or_default());
        }
        families
    }

    pub(crate) fn set_queues(&self, report: Option<QueueReport>) {
        self.queues.store(report.map(Into::into));
    }

    pub(crate) fn observe_request(&self, method: &str, host: &str, code: &str, elapsed: Duration) {
        self.requests.with_label_values(&[code, method, host]).inc();
        self.request_duration.with_label_values(&[method, host]).observe(elapsed.as_secs_f64());
    }

    pub(crate) fn set_release(&self, followed: Release, served: Release) {
        self.release.reset();
        self.release.with_label_values(&[followed.to_string(), served.to_string()]).set(1);
    }

    pub(crate) fn record_device_wait(&self, wait: &DeviceWait) {
        let status = match wait.ending {
            WaitEnding::Success => "success",
            WaitEnding::Failure => "failure",
            WaitEnding::Timeout => "timeout",
        };
        for driver in &wait.drivers {
            let labels = [self.profiles[wait.profile].as_str(), driver, status];
            self.device_waits.with_label_values(&labels).inc();
            self.device_wait_duration.with_label_values(&labels).observe(wait.waited.as_secs_f64());
        }
    }

    /// An optional kind that is unserved or forbidden has no watch, so it leaves `berth_watch_up` and its alert.
    pub(crate) fn set_visibility(&self, kind: Kind, visibility: Visibility) {
        let resource = kind.label();
        // Removal fails only if there was no such series.
        for (absence, reason) in [(Visibility::Unserved, "unserved"), (Visibility::Forbidden, "forbidden")] {
            // Few clusters have any form of PodGroup, and nothing is wrong with the others.
            if visibility == absence && !(kind.is_for_batch() && absence == Visibility::Unserved) {
                self.unavailable.with_label_values(&[resource, reason]).set(1);
            } else {
                let _ = self.unavailable.remove_label_values(&[resource, reason]);
            }
        }
        match visibility {
            Visibility::Current => self.watch_up.with_label_values(&[resource]).set(1),
            Visibility::Interrupted => self.watch_up.with_label_values(&[resource]).set(0),
            Visibility::Unserved | Visibility::Forbidden => {
                let _ = self.watch_up.remove_label_values(&[resource]);
            }
        }
    }

    pub(crate) fn count_unreadable(&self, kind: Kind) {
        self.unreadable.with_label_values(&[kind.label()]).inc();
    }

    pub(crate) fn set_dropped_log_lines(&self, total: usize) {
        raise_to(&self.log_lines_dropped, total as u64);
    }

    fn count_attempt(&self, result: AttemptResult, profile: usize, elapsed: Duration) {
        let labels = [result_label(result), &self.profiles[profile]];
        self.attempts.with_label_values(&labels).inc();
        self.attempt_duration.with_label_values(&labels).observe(elapsed.as_secs_f64());
    }

    /// Records the engine's part of an attempt. One that waits for an extender is recorded when it is resumed.
    pub(crate) fn observe_attempt(&self, attempt: Attempt, elapsed: Duration, timings: &[Timing]) {
        let profile = self.profiles[attempt.profile].as_str();
        if attempt.result == AttemptResult::Undecided {
            return;
        }
        // A pod counts as scheduled only once it is bound.
        if attempt.result != AttemptResult::Assumed {
            self.count_attempt(attempt.result, attempt.profile, elapsed);
        }
        self.preemption_attempts.inc_by(attempt.tried_preemption.into());
        self.algorithm_duration.observe(elapsed.as_secs_f64());
        self.decision_duration
            .with_label_values(&[result_label(attempt.result), profile])
            .observe(elapsed.as_secs_f64());
        let status = |point| match (point, attempt.result) {
            (Point::Filter | Point::PostFilter, AttemptResult::Unschedulable) => "Unschedulable",
            _ => "Success",
        };
        for point in [Point::PreFilter, Point::Filter, Point::PostFilter, Point::PreScore, Point::Score] {
            let own = timings.iter().filter(|timing| timing.point == point).map(|timing| timing.elapsed);
            if let Some(total) = own.reduce(|a, b| a + b) {
                self.extension_points
                    .with_label_values(&[point_label(point), status(point), profile])
                    .observe(total.as_secs_f64());
            }
        }
        if self.attempts_observed.fetch_add(1, Ordering::Relaxed).is_multiple_of(PLUGIN_SAMPLING) {
            for timing in timings {
                let labels = [timing.plugin.name(), point_label(timing.point), status(timing.point)];
                self.plugin_duration.with_label_values(&labels).observe(timing.elapsed.as_secs_f64());
            }
        }
    }

    /// Records the end of an attempt that chose a node, and failed before its binding could be sent.
    pub(crate) fn observe_unprepared(&self, placement: &Placement, now: Duration) {
        self.count_attempt(AttemptResult::Error, placement.profile, now.saturating_sub(placement.decided_at));
    }

    /// Records the end of an attempt that got as far as its binding.
    pub(crate) fn observe_binding(&self, placement: &Placement, is_bound: bool, now: Duration) {
        let elapsed = now.saturating_sub(placement.decided_at);
        let profile = self.profiles[placement.profile].as_str();
        let (result, status) =
            if is_bound { (AttemptResult::Assumed, "Success") } else { (AttemptResult::Error, "Error") };
        self.count_attempt(result, placement.profile, elapsed);
        self.extension_points.with_label_values(&["Bind", status, profile]).observe(elapsed.as_secs_f64());
        if is_bound {
            self.bind_duration.with_label_values(&[profile]).observe(elapsed.as_secs_f64());
            self.attempts_per_pod.observe(placement.attempts.into());
            let attempts =
                if placement.attempts < 15 { placement.attempts.to_string() } else { "15+".into() };
            self.sli_duration
                .with_label_values(&[attempts])
                .observe(now.saturating_sub(placement.first_attempt_at).as_secs_f64());
        }
    }

    /// Copies the engine's sizes into the gauges.
    pub(crate) fn observe_engine(&self, engine: &Engine) {
        let (queue, state) = (engine.queue(), engine.state());
        for name in QUEUES {
            self.pending.with_label_values(&[queue_label(name)]).set(queue.size(name) as i64);
            self.queued_entities.with_label_values(&[queue_label(name), "pod"]).set(queue.size(name) as i64);
        }
        for ((name, event), total) in queue.arrivals() {
            let counter = self.incoming.with_label_values(&[queue_label(*name), event]);
            raise_to(&counter, *total);
            raise_to(&self.incoming_entities.with_label_values(&[queue_label(*name), event, "pod"]), *total);
        }
        raise_to(&self.scheduled_after_flush, queue.placed_after_sweep());
        for ((profile, plugin), parked) in queue.parked_by_plugin() {
            self.unschedulable
                .with_label_values(&[Plugin::name(*plugin), &self.profiles[*profile]])
                .set(*parked as i64);
        }
        for (label, size) in
            [("nodes", state.nodes.len()), ("pods", state.placed()), ("assumed_pods", queue.in_flight())]
        {
            self.cache_size.with_label_values(&[label]).set(size as i64);
        }
    }
}
