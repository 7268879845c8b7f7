//! Strict decoding, with errors that name the field and the likely spelling.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::ConfigError;
use crate::model::did_you_mean;

/// Go reads `null` as an absent field, and as the empty string in a map of labels.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            for (name, field) in fields.iter_mut() {
                if matches!(name.as_str(), "labels" | "nodeSelector" | "matchLabels") {
                    let values = field.as_object_mut().into_iter().flat_map(|labels| labels.values_mut());
                    values.filter(|value| value.is_null()).for_each(|value| *value = "".into());
                }
                drop_nulls(field);
            }
            fields.retain(|_, field| !field.is_null());
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

pub(super) fn decode<T: DeserializeOwned>(value: &Value) -> Result<T, ConfigError> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let field = error.path().to_string();
        let mut cause = error.inner().to_string();
        // serde quotes the unknown name first, then every name that it expected.
        let mut quoted = cause.split('`').skip(1).step_by(2);
        if let Some(word) = quoted.next().filter(|_| cause.starts_with("unknown ")) {
            let hint = did_you_mean(word, quoted);
            if !hint.is_empty() {
                cause = format!("{}{hint}", cause.split(", expected").next().unwrap_or_default());
            }
        }
        ConfigError::new(if field == "." { String::new() } else { field }, cause)
    })
}
