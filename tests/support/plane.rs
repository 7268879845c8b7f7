//! A real control plane on loopback, and the schedulers that run against it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use http::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::client::{Client, RUNTIME, name, path_of, text};
use super::process::{Process, binaries, free_port, isolated, succeed};
use super::{BERTH, eventually, until};

pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const WORKLOAD_CONTROLLERS: &str = "deployment,replicaset,statefulset,daemonset,job,disruption";

pub struct Plane {
    pub api: Client,
    /// The settings of the API server's `--feature-gates`. kube-scheduler is given them too.
    pub gates: Vec<String>,
    pub server: Process,
    pub etcd: Process,
    pub port: u16,
    pub bin: PathBuf,
    /// Signs client certificates.
    authority: rcgen::Issuer<'static, rcgen::KeyPair>,
    secret: String,
    files: AtomicUsize,
    pub dir: TempDir,
}

pub fn node_of(pod: &Value) -> Option<&str> {
    pod["spec"]["nodeName"].as_str()
}

pub fn condition<'a>(pod: &'a Value, kind: &str) -> &'a Value {
    pod["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|c| c["type"] == kind)
        .unwrap_or(&Value::Null)
}

fn kubeconfig(server: &str, authority: &Path, user: Value) -> String {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": authority}}],
        "users": [{"name": "test", "user": user}],
    });
    config.to_string()
}

impl Plane {
    pub fn start() -> Self {
        Self::with("1.34.3", &[])
    }

    /// Later flags override the usual ones.
    pub fn with(version: &str, flags: &[&str]) -> Self {
        let (dir, bin, secret) =
            (TempDir::new().unwrap(), binaries(version), format!("{:x}", fastrand::u128(..)));
        let (home, port, etcd_url) = (dir.path(), free_port(), format!("http://127.0.0.1:{}", free_port()));
        let write = |name: &str, content: &str| std::fs::write(home.join(name), content).unwrap();
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        write("server.crt", &serving.cert.pem());
        write("server.key", &serving.signing_key.serialize_pem());
        let (mut subject, key) = (rcgen::CertificateParams::default(), rcgen::KeyPair::generate().unwrap());
        subject.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        write("clients.crt", &subject.self_signed(&key).unwrap().pem());
        write("tokens.csv", &format!("admin-{secret},admin,1,system:masters\nnobody-{secret},nobody,2\n"));
        write(
            "kubeconfig",
            &kubeconfig(
                &format!("https://127.0.0.1:{port}"),
                &home.join("server.crt"),
                json!({"token": format!("admin-{secret}")}),
            ),
        );
        let mut etcd = isolated(bin.join("etcd"), home);
        etcd.current_dir(home).args([
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            "--quota-backend-bytes=4000000000",
        ]);
        etcd.args(["--listen-client-urls", &etcd_url, "--advertise-client-urls", &etcd_url]);
        etcd.arg(format!("--listen-peer-urls=http://127.0.0.1:{}", free_port()));
        let mut server = isolated(bin.join("kube-apiserver"), home);
        server.current_dir(home).args([format!("--etcd-servers={etcd_url}"), format!("--secure-port={port}")]).args(
            "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none \
             --tls-cert-file=server.crt --tls-private-key-file=server.key --client-ca-file=clients.crt \
             --service-cluster-ip-range=10.0.0.0/16 --token-auth-file=tokens.csv --authorization-mode=RBAC \
             --service-account-key-file=server.crt --service-account-signing-key-file=server.key --service-account-issuer=test"
                .split(' '),
        );
        let admission =
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection";
        server
            .args(flags.iter().all(|flag| !flag.starts_with("--disable-admission")).then_some(admission))
            .args(flags);
        let plane = Self {
            etcd: Process::start(etcd, home.join("etcd.log")),
            server: Process::start(server, home.join("kube-apiserver.log")),
            api: Client::new(&home.join("kubeconfig")),
            authority: rcgen::Issuer::new(subject, key),
            gates: flags
                .iter()
                .filter_map(|flag| flag.strip_prefix("--feature-gates="))
                .flat_map(|list| list.split(','))
                .map(String::from)
                .collect(),
            files: AtomicUsize::new(0),
            port,
            bin,
            secret,
            dir,
        };
        plane.await_ready();
        plane
    }

