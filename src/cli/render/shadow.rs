//! The text of `shadow`.

use std::time::Duration;

use super::{Page, SHORT_LIST, Tone};
use crate::model::{counted, printable};
use crate::simulate::shadow::{Conclusion, Disagreement, Fidelity, ShadowReport, Tally, Topic};

/// Minor disagreements can be many and alike, so fewer of each sort are shown without `-o wide`.
const SHORT_MINOR_LIST: usize = 5;

/// Such as `2d 3h`, `1h 5m` or `40s`.
fn span(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h {}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

pub fn headline(report: &ShadowReport) -> (Tone, String) {
    let (tone, verdict) = match report.verdict {
        Conclusion::Safe => (Tone::Good, "Safe to swap"),
        Conclusion::Unproven => (Tone::Warning, "Not yet shown to be safe to swap"),
        Conclusion::Unsafe => (Tone::Bad, "Not safe to swap"),
    };
    let bindings = counted(report.tally.bindings() as usize, "binding");
    (tone, format!("{verdict}, judging by {bindings} in {}.", span(report.tally.watched)))
}

/// `3 raced, 1 seen too late`, without those that are 0.
fn listed<'a>(counts: impl IntoIterator<Item = (u64, &'a str)>) -> String {
    let parts =
        counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
    parts.collect::<Vec<_>>().join(", ")
}

pub const VERDICT_HEADER: [&str; 3] = ["Verdict", "Bindings", "Meaning"];

pub fn verdict_rows(Tally { counts, unsure, rules, points_short, .. }: &Tally) -> Vec<Vec<String>> {
    let average = format!("{:.1} points short on average", *points_short as f64 / counts.lower.max(1) as f64);
    let doubts = listed([
        (unsure.raced, "raced"),
        (unsure.late, "seen too late"),
        (unsure.unseen, "needed a kind that is out of sight"),
        (unsure.allowed, "of them on a node that it allows"),
    ]);
    let rows = [
        ("best", counts.best, "kube-berth rates no node higher", String::new()),
        ("lower", counts.lower, "it allows the node, and prefers another", average),
        (
            "refused",
            counts.refused,
            "it forbids the node",
            listed(rules.iter().map(|(rule, count)| (*count, *rule))),
        ),
        ("unsure", counts.unsure, "it cannot tell", doubts),
    ];
    let row = |(verdict, count, meaning, more): (&str, u64, &str, String)| {
        let meaning =
            if count == 0 || more.is_empty() { meaning.into() } else { format!("{meaning}: {more}") };
        vec![verdict.into(), count.to_string(), meaning]
    };
    rows.into_iter().map(row).collect()
}

/// The totals that are not verdicts on bindings.
pub fn other_totals(Tally { pending, evictions, schedulers, .. }: &Tally) -> Vec<String> {
    let by_scheduler: Vec<_> = schedulers.iter().map(|(name, count)| format!("{count} by {name}")).collect();
    let totals = [
        ("Bindings", by_scheduler.join(", ")),
        (
            "Pods left Pending that kube-berth would place",
            listed([
                (pending.turned_away, "turned away"),
                (pending.placed_later, "of them placed later"),
                (pending.overlooked, "overlooked for a while"),
            ]),
        ),
        (
            "Pods evicted",
            listed([
                (evictions.agreed, "as kube-berth would have"),
                (evictions.other_victims, "where it would have chosen others"),
                (evictions.needless, "where it would have evicted none"),
                (evictions.unsure, "unsure"),
            ]),
        ),
    ];
    let said = totals.into_iter().filter(|(_, counts)| !counts.is_empty());
    said.map(|(title, counts)| format!("{title}: {counts}.")).collect()
}

/// The disagreements of each sort, under a heading.
pub fn groups(report: &ShadowReport) -> impl Iterator<Item = (&'static str, &[Disagreement])> {
    let groups = report.disagreements.chunk_by(|a, b| (a.topic, a.is_serious) == (b.topic, b.is_serious));
    groups.map(|group| {
        let heading = match (group[0].topic, group[0].is_serious) {
            (Topic::Refused, _) => "Bindings that kube-berth refuses",
            (Topic::Eviction, true) => "Evictions that kube-berth would not have made",
            (Topic::Eviction, false) => "Evictions for which kube-berth would have chosen other pods",
            (Topic::Pending, true) => "Pods turned away that kube-berth would place",
            (Topic::Pending, false) => "Pods that kube-berth would have placed sooner",
            (Topic::Lower, _) => "Bindings that kube-berth rates lower, widest gap first",
        };
        (heading, group)
    })
}

/// What a reader should know before replaying a disagreement.
pub fn replay_caveat(finding: &Disagreement) -> Option<&'static str> {
    match finding.replay.as_ref().map(|replay| replay.fidelity) {
        Some(Fidelity::Exact) => None,
        Some(Fidelity::SameVerdict) => Some("Its snapshot gives the same verdict, with other numbers."),
        Some(Fidelity::Partial) => Some("Its snapshot is too small to give the same verdict."),
        None => Some("It has no snapshot."),
    }
}

pub fn closing_remarks(report: &ShadowReport) -> Vec<String> {
    let omitted = (report.omitted > 0).then(|| {
        format!("Counted, but not listed: {}.", counted(report.omitted as usize, "more disagreement"))
    });
    let release = format!("Judged by the rules of Kubernetes {}.", report.release);
    omitted.into_iter().chain(report.notes.iter().cloned()).chain([release]).collect()
}

pub fn shadow(page: &mut Page, report: &ShadowReport) {
    let (tone, verdict) = headline(report);
    page.heading(tone, verdict);
    report.reasons.iter().for_each(|reason| page.line(format!("  - {reason}")));
    page.line("");
    page.table(&VERDICT_HEADER, verdict_rows(&report.tally).into_iter(), SHORT_LIST);
    for (position, total) in other_totals(&report.tally).into_iter().enumerate() {
        if position == 0 {
            page.line("");
        }
        page.line(total);
    }
    for (heading, group) in groups(report) {
        let (tone, short) =
            if group[0].is_serious { (Tone::Bad, SHORT_LIST) } else { (Tone::Heading, SHORT_MINOR_LIST) };
        page.heading(tone, format!("{heading}:"));
        for finding in group.iter().take(page.limit(short)) {
            page.line(format!("  {}", finding.sentence()));
            // A command that was wrapped could not be pasted.
            page.text.extend(finding.command.iter().map(|command| format!("    {}\n", printable(command))));
            replay_caveat(finding).into_iter().for_each(|caveat| page.line(format!("    {caveat}")));
        }
        // A run cannot be repeated with -o wide, so this points to what is still to be had.
        if group.len() > page.limit(short) {
            page.line(format!(
                "  ... and {} more, whose snapshots are in the same folder",
                group.len() - short
            ));
        }
    }
    page.line("");
    closing_remarks(report).iter().for_each(|remark| page.line(remark));
}
