//! Bounds the time lost to pods that overtake others and then fail.
//!
//! A woken pod goes before active pods of lower priority even though its backoff has not ended, or they would
//! take the room that woke it. But thousands of urgent pods that every change wakes in vain would then starve
//! all the others. So such attempts get a tenth of each second, and past that a backoff is honoured.

use std::time::Duration;

use super::lanes::Overtaking;

const PERIOD: Duration = Duration::from_secs(1);
const SHARE: Duration = Duration::from_millis(100);
/// The engine reads no clock, so it takes an attempt to last until it is next asked for one. That can be far
/// too long, or no time at all in a simulation, so what one attempt is charged is kept within these limits.
const LEAST_CHARGE: Duration = Duration::from_micros(50);
const MOST_CHARGE: Duration = Duration::from_millis(10);

/// How much of the current second has gone on attempts that overtook others and then failed.
#[derive(Default)]
pub(super) struct Ration {
    period_start: Duration,
    spent: Duration,
    /// When the last fruitless attempt began, until it has been charged.
    uncharged: Option<Duration>,
}

impl Ration {
    pub fn note_fruitless(&mut self, attempt_began: Duration) {
        self.uncharged = Some(attempt_began);
    }

    /// Brings the account up to date, before a pod is taken.
    pub fn update(&mut self, now: Duration) {
        if let Some(began) = self.uncharged.take() {
            self.spent += now.saturating_sub(began).clamp(LEAST_CHARGE, MOST_CHARGE);
        }
        if now >= self.period_start + PERIOD {
            self.period_start = now;
            self.spent = Duration::ZERO;
        }
    }

    pub fn overtaking(&self) -> Overtaking {
        if self.spent < SHARE { Overtaking::Allowed } else { Overtaking::Suspended }
    }
}
