//! The chart's ServiceMonitor, alerts and dashboard, with the values that the usual Prometheus operators need.

use base64::prelude::*;
use serde_json::{Value, json};

use crate::support::client::text;
use crate::support::eventually;
use crate::support::http::curl;
use crate::support::plane::Plane;
use crate::support::process::{Finished, binaries, finish, free_port, isolated, succeed};

const ENABLED: &str = "serviceMonitor.enabled=true,prometheusRule.enabled=true,dashboard.enabled=true";

fn helm(values: &str) -> Finished {
    let home = tempfile::tempdir().unwrap();
    let arguments = "template kube-berth deploy/helm/kube-berth --namespace kube-system".split(' ');
    finish(
        isolated(binaries("tools").join("helm"), home.path())
            .args(arguments)
            .args(["--set", ENABLED, "--set", values]),
    )
}

fn render(values: &str) -> Vec<Value> {
    let Finished { code, stdout, stderr } = helm(values);
    assert_eq!(code, Some(0), "{stderr}");
    serde_saphyr::from_multiple(&stdout).unwrap()
}

fn find<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap()
}

fn endpoint(objects: &[Value]) -> &Value {
    &find(objects, "ServiceMonitor")["spec"]["endpoints"][0]
}

#[test]
fn labels_and_credentials_can_be_chosen() {
    let plain = render("replicas=2");
    let own_token = json!({
        "port": "https", "scheme": "https", "tlsConfig": {"insecureSkipVerify": true},
        "bearerTokenFile": "/var/run/secrets/kubernetes.io/serviceaccount/token",
    });
    assert_eq!(*endpoint(&plain), own_token);
    assert_eq!(find(&plain, "ConfigMap")["metadata"]["labels"], json!({"grafana_dashboard": "1"}));

    let chosen = render(
        "serviceMonitor.labels.release=stack,prometheusRule.labels.watched=true,dashboard.labels.team=7,\
         serviceMonitor.authorization.credentials.name=mine,serviceMonitor.authorization.credentials.key=token,\
         serviceMonitor.tlsConfig.serverName=berth",
    );
    let labels = |kind| &find(&chosen, kind)["metadata"]["labels"];
    assert_eq!(*labels("ServiceMonitor"), json!({"release": "stack"}));
    assert_eq!(*labels("PrometheusRule"), json!({"watched": "true"}));
    assert_eq!(*labels("ConfigMap"), json!({"grafana_dashboard": "1", "team": "7"}));
    let from_secret = json!({
        "port": "https", "scheme": "https", "tlsConfig": {"serverName": "berth"},
        "authorization": {"credentials": {"name": "mine", "key": "token"}},
    });
    assert_eq!(*endpoint(&chosen), from_secret);

    let both = helm("serviceMonitor.createToken=true,serviceMonitor.authorization.credentials.name=mine");
    assert!(both.code != Some(0) && both.stderr.contains("not both"), "{}", both.stderr);
}

#[test]
fn the_chart_installs_the_queue_crd_and_passes_the_settings_on() {
    let objects = render("gangs.installCRDs.queues=true,queues.holdAfter=5m");
    assert_eq!(
        find(&objects, "CustomResourceDefinition")["metadata"]["name"],
        "queues.scheduling.volcano.sh"
    );
    let mut files =
        objects.iter().filter_map(|object| object["data"].as_object()).flat_map(|data| data.values());
    let file = files.find(|file| text(file).contains("KubeSchedulerConfiguration")).unwrap();
    let config: Value = serde_saphyr::from_str(text(file)).unwrap();
    assert_eq!(
        config["profiles"][0]["pluginConfig"][1],
        json!({"name": "Queues", "args": {"holdAfter": "5m"}})
    );
}

#[test]
fn the_token_that_the_chart_creates_reads_metrics_and_no_pods() {
    let (plane, port) = (Plane::start(), free_port());
    let _berth = plane.berth(&[&format!("--secure-port={port}")]);
    let key = format!("--service-account-private-key-file={}", plane.dir.path().join("server.key").display());
    let _controllers = plane.controllers("serviceaccount-token", &[&key]);
    let objects = render("serviceMonitor.createToken=true");
    // This cluster lacks the Prometheus Operator's kinds.
    let built_in = objects.iter().filter(|object| object["apiVersion"] != "monitoring.coreos.com/v1");
    let list = json!({"apiVersion": "v1", "kind": "List", "items": built_in.collect::<Vec<_>>()});
    plane.kubectl(&format!("apply -f {}", plane.file("chart.json", &list.to_string()).display()));

    let endpoint = endpoint(&objects);
    assert!(!endpoint.to_string().contains("File"), "{endpoint}");
    let credentials = &endpoint["authorization"]["credentials"];
    let secret = format!("/api/v1/namespaces/kube-system/secrets/{}", text(&credentials["name"]));
    let token = eventually("the token", || {
        let encoded = plane.api.get(&secret)["data"][text(&credentials["key"])].as_str()?.to_owned();
        String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).ok()
    });
    let status = |url: String| curl(&url, &["--header", &format!("Authorization: Bearer {token}")]).0;
    assert_eq!(status(format!("https://127.0.0.1:{port}/metrics")), 200);
    assert_eq!(status(format!("https://127.0.0.1:{}/api/v1/pods", plane.port)), 403);
}

#[test]
fn pods_that_stay_pending_raise_an_alert() {
    let home = tempfile::tempdir().unwrap();
    let mut promtool = isolated(binaries("tools").join("promtool"), home.path());
    let report = succeed(promtool.args(["test", "rules", "tests/live/alerts.yaml"]));
    assert!(report.contains("SUCCESS"), "{report}");
}
