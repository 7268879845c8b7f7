//! Between choosing devices and binding: binding conditions, and the claim for extended resources.

use std::sync::Arc;

use kube_berth::engine::Outcome;
use kube_berth::model::{Change, DeviceClaim, Key, Kind, Object, Set};

use super::*;
use crate::support::devices::*;
use crate::support::objects::{Merge, gpus, remove};

const SECOND: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(600);

fn failure(actions: &[Action]) -> &str {
    let message = actions
        .iter()
        .find_map(|action| if let Action::Failed { message, .. } = action { Some(message) } else { None });
    message.unwrap_or_else(|| panic!("{actions:?}"))
}

fn binds(actions: &[Action]) -> bool {
    actions.iter().any(|action| matches!(action, Action::Bind(_)))
}

/// An engine in which the pod `c` has just had its claim written, and that claim.
fn awaiting(options: Options) -> (Engine, Value) {
    let features = Features::of(Release::v1(36), &[]).unwrap();
    let mut engine = cluster_with(options, features, [slice("a", [attachable("gpu")])]);
    let claim = claim_of("c", [json!({})]);
    let allocation =
        allocate(&mut engine, &claim).with(json!({"allocationTimestamp": "2024-01-01T00:00:00Z"}));
    let claim = claim.with(json!({"status": {"allocation": allocation, "reservedFor": [{"uid": "c"}]}}));
    upsert(&mut engine, &claim);
    engine.conclude(Outcome::Prepared { pod: decode_pod(&user_of("c")), result: Ok(()) }, NOW);
    assert!(matches!(run(&mut engine, NOW)[..], [Action::AwaitingDevices(_)]));
    (engine, claim)
}

fn assert_is_deallocated_next(engine: &mut Engine, now: Duration) {
    let actions = run(engine, now);
    assert!(
        failure(&actions)
            .contains("1 resourceclaim not available on the node. deallocation of ResourceClaim completed")
    );
    assert!(actions.iter().any(|action| matches!(action, Action::Deallocate { .. })));
}

/// The first failure that the engine reports when it next looks at its waiting pods.
fn failure_at(engine: &mut Engine, now: Duration) -> String {
    engine.tick(now);
    failure(&engine.take_actions().collect::<Vec<_>>()).into()
}

#[test]
fn a_pod_is_bound_once_its_device_is_ready() {
    let (mut engine, claim) = awaiting(Options::default());
    upsert(
        &mut engine,
        &claim.clone().with(json!({"status": {"devices": report("a", "other", "Attached")}})),
    );
    assert!(!binds(&run(&mut engine, SECOND)));
    upsert(&mut engine, &claim.with(json!({"status": {"devices": report("a", "gpu", "Attached")}})));
    assert!(binds(&run(&mut engine, 2 * SECOND)));
}

#[test]
fn a_device_that_fails_is_given_up() {
    let (mut engine, claim) = awaiting(Options::default());
    upsert(&mut engine, &claim.with(json!({"status": {"devices": report("a", "gpu", "Broken")}})));
    let expected = r#"running PreBind plugin "DynamicResources": device binding failed: claim=c, reason=Tested, message="it is so""#;
    assert_eq!(failure_at(&mut engine, SECOND), expected);
    assert_is_deallocated_next(&mut engine, 10 * SECOND);
}

#[test]
fn a_device_that_takes_too_long_is_given_up_and_may_then_be_tried_again() {
    let (mut engine, _) = awaiting(Options::default());
    assert!(run(&mut engine, TIMEOUT - SECOND).is_empty());
    assert!(failure_at(&mut engine, TIMEOUT).ends_with("device binding timeout: claim=c"));
    assert_is_deallocated_next(&mut engine, TIMEOUT + 10 * SECOND);
    upsert(&mut engine, &claim_of("c", [json!({})]));
    assert_eq!(prepared(&run(&mut engine, 2 * TIMEOUT)).len(), 1);
}

#[test]
fn the_timeout_runs_from_the_allocation() {
    let nine_minutes_later = || "2024-01-01T00:09:00Z".parse().unwrap();
    let (engine, _) = awaiting(Options { wall_clock: Some(nine_minutes_later), ..Options::default() });
    assert!(engine.next_deadline() <= 60 * SECOND);
}

