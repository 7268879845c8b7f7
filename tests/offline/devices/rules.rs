//! Selectors, odd devices, the parts of an allocation, and what only one release does.

use k8s_openapi::api::resource::v1 as api;

use super::*;
use crate::support::devices::*;
use crate::support::objects::{HOST, Merge, ZONE, gpus, node_selector, remove};

const NO_FIT: &str = "1 cannot allocate all claims";

fn any_gpu() -> Value {
    claim_of("c", [json!({})])
}

fn constrained(claim: Value, rule: &str) -> Value {
    claim.with(json!({"spec": {"devices": {"constraints": [{rule: "gpu.example.com/numa"}]}}}))
}

fn on_numa(values: &[Value]) -> Value {
    slice(
        "a",
        values
            .iter()
            .enumerate()
            .map(|(at, numa)| json!({"name": format!("d{at}"), "attributes": {"numa": numa}})),
    )
}

#[test]
fn selectors_have_the_kubernetes_libraries() {
    let mut engine = cluster(34, [slice("a", [specimen("gpu")])]);
    for source in &true_selectors().concat() {
        assert_eq!(outcome(&mut engine, &claim_of("c", [selecting(source)])), "a", "{source}");
        let denial = format!("!({source}\n)");
        assert!(outcome(&mut engine, &claim_of("c", [selecting(&denial)])).contains(NO_FIT), "{denial}");
    }
}

#[test]
fn an_odd_device_is_passed_over_and_harms_no_other() {
    let taint = |effect| json!({"taints": [{"key": "example.com/xid", "effect": effect}]});
    for (odd, expected) in [
        (taint("None"), "odd"),
        (taint("NoSchedule"), "plain"),
        (partition("odd", "absent", "1Gi"), "plain"),
        (attachable("odd"), "plain"),
        (json!({"nodeAllocatableResources": {"cpu": {}}}), "plain"),
        (json!({"attributes": {"novel": {"float": 1.5}}}), "odd"),
        (shareable("odd", "1Gi"), "odd"),
    ] {
        let mut engine =
            cluster(34, [slice("a", [json!({"name": "odd"}).with(odd.clone()), json!({"name": "plain"})])]);
        let allocation = allocate(&mut engine, &any_gpu());
        assert_eq!(devices_in(&allocation), [expected], "{odd}");
        assert!(allocation["devices"]["results"][0]["shareID"].is_null(), "{odd}");
    }
}

#[test]
fn another_drivers_invalid_pool_is_passed_over() {
    let broken = |name: &str| {
        let spec = json!({"driver": "a.example.com", "pool": {"resourceSliceCount": 2}});
        gpus("a", 1).with(json!({"metadata": {"name": name}, "spec": spec}))
    };
    for minor in [34, 37] {
        let mut engine = cluster(minor, [broken("one"), broken("two"), gpus("a", 1)]);
        assert_eq!(allocate(&mut engine, &any_gpu())["devices"]["results"][0]["driver"], DRIVER);
    }
    let mut engine = cluster(34, [broken("one"), broken("two"), gpus("a", 1)]);
    let all = json!({"allocationMode": "All"});
    assert!(outcome(&mut engine, &claim_of("c", [all.clone()])).contains(NO_FIT));
    assert_eq!(
        outcome(&mut engine, &claim_of("c", [all.with(selecting("device.driver == 'gpu.example.com'"))])),
        "a"
    );
}

#[test]
fn a_taint_rule_is_honoured_in_every_release_unless_it_is_switched_off() {
    for (minor, version) in [(34, "v1"), (34, "v1alpha3"), (36, "v1beta2"), (37, "v1")] {
        let rule = taint_rule(version, json!({"driver": DRIVER}));
        let mut engine = cluster(minor, [gpus("a", 2), rule.clone()]);
        assert!(outcome(&mut engine, &any_gpu()).contains(NO_FIT), "{minor}");
        let tolerant = json!({"tolerations": [{"key": "example.com/broken", "operator": "Exists"}]});
        assert_eq!(outcome(&mut engine, &claim_of("tolerant", [tolerant])), "a");
        engine.set_features(Features::of(Release::v1(minor), &["DRADeviceTaints=false"]).unwrap(), NOW);
        assert_eq!(outcome(&mut engine, &any_gpu()), "a");
    }
}

