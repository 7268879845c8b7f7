//! Plans, carried out by their own commands on the real controllers and kube-scheduler.

use serde_json::{Value, json};

use crate::support::client::text;
use crate::support::objects::{Merge, node, object, pod};
use crate::support::plane::{Plane, WORKLOAD_CONTROLLERS, node_of};
use crate::support::process::finish;
use crate::support::{BERTH, until};

fn default_pod(name: &str, cpu: &str) -> Value {
    pod(name, cpu).with(json!({"spec": {"schedulerName": "default-scheduler"}}))
}

/// Asks for a plan with no more than the reader's role. A snapshot must give the same one.
fn plan(plane: &Plane, arguments: &str) -> Value {
    let ask = |arguments: &str| {
        let mut command = plane.command(BERTH);
        let finished =
            finish(command.env("KUBECONFIG", plane.kubeconfig_for("reader")).args(arguments.split(' ')));
        assert_eq!((finished.code, finished.stderr.as_str()), (Some(0), ""), "{}", finished.stdout);
        finished.stdout
    };
    let (live, snapshot) =
        (ask(&format!("plan {arguments} -o json")), plane.file("snapshot.json", &ask("snapshot")));
    assert_eq!(live, ask(&format!("plan {arguments} -o json -f {}", snapshot.display())));
    live.parse().unwrap()
}

/// Waits until the three replicas run, and their budget knows it.
fn await_web(plane: &Plane) {
    until("web to run", || {
        plane.play_kubelet();
        let pods = plane.replicas("web");
        let runs = |pod: &Value| {
            pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
        };
        let budgets = plane.api.list("/apis/policy/v1/poddisruptionbudgets");
        pods.len() == 3 && pods.iter().all(runs) && budgets[0]["status"]["disruptionsAllowed"] == 1
    });
}

/// Runs the plan's commands in a shell. Each comment among them asks for a wait.
fn carry_out(plane: &Plane, plan: &Value) {
    for line in plan["commands"].as_array().unwrap().iter().map(text) {
        if line.starts_with('#') {
            await_web(plane);
            continue;
        }
        let mut shell = plane.command("/bin/sh");
        shell.env("PATH", &plane.bin).args(["-c", line]);
        std::thread::scope(|scope| {
            let running = scope.spawn(move || finish(&mut shell));
            until(line, || {
                plane.play_kubelet();
                running.is_finished()
            });
            let finished = running.join().unwrap();
            assert_eq!(finished.code, Some(0), "{line}: {}", finished.stderr);
        });
    }
}

#[test]
fn the_commands_of_a_plan_do_what_it_says() {
    let plane = Plane::start();
    plane.install();
    plane.kubectl("create clusterrolebinding reader --clusterrole=kube-berth-reader --user=reader");
    let _controllers = plane.controllers(WORKLOAD_CONTROLLERS, &[]);
    let _scheduler = plane.spawn(plane.upstream_command(json!({}), &[]));
    let selector = json!({"matchLabels": {"app": "web"}});
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": default_pod("web", "1")["spec"]});
    plane.api.create_all(["a", "b", "c"].map(|name| node(name, 4)));
    plane.api.create_all([
        object("apps/v1", "Deployment", "web")
            .with(json!({"spec": {"replicas": 3, "selector": selector, "template": template}})),
        object("policy/v1", "PodDisruptionBudget", "web")
            .with(json!({"spec": {"maxUnavailable": 1, "selector": selector}})),
    ]);
    await_web(&plane);
    assert_eq!(plane.await_replicas("web", 3, 0), ["a", "b", "c"]);

    plane.api.create(&default_pod("big", "4"));
    plane.await_message("big", "Insufficient cpu");
    assert_eq!(plan(&plane, "grow")["add"][0]["count"], 1);
    let room = plan(&plane, "room big");
    assert_eq!(room["moves"].as_array().unwrap().len(), 1);
    carry_out(&plane, &room);
    assert_eq!(plane.await_node("big"), room["nodes"][0]);

    let shrink = plan(&plane, "shrink");
    assert_eq!(shrink["remove"].as_array().unwrap().len(), 1, "{shrink:#}");
    carry_out(&plane, &shrink);
    assert_eq!(plane.api.list("/api/v1/nodes").len(), 2);
    assert!(plane.replicas("web").iter().all(|pod| node_of(pod) != shrink["remove"][0].as_str()));
}
