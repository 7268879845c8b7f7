//! Standing in for kube-scheduler: its manifest, its lease, its flags and its configuration files.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::client::text;
use crate::support::http::curl;
use crate::support::objects::{Merge, config_file, node, pod};
use crate::support::plane::{Plane, node_of};
use crate::support::process::{finish, free_port, succeed};
use crate::support::{BERTH, pause, until};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";

fn unnamed(name: &str) -> Value {
    pod(name, "1m").with(json!({"spec": {"schedulerName": null}}))
}

fn as_kube_scheduler(plane: &Plane) -> Command {
    let link = plane.dir.path().join("kube-scheduler");
    let _ = std::os::unix::fs::symlink(BERTH, &link);
    plane.command(link)
}

#[test]
fn runs_from_kubeadms_manifest_with_the_built_in_roles() {
    let plane = Plane::start();
    let (dir, port) = (plane.dir.path(), free_port());
    let init = json!({"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "InitConfiguration", "localAPIEndpoint": {"advertiseAddress": "192.0.2.1"}, "nodeRegistration": {"criSocket": format!("unix://{}/none.sock", dir.display())}});
    let cluster = json!({"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", "kubernetesVersion": "v1.34.3", "certificatesDir": dir.join("pki")});
    let mut kubeadm = plane.command(plane.bin.join("kubeadm"));
    kubeadm.env("KUBEADM_INIT_DRYRUN_DIR", dir.join("dry-run")).args([
        "init",
        "phase",
        "control-plane",
        "scheduler",
        "--dry-run",
        "--config",
    ]);
    succeed(kubeadm.arg(plane.file("kubeadm.yaml", &format!("{init}\n---\n{cluster}\n"))));
    let manifest: Value =
        serde_saphyr::from_str(&std::fs::read_to_string(dir.join("dry-run/kube-scheduler.yaml")).unwrap())
            .unwrap();
    let (container, kubeconfig) =
        (&manifest["spec"]["containers"][0], plane.kubeconfig_for("system:kube-scheduler"));
    let arguments = container["command"]
        .as_array()
        .unwrap()
        .iter()
        .map(|word| text(word).replace("/etc/kubernetes/scheduler.conf", kubeconfig.to_str().unwrap()));
    let arguments: Vec<_> = arguments.collect();
    assert!(
        arguments[0] == "kube-scheduler"
            && arguments.contains(&"--bind-address=127.0.0.1".into())
            && !arguments.concat().contains("/etc/"),
        "{arguments:?}"
    );
    let mut command = as_kube_scheduler(&plane);
    command.args(&arguments[1..]).arg(format!("--secure-port={port}"));
    let mut berth = plane.spawn(command);

    plane.api.create_all([
        node("a", 1).with(json!({"spec": {"taints": [{"key": "secret", "effect": "NoSchedule"}]}})),
        unnamed("plain"),
    ]);
    plane.await_message("plain", "1 node(s) had untolerated taint(s).");
    plane.api.create(&node("b", 1));
    assert_eq!(plane.await_node("plain"), "b");
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"].map(|probe| &container[probe]["httpGet"])
    {
        let url = format!(
            "{}://{}:{port}{}",
            text(&probe["scheme"]).to_lowercase(),
            text(&probe["host"]),
            text(&probe["path"])
        );
        assert_eq!(curl(&url, &[]), (200, "ok".into()));
    }
    berth.signal(libc::SIGTERM);
    assert!(berth.exit().success());
    assert_eq!(plane.api.get(&format!("{LEASES}/kube-scheduler"))["spec"]["holderIdentity"], "");
    assert_eq!(plane.events("Scheduled")[0]["reportingController"], "default-scheduler");
    assert!(!berth.log().contains("WARN"), "{}", berth.log());
}

#[test]
fn hands_the_lease_to_and_from_kube_scheduler_during_a_backlog() {
    let plane = Plane::start();
    plane.api.create_all((0..4).map(|n| node(&format!("n{n}"), 8)));
    plane.api.create_all((0..400).map(|n| unnamed(&format!("job-{n}"))));
    let kubeconfig = format!("--kubeconfig={}", plane.kubeconfig_for("system:kube-scheduler").display());
    let timing =
        "--leader-elect-lease-duration=8s --leader-elect-renew-deadline=6s --leader-elect-retry-period=300ms";
    let start = |mut command: Command| {
        command
            .args([&kubeconfig, "--secure-port=0", "--kube-api-qps=20", "--kube-api-burst=5", "-v=2"])
            .args(timing.split(' '));
        plane.spawn(command)
    };
    let bound = || plane.replicas("job").iter().filter_map(node_of).count();
    let ours = |log: String| log.matches(" bound pod=").count();
    let theirs = |log: String| log.matches("Successfully bound pod").count();

    let mut berth = start(as_kube_scheduler(&plane));
    until("kube-berth to lead", || bound() > 0);
    let mut upstream = start(plane.command(plane.bin.join("kube-scheduler")));
    until("kube-scheduler to stand by", || upstream.log().contains("attempting to acquire leader lease"));
    pause(1000);
    assert_eq!(theirs(upstream.log()), 0);
    berth.signal(libc::SIGTERM);
    assert!(berth.exit().success());
    until("kube-scheduler to lead", || theirs(upstream.log()) > 0);

    let mut command = as_kube_scheduler(&plane);
    command.args([&kubeconfig, "--secure-port=0", "-v=2"]).args(timing.split(' '));
    let standby = plane.spawn(command);
    until("kube-berth to stand by", || standby.log().contains("in sync"));
    pause(1000);
    assert_eq!(ours(standby.log()), 0);
    upstream.kill();
    assert!(bound() < 400, "the backlog ended too soon to test anything");
    plane.await_replicas("job", 400, 0);
    assert!(ours(standby.log()) > 0);
    assert_eq!(plane.api.get(&format!("{LEASES}/kube-scheduler"))["spec"]["leaseTransitions"], 2);
}

#[test]
fn a_second_scheduler_has_a_lease_of_its_own() {
    let plane = Plane::start();
    let _berth = plane.berth(&["--leader-elect"]);
    plane.api.create_all([node("a", 1), unnamed("theirs"), pod("ours", "1m")]);
    plane.await_node("ours");
    assert!(
        plane.api.try_get(&format!("{LEASES}/kube-berth")).is_ok()
            && plane.api.try_get(&format!("{LEASES}/kube-scheduler")).is_err()
    );
    assert!(plane.pod("theirs")["status"]["conditions"].is_null());
    until("the Event", || {
        plane.events("LeaderElection").iter().any(|event| text(&event["note"]).ends_with("became leader"))
    });
}

#[test]
fn accepts_every_flag_that_kube_scheduler_lists() {
    let home = tempfile::tempdir().unwrap();
    let help = |program, flag| succeed(crate::support::process::isolated(program, home.path()).arg(flag));
    let ours = help(BERTH.into(), "--help-all");
    let theirs = help(crate::support::process::binaries("1.34.3").join("kube-scheduler"), "--help");
    let flags: Vec<_> = theirs
        .lines()
        .filter_map(|line| line.get(6..)?.split([' ', '[']).next())
        .filter(|word| word.starts_with("--"))
        .collect();
    let missing: Vec<_> =
        flags.iter().filter(|flag| !ours.split([' ', '[', '\n']).any(|word| word == **flag)).collect();
    assert!(flags.len() > 50 && missing.is_empty(), "{missing:?} of {}", flags.len());
}

/// Each line is the body of a file, in YAML's flow style, after whether it is valid.
const FILES: &str = r#"
yes
yes parallelism: 4, percentageOfNodesToScore: 100, enableProfiling: false, delayCacheUntilActive: true
no parallelism: 0
no percentageOfNodesToScore: 101
no percentageOfNodeToScore: 10
no parallelism: 1, parallelism: 2
no parallelism: many
no podInitialBackoffSeconds: 0
no podInitialBackoffSeconds: 20
yes leaderElection: {leaderElect: true, leaseDuration: 1m, renewDeadline: 30s, retryPeriod: 1.5s}
no leaderElection: {leaseDuration: 5s}
no leaderElection: {resourceLock: endpoints}
no leaderElection: {retryPeriod: soon}
yes leaderElection: {leaderElect: false, leaseDuration: 5s}
yes profiles: [{schedulerName: a}, {schedulerName: b, percentageOfNodesToScore: 5}]
no profiles: [{schedulerName: a}, {schedulerName: a}]
no profiles: [{schedulerName: a}, {}]
no profiles: [{schedulerName: ""}]
yes profiles: [{plugins: {score: {disabled: [{name: "*"}], enabled: [{name: ImageLocality, weight: 5}]}}}]
yes profiles: [{plugins: {multiPoint: {disabled: [{name: Unheard}]}}}]
no profiles: [{plugins: {multiPoint: {enabled: [{name: Unheard}]}}}]
no profiles: [{plugins: {filter: {enabled: [{name: ImageLocality}]}}}]
no profiles: [{plugins: {filter: {enabled: [{name: NodePorts}, {name: NodePorts}]}}}]
no profiles: [{plugins: {multiPoint: {enabled: [{name: NodePorts}, {name: NodePorts}]}}}]
no profiles: [{plugins: {bind: {disabled: [{name: DefaultBinder}]}}}]
no profiles: [{plugins: {multiPoint: {disabled: [{name: "*"}]}}}]
yes profiles: [{plugins: {multiPoint: {disabled: [{name: "*"}], enabled: [{name: PrioritySort}, {name: DefaultBinder}]}}}]
no profiles: [{plugins: {scoring: {}}}]
yes profiles: [{pluginConfig: [{name: Unheard, args: {a: 1}}]}]
no profiles: [{pluginConfig: [{name: NodeAffinity, args: {}}, {name: NodeAffinity, args: {}}]}]
yes profiles: [{pluginConfig: [{name: NodeResourcesFit, args: {kind: NodeResourcesFitArgs, apiVersion: kubescheduler.config.k8s.io/v1, scoringStrategy: {type: MostAllocated}}}]}]
no profiles: [{pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostlyAllocated}}}]}]
no profiles: [{pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {resources: [{name: cpu}]}}}]}]
no profiles: [{pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated, resources: [{name: cpu, weight: 101}]}}}]}]
no profiles: [{pluginConfig: [{name: NodeResourcesFit, args: {ignoredResourceGroups: [a/b]}}]}]
no profiles: [{pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: RequestedToCapacityRatio, requestedToCapacityRatio: {shape: [{utilization: 50, score: 1}, {utilization: 10, score: 2}]}}}}]}]
no profiles: [{pluginConfig: [{name: NodeResourcesBalancedAllocation, args: {resources: [{name: cpu, weight: 2}]}}]}]
no profiles: [{pluginConfig: [{name: InterPodAffinity, args: {hardPodAffinityWeight: 101}}]}]
no profiles: [{pluginConfig: [{name: DefaultPreemption, args: {minCandidateNodesPercentage: 0, minCandidateNodesAbsolute: 0}}]}]
yes profiles: [{pluginConfig: [{name: PodTopologySpread, args: {defaultingType: List, defaultConstraints: [{maxSkew: 1, topologyKey: a, whenUnsatisfiable: DoNotSchedule}]}}]}]
no profiles: [{pluginConfig: [{name: PodTopologySpread, args: {defaultConstraints: [{maxSkew: 1, topologyKey: a, whenUnsatisfiable: DoNotSchedule}]}}]}]
no profiles: [{pluginConfig: [{name: NodeAffinity, args: {addedAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: in, values: [b]}]}]}}}}]}]
no profiles: [{pluginConfig: [{name: VolumeBinding, args: {bindTimeoutSeconds: -1}}]}]
no profiles: [{pluginConfig: [{name: VolumeBinding, args: {shape: [{utilization: 0, score: 11}]}}]}]
yes profiles: [{pluginConfig: [{name: DynamicResources, args: {filterTimeout: 3s}}]}]
yes extenders: [{urlPrefix: "http://127.0.0.1:1", filterVerb: f, httpTimeout: 2s, managedResources: [{name: a.io/b, ignoredByScheduler: true}]}]
no extenders: [{urlPrefix: "http://127.0.0.1:1", prioritizeVerb: p}]
no extenders: [{urlPrefix: "http://127.0.0.1:1", bindVerb: b}, {urlPrefix: "http://127.0.0.1:2", bindVerb: b}]
no extenders: [{urlPrefix: "http://127.0.0.1:1", managedResources: [{name: cpu}]}]
"#;

