//! Go writes `null` for an empty list or map, so each must read as the empty one does.

use kube_berth::model::{Kind, Object};
use serde_json::{Value, json};

use crate::support::objects::{Merge, device_claim, gpus};
use crate::support::random::Random;

/// The fields that are maps in Go. Any other JSON object is a struct.
const MAPS: [&str; 7] =
    ["labels", "matchLabels", "requests", "allocatable", "overhead", "attributes", "capacity"];

/// Collects the JSON pointer of each list and map below `value`, with its empty form.
fn collections(value: &Value, pointer: &str, found: &mut Vec<(String, Value)>) {
    if let Value::Array(items) = value {
        found.push((pointer.into(), json!([])));
        for (index, item) in items.iter().enumerate() {
            collections(item, &format!("{pointer}/{index}"), found);
        }
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        let pointer = format!("{pointer}/{}", name.replace('/', "~1"));
        // A CSINode's `allocatable` is a struct, although a node's is a map.
        if field.is_object() && MAPS.contains(&name.as_str()) && !pointer.starts_with("/spec/drivers") {
            found.push((pointer.clone(), json!({})));
        }
        collections(field, &pointer, found);
    }
}

#[test]
fn every_list_and_map_may_be_null() {
    let mut random = Random::new(1);
    let mut manifests = [Random::storage_classes(), Random::device_classes()].concat();
    for _ in 0..30 {
        manifests.extend([random.node(true), random.pod(), random.grouping(), random.budget()]);
        manifests.extend(random.storage_supply().into_iter().chain(random.pod_with_volumes(&[])));
        manifests.extend(random.device_supply().into_iter().chain(random.pod_with_devices(&[])));
    }
    let mut checked = 0;
    for mut manifest in manifests {
        let text = |field: &str| manifest[field].as_str().unwrap();
        let Some(kind) = Kind::find(text("apiVersion"), text("kind")) else { continue };
        kube_berth::config::drop_nulls(&mut manifest);
        let mut found = Vec::new();
        collections(&manifest, "", &mut found);
        for (pointer, empty) in found {
            let with = |value: Value| {
                let mut changed = manifest.clone();
                *changed.pointer_mut(&pointer).unwrap() = value;
                changed
            };
            let (empty, null) = (with(empty), with(Value::Null));
            let expected = Object::from_value(kind, &empty).unwrap();
            let from_text = Object::from_json(kind, &null.to_string()).map_err(|error| error.to_string());
            assert_eq!(from_text.as_ref(), Ok(&expected), "{kind:?} {pointer}");
            assert_eq!(Object::from_value(kind, &null), Ok(expected), "{kind:?} {pointer}");
            checked += 1;
        }
    }
    assert!(checked > 1000, "only {checked} lists and maps were tried");
}

#[test]
fn an_empty_slice_reads_as_kubernetes_serves_it() {
    let mut slice = gpus("a", 1);
    slice["spec"]["devices"] = Value::Null;
    let read = Object::from_json(Kind::ResourceSlice, &slice.to_string());
    assert!(matches!(read, Ok(Object::DeviceSlice(slice)) if slice.devices.is_empty()));
}

#[test]
fn a_drivers_parameters_keep_their_nulls() {
    let opaque = json!({"driver": "gpu.example.com", "parameters": {"profiles": null}});
    let mut claim = device_claim("c").with(json!({"spec": {"devices": {"config": []}}}));
    claim["spec"]["devices"]["config"] = json!([{"opaque": opaque}]);
    let Ok(Object::DeviceClaim(claim)) = Object::from_json(Kind::ResourceClaim, &claim.to_string()) else {
        panic!("the claim is unreadable");
    };
    assert_eq!(*claim.spec.config[0].opaque, opaque);
}
