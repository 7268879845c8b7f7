//! Whether a gang can be planned at all, and what planning it then comes to.

use std::sync::Arc;
use std::time::Duration;

use super::confinement::Confinement;
use super::planner::{Plan, Planner, Shortfall, Task};
use crate::engine::Engine;
use crate::engine::queue::Stage;
use crate::engine::status::{SCHEDULER_ERROR, UNSCHEDULABLE};
use crate::model::{GangForm, GangId, MIN_AVAILABLE_LABEL, Map, Pod, Visibility, clipped, counted};
use crate::plugins::eviction_policy::EvictionPolicy;
use crate::plugins::{Plugin, Point};
use crate::state::{Gang, Quorum};

// Autoscalers add nodes for pods that are `Unschedulable`, which would not help the pods that get these reasons.
pub(super) const WAITING_FOR_GROUP: &str = "WaitingForPodGroup";
pub(super) const WAITING_FOR_MEMBERS: &str = "WaitingForMembers";
const INVALID: &str = "InvalidPodGroup";

/// A message quotes users' text, and every member carries it.
const MAX_MESSAGE_BYTES: usize = 8192;

/// Why a gang's members wait, as their condition states it.
#[derive(Clone, Debug, PartialEq)]
pub struct Complaint {
    pub reason: &'static str,
    pub message: String,
}

impl Complaint {
    pub(in crate::engine) fn new(reason: &'static str, message: String) -> Self {
        Self { reason, message: clipped(message, MAX_MESSAGE_BYTES) }
    }

    fn invalid(id: &GangId, problem: &str) -> Self {
        let reason = if id.form == GangForm::Upstream { SCHEDULER_ERROR } else { INVALID };
        Self::new(reason, format!("{id} cannot be scheduled: {problem}"))
    }

    pub(super) fn short_of_room(id: &GangId, shortfall: &Shortfall) -> Self {
        Self::new(UNSCHEDULABLE, format!("{id} {shortfall}"))
    }
}

/// A gang that has the members to reach its minimum.
pub(super) struct Request {
    pub id: GangId,
    /// Those that may be placed now, the ones to prefer first.
    pub members: Vec<Arc<Pod>>,
    pub missing: Quorum,
    pub confinement: Option<Confinement>,
}

pub(super) enum Standing {
    /// No amount of room would let it start.
    Blocked(Complaint),
    /// It has its minimum.
    Running(Option<Confinement>),
    Ready(Request),
}

/// What an attempt would decide about a gang.
#[derive(Clone, Debug)]
pub enum GangVerdict {
    /// Its members are scheduled one by one, for this reason.
    Singly(String),
    /// Something other than the room on nodes holds it up.
    Waits(Complaint),
    /// It has its minimum, so its other members are scheduled one by one.
    Running,
    Fits(Plan),
    Short(Shortfall),
}

/// The first two different values, if there are any.
fn disagreement<'a, T: PartialEq>(pods: &'a [Arc<Pod>], read: impl Fn(&'a Pod) -> T) -> Option<(T, T)> {
    let first = read(pods.first()?);
    let other = pods.iter().map(|pod| read(pod)).find(|other| *other != first)?;
    Some((first, other))
}

fn check_labels(gang: &Gang) -> Result<(), String> {
    for pod in &gang.pending {
        let Some(membership) = pod.gang.as_ref().filter(|membership| membership.minimum().is_none()) else {
            continue;
        };
        let name = &pod.key.name;
        return Err(match &membership.min_available {
            Some(value) => {
                format!("{MIN_AVAILABLE_LABEL} must be a positive number, and {name} has {value:?}")
            }
            None => format!("{name} lacks the label {MIN_AVAILABLE_LABEL}"),
        });
    }
    match disagreement(&gang.pending, |pod| pod.gang.as_ref().and_then(|member| member.minimum())) {
        Some((Some(one), Some(other))) => {
            Err(format!("its members disagree on {MIN_AVAILABLE_LABEL}: {one} and {other}"))
        }
        _ => Ok(()),
    }
}