#[test]
fn a_claim_that_is_deallocated_during_the_wait_stops_the_binding() {
    let (mut engine, _) = awaiting(Options::default());
    upsert(&mut engine, &claim_of("c", [json!({})]));
    assert!(failure_at(&mut engine, SECOND).contains("no longer has devices"));
}

/// The made-up claim as the API server would return it after the last write.
fn written(placement: &Placement) -> Object {
    let plan = &placement.devices[0];
    let reserved_for = vec![placement.pod.uid.clone()];
    Object::DeviceClaim(Arc::new(DeviceClaim {
        allocation: plan.allocation.clone(),
        reserved_for,
        ..DeviceClaim::clone(&plan.claim)
    }))
}

#[test]
fn a_created_claim_holds_its_devices_before_any_watch_or_list_shows_it() {
    let mut engine = cluster(36, [backing_class(), gpus("a", 1), gpu_pod("first", 1)]);
    let placement = prepared(&run(&mut engine, NOW))[0].clone();
    engine.apply(Change::Relist(Kind::ResourceClaim), NOW);
    engine.conclude(Outcome::Written(written(&placement)), NOW);
    engine.conclude(Outcome::Prepared { pod: placement.pod, result: Ok(()) }, NOW);
    engine.apply(Change::Retain(Kind::ResourceClaim, Set::<Key>::default()), NOW);
    upsert(&mut engine, &gpu_pod("second", 1));
    let actions = run(&mut engine, NOW);
    assert!(binds(&actions) && failure(&actions).contains("cannot allocate all claims"), "{actions:?}");
}

#[test]
fn a_leftover_claim_is_deleted_before_the_pod_gets_another() {
    let mut engine = cluster(36, [backing_class(), gpus("a", 1), gpu_pod("p", 1)]);
    let first = prepared(&run(&mut engine, NOW))[0].clone();
    engine.conclude(Outcome::Written(written(&first)), NOW);
    engine
        .conclude(Outcome::Prepared { pod: first.pod.clone(), result: Err("the patch failed".into()) }, NOW);
    assert!(engine.take_actions().any(|action| matches!(action, Action::Release(_))));

    let actions = run(&mut engine, 10 * SECOND);
    let message = failure(&actions);
    assert!(
        message.contains("1 cannot schedule extended resource claim. deletion of ResourceClaim completed"),
        "{message}"
    );
    engine.apply(Change::Remove(Kind::ResourceClaim, first.devices[0].claim.key.clone()), 10 * SECOND);
    let actions = run(&mut engine, 20 * SECOND);
    assert_ne!(prepared(&actions)[0].devices[0].claim.key, first.devices[0].claim.key);
}

#[test]
fn a_new_class_wakes_the_pods_that_lacked_its_resource() {
    let mut engine = cluster(37, [gpus("a", 2), gpu_pod("p", 1)]);
    assert!(failure(&run(&mut engine, NOW)).contains("Insufficient example.com/gpu"));
    upsert(&mut engine, &backing_class());
    assert_eq!(prepared(&run(&mut engine, 10 * SECOND)).len(), 1);
    remove(&mut engine, &backing_class());
    upsert(&mut engine, &gpu_pod("q", 1));
    assert!(failure(&run(&mut engine, 10 * SECOND)).contains("Insufficient example.com/gpu"));
}

#[test]
fn a_node_that_lists_the_resource_needs_no_claim_even_beside_the_pods_own() {
    let listing = node("a", 8).with(json!({"status": {"allocatable": {GPU_RESOURCE: "1"}}}));
    let pod = user_of("c").with(json!({"spec": {"containers": gpu_pod("c", 1)["spec"]["containers"]}}));
    let mut engine = cluster(36, [listing, backing_class(), gpus("a", 1), claim_of("c", [json!({})]), pod]);
    let actions = run(&mut engine, NOW);
    assert!(matches!(&prepared(&actions)[0].devices[..], [plan] if plan.creation.is_none()));
}
