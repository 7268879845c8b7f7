//! `simulate` and `capacity`, as text.

use std::collections::BTreeMap;

use super::{Page, SHORT_LIST, SHORT_NAMES, Tone};
use crate::model::counted;
use crate::simulate::{Capacity, NodeUse, PodResult, Report, Share};

const BAR_WIDTH: i128 = 12;
/// Up to this many nodes, use is shown for each. Beyond it, for each zone.
const FEW_NODES: usize = 12;

pub fn simulation(page: &mut Page, report: &Report) {
    let pending = report.pending().count();
    let mut summary = format!(
        "{} placed, {pending} Pending, on {}",
        counted(report.pods.len() - pending, "pod"),
        counted(report.nodes.len(), "node")
    );
    for (count, what) in [(report.evictions.len(), "evicted"), (report.blocked.len(), "held by a budget")] {
        summary += &if count > 0 { format!("; {count} {what}") } else { String::new() };
    }
    page.heading(if pending > 0 { Tone::Bad } else { Tone::Good }, summary + ".");
    disruptions(page, report);
    placements(page, report);
    for skipped in report.skipped_nodes.iter().take(page.limit(SHORT_LIST)) {
        let (nodes, names) = (counted(skipped.nodes.len(), "node"), page.names(&skipped.nodes, SHORT_NAMES));
        page.heading(
            Tone::Heading,
            format!("DaemonSet {} skips {nodes} ({names}): {}.", skipped.daemon_set, skipped.reason),
        );
    }
    page.more(report.skipped_nodes.len(), page.limit(SHORT_LIST));
    usage(page, &report.nodes);
    let skipped: Vec<_> = report.skipped.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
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

fn disruptions(page: &mut Page, report: &Report) {
    if !report.evictions.is_empty() {
        page.heading(Tone::Heading, "Evicted:");
        let rows = report.evictions.iter().map(|e| {
            let none = || e.no_replacement.map_or("Pending".into(), |why| format!("none: {why}"));
            let (cause, next) = (
                format!("{:?}", e.cause).to_lowercase(),
                e.replacement_node.as_ref().map_or_else(none, ToString::to_string),
            );
            vec![
                format!("{}/{}", e.namespace, e.name),
                e.node.to_string(),
                cause,
                format!("{}s", e.after_seconds),
                next,
            ]
        });
        page.table(&["POD", "FROM", "CAUSE", "AFTER", "REPLACEMENT"], rows, SHORT_LIST);
    }
    if !report.blocked.is_empty() {
        page.heading(Tone::Bad, "The drain cannot finish:");
        let rows = report
            .blocked
            .iter()
            .map(|b| vec![format!("{}/{}", b.namespace, b.name), b.node.to_string(), b.budgets.join(", ")]);
        page.table(&["POD", "NODE", "BUDGET"], rows, SHORT_LIST);
    }
}

fn placements(page: &mut Page, report: &Report) {
    let name = |pod: &PodResult| format!("{}/{}", pod.namespace, pod.name);
    let placed: Vec<_> = report.pods.iter().filter_map(|pod| Some((pod, pod.node.as_ref()?))).collect();
    if !placed.is_empty() {
        let columns = if placed.iter().any(|(pod, _)| !pod.victims.is_empty()) { 3 } else { 2 };
        let rows = placed
            .iter()
            .map(|(pod, node)| [name(pod), node.to_string(), pod.victims.join(", ")][..columns].to_vec());
        page.heading(Tone::Heading, "Placed:");
        page.table(&["POD", "NODE", "PREEMPTS"][..columns], rows, SHORT_LIST);
    }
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

fn bar(shares: impl Iterator<Item = Share>) -> String {
    let (used, all) = shares.fold((0, 0), |(used, all), share| {
        (used + i128::from(share.requested), all + i128::from(share.allocatable))
    });
    let percent = used * 100 / all.max(1);
    let filled = ((percent * BAR_WIDTH + 50) / 100).min(BAR_WIDTH);
    format!("{}{} {percent:>3}%", "█".repeat(filled as usize), "░".repeat((BAR_WIDTH - filled) as usize))
}

fn usage(page: &mut Page, nodes: &[NodeUse]) {
    let is_by_node = page.is_wide || nodes.len() <= FEW_NODES;
    let mut groups: BTreeMap<&str, Vec<&NodeUse>> = BTreeMap::new();
    for node in nodes {
        groups
            .entry(if is_by_node { &node.name } else { node.zone.as_deref().unwrap_or("(no zone)") })
            .or_default()
            .push(node);
    }
    let rows = groups.iter().map(|(name, nodes)| {
        let of = |share: fn(&NodeUse) -> Share| bar(nodes.iter().map(|node| share(node)));
        let beside = if is_by_node {
            nodes[0].zone.as_deref().unwrap_or_default().into()
        } else {
            nodes.len().to_string()
        };
        vec![name.to_string(), beside, of(|node| node.cpu), of(|node| node.memory), of(|node| node.pods)]
    });
    if !nodes.is_empty() {
        let [first, second] = if is_by_node { ["NODE", "ZONE"] } else { ["ZONE", "NODES"] };
        page.heading(Tone::Heading, "Requested:");
        page.table(&[first, second, "CPU", "MEMORY", "PODS"], rows, SHORT_LIST);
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
    if !answer.runs_out.is_empty() {
        page.heading(Tone::Heading, "What runs out first:");
        page.table(
            &["NODES", "REASON"],
            answer.runs_out.iter().map(|s| vec![s.nodes.to_string(), s.reason.clone()]),
            SHORT_LIST,
        );
    }
    if let Some(message) = &answer.message {
        page.heading(Tone::Heading, "The next would be Pending:");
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
}
