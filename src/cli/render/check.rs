//! `check`, as text and as Markdown.

use super::workloads::{tally, warnings};
use super::{Page, SHORT_LIST, SHORT_NAMES, Tone};
use crate::model::{counted, printable};
use crate::simulate::check::{Check, Failure};

const ASSUMED: &str =
    "New pods are assumed to start and become ready. Admission webhooks and autoscalers are not simulated.";

pub fn verdict(check: &Check) -> String {
    let summary = &check.summary;
    let mut verdict = match (summary.failures, summary.losses) {
        (0, 0) => "Passed: the change makes nothing worse".into(),
        (0, 1) => "Passed: every workload keeps its pods after the one loss".into(),
        (0, losses) => format!("Passed: every workload keeps its pods after each of {losses} losses"),
        (failures, _) => format!("Failed: the change causes {}", counted(failures, "problem")),
    };
    if summary.warnings > 0 {
        verdict += &format!(", with {}", counted(summary.warnings, "warning"));
    }
    verdict + "."
}

/// When the failure happens, unless that is simply "after the change".
pub fn circumstances(page: &Page, failure: &Failure) -> Vec<String> {
    let mut lines = Vec::new();
    if !failure.blocked.is_empty() {
        lines.push(format!("Left on the node: {}", page.names(&failure.blocked, SHORT_NAMES)));
    }
    match &failure.losses[..] {
        [] => {}
        [only] => lines.push(format!("After losing {only}")),
        several => lines.push(format!("After losing any one of {}", page.names(several, SHORT_NAMES))),
    }
    if failure.failed_attempts < failure.attempts {
        lines.push(format!(
            "It depends on chance, and happened in {} of {} attempts",
            failure.failed_attempts, failure.attempts
        ));
    }
    lines
}

pub fn closing_remarks(check: &Check) -> Vec<String> {
    let before = check.summary.already_in_trouble;
    let old = (before > 0).then(|| {
        format!(
            "Trouble that was there before is no failure: {} had some. explain --all lists them.",
            counted(before, "workload")
        )
    });
    old.into_iter().chain([ASSUMED.into()]).collect()
}

pub fn check(page: &mut Page, check: &Check) {
    page.heading(if check.passed { Tone::Good } else { Tone::Bad }, verdict(check));
    for failure in &check.failures {
        let Some(trouble) = &failure.standing.trouble else { continue };
        page.line("");
        page.line(format!("{}: {}", tally(&failure.standing), trouble.cause));
        let fix = trouble.fix.iter().map(|fix| format!("Fix: {fix}"));
        for line in fix.chain(circumstances(page, failure)) {
            page.line(format!("  {line}"));
        }
    }
    if !check.changed.is_empty() {
        page.heading(Tone::Heading, "These end as they should:");
        page.lines(check.changed.iter().map(|standing| format!("  {}", tally(standing))), SHORT_LIST);
    }
    warnings(page, &check.warnings);
    page.line("");
    closing_remarks(check).iter().for_each(|remark| page.line(remark));
}

/// Keeps other people's text from being read as Markdown, as HTML or as a mention.
fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for c in printable(text).chars() {
        match c {
            '@' => escaped.push_str("@<!---->"),
            _ if "\\`*_[]<>|~&$#!".contains(c) => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped
}

pub fn check_as_markdown(check: &Check) -> String {
    let (page, mut text) = (Page::new(false), format!("### kube-berth check\n\n**{}**\n", verdict(check)));
    if !check.failures.is_empty() {
        text += "\n| Workload | Pods | Problem | Fix |\n|---|---|---|---|\n";
    }
    for failure @ Failure { standing, .. } in &check.failures {
        let Some(trouble) = &standing.trouble else { continue };
        let problem: Vec<_> =
            [trouble.cause.clone()].into_iter().chain(circumstances(&page, failure)).collect();
        let pods = format!("{} of {}", standing.achieved(), standing.wanted);
        let cells = [
            standing.workload.to_string(),
            pods,
            problem.join(". "),
            trouble.fix.clone().unwrap_or_default(),
        ];
        text += &format!("| {} |\n", cells.map(|cell| escaped(&cell)).join(" | "));
    }
    if !check.warnings.is_empty() {
        text += "\n**Warnings**\n\n";
    }
    for warning in &check.warnings {
        text += &format!("- {}\n", escaped(&warning.text));
    }
    text + &format!("\n<sub>{}</sub>\n", closing_remarks(check).join(" "))
}
