//! The verdict on each binding.

use std::sync::Arc;
use std::time::Duration;

use super::appraisal::{Appraisal, Gap, Objection, appraise};
use super::archive::Version;
use super::excerpt::device_claims;
use super::findings::{Disagreement, Topic};
use super::history::Window;
use super::races::Decision;
use super::replay::{Fidelity, Replay, Scene};
use super::report::Doubt;
use super::waiter::Waiter;
use super::{LAG, LONGEST_BINDING, Shadow, Sight};
use crate::engine::Engine;
use crate::model::{Change, Key, Kind, Object, Pod, Str, counted};

/// How many suspects may hold a replay at once. Any more are still judged and counted.
const MAX_OPEN_REPLAYS: usize = 128;

/// A binding that we disagree with. It is held for [`LAG`], in case news of a race is still on its way.
pub(super) struct Suspect {
    decision: Decision,
    charge: Charge,
    time: Option<jiff::Timestamp>,
    /// It is made at once, since the state moves on. There is none if the findings have no room for it.
    replay: Option<Replay>,
}

enum Charge {
    Lower(Gap),
    Refused { objections: Vec<Objection>, instead: Option<Str> },
}

impl Charge {
    /// How well a replay's appraisal bears the charge out.
    fn compare(&self, replayed: &Appraisal) -> Fidelity {
        match (self, replayed) {
            (Self::Lower(gap), Appraisal::Lower(again)) => Fidelity::of(true, gap.points == again.points),
            (Self::Refused { objections, .. }, Appraisal::Refused { objections: again, .. }) => {
                let is_repeated = |one: &Objection| again.iter().any(|other| other.plugin == one.plugin);
                Fidelity::of(objections.iter().all(is_repeated), objections == again)
            }
            _ => Fidelity::Partial,
        }
    }
}

impl Shadow {
    /// Counts a pod that already had a node when we first saw it.
    pub(super) fn count_unseen_binding(&mut self, pod: &Pod) {
        // A watch that works shows every pod before its binding, so this one was created with its node.
        if self.sight == Sight::Live {
            self.tally.pinned += 1;
        } else {
            self.tally.count_binding(pod);
            self.tally.count_unsure(Doubt::Late, false);
        }
    }

    /// Judges a binding that the engine has not been told of yet.
    pub(super) fn judge_binding(&mut self, pod: &Arc<Pod>, node: &Str, waiter: &Waiter, now: Duration) {
        self.tally.count_binding(pod);
        if self.sight != Sight::Live {
            return self.tally.count_unsure(Doubt::Late, false);
        }
        self.tally.limited += u64::from(self.engine.why_limited(&pod.key, now).is_some());
        let allocated = self.rewind_allocations(pod, now);
        let is_late = waiter.was_seen_late(now);
        match appraise(&mut self.engine, pod, node) {
            Appraisal::Best => self.tally.counts.best += 1,
            Appraisal::Contested => self.tally.count_unsure(Doubt::Raced, false),
            Appraisal::Unseen => self.tally.count_unsure(Doubt::Unseen, false),
            Appraisal::Lower(_) if is_late => self.tally.count_unsure(Doubt::Late, true),
            Appraisal::Refused { .. } if is_late => self.tally.count_unsure(Doubt::Late, false),
            Appraisal::Lower(gap) => self.suspect(pod, node, waiter, Charge::Lower(gap), now),
            Appraisal::Refused { objections, instead } => {
                self.suspect(pod, node, waiter, Charge::Refused { objections, instead }, now);
            }
        }
        for version in allocated {
            self.put_claim(version.object.id().1, Some(version), now);
        }
    }

    /// Takes back the devices that the other scheduler has just given the pod, and returns the claims as they were
    /// with them. Otherwise only that scheduler's node could be feasible, and every such binding would be `best`.
    fn rewind_allocations(&mut self, pod: &Pod, now: Duration) -> Vec<Version> {
        let devices = &self.engine.state().devices;
        let named = device_claims(pod).filter_map(|key| {
            let claim = devices.claims().get(&key)?;
            let is_own = claim.reserved_for.iter().all(|consumer| *consumer == pod.uid);
            let before = self.archive.unallocated.get(&key).filter(|_| is_own)?;
            Some((Arc::clone(claim), Some(before.clone())))
        });
        let made = devices.extended_claims_of(pod).map(|claim| (Arc::clone(claim), None));
        let mut allocated = Vec::new();
        for (claim, before) in named.chain(made).collect::<Vec<_>>() {
            let json = self.archive.get(Kind::ResourceClaim, &claim.key).cloned();
            self.put_claim(claim.key.clone(), before, now);
            allocated.push(Version { object: Object::DeviceClaim(claim), json });
        }
        allocated
    }

