//! Asks the model's decoder which fields it reads, so that no list of them has to be kept in step by hand.

use std::cell::Cell;

use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Error as _, IntoDeserializer, Visitor};

use crate::model::{Kind, Object};

/// The names that are read from the struct at `path`. A list stands for its items. Empty if no struct is there.
pub fn fields_read(kind: Kind, path: &[&str]) -> &'static [&'static str] {
    let found = Cell::new(&[][..]);
    // The probe always ends the decoding with an error, once it has seen what it came for.
    let _ = Object::read(kind, Probe { path, found: &found });
    found.get()
}

/// Poses as an object that has only the fields along one path.
#[derive(Clone, Copy)]
struct Probe<'a> {
    path: &'a [&'a str],
    found: &'a Cell<&'static [&'static str]>,
}

impl IntoDeserializer<'_, Error> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("the path ends here"))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(SeqDeserializer::new([self].into_iter()))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let Some((name, path)) = self.path.split_first() else {
            self.found.set(fields);
            return self.deserialize_any(visitor);
        };
        visitor.visit_map(MapDeserializer::new([(*name, Probe { path, ..self })].into_iter()))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct
        tuple tuple_struct map enum identifier ignored_any
    }
}
