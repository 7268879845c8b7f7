//! `/metrics/resources`: each pod's requests and limits, read from a snapshot.

use prometheus::{GaugeVec, Opts, Registry};

use crate::model::{CPU, is_bytes};
use crate::state::State;

/// One series for each resource of each pod, in Prometheus's text format, under kube-scheduler's names and units.
pub fn pod_resources(state: &State) -> prometheus::Result<String> {
    let registry = Registry::new();
    let labels = ["namespace", "pod", "node", "scheduler", "priority", "resource", "unit"];
    let requests = GaugeVec::new(Opts::new("kube_pod_resource_request", "What each pod requests."), &labels)?;
    let limits =
        GaugeVec::new(Opts::new("kube_pod_resource_limit", "What each pod is limited to."), &labels)?;
    for pod in state.pods().values().map(|record| &record.pod) {
        let (node, priority) = (pod.node_name.as_deref().unwrap_or_default(), pod.priority.to_string());
        for (gauges, resources) in [(&requests, &pod.demand.requests), (&limits, &*pod.limits)] {
            for (name, amount) in resources.iter() {
                let (unit, value) = match name {
                    CPU => ("cores", amount as f64 / 1000.0),
                    _ if is_bytes(name) => ("bytes", amount as f64),
                    _ if name.starts_with("attachable-volumes-") => ("integer", amount as f64),
                    _ => ("", amount as f64),
                };
                let values: [&str; 7] =
                    [&pod.key.namespace, &pod.key.name, node, &pod.scheduler_name, &priority, name, unit];
                gauges.with_label_values(&values).set(value);
            }
        }
    }
    registry.register(Box::new(requests))?;
    registry.register(Box::new(limits))?;
    Ok(super::encode(&registry.gather()))
}
