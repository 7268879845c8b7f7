//! Decides when the process ends. It runs on the main thread, which does nothing else and so cannot get stuck.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};

use crate::model::printable;
use crate::telemetry::{Health, Thread};

const TICK: Duration = Duration::from_secs(1);
/// Within the 30 seconds that a pod gets by default.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(28);
/// Selectors and JSON are evaluated by recursion.
const STACK_BYTES: usize = 16 << 20;

thread_local! {
    /// Set on the threads that [`Vital::spawn_thread`] starts, for the panic hook.
    static SUPERVISED_BY: OnceCell<Vital> = const { OnceCell::new() };
}

/// Starts the threads and tasks that the process cannot do without. When one of them ends, so does the process.
#[derive(Clone)]
pub(in crate::cli) struct Vital {
    health: Arc<Health>,
    /// Has room for one verdict, so the first to be given stands.
    verdicts: mpsc::Sender<Result<()>>,
}

/// Ends the process when it is dropped, whether its owner returned or panicked.
struct Lifeline {
    vital: Vital,
    owner: String,
}

impl Drop for Lifeline {
    fn drop(&mut self) {
        self.vital.end(Err(anyhow!("{} stopped", self.owner)));
    }
}

impl Vital {
    /// Ends the process with this result, unless it is already ending.
    pub fn end(&self, verdict: Result<()>) {
        let _ = self.verdicts.try_send(verdict);
    }

    /// `work` must make the thread beat. A panic in any task that the thread runs also ends the process.
    pub fn spawn_thread(&self, thread: Thread, work: impl FnOnce() + Send + 'static) -> Result<()> {
        self.health.beat(thread);
        let lifeline = Lifeline { vital: self.clone(), owner: format!("the {} thread", thread.name()) };
        let run = move || {
            SUPERVISED_BY.with(|vital| {
                vital.get_or_init(|| lifeline.vital.clone());
            });
            work();
            drop(lifeline);
        };
        let builder = std::thread::Builder::new().name(thread.name().into()).stack_size(STACK_BYTES);
        builder.spawn(run).with_context(|| format!("cannot start the {} thread", thread.name()))?;
        Ok(())
    }

    pub fn spawn_task(&self, runtime: &Handle, name: &str, task: impl Future<Output = ()> + Send + 'static) {
        let lifeline = Lifeline { vital: self.clone(), owner: name.into() };
        runtime.spawn(async move {
            task.await;
            drop(lifeline);
        });
    }

    /// Makes the thread that drives `runtime` beat for as long as none of its tasks blocks it.
    pub fn spawn_heartbeat(&self, runtime: &Handle, thread: Thread) {
        let health = Arc::clone(&self.health);
        self.spawn_task(runtime, "a heartbeat", async move {
            loop {
                health.beat(thread);
                tokio::time::sleep(TICK).await;
            }
        });
    }
}

/// Sends panics to the log, since the usual hook writes to standard error and can block there.
///
/// Tokio catches a task's panic and carries on. A write that died halfway would keep its place in the window and
/// its pod's room on the node for ever, so such a panic ends the process, and the next one starts from the cluster.
/// A panic while answering a probe or a scrape leaves nothing behind, and closes only that connection.
pub(in crate::cli) fn install_panic_hook() {
    std::panic::set_hook(Box::new(|panic| {
        let cause = printable(panic.payload_as_str().unwrap_or("no message"));
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            tracing::error!(%backtrace, "panic at {place}: {cause}");
        } else {
            tracing::error!("panic at {place}: {cause}");
        }
        if tokio::task::try_id().is_some()
            && let Ok(Some(vital)) = SUPERVISED_BY.try_with(|vital| vital.get().cloned())
        {
            vital.end(Err(anyhow!("a task panicked at {place}: {cause}")));
        }
    }));
}

/// Whether this replica competes with others for a lease.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::cli) enum Election {
    Enabled,
    Disabled,
}

/// Waits for a reason to end the process.
pub(in crate::cli) struct Supervisor {
    vital: Vital,
    verdicts: mpsc::Receiver<Result<()>>,
    election: Election,
    /// Becomes true when a signal asks for an orderly shutdown.
    stop: watch::Sender<bool>,
}

impl Supervisor {
    pub fn new(health: Arc<Health>, election: Election) -> Self {
        let (sender, verdicts) = mpsc::channel(1);
        Self {
            vital: Vital { health, verdicts: sender },
            verdicts,
            election,
            stop: watch::Sender::new(false),
        }
    }

    pub fn vital(&self) -> Vital {
        self.vital.clone()
    }

