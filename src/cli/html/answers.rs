//! The pages of `simulate`, `check`, `plan` and `explain --all`.

use super::{Block, Document, Section, Stuck};
use crate::cli::plan::Account;
use crate::cli::render::{self, Page, Tone};
use crate::simulate::check::Check;
use crate::simulate::explain::Triage;
use crate::simulate::{Comparison, Report};

fn figures<const N: usize>(counts: [(&'static str, usize); N]) -> Vec<(&'static str, String)> {
    counts.into_iter().map(|(name, count)| (name, count.to_string())).collect()
}

fn leftovers(report: &Report) -> Section {
    let rows = report.blocked.iter().chain(&report.returned).map(|pod| {
        let fix = pod.trouble.fix.clone().unwrap_or_default();
        vec![format!("{}/{}", pod.namespace, pod.name), pod.node.to_string(), pod.trouble.cause.clone(), fix]
    });
    let header = vec!["Pod", "Node", "Why it stays", "Fix"];
    Section::new("The drain cannot finish", [Block::Table { header, rows: rows.collect() }])
}

fn evictions(report: &Report) -> Section {
    let rows = report.evictions.iter().map(|eviction| {
        let next = match (&eviction.replacement_node, eviction.no_replacement) {
            (Some(node), _) => node.to_string(),
            (None, Some(why)) => format!("none: {why}"),
            (None, None) => "Pending".into(),
        };
        let pod = format!("{}/{}", eviction.namespace, eviction.name);
        vec![pod, eviction.node.to_string(), render::simulation::cause(eviction), next]
    });
    let header = vec!["Pod", "From", "Cause", "Replacement"];
    Section::new("Evictions", [Block::Table { header, rows: rows.collect() }])
}

pub fn simulation(report: &Report, map: Comparison) -> Document {
    let ((tone, verdict), summary) = (render::simulation::headline(report), &report.summary);
    let mut page = Document::new("simulate", tone, verdict);
    page.figures = figures([
        ("Pods placed", summary.placed),
        ("Pending", summary.pending),
        ("Evicted", summary.evicted),
        ("Lost", summary.lost),
        ("Nodes", report.nodes.len()),
    ]);
    page.map = Some(map);
    page.stuck = report.workloads.iter().filter_map(|result| Stuck::of(&result.standing)).collect();
    page.sections.push(leftovers(report));
    page.warn(&report.warnings);
    page.sections.push(evictions(report));
    page.sections.push(Section::new("Notes", [Block::List(report.notes.clone())]));
    page
}

pub fn check(check: &Check, map: Comparison) -> Document {
    let tone = if check.passed { Tone::Good } else { Tone::Bad };
    let mut page = Document::new("check", tone, render::check::verdict(check));
    page.figures = figures([("Problems", check.summary.failures), ("Workloads", check.summary.workloads)]);
    if check.summary.losses > 0 {
        page.figures.push(("Losses tried", check.summary.losses.to_string()));
    }
    page.map = Some(map);
    let brief = Page::new(false);
    for failure in &check.failures {
        let Some(mut stuck) = Stuck::of(&failure.standing) else { continue };
        for circumstance in render::check::circumstances(&brief, failure) {
            stuck.cause += &format!(". {circumstance}");
        }
        page.stuck.push(stuck);
    }
    page.warn(&check.warnings);
    let fine = check.changed.iter().map(|standing| {
        vec![standing.workload.to_string(), format!("{} of {}", standing.running, standing.wanted)]
    });
    let table = Block::Table { header: vec!["Workload", "Pods"], rows: fine.collect() };
    page.sections.push(Section::new("These end as they should", [table]));
    page.sections
        .push(Section::new("Notes", render::check::closing_remarks(check).into_iter().map(Block::Text)));
    page
}

pub fn triage(triage: &Triage, map: Comparison) -> Document {
    let ((tone, verdict), summary) = (render::explanation::triage_headline(triage), &triage.summary);
    let mut page = Document::new("explain --all", tone, verdict);
    page.figures = figures([
        ("Workloads", summary.workloads),
        ("Stuck", summary.stuck),
        ("With no pod running", summary.down),
        ("Pods lacking", summary.lacking_pods),
    ]);
    page.map = Some(map);
    page.stuck = triage.causes.iter().flat_map(|group| &group.workloads).filter_map(Stuck::of).collect();
    page.warn(&triage.warnings);
    page
}

pub fn plan(account: &Account, map: Comparison) -> Document {
    let mut page = Document::new(account.command, account.tone, &account.verdict);
    page.figures.clone_from(&account.figures);
    page.lead.clone_from(&account.remarks);
    page.map = Some(map);
    for table in &account.tables {
        let block = Block::Table { header: table.header.clone(), rows: table.rows.clone() };
        page.sections.push(Section::new(table.heading, [block]));
    }
    page.sections.push(Section::new("Commands", [Block::Code(account.commands.join("\n"))]));
    page.warn(&account.warnings);
    page
}
