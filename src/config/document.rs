//! The configuration file's shape, its defaults and the rules on its top-level fields.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ConfigError, Extender, GoDuration, MAX_FILE_BYTES, require, strict};
use crate::model::{DEFAULT_SCHEDULER, Str};

pub(super) const API_VERSION: &str = "kubescheduler.config.k8s.io/v1";
const KIND: &str = "KubeSchedulerConfiguration";

/// A KubeSchedulerConfiguration as its file has it. [`Config::resolve`](super::Config::resolve) checks it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Document {
    api_version: String,
    kind: String,
    /// Checked and then ignored, since one thread decides.
    parallelism: i32,
    pub percentage_of_nodes_to_score: i32,
    pub pod_initial_backoff_seconds: i64,
    pub pod_max_backoff_seconds: i64,
    pub client_connection: ClientConnection,
    pub leader_election: LeaderElection,
    pub enable_profiling: bool,
    pub enable_contention_profiling: bool,
    pub delay_cache_until_active: bool,
    pub profiles: Vec<ProfileSpec>,
    pub extenders: Vec<Extender>,
}

/// How to reach the API server.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ClientConnection {
    pub kubeconfig: String,
    pub accept_content_types: String,
    pub content_type: String,
    /// Zero or less means no limit.
    pub qps: f32,
    pub burst: i32,
}

impl ClientConnection {
    /// As in client-go, the accepted types default to the content type, and that defaults to protobuf.
    pub(crate) fn allows_protobuf(&self) -> bool {
        let stated =
            [&self.accept_content_types, &self.content_type].into_iter().find(|types| !types.is_empty());
        stated.is_none_or(|types| types.contains("protobuf"))
    }
}

/// The Lease through which replicas agree on which of them schedules.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct LeaderElection {
    pub leader_elect: Option<bool>,
    pub lease_duration: GoDuration,
    pub renew_deadline: GoDuration,
    pub retry_period: GoDuration,
    pub resource_lock: String,
    pub resource_name: String,
    pub resource_namespace: String,
}

/// An entry of `profiles`, before defaults are applied.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ProfileSpec {
    pub scheduler_name: Option<Str>,
    pub percentage_of_nodes_to_score: Option<i32>,
    pub plugins: PluginsSpec,
    pub plugin_config: Vec<PluginConfig>,
}

/// A profile's departures from the default plugins, at each extension point or at all of them (`multiPoint`).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PluginsSpec {
    pub multi_point: Option<PointSpec>,
    pub pre_enqueue: Option<PointSpec>,
    pub queue_sort: Option<PointSpec>,
    pub pre_filter: Option<PointSpec>,
    pub filter: Option<PointSpec>,
    pub post_filter: Option<PointSpec>,
    pub pre_score: Option<PointSpec>,
    pub score: Option<PointSpec>,
    pub reserve: Option<PointSpec>,
    pub permit: Option<PointSpec>,
    pub pre_bind: Option<PointSpec>,
    pub bind: Option<PointSpec>,
    pub post_bind: Option<PointSpec>,
    pub placement_generate: Option<PointSpec>,
    pub placement_score: Option<PointSpec>,
    pub pod_group_post_filter: Option<PointSpec>,
}

/// The plugins to add and to remove at one point. `*` removes all the defaults.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PointSpec {
    pub enabled: Vec<PluginSpec>,
    pub disabled: Vec<PluginSpec>,
}

/// An entry of `enabled` or `disabled`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PluginSpec {
    pub name: String,
    pub weight: Option<i32>,
}

/// One plugin's arguments. Their shape depends on the plugin, so `args` decodes them later.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PluginConfig {
    pub name: String,
    pub args: Value,
}

impl Default for Document {
    fn default() -> Self {
        Self {
            api_version: API_VERSION.into(),
            kind: KIND.into(),
            parallelism: 16,
            percentage_of_nodes_to_score: 0,
            pod_initial_backoff_seconds: 1,
            pod_max_backoff_seconds: 10,
            client_connection: ClientConnection::default(),
            leader_election: LeaderElection::default(),
            enable_profiling: true,
            enable_contention_profiling: true,
            delay_cache_until_active: false,
            profiles: Vec::new(),
            extenders: Vec::new(),
        }
    }
}

