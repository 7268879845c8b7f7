//! HTTPS, access checks and metrics, with a real Prometheus and beside the real kube-scheduler.

use serde_json::{Value, json};

use crate::support::client::text;
use crate::support::http::{curl, metric};
use crate::support::objects::{Merge, config_file, node, on, pod};
use crate::support::plane::Plane;
use crate::support::process::{binaries, free_port, succeed};
use crate::support::queues::{gpu_nodes, queue, with_queue_args, worker};
use crate::support::{repository, until};

const CHART_FILES: &str = "deploy/helm/kube-berth/files";

fn scraper_token(plane: &Plane) -> String {
    plane.install();
    plane.kubectl("create serviceaccount scraper");
    plane.kubectl(
        "create clusterrolebinding scraper --clusterrole=kube-berth-scraper --serviceaccount=default:scraper",
    );
    plane.kubectl("create token scraper").trim().into()
}

#[test]
fn callers_are_treated_as_kube_scheduler_treats_them() {
    let plane = Plane::start();
    let (ours, theirs, admin) = (free_port(), free_port(), plane.dir.path().join("kubeconfig"));
    let bearer = |token: &str| vec!["--header".to_owned(), format!("Authorization: Bearer {token}")];
    let holder = |[certificate, key]: [String; 2]| {
        vec!["--cert".to_owned(), plane.file("client.pem", &(certificate + &key)).display().to_string()]
    };
    let forged = rcgen::generate_simple_self_signed([]).unwrap();
    let callers = [
        (Vec::new(), 403),
        (bearer("forged"), 401),
        (bearer(&plane.token("nobody")), 403),
        (bearer(&plane.token("admin")), 200),
        (bearer(&scraper_token(&plane)), 200),
        (holder(plane.certificate("stranger")), 403),
        (holder(plane.certificate("system:serviceaccount:default:scraper")), 200),
        (holder([forged.cert.pem(), forged.signing_key.serialize_pem()]), 401),
    ];
    until("the authorities", || {
        plane
            .api
            .try_get("/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication")
            .is_ok()
    });
    let delegate =
        ["authentication", "authorization"].map(|job| format!("--{job}-kubeconfig={}", admin.display()));
    let _upstream = plane.spawn(plane.upstream_command(
        json!({}),
        &[&format!("--secure-port={theirs}"), "--bind-address=127.0.0.1", &delegate[0], &delegate[1]],
    ));
    let _berth = plane.berth(&[&format!("--secure-port={ours}")]);
    let ask = |port, path: &str, flags: &[String]| {
        curl(
            &format!("https://127.0.0.1:{port}{path}"),
            &flags.iter().map(String::as_str).collect::<Vec<_>>(),
        )
    };
    until("both to be ready", || [ours, theirs].iter().all(|port| ask(*port, "/readyz", &[]).0 == 200));
    for (flags, expected) in &callers {
        assert_eq!(ask(ours, "/metrics", flags).0, *expected, "{flags:?}");
        for path in [
            "/metrics",
            "/metrics/slis",
            "/metrics/resources",
            "/configz",
            "/healthz",
            "/livez",
            "/readyz",
            "/healthz/ping",
            "/unheard",
        ] {
            let (our_answer, their_answer) = (ask(ours, path, flags), ask(theirs, path, flags));
            assert_eq!(our_answer.0, their_answer.0, "{path} {flags:?} {their_answer:?}");
            if matches!(our_answer.0, 401 | 403) {
                assert_eq!(
                    our_answer.1.parse::<Value>().unwrap()["message"],
                    their_answer.1.parse::<Value>().unwrap()["message"]
                );
            }
        }
    }
    plane.api.create_all([node("a", 1), pod("web", "250m")]);
    let line = r#"kube_pod_resource_request{namespace="default",node="a",pod="web",priority="0",resource="cpu",scheduler="kube-berth",unit="cores"} 0.25"#;
    until("the pod's requests", || ask(ours, "/metrics/resources", &callers[3].0).1.contains(line));

    let mut plane = plane;
    plane.server.kill();
    assert_eq!(
        curl(&format!("https://127.0.0.1:{ours}/metrics"), &["--header", "Authorization: Bearer unchecked"])
            .0,
        401
    );
}

