//! Changes to try on a cluster before its pods are placed.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use serde::Deserialize;

use super::cluster::{Member, RosterId};
use super::{Cluster, Doubt, InputError, Origin, QueueEdit};
use crate::model::{
    CsiNode, Effect, HOSTNAME_LABEL, Interned, Kind, Map, Node, Object, Operator, Pod, Requirement, Selector,
    Set, Str, Taint, UNREACHABLE_TAINT, UNSCHEDULABLE_TAINT, ZONE_LABEL, did_you_mean, is_label_key,
    is_label_value,
};

const MAX_NEW_NODES: usize = 1_000_000;

/// A node's name, or a label selector as kubectl takes it.
#[derive(Clone, Debug)]
pub struct NodeChoice {
    text: String,
    selector: Selector,
}

impl NodeChoice {
    /// The node of this name, whatever characters that has.
    pub(super) fn named(name: &Str) -> Self {
        Self { text: name.to_string(), selector: Selector::default() }
    }

    pub(super) fn matches(&self, node: &Node) -> bool {
        node.name == self.text || self.selector.matches(&node.labels)
    }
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
    Queue(QueueEdit),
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

/// Taints the node as its controller does once it has fallen silent.
pub(super) fn set_failed(node: &mut Node) {
    for effect in [Effect::NoSchedule, Effect::NoExecute] {
        add_taint(node, &Taint::new(UNREACHABLE_TAINT, effect));
    }
}

pub(super) fn set_label(node: &mut Node, key: &Str, value: Option<&Str>) {
    let others = node.labels.iter().filter(|(other, _)| other != key).cloned();
    node.labels = others.chain(value.map(|value| (key.clone(), value.clone()))).collect();
}

/// Whether the taint tells of the node's health or of its coming removal, and so says nothing about its kind.
pub(super) fn is_passing(taint: &Taint) -> bool {
    taint.key.starts_with("node.kubernetes.io/")
        || taint.key.ends_with("ClusterAutoscaler")
        || taint.key.starts_with("karpenter.sh/disrupt")
}

/// A new, empty and healthy node of the same kind.
pub(super) fn copy_of(model: &Node, name: Str) -> Node {
    let taints = model.taints.iter().filter(|taint| !is_passing(taint)).cloned().collect();
    let mut node = Node {
        name,
        unschedulable: false,
        taints: Interned::new(taints),
        images: Interned::default(),
        forbids_scale_down: false,
        forbids_disruption: false,
        ..model.clone()
    };
    if node.labels.get(HOSTNAME_LABEL).is_some() {
        let name = node.name.clone();
        set_label(&mut node, &HOSTNAME_LABEL.into(), Some(&name));
    }
    node
}

/// Puts nodes in an order that visits every zone in turn, so that a few copies are spread as evenly as many.
pub(super) fn across_zones(nodes: &mut Vec<Node>) {
    let mut seen: Map<Option<Str>, usize> = Map::default();
    let mut turns = Vec::new();
    for node in nodes.drain(..) {
        let turn = seen.entry(node.labels.get(ZONE_LABEL).cloned()).or_default();
        *turn += 1;
        turns.push((*turn, node));
    }
    turns.sort_by_key(|(turn, _)| *turn);
    nodes.extend(turns.into_iter().map(|(_, node)| node));
}

impl Cluster {
    /// The nodes that a choice means, by name. A selector passes over the nodes in `spared`.
    pub(super) fn chosen(
        &self,
        choice: Option<&NodeChoice>,
        spared: &Set<Str>,
    ) -> Result<Vec<Node>, InputError> {
        let nodes = &self.engine.state().nodes;
        if let Some(node) = choice.and_then(|choice| nodes.named(&choice.text)) {
            return Ok(vec![Node::clone(node)]);
        }
        let matching = nodes.iter().filter(|(_, node)| {
            !spared.contains(&node.name) && choice.is_none_or(|choice| choice.selector.matches(&node.labels))
        });
        let mut chosen: Vec<_> = matching.map(|(_, node)| Node::clone(node)).collect();
        chosen.sort_by(|a, b| a.name.cmp(&b.name));
        if chosen.is_empty() {
            let text = choice.map_or("", |choice| &choice.text);
            let labels = nodes.iter().flat_map(|(_, node)| node.labels.iter());
            let labels: Vec<_> =
                labels.flat_map(|(key, value)| [format!("{key}={value}"), key.to_string()]).collect();
            let names = nodes.iter().map(|(_, node)| node.name.as_str());
            let hint = did_you_mean(text, names.chain(labels.iter().map(String::as_str)));
            return Err(argument_error(format!("no node has the name or the labels {text:?}{hint}")));
        }
        Ok(chosen)
    }

