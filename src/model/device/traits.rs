//! What selectors and constraints can see of a device.

use std::fmt;

use serde::Deserialize;

use crate::model::{Quantity, Str, internable};

/// All that a selector can see of a device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceTraits {
    pub driver: Str,
    pub allows_multiple_allocations: bool,
    pub attributes: Box<[Qualified<Attribute>]>,
    pub capacity: Box<[Qualified<Quantity>]>,
}
internable!(DeviceTraits);

impl DeviceTraits {
    pub(crate) fn attribute(&self, domain: &str, name: &str) -> Option<&Attribute> {
        let entry = self.attributes.iter().find(|entry| entry.name == name && entry.domain == domain)?;
        Some(&entry.value)
    }
}

/// An attribute or a capacity, under its full name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Qualified<T> {
    pub domain: Str,
    pub name: Str,
    pub value: T,
}

impl<T> Qualified<T> {
    /// `key` is `DOMAIN/NAME`, or a bare name, which belongs to the driver's domain.
    pub fn new(driver: &Str, key: &Str, value: T) -> Self {
        match key.split_once('/') {
            Some((domain, name)) => Self { domain: domain.into(), name: name.into(), value },
            None => Self { domain: driver.clone(), name: key.clone(), value },
        }
    }
}

/// One value of an attribute. Values of different types are never equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scalar {
    Int(i64),
    Bool(bool),
    String(Str),
    Version(Str),
}

/// The value of one of a device's attributes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "AttributeWire")]
pub enum Attribute {
    One(Scalar),
    /// It is empty for a type of attribute that we do not know, which then matches nothing.
    List(Box<[Scalar]>),
}

impl Attribute {
    pub fn values(&self) -> &[Scalar] {
        match self {
            Self::One(value) => std::slice::from_ref(value),
            Self::List(values) => values,
        }
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, value) in self.values().iter().enumerate() {
            if index > 0 {
                f.write_str(", ")?;
            }
            match value {
                Scalar::Int(number) => write!(f, "{number}")?,
                Scalar::Bool(flag) => write!(f, "{flag}")?,
                Scalar::String(text) | Scalar::Version(text) => write!(f, "{text:?}")?,
            }
        }
        Ok(())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AttributeWire {
    int: Option<i64>,
    bool: Option<bool>,
    string: Option<Str>,
    version: Option<Str>,
    ints: Vec<i64>,
    bools: Vec<bool>,
    strings: Vec<Str>,
    versions: Vec<Str>,
}

impl From<AttributeWire> for Attribute {
    fn from(wire: AttributeWire) -> Self {
        let number = wire.int.map(Scalar::Int).or(wire.bool.map(Scalar::Bool));
        let text = wire.string.map(Scalar::String).or(wire.version.map(Scalar::Version));
        if let Some(value) = number.or(text) {
            return Self::One(value);
        }
        let mut values: Vec<_> = wire.ints.into_iter().map(Scalar::Int).collect();
        values.extend(wire.bools.into_iter().map(Scalar::Bool));
        values.extend(wire.strings.into_iter().map(Scalar::String));
        values.extend(wire.versions.into_iter().map(Scalar::Version));
        Self::List(values.into())
    }
}
