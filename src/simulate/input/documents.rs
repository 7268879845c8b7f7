//! Takes a document apart into objects. It may be one object, a `List`, a bare array, or nothing.

use serde_json::{Map, Value};

use super::{InputError, Sink, Source};
use crate::simulate::text;

/// The API server leaves the kind out of the items of a `PodList` and its like.
pub(super) fn inherit_type(item: &mut Value, list: &Map<String, Value>) {
    let kind =
        list.get("kind").map(text).and_then(|kind| kind.strip_suffix("List")).filter(|kind| !kind.is_empty());
    if let (Some(kind), Some(fields)) = (kind, item.as_object_mut()) {
        fields.entry("kind").or_insert(kind.into());
        fields.entry("apiVersion").or_insert(list.get("apiVersion").cloned().unwrap_or_default());
    }
}

fn is_list(value: &Value) -> bool {
    let kind = text(&value["kind"]);
    let is_named_so = kind.ends_with("List") || (kind.is_empty() && value.get("items").is_some());
    is_named_so && (value["items"].is_array() || value["items"].is_null())
}

/// Hands the sink every object in the document.
pub(super) fn unpack(value: Value, source: Source<'_>, sink: &mut impl Sink) -> Result<(), InputError> {
    let is_list = is_list(&value);
    let (items, list, path) = match value {
        Value::Null => return Ok(()),
        Value::Array(items) => (items, Map::new(), ""),
        Value::Object(mut list) if is_list => match list.remove("items") {
            Some(Value::Array(items)) => (items, list, "items"),
            _ => return Ok(()),
        },
        _ if text(&value["kind"]).is_empty() || text(&value["apiVersion"]).is_empty() => {
            let error = source.locate("").error("not a Kubernetes object: it needs apiVersion and kind");
            // A chart's Chart.yaml has an apiVersion too, so that alone is no sign of an object.
            let is_foreign =
                value["metadata"].is_null() && (value["kind"].is_null() || value["spec"].is_null());
            return Err(InputError { is_foreign, ..error });
        }
        _ => return sink.object(value, source),
    };
    for (index, mut item) in items.into_iter().enumerate() {
        inherit_type(&mut item, &list);
        let prefix = format!("{}{path}[{index}].", source.prefix);
        unpack(item, Source { prefix: prefix.trim_start_matches('['), ..source }, sink)?;
    }
    Ok(())
}
