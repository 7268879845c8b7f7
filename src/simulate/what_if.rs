//! Changes to try on a cluster before its pods are placed.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use serde::Deserialize;

use super::{Cluster, InputError, Origin};
use crate::model::{
    Effect, HOSTNAME_LABEL, Interned, Node, Object, Operator, Requirement, Selector, Str, Taint,
    UNREACHABLE_TAINT, UNSCHEDULABLE_TAINT, did_you_mean, is_label_key, is_label_value,
};

const MAX_NEW_NODES: usize = 1_000_000;

/// A node's name, or a label selector as kubectl takes it.
#[derive(Clone, Debug)]
pub struct NodeChoice {
    text: String,
    selector: Selector,
}

impl FromStr for NodeChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let requirement = |part: &str| {
            let tests = [
                ("!=", Operator::NotIn),
                ("==", Operator::In),
                ("=", Operator::In),
                (" notin ", Operator::NotIn),
                (" in ", Operator::In),
            ];
            let (key, operator, values) = match tests
                .into_iter()
                .find_map(|(mark, operator)| Some((part.split_once(mark)?, operator)))
            {
                Some(((key, values), operator)) => (
                    key,
                    operator,
                    values.trim_matches(['(', ')', ' ']).split(',').map(|v| v.trim().into()).collect(),
                ),
                None => part.trim().strip_prefix('!').map_or((part, Operator::Exists, Vec::new()), |key| {
                    (key, Operator::DoesNotExist, Vec::new())
                }),
            };
            Requirement { key: key.trim().into(), operator, values }
        };
        let mut depth = 0;
        let is_separator = |c: char| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            c == ',' && depth == 0
        };
        Ok(Self {
            text: text.into(),
            selector: Selector::default().and(text.split(is_separator).map(requirement)),
        })
    }
}

#[derive(Clone, Debug)]
pub enum WhatIf {
    Taint(NodeChoice, Taint),
    /// An effect of `Any` removes the key's taints of every effect.
    Untaint(NodeChoice, Taint),
    Cordon(NodeChoice),
    Uncordon(NodeChoice),
    Drain(NodeChoice),
    Fail(NodeChoice),
    /// No value removes the label.
    Label(NodeChoice, Str, Option<Str>),
    /// Copies of the chosen nodes, taken in turn.
    AddNodes(Option<NodeChoice>, usize),
    Scale(String, usize),
}

fn taint(text: &str) -> Result<Taint, String> {
    let (pair, effect) = text.split_once(':').unwrap_or((text, ""));
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    match Effect::deserialize(serde_json::json!(effect)) {
        _ if !is_label_key(key) || !is_label_value(value) => Err(format!("{pair:?} is not KEY or KEY=VALUE")),
        Ok(Effect::Unknown) | Err(_) => Err(format!(
            "{effect:?} is not an effect{}",
            did_you_mean(effect, ["NoSchedule", "PreferNoSchedule", "NoExecute"])
        )),
        Ok(effect) => Ok(Taint { key: key.into(), value: value.into(), effect }),
    }
}

fn on_nodes<'a>(text: &'a str, form: &str) -> Result<(NodeChoice, &'a str), String> {
    let (nodes, rest) = text.split_once(':').ok_or_else(|| format!("expected NODES:{form}"))?;
    Ok((nodes.parse()?, rest))
}

impl WhatIf {
    pub fn taint(text: &str) -> Result<Self, String> {
        const FORM: &str = "KEY[=VALUE]:EFFECT";
        let (nodes, rest) = on_nodes(text, FORM)?;
        Some(taint(rest)?)
            .filter(|taint| taint.effect != Effect::Any)
            .map(|taint| Self::Taint(nodes, taint))
            .ok_or(format!("expected NODES:{FORM}"))
    }

    pub fn untaint(text: &str) -> Result<Self, String> {
        let (nodes, rest) = on_nodes(text, "KEY[:EFFECT]")?;
        Ok(Self::Untaint(nodes, taint(rest.trim_end_matches('-'))?))
    }

