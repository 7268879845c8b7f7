//! Decides which Event is written next, and which need never be written. It does no I/O and reads no clock.
//!
//! A pod is bound or preempted once, so those Events wait in a plain queue, which is served first. A pod can fail
//! any number of times, so only its latest failure is kept.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::event::{Event, Note, Series};
use crate::model::{Map, Str};

/// The most Events of each of the two sorts that are kept: enough for every pod of the largest cluster that
/// Kubernetes supports.
const CAPACITY: usize = 200_000;
/// A pending pod is tried again at least every five minutes. One that has not failed for longer has been bound or
/// deleted.
const SERIES_IDLE: Duration = Duration::from_secs(6 * 60);
/// How often the count of a failure that keeps repeating is written. The API server keeps an Event for an hour.
const SERIES_REFRESH: Duration = Duration::from_secs(30 * 60);

/// One write of an Event.
#[derive(Debug)]
pub enum Job {
    /// Creates an Event that has happened once.
    Create(Event),
    /// Sets the count of an Event that has happened again, and creates the Event if the server does not have it.
    Repeat(Event, Series),
    /// Creates an Event that is not about a pod, and that the caller has already put into words.
    Whole { path: String, event: Value },
}

/// The Events that wait to be written, and the failures that may repeat.
#[derive(Default)]
pub struct Backlog {
    /// Every Event but `FailedScheduling`.
    one_offs: VecDeque<Job>,
    /// The latest failure of each pod, by the pod's UID.
    failures: Map<Str, Failure>,
    /// The UIDs of the failures that are [`Progress::Due`], each once, the longest waiting first.
    due: VecDeque<Str>,
}

/// A pod's latest `FailedScheduling` Event. Attempts that fail with the same message share it.
struct Failure {
    event: Event,
    series: Series,
    last_seen: Instant,
    progress: Progress,
}

/// How much of a failure the server has been told.
#[derive(Clone, Copy, PartialEq)]
enum Progress {
    /// It waits for its turn, and is then written with whatever count it has reached.
    Due,
    Written {
        count: i32,
        at: Instant,
    },
}

/// The backlog has no room for another Event.
#[derive(Debug)]
pub struct Full;

impl Backlog {
    /// How many writes are waiting.
    pub fn len(&self) -> usize {
        self.one_offs.len() + self.due.len()
    }

    pub fn push(&mut self, job: Job) -> Result<(), Full> {
        if self.one_offs.len() >= CAPACITY {
            return Err(Full);
        }
        self.one_offs.push_back(job);
        Ok(())
    }

    pub fn record(&mut self, event: Event, now: Instant) -> Result<(), Full> {
        let Note::Failed(message) = &event.note else {
            return self.push(Job::Create(event));
        };
        let uid = event.regarding.uid.clone();
        let has_room = self.failures.len() < CAPACITY;
        match self.failures.get_mut(&uid) {
            Some(failure) if failure.says(message) => {
                failure.series = Series { count: failure.series.count.saturating_add(1), last_at: event.at };
                failure.last_seen = now;
                // As in client-go, the first repeat is written at once, and later ones wait for a sweep.
                if matches!(failure.progress, Progress::Written { count: 1, .. }) {
                    failure.progress = Progress::Due;
                    self.due.push_back(uid);
                }
            }
            // The pod has failed in a new way. If its old message is still waiting, the new one takes its place in
            // the line, so that a pod whose message keeps changing still gets a turn.
            Some(failure) => {
                if failure.progress != Progress::Due {
                    self.due.push_back(uid);
                }
                *failure = Failure::new(event, now);
            }
            None if has_room => {
                self.failures.insert(uid.clone(), Failure::new(event, now));
                self.due.push_back(uid);
            }
            None => return Err(Full),
        }
        Ok(())
    }

    pub fn pop(&mut self, now: Instant) -> Option<Job> {
        if let Some(job) = self.one_offs.pop_front() {
            return Some(job);
        }
        let failure = self.failures.get_mut(&self.due.pop_front()?)?;
        failure.progress = Progress::Written { count: failure.series.count, at: now };
        let event = failure.event.clone();
        Some(if failure.series.count == 1 { Job::Create(event) } else { Job::Repeat(event, failure.series) })
    }

    /// Queues the counts that have fallen behind, and forgets the pods that have stopped failing. Returns how many
    /// of those were still waiting for a write, which is dropped.
    pub fn sweep(&mut self, now: Instant) -> usize {
        let mut dropped = 0;
        self.failures.retain(|uid, failure| {
            let is_over = now.duration_since(failure.last_seen) > SERIES_IDLE;
            match failure.progress {
                Progress::Due => dropped += usize::from(is_over),
                Progress::Written { count, at } => {
                    let is_behind = count < failure.series.count;
                    if is_behind && (is_over || now.duration_since(at) > SERIES_REFRESH) {
                        failure.progress = Progress::Due;
                        self.due.push_back(uid.clone());
                        return true;
                    }
                }
            }
            !is_over
        });
        self.due.retain(|uid| self.failures.contains_key(uid));
        // Give back the memory that a burst took.
        self.failures.shrink_to(self.failures.len() * 2);
        self.due.shrink_to(self.due.len() * 2);
        self.one_offs.shrink_to(self.one_offs.len() * 2);
        dropped
    }
}

