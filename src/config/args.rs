//! Reads and checks the arguments of each plugin that takes any.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::document::{API_VERSION, PluginConfig};
use super::{ConfigError, Extender, GoDuration, require, strict};
use crate::model::{CPU, HOSTNAME_LABEL, MEMORY, NodeAffinity, SpreadSpec, Str, ZONE_LABEL, is_label_key};
use crate::plugins::{
    Curve, CurvePoint, FitArgs, MAX_TOPOLOGY_LEVELS, Plugin, PluginArgs, ScoredResource, Strategy,
};

/// Checks one plugin's `args`, and stores them. Given an empty map, it stores the defaults.
type Reader = fn(&Value, &mut PluginArgs) -> Result<(), ConfigError>;

const READERS: [(Plugin, Reader); 10] = [
    (Plugin::Coscheduling, read_coscheduling),
    (Plugin::DefaultPreemption, check_preemption),
    (Plugin::DynamicResources, read_dynamic_resources),
    (Plugin::InterPodAffinity, read_pod_affinity),
    (Plugin::NodeAffinity, read_added_affinity),
    (Plugin::NodeResourcesBalancedAllocation, read_balanced),
    (Plugin::NodeResourcesFit, read_fit),
    (Plugin::PodTopologySpread, read_spread),
    (Plugin::Queues, read_queues),
    (Plugin::VolumeBinding, read_volume_binding),
];

/// Declares structs in the shape of the file. They refuse unknown fields, and any field may be absent.
macro_rules! wire {
    ($($name:ident { $($field:ident: $kind:ty),* })+) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
        #[allow(dead_code, reason = "some fields are declared only to be accepted")]
        struct $name { $($field: $kind),* }
    )+};
}

