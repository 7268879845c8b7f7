//! Decides which pod's status is written next. It does no I/O and reads no clock.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;

use crate::cluster::writes::delivery::Doubt;
use crate::engine::PodStatus;
use crate::model::{Map, Pod, Str};

/// A status, and the version of the pod that it was decided for.
#[derive(Clone)]
pub struct Update {
    pub pod: Arc<Pod>,
    pub status: PodStatus,
}

/// How the write of an [`Update`] ended.
pub enum Ending {
    /// It was written, or the pod has since been bound or deleted.
    Done,
    Failed(Option<Doubt>),
}

/// Where the status of one pod stands. A pod has one write at a time, so that an older one cannot land last.
enum Entry {
    Waiting {
        /// Its key in [`Backlog::order`].
        ticket: u64,
        wanted: Update,
        earlier: Option<Box<InDoubt>>,
    },
    Writing {
        /// The latest status, which may be newer than the one being written. It is `None` once cancelled.
        wanted: Option<Update>,
        /// Set if this write is the repeat of one that may still land.
        doubt: Option<Doubt>,
    },
}

/// An update that failed but may still land.
///
/// It is repeated before any newer one. The newer one might change nothing, which would leave the pod at the version
/// that the failed write names, and the old status could then land on top of it.
struct InDoubt {
    update: Update,
    doubt: Doubt,
}

/// The statuses that have yet to be written: at most one entry for each pod, however often its status changes.
#[derive(Default)]
pub struct Backlog {
    /// By the pod's UID.
    entries: Map<Str, Entry>,
    /// The UIDs of the waiting entries, the longest waiting first.
    order: BTreeMap<u64, Str>,
    last_ticket: u64,
}

impl Backlog {
    /// How many pods have a status that is waiting or being written.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Replaces the pod's waiting status, if it has one, and keeps its place in the line.
    pub fn set(&mut self, update: Update) {
        match self.entries.get_mut(&update.pod.uid) {
            Some(Entry::Waiting { wanted, .. }) => *wanted = update,
            Some(Entry::Writing { wanted, .. }) => *wanted = Some(update),
            None => self.enqueue(update, None),
        }
    }

    pub fn cancel(&mut self, uid: &Str) {
        match self.entries.get_mut(uid) {
            Some(Entry::Waiting { ticket, .. }) => {
                self.order.remove(ticket);
                self.entries.remove(uid);
            }
            Some(Entry::Writing { wanted, .. }) => *wanted = None,
            None => {}
        }
    }

    /// The next update to write. The caller must pass it to [`Self::finish`] afterwards.
    pub fn start_next(&mut self, now: Instant) -> Option<Update> {
        let (_, uid) = self.order.pop_first()?;
        let Entry::Waiting { wanted, earlier, .. } = self.entries.remove(&uid)? else { return None };
        let (update, doubt) = match earlier {
            Some(earlier) if !earlier.doubt.has_expired(now) => (earlier.update, Some(earlier.doubt)),
            _ => (wanted.clone(), None),
        };
        self.entries.insert(uid, Entry::Writing { wanted: Some(wanted), doubt });
        Some(update)
    }

    /// Sends the pod to the back of the line, unless its latest status has been written or cancelled.
    pub fn finish(&mut self, sent: Update, ending: Ending) {
        let Some(Entry::Writing { wanted: Some(wanted), doubt }) = self.entries.remove(&sent.pod.uid) else {
            return;
        };
        match ending {
            Ending::Done if wanted.status == sent.status => {}
            Ending::Done => self.enqueue(wanted, None),
            Ending::Failed(new_doubt) => {
                let earlier = new_doubt.or(doubt).map(|doubt| Box::new(InDoubt { update: sent, doubt }));
                self.enqueue(wanted, earlier);
            }
        }
    }

    fn enqueue(&mut self, wanted: Update, earlier: Option<Box<InDoubt>>) {
        self.last_ticket += 1;
        let uid = wanted.pod.uid.clone();
        self.order.insert(self.last_ticket, uid.clone());
        self.entries.insert(uid, Entry::Waiting { ticket: self.last_ticket, wanted, earlier });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::ApiError;
    use crate::cluster::retry::LANDING_TIME;

    fn update(name: &str, message: &str) -> Update {
        let pod = serde_json::from_value(json!({"metadata": {"name": name, "uid": name}})).unwrap();
        Update { pod, status: PodStatus { message: message.into(), ..PodStatus::default() } }
    }

    /// Empties the backlog, with every write succeeding.
    fn written(backlog: &mut Backlog, now: Instant) -> Vec<String> {
        let mut messages = Vec::new();
        while let Some(update) = backlog.start_next(now) {
            messages.push(update.status.message.clone());
            backlog.finish(update, Ending::Done);
        }
        assert_eq!(backlog.len(), 0);
        messages
    }

    #[test]
    fn a_write_is_repeated_before_a_newer_one_for_as_long_as_it_may_land() {
        let start = Instant::now();
        let lost = || Ending::Failed(Doubt::after(&ApiError::Transport("lost".into()), None, start));
        let refused = || Ending::Failed(None);
        for (endings, now, expected) in [
            (vec![lost()], start, vec!["old", "new"]),
            (vec![lost(), refused()], start, vec!["old", "new"]),
            (vec![lost()], start + LANDING_TIME, vec!["new"]),
            (vec![refused()], start, vec!["new"]),
        ] {
            let mut backlog = Backlog::default();
            backlog.set(update("a", "old"));
            for ending in endings {
                let sent = backlog.start_next(start).unwrap();
                backlog.set(update("a", "new"));
                assert!(backlog.start_next(start).is_none());
                backlog.finish(sent, ending);
            }
            assert_eq!(written(&mut backlog, now), expected);
        }
    }

    #[test]
    fn a_pod_waits_once_however_often_its_status_is_set_and_cancelled() {
        let mut backlog = Backlog::default();
        for round in 0..50 {
            backlog.set(update("parked", &format!("parked {round}")));
            backlog.cancel(&"refused".into());
            backlog.set(update("refused", &format!("refused {round}")));
            backlog.set(update("bound", "bound"));
            backlog.cancel(&"bound".into());
        }
        assert_eq!((backlog.len(), backlog.order.len()), (2, 2));
        assert_eq!(written(&mut backlog, Instant::now()), ["parked 49", "refused 49"]);
    }
}
