//! Reaching the API server and being reached: proxies, certificates, credentials and addresses.

mod certificates;
mod network;
mod table;

use std::net::TcpStream;
use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::support::http::{curl, serve_json};
use crate::support::objects::{Merge, config_file, node, pod};
use crate::support::plane::Plane;
use crate::support::process::{Process, free_port, succeed};
use crate::support::{BERTH, pause, until};
use network::{Proxy, in_own_network};

fn kubeconfig(cluster: Value, user: Value) -> String {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
    });
    config.to_string()
}

/// Serves the plane's API over plain HTTP, under a path, and returns the port.
fn without_tls(plane: &Plane, path: &str) -> (Process, u16) {
    let port = free_port();
    let mut command = plane.command(plane.bin.join("kubectl"));
    command.args(["proxy", "--accept-hosts=.*", &format!("--port={port}"), &format!("--api-prefix={path}")]);
    let process = plane.spawn(command);
    until("kubectl proxy", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    (process, port)
}

#[test]
fn a_wildcard_address_listens_on_both_families() {
    in_own_network("connecting::a_wildcard_address_listens_on_both_families", || {
        let plane = Plane::start();
        // Under this setting, which only this namespace sees, `::` covers IPv4 only if the program asks.
        std::fs::write("/proc/sys/net/ipv6/bindv6only", "1").unwrap();
        for (flags, base, expected) in [
            ("", "https://HOST:10259", [200, 200]),
            ("--bind-address=::", "https://HOST:10259", [200, 200]),
            ("--bind-address=127.0.0.1", "https://HOST:10259", [200, 0]),
            ("--bind-address=::1", "https://HOST:10259", [0, 200]),
            ("--secure-port=0 --metrics-address=:9090", "http://HOST:9090", [200, 200]),
        ] {
            let mut command = plane.command(BERTH);
            command.arg("--leader-elect=false").args(flags.split_whitespace());
            let berth = plane.spawn(command);
            until("kube-berth to sync", || berth.log().contains("watches are in sync"));
            let ask = |host| curl(&format!("{}/livez", base.replace("HOST", host)), &["--globoff"]).0;
            assert_eq!(["127.0.0.1", "[::1]"].map(ask), expected, "{flags}");
        }
    });
}

#[test]
fn master_and_an_extender_need_no_scheme_and_follow_the_proxy() {
    in_own_network("connecting::master_and_an_extender_need_no_scheme_and_follow_the_proxy", || {
        let plane = Plane::start();
        plane.api.create_all([node("a", 64), node("b", 2), node("c", 64), pod("web", "1")]);
        let proxy = Proxy::start(None, None);
        let (_plain, port) = without_tls(&plane, "/");
        let plain = serve_json(None, |_, _| json!({"NodeNames": ["a", "b"]}));
        let secure = serve_json(Some(plane.dir.path()), |_, _| json!({"NodeNames": ["b"]}));
        let tls = json!({"caFile": plane.dir.path().join("server.crt"), "serverName": "127.0.0.1"});
        let filter = json!({"filterVerb": "filter", "nodeCacheCapable": true});
        let extenders = [
            filter.clone().with(json!({"urlPrefix": format!("plain.test:{}/prefix", plain.port)})),
            filter.with(json!({"urlPrefix": format!("secure.test:{}", secure.port), "tlsConfig": tls})),
        ];
        let config = plane.file("config.json", &config_file(json!({"extenders": extenders})));
        let mut command = plane.command(BERTH);
        command.args(["--secure-port=0", &format!("--master=api.test:{port}"), "--config"]).arg(config);
        command.envs(["HTTP_PROXY", "HTTPS_PROXY"].map(|name| (name, format!("127.0.0.1:{}", proxy.port))));
        let _berth = plane.spawn(command);
        assert_eq!(plane.await_node("web"), "b");
    });
}

#[test]
fn read_only_commands_ask_for_gzip_unless_the_kubeconfig_forbids_it() {
    in_own_network("connecting::read_only_commands_ask_for_gzip_unless_the_kubeconfig_forbids_it", || {
        // The API server compresses only replies of more than 128 KiB.
        const PADDING: usize = 200_000;
        let plane = Plane::start();
        plane
            .api
            .create(&node("a", 1).with(json!({"metadata": {"annotations": {"a": "x".repeat(PADDING)}}})));
        let proxy = Proxy::start(None, None);
        let downloaded = |is_disabled: bool| {
            let cluster = json!({
                "server": format!("https://api.test:{}", plane.port),
                "proxy-url": format!("http://127.0.0.1:{}", proxy.port),
                "certificate-authority": "server.crt",
                "tls-server-name": "127.0.0.1",
                "disable-compression": is_disabled,
            });
            let file = plane.file("kubeconfig", &kubeconfig(cluster, json!({"token": plane.token("admin")})));
            let report = succeed(plane.command(BERTH).env("KUBECONFIG", file).args(["simulate", "--live"]));
            assert!(report.contains("1 node"), "{report}");
            proxy.take_downloaded()
        };
        assert!(downloaded(false) < PADDING / 4);
        assert!(downloaded(true) > PADDING);
    });
}

/// A scheduler with all of its clients in use, whose credential plugin counts its runs.
struct WithPlugin {
    _berth: Process,
    tally: PathBuf,
}

impl WithPlugin {
    /// The plugin gives each of `statuses` in turn. It prints nothing for a null, or after the last.
    fn start(plane: &Plane, statuses: &[Value]) -> Self {
        const VERSION: &str = "client.authentication.k8s.io/v1";
        let line = |status: &Value| match status {
            Value::Null => "\n".to_owned(),
            _ => format!("{}\n", json!({"apiVersion": VERSION, "kind": "ExecCredential", "status": status})),
        };
        let answers = plane.file("answers", &statuses.iter().map(line).collect::<String>());
        let tally = plane.file("tally", "");
        let script = r#"echo >>"$0"; sed -n "$(wc -l <"$0")p" "$1""#;
        let exec = json!({
            "apiVersion": VERSION, "interactiveMode": "Never", "command": "sh", "args": ["-c", script, tally, answers],
        });
        let mut command = plane.command(BERTH);
        command.env("KUBECONFIG", plane.kubeconfig_via(plane.port, json!({"exec": exec})));
        command.args(["--bind-address=127.0.0.1", &format!("--secure-port={}", free_port())]);
        command.args(["--leader-elect", &format!("--leader-elect-resource-name=lease-{}", statuses.len())]);
        Self { _berth: plane.spawn(command), tally }
    }

    fn runs(&self) -> usize {
        std::fs::read_to_string(&self.tally).unwrap().lines().count()
    }
}

#[test]
fn a_credential_plugin_runs_once_and_again_only_when_it_must() {
    let plane = Plane::start();
    plane.api.create(&node("a", 8));
    let bind = |name: &str| {
        // Long enough that nothing but the credential's being good holds the plugin back.
        pause(1200);
        plane.api.create(&pod(name, "1"));
        plane.await_node(name);
    };
    let token = plane.token("admin");

    let within_a_minute = Timestamp::now() + SignedDuration::from_secs(59);
    let scheduler =
        WithPlugin::start(&plane, &[json!({"token": token, "expirationTimestamp": within_a_minute})]);
    bind("first");
    bind("second");
    assert_eq!(scheduler.runs(), 1);
    drop(scheduler);

    let refused = json!({"token": "wrong"});
    let expired = json!({"token": token, "expirationTimestamp": "2001-01-01T00:00:00Z"});
    let scheduler = WithPlugin::start(&plane, &[Value::Null, refused, expired, json!({"token": token})]);
    until("the fourth run", || scheduler.runs() >= 4);
    bind("third");
    bind("fourth");
    assert_eq!(scheduler.runs(), 4);
}
