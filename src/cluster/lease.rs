//! Leader election on a Lease, by client-go's rules, so that it can share one with kube-scheduler.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use prometheus::IntGauge;
use serde_json::{Value, json};

use super::paths::{collection, escape};
use super::writes::micro_time;
use super::{Api, ApiError, Complaints, Fence, clock, hostname};
use crate::config::LeaderElection;

/// How often a replica that is unfit to lead checks whether that has changed.
const FITNESS_INTERVAL: Duration = Duration::from_millis(100);
/// How often a leader checks whether its time to renew has run out.
const EXPIRY_INTERVAL: Duration = Duration::from_millis(250);

/// Takes, renews and releases the lease. Each successful write opens the [`Fence`] for `renewDeadline`, which ends
/// before any other replica may take the lease.
pub struct Elector {
    api: Api,
    settings: LeaderElection,
    fence: Arc<Fence>,
    complaints: Arc<Complaints>,
    /// `leader_election_master_status`.
    gauge: IntGauge,
    identity: String,
    /// Absent until the lease has been read, and while it does not exist.
    observed: Option<Observation>,
}

/// The lease as it was last read or written.
struct Observation {
    lease: Value,
    /// When its spec was first seen to be as it is now. Machines' clocks differ, so the times in the lease itself
    /// are never read.
    since: Duration,
}

impl Observation {
    /// Empty if the lease has been released.
    fn holder(&self) -> &str {
        self.lease["spec"]["holderIdentity"].as_str().unwrap_or_default()
    }

    fn is_held(&self) -> bool {
        let seconds = self.lease["spec"]["leaseDurationSeconds"].as_u64().unwrap_or(0);
        !self.holder().is_empty() && clock() < self.since.saturating_add(Duration::from_secs(seconds))
    }
}

/// The result of one try at taking or renewing the lease.
#[derive(PartialEq)]
enum Claim {
    Won,
    HeldByAnother,
    /// A request failed, so it is not known who holds the lease.
    Failed,
}

impl Elector {
    pub fn new(
        mut api: Api,
        settings: LeaderElection,
        fence: Arc<Fence>,
        complaints: Arc<Complaints>,
        gauge: IntGauge,
    ) -> Self {
        // One request that hangs must leave time for another before the deadline.
        api.timeout = (settings.renew_deadline.0 / 2).max(Duration::from_secs(1));
        let identity = format!("{}_{}", hostname(), uuid::Uuid::new_v4());
        Self { api, settings, fence, complaints, gauge, identity, observed: None }
    }

    fn leases(&self) -> String {
        collection("coordination.k8s.io/v1", &self.settings.resource_namespace, "leases")
    }

    fn path(&self) -> String {
        format!("{}/{}", self.leases(), escape(&self.settings.resource_name))
    }

    fn observe(&mut self, lease: Value) {
        let since = match &self.observed {
            Some(old) if old.lease["spec"] == lease["spec"] => old.since,
            _ => clock(),
        };
        self.observed = Some(Observation { lease, since });
    }

    /// Takes or renews the lease, and reports any failure.
    async fn claim(&mut self) -> Claim {
        self.try_claim().await.unwrap_or_else(|error| {
            // A conflict only means that another replica wrote first.
            if error.code() != Some(409) {
                self.complaints.report("hold the lease", &error);
            }
            Claim::Failed
        })
    }

