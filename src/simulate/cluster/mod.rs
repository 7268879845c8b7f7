//! A simulated cluster: the engine, and stand-ins for the API server that feeds it.
//!
//! The engine knows where pods are. The [`Books`] know what the API server and the controllers would: whose each
//! pod is, and what it counts against. Every pod enters and leaves both through `membership`.

mod additions;
mod attachments;
mod books;
mod budgets;
mod creation;
mod journal;
mod loading;
mod membership;
mod quotas;
mod replicas;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub(super) use books::{Books, Member, Provenance, Refusal, Revision, Roster, RosterId};
pub(super) use budgets::Need;
pub(super) use membership::{has_failed, unplaced};
pub(super) use replicas::Identity;

use super::admission::Policies;
use super::controllers::Chance;
use super::{Coverage, InputError, Inventory, Report, Warning};
use crate::config::Config;
use crate::engine::{Engine, Options};
use crate::model::{Change, DEFAULT_SCHEDULER, Key, Kind, Map, Object, Str};
use crate::state::CowMap;
use budgets::BudgetRule;
use journal::Journal;
use quotas::Quota;

/// Simulated time stands still, so no backoff ends and no pod is retried without a cause.
pub(super) const NOW: Duration = Duration::ZERO;

/// What changes only when objects are read or applied, and so is shared by every copy of a cluster.
#[derive(Clone, Default)]
pub(super) struct Rules {
    pub policies: Policies,
    /// By namespace.
    quotas: Map<Str, Vec<Quota>>,
    budgets: BTreeMap<Key, BudgetRule>,
    /// The schedulers that are configured, or that the cluster's pods show to be at work.
    pub schedulers: BTreeSet<Str>,
    pub coverage: Coverage,
    /// The namespace that a name without one is first looked for in.
    pub namespace: Str,
    /// The last pod that was read from a file.
    pub last_manifest_pod: Option<Key>,
}

/// Which pods and controllers may act.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Mode {
    /// All of them. An evicted pod's replacement takes its name, so that the reader can follow it.
    #[default]
    Simulate,
    /// All of them, and names do not matter.
    Check,
    /// Only those from manifests. What came from a cluster has had its chance, and is to be explained as it is.
    Explain,
}

/// The work that is left before the cluster comes to rest.
#[derive(Clone, Default)]
pub(super) struct Agenda {
    /// The pods that the engine has not been given yet, oldest first.
    pub waiting: Vec<Key>,
    /// Those that it is not to try, in [`Mode::Explain`].
    pub held: Vec<Key>,
    /// The workloads whose controllers have something new to look at.
    pub stirred: BTreeSet<RosterId>,
    /// The stirred workloads that chance has put off, each with the rounds that it has yet to sit out.
    pub late: BTreeMap<RosterId, u8>,
    /// The terminating pods that their kubelets will see off.
    pub dying: Vec<Key>,
    /// The budgets that have gained a healthy pod.
    pub recovered: BTreeSet<Key>,
    /// A pod has gone, so a creation that was refused may now succeed.
    pub has_freed: bool,
    /// Every workload that has been stirred since this was last emptied.
    pub touched: BTreeSet<RosterId>,
}

impl Agenda {
    /// Once a pod has gone, the workloads that were refused a pod for want of room try again.
    pub fn stir_starved(&mut self, books: &Books) {
        if std::mem::take(&mut self.has_freed) {
            self.stirred.extend(&books.starved);
        }
    }
}

/// A copy of a cluster, on which changes can be tried.
pub struct Cluster {
    pub engine: Engine,
    pub(super) rules: Arc<Rules>,
    pub(super) books: Books,
    pub(super) agenda: Agenda,
    pub(super) mode: Mode,
    /// Decides the races that a real cluster leaves to chance. Without it, each goes the likeliest way.
    pub(super) chance: Option<Chance>,
    pub(super) seed: u64,
    pub(super) report: Report,
    /// Where each pod is in `report.pods`.
    pub(super) reported: Map<Key, usize>,
    pub(super) warnings: BTreeSet<Warning>,
    /// The pod that admission makes of each revision's template. It is only a cache.
    models: CowMap<(RosterId, Str), replicas::Model>,
    journal: Option<Journal>,
}

