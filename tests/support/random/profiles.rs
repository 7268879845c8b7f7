//! Profiles with other weights, orders and arguments.

use serde_json::{Value, json};

use super::{Random, clean};
use crate::support::objects::{HOST, PREFERRED, REQUIRED, ZONE};

const SCORERS: [&str; 7] = [
    "TaintToleration",
    "NodeAffinity",
    "NodeResourcesFit",
    "PodTopologySpread",
    "InterPodAffinity",
    "NodeResourcesBalancedAllocation",
    "ImageLocality",
];
const FILTERS: [&str; 7] = [
    "NodeUnschedulable",
    "TaintToleration",
    "NodeAffinity",
    "NodePorts",
    "NodeResourcesFit",
    "PodTopologySpread",
    "InterPodAffinity",
];

impl Random {
    fn some(
        &mut self,
        percent: u32,
        names: &[&str],
        mut entry: impl FnMut(&mut Self, &str) -> Value,
    ) -> Vec<Value> {
        let mut chosen: Vec<_> = names.iter().filter(|_| self.chance(percent)).collect();
        self.rng.shuffle(&mut chosen);
        chosen.into_iter().map(|name| entry(self, name)).collect()
    }

    pub fn profile(&mut self, name: &str) -> Value {
        let named = |_: &mut Self, name: &str| json!({"name": name});
        let weighted =
            |r: &mut Self, name: &str| json!({"name": name, "weight": r.pick(&[0, 1, 2, 5, 40, 1000])});
        let resources = ["cpu", "memory", "example.com/gpu", "ephemeral-storage"];
        let strategy = self.pick(&["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]);
        let shape: Vec<_> = [self.rng.u32(0..20), self.rng.u32(30..60), self.rng.u32(70..=100)]
            .map(|at| json!({"utilization": at, "score": self.rng.u32(0..=10)}))
            .into();
        let fit = json!({
            "ignoredResourceGroups": self.maybe(25, |_| json!(["example.com"])),
            "scoringStrategy": {
                "type": strategy, "resources": self.some(65, &resources, |r, name| json!({"name": name, "weight": r.rng.u32(1..=100)})),
                "requestedToCapacityRatio": (strategy == "RequestedToCapacityRatio").then(|| json!({"shape": shape})),
            },
        });
        let term =
            |operator| json!({"matchExpressions": [{"key": "rack", "operator": operator, "values": ["r0"]}]});
        let added = json!({REQUIRED: self.maybe(40, |_| json!({"nodeSelectorTerms": [term("NotIn")]})), PREFERRED: self.maybe(40, |_| json!([{"weight": 30, "preference": term("In")}]))});
        let constraints = self.some(70, &[HOST, ZONE, "rack"], |r, key| {
            json!({"topologyKey": key, "maxSkew": r.rng.u32(1..4), "whenUnsatisfiable": r.pick(&["DoNotSchedule", "ScheduleAnyway"])})
        });
        clean(json!({
            "schedulerName": name,
            "plugins": {
                "multiPoint": {"enabled": self.some(20, &SCORERS, weighted), "disabled": self.some(6, &FILTERS, named)},
                "filter": {"disabled": self.some(6, &FILTERS, named), "enabled": self.some(30, &FILTERS[..2], named)},
                "score": {"enabled": self.some(30, &["ImageLocality", "NodeResourcesBalancedAllocation"], weighted), "disabled": self.some(10, &SCORERS, named)},
            },
            "pluginConfig": [
                {"name": "NodeResourcesFit", "args": fit},
                {"name": "NodeResourcesBalancedAllocation", "args": {"resources": self.some(65, &resources, named)}},
                {"name": "NodeAffinity", "args": {"addedAffinity": added}},
                {"name": "InterPodAffinity", "args": {"hardPodAffinityWeight": self.pick(&[0, 1, 50]), "ignorePreferredTermsOfExistingPods": self.chance(30)}},
                {"name": "PodTopologySpread", "args": self.maybe(60, |_| json!({"defaultingType": "List", "defaultConstraints": constraints}))},
            ],
        }))
    }
}
