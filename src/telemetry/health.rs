//! Whether the scheduler can do its job. A frozen cache must never look healthy.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::model::Kind;

/// A watch that reconnects within this time has not interrupted the service.
const WATCH_GRACE: Duration = Duration::from_secs(3);
/// Past this, a restart is more likely to help than waiting is.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Facts {
    is_synced: bool,
    is_stopping: bool,
    is_leading: bool,
    heartbeat: Option<Instant>,
    broken_since: BTreeMap<Kind, Instant>,
}

#[derive(Default)]
pub struct Health(Mutex<Facts>);

/// A named check, and what is wrong if it fails.
pub type Check = (&'static str, Option<String>);

impl Health {
    fn facts(&self) -> MutexGuard<'_, Facts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn beat(&self, is_synced: bool, is_leading: bool) {
        let mut facts = self.facts();
        (facts.heartbeat, facts.is_synced, facts.is_leading) = (Some(Instant::now()), is_synced, is_leading);
    }

    /// A standby that starts no watches until it leads has nothing to wait for.
    pub fn stand_by(&self) {
        self.facts().is_synced = true;
    }

    pub fn set_watch(&self, kind: Kind, is_working: bool) {
        if is_working {
            self.facts().broken_since.remove(&kind);
        } else {
            self.facts().broken_since.entry(kind).or_insert_with(Instant::now);
        }
    }

    pub fn stop(&self) {
        self.facts().is_stopping = true;
    }

    pub fn is_leading(&self) -> bool {
        self.facts().is_leading
    }

    pub fn liveness(&self) -> Vec<Check> {
        self.checks(PATIENCE)
    }

    pub fn readiness(&self) -> Vec<Check> {
        let mut checks = self.checks(WATCH_GRACE);
        let facts = self.facts();
        checks.push(("sched-handler-sync", (!facts.is_synced).then(|| "the watches have not synced".into())));
        checks.push(("shutdown", facts.is_stopping.then(|| "the process is shutting down".into())));
        checks
    }

    fn checks(&self, grace: Duration) -> Vec<Check> {
        let facts = self.facts();
        let broken =
            facts.broken_since.iter().filter(|(_, since)| facts.is_synced && since.elapsed() > grace);
        let broken: Vec<_> = broken.map(|(kind, _)| kind.plural()).collect();
        let is_stuck = facts.heartbeat.is_some_and(|beat| beat.elapsed() > PATIENCE);
        vec![
            ("ping", None),
            // A leader that cannot renew exits, so a process that answers has nothing to report.
            ("leaderElection", None),
            ("engine", is_stuck.then(|| "the engine has stopped".into())),
            ("watches", (!broken.is_empty()).then(|| format!("cannot watch {}", broken.join(", ")))),
        ]
    }
}
