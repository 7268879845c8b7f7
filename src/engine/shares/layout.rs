//! Turns the Queue objects into a tree. A mistake in one of them affects only that queue and those below it.

use super::amounts::{Amounts, Resource};
use super::catalogue::Catalogue;
use super::tree::{ROOT, Tally, TeamId, Tree};
use crate::engine::Complaint;
use crate::model::{DEFAULT_QUEUE, QuantityMap, QueueSpec, Str};
use crate::state::Queues;

// Autoscalers add nodes for pods that are `Unschedulable`, which would not help the pods that get these reasons.
const NOT_FOUND: &str = "QueueNotFound";
const CLOSED: &str = "QueueClosed";
const INVALID: &str = "InvalidQueue";

/// How many levels there may be below the root. Every placement costs a step for each.
const MAX_DEPTH: usize = 16;

/// A queue's place in the tree, and its spec in the catalogue's units.
#[derive(Default)]
pub(super) struct Terms {
    /// A queue that is not sound hangs from the root, whatever it says.
    pub parent: Option<TeamId>,
    /// In order of name, but for missing queues.
    pub children: Vec<TeamId>,
    /// It exists, can be read, and leads up to the root. Otherwise its running pods count as if they were outside.
    pub is_sound: bool,
    /// Why it starts no pods.
    pub bar: Option<Complaint>,
    /// What an administrator should put right.
    pub problems: Vec<String>,
    pub weight: i128,
    pub priority: i32,
    pub is_reclaimable: bool,
    /// Its own guarantee, or the sum of its children's if that is more. Likewise what it deserves.
    pub guarantee: Amounts,
    pub deserved: Amounts,
    /// The part of the guarantee that is not lent. That is all of it, unless more is guaranteed than exists.
    pub kept: Amounts,
    pub capability: Vec<(Resource, i128)>,
    /// Above zero for each resource of which it, or a queue above it, is guaranteed or deserves some.
    pub stated: Amounts,
}

impl Terms {
    fn unsound(reason: &'static str, message: String) -> Self {
        let problems = vec![message.clone()];
        Self { parent: Some(ROOT), bar: Some(Complaint::new(reason, message)), problems, ..Self::default() }
    }

    pub fn missing(name: &Str) -> Self {
        Self::unsound(NOT_FOUND, format!("queue {name:?} does not exist"))
    }

    pub fn is_missing(&self) -> bool {
        self.bar.as_ref().is_some_and(|bar| bar.reason == NOT_FOUND)
    }

    fn read(name: &Str, spec: &QueueSpec, parent: Option<TeamId>, catalogue: &Catalogue) -> Self {
        let amounts = |list: &QuantityMap| {
            let mut amounts = Amounts::default();
            catalogue.entries(list).into_iter().for_each(|(resource, amount)| *amounts.at(resource) = amount);
            amounts
        };
        let names = spec.guarantee.keys().chain(spec.deserved.keys()).chain(spec.capability.keys());
        let uncounted = names.filter(|resource| resource.contains(".deviceclass/"));
        let problem = |resource| {
            format!("queue {name:?} names {resource:?}, which is not counted; state a number of devices")
        };
        Self {
            parent,
            is_sound: true,
            problems: uncounted.map(problem).collect(),
            weight: spec.weight.into(),
            priority: spec.priority,
            is_reclaimable: spec.is_reclaimable,
            guarantee: amounts(&spec.guarantee),
            deserved: amounts(&spec.deserved),
            capability: catalogue.entries(&spec.capability),
            ..Self::default()
        }
    }

    pub fn capability_of(&self, resource: Resource) -> Option<i128> {
        self.capability.iter().filter(|(limited, _)| *limited == resource).map(|(_, limit)| *limit).min()
    }
}

