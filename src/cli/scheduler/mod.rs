//! Wires the scheduler together. Three threads: the engine, the traffic with the API server, and the
//! lease with the probes, so that no amount of work can make a healthy leader look dead.

mod flags;

use std::net::ToSocketAddrs;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use arc_swap::ArcSwap;
use tokio::runtime::{Builder, Handle};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

pub use flags::Flags;

use super::{Common, Persona, logging, path};
use crate::cluster::{
    Api, Complaints, Driver, Elector, Extenders, Fence, Informer, Input, Pace, Source, Writer, clock,
    serves_device_api,
};
use crate::config::Config;
use crate::engine::{Engine, Options};
use crate::model::{Features, Kind, Visibility, printable};
use crate::server::{Access, Routes, Server, Tls, listen};
use crate::state::State;
use crate::telemetry::{Health, Metrics};

/// When it is full, the watches wait.
const INPUT_CAPACITY: usize = 256;
/// Within the 30 seconds that a pod gets by default, with time left to release the lease.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Standby,
    Leader,
}

/// Tasks that must outlive everything else. Each ends only to say why the process must.
type Vital = JoinSet<anyhow::Error>;

struct Scheduler<'a> {
    flags: &'a Flags,
    config: Arc<Config>,
    source: Source,
    admin: Handle,
    health: Arc<Health>,
    metrics: Arc<Metrics>,
    complaints: Arc<Complaints>,
    fence: Arc<Fence>,
    snapshots: Arc<ArcSwap<State>>,
    pace: Arc<Pace>,
}

pub fn run(common: &Common, flags: &Flags, persona: Persona) -> Result<()> {
    let config = flags.config(common, persona)?;
    if let Some(file) = path(&flags.write_config_to) {
        let yaml = serde_saphyr::to_string(&config.to_value())?;
        return std::fs::write(&file, yaml).with_context(|| format!("cannot write {}", file.display()));
    }
    logging::init(flags.logging_format, flags.verbosity);
    let options = Options {
        seed: common.seed.unwrap_or_else(|| fastrand::u64(..)),
        max_parked: flags.pod_max_in_unschedulable_pods_duration.0,
        stopwatch: Some(clock),
        ..common.engine_options(persona)
    };
    let pace = Arc::new(Pace::default());
    let paced = Arc::clone(&pace);
    let traffic =
        Builder::new_current_thread().enable_all().on_thread_park(move || paced.traffic.take()).build()?;
    let admin = Builder::new_multi_thread().worker_threads(1).thread_name("admin").enable_all().build()?;
    let scheduler = Scheduler {
        flags,
        source: flags.source(common, &config)?,
        metrics: Arc::new(Metrics::new(config.profile_names())?),
        config: Arc::new(config),
        admin: admin.handle().clone(),
        health: Arc::default(),
        complaints: Arc::default(),
        fence: Arc::default(),
        snapshots: Arc::default(),
        pace,
    };
    let result = traffic.block_on(scheduler.run(options));
    admin.shutdown_background();
    traffic.shutdown_background();
    result
}

