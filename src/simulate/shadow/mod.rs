//! `shadow`: follows a cluster that another scheduler runs, and holds that scheduler's decisions against ours.
//!
//! A [`Shadow`] is given the same changes as a live engine, and never schedules. It asks three questions:
//! `bindings` whether we would have chosen the same node, `pending` whether we would place a pod that was turned
//! away, and `evictions` whether we would have preempted the same pods.
//!
//! The other scheduler decided a little earlier than we hear of it, and counted pods whose bindings had not landed
//! yet. So a disagreement is only a suspicion until `races` has found nothing in the `history` that explains it.
//! Then it joins the `findings`, with a `replay` that is cut from the `archive`.

mod appraisal;
mod archive;
mod bindings;
mod evictions;
mod excerpt;
mod findings;
mod history;
mod intake;
mod pending;
mod races;
mod replay;
mod report;
mod waiter;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

pub use findings::{Disagreement, Topic};
pub use replay::{Fidelity, Replay};
pub use report::{Conclusion, ShadowReport, Tally};

use crate::config::Config;
use crate::engine::{Engine, Options};
use crate::model::{Key, Kind, Map, Pod, Str};
use archive::Archive;
use findings::Findings;
use history::History;

/// How far one watch, ours or the other scheduler's, is taken to run behind another.
const LAG: Duration = Duration::from_secs(2);
/// The longest time between a decision and its binding. kube-scheduler waits this long for volumes.
const LONGEST_BINDING: Duration = Duration::from_secs(600);

/// What a [`Shadow`] needs besides the engine's settings.
#[derive(Default)]
pub struct Settings {
    /// The schedulers to judge. If it is empty, all are.
    pub schedulers: Vec<Str>,
    /// For the digests in snapshots, as in [`Snapshot`](super::Snapshot).
    pub salt: String,
}

/// How well the cluster can be seen.
#[derive(Clone, Copy, PartialEq)]
enum Sight {
    /// The first lists are being read.
    Starting,
    Live,
    /// A watch has broken, so changes may come late, merged, or not at all.
    Lost,
}

/// Judges another scheduler. Like the engine, it does no I/O and is told the time.
pub struct Shadow {
    engine: Engine,
    /// What a replay's own engine is made from.
    options: Options,
    schedulers: Vec<Str>,
    has_extenders: bool,
    archive: Archive,
    history: History,
    sight: Sight,
    /// Set once the run is ending. Nothing new is judged from then on.
    is_closed: bool,
    last_tick: Duration,
    /// Every pod that has no node.
    waiting: Map<Key, waiter::Waiter>,
    sweep: pending::Sweep,
    /// Oldest first.
    suspects: VecDeque<bindings::Suspect>,
    preemptions: Vec<evictions::Preemption>,
    tally: Tally,
    findings: Findings,
}

impl Shadow {
    pub fn new(mut config: Config, options: Options, settings: Settings) -> Self {
        // A call to an extender is not known to be free of effects, so none is made.
        let has_extenders = !std::mem::take(&mut config.document.extenders).is_empty();
        let options = Options { takes_every_pod: true, ..options };
        Self {
            engine: Engine::new(Arc::new(config), options.clone()),
            options,
            schedulers: settings.schedulers,
            has_extenders,
            archive: Archive::new(settings.salt),
            history: History::default(),
            sight: Sight::Starting,
            is_closed: false,
            last_tick: Duration::ZERO,
            waiting: Map::default(),
            sweep: pending::Sweep::default(),
            suspects: VecDeque::new(),
            preemptions: Vec::new(),
            tally: Tally::default(),
            findings: Findings::default(),
        }
    }

    /// For following the cluster's features. Changes to objects must go through [`apply`](Self::apply).
    pub fn engine(&mut self) -> &mut Engine {
        &mut self.engine
    }

    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    /// Call it once the first lists have been read, and again whenever the visibility of a kind changes.
    pub fn review_sight(&mut self, now: Duration) {
        self.pass_time(now);
        let features = &self.engine.state().features;
        let is_current = Kind::ALL.iter().all(|kind| !kind.is_required() || features.sees(*kind));
        let sight = if is_current { Sight::Live } else { Sight::Lost };
        if std::mem::replace(&mut self.sight, sight) != Sight::Live && is_current {
            let moment = self.history.moment(now);
            self.waiting.values_mut().for_each(|waiter| waiter.start_over(moment));
        }
    }

    /// Does what has fallen due. Call it a few times a second.
    pub fn tick(&mut self, now: Duration) {
        self.pass_time(now);
        self.engine.stand_by(now);
        self.conclude_suspects(now);
        self.conclude_preemptions(now);
        if self.sight == Sight::Live && !self.is_closed {
            self.sweep_pending(now);
        }
        self.history.forget_old(now);
    }

    fn pass_time(&mut self, now: Duration) {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.last_tick, now));
        match self.sight {
            Sight::Live if !self.is_closed => self.tally.watched += elapsed,
            Sight::Lost if !self.is_closed => self.tally.blind += elapsed,
            _ => {}
        }
    }

    /// Stops judging. Go on with changes and ticks until [`is_settled`](Self::is_settled), which takes seconds.
    pub fn close(&mut self, now: Duration) {
        if self.sight == Sight::Live && !self.is_closed {
            self.sweep_pending_at_close(now);
        }
        self.pass_time(now);
        self.is_closed = true;
    }

    /// Whether every suspicion has been confirmed or dropped.
    pub fn is_settled(&self) -> bool {
        self.suspects.is_empty() && self.preemptions.is_empty()
    }

    /// The serious disagreements that have been kept since the last call, each as a sentence.
    pub fn take_news(&mut self) -> Vec<String> {
        std::mem::take(&mut self.findings.news)
    }

    /// How many things it remembers, for the test that this stays bounded.
    #[doc(hidden)]
    pub fn footprint(&self) -> usize {
        let open = self.waiting.len() + self.suspects.len() + self.preemptions.len();
        open + self.archive.len() + self.history.len() + self.findings.all().count()
    }

    /// Whether decisions about this pod are to be judged.
    fn judges(&self, pod: &Pod) -> bool {
        self.sight != Sight::Starting
            && !self.is_closed
            && (self.schedulers.is_empty() || self.schedulers.contains(&pod.scheduler_name))
    }
}
