//! Whether the scheduler can do its job. A frozen cache must never look healthy, and must never hold the lease.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::model::{Kind, Visibility};

/// A watch that reconnects within this time has not interrupted the service.
const WATCH_GRACE: Duration = Duration::from_secs(3);
/// Threads beat every second. One that is this late is not trusted to take on the lease.
const LATE_HEARTBEAT: Duration = Duration::from_secs(10);
/// Past this, a restart is more likely to help than waiting is.
const PATIENCE: Duration = Duration::from_secs(60);

/// A thread without which nothing is scheduled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Thread {
    /// Makes the decisions.
    Engine,
    /// Runs the watches and the writes.
    Traffic,
    /// Holds the lease and answers probes.
    Admin,
}

impl Thread {
    pub const ALL: [Self; 3] = [Self::Engine, Self::Traffic, Self::Admin];

    /// The name of the thread, and of its health check.
    pub fn name(self) -> &'static str {
        match self {
            Self::Engine => "engine",
            Self::Traffic => "traffic",
            Self::Admin => "admin",
        }
    }
}

/// How far the first reading of the cluster has got.
#[derive(Clone, Copy, Default, PartialEq)]
enum FirstSync {
    #[default]
    Pending,
    /// With `delayCacheUntilActive`, a standby starts no watches and so has nothing to wait for.
    Deferred,
    Done,
}

/// A time during which a required kind is not current.
struct Outage {
    since: Instant,
    /// When a list last got further than before. A large cluster takes long to list, which is no reason to give up.
    last_progress: Instant,
}

/// All that has been reported to [`Health`].
#[derive(Default)]
struct Facts {
    first_sync: FirstSync,
    is_leading: bool,
    is_stopping: bool,
    /// A thread that has not started has no entry.
    heartbeats: BTreeMap<Thread, Instant>,
    outages: BTreeMap<Kind, Outage>,
}

impl Facts {
    fn stall(&self, thread: Thread, limit: Duration) -> Option<String> {
        let silence = self.heartbeats.get(&thread)?.elapsed();
        (silence > limit)
            .then(|| format!("the {} thread has been stalled for {}s", thread.name(), silence.as_secs()))
    }

    /// Names the required kinds whose outage `counts`.
    fn blindness(&self, counts: impl Fn(&Outage) -> bool) -> Option<String> {
        let outages = self.outages.iter().filter(|(_, outage)| counts(outage));
        let plurals: Vec<_> = outages.map(|(kind, _)| kind.plural()).collect();
        (!plurals.is_empty()).then(|| format!("cannot watch {}", plurals.join(", ")))
    }

    fn lasting_blindness(&self) -> Option<String> {
        self.blindness(|outage| outage.last_progress.elapsed() > PATIENCE)
    }

    /// The checks that liveness and readiness share, given what is wrong with the watches.
    fn checks(&self, blindness: Option<String>) -> Vec<Check> {
        // A leader that cannot renew exits, so a process that answers has nothing to report on its election.
        let mut checks = vec![Check::new("ping", None), Check::new("leaderElection", None)];
        checks.extend(Thread::ALL.map(|thread| Check::new(thread.name(), self.stall(thread, PATIENCE))));
        // Restarting a replica that has never synced would not help it, and it holds no lease for long.
        checks.push(Check::new("watches", if self.first_sync == FirstSync::Done { blindness } else { None }));
        checks
    }
}

/// What every part of the scheduler reports of itself. The probes, the election and the supervisor read it.
#[derive(Default)]
pub struct Health(Mutex<Facts>);

/// One line of the answer to a probe.
pub struct Check {
    pub name: &'static str,
    /// What is wrong, if the check fails.
    pub fault: Option<String>,
}

impl Check {
    fn new(name: &'static str, fault: Option<String>) -> Self {
        Self { name, fault }
    }
}

impl Health {
    fn facts(&self) -> MutexGuard<'_, Facts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Shows that the thread is running. Once it has beaten, it must go on doing so.
    pub(crate) fn beat(&self, thread: Thread) {
        self.facts().heartbeats.insert(thread, Instant::now());
    }

    /// The watches will start only once this replica leads.
    pub(crate) fn defer_syncing(&self) {
        self.facts().first_sync = FirstSync::Deferred;
    }

    /// The watches are starting, so no kind is current yet.
    pub(crate) fn start_syncing(&self) {
        self.facts().first_sync = FirstSync::Pending;
        for kind in Kind::ALL {
            self.set_visibility(*kind, Visibility::Interrupted);
        }
    }

    /// The engine has taken in the first list of every kind.
    pub fn finish_syncing(&self) {
        self.facts().first_sync = FirstSync::Done;
    }

    /// Scheduling goes on without an optional kind, so only required ones count.
    pub(crate) fn set_visibility(&self, kind: Kind, visibility: Visibility) {
        if visibility == Visibility::Current {
            self.facts().outages.remove(&kind);
        } else if kind.is_required() {
            let now = Instant::now();
            self.facts().outages.entry(kind).or_insert(Outage { since: now, last_progress: now });
        }
    }

    /// A list of the kind has got further than any before it in this outage.
    pub(crate) fn note_watch_progress(&self, kind: Kind) {
        if let Some(outage) = self.facts().outages.get_mut(&kind) {
            outage.last_progress = Instant::now();
        }
    }

    /// This replica has won the lease, or needs none. It leads until it exits.
    pub(crate) fn start_leading(&self) {
        self.facts().is_leading = true;
    }

    pub(crate) fn start_stopping(&self) {
        self.facts().is_stopping = true;
    }

    pub(crate) fn is_leading(&self) -> bool {
        self.facts().is_leading
    }

    /// Whether this replica should try for the lease. One that could not schedule would only lock out the others.
    pub fn is_fit_to_lead(&self) -> bool {
        let facts = self.facts();
        let is_late = |thread| facts.stall(thread, LATE_HEARTBEAT).is_some();
        facts.first_sync != FirstSync::Pending
            && facts.outages.is_empty()
            && !facts.is_stopping
            && !Thread::ALL.into_iter().any(is_late)
    }

    /// Why a holder of the lease must exit, so that another replica can have it.
    pub fn reason_to_step_down(&self) -> Option<String> {
        let facts = self.facts();
        let stall = Thread::ALL.into_iter().find_map(|thread| facts.stall(thread, PATIENCE));
        stall.or_else(|| facts.lasting_blindness())
    }

    /// The checks of `/livez` and `/healthz`, which fail only when a restart is likely to help.
    pub(crate) fn liveness(&self) -> Vec<Check> {
        let facts = self.facts();
        facts.checks(facts.lasting_blindness())
    }

    /// The checks of `/readyz`, which fail whenever this replica could not schedule if it led.
    pub fn readiness(&self) -> Vec<Check> {
        let facts = self.facts();
        let mut checks = facts.checks(facts.blindness(|outage| outage.since.elapsed() > WATCH_GRACE));
        let is_syncing = facts.first_sync == FirstSync::Pending;
        checks
            .push(Check::new("sched-handler-sync", is_syncing.then(|| "the watches have not synced".into())));
        checks.push(Check::new("shutdown", facts.is_stopping.then(|| "the process is shutting down".into())));
        checks
    }
}
