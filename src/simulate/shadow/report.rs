//! The totals, and what they say about a swap. Its JSON form is a stable interface.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Serialize, Serializer};

use super::{Disagreement, Shadow, Sight, Topic};
use crate::model::{Kind, Pod, Str, Visibility, counted};

/// With fewer sure verdicts than this, a rule that differs for one pod in thirty could well have gone unseen.
const ENOUGH_BINDINGS: u64 = 100;
/// The most bindings that may be left without knowing whether we allow them, and the most time without sight.
const TOLERATED_PERCENT: u64 = 5;
/// Anyone who creates a pod chooses its `schedulerName`, so only this many are counted by name.
const MAX_SCHEDULERS: usize = 32;

/// The verdicts on bindings.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Counts {
    pub best: u64,
    pub lower: u64,
    pub refused: u64,
    pub unsure: u64,
}

/// Why a verdict is unsure.
pub(super) enum Doubt {
    Raced,
    Late,
    Unseen,
}

/// The unsure verdicts, by their [`Doubt`].
#[derive(Clone, Debug, Default, Serialize)]
pub struct Unsure {
    pub raced: u64,
    pub late: u64,
    pub unseen: u64,
    /// How many of all these were on a node that we allow, so that only its rank is in doubt.
    pub allowed: u64,
}

/// The pods that were left Pending although we would have placed them.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LeftPending {
    /// The scheduler tried them while they had room.
    pub turned_away: u64,
    /// How many of those went later to a node that we had found for them.
    pub placed_later: u64,
    /// They had room for a while, and the scheduler is not known to have tried them in that time.
    pub overlooked: u64,
}

/// The victims of the other scheduler's preemptions, by what we would have done.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Evictions {
    pub agreed: u64,
    pub other_victims: u64,
    pub needless: u64,
    pub unsure: u64,
}

/// Everything that has been counted. No number in it ever falls.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    pub counts: Counts,
    pub unsure: Unsure,
    /// The sum over the `lower` bindings.
    pub points_short: u64,
    /// The refused bindings, by rule.
    pub rules: BTreeMap<&'static str, u64>,
    pub pending: LeftPending,
    pub evictions: Evictions,
    /// The bindings, by scheduler.
    pub schedulers: BTreeMap<Str, u64>,
    /// The pods that were created with a node, and so had no verdict.
    pub pinned: u64,
    pub gang_members: u64,
    /// The bindings of pods that their team's queue would have held back.
    pub limited: u64,
    #[serde(rename = "watchedSeconds", serialize_with = "seconds")]
    pub watched: Duration,
    /// The time during which a watch was down.
    #[serde(rename = "blindSeconds", serialize_with = "seconds")]
    pub blind: Duration,
}

fn seconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(duration.as_secs())
}

fn many(count: u64, noun: &str) -> String {
    counted(count as usize, noun)
}

impl Tally {
    pub(super) fn count_binding(&mut self, pod: &Pod) {
        self.gang_members += u64::from(pod.gang.is_some());
        if self.schedulers.len() < MAX_SCHEDULERS || self.schedulers.contains_key(&pod.scheduler_name) {
            *self.schedulers.entry(pod.scheduler_name.clone()).or_default() += 1;
        }
    }

    pub(super) fn count_unsure(&mut self, doubt: Doubt, is_allowed: bool) {
        self.counts.unsure += 1;
        self.unsure.allowed += u64::from(is_allowed);
        match doubt {
            Doubt::Raced => self.unsure.raced += 1,
            Doubt::Late => self.unsure.late += 1,
            Doubt::Unseen => self.unsure.unseen += 1,
        }
    }

    pub(super) fn count_disagreement(&mut self, finding: &Disagreement) {
        let victims = finding.victims.len() as u64;
        match (finding.topic, finding.is_serious) {
            (Topic::Lower, _) => {
                self.counts.lower += 1;
                self.points_short += finding.points.unwrap_or(0).unsigned_abs();
            }
            (Topic::Refused, _) => {
                self.counts.refused += 1;
                *self.rules.entry(finding.rule.unwrap_or_default()).or_default() += 1;
            }
            (Topic::Pending, true) => self.pending.turned_away += 1,
            (Topic::Pending, false) => self.pending.overlooked += 1,
            (Topic::Eviction, true) => self.evictions.needless += victims,
            (Topic::Eviction, false) => self.evictions.other_victims += victims,
        }
    }

    pub fn bindings(&self) -> u64 {
        let Counts { best, lower, refused, unsure } = self.counts;
        best + lower + refused + unsure
    }

    /// The ways in which a swap would change what the cluster's rules allow.
    fn objections(&self) -> Vec<String> {
        let rules: Vec<_> = self.rules.keys().copied().collect();
        let (refused, needless) = (self.counts.refused, self.evictions.needless);
        let turned_away = self.pending.turned_away.saturating_sub(self.pending.placed_later);
        let all = [
            (
                refused,
                format!("kube-berth would have refused {} ({}).", many(refused, "binding"), rules.join(", ")),
            ),
            (
                turned_away,
                format!(
                    "kube-berth would have placed {} that the scheduler turned away, perhaps by a rule that it lacks.",
                    many(turned_away, "pod")
                ),
            ),
            (
                needless,
                format!(
                    "The scheduler evicted {} where kube-berth would have evicted none.",
                    many(needless, "pod")
                ),
            ),
        ];
        all.into_iter().filter(|(count, _)| *count > 0).map(|(_, text)| text).collect()
    }

