//! What the tests and the benchmarks share.
#![allow(dead_code, reason = "each binary uses its own part")]

pub mod browser;
pub mod client;
pub mod devices;
pub mod farm;
pub mod gangs;
pub mod http;
pub mod objects;
pub mod packing;
pub mod plane;
pub mod process;
pub mod queues;
pub mod random;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub const BERTH: &str = env!("CARGO_BIN_EXE_kube-berth");

pub fn repository(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A size that an environment variable can raise for a long run.
pub fn size(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |value| value.parse().unwrap())
}

/// Polls until `check` gives a value. The limit is generous: it catches hangs, and measures nothing.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
}

#[track_caller]
pub fn until(what: &str, mut check: impl FnMut() -> bool) {
    eventually(what, || check().then_some(()));
}

pub fn pause(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

/// One of kube-scheduler's messages, without the words that kube-berth leaves out.
pub fn without_filler(message: &str) -> String {
    let fillers = [
        " no new claims to deallocate,",
        " still not schedulable,",
        " no new claims to deallocate",
        " still not schedulable",
    ];
    let message = fillers.iter().fold(message.to_owned(), |message, filler| message.replace(filler, ""));
    message.strip_suffix(". not found").map_or(message.clone(), |rest| format!("{rest}."))
}