    pub fn stop_requests(&self) -> watch::Receiver<bool> {
        self.stop.subscribe()
    }

    /// Returns the process's result. `signal` starts an orderly shutdown, and `each_tick` is called every second.
    pub async fn run(mut self, signal: impl Future<Output = ()>, mut each_tick: impl FnMut()) -> Result<()> {
        let health = &self.vital.health;
        let shutdown = async {
            signal.await;
            tracing::info!("shutting down");
            health.start_stopping();
            self.stop.send_replace(true);
            tokio::time::sleep(SHUTDOWN_TIMEOUT).await;
            bail!("could not shut down in order within {} seconds", SHUTDOWN_TIMEOUT.as_secs())
        };
        let watchdog = async {
            loop {
                tokio::time::sleep(TICK).await;
                each_tick();
                // A replica without the lease is in nobody's way, so it is left to its liveness probe.
                if self.election == Election::Enabled
                    && health.is_leading()
                    && let Some(reason) = health.reason_to_step_down()
                {
                    bail!("leaving the lease to another replica: {reason}");
                }
            }
        };
        tokio::select! {
            Some(verdict) = self.verdicts.recv() => verdict,
            verdict = shutdown => verdict,
            verdict = watchdog => verdict,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use tokio::time::{Instant, timeout};

    use super::*;

    fn leader(election: Election) -> Supervisor {
        let health = Arc::new(Health::default());
        health.finish_syncing();
        health.start_leading();
        Supervisor::new(health, election)
    }

    async fn error_of(supervisor: Supervisor) -> String {
        supervisor.run(pending(), || {}).await.unwrap_err().to_string()
    }

    #[tokio::test(start_paused = true)]
    async fn a_leader_exits_a_minute_after_any_thread_stalls() {
        for stalled in Thread::ALL {
            let (supervisor, start) = (leader(Election::Enabled), Instant::now());
            let vital = supervisor.vital();
            vital.health.beat(stalled);
            for thread in Thread::ALL.into_iter().filter(|thread| *thread != stalled) {
                vital.spawn_heartbeat(&Handle::current(), thread);
            }
            let error = error_of(supervisor).await;
            assert!(error.contains(&format!("the {} thread has been stalled", stalled.name())), "{error}");
            assert_eq!(start.elapsed().as_secs(), 61);
            let failing: Vec<_> =
                vital.health.liveness().into_iter().filter(|check| check.fault.is_some()).collect();
            assert_eq!((failing.len(), failing[0].name), (1, stalled.name()));
            assert!(!vital.health.is_fit_to_lead());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_replica_without_a_lease_stays_until_it_is_signalled() {
        let standby = Supervisor::new(Arc::default(), Election::Enabled);
        for supervisor in [standby, leader(Election::Disabled)] {
            supervisor.vital.health.beat(Thread::Traffic);
            let start = Instant::now();
            let signal = tokio::time::sleep(Duration::from_secs(600));
            let error = supervisor.run(signal, || {}).await.unwrap_err().to_string();
            assert!(error.contains("could not shut down"), "{error}");
            assert_eq!(start.elapsed().as_secs(), 628);
        }
    }

    #[tokio::test]
    async fn a_panic_in_a_task_that_nobody_awaits_ends_the_process() {
        let usual_hook = std::panic::take_hook();
        install_panic_hook();
        let supervisor = leader(Election::Disabled);
        let (_keep_running, finished) = tokio::sync::oneshot::channel::<()>();
        let traffic = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            // A panic that its own code catches has been dealt with.
            let _ = std::panic::catch_unwind(|| panic!("caught"));
            drop(runtime.spawn(async { panic!("a write went wrong") }));
            let _ = runtime.block_on(finished);
        };
        supervisor.vital().spawn_thread(Thread::Traffic, traffic).unwrap();
        let error = timeout(Duration::from_secs(120), error_of(supervisor)).await;
        std::panic::set_hook(usual_hook);
        let error = error.unwrap();
        assert!(error.starts_with("a task panicked at") && error.ends_with("a write went wrong"), "{error}");
    }

    #[tokio::test]
    async fn the_end_of_a_vital_thread_or_task_ends_the_process() {
        let supervisor = leader(Election::Disabled);
        supervisor.vital().spawn_thread(Thread::Engine, || panic!("a bug")).unwrap();
        assert_eq!(error_of(supervisor).await, "the engine thread stopped");
        let supervisor = leader(Election::Disabled);
        supervisor.vital().spawn_task(&Handle::current(), "a server", ready(()));
        assert_eq!(error_of(supervisor).await, "a server stopped");
    }
}
