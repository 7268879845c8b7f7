//! Parses the large pieces of a YAML file on several threads. The sink still gets every object in the file's order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::{Builder, Scope, ScopedJoinHandle, available_parallelism};

use serde::Deserialize;
use serde_json::Value;

use super::{InputError, Origin, Sink, Source, is_stored_and_placed, yaml};
use crate::model::Pod;
use crate::simulate::facts::PodFacts;

/// A smaller piece is parsed sooner than a thread can start.
const WORTH_A_THREAD: usize = 64 << 10;
/// Each thread holds a parsed piece, which takes many times the memory of its text.
const MAX_THREADS: usize = 8;
/// As much as the main thread has, since the parser recurses.
const STACK_BYTES: usize = 8 << 20;

enum Found {
    StoredPod(Arc<Pod>, PodFacts),
    Object { value: Value, prefix: String },
}

/// Stands in for the sink on a worker's thread.
struct Findings {
    takes_stored_pods: bool,
    found: Vec<Found>,
}

impl Sink for Findings {
    fn object(&mut self, value: Value, source: Source<'_>) -> Result<(), InputError> {
        if self.takes_stored_pods
            && value["apiVersion"] == "v1"
            && value["kind"] == "Pod"
            && let Ok(pod) = Pod::deserialize(&value)
            && is_stored_and_placed(&pod)
            && let Ok(facts) = PodFacts::deserialize(&value)
        {
            self.found.push(Found::StoredPod(Arc::new(pod), facts));
        } else {
            self.found.push(Found::Object { value, prefix: source.prefix.into() });
        }
        Ok(())
    }
}

/// What a worker made of a piece. `found` holds the objects that came before any fault.
struct Parsed {
    text: String,
    found: Vec<Found>,
    result: Result<(), InputError>,
}

/// The pieces that are being parsed, oldest first, and the sink that they are for.
pub(super) struct Workers<'scope, 'env, S> {
    scope: &'scope Scope<'scope, 'env>,
    sink: &'scope mut S,
    running: VecDeque<(Origin, ScopedJoinHandle<'scope, Parsed>)>,
}

impl<'scope, 'env, S: Sink> Workers<'scope, 'env, S> {
    pub fn new(scope: &'scope Scope<'scope, 'env>, sink: &'scope mut S) -> Self {
        Self { scope, sink, running: VecDeque::new() }
    }

    pub fn add(&mut self, text: String, origin: Origin) -> Result<(), InputError> {
        if text.len() < WORTH_A_THREAD {
            self.finish()?;
            return yaml::parse(&text, &origin, self.sink);
        }
        let mut findings = Findings { takes_stored_pods: self.sink.takes_stored_pods(), found: Vec::new() };
        let start = origin.clone();
        let work = move || {
            let result = yaml::parse(&text, &start, &mut findings);
            Parsed { text, found: findings.found, result }
        };
        let worker = Builder::new().stack_size(STACK_BYTES).spawn_scoped(self.scope, work);
        let worker = worker.map_err(|error| origin.error(error))?;
        self.running.push_back((origin, worker));
        self.deliver_all_but(available_parallelism().map_or(1, usize::from).min(MAX_THREADS))
    }

    /// Waits for every piece so far, and delivers it.
    pub fn finish(&mut self) -> Result<(), InputError> {
        self.deliver_all_but(0)
    }

    fn deliver_all_but(&mut self, kept: usize) -> Result<(), InputError> {
        while self.running.len() > kept
            && let Some((origin, worker)) = self.running.pop_front()
        {
            let parsed = worker.join().map_err(|_| origin.error("the parser failed"));
            // Nothing that follows a fault is delivered.
            parsed.and_then(|parsed| self.deliver(&origin, parsed)).inspect_err(|_| self.running.clear())?;
        }
        Ok(())
    }

    fn deliver(&mut self, origin: &Origin, Parsed { text, found, result }: Parsed) -> Result<(), InputError> {
        for found in found {
            match found {
                Found::StoredPod(pod, facts) => self.sink.stored_pod(pod, facts),
                Found::Object { value, prefix } => {
                    self.sink.object(value, Source { origin, text: &text, prefix: &prefix })?;
                }
            }
        }
        result
    }
}
