//! The `shadow` subcommand: its flags, and what it does with the report.

mod snapshots;
mod wiring;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;

use super::logging::{self, Log};
use super::output::{Format, PageOutput};
use super::scheduler::{Serving, install_panic_hook};
use super::{Common, Persona, html, remark, render};
use crate::config::{Config, GoDuration};
use crate::engine::Options;
use crate::simulate::shadow::Conclusion;
use wiring::Ending;

#[derive(Args)]
#[command(before_help = "Examples:
  kube-berth shadow --for 1h                  Would kube-berth have decided as this cluster's scheduler does?
  kube-berth shadow --config packed.yaml      What another profile would have done, until Ctrl-C
  kube-berth shadow --for 24h -o html > shadow.html")]
// A command that is run on a laptop must open no port unless it is asked to.
#[command(mut_arg("secure_port", |flag| flag.default_value("0")))]
pub struct Flags {
    /// Stop after this long, such as 30m or 24h [default: on SIGINT or SIGTERM]
    #[arg(long = "for", value_name = "DURATION")]
    duration: Option<GoDuration>,
    /// Judge only the pods with this schedulerName. May be repeated [default: all pods]
    #[arg(long, value_name = "NAME")]
    scheduler_name: Vec<String>,
    /// Save each disagreement's snapshot here [default: a new temporary folder, unless the output is JSON or YAML]
    #[arg(long, value_name = "FOLDER")]
    snapshots: Option<PathBuf>,
    /// Exit 1 unless the verdict is that it is safe to swap
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    output: PageOutput,
    /// Serve /metrics, /healthz, /livez and /readyz over plain HTTP, without authentication
    #[arg(long, value_name = "HOST:PORT")]
    metrics_address: Option<String>,
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    logging_format: logging::Format,
    #[command(flatten)]
    serving: Serving,
}

impl Flags {
    pub(super) fn run(self, common: &Common, persona: Persona) -> Result<ExitCode> {
        let config = Config::resolve(common.document()?, persona.scheduler_name())
            .with_context(|| common.config_origin())?;
        let options = Options {
            features: common.release.features(None)?,
            wall_clock: Some(jiff::Timestamp::now),
            ..common.engine_options(persona)
        };
        // A folder that cannot be made should be known now, and not after a day's run.
        self.snapshots.iter().try_for_each(|folder| snapshots::make_folder(folder))?;
        let log = Log::start(self.logging_format, 0);
        install_panic_hook();
        let result = wiring::watch(common, &self, config, options, &log);
        if let Ok(Ending { report, .. }) = &result {
            // The report itself can be longer than a container's log is allowed to be.
            tracing::info!(counts = ?report.tally.counts, "{}", render::shadow::headline(report).1);
        }
        log.close();
        self.print(result?, common)
    }

    fn print(&self, Ending { mut report, layout }: Ending, common: &Common) -> Result<ExitCode> {
        let format = self.output.without_page().and_then(|output| output.output);
        let holds_snapshots = matches!(format, Some(Format::Json | Format::Yaml));
        if (self.snapshots.is_some() || !holds_snapshots)
            && let Err(error) = snapshots::save(&mut report.disagreements, self.snapshots.as_deref(), common)
        {
            remark(&format!("warning: {error:#}"));
        }
        let draw = || html::shadow(&report, layout);
        self.output.print(&report, render::shadow, draw)?;
        Ok(u8::from(self.strict && report.verdict != Conclusion::Safe).into())
    }
}
