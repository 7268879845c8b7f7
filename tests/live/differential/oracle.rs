//! The real kube-scheduler, read through its log.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader};

use serde_json::Value;

use crate::support::plane::Plane;
use crate::support::process::Process;
use crate::support::{eventually, without_filler};

#[derive(Debug, Default)]
pub struct Decision {
    /// By node and plugin, weighted. Empty if at most one node was feasible.
    pub scores: BTreeMap<String, BTreeMap<String, i64>>,
    pub totals: BTreeMap<String, i64>,
    pub node: Option<String>,
    pub message: Option<String>,
    pub victims: BTreeSet<String>,
}

pub struct Oracle {
    _process: Process,
    log: BufReader<File>,
    line: String,
}

/// The value of `name=` in one of klog's lines.
fn field(line: &str, name: &str) -> Option<String> {
    let rest = line.split_once(&format!(" {name}="))?.1;
    let value: Value = serde_json::Deserializer::from_str(rest).into_iter().next()?.ok()?;
    Some(value.as_str().map_or(value.to_string(), str::to_owned))
}

impl Oracle {
    pub fn start(plane: &Plane, config: Value) -> Self {
        // These name Go's source files. Later releases moved some of the lines to `algorithm` and `executor`.
        let verbosity = "--vmodule=schedule_one=10,algorithm=10,preemption=2,executor=2";
        let process = plane.spawn(plane.upstream_command(config, &[verbosity]));
        Self {
            log: BufReader::new(File::open(&process.log_path).unwrap()),
            _process: process,
            line: String::new(),
        }
    }

    fn next_line(&mut self) -> String {
        eventually("kube-scheduler to log", || {
            self.log.read_line(&mut self.line).unwrap();
            self.line.ends_with('\n').then(|| std::mem::take(&mut self.line))
        })
    }

    /// Its first attempt at the pod, which is given as `namespace/name`.
    pub fn decision(&mut self, pod: &str) -> Decision {
        let (mut decision, mut has_evicted) = (Decision::default(), false);
        let is_preempting = |message: &str| {
            // Only from 1.37 does the message of a preemption that succeeds say anything about it.
            let is_silent = !message.contains("preemption: ") && !message.ends_with(" not found");
            message.starts_with("0/") && (is_silent || message.contains("found a potential placement"))
        };
        let mut awaits_evictions = false;
        while (decision.node.is_none() && decision.message.is_none()) || (awaits_evictions && !has_evicted) {
            let line = self.next_line();
            if field(&line, "pod").or_else(|| field(&line, "preemptor")).as_deref() != Some(pod) {
                continue;
            }
            let (get, is_open) = (
                |name| field(&line, name).unwrap_or_else(|| panic!("no {name} in {line}")),
                decision.message.is_none(),
            );
            match line.split('"').nth(1).unwrap_or_default() {
                "Plugin scored node for pod" if is_open => drop(
                    decision
                        .scores
                        .entry(get("node"))
                        .or_default()
                        .insert(get("plugin"), get("score").parse().unwrap()),
                ),
                "Calculated node's final score for pod" if is_open => {
                    decision.totals.insert(get("node"), get("score").parse().unwrap());
                }
                "Successfully bound pod to node" if is_open => decision.node = Some(get("node")),
                "Unable to schedule pod; no fit; waiting" | "Error scheduling pod; retrying" if is_open => {
                    awaits_evictions = is_preempting(&get("err"));
                    decision.message = Some(without_filler(&get("err")));
                }
                "Preemptor Pod preempted victim Pod" if !has_evicted => {
                    decision.victims.insert(get("victim"));
                }
                "Async Preemption finished completely" => has_evicted = true,
                _ => {}
            }
        }
        decision
    }
}
