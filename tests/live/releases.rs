//! Which release is followed. The API server is a real 1.34, behind a proxy that gives another version.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::proxy::{Fault, proxy};
use crate::support::http::curl;
use crate::support::objects::{Merge, node, on, pod};
use crate::support::plane::Plane;
use crate::support::process::{free_port, succeed};
use crate::support::{BERTH, until};

fn asking(name: &str, cpu: &str, memory: &str) -> Value {
    let mut pod = pod(name, cpu);
    pod["spec"]["containers"][0]["resources"]["requests"]["memory"] = memory.into();
    pod
}

#[test]
fn an_upgrade_is_followed_without_a_restart_unless_a_flag_names_the_release() {
    let plane = Plane::start();
    let version = Arc::new(Mutex::new(None));
    let shown = Arc::clone(&version);
    let front = proxy(
        &plane,
        move |request| if request.ends_with("/version") { *shown.lock().unwrap() } else { None },
    );
    let kubeconfig = plane.kubeconfig_via(front.port, json!({"token": plane.token("admin")}));
    let kubeconfig = format!("--kubeconfig={}", kubeconfig.display());
    let ports = [free_port(), free_port()];
    let [following, pinned] = ports.map(|port| format!("--metrics-address=127.0.0.1:{port}"));
    let berth = plane.berth(&[&kubeconfig, &following]);
    let _other = plane.berth(&[&kubeconfig, &pinned, "--scheduler-name=other", "--emulated-version=1.35"]);
    let await_release = |port: u16, labels: &str| {
        let line = format!("berth_release_info{{{labels}}} 1");
        until(&line, || curl(&format!("http://127.0.0.1:{port}/metrics"), &[]).1.contains(&line));
    };

    // Up to 1.35 the node that would be the more balanced wins. From 1.36 it is the one whose balance gains more.
    for (name, cpu, memory) in [("even", "4", "16Gi"), ("skewed", "7", "4Gi")] {
        plane.api.create(&node(name, 16));
        plane.api.create(&asking(name, cpu, memory).with(on(name)));
    }
    let place = |name: &str| {
        plane.api.create(&asking(name, "0", "4Gi"));
        let node = plane.await_node(name);
        plane.api.delete(&format!("/api/v1/namespaces/default/pods/{name}"));
        node
    };
    await_release(ports[0], r#"release="1.34",server="1.34""#);
    assert_eq!(place("before"), "even");

    *version.lock().unwrap() = Some(Fault::Body(r#"{"gitVersion": "v1.41.0-eks-1"}"#));
    await_release(ports[0], r#"release="1.37",server="1.41""#);
    await_release(ports[1], r#"release="1.35",server="1.41""#);
    assert!(berth.log().contains("Kubernetes 1.41 is newer than this kube-berth"));
    assert_eq!(place("after"), "skewed");

    let emulating = r#"{"gitVersion": "v1.37.0", "emulationMajor": "1", "emulationMinor": "36"}"#;
    *version.lock().unwrap() = Some(Fault::Body(emulating));
    let explained = succeed(plane.command(BERTH).args(["explain", "even", "-o", "json", &kubeconfig]));
    assert_eq!(explained.parse::<Value>().unwrap()["release"], "1.36");
    *version.lock().unwrap() = Some(Fault::Body(r#"{"gitVersion": "v1.37.0"}"#));
    let gate = "--feature-gates=CompositePodGroup=true";
    let mut refused = plane.spawn(plane.berth_command(&[&kubeconfig, gate]));
    assert_eq!(refused.exit().code(), Some(1));
    assert!(refused.log().contains("does not implement CompositePodGroup=true"));
}
