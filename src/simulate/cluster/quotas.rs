//! ResourceQuotas: what each has given out, and which creations it refuses.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::{Cluster, Member};
use crate::model::{
    CPU, EPHEMERAL_STORAGE, Key, MEMORY, Operator, Pod, Quantity, Requirement, Str, VolumeClaim,
    format_amount,
};
use crate::simulate::admission::Fault;
use crate::simulate::facts::PodFacts;
use crate::simulate::inventory::Manifest;
use crate::simulate::{Code, Doubt, Trouble, entries, items, text};

/// What one of a quota's limits adds up.
#[derive(Clone, PartialEq)]
enum Measure {
    Pods,
    /// `count/pods`, which also counts a pod that is stuck terminating.
    PodObjects,
    Requests(Str),
    Limits(Str),
    /// The next two count the claims of one class, or of all.
    Claims(Option<Str>),
    Storage(Option<Str>),
}

impl Measure {
    /// `None` for a limit that is not simulated, such as one on the number of Services.
    fn named(name: &str) -> Option<Self> {
        let (class, name) = match name.split_once(".storageclass.storage.k8s.io/") {
            Some((class, name)) => (Some(class.into()), name),
            None => (None, name),
        };
        Some(match name {
            "pods" => Self::Pods,
            "count/pods" => Self::PodObjects,
            "persistentvolumeclaims" | "count/persistentvolumeclaims" => Self::Claims(class),
            "requests.storage" => Self::Storage(class),
            CPU | MEMORY | EPHEMERAL_STORAGE => Self::Requests(name.into()),
            _ if name.starts_with("hugepages-") => Self::Requests(name.into()),
            _ => match name.split_once('.')? {
                ("requests", resource) => Self::Requests(resource.into()),
                ("limits", resource @ (CPU | MEMORY | EPHEMERAL_STORAGE)) => Self::Limits(resource.into()),
                _ => return None,
            },
        })
    }

    /// The resource whose unit it has.
    fn resource(&self) -> &str {
        match self {
            Self::Requests(resource) | Self::Limits(resource) => resource,
            Self::Storage(_) => "storage",
            Self::Pods | Self::PodObjects | Self::Claims(_) => "",
        }
    }

    fn of_pod(&self, pod: &Pod) -> i64 {
        match self {
            Self::Pods | Self::PodObjects => 1,
            Self::Requests(resource) => pod.demand.requests.get(resource),
            Self::Limits(resource) => pod.limits.get(resource),
            Self::Claims(_) | Self::Storage(_) => 0,
        }
    }

    fn of_claim(&self, claim: &VolumeClaim) -> i64 {
        let is_of = |class: &Option<Str>| class.as_ref().is_none_or(|class| *class == claim.flavor.class);
        match self {
            Self::Claims(class) if is_of(class) => 1,
            Self::Storage(class) if is_of(class) => claim.bytes,
            _ => 0,
        }
    }
}

#[derive(Clone)]
struct Limit {
    name: Str,
    measure: Measure,
    hard: i64,
    /// What the cluster said was used. It may know of pods and claims that the input does not show.
    stated_use: Option<i64>,
}

#[derive(Clone)]
pub(super) struct Quota {
    key: Key,
    limits: Vec<Limit>,
    /// A pod must be in all of these. The key is the scope's name.
    scopes: Vec<Requirement>,
    not_simulated: Vec<Str>,
}

impl Quota {
    fn read(key: &Key, object: &Value) -> Result<Self, Fault> {
        let spec = &object["spec"];
        let mut quota =
            Self { key: key.clone(), limits: Vec::new(), scopes: Vec::new(), not_simulated: Vec::new() };
        for (name, hard) in entries(&spec["hard"]) {
            let hard = Quantity::deserialize(hard)
                .map_err(|error| Fault::new(format!("spec.hard.{name}"), error.to_string()))?;
            let Some(measure) = Measure::named(name) else {
                quota.not_simulated.push(name.into());
                continue;
            };
            let amount = |quantity: Quantity| {
                if measure.resource() == CPU { quantity.milli() } else { quantity.whole() }
            };
            let stated_use = Quantity::deserialize(&object["status"]["used"][name]).ok().map(amount);
            quota.limits.push(Limit { name: name.into(), hard: amount(hard), stated_use, measure });
        }
        for scope in items(&spec["scopes"]) {
            quota.scopes.push(Requirement {
                key: text(scope).into(),
                operator: Operator::Exists,
                values: Vec::new(),
            });
        }
        for scope in items(&spec["scopeSelector"]["matchExpressions"]) {
            let read = Requirement::deserialize(scope)
                .map_err(|error| Fault::new("spec.scopeSelector", error.to_string()))?;
            quota.scopes.push(Requirement { key: text(&scope["scopeName"]).into(), ..read });
        }
        if quota.scopes.iter().any(|scope| scope.key == "VolumeAttributesClass") {
            quota.not_simulated.extend(quota.limits.drain(..).map(|limit| limit.name));
        }
        Ok(quota)
    }