    pub fn label(text: &str) -> Result<Self, String> {
        let (nodes, rest) = on_nodes(text, "KEY=VALUE or NODES:KEY-")?;
        match (rest.split_once('='), rest.strip_suffix('-')) {
            (Some((key, value)), _) if is_label_key(key) && is_label_value(value) => {
                Ok(Self::Label(nodes, key.into(), Some(value.into())))
            }
            (None, Some(key)) => Ok(Self::Label(nodes, key.into(), None)),
            _ => Err(format!("{rest:?} is not KEY=VALUE or KEY-")),
        }
    }

    pub fn add_nodes(text: &str) -> Result<Self, String> {
        let (nodes, count) = text.split_once(':').map_or((None, text), |(nodes, count)| (Some(nodes), count));
        let count = count
            .parse()
            .ok()
            .filter(|count| *count <= MAX_NEW_NODES)
            .ok_or("expected [NODES:]COUNT, with at most a million")?;
        Ok(Self::AddNodes(nodes.map(str::parse).transpose()?, count))
    }

    pub fn scale(text: &str) -> Result<Self, String> {
        let parsed = text
            .split_once('=')
            .and_then(|(name, count)| Some(Self::Scale(name.into(), count.parse::<u32>().ok()? as usize)));
        parsed.ok_or("expected WORKLOAD=REPLICAS".into())
    }
}

/// What has happened to a node that may cost it its pods.
#[derive(Clone, Copy, Default)]
pub(super) struct Upset {
    pub is_tainted: bool,
    pub is_drained: bool,
    pub has_failed: bool,
}

pub(super) fn argument_error(cause: String) -> InputError {
    Origin { file: "the command line".into(), line: 0 }.error(cause)
}

fn add_taint(node: &mut Node, taint: &Taint) {
    remove_taint(node, taint);
    node.taints = Interned::new(node.taints.iter().chain([taint]).cloned().collect());
}

fn remove_taint(node: &mut Node, gone: &Taint) {
    let stays = |taint: &&Taint| taint.key != gone.key || ![Effect::Any, taint.effect].contains(&gone.effect);
    node.taints = Interned::new(node.taints.iter().filter(stays).cloned().collect());
}

pub(super) fn set_cordon(node: &mut Node, is_cordoned: bool) {
    node.unschedulable = is_cordoned;
    if !is_cordoned {
        remove_taint(node, &Taint::new(UNSCHEDULABLE_TAINT, Effect::Any));
    }
}

pub(super) fn set_label(node: &mut Node, key: &Str, value: Option<&Str>) {
    let others = node.labels.iter().filter(|(other, _)| other != key).cloned();
    node.labels = others.chain(value.map(|value| (key.clone(), value.clone()))).collect();
}

/// A new, empty and healthy node of the same kind.
pub(super) fn copy_of(model: &Node, name: Str) -> Node {
    let taints =
        model.taints.iter().filter(|taint| !taint.key.starts_with("node.kubernetes.io/")).cloned().collect();
    let mut node = Node {
        name,
        unschedulable: false,
        taints: Interned::new(taints),
        images: Interned::default(),
        ..model.clone()
    };
    if node.labels.get(HOSTNAME_LABEL).is_some() {
        let name = node.name.clone();
        set_label(&mut node, &HOSTNAME_LABEL.into(), Some(&name));
    }
    node
}

impl Cluster {
    fn chosen(&self, choice: Option<&NodeChoice>) -> Result<Vec<Node>, InputError> {
        let nodes = &self.engine.state().nodes;
        if let Some(node) = choice.and_then(|choice| nodes.named(&choice.text)) {
            return Ok(vec![Node::clone(node)]);
        }
        let matching = nodes
            .iter()
            .filter(|(_, node)| choice.is_none_or(|choice| choice.selector.matches(&node.labels)));
        let mut chosen: Vec<_> = matching.map(|(_, node)| Node::clone(node)).collect();
        chosen.sort_by(|a, b| a.name.cmp(&b.name));
        if chosen.is_empty() {
            let text = choice.map_or("", |choice| &choice.text);
            let hint = did_you_mean(text, nodes.iter().map(|(_, node)| node.name.as_str()));
            return Err(argument_error(format!("no node has the name or the labels {text:?}{hint}")));
        }
        Ok(chosen)
    }