#[test]
fn a_rule_of_1_34_selects_by_class_and_cel_and_its_removal_wakes_pods() {
    let rule = taint_rule(
        "v1alpha3",
        selecting("device.attributes[device.driver].uuid == 'a-0'").with(json!({"deviceClassName": "gpu"})),
    );
    let mut engine = cluster(34, [gpus("a", 2), rule.clone()]);
    assert_eq!(devices_in(&allocate(&mut engine, &any_gpu())), ["gpu-1"]);
    upsert(&mut engine, &claim_of("next", [json!({})]));
    upsert(&mut engine, &user_of("next"));
    assert!(prepared(&run(&mut engine, NOW)).is_empty());
    remove(&mut engine, &rule);
    assert_eq!(prepared(&run(&mut engine, Duration::from_secs(2))).len(), 1);
}

#[test]
fn lists_match_if_they_have_a_value_in_common() {
    let lists =
        on_numa(&[json!({"ints": [0, 1]}), json!({"ints": [2]}), json!({"ints": [1, 3]}), json!({"int": 3})]);
    let pair = claim_of("c", [json!({"count": 2})]);
    let chosen = |rule| allocate(&mut cluster(37, [lists.clone()]), &constrained(pair.clone(), rule));
    assert_eq!(devices_in(&chosen("matchAttribute")), ["d0", "d2"]);
    assert_eq!(devices_in(&chosen("distinctAttribute")), ["d0", "d1"]);
    let mut engine = cluster(34, [lists]);
    assert!(
        outcome(&mut engine, &constrained(claim_of("c", [json!({"count": 3})]), "matchAttribute"))
            .contains(NO_FIT)
    );
    let including = claim_of(
        "c",
        [selecting("device.attributes[device.driver].numa.includes(3)").with(json!({"count": 2}))],
    );
    assert_eq!(devices_in(&allocate(&mut engine, &including)), ["d2", "d3"]);
}

#[test]
fn a_field_whose_gate_is_off_is_refused_by_name() {
    let mut engine = cluster(35, [gpus("a", 1)]);
    let message = outcome(&mut engine, &claim_of("c", [share_of("1Gi")]));
    assert!(
        message.contains("uses capacity, which needs the feature gate DRAConsumableCapacity"),
        "{message}"
    );
}

#[test]
fn two_drivers_whose_pools_share_a_name_have_their_own_counters() {
    let pool = || partitioned("a", vec![counter_set("gpu", "80Gi")], vec![partition("whole", "gpu", "80Gi")]);
    let other = pool().map(|slice| {
        let name = format!("other-{}", slice["metadata"]["name"].as_str().unwrap());
        slice.with(json!({"metadata": {"name": name}, "spec": {"driver": "other.example.com"}}))
    });
    let mut engine = cluster(36, pool().into_iter().chain(other));
    assert_eq!(outcome(&mut engine, &claim_of("c", [json!({"count": 2})])), "a");
}

#[test]
fn what_1_37_changes() {
    let in_both = |objects: &[Value], claim: &Value| {
        [36, 37].map(|minor| outcome(&mut cluster(minor, objects.to_vec()), claim))
    };
    let fits_only_before = |objects: &[Value], claim: &Value| {
        let [before, after] = in_both(objects, claim);
        assert!(before == "a" && after.contains(NO_FIT), "{before}, {after}");
    };
    let three = constrained(claim_of("c", [json!({"count": 3})]), "distinctAttribute");
    fits_only_before(&[on_numa(&[0, 1, 0].map(|numa| json!({"int": numa})))], &three);
    let all = claim_of("c", [share_of("2Gi").with(json!({"allocationMode": "All"}))]);
    let sizes = slice("a", [shareable("small", "1Gi"), shareable("busy", "4Gi"), shareable("idle", "4Gi")]);
    let share = json!({"driver": DRIVER, "pool": "a", "device": "busy", "shareID": "s", "consumedCapacity": {"memory": "3Gi"}});
    let holder = claim_of("holder", [json!({})])
        .with(json!({"status": {"allocation": {"devices": {"results": [share]}}}}));
    assert_eq!(in_both(std::slice::from_ref(&sizes), &all), ["a", "a"]);
    fits_only_before(&[sizes, holder], &all);

    let [before, after] = in_both(&[gpus("a", 1), taint_rule("v1", Value::Null)], &any_gpu());
    assert!(before.contains(NO_FIT) && after == "a");

    let [before, after] = in_both(&[gpus("a", 1)], &claim_of("c", [selecting("device.attributes['x'].y")]));
    assert!(before.ends_with("claim default/c: selector #0: CEL runtime error: no such key: y"), "{before}");
    assert!(
        after.ends_with("selector #0 on device gpu.example.com/a/gpu-0: CEL runtime error: no such key: y"),
        "{after}"
    );
}

