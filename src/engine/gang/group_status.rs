//! Works out the status of each PodGroup. Some operators create no pod until it has a certain phase.

use std::sync::Arc;
use std::time::Duration;

use super::Gangs;
use super::standing::{Complaint, WAITING_FOR_MEMBERS};
use crate::engine::status::UNSCHEDULABLE;
use crate::engine::{Action, Engine};
use crate::model::{GangForm, GangId, GroupCondition, GroupStatus, Kind, Pod, PodGroup, Set, Str};
use crate::state::Gang;

/// The name that operators force on the pods of a Volcano PodGroup.
const VOLCANO: &str = "volcano";
/// A gang's pods change in bursts, and one status after this delay serves a whole burst.
const DELAY: Duration = Duration::from_secs(1);

/// A gang's members, as statuses count them.
struct Counts {
    minimum: usize,
    bound: usize,
    live: usize,
    status: GroupStatus,
}

impl Counts {
    fn of(gang: &Gang, group: &PodGroup) -> Self {
        let is_running = |pod: &&Arc<Pod>| pod.gang.as_ref().is_some_and(|member| member.phase == "Running");
        Self {
            minimum: group.spec.min_members.max(1),
            bound: gang.placed.iter().filter(|(pod, _)| pod.node_name.is_some()).count(),
            live: gang.placed.len() + gang.pending.len(),
            status: GroupStatus {
                running: gang.members().filter(is_running).count(),
                succeeded: gang.succeeded.len(),
                failed: gang.failed,
                ..GroupStatus::default()
            },
        }
    }

    fn has_minimum(&self) -> bool {
        self.bound + self.status.succeeded >= self.minimum
    }
}

fn coscheduling(counts: Counts) -> GroupStatus {
    let GroupStatus { running, succeeded, failed, .. } = counts.status;
    let phase = if succeeded >= counts.minimum && counts.live == 0 {
        "Finished"
    } else if running + succeeded >= counts.minimum {
        "Running"
    } else if failed > 0 && running + succeeded + failed >= counts.minimum && counts.live == running {
        "Failed"
    } else if counts.live + succeeded >= counts.minimum {
        "Scheduling"
    } else {
        "Pending"
    };
    GroupStatus { phase: Str::new_static(phase), ..counts.status }
}

/// Nothing is charged to a queue before it is placed, so a sound group is `Inqueue` at once. `barred` says why its
/// queue could not start it even in an empty cluster.
fn volcano(
    counts: Counts,
    group: &PodGroup,
    complaint: Option<&Complaint>,
    barred: Option<Complaint>,
) -> GroupStatus {
    let condition = |is_scheduled, reason: &str, message: &str| {
        Some(GroupCondition { is_scheduled, reason: reason.into(), message: message.into() })
    };
    let finished = counts.status.succeeded + counts.status.failed;
    let (phase, condition) = if let Some(problem) = &group.spec.problem {
        ("Pending", condition(false, "InvalidPodGroup", problem))
    } else if counts.live == 0 && counts.status.succeeded > 0 && finished >= counts.minimum {
        ("Completed", condition(true, "Scheduled", ""))
    } else if counts.has_minimum() {
        ("Running", condition(true, "Scheduled", ""))
    } else if let Some(barred) = barred.filter(|_| counts.bound == 0) {
        ("Pending", condition(false, barred.reason, &barred.message))
    } else if let Some(complaint) = complaint.filter(|_| counts.live > counts.bound) {
        let reason = match complaint.reason {
            UNSCHEDULABLE => "NotEnoughResources",
            WAITING_FOR_MEMBERS => "NotEnoughTasks",
            other => other,
        };
        (if counts.bound > 0 { "Unknown" } else { "Inqueue" }, condition(false, reason, &complaint.message))
    } else {
        ("Inqueue", None)
    };
    GroupStatus { phase: Str::new_static(phase), condition, ..counts.status }
}

/// Kubernetes' own groups have only a condition, which stays true once it is.
fn upstream(counts: &Counts, last: &GroupStatus, complaint: Option<&Complaint>) -> GroupStatus {
    let condition = if last.condition.as_ref().is_some_and(|condition| condition.is_scheduled) {
        last.condition.clone()
    } else if counts.has_minimum() {
        Some(GroupCondition {
            is_scheduled: true,
            reason: Str::new_static("Scheduled"),
            message: String::new(),
        })
    } else if let Some(Complaint { reason, message }) = complaint {
        let message = message.trim_start_matches("pod group is unschedulable, ").to_owned();
        Some(GroupCondition { is_scheduled: false, reason: Str::new_static(reason), message })
    } else {
        last.condition.clone()
    };
    GroupStatus { condition, ..GroupStatus::default() }
}