    fn covers(&self, pod: &Pod, facts: &PodFacts) -> bool {
        let is_best_effort = [&pod.demand.requests, &*pod.limits]
            .iter()
            .all(|amounts| amounts.cpu == 0 && amounts.memory == 0);
        self.scopes.iter().all(|scope| match scope.key.as_str() {
            "Terminating" => facts.has_deadline,
            "NotTerminating" => !facts.has_deadline,
            "BestEffort" => is_best_effort,
            "NotBestEffort" => !is_best_effort,
            "PriorityClass" => scope.admits(Some(&facts.priority_class).filter(|class| !class.is_empty())),
            "CrossNamespacePodAffinity" => facts.has_cross_namespace_affinity,
            _ => false,
        })
    }

    /// A quota on CPU or memory refuses a pod that does not say how much it takes.
    fn require_statements(&self, facts: &PodFacts) -> Result<(), Trouble> {
        for limit in &self.limits {
            let field = match &limit.measure {
                Measure::Requests(resource) => ("requests", resource.as_str()),
                Measure::Limits(resource) => ("limits", resource.as_str()),
                _ => continue,
            };
            if let Some((name, container)) =
                facts.unstated.iter().find(|(name, _)| name.split_once('.') == Some(field))
            {
                let cause = format!(
                    "quota {} limits {}, which container {container:?} does not state",
                    self.key, limit.name
                );
                return Err(Trouble::new(Code::Quota, cause)
                    .with_fix(format!("set {name}, or add a LimitRange with a default")));
            }
        }
        Ok(())
    }

    /// A limit that is already exceeded refuses only what would add to it.
    fn require_room(
        &self,
        used: &[i64],
        noun: &str,
        amount: impl Fn(&Measure) -> i64,
    ) -> Result<(), Trouble> {
        for (limit, used) in self.limits.iter().zip(used) {
            let (more, name) = (amount(&limit.measure), &limit.name);
            if more > 0 && used.saturating_add(more) > limit.hard {
                let [hard, used, more] =
                    [limit.hard, *used, more].map(|n| format_amount(limit.measure.resource(), n));
                let cause = format!(
                    "quota {} allows {name}={hard}, of which {used} is used, and a {noun} needs {more}",
                    self.key
                );
                return Err(Trouble::new(Code::Quota, cause)
                    .with_fix(format!("raise {name} in that quota, or ask for less")));
            }
        }
        Ok(())
    }

    fn charge(&self, used: &mut [i64], by: i64, amount: impl Fn(&Measure) -> i64) {
        for (limit, used) in self.limits.iter().zip(used) {
            *used = used.saturating_add(by * amount(&limit.measure));
        }
    }

    fn charge_for_pod(&self, used: &mut [i64], member: &Member, by: i64) {
        // The quota controller stops counting a pod once its grace period has run out.
        let is_overdue = member.pod.is_terminating && member.is_stranded;
        if self.covers(&member.pod, &member.facts) {
            self.charge(used, by, |measure| {
                if is_overdue && *measure != Measure::PodObjects { 0 } else { measure.of_pod(&member.pod) }
            });
        }
    }

    fn charge_for_claim(&self, used: &mut [i64], claim: &VolumeClaim, by: i64) {
        if self.scopes.is_empty() {
            self.charge(used, by, |measure| measure.of_claim(claim));
        }
    }
}

impl Cluster {
    fn quotas_in(&self, namespace: &str) -> impl Iterator<Item = (&Quota, &[i64])> {
        let quotas = self.rules.quotas.get(namespace).into_iter().flatten();
        quotas.filter_map(|quota| Some((quota, self.books.quota_used.get(&quota.key)?.as_slice())))
    }

    pub(crate) fn has_quotas(&self, namespace: &str) -> bool {
        self.rules.quotas.contains_key(namespace)
    }

