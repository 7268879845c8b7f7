//! `explain`, as text.

use super::workloads::{every_trouble, warnings};
use super::{Page, SHORT_LIST, SHORT_NAMES, Tone};
use crate::model::counted;
use crate::simulate::GangStatus;
use crate::simulate::explain::{Explanation, Status, Triage};

const SHORT_GROUPS: usize = 8;
const SHORT_RANKING: usize = 5;

fn verdict(page: &mut Page, answer: &Explanation) {
    let (pod, nodes) = (format!("{}/{}", answer.namespace, answer.name), counted(answer.total_nodes, "node"));
    let pod = answer
        .running_on
        .as_ref()
        .map_or(pod.clone(), |node| format!("{pod} is running on {node}. Placed again, it"));
    let others = answer.feasible_nodes - answer.feasible.len();
    let (tone, text) = match (answer.status, &answer.only_node) {
        _ if !answer.exists => {
            let subject = answer.owner.as_ref().map_or(pod, ToString::to_string);
            (Tone::Bad, format!("{subject} lacks {}.", counted(answer.replicas, "pod")))
        }
        (Status::Fits, Some(node)) if answer.feasible.is_empty() => {
            (Tone::Bad, format!("{pod} does not fit {node}, and fits {}.", counted(others, "other node")))
        }
        (Status::Fits, Some(node)) => {
            (Tone::Good, format!("{pod} fits {node}, and {}.", counted(others, "other node")))
        }
        (Status::Fits, None) => (Tone::Good, format!("{pod} fits on {} of {nodes}.", answer.feasible_nodes)),
        (Status::Preempts, _) => {
            let (node, victims) = (
                answer.nominated_node.as_deref().unwrap_or_default(),
                page.names(&answer.victims, SHORT_LIST),
            );
            (Tone::Heading, format!("{pod} fits on {node} once it has preempted {victims}."))
        }
        (Status::Gated, _) => (
            Tone::Bad,
            format!("{pod} is not being tried: {}", answer.message.as_deref().unwrap_or_default()),
        ),
        (Status::Pending, _) if answer.feasible_nodes > 0 => (Tone::Bad, format!("{pod} is Pending.")),
        (Status::Pending, _) if answer.running_on.is_some() => {
            (Tone::Bad, format!("{pod} would be Pending: 0 of {nodes} can take it."))
        }
        (Status::Pending, _) => (Tone::Bad, format!("{pod} is Pending: 0 of {nodes} can take it.")),
    };
    page.heading(tone, text);
    if answer.status != Status::Pending {
        return;
    }
    if let Some(owner) = answer.owner.as_ref().filter(|_| answer.exists && answer.replicas > 1) {
        page.line(format!("It is one of {} that {owner} lacks.", answer.replicas));
    }
    answer.cause.iter().for_each(|cause| page.line(format!("Cause: {cause}")));
    answer.advice.iter().for_each(|advice| page.line(format!("Fix: {advice}")));
    if let Some(message) = answer.message.as_ref().filter(|_| page.is_wide && answer.message != answer.cause)
    {
        page.line(message);
    }
}

fn fixes(page: &mut Page, answer: &Explanation) {
    if !answer.fixes.is_empty() {
        let all_work = answer.fixes.iter().all(|fix| fix.places >= answer.replicas);
        let heading = match (all_work, answer.replicas) {
            (true, 1) => "Each of these was tried on a copy of the cluster, and works:".into(),
            (true, all) => {
                format!("Each of these was tried on a copy of the cluster, and works for all {all}:")
            }
            (false, _) => "Each of these was tried on a copy of the cluster:".into(),
        };
        page.heading(Tone::Good, heading);
    }
    for (number, fix) in answer.fixes.iter().enumerate() {
        let target = if answer.replicas == 1 && !fix.node.is_empty() {
            format!(" (goes to {})", fix.node)
        } else {
            String::new()
        };
        page.line(format!("  {}. {}{target}", number + 1, fix.describe(answer.replicas)));
        // A patch is for pasting, so it is never wrapped.
        let (patch, width) =
            (fix.patch.iter().flat_map(|patch| patch.lines()).collect::<Vec<_>>(), page.width.take());
        page.lines(patch.iter().map(|line| format!("       {line}")), SHORT_LIST);
        page.width = width;
    }
}

pub fn explanation(page: &mut Page, answer: &Explanation) {
    let mut speaks_of_pod = true;
    if let Some(gang) = &answer.gang {
        super::gang::gang(page, gang);
        // While its gang has yet to start, the pod's own account adds something only if it fits nowhere by itself.
        let is_stuck_alone = answer.feasible_nodes == 0 && answer.status == Status::Pending;
        speaks_of_pod =
            gang.status == GangStatus::Running || answer.status == Status::Gated || is_stuck_alone;
    }
    if !speaks_of_pod {
        answer.queue.iter().for_each(|outlook| super::queues::outlook(page, outlook));
        return warnings(page, &answer.warnings);
    }
    verdict(page, answer);
    answer.queue.iter().for_each(|outlook| super::queues::outlook(page, outlook));
    fixes(page, answer);
    if !answer.hints.is_empty() {
        page.heading(Tone::Heading, "Possible mistakes:");
        page.lines(answer.hints.iter().map(|hint| format!("  - {} [{}]", hint.text, hint.id)), SHORT_LIST);
    }
    if answer.status == Status::Fits || page.is_wide {
        ranking(page, answer);
    }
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
    warnings(page, &answer.warnings);
    page.heading(Tone::Faint, format!("Judged by the rules of Kubernetes {}.", answer.release));
}

pub fn triage_headline(answer: &Triage) -> (Tone, String) {
    let summary = &answer.summary;
    let all = counted(summary.workloads, "workload");
    if summary.stuck == 0 {
        return (Tone::Good, format!("Nothing is stuck, among {all}."));
    }
    let (stuck, lacking) = (summary.stuck, counted(summary.lacking_pods, "pod"));
    (Tone::Bad, format!("Stuck: {stuck} of {all}, lacking {lacking}; {} with none running.", summary.down))
}

pub fn triage(page: &mut Page, answer: &Triage) {
    let (tone, text) = triage_headline(answer);
    page.heading(tone, text);
    for group in &answer.causes {
        page.heading(Tone::Heading, format!("{} [{}]", group.reason.heading(), group.reason.name()));
        every_trouble(page, &group.workloads.iter().collect::<Vec<_>>());
    }
    warnings(page, &answer.warnings);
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
