//! `explain`, as text.

use super::{Page, SHORT_LIST, SHORT_NAMES, Tone};
use crate::model::counted;
use crate::simulate::explain::{Explanation, Status};

const SHORT_GROUPS: usize = 8;
const SHORT_RANKING: usize = 5;

pub fn explanation(page: &mut Page, answer: &Explanation) {
    let (pod, total) = (format!("{}/{}", answer.namespace, answer.name), answer.total_nodes);
    let pod = answer
        .running_on
        .as_ref()
        .map_or(pod.clone(), |node| format!("{pod} is running on {node}. Placed again, it"));
    match answer.status {
        Status::Fits => page.heading(
            Tone::Good,
            format!("{pod} fits on {} of {}.", answer.feasible.len(), counted(total, "node")),
        ),
        Status::Preempts => {
            let (node, victims) = (
                answer.nominated_node.as_deref().unwrap_or_default(),
                page.names(&answer.victims, SHORT_LIST),
            );
            page.heading(Tone::Heading, format!("{pod} fits on {node} once it has preempted {victims}."));
        }
        Status::Gated => page.heading(
            Tone::Bad,
            format!("{pod} is not being tried: {}", answer.message.as_deref().unwrap_or_default()),
        ),
        Status::Pending => {
            page.heading(
                Tone::Bad,
                format!("{pod} is Pending: 0 of {} can take it.", counted(total, "node")),
            );
            if page.is_wide || answer.failures.is_empty() {
                page.line(answer.message.as_deref().unwrap_or_default());
            }
        }
    }
    ranking(page, answer);
    for group in answer.failures.iter().take(page.limit(SHORT_GROUPS)) {
        let sample = group
            .nodes
            .first()
            .filter(|_| group.is_sample)
            .map(|first| format!("; the closest is {first}"))
            .unwrap_or_default();
        page.heading(
            Tone::Heading,
            format!(
                "{} ({}){sample}",
                counted(group.nodes.len(), "node"),
                page.names(&group.nodes, SHORT_NAMES)
            ),
        );
        page.lines(group.details.iter().map(|detail| format!("  - {detail}")), SHORT_GROUPS);
    }
    page.more(answer.failures.len(), page.limit(SHORT_GROUPS));
    if !answer.hints.is_empty() {
        page.heading(Tone::Heading, "Possible mistakes:");
        page.lines(answer.hints.iter().map(|hint| format!("  - {} [{}]", hint.text, hint.id)), SHORT_LIST);
    }
    if !answer.fixes.is_empty() {
        page.heading(Tone::Good, "Each of these was tried on a copy of the cluster, and works:");
    }
    for (number, fix) in answer.fixes.iter().enumerate() {
        page.line(format!("  {}. {} (goes to {})", number + 1, fix.steps.join(", and "), fix.node));
        let patch: Vec<_> = fix.patch.iter().flat_map(|patch| patch.lines()).collect();
        page.lines(patch.iter().map(|line| format!("       {line}")), SHORT_LIST);
    }
}

fn ranking(page: &mut Page, answer: &Explanation) {
    let Some(best) = answer.feasible.first() else { return };
    let short = |plugin: &'static str| plugin.trim_start_matches("NodeResources");
    let header: Vec<_> =
        ["NODE", "TOTAL"].into_iter().chain(best.scores.keys().map(|plugin| short(plugin))).collect();
    let rows = answer.feasible.iter().map(|node| {
        [node.node.to_string(), node.total.to_string()]
            .into_iter()
            .chain(node.scores.values().map(i64::to_string))
            .collect()
    });
    page.heading(Tone::Heading, "Best nodes, with weighted scores:");
    page.table(&header, rows, SHORT_RANKING);
}