wire! {
    Coscheduling {
        topology_levels: Vec<Str>, permit_waiting_time_seconds: Option<u32>, pod_group_backoff_seconds: Option<u32>,
        pod_group_reject_percentage: Option<u32>
    }
    Queues {
        use_default_queue: bool, min_runtime: Option<GoDuration>, hold_after: Option<GoDuration>,
        hold_timeout: Option<GoDuration>
    }
    Preemption { min_candidate_nodes_percentage: Option<i32>, min_candidate_nodes_absolute: Option<i32> }
    PodAffinity { hard_pod_affinity_weight: Option<i32>, ignore_preferred_terms_of_existing_pods: bool }
    Fit { ignored_resources: Vec<Str>, ignored_resource_groups: Vec<Str>, scoring_strategy: Option<Scoring> }
    Scoring { r#type: Option<Strategy>, resources: Vec<Resource>, requested_to_capacity_ratio: Option<Ratio> }
    Resource { name: Str, weight: i64 }
    Ratio { shape: Vec<ShapePoint> }
    ShapePoint { utilization: i64, score: i64 }
    Balanced { resources: Vec<Resource> }
    Spread { defaulting_type: Option<Defaulting>, default_constraints: Vec<Constraint> }
    Constraint {
        max_skew: i32, topology_key: Str, when_unsatisfiable: Str, label_selector: Option<IgnoredAny>,
        min_domains: Option<u32>, node_affinity_policy: Option<Str>, node_taints_policy: Option<Str>,
        match_label_keys: Vec<Str>
    }
    VolumeBinding { bind_timeout_seconds: Option<u32>, shape: Option<Vec<ShapePoint>> }
    DynamicResources { filter_timeout: GoDuration, binding_timeout: Option<GoDuration> }
    Added { added_affinity: Affinity }
    Affinity {
        required_during_scheduling_ignored_during_execution: Terms,
        preferred_during_scheduling_ignored_during_execution: Vec<Preference>
    }
    Terms { node_selector_terms: Vec<Term> }
    Preference { weight: i32, preference: Term }
    Term { match_expressions: Vec<Expression>, match_fields: Vec<Expression> }
    Expression { key: Str, operator: Str, values: Vec<Str> }
}

#[derive(PartialEq, Deserialize)]
enum Defaulting {
    System,
    List,
}

pub(super) fn resolve(configs: &[PluginConfig], extenders: &[Extender]) -> Result<PluginArgs, ConfigError> {
    let mut args = PluginArgs::default();
    for (_, read) in READERS {
        read(&Value::Object(Default::default()), &mut args)?;
    }
    for (index, PluginConfig { name, args: given }) in configs.iter().enumerate() {
        let field = format!("pluginConfig[{index}]");
        let is_first = configs[..index].iter().all(|other| other.name != *name);
        require(is_first, format!("{field}.name"), format!("{name} is configured twice"))?;
        // Upstream accepts arguments for a plugin that it does not have.
        if let Some(plugin) = Plugin::find(name)
            && !given.is_null()
        {
            read_args(plugin, given, &mut args).map_err(|error| error.under(&format!("{field}.args")))?;
        }
    }
    // The resources that extenders ask the scheduler to ignore replace the profile's own list, as upstream has it.
    let managed = extenders.iter().flat_map(|extender| &extender.managed_resources);
    let ignored: Vec<_> =
        managed.filter(|resource| resource.ignored_by_scheduler).map(|r| r.name.clone()).collect();
    if !ignored.is_empty() {
        args.fit.ignored_resources = ignored;
    }
    Ok(args)
}

fn read_args(plugin: Plugin, given: &Value, args: &mut PluginArgs) -> Result<(), ConfigError> {
    let given = without_type_meta(given, plugin.name())?;
    match READERS.iter().find(|(reader_of, _)| *reader_of == plugin) {
        Some((_, read)) => read(&given, args),
        None => Ok(()),
    }
}

/// The other fields are scheduler-plugins'. They tune how it holds room for part of a gang, which we never do.
fn read_coscheduling(given: &Value, args: &mut PluginArgs) -> Result<(), ConfigError> {
    let levels = strict::decode::<Coscheduling>(given)?.topology_levels;
    require(
        levels.len() <= MAX_TOPOLOGY_LEVELS,
        "topologyLevels",
        format!("may list {MAX_TOPOLOGY_LEVELS} at most"),
    )?;
    for (index, key) in levels.iter().enumerate() {
        let field = format!("topologyLevels[{index}]");
        require(is_label_key(key), &field, format!("{key:?} is not a label key"))?;
        require(!levels[..index].contains(key), &field, format!("{key} is listed twice"))?;
    }
    args.gangs.topology_levels = levels;
    Ok(())
}

fn read_queues(given: &Value, args: &mut PluginArgs) -> Result<(), ConfigError> {
    let wire: Queues = strict::decode(given)?;
    let timeout = wire.hold_timeout.unwrap_or(GoDuration::seconds(1800));
    args.queues.uses_default_queue = wire.use_default_queue;
    args.queues.min_runtime = wire.min_runtime.unwrap_or(GoDuration::seconds(30)).0;
    args.queues.hold_after = wire.hold_after.unwrap_or(GoDuration::seconds(60)).0;
    args.queues.hold_timeout = timeout.0;
    require(timeout >= GoDuration::seconds(1), "holdTimeout", "must be at least 1s")
}

fn read_dynamic_resources(given: &Value, args: &mut PluginArgs) -> Result<(), ConfigError> {
    let wire: DynamicResources = strict::decode(given)?;
    let timeout = wire.binding_timeout.unwrap_or(GoDuration::seconds(600));
    args.device_binding_timeout = timeout.0;
    require(timeout >= GoDuration::seconds(1), "bindingTimeout", "must be at least 1s")
}

fn read_pod_affinity(given: &Value, args: &mut PluginArgs) -> Result<(), ConfigError> {
    let wire: PodAffinity = strict::decode(given)?;
    args.hard_pod_affinity_weight = wire.hard_pod_affinity_weight.unwrap_or(1).into();
    args.ignores_existing_preferences = wire.ignore_preferred_terms_of_existing_pods;
    within(args.hard_pod_affinity_weight, 0, 100, "hardPodAffinityWeight")
}

fn read_volume_binding(given: &Value, args: &mut PluginArgs) -> Result<(), ConfigError> {
    /// The roomiest node wins.
    const DEFAULT_SHAPE: [ShapePoint; 2] =
        [ShapePoint { utilization: 0, score: 10 }, ShapePoint { utilization: 100, score: 0 }];
    let wire: VolumeBinding = strict::decode(given)?;
    let points = wire.shape.unwrap_or_default();
    args.storage_shape = curve(if points.is_empty() { &DEFAULT_SHAPE } else { &points }, "shape")?;
    args.volume_bind_timeout = GoDuration::seconds(wire.bind_timeout_seconds.unwrap_or(600).into()).0;
    Ok(())
}

/// Checks and removes the `apiVersion` and `kind` that arguments may carry.
fn without_type_meta(given: &Value, plugin: &str) -> Result<Value, ConfigError> {
    let mut fields = given.as_object().cloned().ok_or_else(|| ConfigError::new("", "must be a map"))?;
    for (field, expected) in [("apiVersion", API_VERSION.to_owned()), ("kind", format!("{plugin}Args"))] {
        require(
            fields.remove(field).is_none_or(|given| given == expected),
            field,
            format!("must be {expected}"),
        )?;
    }
    Ok(fields.into())
}

fn within(value: i64, low: i64, high: i64, field: impl Into<String>) -> Result<(), ConfigError> {
    require((low..=high).contains(&value), field, format!("must be from {low} to {high}, not {value}"))
}

/// These limit how many nodes upstream looks at. We look at them all, so the values are only checked.
fn check_preemption(given: &Value, _: &mut PluginArgs) -> Result<(), ConfigError> {
    let wire: Preemption = strict::decode(given)?;
    let percentage = wire.min_candidate_nodes_percentage.unwrap_or(10);
    let absolute = wire.min_candidate_nodes_absolute.unwrap_or(100);
    within(percentage.into(), 0, 100, "minCandidateNodesPercentage")?;
    require(absolute >= 0, "minCandidateNodesAbsolute", "must not be negative")?;
    require(
        percentage > 0 || absolute > 0,
        "minCandidateNodesAbsolute",
        "cannot be 0 when the percentage is 0",
    )
}

/// No resources means CPU and memory, and no weight means 1.
fn weighted(resources: Vec<Resource>) -> Vec<ScoredResource> {
    if resources.is_empty() {
        return [CPU, MEMORY].map(|name| ScoredResource { name: name.into(), weight: 1 }).into();
    }
    let scored =
        |Resource { name, weight }| ScoredResource { name, weight: if weight == 0 { 1 } else { weight } };
    resources.into_iter().map(scored).collect()
}

fn read_fit(given: &Value, args: &mut PluginArgs) -> Result<(), ConfigError> {
    let wire: Fit = strict::decode(given)?;
    for (index, name) in wire.ignored_resources.iter().enumerate() {
        require(is_label_key(name), format!("ignoredResources[{index}]"), "is not a resource name")?;
    }
    for (index, group) in wire.ignored_resource_groups.iter().enumerate() {
        let is_group = is_label_key(group) && !group.contains('/');
        require(is_group, format!("ignoredResourceGroups[{index}]"), "must be a name without a slash")?;
    }
    let scoring =
        wire.scoring_strategy.unwrap_or(Scoring { r#type: Some(Strategy::default()), ..Scoring::default() });
    let strategy = scoring.r#type.ok_or_else(|| ConfigError::new("scoringStrategy.type", "is required"))?;
    let resources = weighted(scoring.resources);
    for (index, ScoredResource { weight, .. }) in resources.iter().enumerate() {
        within(*weight, 1, 100, format!("scoringStrategy.resources[{index}].weight"))?;
    }
    let field = "scoringStrategy.requestedToCapacityRatio.shape";
    let needs_shape =
        strategy == Strategy::RequestedToCapacityRatio || scoring.requested_to_capacity_ratio.is_some();
    let points = scoring.requested_to_capacity_ratio.unwrap_or_default().shape;
    require(!needs_shape || !points.is_empty(), field, "needs at least one point")?;
    let shape = curve(&points, field)?;
    let (ignored_resources, ignored_groups) = (wire.ignored_resources, wire.ignored_resource_groups);
    args.fit = FitArgs { ignored_resources, ignored_groups, strategy, resources, shape };
    Ok(())
}

/// Checks a scoring curve, and scales its scores from 10 to 100.
fn curve(points: &[ShapePoint], field: &str) -> Result<Curve, ConfigError> {
    require(points.is_sorted_by(|a, b| a.utilization < b.utilization), field, "utilization must increase")?;
    for (index, point) in points.iter().enumerate() {
        within(point.utilization, 0, 100, format!("{field}[{index}].utilization"))?;
        within(point.score, 0, 10, format!("{field}[{index}].score"))?;
    }
    let scaled = |point: &ShapePoint| CurvePoint { utilization: point.utilization, score: point.score * 10 };
    Ok(Curve { points: points.iter().map(scaled).collect() })
}

fn read_balanced(given: &Value, args: &mut PluginArgs) -> Result<(), ConfigError> {
    let wire: Balanced = strict::decode(given)?;
    let mut names = Vec::new();
    for (index, ScoredResource { name, weight }) in weighted(wire.resources).into_iter().enumerate() {
        require(weight == 1, format!("resources[{index}].weight"), "must be 1")?;
        require(
            !names.contains(&name),
            format!("resources[{index}].name"),
            format!("{name} is listed twice"),
        )?;
        names.push(name);
    }
    args.balanced_resources = names;
    Ok(())
}

fn read_added_affinity(given: &Value, args: &mut PluginArgs) -> Result<(), ConfigError> {
    // The model's decoder passes over unknown fields, so a strict one reads the same value first.
    strict::decode::<Added>(given)?;
    let Some(added) = given.get("addedAffinity") else { return Ok(()) };
    let affinity: NodeAffinity = strict::decode(added)?;
    let required = affinity.required.iter().flat_map(|required| &required.terms);
    for term in required.chain(affinity.preferred.iter().map(|term| &term.preference)) {
        let is_empty = term.labels.is_empty() && term.fields.is_empty();
        let shown: Vec<_> = term.labels.iter().chain(&term.fields).map(ToString::to_string).collect();
        require(
            term.can_match || is_empty,
            "addedAffinity",
            format!("{:?} is not a valid term", shown.join(",")),
        )?;
    }
    args.added_affinity = affinity;
    Ok(())
}

fn read_spread(given: &Value, args: &mut PluginArgs) -> Result<(), ConfigError> {
    let wire: Spread = strict::decode(given)?;
    args.is_system_spread = wire.defaulting_type != Some(Defaulting::List);
    if args.is_system_spread {
        require(
            wire.default_constraints.is_empty(),
            "defaultingType",
            "must be List when there are defaultConstraints",
        )?;
        let soft = |(key, max_skew): (&str, i32)| SpreadSpec {
            max_skew,
            topology_key: key.into(),
            when_unsatisfiable: "ScheduleAnyway".into(),
            ..SpreadSpec::default()
        };
        args.default_spread = [(HOSTNAME_LABEL, 3), (ZONE_LABEL, 5)].map(soft).into();
        return Ok(());
    }
    let mut specs: Vec<SpreadSpec> = Vec::new();
    for (index, given) in wire.default_constraints.into_iter().enumerate() {
        let field = |name: &str| format!("defaultConstraints[{index}].{name}");
        require(given.max_skew > 0, field("maxSkew"), "must be greater than 0")?;
        require(is_label_key(&given.topology_key), field("topologyKey"), "must be a label key")?;
        let is_known = matches!(given.when_unsatisfiable.as_str(), "DoNotSchedule" | "ScheduleAnyway");
        require(is_known, field("whenUnsatisfiable"), "must be DoNotSchedule or ScheduleAnyway")?;
        require(
            given.label_selector.is_none(),
            field("labelSelector"),
            "must be absent: each pod supplies its own",
        )?;
        let Constraint {
            max_skew,
            topology_key,
            when_unsatisfiable,
            min_domains,
            node_affinity_policy,
            node_taints_policy,
            ..
        } = given;
        let is_new = specs
            .iter()
            .all(|s| (&s.topology_key, &s.when_unsatisfiable) != (&topology_key, &when_unsatisfiable));
        require(is_new, field("topologyKey"), "repeats an earlier constraint")?;
        specs.push(SpreadSpec {
            max_skew,
            topology_key,
            when_unsatisfiable,
            min_domains,
            node_affinity_policy,
            node_taints_policy,
            ..SpreadSpec::default()
        });
    }
    args.default_spread = specs;
    Ok(())
}