    async fn try_claim(&mut self) -> Result<Claim, ApiError> {
        let started = clock();
        match self.api.get(&self.path()).await {
            Ok(lease) if lease["spec"].is_object() => self.observe(lease),
            Ok(lease) => self.observe(json!({"metadata": lease["metadata"], "spec": {}})),
            Err(error) if error.code() == Some(404) => self.observed = None,
            Err(error) => return Err(error),
        }
        let written = match &self.observed {
            None => {
                let spec = json!({"acquireTime": micro_time(), "leaseTransitions": 0});
                let lease = json!({"metadata": {"name": self.settings.resource_name}, "spec": spec});
                self.api.exchange(Method::POST, &self.leases(), &self.renewed(lease)).await?
            }
            Some(observed) => {
                let mut lease = observed.lease.clone();
                if observed.holder() != self.identity {
                    if observed.is_held() {
                        return Ok(Claim::HeldByAnother);
                    }
                    let transitions = lease["spec"]["leaseTransitions"].as_i64().unwrap_or(0);
                    lease["spec"]["leaseTransitions"] = json!(transitions.saturating_add(1));
                    lease["spec"]["acquireTime"] = json!(micro_time());
                }
                self.api.exchange(Method::PUT, &self.path(), &self.renewed(lease)).await?
            }
        };
        self.observe(written);
        self.fence.open_until(started + self.settings.renew_deadline.0);
        Ok(Claim::Won)
    }

    /// The lease, held by this replica from now.
    fn renewed(&self, mut lease: Value) -> Value {
        let spec = &mut lease["spec"];
        spec["holderIdentity"] = json!(self.identity);
        spec["renewTime"] = json!(micro_time());
        // Rounded up, so that nobody counts the lease as expired while we still write.
        spec["leaseDurationSeconds"] = json!(self.settings.lease_duration.0.as_secs_f64().ceil() as i32);
        lease
    }

    /// Returns once this replica holds the lease. It leaves the lease alone while `is_fit` is false.
    pub async fn acquire(&mut self, is_fit: impl Fn() -> bool) {
        let LeaderElection { resource_namespace, resource_name, retry_period, .. } = self.settings.clone();
        let mut has_tried = false;
        loop {
            while !is_fit() {
                tokio::time::sleep(FITNESS_INTERVAL).await;
            }
            if !has_tried {
                has_tried = true;
                tracing::info!(
                    "waiting for the lease {resource_namespace}/{resource_name} as {}",
                    self.identity
                );
            }
            if self.claim().await == Claim::Won {
                break;
            }
            tokio::time::sleep(retry_period.0.mul_f64(1.0 + 1.2 * fastrand::f64())).await;
        }
        self.gauge.set(1);
        tracing::info!("became the leader");
    }

    /// The Event that announces a new leader, with its path.
    pub(crate) fn announcement(&self, component: &str) -> (String, Value) {
        let LeaderElection { resource_namespace: namespace, resource_name: name, .. } = &self.settings;
        let uid = self.observed.as_ref().map(|observed| &observed.lease["metadata"]["uid"]);
        let now = jiff::Timestamp::now();
        let event = json!({
            "metadata": {"name": format!("{name}.{:x}", now.as_nanosecond())},
            "involvedObject": {
                "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
                "namespace": namespace, "name": name, "uid": uid,
            },
            "type": "Normal",
            "reason": "LeaderElection",
            "message": format!("{} became leader", self.identity),
            "source": {"component": component},
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
        });
        (collection("v1", namespace, "events"), event)
    }

    /// Returns when the lease is lost. The fence has closed by then, whether or not this task got to run.
    pub async fn keep(&mut self) {
        let fence = Arc::clone(&self.fence);
        let expired = async {
            while fence.is_open() {
                tokio::time::sleep(EXPIRY_INTERVAL).await;
            }
        };
        let renew = async {
            loop {
                tokio::time::sleep(self.settings.retry_period.0).await;
                if !fence.is_open() || self.claim().await == Claim::HeldByAnother {
                    return;
                }
            }
        };
        tokio::select! { () = expired => {}, () = renew => {} }
        fence.open_until(Duration::ZERO);
    }

    /// Stops all writes and gives the lease up, so that a standby need not wait for it to expire.
    pub async fn release(&mut self) {
        self.fence.open_until(Duration::ZERO);
        let Ok(mut lease) = self.api.get(&self.path()).await else { return };
        if lease["spec"]["holderIdentity"] == self.identity {
            lease["spec"]["holderIdentity"] = json!("");
            lease["spec"]["leaseDurationSeconds"] = json!(1);
            if let Err(error) = self.api.send(Method::PUT, &self.path(), &lease).await {
                self.complaints.report("release the lease", &error);
            }
        }
    }
}
