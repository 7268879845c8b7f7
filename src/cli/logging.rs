//! Logs, on standard error, as text or JSON.

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn init(format: Format, verbosity: i32) {
    // Libraries stay silent: their messages can hold addresses and credentials, and ours give the cause.
    let ours =
        Targets::new().with_target("kube_berth", if verbosity >= 2 { Level::DEBUG } else { Level::INFO });
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_ansi(false)
        .log_internal_errors(false);
    let lines = if format == Format::Json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    tracing_subscriber::registry().with(lines).with(ours).init();
}
