//! The informer against a scripted server, on a paused clock, for faults that take minutes to show.

use std::io::Error;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use kube_berth::cluster::{Api, Informer, Input, Reply, Transport};
use kube_berth::model::{Kind, Release, Visibility};
use kube_berth::telemetry::{Health, Metrics};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

const MINUTE: Duration = Duration::from_secs(60);

/// How the server answers one request.
enum Answer {
    /// As an empty, quiet cluster at version 100 does.
    Usual,
    Refusal(u16),
    /// The whole body, after a second.
    Body(Value),
    /// A stream that never sends anything and never ends.
    Silence,
    /// An event every tenth of a second, with versions that count up from this one.
    Events(u64),
}

fn list(version: u64, token: &str) -> Answer {
    Answer::Body(
        json!({"metadata": {"resourceVersion": version.to_string(), "continue": token}, "items": []}),
    )
}

fn parameter(url: &str, name: &str) -> Option<u64> {
    url.split(['?', '&']).find_map(|part| part.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
}

async fn reply(url: String, answer: Answer) -> Reply {
    let whole = |body: Value| Full::from(format!("{body}\n")).map_err(Error::other).boxed_unsync();
    let end = sleep(Duration::from_secs(parameter(&url, "timeoutSeconds").unwrap_or(0)));
    let silence = futures::stream::pending::<Result<Frame<Bytes>, Error>>();
    let body = match answer {
        Answer::Refusal(code) => {
            return http::Response::builder().status(code).body(whole(json!({}))).unwrap();
        }
        Answer::Body(body) => {
            sleep(Duration::from_secs(1)).await;
            whole(body)
        }
        Answer::Silence => StreamBody::new(silence).boxed_unsync(),
        Answer::Events(first) => {
            let events = futures::stream::iter(first..).then(async |version| {
                sleep(Duration::from_millis(100)).await;
                let object = json!({"metadata": {"name": "a", "resourceVersion": version.to_string()}});
                Ok(Frame::data(format!("{}\n", json!({"type": "DELETED", "object": object})).into()))
            });
            StreamBody::new(events.take_until(end)).boxed_unsync()
        }
        Answer::Usual if url.contains("watch=true") => {
            StreamBody::new(silence.take_until(end)).boxed_unsync()
        }
        Answer::Usual => {
            let resources: Vec<_> = Kind::ALL.iter().map(|kind| json!({"name": kind.plural()})).collect();
            whole(
                json!({"metadata": {"resourceVersion": "100"}, "resources": resources, "gitVersion": "v1.31.0"}),
            )
        }
    };
    http::Response::new(body)
}

/// A running informer, and all that it has done.
#[derive(Default)]
struct Run {
    health: Arc<Health>,
    requests: Mutex<Vec<String>>,
    inputs: Mutex<Vec<(Duration, Input)>>,
}

impl Run {
    /// `script` gets each URL, and the time since the start.
    fn start(script: impl Fn(&str, Duration) -> Answer + Send + Sync + 'static) -> Arc<Self> {
        let (run, script, start) = (Arc::new(Self::default()), Arc::new(script), Instant::now());
        let (server, engine) = (Arc::clone(&run), Arc::clone(&run));
        let transport = Transport::new(tower::service_fn(move |request: http::Request<_>| {
            let url = request.uri().to_string();
            server.requests.lock().unwrap().push(url.clone());
            let answer = script(&url, start.elapsed());
            async move { Ok(reply(url, answer).await) }
        }));
        let (inputs, mut inbox) = tokio::sync::mpsc::channel(8);
        let informer = Informer {
            cues: Arc::new(kube_berth::cluster::Cues::new(kube_berth::model::GangForm::ALL.into())),
            api: Arc::new(Api::over(transport, "model".into())),
            inputs,
            raw: Arc::default(),
            health: Arc::clone(&run.health),
            metrics: Arc::new(Metrics::new(Vec::new()).unwrap()),
            complaints: Arc::default(),
        };
        tokio::spawn(informer.run());
        tokio::spawn(async move {
            while let Some(input) = inbox.recv().await {
                engine.inputs.lock().unwrap().push((start.elapsed(), input));
            }
        });
        run
    }

    fn count(&self, part: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|url| url.contains(part)).count()
    }

    /// What the engine was told of a kind, and at which second.
    fn reports(&self, kind: Kind) -> Vec<(u64, Visibility)> {
        let report = |(at, input): &(Duration, Input)| match input {
            Input::Visibility(other, visibility) if *other == kind => Some((at.as_secs(), *visibility)),
            _ => None,
        };
        self.inputs.lock().unwrap().iter().filter_map(report).collect()
    }

    fn visibilities(&self, kind: Kind) -> Vec<Visibility> {
        self.reports(kind).into_iter().map(|(_, visibility)| visibility).collect()
    }
}

