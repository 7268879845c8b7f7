//! The page of `shadow`.

use super::{Block, Document, Section};
use crate::cli::render::shadow::{
    VERDICT_HEADER, closing_remarks, groups, headline, other_totals, replay_caveat, verdict_rows,
};
use crate::simulate::shadow::{Disagreement, ShadowReport};
use crate::simulate::{Comparison, Layout};

fn row(finding: &Disagreement) -> Vec<String> {
    let replay: Vec<_> = finding.command.as_deref().into_iter().chain(replay_caveat(finding)).collect();
    let time = finding.time.map(|time| format!("{time:.0}")).unwrap_or_default();
    vec![format!("{}/{}", finding.namespace, finding.name), finding.detail.clone(), time, replay.join(" # ")]
}

pub fn shadow(report: &ShadowReport, layout: Layout) -> Document {
    let ((tone, verdict), tally) = (headline(report), &report.tally);
    let mut page = Document::new("shadow", tone, verdict);
    let counts = &tally.counts;
    let figures = [
        ("Best", counts.best),
        ("Lower", counts.lower),
        ("Refused", counts.refused),
        ("Unsure", counts.unsure),
    ];
    page.figures = figures.into_iter().map(|(name, count)| (name, count.to_string())).collect();
    let caption = Some("The cluster when the run ended.".into());
    page.map = Some(Comparison { before: None, after: layout, caption });
    page.sections.push(Section::new("Why", [Block::List(report.reasons.clone())]));
    let verdicts = Block::Table { header: VERDICT_HEADER.into(), rows: verdict_rows(tally) };
    page.sections.push(Section::new("Totals", [verdicts, Block::List(other_totals(tally))]));
    for (heading, group) in groups(report) {
        let header = vec!["Pod", "What happened", "When", "Replay"];
        page.sections
            .push(Section::new(heading, [Block::Table { header, rows: group.iter().map(row).collect() }]));
    }
    page.sections.push(Section::new("Notes", closing_remarks(report).into_iter().map(Block::Text)));
    page
}
