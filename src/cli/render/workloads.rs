//! What every answer has in common: workloads in trouble, and warnings.

use std::collections::BTreeMap;

use super::{Page, SHORT_LIST, Tone};
use crate::simulate::{Doubt, Standing, Warning};

/// Such as `Deployment shop/web 16 of 24`.
pub(super) fn tally(standing: &Standing) -> String {
    format!("{} {} of {}", standing.workload, standing.achieved(), standing.wanted)
}

/// A workload's counts and cause on one line, and its fix on the next.
pub(super) fn trouble(page: &mut Page, standing: &Standing) {
    let Some(trouble) = &standing.trouble else { return };
    page.line(format!("  {}: {}", tally(standing), trouble.cause));
    if let Some(fix) = &trouble.fix {
        page.line(format!("    Fix: {fix}"));
    }
}

/// Tells of the first few in full. The rest are named under their reasons, so that none is hidden.
pub(super) fn every_trouble(page: &mut Page, standings: &[&Standing]) {
    let (told, named) = standings.split_at(standings.len().min(page.limit(SHORT_LIST)));
    told.iter().for_each(|standing| trouble(page, standing));
    let mut by_reason: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for standing in named {
        by_reason
            .entry(standing.trouble.as_ref().map(|trouble| trouble.reason.heading()))
            .or_default()
            .push(tally(standing));
    }
    for (heading, tallies) in by_reason {
        page.line(format!("  {}, in these too (-o wide gives each cause):", heading.unwrap_or_default()));
        tallies.iter().for_each(|tally| page.line(format!("    {tally}")));
    }
}

pub(super) fn warnings(page: &mut Page, warnings: &[Warning]) {
    if warnings.is_empty() {
        return;
    }
    page.heading(Tone::Warning, "Warnings:");
    for alike in warnings.chunk_by(|a, b| a.reason == b.reason) {
        let is_outage = alike[0].reason == Doubt::AllAtOnce;
        page.lines(
            alike.iter().map(|warning| format!("  - {}", warning.text)),
            if is_outage { usize::MAX } else { SHORT_LIST },
        );
    }
}