fn error_event(code: u16) -> Answer {
    Answer::Body(json!({"type": "ERROR", "object": {"code": code}}))
}

#[tokio::test(start_paused = true)]
async fn a_quiet_cluster_is_listed_once_and_never_interrupted() {
    let run = Run::start(|_, _| Answer::Usual);
    sleep(10 * MINUTE).await;
    assert_eq!(run.count("limit=500"), Kind::ALL.len() - 1);
    // Finished pods are not watched until there is a gang.
    let mut watched = Kind::ALL.iter().filter(|kind| **kind != Kind::FinishedPod);
    assert!(watched.all(|kind| run.reports(*kind) == [(0, Visibility::Current)]));
    assert_eq!(run.health.reason_to_step_down(), None);
}

#[tokio::test(start_paused = true)]
async fn the_pages_of_a_long_list_grow_up_to_a_limit() {
    const NODES: u64 = 30_000;
    let run = Run::start(|url, _| {
        let Some(limit) = parameter(url, "limit").filter(|_| url.contains("/nodes?")) else {
            return Answer::Usual;
        };
        let first = parameter(url, "continue").unwrap_or(0);
        let end = NODES.min(first + limit);
        let items: Vec<_> =
            (first..end).map(|n| json!({"metadata": {"name": format!("node-{n}")}})).collect();
        let token = if end < NODES { end.to_string() } else { String::new() };
        Answer::Body(json!({"metadata": {"resourceVersion": "100", "continue": token}, "items": items}))
    });
    sleep(MINUTE).await;
    let requests = run.requests.lock().unwrap().clone();
    let pages = requests.iter().filter(|url| url.contains("/nodes?") && url.contains("continue="));
    let limits: Vec<_> = pages.filter_map(|url| parameter(url, "limit")).collect();
    assert_eq!(
        (&limits[..5], limits.last(), limits.len()),
        (&[500, 500, 500, 500, 625][..], Some(&5000), 16)
    );
    assert_eq!(run.visibilities(Kind::Node), [Visibility::Current]);
}

#[tokio::test(start_paused = true)]
async fn every_way_of_failing_to_watch_counts_towards_the_minute() {
    let faults: [fn() -> Answer; 8] = [
        || Answer::Silence,
        || Answer::Refusal(403),
        || Answer::Refusal(410),
        || Answer::Refusal(504),
        || error_event(410),
        || error_event(429),
        || error_event(500),
        || Answer::Body(json!("not an event")),
    ];
    for (index, fault) in faults.into_iter().enumerate() {
        let run =
            Run::start(move |url, _| if url.contains("/nodes?watch") { fault() } else { Answer::Usual });
        sleep(MINUTE - Duration::from_secs(1)).await;
        assert_eq!(run.health.reason_to_step_down(), None, "fault {index}");
        sleep(MINUTE).await;
        assert_eq!(run.health.reason_to_step_down().unwrap(), "cannot watch nodes", "fault {index}");
        assert!(run.count("/nodes?") < 80, "fault {index} was retried without backing off");
    }
}

