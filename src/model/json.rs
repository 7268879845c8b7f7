//! Edits to whole objects in their JSON form.

use serde_json::{Value, json};

/// The value at a path, made if it is missing. A part that is not a map is replaced, so no input can panic.
pub fn field<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(value, |parent, name| {
        if !parent.is_object() {
            *parent = json!({});
        }
        &mut parent[*name]
    })
}

/// The items of a list. A missing one is empty.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