impl Failure {
    fn new(event: Event, now: Instant) -> Self {
        let series = Series { count: 1, last_at: event.at };
        Self { event, series, last_seen: now, progress: Progress::Due }
    }

    fn says(&self, message: &str) -> bool {
        matches!(&self.event.note, Note::Failed(own) if own == message)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Pod;

    const MINUTE: Duration = Duration::from_secs(60);

    fn event(name: &str, note: Note) -> Event {
        let pod: Pod = serde_json::from_value(json!({"metadata": {"name": name, "uid": name}})).unwrap();
        Event::new(&pod, 0, note, jiff::Timestamp::UNIX_EPOCH)
    }

    fn failure(name: &str, message: &str) -> Event {
        event(name, Note::Failed(message.into()))
    }

    /// Empties the backlog, giving the pod, the message and the count of each write.
    fn writes(backlog: &mut Backlog, now: Instant) -> Vec<String> {
        let describe = |job| match job {
            Job::Create(event) => format!("{} {:?}", event.regarding.uid, event.note),
            Job::Repeat(event, series) => {
                format!("{} {:?} x{}", event.regarding.uid, event.note, series.count)
            }
            Job::Whole { path, .. } => path,
        };
        std::iter::from_fn(|| backlog.pop(now)).map(describe).collect()
    }

    #[test]
    fn each_pod_waits_once_with_its_latest_message_behind_scheduled() {
        let (mut backlog, now) = (Backlog::default(), Instant::now());
        for round in 0..50 {
            for pod in ["a", "b"] {
                backlog.record(failure(pod, &format!("taint {round}")), now).unwrap();
            }
        }
        backlog.record(event("c", Note::Scheduled("n".into())), now).unwrap();
        assert_eq!((backlog.len(), backlog.failures.len()), (3, 2));
        assert_eq!(
            writes(&mut backlog, now),
            [r#"c Scheduled("n")"#, r#"a Failed("taint 49")"#, r#"b Failed("taint 49")"#]
        );
    }

    #[test]
    fn repeats_are_written_at_the_second_every_half_hour_and_at_the_end() {
        let (mut backlog, start) = (Backlog::default(), Instant::now());
        let mut log = Vec::new();
        for minute in 0..60 {
            let now = start + MINUTE * minute;
            if minute < 40 {
                backlog.record(failure("a", "full"), now).unwrap();
            }
            assert_eq!(backlog.sweep(now), 0);
            log.extend(writes(&mut backlog, now).into_iter().map(|write| format!("{minute}: {write}")));
        }
        let expected = [
            r#"0: a Failed("full")"#,
            r#"1: a Failed("full") x2"#,
            r#"32: a Failed("full") x33"#,
            r#"46: a Failed("full") x40"#,
        ];
        assert_eq!(log, expected);
        assert!(backlog.failures.is_empty());
    }

    #[test]
    fn pods_that_have_gone_are_forgotten_even_if_nothing_can_be_written() {
        let (mut backlog, start) = (Backlog::default(), Instant::now());
        let mut dropped = 0;
        for minute in 0..100 {
            let now = start + MINUTE * minute;
            backlog.record(failure("stays", "full"), now).unwrap();
            backlog.record(failure(&format!("brief-{minute}"), "full"), now).unwrap();
            dropped += backlog.sweep(now);
        }
        assert_eq!((backlog.len(), backlog.failures.len(), dropped), (8, 8, 93));
        assert_eq!(writes(&mut backlog, start)[0], r#"stays Failed("full") x100"#);
    }

    #[test]
    fn a_backlog_full_of_failures_still_takes_scheduled() {
        let (mut backlog, now) = (Backlog::default(), Instant::now());
        let mut next = failure("a", "full");
        for pod in 0..=CAPACITY {
            next.regarding.uid = pod.to_string().into();
            assert_eq!(backlog.record(next.clone(), now).is_ok(), pod < CAPACITY);
        }
        backlog.record(event("b", Note::Scheduled("n".into())), now).unwrap();
        assert!(matches!(backlog.pop(now), Some(Job::Create(Event { note: Note::Scheduled(_), .. }))));
    }

    #[test]
    fn a_long_message_is_cut_before_it_waits() {
        let Note::Failed(message) = failure("a", &"é".repeat(50_000)).note else { panic!("not a failure") };
        assert!(message.len() <= 1024 && message.ends_with("é ..."), "{message}");
    }
}