#[tokio::test(start_paused = true)]
async fn only_an_error_event_that_asks_for_patience_is_resumed_without_a_list() {
    for (code, lists) in [(429, 1), (410, 2), (500, 2)] {
        let run = Run::start(move |url, now| {
            if url.contains("/nodes?watch") && now.is_zero() { error_event(code) } else { Answer::Usual }
        });
        sleep(MINUTE).await;
        assert_eq!(run.count("/nodes?limit=500"), lists, "after {code}");
        assert_eq!(
            run.visibilities(Kind::Node),
            [Visibility::Current, Visibility::Interrupted, Visibility::Current]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_list_is_borne_with_unless_it_keeps_starting_over() {
    for (last_good_page, is_blind) in [(u64::MAX, false), (3, true)] {
        let run = Run::start(move |url, _| match parameter(url, "continue").unwrap_or(0) {
            _ if !url.contains("/pods?") => Answer::Usual,
            page if page > last_good_page => Answer::Refusal(500),
            page => list(100, &(page + 1).to_string()),
        });
        sleep(5 * MINUTE).await;
        assert_eq!(run.health.reason_to_step_down().is_some(), is_blind);
        assert_eq!(run.count("/pods?limit=500&field") > 1, is_blind);
        assert!(!run.health.is_fit_to_lead());
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_kind_is_current_once_its_events_reach_the_servers_version() {
    let run = Run::start(|url, now| match parameter(url, "resourceVersion") {
        _ if !url.contains("/nodes?") || url.contains("limit=500") => Answer::Usual,
        None => list(200, ""),
        Some(_) if now.is_zero() => Answer::Refusal(429),
        Some(version) => Answer::Events(version + 1),
    });
    sleep(MINUTE).await;
    // A hundred events, at ten a second.
    let reports = run.reports(Kind::Node);
    assert!(
        matches!(reports[..], [(0, Visibility::Interrupted), (11..=13, Visibility::Current)]),
        "{reports:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_ahead_of_the_server_makes_every_kind_list_again() {
    // No watch ever fails, as when a load balancer moves them to a restored server between one and the next.
    let run = Run::start(|url, now| {
        if url.contains("/nodes?limit=500") && now.is_zero() { list(900, "") } else { Answer::Usual }
    });
    sleep(5 * MINUTE).await;
    assert_eq!(run.count("limit=500"), 2 * (Kind::ALL.len() - 1));
    let reports = run.reports(Kind::Pod);
    assert!(
        matches!(reports[..], [_, (..=50, Visibility::Interrupted), (_, Visibility::Current)]),
        "{reports:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn an_optional_kind_that_fails_for_ever_is_reported_once_and_harms_no_health_check() {
    for (code, expected) in
        [(403, Visibility::Forbidden), (404, Visibility::Unserved), (500, Visibility::Interrupted)]
    {
        for request in ["/resourceslices?limit", "/resourceslices?watch"] {
            let run = Run::start(
                move |url, _| if url.contains(request) { Answer::Refusal(code) } else { Answer::Usual },
            );
            sleep(Duration::from_secs(1)).await;
            run.health.finish_syncing();
            sleep(10 * MINUTE).await;
            assert_eq!(run.reports(Kind::ResourceSlice), [(0, expected)]);
            assert!(
                run.health.is_fit_to_lead()
                    && run.health.readiness().iter().all(|check| check.fault.is_none())
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_release_comes_before_any_object_and_follows_an_upgrade() {
    let run = Run::start(|url, now| match url {
        "/version" if now < Duration::from_secs(10) => Answer::Refusal(503),
        "/version" if now > 2 * MINUTE => Answer::Body(json!({"gitVersion": "v1.32.1"})),
        _ => Answer::Usual,
    });
    sleep(4 * MINUTE).await;
    let inputs = run.inputs.lock().unwrap();
    assert!(matches!(inputs[0].1, Input::Release(release) if release == Release::v1(31)));
    assert!(
        inputs
            .iter()
            .any(|(_, input)| matches!(input, Input::Release(release) if *release == Release::v1(32)))
    );
}