impl Scheduler<'_> {
    async fn connect(&self, source: &Source) -> Result<Api> {
        let mut api = Api::connect(source).await?;
        api.metrics = Some(Arc::clone(&self.metrics));
        Ok(api)
    }

    async fn run(&self, options: Options) -> Result<()> {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        // Separate connections, so that a flood of writes delays neither the watches nor the lease.
        let (reads, mut writes) = (self.connect(&self.source).await?, self.connect(&self.source).await?);
        (writes.limiter, writes.fence) =
            (Api::limiter_for(&self.config.document.client_connection), Some(Arc::clone(&self.fence)));
        let names = self.config.profile_names();
        tracing::info!(server = %reads.server, scheduler = %printable(&names.join(",")), version = env!("CARGO_PKG_VERSION"), "starting");
        let (inputs, receiver) = mpsc::channel(INPUT_CAPACITY);
        let extenders =
            Extenders::new(&self.config.document.extenders, &self.fence, Arc::clone(&self.complaints))?;
        let (metrics, complaints) = (Arc::clone(&self.metrics), Arc::clone(&self.complaints));
        let (raw, health) = (Arc::clone(&extenders.raw), Arc::clone(&self.health));
        let informer = Informer {
            api: Arc::new(reads),
            inputs: inputs.clone(),
            raw,
            health,
            metrics: Arc::clone(&metrics),
            complaints: Arc::clone(&complaints),
        };
        let mut writer = Writer::new(
            Arc::new(writes),
            inputs.clone(),
            extenders,
            metrics,
            complaints,
            names,
            self.flags.bind_window.into(),
        );
        writer.pace = Arc::clone(&self.pace);
        let (writer, mut vital) = (Arc::new(writer), Vital::new());
        self.serve(&mut vital).await?;
        let (role, stop) = (watch::Sender::new(Role::Standby), watch::Sender::new(false));
        let mut election = self
            .admin
            .spawn(self.elect(role.clone(), stop.subscribe(), inputs.clone(), Arc::clone(&writer)).await?);
        let running = Arc::clone(&writer);
        vital.spawn(async move {
            running.run().await;
            anyhow!("the writer stopped")
        });
        let mut scheduling =
            std::pin::pin!(self.schedule(options, informer, receiver, Arc::clone(&writer), role.subscribe()));
        let shutdown = async {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            tracing::info!("shutting down");
            self.health.stop();
            let drain = async {
                let _ = inputs.send(Input::Drain).await;
                writer.drain().await;
            };
            if tokio::time::timeout(DRAIN_TIMEOUT, drain).await.is_err() {
                tracing::warn!("some writes did not finish");
            }
            stop.send_replace(true);
            std::future::pending::<()>().await;
        };
        tokio::select! {
            error = &mut scheduling => Err(error),
            Some(ended) = vital.join_next() => Err(ended?),
            ended = &mut election => ended?,
            () = shutdown => Ok(()),
        }
    }

    /// Starts the watches and the engine. It returns only if one of them dies.
    async fn schedule(
        &self,
        options: Options,
        informer: Informer,
        inputs: mpsc::Receiver<Input>,
        writer: Arc<Writer>,
        mut role: watch::Receiver<Role>,
    ) -> anyhow::Error {
        if self.config.document.delay_cache_until_active {
            self.health.stand_by();
            let _ = role.wait_for(|role| *role == Role::Leader).await;
        }
        let has_device_api = serves_device_api(&informer.api, &self.complaints).await;
        if !has_device_api {
            tracing::info!(
                "the cluster does not serve resource.k8s.io/v1, so only pods with resource claims cannot be scheduled"
            );
        }
        let kinds = Kind::ALL
            .iter()
            .copied()
            .filter(|kind| has_device_api || kind.api_version() != "resource.k8s.io/v1");
        let mut features = Features::new(self.flags.gates().unwrap_or_default());
        for kind in Kind::ALL.iter().filter(|kind| !kinds.clone().any(|served| served == **kind)) {
            features.set_visibility(*kind, Visibility::Unserved);
        }
        let mut watches = JoinSet::new();
        kinds.clone().for_each(|kind| drop(watches.spawn(informer.clone().run(kind))));
        let (config, unsynced) = (Arc::clone(&self.config), kinds.collect());
        let (fence, health, metrics) =
            (Arc::clone(&self.fence), Arc::clone(&self.health), Arc::clone(&self.metrics));
        let snapshots = (self.flags.serving.secure_port != 0).then(|| Arc::clone(&self.snapshots));
        let (alive, died) = oneshot::channel::<()>();
        let thread =
            std::thread::Builder::new().name("engine".into()).stack_size(16 << 20).spawn(move || {
                let (_alive, mut engine) = (alive, Engine::new(config, options));
                engine.set_features(features, clock());
                let driver = Driver { engine, inputs, writer, fence, health, metrics, snapshots, unsynced };
                Builder::new_current_thread()
                    .enable_time()
                    .build()
                    .map(|runtime| runtime.block_on(driver.run()))
            });
        if let Err(error) = thread {
            return anyhow!("cannot start the engine: {error}");
        }
        tokio::select! { _ = died => anyhow!("the engine stopped"), _ = watches.join_next() => anyhow!("a watch stopped") }
    }

    /// A task that ends with an error if the lease is lost, and without one once told to stop.
    async fn elect(
        &self,
        role: watch::Sender<Role>,
        mut stop: watch::Receiver<bool>,
        inputs: mpsc::Sender<Input>,
        writer: Arc<Writer>,
    ) -> Result<impl Future<Output = Result<()>> + use<>> {
        let (settings, fence) = (self.config.document.leader_election.clone(), Arc::clone(&self.fence));
        let mut election = None;
        if settings.is_enabled() {
            let gauge = self.metrics.leader.with_label_values(&[&settings.resource_name]);
            let api = self.connect(&self.source).await?;
            election =
                Some((Elector::new(api, settings, Arc::clone(&fence), Arc::clone(&self.complaints)), gauge));
        }
        let component = self.config.profiles[0].name.clone();
        Ok(async move {
            let lead = async {
                match &mut election {
                    None => fence.open_until(Duration::MAX),
                    Some((elector, gauge)) => {
                        elector.acquire().await;
                        gauge.set(1);
                        let (path, event) = elector.announcement(&component);
                        writer.post_event(path, event);
                    }
                }
                role.send_replace(Role::Leader);
                let _ = inputs.try_send(Input::Nudge);
                match &mut election {
                    None => std::future::pending().await,
                    Some((elector, _)) => elector.keep().await,
                }
            };
            tokio::select! { () = lead => bail!("lost the lease"), _ = stop.changed() => {} }
            if let Some((elector, _)) = election.as_mut().filter(|_| *role.borrow() == Role::Leader) {
                elector.release().await;
            }
            Ok(())
        })
    }

    async fn serve(&self, vital: &mut Vital) -> Result<()> {
        let serving = &self.flags.serving;
        let routes = Arc::new(Routes {
            health: Arc::clone(&self.health),
            metrics: Arc::clone(&self.metrics),
            snapshots: Arc::clone(&self.snapshots),
            config: self.config.to_value(),
            disabled_metrics: self.flags.disabled_metrics.clone(),
            building: Default::default(),
        });
        let mut servers = Vec::new();
        if let Some(given) = &self.flags.metrics_address {
            let whole = if given.starts_with(':') { format!("0.0.0.0{given}") } else { given.clone() };
            let address = whole.to_socket_addrs().ok().and_then(|mut found| found.next());
            servers.push((
                address.with_context(|| format!("--metrics-address: {given:?} is not HOST:PORT"))?,
                None,
            ));
        }
        let tls = serving.tls()?;
        if serving.secure_port != 0 {
            let source = |flag| {
                path(flag).map_or(self.source.clone(), |file| Source {
                    kubeconfig: Some(file),
                    ..Source::default()
                })
            };
            let authenticator = self.connect(&source(&serving.authentication_kubeconfig)).await?;
            let authorizer = self.connect(&source(&serving.authorization_kubeconfig)).await?;
            let access =
                Access::new(serving.access(), authenticator, authorizer, Arc::clone(&self.complaints))
                    .await?;
            servers
                .push(((serving.bind_address, serving.secure_port).into(), Some((Tls::new(tls)?, access))));
        }
        let max_streams =
            Some(serving.http2_max_streams_per_connection).filter(|count| *count > 0).unwrap_or(100);
        let _context = self.admin.enter();
        for (address, secure) in servers {
            let listener = listen(address, serving.permit_port_sharing == Some(true))?;
            tracing::info!(
                "serving on {}://{}",
                if secure.is_some() { "https" } else { "http" },
                listener.local_addr()?
            );
            let server = Server { routes: Arc::clone(&routes), secure, max_streams };
            vital.spawn(async move {
                server.run(listener).await;
                anyhow!("a server stopped")
            });
        }
        Ok(())
    }
}