impl Cluster {
    pub fn new(inventory: Inventory, mut config: Config, options: Options) -> Result<Self, InputError> {
        let mut report = Report::default();
        if !std::mem::take(&mut config.document.extenders).is_empty() {
            report.notes.push("The configuration's extenders were not called.".into());
        }
        let schedulers = config.profile_names().into_iter().chain([DEFAULT_SCHEDULER.into()]).collect();
        let rules = Rules { schedulers, namespace: inventory.namespace.as_str().into(), ..Rules::default() };
        let seed = options.seed;
        let engine =
            Engine::new(Arc::new(config), Options { takes_every_pod: true, paces_gangs: false, ..options });
        let mut cluster = Self { report, seed, ..Self::around(engine, Arc::new(rules)) };
        cluster.load(inventory)?;
        Ok(cluster)
    }

    fn around(engine: Engine, rules: Arc<Rules>) -> Self {
        Self {
            engine,
            rules,
            books: Books::default(),
            agenda: Agenda::default(),
            mode: Mode::default(),
            chance: None,
            seed: 0,
            report: Report::default(),
            reported: Map::default(),
            warnings: BTreeSet::new(),
            models: CowMap::default(),
            journal: None,
        }
    }

    /// A copy of a cluster that is at rest, with an empty report. Its Pending pods stay as they are unless they
    /// are given to [`requeue`](Self::requeue).
    pub(super) fn fork(&self) -> Self {
        Self {
            books: self.books.clone(),
            mode: self.mode,
            seed: self.seed,
            models: self.models.clone(),
            ..Self::around(self.engine.fork(), Arc::clone(&self.rules))
        }
    }

    /// A copy of a cluster whose scheduler has not run yet, with all the work that is still to be done.
    pub(super) fn duplicate(&self) -> Self {
        Self { agenda: self.agenda.clone(), warnings: self.warnings.clone(), ..self.fork() }
    }

    /// A copy of a cluster that is at rest, on which the Pending pods will be tried again, in the same order.
    pub(super) fn fork_with_pending(&self) -> Self {
        let mut fork = Self { warnings: self.warnings.clone(), ..self.fork() };
        self.pending_members().for_each(|member| fork.requeue(&member.pod.key));
        fork
    }

    /// The pods that have been tried and have no node, in the order in which they came.
    pub(super) fn pending_members(&self) -> impl Iterator<Item = &Arc<Member>> {
        let keys = self.report.pending().map(|pod| Key::new(pod.namespace.clone(), pod.name.clone()));
        keys.filter_map(|key| self.books.pods.get(&key)).filter(|member| member.is_pending())
    }

    pub(super) fn add(&mut self, object: Object) {
        if self.journal.is_some() {
            let (kind, key) = object.id();
            self.remember(kind, &key);
        }
        self.engine.apply(Change::Upsert(object), NOW);
    }

    pub(super) fn remove(&mut self, kind: Kind, key: &Key) {
        self.remember(kind, key);
        self.engine.apply(Change::Remove(kind, key.clone()), NOW);
    }

    pub(super) fn warn(&mut self, warning: impl Into<Option<Warning>>) {
        self.warnings.extend(warning.into());
    }

    /// Starts afresh the choices among equals, so that what follows does not depend on what went before. Each
    /// `attempt` makes other choices, and each but the first also lets races go other ways.
    pub(super) fn start_attempt(&mut self, attempt: u64) {
        let seed = self.seed.wrapping_add(attempt);
        self.engine.reseed(seed);
        self.chance = (attempt > 0).then(|| Chance::new(seed));
    }

    /// Puts things that really happen at the same time in some order.
    pub(super) fn shuffle<T>(&mut self, things: &mut [T]) {
        if let Some(chance) = &mut self.chance {
            chance.random.shuffle(things);
        }
    }
}
