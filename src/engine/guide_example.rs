//! Runs the plugin that `docs/extending.md` adds. Nothing but its own file and its line in the list knows of it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Action, Engine, Options, QueueName};
use crate::config::{Config, Document};
use crate::model::{Change, Key, Kind, Object};

const CONFIG: &str = "
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - plugins:
      multiPoint:
        enabled: [{name: ExclusiveNode}]
";

fn add(engine: &mut Engine, kind: Kind, manifest: Value) {
    engine.apply(Change::Upsert(Object::from_value(kind, &manifest).unwrap()), Duration::ZERO);
}

/// One node that holds one pod, and an exclusive pod of this priority that waits.
fn cluster(config: Document, priority: i32) -> Engine {
    let config = Config::resolve(config, "default-scheduler").unwrap();
    let mut engine = Engine::new(Arc::new(config), Options::default());
    add(
        &mut engine,
        Kind::Node,
        json!({"metadata": {"name": "a"}, "status": {"allocatable": {"pods": "9"}}}),
    );
    let resident = json!({"namespace": "default", "name": "resident", "uid": "1"});
    add(&mut engine, Kind::Pod, json!({"metadata": resident, "spec": {"nodeName": "a"}}));
    let labels = json!({"example.com/exclusive": ""});
    let loner = json!({"namespace": "default", "name": "loner", "uid": "2", "labels": labels});
    add(&mut engine, Kind::Pod, json!({"metadata": loner, "spec": {"priority": priority}}));
    engine
}

fn attempt(engine: &mut Engine) -> Vec<Action> {
    engine.schedule_next(Duration::ZERO);
    engine.take_actions().collect()
}

#[test]
fn it_refuses_a_node_and_wakes_the_pod_when_the_node_empties() {
    let mut engine = cluster(Document::parse(CONFIG).unwrap(), 0);
    let Action::Failed { message, .. } = &attempt(&mut engine)[0] else { panic!("the pod was not refused") };
    assert!(message.starts_with("0/1 nodes are available: 1 node(s) were not empty."), "{message}");
    assert_eq!(engine.queue().size(QueueName::Unschedulable), 1);
    engine.apply(Change::Remove(Kind::Pod, Key::new("default", "resident")), Duration::ZERO);
    assert!(matches!(attempt(&mut engine)[..], [Action::Bind(_)]));
}

#[test]
fn it_preempts() {
    let actions = attempt(&mut cluster(Document::parse(CONFIG).unwrap(), 10));
    assert!(
        matches!(actions.last(), Some(Action::Evict { victims, .. }) if victims[0].key.name == "resident")
    );
}

#[test]
fn it_runs_only_where_it_is_enabled() {
    assert!(matches!(attempt(&mut cluster(Document::default(), 0))[..], [Action::Bind(_)]));
}

#[test]
fn the_guide_shows_this_very_code() {
    let guide = include_str!("../../docs/extending.md");
    assert!(guide.contains(include_str!("../plugins/exclusive_node.rs")));
    assert!(guide.contains(CONFIG));
}
