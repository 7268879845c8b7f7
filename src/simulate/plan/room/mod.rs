//! `plan room`: the fewest pods to move so that a Pending pod or gang fits.
//!
//! A pod cannot be told where to go. So the nodes that are to be cleared are cordoned, the pods are evicted, and
//! the cordon is lifted once their replacements run elsewhere.

mod clearing;
mod proposals;
mod steps;

use std::sync::Arc;

use serde::Serialize;

use super::proof::{Outcome, Prover, QUIETLY, Setback};
use super::{Obstacle, Plan};
use crate::engine::GangVerdict;
use crate::model::{Key, Node, Object, Pod, Str, counted};
use crate::simulate::cluster::{Member, NOW, RosterId};
use crate::simulate::what_if::set_cordon;
use crate::simulate::{Cluster, Code, Doubt, InputError, Progress, WorkloadName};
use proposals::{Proposer, Stage};

/// How many proposals are played before the search gives up.
const MAX_PROOFS: usize = 40;

/// The pods to move.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Room {
    /// The pod or the gang that is to be let in.
    pub subject: String,
    pub moves: Vec<Move>,
    /// The nodes on which room is made, and which are cordoned meanwhile.
    pub nodes: Vec<Str>,
    /// How many pods of the subject's workload or gang then get a node.
    pub places: usize,
    /// It cannot be done with fewer moves.
    pub lower_bound: usize,
}

/// A pod to evict.
#[derive(Serialize)]
pub struct Move {
    /// The moves of step 1 must have ended before any of step 2 begin, as they make room for those.
    pub step: usize,
    pub namespace: Str,
    pub name: Str,
    pub owner: WorkloadName,
    pub from: Str,
    /// Where its replacement went under the first seed.
    pub to: Option<Str>,
}

/// The pods that must all be placed, and the label of which their nodes must share a value.
struct Guests {
    pods: Vec<Arc<Pod>>,
    /// How many of them do not fit as things are.
    left_over: usize,
    level: Option<Str>,
}

/// The pod alone, or as many members as its gang lacks. `None` if the gang waits for something other than room.
fn guests_with(cluster: &mut Cluster, pod: &Arc<Pod>) -> Option<Guests> {
    let alone = Guests { pods: vec![Arc::clone(pod)], left_over: 1, level: None };
    let Some(id) = pod.gang_id() else { return Some(alone) };
    let shortfall = match cluster.engine.preview_gang(id, None, NOW) {
        GangVerdict::Singly(_) | GangVerdict::Running => return Some(alone),
        GangVerdict::Waits(_) | GangVerdict::Fits(_) => return None,
        GangVerdict::Short(shortfall) => shortfall,
    };
    let gang = cluster.engine.state().gang(id);
    let (missing, mut others, mut pods) = (gang.missing()?, gang.pending, Vec::new());
    others.sort_by_key(|pod| (pod.demand.requests.cpu, pod.demand.requests.memory));
    for (role, count) in &missing.roles {
        pods.extend(others.extract_if(.., |pod| pod.role() == Some(role)).take(*count));
    }
    pods.extend(others.into_iter().take(missing.total.saturating_sub(pods.len())));
    pods.reverse();
    let left_over = shortfall.needed.saturating_sub(shortfall.fitting).max(1);
    Some(Guests { pods, left_over, level: shortfall.required_level })
}

impl Cluster {
    fn set_cordons(&mut self, nodes: &[Str], is_cordoned: bool) {
        for name in nodes {
            let Some(mut node) = self.engine.state().nodes.named(name).map(|node| Node::clone(node)) else {
                continue;
            };
            set_cordon(&mut node, is_cordoned);
            self.add(Object::Node(Arc::new(node)));
        }
    }

    /// How many pods like this one have a node: those of its gang, or else of its workload.
    fn placed_like(&self, member: &Member) -> usize {
        match member.pod.gang_id() {
            Some(gang) => self.engine.state().gang(gang).placed.len(),
            None => {
                self.books.roster(member.roster).members.values().filter(|other| !other.is_pending()).count()
            }
        }
    }
}

/// Carries out the proposal under one seed.
fn play(prover: &mut Prover<'_>, round: usize, proposal: &[Stage], subject: &Member) -> Outcome {
    let mut cluster = prover.copy(round);
    let needs = cluster.budget_needs();
    for (number, stage) in proposal.iter().enumerate() {
        cluster.set_cordons(&stage.nodes, true);
        cluster.evict_as_budgets_allow(stage.victims.clone(), &needs, QUIETLY);
        if let Some(held) = stage.victims.iter().find_map(|victim| cluster.still_there(victim)) {
            let refusal = cluster.eviction_refusal(&held, &needs).map(Obstacle::from);
            let finding =
                refusal.unwrap_or_else(|| Obstacle::new(Code::Budget.name(), "its budget holds it"));
            return Err(Setback::found(cluster, held.roster, finding));
        }
        // The replacements must run before the cordon is lifted, or they could take the room back.
        cluster = prover.judge(cluster, round, |_| true)?;
        let mut lifted = stage.nodes.clone();
        lifted.retain(|node| proposal.get(number + 1).is_none_or(|next| !next.nodes.contains(node)));
        cluster.set_cordons(&lifted, false);
        cluster.settle(QUIETLY);
    }
    let cluster = prover.judge(cluster, round, |_| true)?;
    if cluster.placed_like(subject) > prover.rested.placed_like(subject) {
        return Ok(cluster);
    }
    let finding =
        Obstacle::new("room-taken", "room can be made, but the scheduler does not give it to this pod")
            .with_fix(
                "if other Pending pods take it, raise this one's priority, or make room for them first",
            );
    Err(Setback::found(cluster, subject.roster, finding))
}

