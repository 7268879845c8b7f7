//! Exact Kubernetes quantities.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};
use std::str::FromStr;

use serde::de::{self, Deserialize, Deserializer};
use serde::{Serialize, Serializer};

const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const NANO: i128 = 1_000_000_000;
/// Kubernetes caps a quantity's magnitude here.
const LARGEST: i128 = i64::MAX as i128 * NANO;

/// An amount such as `500m` or `1.5Gi`, as a count of billionths, the finest step that Kubernetes keeps.
/// Parsing and arithmetic saturate, so no input can overflow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(i128);

impl Quantity {
    pub(crate) const ZERO: Self = Self(0);

    pub(crate) const fn from_milli(milli: i64) -> Self {
        Self(milli as i128 * 1_000_000)
    }

    pub const fn from_whole(whole: i64) -> Self {
        Self(whole as i128 * NANO)
    }

    /// Thousandths, rounded up.
    pub fn milli(self) -> i64 {
        self.steps(1_000_000)
    }

    /// Whole units, rounded up.
    pub fn whole(self) -> i64 {
        self.steps(NANO)
    }

    pub fn is_whole(self) -> bool {
        self.0 % NANO == 0
    }

    pub(crate) fn approximate(self) -> f64 {
        self.0 as f64 / NANO as f64
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self((self.0 + other.0).clamp(-LARGEST, LARGEST))
    }

    pub fn minus(self, other: Self) -> Self {
        self.plus(Self(-other.0))
    }

    /// How many steps of this many billionths it takes, rounded away from zero.
    fn steps(self, step: i128) -> i64 {
        let magnitude = i64::try_from((self.0.abs() + step - 1) / step).unwrap_or(i64::MAX);
        if self.0 < 0 { -magnitude } else { magnitude }
    }
}

/// What a suffix multiplies its number by.
#[derive(Default)]
struct Scale {
    power_of_ten: i64,
    power_of_two: u32,
}

impl Scale {
    fn of_suffix(suffix: &str) -> Option<Self> {
        const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
        const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
        if let Some(at) = DECIMAL.iter().position(|known| *known == suffix) {
            return Some(Self { power_of_ten: at as i64 * 3 - 9, ..Self::default() });
        }
        if let Some(at) = BINARY.iter().position(|known| *known == suffix) {
            return Some(Self { power_of_two: (at as u32 + 1) * 10, ..Self::default() });
        }
        let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
        Some(Self { power_of_ten: exponent.into(), ..Self::default() })
    }

    /// The billionths in a number with these digits before and after its point, rounded up and capped.
    fn billionths(&self, whole: &str, fraction: &str) -> i128 {
        // The number is read as `digits` times ten to the `exponent`. Digits that would overflow are dropped,
        // and round the rest up.
        let mut exponent = self.power_of_ten + 9 - fraction.len() as i64;
        let mut digits = 0i128;
        let mut rounds_up = false;
        for digit in whole.bytes().chain(fraction.bytes()) {
            if digits < (i128::MAX >> self.power_of_two) / 100 {
                digits = digits * 10 + i128::from(digit - b'0');
            } else {
                exponent += 1;
                rounds_up |= digit != b'0';
            }
        }
        let digits = (digits + i128::from(rounds_up)) << self.power_of_two;
        if digits == 0 {
            return 0;
        }
        let power = u32::try_from(exponent.unsigned_abs()).ok().and_then(|n| 10i128.checked_pow(n));
        match power {
            Some(power) if exponent >= 0 => digits.saturating_mul(power).min(LARGEST),
            Some(power) => ((digits - 1) / power + 1).min(LARGEST),
            // The power itself overflows, so the number is either huge or less than the finest step.
            None if exponent >= 0 => LARGEST,
            None => 1,
        }
    }
}

/// Unlike [`Quantity::plus`], the operators do not cap their result, so a ledger can take back exactly what it added.
/// It would take billions of the largest quantities to overflow.
impl Add for Quantity {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl Sub for Quantity {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

/// The exact amount, with whichever suffix leaves the fewest digits.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimal = (0..).map(|power| 1000i128.pow(power)).take(DECIMAL.len()).zip(DECIMAL);
        let binary = (1..=BINARY.len()).map(|power| NANO << (10 * power)).zip(BINARY);
        let exact = decimal.chain(binary).filter(|(unit, _)| self.0 != 0 && self.0 % unit == 0);
        let (unit, suffix) = exact.max().unwrap_or((NANO, ""));
        write!(f, "{}{suffix}", self.0 / unit)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || format!("{text:?} is not a quantity such as 500m, 2 or 1Gi");
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || whole.len() + fraction.len() == 0 {
            return Err(invalid());
        }
        let magnitude = Scale::of_suffix(suffix).ok_or_else(invalid)?.billionths(whole, fraction);
        Ok(Self(if text.starts_with('-') { -magnitude } else { magnitude }))
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Quantity;
            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a quantity such as 500m, 2 or 1Gi")
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
                text.trim().parse().map_err(E::custom)
            }
            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
                self.visit_str(&number.to_string())
            }
            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
                self.visit_str(&number.to_string())
            }
            fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
                self.visit_str(&number.to_string())
            }
        }
        input.deserialize_any(Visitor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_exactly_and_rounds_up() {
        for (text, milli, whole) in [
            ("100m", 100, 1),
            ("0.1m", 1, 1),
            ("1.5Gi", 1_610_612_736_000, 1_610_612_736),
            ("12e2", 1_200_000, 1200),
            ("1E", i64::MAX, 1_000_000_000_000_000_000),
            ("9007199254740993", 9_007_199_254_740_993_000, 9_007_199_254_740_993),
            ("1e-400", 1, 1),
            ("0e400", 0, 0),
            ("9e2000000000", i64::MAX, i64::MAX),
            ("99999999999999999999999999999999999999999999Ei", i64::MAX, i64::MAX),
            ("-.5", -500, -1),
        ] {
            let quantity: Quantity = text.parse().unwrap();
            assert_eq!((quantity.milli(), quantity.whole()), (milli, whole), "{text}");
        }
    }

    #[test]
    fn prints_as_manifests_do() {
        for text in ["0", "7", "1500m", "-3n", "10G", "1536Mi", "80Gi", "1001", "7Ei"] {
            assert_eq!(text.parse::<Quantity>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn refuses_what_is_not_a_quantity() {
        for text in ["", "Gi", "1gi", "1K", "1.2.3", "1e", "1 Gi", "--1", "१"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }
}
