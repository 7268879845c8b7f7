//! One scheduler name, with the plugins that run for it at each extension point.

use super::document::{PluginSpec, PluginsSpec, PointSpec, ProfileSpec};
use super::{ConfigError, Document, Plugin, PluginArgs, PluginSet, Point, require};
use crate::model::{Str, did_you_mean};

#[derive(Clone, Debug)]
pub struct Profile {
    pub name: Str,
    pub args: PluginArgs,
    percentage_of_nodes: usize,
    /// Indexed by `Point`.
    points: Vec<(Vec<Plugin>, PluginSet)>,
    /// Indexed by `Plugin`; 0 for one that does not score.
    weights: Vec<i64>,
}

type Weighted = Vec<(Plugin, i32)>;

fn points(spec: &PluginsSpec) -> [(Point, &'static str, &Option<PointSpec>); 12] {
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
    ]
}

fn enabled(spec: &Option<PointSpec>, field: &str, point: Option<Point>) -> Result<Weighted, ConfigError> {
    let mut plugins = Weighted::new();
    for (index, PluginSpec { name, weight }) in spec.iter().flat_map(|spec| &spec.enabled).enumerate() {
        let fail = |cause: String| ConfigError::new(format!("plugins.{field}.enabled[{index}].name"), cause);
        let hint = || did_you_mean(name, Plugin::ALL.iter().map(|plugin| plugin.name()));
        let plugin =
            Plugin::find(name).ok_or_else(|| fail(format!("there is no plugin {name:?}{}", hint())))?;
        if point.is_some_and(|point| !plugin.implements(point)) {
            return Err(fail(format!("{name} does not implement {field}")));
        }
        if plugins.iter().any(|(known, _)| *known == plugin) {
            return Err(fail(format!("{name} is enabled twice")));
        }
        plugins.push((plugin, weight.unwrap_or(0)));
    }
    Ok(plugins)
}

fn is_disabled(spec: &Option<PointSpec>, plugin: Plugin) -> bool {
    spec.iter().flat_map(|spec| &spec.disabled).any(|entry| entry.name == "*" || entry.name == plugin.name())
}

/// The surviving defaults, each replaced in place if it is listed, then the other listed plugins.
fn multi_point(spec: &Option<PointSpec>) -> Result<Weighted, ConfigError> {
    let defaults = Plugin::ALL.iter().filter(|plugin| !is_disabled(spec, **plugin));
    let mut plugins: Weighted = defaults.map(|plugin| (*plugin, plugin.default_weight())).collect();
    for entry in enabled(spec, "multiPoint", None)? {
        match plugins.iter_mut().find(|(plugin, _)| *plugin == entry.0) {
            Some(default) => *default = entry,
            None => plugins.push(entry),
        }
    }
    Ok(plugins)
}

impl Profile {
    pub(super) fn resolve(spec: &ProfileSpec, document: &Document) -> Result<Self, ConfigError> {
        let name = spec.scheduler_name.clone().unwrap_or_default();
        require(!name.is_empty(), "schedulerName", "is required")?;
        let percentage = spec.percentage_of_nodes_to_score.unwrap_or(document.percentage_of_nodes_to_score);
        require((0..=100).contains(&percentage), "percentageOfNodesToScore", "must be from 0 to 100")?;
        let mut profile = Self {
            name,
            args: PluginArgs::resolve(&spec.plugin_config, &document.extenders)?,
            percentage_of_nodes: percentage as usize,
            points: Vec::new(),
            weights: vec![0; Plugin::ALL.len()],
        };
        let shared = multi_point(&spec.plugins.multi_point)?;
        for (point, field, own_spec) in points(&spec.plugins) {
            let own = enabled(own_spec, field, Some(point))?;
            let inherited = shared
                .iter()
                .filter(|(plugin, _)| plugin.implements(point) && !is_disabled(own_spec, *plugin));
            let inherited: Weighted = inherited.copied().collect();
            let is_in = |list: &Weighted, plugin| list.iter().any(|(known, _)| *known == plugin);
            let (overrides, extras): (Weighted, Weighted) =
                own.iter().partition(|(plugin, _)| is_in(&inherited, *plugin));
            let rest = inherited.into_iter().filter(|(plugin, _)| !is_in(&own, *plugin));
            let ordered: Weighted = overrides.into_iter().chain(rest).chain(extras).collect();
            for (plugin, weight) in ordered.iter().filter(|_| point == Point::Score) {
                profile.weights[*plugin as usize] = if *weight == 0 { 1 } else { (*weight).into() };
            }
            let plugins: Vec<_> = ordered.into_iter().map(|(plugin, _)| plugin).collect();
            let set = PluginSet::of(&plugins);
            profile.points.push((plugins, set));
        }
        require(
            !profile.at(Point::QueueSort).is_empty(),
            "plugins.queueSort",
            "PrioritySort must be enabled",
        )?;
        require(!profile.at(Point::Bind).is_empty(), "plugins.bind", "DefaultBinder must be enabled")?;
        Ok(profile)
    }

    /// The plugins that run at a point, in order.
    pub fn at(&self, point: Point) -> &[Plugin] {
        &self.points[point as usize].0
    }

    pub fn runs(&self, point: Point, plugin: Plugin) -> bool {
        self.points[point as usize].1.contains(plugin)
    }

    pub fn weight(&self, plugin: Plugin) -> i64 {
        self.weights[plugin as usize]
    }

    /// How many feasible nodes an extender is sent.
    pub fn sample_size(&self, nodes: usize) -> usize {
        let adaptive = 50usize.saturating_sub(nodes / 125).max(5);
        let percentage = if self.percentage_of_nodes == 0 { adaptive } else { self.percentage_of_nodes };
        (nodes * percentage / 100).max(100)
    }
}
