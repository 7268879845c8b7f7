//! URL paths of API objects.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::model::{Key, Kind};

/// What must be escaped. Ordinary names hold only letters, digits, `-` and `.`, and so stay as they are.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// Makes text safe as one segment of a path, or as a value in a query.
pub(super) fn escape(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

/// Such as `/apis/apps/v1/namespaces/default/deployments`. `namespace` is empty for all namespaces, or for a kind
/// that has none.
pub(super) fn collection(api_version: &str, namespace: &str, plural: &str) -> String {
    let root = if api_version == "v1" { "api" } else { "apis" };
    match namespace {
        "" => format!("/{root}/{api_version}/{plural}"),
        _ => format!("/{root}/{api_version}/namespaces/{}/{plural}", escape(namespace)),
    }
}

/// Such as `/api/v1/namespaces/default/pods/web`.
pub(super) fn object(kind: Kind, key: &Key) -> String {
    format!("{}/{}", collection(kind.api_version(), &key.namespace, kind.plural()), escape(&key.name))
}
