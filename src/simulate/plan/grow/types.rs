//! The types of node that a plan may add.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::model::{HOSTNAME_LABEL, Node, Object, Set, Str, ZONE_LABEL, counted};
use crate::simulate::cluster::has_failed;
use crate::simulate::inventory::Item;
use crate::simulate::plan::cover::Offer;
use crate::simulate::plan::obstacles::is_control_plane;
use crate::simulate::plan::{Price, grouped};
use crate::simulate::what_if::{argument_error, copy_of, set_label};
use crate::simulate::{Cluster, Doubt, InputError, Inventory, NodeChoice};
use crate::state::Slot;

/// Where the types come from. With neither, they are those of all the cluster's workers.
#[derive(Default)]
pub struct Suppliers {
    /// Only these of the cluster's nodes may be copied.
    pub like: Vec<NodeChoice>,
    /// Nodes that the cluster does not have.
    pub catalogue: Option<Inventory>,
}

/// A node that may be copied, with the room that a copy has beside its DaemonSets' pods.
pub(super) struct NodeType {
    pub offer: Offer,
    pub cost: f64,
}

/// A copy of the cluster with one new node like each model, and their slots. No Pending pod is tried on it.
pub(super) fn with_samples<'a>(
    cluster: &Cluster,
    models: impl Iterator<Item = &'a Node>,
) -> (Cluster, Vec<Slot>) {
    let mut copy = cluster.fork();
    let names: Vec<_> = models.flat_map(|model| copy.add_nodes(vec![model.clone()], 1)).collect();
    copy.start_daemons();
    let slots = names.iter().filter_map(|name| copy.engine.state().nodes.slot(name)).collect();
    (copy, slots)
}

/// The labels in which two nodes must agree for the pods that are to be placed to see no difference.
fn telling_labels(cluster: &Cluster) -> BTreeSet<Str> {
    let (state, mut keys) = (cluster.engine.state(), BTreeSet::from([ZONE_LABEL.into()]));
    let mut has_gangs = false;
    for member in cluster.books.pods.values() {
        let pod = &member.pod;
        // Another pod's anti-affinity can keep a Pending one out of a domain.
        keys.extend(pod.pod_affinity.terms.iter().map(|term| term.topology_key.clone()));
        if !member.is_pending() && !cluster.reported.contains_key(&pod.key) && pod.owner_kind() != "DaemonSet"
        {
            continue;
        }
        has_gangs |= pod.gang.is_some();
        keys.extend(pod.node_affinity.hard_requirements().map(|requirement| requirement.key.clone()));
        keys.extend(pod.spread.iter().map(|constraint| constraint.topology_key.clone()));
        for (claim, _) in pod.volume_claims() {
            let Some(claim) = state.storage.claims.get(&claim) else { continue };
            let volume = claim.volume_name.as_ref().and_then(|name| state.storage.volumes().get(name));
            let class = state.storage.classes.get(&claim.flavor.class);
            let reach = volume.and_then(|volume| volume.node_affinity.as_deref());
            let selectors =
                reach.into_iter().chain(class.and_then(|class| class.allowed_topologies.as_ref()));
            let requirements = selectors.flat_map(|selector| &selector.terms).flat_map(|term| &term.labels);
            keys.extend(requirements.map(|requirement| requirement.key.clone()));
        }
    }
    // A gang's topology may be stated in several places, and can name any label.
    if has_gangs {
        keys.extend(state.nodes.label_keys().cloned());
    }
    keys.remove(HOSTNAME_LABEL);
    keys
}

impl Suppliers {
    fn models(self, cluster: &Cluster) -> Result<Vec<Node>, InputError> {
        let (nodes, mut models) = (&cluster.engine.state().nodes, Vec::new());
        for choice in &self.like {
            models.extend(cluster.chosen(Some(choice), &Set::default())?);
        }
        if self.like.is_empty() {
            models.extend(
                nodes.iter().map(|(_, node)| Node::clone(node)).filter(|node| !is_control_plane(node)),
            );
        }
        // Among nodes that are alike, one that works is the best model.
        models.sort_by_cached_key(|node| (has_failed(node), node.unschedulable, node.name.clone()));
        let Some(catalogue) = self.catalogue else { return Ok(models) };
        let before = models.len();
        for item in catalogue.items {
            let Item::Ready(Object::Node(node)) = item else { continue };
            if nodes.slot(&node.name).is_some() {
                let name = &node.name;
                return Err(argument_error(format!(
                    "--node-types: the cluster has a node called {name:?} already"
                )));
            }
            // A kubelet gives its node this label, and anti-affinity does nothing without it.
            let mut node = Node::clone(&node);
            let name = node.name.clone();
            set_label(&mut node, &HOSTNAME_LABEL.into(), Some(&name));
            models.push(node);
        }
        if models.len() == before {
            return Err(argument_error("the files given to --node-types hold no Node".into()));
        }
        Ok(models)
    }

    /// One type for each set of models that the cluster's Pending pods cannot tell apart: the cheapest.
    pub(super) fn types_for(
        self,
        cluster: &mut Cluster,
        prices: &[Price],
    ) -> Result<Vec<NodeType>, InputError> {
        let models = self.models(cluster)?;
        let costs = cluster.costs_of(&models.iter().collect::<Vec<_>>(), prices)?;
        let keys = telling_labels(cluster);
        let priced: Vec<_> = models.into_iter().zip(costs).collect();
        let alike = grouped(&priced, |(model, _)| {
            let labels: Vec<_> = keys.iter().map(|key| model.labels.get(key)).collect();
            (labels, &model.allocatable, copy_of(model, Str::default()).taints)
        });
        let distinct: Vec<_> = alike
            .into_iter()
            .filter_map(|same| same.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)))
            .collect();

        let (copy, slots) = with_samples(cluster, distinct.iter().map(|(model, _)| model));
        let crowded: Set<_> = copy.pending_members().filter_map(|member| member.served_node()).collect();
        let (nodes, mut types) = (&copy.engine.state().nodes, Vec::new());
        for ((model, cost), slot) in distinct.iter().zip(slots) {
            if !crowded.contains(nodes.name(slot)) {
                let node = Arc::new(copy_of(model, model.name.clone()));
                let offer = Offer::beside(&node, nodes.residents(slot).iter().map(|resident| &*resident.pod));
                types.push(NodeType { offer, cost: *cost });
            }
        }
        if types.len() < distinct.len() {
            cluster.warn(Doubt::NotSimulated.about(format!(
                "The plan leaves out {} on which some DaemonSet's pod would be Pending.",
                counted(distinct.len() - types.len(), "node type")
            )));
        }
        Ok(types)
    }
}