/// Go cannot tell a zero from an absent field, so a zero means the default.
fn or_default<T: Default + PartialEq>(field: &mut T, default: impl Into<T>) {
    if *field == T::default() {
        *field = default.into();
    }
}

impl Document {
    /// Reads YAML or JSON.
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        require(text.len() <= MAX_FILE_BYTES, "", "the file is larger than 1 MiB")?;
        let options = serde_saphyr::options! { with_snippet: false };
        let mut documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options)
            .map_err(|error| ConfigError::new("", error.to_string()))?;
        documents.retain(|document| !document.is_null());
        require(
            documents.len() == 1,
            "",
            format!("expected one {KIND}, found {} documents", documents.len()),
        )?;
        let mut value = documents.remove(0);
        strict::drop_nulls(&mut value);
        for (field, expected) in [("apiVersion", API_VERSION), ("kind", KIND)] {
            require(
                value.get(field).is_some_and(|given| given == expected),
                field,
                format!("must be {expected}"),
            )?;
        }
        strict::decode(&value)
    }

    pub(super) fn fill_defaults(&mut self, default_name: &str) {
        if self.profiles.is_empty() {
            self.profiles.push(ProfileSpec::default());
        }
        if let [only] = &mut self.profiles[..] {
            only.scheduler_name.get_or_insert(default_name.into());
        }
        let election = &mut self.leader_election;
        election.leader_elect.get_or_insert(true);
        or_default(&mut election.lease_duration, GoDuration::seconds(15));
        or_default(&mut election.renew_deadline, GoDuration::seconds(10));
        or_default(&mut election.retry_period, GoDuration::seconds(2));
        or_default(&mut election.resource_lock, "leases");
        or_default(&mut election.resource_namespace, "kube-system");
        // A second scheduler must never contend for the first one's lease.
        let names: Vec<_> =
            self.profiles.iter().filter_map(|profile| profile.scheduler_name.as_deref()).collect();
        let is_upstream = default_name == DEFAULT_SCHEDULER || names.contains(&DEFAULT_SCHEDULER);
        let lease = match names.first() {
            Some(first) if !is_upstream => first,
            _ => "kube-scheduler",
        };
        or_default(&mut election.resource_name, lease);
    }

    pub(super) fn validate(&self) -> Result<(), ConfigError> {
        require(self.parallelism > 0, "parallelism", "must be greater than 0")?;
        let is_percentage = (0..=100).contains(&self.percentage_of_nodes_to_score);
        require(is_percentage, "percentageOfNodesToScore", "must be from 0 to 100")?;
        require(self.pod_initial_backoff_seconds > 0, "podInitialBackoffSeconds", "must be greater than 0")?;
        let is_ordered = self.pod_max_backoff_seconds >= self.pod_initial_backoff_seconds;
        require(is_ordered, "podMaxBackoffSeconds", "must be at least podInitialBackoffSeconds")?;
        require(self.client_connection.burst >= 0, "clientConnection.burst", "must not be negative")?;
        self.leader_election.validate().map_err(|error| error.under("leaderElection"))
    }
}

impl LeaderElection {
    pub(crate) fn is_enabled(&self) -> bool {
        self.leader_elect != Some(false)
    }

    fn validate(&self) -> Result<(), ConfigError> {
        if !self.is_enabled() {
            return Ok(());
        }
        require(self.resource_lock == "leases", "resourceLock", "must be \"leases\"")?;
        require(
            self.lease_duration > self.renew_deadline,
            "leaseDuration",
            "must be longer than renewDeadline",
        )?;
        let leaves_a_retry = self.renew_deadline.0 > self.retry_period.0.mul_f64(1.2);
        require(leaves_a_retry, "renewDeadline", "must be longer than 1.2 times retryPeriod")
    }
}
