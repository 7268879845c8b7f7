//! Keeps the engine's copy of one kind current. [`Phase`] says where it stands, and [`Reflector::step`] moves it on.
//!
//! ```text
//! Discover ─▶ List ───first list───▶ Watch ◀──────────────┐
//!    ▲         │                       │ broke or silent  │
//!    │         └───later lists───▶ Compare ─▶ CatchUp ────┘
//!    └───outage or restore─────────────┘
//! ```
//!
//! An expired version leads back to `Discover` from any phase.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::watch;
use tokio::time::Instant;

use super::Informer;
use super::stream::{Breakage, Progress, Stream};
use crate::cluster::discovery::{self, Served};
use crate::cluster::listing::{PAGE_SIZE, Pager, newest_version};
use crate::cluster::retry::Backoff;
use crate::cluster::{ApiError, Input};
use crate::model::{Change, GangForm, Key, Kind, Set, Visibility, printable};

/// The server ends each watch after this many seconds, so one that has silently died is soon noticed.
const WATCH_SECONDS: std::ops::Range<u64> = 30..45;
/// The shortest watch that the API allows.
const CATCH_UP_SECONDS: u64 = 1;
/// A list shows the cluster as it was at the first page. One that took longer than this has catching up to do.
const SLOW_LIST: Duration = Duration::from_secs(5);
/// A watch that lasted this long worked, so its failure is a new one and is retried promptly.
const STEADY_WATCH: Duration = Duration::from_secs(5);
/// The waits between looks at an optional kind that is unserved or forbidden. They double from one to the other.
const FIRST_RECHECK: Duration = Duration::from_secs(1);
const LONGEST_RECHECK: Duration = Duration::from_secs(30);

/// What a reflector does next. Each `version` is the resource version up to which the engine has been told all.
enum Phase {
    /// Find the API version to use. Every list starts here.
    Discover,
    /// Read the next page of a list.
    List(Listing),
    /// Ask how far the server has got. That shows how much there is to catch up on, or that the server has gone
    /// back in time.
    Compare { version: String },
    /// Take in what was missed, until the server's version as of `Compare` is reached or nothing more comes.
    CatchUp { version: String, target: String },
    /// Follow changes as they happen.
    Watch { version: String },
}

struct Listing {
    pager: Pager,
    /// The objects on the pages so far. At the end, the engine drops all others.
    seen: Set<Key>,
    started: Instant,
}

/// The task that follows one kind.
pub(super) struct Reflector {
    informer: Informer,
    kind: Kind,
    api_version: &'static str,
    /// What the engine was last told, if anything.
    visibility: Option<Visibility>,
    has_been_current: bool,
    backoff: Backoff,
    recheck_delay: Duration,
    /// The furthest that any list has got since the kind was last current. A list that keeps starting over
    /// receives pages too, and must not pass for one that is getting somewhere.
    furthest_page: usize,
    /// Tells every reflector that the server's storage has been restored.
    restores: watch::Sender<()>,
}

/// Whether one resource version is earlier than another. Versions that are not numbers have no order.
fn is_before(version: &str, other: &str) -> bool {
    matches!((version.parse::<u64>(), other.parse::<u64>()), (Ok(version), Ok(other)) if version < other)
}

impl Reflector {
    pub fn new(informer: Informer, kind: Kind, restores: watch::Sender<()>) -> Self {
        Self {
            informer,
            kind,
            api_version: kind.api_version(),
            visibility: None,
            has_been_current: false,
            backoff: Backoff::default(),
            recheck_delay: FIRST_RECHECK,
            furthest_page: 1,
            restores,
        }
    }

    pub async fn run(mut self) {
        if !self.informer.cues.needs(self.kind) {
            self.informer.send(Input::Visibility(self.kind, Visibility::Unserved)).await;
            return std::future::pending().await;
        }
        if self.kind == Kind::FinishedPod {
            self.informer.send(Input::Visibility(self.kind, Visibility::Interrupted)).await;
            self.informer.cues.await_first_member().await;
        }
        let mut restores = self.restores.subscribe();
        let mut phase = Phase::Discover;
        loop {
            phase = tokio::select! {
                biased;
                _ = restores.changed() => {
                    self.interrupt().await;
                    Phase::Discover
                }
                next = self.step(phase) => next,
            };
        }
    }

    /// Makes one request, waits if it failed, and returns what to do next.
    async fn step(&mut self, phase: Phase) -> Phase {
        match phase {
            Phase::Discover => self.discover().await,
            Phase::List(listing) => self.list(listing).await,
            Phase::Compare { version } => self.compare(version).await,
            Phase::CatchUp { version, target } => self.catch_up(version, target).await,
            Phase::Watch { version } => self.watch(version).await,
        }
    }

    async fn discover(&mut self) -> Phase {
        match discovery::locate(&self.informer.api, self.kind).await {
            Ok(Served::At(api_version)) => self.api_version = api_version,
            Ok(Served::Not(lacking)) => return self.do_without(Visibility::Unserved, &lacking).await,
            Err(error) => return self.fail(&error, Phase::Discover).await,
        }
        let pager = Pager::new(self.api_version, self.kind);
        Phase::List(Listing { pager, seen: Set::default(), started: Instant::now() })
    }

