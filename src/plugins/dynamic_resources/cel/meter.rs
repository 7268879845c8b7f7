//! Counts the steps of one run, and ends a run that takes too many.

use std::rc::Rc;

use smallvec::SmallVec;

use super::Outcome;
use super::patterns::{Pattern, Patterns};
use super::value::Error;

/// The API server refuses a selector whose worst case is above a million of its own units. Ours are of about the
/// same size.
const MAX_COST: usize = 1_000_000;
/// The longest value that an attribute can have.
const SHORT_TEXT: usize = 64;

/// The cost decides whether a run fails, so it never depends on what is cached. The work is an estimate of the time
/// that the run really took, which decides only when other pods get a turn.
pub struct Meter<'a> {
    cost: usize,
    /// The part of the cost that a cache or an easy case made unnecessary.
    saved: usize,
    patterns: &'a Patterns,
    /// Each pattern is charged for its compilation once in a run.
    used: SmallVec<[Rc<Pattern>; 2]>,
}

impl<'a> Meter<'a> {
    pub fn new(patterns: &'a Patterns) -> Self {
        Self { cost: 0, saved: 0, patterns, used: SmallVec::new() }
    }

    pub fn cost(&self) -> usize {
        self.cost
    }

    pub fn work(&self) -> usize {
        self.cost.min(MAX_COST).saturating_sub(self.saved)
    }

    /// Call it before doing the work, so that no single step can be huge.
    #[inline]
    pub fn charge(&mut self, steps: usize) -> Outcome<()> {
        self.cost = self.cost.saturating_add(steps);
        if self.cost > MAX_COST { Err(Error::TooCostly) } else { Ok(()) }
    }

    /// The compiled pattern, charged for one search of the text.
    pub fn pattern_for(&mut self, source: &str, text: &str) -> Outcome<Rc<Pattern>> {
        let pattern = match self.used.iter().find(|pattern| pattern.source == source) {
            Some(pattern) => Rc::clone(pattern),
            None => self.first_use(source)?,
        };
        let worst_case = pattern.steps_per_byte().saturating_mul(text.len() + 1);
        self.charge(worst_case)?;
        if text.len() <= SHORT_TEXT {
            // A short text cannot keep many states of the automaton alive at once.
            self.saved += worst_case - worst_case / 16;
        }
        Ok(pattern)
    }

    fn first_use(&mut self, source: &str) -> Outcome<Rc<Pattern>> {
        self.charge(Pattern::steps_to_parse(source))?;
        let cached = self.patterns.get(source);
        let was_cached = cached.is_some();
        let pattern = cached.unwrap_or_else(|| self.patterns.compile(source));
        self.charge(pattern.steps_to_build())?;
        if was_cached {
            self.saved += Pattern::steps_to_parse(source) + pattern.steps_to_build();
        }
        self.used.push(Rc::clone(&pattern));
        Ok(pattern)
    }
}
