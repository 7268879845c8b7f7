//! Starts the watches, the servers and the observer, on the same threads as the scheduler has.

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot, watch};

use super::Flags;
use crate::cli::logging::Log;
use crate::cli::scheduler::{Election, Ports, Supervisor, Vital};
use crate::cli::{Common, path};
use crate::cluster::{Api, Cues, Informer, Observer, RawObjects, ReleaseFollower, Source, check_watches};
use crate::config::Config;
use crate::engine::Options;
use crate::model::GangForm;
use crate::server::Routes;
use crate::simulate::Layout;
use crate::simulate::shadow::{Settings, Shadow, ShadowReport};
use crate::telemetry::{Health, Metrics, ShadowMetrics, Thread};

/// Each message is up to a page of objects whose whole JSON is held until it is taken, so few may wait.
const INPUT_CAPACITY: usize = 8;

/// What is left when a run is over.
pub(super) struct Ending {
    pub report: ShadowReport,
    pub layout: Layout,
}

/// A client that refuses to send anything but a GET, because its fence is never opened.
async fn connect_to_watch(source: &Source, metrics: &Arc<Metrics>) -> Result<Api> {
    let mut api = Api::connect(source).await?;
    (api.fence, api.metrics) = (Some(Arc::default()), Some(Arc::clone(metrics)));
    Ok(api)
}

/// Follows the cluster until a signal comes or the time is up, and returns what was seen.
pub(super) fn watch(
    common: &Common,
    flags: &Flags,
    config: Config,
    options: Options,
    log: &Log,
) -> Result<Ending> {
    let main = Builder::new_current_thread().enable_all().build()?;
    let _context = main.enter();
    let runtime = |thread: Thread| {
        Builder::new_multi_thread().worker_threads(1).thread_name(thread.name()).enable_all().build()
    };
    let (traffic, admin) = (runtime(Thread::Traffic)?, runtime(Thread::Admin)?);
    let (health, metrics) = (Arc::<Health>::default(), Arc::new(Metrics::new(Vec::new())?));
    let supervisor = Supervisor::new(Arc::clone(&health), Election::Disabled);
    let vital = supervisor.vital();
    vital.spawn_heartbeat(traffic.handle(), Thread::Traffic);
    vital.spawn_heartbeat(admin.handle(), Thread::Admin);

    let source =
        Source { kubeconfig: path(&common.kubeconfig), context: common.context.clone(), server: None };
    let api = traffic.block_on(connect_to_watch(&source, &metrics))?;
    tracing::info!(server = %api.server, version = env!("CARGO_PKG_VERSION"), "shadowing, without writing");
    traffic.block_on(check_watches(&api))?;
    let (inputs, inbox) = mpsc::channel(INPUT_CAPACITY);
    let informer = Informer {
        api: Arc::new(api),
        inputs,
        raw: Arc::new(RawObjects::passing_json()),
        cues: Arc::new(Cues::new(GangForm::ALL.into())),
        health: Arc::clone(&health),
        metrics: Arc::clone(&metrics),
        complaints: Arc::default(),
    };

    let shadow_metrics = ShadowMetrics::new(&metrics)?;
    let (reports, requests) = mpsc::channel(1);
    let routes = Routes {
        health: Arc::clone(&health),
        metrics: Arc::clone(&metrics),
        snapshots: Arc::default(),
        config: config.to_value(),
        disabled_metrics: ShadowMetrics::of_schedulers_only(&metrics),
        reports: Some(reports),
        building: Default::default(),
    };
    let ports = Ports {
        serving: &flags.serving,
        metrics_address: flags.metrics_address.as_deref(),
        source: &source,
        complaints: &informer.complaints,
    };
    admin.block_on(ports.open(routes, &vital, admin.handle()))?;

    // Until here there is nothing to report, so a signal ends the process in the usual way.
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let settings = Settings {
        schedulers: flags.scheduler_name.iter().map(Into::into).collect(),
        salt: uuid::Uuid::new_v4().simple().to_string(),
    };
    let release = ReleaseFollower::new(common.release.pinned()?);
    let (raw, shared_metrics) = (Arc::clone(&informer.raw), Arc::clone(&metrics));
    let observer = move || Observer {
        shadow: Shadow::new(config, options, settings),
        release,
        inputs: inbox,
        raw,
        requests,
        health,
        metrics: shared_metrics,
        shadow_metrics,
    };
    let mut finished = start_observer(observer, &vital, supervisor.stop_requests())?;
    vital.spawn_task(traffic.handle(), "the informer", informer.run());
    let end = async {
        let limit = flags.duration.map(|duration| tokio::time::sleep(duration.0));
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            Some(()) = futures::future::OptionFuture::from(limit) => {}
        }
    };
    let verdict = main.block_on(supervisor.run(end, || metrics.set_dropped_log_lines(log.dropped_lines())));
    traffic.shutdown_background();
    admin.shutdown_background();
    verdict?;
    finished.try_recv().context("the observer gave no report")
}

/// An engine cannot move between threads, so `observer` makes it on its own. The ending is sent back before the
/// supervisor hears that the run is over.
fn start_observer(
    observer: impl FnOnce() -> Observer + Send + 'static,
    vital: &Vital,
    stop: watch::Receiver<bool>,
) -> Result<oneshot::Receiver<Ending>> {
    let (finish, finished) = oneshot::channel();
    let engine_vital = vital.clone();
    vital.spawn_thread(Thread::Engine, move || {
        let runtime = Builder::new_current_thread().enable_time().build().context("cannot start the engine");
        let shadow = runtime.and_then(|runtime| runtime.block_on(observer().run(stop)));
        engine_vital.end(shadow.map(|mut shadow| {
            let _ =
                finish.send(Ending { report: shadow.report(), layout: Layout::of(shadow.engine().state()) });
        }));
    })?;
    Ok(finished)
}
