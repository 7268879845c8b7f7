//! Works out which plugins run at each point of a profile, from the defaults and the profile's `plugins`.

use super::document::{PluginSpec, PluginsSpec, PointSpec, ProfileSpec};
use super::{ConfigError, Document, args, require};
use crate::model::did_you_mean;
use crate::plugins::{Enabled, Plugin, Point, Profile};

/// A plugin as a list of the configuration has it.
#[derive(Clone, Copy)]
struct Listed {
    plugin: Plugin,
    /// 0 if the list gives none.
    weight: i32,
}

fn is_in(list: &[Listed], plugin: Plugin) -> bool {
    list.iter().any(|listed| listed.plugin == plugin)
}

/// Each point, with its field's name and value.
fn points(spec: &PluginsSpec) -> [(Point, &'static str, &Option<PointSpec>); 15] {
    [
        (Point::PreEnqueue, "preEnqueue", &spec.pre_enqueue),
        (Point::QueueSort, "queueSort", &spec.queue_sort),
        (Point::PreFilter, "preFilter", &spec.pre_filter),
        (Point::Filter, "filter", &spec.filter),
        (Point::PostFilter, "postFilter", &spec.post_filter),
        (Point::PreScore, "preScore", &spec.pre_score),
        (Point::Score, "score", &spec.score),
        (Point::Reserve, "reserve", &spec.reserve),
        (Point::Permit, "permit", &spec.permit),
        (Point::PreBind, "preBind", &spec.pre_bind),
        (Point::Bind, "bind", &spec.bind),
        (Point::PostBind, "postBind", &spec.post_bind),
        (Point::PlacementGenerate, "placementGenerate", &spec.placement_generate),
        (Point::PlacementScore, "placementScore", &spec.placement_score),
        (Point::PodGroupPostFilter, "podGroupPostFilter", &spec.pod_group_post_filter),
    ]
}

/// Reads the `enabled` list of one field. `point` is `None` for `multiPoint`, where any plugin may be listed.
fn enabled(spec: &Option<PointSpec>, field: &str, point: Option<Point>) -> Result<Vec<Listed>, ConfigError> {
    let mut list = Vec::new();
    for (index, PluginSpec { name, weight }) in spec.iter().flat_map(|spec| &spec.enabled).enumerate() {
        let fail = |cause: String| ConfigError::new(format!("plugins.{field}.enabled[{index}].name"), cause);
        let Some(plugin) = Plugin::find(name) else {
            let hint = did_you_mean(name, Plugin::in_profiles().map(Plugin::name));
            return Err(fail(format!("there is no plugin {name:?}{hint}")));
        };
        if point.is_some_and(|point| !plugin.declaration().implements(point)) {
            return Err(fail(format!("{name} does not implement {field}")));
        }
        if is_in(&list, plugin) {
            return Err(fail(format!("{name} is enabled twice")));
        }
        list.push(Listed { plugin, weight: weight.unwrap_or(0) });
    }
    Ok(list)
}

fn is_disabled(spec: &Option<PointSpec>, plugin: Plugin) -> bool {
    spec.iter().flat_map(|spec| &spec.disabled).any(|entry| entry.name == "*" || entry.name == plugin.name())
}

/// The plugins that run wherever they can: the defaults that are not disabled, and then the others that are
/// enabled. A default that is enabled again keeps its place, and takes the new weight.
fn multi_point(spec: &Option<PointSpec>) -> Result<Vec<Listed>, ConfigError> {
    let mut list = Vec::new();
    for plugin in Plugin::ALL.iter().copied() {
        let declaration = plugin.declaration();
        let is_default = match declaration.enabled {
            Enabled::ByDefault | Enabled::WithGate(_) => true,
            Enabled::OnRequest | Enabled::OutsideProfiles => false,
        };
        if is_default && !is_disabled(spec, plugin) {
            let weight = declaration.score.as_ref().map_or(0, |scoring| scoring.default_weight);
            list.push(Listed { plugin, weight });
        }
    }
    for entry in enabled(spec, "multiPoint", None)? {
        match list.iter_mut().find(|listed| listed.plugin == entry.plugin) {
            Some(default) => *default = entry,
            None => list.push(entry),
        }
    }
    Ok(list)
}

/// The plugins at one point, in kube-scheduler's order: those that both lists have, then those that only
/// `multiPoint` has, and then those that only the point's own list has.
fn merge(own: &[Listed], inherited: &[Listed]) -> Vec<Listed> {
    let in_both = own.iter().filter(|listed| is_in(inherited, listed.plugin));
    let only_inherited = inherited.iter().filter(|listed| !is_in(own, listed.plugin));
    let only_own = own.iter().filter(|listed| !is_in(inherited, listed.plugin));
    in_both.chain(only_inherited).chain(only_own).copied().collect()
}

pub(super) fn resolve(spec: &ProfileSpec, document: &Document) -> Result<Profile, ConfigError> {
    let name = spec.scheduler_name.clone().unwrap_or_default();
    require(!name.is_empty(), "schedulerName", "is required")?;
    let percentage = spec.percentage_of_nodes_to_score.unwrap_or(document.percentage_of_nodes_to_score);
    require((0..=100).contains(&percentage), "percentageOfNodesToScore", "must be from 0 to 100")?;
    let mut args = args::resolve(&spec.plugin_config, &document.extenders)?;
    args.gangs.is_disabled = is_disabled(&spec.plugins.multi_point, Plugin::Coscheduling);
    args.queues.is_disabled = is_disabled(&spec.plugins.multi_point, Plugin::Queues);
    let mut profile = Profile::new(name, args, percentage as usize);
    let everywhere = multi_point(&spec.plugins.multi_point)?;
    for (point, field, own_spec) in points(&spec.plugins) {
        let own = enabled(own_spec, field, Some(point))?;
        let mut inherited = everywhere.clone();
        inherited.retain(|Listed { plugin, .. }| {
            plugin.declaration().implements(point) && !is_disabled(own_spec, *plugin)
        });
        for Listed { plugin, weight } in merge(&own, &inherited) {
            profile.enable(point, plugin, if weight == 0 { 1 } else { weight.into() });
        }
    }
    require(!profile.at(Point::QueueSort).is_empty(), "plugins.queueSort", "PrioritySort must be enabled")?;
    require(!profile.at(Point::Bind).is_empty(), "plugins.bind", "DefaultBinder must be enabled")?;
    Ok(profile)
}
