//! Gives kubectl and kube-berth each case in `kubeconfigs.yaml`, against a real API server.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde::Deserialize;
use serde_json::{Value, json};

use super::network::{Proxy, in_own_network};
use super::{certificates, kubeconfig, without_tls};
use crate::support::BERTH;
use crate::support::objects::{Merge, node};
use crate::support::plane::Plane;
use crate::support::process::{finish, free_port, isolated};

/// Cases that fail spend most of their time waiting to try again.
const CASES_AT_ONCE: usize = 8;
/// Every password and wrong token in the table holds this word, and no message may.
const SECRET: &str = "hush";
const PLUGIN: &str = r#"#!/bin/sh
printf '{"kind": "ExecCredential", "apiVersion": "client.authentication.k8s.io/%s", "status": %s}' "${VERSION:-v1}" "$1"
"#;

/// One row of the table, whose opening comment explains the fields.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    name: String,
    cluster: serde_json::Map<String, Value>,
    user: Option<Value>,
    env: BTreeMap<String, String>,
    files: BTreeMap<String, String>,
    fails: Option<String>,
}

/// Replaces words such as `$PORT` in every string.
fn fill_in(value: &mut Value, words: &[(&str, String)]) {
    match value {
        Value::String(text) => words.iter().for_each(|(word, meaning)| *text = text.replace(word, meaning)),
        Value::Array(items) => items.iter_mut().for_each(|item| fill_in(item, words)),
        Value::Object(fields) => fields.values_mut().for_each(|field| fill_in(field, words)),
        _ => {}
    }
}

fn write_executable(path: &Path, content: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o700)).unwrap();
}

impl Case {
    /// Makes the folder that is both programs' home and working directory.
    fn prepare(&self, plane: &Plane, certificates: &Path) -> tempfile::TempDir {
        let home = tempfile::tempdir().unwrap();
        for entry in std::fs::read_dir(certificates).unwrap().map(Result::unwrap) {
            std::os::unix::fs::symlink(entry.path(), home.path().join(entry.file_name())).unwrap();
        }
        let server = format!("https://127.0.0.1:{}", plane.port);
        let mut cluster = json!({"server": server, "certificate-authority": "root.crt"});
        // An address cannot choose among the server's certificates, so it needs a name beside it.
        if !self.cluster.get("server").is_some_and(|server| server.to_string().contains(".test")) {
            cluster["tls-server-name"] = json!("api.cluster.test");
        }
        let user = self.user.clone().unwrap_or(json!({"token": plane.token("admin")}));
        let content = kubeconfig(cluster.with(self.cluster.clone().into()), user);
        std::fs::write(home.path().join("kubeconfig"), content).unwrap();
        write_executable(&home.path().join("plugin"), PLUGIN);
        for (name, content) in &self.files {
            write_executable(&home.path().join(name), content);
        }
        home
    }

    /// What went other than the case says, if anything did.
    fn surprise(&self, plane: &Plane, home: &Path) -> Option<String> {
        let run = |program: &Path, arguments: &[&str]| {
            finish(isolated(program, home).current_dir(home).envs(&self.env).args(arguments))
        };
        let theirs = run(&plane.bin.join("kubectl"), &["get", "nodes"]);
        let ours = run(Path::new(BERTH), &["simulate", "--live"]);
        let is_as_stated = match &self.fails {
            None => theirs.code == Some(0) && ours.code == Some(0) && ours.stdout.contains("1 node"),
            Some(text) => theirs.code == Some(1) && ours.code == Some(2) && ours.stderr.contains(text),
        };
        let tells_secret = ours.stderr.contains(SECRET) || ours.stderr.contains(&plane.token("admin"));
        if is_as_stated && !tells_secret {
            return None;
        }
        Some(format!(
            "{}\n  kubectl: {:?} {}\n  kube-berth: {:?} {}{}",
            self.name,
            theirs.code,
            theirs.stderr.lines().last().unwrap_or_default(),
            ours.code,
            ours.stdout,
            ours.stderr
        ))
    }
}

#[test]
fn kubectl_and_kube_berth_agree_on_what_connects() {
    in_own_network("connecting::table::kubectl_and_kube_berth_agree_on_what_connects", || {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let read = |name: &str| std::fs::read_to_string(folder.join(name)).unwrap();
        // kubectl sends an OIDC token only if it looks like one that has not expired.
        let jwt = format!("e30.{}.e30", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp": 4000000000}"#));
        let flags = certificates::write_all(folder);
        let plane = Plane::with("1.34.3", &flags.iter().map(String::as_str).collect::<Vec<_>>());
        plane.api.create(&node("a", 1));

        let open = Proxy::start(None, None);
        let guarded = Proxy::start(Some("ann:hush@/"), None);
        let secure = Proxy::start(None, Some(certificates::acceptor(folder, "proxy")));
        let (_plain, plain_port) = without_tls(&plane, "/");
        let (_gateway, gateway_port) = without_tls(&plane, "/clusters/one/");
        let on_loopback = |port: u16| format!("127.0.0.1:{port}");
        let status =
            json!({"clientCertificateData": read("admin-v1.crt"), "clientKeyData": read("admin.key")});
        let words = [
            ("$PORT", plane.port.to_string()),
            ("$PLAIN_PORT", plain_port.to_string()),
            ("$GATEWAY_PORT", gateway_port.to_string()),
            ("$PROXY", on_loopback(open.port)),
            ("$GUARDED_PROXY", on_loopback(guarded.port)),
            ("$TLS_PROXY", on_loopback(secure.port)),
            ("$CLOSED", on_loopback(free_port())),
            ("$TOKEN", plane.token("admin")),
            ("$JWT", jwt),
            ("$ROOT_DATA", BASE64_STANDARD.encode(read("root.crt"))),
            ("$ROOT_PEM", read("root.crt")),
            ("$STRANGER_PEM", read("stranger.crt")),
            ("$ADMIN_PEM", read("admin.crt")),
            ("$ADMIN_KEY_PEM", read("admin.key")),
            ("$ADMIN_STATUS", status.to_string()),
            ("$V1", "client.authentication.k8s.io/v1".into()),
            ("$WORKING", std::fs::read_to_string(plane.dir.path().join("kubeconfig")).unwrap()),
        ];
        let mut table: Value = serde_saphyr::from_str(include_str!("kubeconfigs.yaml")).unwrap();
        fill_in(&mut table, &words);
        let cases: Vec<Case> = serde_json::from_value(table).unwrap();

        // A script cannot be run while a fork on another thread holds it open for writing, so all come first.
        let waiting =
            Mutex::new(cases.iter().map(|case| (case, case.prepare(&plane, folder))).collect::<Vec<_>>());
        let next = || waiting.lock().unwrap().pop();
        let surprises = Mutex::new(Vec::new());
        std::thread::scope(|scope| {
            for _ in 0..CASES_AT_ONCE {
                scope.spawn(|| {
                    while let Some((case, home)) = next() {
                        let surprise = case.surprise(&plane, home.path());
                        surprises.lock().unwrap().extend(surprise);
                    }
                });
            }
        });
        let surprises = surprises.into_inner().unwrap();
        assert!(
            surprises.is_empty(),
            "{} of {} cases:\n{}",
            surprises.len(),
            cases.len(),
            surprises.join("\n")
        );
    });
}
