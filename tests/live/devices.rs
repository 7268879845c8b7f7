//! The features of dynamic resource allocation that 1.34 has behind gates, with the real API server.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::proxy::{Fault, proxy};
use crate::support::client::{name, path_of, text};
use crate::support::devices::*;
use crate::support::http::{curl, metric};
use crate::support::objects::*;
use crate::support::plane::{PODS, Plane, node_of};
use crate::support::process::{Process, free_port};
use crate::support::{eventually, repository, until};

const CLAIMS: &str = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";

fn gates_flag() -> String {
    format!("--feature-gates={}", GATES.join(","))
}

fn gated_plane() -> Plane {
    Plane::with("1.34.3", &[&gates_flag(), "--runtime-config=resource.k8s.io/v1alpha3=true"])
}

fn gated_berth(plane: &Plane, flags: &[&str]) -> Process {
    plane.berth(&[&[gates_flag().as_str()], flags].concat())
}

fn claim(plane: &Plane, name: &str) -> Value {
    plane.api.get(&format!("{CLAIMS}/{name}"))
}

fn first_result(claim: &Value) -> &Value {
    &claim["status"]["allocation"]["devices"]["results"][0]
}

#[test]
fn kube_scheduler_finds_every_listed_selector_true() {
    let plane = Plane::start();
    let [selectors, _] = true_selectors();
    let devices = (0..selectors.len()).map(|at| specimen(&format!("gpu-{at}")));
    plane.api.create_all([node("a", 8), device_class("gpu", "true"), slice("a", devices)]);
    let _upstream = plane.spawn(plane.upstream_command(json!({}), &[]));
    let mut disagreements = Vec::new();
    for (at, source) in selectors.iter().enumerate() {
        let (claim, pod) = (claim_of(&format!("c{at}"), [selecting(source)]), user_of(&format!("c{at}")));
        if let Err(error) = plane.api.try_send(http::Method::POST, CLAIMS, &claim) {
            disagreements.push(error.to_string());
            continue;
        }
        let pod = plane.api.create(&pod.with(json!({"spec": {"schedulerName": null}})));
        let decided = plane.await_decision(&pod);
        if node_of(&decided).is_none() {
            disagreements.push(format!("{source}: {}", decided["status"]["conditions"]));
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}

#[test]
fn sixty_pods_race_for_shares_and_partitions() {
    let plane = gated_plane();
    let halves = (0..6).map(|at| partition(&format!("half-{at}"), "cut", "40Gi"));
    let devices = halves.chain([shareable("shared", "80Gi")]);
    let supply = slice("a", devices).with(json!({"spec": {"sharedCounters": [counter_set("cut", "80Gi")]}}));
    plane.api.create_all([node("a", 8), device_class("gpu", "true"), supply]);
    let _berth = gated_berth(&plane, &[]);
    let tolerant = json!({"tolerations": [{"key": "a", "operator": "Exists"}]});
    let needs =
        [("share", share_of("10Gi").with(tolerant)), ("half", selecting("!device.allowMultipleAllocations"))];
    for (app, need) in needs {
        let names = || (0..30).map(|n| format!("{app}-{n}"));
        plane.api.create_all(
            names().map(|name| claim_of(&name, [need.clone()])).chain(names().map(|name| user_of(&name))),
        );
    }
    plane.await_replicas("share", 8, 22);
    plane.await_replicas("half", 2, 28);
    let claims = plane.api.list(CLAIMS);
    let shares: Vec<_> =
        claims.iter().map(first_result).filter(|result| result["device"] == "shared").collect();
    assert!(
        shares
            .iter()
            .all(|share| share["consumedCapacity"]["memory"] == "10Gi"
                && share["tolerations"][0]["key"] == "a")
    );
    assert_eq!(shares.iter().map(|share| text(&share["shareID"])).collect::<BTreeSet<_>>().len(), 8);
}

#[test]
fn with_fragmentation_small_shares_leave_whole_gpus_free_across_a_restart() {
    let plane = gated_plane();
    let supply = |name| [node(name, 8), slice(name, ["gpu-0", "gpu-1"].map(|gpu| shareable(gpu, "80Gi")))];
    plane
        .api
        .create_all([supply("a"), supply("b")].concat().into_iter().chain([device_class("gpu", "true")]));
    let config = format!("--config={}", repository("examples/config/gpu-packing.yaml").display());
    let place = |name: &str, memory: &str| {
        plane.api.create(&claim_of(name, [share_of(memory)]));
        plane.api.create(&pod(name, "1").with(uses_device(name)));
        (plane.await_node(name), first_result(&claim(&plane, name))["device"].clone())
    };
    let berth = gated_berth(&plane, &[&config, "--leader-elect=false"]);
    let (half, most) = (place("half", "40Gi"), place("most", "60Gi"));
    drop(berth);
    let _berth = gated_berth(&plane, &[&config, "--leader-elect=false"]);
    // The first device with room for the quarter is the one that the half has, and the emptiest node is the other.
    assert_eq!(place("quarter", "20Gi"), most);
    assert_eq!(place("other-half", "40Gi"), half);
    assert_ne!(place("whole", "80Gi"), place("other-whole", "80Gi"));
}

#[test]
fn a_taint_rule_holds_a_pod_back_until_it_is_deleted() {
    let plane = gated_plane();
    let rule = taint_rule("v1alpha3", json!({"driver": DRIVER}));
    plane.api.create_all([
        node("a", 8),
        device_class("gpu", "true"),
        gpus("a", 1),
        rule.clone(),
        claim_of("p", [json!({})]),
    ]);
    let _berth = gated_berth(&plane, &[]);
    plane.api.create(&user_of("p"));
    plane.await_message("p", "cannot allocate all claims");
    plane.api.delete(&path_of(&rule));
    assert_eq!(plane.await_node("p"), "a");
}

#[test]
fn a_pod_waits_for_its_device_through_a_timeout_and_a_failure() {
    let plane = gated_plane();
    let fabric = slice("a", [attachable("gpu")]).with(json!({"spec": {"nodeName": null, "allNodes": true}}));
    plane.api.create_all([
        node("a", 8),
        device_class("gpu", "true"),
        fabric,
        claim_of("p", [json!({})]),
        user_of("p"),
    ]);
    let args = json!([{"name": "DynamicResources", "args": {"bindingTimeout": "5s"}}]);
    let kubeconfig = plane.kubeconfig_via(plane.port, json!({"token": plane.install()}));
    let config = json!({"clientConnection": {"kubeconfig": kubeconfig}, "profiles": [{"schedulerName": "kube-berth", "pluginConfig": args}]});
    let (config, port) = (plane.file("berth.json", &config_file(config)), free_port());
    let _berth = gated_berth(
        &plane,
        &[&format!("--config={}", config.display()), &format!("--metrics-address=127.0.0.1:{port}")],
    );

    let await_wait =
        |count: usize| until("the pod to wait", || plane.events("BindingConditionsPending").len() == count);
    let tell = |condition| {
        plane.api.patch(
            &format!("{CLAIMS}/p/status"),
            json!({"status": {"devices": report("a", "gpu", condition)}}),
        )
    };
    await_wait(1);
    let allocation = claim(&plane, "p")["status"]["allocation"].take();
    assert!(allocation["allocationTimestamp"].is_string());
    assert_eq!(allocation["nodeSelector"]["nodeSelectorTerms"][0]["matchFields"][0]["values"], json!(["a"]));
    assert_eq!(allocation["devices"]["results"][0]["bindingConditions"], json!(["Attached"]));
    await_wait(2);
    tell("Broken");
    await_wait(3);
    assert_eq!(node_of(&plane.pod("p")), None);
    tell("Attached");
    assert_eq!(plane.await_node("p"), "a");

    let notes = json!(plane.events("FailedScheduling")).to_string();
    assert!(
        notes.contains("device binding timeout: claim=p")
            && notes.contains("device binding failed: claim=p, reason=Tested")
    );
    let metrics = curl(&format!("http://127.0.0.1:{port}/metrics"), &[]).1;
    for status in ["timeout", "failure", "success"] {
        let labels = format!(r#"driver="{DRIVER}",profile="kube-berth",status="{status}""#);
        assert_eq!(
            metric(&metrics, &format!("scheduler_dra_bindingconditions_allocations_total{{{labels}}}")),
            1.0
        );
    }
}

/// The claim that was made for a bound pod, and the pod's mappings, less all that names the pod or a moment.
fn made_up_for(plane: &Plane, pod: &str) -> Value {
    plane.await_node(pod);
    let pod = plane.pod(pod);
    let status = &pod["status"]["extendedResourceClaimStatus"];
    let claim = claim(plane, text(&status["resourceClaimName"]));
    let (metadata, allocation) = (&claim["metadata"], &claim["status"]["allocation"]);
    assert_eq!(metadata["generateName"], format!("{}-extended-resources-", name(&pod)));
    assert_eq!(metadata["ownerReferences"][0]["uid"], pod["metadata"]["uid"]);
    assert_eq!(claim["status"]["reservedFor"][0]["uid"], pod["metadata"]["uid"]);
    json!([
        status["requestMappings"],
        metadata["annotations"],
        metadata["finalizers"],
        metadata["ownerReferences"][0]["controller"],
        claim["spec"],
        allocation["nodeSelector"],
        first_result(&claim)["request"],
    ])
}

#[test]
fn an_extended_resource_gets_the_claim_that_kube_scheduler_would_make() {
    let plane = gated_plane();
    plane.api.create_all([node("a", 8), backing_class(), gpus("a", 4)]);
    let _upstream = plane.spawn(plane.upstream_command(json!({}), &[]));
    let _controllers = plane.controllers("resourceclaim-controller,garbagecollector", &[&gates_flag()]);
    plane.api.create(&gpu_pod("theirs", 2).with(json!({"spec": {"schedulerName": null}})));
    let theirs = made_up_for(&plane, "theirs");
    let _berth = gated_berth(&plane, &[]);
    plane.api.create(&gpu_pod("ours", 2));
    assert_eq!(made_up_for(&plane, "ours"), theirs);

    plane.api.create(&gpu_pod("third", 1));
    plane.await_message("third", "cannot allocate all claims");
    plane.api.delete(&format!("{PODS}/ours"));
    assert_eq!(plane.await_node("third"), "a");
}

#[test]
fn the_claim_of_a_pod_that_is_not_bound_is_deleted() {
    let plane = gated_plane();
    plane.api.create_all([node("a", 8), backing_class(), gpus("a", 1)]);
    let proxy = proxy(&plane, |request| request.contains("/binding").then_some(Fault::Answer(403)));
    let kubeconfig = plane.kubeconfig_via(proxy.port, json!({"token": plane.install()}));
    let _berth = gated_berth(&plane, &[&format!("--kubeconfig={}", kubeconfig.display())]);
    plane.api.create(&gpu_pod("p", 1));
    eventually("the binding to fail", || plane.events("FailedScheduling").pop());
    plane.api.patch("/api/v1/nodes/a", json!({"spec": {"unschedulable": true}}));
    plane.await_message("p", "were unschedulable");
    until("the claim to go", || plane.api.list(CLAIMS).is_empty());
    assert_eq!(plane.pod("p")["status"]["extendedResourceClaimStatus"], Value::Null);
}