impl Engine {
    /// Something has changed that the gang's PodGroup may have to show.
    pub(in crate::engine) fn note_group_status(&mut self, id: &GangId, now: Duration) {
        let Some(group) = self.state.gangs.group(id) else { return };
        let is_awaited = id.form == GangForm::Volcano
            && group.status.phase.is_empty()
            && self.state.gangs.headcount(id).is_empty();
        if std::mem::replace(&mut self.gangs.tracker(id).is_unreported, true) {
            return;
        }
        // A standby never reports, so it would otherwise remember every PodGroup that it has ever seen.
        let Gangs { unreported, trackers, .. } = &mut self.gangs;
        if unreported.len() > 2 * trackers.len() {
            let mut seen = Set::default();
            unreported.retain(|(_, id)| trackers.contains_key(id) && seen.insert(id.clone()));
        }
        if is_awaited {
            self.gangs.unreported.push_front((now, id.clone()));
        } else {
            self.gangs.unreported.push_back((now + DELAY, id.clone()));
        }
    }

    /// Asks for the statuses of PodGroups and Queues that are out of date. Only the leader calls it, about once a
    /// second or more.
    pub fn report_groups(&mut self, now: Duration) {
        self.report_queues(now);
        while let Some((_, id)) = self.gangs.unreported.pop_front_if(|(due, _)| *due <= now) {
            let Some(tracker) = self.gangs.trackers.get_mut(&id) else { continue };
            tracker.is_unreported = false;
            self.review_promise(&id, now);
            let Some(group) = self.state.gangs.group(&id).cloned() else { continue };
            let Some(status) = self.wanted_status(&group) else { continue };
            // If another controller writes the status too, it has the last word until ours changes.
            let last = self.gangs.tracker(&id).status.replace(status.clone());
            if *last.as_ref().unwrap_or(&group.status) != status {
                self.actions.push(Action::SetGroupStatus { group, status });
            }
        }
    }

    /// `None` if the status is not ours to write, or cannot be known yet.
    fn wanted_status(&self, group: &PodGroup) -> Option<GroupStatus> {
        let (id, tracker) = (&group.id, self.gangs.trackers.get(&group.id)?);
        // A group names no scheduler, so while it has no pods only the name that we answer to says whose it is.
        let is_empty = self.state.gangs.headcount(id).is_empty();
        let is_volcano = id.form == GangForm::Volcano
            && self.config().profiles.iter().any(|profile| profile.name == VOLCANO);
        if !(tracker.is_ours || (is_volcano && is_empty)) {
            return None;
        }
        let last = tracker.status.as_ref().unwrap_or(&group.status);
        let has_ended = is_empty && matches!(last.phase.as_str(), "Completed" | "Finished" | "Failed");
        let has_run = !matches!(last.phase.as_str(), "" | "Pending" | "Inqueue");
        if has_ended || (has_run && !self.state.features.sees(Kind::FinishedPod)) {
            return None;
        }
        let counts = Counts::of(&self.state.gang(id), group);
        Some(match id.form {
            GangForm::Upstream => upstream(&counts, last, tracker.complaint.as_ref()),
            GangForm::Volcano => volcano(counts, group, tracker.complaint.as_ref(), self.why_barred(group)),
            GangForm::Coscheduling | GangForm::Labels => coscheduling(counts),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::config::{Config, Document};
    use crate::engine::Options;
    use crate::model::{Change, Key, Object};

    #[test]
    fn a_standby_forgets_the_groups_that_have_gone() {
        let config = Config::resolve(Document::default(), "default-scheduler").unwrap();
        let (mut engine, now) = (Engine::new(Arc::new(config), Options::default()), Duration::ZERO);
        let kind = GangForm::Volcano.kind().unwrap();
        for name in (0..200).map(|index| format!("job-{}", index % 50)) {
            let group = json!({"metadata": {"namespace": "default", "name": name}, "spec": {"minMember": 2}});
            engine.apply(Change::Upsert(Object::from_value(kind, &group).unwrap()), now);
            engine.tick(now);
            assert!((1..10).contains(&engine.gangs.unreported.len()));
            engine.apply(Change::Remove(kind, Key::new("default", name)), now);
            engine.tick(now);
        }
    }
}
