//! The default profile's rules, recomputed from the objects every time. It shares no index or cache with the engine.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube_berth::model::*;

#[derive(Clone, Default)]
pub struct Twin {
    pub objects: BTreeMap<(Kind, Key), Object>,
    pub features: Features,
}

/// One pod's view of the cluster.
pub struct View<'a> {
    twin: &'a Twin,
    pod: &'a Pod,
    pub nodes: Vec<&'a Node>,
    placed: Vec<(&'a Pod, &'a Node)>,
}

impl Twin {
    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Upsert(Object::Pod(pod)) => {
                let counted = Object::Pod(Arc::clone(pod).counted_under(&self.features));
                self.objects.insert(counted.id(), counted);
            }
            Change::Upsert(object) => drop(self.objects.insert(object.id(), object.clone())),
            Change::Remove(kind, key) => drop(self.objects.remove(&(*kind, key.clone()))),
            Change::Relist(_) => {}
            Change::Retain(kind, keys) => {
                self.objects.retain(|(other, key), _| other != kind || keys.contains(key))
            }
        }
    }

    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.objects
            .values()
            .filter_map(|object| if let Object::Pod(pod) = object { Some(pod) } else { None })
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.objects
            .values()
            .filter_map(|object| if let Object::Node(node) = object { Some(&**node) } else { None })
    }

    pub fn view<'a>(&'a self, pod: &'a Pod) -> View<'a> {
        let nodes: Vec<_> = self.nodes().collect();
        let home =
            |other: &Pod| nodes.iter().copied().find(|node| other.node_name.as_ref() == Some(&node.name));
        let placed = self
            .pods()
            .filter(|other| other.key != pod.key)
            .filter_map(|other| Some((&**other, home(other)?)))
            .collect();
        View { twin: self, pod, nodes, placed }
    }
}

fn share_domain(key: &str, a: &Node, b: &Node) -> bool {
    a.labels.get(key).is_some() && a.labels.get(key) == b.labels.get(key)
}

fn ports_conflict(a: &HostPort, b: &HostPort) -> bool {
    (a.port, &a.protocol) == (b.port, &b.protocol) && (a.ip.is_none() || b.ip.is_none() || a.ip == b.ip)
}

fn scaled(raw: &[i64]) -> Vec<i64> {
    let most = raw.iter().copied().max().unwrap_or(0);
    raw.iter().map(|value| if most == 0 { 0 } else { 100 * value / most }).collect()
}