    pub fn await_ready(&self) {
        until("the API server", || {
            RUNTIME.block_on(self.api.0.get_bytes("/readyz")).is_ok()
                && self.api.try_get("/api/v1/namespaces/default").is_ok()
        });
    }

    /// A new file in the plane's folder.
    pub fn file(&self, name: &str, content: &str) -> PathBuf {
        let path = self.dir.path().join(format!("{}-{name}", self.files.fetch_add(1, Ordering::Relaxed)));
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        isolated(program, self.dir.path())
    }

    pub fn spawn(&self, command: Command) -> Process {
        let name = Path::new(command.get_program()).file_name().unwrap().to_string_lossy().into_owned();
        Process::start(command, self.file(&format!("{name}.log"), ""))
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        succeed(self.command(self.bin.join("kubectl")).args(arguments.split(' ')))
    }

    /// The token of `admin`, or of `nobody`, who has no permissions.
    pub fn token(&self, user: &str) -> String {
        format!("{user}-{}", self.secret)
    }

    /// A client certificate and its key.
    pub fn certificate(&self, user: &str) -> [String; 2] {
        let (mut subject, key) = (rcgen::CertificateParams::default(), rcgen::KeyPair::generate().unwrap());
        subject.distinguished_name = rcgen::DistinguishedName::new();
        subject.distinguished_name.push(rcgen::DnType::CommonName, user);
        [subject.signed_by(&key, &self.authority).unwrap().pem(), key.serialize_pem()]
    }

    pub fn kubeconfig_via(&self, port: u16, user: Value) -> PathBuf {
        self.file(
            "kubeconfig",
            &kubeconfig(&format!("https://127.0.0.1:{port}"), &self.dir.path().join("server.crt"), user),
        )
    }

    pub fn kubeconfig_for(&self, user: &str) -> PathBuf {
        let [certificate, key] = self.certificate(user).map(|pem| self.file("client.pem", &pem));
        self.kubeconfig_via(self.port, json!({"client-certificate": certificate, "client-key": key}))
    }

    /// Applies `deploy/kustomize`, whose pods never start here, and returns a token of its service account.
    pub fn install(&self) -> String {
        const ACCOUNT: &str = "/api/v1/namespaces/kube-system/serviceaccounts/kube-berth";
        if self.api.try_get(ACCOUNT).is_err() {
            self.kubectl("apply -k deploy/kustomize");
            self.api.delete("/apis/apps/v1/namespaces/kube-system/deployments/kube-berth");
        }
        text(&self.api.try_send(Method::POST, &format!("{ACCOUNT}/token"), &json!({"spec": {}})).unwrap()["status"]["token"]).into()
    }

    /// kube-berth with only the permissions in `deploy/`. Later flags override earlier ones.
    pub fn berth_command(&self, flags: &[&str]) -> Command {
        let mut command = self.command(BERTH);
        command.arg("--kubeconfig").arg(self.kubeconfig_via(self.port, json!({"token": self.install()})));
        command.args(["--secure-port=0", "--bind-address=127.0.0.1", "--leader-elect=false"]).args(flags);
        command
    }

    pub fn berth(&self, flags: &[&str]) -> Process {
        let mut berth = self.spawn(self.berth_command(flags));
        until("kube-berth to sync", || {
            assert!(berth.is_running());
            berth.log().contains("watches are in sync")
        });
        berth
    }

    /// The real kube-scheduler, as an administrator and without a rate limit.
    pub fn upstream_command(&self, mut config: Value, flags: &[&str]) -> Command {
        (config["apiVersion"], config["kind"]) =
            (json!("kubescheduler.config.k8s.io/v1"), json!("KubeSchedulerConfiguration"));
        config["clientConnection"] =
            json!({"kubeconfig": self.dir.path().join("kubeconfig"), "qps": 10_000, "burst": 10_000});
        let mut command = self.command(self.bin.join("kube-scheduler"));
        command
            .arg("--config")
            .arg(self.file("config.json", &config.to_string()))
            .args(["--secure-port=0", "--leader-elect=false"])
            .args(self.gates.iter().map(|gate| format!("--feature-gates={gate}")))
            .args(flags);
        command
    }