    /// The ways in which the evidence is too thin.
    fn gaps(&self) -> Vec<String> {
        let (total, unsure) = (self.bindings(), self.counts.unsure);
        let (sure, unknown) = (total - unsure, unsure - self.unsure.allowed);
        let is_much = |part: u64, whole: u64| part * 100 > whole * TOLERATED_PERCENT;
        let Evictions { agreed, other_victims, needless, unsure: unsure_evictions } = self.evictions;
        let mut gaps = Vec::new();
        if sure < ENOUGH_BINDINGS {
            gaps.push(format!(
                "{} had a sure verdict, and it takes {ENOUGH_BINDINGS}.",
                many(sure, "binding")
            ));
        }
        if self.limited > 0 {
            gaps.push(format!(
                "kube-berth's queues would have held back {}.",
                many(self.limited, "bound pod")
            ));
        }
        if unsure > sure {
            gaps.push(format!("Most verdicts are unsure: {unsure} of {total}."));
        }
        if is_much(unknown, total) {
            gaps.push(format!(
                "For {unknown} of {total} bindings, it is not known whether kube-berth allows the node."
            ));
        }
        if unsure_evictions > agreed + other_victims + needless {
            gaps.push(format!("Most evictions could not be judged: {unsure_evictions} of them."));
        }
        if is_much(self.blind.as_secs(), (self.watched + self.blind).as_secs()) {
            gaps.push(format!("A watch was down for {}.", many(self.blind.as_secs(), "second")));
        }
        gaps
    }
}

/// Whether it is safe to swap.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Conclusion {
    Safe,
    /// Nothing serious was seen, but too little was.
    Unproven,
    Unsafe,
}

/// The answer of `shadow`.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ShadowReport {
    pub verdict: Conclusion,
    /// Why it is not `safe`, the gravest first.
    pub reasons: Vec<String>,
    /// What the run did not show, whatever the verdict.
    pub notes: Vec<String>,
    /// The release of kube-scheduler whose rules were followed.
    pub release: String,
    #[serde(flatten)]
    pub tally: Tally,
    /// The serious ones first.
    pub disagreements: Vec<Disagreement>,
    /// How many more were counted, and not kept.
    pub omitted: u64,
}

impl Shadow {
    /// The verdict, and its reasons.
    pub fn conclusion(&self) -> (Conclusion, Vec<String>) {
        let (objections, mut gaps) = (self.tally.objections(), self.tally.gaps());
        if self.sight == Sight::Starting {
            gaps.insert(0, "The cluster was never read in full.".into());
        }
        let open_questions = self.waiting.values().filter(|waiter| waiter.is_open_question()).count();
        if open_questions > 0 {
            let pods = counted(open_questions, "Pending pod");
            gaps.push(format!(
                "There is room for {pods}, and the scheduler may take five minutes to look again."
            ));
        }
        if self.has_extenders {
            gaps.push("The configuration's extenders were not called.".into());
        }
        let features = &self.engine.state().features;
        for kind in Kind::ALL.iter().filter(|kind| features.visibility(**kind) == Visibility::Forbidden) {
            gaps.push(format!("Watching {} is forbidden.", kind.label()));
        }
        gaps.extend(features.release.caveat().map(|caveat| caveat + "."));
        let conclusion = match (objections.is_empty(), gaps.is_empty()) {
            (false, _) => Conclusion::Unsafe,
            (true, false) => Conclusion::Unproven,
            (true, true) => Conclusion::Safe,
        };
        (conclusion, [objections, gaps].concat())
    }

    fn notes(&self) -> Vec<String> {
        let Tally { counts, unsure, evictions, gang_members, .. } = &self.tally;
        let mut notes = vec!["This covers only the pods that were scheduled while it watched.".to_owned()];
        if counts.unsure > unsure.allowed {
            let bindings = many(counts.unsure - unsure.allowed, "unsure binding");
            notes.push(format!("{bindings} may have been on a node that kube-berth refuses."));
        }
        if evictions.agreed + evictions.other_victims + evictions.needless == 0 {
            notes.push("No preemption was judged.".into());
        }
        if *gang_members > 0 {
            let members = many(*gang_members, "member");
            notes.push(format!(
                "Gangs were judged a pod at a time ({members}), and not on whether they started whole."
            ));
        }
        notes
    }

    pub fn report(&self) -> ShadowReport {
        let (verdict, reasons) = self.conclusion();
        let disagreements: Vec<_> = self.findings.all().cloned().collect();
        ShadowReport {
            verdict,
            reasons,
            notes: self.notes(),
            release: self.engine.state().features.release.followed().to_string(),
            tally: self.tally.clone(),
            omitted: self.findings.total - disagreements.len() as u64,
            disagreements,
        }
    }
}
