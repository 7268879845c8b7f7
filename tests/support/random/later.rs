//! Fields that came after 1.34. The real API server of the differential tests would refuse or drop them.

use kube_berth::model::NodeFeature;
use serde_json::{Value, json};

use super::{Random, TAINT_KEYS};
use crate::support::client::text;

fn push(list: &mut Value, item: Value) {
    *list = list.as_array().into_iter().flatten().cloned().chain([item]).collect();
}

impl Random {
    /// The same object, at times with fields of later releases.
    pub fn with_later_fields(&mut self, mut object: Value) -> Value {
        match text(&object["kind"]) {
            "Node" => {
                let declared = NodeFeature::ALL.into_iter().filter(|_| self.chance(60));
                object["status"]["declaredFeatures"] = declared.map(NodeFeature::name).collect();
                for taint in object["spec"]["taints"].as_array_mut().into_iter().flatten() {
                    if self.chance(40) {
                        taint["value"] = self.pick(&["1", "5", "05", "10"]).into();
                    }
                }
            }
            "CSIDriver" => object["spec"]["preventPodSchedulingIfMissing"] = self.chance(30).into(),
            "Pod" => self.add_later_needs(&mut object["spec"]),
            _ => {}
        }
        object
    }

    fn add_later_needs(&mut self, spec: &mut Value) {
        if self.chance(25) {
            let operator = self.pick(&["Gt", "Lt"]);
            push(
                &mut spec["tolerations"],
                json!({"key": self.pick(&TAINT_KEYS), "operator": operator, "value": "5"}),
            );
        }
        match self.rng.u32(..30) {
            0 => (spec["hostNetwork"], spec["hostUsers"]) = (true.into(), false.into()),
            1 => spec["containers"][0]["restartPolicyRules"] = json!([{"action": "RestartAllContainers"}]),
            2 => spec["containers"][0]["volumeMounts"] = json!([{"bindMountOptions": ["noexec"]}]),
            _ => {}
        }
    }
}