impl Tree {
    /// Reads every Queue again, and adds up the pods' amounts over the new tree.
    pub fn lay_out(&mut self, queues: &Queues, catalogue: &Catalogue) {
        (self.capacity, self.resources) = (catalogue.capacity(), catalogue.len());
        for name in queues.objects.keys() {
            self.find_or_add(name);
        }
        let mut ids: Vec<_> = self.by_name.iter().map(|(name, id)| (name.clone(), *id)).collect();
        ids.sort_unstable();
        for (name, id) in &ids {
            self.teams[*id].object = queues.objects.get(name).cloned();
        }
        for (_, id) in &ids {
            self.teams[*id].terms = self.read_terms(*id, catalogue);
        }
        for (_, id) in &ids {
            if let Some(parent) = self.teams[*id].terms.parent {
                self.teams[parent].terms.children.push(*id);
            }
        }
        let order = self.subtree(ROOT);
        order.iter().rev().for_each(|id| self.add_up_entitlements(*id, catalogue));
        order.iter().for_each(|id| self.inherit(*id));
        self.add_up_pods(&order);
        let terms = || self.teams.iter().map(|team| &team.terms);
        let has_guarantees = terms().any(|terms| terms.kept.iter().next().is_some());
        let has_capabilities = terms().any(|terms| !terms.capability.is_empty());
        (self.has_guarantees, self.has_capabilities) = (has_guarantees, has_capabilities);
        ids.iter().for_each(|(_, id)| self.drop_if_unused(*id));
    }

    fn exists(&self, id: TeamId) -> bool {
        id == ROOT || self.teams[id].object.is_some() || *self.teams[id].name == DEFAULT_QUEUE
    }

    fn read_terms(&self, id: TeamId, catalogue: &Catalogue) -> Terms {
        let (team, defaults) = (&self.teams[id], QueueSpec::default());
        let (name, spec) = (&*team.name, team.object.as_ref().map_or(&defaults, |object| &object.spec));
        if id == ROOT {
            // Every queue depends on the root, so a root that cannot be read counts as one that says nothing.
            let problems =
                spec.problem.iter().map(|text| format!("queue {name:?} is ignored: {text}")).collect();
            let terms = Terms::read(name, spec, None, catalogue);
            return Terms { problems, capability: terms.capability, is_sound: true, ..Terms::default() };
        }
        if !self.exists(id) {
            return Terms::missing(name);
        }
        match self.check_ancestry(id) {
            Ok(()) => Terms::read(name, spec, self.by_name.get(&spec.parent).copied(), catalogue),
            Err(problem) => Terms::unsound(INVALID, format!("queue {name:?} cannot be used: {problem}")),
        }
    }

    /// Follows the queue's parents up to the root.
    fn check_ancestry(&self, start: TeamId) -> Result<(), String> {
        let (mut id, mut names) = (start, Vec::new());
        while id != ROOT {
            let name = self.teams[id].name.as_str();
            if let Some(at) = names.iter().position(|earlier| *earlier == name) {
                return Err(format!("its parents form a cycle: {} > {name}", names[at..].join(" > ")));
            }
            names.push(name);
            if names.len() > MAX_DEPTH {
                return Err(format!("it is more than {MAX_DEPTH} levels below the root"));
            }
            let Some(object) = &self.teams[id].object else { break };
            match &object.spec.problem {
                Some(problem) if id == start => return Err(problem.clone()),
                Some(problem) => return Err(format!("in queue {name:?} above it, {problem}")),
                None => {}
            }
            let parent = &object.spec.parent;
            id = (self.by_name.get(parent).copied().filter(|parent| self.exists(*parent)))
                .ok_or_else(|| format!("the parent {parent:?} of queue {name:?} does not exist"))?;
        }
        Ok(())
    }

