//! The architecture, as a rule about `use` lines.

use std::path::{Path, PathBuf};

const LAYERS: [&str; 10] =
    ["model", "state", "plugins", "config", "engine", "simulate", "telemetry", "cluster", "server", "cli"];
const PURE_LAYERS: usize = 6;

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

#[test]
fn each_layer_uses_only_those_before_it_and_the_first_do_no_io() {
    for (rank, layer) in LAYERS.iter().enumerate() {
        let mut banned: Vec<_> = LAYERS[rank + 1..].iter().map(|later| format!("crate::{later}")).collect();
        banned.push("use crate::{".into());
        if rank < PURE_LAYERS {
            banned.extend(
                ["tokio::", "kube::", "Instant", "::now()", "std::fs", "std::net", "std::env"]
                    .map(String::from),
            );
        }
        for path in sources(&crate::support::repository("src").join(layer)) {
            let text = std::fs::read_to_string(&path).unwrap();
            assert_eq!(banned.iter().find(|word| text.contains(*word)), None, "in {path:?}");
        }
    }
}
