//! Leader election on a Lease, by client-go's rules, so that it can share one with kube-scheduler.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};

use super::paths::{collection, escape};
use super::writes::micro_time;
use super::{Api, ApiError, Complaints, Fence, clock, hostname};
use crate::config::LeaderElection;

pub struct Elector {
    api: Api,
    settings: LeaderElection,
    fence: Arc<Fence>,
    complaints: Arc<Complaints>,
    identity: String,
    /// The lease as last seen, and when it was first seen so. Clocks differ, so its own times are never read.
    observed: Option<(Value, Duration)>,
}

impl Elector {
    pub fn new(
        mut api: Api,
        settings: LeaderElection,
        fence: Arc<Fence>,
        complaints: Arc<Complaints>,
    ) -> Self {
        api.timeout = (settings.renew_deadline.0 / 2).max(Duration::from_secs(1));
        let identity = format!("{}_{}", hostname(), uuid::Uuid::new_v4());
        Self { api, settings, fence, complaints, identity, observed: None }
    }

    fn leases(&self) -> String {
        collection("coordination.k8s.io/v1", &self.settings.resource_namespace, "leases")
    }

    fn path(&self) -> String {
        format!("{}/{}", self.leases(), escape(&self.settings.resource_name))
    }

    fn holder(&self) -> &str {
        self.observed
            .as_ref()
            .and_then(|(lease, _)| lease["spec"]["holderIdentity"].as_str())
            .unwrap_or_default()
    }

    fn observe(&mut self, lease: Value) {
        let since = self
            .observed
            .take()
            .filter(|(old, _)| old["spec"] == lease["spec"])
            .map_or_else(clock, |(_, since)| since);
        self.observed = Some((lease, since));
    }

    /// Takes or renews the lease. Returns false if another holds it.
    async fn claim(&mut self) -> Result<bool, ApiError> {
        let started = clock();
        match self.api.get(&self.path()).await {
            Ok(lease) if lease["spec"].is_object() => self.observe(lease),
            Ok(lease) => self.observe(json!({"metadata": lease["metadata"], "spec": {}})),
            Err(error) if error.code() == Some(404) => self.observed = None,
            Err(error) => return Err(error),
        }
        let (now, is_ours) = (micro_time(), self.holder() == self.identity);
        let (method, path, mut lease) = match &self.observed {
            None => (
                Method::POST,
                self.leases(),
                json!({"metadata": {"name": self.settings.resource_name}, "spec": {}}),
            ),
            Some((lease, since)) => {
                let duration =
                    Duration::from_secs(lease["spec"]["leaseDurationSeconds"].as_u64().unwrap_or(0));
                if !is_ours && !self.holder().is_empty() && clock() < since.saturating_add(duration) {
                    return Ok(false);
                }
                (Method::PUT, self.path(), lease.clone())
            }
        };
        let spec = &mut lease["spec"];
        if !is_ours {
            let transitions =
                spec["leaseTransitions"].as_i64().unwrap_or(0).saturating_add((method == Method::PUT).into());
            (spec["acquireTime"], spec["leaseTransitions"]) = (json!(now), json!(transitions));
        }
        (spec["holderIdentity"], spec["renewTime"]) = (json!(self.identity), json!(now));
        // Rounded up, so that nobody counts the lease as expired while we still write.
        spec["leaseDurationSeconds"] = json!(self.settings.lease_duration.0.as_secs_f64().ceil() as i32);
        let written = self.api.exchange(method, &path, &lease).await?;
        self.observe(written);
        self.fence.open_until(started + self.settings.renew_deadline.0);
        Ok(true)
    }

    async fn try_claim(&mut self) -> Option<bool> {
        let error = match self.claim().await {
            Ok(is_held) => return Some(is_held),
            Err(error) => error,
        };
        if error.code() != Some(409) {
            self.complaints.report("hold the lease", &error);
        }
        None
    }

    pub async fn acquire(&mut self) {
        let LeaderElection { resource_namespace, resource_name, retry_period, .. } = self.settings.clone();
        tracing::info!("waiting for the lease {resource_namespace}/{resource_name} as {}", self.identity);
        while self.try_claim().await != Some(true) {
            tokio::time::sleep(retry_period.0.mul_f64(1.0 + 1.2 * fastrand::f64())).await;
        }
        tracing::info!("became the leader");
    }

    /// The Event that announces a new leader, with its path.
    pub fn announcement(&self, component: &str) -> (String, Value) {
        let LeaderElection { resource_namespace: namespace, resource_name: name, .. } = &self.settings;
        let (uid, now) =
            (self.observed.as_ref().map(|(lease, _)| &lease["metadata"]["uid"]), jiff::Timestamp::now());
        let event = json!({
            "metadata": {"name": format!("{name}.{:x}", now.as_nanosecond())},
            "involvedObject": {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "namespace": namespace, "name": name, "uid": uid},
            "type": "Normal", "reason": "LeaderElection", "message": format!("{} became leader", self.identity),
            "source": {"component": component}, "count": 1, "firstTimestamp": now, "lastTimestamp": now,
        });
        (collection("v1", namespace, "events"), event)
    }

    /// Returns when the lease is lost. The fence has closed by then, whether or not this task got to run.
    pub async fn keep(&mut self) {
        let fence = Arc::clone(&self.fence);
        let expired = async {
            while fence.is_open() {
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        };
        let renew = async {
            loop {
                tokio::time::sleep(self.settings.retry_period.0).await;
                if !fence.is_open() || self.try_claim().await == Some(false) {
                    return;
                }
            }
        };
        tokio::select! { () = expired => {}, () = renew => {} }
        fence.open_until(Duration::ZERO);
    }

    /// Lets a standby take over at once.
    pub async fn release(&mut self) {
        self.fence.open_until(Duration::ZERO);
        let Ok(mut lease) = self.api.get(&self.path()).await else { return };
        if lease["spec"]["holderIdentity"] == self.identity {
            (lease["spec"]["holderIdentity"], lease["spec"]["leaseDurationSeconds"]) = (json!(""), json!(1));
            if let Err(error) = self.api.send(Method::PUT, &self.path(), &lease).await {
                self.complaints.report("release the lease", &error);
            }
        }
    }
}