    /// Adds or replaces a quota. Call [`count_quotas`](Self::count_quotas) before anything is admitted.
    pub(super) fn set_quota(&mut self, manifest: &Manifest) -> Result<(), Fault> {
        let mut quota = Quota::read(&manifest.key, &manifest.value)?;
        let quotas = Arc::make_mut(&mut self.rules).quotas.entry(quota.key.namespace.clone()).or_default();
        if let Some(at) = quotas.iter().position(|old| old.key == quota.key) {
            let old = quotas.remove(at);
            let used = self.books.quota_used.remove(&old.key).unwrap_or_default();
            for limit in quota.limits.iter_mut().filter(|_| old.scopes == quota.scopes) {
                if let Some(at) = old.limits.iter().position(|known| known.measure == limit.measure) {
                    limit.stated_use =
                        limit.stated_use.or(used.get(at).copied()).or(old.limits[at].stated_use);
                }
            }
        }
        quotas.push(quota);
        Ok(())
    }

    /// Works out the use of each quota that has not been counted yet.
    pub(super) fn count_quotas(&mut self) {
        let (rules, books) = (Arc::clone(&self.rules), self.books.clone());
        let is_new = |quota: &&Quota| books.quota_used.get(&quota.key).is_none();
        let new_in = |namespace: &str| rules.quotas.get(namespace).into_iter().flatten().filter(is_new);
        let all_new: Vec<_> = rules.quotas.values().flatten().filter(is_new).collect();
        if all_new.is_empty() {
            return;
        }
        let ledger = &mut self.books.quota_used;
        for quota in &all_new {
            ledger.insert(quota.key.clone(), vec![0; quota.limits.len()]);
        }
        for member in books.pods.values() {
            for quota in new_in(&member.pod.key.namespace) {
                quota.charge_for_pod(ledger.get_or_insert_with(quota.key.clone(), Vec::new), member, 1);
            }
        }
        for claim in self.engine.state().storage.claims.values() {
            for quota in new_in(&claim.key.namespace) {
                quota.charge_for_claim(ledger.get_or_insert_with(quota.key.clone(), Vec::new), claim, 1);
            }
        }
        for quota in all_new {
            for (limit, used) in
                quota.limits.iter().zip(ledger.get_or_insert_with(quota.key.clone(), Vec::new))
            {
                *used = limit.stated_use.unwrap_or(0).max(*used);
            }
        }
    }

    pub(super) fn charge_for_pod(&mut self, member: &Member, by: i64) {
        for quota in self.rules.quotas.get(&member.pod.key.namespace).into_iter().flatten() {
            if let Some(used) = self.books.quota_used.get_mut(&quota.key) {
                quota.charge_for_pod(used, member, by);
            }
        }
    }

    pub(super) fn charge_for_claim(&mut self, claim: &VolumeClaim, by: i64) {
        for quota in self.rules.quotas.get(&claim.key.namespace).into_iter().flatten() {
            if let Some(used) = self.books.quota_used.get_mut(&quota.key) {
                quota.charge_for_claim(used, claim, by);
            }
        }
    }

    /// Why a quota would refuse to let the pod be created, if one would.
    pub(crate) fn admit_to_quotas(&self, pod: &Pod, facts: &PodFacts) -> Result<(), Trouble> {
        for (quota, used) in self.quotas_in(&pod.key.namespace).filter(|(quota, _)| quota.covers(pod, facts))
        {
            quota.require_statements(facts)?;
            quota.require_room(used, "pod", |measure| measure.of_pod(pod))?;
        }
        Ok(())
    }

    pub(super) fn admit_claim_to_quotas(&self, claim: &VolumeClaim) -> Result<(), Trouble> {
        for (quota, used) in self.quotas_in(&claim.key.namespace).filter(|(quota, _)| quota.scopes.is_empty())
        {
            quota.require_room(used, "claim", |measure| measure.of_claim(claim))?;
        }
        Ok(())
    }

    /// Says what the namespace's quotas could refuse without the simulation noticing. Call it for a manifest.
    pub(super) fn warn_of_quotas(&mut self, namespace: &str) {
        let mut warnings = Vec::new();
        for (quota, used) in self.quotas_in(namespace) {
            if !quota.not_simulated.is_empty() {
                let (key, names) = (&quota.key, quota.not_simulated.join(", "));
                warnings.push(
                    Doubt::NotSimulated
                        .about(format!("Quota {key} also limits {names}, which is not simulated.")),
                );
            }
            for (limit, _) in quota.limits.iter().zip(used).filter(|(limit, used)| **used > limit.hard) {
                let (key, name) = (&quota.key, &limit.name);
                warnings.push(Doubt::OverQuota.about(format!(
                    "Quota {key} is over its limit on {name}, so a pod that goes may not be replaced."
                )));
            }
        }
        self.warnings.extend(warnings);
    }
}
