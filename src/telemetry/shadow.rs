//! The metrics of `shadow`.

use prometheus::{IntCounter, IntCounterVec, IntGaugeVec};

use super::Metrics;
use super::metrics::{Builder, raise_to};
use crate::simulate::shadow::{Conclusion, Tally};

/// What starts the names of the scheduler's metrics that also mean something for a process that only watches.
const SHARED: [&str; 8] = [
    "berth_shadow_",
    "process_",
    "rest_client_",
    "berth_watch_up",
    "berth_resource_unavailable",
    "berth_unreadable_objects_total",
    "berth_log_lines_dropped_total",
    "berth_release_info",
];

/// Mirrors a [`Tally`].
pub struct ShadowMetrics {
    bindings: IntCounterVec,
    unsure: IntCounterVec,
    refusals: IntCounterVec,
    points_short: IntCounter,
    pending: IntCounterVec,
    evictions: IntCounterVec,
    verdict: IntGaugeVec,
}

impl ShadowMetrics {
    /// Adds them to those that `metrics` serves.
    pub fn new(metrics: &Metrics) -> prometheus::Result<Self> {
        let b = Builder(metrics.registry.clone());
        let shadow = Self {
            bindings: b.counters("berth_shadow_bindings_total", "Bindings, by verdict.", &["verdict"])?,
            unsure: b.counters("berth_shadow_unsure_total", "Unsure verdicts, by cause.", &["cause"])?,
            refusals: b.counters("berth_shadow_refusals_total", "Refused bindings, by rule.", &["rule"])?,
            points_short: b.add(IntCounter::new(
                "berth_shadow_points_short_total",
                "The points by which lower bindings fell short of the best node.",
            ))?,
            pending: b.counters(
                "berth_shadow_pending_pods_total",
                "Pods that were left Pending although kube-berth would have placed them.",
                &["event"],
            )?,
            evictions: b.counters(
                "berth_shadow_evictions_total",
                "Victims of preemption, by verdict.",
                &["verdict"],
            )?,
            verdict: b.gauges(
                "berth_shadow_verdict",
                "1 for what the report would say now.",
                &["verdict"],
            )?,
        };
        shadow.observe(&Tally::default(), Conclusion::Unproven);
        Ok(shadow)
    }

    /// The metrics to leave out. Dashboards and alerts would take a process that served them for a scheduler.
    pub fn of_schedulers_only(metrics: &Metrics) -> Vec<String> {
        let names = metrics.gather().into_iter().map(|family| family.name().to_owned());
        names.filter(|name| !SHARED.iter().any(|start| name.starts_with(start))).collect()
    }

    pub(crate) fn observe(&self, tally: &Tally, conclusion: Conclusion) {
        let Tally { counts, unsure, pending, evictions, .. } = tally;
        let totals = [
            (&self.bindings, "best", counts.best),
            (&self.bindings, "lower", counts.lower),
            (&self.bindings, "refused", counts.refused),
            (&self.bindings, "unsure", counts.unsure),
            (&self.unsure, "raced", unsure.raced),
            (&self.unsure, "late", unsure.late),
            (&self.unsure, "unseen", unsure.unseen),
            (&self.pending, "turned_away", pending.turned_away),
            (&self.pending, "placed_later", pending.placed_later),
            (&self.pending, "overlooked", pending.overlooked),
            (&self.evictions, "agreed", evictions.agreed),
            (&self.evictions, "other_victims", evictions.other_victims),
            (&self.evictions, "needless", evictions.needless),
            (&self.evictions, "unsure", evictions.unsure),
        ];
        let by_rule = tally.rules.iter().map(|(rule, total)| (&self.refusals, *rule, *total));
        for (counters, label, total) in totals.into_iter().chain(by_rule) {
            raise_to(&counters.with_label_values(&[label]), total);
        }
        raise_to(&self.points_short, tally.points_short);
        for (label, value) in
            [("safe", Conclusion::Safe), ("unproven", Conclusion::Unproven), ("unsafe", Conclusion::Unsafe)]
        {
            self.verdict.with_label_values(&[label]).set((value == conclusion).into());
        }
    }
}
