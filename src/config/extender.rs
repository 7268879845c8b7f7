//! Settings for scheduler extenders.

use serde::{Deserialize, Serialize};

use super::{ConfigError, GoDuration, require};
use crate::model::{Pod, Str, is_extended};

/// A web service that has a say in scheduling. It is called only for the verbs that it names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Extender {
    pub url_prefix: String,
    pub filter_verb: String,
    pub prioritize_verb: String,
    pub preempt_verb: String,
    pub bind_verb: String,
    pub weight: i64,
    #[serde(rename = "enableHTTPS")]
    pub enable_https: bool,
    pub tls_config: Option<ExtenderTls>,
    pub http_timeout: GoDuration,
    /// It is sent the names of nodes, and not whole Node objects.
    pub node_cache_capable: bool,
    pub managed_resources: Vec<ManagedResource>,
    /// Scheduling goes on without it when a call fails.
    pub ignorable: bool,
}

/// How to trust an extender and prove who we are to it. Data in the file wins over a path.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ExtenderTls {
    pub insecure: bool,
    pub server_name: Option<String>,
    pub cert_file: Option<String>,
    pub key_file: Option<String>,
    pub ca_file: Option<String>,
    pub cert_data: Option<String>,
    pub key_data: Option<String>,
    pub ca_data: Option<String>,
}

impl std::fmt::Debug for ExtenderTls {
    // It may hold a private key.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ExtenderTls").finish_non_exhaustive()
    }
}

/// An extended resource that calls an extender in. With none, it is called for every pod.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ManagedResource {
    pub name: Str,
    pub ignored_by_scheduler: bool,
}

impl Extender {
    /// Whether the extender is called for this pending pod. Naming a managed resource is enough, even to ask for none.
    pub fn wants(&self, pod: &Pod) -> bool {
        let is_used = |name: &Str| {
            pod.demand.requests.get(name) > 0
                || pod.limits.get(name) > 0
                || pod.pending.as_ref().is_some_and(|pending| pending.zero_resources.contains(name))
        };
        self.managed_resources.is_empty()
            || self.managed_resources.iter().any(|resource| is_used(&resource.name))
    }

    pub(crate) fn judges_nodes(&self) -> bool {
        !self.filter_verb.is_empty() || !self.prioritize_verb.is_empty()
    }
}

pub(super) fn validate(extenders: &[Extender]) -> Result<(), ConfigError> {
    let mut managed = Vec::new();
    for (index, extender) in extenders.iter().enumerate() {
        let has_weight = extender.prioritize_verb.is_empty() || extender.weight > 0;
        require(
            has_weight,
            format!("extenders[{index}].weight"),
            "must be greater than 0 with a prioritizeVerb",
        )?;
        for (position, ManagedResource { name, .. }) in extender.managed_resources.iter().enumerate() {
            let field = format!("extenders[{index}].managedResources[{position}].name");
            require(is_extended(name), &field, format!("{name:?} is not an extended resource"))?;
            require(!managed.contains(&name), field, format!("{name:?} is managed twice"))?;
            managed.push(name);
        }
    }
    let binders = extenders.iter().filter(|extender| !extender.bind_verb.is_empty()).count();
    require(binders <= 1, "extenders", "only one may have a bindVerb")
}
