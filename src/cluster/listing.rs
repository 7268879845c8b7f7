//! Reads a whole collection, a page at a time.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::paths::{collection, escape};
use super::protobuf::{self, Message};
use super::retry::Backoff;
use super::{Api, ApiError};
use crate::model::Kind;

pub(super) const PAGE_SIZE: usize = 500;
const LARGEST_PAGE: usize = 5000;
/// Finished pods hold nothing, and leave the watch as if deleted.
const UNFINISHED: &str = "&fieldSelector=status.phase%21%3DSucceeded%2Cstatus.phase%21%3DFailed";
/// A field selector cannot say "or", so this names the other phases.
const FINISHED: &str =
    "&fieldSelector=status.phase%21%3DPending%2Cstatus.phase%21%3DRunning%2Cstatus.phase%21%3DUnknown";
/// A page that fails this often, other than by throttling, may have a token that the server will never accept.
const FAILURES_BEFORE_STARTING_OVER: u32 = 5;
/// How often [`list`] repeats a request without getting any further. client-go allows as many.
const MAX_RETRIES: u32 = 10;

/// The part of a query that leaves out the objects which scheduling has no use for.
pub(super) fn selector_for(kind: Kind) -> &'static str {
    match kind {
        Kind::Pod => UNFINISHED,
        Kind::FinishedPod => FINISHED,
        _ => "",
    }
}

#[derive(Deserialize)]
struct ListBody<'a> {
    metadata: ListMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListMeta {
    resource_version: String,
    r#continue: String,
}

/// One reply's worth of a list.
pub struct Page<'a> {
    /// The objects, as JSON.
    pub items: Vec<&'a str>,
    /// Counts from 1. A list can start over, and then the pages before this one must be forgotten.
    pub number: usize,
    /// On the last page, the version of the whole list, which is where a watch should start.
    pub(super) version: Option<String>,
}

/// The request that a [`Pager`] makes next.
enum Position {
    Start,
    After {
        pages: usize,
        objects: usize,
        token: String,
    },
    /// The server forgot the list's version before the last page. Paging again would be as slow as it was the
    /// first time, so everything is asked for at once, as client-go does.
    Unpaged,
}

/// A list under way. It keeps its place when a request fails, so that a throttled list still comes to an end.
pub(super) struct Pager {
    path: String,
    selector: &'static str,
    schema: Option<Message>,
    position: Position,
    /// Failures in a row, not counting throttling.
    failures: u32,
}

impl Pager {
    pub fn new(api_version: &str, kind: Kind) -> Self {
        Self {
            selector: selector_for(kind),
            schema: protobuf::schema_of(kind),
            ..Self::within(api_version, "", kind.plural())
        }
    }

    /// Lists only one namespace, unless that is empty.
    fn within(api_version: &str, namespace: &str, plural: &str) -> Self {
        let path = collection(api_version, namespace, plural);
        let selector = if plural == Kind::Pod.plural() { UNFINISHED } else { "" };
        Self { path, selector, schema: None, position: Position::Start, failures: 0 }
    }

    /// Whether the next request starts a list, as opposed to continuing one.
    pub fn is_at_start(&self) -> bool {
        !matches!(self.position, Position::After { .. })
    }

    /// Makes one request, for a page that it keeps in `buffer`. `None` means that the list has expired, and that
    /// the next call starts it over. After an error it may be called again.
    pub async fn next<'a>(&mut self, api: &Api, buffer: &'a mut Bytes) -> Result<Option<Page<'a>>, ApiError> {
        let page = self.fetch(api, buffer).await;
        match page.as_ref().map_err(ApiError::code) {
            Ok(_) => self.failures = 0,
            Err(Some(410)) if !self.is_at_start() => {
                self.position = Position::Unpaged;
                return Ok(None);
            }
            Err(Some(429)) => {}
            Err(_) => {
                self.failures += 1;
                if self.failures >= FAILURES_BEFORE_STARTING_OVER {
                    self.position = Position::Start;
                }
            }
        }
        page.map(Some)
    }

    async fn fetch<'a>(&mut self, api: &Api, buffer: &'a mut Bytes) -> Result<Page<'a>, ApiError> {
        *buffer = api.get_page(&self.url(), self.schema).await?;
        let body: ListBody<'a> = serde_json::from_slice(buffer).map_err(ApiError::unreadable)?;
        let items: Vec<_> = body.items.unwrap_or_default().into_iter().map(RawValue::get).collect();
        let (number, earlier) = match self.position {
            Position::After { pages, objects, .. } => (pages + 1, objects),
            Position::Start | Position::Unpaged => (1, 0),
        };
        let ListMeta { resource_version, r#continue: token } = body.metadata;
        if token.is_empty() {
            return Ok(Page { items, number, version: Some(resource_version) });
        }
        self.position = Position::After { pages: number, objects: earlier + items.len(), token };
        Ok(Page { items, number, version: None })
    }

    fn url(&self) -> String {
        let Self { path, selector, .. } = self;
        match &self.position {
            Position::Start => format!("{path}?limit={PAGE_SIZE}{selector}"),
            Position::After { objects, token, .. } => {
                // For every page, the server goes through all the objects that are left. So that a long list does
                // not cost it the square of its length, pages grow as the list does.
                let limit = (objects / 4).clamp(PAGE_SIZE, LARGEST_PAGE);
                format!("{path}?limit={limit}&continue={}{selector}", escape(token))
            }
            Position::Unpaged => format!("{path}?limit=0{selector}"),
        }
    }
}

/// The version that the server's storage has reached. It reads a single object.
pub(super) async fn newest_version(api: &Api, api_version: &str, plural: &str) -> Result<String, ApiError> {
    let bytes = api.get_bytes(&format!("{}?limit=1", collection(api_version, "", plural))).await?;
    let body: ListBody<'_> = serde_json::from_slice(&bytes).map_err(ApiError::unreadable)?;
    Ok(body.metadata.resource_version)
}

/// Hands every page of a collection to `take`. It is for commands that someone is waiting on: it bears with a
/// busy server, but gives up soon on one that has never answered.
pub async fn list(
    api: &Api,
    api_version: &str,
    namespace: &str,
    plural: &str,
    mut take: impl FnMut(Page<'_>),
) -> Result<(), ApiError> {
    let mut pager = Pager::within(api_version, namespace, plural);
    let mut backoff = Backoff::default();
    let mut furthest_page = 0;
    loop {
        match pager.next(api, &mut Bytes::new()).await {
            Ok(None) => {}
            Ok(Some(page)) => {
                if page.number > furthest_page {
                    furthest_page = page.number;
                    backoff = Backoff::default();
                }
                let is_last = page.version.is_some();
                take(page);
                if is_last {
                    return Ok(());
                }
            }
            Err(error) => {
                let is_busy = error.code() == Some(429) || !error.retry_after().is_zero();
                let retries = if is_busy || furthest_page > 0 { MAX_RETRIES } else { 1 };
                if !error.is_transient() || backoff.failures >= retries {
                    return Err(error);
                }
                backoff.wait(&error).await;
            }
        }
    }
}
