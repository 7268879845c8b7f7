//! Kinds that a cluster may not serve, or a role may not allow. Scheduling goes on for the pods that can do without.

use http::Method;
use kube_berth::model::Kind;
use serde_json::{Value, json};

use crate::everyday::old_version;
use crate::proxy::{Fault, proxy};
use crate::support::http::{curl, metric};
use crate::support::objects::{
    Merge, device_claim, device_class, gpus, node, object, pod, uses_device, uses_volume, volume_claim,
};
use crate::support::plane::{Plane, node_of};
use crate::support::process::{Process, free_port};
use crate::support::{BERTH, repository, until};

const ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/kube-berth";

fn warnings(berth: &Process) -> Vec<String> {
    berth.log().lines().filter(|line| line.contains(" WARN ")).map(String::from).collect()
}

/// Makes the node `a`, which can attach one volume, and a bound claim for each name.
fn node_with_volumes(plane: &Plane, claims: &[&str]) {
    let driver = json!({"name": "disk.example.com", "nodeID": "a", "allocatable": {"count": 1}});
    plane.api.create(&node("a", 8));
    plane
        .api
        .create(&object("storage.k8s.io/v1", "CSINode", "a").with(json!({"spec": {"drivers": [driver]}})));
    for name in claims {
        plane.api.create(&object("v1", "PersistentVolume", name).with(json!({"spec": {
            "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
            "csi": {"driver": "disk.example.com", "volumeHandle": name},
        }})));
        plane.api.create(&volume_claim(name, "").with(json!({
            "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {"volumeName": name},
        })));
    }
}

fn swap(version: &str) {
    let plane = Plane::with(version, &[]);
    node_with_volumes(&plane, &["data"]);
    let link = plane.dir.path().join("kube-scheduler");
    std::os::unix::fs::symlink(BERTH, &link).unwrap();
    let mut command = plane.command(link);
    command.arg("--secure-port=0").arg("--kubeconfig").arg(plane.kubeconfig_for("system:kube-scheduler"));
    let berth = plane.spawn(command);
    let unnamed = |name, cpu| pod(name, cpu).with(json!({"spec": {"schedulerName": null}}));
    plane.api.create_all([
        unnamed("plain", "1"),
        unnamed("stateful", "1").with(uses_volume("data")),
        unnamed("huge", "9"),
    ]);
    assert_eq!(["plain", "stateful"].map(|name| plane.await_node(name)), ["a", "a"]);
    plane.await_message("huge", "Insufficient cpu");
    until("the Events", || plane.events("Scheduled").len() == 2);
    let (release, warnings) = (&version[..4], warnings(&berth));
    assert!(berth.log().contains(&format!("server={release}")), "{}", berth.log());
    // The built-in role gained VolumeAttachments in 1.32.
    assert_eq!(warnings.len(), usize::from(release < "1.32"), "{warnings:?}");
    assert!(warnings.iter().all(|line| line.contains("scheduling goes on without volumeattachments")));
}

#[test]
fn the_swap_binds_under_the_built_in_role_on_an_old_release() {
    swap(&old_version());
}

#[test]
fn the_swap_binds_under_the_built_in_role_on_the_newest_release() {
    swap("1.34.3");
}

/// A kind that the role left out would be forbidden, and the pods that depend on it would wait.
#[test]
fn the_shipped_roles_cover_every_kind() {
    let manifests = std::fs::read_to_string(repository("deploy/kustomize/kube-berth.yaml")).unwrap();
    let objects = serde_saphyr::from_multiple::<Value>(&manifests).unwrap();
    for (name, verb) in
        ["kube-berth", "kube-berth-reader"].into_iter().flat_map(|name| [(name, "list"), (name, "watch")])
    {
        let is_role = |object: &&Value| object["kind"] == "ClusterRole" && object["metadata"]["name"] == name;
        let rules = objects.iter().find(is_role).unwrap()["rules"].as_array().unwrap();
        for kind in Kind::ALL {
            let group = kind.api_version().split_once('/').map_or("", |(group, _)| group);
            let needs = [("apiGroups", group), ("resources", kind.plural()), ("verbs", verb)];
            let allows = |rule: &Value| {
                needs.iter().all(|(field, value)| rule[field].as_array().unwrap().contains(&json!(value)))
            };
            assert!(rules.iter().any(allows), "{name} cannot {verb} {}", kind.plural());
        }
    }
}

fn gpu_pod(plane: &Plane, name: &str) {
    plane.api.create(&pod(name, "1m").with(uses_device(name)));
}

