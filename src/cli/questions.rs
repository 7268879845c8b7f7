//! The read-only subcommands.

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::render::{self, Page};
use super::sources::{Gathered, Inputs, with_progress};
use super::{Common, Persona, print};
use crate::simulate::{self, NodeChoice, WhatIf};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Json,
    Yaml,
    /// Text, with nothing left out
    Wide,
}

#[derive(Args)]
struct Output {
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Output {
    fn print<T: serde::Serialize>(&self, answer: &T, render: fn(&mut Page, &T)) -> Result<()> {
        let text = match self.output {
            Some(Format::Json) => render::escape_data(&serde_json::to_string_pretty(answer)?) + "\n",
            Some(Format::Yaml) => render::escape_data(&serde_saphyr::to_string(answer)?),
            format => {
                let mut page = Page::new(format == Some(Format::Wide));
                render(&mut page, answer);
                page.finish()
            }
        };
        print(text.as_bytes())
    }
}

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
}

impl Changes {
    /// Nodes are added and relieved first, so that the harsher flags can select the result.
    fn in_order(self) -> Vec<WhatIf> {
        let each = |choices: Vec<NodeChoice>, change: fn(NodeChoice) -> WhatIf| {
            choices.into_iter().map(change).collect()
        };
        let (uncordon, cordon) = (each(self.uncordon, WhatIf::Uncordon), each(self.cordon, WhatIf::Cordon));
        let (drain, fail) = (each(self.drain, WhatIf::Drain), each(self.fail, WhatIf::Fail));
        [self.add_nodes, self.label, self.untaint, uncordon, self.taint, cordon, drain, fail, self.scale]
            .concat()
    }
}

#[derive(Args)]
pub struct Explain {
    /// NAME or NAMESPACE/NAME, or a workload such as deploy/web
    pod: String,
    /// Show only this node
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub struct Simulate {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    changes: Changes,
}

#[derive(Args)]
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

impl Explain {
    pub(super) fn run(self, common: &Common, persona: Persona) -> Result<()> {
        let Gathered { cluster, namespace, .. } = self.inputs.gather(common, persona)?;
        self.output.print(&cluster.explain(&self.pod, &namespace, self.node.as_deref())?, render::explanation)
    }
}

impl Simulate {
    pub(super) fn run(self, common: &Common, persona: Persona) -> Result<ExitCode> {
        let cluster = self.inputs.gather(common, persona)?.cluster;
        let report = with_progress(|progress| cluster.simulate(&self.changes.in_order(), progress))?;
        self.output.print(&report, render::simulation)?;
        Ok(u8::from(report.pending().next().is_some()).into())
    }
}

impl Capacity {
    pub(super) fn run(self, common: &Common, persona: Persona) -> Result<()> {
        let (Gathered { cluster, last_file, .. }, changes) =
            (self.inputs.gather(common, persona)?, self.changes.in_order());
        let capacity = with_progress(|progress| {
            simulate::capacity(cluster, &changes, self.workload.as_deref(), &last_file, self.max, progress)
        })?;
        self.output.print(&capacity, render::capacity)
    }
}
