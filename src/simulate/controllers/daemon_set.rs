//! DaemonSets: one pod for each node that suits the template, updated a few nodes at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{Kind, Map, Node, Object, Pod, Str};
use crate::plugins::taint_toleration::repelling;
use crate::simulate::cluster::{Identity, Member, Roster, RosterId};
use crate::simulate::workloads::{Controller, Pace, Strategy};
use crate::simulate::{Cluster, SkippedNodes};

/// A DaemonSet's pods for one node.
#[derive(Default)]
struct Post {
    old: Option<Arc<Member>>,
    new: Option<Arc<Member>>,
    has_terminating_pod: bool,
    /// The node suits the template, so it should be given a pod if it has none.
    is_eligible: bool,
}

impl Post {
    fn pods(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.old.iter().chain(&self.new)
    }
}

/// The pod that the controller tries each node against. Admission has no part in it.
fn probe(roster: &Roster) -> Option<Arc<Pod>> {
    let manifest = roster.current().template.as_ref()?.pod(&roster.workload, "probe", "probe");
    match Object::from_value(Kind::Pod, &manifest) {
        Ok(Object::Pod(pod)) => Some(pod),
        _ => None,
    }
}

fn is_selected(probe: &Pod, node: &Node) -> bool {
    probe.node_name.as_ref().is_none_or(|name| *name == node.name) && probe.node_affinity.admits(node)
}

fn is_eligible(probe: &Pod, node: &Node) -> bool {
    is_selected(probe, node) && repelling(&node.taints, &probe.tolerations).next().is_none()
}

fn posts_of(roster: &Roster) -> Map<Str, Post> {
    let mut posts: Map<Str, Post> = Map::default();
    for member in roster.members.values().chain(roster.leaving.values()) {
        let Some(node) = member.served_node() else { continue };
        let post = posts.entry(node.clone()).or_default();
        match member {
            _ if member.pod.is_terminating => post.has_terminating_pod = true,
            _ if member.revision == roster.current().name => post.new = Some(Arc::clone(member)),
            _ => post.old = Some(Arc::clone(member)),
        }
    }
    posts
}

/// What the controller does next.
#[derive(Default)]
struct Plan {
    create: Vec<Str>,
    delete: Vec<Arc<Member>>,
}

impl Plan {
    /// Deletes old pods first, while few enough nodes are without a ready pod.
    fn replace(&mut self, posts: &[(Str, Post)], max_unavailable: usize) {
        let (mut unavailable, mut candidates) = (0, Vec::new());
        for (_, post) in posts {
            match (&post.old, &post.new) {
                (None, Some(new)) if new.is_ready() => {}
                (Some(old), None) if old.is_ready() => candidates.push(Arc::clone(old)),
                (Some(old), _) => {
                    unavailable += 1;
                    self.delete.push(Arc::clone(old));
                }
                (None, _) => unavailable += 1,
            }
        }
        self.delete.extend(candidates.into_iter().take(max_unavailable.saturating_sub(unavailable)));
    }

    /// Starts new pods beside the old, and deletes each old one once its successor is ready.
    fn surge(&mut self, posts: &[(Str, Post)], max_surge: usize) {
        let (mut surging, mut candidates) = (0, Vec::new());
        for (node, post) in posts {
            match (&post.old, &post.new) {
                (None, _) => {}
                (Some(old), _) if !old.is_ready() => self.delete.push(Arc::clone(old)),
                (Some(old), Some(new)) if new.is_ready() => self.delete.push(Arc::clone(old)),
                (Some(_), Some(_)) => surging += 1,
                (Some(_), None) if post.is_eligible => candidates.push(node.clone()),
                (Some(_), None) => {}
            }
        }
        self.create.extend(candidates.into_iter().take(max_surge.saturating_sub(surging)));
    }

    fn roll(&mut self, posts: &[(Str, Post)], pace: Pace) {
        let eligible = posts.iter().filter(|(_, post)| post.is_eligible).count();
        match pace.max_surge.rounded_up(eligible) {
            0 => self.replace(posts, pace.max_unavailable.rounded_up(eligible).max(1)),
            max_surge => self.surge(posts, max_surge),
        }
    }
}

impl Cluster {
    pub(super) fn reconcile_daemon_set(&mut self, id: RosterId, strategy: Strategy) {
        let roster = self.books.roster(id);
        let Some(probe) = probe(roster) else { return };
        let (revision, is_rolling) = (roster.current().name.clone(), roster.old_pods() > 0);
        let surges = matches!(strategy, Strategy::Rolling(pace) if pace.max_surge.rounded_up(1) > 0);
        let (mut unvisited, mut posts, mut plan, mut wanted) =
            (posts_of(roster), Vec::new(), Plan::default(), 0);
        for (_, node) in self.engine.state().nodes.iter() {
            let post = Post {
                is_eligible: is_eligible(&probe, node),
                ..unvisited.remove(&node.name).unwrap_or_default()
            };
            let has_pod = post.pods().next().is_some();
            if !is_selected(&probe, node) {
                plan.delete.extend(post.pods().cloned());
                continue;
            }
            if post.is_eligible && !has_pod && (surges || !post.has_terminating_pod) {
                plan.create.push(node.name.clone());
            }
            // A pod stays on a node that has since been tainted NoSchedule, but would not be made there again.
            let is_served = post.pods().any(|member| !member.is_pending());
            wanted += usize::from((post.is_eligible || is_served) && !self.is_down(&node.name));
            if post.is_eligible || has_pod || post.has_terminating_pod {
                posts.push((node.name.clone(), post));
            }
        }
        // The pods that are left over have no node any more.
        let orphans: Vec<_> =
            unvisited.values().flat_map(Post::pods).filter(|member| member.is_running()).cloned().collect();
        if let (Strategy::Rolling(pace), true) = (strategy, is_rolling && self.may_delete(id)) {
            self.shuffle(&mut posts);
            plan.roll(&posts, pace);
        }
        self.books.roster_mut(id).wanted = wanted;
        orphans.iter().for_each(|member| self.enrol(Member::clone(member)));
        if self.may_delete(id) {
            plan.delete.iter().for_each(|member| self.terminate(member));
        }
        plan.create.sort();
        for node in &plan.create {
            if !self.create_replica(id, &revision, Identity::Node(node)) {
                return;
            }
        }
    }

    /// The nodes for which each DaemonSet makes no pod, and why.
    pub(crate) fn skipped_nodes(&self) -> Vec<SkippedNodes> {
        let mut all = Vec::new();
        for roster in self.books.ids().map(|id| self.books.roster(id)) {
            let Controller::DaemonSet(_) = roster.workload.controller else { continue };
            let Some(probe) = probe(roster) else { continue };
            let posts = posts_of(roster);
            let mut skipped: BTreeMap<String, Vec<Str>> = BTreeMap::new();
            for (_, node) in
                self.engine.state().nodes.iter().filter(|(_, node)| !posts.contains_key(&node.name))
            {
                let reason = match repelling(&node.taints, &probe.tolerations).next() {
                    _ if !is_selected(&probe, node) => "its node selector or affinity does not match".into(),
                    Some((_, taint)) => format!("it does not tolerate {taint}"),
                    None => continue,
                };
                skipped.entry(reason).or_default().push(node.name.clone());
            }
            for (reason, mut nodes) in skipped {
                nodes.sort();
                all.push(SkippedNodes { daemon_set: roster.workload.name.key().to_string(), reason, nodes });
            }
        }
        all
    }
}
