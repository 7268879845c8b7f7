//! `simulate` and `explain`, held against the live scheduler and the real controllers.

use std::collections::BTreeSet;

use kube_berth::config::Config;
use kube_berth::engine::Options;
use kube_berth::simulate::explain::Explanation;
use kube_berth::simulate::{Cluster, Inventory};
use serde_json::{Value, json};

use crate::support::client::{name, path_of, text};
use crate::support::objects::{Merge, node, object, on, pod};
use crate::support::plane::{PODS, Plane, WORKLOAD_CONTROLLERS, condition, node_of};
use crate::support::process::finish;
use crate::support::random::{NAMESPACES, Random};
use crate::support::{BERTH, eventually, pause, repository, size, until};

const DUMP: &str = "get -A -o yaml nodes,namespaces,pods,services,deployments,replicasets,statefulsets,daemonsets,pdb,pv,pvc,storageclasses,deviceclasses,resourceslices,resourceclaims";

fn cluster(text: &str) -> Cluster {
    let mut inventory = Inventory::new("default");
    inventory.read("input", text.as_bytes()).unwrap();
    Cluster::new(inventory, Config::named("kube-berth").unwrap(), Options::default()).unwrap()
}

/// The message, and the best nodes.
fn verdict(explanation: Explanation) -> (Option<String>, BTreeSet<String>) {
    let best = explanation.feasible.iter().filter(|node| node.total == explanation.feasible[0].total);
    (explanation.message.clone(), best.map(|node| node.node.to_string()).collect())
}

/// `SIMULATED_CLUSTERS` makes a longer run.
#[test]
fn hand_written_files_a_dump_and_the_live_scheduler_agree() {
    let plane = Plane::start();
    let (_berth, mut placed) = (plane.berth(&[]), 0);
    let mut fixtures: Vec<_> = NAMESPACES[1..].iter().map(|name| Random::new(0).namespace(name)).collect();
    let limits = json!({"spec": {"limits": [{"type": "Container", "defaultRequest": {"cpu": "150m"}}]}, "metadata": {"namespace": "shop"}});
    fixtures.extend([Random::runtime_class(), object("v1", "LimitRange", "defaults").with(limits)]);
    fixtures.iter().for_each(|fixture| drop(plane.api.create(fixture)));
    let clusters = size("SIMULATED_CLUSTERS", 40);
    for seed in 0..clusters {
        let mut random = Random::new(seed);
        let mut objects: Vec<_> = (0..5).map(|_| random.node(true)).collect();
        objects.push(random.grouping());
        for _ in 0..8 {
            let pod = random.pod();
            objects.push(random.running(pod));
        }
        let mut subject = random.pod().with(json!({"spec": {"schedulerName": "kube-berth"}}));
        subject["spec"].as_object_mut().unwrap().remove("overhead");
        plane.api.create_all(objects.clone());
        let kinds = ["/api/v1/nodes", "/api/v1/pods", "/api/v1/namespaces"].map(|path| plane.api.get(path));
        let mut dump = Vec::from(kinds);
        dump.push(plane.api.get(&path_of(&objects[5])));
        pause(15);
        dump.push(plane.api.create(&subject));
        let reference = format!("{}/{}", text(&subject["metadata"]["namespace"]), name(&subject));
        let by_hand = fixtures
            .iter()
            .chain(&objects)
            .chain([&subject])
            .map(|object| serde_saphyr::to_string(object).unwrap())
            .collect::<Vec<_>>()
            .join("---\n");
        let [by_hand, dumped] = [by_hand, json!(dump).to_string()].map(|input| {
            let (message, best) = verdict(cluster(&input).explain(&reference, "default", None).unwrap());
            let simulated = cluster(&input).simulate(&[], &|_, _| {}).unwrap().pods.remove(0);
            assert!(
                simulated.message == message
                    && simulated.node.is_none_or(|node| best.contains(node.as_str())),
                "seed {seed}"
            );
            (message, best)
        });
        assert_eq!(by_hand, dumped, "seed {seed}");
        // The nodes' watch may be behind the pods', in which case the first message is soon replaced.
        let live = plane.await_decision(&subject);
        match node_of(&live) {
            Some(node) => assert!(dumped.1.contains(node), "seed {seed}: {node} is not in {dumped:?}"),
            None => assert_eq!(
                condition(&live, "PodScheduled")["message"].as_str(),
                dumped.0.as_deref(),
                "seed {seed}"
            ),
        }
        placed += u64::from(dumped.0.is_none());
        [subject].iter().chain(&objects).for_each(|object| plane.api.delete(&path_of(object)));
    }
    assert!(placed > clusters / 4 && placed < clusters, "{placed}");
}

