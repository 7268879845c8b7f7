//! The read-only subcommands.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use super::output::{Format, Output, PageOutput};
use super::sources::{Gathered, Inputs, read_files, with_progress};
use super::{Common, Persona, html, print, render};
use crate::simulate::check::{Change, Loss};
use crate::simulate::{self, Comparison, Inventory, NodeChoice, QueueEdit, WhatIf};

#[derive(Args)]
#[command(next_help_heading = "What if (NODES is a name or a label selector; each may be repeated)")]
struct Changes {
    /// Taint nodes
    #[arg(long, value_name = "NODES:KEY[=VALUE]:EFFECT", value_parser = WhatIf::taint)]
    taint: Vec<WhatIf>,
    /// Remove a taint
    #[arg(long, value_name = "NODES:KEY[:EFFECT]", value_parser = WhatIf::untaint)]
    untaint: Vec<WhatIf>,
    /// Keep new pods off nodes
    #[arg(long, value_name = "NODES")]
    cordon: Vec<NodeChoice>,
    /// Let new pods onto nodes again
    #[arg(long, value_name = "NODES")]
    uncordon: Vec<NodeChoice>,
    /// Cordon nodes and evict their pods, as kubectl drain does
    #[arg(long, value_name = "NODES")]
    drain: Vec<NodeChoice>,
    /// Let nodes fall silent
    #[arg(long, value_name = "NODES")]
    fail: Vec<NodeChoice>,
    /// Set a label, or remove one with KEY-
    #[arg(long, value_name = "NODES:KEY=VALUE", value_parser = WhatIf::label)]
    label: Vec<WhatIf>,
    /// Add empty copies of nodes
    #[arg(long, value_name = "[NODES:]COUNT", value_parser = WhatIf::add_nodes)]
    add_nodes: Vec<WhatIf>,
    /// Set a workload's replicas
    #[arg(long, value_name = "WORKLOAD=REPLICAS", value_parser = WhatIf::scale)]
    scale: Vec<WhatIf>,
    /// Change a queue, as in research:weight=3 or research:capability.nvidia.com/gpu=16
    #[arg(long, value_name = "NAME:FIELD=VALUE")]
    queue: Vec<QueueEdit>,
}

impl Changes {
    /// Nodes are added and relieved first, so that the harsher flags can select the result.
    fn in_order(self) -> Vec<WhatIf> {
        let each = |choices: Vec<NodeChoice>, change: fn(NodeChoice) -> WhatIf| {
            choices.into_iter().map(change).collect()
        };
        let (uncordon, cordon) = (each(self.uncordon, WhatIf::Uncordon), each(self.cordon, WhatIf::Cordon));
        let (drain, fail) = (each(self.drain, WhatIf::Drain), each(self.fail, WhatIf::Fail));
        let queues = self.queue.into_iter().map(WhatIf::Queue).collect();
        [
            queues,
            self.add_nodes,
            self.label,
            self.untaint,
            uncordon,
            self.taint,
            cordon,
            drain,
            fail,
            self.scale,
        ]
        .concat()
    }
}

#[derive(Args)]
#[command(before_help = "Examples:
  kube-berth explain --all                  What is stuck, why, and what to do
  kube-berth explain web-0 -n shop          Why this pod is Pending
  kube-berth explain deploy/web --node n1   Why its pods do not go to n1")]
pub struct Explain {
    /// NAME or NAMESPACE/NAME, a workload such as deploy/web, or a gang such as gang/train
    #[arg(required_unless_present = "all")]
    pod: Option<String>,
    /// Every stuck workload, grouped by cause. With -n, those of one namespace
    #[arg(short = 'A', long, conflicts_with_all = ["pod", "node"])]
    all: bool,
    /// Show only this node
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    output: PageOutput,
    #[command(flatten)]
    changes: Changes,
}

#[derive(Args)]
#[command(before_help = "Examples:
  kube-berth simulate -f web.yaml           Where its pods would go
  kube-berth simulate --drain n1            What draining n1 would do")]
pub struct Simulate {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    output: PageOutput,
    #[command(flatten)]
    changes: Changes,
}

#[derive(Args)]
#[command(before_help = "Examples:
  kube-berth capacity deploy/web                        How many more replicas fit
  kube-berth capacity deploy/web --add-nodes pool=a:3   And with three more nodes")]
pub struct Capacity {
    /// Such as deploy/web [default: the one workload or pod in the last file]
    workload: Option<String>,
    /// Stop counting here
    #[arg(long, value_name = "COUNT", default_value_t = 1_000_000)]
    max: usize,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    changes: Changes,
}

#[derive(Args)]
#[command(before_help = "Examples:
  kube-berth queues                           Each queue's share, use, borrowing and waiting work
  kube-berth queues --queue vision:weight=3   The same, once a change has taken effect")]
