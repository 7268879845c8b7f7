//! The command line: flags, wiring and terminal output.

mod html;
mod logging;
mod output;
mod plan;
mod questions;
mod release;
mod render;
mod scheduler;
mod shadow;
mod sources;

use std::ffi::OsString;
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::config::{Document, MAX_FILE_BYTES};
use crate::model::{DEFAULT_SCHEDULER, printable};
use crate::plugins::GangDefault;

const NAME: &str = "kube-berth";
const BAD_INPUT: u8 = 2;
const EXAMPLES: &str = "Examples:
  kube-berth explain --all                              What is stuck, why, and what to do
  kube-berth check --apply release.yaml                 Will this release roll out?
  kube-berth check --lose topology.kubernetes.io/zone   Can we lose any one zone?
  kube-berth simulate --drain n1                        What draining n1 would do
  kube-berth shadow --for 1h                            Is it safe to swap the scheduler?
  kube-berth                                            Schedule the pods that ask for kube-berth";
/// Prints the help with every flag. kube-scheduler's many flags would bury the commands in the usual help.
const HELP_ALL: &str = "--help-all";

/// A drop-in replacement for kube-scheduler. With no subcommand, it runs the scheduler.
#[derive(Parser)]
#[command(name = NAME, version, args_override_self = true, before_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    scheduler: scheduler::Flags,
}

/// Flags that mean the same to the scheduler and to the subcommands.
#[derive(clap::Args)]
struct Common {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<String>,
    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// A KubeSchedulerConfiguration, in YAML or JSON
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<String>,
    /// Leave taints' keys and values out of messages [default: true when run as kube-scheduler]
    #[arg(long, global = true, value_name = "BOOL")]
    redact_taints: Option<bool>,
    /// Never preempt a pod if that would violate its PodDisruptionBudget
    #[arg(long, global = true, value_name = "BOOL")]
    respect_disruption_budgets: Option<bool>,
    /// Seeds the choice among equally good nodes [default: random when scheduling, else 0]
    #[arg(long, global = true, value_name = "NUMBER")]
    seed: Option<u64>,
    #[command(flatten)]
    release: release::ReleaseFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Say why a pod is Pending and what would fix it, or where it would go
    Explain(questions::Explain),
    /// Show where pods would go, and what a change would do. Exits 1 if any would stay Pending
    Simulate(questions::Simulate),
    /// Gate a release, a drain or the loss of a zone. Exits 1 if it makes any workload worse
    Check(questions::Check),
    /// Count how many more replicas of a workload fit
    Capacity(questions::Capacity),
    /// Show the tree of queues, with what each is owed, uses, borrows and waits for
    Queues(questions::Queues),
    /// Watch another scheduler, and report whether kube-berth would have decided the same. It writes nothing
    Shadow(Box<shadow::Flags>),
    /// Find the nodes to add, remove or replace, or the pods to move. It prints commands, and runs none
    #[command(subcommand)]
    Plan(plan::Question),
    /// Write all that these commands read as one List, without secrets
    Snapshot(questions::Snapshot),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

/// The file name that the program was run under.
#[derive(Clone, Copy, PartialEq)]
enum Persona {
    Berth,
    KubeScheduler,
    KubectlPlugin,
}

impl Persona {
    fn scheduler_name(self) -> &'static str {
        if self == Self::KubeScheduler { DEFAULT_SCHEDULER } else { NAME }
    }
}

/// Makes a flag one that Go would accept as `--name` or `--name=BOOL`.
fn switch(flag: clap::Arg) -> clap::Arg {
    let flag = flag.value_name("BOOL").num_args(0..=1).require_equals(true).default_missing_value("true");
    flag.value_parser(clap::builder::BoolishValueParser::new()).hide_possible_values(true)
}

/// Go programs treat an empty flag as an absent one.
fn path(flag: &Option<String>) -> Option<PathBuf> {
    flag.as_ref().filter(|path| !path.is_empty()).map(PathBuf::from)
}

