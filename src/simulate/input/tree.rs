//! Builds values from the YAML parser's events, within limits. Going through serde instead takes twice as long, and
//! gives no say over what an unquoted word means.

use base64::prelude::*;
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag, options};

use super::scalars;

const MAX_DEPTH: usize = 64;
const MAX_VALUES: usize = 1_000_000;
/// How many values, and how many bytes of text, the aliases of one document may stand for.
const MAX_ALIASED_VALUES: usize = 200_000;
const MAX_ALIASED_BYTES: usize = 64 << 20;

/// Why a text is not YAML that can be read.
pub(super) struct Fault {
    /// Counts from 1.
    pub line: usize,
    pub cause: String,
}

pub(super) fn events(text: &str) -> Parser<'_, StrInput<'_>> {
    Parser::new_from_str_with_options(text, options! { emit_comments: false })
}

/// Every document in the text.
pub(super) fn documents(text: &str) -> Result<Vec<Value>, Fault> {
    let mut builder = Builder { events: events(text), line: 1, values: 0, anchors: Anchors::default() };
    let mut documents = Vec::new();
    loop {
        match builder.next()? {
            Event::StreamEnd => return Ok(documents),
            Event::DocumentStart(..) => builder.anchors = Anchors::default(),
            event if event.is_node() => documents.push(builder.value(event, 0)?),
            _ => {}
        }
    }
}

/// The values that a document has named, and what copying them has cost so far.
#[derive(Default)]
struct Anchors {
    named: crate::model::Map<usize, Value>,
    aliased_values: usize,
    copied_bytes: usize,
}

impl Anchors {
    /// Counts a copy of a value that will lie at some depth. `each` is what each value in it counts for.
    fn charge(&mut self, value: &Value, depth: usize, each: usize) -> Result<(), &'static str> {
        self.aliased_values += each;
        match value {
            Value::Array(_) | Value::Object(_) if depth >= MAX_DEPTH => return Err(TOO_DEEP),
            Value::Array(items) => items.iter().try_for_each(|item| self.charge(item, depth + 1, each))?,
            Value::Object(fields) => fields.iter().try_for_each(|(key, field)| {
                self.copied_bytes += key.len();
                self.charge(field, depth + 1, each)
            })?,
            _ => self.copied_bytes += value.as_str().map_or(0, str::len),
        }
        self.copied_bytes += size_of::<Value>();
        let is_within = self.aliased_values <= MAX_ALIASED_VALUES && self.copied_bytes <= MAX_ALIASED_BYTES;
        if is_within { Ok(()) } else { Err("the anchors and aliases of this document stand for too much") }
    }

    fn name(&mut self, anchor: usize, value: &Value) -> Result<(), &'static str> {
        self.charge(value, 0, 0)?;
        self.named.insert(anchor, value.clone());
        Ok(())
    }

    fn recall(&mut self, anchor: usize, depth: usize) -> Result<Value, &'static str> {
        let value = self.named.get(&anchor).ok_or("an alias is inside the value that it stands for")?.clone();
        self.charge(&value, depth, 1)?;
        Ok(value)
    }
}

const TOO_DEEP: &str = "it is nested more than 64 levels deep";

struct Builder<'a> {
    events: Parser<'a, StrInput<'a>>,
    /// Where the last event began.
    line: usize,
    values: usize,
    anchors: Anchors,
}

impl<'a> Builder<'a> {
    fn fault(&self, cause: &str) -> Fault {
        Fault { line: self.line, cause: cause.into() }
    }

    fn next(&mut self) -> Result<Event<'a>, Fault> {
        match self.events.next_event() {
            Some(Ok((event, span))) => {
                self.line = span.start.line();
                Ok(event)
            }
            Some(Err(error)) => Err(Fault { line: error.marker().line(), cause: error.info() }),
            None => Err(self.fault("it ends too soon")),
        }
    }

    /// The value that begins with this event.
    fn value(&mut self, event: Event<'a>, depth: usize) -> Result<Value, Fault> {
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(self.fault("it has more than a million values"));
        }
        let anchor = event.anchor_id();
        let value = match event {
            Event::Scalar(text, style, _, tag) => {
                let meaning = meaning_of(&text, style, tag.as_deref());
                meaning.unwrap_or_else(|| text.into_owned().into())
            }
            Event::Alias(anchor) => self.anchors.recall(anchor, depth).map_err(|cause| self.fault(cause))?,
            _ if depth >= MAX_DEPTH => return Err(self.fault(TOO_DEEP)),
            Event::SequenceStart(..) => self.items(depth + 1)?.into(),
            Event::MappingStart(..) => self.fields(depth + 1)?.into(),
            _ => return Err(self.fault("a value is missing")),
        };
        if let Some(anchor) = anchor {
            self.anchors.name(anchor, &value).map_err(|cause| self.fault(cause))?;
        }
        Ok(value)
    }

    fn items(&mut self, depth: usize) -> Result<Vec<Value>, Fault> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(items),
                event => items.push(self.value(event, depth)?),
            }
        }
    }

    /// Of two equal keys the later wins, as it does for kubectl. Charts often repeat a label.
    fn fields(&mut self, depth: usize) -> Result<Map<String, Value>, Fault> {
        let mut fields = Map::new();
        loop {
            let key = match self.next()? {
                Event::MappingEnd => return Ok(fields),
                Event::Scalar(text, ScalarStyle::Plain, _, None) if text == "<<" => None,
                Event::Scalar(text, _, 0, _) => Some(text.into_owned()),
                event => Some(match self.value(event, depth)? {
                    Value::Array(_) | Value::Object(_) => {
                        return Err(
                            self.fault("a key is a list or a map, as in a template that is not filled in")
                        );
                    }
                    Value::String(text) => text,
                    other => other.to_string(),
                }),
            };
            let value = self.next().and_then(|event| self.value(event, depth))?;
            match key {
                Some(key) => drop(fields.insert(key, value)),
                None => merge(value, &mut fields).map_err(|cause| self.fault(cause))?,
            }
        }
    }
}

