//! Deployments, and every other workload whose pods are interchangeable.
//!
//! As in Kubernetes there are two steps. The Deployment decides the size of each revision, and then each
//! revision, as a ReplicaSet, creates or deletes pods to reach its size.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::model::{Map, Str};
use crate::simulate::Cluster;
use crate::simulate::cluster::{Identity, Revision, Roster, RosterId};
use crate::simulate::workloads::{Pace, Strategy};

fn available(revision: &Revision) -> usize {
    revision.ready.min(revision.size)
}

fn total_size(roster: &Roster) -> usize {
    roster.revisions.iter().map(|revision| revision.size).sum()
}

/// A change in the number of replicas goes to the revisions that have pods, before any rollout goes on.
fn scale(roster: &mut Roster, strategy: Strategy) {
    let (wanted, total) = (roster.wanted, total_size(roster));
    let is_rescaled = std::mem::replace(&mut roster.sized_for, wanted) != wanted;
    let is_paused = roster.workload.is_paused;
    let mut active: Vec<_> = roster.revisions.iter_mut().filter(|revision| revision.size > 0).collect();
    match (&mut active[..], strategy) {
        _ if !is_rescaled && !is_paused => {}
        ([only], _) => only.size = wanted,
        ([_, _, ..], Strategy::Rolling(pace)) if is_rescaled => {
            let allowed = if wanted == 0 { 0 } else { wanted + pace.max_surge.rounded_up(wanted) };
            active.sort_by_key(|revision| Reverse(revision.size));
            let mut left = allowed;
            for revision in &mut active[1..] {
                revision.size = ((revision.size * allowed + total / 2) / total).min(left);
                left -= revision.size;
            }
            active[0].size = left;
        }
        ([], _) if is_paused => {
            let last = roster.revisions.len() - 1;
            roster.revisions[last].size = wanted;
        }
        _ => {}
    }
}

/// Grows the newest revision as far as the surge allows. Returns whether its size changed.
fn grow(roster: &mut Roster, pace: Pace) -> bool {
    let room = (roster.wanted + pace.max_surge.rounded_up(roster.wanted)).saturating_sub(total_size(roster));
    let (last, before) = (roster.revisions.len() - 1, roster.current().size);
    roster.revisions[last].size = (before + room).min(roster.wanted);
    roster.current().size != before
}

/// Shrinks the old revisions as far as availability allows, and returns whether any shrank.
fn shrink(roster: &mut Roster, pace: Pace) -> bool {
    let (wanted, before) = (roster.wanted, total_size(roster));
    let mut max_unavailable = pace.max_unavailable.rounded_down(wanted);
    if max_unavailable == 0 && pace.max_surge.rounded_up(wanted) == 0 {
        max_unavailable = 1;
    }
    let least_available = wanted.saturating_sub(max_unavailable);
    let newly_unavailable = roster.current().size - available(roster.current());
    let mut removable = before.saturating_sub(least_available + newly_unavailable);
    if removable == 0 {
        return false;
    }
    let mut spare = roster.revisions.iter().map(available).sum::<usize>().saturating_sub(least_available);
    let last = roster.revisions.len() - 1;
    // Old pods that are not ready go first, and cost no availability.
    for revision in &mut roster.revisions[..last] {
        let unhealthy = (revision.size - available(revision)).min(removable);
        revision.size -= unhealthy;
        removable -= unhealthy;
    }
    for revision in &mut roster.revisions[..last] {
        let taken = revision.size.min(spare);
        revision.size -= taken;
        spare -= taken;
    }
    total_size(roster) != before
}

fn recreate(roster: &mut Roster) {
    let last = roster.revisions.len() - 1;
    roster.revisions[..last].iter_mut().for_each(|revision| revision.size = 0);
    let is_clear = roster.old_pods() == 0
        && roster.leaving.values().all(|member| member.revision == roster.current().name);
    if is_clear {
        roster.revisions[last].size = roster.wanted;
    }
}

impl Cluster {
    pub(super) fn reconcile_replicas(&mut self, id: RosterId, strategy: Strategy) {
        let may_delete = self.may_delete(id);
        let roster = self.books.roster_mut(id);
        scale(roster, strategy);
        match strategy {
            _ if roster.workload.is_paused => {}
            Strategy::Rolling(pace) => while grow(roster, pace) || (may_delete && shrink(roster, pace)) {},
            Strategy::Recreate | Strategy::OnDelete => recreate(roster),
        }
        let revisions: Vec<_> = roster.revisions.iter().map(|revision| revision.name.clone()).collect();
        for name in &revisions {
            self.fill(id, name);
            if may_delete {
                self.trim(id, name);
            }
        }
    }

    fn fill(&mut self, id: RosterId, name: &Str) {
        loop {
            let roster = self.books.roster(id);
            let Some(revision) = roster.revision(name) else { return };
            let awaited = if roster.workload.waits_for_termination { roster.leaving.len() } else { 0 };
            if revision.pods + awaited >= revision.size {
                return;
            }
            if revision.template.is_none() && roster.vacancies.is_empty() {
                // There is nothing to make an old pod from, so its place goes to the newest revision.
                let pods = revision.pods;
                self.books.roster_mut(id).revision_mut(name).size = pods;
                self.agenda.stirred.insert(id);
                return;
            }
            if !self.create_replica(id, name, Identity::Any) {
                return;
            }
        }
    }

    /// Deletes a revision's surplus, in a ReplicaSet's order: the pods that are least far along, then the
    /// cheapest, then those on the most crowded nodes, then the newest.
    fn trim(&mut self, id: RosterId, name: &Str) {
        let roster = Arc::clone(self.books.roster(id));
        let surplus = roster.revision(name).map_or(0, |revision| revision.pods.saturating_sub(revision.size));
        // Unless a change asks for fewer, extra pods are real. The input may have caught a rollout half seen.
        if surplus == 0 || (*name == roster.current().name && !roster.is_changed) {
            return;
        }
        let mut crowds: Map<&Str, usize> = Map::default();
        for node in roster.members.values().filter_map(|member| member.pod.node_name.as_ref()) {
            *crowds.entry(node).or_default() += 1;
        }
        let mut ranked = Vec::new();
        for member in roster.members.values().filter(|member| member.revision == *name) {
            let pod = &member.pod;
            let progress = (!member.is_pending(), !member.facts.is_starting, member.is_ready());
            let crowd = pod.node_name.as_ref().map_or(0, |node| crowds[node]);
            // The real controller compares ages only roughly, and settles ties by UID.
            let age = self.chance.as_mut().map_or(pod.start_time, |chance| chance.random.i64(..));
            ranked.push(((progress, member.facts.deletion_cost, Reverse((crowd, age, &pod.key))), member));
        }
        if surplus < ranked.len() {
            ranked.select_nth_unstable_by_key(surplus, |(rank, _)| *rank);
        }
        let mut victims: Vec<_> = ranked.iter().take(surplus).map(|(_, member)| Arc::clone(member)).collect();
        victims.sort_by(|a, b| a.pod.key.cmp(&b.pod.key));
        drop(ranked);
        drop(roster);
        victims.iter().for_each(|member| self.terminate(member));
    }
}
