//! `--lose`: each node, or each group of nodes that share a label, fails in turn and is then deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::sync::Arc;

use super::{Baseline, Check, Failure, Findings, PODS_FOR_ATTEMPTS, Played, attempts_for};
use crate::model::{Key, Kind, Map, Node, Object, Str, counted, did_you_mean};
use crate::simulate::cluster::{Member, RosterId};
use crate::simulate::what_if::{argument_error, set_failed};
use crate::simulate::{Cause, Cluster, Comparison, Doubt, InputError, Progress};

/// What is lost at one time.
#[derive(Clone, Debug, PartialEq)]
pub enum Loss {
    Node,
    /// All the nodes that have the same value of this label.
    Domain(Str),
}

impl FromStr for Loss {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "node" => Ok(Self::Node),
            _ if text.contains('=') => {
                Err("expected node or a label's key; to lose particular nodes, use --fail".into())
            }
            key => Ok(Self::Domain(key.into())),
        }
    }
}

/// Some nodes that are lost together.
pub struct Domain {
    pub name: Str,
    pub nodes: Vec<Arc<Node>>,
}

impl Cluster {
    pub(in crate::simulate) fn domains(&mut self, loss: &Loss) -> Result<Vec<Domain>, InputError> {
        let nodes = &self.engine.state().nodes;
        let (mut domains, mut unlabelled): (BTreeMap<Str, Vec<Arc<Node>>>, usize) = Default::default();
        for (_, node) in nodes.iter() {
            let name = match loss {
                Loss::Node => Some(node.name.clone()),
                Loss::Domain(key) => node.labels.get(key).map(|value| format!("{key}={value}").into()),
            };
            match name {
                Some(name) => domains.entry(name).or_default().push(Arc::clone(node)),
                None => unlabelled += 1,
            }
        }
        if let Loss::Domain(key) = loss {
            if domains.is_empty() {
                let keys = || nodes.label_keys().map(Str::as_str).chain(["node"]);
                let hint = match keys().filter(|known| known.rsplit('/').next() == Some(key)).max() {
                    Some(longer) => format!("; did you mean {longer:?}?"),
                    None => did_you_mean(key, keys()),
                };
                return Err(argument_error(format!("--lose: no node has the label {key:?}{hint}")));
            }
            if unlabelled > 0 {
                let nodes = counted(unlabelled, "node");
                self.warn(
                    Doubt::Incomplete
                        .about(format!("The loss of {nodes} without the label {key} was not tried.")),
                );
            }
        }
        Ok(domains.into_iter().map(|(name, nodes)| Domain { name, nodes }).collect())
    }

    /// The pods whose loss matters. A node's own pods go with it, and are missed only by a quota.
    fn members_in(&self, domain: &Domain) -> Vec<Arc<Member>> {
        let matters = |member: &Arc<Member>| {
            !self.books.workload_of(member).belongs_to_nodes() || self.has_quotas(&member.pod.key.namespace)
        };
        domain.nodes.iter().flat_map(|node| self.members_on(&node.name)).filter(matters).collect()
    }

    pub(in crate::simulate) fn lose(&mut self, domain: &Domain) {
        // While the nodes only seem to be down, replacements are placed around the pods that are stuck there.
        for node in &domain.nodes {
            let mut failed = Node::clone(node);
            set_failed(&mut failed);
            self.add(Object::Node(Arc::new(failed)));
        }
        for member in self.members_in(domain) {
            if !member.pod.is_terminating && !self.books.workload_of(&member).belongs_to_nodes() {
                self.evict(&member, Cause::Failure, 0);
            }
        }
        self.settle(&|_, _| {});
        self.members_in(domain).iter().for_each(|member| self.delete(member));
        for node in &domain.nodes {
            self.remove(Kind::Node, &Key::global(node.name.clone()));
        }
        self.settle(&|_, _| {});
    }

    /// The workloads that have all of their running pods in the domain.
    fn wholly_within(&self, domain: &Domain) -> Vec<RosterId> {
        let mut inside: BTreeMap<RosterId, usize> = BTreeMap::new();
        for member in self.members_in(domain).iter().filter(|member| member.is_running()) {
            *inside.entry(member.roster).or_default() += 1;
        }
        let is_service = |id: RosterId| {
            let workload = &self.books.roster(id).workload;
            !workload.is_batch && !workload.belongs_to_nodes() && workload.name.kind != "Pod"
        };
        let whole = inside
            .into_iter()
            .filter(|(id, pods)| is_service(*id) && *pods == self.books.roster(*id).running());
        whole.map(|(id, _)| id).collect()
    }