fn moves_of(proposal: &[Stage], after: &Cluster) -> Vec<Move> {
    let describe = |step: usize, victim: &Arc<Member>| {
        let Key { namespace, name } = victim.pod.key.clone();
        Move {
            step,
            namespace,
            name,
            owner: after.books.workload_of(victim).name.clone(),
            from: victim.pod.node_name.clone().unwrap_or_default(),
            to: after
                .books
                .pods
                .get(&victim.pod.key)
                .and_then(|replacement| replacement.pod.node_name.clone()),
        }
    };
    let numbered = proposal.iter().zip(1..);
    numbered
        .flat_map(|(stage, step)| stage.victims.iter().map(move |victim| describe(step, victim)))
        .collect()
}

/// The workload's own trouble, for when moving other pods is not what it needs.
fn own_trouble(cluster: &mut Cluster, id: RosterId) -> Obstacle {
    let trouble = cluster.why_short(id);
    let cause = format!("moving other pods does not help, as {}", trouble.cause);
    Obstacle { cause, ..trouble.into() }.of(&cluster.books.roster(id).workload.name)
}

impl Cluster {
    /// `reference` is read as `explain` reads it.
    pub(crate) fn plan_room(
        self,
        reference: &str,
        namespace: &str,
        progress: Progress<'_>,
    ) -> Result<Plan<Room>, InputError> {
        let mut prover = Prover::new(self, &[], progress)?;
        let (id, member) = prover.rested.pod_meant(reference, namespace)?;
        let subject = match member.as_ref().map(|member| &member.pod) {
            Some(pod) => {
                pod.gang_id().map_or_else(|| pod.key.to_string(), |gang| format!("the gang {}", gang.key))
            }
            None => prover.rested.books.roster(id).workload.name.to_string(),
        };
        let mut room = Room { subject, ..Room::default() };
        if let Some(node) = member.as_ref().and_then(|member| member.pod.node_name.clone()) {
            room.nodes.push(node);
            let placed = member.and_then(|member| prover.rested.reported.get(&member.pod.key).copied());
            let victims = placed.map_or(0, |at| prover.rested.report.pods[at].victims.len());
            if victims > 0 {
                let text = format!(
                    "The scheduler makes that room itself, by preempting {}.",
                    counted(victims, "pod")
                );
                prover.rested.warn(Doubt::NotSimulated.about(text));
            }
            return Ok(prover.conclude(room, Vec::new(), None));
        }
        let is_tried = |member: &Arc<Member>| {
            prover.rested.engine.gate(&member.pod).is_none()
                && prover.rested.misspelt_scheduler(&member.pod).is_none()
        };
        let member = member.filter(is_tried);
        let guests = member.as_ref().and_then(|member| guests_with(&mut prover.rested, &member.pod));
        let (Some(member), Some(guests)) = (member, guests) else {
            let obstacle = own_trouble(&mut prover.rested, id);
            return Ok(prover.conclude(room, vec![obstacle], None));
        };

        // The pods that fit somewhere will have been placed by the time that anyone acts on the plan.
        prover.start = prover.rested.fork_with_pending();
        let mut proposer = Proposer::new(&prover.rested, guests);
        let mut refuted = None;
        for _ in 0..MAX_PROOFS {
            let Some(proposal) = proposer.next().filter(|_| !prover.is_spent()) else { break };
            match prover.prove(|prover, round| play(prover, round, &proposal, &member)) {
                Ok(after) => {
                    let victims = proposal.iter().flat_map(|stage| &stage.victims);
                    for victim in victims.filter(|victim| victim.facts.has_empty_dir) {
                        let text = format!("The pod {} loses its emptyDir when it moves.", victim.pod.key);
                        prover.rested.warn(Doubt::DataLoss.about(text));
                    }
                    room.moves = moves_of(&proposal, &after);
                    room.places = after.placed_like(&member) - prover.rested.placed_like(&member);
                    room.lower_bound = proposer.lower_bound.min(room.moves.len());
                    room.nodes = proposal.last().map(|stage| stage.nodes.clone()).unwrap_or_default();
                    return Ok(prover.conclude(room, Vec::new(), Some(after)));
                }
                Err(mut setback) => _ = refuted.get_or_insert_with(|| setback.obstacle()),
            }
        }
        let mut obstacles: Vec<_> = refuted.into_iter().chain(proposer.obstacles()).collect();
        if obstacles.is_empty() {
            obstacles.push(own_trouble(&mut prover.rested, id));
        }
        Ok(prover.conclude(room, obstacles, None))
    }
}
