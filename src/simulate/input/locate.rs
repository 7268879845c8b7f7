//! Finds the line of a field. It parses the text again, which only an error is worth.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

/// A node's children, by key or by index.
#[derive(Default)]
struct Outline(Vec<(String, Spanned<Outline>)>);

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self::default())
    }
}

macro_rules! leaves {
    ($($method:ident($($kind:ty)?)),+) => {$(
        fn $method<E: Error>(self $(, _: $kind)?) -> Result<Self, E> {
            Ok(self)
        }
    )+};
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("anything")
    }

    leaves!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str),
        visit_unit(),
        visit_none()
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self.0.push((self.0.len().to_string(), item));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some(field) = fields.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}

/// How many lines into `text` the field is.
pub fn line_offset(text: &str, path: &str) -> usize {
    let outline: Outline =
        serde_saphyr::from_str_with_options(&super::scalars::mark(text), super::yaml::options())
            .unwrap_or_default();
    let path = path.replace('[', ".").replace(']', "");
    let (mut node, mut rest, mut line) = (&outline, path.as_str(), 1);
    // A key may hold dots, so each step takes whichever key the path goes on with.
    while let Some((after, child)) = node.0.iter().find_map(|(key, child)| {
        let after = rest.strip_prefix(key.as_str())?;
        Some((after.strip_prefix('.').or(after.is_empty().then_some(after))?, child))
    }) {
        (node, rest, line) = (&child.value, after, child.referenced.line() as usize);
    }
    line.saturating_sub(1)
}
