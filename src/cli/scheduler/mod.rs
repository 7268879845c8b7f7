//! Wires the scheduler together.
//!
//! The work is split over three threads: the engine, the traffic with the API server, and the lease with the
//! probes, so that no amount of work can make a healthy leader look dead. The main thread supervises them, and one
//! more writes the log.

mod election;
mod flags;
mod serving;
mod supervisor;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
use tokio::runtime::{Builder, Handle};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot, watch};

pub use flags::{Flags, Serving};
pub(super) use serving::Ports;
pub(super) use supervisor::{Election, Supervisor, Vital, install_panic_hook};

use super::logging::Log;
use super::{Common, Persona, path};
use crate::cluster::{
    Api, Complaints, Cues, Driver, Elector, Extenders, Fence, Informer, Input, Pace, ReleaseFollower, Source,
    Writer, clock,
};
use crate::config::Config;
use crate::engine::{Engine, Options};
use crate::model::{GangForm, Release, printable};
use crate::state::State;
use crate::telemetry::{Health, Metrics, Thread};
use election::Candidacy;

/// How many messages the engine's inbox holds. When it is full, the watches wait.
const INPUT_CAPACITY: usize = 256;
/// Within the 30 seconds that a pod gets by default, with time left to release the lease.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);

/// The settings of one run of the scheduler, and the things that its parts share.
struct Scheduler {
    flags: Flags,
    config: Arc<Config>,
    options: Options,
    /// The release that the flags name, which then stands whatever the API server's is.
    pinned_release: Option<Release>,
    source: Source,
    vital: Vital,
    /// The runtime of the admin thread.
    admin: Handle,
    health: Arc<Health>,
    metrics: Arc<Metrics>,
    complaints: Arc<Complaints>,
    fence: Arc<Fence>,
    snapshots: Arc<ArcSwap<State>>,
    pace: Arc<Pace>,
}

/// What an orderly shutdown needs from a scheduler that has started.
struct Running {
    inputs: mpsc::Sender<Input>,
    writer: Arc<Writer>,
    /// Lets the election give up the lease.
    drained: oneshot::Sender<()>,
}

impl Running {
    async fn drain(self) {
        let drain = async {
            // The engine and the election stop only when the process does.
            let _ = self.inputs.send(Input::Drain).await;
            self.writer.drain().await;
        };
        if tokio::time::timeout(DRAIN_TIMEOUT, drain).await.is_err() {
            tracing::warn!("some writes did not finish");
        }
        let _ = self.drained.send(());
    }
}

/// Schedules until a signal or a failure. An error is returned only if it came before the log was started.
pub fn run(common: &Common, flags: Flags, persona: Persona) -> Result<ExitCode> {
    let config = flags.config(common, persona)?;
    if let Some(file) = path(&flags.write_config_to) {
        let yaml = serde_saphyr::to_string(&config.to_value())?;
        std::fs::write(&file, yaml).with_context(|| format!("cannot write {}", file.display()))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut log = Log::start(flags.logging_format, flags.verbosity);
    install_panic_hook();
    let code = match supervise(common, flags, config, persona, &log) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log.write_error(&error);
            ExitCode::FAILURE
        }
    };
    log.close();
    Ok(code)
}