pub struct Queues {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    changes: Changes,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum CheckFormat {
    Json,
    Yaml,
    /// Text, with nothing left out
    Wide,
    /// For a comment on a pull request
    Markdown,
    /// One page with a map of the cluster, which needs no network
    Html,
}

#[derive(Args)]
#[command(before_help = "Examples:
  helm template web chart/ | kube-berth check --apply -   Will this release roll out?
  kube-berth check --drain pool=old                       Will this drain finish?
  kube-berth check --lose topology.kubernetes.io/zone     Can we lose any one zone?")]
pub struct Check {
    /// Manifests to apply: a file, a folder, or - for standard input. May be repeated
    #[arg(long, value_name = "PATH", num_args = 1..)]
    apply: Vec<PathBuf>,
    /// Lose each node in turn, or each group of nodes with one value of a label. May be repeated
    #[arg(long, value_name = "node|LABEL-KEY")]
    lose: Vec<Loss>,
    #[command(flatten)]
    inputs: Inputs,
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<CheckFormat>,
    #[command(flatten)]
    changes: Changes,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum SnapshotFormat {
    Json,
    Yaml,
}

#[derive(Args)]
#[command(before_help = "Examples:
  kube-berth snapshot > cluster.json        Save the cluster, without its secrets
  kube-berth explain --all -f cluster.json  Ask about it later")]
pub struct Snapshot {
    #[command(flatten)]
    inputs: Inputs,
    #[arg(short, long, value_name = "FORMAT", default_value = "json")]
    output: SnapshotFormat,
}

impl Explain {
    pub(super) fn run(self, common: &Common, persona: Persona) -> Result<()> {
        let changes = self.changes.in_order();
        if let Some(pod) = &self.pod {
            let output =
                self.output.without_page().context("-o html draws a whole cluster, so it needs --all")?;
            let Gathered { cluster, namespace, .. } = self.inputs.gather(common, persona)?;
            let explanation = cluster.explain_after(&changes, pod, &namespace, self.node.as_deref())?;
            return output.print(&explanation, render::explanation);
        }
        let mut cluster = self.inputs.gather(common, persona)?.cluster;
        let before = (self.output.is_page() && !changes.is_empty()).then(|| cluster.layout());
        let namespace = self.inputs.namespace.as_deref();
        let triage =
            with_progress("explaining", |progress| cluster.triage_in_place(&changes, namespace, progress))?;
        let draw = || html::triage(&triage, Comparison { before, after: cluster.layout(), caption: None });
        self.output.print(&triage, render::triage, draw)
    }
}

impl Check {
    pub(super) fn run(self, common: &Common, persona: Persona) -> Result<ExitCode> {
        let piped = self.apply.iter().chain(&self.inputs.files).filter(|path| path.as_os_str() == "-");
        ensure!(piped.count() <= 1, "standard input can be read only once");
        let mut change = Change { manifests: None, what_ifs: self.changes.in_order(), losses: self.lose };
        let is_empty = self.apply.is_empty() && change.what_ifs.is_empty() && change.losses.is_empty();
        ensure!(!is_empty, "there is no change to check; give --apply, --lose or a flag such as --drain");
        let Gathered { cluster, namespace, .. } = self.inputs.gather(common, persona)?;
        if !self.apply.is_empty() {
            read_files(&self.apply, change.manifests.insert(Inventory::for_change(&namespace)))?;
        }
        let (check, played) =
            with_progress("checking", |progress| cluster.check_and_keep(&change, progress))?;
        let print_as = |output| Output { output }.print(&check, render::check);
        match self.output {
            None => print_as(None),
            Some(CheckFormat::Json) => print_as(Some(Format::Json)),
            Some(CheckFormat::Yaml) => print_as(Some(Format::Yaml)),
            Some(CheckFormat::Wide) => print_as(Some(Format::Wide)),
            Some(CheckFormat::Markdown) => print(render::check_as_markdown(&check).as_bytes()),
            Some(CheckFormat::Html) => {
                print(html::check(&check, played.comparison(&check, &change.losses)).finish().as_bytes())
            }
        }?;
        Ok(u8::from(!check.passed).into())
    }
}

impl Snapshot {
    pub(super) fn run(self, common: &Common) -> Result<()> {
        let salt = uuid::Uuid::new_v4().simple().to_string();
        let snapshot = self.inputs.collect(common, |_| simulate::Snapshot::new(salt))?.cluster;
        let (mut text, end) = match self.output {
            SnapshotFormat::Json => (String::from(r#"{"apiVersion":"v1","kind":"List","items":["#), "\n]}\n"),
            SnapshotFormat::Yaml => (String::from("apiVersion: v1\nkind: List\nitems:\n"), ""),
        };
        for (position, item) in snapshot.into_items().enumerate() {
            text += &render::escape_data(&match self.output {
                SnapshotFormat::Json => format!("{}\n{item}", if position > 0 { "," } else { "" }),
                // JSON is YAML too, and leaves no doubt about which words are text.
                SnapshotFormat::Yaml => format!("- {item}\n"),
            });
        }
        print((text + end).as_bytes())
    }
}

impl Simulate {
    pub(super) fn run(self, common: &Common, persona: Persona) -> Result<ExitCode> {
        let mut cluster = self.inputs.gather(common, persona)?.cluster;
        let before = self.output.is_page().then(|| cluster.layout());
        let report = with_progress("placing pods", |progress| {
            cluster.simulate_in_place(&self.changes.in_order(), progress)
        })?;
        let draw =
            || html::simulation(&report, Comparison { before, after: cluster.layout(), caption: None });
        self.output.print(&report, render::simulation, draw)?;
        // The process is about to end, and freeing a large cluster piece by piece takes a noticeable time.
        std::mem::forget(cluster);
        Ok(u8::from(report.pending().next().is_some()).into())
    }
}

impl Capacity {
    pub(super) fn run(self, common: &Common, persona: Persona) -> Result<()> {
        let (Gathered { cluster, last_file, .. }, changes) =
            (self.inputs.gather(common, persona)?, self.changes.in_order());
        let capacity = with_progress("placing pods", |progress| {
            simulate::capacity(cluster, &changes, self.workload.as_deref(), &last_file, self.max, progress)
        })?;
        self.output.print(&capacity, render::capacity)
    }
}

impl Queues {
    pub(super) fn run(self, common: &Common, persona: Persona) -> Result<()> {
        let report = self.inputs.gather(common, persona)?.cluster.queues(&self.changes.in_order())?;
        self.output.print(&report, render::queues)
    }
}
