//! Gives a hand-written disruption budget the status that its controller would.

use std::sync::Arc;

use serde_json::Value;

use super::Cluster;
use super::creation::decode;
use crate::model::{Budget, Interned, Object, PodQuery};
use crate::simulate::InputError;
use crate::simulate::admission::Fault;

/// A number, or a percentage of `total` rounded up.
fn scaled(spec: &Value, name: &str, total: i64) -> Result<Option<i64>, Fault> {
    let percent = || {
        spec[name]
            .as_str()?
            .strip_suffix('%')?
            .parse::<u8>()
            .ok()
            .map(|percent| (i64::from(percent) * total + 99) / 100)
    };
    let number = spec[name].as_i64().filter(|number| *number >= 0).or_else(percent);
    if number.is_none() && !spec[name].is_null() {
        return Err(Fault::new(format!("spec.{name}"), "must be a whole number or a percentage"));
    }
    Ok(number)
}

impl Cluster {
    pub(super) fn finish_budgets(&mut self) -> Result<(), InputError> {
        for mut manifest in std::mem::take(&mut self.unfinished_budgets) {
            let fail = |fault: Fault| fault.at(&manifest.origin, manifest.kind, &manifest.key);
            let mut budget: Budget = decode(&mut manifest.value).map_err(fail)?;
            if manifest.value["status"]["disruptionsAllowed"].is_null() {
                let (state, spec) = (self.engine.state(), &manifest.value["spec"]);
                let query = PodQuery::in_namespace(&budget.key.namespace, budget.selector.clone(), true);
                let healthy: i64 = state.matches.counts(&Interned::new(query)).total();
                let expected = healthy + self.waiting.iter().filter(|pod| budget.covers(pod)).count() as i64;
                let (least, most_gone) =
                    (scaled(spec, "minAvailable", expected), scaled(spec, "maxUnavailable", expected));
                budget.desired_healthy = least
                    .map_err(fail)?
                    .or(most_gone.map_err(fail)?.map(|gone| (expected - gone).max(0)))
                    .unwrap_or(0);
                (budget.current_healthy, budget.disruptions_allowed) =
                    (healthy, (healthy - budget.desired_healthy).max(0));
            }
            self.add(Object::Budget(Arc::new(budget)));
        }
        Ok(())
    }
}
