//! The lines that carry out a plan, for a POSIX shell. What kubectl cannot do, such as making a machine, is a comment.

use std::collections::BTreeSet;

use serde_json::json;

use super::account::describe;
use crate::cli::Common;
use crate::model::{Str, printable};
use crate::simulate::plan::{Addition, Growth, Move, Room, Shrinkage, Upgrade};

const NODES_PER_LINE: usize = 20;
/// What must be escaped in one part of a URL's path.
const IN_PATH: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// The text as one word, whatever it holds.
fn quoted(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:@".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.into();
    }
    format!("'{}'", printable(text).replace('\'', r"'\''"))
}

/// A name as an argument. No real one starts with a dash, but one in a file must not become a flag.
fn node_argument(name: &Str) -> String {
    if name.starts_with('-') { quoted(&format!("node/{name}")) } else { quoted(name) }
}

fn comment(text: &str) -> String {
    format!("# {}", printable(text))
}

fn additions(add: &[Addition]) -> impl Iterator<Item = String> {
    add.iter().map(|addition| comment(&format!("Add {}.", describe(addition))))
}

/// Writes commands for the cluster that the plan was made for.
pub(super) struct Shell {
    kubectl: String,
}

impl Shell {
    pub fn for_cluster(common: &Common) -> Self {
        let mut kubectl = String::from("kubectl");
        for (flag, value) in [("kubeconfig", &common.kubeconfig), ("context", &common.context)] {
            if let Some(value) = value.as_ref().filter(|value| !value.is_empty()) {
                kubectl += &format!(" --{flag}={}", quoted(value));
            }
        }
        Self { kubectl }
    }

    fn on_nodes(&self, verb: &str, nodes: &[Str]) -> Vec<String> {
        let line = |nodes: &[Str]| {
            format!(
                "{} {verb} {}",
                self.kubectl,
                nodes.iter().map(node_argument).collect::<Vec<_>>().join(" ")
            )
        };
        nodes.chunks(NODES_PER_LINE).map(line).collect()
    }

    /// All are cordoned first, so that no pod moves to a node that is about to go.
    fn removal(&self, nodes: &[Str], loses_empty_dirs: bool) -> Vec<String> {
        if nodes.is_empty() {
            return Vec::new();
        }
        let drain = format!(
            "drain --ignore-daemonsets{}",
            if loses_empty_dirs { " --delete-emptydir-data" } else { "" }
        );
        let pause =
            comment("Once every drain has ended and the pods are ready, shut the machines down. Then:");
        [
            self.on_nodes("cordon", nodes),
            self.on_nodes(&drain, nodes),
            vec![pause],
            self.on_nodes("delete node", nodes),
        ]
        .concat()
    }

    pub fn grow(&self, growth: &Growth) -> Vec<String> {
        let mut lines: Vec<_> = additions(&growth.add).collect();
        if !lines.is_empty() {
            lines.push(comment("Once the nodes are ready, see what is left:"));
            lines.push(format!(
                "{} get pods --all-namespaces --field-selector=status.phase=Pending",
                self.kubectl
            ));
        }
        lines
    }

    pub fn shrink(&self, shrinkage: &Shrinkage) -> Vec<String> {
        self.removal(&shrinkage.remove, shrinkage.loses_empty_dirs)
    }

    /// Deleting the pod would be shorter to write, and would ignore its budget.
    fn eviction(&self, pod: &Move) -> String {
        let metadata = json!({"name": pod.name, "namespace": pod.namespace});
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata});
        let escape = |name: &str| percent_encoding::utf8_percent_encode(name, IN_PATH).to_string();
        let path =
            format!("/api/v1/namespaces/{}/pods/{}/eviction", escape(&pod.namespace), escape(&pod.name));
        format!(
            "printf %s {} | {} create --raw {} -f -",
            quoted(&eviction.to_string()),
            self.kubectl,
            quoted(&path)
        )
    }

    pub fn room(&self, room: &Room) -> Vec<String> {
        if room.moves.is_empty() {
            return Vec::new();
        }
        let mut lines = self.on_nodes("cordon", &room.nodes);
        for moves in room.moves.chunk_by(|a, b| a.step == b.step) {
            let homes: BTreeSet<_> = moves.iter().map(|pod| pod.from.clone()).collect();
            let detours: Vec<_> = homes.into_iter().filter(|node| !room.nodes.contains(node)).collect();
            lines.extend(self.on_nodes("cordon", &detours));
            lines.extend(moves.iter().map(|pod| self.eviction(pod)));
            if moves.len() > 1 {
                lines.push(comment(
                    "If a budget refuses an eviction, repeat it once the earlier pods have been replaced.",
                ));
            }
            let owners: BTreeSet<_> = moves.iter().map(|pod| pod.owner.to_string()).collect();
            let owners = Vec::from_iter(owners).join(", ");
            lines.push(comment(&format!("Once the old pods of {owners} have gone and the new ones run:")));
            lines.extend(self.on_nodes("uncordon", &detours));
        }
        lines.extend(self.on_nodes("uncordon", &room.nodes));
        lines
    }

    pub fn upgrade(&self, upgrade: &Upgrade) -> Vec<String> {
        let mut lines = Vec::new();
        for (number, step) in upgrade.steps.iter().enumerate() {
            lines.push(comment(&format!("Step {}", number + 1)));
            lines.extend(additions(&step.add));
            if !step.add.is_empty() && !step.drain.is_empty() {
                lines.push(comment("Once the new nodes are ready:"));
            }
            lines.extend(self.removal(&step.drain, upgrade.loses_empty_dirs));
        }
        lines
    }
}