    pub fn controllers(&self, names: &str, flags: &[&str]) -> Process {
        let mut command = self.command(self.bin.join("kube-controller-manager"));
        command
            .arg("--kubeconfig")
            .arg(self.dir.path().join("kubeconfig"))
            .arg(format!("--controllers={names}"));
        command
            .args(["--secure-port=0", "--leader-elect=false", "--kube-api-qps=500", "--kube-api-burst=500"])
            .args(flags);
        self.spawn(command)
    }

    pub fn pod(&self, name: &str) -> Value {
        self.api.get(&format!("{PODS}/{name}"))
    }

    /// The pods of an app that are not terminating.
    pub fn replicas(&self, app: &str) -> Vec<Value> {
        let pods = self.api.list(&format!("{PODS}?labelSelector=app%3D{app}"));
        pods.into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).collect()
    }

    #[track_caller]
    pub fn await_node(&self, pod: &str) -> String {
        eventually(&format!("{pod} to be bound"), || node_of(&self.pod(pod)).map(str::to_owned))
    }

    #[track_caller]
    pub fn await_message(&self, pod: &str, part: &str) -> String {
        let message = || text(&condition(&self.pod(pod), "PodScheduled")["message"]).to_owned();
        eventually(&format!("{pod} to say {part:?}"), || {
            Some(message()).filter(|message| !message.is_empty() && message.contains(part))
        })
    }

    /// The pod, once it has been bound or refused.
    pub fn await_decision(&self, pod: &Value) -> Value {
        let is_decided = |pod: &Value| {
            node_of(pod).is_some() || condition(pod, "PodScheduled")["reason"] == "Unschedulable"
        };
        eventually("a decision", || Some(self.api.get(&path_of(pod))).filter(is_decided))
    }

    /// Waits until so many of an app's pods are bound and so many refused, and returns their nodes, sorted.
    #[track_caller]
    pub fn await_replicas(&self, app: &str, bound: usize, refused: usize) -> Vec<String> {
        eventually(&format!("{bound} of {app} to be bound and {refused} refused"), || {
            let pods = self.replicas(app);
            let mut nodes: Vec<_> = pods.iter().filter_map(node_of).map(str::to_owned).collect();
            nodes.sort();
            let said =
                pods.iter().filter(|pod| condition(pod, "PodScheduled")["reason"] == "Unschedulable").count();
            ((nodes.len(), said) == (bound, refused)).then_some(nodes)
        })
    }

    /// Does what kubelets would: starts bound pods, and finishes terminating ones.
    pub fn play_kubelet(&self) {
        for pod in self.api.list(PODS).iter().filter(|pod| node_of(pod).is_some()) {
            if pod["metadata"]["deletionTimestamp"].is_string() {
                self.api.delete(&path_of(pod));
            } else if pod["status"]["phase"] == "Pending" {
                let status = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
                let _ = self.api.try_send(Method::PATCH, &format!("{PODS}/{}/status", name(pod)), &status);
            }
        }
    }

    pub fn events(&self, reason: &str) -> Vec<Value> {
        self.api.list(&format!("/apis/events.k8s.io/v1/events?fieldSelector=reason%3D{reason}"))
    }

    /// Removes every node, workload and pod.
    pub fn clear(&self) {
        let workloads = ["deployments", "daemonsets", "statefulsets", "replicasets"]
            .map(|plural| format!("/apis/apps/v1/namespaces/default/{plural}"));
        // A controller that has not yet seen its own deletion makes its children again.
        until("the workloads to stay gone", || {
            let lists = || workloads.iter().map(String::as_str).chain([PODS]);
            lists().for_each(|list| self.api.delete(list));
            super::pause(250);
            lists().all(|list| self.api.list(list).is_empty())
        });
        self.api.delete("/apis/policy/v1/namespaces/default/poddisruptionbudgets");
        self.api.delete("/api/v1/nodes");
    }
}
