//! `simulate` and `capacity`, as text.

use std::collections::{BTreeMap, BTreeSet};

use super::usage::usage;
use super::workloads::{every_trouble, trouble, warnings};
use super::{Page, SHORT_LIST, SHORT_NAMES, Tone};
use crate::model::counted;
use crate::simulate::{Blocked, Capacity, Eviction, PodResult, Report, WorkloadName, WorkloadResult};

/// The first line. Whatever is wrong without being Pending comes first, as the exit code does not tell of it.
pub fn headline(report: &Report) -> (Tone, String) {
    let summary = &report.summary;
    let alarms = [
        (summary.lost, "pod", "lost"),
        (summary.missing, "pod", "not created or not started"),
        (summary.stalled_rollouts, "rollout", "stalled"),
        (summary.blocked + report.returned.len(), "pod", "left on drained nodes"),
    ];
    let mut text = String::new();
    for (count, noun, what) in alarms.into_iter().filter(|(count, ..)| *count > 0) {
        text += &format!("{} {what}; ", counted(count, noun));
    }
    let tone = if text.is_empty() && summary.pending == 0 { Tone::Good } else { Tone::Bad };
    let (placed, nodes) = (counted(summary.placed, "pod"), counted(report.nodes.len(), "node"));
    text += &format!("{placed} placed, {} Pending, on {nodes}", summary.pending);
    if summary.evicted > 0 {
        text += &format!("; {} evicted", summary.evicted);
    }
    if !report.not_simulated.is_empty() {
        text += &format!("; {} not simulated", counted(report.not_simulated.len(), "workload"));
    }
    (tone, text + ".")
}

pub fn simulation(page: &mut Page, report: &Report) {
    let (tone, text) = headline(report);
    page.heading(tone, text);
    troubles(page, &report.workloads);
    leftovers(page, report);
    warnings(page, &report.warnings);
    pending(page, report);
    if page.is_wide {
        each_pod(page, report);
    } else {
        moves(page, report);
    }
    for skipped in report.skipped_nodes.iter().take(page.limit(SHORT_LIST)) {
        let (nodes, names) = (counted(skipped.nodes.len(), "node"), page.names(&skipped.nodes, SHORT_NAMES));
        page.heading(
            Tone::Heading,
            format!("DaemonSet {} skips {nodes} ({names}): {}.", skipped.daemon_set, skipped.reason),
        );
    }
    page.more(report.skipped_nodes.len(), page.limit(SHORT_LIST));
    usage(page, &report.nodes);
    report.queues.iter().for_each(|report| super::queues(page, report));
    let harmless =
        report.skipped.iter().filter(|(kind, _)| report.not_simulated.iter().all(|name| name.kind != **kind));
    let skipped: Vec<_> = harmless.map(|(kind, count)| format!("{count} {kind}")).collect();
    if !skipped.is_empty() || !report.notes.is_empty() {
        page.line("");
    }
    page.lines(report.notes.iter(), SHORT_LIST);
    if !skipped.is_empty() {
        page.line(format!(
            "Skipped, since scheduling does not read them: {}.",
            page.names(&skipped, SHORT_LIST)
        ));
    }
}

/// Every outage is named. Only the workloads that merely fail to grow may be cut short.
fn troubles(page: &mut Page, workloads: &[WorkloadResult]) {
    let is_outage = |result: &&WorkloadResult| {
        let standing = &result.standing;
        result.evicted + result.lost + standing.outdated > 0
            || (standing.is_down() && standing.workload.kind != "Pod")
    };
    let (outages, others): (Vec<_>, Vec<_>) =
        workloads.iter().filter(|result| result.standing.is_troubled()).partition(is_outage);
    if outages.is_empty() && others.is_empty() {
        return;
    }
    page.heading(Tone::Bad, "In trouble:");
    every_trouble(page, &outages.iter().map(|result| &result.standing).collect::<Vec<_>>());
    others.iter().take(page.limit(SHORT_LIST)).for_each(|result| trouble(page, &result.standing));
    page.more(others.len(), page.limit(SHORT_LIST));
}

fn leftovers(page: &mut Page, report: &Report) {
    let mut groups: BTreeMap<_, Vec<&Blocked>> = BTreeMap::new();
    for blocked in report.blocked.iter().chain(&report.returned) {
        groups.entry((&blocked.owner, blocked.trouble.reason)).or_default().push(blocked);
    }
    if !groups.is_empty() {
        page.heading(Tone::Bad, "The drain cannot finish:");
    }
    for ((owner, _), pods) in groups {
        let (first, names) =
            (pods[0], pods.iter().map(|pod| format!("{} on {}", pod.name, pod.node)).collect::<Vec<_>>());
        let budgets =
            if first.budgets.len() > 1 { format!(" ({})", first.budgets.join(", ")) } else { String::new() };
        page.line(format!(
            "  {owner}, with {}: {}{budgets}",
            page.names(&names, SHORT_NAMES),
            first.trouble.cause
        ));
        first.trouble.fix.iter().for_each(|fix| page.line(format!("    Fix: {fix}")));
    }
}

fn name(pod: &PodResult) -> String {
    format!("{}/{}", pod.namespace, pod.name)
}