impl View<'_> {
    fn selects(&self, query: &PodQuery, pod: &Pod) -> bool {
        let labels = match self.twin.objects.get(&(Kind::Namespace, Key::global(pod.key.namespace.clone()))) {
            Some(Object::Namespace(namespace)) => namespace.labels.clone(),
            _ => Labels::default(),
        };
        query.matches(&pod.key.namespace, &pod.labels, |selector| selector.matches(&labels))
    }

    fn on<'b>(&'b self, node: &'b Node) -> impl Iterator<Item = &'b Pod> {
        self.placed.iter().filter(move |(_, home)| home.name == node.name).map(|(pod, _)| *pod)
    }

    fn near<'b>(&'b self, key: &'b str, node: &'b Node) -> impl Iterator<Item = &'b Pod> {
        self.placed.iter().filter(move |(_, home)| share_domain(key, node, home)).map(|(pod, _)| *pod)
    }

    fn is_repelled(&self, node: &Node) -> bool {
        node.taints.iter().any(|taint| taint.is_hard() && !taint.is_tolerated(&self.pod.tolerations))
    }

    /// Matching pods in each domain, over the nodes that have all of `keys` and that the constraint counts.
    fn domain_counts(&self, constraint: &SpreadConstraint, keys: &[&Str]) -> BTreeMap<Option<&Str>, i64> {
        let mut counts = BTreeMap::new();
        for node in &self.nodes {
            if keys.iter().all(|key| node.labels.get(key).is_some())
                && (!constraint.honors_affinity || self.pod.node_affinity.admits(node))
                && !(constraint.honors_taints && self.is_repelled(node))
            {
                *counts.entry(node.labels.get(&constraint.topology_key)).or_insert(0) +=
                    self.spread_count(constraint, node);
            }
        }
        counts
    }

    fn spread_count(&self, constraint: &SpreadConstraint, node: &Node) -> i64 {
        self.on(node)
            .filter(|pod| {
                constraint.counts_pods() && !pod.is_terminating && self.selects(&constraint.pods, pod)
            })
            .count() as i64
    }

    fn breaks_spread(&self, node: &Node) -> bool {
        let hard: Vec<_> = self.pod.spread.iter().filter(|constraint| constraint.is_hard).collect();
        let keys: Vec<_> = hard.iter().map(|constraint| &constraint.topology_key).collect();
        hard.iter().any(|constraint| {
            let (counts, value) =
                (self.domain_counts(constraint, &keys), node.labels.get(&constraint.topology_key));
            let least =
                counts.values().min().filter(|_| counts.len() >= constraint.min_domains).unwrap_or(&0);
            value.is_none()
                || counts.get(&value).unwrap_or(&0) + i64::from(self.selects(&constraint.pods, self.pod))
                    - least
                    > constraint.max_skew
        })
    }

    fn breaks_pod_affinity(&self, node: &Node) -> bool {
        let required: Vec<_> = self.pod.pod_affinity.of_kind(TermKind::Affinity).collect();
        let is_companion = |pod: &Pod| required.iter().all(|term| self.selects(&term.when_incoming, pod));
        let is_counted = |(pod, home): &(&Pod, &Node)| {
            is_companion(pod) && required.iter().any(|term| home.labels.get(&term.topology_key).is_some())
        };
        let is_first = is_companion(self.pod) && !self.placed.iter().any(is_counted);
        let repels = |(other, home): &(&Pod, &Node)| {
            other.pod_affinity.of_kind(TermKind::AntiAffinity).any(|term| {
                share_domain(&term.topology_key, node, home) && self.selects(&term.when_placed, self.pod)
            })
        };
        required.iter().any(|term| {
            node.labels.get(&term.topology_key).is_none()
                || !(is_first || self.near(&term.topology_key, node).any(is_companion))
        }) || self.pod.pod_affinity.of_kind(TermKind::AntiAffinity).any(|term| {
            self.near(&term.topology_key, node).any(|other| self.selects(&term.when_incoming, other))
        }) || self.placed.iter().any(repels)
    }

    fn requested(&self, node: &Node, amount: impl Fn(&Demand) -> i64) -> i128 {
        self.on(node).map(|pod| i128::from(amount(&pod.demand))).sum()
    }

    pub fn lacks_resources(&self, node: &Node) -> bool {
        let is_short = |(name, amount): (&str, i64)| {
            i128::from(amount) + self.requested(node, |d| d.requests.get(name))
                > node.allocatable.get(name).into()
        };
        self.on(node).count() as i64 >= node.allocatable.get(PODS)
            || self.pod.demand.requests.iter().any(is_short)
    }

    /// The first plugin to refuse the node.
    pub fn refusal(&self, node: &Node) -> Option<&'static str> {
        let shares_port = |other: &Pod| {
            other.ports.iter().any(|used| self.pod.ports.iter().any(|port| ports_conflict(port, used)))
        };
        let checks: [(&str, &dyn Fn() -> bool); 7] = [
            ("NodeUnschedulable", &|| {
                node.unschedulable && !Taint::cordon().is_tolerated(&self.pod.tolerations)
            }),
            ("TaintToleration", &|| self.is_repelled(node)),
            ("NodeAffinity", &|| !self.pod.node_affinity.admits(node)),
            ("NodePorts", &|| self.on(node).any(shares_port)),
            ("NodeResourcesFit", &|| self.lacks_resources(node)),
            ("PodTopologySpread", &|| self.breaks_spread(node)),
            ("InterPodAffinity", &|| self.breaks_pod_affinity(node)),
        ];
        checks.into_iter().find(|(_, fails)| fails()).map(|(plugin, _)| plugin)
    }

    pub fn fits(&self, name: &str) -> bool {
        self.nodes.iter().any(|node| node.name == name && self.refusal(node).is_none())
    }

    /// How evenly the node's CPU and memory are used once `added` is on it.
    fn evenness(&self, node: &Node, added: &Resources) -> i64 {
        let mut shares = Vec::new();
        for name in [CPU, MEMORY].into_iter().filter(|name| node.allocatable.get(name) > 0) {
            let used = self.requested(node, |d| d.requests.get(name)) + i128::from(added.get(name));
            shares.push((used as f64 / node.allocatable.get(name) as f64).min(1.0));
        }
        let deviation = if shares.len() == 2 { (shares[0] - shares[1]).abs() / 2.0 } else { 0.0 };
        ((1.0 - deviation) * 100.0) as i64
    }

    fn balance_score(&self, node: &Node) -> i64 {
        let requests = &self.pod.demand.requests;
        if requests.cpu == 0 && requests.memory == 0 {
            0
        } else if self.twin.features.release < Release::v1(36) {
            self.evenness(node, requests)
        } else {
            50 + (50 + self.evenness(node, requests) - self.evenness(node, &Resources::default())) / 2
        }
    }

    fn resource_score(&self, node: &Node) -> i64 {
        let mut free = Vec::new();
        for (at, name) in [CPU, MEMORY].into_iter().enumerate() {
            let whole = i128::from(node.allocatable.get(name));
            let used = self.requested(node, |d| d.scored_placed[at])
                + i128::from(self.pod.demand.scored_incoming.get(name));
            if whole > 0 {
                free.push((whole - used).max(0) * 100 / whole);
            }
        }
        (free.iter().sum::<i128>() / free.len().max(1) as i128) as i64 + self.balance_score(node)
    }

    fn image_score(&self, node: &Node) -> i64 {
        let size = |node: &Node, image: &Str| {
            node.images.iter().find(|(name, _)| name == image).map(|(_, size)| *size)
        };
        let share = |image| {
            self.nodes.iter().filter(|other| size(other, image).is_some()).count() as f64
                / self.nodes.len() as f64
        };
        let sum: i64 = self
            .pod
            .images
            .iter()
            .filter_map(|image| Some((size(node, image)? as f64 * share(image)) as i64))
            .sum();
        let (low, high) = (23 << 20, (1000 << 20) * self.pod.images.len() as i64);
        100 * (sum.clamp(low, high) - low) / (high - low)
    }

    fn soft_constraints(&self) -> Vec<SpreadConstraint> {
        if !self.pod.spread.is_empty() {
            return self.pod.spread.iter().filter(|constraint| !constraint.is_hard).cloned().collect();
        }
        let mut selector = Selector::default();
        for object in self.twin.objects.values() {
            let Object::Grouping(kind, grouping) = object else { continue };
            let is_owner = self
                .pod
                .controller
                .as_ref()
                .is_some_and(|owner| owner.kind == kind.name() && owner.name == grouping.key.name);
            if grouping.key.namespace == self.pod.key.namespace
                && (is_owner || (*kind == Kind::Service && grouping.selector.matches(&self.pod.labels)))
            {
                selector = selector.and(grouping.selector.requirements().to_vec());
            }
        }
        let pods =
            Interned::new(PodQuery::in_namespace(&self.pod.key.namespace, Some(selector.clone()), true));
        let soft = |(key, max_skew): (&str, i32)| {
            SpreadSpec { topology_key: key.into(), max_skew, ..SpreadSpec::default() }.over(pods.clone())
        };
        if selector.is_empty() { Vec::new() } else { [(HOSTNAME_LABEL, 3), (ZONE_LABEL, 5)].map(soft).into() }
    }

    fn spread_scores(&self, feasible: &[&Node]) -> Vec<i64> {
        let constraints = self.soft_constraints();
        let keys: Vec<_> =
            constraints.iter().map(|c| &c.topology_key).filter(|_| !self.pod.spread.is_empty()).collect();
        let is_scored =
            |node: &Node| !constraints.is_empty() && keys.iter().all(|key| node.labels.get(key).is_some());
        let scored = || feasible.iter().filter(|node| is_scored(node));
        let raw = |node: &Node| {
            let terms = constraints.iter().filter(|c| node.labels.get(&c.topology_key).is_some()).map(|c| {
                let (size, count) = match c.topology_key.as_str() {
                    HOSTNAME_LABEL => (scored().count(), self.spread_count(c, node)),
                    key => {
                        let domains: BTreeSet<_> = scored().map(|other| other.labels.get(key)).collect();
                        (
                            domains.len(),
                            self.domain_counts(c, &keys).get(&node.labels.get(key)).copied().unwrap_or(0),
                        )
                    }
                };
                count as f64 * ((size + 2) as f64).ln() + (c.max_skew - 1) as f64
            });
            terms.sum::<f64>().round() as i64
        };
        let raws: Vec<_> = feasible.iter().map(|node| is_scored(node).then(|| raw(node))).collect();
        let (low, high) =
            (*raws.iter().flatten().min().unwrap_or(&0), *raws.iter().flatten().max().unwrap_or(&0));
        raws.iter()
            .map(|raw| raw.map_or(0, |raw| if high == 0 { 100 } else { 100 * (high + low - raw) / high }))
            .collect()
    }

    fn affinity_scores(&self, feasible: &[&Node]) -> Vec<i64> {
        let pull = |node: &Node, (other, home): &(&Pod, &Node)| -> i64 {
            let own =
                self.pod.pod_affinity.terms.iter().filter(|term| {
                    term.kind != TermKind::Affinity && self.selects(&term.when_incoming, other)
                });
            let theirs =
                other.pod_affinity.terms.iter().filter(|term| self.selects(&term.when_placed, self.pod));
            let weight = |kind| {
                if let TermKind::Preferred(weight) = kind {
                    weight.into()
                } else {
                    i64::from(kind == TermKind::Affinity)
                }
            };
            own.chain(theirs)
                .filter(|term| share_domain(&term.topology_key, node, home))
                .map(|term| weight(term.kind))
                .sum()
        };
        let raws: Vec<i64> =
            feasible.iter().map(|node| self.placed.iter().map(|other| pull(node, other)).sum()).collect();
        let (low, high) = (*raws.iter().min().unwrap_or(&0), *raws.iter().max().unwrap_or(&0));
        raws.iter()
            .map(
                |raw| {
                    if low == high { 0 } else { (100.0 * ((raw - low) as f64 / (high - low) as f64)) as i64 }
                },
            )
            .collect()
    }

    /// Each feasible node's total.
    pub fn totals(&self) -> BTreeMap<Str, i64> {
        let feasible: Vec<_> =
            self.nodes.iter().copied().filter(|node| self.refusal(node).is_none()).collect();
        let deterrents = |node: &&Node| {
            node.taints
                .iter()
                .filter(|t| t.effect == Effect::PreferNoSchedule && !t.is_tolerated(&self.pod.tolerations))
                .count() as i64
        };
        let liking = |node: &&Node| {
            self.pod
                .node_affinity
                .preferred
                .iter()
                .filter(|term| term.preference.matches(node))
                .map(|term| i64::from(term.weight))
                .sum()
        };
        let (taints, likings) = (
            scaled(&feasible.iter().map(deterrents).collect::<Vec<_>>()),
            scaled(&feasible.iter().map(liking).collect::<Vec<_>>()),
        );
        let (spread, affinity) = (self.spread_scores(&feasible), self.affinity_scores(&feasible));
        let total = |at: usize, node| {
            3 * (100 - taints[at])
                + 2 * (likings[at] + spread[at] + affinity[at])
                + self.resource_score(node)
                + self.image_score(node)
        };
        feasible.iter().enumerate().map(|(at, node)| (node.name.clone(), total(at, node))).collect()
    }
}
