//! URL paths of API objects.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::model::{Key, Kind};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

pub fn escape(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

/// `namespace` is empty for all namespaces, or for a kind that has none.
pub fn collection(api_version: &str, namespace: &str, plural: &str) -> String {
    let root = if api_version == "v1" { "api" } else { "apis" };
    match namespace {
        "" => format!("/{root}/{api_version}/{plural}"),
        _ => format!("/{root}/{api_version}/namespaces/{}/{plural}", escape(namespace)),
    }
}

pub fn object(kind: Kind, key: &Key) -> String {
    format!("{}/{}", collection(kind.api_version(), &key.namespace, kind.plural()), escape(&key.name))
}
