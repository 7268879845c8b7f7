//! Gives a hand-written disruption budget the status that its controller would.

use std::sync::Arc;

use serde_json::Value;

use super::Cluster;
use super::creation::decode;
use crate::model::{Budget, Interned, Key, Map, Object, PodQuery};
use crate::simulate::InputError;
use crate::simulate::admission::Fault;

/// Reads a field that holds a number, or a percentage of `total`, which is rounded up.
fn number_or_percent(spec: &Value, name: &str, total: i64) -> Result<Option<i64>, Fault> {
    let given = &spec[name];
    if given.is_null() {
        return Ok(None);
    }
    if let Some(number @ 0..) = given.as_i64() {
        return Ok(Some(number));
    }
    let digits = given.as_str().and_then(|text| text.strip_suffix('%'));
    match digits.map(str::parse::<u8>) {
        Some(Ok(percent)) => Ok(Some((i64::from(percent) * total + 99) / 100)),
        _ => Err(Fault::new(format!("spec.{name}"), "must be a whole number or a percentage")),
    }
}

/// How many of the `expected` pods the budget's spec wants to stay healthy.
fn desired_healthy(spec: &Value, expected: i64) -> Result<i64, Fault> {
    let min_available = number_or_percent(spec, "minAvailable", expected)?;
    let max_unavailable = number_or_percent(spec, "maxUnavailable", expected)?;
    Ok(match (min_available, max_unavailable) {
        (Some(available), _) => available,
        (None, Some(unavailable)) => (expected - unavailable).max(0),
        (None, None) => 0,
    })
}

impl Cluster {
    /// Adds the budgets that came from manifests. Call it once every pod that they cover has been made.
    pub(super) fn finish_budgets(&mut self) -> Result<(), InputError> {
        if self.unfinished_budgets.is_empty() {
            return Ok(());
        }
        // A later manifest replaces an earlier one of the same name, so one count for each name is enough.
        let mut budgets = Vec::new();
        for mut manifest in std::mem::take(&mut self.unfinished_budgets) {
            let budget: Budget = decode(&mut manifest.value)
                .map_err(|fault| fault.at(&manifest.origin, manifest.kind, &manifest.key))?;
            self.add(Object::Budget(Arc::new(budget.clone())));
            budgets.push((manifest, budget));
        }
        // With the budgets in the state, its index finds each pod's own without trying them all.
        let mut waiting: Map<Key, i64> = Map::default();
        for budget in self.waiting.iter().flat_map(|pod| self.engine.state().groupings.budgets_of(pod)) {
            *waiting.entry(budget.key.clone()).or_default() += 1;
        }
        for (manifest, mut budget) in budgets {
            if manifest.value["status"]["disruptionsAllowed"].is_null() {
                let query = PodQuery::in_namespace(&budget.key.namespace, budget.selector.clone(), true);
                let healthy = self.engine.state().matches.counts(&Interned::new(query)).total();
                let expected = healthy + waiting.get(&budget.key).copied().unwrap_or(0);
                budget.current_healthy = healthy;
                budget.desired_healthy = desired_healthy(&manifest.value["spec"], expected)
                    .map_err(|fault| fault.at(&manifest.origin, manifest.kind, &manifest.key))?;
                budget.disruptions_allowed = (healthy - budget.desired_healthy).max(0);
            }
            self.add(Object::Budget(Arc::new(budget)));
        }
        Ok(())
    }
}
