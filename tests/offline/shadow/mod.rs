//! `shadow`, fed with scripted watches on a clock of the test's own.

mod bindings;
mod bursts;
mod others;
mod report;

use std::time::Duration;

use kube_berth::config::Config;
use kube_berth::engine::Options;
use kube_berth::model::{Change, Kind, Visibility};
use kube_berth::simulate::shadow::{Settings, Shadow};
use serde_json::{Value, json};

use crate::support::objects::{Merge, on, try_decode};

/// A shadow, and the watches that feed it.
struct Watch {
    shadow: Shadow,
    now: Duration,
}

impl Watch {
    /// Has these objects in its first lists, and has been watching for a while.
    fn of(objects: impl IntoIterator<Item = Value>) -> Self {
        let mut watch =
            Self::just_started(Config::named("kube-berth").unwrap(), Settings::default(), objects);
        watch.wait(5);
        watch
    }

    fn just_started(config: Config, settings: Settings, objects: impl IntoIterator<Item = Value>) -> Self {
        let mut watch =
            Self { shadow: Shadow::new(config, Options::default(), settings), now: Duration::ZERO };
        objects.into_iter().for_each(|object| watch.put(&object));
        watch.shadow.review_sight(watch.now);
        watch
    }

    fn put(&mut self, object: &Value) {
        let object = json!({"metadata": {"uid": object["metadata"]["name"]}}).with(object.clone());
        self.shadow.apply(Change::Upsert(try_decode(&object).unwrap()), &object.to_string(), self.now);
    }

    fn delete(&mut self, object: &Value) {
        let (kind, key) = try_decode(object).unwrap().id();
        self.shadow.apply(Change::Remove(kind, key), "", self.now);
    }

    fn bind(&mut self, pod: &Value, node: &str) {
        self.put(&pod.clone().with(on(node)));
    }

    /// The pod is created, and bound before anything else happens.
    fn place(&mut self, pod: &Value, node: &str) {
        self.put(pod);
        self.bind(pod, node);
    }

    fn see(&mut self, kind: Kind, visibility: Visibility) {
        let mut features = self.shadow.engine().state().features.clone();
        features.set_visibility(kind, visibility);
        self.shadow.engine().set_features(features, self.now);
        self.shadow.review_sight(self.now);
    }

    fn wait(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now += Duration::from_secs(1);
            self.shadow.tick(self.now);
        }
    }

    /// The report as JSON, once every suspicion has been settled.
    fn report(&mut self) -> Value {
        self.wait(3);
        assert!(self.shadow.is_settled());
        serde_json::to_value(self.shadow.report()).unwrap()
    }

    /// Best, lower, refused and unsure.
    fn counts(&mut self) -> [u64; 4] {
        let report = self.report();
        ["best", "lower", "refused", "unsure"].map(|verdict| report["counts"][verdict].as_u64().unwrap())
    }

    /// The one disagreement, whose snapshot must repeat it exactly.
    #[track_caller]
    fn finding(&mut self) -> Value {
        let report = self.report();
        let [finding] = &report["disagreements"].as_array().unwrap()[..] else { panic!("{report}") };
        assert_eq!(finding["fidelity"], "exact", "{finding}");
        finding.clone()
    }
}

/// What `explain` makes of a disagreement's snapshot.
fn replay(finding: &Value) -> Value {
    let arguments = format!("explain {} -f INPUT -o json", finding["name"].as_str().unwrap());
    let finished = crate::berth(&arguments, finding["snapshot"].to_string());
    assert_eq!(finished.code, Some(0), "{}", finished.stderr);
    serde_json::from_str(&finished.stdout).unwrap()
}

/// The names of a snapshot's objects of one kind.
fn kept<'a>(finding: &'a Value, kind: &str) -> Vec<&'a str> {
    let items = finding["snapshot"]["items"].as_array().unwrap().iter();
    items.filter(|item| item["kind"] == kind).map(crate::support::client::name).collect()
}

fn tainted() -> Value {
    json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}})
}

fn turned_away() -> Value {
    let condition =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "No."});
    json!({"status": {"conditions": [condition]}})
}

fn spread_by(key: &str, app: &str) -> Value {
    let selector = json!({"matchLabels": {"app": app}});
    let constraint = json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector});
    json!({"spec": {"topologySpreadConstraints": [constraint]}})
}
