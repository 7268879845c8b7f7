//! `shadow` beside the real kube-scheduler, with only the permissions that the chart gives it.

use std::collections::BTreeSet;
use std::io::Read;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::support::client::text;
use crate::support::http::{curl, metric};
use crate::support::objects::*;
use crate::support::plane::{PODS, Plane, node_of};
use crate::support::process::{Process, binaries, finish, free_port, succeed};
use crate::support::{BERTH, eventually, pause, until};

const ACCOUNT: &str = "system:serviceaccount:kube-system:kube-berth";

/// A run whose report is kept apart from its log.
struct Run {
    child: Child,
    log: std::path::PathBuf,
}

impl Run {
    fn start(plane: &Plane, mut command: Command) -> Self {
        let log = plane.file("shadow.log", "");
        let child =
            command.stdout(Stdio::piped()).stderr(std::fs::File::create(&log).unwrap()).spawn().unwrap();
        let mut run = Self { child, log };
        until("shadow to sync", || {
            assert!(run.child.try_wait().unwrap().is_none(), "{}", run.log());
            run.log().contains("watches are in sync")
        });
        run
    }

    fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    fn signal(&self, signal: i32) {
        // SAFETY: the id is that of our own child, which has not been waited for.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, signal) }, 0);
    }

    #[track_caller]
    fn output(mut self, code: i32) -> String {
        let mut output = String::new();
        self.child.stdout.take().unwrap().read_to_string(&mut output).unwrap();
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{}", self.log());
        output
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn shadow(plane: &Plane, user: &str, flags: &[&str]) -> Command {
    let mut command = plane.command(BERTH);
    command.arg("shadow").arg("--kubeconfig").arg(plane.kubeconfig_for(user)).args(flags);
    command.env("TMPDIR", plane.dir.path());
    command
}

/// Applies the chart in its shadow form, and returns the arguments of its container, whose pod never starts here.
fn install(plane: &Plane) -> Vec<String> {
    let arguments =
        "template kube-berth deploy/helm/kube-berth --namespace kube-system --set shadow.enabled=true";
    let rendered = succeed(plane.command(binaries("tools").join("helm")).args(arguments.split(' ')));
    plane.kubectl(&format!("apply --validate=strict -f {}", plane.file("shadow.yaml", &rendered).display()));
    let spec = plane.api.get("/apis/apps/v1/namespaces/kube-system/deployments/kube-berth")["spec"].take();
    assert_eq!(
        (&spec["replicas"], &spec["template"]["spec"]["priorityClassName"]),
        (&json!(1), &Value::Null)
    );
    serde_json::from_value(spec["template"]["spec"]["containers"][0]["args"].clone()).unwrap()
}

fn upstream(plane: &Plane, plugins: Value) -> Process {
    let profile = json!({"schedulerName": "kube-berth", "plugins": plugins});
    plane.spawn(plane.upstream_command(json!({"percentageOfNodesToScore": 100, "profiles": [profile]}), &[]))
}

fn place(plane: &Plane, pod: &Value) -> Option<String> {
    node_of(&plane.await_decision(&plane.api.create(pod))).map(Into::into)
}

/// Pods of several sizes, of which some must be spread or kept apart.
fn varied_pod(batch: &str, number: usize) -> Value {
    let app = format!("{batch}{}", number % 4);
    let selector = json!({"matchLabels": {"app": app}});
    let apart = json!({"topologyKey": HOST, "labelSelector": selector});
    let spread = json!({"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector});
    let rules = match number % 4 {
        0 => json!({"topologySpreadConstraints": [spread]}),
        1 if number < 40 => json!({"affinity": {"podAntiAffinity": {REQUIRED: [apart]}}}),
        2 => {
            json!({"affinity": {"podAntiAffinity": {PREFERRED: [{"weight": 50, "podAffinityTerm": apart}]}}})
        }
        _ => json!({}),
    };
    pod(&format!("{app}-{number}"), &format!("{}m", 50 + number % 7 * 40)).with(json!({"spec": rules}))
}

#[test]
fn beside_kube_scheduler_all_is_best_a_burst_has_no_refusal_and_nothing_is_written() {
    let audit = tempfile::tempdir().unwrap();
    let (policy, audit_log) = (audit.path().join("policy.json"), audit.path().join("audit.log"));
    let rules = json!([{"level": "Metadata", "users": [ACCOUNT]}]);
    std::fs::write(
        &policy,
        json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}).to_string(),
    )
    .unwrap();
    let flags = [
        format!("--audit-policy-file={}", policy.display()),
        format!("--audit-log-path={}", audit_log.display()),
    ];
    let plane = Plane::with("1.34.3", &[&flags[0], &flags[1]]);
    let zoned = |n: u32| json!({"metadata": {"labels": {ZONE: format!("z{}", n % 3)}}});
    plane.api.create_all((0..12).map(|n| node(&format!("n{n}"), 8 + n % 4 * 4).with(zoned(n))));
    plane.api.create(
        &object("v1", "Service", "web")
            .with(json!({"spec": {"selector": {"app": "one3"}, "ports": [{"port": 80}]}})),
    );
    let (arguments, port) = (install(&plane), free_port());
    let _upstream = upstream(&plane, json!({}));
    let mut command = plane.command(BERTH);
    command.args(arguments).arg("--kubeconfig").arg(plane.kubeconfig_for(ACCOUNT));
    command.args(["--bind-address=127.0.0.1", &format!("--secure-port={port}")]);
    let run = Run::start(&plane, command);
    let get = |path: &str, user: &str| {
        let token = format!("Authorization: Bearer {}", plane.token(user));
        curl(&format!("https://127.0.0.1:{port}{path}"), &["--header", &token])
    };

    (0..100).for_each(|number| assert!(place(&plane, &varied_pod("one", number)).is_some()));
    let report = eventually("every verdict", || {
        let report: Value = serde_json::from_str(&get("/report", "admin").1).unwrap();
        let counts = report["counts"].as_object().unwrap().values();
        (counts.filter_map(Value::as_u64).sum::<u64>() == 100).then_some(report)
    });
    assert_eq!(report["counts"], json!({"best": 100, "lower": 0, "refused": 0, "unsure": 0}), "{report}");
    assert_eq!(report["verdict"], "safe");
    let metrics = eventually("the metrics", || {
        Some(get("/metrics", "admin").1)
            .filter(|text| metric(text, "berth_shadow_verdict{verdict=\"safe\"}") == 1.0)
    });
    assert_eq!(metric(&metrics, "berth_shadow_bindings_total{verdict=\"best\"}"), 100.0);
    assert!(!metrics.contains("scheduler_") && !metrics.contains("berth_build_info"), "{metrics}");
    assert_eq!((get("/report", "nobody").0, get("/readyz", "nobody").0), (403, 200));

    plane.api.create_all((0..200).map(|number| varied_pod("burst", number)));
    until("the burst to be bound", || {
        plane.api.list(&format!("{PODS}?fieldSelector=spec.nodeName%3D")).is_empty()
    });
    run.signal(libc::SIGTERM);
    let report: Value = serde_json::from_str(&run.output(0)).unwrap();
    let count = |verdict: &str| report["counts"][verdict].as_u64().unwrap();
    assert_eq!((count("refused"), count("lower"), count("best") + count("unsure")), (0, 0, 300), "{report}");

    let requests = std::fs::read_to_string(audit_log).unwrap();
    let requests: Vec<Value> = requests.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let resources = |is_wanted: fn(&str) -> bool| -> BTreeSet<_> {
        let wanted = requests.iter().filter(|request| is_wanted(text(&request["verb"])));
        wanted.map(|request| text(&request["objectRef"]["resource"])).collect()
    };
    assert!(resources(|verb| verb == "watch").contains("pods") && !resources(|_| true).contains("leases"));
    assert_eq!(
        resources(|verb| !["get", "list", "watch"].contains(&verb)),
        ["subjectaccessreviews", "tokenreviews"].into()
    );
    let granted = plane.kubectl(&format!("auth can-i --list -n kube-system --as {ACCOUNT}"));
    let may_write =
        |line: &&str| ["create", "update", "patch", "delete"].iter().any(|verb| line.contains(verb));
    assert!(granted.lines().filter(may_write).all(|line| line.contains("reviews.auth")), "{granted}");
}

#[test]
fn beside_a_scheduler_with_other_rules_each_difference_is_reported_and_replays() {
    let plane = Plane::start();
    let pool = |name: &str| json!({"metadata": {"labels": {"pool": name}}});
    let wants = |name: &str| json!({"spec": {"nodeSelector": {"pool": name}}});
    let taint = json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}});
    plane
        .api
        .create_all([node("gpu", 8).with(pool("gpu")).with(taint), node("small", 1).with(pool("small"))]);
    plane.api.create_all([node("full", 1).with(pool("full")), priority_class(10)]);
    plane.api.create(&node("closed", 8).with(pool("closed")).with(json!({"spec": {"unschedulable": true}})));
    let low = pod("low", "1").with(on("full")).with(json!({"spec": {"terminationGracePeriodSeconds": 0}}));
    plane.api.create(&low);

    let refused = finish(&mut shadow(&plane, "reader", &["--for=1h"]));
    assert!(
        refused.code == Some(2)
            && refused.stderr.contains("permission to watch, in all namespaces: nodes, pods")
    );
    plane.install();
    plane.kubectl("create clusterrolebinding reader --clusterrole=kube-berth-reader --user=reader");
    let unproven = eventually("the role to take effect", || {
        Some(finish(&mut shadow(&plane, "reader", &["--for=1s", "--strict"])))
            .filter(|run| run.code != Some(2))
    });
    assert!(
        unproven.code == Some(1) && unproven.stdout.starts_with("Not yet shown to be safe"),
        "{}",
        unproven.stdout
    );

    let _upstream = upstream(&plane, json!({"filter": {"disabled": [{"name": "TaintToleration"}]}}));
    let lax = json!({"filter": {"disabled": [{"name": "TaintToleration"}, {"name": "NodeUnschedulable"}]}});
    let config = plane.file("config.json", &config_file(json!({"profiles": [{"plugins": lax}]})));
    let flags: [&[&str]; 4] =
        [&["-o=json"], &["--strict"], &["-o=html"], &["-o=json", "--config", config.to_str().unwrap()]];
    let runs = flags.map(|flags| Run::start(&plane, shadow(&plane, "reader", flags)));
    assert_eq!(place(&plane, &pod("stuck", "1").with(wants("closed"))), None);
    assert_eq!(place(&plane, &pod("fine", "1").with(wants("small"))).unwrap(), "small");
    place(&plane, &pod("urgent", "1").with(wants("full")).with(priority(10)));
    plane.await_node("urgent");
    assert_eq!(place(&plane, &pod("bad-0", "100m")).unwrap(), "gpu");
    plane.api.create_all((1..10).map(|number| pod(&format!("bad-{number}"), "100m")));
    plane.await_replicas("bad", 10, 0);
    // A pod is noted as left Pending only once it has had room for longer than a watch may lag.
    pause(3000);
    runs.iter().for_each(|run| run.signal(libc::SIGINT));
    let [data, words, page, lenient] = runs;
    assert!(
        eventually("the log", || Some(words.log()).filter(|log| log.contains("bad-0")))
            .contains("TaintToleration refuses")
    );

    let report: Value = serde_json::from_str(&data.output(0)).unwrap();
    assert_eq!(report["counts"], json!({"best": 2, "lower": 0, "refused": 10, "unsure": 0}), "{report}");
    assert_eq!((&report["verdict"], &report["rules"]), (&json!("unsafe"), &json!({"TaintToleration": 10})));
    assert_eq!((&report["evictions"]["agreed"], &report["pending"]["turnedAway"]), (&json!(1), &json!(0)));
    assert!(report["disagreements"].as_array().unwrap().iter().all(|finding| finding["fidelity"] == "exact"));

    let words = words.output(1);
    println!("{words}");
    assert!(words.starts_with("Not safe to swap, judging by 12 bindings"), "{words}");
    let command =
        words.lines().find_map(|line| line.trim().strip_prefix("kube-berth explain bad-0")).unwrap();
    let replayed = succeed(plane.command(BERTH).args(["explain", "bad-0"]).args(command.split_whitespace()));
    assert!(replayed.contains("has untolerated taint gpu:NoSchedule"), "{replayed}");
    let page = page.output(0);
    assert!(
        page.contains("<h1>Not safe to swap")
            && page.contains("<td>default/bad-9</td>")
            && page.contains("id=\"map\"")
    );

    let report: Value = serde_json::from_str(&lenient.output(0)).unwrap();
    assert_eq!(
        (&report["counts"]["refused"], &report["pending"]["turnedAway"]),
        (&json!(0), &json!(1)),
        "{report}"
    );
    assert_eq!(
        (&report["disagreements"][0]["name"], &report["disagreements"][0]["ourNode"]),
        (&json!("stuck"), &json!("closed"))
    );
}