#[test]
fn configuration_files_get_the_same_verdict_from_both() {
    let plane = Plane::start();
    let verdict = |program: &std::path::Path, file: &std::path::Path| {
        let written = plane.file("written.yaml", "");
        let finished = finish(
            plane
                .command(program)
                .arg("--config")
                .arg(file)
                .arg("--write-config-to")
                .arg(&written)
                .arg("--secure-port=0"),
        );
        (finished.code == Some(0), written, finished.stderr)
    };
    let head = config_file(json!({"clientConnection": {"kubeconfig": plane.dir.path().join("kubeconfig")}}));
    let upstream = plane.bin.join("kube-scheduler");
    for line in FILES.trim().lines() {
        let (expected, body) = line.split_once(' ').unwrap_or((line, ""));
        let file = plane
            .file("config.yaml", &format!("# flow style\n{}, {body}}}\n", head.strip_suffix('}').unwrap()));
        let (ours, theirs) = (verdict(BERTH.as_ref(), &file), verdict(&upstream, &file));
        assert_eq!(
            (ours.0, theirs.0),
            (expected == "yes", expected == "yes"),
            "{body}\n{}{}",
            ours.2,
            theirs.2
        );
        if ours.0 {
            assert!(
                verdict(&upstream, &ours.1).0 && verdict(BERTH.as_ref(), &theirs.1).0,
                "each must read what the other wrote for {body}"
            );
        } else {
            assert!(ours.2.contains("config.yaml: "), "{}", ours.2);
        }
    }
}