impl Common {
    fn document(&self) -> Result<Document> {
        let Some(path) = path(&self.config) else { return Ok(Document::default()) };
        let mut text = String::new();
        let read = std::fs::File::open(&path)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 4).read_to_string(&mut text));
        read.with_context(|| format!("cannot read {}", path.display()))?;
        Document::parse(&text).with_context(|| self.config_origin())
    }

    fn config_origin(&self) -> String {
        path(&self.config).map_or("the configuration".into(), |path| path.display().to_string())
    }

    fn engine_options(&self, persona: Persona) -> crate::engine::Options {
        crate::engine::Options {
            seed: self.seed.unwrap_or(0),
            redacts_taints: self.redact_taints.unwrap_or(persona == Persona::KubeScheduler),
            respects_budgets: self.respect_disruption_budgets.unwrap_or(false),
            gang_default: if persona == Persona::KubeScheduler {
                GangDefault::ByGate
            } else {
                GangDefault::EveryForm
            },
            ..Default::default()
        }
    }
}

/// Go's flag parser reads `_` in a flag's name as `-`, and lets `--version` take a value.
fn as_go_reads(argument: OsString) -> OsString {
    match argument
        .to_str()
        .filter(|text| text.starts_with("--"))
        .map(|text| text.split_at(text.find('=').unwrap_or(text.len())))
    {
        Some(("--version", "=true" | "=raw")) => "--version".into(),
        Some((name, value)) => (name.replace('_', "-") + value).into(),
        None => argument,
    }
}

fn print(text: &[u8]) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the output"),
    }
}

fn remark(text: &str) {
    // With nowhere to say it, there is nothing more to do.
    let _ = writeln!(std::io::stderr(), "{}", printable(text));
}

pub fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().map(as_go_reads).collect();
    let persona = match arguments.first().and_then(|program| Path::new(program).file_name()?.to_str()) {
        Some("kube-scheduler") => Persona::KubeScheduler,
        Some("kubectl-berth") => Persona::KubectlPlugin,
        _ => Persona::Berth,
    };
    let is_switch = |flag: &clap::Arg| flag.get_value_names().is_some_and(|names| names == ["BOOL"]);
    let as_in_go = |flag| if is_switch(&flag) { switch(flag) } else { flag };
    let mut syntax =
        Arguments::command().mut_args(as_in_go).mut_subcommand("shadow", |shadow| shadow.mut_args(as_in_go));
    if persona == Persona::KubectlPlugin {
        let about = "Explains Pending pods, and shows what a change would do. It only reads.";
        syntax = syntax
            .bin_name("kubectl berth")
            .about(about)
            .before_help(EXAMPLES.rsplit_once('\n').unwrap_or_default().0.replace(NAME, "kubectl berth"))
            .mut_args(|flag| if flag.is_global_set() { flag } else { flag.hide(true) });
    }
    let wants_every_flag = arguments.get(1).is_some_and(|argument| argument == HELP_ALL);
    let mut shown = syntax.clone();
    if wants_every_flag {
        return print(shown.render_long_help().to_string().as_bytes())
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    if persona == Persona::Berth {
        let is_everyday = |flag: &clap::Arg| flag.is_global_set() || flag.get_id() == "scheduler_name";
        shown = shown
            .mut_args(|flag| {
                if is_everyday(&flag) && !flag.is_hide_short_help_set() { flag } else { flag.hide(true) }
            })
            .after_help(format!("The scheduler takes every flag of kube-scheduler. {HELP_ALL} lists them."));
    }
    let matches = shown.get_matches_from(arguments);
    let Arguments { command, common, scheduler } =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let failure = if command.is_some() { BAD_INPUT } else { 1 };
    let done = |()| ExitCode::SUCCESS;
    let result = match command {
        None if persona == Persona::KubectlPlugin => {
            print(syntax.render_help().to_string().as_bytes()).map(done)
        }
        None => scheduler::run(&common, scheduler, persona),
        Some(Command::Explain(question)) => question.run(&common, persona).map(done),
        Some(Command::Simulate(question)) => question.run(&common, persona),
        Some(Command::Capacity(question)) => question.run(&common, persona).map(done),
        Some(Command::Queues(question)) => question.run(&common, persona).map(done),
        Some(Command::Check(question)) => question.run(&common, persona),
        Some(Command::Shadow(flags)) => flags.run(&common, persona),
        Some(Command::Plan(question)) => question.run(&common, persona),
        Some(Command::Snapshot(question)) => question.run(&common).map(done),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut syntax, NAME, &mut script);
            print(&script).map(done)
        }
    };
    result.unwrap_or_else(|error| {
        remark(&format!("error: {error:#}"));
        failure.into()
    })
}