    /// Gives a new node copies of its model's static pods, and of those whose DaemonSet the input lacks. Returns
    /// whether there were any.
    fn copy_own_pods(&mut self, model: &Str, node: &Str) -> bool {
        let mut members = self.members_on(model);
        members.retain(|member| {
            let workload = self.books.workload_of(member);
            workload.belongs_to_nodes() && workload.template.is_none() && !member.pod.is_terminating
        });
        for member in &members {
            let key = member.pod.key.sibling(&format!("{}-{node}", member.pod.key.name).into());
            let uid = format!("simulated-{key}").into();
            let pod = Pod { key, uid, volumes: Box::default(), ..member.pod.placed_on(node) };
            self.enrol(Member { pod: Arc::new(pod), ..Member::clone(member) });
        }
        !members.is_empty()
    }

    /// Lets the DaemonSets alone act. Their pods tolerate a node that is not ready yet, so they reach a new node
    /// before any that have been waiting for one.
    pub(super) fn start_daemons(&mut self) {
        let waiting = std::mem::take(&mut self.agenda.waiting);
        let stirred = std::mem::take(&mut self.agenda.stirred);
        self.stir_daemon_sets();
        self.run_controllers();
        self.schedule_all(&|_, _| {});
        self.agenda.waiting.extend(waiting);
        self.agenda.stirred.extend(stirred);
    }

    /// Returns the names of the new nodes. Call [`start_daemons`](Self::start_daemons) afterwards.
    pub(super) fn add_nodes(&mut self, mut models: Vec<Node>, count: usize) -> Vec<Str> {
        let nodes = &self.engine.state().nodes;
        let names: Vec<_> = (1..)
            .map(|n| Str::from(format!("new-node-{n}")))
            .filter(|name| nodes.slot(name).is_none())
            .take(count)
            .collect();
        across_zones(&mut models);
        let mut has_own_pods = false;
        for (model, name) in models.iter().cycle().zip(&names) {
            self.add(Object::Node(Arc::new(copy_of(model, name.clone()))));
            has_own_pods |= self.copy_own_pods(&model.name, name);
            if let Some(drivers) = self.engine.state().storage.csi_nodes.get(&model.name) {
                self.add(Object::CsiNode(Arc::new(CsiNode {
                    name: name.clone(),
                    ..CsiNode::clone(drivers)
                })));
            }
        }
        if self.rules.coverage.has("ResourceSlice")
            && !self.engine.state().keys(Kind::ResourceSlice).is_empty()
        {
            self.warn(
                Doubt::NotSimulated.about("New nodes have none of the devices that ResourceSlices publish."),
            );
        }
        let effect = match has_own_pods {
            true => "they may put other pods on new nodes than those that were copied from the old",
            false => "their pods would take some of each new node's room",
        };
        self.warn(self.rules.coverage.lacks("DaemonSet", effect));
        names
    }

    /// The rosters that a reference could mean. Those in the current namespace come before all others.
    pub(super) fn rosters_named(&self, reference: &str) -> Vec<RosterId> {
        let workload = |id: &RosterId| &self.books.roster(*id).workload;
        let mut found: Vec<_> = self.books.ids().filter(|id| workload(id).answers_to(reference)).collect();
        let preferences: [&dyn Fn(&RosterId) -> bool; 2] = [&|id| workload(id).template.is_some(), &|id| {
            workload(id).name.namespace == self.rules.namespace
        }];
        for is_preferred in preferences {
            if found.iter().any(is_preferred) {
                found.retain(is_preferred);
            }
        }
        found
    }