    fn put_claim(&mut self, key: Key, version: Option<Version>, now: Duration) {
        let (change, json) = match version {
            Some(Version { object, json }) => (Change::Upsert(object), json),
            None => (Change::Remove(Kind::ResourceClaim, key.clone()), None),
        };
        self.engine.apply(change, now);
        self.archive.set(Kind::ResourceClaim, key, json);
    }

    fn suspect(&mut self, pod: &Arc<Pod>, node: &Str, waiter: &Waiter, charge: Charge, now: Duration) {
        let window = Window::new(waiter.arrival, self.history.moment(now), LONGEST_BINDING);
        let time = self.options.wall_clock.map(|read| read());
        let mut suspect = Suspect { decision: self.decision(pod, node, window), charge, time, replay: None };
        let Some(finding) = self.confirm(&suspect) else { return self.count_raced(&suspect) };
        let open_replays = self.suspects.iter().filter(|other| other.replay.is_some()).count();
        if open_replays < MAX_OPEN_REPLAYS && self.findings.wants(&finding) {
            // A refusal is about one node, so the node that we would have chosen need not be in its replay.
            let ours = finding.our_node.iter().filter(|_| finding.topic == Topic::Lower);
            let scene = Scene {
                engine: &self.engine,
                archive: &self.archive,
                pod,
                kin: &suspect.decision.kin,
                nodes: [node].into_iter().chain(ours).cloned().collect(),
                is_refusal: finding.topic == Topic::Refused,
            };
            let check = |engine: &mut Engine, pod: &Pod| suspect.charge.compare(&appraise(engine, pod, node));
            suspect.replay = scene.replay(&self.options, check);
        }
        self.suspects.push_back(suspect);
    }

    /// The disagreement, unless a race that is known by now could account for it.
    fn confirm(&self, Suspect { decision, charge, .. }: &Suspect) -> Option<Disagreement> {
        let (node, about) = (&decision.node, |topic| self.disagreement(topic, &decision.pod));
        let finding = match charge {
            Charge::Lower(gap) if self.may_have_swayed(decision, Some(&gap.best)) => return None,
            Charge::Lower(gap) => {
                let leads: Vec<_> =
                    gap.plugins.iter().map(|(plugin, lead)| format!("{} +{lead}", plugin.name())).collect();
                let points = counted(gap.points.unsigned_abs() as usize, "point");
                Disagreement {
                    rule: gap.plugins.first().map(|(plugin, _)| plugin.name()),
                    points: Some(gap.points),
                    our_node: Some(gap.best.clone()),
                    detail: format!("went to {node}, {points} short of {} ({})", gap.best, leads.join(", ")),
                    ..about(Topic::Lower)
                }
            }
            Charge::Refused { objections, instead } => {
                let objection = objections.iter().find(|objection| !self.excuses(decision, objection))?;
                Disagreement {
                    is_serious: true,
                    rule: Some(objection.rule()),
                    our_node: instead.clone(),
                    detail: format!("went to {node}, which {} refuses: {}", objection.rule(), objection.text),
                    ..about(Topic::Refused)
                }
            }
        };
        Some(Disagreement { node: Some(node.clone()), ..finding })
    }

    fn count_raced(&mut self, suspect: &Suspect) {
        self.tally.count_unsure(Doubt::Raced, matches!(suspect.charge, Charge::Lower(_)));
    }

    pub(super) fn conclude_suspects(&mut self, now: Duration) {
        while let Some(suspect) =
            self.suspects.pop_front_if(|suspect| suspect.decision.window.until.at + LAG <= now)
        {
            // With a watch down, the news that would excuse it may never have come.
            match self.confirm(&suspect).filter(|_| self.sight == Sight::Live) {
                None => self.count_raced(&suspect),
                Some(finding) => {
                    self.tally.count_disagreement(&finding);
                    self.findings.add(Disagreement { time: suspect.time, replay: suspect.replay, ..finding });
                }
            }
        }
    }
}
