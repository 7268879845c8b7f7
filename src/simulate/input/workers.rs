//! Parses the large pieces of a YAML file on several threads. The sink still gets every object in the file's order.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, LazyLock};
use std::thread::{Builder, Scope, ScopedJoinHandle, available_parallelism};

use serde::Deserialize;
use serde_json::Value;

use super::{InputError, Origin, Sink, Source, is_stored_and_placed, yaml};
use crate::model::Pod;
use crate::simulate::facts::PodFacts;

/// A smaller piece is parsed sooner than it can be handed to a thread and back.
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

/// A thread that parses one piece after another, until this is dropped.
struct Worker<'scope> {
    pieces: Sender<(String, Origin)>,
    results: Receiver<Parsed>,
    thread: ScopedJoinHandle<'scope, ()>,
}

impl<'scope> Worker<'scope> {
    fn start(scope: &'scope Scope<'scope, '_>, takes_stored_pods: bool) -> std::io::Result<Self> {
        let ((pieces, inbox), (outbox, results)) = (channel::<(String, Origin)>(), channel());
        let work = move || {
            for (text, origin) in inbox {
                let mut findings = Findings { takes_stored_pods, found: Vec::new() };
                let result = yaml::parse(&text, &origin, &mut findings);
                // After a fault in an earlier piece, nobody waits for this one.
                let _ = outbox.send(Parsed { text, found: findings.found, result });
            }
        };
        let thread = Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work)?;
        Ok(Self { pieces, results, thread })
    }
}

/// The threads that parse pieces, and the sink that those are for.
pub(super) struct Workers<'scope, 'env, S> {
    scope: &'scope Scope<'scope, 'env>,
    sink: &'scope mut S,
    /// The workers that have a piece, each with where it starts, oldest first.
    busy: VecDeque<(Origin, Worker<'scope>)>,
    idle: Vec<Worker<'scope>>,
}

impl<'scope, 'env, S: Sink> Workers<'scope, 'env, S> {
    pub fn new(scope: &'scope Scope<'scope, 'env>, sink: &'scope mut S) -> Self {
        Self { scope, sink, busy: VecDeque::new(), idle: Vec::new() }
    }

    pub fn add(&mut self, text: String, origin: Origin) -> Result<(), InputError> {
        static CORES: LazyLock<usize> = LazyLock::new(|| available_parallelism().map_or(1, usize::from));
        if text.len() < WORTH_A_THREAD {
            self.finish()?;
            return yaml::parse(&text, &origin, self.sink);
        }
        let worker = match self.idle.pop() {
            Some(worker) => worker,
            None => Worker::start(self.scope, self.sink.takes_stored_pods())
                .map_err(|error| origin.error(error))?,
        };
        // If the worker has failed, that shows when its result is awaited.
        let _ = worker.pieces.send((text, origin.clone()));
        self.busy.push_back((origin, worker));
        self.deliver_all_but(MAX_THREADS.min(*CORES))
    }

    /// Waits for every piece so far, and delivers it.
    pub fn finish(&mut self) -> Result<(), InputError> {
        self.deliver_all_but(0)
    }

    fn deliver_all_but(&mut self, kept: usize) -> Result<(), InputError> {
        while self.busy.len() > kept
            && let Some((origin, worker)) = self.busy.pop_front()
        {
            let result = match worker.results.recv() {
                Ok(parsed) => {
                    self.idle.push(worker);
                    self.deliver(&origin, parsed)
                }
                // Joining takes the thread's panic, which the scope would otherwise pass on.
                Err(_) => worker.thread.join().map_err(|_| origin.error("the parser failed")),
            };
            // Nothing that follows a fault is delivered.
            result.inspect_err(|_| self.busy.clear())?;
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