    /// The error for a reference that means no workload, or several.
    pub(super) fn unclear_reference(&self, reference: &str, found: &[RosterId]) -> InputError {
        if !found.is_empty() {
            let names: Vec<_> =
                found.iter().take(10).map(|id| self.books.roster(*id).workload.name.to_string()).collect();
            return argument_error(format!(
                "{reference:?} could mean {}; write NAMESPACE/NAME, KIND/NAME or NAME-ROLE",
                names.join(", ")
            ));
        }
        let name = reference.rsplit('/').next().unwrap_or_default();
        let workloads = || {
            self.books
                .ids()
                .map(|id| &self.books.roster(id).workload)
                .filter(|workload| workload.template.is_some())
        };
        let hint = match workloads().find(|workload| workload.name.name == name) {
            Some(namesake) => format!("; did you mean {}?", namesake.name),
            None => did_you_mean(name, workloads().map(|workload| workload.name.name.as_str())),
        };
        argument_error(format!("there is no workload {reference:?}{hint}"))
    }

    /// The one workload with a template that a reference means.
    pub(super) fn find_workload(&self, reference: &str) -> Result<RosterId, InputError> {
        let mut found = self.rosters_named(reference);
        found.retain(|id| self.books.roster(*id).workload.template.is_some());
        match found[..] {
            [id] => Ok(id),
            _ => Err(self.unclear_reference(reference, &found)),
        }
    }

    fn scale(&mut self, reference: &str, replicas: usize) -> Result<(), InputError> {
        let id = self.find_workload(reference)?;
        let roster = self.books.roster_mut(id);
        if roster.workload.belongs_to_nodes() {
            return Err(argument_error(format!("{reference} is a DaemonSet, which cannot be scaled")));
        }
        (roster.wanted, roster.is_changed) = (replicas, true);
        self.agenda.stirred.insert(id);
        Ok(())
    }

    /// Has every DaemonSet look at the nodes again.
    pub(super) fn stir_daemon_sets(&mut self) {
        let daemon_sets = self.books.ids().filter(|id| self.books.roster(*id).workload.belongs_to_nodes());
        self.agenda.stirred.extend(daemon_sets);
    }

    /// Makes the changes to nodes and to scales. No pod moves yet.
    pub(super) fn make_changes(&mut self, changes: &[WhatIf]) -> Result<BTreeMap<Str, Upset>, InputError> {
        let mut upsets: BTreeMap<Str, Upset> = BTreeMap::new();
        let (mut added, none) = (Set::default(), Set::default());
        for change in changes {
            let nodes = match change {
                WhatIf::AddNodes(choice, count) => {
                    let models = self.chosen(choice.as_ref(), &added)?;
                    added.extend(self.add_nodes(models, *count));
                    continue;
                }
                WhatIf::Scale(reference, replicas) => {
                    self.scale(reference, *replicas)?;
                    continue;
                }
                WhatIf::Queue(edit) => {
                    self.edit_queue(edit)?;
                    continue;
                }
                // Whoever adds nodes to a pool and drains it is replacing the old ones.
                WhatIf::Cordon(choice) | WhatIf::Drain(choice) => self.chosen(Some(choice), &added)?,
                WhatIf::Taint(choice, _)
                | WhatIf::Untaint(choice, _)
                | WhatIf::Label(choice, ..)
                | WhatIf::Uncordon(choice)
                | WhatIf::Fail(choice) => self.chosen(Some(choice), &none)?,
            };
            for mut node in nodes {
                let upset = upsets.entry(node.name.clone()).or_default();
                upset.is_tainted |=
                    matches!(change, WhatIf::Taint(_, taint) if taint.effect == Effect::NoExecute);
                upset.is_drained |= matches!(change, WhatIf::Drain(_));
                upset.has_failed |= matches!(change, WhatIf::Fail(_));
                match change {
                    WhatIf::Taint(_, taint) => add_taint(&mut node, taint),
                    WhatIf::Untaint(_, taint) => remove_taint(&mut node, taint),
                    WhatIf::Label(_, key, value) => set_label(&mut node, key, value.as_ref()),
                    WhatIf::Fail(_) => set_failed(&mut node),
                    _ => set_cordon(&mut node, !matches!(change, WhatIf::Uncordon(_))),
                }
                self.add(Object::Node(Arc::new(node)));
            }
        }
        if !added.is_empty() {
            self.start_daemons();
        } else if !changes.is_empty() {
            self.stir_daemon_sets();
        }
        Ok(upsets)
    }
}
