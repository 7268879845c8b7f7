//! Reads a whole collection, a page at a time.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::paths::{collection, escape};
use super::{Api, ApiError};

const PAGE_SIZE: usize = 500;
/// Finished pods hold nothing, and leave the watch as if deleted.
pub(super) const UNFINISHED: &str = "&fieldSelector=status.phase%21%3DSucceeded%2Cstatus.phase%21%3DFailed";

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMeta {
    resource_version: String,
    r#continue: String,
}

/// Hands each page's objects to `take` as JSON, and returns the version to watch from.
pub async fn list<F: Future<Output = ()>>(
    api: &Api,
    api_version: &str,
    plural: &str,
    mut take: impl FnMut(Vec<&str>) -> F,
) -> Result<String, ApiError> {
    let filter = if plural == "pods" { UNFINISHED } else { "" };
    let mut token = String::new();
    loop {
        let path = format!(
            "{}?limit={PAGE_SIZE}&continue={}{filter}",
            collection(api_version, "", plural),
            escape(&token)
        );
        let bytes = api.get_bytes(&path).await?;
        let page: Page<'_> = serde_json::from_slice(&bytes).map_err(ApiError::unreadable)?;
        take(page.items.unwrap_or_default().into_iter().map(RawValue::get).collect()).await;
        token = page.metadata.r#continue;
        if token.is_empty() {
            return Ok(page.metadata.resource_version);
        }
    }
}