    /// Raises the queue's entitlements to the sums of its children's, and checks that the guarantees can be kept.
    fn add_up_entitlements(&mut self, id: TeamId, catalogue: &Catalogue) {
        let children = self.teams[id].terms.children.clone();
        for resource in 0..self.resources {
            let (team, in_cluster) = (&mut self.teams[id], self.capacity.get(resource));
            let limit = team.terms.capability_of(resource).map_or(in_cluster, |limit| limit.min(in_cluster));
            let mut guarantee = team.terms.guarantee.get(resource);
            if guarantee > in_cluster {
                let [stated, had] =
                    [guarantee, in_cluster].map(|amount| catalogue.describe(resource, amount));
                let name = &*team.name;
                let text = format!("queue {name:?} is guaranteed {stated}, and the cluster has {had}");
                team.terms.problems.push(text + ", so the guarantee is ignored");
                guarantee = 0;
            }
            let sum = |list: fn(&Terms) -> &Amounts| -> i128 {
                children.iter().map(|child| list(&self.teams[*child].terms).get(resource)).sum()
            };
            let (guaranteed, deserved) = (sum(|terms| &terms.guarantee), sum(|terms| &terms.deserved));
            if guaranteed > limit {
                let [all, had] = [guaranteed, limit].map(|amount| catalogue.describe(resource, amount));
                self.lend_guarantees(id, resource, &format!("are guaranteed {all} in all, out of {had}"));
            } else if id != ROOT {
                guarantee = guarantee.max(guaranteed);
            }
            let terms = &mut self.teams[id].terms;
            *terms.guarantee.at(resource) = guarantee.min(limit);
            *terms.kept.at(resource) = guarantee.min(limit);
            *terms.deserved.at(resource) = terms.deserved.get(resource).max(deserved);
        }
    }

    /// The guarantees below this queue cannot all be kept. If idle room were kept for them, no other queue could run.
    fn lend_guarantees(&mut self, parent: TeamId, resource: Resource, why: &str) {
        let above = Str::clone(&self.teams[parent].name);
        for id in self.subtree(parent).into_iter().skip(1) {
            let team = &mut self.teams[id];
            if std::mem::take(team.terms.kept.at(resource)) > 0 {
                let name = &*team.name;
                let text =
                    format!("the guarantee of queue {name:?} is scaled down, and lent while it is idle");
                team.terms.problems.push(format!("{text}: the queues under {above:?} {why}"));
            }
        }
    }

    /// Works out what follows from the queues above this one.
    fn inherit(&mut self, id: TeamId) {
        let team = &self.teams[id];
        if !team.terms.is_sound {
            return;
        }
        let is_closed =
            |id: &TeamId| self.teams[*id].object.as_ref().is_some_and(|queue| queue.status.is_closed());
        let name = &*team.name;
        let bar = match self.path(id).find(is_closed) {
            Some(closed) if closed == id => Some(Complaint::new(CLOSED, format!("queue {name:?} is closed"))),
            Some(closed) => {
                let above = &*self.teams[closed].name;
                Some(Complaint::new(CLOSED, format!("queue {name:?} is under {above:?}, which is closed")))
            }
            None if id == ROOT || !team.terms.children.is_empty() => {
                let message =
                    format!("queue {name:?} has other queues under it, so pods must name one of those");
                Some(Complaint::new(INVALID, message))
            }
            None => None,
        };
        let mut stated = Amounts::default();
        for above in self.path(id).filter(|above| *above != ROOT) {
            stated.raise_to(&self.teams[above].terms.guarantee);
            stated.raise_to(&self.teams[above].terms.deserved);
        }
        let terms = &mut self.teams[id].terms;
        (terms.bar, terms.stated) = (bar, stated);
    }

    /// `order` has every queue before its children.
    fn add_up_pods(&mut self, order: &[TeamId]) {
        self.borrowers.clear();
        for id in order {
            let team = &mut self.teams[*id];
            (team.total, team.idle_below) = (team.own.clone(), Amounts::default());
            (team.lines, team.ratio, team.is_stale) = (team.has_line.into(), 0.0, true);
        }
        for id in order.iter().rev() {
            let Some(parent) = self.teams[*id].terms.parent else { continue };
            let Ok([child, parent]) = self.teams.get_disjoint_mut([*id, parent]) else { continue };
            let Tally { used, nominated, leaving, unschedulable } = &child.total;
            parent.total.used.shift(used, 1);
            parent.total.nominated.shift(nominated, 1);
            parent.total.leaving.shift(leaving, 1);
            parent.total.unschedulable.shift(unschedulable, 1);
            parent.lines += child.lines;
            for resource in 0..self.resources {
                *parent.idle_below.at(resource) += child.idle_guarantee(resource);
            }
        }
    }
}