/// Starts the threads, and waits for a reason to end the process.
fn supervise(common: &Common, flags: Flags, config: Config, persona: Persona, log: &Log) -> Result<()> {
    let main = Builder::new_current_thread().enable_all().build()?;
    let _context = main.enter();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let health = Arc::new(Health::default());
    let metrics = Arc::new(Metrics::new(config.profile_names())?);
    let fence = Arc::new(Fence::default());
    let election =
        if config.document.leader_election.is_enabled() { Election::Enabled } else { Election::Disabled };
    let supervisor = Supervisor::new(Arc::clone(&health), election);
    let source = flags.source(common, &config)?;
    let admin = Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name(Thread::Admin.name())
        .enable_all()
        .build()?;
    let scheduler = Scheduler {
        options: Options {
            seed: common.seed.unwrap_or_else(|| fastrand::u64(..)),
            max_parked: flags.pod_max_in_unschedulable_pods_duration.0,
            stopwatch: Some(clock),
            wall_clock: Some(jiff::Timestamp::now),
            features: common.release.features(None)?,
            ..common.engine_options(persona)
        },
        pinned_release: common.release.pinned()?,
        flags,
        source,
        config: Arc::new(config),
        vital: supervisor.vital(),
        admin: admin.handle().clone(),
        health,
        metrics: Arc::clone(&metrics),
        complaints: Arc::default(),
        fence: Arc::clone(&fence),
        snapshots: Arc::default(),
        pace: Arc::default(),
    };
    scheduler.start(supervisor.stop_requests())?;
    let signalled = async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    };
    let verdict =
        main.block_on(supervisor.run(signalled, || metrics.set_dropped_log_lines(log.dropped_lines())));
    // The other threads run on while the log is flushed. They must neither renew the lease nor write.
    admin.shutdown_background();
    fence.open_until(Duration::ZERO);
    verdict
}

impl Scheduler {
    /// Starts the traffic thread, which starts everything else.
    fn start(self, stop: watch::Receiver<bool>) -> Result<()> {
        let (vital, pace) = (self.vital.clone(), Arc::clone(&self.pace));
        let traffic =
            Builder::new_current_thread().enable_all().on_thread_park(move || pace.traffic.take()).build()?;
        vital.spawn_heartbeat(&self.admin, Thread::Admin);
        vital.spawn_heartbeat(traffic.handle(), Thread::Traffic);
        vital.spawn_thread(Thread::Traffic, move || {
            traffic.block_on(async {
                match self.run(stop).await {
                    // The election ends the process once it has released the lease. This thread must outlast it.
                    Ok(()) => std::future::pending().await,
                    Err(error) => self.vital.end(Err(error)),
                }
            });
        })
    }

    async fn connect(&self, source: &Source) -> Result<Api> {
        let mut api = Api::connect(source).await?;
        api.metrics = Some(Arc::clone(&self.metrics));
        Ok(api)
    }

    /// Starts every part. Then it waits for a request to stop, and lets the writes finish.
    async fn run(&self, mut stop: watch::Receiver<bool>) -> Result<()> {
        // Starting can wait long for a server, and there is nothing to finish until it is done.
        let running = tokio::select! {
            running = self.start_parts() => running?,
            _ = stop.changed() => {
                self.vital.end(Ok(()));
                return Ok(());
            }
        };
        // An error means that the supervisor has given its verdict, so the process is ending without draining.
        if stop.changed().await.is_ok() {
            running.drain().await;
        }
        Ok(())
    }

    async fn start_parts(&self) -> Result<Running> {
        // The watches, the writes and the lease have separate connections, so that none can delay another.
        let mut reads = self.connect(&self.source).await?;
        // Extenders are sent whole objects, and of protobuf only some fields are read.
        let document = &self.config.document;
        reads.reads_protobuf = document.extenders.is_empty() && document.client_connection.allows_protobuf();
        let names = printable(&self.config.profile_names().join(","));
        tracing::info!(server = %reads.server, scheduler = %names, version = env!("CARGO_PKG_VERSION"), "starting");
        let (inputs, inbox) = mpsc::channel(INPUT_CAPACITY);
        let extenders =
            Extenders::new(&self.config.document.extenders, &self.fence, Arc::clone(&self.complaints))?;
        let has_queues =
            self.config.profiles.iter().any(|profile| profile.has_queues(self.options.gang_default));
        let informer = Informer {
            api: Arc::new(reads),
            inputs: inputs.clone(),
            raw: Arc::clone(&extenders.raw),
            cues: Arc::new(Cues::new(self.gang_forms()).with_queues(has_queues)),
            health: Arc::clone(&self.health),
            metrics: Arc::clone(&self.metrics),
            complaints: Arc::clone(&self.complaints),
        };
        let writer = self.start_writer(inputs.clone(), extenders).await?;
        self.serve().await?;
        self.start_engine(inbox, Arc::clone(&writer))?;
        let candidacy = self.candidacy(inputs.clone(), Arc::clone(&writer)).await?;
        self.start_informer(informer, candidacy.is_leading.subscribe());
        let (drained, after_draining) = oneshot::channel();
        let vital = self.vital.clone();
        self.vital.spawn_task(&self.admin, "the election", async move {
            vital.end(candidacy.run(after_draining).await);
        });
        Ok(Running { inputs, writer, drained })
    }

