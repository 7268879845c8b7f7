//! What each way of reading the pods and nodes costs, before any decoding.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Instant;

use crate::common::{header, row};
use crate::support::plane::Plane;

const JSON: &str = "application/json";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
/// What a streaming list sends, less the closing bookmark, which needs a newer etcd than the pinned one.
const STREAM: &str = "watch=true&resourceVersion=0";
const ROUNDS: u32 = 5;

/// The bytes of a list, or of a stream's first `objects`.
fn fetch(plane: &Plane, path: &str, format: &str, objects: usize) -> usize {
    let mut curl = plane.command("curl");
    curl.args(["--silent", "--fail", "--no-buffer", "--cacert"]).arg(plane.dir.path().join("server.crt"));
    // The server indents its JSON for curl's own user agent.
    curl.args(["--user-agent", "race"]);
    curl.args(["--oauth2-bearer", &plane.token("admin"), "--header", &format!("Accept: {format}")]);
    let url = format!("https://127.0.0.1:{}{path}", plane.port);
    let mut curl = curl.arg(url).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(curl.stdout.take().unwrap()).split(b'\n').map(Result::unwrap);
    let size = |line: Vec<u8>| {
        assert!(!line.starts_with(br#"{"type":"ERROR""#), "{}", String::from_utf8_lossy(&line));
        line.len() + 1
    };
    let bytes = lines.take(if path.ends_with(STREAM) { objects } else { usize::MAX }).map(size).sum();
    curl.kill().and_then(|()| curl.wait()).unwrap();
    assert!(bytes > 0, "{path} gave nothing");
    bytes
}

pub fn compare(plane: &Plane, objects_of_each_kind: usize) {
    header(&["Reading every pod and node", "MiB", "Seconds", "API server CPU seconds"]);
    for (name, query, format) in [
        ("A list in JSON", "resourceVersion=0", JSON),
        ("A stream in JSON", STREAM, JSON),
        ("A list in protobuf", "resourceVersion=0", PROTOBUF),
    ] {
        let (start, cpu) = (Instant::now(), plane.server.cpu_time());
        let both = |_| {
            ["nodes", "pods"]
                .map(|kind| fetch(plane, &format!("/api/v1/{kind}?{query}"), format, objects_of_each_kind))
        };
        let bytes: usize = (0..ROUNDS).flat_map(both).sum();
        row(&[
            name.into(),
            format!("{:.1}", bytes as f64 / f64::from(ROUNDS << 20)),
            format!("{:.2}", (start.elapsed() / ROUNDS).as_secs_f64()),
            format!("{:.2}", ((plane.server.cpu_time() - cpu) / ROUNDS).as_secs_f64()),
        ]);
    }
}
