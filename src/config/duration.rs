//! Durations in Go's notation.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

const UNITS: [(&str, f64); 7] =
    [("ns", 1e-9), ("us", 1e-6), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("h", 3600.0)];

/// Such as `1m30s`. No setting has a use for a negative one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct GoDuration(pub Duration);

impl GoDuration {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

/// Adds up numbers that are each followed by a unit. Only a lone 0 needs none.
fn seconds_in(text: &str) -> Option<f64> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    if text == "0" {
        return Some(0.0);
    }
    if !text.starts_with(is_numeric) {
        return None;
    }
    let mut units = text.split(is_numeric).filter(|part| !part.is_empty());
    let mut total = 0.0;
    for number in text.split(|c| !is_numeric(c)).filter(|part| !part.is_empty()) {
        let unit = units.next()?;
        let (_, seconds) = UNITS.iter().find(|(name, _)| *name == unit)?;
        total += number.parse::<f64>().ok()? * seconds;
    }
    Some(total)
}

impl FromStr for GoDuration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match seconds_in(text) {
            // Go's own range, which also keeps sums with the clock from overflowing.
            Some(seconds) if seconds < 9.2e9 => Ok(Self(Duration::from_secs_f64(seconds))),
            _ => Err(format!("{text:?} is not a duration such as 15s or 1m30s")),
        }
    }
}

impl TryFrom<String> for GoDuration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}s", self.0.as_secs_f64())
    }
}

impl From<GoDuration> for String {
    fn from(duration: GoDuration) -> Self {
        duration.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_go_reads() {
        let millis = |text: &str| text.parse::<GoDuration>().ok().map(|duration| duration.0.as_millis());
        assert_eq!(["1m30s", "1.5h", "250ms", "0"].map(millis), [90_000, 5_400_000, 250, 0].map(Some));
        assert_eq!(["", "15", "s", "1d", "-1s", "1 s", "9999999h"].map(millis), [None; 7]);
    }
}