/// Adds the fields that a map lacks, from what follows its `<<`.
fn merge(source: Value, fields: &mut Map<String, Value>) -> Result<(), &'static str> {
    match source {
        Value::Null => {}
        Value::Array(sources) => return sources.into_iter().try_for_each(|source| merge(source, fields)),
        Value::Object(defaults) => {
            for (key, value) in defaults {
                fields.entry(key).or_insert(value);
            }
        }
        _ => return Err("`<<` needs a map, or a list of maps"),
    }
    Ok(())
}

/// What a scalar stands for, unless that is its own text.
fn meaning_of(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Option<Value> {
    match tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:")) {
        None if style == ScalarStyle::Plain => scalars::meaning_of(text),
        Some(Some(name)) if ["null", "bool", "int", "float"].contains(&&*name) => scalars::meaning_of(text),
        Some(Some(name)) if name == "binary" => {
            let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok()?;
            Some(String::from_utf8_lossy(&bytes).into())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> Result<Value, String> {
        documents(text)
            .map(|mut all| all.remove(0))
            .map_err(|fault| format!("{}: {}", fault.line, fault.cause))
    }

    #[test]
    fn scalars_mean_what_they_mean_to_kubectl() {
        let numbers = "[0644, 0x1F, 0o17, -0b11, 1_000, +7, 089, 1e3, .5, 18446744073709551615, !!int '3']";
        assert_eq!(read(numbers), Ok(json!([420, 31, 15, -3, 1000, 7, 89.0, 1000.0, 0.5, u64::MAX, 3])));
        assert_eq!(read("[y, Off, ~, NULL, {a: }]"), Ok(json!([true, false, null, null, {"a": null}])));
        let texts =
            ["123e4567", "-inf", "nan", "oN", "1.2.3", "500m", "0x", "+", "-+1", "2025-06-01", "12:30"];
        assert_eq!(read(&format!("[{}]", texts.join(", "))), Ok(json!(texts)));
        assert_eq!(read("['1', !!str true, !!binary aGk=, !Own 1]"), Ok(json!(["1", "true", "hi", "1"])));
    }

    #[test]
    fn keys_stay_text_and_a_map_s_own_fields_beat_merged_ones() {
        assert_eq!(read("{on: 1, 010: 2, on: 3}"), Ok(json!({"on": 3, "010": 2})));
        let merged =
            read("- &a {p: 1, q: 1}\n- &b {q: 2, r: 2, s: 2}\n- {p: 3, <<: [*a, *b], s: 3}").unwrap();
        assert_eq!(merged[2], json!({"p": 3, "q": 1, "r": 2, "s": 3}));
    }

    #[test]
    fn what_aliases_stand_for_is_held_to_the_limits() {
        let nested = |depth: usize, inner: &str| format!("{}{inner}{}", "[".repeat(depth), "]".repeat(depth));
        assert!(read(&nested(64, "")).is_ok());
        let wide = format!("- &a {}\n- [{}]", "x".repeat(1 << 20), "*a, ".repeat(100));
        for (text, refusal) in [
            (nested(65, ""), "1: it is nested more"),
            (format!("- &a {}\n- {}", nested(40, ""), nested(40, "*a")), "2: it is nested more"),
            (wide, "2: the anchors and aliases"),
            ("a: &a [*a]".into(), "1: an alias is inside"),
            ("a:\n  b: {{ c }}".into(), "2: a key is a list or a map"),
            ("<<: 1".into(), "1: `<<` needs"),
        ] {
            assert!(read(&text).unwrap_err().starts_with(refusal), "{refusal}");
        }
    }
}
