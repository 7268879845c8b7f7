//! Cuts a selector's text into tokens.

use super::value::Value;
use crate::model::Str;

/// Longer symbols come first, so that `<=` is not read as `<`.
const SYMBOLS: [&str; 24] = [
    "||", "&&", "==", "!=", "<=", ">=", "<", ">", "+", "-", "*", "/", "%", "!", "?", ":", ".", ",", "(", ")",
    "[", "]", "{", "}",
];

/// One word of a selector's text.
#[derive(Clone, Debug)]
pub enum Token {
    Name(Str),
    Symbol(&'static str),
    /// The digits of an `int`. Whether they are in range depends on the sign before them.
    Magnitude(u64),
    Literal(Value),
}

pub fn tokens(source: &str) -> Result<Vec<Token>, String> {
    let mut tokens = Vec::new();
    let mut rest = source.trim_start();
    while !rest.is_empty() {
        if rest.starts_with("//") {
            rest = rest.split_once('\n').map_or("", |(_, after)| after);
        } else {
            tokens.push(next_token(&mut rest)?);
        }
        rest = rest.trim_start();
    }
    Ok(tokens)
}

fn take_while<'a>(rest: &mut &'a str, test: impl Fn(char) -> bool) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(|c| !test(c)).unwrap_or(rest.len()));
    *rest = after;
    taken
}

fn skip(rest: &mut &str, prefix: &str) -> bool {
    let Some(after) = rest.strip_prefix(prefix) else { return false };
    *rest = after;
    true
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

fn next_token(rest: &mut &str) -> Result<Token, String> {
    if starts_with_digit(rest.strip_prefix('.').unwrap_or(rest)) {
        return number(rest).ok_or_else(|| "a number is malformed or out of range".into());
    }
    let word = take_while(rest, |c| c.is_ascii_alphanumeric() || c == '_');
    if rest.starts_with(['"', '\'']) {
        let prefix = word.to_ascii_lowercase();
        if matches!(prefix.as_str(), "" | "r" | "b" | "br" | "rb") {
            return quoted(rest, &prefix).map(Token::Literal);
        }
    }
    Ok(match word {
        "true" | "false" => Token::Literal(Value::Bool(word == "true")),
        "null" => Token::Literal(Value::Null),
        "in" => Token::Symbol("in"),
        "" => match SYMBOLS.into_iter().find(|symbol| skip(rest, symbol)) {
            Some(symbol) => Token::Symbol(symbol),
            None => {
                return Err(format!("unexpected character {:?}", rest.chars().next().unwrap_or_default()));
            }
        },
        name => Token::Name(name.into()),
    })
}

fn number(rest: &mut &str) -> Option<Token> {
    let start = *rest;
    let radix = if skip(rest, "0x") || skip(rest, "0X") { 16 } else { 10 };
    let digits = take_while(rest, |c| c.is_digit(radix));
    let after_digits = rest.len();
    if rest.strip_prefix('.').is_some_and(starts_with_digit) {
        skip(rest, ".");
        take_while(rest, |c| c.is_ascii_digit());
    }
    if skip(rest, "e") || skip(rest, "E") {
        _ = skip(rest, "+") || skip(rest, "-");
        take_while(rest, |c| c.is_ascii_digit());
    }
    if rest.len() < after_digits {
        return Some(Token::Literal(Value::Double(start[..start.len() - rest.len()].parse().ok()?)));
    }
    let magnitude = u64::from_str_radix(digits, radix).ok()?;
    let is_unsigned = skip(rest, "u") || skip(rest, "U");
    Some(if is_unsigned { Token::Literal(Value::Uint(magnitude)) } else { Token::Magnitude(magnitude) })
}

/// Reads a string or bytes. `prefix` has `r` for a raw one and `b` for bytes.
fn quoted(rest: &mut &str, prefix: &str) -> Result<Value, String> {
    let (is_raw, is_bytes) = (prefix.contains('r'), prefix.contains('b'));
    let quote = ["'''", "\"\"\"", "'", "\""].into_iter().find(|quote| skip(rest, quote)).unwrap_or("'");
    let mut bytes = Vec::new();
    while !skip(rest, quote) {
        let mut next = next_char(rest).ok_or("a string is not closed")?;
        if next == '\\' && !is_raw {
            next = escaped(rest).ok_or("a string has an invalid escape")?;
            if is_bytes && let Ok(byte) = u8::try_from(next) {
                bytes.push(byte);
                continue;
            }
        }
        bytes.extend(next.encode_utf8(&mut [0; 4]).bytes());
    }
    Ok(if is_bytes { Value::Bytes(bytes.into()) } else { Value::text(String::from_utf8_lossy(&bytes)) })
}

fn next_char(rest: &mut &str) -> Option<char> {
    let next = rest.chars().next()?;
    *rest = &rest[next.len_utf8()..];
    Some(next)
}

/// Reads what follows a backslash.
fn escaped(rest: &mut &str) -> Option<char> {
    let code = |rest: &mut &str, length, radix| {
        let (digits, after) = rest.split_at_checked(length)?;
        *rest = after;
        char::from_u32(u32::from_str_radix(digits, radix).ok()?)
    };
    if starts_with_digit(rest) {
        return code(rest, 3, 8);
    }
    match next_char(rest)? {
        'x' | 'X' => code(rest, 2, 16),
        'u' => code(rest, 4, 16),
        'U' => code(rest, 8, 16),
        'a' => Some('\x07'),
        'b' => Some('\x08'),
        'f' => Some('\x0c'),
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        'v' => Some('\x0b'),
        itself @ ('\\' | '\'' | '"' | '`' | '?') => Some(itself),
        _ => None,
    }
}