/// The members of Kubernetes' own groups must agree. The words are kube-scheduler's.
fn check_upstream(gang: &Gang) -> Result<(), String> {
    let differ = |what| Err(format!("all pods in a single pod group should have the same {what}"));
    if let Some((one, other)) = disagreement(&gang.pending, |pod| pod.scheduler_name.as_str()) {
        return differ(format!(".spec.schedulerName set, got: {one:?} and {other:?}"));
    }
    if let Some(priority) = gang.group.as_ref().and_then(|group| group.spec.priority)
        && let Some(pod) = gang.pending.iter().find(|pod| pod.own_priority() != priority)
    {
        return differ(format!(
            "priority as the pod group's priority, got {} and {priority}",
            pod.own_priority()
        ));
    }
    let policy = |pod: &Pod| if pod.never_preempts { "Never" } else { "PreemptLowerPriority" };
    match disagreement(&gang.pending, policy) {
        Some((one, other)) => differ(format!("preemption policy, got {one} and {other}")),
        None => Ok(()),
    }
}

impl Engine {
    /// Why the gang's members are scheduled one by one, if they are.
    pub(super) fn why_single(&self, id: &GangId) -> Option<String> {
        let kind = id.form.kind()?;
        (self.state.features.visibility(kind) == Visibility::Unserved).then(|| {
            format!(
                "the pod names {id}, but the cluster does not serve {}, so it is scheduled alone",
                kind.label()
            )
        })
    }

    pub(super) fn standing(&self, gang: &Gang) -> Standing {
        self.try_standing(gang).unwrap_or_else(Standing::Blocked)
    }

    fn try_standing(&self, gang: &Gang) -> Result<Standing, Complaint> {
        let id = &gang.id;
        let invalid = |problem: String| Complaint::invalid(id, &problem);
        self.check_group(gang)?;
        match id.form {
            GangForm::Labels => check_labels(gang).map_err(invalid)?,
            GangForm::Upstream => {
                check_upstream(gang).map_err(|text| Complaint::new(SCHEDULER_ERROR, text))?
            }
            GangForm::Coscheduling | GangForm::Volcano => {}
        }
        let queue_of = |pod: &Pod| pod.queue.as_ref().map_or("none".into(), |name| format!("{name:?}"));
        if disagreement(&gang.pending, |pod| &pod.queue).is_some()
            && let Some((one, other)) = disagreement(&gang.pending, queue_of)
            && gang.pending.iter().all(|pod| self.profile_of(pod).is_some())
        {
            return Err(invalid(format!("its members disagree on their queue: {one} and {other}")));
        }
        let profile = gang.pending.iter().find_map(|pod| self.profile_of(pod)).unwrap_or(0);
        let levels = &self.config().profiles[profile].args.gangs.topology_levels;
        let confinement = Confinement::of(gang, levels, &self.state.nodes).map_err(invalid)?;
        let missing = gang.missing().unwrap_or_default();
        if missing.total == 0 {
            return Ok(Standing::Running(confinement));
        }
        let mut members = gang.pending.clone();
        members.retain(|pod| match self.queue.get(&pod.key) {
            Some(entry) => entry.stage != Stage::Gated,
            // A fork has an empty queue, and can still be asked about its pods.
            None => self.profile_of(pod).is_some() && self.gate(pod).is_none(),
        });
        // If there are more than enough, a member whose binding keeps failing gives way to another.
        members.sort_by_cached_key(|pod| {
            (self.queue.get(&pod.key).map_or(0, |entry| entry.errors), std::cmp::Reverse(pod.own_priority()))
        });
        let absent = missing.clone().less(members.iter().map(|pod| pod.role()));
        if absent.total > 0 {
            return Err(self.short_of_members(gang, &absent));
        }
        Ok(Standing::Ready(Request { id: id.clone(), members, missing, confinement }))
    }

    fn check_group(&self, gang: &Gang) -> Result<(), Complaint> {
        let (id, features) = (&gang.id, &self.state.features);
        let Some(kind) = id.form.kind() else { return Ok(()) };
        match (&gang.group, features.why_unseen(kind)) {
            (Some(group), _) => {
                group.spec.problem.as_ref().map_or(Ok(()), |text| Err(Complaint::invalid(id, text)))
            }
            (None, Some(cause)) => {
                Err(Complaint::new(SCHEDULER_ERROR, format!("the pod names {id}, and {cause}")))
            }
            (None, None) => {
                let message =
                    format!("{id} does not exist: there is no such PodGroup in {}", kind.api_version());
                Err(Complaint::new(WAITING_FOR_GROUP, message))
            }
        }
    }

