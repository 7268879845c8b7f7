//! How full the nodes are: each one if they are few, and otherwise by zone and by pool.

use std::collections::{BTreeMap, BTreeSet};

use super::{Page, SHORT_LIST, Tone};
use crate::model::Str;
use crate::simulate::{NodeUse, Share};

const BAR_WIDTH: i128 = 10;
/// On a terminal that is narrower than this, percentages stand alone.
const WIDTH_FOR_BARS: usize = 100;
const FEW_NODES: usize = 12;
const SHORT_RESOURCES: usize = 3;

/// What is requested and what is offered, on the nodes that work.
fn sum(nodes: &[&NodeUse], share: impl Fn(&NodeUse) -> Option<Share>) -> (i128, i128) {
    let shares = nodes.iter().filter(|node| !node.is_down).filter_map(|node| share(node));
    shares.fold((0, 0), |(used, all), share| {
        (used + i128::from(share.requested), all + i128::from(share.allocatable))
    })
}

fn bar(page: &Page, (used, all): (i128, i128)) -> String {
    let percent = used * 100 / all.max(1);
    let filled = ((percent * BAR_WIDTH + 50) / 100).clamp(0, BAR_WIDTH);
    match page.width {
        _ if all == 0 => "-".into(),
        Some(width) if width < WIDTH_FOR_BARS => format!("{percent:>3}%"),
        _ => format!(
            "{}{} {percent:>3}%",
            "█".repeat(filled as usize),
            "░".repeat((BAR_WIDTH - filled) as usize)
        ),
    }
}

/// One row for each group of nodes. `beside` fills the second column.
fn table(
    page: &mut Page,
    headings: [&str; 2],
    groups: &BTreeMap<&str, Vec<&NodeUse>>,
    beside: fn(&[&NodeUse]) -> String,
) {
    let resources: BTreeSet<&Str> = groups.values().flatten().flat_map(|node| node.extended.keys()).collect();
    // GPUs are what people look for, and some providers add several resources that nobody does.
    let mut resources = Vec::from_iter(resources);
    resources.sort_by_key(|name| !name.contains("gpu") && !name.starts_with("nvidia.com/"));
    resources.truncate(page.limit(SHORT_RESOURCES));
    let mut rows = Vec::new();
    for (name, nodes) in groups {
        let shares: [fn(&NodeUse) -> Option<Share>; 3] =
            [|n| Some(n.cpu), |n| Some(n.memory), |n| Some(n.pods)];
        let mut row = vec![name.to_string(), beside(nodes)];
        row.extend(shares.map(|share| bar(page, sum(nodes, share))));
        for resource in &resources {
            let (used, all) = sum(nodes, |node| node.extended.get(*resource).copied());
            row.push(if all == 0 { "-".into() } else { format!("{used} of {all}") });
        }
        rows.push(row);
    }
    let header = headings
        .into_iter()
        .chain(["CPU", "MEMORY", "PODS"])
        .chain(resources.iter().map(|name| name.as_str()));
    page.table(&header.collect::<Vec<_>>(), rows.into_iter(), SHORT_LIST);
}

fn grouped<'a>(
    nodes: &'a [NodeUse],
    name: impl Fn(&'a NodeUse) -> Option<&'a str>,
) -> BTreeMap<&'a str, Vec<&'a NodeUse>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    nodes.iter().for_each(|node| groups.entry(name(node).unwrap_or("(none)")).or_default().push(node));
    groups
}

fn head_count(nodes: &[&NodeUse]) -> String {
    match nodes.iter().filter(|node| node.is_down).count() {
        0 => nodes.len().to_string(),
        down => format!("{} ({down} down)", nodes.len()),
    }
}

fn zone_and_state(nodes: &[&NodeUse]) -> String {
    let state = match nodes[0] {
        NodeUse { is_down: true, .. } => " (down)",
        NodeUse { is_cordoned: true, .. } => " (cordoned)",
        _ => "",
    };
    format!("{}{state}", nodes[0].zone.as_deref().unwrap_or_default()).trim_start().into()
}

pub(super) fn usage(page: &mut Page, nodes: &[NodeUse]) {
    if nodes.is_empty() {
        return;
    }
    page.heading(Tone::Heading, "Requested:");
    let is_many = nodes.len() > FEW_NODES;
    if page.is_wide || !is_many {
        table(page, ["NODE", "ZONE"], &grouped(nodes, |node| Some(&node.name)), zone_and_state);
    }
    if is_many {
        table(page, ["ZONE", "NODES"], &grouped(nodes, |node| node.zone.as_deref()), head_count);
    }
    let pools = grouped(nodes, |node| node.pool.as_deref());
    if pools.len() > 1 {
        page.line("");
        table(page, ["POOL", "NODES"], &pools, head_count);
    }
}
