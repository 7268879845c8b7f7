//! What the API server does to a manifest before the scheduler sees it: refusals, defaults and policies.

mod defaults;
mod policies;
mod validation;

pub use defaults::{DEFAULT_TOLERATION_SECONDS, apply_defaults};
pub use policies::Policies;
pub use validation::{name_of, validate, validate_template};

use super::{InputError, Origin};

/// Something that the API server would refuse.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{path}: {cause}")]
pub struct Fault {
    pub path: String,
    pub cause: String,
}

impl Fault {
    pub fn new(path: impl Into<String>, cause: impl Into<String>) -> Self {
        Self { path: path.into(), cause: cause.into() }
    }

    /// From a message of the form `path: cause`.
    pub(crate) fn from_decoding(message: String) -> Self {
        let (path, cause) = message.split_once(": ").unwrap_or(("", &message));
        let is_unquoted = cause.starts_with("invalid type") && cause.ends_with("expected a string");
        Self::new(path, if is_unquoted { format!("{cause}; put it in quotes") } else { cause.into() })
    }

    /// The error for the object that has this fault.
    pub fn at(&self, origin: &Origin, kind: &str, name: &str) -> InputError {
        origin.error(format!("{kind} {name}: {self}"))
    }

    pub fn under(self, parent: &str) -> Self {
        Self { path: format!("{parent}.{}", self.path), ..self }
    }
}