    /// The forms of gang that some profile has, or would have on a later release.
    fn gang_forms(&self) -> Vec<GangForm> {
        let mut features = self.options.features.clone();
        features.set_release(Release::NEWEST);
        let profiles = &self.config.profiles;
        let is_on = |form: &GangForm| {
            profiles.iter().any(|profile| profile.has_gangs(*form, &features, self.options.gang_default))
        };
        GangForm::ALL.into_iter().filter(is_on).collect()
    }

    async fn start_writer(&self, inputs: mpsc::Sender<Input>, extenders: Extenders) -> Result<Arc<Writer>> {
        let mut api = self.connect(&self.source).await?;
        api.limiter = Api::limiter_for(&self.config.document.client_connection);
        api.fence = Some(Arc::clone(&self.fence));
        let mut writer = Writer::new(
            Arc::new(api),
            inputs,
            extenders,
            Arc::clone(&self.metrics),
            Arc::clone(&self.complaints),
            self.config.profile_names(),
            self.flags.bind_window.into(),
        );
        writer.pace = Arc::clone(&self.pace);
        let writer = Arc::new(writer);
        self.vital.spawn_task(&Handle::current(), "the writer", Arc::clone(&writer).run());
        Ok(writer)
    }

    fn start_engine(&self, inputs: mpsc::Receiver<Input>, writer: Arc<Writer>) -> Result<()> {
        let (config, options) = (Arc::clone(&self.config), self.options.clone());
        let release = ReleaseFollower::new(self.pinned_release);
        let (fence, health, metrics) =
            (Arc::clone(&self.fence), Arc::clone(&self.health), Arc::clone(&self.metrics));
        // Only `/metrics/resources` reads snapshots, and only the secure port serves it.
        let snapshots = (self.flags.serving.secure_port != 0).then(|| Arc::clone(&self.snapshots));
        let vital = self.vital.clone();
        self.vital.spawn_thread(Thread::Engine, move || {
            let engine = Engine::new(config, options);
            let driver = Driver { engine, release, inputs, writer, fence, health, metrics, snapshots };
            let runtime =
                Builder::new_current_thread().enable_time().build().context("cannot start the engine");
            if let Err(error) = runtime.and_then(|runtime| runtime.block_on(driver.run())) {
                vital.end(Err(error));
            }
        })
    }

    fn start_informer(&self, informer: Informer, mut is_leading: watch::Receiver<bool>) {
        let is_deferred = self.config.document.delay_cache_until_active;
        if is_deferred {
            self.health.defer_syncing();
        }
        self.vital.spawn_task(&Handle::current(), "the informer", async move {
            if is_deferred && is_leading.wait_for(|is_leading| *is_leading).await.is_err() {
                // The election is over without this replica having led, so the process is ending.
                return std::future::pending().await;
            }
            informer.run().await;
        });
    }

    async fn candidacy(&self, inputs: mpsc::Sender<Input>, writer: Arc<Writer>) -> Result<Candidacy> {
        let settings = &self.config.document.leader_election;
        let mut elector = None;
        if settings.is_enabled() {
            elector = Some(Elector::new(
                self.connect(&self.source).await?,
                settings.clone(),
                Arc::clone(&self.fence),
                Arc::clone(&self.complaints),
                self.metrics.leader.with_label_values(&[&settings.resource_name]),
            ));
        }
        Ok(Candidacy {
            elector,
            fence: Arc::clone(&self.fence),
            health: Arc::clone(&self.health),
            inputs,
            writer,
            component: self.config.profiles[0].name.clone(),
            is_leading: watch::Sender::new(false),
        })
    }
}