#[test]
fn every_example_simulates_as_it_schedules() {
    let plane = Plane::start();
    plane.install();
    let _controllers = plane.controllers(
        &format!("{WORKLOAD_CONTROLLERS},persistentvolume-binder,resourceclaim-controller"),
        &[],
    );
    let read = |path: &std::path::Path| std::fs::read_to_string(path).unwrap() + "---\n";
    let files = |folder| {
        std::fs::read_dir(repository(folder))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.is_file())
            .collect::<BTreeSet<_>>()
    };
    let urgent = crate::support::objects::priority_class(1000).with(json!({"metadata": {"name": "urgent"}}));
    let nodes = files("examples/nodes").iter().map(|path| read(path)).collect::<String>()
        + &serde_saphyr::to_string(&urgent).unwrap()
        + "---\n";
    plane.api.create(&urgent);
    for example in files("examples") {
        plane.kubectl(&format!("apply -f examples/nodes -f {}", example.display()));
        let written = nodes.clone() + &read(&example);
        let by_hand = cluster(&written).simulate(&[], &|_, _| {}).unwrap();
        until("the controllers", || {
            let pods = plane.api.list(PODS);
            let has_claims = |pod: &Value| {
                pod["spec"]["resourceClaims"].is_null() || pod["status"]["resourceClaimStatuses"].is_array()
            };
            pods.len() == by_hand.pods.len()
                && pods.iter().all(has_claims)
                && plane
                    .api
                    .list("/api/v1/persistentvolumes")
                    .iter()
                    .all(|pv| pv["status"]["phase"] != "Pending")
        });
        let dump = plane.kubectl(DUMP);
        let dumped = cluster(&dump).simulate(&[], &|_, _| {}).unwrap();
        let messages = |report: &kube_berth::simulate::Report| {
            let mut messages: Vec<_> =
                report.pods.iter().map(|pod| pod.message.clone().unwrap_or_default()).collect();
            messages.sort();
            messages
        };
        assert_eq!(messages(&by_hand), messages(&dumped), "{example:?}");
        if let ([only], [stored]) = (&by_hand.pods[..], &dumped.pods[..]) {
            let [first, second] = [(&written, only), (&dump, stored)]
                .map(|(input, pod)| verdict(cluster(input).explain(&pod.name, "default", None).unwrap()));
            assert_eq!(first, second, "{example:?}");
        }
        let berth = plane.berth(&[]);
        until(&format!("{example:?} to schedule as simulated"), || {
            let said = |pod: &Value| {
                condition(pod, "PodScheduled")["message"]
                    .as_str()
                    .or(node_of(pod).map(|_| ""))
                    .map(str::to_owned)
            };
            let mut live: Vec<_> = plane.api.list(PODS).iter().filter_map(said).collect();
            live.sort();
            live == messages(&dumped)
        });
        drop(berth);
        plane.clear();
    }
}

fn ask(plane: &Plane, arguments: &str) -> crate::support::process::Finished {
    finish(plane.command(BERTH).args(arguments.split(' ')))
}