fn pending(page: &mut Page, report: &Report) {
    let mut by_message: BTreeMap<_, Vec<_>> = BTreeMap::new();
    report.pending().for_each(|pod| {
        by_message.entry(pod.message.as_deref().unwrap_or_default()).or_default().push(name(pod))
    });
    for (message, pods) in by_message.iter().take(page.limit(SHORT_LIST)) {
        page.heading(Tone::Bad, format!("Pending: {}", page.names(pods, SHORT_NAMES)));
        page.line(format!("  {message}"));
    }
    page.more(by_message.len(), page.limit(SHORT_LIST));
}

pub fn cause(eviction: &Eviction) -> String {
    format!("{:?}", eviction.cause).to_lowercase()
}

/// One row for each workload that had pods evicted or placed.
fn moves(page: &mut Page, report: &Report) {
    let mut evictions: BTreeMap<&WorkloadName, BTreeSet<String>> = BTreeMap::new();
    for eviction in &report.evictions {
        let delay = if eviction.after_seconds > 0 {
            format!(" after {}s", eviction.after_seconds)
        } else {
            String::new()
        };
        evictions.entry(&eviction.owner).or_default().insert(cause(eviction) + &delay);
    }
    let mut nodes: BTreeMap<WorkloadName, BTreeMap<&str, usize>> = BTreeMap::new();
    for pod in &report.pods {
        let alone = || WorkloadName {
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            kind: "Pod".into(),
            role: None,
        };
        if let Some(node) = &pod.node {
            *nodes.entry(pod.owner.clone().unwrap_or_else(alone)).or_default().entry(node).or_default() += 1;
        }
    }
    let mut rows = Vec::new();
    for WorkloadResult { standing, evicted, .. } in
        report.workloads.iter().filter(|result| result.placed + result.evicted > 0)
    {
        let nodes = nodes.get(&standing.workload).into_iter().flatten();
        let nodes: Vec<_> = nodes
            .map(|(node, pods)| if *pods > 1 { format!("{node} ({pods})") } else { node.to_string() })
            .collect();
        let mut row = vec![
            standing.workload.to_string(),
            format!("{} of {}", standing.running, standing.wanted),
            page.names(&nodes, SHORT_NAMES),
        ];
        if !evictions.is_empty() {
            let causes =
                evictions.get(&standing.workload).map(|causes| page.names(&Vec::from_iter(causes), 2));
            row.push(causes.map(|causes| format!("{evicted} by {causes}")).unwrap_or_default());
        }
        rows.push(row);
    }
    if !rows.is_empty() {
        let columns = if evictions.is_empty() { 3 } else { 4 };
        page.heading(Tone::Heading, "Workloads (-o wide lists each pod):");
        page.table(&["WORKLOAD", "RUNNING", "PLACED ON", "EVICTED"][..columns], rows.into_iter(), SHORT_LIST);
    }
}

fn each_pod(page: &mut Page, report: &Report) {
    if !report.evictions.is_empty() {
        page.heading(Tone::Heading, "Evicted:");
        let rows = report.evictions.iter().map(|e| {
            let none = || e.no_replacement.map_or("Pending".into(), |why| format!("none: {why}"));
            let next = e.replacement_node.as_ref().map_or_else(none, ToString::to_string);
            vec![
                format!("{}/{}", e.namespace, e.name),
                e.node.to_string(),
                cause(e),
                format!("{}s", e.after_seconds),
                next,
            ]
        });
        page.table(&["POD", "FROM", "CAUSE", "AFTER", "REPLACEMENT"], rows, SHORT_LIST);
    }
    let placed: Vec<_> = report.pods.iter().filter_map(|pod| Some((pod, pod.node.as_ref()?))).collect();
    if !placed.is_empty() {
        let columns = if placed.iter().any(|(pod, _)| !pod.victims.is_empty()) { 3 } else { 2 };
        let rows = placed
            .iter()
            .map(|(pod, node)| [name(pod), node.to_string(), pod.victims.join(", ")][..columns].to_vec());
        page.heading(Tone::Heading, "Placed:");
        page.table(&["POD", "NODE", "PREEMPTS"][..columns], rows, SHORT_LIST);
    }
}

pub fn capacity(page: &mut Page, answer: &Capacity) {
    let (at_least, tone) = (
        if answer.message.is_none() { "at least " } else { "" },
        if answer.replicas > 0 { Tone::Good } else { Tone::Bad },
    );
    page.heading(
        tone,
        format!("{}: room for {at_least}{}.", answer.workload, counted(answer.replicas, "more replica")),
    );
    if let Some(gang) = &answer.gang {
        page.line(format!(
            "They make {} of {}.",
            counted(gang.gangs, "whole gang"),
            counted(gang.size, "member")
        ));
    }
    if !answer.runs_out.is_empty() {
        page.heading(Tone::Heading, "What runs out first:");
        page.table(
            &["NODES", "REASON"],
            answer.runs_out.iter().map(|s| vec![s.nodes.to_string(), s.reason.clone()]),
            SHORT_LIST,
        );
    }
    if let Some(message) = &answer.message {
        let is_pending = !answer.runs_out.is_empty() || message.starts_with("0/");
        page.heading(
            Tone::Heading,
            if is_pending { "The next would be Pending:" } else { "The next could not run:" },
        );
        page.line(format!("  {message}"));
    }
    if !answer.nodes.is_empty() {
        page.heading(Tone::Heading, "Where they would go:");
        page.table(
            &["NODE", "REPLICAS"],
            answer.nodes.iter().map(|(node, count)| vec![node.to_string(), count.to_string()]),
            SHORT_LIST,
        );
    }
    warnings(page, &answer.warnings);
}
