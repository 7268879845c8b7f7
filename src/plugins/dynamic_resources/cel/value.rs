//! The values that an expression can have, and the ways in which it can fail.

use core::net::IpAddr;
use std::fmt;
use std::rc::Rc;

use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};

use super::Outcome;
use super::library::{Format, Url};
use crate::model::{Quantity, Str};

/// Cloning one takes constant time, however large it is.
#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Text(Str),
    Bytes(Rc<[u8]>),
    List(Rc<[Value]>),
    /// Keys and values, in the order in which they were written.
    Map(Rc<[(Value, Value)]>),
    Optional(Option<Rc<Value>>),
    Type(&'static str),
    Timestamp(Timestamp),
    Duration(SignedDuration),
    Quantity(Quantity),
    Semver(Rc<semver::Version>),
    Url(Rc<Url>),
    Ip(IpAddr),
    Cidr(IpNet),
    Format(&'static Format),
    /// These three stand for `device`, `device.attributes` and `device.attributes[DOMAIN]`, so that looking up
    /// an attribute builds no map.
    Device,
    Domains(Section),
    Domain(Section, Str),
}

/// One of a device's two maps of maps.
#[derive(Clone, Copy, Debug)]
pub enum Section {
    Attributes,
    Capacity,
}

impl Value {
    pub fn text(text: impl AsRef<str>) -> Self {
        Self::Text(Str::new(text))
    }

    pub fn count(count: usize) -> Self {
        Self::Int(count as i64)
    }

    pub fn optional(value: Option<Self>) -> Self {
        Self::Optional(value.map(Rc::new))
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::Text(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "list",
            Self::Map(_) | Self::Device | Self::Domains(_) | Self::Domain(..) => "map",
            Self::Optional(_) => "optional_type",
            Self::Type(_) => "type",
            Self::Timestamp(_) => "google.protobuf.Timestamp",
            Self::Duration(_) => "google.protobuf.Duration",
            Self::Quantity(_) => "kubernetes.Quantity",
            Self::Semver(_) => "kubernetes.Semver",
            Self::Url(_) => "kubernetes.URL",
            Self::Ip(_) => "net.IP",
            Self::Cidr(_) => "net.CIDR",
            Self::Format(_) => "kubernetes.NamedFormat",
        }
    }

    /// The steps that one pass over the value takes, without going into its elements.
    pub fn bulk(&self) -> usize {
        match self {
            Self::Text(text) => text.len() / 8,
            Self::Bytes(bytes) => bytes.len() / 8,
            Self::List(items) => items.len(),
            Self::Map(entries) => entries.len(),
            Self::Semver(version) => version.pre.len() / 8,
            Self::Url(url) => url.length() / 8,
            _ => 0,
        }
    }

    pub fn as_bool(&self) -> Outcome<bool> {
        if let Self::Bool(flag) = self { Ok(*flag) } else { Err(Error::NoOverload) }
    }

    pub fn as_text(&self) -> Outcome<&str> {
        if let Self::Text(text) = self { Ok(text) } else { Err(Error::NoOverload) }
    }

    pub fn as_optional(&self) -> Outcome<Option<Self>> {
        if let Self::Optional(inner) = self { Ok(inner.as_deref().cloned()) } else { Err(Error::NoOverload) }
    }
}

/// Why an expression has no value.
#[derive(Debug)]
pub enum Error {
    /// The operator or function does not take values of these types.
    NoOverload,
    /// Unlike the others, it is not forgiven by `|| true`.
    TooCostly,
    Other(String),
}

impl Error {
    pub fn new(cause: impl ToString) -> Self {
        Self::Other(cause.to_string())
    }

    pub fn overflow() -> Self {
        Self::new("integer overflow")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = match self {
            Self::NoOverload => "no such overload",
            Self::TooCostly => "operation cancelled: actual cost limit exceeded",
            Self::Other(cause) => cause,
        };
        // A cause may quote a value, and an expression can make very long ones.
        write!(f, "CEL runtime error: {cause:.300}")
    }
}