#[test]
fn a_simulated_taint_and_drain_evict_what_the_real_ones_do() {
    let plane = Plane::start();
    let (_controllers, _berth) = (
        plane.controllers(
            &format!("{WORKLOAD_CONTROLLERS},nodelifecycle,taint-eviction-controller"),
            &["--node-startup-grace-period=1h"],
        ),
        plane.berth(&[]),
    );
    plane.kubectl("apply -f examples/nodes/general.yaml -f examples/daemonset.yaml -f examples/spread.yaml -f examples/eviction.yaml");
    let tolerating = |name, seconds: Value| {
        pod(name, "1m").with(on("node-a")).with(json!({"spec": {"tolerations": [{"key": "maintenance", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}]}}))
    };
    plane.api.create_all([
        tolerating("brief", json!(1)),
        tolerating("staying", Value::Null),
        pod("bare", "1m").with(on("node-b")),
        pod("guarded", "1m").with(on("node-b")),
    ]);
    plane.api.create(
        &object("policy/v1", "PodDisruptionBudget", "guarded")
            .with(json!({"spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}})),
    );
    let settle = || {
        until("everything to run", || {
            plane.play_kubelet();
            let budgets = plane.api.list("/apis/policy/v1/poddisruptionbudgets");
            let is_up = |app, count| {
                plane.replicas(app).iter().filter(|pod| pod["status"]["phase"] == "Running").count() == count
            };
            is_up("worker", 3)
                && is_up("node-agent", 3)
                && plane.replicas("api").len() == 6
                && budgets.iter().map(|b| b["status"]["currentHealthy"].as_i64()).sum::<Option<i64>>()
                    == Some(4)
        });
    };
    let living_on = |node| {
        plane
            .api
            .list(PODS)
            .iter()
            .filter(|pod| node_of(pod) == Some(node) && pod["metadata"]["deletionTimestamp"].is_null())
            .map(|pod| name(pod).to_owned())
            .collect::<BTreeSet<_>>()
    };
    let named = |list: &Value| {
        list.as_array().unwrap().iter().map(|entry| text(&entry["name"]).to_owned()).collect::<BTreeSet<_>>()
    };

    plane.await_replicas("api", 6, 0);
    settle();
    let (before, report) = (
        living_on("node-b"),
        ask(&plane, "simulate --drain node-b -o json").stdout.parse::<Value>().unwrap(),
    );
    let mut command = plane.command(plane.bin.join("kubectl"));
    command.args("drain node-b --ignore-daemonsets --force".split(' '));
    let drain = plane.spawn(command);
    until("the drain to stall", || {
        drain.log().contains("Cannot evict pod")
            && &before - &living_on("node-b") == named(&report["evictions"])
    });
    assert_eq!(
        (named(&report["blocked"]), named(&report["evictions"]).len()),
        (["guarded".to_owned()].into(), 4)
    );
    drop(drain);

    settle();
    let (before, report) = (
        living_on("node-a"),
        ask(&plane, "simulate --taint node-a:maintenance:NoExecute -o json").stdout.parse::<Value>().unwrap(),
    );
    plane.kubectl("taint node node-a maintenance:NoExecute");
    until("the taint to evict", || &before - &living_on("node-a") == named(&report["evictions"]));
    pause(1000);
    assert_eq!(&before - &living_on("node-a"), named(&report["evictions"]));
    let delays: BTreeSet<_> = report["evictions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|eviction| eviction["afterSeconds"].as_i64().unwrap())
        .collect();
    assert!(delays == [0, 1, 5].into() && living_on("node-a").contains("staying"), "{report}");
}

#[test]
fn the_live_commands_need_only_the_reader_role_and_name_what_they_lack() {
    let plane = Plane::start();
    plane.install();
    plane.api.create_all([node("a", 2), pod("huge", "3")]);
    let reader = format!("--kubeconfig={}", plane.kubeconfig_for("reader").display());
    let refused = ask(&plane, &format!("explain huge {reader}"));
    assert!(
        refused.code == Some(2)
            && refused.stderr.contains("permission to list, in all namespaces: nodes, pods,"),
        "{}",
        refused.stderr
    );
    plane.kubectl("create clusterrolebinding reader --clusterrole=kube-berth-reader --user=reader");
    let explained = eventually("the role", || {
        Some(ask(&plane, &format!("explain huge {reader}")))
            .filter(|answer| answer.code == Some(0) && answer.stderr.is_empty())
    });
    assert!(explained.stdout.contains("needs 3 cpu, 2 free of 2"), "{}", explained.stdout);
    let simulated = ask(&plane, &format!("simulate {reader} -f examples/ordinary.yaml"));
    assert!(
        simulated.code == Some(1) && simulated.stdout.starts_with("1 pod placed, 1 Pending"),
        "{}",
        simulated.stdout
    );
    assert!(
        ask(&plane, "capacity -f examples/anti-affinity-preferred.yaml")
            .stdout
            .contains("room for 20 more replicas")
    );
}

#[test]
fn a_snapshot_gives_the_same_answers_as_the_live_cluster() {
    let plane = Plane::start();
    let controllers =
        format!("{WORKLOAD_CONTROLLERS},resourcequota,persistentvolume-binder,resourceclaim-controller");
    let (controllers, berth) = (plane.controllers(&controllers, &[]), plane.berth(&[]));
    let examples = [
        "nodes/general.yaml",
        "nodes/gpu.yaml",
        "daemonset.yaml",
        "spread.yaml",
        "eviction.yaml",
        "local-volumes.yaml",
        "devices.yaml",
        "typo.yaml",
    ];
    plane.kubectl(&format!("apply {}", examples.map(|name| format!("-f examples/{name}")).join(" ")));
    // The API server's defaults must not look like a change, so this template leaves many to it.
    let probe = json!({"httpGet": {"port": 80}});
    let container = json!({
        "name": "main", "image": "app", "ports": [{"containerPort": 80, "hostPort": 8080}], "readinessProbe": probe,
        "resources": {"limits": {"cpu": 0.1, "memory": "1024Mi"}}, "volumeMounts": [{"name": "key", "mountPath": "/key", "readOnly": false}],
        "env": [{"name": "PASSWORD", "value": "hunter2"}, {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
    });
    let volumes = json!([{"name": "key", "secret": {"secretName": "key"}}, {"name": "host", "hostPath": {"path": "/"}}]);
    let spec = json!({"schedulerName": "kube-berth", "serviceAccountName": "edge", "containers": [container], "volumes": volumes, "nodeSelector": {"pool": "general"}});
    let labels = json!({"app": "edge"});
    let spec = json!({"replicas": 3, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}});
    let edge = object("apps/v1", "Deployment", "edge").with(json!({"spec": spec}));
    plane.api.create(&edge);
    until("the pods to run", || {
        plane.play_kubelet();
        ["edge", "api"].iter().all(|app| {
            plane.replicas(app).iter().filter(|pod| pod["status"]["phase"] == "Running").count() >= 3
        })
    });
    plane.kubectl("create quota team --hard=pods=30");
    until("the quota's status", || {
        plane.api.get("/api/v1/namespaces/default/resourcequotas/team")["status"]["used"].is_object()
    });
    drop((controllers, berth));

    let snapshot = ask(&plane, "snapshot").stdout;
    assert!(!snapshot.contains("hunter2"));
    let snapshot = plane.file("snapshot.json", &snapshot);
    let [same, other] = ["hunter2", "hunter3"]
        .map(|password| plane.file("edge.json", &edge.to_string().replace("hunter2", password)));
    let exit_code = |question: &str| {
        let live = ask(&plane, &format!("{question} -o json"));
        let saved = ask(&plane, &format!("{question} -o json -f {}", snapshot.display()));
        assert_eq!((live.code, &live.stdout), (saved.code, &saved.stdout), "{question}: {}", saved.stderr);
        assert_ne!(live.code, Some(2), "{question}: {}", live.stderr);
        live.code
    };
    // Its host port is taken on all three of its nodes, so any rollout stalls.
    assert_eq!(exit_code(&format!("check --apply {}", same.display())), Some(0));
    assert_eq!(exit_code(&format!("check --apply {}", other.display())), Some(1));
    for question in [
        "check --lose node",
        "check --drain node-a",
        "simulate --fail node-b --add-nodes 1",
        "explain --all",
        "explain render",
        "capacity deploy/api",
    ] {
        exit_code(question);
    }
}

#[test]
fn someone_who_sees_one_namespace_gets_an_answer_and_its_limits() {
    let plane = Plane::start();
    let _berth = plane.berth(&[]);
    let foreign = pod("other", "2").with(on("a")).with(json!({"metadata": {"namespace": "kube-system"}}));
    plane.api.create_all([node("a", 2), foreign]);
    plane.api.create(&pod("mine", "1"));
    plane.await_message("mine", "Insufficient cpu");
    plane.kubectl("create clusterrole nodes --verb=list --resource=nodes");
    plane.kubectl("create clusterrolebinding nodes --clusterrole=nodes --user=tenant");
    plane.kubectl("create rolebinding tenant --clusterrole=kube-berth-reader --user=tenant");
    let tenant = format!("--kubeconfig={}", plane.kubeconfig_for("tenant").display());
    let live = eventually("the roles", || {
        Some(ask(&plane, &format!("explain mine {tenant}"))).filter(|answer| answer.code == Some(0))
    });
    for part in [
        "default/mine is Pending",
        "1 Insufficient cpu",
        "Only the pods of the namespace default could be read",
    ] {
        assert!(live.stdout.contains(part), "{}", live.stdout);
    }
    let snapshot = plane.file("snapshot.json", &ask(&plane, &format!("snapshot {tenant}")).stdout);
    assert_eq!(ask(&plane, &format!("explain mine -f {}", snapshot.display())).stdout, live.stdout);
}