#[test]
fn from_1_37_configuration_for_every_request_names_none() {
    let opaque = json!({"driver": DRIVER, "parameters": {}});
    let class = device_class("gpu", "true").with(json!({"spec": {"config": [{"opaque": opaque}]}}));
    let config =
        json!([{"requests": ["r0", "r1"], "opaque": opaque}, {"requests": ["r1"], "opaque": opaque}]);
    let claim = claim_of("c", vec![json!({}); 2]).with(json!({"spec": {"devices": {"config": config}}}));
    let listed = |minor| {
        let allocation = allocate(&mut cluster(minor, [gpus("a", 2), class.clone()]), &claim);
        allocation["devices"]["config"]
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["requests"].clone())
            .collect::<Value>()
    };
    assert_eq!(listed(36), json!([["r0", "r1"], ["r0", "r1"], ["r1"]]));
    assert_eq!(listed(37), json!([null, null, ["r1"]]));
}

/// Reads JSON as k8s-openapi's type and writes it again, which loses any field that the API does not have.
fn through<T: serde::Serialize + serde::de::DeserializeOwned>(json: &Value) -> Value {
    json!(serde_json::from_value::<T>(json.clone()).unwrap())
}

#[test]
fn what_is_read_and_written_has_the_apis_own_shape() {
    let zone = node_selector(ZONE, "z");
    let device = shareable("gpu", "80Gi").with(partition("gpu", "set", "1Gi")).with(attachable("gpu")).with(json!({
        "bindsToNode": false, "nodeSelector": zone, "taints": [{"key": "a", "value": "b", "effect": "NoExecute"}],
        "capacity": {"memory": {"requestPolicy": {"default": "1Gi", "validRange": {"min": "1Gi", "step": "1Gi"}}}},
    }));
    let [mut devices, counters] = partitioned("a", vec![counter_set("set", "1Gi")], vec![device]);
    devices["spec"].as_object_mut().unwrap().remove("nodeName");
    devices["spec"]["perDeviceNodeSelection"] = true.into();
    let tolerations = json!([{"key": "a", "operator": "Equal", "value": "b", "effect": "NoExecute", "tolerationSeconds": 5}]);
    let opaque = json!({"driver": DRIVER, "parameters": {"mode": "fast"}});
    let claim = claim_of("c", [share_of("1500Mi").with(json!({"tolerations": tolerations}))])
        .with(json!({"spec": {"devices": {"config": [{"opaque": opaque}]}}}));
    assert_eq!(through::<api::ResourceSlice>(&devices), devices);
    assert_eq!(through::<api::ResourceSlice>(&counters), counters);
    assert_eq!(through::<api::ResourceClaim>(&claim), claim);
    assert_eq!(through::<api::DeviceClass>(&backing_class()), backing_class());
    let rule = taint_rule("v1", json!({"driver": DRIVER, "pool": "a", "device": "gpu"}));
    assert_eq!(through::<api::DeviceTaintRule>(&rule), rule);

    let zoned = node("a", 8).with(json!({"metadata": {"labels": {HOST: "a", ZONE: "z"}}}));
    let allocation = allocate(&mut cluster(37, [zoned, devices, counters]), &claim);
    assert_eq!(through::<api::AllocationResult>(&allocation), allocation);
    let share = allocation["devices"]["results"][0]["shareID"].as_str().unwrap();
    assert_eq!(share.parse::<uuid::Uuid>().unwrap().get_version_num(), 4);
    let result = json!({
        "request": "r0", "driver": DRIVER, "pool": "a", "device": "gpu", "tolerations": tolerations, "shareID": share,
        "consumedCapacity": {"memory": "2Gi"}, "bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"],
    });
    let config = json!([{"source": "FromClaim", "opaque": opaque}]);
    assert_eq!(allocation, json!({"devices": {"results": [result], "config": config}, "nodeSelector": zone}));
}
