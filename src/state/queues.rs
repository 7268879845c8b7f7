//! The Queue objects, and the namespaces that name one.

use std::sync::Arc;

use super::collections::CowMap;
use crate::model::{Str, TeamQueue};

/// Only what the watches have shown. What each queue uses and is owed is worked out in the engine.
#[derive(Clone, Default)]
pub struct Queues {
    pub(crate) objects: CowMap<Str, Arc<TeamQueue>>,
    /// The queue that each namespace's annotation names, if it has one.
    pub(crate) of_namespace: CowMap<Str, Str>,
}