    fn warn_of_outages(&mut self, domains: &[Domain]) {
        for domain in domains {
            for id in self.wholly_within(domain) {
                let (roster, place) = (self.books.roster(id), &domain.name);
                let pods = match roster.running() {
                    1 => "its only replica".into(),
                    all => format!("all {all} of its replicas at once"),
                };
                self.warn(
                    Doubt::AllAtOnce
                        .about(format!("{} would lose {pods} with {place}.", roster.workload.name)),
                );
            }
        }
    }

    /// Loses the domain, and returns the workloads that are the worse for it, with their shortfalls.
    fn try_loss(&mut self, domain: &Domain, trial: &mut Trial) -> Vec<(RosterId, usize)> {
        self.tentatively(|cluster| {
            cluster.lose(domain);
            let mut worse = Vec::new();
            let mut note = |cluster: &mut Self, id: RosterId| {
                let noted =
                    trial.baselines.get(&id).and_then(|before| trial.findings.note(cluster, id, before));
                worse.extend(noted.map(|_| (id, cluster.standing(id).shortfall())));
            };
            for id in std::mem::take(&mut cluster.agenda.touched) {
                note(cluster, id);
            }
            for id in &trial.periodic {
                cluster.try_run(*id, |cluster| note(cluster, *id));
            }
            worse
        })
    }

    /// Adds a failure for each workload that some loss makes worse. Returns how many losses were tried.
    pub(super) fn try_losses(
        &mut self,
        loss: &Loss,
        failures: &mut Vec<Failure>,
        progress: Progress<'_>,
    ) -> Result<usize, InputError> {
        let domains = self.domains(loss)?;
        self.warn_of_outages(&domains);
        // A copy leaves out of its queue the pods that are Pending already, which every loss would wake in vain.
        let mut cluster = self.fork();
        let mut trial = Trial {
            baselines: cluster.baselines(),
            periodic: cluster.periodic(),
            findings: Findings::default(),
        };
        if trial.periodic.len() * domains.len() > PODS_FOR_ATTEMPTS {
            trial.periodic.clear();
            self.warn(
                Doubt::NotSimulated
                    .about("There are too many CronJobs to try each one's next run after each loss."),
            );
        }
        let attempts = attempts_for(cluster.books.pods.len() + domains.len() * (1 + trial.periodic.len()));
        // For each workload: its largest shortfall after each loss, and the attempts in which it fell short.
        let mut harms: BTreeMap<RosterId, (BTreeMap<&Str, usize>, BTreeSet<usize>)> = BTreeMap::new();
        for (done, domain) in domains.iter().enumerate() {
            progress(done, domains.len());
            for attempt in 0..attempts {
                cluster.start_attempt(attempt as u64);
                for (id, shortfall) in cluster.try_loss(domain, &mut trial) {
                    let (shortfalls, failed) = harms.entry(id).or_default();
                    let worst = shortfalls.entry(&domain.name).or_default();
                    *worst = shortfall.max(*worst);
                    failed.insert(attempt);
                }
            }
        }
        for mut failure in trial.findings.failures.into_values() {
            let id = cluster.books.roster_ids.get(&failure.standing.workload);
            let (shortfalls, failed) = id.and_then(|id| harms.remove(id)).unwrap_or_default();
            failure.losses = shortfalls.keys().copied().cloned().collect();
            failure.losses.sort_by_key(|name| std::cmp::Reverse(shortfalls[name]));
            failures.push(Failure { failed_attempts: failed.len(), attempts, ..failure });
        }
        self.warnings.append(&mut cluster.warnings);
        Ok(domains.len())
    }
}

impl Played {
    /// The cluster before and after. If some loss fails the check, `after` shows the worst such loss.
    pub(crate) fn comparison(mut self, check: &Check, losses: &[Loss]) -> Comparison {
        let mut remarks = Vec::new();
        let worst = check.failures.iter().find_map(|failure| failure.losses.first());
        let domains: Vec<_> = losses.iter().filter_map(|loss| self.after.domains(loss).ok()).collect();
        if let Some(domain) = domains.iter().flatten().find(|domain| Some(&domain.name) == worst) {
            self.after.lose(domain);
            remarks.push(format!("The map shows the worst loss, that of {}.", domain.name));
        } else if !losses.is_empty() {
            remarks.push("No loss fails the check, so the map shows none.".into());
        }
        if check.failures.iter().any(|failure| failure.failed_attempts < failure.attempts) {
            remarks.push("Some problems depend on chance, and the map shows only one attempt.".into());
        }
        let caption = (!remarks.is_empty()).then(|| remarks.join(" "));
        Comparison { before: Some(self.before.layout()), after: self.after.layout(), caption }
    }
}

/// What all the losses of one kind share.
struct Trial {
    baselines: Map<RosterId, Baseline>,
    /// The CronJobs whose next run is tried after each loss.
    periodic: Vec<RosterId>,
    findings: Findings,
}
