//! Tests that need no control plane.

#[path = "../support/mod.rs"]
mod support;

mod answers;
mod command_line;
mod devices;
mod eviction;
mod explain;
mod extenders;
mod fragmentation;
mod gangs;
mod growth;
mod hostile;
mod informer;
mod inputs;
mod large_pods;
mod layers;
mod nulls;
mod parsers;
mod plugins;
mod priority;
mod properties;
mod queue;
mod queues;
mod recorded;
mod restore;
mod rules;
mod shadow;
mod simulate;
mod stepping;
mod transactions;
mod twin;
mod world;

use support::process::{Finished, finish, isolated};

/// Runs the binary where it can find no cluster. `INPUT` among the arguments stands for a file of `input`.
fn berth(arguments: &str, input: impl AsRef<[u8]>) -> Finished {
    let home = tempfile::tempdir().unwrap();
    let mut command = isolated(support::BERTH, home.path());
    let path = home.path().join("input.yaml");
    std::fs::write(&path, input).unwrap();
    // SAFETY: setrlimit is async-signal-safe.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(&mut command, || {
            support::process::cap_memory(2 << 30);
            Ok(())
        });
    }
    let mut finished =
        finish(command.args(arguments.split(' ').map(|word| word.replace("INPUT", path.to_str().unwrap()))));
    finished.stderr = finished.stderr.replace(&format!("{}/", home.path().display()), "");
    finished
}

fn documents(objects: &[serde_json::Value]) -> String {
    objects.iter().map(|object| serde_saphyr::to_string(object).unwrap()).collect::<Vec<_>>().join("---\n")
}