    async fn list(&mut self, mut listing: Listing) -> Phase {
        if listing.pager.is_at_start() {
            listing.seen.clear();
            // The list has the last word on the writes that were answered before it was asked for, so the engine
            // must hear of it before the request goes out.
            self.informer.send(Input::Changes(vec![Change::Relist(self.kind)])).await;
        }
        let mut buffer = Bytes::new();
        let page = match listing.pager.next(&self.informer.api, &mut buffer).await {
            Ok(Some(page)) => page,
            Ok(None) => return Phase::List(listing),
            Err(error) => return self.fail(&error, Phase::List(listing)).await,
        };
        if page.number > self.furthest_page {
            self.furthest_page = page.number;
            self.backoff = Backoff::default();
            self.informer.health.note_watch_progress(self.kind);
        }
        // A list without pages can be of any length, and the engine's inbox is bounded by its number of batches.
        for batch in page.items.chunks(PAGE_SIZE) {
            let changes: Vec<_> = batch.iter().map(|json| self.informer.update(self.kind, json)).collect();
            for change in &changes {
                if let Change::Upsert(object) = change {
                    listing.seen.insert(object.id().1);
                }
            }
            self.informer.send(Input::Changes(changes)).await;
        }
        let Some(version) = page.version else { return Phase::List(listing) };
        self.retain(listing.seen).await;
        // After any trouble, a list alone is not enough: the watch has to show that it delivers.
        if self.visibility.is_none() && listing.started.elapsed() < SLOW_LIST {
            Phase::Watch { version }
        } else {
            Phase::Compare { version }
        }
    }

    async fn compare(&mut self, version: String) -> Phase {
        match newest_version(&self.informer.api, self.api_version, self.kind.plural()).await {
            // A server does not refuse a watch from a version that it has yet to reach. It only stays silent.
            Ok(newest) if is_before(&newest, &version) => {
                self.informer.complaints.say("restore".into(), || {
                    format!(
                        "the cluster has gone back from version {version} to {newest}, as when etcd is restored, \
                         so everything is listed again"
                    )
                });
                // The server may already have passed the versions of other kinds, which could then never tell.
                self.restores.send_replace(());
                Phase::Discover
            }
            Ok(_) if self.visibility == Some(Visibility::Current) => Phase::Watch { version },
            Ok(target) => Phase::CatchUp { version, target },
            // A server that was down may come back restored, and be past our version before we can ask it.
            Err(error) if error.code().is_none_or(|code| code >= 500) => {
                self.fail(&error, Phase::Discover).await
            }
            Err(error) => self.fail(&error, Phase::Compare { version }).await,
        }
    }

    /// Nothing in a watch marks the end of the missed events. On a busy kind an event from after `target` shows
    /// that they have all come. On a quiet kind, a short watch that ends without any change does.
    async fn catch_up(&mut self, mut version: String, target: String) -> Phase {
        let mut stream = match self.open(&version, CATCH_UP_SECONDS).await {
            Ok(stream) => stream,
            Err(breakage) => return self.recover(breakage, version).await,
        };
        let breakage = loop {
            let progress = stream.advance().await;
            let newest = stream.version();
            let has_reached_target = newest.as_ref().is_some_and(|newest| !is_before(newest, &target));
            version = newest.unwrap_or(version);
            match progress {
                Err(breakage) => break breakage,
                Ok(Progress::Events) if !has_reached_target => {}
                Ok(Progress::Ended) if stream.has_changes() => return Phase::CatchUp { version, target },
                Ok(_) => return Phase::Watch { version },
            }
        };
        drop(stream);
        self.recover(breakage, version).await
    }

    async fn watch(&mut self, version: String) -> Phase {
        let mut stream = match self.open(&version, fastrand::u64(WATCH_SECONDS)).await {
            Ok(stream) => stream,
            Err(breakage) => return self.recover(breakage, version).await,
        };
        self.report(Visibility::Current).await;
        let opened = Instant::now();
        let mut progress = Ok(Progress::Events);
        while matches!(progress, Ok(Progress::Events)) {
            progress = stream.advance().await;
        }
        let newest = stream.version();
        drop(stream);
        if opened.elapsed() > STEADY_WATCH {
            self.backoff = Backoff::default();
            self.recheck_delay = FIRST_RECHECK;
        }
        match (progress, newest) {
            (Err(breakage), newest) => self.recover(breakage, newest.unwrap_or(version)).await,
            (Ok(_), Some(version)) => Phase::Watch { version },
            // Not even a bookmark came. Either nothing has happened, or we are ahead of the server.
            (Ok(_), None) => Phase::Compare { version },
        }
    }

    async fn open(&self, version: &str, seconds: u64) -> Result<Stream, Breakage> {
        Stream::open(self.informer.clone(), self.kind, self.api_version, version, seconds).await
    }

