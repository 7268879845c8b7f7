//! Changes that would let a gang start. Each is offered only if it worked on a copy of the cluster.

use std::sync::Arc;

use super::upsert;
use crate::engine::{Engine, GangVerdict, Shortfall};
use crate::model::{
    Change, GroupSpec, GroupTopology, HOSTNAME_LABEL, Interned, Membership, Node, Object, Pod, PodGroup,
    TopologyWish, counted,
};
use crate::simulate::cluster::NOW;
use crate::state::Gang;

/// A copy of the cluster in which the gang has been edited and waits to be scheduled.
fn edited(
    engine: &Engine,
    gang: &Gang,
    edit_group: impl Fn(&mut GroupSpec),
    edit_member: impl Fn(&mut Membership),
) -> Engine {
    let mut copy = engine.fork();
    if let (Some(group), Some(kind)) = (&gang.group, gang.id.form.kind()) {
        let mut group = PodGroup::clone(group);
        edit_group(&mut group.spec);
        copy.apply(Change::Upsert(Object::PodGroup(kind, Arc::new(group))), NOW);
    }
    for pod in gang.members() {
        let Some(mut membership) = pod.gang.as_deref().cloned() else { continue };
        edit_member(&mut membership);
        upsert(&mut copy, Pod { gang: Some(Interned::new(membership)), ..Pod::clone(pod) });
    }
    copy
}

fn starts(engine: &mut Engine, gang: &Gang) -> bool {
    matches!(engine.preview_gang(&gang.id, None, NOW), GangVerdict::Fits(_))
}

/// `more` is how many members could join those that count already.
pub(super) fn lower_minimum(engine: &Engine, gang: &Gang, more: usize) -> Option<String> {
    let minimum = gang.counted_roles().count() + more;
    if more == 0 || minimum >= gang.minimum()?.total {
        return None;
    }
    let edit_member = |member: &mut Membership| member.min_available = Some(minimum.to_string().into());
    let mut copy = edited(engine, gang, |group| group.min_members = minimum, edit_member);
    starts(&mut copy, gang)
        .then(|| format!("lower the minimum to {minimum}, if the job can run with that many"))
}

pub(super) fn relax_topology(engine: &Engine, gang: &Gang, shortfall: &Shortfall) -> Option<String> {
    let level = shortfall.required_level.as_ref()?;
    let edit_group =
        |group: &mut GroupSpec| group.topology = group.topology.take().map(|_| GroupTopology::Soft);
    let edit_member = |member: &mut Membership| {
        if let TopologyWish::Levels { required, preferred } = &mut member.topology {
            *preferred = preferred.take().or(required.take());
            *required = None;
        }
    };
    starts(&mut edited(engine, gang, edit_group, edit_member), gang)
        .then(|| format!("prefer one {level} instead of requiring it"))
}

/// A node of the best domain on which the member that is left over would fit, if the node were empty.
fn model_node(engine: &mut Engine, shortfall: &Shortfall) -> Option<Arc<Node>> {
    let (pod, _) = shortfall.next.as_ref()?;
    let domain: Vec<_> = shortfall
        .domain
        .iter()
        .flat_map(|all| all.split(','))
        .filter_map(|one| one.split_once('='))
        .collect();
    let is_in_domain =
        |node: &Node| domain.iter().all(|(key, value)| node.labels.get(key).is_some_and(|own| own == value));
    let found = engine.inspect(pod, |filters| {
        let nodes = &filters.cycle.state.nodes;
        let fits_when_empty = |slot| {
            let mut trial = filters.trial(slot);
            nodes.residents(slot).iter().for_each(|resident| trial.remove(&resident.pod));
            trial.verdict().is_none()
        };
        nodes
            .iter()
            .find(|(slot, node)| is_in_domain(node) && fits_when_empty(*slot))
            .map(|(_, node)| Arc::clone(node))
    });
    found.ok().flatten()
}

/// The fewest copies of one node that would do.
pub(super) fn add_nodes(engine: &mut Engine, gang: &Gang, shortfall: &Shortfall) -> Option<String> {
    let model = model_node(engine, shortfall)?;
    let suffices = |count: &usize| {
        let mut copy = edited(engine, gang, |_| {}, |_| {});
        for index in 0..*count {
            let name = format!("{}-copy-{index}", model.name);
            let others = model.labels.iter().filter(|(key, _)| key != HOSTNAME_LABEL).cloned();
            let labels = others.chain([(HOSTNAME_LABEL.into(), name.as_str().into())]).collect();
            copy.apply(
                Change::Upsert(Object::Node(Arc::new(Node {
                    name: name.into(),
                    labels,
                    ..Node::clone(&model)
                }))),
                NOW,
            );
        }
        starts(&mut copy, gang)
    };
    let counts: Vec<_> = (1..=shortfall.needed).collect();
    let count = counts.get(counts.partition_point(|count| !suffices(count)))?;
    let place = shortfall.domain.as_ref().map(|domain| format!(" to {domain}")).unwrap_or_default();
    Some(format!("add {} like {}{place}", counted(*count, "node"), model.name))
}