#[test]
fn an_api_is_installed_and_removed_while_the_scheduler_runs() {
    let serves = |is_on: bool| format!("--runtime-config=resource.k8s.io/v1={is_on}");
    let mut plane = Plane::with("1.34.3", &[&serves(false)]);
    let berth = plane.berth(&[]);
    plane.api.create_all([node("a", 8), pod("before", "1")]);
    gpu_pod(&plane, "early");
    plane.await_node("before");
    plane.await_message(
        "early",
        "pod has resource claims, and this cluster does not serve resource.k8s.io/v1",
    );
    assert_eq!(warnings(&berth), [""; 0]);

    plane.server.restart_with(&serves(true));
    plane.await_ready();
    plane.api.create_all([
        device_class("gpu", "true"),
        gpus("a", 2),
        device_claim("early"),
        device_claim("late"),
    ]);
    assert_eq!(plane.await_node("early"), "a");

    plane.server.restart_with(&serves(false));
    plane.await_ready();
    gpu_pod(&plane, "late");
    plane.api.create(&pod("after", "1"));
    plane.await_node("after");
    plane.await_message("late", "this cluster does not serve resource.k8s.io/v1");
    let said = warnings(&berth).iter().filter(|line| line.contains("does not serve")).count();
    assert_eq!(said, 1, "{}", berth.log());
}

/// Gives the scheduler's role the rules that it was installed with, less one resource.
fn forbid(plane: &Plane, installed: &Value, resource: &str) {
    let mut role = plane.api.get(ROLE);
    role["rules"] =
        serde_json::from_str(&installed["rules"].to_string().replace(resource, "nothing")).unwrap();
    plane.api.try_send(Method::PUT, ROLE, &role).unwrap();
}

#[test]
fn a_kind_is_forbidden_and_only_the_pods_that_depend_on_it_wait() {
    let (plane, port) = (Plane::start(), free_port());
    let token = plane.install();
    let installed = plane.api.get(ROLE);
    node_with_volumes(&plane, &["left-behind", "data"]);
    let spec = json!({"attacher": "disk.example.com", "nodeName": "a", "source": {"persistentVolumeName": "left-behind"}});
    plane
        .api
        .create(&object("storage.k8s.io/v1", "VolumeAttachment", "left-behind").with(json!({"spec": spec})));
    plane.api.create_all([
        device_class("gpu", "true"),
        gpus("a", 2),
        device_claim("first"),
        device_claim("second"),
    ]);
    forbid(&plane, &installed, "volumeattachments");
    // Permissions are checked only when a watch starts, so each of these ends at its first event.
    let proxy = proxy(&plane, |request| {
        (request.contains("/resourceslices?watch") && !request.contains("timeoutSeconds=1&"))
            .then_some(Fault::Cut)
    });
    let kubeconfig =
        format!("--kubeconfig={}", plane.kubeconfig_via(proxy.port, json!({"token": token})).display());
    let berth = plane.berth(&[&kubeconfig, &format!("--metrics-address=127.0.0.1:{port}")]);
    let get = |path: &str| curl(&format!("http://127.0.0.1:{port}/{path}"), &[]);
    plane.api.create(&pod("stateful", "1").with(uses_volume("data")));
    gpu_pod(&plane, "first");
    plane.await_node("first");
    plane.await_message("stateful", "the scheduler is forbidden to watch volumeattachments");
    let metrics = get("metrics").1;
    assert_eq!(
        metric(&metrics, r#"berth_resource_unavailable{reason="forbidden",resource="volumeattachments"}"#),
        1.0
    );
    assert!(!metrics.contains(r#"berth_watch_up{resource="volumeattachments"}"#));

    forbid(&plane, &installed, "resourceslices");
    // The attachment that could not be seen does fill the node.
    plane.await_message("stateful", "exceed max volume count");
    plane.api.create(&gpus("b", 1));
    until("the warning", || berth.log().contains("scheduling goes on without resourceslices"));
    gpu_pod(&plane, "second");
    plane.api.create(&pod("plain", "1"));
    plane.await_node("plain");
    plane.await_message("second", "the scheduler is forbidden to watch resourceslices");
    assert_eq!((get("readyz").0, node_of(&plane.pod("second"))), (200, None));

    forbid(&plane, &installed, "no such resource");
    assert_eq!(plane.await_node("second"), "a");
    assert_eq!(warnings(&berth).len(), 2, "{}", berth.log());
    assert_eq!(metric(&get("metrics").1, r#"berth_resource_unavailable{reason="forbidden""#), 0.0);
}
