//! `queues`, and the part of `explain` that is about a queue, as text.

use std::collections::BTreeSet;

use super::{Page, SHORT_LIST, SHORT_NAMES, Tone};
use crate::engine::{Outlook, QueueFigures, QueueReport, format_units};
use crate::model::{CPU, MEMORY, Str, counted};

const SHORT_TREE: usize = 100;
const COLUMNS: [&str; 9] =
    ["QUEUE", "WEIGHT", "GUARANTEE", "DESERVED", "LIMIT", "SHARE", "USED", "BORROWED", "WAITING"];

/// The resources that get a table. Without `-o wide` they are those that some queue states, those that are short, and
/// extended ones that are in demand, or else CPU and memory.
fn shown(page: &Page, report: &QueueReport) -> BTreeSet<Str> {
    let mut shown = BTreeSet::new();
    for (name, figures) in report.queues.iter().flat_map(|queue| &queue.resources) {
        let is_stated = figures.guarantee + figures.deserved > 0.0 || figures.capability.is_some();
        let is_wanted = figures.used + figures.waiting > 0.0 && (page.is_wide || name.contains('/'));
        if is_stated || is_wanted || figures.borrowed > 0.0 {
            shown.insert(name.clone());
        }
    }
    if shown.is_empty() { [CPU.into(), MEMORY.into()].into() } else { shown }
}

fn row(queue: &QueueFigures, resource: &str) -> Vec<String> {
    let figures = queue.resources.get(resource).copied().unwrap_or_default();
    let amount = |amount| format_units(resource, amount);
    let unless_zero = |value: f64| if value > 0.0 { amount(value) } else { "-".into() };
    let mut name = "  ".repeat(queue.depth) + &queue.name;
    if queue.state != "Open" {
        name += &format!(" ({})", queue.state);
    }
    if queue.priority != 0 {
        name += &format!(" (priority {})", queue.priority);
    }
    let mut waiting = unless_zero(figures.waiting);
    if figures.waiting > 0.0 {
        waiting += &format!(" ({})", counted(queue.waiting_pods, "pod"));
    }
    vec![
        name,
        if queue.weight > 0 { queue.weight.to_string() } else { "-".into() },
        unless_zero(figures.guarantee),
        unless_zero(figures.deserved),
        figures.capability.map_or("-".into(), amount),
        amount(figures.share),
        amount(figures.used),
        unless_zero(figures.borrowed),
        waiting,
    ]
}

pub fn queues(page: &mut Page, report: &QueueReport) {
    if report.queues.is_empty() {
        return page.heading(Tone::Heading, "There are no queues, so pods are scheduled by priority alone.");
    }
    for resource in shown(page, report) {
        let [all, outside] = [&report.capacity, &report.outside]
            .map(|amounts| format_units(&resource, amounts.get(&resource).copied().unwrap_or(0.0)));
        page.heading(
            Tone::Heading,
            format!("{resource}: {all} in the cluster, {outside} used outside the queues"),
        );
        page.table(&COLUMNS, report.queues.iter().map(|queue| row(queue, &resource)), SHORT_TREE);
    }
    let problems: Vec<_> = report.queues.iter().flat_map(|queue| &queue.problems).collect();
    if !problems.is_empty() {
        page.heading(Tone::Bad, "Problems:");
        page.lines(problems.iter().map(|problem| format!("  - {problem}")), SHORT_LIST);
    }
}

pub(super) fn outlook(page: &mut Page, outlook: &Outlook) {
    let Outlook { queue, place, waiting_jobs, .. } = outlook;
    page.heading(
        Tone::Heading,
        format!("In queue {queue}, it is number {place} of {}.", counted(*waiting_jobs, "waiting job")),
    );
    if !outlook.queues_ahead.is_empty() {
        page.line(format!(
            "  - its queue's turn comes after {}",
            page.names(&outlook.queues_ahead, SHORT_NAMES)
        ));
    }
    page.line(format!("  - {}", outlook.message));
    if outlook.fits_once_jobs_end {
        page.line("  - it would fit once other jobs have ended");
    }
}