    fn short_of_members(&self, gang: &Gang, absent: &Quorum) -> Complaint {
        let id = &gang.id;
        if let Some(stranger) = gang.pending.iter().find(|pod| self.profile_of(pod).is_none()) {
            let problem =
                format!("its member {} is for the scheduler {}", stranger.key.name, stranger.scheduler_name);
            return Complaint::invalid(id, &problem);
        }
        let minimum = gang.minimum().unwrap_or_default().total;
        let mut message =
            format!("{id} needs {}, and is waiting for {} more", counted(minimum, "member"), absent.total);
        for (role, count) in absent.roles.iter().filter(|(_, count)| *count > 0) {
            message += &format!("; {count} must have the role {role}");
        }
        let mut gated = gang.pending.iter().filter_map(|pod| Some((&pod.key.name, self.gate(pod)?)));
        if let Some((name, why)) = gated.next() {
            message += &format!("; {name} cannot be scheduled yet: {why}");
        }
        Complaint::new(WAITING_FOR_MEMBERS, message)
    }

    /// Lends the gang's task to `work`. Meanwhile the room that is held for the gang itself counts as free.
    pub(super) fn with_task<T>(&mut self, request: Request, work: impl FnOnce(&mut Self, &Task) -> T) -> T {
        let mut nominations = Map::default();
        let mut withdrawn = Vec::new();
        if !self.state.nominations.is_empty() {
            let vacancies = self.gangs.trackers.get(&request.id).into_iter().flat_map(|gang| &gang.vacancies);
            for pod in request.members.iter().chain(vacancies.map(|vacancy| &vacancy.stand_in)) {
                if let Some(node) = self.state.nominate(pod, None) {
                    nominations.extend(self.state.nodes.slot(&node).map(|slot| (pod.key.name.clone(), slot)));
                    withdrawn.push((Arc::clone(pod), node));
                }
            }
        }
        let task = self.survey(request, nominations);
        let result = work(self, &task);
        for (pod, node) in withdrawn {
            self.state.nominate(&pod, Some(&node));
        }
        result
    }

    /// Whether the gang may evict other pods at all.
    pub(in crate::engine) fn may_preempt(&self, members: &[Arc<Pod>]) -> bool {
        let config = self.config();
        members.iter().all(|pod| {
            let profile = &config.profiles[self.profile_of(pod).unwrap_or(0)];
            // An extender can veto one node's victims, but there is no way to put a whole plan to it.
            let needs_consent = config
                .document
                .extenders
                .iter()
                .any(|extender| !extender.preempt_verb.is_empty() && extender.wants(pod));
            !pod.never_preempts
                && profile.runs(Point::PostFilter, Plugin::DefaultPreemption)
                && !needs_consent
        })
    }

    /// What an attempt would decide about the gang now, without acting on it or asking extenders.
    ///
    /// The plan may evict whom the policy allows, or nobody if there is none.
    pub fn preview_gang(
        &mut self,
        id: &GangId,
        policy: Option<&dyn EvictionPolicy>,
        now: Duration,
    ) -> GangVerdict {
        if let Some(why) = self.why_single(id) {
            return GangVerdict::Singly(why);
        }
        self.review_gangs(now);
        let request = match self.standing(&self.state.gang(id)) {
            Standing::Blocked(complaint) => return GangVerdict::Waits(complaint),
            Standing::Running(_) => return GangVerdict::Running,
            Standing::Ready(request) => request,
        };
        let policy = policy.filter(|_| self.may_preempt(&request.members));
        self.with_task(request, |engine, task| {
            let mut planner = Planner::new(engine, task, now);
            let Some(plan) = planner.plan(policy) else { return GangVerdict::Short(planner.shortfall()) };
            drop(planner);
            match engine.check_promises(id, &plan, policy) {
                Ok(()) => GangVerdict::Fits(plan),
                Err(complaint) => GangVerdict::Waits(complaint),
            }
        })
    }
}
