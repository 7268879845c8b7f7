//! Words that kubectl takes for text and prints without quotes, but that our YAML parser would take for numbers
//! or booleans. The commonest is a commit's hash such as `123e4567`, which is too large for a float.
//!
//! The parser has no setting for this. So each such word gets a mark before parsing, which makes it text in any
//! context, and loses the mark afterwards.

use std::borrow::Cow;

use serde_json::Value;

/// A Unicode noncharacter: YAML allows it, and no real text holds it.
const MARK: char = '\u{fdd0}';
const KEYWORDS: [&str; 7] = ["yes", "no", "on", "off", "true", "false", "null"];

fn is_text_to_kubectl(word: &str) -> bool {
    if word.parse::<f64>().is_ok_and(|number| !number.is_finite()) {
        return true;
    }
    // kubectl knows `yes`, `Yes` and `YES`, and no other mixture of cases.
    KEYWORDS.iter().any(|keyword| {
        keyword.eq_ignore_ascii_case(word)
            && word[1..] != keyword[1..]
            && word != keyword.to_ascii_uppercase()
    })
}

/// The text with such words marked, or as it was if it has none.
pub(super) fn mark(text: &str) -> Cow<'_, str> {
    let mut marked = String::new();
    let (mut start, mut copied) = (0, 0);
    for word in text.as_bytes().split(|byte| byte.is_ascii_whitespace() || b"[]{},:".contains(byte)) {
        if word.len() > 1 && is_text_to_kubectl(&text[start..start + word.len()]) {
            marked.push_str(&text[copied..start]);
            marked.push(MARK);
            copied = start;
        }
        start += word.len() + 1;
    }
    if marked.is_empty() { text.into() } else { (marked + &text[copied..]).into() }
}

pub(super) fn unmark(value: &mut Value) {
    match value {
        Value::String(text) => text.retain(|c| c != MARK),
        Value::Array(items) => items.iter_mut().for_each(unmark),
        Value::Object(fields) => {
            for (name, mut field) in std::mem::take(fields) {
                unmark(&mut field);
                fields.insert(name.replace(MARK, ""), field);
            }
        }
        _ => {}
    }
}
