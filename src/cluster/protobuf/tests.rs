//! `tests/live/encodings.rs` checks the fields' numbers against a real API server.

use super::probe::fields_read;
use super::schema::{Field, Shape};
use super::*;
use crate::model::Object;

fn field_named(schema: Message, wanted: &str) -> Option<&'static Shape> {
    schema.iter().find_map(|Field(_, name, shape)| match shape {
        Shape::Inline(inner) => field_named(inner, wanted),
        _ => (*name == wanted).then_some(shape),
    })
}

/// Returns how many fields it checked.
fn check_below(kind: Kind, schema: Message, path: &[&str]) -> usize {
    let mut checked = 0;
    for name in fields_read(kind, path) {
        let path = [path, &[*name]].concat();
        let shape = field_named(schema, name).unwrap_or_else(|| panic!("{kind:?} lacks {}", path.join(".")));
        checked += 1;
        // All sources of a volume share one struct, which has the fields of them all.
        let is_volume_source = matches!(path[..], ["spec", "volumes", _]);
        if let Shape::Object(inner) | Shape::List(Shape::Object(inner)) = shape
            && !is_volume_source
        {
            checked += check_below(kind, inner, &path);
        }
    }
    checked
}

#[test]
fn the_schema_has_every_field_that_the_model_reads() {
    for (kind, at_least) in [(Kind::Pod, 200), (Kind::Node, 25), (Kind::FinishedPod, 20)] {
        let checked = check_below(kind, schema_of(kind).unwrap(), &[]);
        assert!(checked >= at_least, "{kind:?}: {checked}");
    }
}

fn field(number: u8, content: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, content.len().try_into().unwrap()], content].concat()
}

fn event(kind: &str, object: &[u8]) -> Vec<u8> {
    [field(1, kind.as_bytes()), field(2, &field(1, &[PREFIX, &field(2, object)].concat()))].concat()
}

fn sample() -> Vec<u8> {
    let entry = |number, key: &str, value: &[u8]| {
        field(number, &[field(1, key.as_bytes()), field(2, value)].concat())
    };
    let metadata = [
        field(1, b"web"),
        field(8, &[]),
        field(9, &[8, 60]),
        entry(11, "a", b"\"\xff"),
        entry(11, "b", b""),
        entry(12, "unread", b"x"),
        entry(12, "volcano.sh/task-spec", b"worker"),
    ];
    // Field 25, the priority, is -1.
    let spec = [0xc8, 1, 255, 255, 255, 255, 255, 255, 255, 255, 255, 1];
    event("ADDED", &[field(1, &metadata.concat()), field(2, &spec)].concat())
}

#[test]
fn an_event_becomes_the_json_of_the_fields_that_are_read() {
    let mut json = Vec::new();
    write_event(POD, &sample(), &mut json).unwrap();
    let metadata = serde_json::json!({
        "name": "web", "creationTimestamp": null, "deletionTimestamp": "1970-01-01T00:01:00Z",
        "labels": {"a": "\"\u{fffd}", "b": ""}, "annotations": {"volcano.sh/task-spec": "worker"},
    });
    assert_eq!(
        serde_json::from_slice::<serde_json::Value>(&json).unwrap(),
        serde_json::json!({"type": "ADDED", "object": {"metadata": metadata, "spec": {"priority": -1}}})
    );
    json.clear();
    write_event(POD, &event("ERROR", &[field(3, b"too old"), vec![6 << 3, 0x9a, 3]].concat()), &mut json)
        .unwrap();
    assert_eq!(json, br#"{"type":"ERROR","object":{"message":"too old","code":410}}"#);
}

#[test]
fn damaged_bytes_give_an_error_or_valid_json() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for _ in 0..20_000 {
        let (mut bytes, mut json) = (sample(), Vec::new());
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
        }
        match write_event(POD, &bytes, &mut json) {
            Ok(()) => {
                let event: serde_json::Value = serde_json::from_slice(&json).unwrap();
                let _ = Object::from_value(Kind::Pod, &event["object"]);
            }
            Err(Malformed) => refused += 1,
        }
    }
    assert!((1000..19_000).contains(&refused), "{refused}");
}
