//! After etcd is restored from a backup, a list has the last word on everything that was written before it.

use kube_berth::engine::{Action, Engine, Outcome};
use kube_berth::model::{Change, Kind};
use serde_json::{Value, json};

use crate::stepping::{arrive, at, bound, evicted, run, with};
use crate::support::objects::*;

fn relist(engine: &mut Engine, kind: Kind, manifests: &[Value]) {
    engine.apply(Change::Relist(kind), at(0.0));
    manifests.iter().for_each(|manifest| upsert(engine, manifest));
    let keys = manifests.iter().map(|manifest| try_decode(manifest).unwrap().id().1);
    engine.apply(Change::Retain(kind, keys.collect()), at(0.0));
}

fn version(number: u32) -> Value {
    json!({"metadata": {"resourceVersion": number.to_string()}})
}

#[test]
fn an_older_volume_is_ignored_from_a_watch_and_taken_from_a_list() {
    let free = local_volume("disk", "a").with(version(5));
    let taken = json!({"spec": {"claimRef": {"namespace": "default", "name": "other"}}});
    let class = storage_class("local", "kubernetes.io/no-provisioner");
    let mut engine = with([node("a", 1), class, free.clone(), volume_claim("data", "local")]);
    let reply = try_decode(&free.clone().with(taken).with(version(9))).unwrap();
    engine.conclude(Outcome::Written(reply), at(0.0));
    let is_placed = |actions: Vec<Action>| actions.iter().any(|action| matches!(action, Action::Prepare(_)));

    arrive(&mut engine, &free, 0.0);
    arrive(&mut engine, &pod("db", "1").with(uses_volume("data")), 0.0);
    assert!(!is_placed(run(&mut engine, 0.0)));
    relist(&mut engine, Kind::PersistentVolume, &[free]);
    assert!(is_placed(run(&mut engine, 0.0)));
}

#[test]
fn a_binding_that_the_list_does_not_show_is_made_again() {
    let mut engine = with([node("a", 1), pod("web", "1")]);
    let Some(Action::Bind(placement)) = run(&mut engine, 0.0).pop() else { panic!("nothing was bound") };
    // A list that was asked for before the reply proves nothing.
    relist(&mut engine, Kind::Pod, &[pod("web", "1")]);
    assert!(run(&mut engine, 5.0).is_empty());
    engine.conclude(Outcome::Bound { pod: placement.pod, placement: placement.id }, at(5.0));
    relist(&mut engine, Kind::Pod, &[pod("web", "1")]);
    assert_eq!(bound(&run(&mut engine, 10.0)), ["web"]);
}

#[test]
fn an_eviction_that_the_list_does_not_show_is_made_again() {
    let pods = [pod("victim", "1").with(on("a")), pod("high", "1").with(priority(9))];
    let mut engine = with([node("a", 1)].into_iter().chain(pods.clone()));
    let Some(Action::Evict { preemptor, victims, .. }) = run(&mut engine, 0.0).pop() else {
        panic!("nothing was evicted")
    };
    engine.conclude(Outcome::Evicted { preemptor, deleted: victims, spared: Vec::new() }, at(0.0));
    assert!(run(&mut engine, 5.0).is_empty());
    relist(&mut engine, Kind::Pod, &pods);
    assert_eq!(evicted(&run(&mut engine, 10.0)), ["victim"]);
}