    /// Decides whether a broken watch can be resumed from `version`, or the kind must be listed again.
    async fn recover(&mut self, breakage: Breakage, version: String) -> Phase {
        let resume = Phase::Compare { version };
        match breakage {
            // 410: the server has forgotten the version. That is routine, so it is not logged.
            Breakage::Request(error) | Breakage::ErrorEvent(error) if error.code() == Some(410) => {
                self.interrupt().await;
                self.backoff.wait(&error).await;
                Phase::Discover
            }
            // 504: the server has not reached the version.
            Breakage::Request(error) if error.code() == Some(504) => self.fail(&error, Phase::Discover).await,
            Breakage::Request(error) => self.fail(&error, resume).await,
            // A list would only add to the load of a server that is asking for less.
            Breakage::ErrorEvent(error) if error.code() == Some(429) => self.fail(&error, resume).await,
            Breakage::ErrorEvent(error) => self.fail(&error, Phase::Discover).await,
            Breakage::Unreadable(cause) => self.fail(&ApiError::Transport(cause), Phase::Discover).await,
            // Servers and load balancers close watches now and then, which is worth a line only if it goes on.
            Breakage::Closed if self.backoff.failures == 0 => {
                self.interrupt().await;
                tokio::time::sleep(self.backoff.next_delay()).await;
                resume
            }
            Breakage::Closed => {
                self.fail(&ApiError::Transport("the server closed the watch early".into()), resume).await
            }
        }
    }

    /// Reports an error and waits. Returns `next`, unless the error shows that an optional kind is out of reach.
    async fn fail(&mut self, error: &ApiError, next: Phase) -> Phase {
        if !self.kind.is_required() {
            match error.code() {
                Some(403) => return self.do_without(Visibility::Forbidden, &error.to_string()).await,
                Some(404) => return self.do_without(Visibility::Unserved, self.api_version).await,
                _ => {}
            }
        }
        self.interrupt().await;
        self.informer.complaints.report(&format!("watch {}", self.kind.label()), error);
        self.backoff.wait(error).await;
        next
    }

    /// Goes on without an optional kind, says so once, and waits to look again.
    /// `detail` is the server's refusal of a forbidden kind, or what the cluster lacks for an unserved one.
    async fn do_without(&mut self, visibility: Visibility, detail: &str) -> Phase {
        if self.visibility != Some(visibility) {
            self.announce_absence(visibility, detail);
            self.report(visibility).await;
        }
        // What was known of the kind would only grow more wrong.
        self.retain(Set::default()).await;
        tokio::time::sleep(FIRST_RECHECK).await;
        let rest = self.recheck_delay.saturating_sub(FIRST_RECHECK);
        if visibility == Visibility::Unserved && GangForm::of(self.kind).is_some() {
            if self.informer.cues.await_member(self.kind, rest).await {
                self.visibility = Some(Visibility::Interrupted);
            }
        } else {
            tokio::time::sleep(rest).await;
        }
        self.recheck_delay = (self.recheck_delay * 2).min(LONGEST_RECHECK);
        Phase::Discover
    }

    fn announce_absence(&self, visibility: Visibility, detail: &str) {
        let detail = printable(detail);
        if visibility == Visibility::Forbidden {
            tracing::warn!("scheduling goes on without {}: {detail}", self.kind.label());
            return;
        }
        // Few clusters have any form of PodGroup. A pod that names a missing one gets an Event of its own.
        if self.kind.is_for_batch() {
            return;
        }
        // The kinds of one API come and go together, so one line serves for all.
        if !self.informer.complaints.is_due(format!("unserved {detail} {}", self.has_been_current)) {
            return;
        }
        let text =
            format!("the cluster does not serve {detail}, so only pods that need it cannot be scheduled");
        // Many clusters never serve an optional API, and nothing is wrong with them.
        if self.has_been_current {
            tracing::warn!("{text}");
        } else {
            tracing::info!("{text}");
        }
    }

    /// Notes that the engine's copy may be out of date. A kind that is unserved or forbidden has no copy.
    async fn interrupt(&mut self) {
        if matches!(self.visibility, None | Some(Visibility::Current)) {
            self.report(Visibility::Interrupted).await;
        }
    }

    /// Tells the engine, the health checks and the metrics how well the kind can be seen, if that has changed.
    async fn report(&mut self, visibility: Visibility) {
        if self.visibility == Some(visibility) {
            return;
        }
        let (informer, kind) = (&self.informer, self.kind);
        informer.send(Input::Visibility(kind, visibility)).await;
        informer.health.set_visibility(kind, visibility);
        informer.metrics.set_visibility(kind, visibility);
        if visibility == Visibility::Current {
            if matches!(self.visibility, Some(Visibility::Unserved | Visibility::Forbidden)) {
                tracing::info!("watching {} at {}", kind.label(), self.api_version);
            }
            self.furthest_page = 1;
            self.has_been_current = true;
        }
        self.visibility = Some(visibility);
    }

    async fn retain(&self, keys: Set<Key>) {
        self.informer.send(Input::Changes(vec![self.informer.retention(self.kind, keys)])).await;
    }
}
