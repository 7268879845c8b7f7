//! The map: a row for each pool, a column for each zone, and a tile for each node.
//!
//! Everything is written once, for every resource and for both moments. An element of the class `before`, `after`
//! or `r0`, `r1` and so on shows only while that radio button is on. A gauge carries each of its levels in a CSS
//! variable, `--b0` for the first resource before and `--a0` for it after, and the style sheet picks one.

use std::collections::{BTreeMap, BTreeSet};

use super::markup::Markup;
use super::tile::{self, Tile};
use crate::model::{CPU, Key, MEMORY, PODS, Str, counted, format_amount};
use crate::simulate::{Comparison, Share};

/// Real clusters have a dozen at most. Without a limit, one odd node could make the page grow with its square.
const MAX_RESOURCES: usize = 24;
/// With more nodes than this, tiles are too small for names.
const MAX_NAMED_TILES: usize = 72;
/// With more zones than this, they wrap instead of standing in columns.
const MAX_ZONE_COLUMNS: usize = 6;

/// One of the two states of the cluster that the map can show.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Moment {
    Before,
    After,
}

impl Moment {
    pub fn class(self) -> &'static str {
        if self == Self::Before { "before" } else { "after" }
    }

    fn variable(self) -> char {
        if self == Self::Before { 'b' } else { 'a' }
    }
}

/// The choices that the map offers.
pub(super) struct Views<'a> {
    pub moments: &'a [Moment],
    pub resources: Vec<&'a Str>,
    pub has_names: bool,
}

pub(super) fn percent(share: Share) -> i128 {
    i128::from(share.requested) * 100 / i128::from(share.allocatable.max(1))
}

impl Views<'_> {
    /// The CSS variables of a gauge that shows these shares.
    pub fn levels(&self, share: impl Fn(Moment, &Str) -> Option<Share>) -> String {
        let mut style = String::new();
        for (number, resource) in self.resources.iter().enumerate() {
            for moment in self.moments {
                let level = share(*moment, resource).map_or(0, percent).min(100);
                if level > 0 {
                    style += &format!("--{}{number}:{level};", moment.variable());
                }
            }
        }
        style
    }

    /// Writes the text for each view, of which one shows at a time.
    pub fn alternatives(&self, html: &mut Markup, text: impl Fn(Moment, &Str) -> String) {
        for (number, resource) in self.resources.iter().enumerate() {
            for moment in self.moments {
                html.leaf(
                    "span",
                    &[("class", &format!("{} r{number}", moment.class()))],
                    text(*moment, resource),
                );
            }
        }
    }
}

/// The rules that tie each resource's radio button to the gauges and the texts.
pub(super) fn write_switches(html: &mut Markup) {
    for n in 0..MAX_RESOURCES {
        html.text(format!("#map:has(#r{n}:checked) .gauge{{--before:var(--b{n},0);--after:var(--a{n},0)}}"));
        html.text(format!("#map:has(#r{n}:checked) .lacks-r{n}{{border-style:dotted;opacity:.45}}"));
        html.text(format!("#map:has(#r{n}:not(:checked)) .r{n}{{display:none}}"));
        html.raw("\n");
    }
}

fn tiles(comparison: &Comparison) -> Vec<Tile<'_>> {
    let before = comparison.before.as_ref().unwrap_or(&comparison.after);
    let mut by_name = BTreeMap::new();
    for node in &before.nodes {
        by_name.insert(&node.name, Tile { node, before: Some(node), after: None });
    }
    for node in &comparison.after.nodes {
        let before = by_name.get(&node.name).and_then(|tile| tile.before);
        by_name.insert(&node.name, Tile { node, before, after: Some(node) });
    }
    let mut tiles: Vec<_> = by_name.into_values().collect();
    // Shorter names come first, so that `node-2` is before `node-10`.
    tiles.sort_by_key(|tile| (tile.before.is_none(), tile.node.name.len()));
    tiles
}

/// Every resource that some node offers: the three that all do, and then those that are asked for.
fn resources<'a>(tiles: &[Tile<'a>]) -> Vec<&'a Str> {
    let mut is_used: BTreeMap<&Str, bool> = BTreeMap::new();
    for (name, share) in tiles.iter().flat_map(|tile| &tile.node.resources) {
        *is_used.entry(name).or_default() |= share.requested > 0;
    }
    let mut names: Vec<_> = is_used.keys().copied().collect();
    names.sort_by_key(|name| (![CPU, MEMORY, PODS].contains(&name.as_str()), !is_used[name]));
    names
}

/// The sum over the nodes that work. The room of one that has failed is of no use.
fn total(tiles: &[Tile<'_>], moment: Moment, resource: &Str) -> Option<Share> {
    let working = tiles.iter().filter_map(|tile| tile.at(moment)).filter(|node| !node.is_down);
    working.filter_map(|node| node.resources.get(resource).copied()).reduce(|sum, share| Share {
        requested: sum.requested.saturating_add(share.requested),
        allocatable: sum.allocatable.saturating_add(share.allocatable),
    })
}

/// An amount that is a sum over many nodes, where parts of a CPU would only be noise.
fn roughly(resource: &str, amount: i64) -> String {
    let step = if resource == CPU && amount >= 100_000 { 1000 } else { 1 };
    format_amount(resource, amount / step * step)
}

/// The name of some nodes, how many they are, and how full.
fn heading(html: &mut Markup, views: &Views<'_>, name: &str, tiles: &[Tile<'_>]) {
    html.leaf("b", &[], name);
    html.nest("span", &[("class", "tally")], |html| {
        views.alternatives(html, |moment, resource| {
            let nodes = counted(tiles.iter().filter_map(|tile| tile.at(moment)).count(), "node");
            let Some(share) = total(tiles, moment, resource) else { return nodes };
            let [used, all] = [share.requested, share.allocatable].map(|amount| roughly(resource, amount));
            format!("{nodes} · {used} of {all} · {}%", percent(share))
        });
    });
    let levels = views.levels(|moment, resource| total(tiles, moment, resource));
    html.leaf("span", &[("class", "gauge bar"), ("style", &levels)], "");
}