#[test]
fn the_serving_certificate_is_reloaded() {
    let plane = Plane::start();
    let (port, certificate, key) = (free_port(), plane.file("tls.crt", ""), plane.file("tls.key", ""));
    let rotate = || {
        let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        std::fs::write(&key, pair.signing_key.serialize_pem())
            .and(std::fs::write(&certificate, pair.cert.pem()))
            .unwrap();
    };
    let is_trusted = || {
        curl(
            &format!("https://127.0.0.1:{port}/livez"),
            &["--no-insecure", "--cacert", certificate.to_str().unwrap()],
        )
        .0 == 200
    };
    rotate();
    let _berth = plane.berth(&[
        &format!("--secure-port={port}"),
        &format!("--tls-cert-file={}", certificate.display()),
        &format!("--tls-private-key-file={}", key.display()),
    ]);
    let _idle: Vec<_> =
        (0..300).map(|_| std::net::TcpStream::connect(("127.0.0.1", port)).unwrap()).collect();
    assert!(is_trusted());
    rotate();
    until("the new certificate", is_trusted);
}

#[test]
fn prometheus_scrapes_it_and_every_dashboard_query_has_data() {
    let (plane, tools) = (crate::queues::plane(), binaries("tools"));
    let [secure, plain, web] = [(); 3].map(|()| free_port());
    let token = scraper_token(&plane);
    // For the panels about queues, one job starves behind another.
    plane.api.create_all(gpu_nodes(1, 2).into_iter().chain([queue("a", json!({}))]));
    plane.api.create_all([worker("a-old", 1).with(on("n0")), worker("a-new", 2)]);
    let settings = plane.file("config.json", &config_file(with_queue_args(json!({"holdAfter": "1s"}))));
    let _berth = plane.berth(&[
        &format!("--config={}", settings.display()),
        &format!("--secure-port={secure}"),
        &format!("--metrics-address=127.0.0.1:{plain}"),
        "--leader-elect",
    ]);
    let job = |name, port| json!({"job_name": name, "static_configs": [{"targets": [format!("127.0.0.1:{port}")]}]});
    let mut jobs = [job("secure", secure), job("plain", plain)];
    (jobs[0]["scheme"], jobs[0]["bearer_token"], jobs[0]["tls_config"]) =
        (json!("https"), json!(token), json!({"insecure_skip_verify": true}));
    let rules = repository(CHART_FILES).join("alerts.yaml");
    let config = json!({"global": {"scrape_interval": "1s"}, "rule_files": [rules], "scrape_configs": jobs});
    let mut command = plane.command(tools.join("prometheus"));
    command
        .current_dir(plane.dir.path())
        .arg("--config.file")
        .arg(plane.file("prometheus.yaml", &config.to_string()))
        .arg(format!("--web.listen-address=127.0.0.1:{web}"));
    let _prometheus = plane.spawn(command);
    plane.api.create_all([node("a", 8), pod("huge", "100")]);

    let dashboard: Value =
        std::fs::read_to_string(repository(CHART_FILES).join("dashboard.json")).unwrap().parse().unwrap();
    let queries =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let mut pods = 0;
    for query in queries
        .map(|target| text(&target["expr"]).replace("$job", "secure").replace("$__rate_interval", "1m"))
        .chain(["up{job='plain'} == 1".into()])
    {
        until(&query, || {
            pods += 1;
            plane.api.create(&pod(&format!("web-{pods}"), "1m"));
            let reply = curl(
                &format!("http://127.0.0.1:{web}/api/v1/query"),
                &["--data-urlencode", &format!("query={query}")],
            )
            .1;
            reply.parse::<Value>().is_ok_and(|reply| {
                reply["data"]["result"][0]["value"][1].as_str().is_some_and(|value| value != "NaN")
            })
        });
    }
    let scrape = || curl(&format!("http://127.0.0.1:{plain}/metrics"), &[]).1;
    until("the counts", || {
        metric(&scrape(), r#"scheduler_schedule_attempts_total{profile="kube-berth",result="scheduled"}"#)
            == f64::from(pods)
    });
    until("two pods to be parked", || {
        metric(&scrape(), r#"scheduler_pending_pods{queue="unschedulable"}"#) == 2.0
    });
    assert_eq!(curl(&format!("http://127.0.0.1:{plain}/metrics/resources"), &[]).0, 404);
    let exposition = std::fs::File::open(plane.file("metrics", &scrape())).unwrap();
    succeed(plane.command(tools.join("promtool")).args(["check", "metrics"]).stdin(exposition));
    succeed(plane.command(tools.join("promtool")).args(["check", "rules"]).arg(rules));
}