    fn add_nodes(&mut self, models: &[Node], count: usize) {
        let nodes = &self.engine.state().nodes;
        let names: Vec<_> = (1..)
            .map(|n| Str::from(format!("new-node-{n}")))
            .filter(|name| nodes.slot(name).is_none())
            .take(count)
            .collect();
        for (model, name) in models.iter().cycle().zip(names) {
            self.add(Object::Node(Arc::new(copy_of(model, name))));
        }
    }

    /// The position of the one workload that a reference means.
    pub(super) fn find_workload(&self, reference: &str) -> Result<usize, InputError> {
        let found: Vec<_> = self
            .workloads
            .iter()
            .enumerate()
            .filter(|(_, workload)| workload.answers_to(reference))
            .collect();
        let names = || {
            found
                .iter()
                .map(|(_, workload)| format!("{} {}", workload.kind, workload.key))
                .collect::<Vec<_>>()
                .join(", ")
        };
        let hint =
            || did_you_mean(reference, self.workloads.iter().map(|workload| workload.key.name.as_str()));
        match found[..] {
            [(at, _)] => Ok(at),
            [] => Err(argument_error(format!("there is no workload {reference:?}{}", hint()))),
            _ => Err(argument_error(format!(
                "{reference:?} could mean {}; write NAMESPACE/NAME or KIND/NAME",
                names()
            ))),
        }
    }

    pub(super) fn change_nodes(&mut self, changes: &[WhatIf]) -> Result<BTreeMap<Str, Upset>, InputError> {
        let mut upsets: BTreeMap<Str, Upset> = BTreeMap::new();
        for change in changes {
            let choice = match change {
                WhatIf::AddNodes(choice, count) => {
                    self.add_nodes(&self.chosen(choice.as_ref())?, *count);
                    continue;
                }
                WhatIf::Scale(reference, replicas) => {
                    let at = self.find_workload(reference)?;
                    if self.workloads[at].kind == "DaemonSet" {
                        return Err(argument_error(format!(
                            "{reference} is a DaemonSet, which cannot be scaled"
                        )));
                    }
                    (self.workloads[at].replicas, self.workloads[at].is_rescaled) = (*replicas, true);
                    continue;
                }
                WhatIf::Taint(choice, _) | WhatIf::Untaint(choice, _) | WhatIf::Label(choice, ..) => choice,
                WhatIf::Cordon(choice)
                | WhatIf::Uncordon(choice)
                | WhatIf::Drain(choice)
                | WhatIf::Fail(choice) => choice,
            };
            for mut node in self.chosen(Some(choice))? {
                let upset = upsets.entry(node.name.clone()).or_default();
                upset.is_tainted |=
                    matches!(change, WhatIf::Taint(_, taint) if taint.effect == Effect::NoExecute);
                upset.is_drained |= matches!(change, WhatIf::Drain(_));
                upset.has_failed |= matches!(change, WhatIf::Fail(_));
                match change {
                    WhatIf::Taint(_, taint) => add_taint(&mut node, taint),
                    WhatIf::Untaint(_, taint) => remove_taint(&mut node, taint),
                    WhatIf::Label(_, key, value) => set_label(&mut node, key, value.as_ref()),
                    WhatIf::Fail(_) => [Effect::NoSchedule, Effect::NoExecute]
                        .into_iter()
                        .for_each(|e| add_taint(&mut node, &Taint::new(UNREACHABLE_TAINT, e))),
                    _ => set_cordon(&mut node, !matches!(change, WhatIf::Uncordon(_))),
                }
                self.add(Object::Node(Arc::new(node)));
            }
        }
        Ok(upsets)
    }
}
