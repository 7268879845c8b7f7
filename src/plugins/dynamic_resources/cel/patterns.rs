//! Regular expressions in Go's dialect, each compiled once.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use regex::{Regex, RegexBuilder};

use super::Outcome;
use super::value::Error;
use crate::model::{Map, Str};

/// The library does not say how large an automaton is, so we try these limits in turn, and charge for the first
/// that is enough.
const SIZES: [usize; 4] = [4 << 10, 16 << 10, 128 << 10, 1 << 20];
/// What the library may keep beside an automaton, to speed up searches.
const SEARCH_CACHE_BYTES: usize = 128 << 10;
/// A selector that makes patterns out of its devices' attributes has no end of them.
const MAX_KEPT: usize = 256;

/// A regular expression that has been compiled, or the reason why it could not be.
pub struct Pattern {
    pub source: Str,
    regex: Result<Regex, String>,
    size: usize,
}

impl Pattern {
    fn new(source: &str) -> Self {
        let translated = with_ascii_classes(source);
        let pattern = |regex, size| Self { source: source.into(), regex, size };
        for size in SIZES {
            match RegexBuilder::new(&translated).size_limit(size).dfa_size_limit(SEARCH_CACHE_BYTES).build() {
                Ok(regex) => return pattern(Ok(regex), size),
                Err(regex::Error::CompiledTooBig(_)) => {}
                Err(_) => return pattern(Err(format!("error parsing regexp: `{source}`")), SIZES[0]),
            }
        }
        pattern(Err(format!("the regular expression is too large: `{source}`")), SIZES[SIZES.len() - 1])
    }

    pub fn regex(&self) -> Outcome<&Regex> {
        self.regex.as_ref().map_err(Error::new)
    }

    /// A Unicode class is a large table, and ignoring case means a pass over every character in each class.
    pub fn steps_to_parse(source: &str) -> usize {
        let tables = source.matches("\\p").count() + source.matches("\\P").count();
        let mut groups = source.split("(?").skip(1);
        let ignores_case =
            groups.any(|group| group.chars().take_while(char::is_ascii_alphabetic).any(|c| c == 'i'));
        let wide_ranges = source.matches("\\x{").count() + source.chars().filter(|c| !c.is_ascii()).count();
        let folded = if ignores_case { tables + wide_ranges + source.matches("[^").count() } else { 0 };
        source.len() * 40 + tables * 4000 + folded * 100_000
    }

    pub fn steps_to_build(&self) -> usize {
        2000 + self.size / 2
    }

    pub fn steps_per_byte(&self) -> usize {
        if self.regex.is_ok() { self.size / 128 } else { 0 }
    }
}

/// The patterns that one selector has used.
#[derive(Default)]
pub struct Patterns {
    compiled: RefCell<Map<Str, Rc<Pattern>>>,
    bytes: Cell<usize>,
}

impl Patterns {
    pub fn get(&self, source: &str) -> Option<Rc<Pattern>> {
        self.compiled.borrow().get(source).cloned()
    }

    pub fn compile(&self, source: &str) -> Rc<Pattern> {
        let mut compiled = self.compiled.borrow_mut();
        if compiled.len() >= MAX_KEPT {
            compiled.clear();
            self.bytes.set(0);
        }
        let pattern = Rc::new(Pattern::new(source));
        self.bytes.set(self.bytes.get() + 2 * pattern.size + SEARCH_CACHE_BYTES);
        compiled.insert(pattern.source.clone(), Rc::clone(&pattern));
        pattern
    }

    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }
}

/// In Go, `\w`, `\d`, `\s` and `\b` are ASCII. Here they would be Unicode, which is both different and a hundred
/// times larger. Go also has `\Q...\E`, and takes literally some characters that are operators here.
fn with_ascii_classes(source: &str) -> String {
    let mut translated = String::new();
    let mut rest = source.chars();
    let mut is_in_class = false;
    while let Some(next) = rest.next() {
        let after = rest.as_str();
        match next {
            '\\' if after.starts_with('Q') => {
                let (literal, after) = after[1..].split_once("\\E").unwrap_or((&after[1..], ""));
                translated += &regex::escape(literal);
                rest = after.chars();
            }
            '\\' => match rest.next() {
                Some('w') => translated += "[[:word:]]",
                Some('W') => translated += "[[:^word:]]",
                Some('d') => translated += "[0-9]",
                Some('D') => translated += "[^0-9]",
                Some('s') => translated += r"[\t\n\f\r ]",
                Some('S') => translated += r"[^\t\n\f\r ]",
                Some('b') => translated += r"(?-u:\b)",
                Some('B') => translated += r"(?-u:\B)",
                Some(literal @ ('<' | '>')) => translated.push(literal),
                other => translated.extend([next].into_iter().chain(other)),
            },
            '[' if is_in_class && after.starts_with(':') && after.contains(":]") => {
                let (name, after) = after.split_once(":]").unwrap_or_default();
                translated += &format!("[{name}:]");
                rest = after.chars();
            }
            '[' | '&' | '~' if is_in_class => translated.extend(['\\', next]),
            _ => {
                is_in_class = next == '[' || (is_in_class && next != ']');
                translated.push(next);
            }
        }
    }
    translated
}
