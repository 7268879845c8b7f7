//! One life of the scheduler: the real engine and the real writer, on a clock that only the test moves.

use std::io::Error;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use kube_berth::cluster::{Api, Complaints, Extenders, Fence, Input, Reply, Transport, Writer};
use kube_berth::engine::{Engine, Options, Outcome};
use kube_berth::plugins::Tuning;
use kube_berth::telemetry::Metrics;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tower::BoxError;

use super::server::Request;
use super::{Twist, extender};
use crate::support::objects::engine;

/// Dropping it loses the reply.
pub type Caller = oneshot::Sender<Result<Value, u16>>;

pub struct Scheduler {
    pub engine: Engine,
    pub writer: Arc<Writer>,
    pub requests: mpsc::Receiver<(Request, Caller)>,
    inputs: tokio::sync::mpsc::Receiver<Input>,
    runtime: Runtime,
}

pub fn new_engine(seed: u64, twist: Twist) -> Engine {
    let tuning = if seed.is_multiple_of(2) { Tuning::TINY } else { Tuning::default() };
    // No sweep ever comes, so a pod that nothing wakes is found out.
    let max_parked = Duration::from_secs(1 << 40);
    let respects_budgets = twist == Twist::StrictBudgets;
    let config =
        if twist == Twist::Extender { json!({"extenders": [extender::settings()]}) } else { json!({}) };
    let defaults = Options { features: twist.features(), ..Options::default() };
    engine(config, Options { seed, tuning, takes_every_pod: true, respects_budgets, max_parked, ..defaults })
}

/// Events succeed at once. Everything else waits for the test to answer it.
async fn call(
    request: http::Request<Full<Bytes>>,
    requests: mpsc::Sender<(Request, Caller)>,
) -> Result<Reply, BoxError> {
    let (head, body) = request.into_parts();
    let Ok(body) = body.collect().await;
    let body = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
    let mut answer = Ok(json!({}));
    let request = match head.uri.path() {
        path if extender::VERBS.contains(&&path[1..]) => Some(extender::parse(path, body)),
        path => Request::parse(head.method, path, body),
    };
    if let Some(request) = request {
        let (caller, reply) = oneshot::channel();
        requests.send((request, caller)).unwrap();
        answer = reply.await?;
    }
    let (status, body) = answer.map_or_else(|code| (code, json!({})), |object| (200, object));
    Ok(http::Response::builder()
        .status(status)
        .body(Full::from(body.to_string()).map_err(Error::other).boxed_unsync())?)
}

impl Scheduler {
    pub fn start(seed: u64, twist: Twist) -> Self {
        // The writer's jitter comes from this thread's generator.
        fastrand::seed(seed);
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let (engine, _context) = (new_engine(seed, twist), runtime.enter());
        let ((sender, requests), (outcomes, inputs)) = (mpsc::channel(), tokio::sync::mpsc::channel(4096));
        let connect = || {
            let sender = sender.clone();
            Api::over(
                Transport::new(tower::service_fn(move |request| call(request, sender.clone()))),
                "model".into(),
            )
        };
        let (names, complaints) = (engine.config().profile_names(), Arc::new(Complaints::default()));
        let (settings, fence) = (&engine.config().document.extenders, Arc::new(Fence::default()));
        fence.open_until(Duration::MAX);
        let extenders = Extenders::connected_by(|_| Ok(connect()), settings, &fence, Arc::clone(&complaints));
        let writer = Arc::new(Writer::new(
            Arc::new(connect()),
            outcomes,
            extenders.unwrap(),
            Arc::new(Metrics::new(names.clone()).unwrap()),
            complaints,
            names,
            [2, 8, 32][seed as usize % 3],
        ));
        runtime.spawn(Arc::clone(&writer).run());
        Self { engine, writer, requests, inputs, runtime }
    }

    /// Lets the writer's tasks run, and their timers with them.
    pub fn run_for(&mut self, time: Duration) {
        self.runtime.block_on(async { tokio::time::sleep(time).await });
    }

    pub fn next_outcome(&mut self) -> Option<Outcome> {
        std::iter::from_fn(|| self.inputs.try_recv().ok())
            .find_map(|input| if let Input::Outcome(outcome) = input { Some(*outcome) } else { None })
    }

    /// Whether any write is still under way. One task, for conditions and Events, never ends.
    pub fn is_writing(&self) -> bool {
        self.runtime.metrics().num_alive_tasks() > 1 || !self.writer.is_idle()
    }
}