fn radio(html: &mut Markup, group: &str, id: &str, label: &str, is_on: bool) {
    html.nest("label", &[], |html| {
        let attributes = [("type", "radio"), ("name", group), ("id", id), ("checked", "")];
        html.open("input", &attributes[..if is_on { 4 } else { 3 }]);
        html.text(label);
    });
}

fn controls(html: &mut Markup, views: &Views<'_>) {
    if views.moments.len() > 1 {
        html.nest("fieldset", &[], |html| {
            html.leaf("legend", &[], "Show");
            radio(html, "moment", "before", "Before", false);
            radio(html, "moment", "after", "After", true);
        });
    }
    html.nest("fieldset", &[], |html| {
        html.leaf("legend", &[], "Fill by");
        for (number, resource) in views.resources.iter().enumerate() {
            radio(html, "resource", &format!("r{number}"), resource, number == 0);
        }
    });
}

fn grouped<'a>(
    tiles: &[Tile<'a>],
    name: impl Fn(&Tile<'a>) -> Option<&'a Str>,
) -> BTreeMap<Option<&'a Str>, Vec<Tile<'a>>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    tiles.iter().for_each(|tile| groups.entry(name(tile)).or_default().push(*tile));
    groups
}

/// `zones` are those of the whole cluster, which keep their columns whether or not the pool reaches them.
fn pool(html: &mut Markup, views: &Views<'_>, zones: &[Option<&Str>], tiles: &[Tile<'_>]) {
    let cells = grouped(tiles, |tile| tile.node.zone.as_ref());
    let has_columns = zones.len() <= MAX_ZONE_COLUMNS;
    let shown: Vec<_> = if has_columns { zones.to_vec() } else { cells.keys().copied().collect() };
    let columns = if has_columns { zones.len() } else { 3 };
    html.nest("div", &[("class", "zones"), ("style", &format!("--columns:{columns}"))], |html| {
        for zone in shown {
            let Some(tiles) = cells.get(&zone) else {
                html.raw("<div></div>");
                continue;
            };
            html.nest("div", &[("class", "zone")], |html| {
                html.nest("h3", &[], |html| heading(html, views, zone.map_or("No zone", Str::as_str), tiles));
                html.nest("div", &[("class", "tiles")], |html| {
                    tiles.iter().for_each(|tile| tile.draw(html, views))
                });
            });
        }
    });
}

fn pending(html: &mut Markup, when: &str, pods: &[Key]) {
    if !pods.is_empty() {
        html.nest("details", &[("class", "more pending")], |html| {
            html.leaf("summary", &[], format!("{} with no node{when}", counted(pods.len(), "pod")));
            html.lines(pods);
        });
    }
}

pub(super) fn draw(html: &mut Markup, comparison: &Comparison) {
    let mut tiles = tiles(comparison);
    if tiles.len() > MAX_NAMED_TILES {
        tiles.sort_by_key(Tile::rank);
    }
    let mut resources = resources(&tiles);
    let left_out = resources.drain(resources.len().min(MAX_RESOURCES)..).len();
    let moments: &[_] =
        if comparison.before.is_some() { &[Moment::Before, Moment::After] } else { &[Moment::After] };
    let views = Views { moments, resources, has_names: tiles.len() <= MAX_NAMED_TILES };
    let zones: BTreeSet<_> = tiles.iter().map(|tile| tile.node.zone.as_ref()).collect();
    let zones = Vec::from_iter(zones);
    let class = if views.has_names { "named" } else { "dense" };
    html.nest("section", &[("id", "map"), ("class", class)], |html| {
        html.leaf("h2", &[], "Map");
        html.nest("div", &[("class", "controls")], |html| controls(html, &views));
        comparison.caption.iter().for_each(|caption| html.leaf("p", &[], caption));
        html.nest("p", &[("class", "key")], |html| {
            html.raw(
                "Each node is filled by what its pods request. Open one for its pods, or search the page ",
            );
            html.raw("for a pod with <kbd>Ctrl</kbd>+<kbd>F</kbd>. ");
            if left_out > 0 {
                html.text(format!("The choice leaves out {}. ", counted(left_out, "resource")));
            }
            tile::key(html, &tiles);
        });
        html.nest("div", &[("class", "whole")], |html| heading(html, &views, "Whole cluster", &tiles));
        for (name, tiles) in grouped(&tiles, |tile| tile.node.pool.as_ref()) {
            let name = name.map_or("No pool".into(), |name| format!("Pool {name}"));
            html.nest("details", &[("class", "pool"), ("open", "")], |html| {
                html.nest("summary", &[], |html| heading(html, &views, &name, &tiles));
                pool(html, &views, &zones, &tiles);
            });
        }
        match &comparison.before {
            Some(before) => {
                pending(html, " before", &before.pending);
                pending(html, " after", &comparison.after.pending);
            }
            None => pending(html, "", &comparison.after.pending),
        }
    });
}
