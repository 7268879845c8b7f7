//! The chart, the kustomization, the workflow and the demo.

use http::Method;
use serde_json::{Value, json};

use crate::support::client::text;
use crate::support::plane::{PODS, Plane};
use crate::support::process::{binaries, succeed};
use crate::support::repository;

#[test]
fn the_manifests_are_accepted_and_their_pods_are_restricted() {
    let (plane, tools) = (Plane::start(), binaries("tools"));
    let helm = |values: &str| {
        let mut command = plane.command(tools.join("helm"));
        succeed(
            command
                .args("template kube-berth deploy/helm/kube-berth --namespace kube-system".split(' '))
                .args(values.split_whitespace()),
        )
    };
    assert_eq!(helm(""), std::fs::read_to_string(repository("deploy/kustomize/kube-berth.yaml")).unwrap());
    let documents = |yaml: &str| serde_saphyr::from_multiple::<Value>(yaml).unwrap();
    plane.kubectl("label namespace default pod-security.kubernetes.io/enforce=restricted");
    let customised = helm(
        "--set config.parallelism=4,dashboard.enabled=true,scrapers[0].name=a,scrapers[0].namespace=b,extraArgs={-v=2},nodeSelector.a=b,\
         env[0].name=HTTPS_PROXY,env[0].value=proxy.invalid:3128,imagePullSecrets[0].name=login,runAsUser=null",
    );
    let objects = documents(&customised);
    let deployment = objects.iter().find(|object| object["kind"] == "Deployment").unwrap();
    let spec = &deployment["spec"]["template"]["spec"];
    assert_eq!(spec["containers"][0]["env"], json!([{"name": "HTTPS_PROXY", "value": "proxy.invalid:3128"}]));
    assert_eq!(spec["imagePullSecrets"], json!([{"name": "login"}]));
    assert!(spec["securityContext"]["runAsUser"].is_null());
    for rendered in [plane.kubectl("kustomize deploy/kustomize"), helm(""), customised] {
        plane.kubectl(&format!(
            "apply --validate=strict -f {}",
            plane.file("rendered.yaml", &rendered).display()
        ));
        let objects = documents(&rendered);
        let mut pod =
            objects.iter().find(|object| object["kind"] == "Deployment").unwrap()["spec"]["template"].clone();
        pod["metadata"]["generateName"] = json!("kube-berth-");
        plane.api.try_send(Method::POST, PODS, &pod).unwrap();
        pod["spec"]["securityContext"].take();
        assert!(plane.api.try_send(Method::POST, PODS, &pod).unwrap_err().to_string().contains("restricted"));
        for config in objects.iter().filter_map(|object| object["data"]["config.yaml"].as_str()) {
            kube_berth::config::Document::parse(config).unwrap();
        }
    }
    succeed(plane.command(tools.join("actionlint")).arg(".github/workflows/ci.yaml"));
}

#[test]
fn binds_and_the_lease_wait_in_different_queues() {
    let plane = Plane::start();
    let token = format!("Authorization: Bearer {}", plane.install());
    let level = |method: &str, path: &str| {
        let flags = ["--request", method, "--header", &token, "--include"];
        let reply = crate::support::http::curl(&format!("https://127.0.0.1:{}{path}", plane.port), &flags).1;
        let uid = reply
            .lines()
            .find_map(|line| line.strip_prefix("x-kubernetes-pf-prioritylevel-uid: "))
            .unwrap()
            .trim()
            .to_owned();
        let levels = plane.api.list("/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations");
        text(&levels.iter().find(|level| level["metadata"]["uid"] == uid).unwrap()["metadata"]["name"])
            .to_owned()
    };
    let lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-berth";
    assert_eq!(
        [level("GET", lease), level("PUT", lease), level("POST", &format!("{PODS}/web/binding"))],
        ["leader-election", "leader-election", "workload-high"]
    );
}
