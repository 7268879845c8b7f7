//! What an unquoted word of YAML means to kubectl, which keeps to the older rules of YAML 1.1.
//!
//! kubectl prints a text without quotes whenever these rules would read it back as text. So by any other rules a
//! commit's hash such as `123e4567`, which is too large for a float, would be misread.

use serde_json::{Number, Value};

/// The null, boolean or number that the word stands for, unless it is text.
pub(super) fn meaning_of(word: &str) -> Option<Value> {
    match word {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            Some(true.into())
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            Some(false.into())
        }
        _ if word.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) => {
            let digits = word.replace('_', "");
            integer(&digits).or_else(|| Number::from_f64(digits.parse().ok()?)).map(Value::Number)
        }
        _ => None,
    }
}

fn integer(word: &str) -> Option<Number> {
    let unsigned = word.strip_prefix(['+', '-']).unwrap_or(word);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        // So is `defaultMode: 0644` read.
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let size = i128::from(u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?);
    Number::from_i128(if word.starts_with('-') { -size } else { size })
}
