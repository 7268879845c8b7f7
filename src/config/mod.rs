//! KubeSchedulerConfiguration v1: parsed, defaulted, validated and resolved into profiles.

mod args;
mod document;
mod duration;
mod extender;

mod profile;
mod strict;

use serde_json::Value;

pub use document::{ClientConnection, Document, LeaderElection};
pub use duration::GoDuration;
pub use extender::Extender;
pub use strict::drop_nulls;

use crate::model::Str;
use crate::plugins::Profile;

/// The largest configuration file that is read.
pub const MAX_FILE_BYTES: usize = 1 << 20;

/// What is wrong with a configuration, and in which field.
#[derive(Debug, thiserror::Error)]
#[error("{field}{}{cause}", if field.is_empty() { "" } else { ": " })]
pub struct ConfigError {
    field: String,
    cause: String,
}

impl ConfigError {
    fn new(field: impl Into<String>, cause: impl Into<String>) -> Self {
        Self { field: field.into(), cause: cause.into() }
    }

    /// The same error, as seen from the object that holds the field `parent`.
    fn under(self, parent: &str) -> Self {
        let dot = if self.field.is_empty() { "" } else { "." };
        Self { field: format!("{parent}{dot}{}", self.field), ..self }
    }
}

fn require(holds: bool, field: impl Into<String>, cause: impl Into<String>) -> Result<(), ConfigError> {
    if holds { Ok(()) } else { Err(ConfigError::new(field, cause)) }
}

/// A configuration that has been checked, in the form that the engine reads.
#[derive(Clone, Debug)]
pub struct Config {
    /// With its defaults filled in.
    pub document: Document,
    pub profiles: Vec<Profile>,
}

impl Config {
    /// `default_name` names a lone profile that has no name of its own.
    pub fn resolve(mut document: Document, default_name: &str) -> Result<Self, ConfigError> {
        document.fill_defaults(default_name);
        document.validate()?;
        extender::validate(&document.extenders)?;
        let mut profiles: Vec<Profile> = Vec::new();
        for (index, spec) in document.profiles.iter().enumerate() {
            let field = format!("profiles[{index}]");
            let profile = profile::resolve(spec, &document).map_err(|error| error.under(&field))?;
            let is_new = profiles.iter().all(|other| other.name != profile.name);
            require(is_new, field + ".schedulerName", format!("{:?} names two profiles", profile.name))?;
            profiles.push(profile);
        }
        Ok(Self { document, profiles })
    }

    /// The default configuration, with one profile.
    pub fn named(name: &str) -> Result<Self, ConfigError> {
        Self::resolve(Document::default(), name)
    }

    pub fn profile_names(&self) -> Vec<Str> {
        self.profiles.iter().map(|profile| profile.name.clone()).collect()
    }

    /// A file that gives this same configuration.
    pub fn to_value(&self) -> Value {
        let mut value = serde_json::to_value(&self.document).unwrap_or_default();
        strict::drop_nulls(&mut value);
        value
    }
}
