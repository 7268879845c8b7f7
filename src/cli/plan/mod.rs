//! The `plan` subcommands. `account` puts a plan into words, and `commands` into lines for a shell.

mod account;
mod commands;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use serde::Serialize;

pub(super) use account::Account;

use super::output::PageOutput;
use super::sources::{Gathered, Inputs, read_files, with_progress};
use super::{Common, Persona, html, render};
use crate::simulate::check::Loss;
use crate::simulate::plan::{Pace, Plan, Price, Suppliers};
use crate::simulate::{Inventory, NodeChoice, WhatIf};
use commands::Shell;

#[derive(Subcommand)]
pub enum Question {
    /// The cheapest new nodes that place every Pending pod. Exits 1 if some stay Pending
    Grow(Grow),
    /// The dearest set of nodes that can go, and what keeps the others
    Shrink(Shrink),
    /// The fewest moves that let a Pending pod or gang in. Exits 1 if there are none
    Room(Room),
    /// The steps that replace nodes with no outage. Exits 1 if some cannot be replaced
    Upgrade(Upgrade),
}

/// The flags that every plan has.
#[derive(Args)]
struct Basics {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    output: PageOutput,
}

#[derive(Args)]
struct Scales {
    /// Plan for this many replicas of a workload. May be repeated
    #[arg(long, value_name = "WORKLOAD=REPLICAS", value_parser = WhatIf::scale)]
    scale: Vec<WhatIf>,
}

#[derive(Args)]
struct Prices {
    /// What each of some nodes costs, in any unit. May be repeated [default: by size]
    #[arg(long, value_name = "NODES:COST")]
    price: Vec<Price>,
}

#[derive(Args)]
#[command(before_help = "Examples:
  kube-berth plan grow                                       What the Pending pods need
  kube-berth plan grow --scale web=200                       What 200 replicas would need
  kube-berth plan grow --node-types big.yaml --price big:3   With a type that the cluster lacks")]
pub struct Grow {
    /// Copy only these of the cluster's nodes. May be repeated [default: all but the control plane]
    #[arg(long, value_name = "NODES")]
    like: Vec<NodeChoice>,
    /// Node manifests of more types to choose from: a file, a folder, or -. May be repeated
    #[arg(long, value_name = "PATH")]
    node_types: Vec<PathBuf>,
    #[command(flatten)]
    prices: Prices,
    #[command(flatten)]
    scales: Scales,
    #[command(flatten)]
    basics: Basics,
}

#[derive(Args)]
#[command(before_help = "Examples:
  kube-berth plan shrink --price pool=gpu:32 --price pool=general:1.5
  kube-berth plan shrink --lose topology.kubernetes.io/zone   And still survive losing a zone")]
pub struct Shrink {
    /// Keep the room to lose any one node, or any group with one value of a label. May be repeated
    #[arg(long, value_name = "node|LABEL-KEY")]
    lose: Vec<Loss>,
    #[command(flatten)]
    prices: Prices,
    #[command(flatten)]
    scales: Scales,
    #[command(flatten)]
    basics: Basics,
}

#[derive(Args)]
#[command(before_help = "Examples:
  kube-berth plan room train-0 -n ml
  kube-berth plan room gang/train")]
pub struct Room {
    /// NAME or NAMESPACE/NAME, a workload such as deploy/web, or a gang such as gang/train
    pod: String,
    #[command(flatten)]
    basics: Basics,
}

#[derive(Args)]
#[command(before_help = "Examples:
  kube-berth plan upgrade pool=general
  kube-berth plan upgrade pool=general --spare 3 --max-batch 5")]
pub struct Upgrade {
    /// A node's name, or a label selector
    nodes: NodeChoice,
    /// How many extra nodes there may be at one time [default: as few as will do]
    #[arg(long, value_name = "COUNT")]
    spare: Option<usize>,
    /// Drain at most this many nodes at one time
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    max_batch: Option<u32>,
    #[command(flatten)]
    scales: Scales,
    #[command(flatten)]
    basics: Basics,
}

/// What is printed. As data, it is the plan with its commands.
#[derive(Serialize)]
struct Answer<'a, T> {
    #[serde(flatten)]
    plan: &'a Plan<T>,
    commands: &'a [String],
    #[serde(skip)]
    account: &'a Account,
}

impl Basics {
    fn print<T: Serialize>(&self, mut plan: Plan<T>, account: &Account) -> Result<ExitCode> {
        let map = std::mem::take(&mut plan.map);
        let answer = Answer { plan: &plan, commands: &account.commands, account };
        self.output.print(
            &answer,
            |page, answer| render::plan(page, answer.account),
            || html::plan(account, map),
        )?;
        Ok(u8::from(!plan.complete).into())
    }
}

impl Question {
    pub(super) fn run(self, common: &Common, persona: Persona) -> Result<ExitCode> {
        const TASK: &str = "planning";
        let shell = Shell::for_cluster(common);
        match self {
            Self::Grow(Grow { like, node_types, prices, scales, basics }) => {
                let piped =
                    node_types.iter().chain(&basics.inputs.files).filter(|path| path.as_os_str() == "-");
                ensure!(piped.count() <= 1, "standard input can be read only once");
                let Gathered { cluster, namespace, .. } = basics.inputs.gather(common, persona)?;
                let mut suppliers = Suppliers { like, catalogue: None };
                if !node_types.is_empty() {
                    read_files(&node_types, suppliers.catalogue.insert(Inventory::for_change(&namespace)))?;
                }
                let plan = with_progress(TASK, |progress| {
                    cluster.plan_grow(&scales.scale, &prices.price, suppliers, progress)
                })?;
                let account = Account::of_growth(&plan, shell.grow(&plan.actions));
                basics.print(plan, &account)
            }
            Self::Shrink(Shrink { lose, prices, scales, basics }) => {
                let cluster = basics.inputs.gather(common, persona)?.cluster;
                let plan = with_progress(TASK, |progress| {
                    cluster.plan_shrink(&scales.scale, &prices.price, &lose, progress)
                })?;
                let account = Account::of_shrinkage(&plan, shell.shrink(&plan.actions));
                basics.print(plan, &account)
            }
            Self::Room(Room { pod, basics }) => {
                let Gathered { cluster, namespace, .. } = basics.inputs.gather(common, persona)?;
                let plan = with_progress(TASK, |progress| cluster.plan_room(&pod, &namespace, progress))?;
                let account = Account::of_room(&plan, shell.room(&plan.actions));
                basics.print(plan, &account)
            }
            Self::Upgrade(Upgrade { nodes, spare, max_batch, scales, basics }) => {
                let cluster = basics.inputs.gather(common, persona)?.cluster;
                let pace = Pace { spare, max_batch: max_batch.unwrap_or(u32::MAX) as usize };
                let plan = with_progress(TASK, |progress| {
                    cluster.plan_upgrade(&scales.scale, &nodes, pace, progress)
                })?;
                let account = Account::of_upgrade(&plan, shell.upgrade(&plan.actions));
                basics.print(plan, &account)
            }
        }
    }
}
